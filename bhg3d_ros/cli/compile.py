"""`bhg3d compile`: fill the kernels' cache, so that no later start has to."""

from threading import Event

from bhg3d_ros.cli.export.text_summary import log_message
from bhg3d_ros.config import Config
from bhg3d_ros.core.numerics.numba_internals import is_cache_writable
from bhg3d_ros.ros.common.kernel_loading import load_kernels


def compile_kernels() -> None:
    """Compile every kernel of frames, worlds and grasps that is not cached. Raise OSError without a cache."""
    if not is_cache_writable():
        raise OSError("no directory can hold the kernels; set NUMBA_CACHE_DIR to a writable one")
    load_kernels(Config(), True, log_message, Event())
    log_message("the kernels are compiled")

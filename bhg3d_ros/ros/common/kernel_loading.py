"""Loads the kernels. Subprocesses compile any that are not cached, since the compiler never frees its 400 MB.

`python -m bhg3d_ros.ros.common.kernel_loading JOB` is such a subprocess.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from threading import Event, Thread

import numpy as np

from bhg3d_ros.config import Config
from bhg3d_ros.core.numerics.jit import report_compile_progress
from bhg3d_ros.core.numerics.numba_internals import is_cache_writable
from bhg3d_ros.core.parts.decomposer import decompose
from bhg3d_ros.grasping.warm_up import warm_up_grasps
from bhg3d_ros.messages.codecs.depth_image import warm_up_depth
from bhg3d_ros.picking.box_cover import cover_points
from bhg3d_ros.pipeline import warm_up
from bhg3d_ros.world.warm_up import warm_up_world

LogCallback = Callable[[str], object]
_POLL_PERIOD = 0.1  # Seconds.

# "frames" compiles every kernel that is not cached. "shapes" runs in parallel, and caches those of grouping,
# fitting and completion before "frames" reaches them.
_COMPILE_JOBS = ("frames", "shapes")


class _CacheMissError(Exception):
    """A kernel is not cached, and was about to be compiled."""


def load_kernels(config: Config, plans_grasps: bool, log_message: LogCallback, stop_event: Event) -> None:
    """Load the kernels that `config` needs, and pass the progress of any compilation to `log_message`.

    Return early if `stop_event` is set. Kernels that the subprocesses did not cache compile in this process.
    """
    with suppress(_CacheMissError):
        _warm_up_kernels(config, plans_grasps, _raise_cache_miss)
        return
    if is_cache_writable():
        _fill_cache(_COMPILE_JOBS[: config.model.threads], log_message, stop_event)
    if not stop_event.is_set():
        _warm_up_kernels(config, plans_grasps, log_message)


def _warm_up_kernels(config: Config, plans_grasps: bool, on_compile_progress: LogCallback) -> None:
    with report_compile_progress(on_compile_progress):
        if plans_grasps:
            warm_up_grasps()
            cover_points(np.eye(3))
        warm_up_depth()
        warm_up(config)
        warm_up_world(config)


def _raise_cache_miss(_: str) -> None:
    raise _CacheMissError


def _fill_cache(jobs: tuple[str, ...], log_message: LogCallback, stop_event: Event) -> None:
    """Run one subprocess for each of `jobs`, until the first job ends or `stop_event` is set."""
    with ExitStack() as stack:
        processes = [stack.enter_context(_start_compile_process(job)) for job in jobs]
        main_process = processes[0]
        log_thread = Thread(target=_log_lines, args=(main_process.stdout or (), log_message))
        log_thread.start()
        while log_thread.is_alive() and not stop_event.is_set():
            log_thread.join(_POLL_PERIOD)
        main_process.kill()
        log_thread.join()


def _log_lines(lines: Iterable[str], log_message: LogCallback) -> None:
    for line in lines:
        log_message(line.rstrip())


@contextmanager
def _start_compile_process(job: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", __name__, job]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def _run_compile_job(job: str) -> None:
    if job == "frames":
        _warm_up_kernels(Config(), True, partial(print, flush=True))
    else:
        points = np.random.default_rng(0).normal(size=(256, 3))
        for part_model in ("round", "general"):
            decomposition = decompose(points, points, config=Config().updated({"model.parts": part_model}))
            fits = decomposition.part_tree.fit_chosen_level()
        replace(decomposition.part_tree, previous_fits=fits).fit_chosen_level()
        warm_up_world(Config())


if __name__ == "__main__":
    _run_compile_job(sys.argv[1])

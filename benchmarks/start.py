"""Measure the seconds until the node is ready, from a read-only install: python -m benchmarks.start.

The first start compiles into an empty user cache, and the others load from it.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import bhg3d_ros
from bhg3d_ros.ros.environment import isolate_ros_domain

_NODE_COMMAND = [sys.executable, "-m", "bhg3d_ros.ros.decomposition_node"]


def install_read_only_copy(directory: Path) -> None:
    """Copy the package into `directory`. Each __pycache__ is a file, so that even root cannot cache there."""
    package_directory = directory / "bhg3d_ros"
    shutil.copytree(bhg3d_ros.__path__[0], package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    for init_path in package_directory.rglob("__init__.py"):
        init_path.with_name("__pycache__").touch()


def time_node_start(directory: Path) -> None:
    """Start the copy in `directory`, and print its log with the elapsed seconds until it subscribes."""
    start_time = time.monotonic()
    environment = os.environ | {"XDG_CACHE_HOME": str(directory / "cache")}
    with subprocess.Popen(
        _NODE_COMMAND, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr is not None
        for line in process.stderr:
            message = line.split("]: ")[-1]
            print(f"{time.monotonic() - start_time:5.1f} s  {message}", end="", flush=True)
            if "listening" in line:
                process.terminate()


def main() -> None:
    isolate_ros_domain()
    with TemporaryDirectory() as temporary_directory:
        install_read_only_copy(Path(temporary_directory))
        for title in ("First start", "Second start", "Third start"):
            print(title)
            time_node_start(Path(temporary_directory))


if __name__ == "__main__":
    main()

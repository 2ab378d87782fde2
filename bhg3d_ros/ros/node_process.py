"""Starts nodes in subprocesses, without `ros2 run`."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_EXIT_TIMEOUT = 20.0  # Seconds between SIGINT and SIGKILL.


@contextmanager
def start_node_process(
    program: str, *ros_arguments: str, log: IO[Any] | None = None, cwd: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the process of `program`, and interrupt it when the context exits.

    `program` is a node of this package or a dotted module name. `log` receives its stdout and stderr.
    """
    module = program if "." in program else f"{__package__}.{program}"
    command = [sys.executable, "-m", module, "--ros-args", *ros_arguments]
    with subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(timeout=_EXIT_TIMEOUT)
            finally:
                process.kill()

"""The three decorators of compiled code, and progress reports while it is compiled."""

import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba.core import event

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics import numba_internals, simd

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
_REPORT_PERIOD = 10.0  # seconds
_UNCACHED_HINT = "on every start until NUMBA_CACHE_DIR names a writable directory"
_source_paths: dict[str, set[str]] = {}  # by module: the files that its compiled code depends on


def kernel(function: Function) -> Function:
    """Compile `function` on its first call. It is cached on disk and releases the GIL."""
    # numba's cache notices edits to a kernel's own file only, though its callees are compiled into it.
    checksum = sum(map(_compute_checksum, _record_sources(function)))
    return cast(Function, numba_internals.create_kernel(function, checksum, nogil=True, **_OPTIONS))


def routine(function: Function) -> Function:
    """Make `function` callable from kernels. Called from Python, it runs as Python."""
    _record_sources(function)
    numba_internals.register_routine(function, counts_references=True, **_OPTIONS)
    return function


def inlined(function: Function) -> Function:
    """Make `function` a routine for inner loops, which are vectorised only if they contain no call.

    It must neither allocate nor return an array, since it is compiled without reference counting.
    """
    _record_sources(function)
    numba_internals.register_routine(function, counts_references=False, forceinline=True, **_OPTIONS)
    return function


def _record_sources(function: Callable[..., Any]) -> set[str]:
    """Return the paths of the file of `function` and of the compiled modules that it imports from."""
    paths = _source_paths.setdefault(
        function.__module__,
        {function.__code__.co_filename, __file__, numba_internals.__file__, simd.__file__},
    )
    for value in list(function.__globals__.values()):
        if callable(value):
            paths |= _source_paths.get(getattr(value, "__module__", ""), set())
    return paths


@cache
def _compute_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


@inlined
def assume_column_count(array: Array, column_count: int) -> None:
    """State the constant `column_count` of a 2-D `array`, so that loops over its rows can be vectorised."""
    assert array.shape[1] == column_count


class _ProgressListener(event.Listener):
    def __init__(self, log_message: Callable[[str], object]) -> None:
        self._log_message = log_message
        self._next_report_time = 0.0
        self._compiled_count = 0

    def on_start(self, compile_event: Any) -> None:
        module = compile_event.data["dispatcher"].__module__
        if module in _source_paths and time.monotonic() >= self._next_report_time:
            self._next_report_time = time.monotonic() + _REPORT_PERIOD
            occasion = "on the first start only" if numba_internals.is_cache_writable() else _UNCACHED_HINT
            self._log_message(f"compiling kernels, {occasion}: {self._compiled_count} done, now in {module}")

    def on_end(self, compile_event: Any) -> None:
        self._compiled_count += compile_event.data["dispatcher"].__module__ in _source_paths


def report_compile_progress(log_message: Callable[[str], object]) -> AbstractContextManager[object]:
    """Call `log_message` every few seconds while kernels are compiled, and never while they are loaded."""
    return event.install_listener("numba:compile", _ProgressListener(log_message))

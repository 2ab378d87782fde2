"""All that relies on numba's private interfaces, which is why setup.py bounds its version.

Nothing here changes what compiled code computes. It makes the disk cache robust, and halves the compile time.
"""

import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen, compiler, config, serialize, types


def create_kernel(function: Callable[..., Any], dependency_checksum: int, **options: Any) -> Any:
    """Return a dispatcher for `function`, whose cache is stale when `dependency_checksum` changes."""
    dispatcher = _create_dispatcher(function, **options)
    cache = _KernelCache(function)
    cache._cache_file._source_stamp = (cache._cache_file._source_stamp, dependency_checksum)
    dispatcher._cache = cache
    return dispatcher


def register_routine(function: Callable[..., Any], counts_references: bool, **options: Any) -> None:
    """Make `function` callable from kernels. It is optimised only within them."""
    options |= {"no_cpython_wrapper": True, "_nrt": counts_references, "pipeline_class": _RoutineCompiler}
    dispatcher = _create_dispatcher(function, **options)
    vars(function).update(_numba_type_=numba.typeof(dispatcher), dispatcher=dispatcher)


def is_cache_writable() -> bool:
    """Return whether compiled kernels can be saved for the next process."""
    return os.access(_KernelCache(is_cache_writable).cache_path, os.W_OK)


def _create_dispatcher(function: Callable[..., Any], **options: Any) -> Any:
    options["no_cfunc_wrapper"] = True
    dispatcher: Any = numba.njit(function, **options)
    # Each constant that a calling kernel passes would otherwise compile another copy.
    get_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kwargs: get_template(
        tuple(map(types.unliteral, args)), kwargs
    )
    return dispatcher


class _RoutineLibrary(codegen.JITCodeLibrary):
    """An LLVM module that is only linked into its callers. numba would optimise it at each call level."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._codegen: Any = copy(self._codegen)
        self._codegen.set_env = lambda *_: None  # It would write to a global of the machine code.


class _RoutineCompiler(compiler.Compiler):
    def define_pipelines(self) -> list[Any]:
        self.state.library = _RoutineLibrary(self.state.targetctx.codegen(), "routine")
        return super().define_pipelines()


class _ReadOnlyLocator:
    """The last choice of cache directory, when none is writable: one that was filled at build time."""

    @staticmethod
    def from_function(function: Callable[..., Any], source_path: str) -> Any:
        configured, in_tree, user_wide, *_ = caching.CompileResultCacheImpl._locator_classes
        classes = [configured, in_tree, user_wide] if vars(config)["CACHE_DIR"] else [in_tree, user_wide]
        locators: list[Any] = [locator_class(function, source_path) for locator_class in classes]
        filled = (locator for locator in locators if any(Path(locator.get_cache_path()).glob("*.nbi")))
        return next(filled, locators[0])


class _ChecksummedImplementation(caching.CompileResultCacheImpl):
    """Stores a checksum with the machine code, which numba would load and run unchecked."""

    _locator_classes: Any = (*caching.CompileResultCacheImpl._locator_classes, _ReadOnlyLocator)

    def reduce(self, compile_result: Any) -> tuple[int, bytes]:
        payload = serialize.dumps(super().reduce(compile_result))
        return zlib.crc32(payload), payload

    def rebuild(self, target_context: Any, entry: tuple[int, bytes]) -> Any:
        expected_checksum, payload = entry
        if zlib.crc32(payload) != expected_checksum:
            raise ValueError("the cached kernel does not match its checksum")
        return super().rebuild(target_context, pickle.loads(payload))


class _KernelCache(caching.FunctionCache):
    """An entry that cannot be loaded is compiled again, and one that cannot be saved stays in memory."""

    _impl_class = _ChecksummedImplementation

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a damaged file raises errors of every type.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(Exception):  # Saving reads the index, which stays damaged if it is read-only.
            super().save_overload(signature, compile_result)

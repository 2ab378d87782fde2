"""Calls a function in a subprocess whose address space is limited."""

import resource
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import get_context

import psutil

MIB = 2**20
_CALL_TIMEOUT = 120  # Seconds.


@contextmanager
def start_limited_process():
    """Yield `get_error_message(function, *arguments, max_extra_bytes)`, which calls `function` there.

    It returns the message of the call's ValueError. The call may grow the process by `max_extra_bytes`.
    """
    # Importing numba needs more address space than the limit allows, so the initializer does it first.
    with ProcessPoolExecutor(
        1, get_context("spawn"), initializer=import_module, initargs=("bhg3d_ros.pipeline",)
    ) as pool:

        def get_error_message(function, *arguments, max_extra_bytes=100 * MIB):
            return pool.submit(_call_with_limit, max_extra_bytes, function, *arguments).result(_CALL_TIMEOUT)

        yield get_error_message


def _call_with_limit(max_extra_bytes, function, *arguments):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    soft_limit = psutil.Process().memory_info().vms + max_extra_bytes
    resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))
    try:
        function(*arguments)
    except ValueError as error:
        return str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (hard_limit, hard_limit))
    return "no ValueError was raised"

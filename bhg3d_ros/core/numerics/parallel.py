"""Run independent tasks on a thread pool. Kernels release the GIL, so threads use several cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _get_thread_pool(worker_count: int, process_id: int) -> ThreadPoolExecutor:
    """`process_id` is part of the cache key, since a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(worker_count, "bhg3d")


def split_range(item_count: int, thread_count: int, min_chunk_size: int) -> list[tuple[int, int]]:
    """Return the (start, stop) of up to `thread_count` equal chunks of range(`item_count`).

    Each has at least `min_chunk_size` items, unless there is only one chunk.
    """
    chunk_count = max(min(thread_count, item_count // min_chunk_size), 1)
    return [(item_count * k // chunk_count, item_count * (k + 1) // chunk_count) for k in range(chunk_count)]


def run_pair_parallel(
    first_task: Callable[[], Item], second_task: Callable[[], Result], thread_count: int
) -> tuple[Item, Result]:
    """Return the results of two tasks, run concurrently if `thread_count` is above 1.

    The calling thread starts with `first_task`.
    """
    first_result, second_result = map_parallel(lambda task: task(), (first_task, second_task), thread_count)
    return cast(Item, first_result), cast(Result, second_result)


def map_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Return `function(item)` for each of `items`, in order, computed on up to `thread_count` threads.

    The calling thread is one of them, so nested calls cannot deadlock.
    """
    if thread_count == 1 or len(items) < 2:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    pending_indices = iter(range(len(items)))

    def process_pending_items() -> None:
        for index in pending_indices:
            results[index] = function(items[index])

    worker_count = thread_count - 1
    pool = _get_thread_pool(worker_count, os.getpid())
    futures = [pool.submit(process_pending_items) for _ in range(min(worker_count, len(items) - 1))]
    process_pending_items()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(items))]

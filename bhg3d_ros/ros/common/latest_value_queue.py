"""A queue that passes only the newest item from one thread to another."""

from __future__ import annotations

from threading import Condition
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LatestValueQueue(Generic[Item]):
    """A queue of capacity 1. A new item replaces the pending one, so latency cannot accumulate."""

    def __init__(self) -> None:
        self._condition = Condition()
        self._pending_item: Item | None = None

    @property
    def is_empty(self) -> bool:
        """Whether no item is pending."""
        return self._pending_item is None

    def push_item(self, item: Item) -> bool:
        """Store `item`, and return whether it replaced a pending item."""
        with self._condition:
            has_dropped_item = self._pending_item is not None
            self._pending_item = item
            self._condition.notify()
        return has_dropped_item

    def pop_item(self, timeout: float) -> Item | None:
        """Remove and return the pending item. Return None if the queue stays empty for `timeout` seconds."""
        with self._condition:
            self._condition.wait_for(lambda: self._pending_item is not None, timeout)
            item = self._pending_item
            self._pending_item = None
        return item

"""Leaves frames with the middleware while the worker is busy, since taking one holds the GIL."""

from __future__ import annotations

import math
import time
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node

_MAX_CLOSED_DURATION = 0.5  # Seconds, after which a frame is taken anyway, to show that the camera is alive.
_MAX_SKIPPED_COUNT = 1000  # A larger gap in the sequence numbers is a change of publisher.


class FrameGate(ReentrantCallbackGroup):
    """The callback group of subscriptions of depth 1. While it is closed, each frame replaces the last.

    It closes only if the middleware numbers the frames, so that the replaced ones can be counted.
    """

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._wake_condition = node.create_guard_condition(lambda: None)
        self._opening_time = -math.inf
        self._has_closed = False
        self._sequence_number: int | None = None

    def can_execute(self, entity: Any) -> bool:
        """Return whether the executor may take a frame."""
        return time.monotonic() > self._opening_time

    def close_gate(self) -> None:
        """Take no frame until `open_gate`. Call this from the executor."""
        if self._sequence_number is not None:
            self._opening_time = time.monotonic() + _MAX_CLOSED_DURATION
            self._has_closed = True

    def open_gate(self) -> None:
        """Take the newest frame. Any thread may call this."""
        if self._opening_time > -math.inf:
            self._opening_time = -math.inf
            self._wake_condition.trigger()

    def count_skipped(self, sequence_number: int | None) -> int:
        """Return how many frames were replaced before the one just taken, with `sequence_number`."""
        skipped_count = 0
        if self._has_closed and sequence_number is not None and self._sequence_number is not None:
            skipped_count = sequence_number - self._sequence_number - 1
        self._sequence_number = sequence_number
        self._has_closed = False
        return skipped_count if 0 < skipped_count <= _MAX_SKIPPED_COUNT else 0

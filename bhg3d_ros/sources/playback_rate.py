"""Limits the rate of frames to that of their stamps."""

import time
from collections.abc import Iterable, Iterator
from threading import Event
from typing import Protocol, TypeVar


class _Stamped(Protocol):
    @property
    def stamp(self) -> float | None: ...


Item = TypeVar("Item", bound=_Stamped)


def throttle_frames(frames: Iterable[Item], stop_event: Event, speed: float = 1.0) -> Iterator[Item]:
    """Yield `frames` at no more than `speed` times their recorded rate, until `stop_event` is set."""
    clock_offset = -float("inf")  # Monotonic time minus playback_time, in seconds.
    for frame in frames:
        playback_time = (frame.stamp or 0.0) / speed
        # A late frame increases clock_offset, which prevents a burst of the following frames.
        clock_offset = max(clock_offset, time.monotonic() - playback_time)
        if stop_event.wait(timeout=playback_time + clock_offset - time.monotonic()):
            return
        yield frame

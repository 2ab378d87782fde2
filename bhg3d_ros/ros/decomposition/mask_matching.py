"""Pairs frames with instance masks that arrive before or after them. It imports no ROS module.

A detector's mask arrives after its frame, so frames are held while masks are flowing. A mask releases its
frame and discards the older ones. A frame that is held for the timeout is released without a mask.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from bhg3d_ros.array_types import Array

Item = TypeVar("Item")

_MAX_HELD_FRAME_COUNT = 64
_MAX_EARLY_MASK_COUNT = 8
_HISTORY_LENGTH = 1000  # frames
_MAX_MASK_PERIOD = 1.0  # seconds; a longer interval between two masks is a pause, unless within the timeout


class MatchLimits(NamedTuple):
    """The parameters `mask_timeout` and `mask_tolerance`, in seconds."""

    timeout: float
    tolerance: float


class _FrameRecord(NamedTuple):
    stamp: int
    shape: tuple[int, ...]
    arrival_time: float


class MaskMatcher(Generic[Item]):
    """Calls `on_release` with frames in their order of arrival, each with its (H, W) mask or None.

    Stamps are in nanoseconds, and `now` is in seconds on a monotonic clock. It is not thread-safe.
    """

    def __init__(
        self, on_release: Callable[[Item, Array | None], None], get_limits: Callable[[], MatchLimits]
    ) -> None:
        self._on_release = on_release
        self._get_limits = get_limits
        self._held_frames: deque[tuple[_FrameRecord, Item]] = deque()
        self._history: deque[_FrameRecord] = deque(maxlen=_HISTORY_LENGTH)
        self._early_masks: deque[tuple[int, Array]] = deque(maxlen=_MAX_EARLY_MASK_COUNT)
        self._is_holding = False
        self._last_mask_time = -math.inf  # of a mask that was used, or that holding would have let be used
        self._mask_period = 0.0
        self.last_match_time = -math.inf
        self.match_count = 0
        self.skipped_count = 0
        """Held frames that were discarded, mostly in favour of a newer frame with a mask."""
        self.problem = ""
        """Why the last mask has not been used; empty if it has."""

    @property
    def has_held_frames(self) -> bool:
        """Whether `expire_frames` has to be called again."""
        return bool(self._held_frames)

    def expect_masks(self) -> None:
        """Hold the next frame, although no mask has arrived yet."""
        self._is_holding = True

    def add_frame(self, item: Item, stamp: int, shape: tuple[int, ...], now: float) -> None:
        """Release or hold `item`, a frame with `stamp` whose points have the (H, W) `shape`."""
        if self._history and stamp < self._history[-1].stamp:  # A looping bag repeats its stamps.
            self._history.clear()
            self._discard_frames(len(self._held_frames))
        record = _FrameRecord(stamp, shape, now)
        self._history.append(record)
        self._held_frames.append((record, item))
        mask_index = self._find_nearest([mask_stamp for mask_stamp, _ in self._early_masks], stamp)
        if mask_index is not None:
            _, mask = self._early_masks[mask_index]
            del self._early_masks[mask_index]
            self._match_frame(len(self._held_frames) - 1, mask, now)
        self.expire_frames(now)

    def add_mask(self, mask: Array, stamp: int, now: float) -> None:
        """Release the held frame with `stamp`, or keep the (H, W) `mask` for a frame that is yet to come."""
        history_index = self._find_nearest([record.stamp for record in self._history], stamp)
        if history_index is None:
            self._early_masks.append((stamp, mask))
            self.problem = self._describe_unknown_stamp(stamp)
            return
        # The held frames are the newest of the history.
        held_index = history_index - len(self._history) + len(self._held_frames)
        if held_index >= 0:
            self._match_frame(held_index, mask, now)
        else:
            self._early_masks.append((stamp, mask))  # A source may repeat a stamp.
            self._record_late_mask(self._history[history_index], mask, now)

    def reject_mask(self, problem: str) -> None:
        """Record the `problem` of an unusable mask, and stop holding frames."""
        self.problem = problem
        self._stop_holding()

    def expire_frames(self, now: float) -> None:
        """Release or discard the frames that have been held for the timeout."""
        timeout = self._get_limits().timeout
        if not self._is_holding:
            self._stop_holding()
        while self._held_frames:
            record, _ = self._held_frames[0]
            if now - record.arrival_time < timeout and len(self._held_frames) <= _MAX_HELD_FRAME_COUNT:
                return
            if now - self.last_match_time < timeout and len(self._held_frames) > 1:
                # The detector skips frames. An unmasked result between masked ones would change the objects.
                self._discard_frames(1)
            elif now - self._last_mask_time < 2 * self._mask_period:
                self._release_frame(0, None)
            else:
                self._stop_holding()

    def _find_nearest(self, stamps: list[int], stamp: int) -> int | None:
        """Return the last index of the nearest of `stamps` to `stamp`, or None if outside the tolerance."""
        index = min(reversed(range(len(stamps))), key=lambda i: abs(stamps[i] - stamp), default=None)
        if index is None or abs(stamps[index] - stamp) > 1e9 * self._get_limits().tolerance:
            return None
        return index

    def _match_frame(self, held_index: int, mask: Array, now: float) -> None:
        record, _ = self._held_frames[held_index]
        if self._check_shape(record, mask):
            self._record_flow(now)
            self.problem = ""
            self.last_match_time = now
            self.match_count += 1
            self._release_frame(held_index, mask)

    def _record_late_mask(self, record: _FrameRecord, mask: Array, now: float) -> None:
        """Start holding frames if that would have let `mask` be used."""
        if not self._check_shape(record, mask):
            return
        delay = now - record.arrival_time
        timeout = self._get_limits().timeout
        if delay < timeout:
            self._record_flow(now)
            self.problem = f"masks come too rarely for frames to wait, and mask_timeout is {timeout:g} s"
        else:
            self.problem = f"a mask came {delay:.3f} s after its frame, and mask_timeout is {timeout:g} s"

    def _record_flow(self, now: float) -> None:
        """Record a usable mask, and hold frames unless a fast camera would stall for an isolated one."""
        timeout = self._get_limits().timeout
        interval = now - self._last_mask_time
        is_periodic = interval <= max(_MAX_MASK_PERIOD, timeout)
        is_camera_slow = len(self._history) < 2 or now - self._history[-2].arrival_time > timeout
        self._mask_period = interval if is_periodic else 0.0
        self._last_mask_time = now
        self._is_holding |= is_periodic or is_camera_slow

    def _check_shape(self, record: _FrameRecord, mask: Array) -> bool:
        """Return whether `mask` has the shape of the frame, and reject it otherwise."""
        if mask.shape == record.shape:
            return True
        height, width = record.shape
        frame_text = f"an unordered cloud of {width} points" if height == 1 else f"{width}x{height}"
        self.reject_mask(f"the mask is {mask.shape[1]}x{mask.shape[0]}, but the frame is {frame_text}")
        return False

    def _describe_unknown_stamp(self, stamp: int) -> str:
        if not self._history:
            return "no frame has come"
        difference = min(abs(record.stamp - stamp) for record in self._history) / 1e9
        return (
            f"no frame has the mask's stamp: the nearest differs by {difference:.3f} s, "
            f"and mask_tolerance is {self._get_limits().tolerance:g} s"
        )

    def _stop_holding(self) -> None:
        self._is_holding = False
        if self._held_frames:
            self._release_frame(len(self._held_frames) - 1, None)

    def _release_frame(self, held_index: int, mask: Array | None) -> None:
        self._discard_frames(held_index)
        _, item = self._held_frames.popleft()
        self._on_release(item, mask)

    def _discard_frames(self, count: int) -> None:
        self.skipped_count += count
        for _ in range(count):
            self._held_frames.popleft()

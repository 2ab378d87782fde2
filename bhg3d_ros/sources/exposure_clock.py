"""Converts a live RealSense frame's timestamps to the system time of its exposure."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

_COUNTER_PERIOD = 2**32  # Microseconds after which the device's clock wraps.
_MAX_LATENCY = 1_000_000  # Microseconds. A longer delay indicates a clock error.
_MAX_STAGE_DURATION = 33_333  # Microseconds assumed for an unreported exposure, and for the USB transfer.
_OFFSET_WINDOW = 300  # Frames; short enough to follow the drift between the clocks.


class FrameTiming(NamedTuple):
    """The SDK's timing data for one frame, in microseconds."""

    domain: str
    """The name of the SDK's `timestamp_domain`: global_time, hardware_clock or system_time."""
    timestamp: int
    """The start of the readout; in the system_time domain, the arrival on the host."""
    arrival_time: int
    """The arrival on the host, on the system clock."""
    frame_period: int
    readout_time: int | None = None
    """The `frame_timestamp` metadata: the start of the readout, on the device's clock."""
    exposure_time: int | None = None
    """The `sensor_timestamp` metadata: the middle of the exposure, on the device's clock."""


class ExposureClock:
    """Stamps one connection's frames. Create one per connection, since the device's clock restarts."""

    def __init__(self) -> None:
        self._offsets: deque[int] = deque(maxlen=_OFFSET_WINDOW)
        self._last_stamp = 0

    def compute_stamp(self, timing: FrameTiming) -> int:
        """Return the middle of the frame's exposure on the system clock, in nanoseconds."""
        stamp = self._compute_readout_time(timing) - _compute_readout_delay(timing)
        # Jitter must not make a stamp decrease, which subscribers would treat as a clock reset.
        if 0 <= self._last_stamp - stamp < _MAX_LATENCY:
            stamp = self._last_stamp + 1
        self._last_stamp = stamp
        return 1000 * stamp

    def _compute_readout_time(self, timing: FrameTiming) -> int:
        """Return the start of the readout on the system clock, in microseconds."""
        offset = timing.arrival_time - timing.timestamp
        transfer_duration = min(timing.frame_period, _MAX_STAGE_DURATION)
        # The SDK truncates `arrival_time` to milliseconds.
        if timing.domain == "global_time" and -1000 < offset < _MAX_LATENCY:
            return timing.timestamp
        if timing.domain == "hardware_clock":
            if self._offsets and offset - min(self._offsets) > _MAX_LATENCY:  # One of the clocks jumped.
                self._offsets.clear()
            self._offsets.append(offset)
            # The smallest offset is that of the frame with the least queueing delay.
            return timing.timestamp + min(self._offsets) - transfer_duration
        return timing.arrival_time - transfer_duration


def _compute_readout_delay(timing: FrameTiming) -> int:
    """Return the microseconds from the middle of the exposure to the start of the readout."""
    if timing.readout_time is not None and timing.exposure_time is not None:
        delay = (timing.readout_time - timing.exposure_time) % _COUNTER_PERIOD
        if delay < _MAX_LATENCY:
            return delay
    return min(timing.frame_period, _MAX_STAGE_DURATION) // 2

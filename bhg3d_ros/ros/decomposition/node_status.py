"""The node's state and throughput, as reported on /diagnostics."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.structure_text import describe_empty_containers, format_structure_counts

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene

_DROP_WINDOW = 3.0  # Seconds over which dropped frames are counted.
_MAX_UNREPORTED_DROP_FRACTION = 0.1
_MAX_ARRIVAL_COUNT = 1000
_RATE_SAMPLE_COUNT = 30


class State(Enum):
    """The `state` key of the diagnostics."""

    STARTING = "starting"
    NO_PUBLISHER = "no_publisher"
    NO_DATA = "no_data"
    NO_CAMERA_INFO = "no_camera_info"
    BAD_CLOUD = "bad_cloud"
    NO_TRANSFORM = "no_transform"
    MOVING_FRAME = "moving_frame"
    FAILED = "failed"
    IDLE = "idle"
    NO_OBJECT = "no_object"
    OK = "ok"


class Status(NamedTuple):
    """A state, with the message that explains it to the user."""

    state: State
    text: str
    has_warnings: bool = False
    """Whether `text` includes a warning about the input, which raises the level from OK to WARN."""


def format_stamp(stamp: Message) -> str:
    """Return `stamp`, a builtin_interfaces/Time, as seconds with nine decimals."""
    return f"{stamp.sec}.{stamp.nanosec:09d}"


def _describe_structure(scene: Scene) -> str:
    """Return the phrase that follows the number of objects."""
    if not scene.has_structure:
        return "and no table"
    if len(scene.supports) == 1 and not scene.containers:
        return "on the table"
    return f"among {format_structure_counts(scene)}"


class _RateCounter:
    """Counts events, and measures their recent rate on the monotonic clock."""

    def __init__(self) -> None:
        self.event_count = 0
        self._event_times: deque[float] = deque(maxlen=_RATE_SAMPLE_COUNT)

    def record_event(self) -> None:
        self.event_count += 1
        self._event_times.append(time.monotonic())

    def get_idle_time(self) -> float:
        """Return the seconds since the last event."""
        return time.monotonic() - self._event_times[-1] if self._event_times else math.inf

    def compute_rate(self) -> float:
        """Return the recent rate in Hz. It decays once the events stop."""
        event_times = self._event_times.copy()
        if len(event_times) < 2:
            return 0.0
        mean_period = (event_times[-1] - event_times[0]) / (len(event_times) - 1)
        return 1 / max(mean_period, self.get_idle_time())


class StatusMonitor:
    """The executor records arrivals, and the worker their outcomes. No field is written by both threads."""

    def __init__(self, on_demand: bool) -> None:
        self.is_ready = False
        """Whether the kernels are loaded."""
        self._input_counter = _RateCounter()
        self._output_counter = _RateCounter()
        self._dropped_count = 0
        self._rejected_count = 0
        self._arrivals: deque[tuple[float, bool]] = deque(maxlen=_MAX_ARRIVAL_COUNT)  # at the worker's queue
        self._last_status = Status(State.NO_DATA, "ready; no cloud has been processed yet")
        if on_demand:
            self._last_status = Status(State.IDLE, "clouds come; waiting for a call to ~/capture")
        self._result_values: dict[str, str] = {}
        self._overrun_time = -math.inf  # when a frame last took longer than the camera's period
        self._deferral_time = -math.inf

    def record_arrival(self) -> None:
        """Count a received frame."""
        self._input_counter.record_event()

    def record_release(self, has_dropped_frame: bool) -> None:
        """Count a frame that waits for no mask. `has_dropped_frame` is whether it replaced a queued one."""
        self._dropped_count += has_dropped_frame
        self._arrivals.append((time.monotonic(), has_dropped_frame))

    def record_rejection(self, status: Status) -> None:
        """Count a frame that gave no result, for the reason in `status`."""
        self._rejected_count += 1
        self._last_status = status

    def record_result(
        self, stamp: Message, scene: Scene, timings: Mapping[str, float], warnings: Sequence[str] = ()
    ) -> None:
        """Count the published `scene` of the frame with `stamp`. `timings` holds seconds by stage."""
        object_count = len(scene.objects)
        part_count = sum(len(scene_object.decomposition.hypothesis.nodes) for scene_object in scene.objects)
        empty_containers = describe_empty_containers(scene)
        self._output_counter.record_event()
        if timings.get("total", 0.0) * self._input_counter.compute_rate() > 1:
            self._overrun_time = time.monotonic()
        if scene.deferred_count:
            self._deferral_time = time.monotonic()
        self._result_values = {
            "last_stamp": format_stamp(stamp),
            "objects": str(object_count),
            "parts": str(part_count),
            "deferred": str(scene.deferred_count),
            "supports": str(len(scene.supports)),
            "containers": str(len(scene.containers)),
            "empty_containers": str(len(empty_containers)),
            **{f"{stage}_ms": f"{1e3 * duration:.1f}" for stage, duration in timings.items()},
        }
        structure_text = _describe_structure(scene)
        if object_count:
            state = State.OK
            summary = f"{object_count} object(s) in {part_count} part(s) {structure_text}"
        else:
            state = State.NO_OBJECT
            summary = f"no object {structure_text} within the crop"
        self._last_status = Status(state, "; ".join([summary, *empty_containers, *warnings]), bool(warnings))

    def is_overloaded(self) -> bool:
        """Return whether a recent frame took longer than the time between frames."""
        return time.monotonic() < self._overrun_time + _DROP_WINDOW

    def is_stale(self, stale_after: float) -> bool:
        """Return whether no frame was received and no result published in the last `stale_after` seconds."""
        return min(self._input_counter.get_idle_time(), self._output_counter.get_idle_time()) > stale_after

    def get_status(self, stale_after: float, diagnose_missing_input: Callable[[], Status]) -> Status:
        """Return the current status. After `stale_after` idle seconds, it is `diagnose_missing_input()`."""
        if not self.is_ready:
            return Status(State.STARTING, "compiling or loading kernels")
        if self.is_stale(stale_after):
            return diagnose_missing_input()
        state, text, has_warnings = self._last_status
        window_start = time.monotonic() - _DROP_WINDOW
        drop_flags = [
            has_dropped for arrival_time, has_dropped in self._arrivals if arrival_time > window_start
        ]
        drop_count = sum(drop_flags)
        arrival_count = len(drop_flags)
        if drop_count > _MAX_UNREPORTED_DROP_FRACTION * arrival_count:
            text += (
                f"; dropping frames: {drop_count} of the last {arrival_count} came while the node was busy"
            )
        if self._deferral_time > window_start:
            text += "; to keep up, the most changed objects are fitted again first, and the others only moved"
        return Status(state, text, has_warnings)

    def get_diagnostic_values(self) -> dict[str, str]:
        """Return the key-value pairs of the diagnostics, except `state`."""
        return {
            "input_hz": f"{self._input_counter.compute_rate():.1f}",
            "output_hz": f"{self._output_counter.compute_rate():.1f}",
            "received": str(self._input_counter.event_count),
            "answered": str(self._output_counter.event_count),
            "dropped": str(self._dropped_count),
            "refused": str(self._rejected_count),
            **self._result_values,
        }

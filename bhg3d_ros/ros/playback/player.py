"""Plays a recording in real time, with its clock and transforms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from threading import Event

from rclpy.node import Node

from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.ros.common.graph import DISCOVERY_TIMEOUT
from bhg3d_ros.ros.common.node_runner import LOG_THROTTLE_PERIOD
from bhg3d_ros.ros.playback.clock_and_tf_publishers import ClockPublisher, TransformPublisher
from bhg3d_ros.ros.playback.event_scheduling import LastFrameHold, PlaybackStep, schedule_events
from bhg3d_ros.sources.playback_rate import throttle_frames
from bhg3d_ros.sources.recordings import Recording

_MATCH_TIMEOUT = 0.5  # Seconds for subscribers to match the new publishers.


class RecordingPlayer:
    """Publishes the clock and the transforms, and yields each frame for `node` to publish."""

    def __init__(self, node: Node, recording: Recording, stop_event: Event) -> None:
        self._logger = node.get_logger()
        self._recording = recording
        self._stop_event = stop_event
        self._clock_publisher = ClockPublisher(node)
        self._transform_publisher: TransformPublisher | None = None
        if recording.transform_topics:
            try:
                self._transform_publisher = TransformPublisher(node)
            except ImportError as error:
                self._logger.warning(
                    f"the recording's TF is not played without the package tf2_msgs: {error}"
                )
                self._recording = replace(recording, transform_topics=())

    def create_publishers(self) -> None:
        """Wait until any live publishers of the clock and the transforms are known, then create ours."""
        self._stop_event.wait(DISCOVERY_TIMEOUT)
        self._clock_publisher.create_publisher()
        if self._transform_publisher:
            self._transform_publisher.create_publishers()
        self._stop_event.wait(_MATCH_TIMEOUT)

    def play_frames(self, speed: float, *, loop: bool, hold: bool) -> Iterator[Frame]:
        """Yield frames at `speed` times the recorded rate. `loop` restarts; `hold` repeats the last frame."""
        while not self._stop_event.is_set():
            last_frame_hold = LastFrameHold()
            frame_count = 0
            events = self._recording.read_events(on_malformed_frame=self._report_malformed_frame)
            for step in self._publish_steps(schedule_events(events, speed), speed):
                if hold or frame_count <= 1:
                    last_frame_hold.record_step(step)
                if step.frame:
                    frame_count += 1
                    yield step.frame
            # A loop over one frame has a constant clock, under which no frame is newer than a ~/capture.
            if not loop or frame_count <= 1:
                break
        if self._stop_event.is_set():
            return
        if not frame_count:
            raise ValueError(f"{self._recording.path}: no frame on {self._recording.topic} could be decoded")
        if hold or loop:
            self._logger.info("the recording has ended: repeating its last frame with advancing stamps")
            for step in self._publish_steps(last_frame_hold.repeat_frame(), 1.0):
                if step.frame:
                    yield step.frame

    def _publish_steps(self, steps: Iterable[PlaybackStep], speed: float) -> Iterator[PlaybackStep]:
        for step in throttle_frames(steps, self._stop_event, speed):
            self._clock_publisher.publish_clock(step.nanoseconds)
            if self._transform_publisher:
                self._transform_publisher.publish_transforms(step.transforms)
            yield step

    def _report_malformed_frame(self, error: ValueError) -> None:
        self._logger.error(f"skipping a malformed frame: {error}", throttle_duration_sec=LOG_THROTTLE_PERIOD)

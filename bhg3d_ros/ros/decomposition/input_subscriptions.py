"""The node's two inputs: point clouds, and depth images with their CameraInfo."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node
from rclpy.subscription import Subscription

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.depth_image import is_rectified_topic, read_depth
from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_nanoseconds
from bhg3d_ros.messages.codecs.point_cloud import read_points
from bhg3d_ros.messages.codecs.serialized_cloud import deserialize_cloud
from bhg3d_ros.ros.common.constants import UNUSED
from bhg3d_ros.ros.common.node_runner import LOG_THROTTLE_PERIOD
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.qos_subscription import MatchingSubscription
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.ros.decomposition.frame_gate import FrameGate
from bhg3d_ros.ros.decomposition.node_status import State, Status
from bhg3d_ros.ros.decomposition.topic_discovery import describe_camera_topics


class EncodedFrame(NamedTuple):
    """A received frame. Decoding is deferred, because the frame may be dropped."""

    topic: str
    header: Message
    shape: tuple[int, int]
    """The message's height and width."""
    decode_points: Callable[[], Array]
    """Returns (N, 3) or (H, W, 3) points, in metres in the header's frame."""
    time_reset_count: int
    """How often the stamps have jumped back, as a looping bag's do. Dropped frames are counted too."""
    skipped_count: int = 0
    """How many frames before this one were dropped without being taken from the middleware."""
    instance_mask: Array | None = None
    """Integers of `shape`, once the frame is matched with its mask."""


class InputSubscriptions:
    """Passes every frame to `on_frame`. A depth image uses the latest CameraInfo, and waits for the first.

    If both inputs are fed, the first to deliver a frame is used until it stops.
    `on_time_reset` is called with a frame's stamp, in nanoseconds, if that is earlier than the previous one.
    """

    def __init__(
        self,
        node: Node,
        parameters: NodeParameters,
        on_frame: Callable[[EncodedFrame], None],
        on_time_reset: Callable[[int], None],
    ) -> None:
        self._node = node
        self._parameters = parameters
        self._on_frame = on_frame
        self._on_time_reset = on_time_reset
        self._last_stamp = 0
        self._time_reset_count = 0
        self._camera_info: Message | None = None
        self._last_image: Message | None = None
        self._image_arrival_time = 0.0
        self._active_input: MatchingSubscription | None = None
        self._active_arrival_time = -math.inf
        self._ignored_arrival_time = -math.inf
        self.frame_gate = FrameGate(node)
        self._info_input = MatchingSubscription(
            node, "sensor_msgs/CameraInfo", "camera_info", self._on_info, callback_group=self.frame_gate
        )
        self._depth_input = MatchingSubscription(
            node,
            "sensor_msgs/Image",
            "depth",
            _adapt_callback(self._on_depth),
            callback_group=self.frame_gate,
        )
        self._points_input = MatchingSubscription(
            node,
            "sensor_msgs/PointCloud2",
            "points",
            _adapt_callback(self._on_points),
            raw=True,
            callback_group=self.frame_gate,
        )

    def describe_topics(self) -> str:
        """Return the topic in use, or else those that have a publisher, or else those that may get one."""
        if self._active_input and self._is_active_input_alive():
            return self._active_input.resolved_topic
        all_inputs = [self._points_input, self._depth_input]
        published_inputs = [candidate for candidate in all_inputs if candidate.publisher_count]
        enabled_inputs = [
            candidate for candidate in all_inputs if f"/{UNUSED}/" not in candidate.resolved_topic
        ]
        candidates = published_inputs or enabled_inputs or all_inputs
        return " or ".join(candidate.resolved_topic for candidate in candidates)

    def describe_conflict(self) -> str:
        """Return which input is used while both are fed, and otherwise an empty string."""
        if not self._is_recent(self._ignored_arrival_time):
            return ""
        ignored_input = self._depth_input if self._active_input is self._points_input else self._points_input
        active_topic = self.describe_topics()
        return f"both inputs are fed: using {active_topic} and ignoring {ignored_input.resolved_topic}"

    def match_publishers(self) -> None:
        """Subscribe to the inputs with the QoS that matches their current publishers."""
        self._info_input.match_publishers("auto")
        self._depth_input.match_publishers(self._parameters["reliability"])
        self._points_input.match_publishers(self._parameters["reliability"])

    def diagnose_missing_input(self) -> Status:
        """Return the status that explains why no frame arrives."""
        if self._is_image_pending():
            depth_topic = self._depth_input.resolved_topic
            info_topic = self._info_input.resolved_topic
            text = f"depth images come on {depth_topic}, but no CameraInfo on {info_topic}"
            return Status(State.NO_CAMERA_INFO, text)
        all_inputs = (self._points_input, self._depth_input)
        warnings = [candidate.delivery_warning for candidate in all_inputs if candidate.delivery_warning]
        topics = self.describe_topics()
        if any(candidate.publisher_count for candidate in all_inputs):
            text = f"{topics} has a publisher, but no cloud came in {self._parameters['stale_after']:g} s"
            return Status(State.NO_DATA, "; ".join([text, *warnings]))
        text = f"ready, but nothing publishes on {topics}"
        return Status(State.NO_PUBLISHER, "; ".join([text, *warnings, describe_camera_topics(self._node)]))

    def _is_recent(self, arrival_time: float) -> bool:
        return bool(time.monotonic() - arrival_time <= self._parameters["stale_after"])

    def _is_image_pending(self) -> bool:
        """Return whether a recent depth image is waiting for a CameraInfo."""
        has_recent_image = self._last_image is not None and self._is_recent(self._image_arrival_time)
        return has_recent_image and self._camera_info is None

    def _is_active_input_alive(self) -> bool:
        has_publisher = self._active_input is not None and self._active_input.publisher_count > 0
        return has_publisher and self._is_recent(self._active_arrival_time)

    def _on_points(self, payload: bytes, info: Mapping[str, Any]) -> None:
        try:
            cloud = deserialize_cloud(build_message, payload)
        except ValueError as error:
            self._node.get_logger().error(str(error), throttle_duration_sec=LOG_THROTTLE_PERIOD)
            return
        self._forward_frame(self._points_input, cloud, partial(read_points, cloud), info)

    def _on_depth(self, image: Message, info: Mapping[str, Any]) -> None:
        previous_image = self._last_image
        self._last_image = image
        self._image_arrival_time = time.monotonic()
        camera_info = self._camera_info
        if camera_info is None:
            return
        calibrated_frame = camera_info.header.frame_id
        if previous_image and previous_image.header.frame_id == calibrated_frame != image.header.frame_id:
            self._camera_info = None  # The camera has changed, and this describes the previous one.
            return
        is_rectified = is_rectified_topic(self._depth_input.resolved_topic)
        decode_points = partial(read_depth, image, camera_info, is_rectified=is_rectified)
        self._forward_frame(self._depth_input, image, decode_points, info)

    def _on_info(self, camera_info: Message) -> None:
        was_image_pending = self._is_image_pending()
        self._camera_info = camera_info
        if was_image_pending:
            self._on_depth(self._last_image, {})

    def _select_input(self, subscription: MatchingSubscription) -> bool:
        """Return whether the frame that just arrived on `subscription` is to be used."""
        if self._active_input and self._active_input is not subscription:
            if self._is_active_input_alive():
                is_reported = bool(self.describe_conflict())
                self._ignored_arrival_time = time.monotonic()
                if not is_reported:
                    self._node.get_logger().warning(self.describe_conflict())
                return False
            self._node.get_logger().info(
                f"{self._active_input.resolved_topic} stopped: using {subscription.resolved_topic}"
            )
            self._ignored_arrival_time = -math.inf
        self._active_input = subscription
        self._active_arrival_time = time.monotonic()
        # The periodic match_publishers may not have counted this frame's publisher yet.
        subscription.publisher_count = max(subscription.publisher_count, 1)
        return True

    def _forward_frame(
        self,
        subscription: MatchingSubscription,
        message: Message,
        decode_points: Callable[[], Array],
        info: Mapping[str, Any],
    ) -> None:
        if not self._select_input(subscription):
            return
        sequence_number = (
            info.get("publication_sequence_number") if subscription.publisher_count == 1 else None
        )
        skipped_count = self.frame_gate.count_skipped(sequence_number)
        previous_stamp = self._last_stamp
        self._last_stamp = stamp_to_nanoseconds(message.header.stamp)
        if self._last_stamp < previous_stamp:
            self._time_reset_count += 1
            self._on_time_reset(self._last_stamp)
        shape = (message.height, message.width)
        self._on_frame(
            EncodedFrame(
                subscription.resolved_topic,
                message.header,
                shape,
                decode_points,
                self._time_reset_count,
                skipped_count,
            )
        )


def _adapt_callback(callback: Callable[..., None]) -> Callable[..., None]:
    """Return `callback`, which takes a message and its `info`, for this rclpy. Humble's passes no `info`."""
    return callback if hasattr(Subscription, "CallbackType") else partial(callback, info={})

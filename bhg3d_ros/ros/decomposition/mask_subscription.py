"""The node's optional `instance_mask` input. Call its methods from the executor only."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Generic

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.instance_mask import read_instance_mask
from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_nanoseconds
from bhg3d_ros.ros.common.node_runner import LOG_THROTTLE_PERIOD
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.qos_subscription import MatchingSubscription
from bhg3d_ros.ros.decomposition.mask_matching import Item, MaskMatcher, MatchLimits

_EXPIRY_PERIOD = 0.01  # Seconds between checks for the timeout, while a frame is held.


class MaskSubscription(Generic[Item]):
    """Passes the frames of `add_frame` to `on_release`, each with its (H, W) mask or None."""

    def __init__(
        self, node: Node, parameters: NodeParameters, on_release: Callable[[Item, Array | None], None]
    ) -> None:
        self._node = node
        self._parameters = parameters
        self._matcher = MaskMatcher(
            on_release, lambda: MatchLimits(parameters["mask_timeout"], parameters["mask_tolerance"])
        )
        self._input = MatchingSubscription(node, "sensor_msgs/Image", "instance_mask", self._on_mask)
        self._mask_arrival_time = -math.inf
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = node.create_timer(_EXPIRY_PERIOD, self._on_timer, clock=steady_clock)

    @property
    def has_publisher(self) -> bool:
        """Whether masks may come, and so any frame may be the one that gets a mask."""
        return self._input.publisher_count > 0

    def match_publishers(self) -> None:
        """Subscribe with the QoS that matches the current publishers."""
        previous_count = self._input.publisher_count
        self._input.match_publishers("auto")
        if self._input.publisher_count > previous_count:
            self._matcher.expect_masks()

    def add_frame(self, item: Item, stamp: Message, shape: tuple[int, int]) -> None:
        """Release `item`, a frame with `stamp` and the (H, W) `shape`, now or once its mask arrives."""
        self._matcher.add_frame(item, stamp_to_nanoseconds(stamp), shape, time.monotonic())
        if self._matcher.has_held_frames and self._timer.is_canceled():
            self._timer.reset()

    def describe_problem(self) -> str:
        """Return why masks are not used although their topic has a publisher, or an empty string."""
        if self._is_used():
            return ""
        cause = self._input.delivery_warning
        if self._is_recent(self._mask_arrival_time):
            cause = self._matcher.problem
        elif self._input.publisher_count:
            cause = "; ".join(filter(None, ["it has a publisher, but no mask came", cause]))
        return cause and f"{self._input.resolved_topic} is not used: {cause}"

    def get_diagnostic_values(self) -> dict[str, str]:
        """Return the key-value pairs of the diagnostics that concern masks."""
        return {
            "instance_mask": "used" if self._is_used() else self.describe_problem() or "no publisher",
            "masks_matched": str(self._matcher.match_count),
            "skipped": str(self._matcher.skipped_count),
        }

    def _is_recent(self, event_time: float) -> bool:
        return bool(time.monotonic() - event_time <= self._parameters["stale_after"])

    def _is_used(self) -> bool:
        return self._is_recent(self._matcher.last_match_time)

    def _on_mask(self, image: Message) -> None:
        self._mask_arrival_time = time.monotonic()
        try:
            mask = read_instance_mask(image)
        except ValueError as error:
            text = f"malformed mask on {self._input.resolved_topic}: {error}"
            self._node.get_logger().warning(text, throttle_duration_sec=LOG_THROTTLE_PERIOD)
            self._matcher.reject_mask(str(error))
            return
        self._matcher.add_mask(mask, stamp_to_nanoseconds(image.header.stamp), self._mask_arrival_time)

    def _on_timer(self) -> None:
        self._matcher.expire_frames(time.monotonic())
        if not self._matcher.has_held_frames:
            self._timer.cancel()

"""Publishes the sensor pose from which the world expects to learn most."""

from __future__ import annotations

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.poses_and_images import encode_stamped_pose
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.world.world_scene import WorldScene

_MIN_PERIOD = 1.0  # seconds between two suggestions while frames stream


class NextViewPublisher:
    """Publishes `~/next_view`. It ranks views on a thread of its own, so that no frame waits for that."""

    def __init__(self, node: Node, is_on_demand: bool) -> None:
        durability = DurabilityPolicy.TRANSIENT_LOCAL if is_on_demand else DurabilityPolicy.VOLATILE
        self._publisher = node.create_publisher(
            PoseStamped, "~/next_view", QoSProfile(depth=1, durability=durability)
        )
        self._logger = node.get_logger()
        self._is_on_demand = is_on_demand
        self._executor = ThreadPoolExecutor(1, "bhg3d_next_view")
        self._pending: Future[None] | None = None
        self._start_time = -math.inf

    def submit_scene(self, header: Message, scene: WorldScene) -> None:
        """Publish a view of `scene` later, unless nobody subscribes or the last is too recent."""
        is_idle = self._pending is None or self._pending.done()
        is_due = is_idle and time.monotonic() > self._start_time + _MIN_PERIOD
        if self._is_on_demand or (is_due and self._publisher.get_subscription_count()):
            self._start_time = time.monotonic()
            if self._pending:
                self._pending.cancel()
            self._pending = self._executor.submit(self._publish_view, header, scene)

    def close(self) -> None:
        """Wait for a running suggestion, and accept no more."""
        self._executor.shutdown(cancel_futures=True)

    def _publish_view(self, header: Message, scene: WorldScene) -> None:
        try:
            pose = scene.suggest_view()
            if pose is not None:
                self._publisher.publish(encode_stamped_pose(build_message, header, pose))
        except Exception as error:  # The future would hide it.
            self._logger.error(f"no next view: {error!r}")

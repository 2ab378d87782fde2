"""Publishes a recording's clock and transforms, unless they would compete with a live system's."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time

from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.ros.common.graph import find_other_publishers
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class
from bhg3d_ros.ros.common.tf_lookup import DYNAMIC_QOS, STATIC_QOS
from bhg3d_ros.sources.bags.transform_sample import TransformSample

_LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_CHECK_PERIOD = 0.2  # Seconds between queries of the graph.


class _ExclusiveTopic:
    """Detects another publisher on `topic`. Once it has, the topic stays unavailable."""

    def __init__(self, node: Node, topic: str) -> None:
        self._node = node
        self._topic = topic
        self._is_available = True
        self._next_check_time = -math.inf

    def is_available(self) -> bool:
        if self._is_available and time.monotonic() >= self._next_check_time:
            self._next_check_time = time.monotonic() + _CHECK_PERIOD
            names = find_other_publishers(self._node, self._topic)
            if names:
                self._is_available = False
                self._node.get_logger().error(
                    f"the recording's {self._topic} is not published, because {', '.join(names)} publishes "
                    "there too; use another ROS_DOMAIN_ID, or start bag.launch.py, which remaps the topic"
                )
        return self._is_available


class ClockPublisher:
    """Publishes /clock while no other node does."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._topic = _ExclusiveTopic(node, "/clock")
        self._publisher: Any = None

    def create_publisher(self) -> None:
        """Create the publisher, unless /clock already has one. Call once discovery is complete."""
        if self._topic.is_available():
            message_class = get_message_class("rosgraph_msgs/Clock")
            self._publisher = self._node.create_publisher(message_class, "/clock", 1)

    def publish_clock(self, stamp: int) -> None:
        """Publish `stamp`, in nanoseconds, unless another node has published /clock."""
        if self._topic.is_available():
            clock = Time(nanoseconds=stamp).to_msg()
            self._publisher.publish(build_message("rosgraph_msgs/Clock", clock=clock))


class TransformPublisher:
    """Publishes /tf and /tf_static while no other node publishes /tf. Raises ImportError without tf2_msgs.

    A frame that another node has on /tf_static is omitted, so a live calibration is never overwritten.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._message_class = get_message_class("tf2_msgs/TFMessage")
        self._topic = _ExclusiveTopic(node, "/tf")
        self._dynamic_publisher: Any = None
        self._static_publisher: Any = None
        self._static_samples: dict[str, TransformSample] = {}
        self._live_frames: set[str] = set()
        self._omitted_frames: set[str] = set()
        node.create_subscription(self._message_class, "/tf_static", self._on_static, STATIC_QOS)

    def create_publishers(self) -> None:
        """Create the publishers, unless /tf already has one. Call once discovery is complete."""
        if self._topic.is_available():
            self._dynamic_publisher = self._node.create_publisher(self._message_class, "/tf", DYNAMIC_QOS)
            self._static_publisher = self._node.create_publisher(
                self._message_class, "/tf_static", _LATCHED_QOS
            )

    def publish_transforms(self, samples: Sequence[TransformSample]) -> None:
        """Publish the static and dynamic `samples`, unless another node has published /tf."""
        if not self._topic.is_available():
            self._withdraw_static()
            return
        self._report_omitted_frames({sample.child_frame for sample in samples} & self._live_frames)
        samples = [sample for sample in samples if sample.child_frame not in self._live_frames]
        static_samples = {sample.child_frame: sample for sample in samples if sample.is_static}
        if static_samples:
            # A late subscriber receives only the last message, so it holds every static transform.
            self._static_samples = self._static_samples | static_samples
            self._static_publisher.publish(self._build_message(self._static_samples.values()))
        dynamic_samples = [sample for sample in samples if not sample.is_static]
        if dynamic_samples:
            self._dynamic_publisher.publish(self._build_message(dynamic_samples))

    def _withdraw_static(self) -> None:
        """Replace the latched message, so that the nodes that start later do not receive it."""
        if self._static_samples:
            self._static_samples = {}
            self._static_publisher.publish(self._build_message([]))

    def _on_static(self, message: Message) -> None:
        frames = {transform.child_frame_id.lstrip("/") for transform in message.transforms}
        self._live_frames = self._live_frames | (frames - self._static_samples.keys())

    def _report_omitted_frames(self, frames: set[str]) -> None:
        new_frames = frames - self._omitted_frames
        if new_frames:
            self._omitted_frames |= new_frames
            self._node.get_logger().warning(
                f"the recorded transforms of {', '.join(sorted(new_frames))} are not published, "
                "because another node has these frames on /tf_static"
            )

    def _build_message(self, samples: Iterable[TransformSample]) -> Message:
        return self._message_class(transforms=[_build_transform(sample) for sample in samples])


def _build_transform(sample: TransformSample) -> Message:
    stamp = Time(nanoseconds=sample.nanoseconds).to_msg()
    translation = dict(zip("xyz", map(float, sample.translation), strict=True))
    rotation = dict(zip("xyzw", map(float, sample.rotation), strict=True))
    return build_message(
        "geometry_msgs/TransformStamped",
        header=build_message("std_msgs/Header", stamp=stamp, frame_id=sample.parent_frame),
        child_frame_id=sample.child_frame,
        transform=build_message(
            "geometry_msgs/Transform",
            translation=build_message("geometry_msgs/Vector3", **translation),
            rotation=build_message("geometry_msgs/Quaternion", **rotation),
        ),
    )

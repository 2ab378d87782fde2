"""Transforms from tf2, which is imported and subscribed to only once a frame is configured."""

from __future__ import annotations

import time
from collections import deque
from threading import Lock
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import create_pose
from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_nanoseconds
from bhg3d_ros.ros.common.frame_tree import ParentLink
from bhg3d_ros.ros.common.rclpy_factory import get_message_class

DYNAMIC_QOS = QoSProfile(depth=100)
STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_AUTHORITY = "default_authority"
_REWIND_WINDOW = 1.0  # Seconds by which a transform may precede the first cloud after a jump back in time.
_MAX_RECENT_COUNT = 5000


class TransformListener:
    """A tf2 buffer that the executor of `node` fills. `lookup_pose` is the lookup for `PoseResolver`."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = Lock()
        self._buffer: Any = None
        self._recent_transforms: deque[tuple[float, Message]] = deque(maxlen=_MAX_RECENT_COUNT)
        self.links: dict[str, ParentLink] = {}
        """The TF tree received so far, indexed by child frame."""

    def start_listening(self) -> None:
        """Subscribe to /tf and /tf_static, once. Raise ImportError if tf2_ros is not installed."""
        import tf2_ros

        with self._lock:
            if self._buffer is None:
                message_class = get_message_class("tf2_msgs/TFMessage")
                self._buffer = tf2_ros.Buffer()
                self._node.create_subscription(message_class, "/tf", self._on_dynamic, DYNAMIC_QOS)
                self._node.create_subscription(message_class, "/tf_static", self._on_static, STATIC_QOS)

    def lookup_pose(self, target_frame: str, source_frame: str, stamp: int) -> Array:
        """Return the (4, 4) pose of `source_frame` in `target_frame` at `stamp`, in nanoseconds.

        Raise LookupError, without waiting, if the transform is unavailable.
        """
        import tf2_ros

        self.start_listening()
        try:
            message = self._buffer.lookup_transform(target_frame, source_frame, Time(nanoseconds=stamp))
        except tf2_ros.TransformException as error:
            raise LookupError(str(error)) from error
        rotation = message.transform.rotation
        translation = message.transform.translation
        quaternion = (rotation.x, rotation.y, rotation.z, rotation.w)
        return create_pose(Rotation.from_quat(quaternion), (translation.x, translation.y, translation.z))

    def rewind_buffer(self, stamp: int) -> None:
        """Drop the dynamic transforms after a jump back to `stamp`, in nanoseconds. Call from the executor.

        Those that just arrived for `stamp` are kept, because they may precede their cloud.
        """
        if self._buffer is None:
            return
        self._buffer.clear()
        earliest_arrival = time.monotonic() - _REWIND_WINDOW
        for arrival_time, transform in self._recent_transforms:
            stamp_difference = abs(stamp_to_nanoseconds(transform.header.stamp) - stamp) / 1e9
            if arrival_time > earliest_arrival and stamp_difference <= _REWIND_WINDOW:
                self._buffer.set_transform(transform, _AUTHORITY)

    def _on_dynamic(self, message: Message) -> None:
        for transform in message.transforms:
            self._record_link(transform, is_static=False)
            self._recent_transforms.append((time.monotonic(), transform))
            self._buffer.set_transform(transform, _AUTHORITY)

    def _on_static(self, message: Message) -> None:
        for transform in message.transforms:
            self._record_link(transform, is_static=True)
            self._buffer.set_transform_static(transform, _AUTHORITY)

    def _record_link(self, transform: Message, is_static: bool) -> None:
        parent_frame = transform.header.frame_id.lstrip("/")
        self.links[transform.child_frame_id.lstrip("/")] = ParentLink(parent_frame, is_static)

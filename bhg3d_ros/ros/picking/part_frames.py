"""Broadcasts a TF frame for each part."""

from rclpy.node import Node

from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.optional.typed_objects import encode_part_frames
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class
from bhg3d_ros.ros.common.tf_lookup import DYNAMIC_QOS
from bhg3d_ros.scene.result import Scene


class PartFramePublisher:
    """Publishes on /tf. The constructor raises ImportError if tf2_msgs is missing."""

    def __init__(self, node: Node) -> None:
        self._publisher = node.create_publisher(get_message_class("tf2_msgs/TFMessage"), "/tf", DYNAMIC_QOS)
        self._prefix = node.get_fully_qualified_name().lstrip("/") + "/"

    def publish_scene(self, header: Message, scene: Scene) -> None:
        """Publish the frames of `scene`, as children of the frame of `header`."""
        self._publisher.publish(encode_part_frames(build_message, header, scene, self._prefix))

"""The simulated robot's ROS interface: depth images, TF and its description, and the topics of a pick."""

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import Header, String

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.sensing.frame import OPTICAL_FRAME
from bhg3d_ros.messages.codecs.depth_image import encode_camera_info, encode_depth_image
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.optional.typed_objects import encode_transform
from bhg3d_ros.messages.poses_and_images import decode_pose
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class, is_interface_installed
from bhg3d_ros.sources.camera import INTRINSICS, MeshRenderer, orbit
from demo.animation import Animation
from demo.tote_simulation import ToteSimulation

WORLD_FRAME = "world"
_CAMERA_POSE = orbit(0.7, 78, 0, (0, 0, 0.03))
_LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_FRAME_PERIOD = 0.3  # seconds


def has_tf() -> bool:
    """Return whether tf2 is installed. Without it, the camera does not see the hand."""
    return is_interface_installed("msg", "tf2_msgs/TFMessage")


class SimulatedRobot:
    """Gives `node` a camera above the tote, and a hand that executes each grasp on `pick`."""

    def __init__(
        self, node: Node, simulation: ToteSimulation, animation: Animation, rng: np.random.Generator
    ):
        self._node = node
        self._simulation = simulation
        self._animation = animation
        self._rng = rng
        self._points = np.empty((0, 0, 3))
        self._part_image: Message = None
        self._grasp: Message = None
        types = {
            "depth": "sensor_msgs/Image",
            "camera_info": "sensor_msgs/CameraInfo",
            "picked": "std_msgs/Bool",
        }
        if has_tf():
            types["/tf"] = "tf2_msgs/TFMessage"
            node.create_publisher(String, "robot_description", _LATCHED_QOS).publish(
                String(data=simulation.hand.description)
            )
        self._publishers = {
            topic: node.create_publisher(get_message_class(type_name), topic, 5)
            for topic, type_name in types.items()
        }
        node.create_subscription(get_message_class("bhg3d_interfaces/Grasp"), "pick", self._on_grasp, 1)
        node.create_subscription(
            get_message_class("sensor_msgs/Image"), "bhg3d/part_image", self._on_parts, _LATCHED_QOS
        )
        node.create_timer(_FRAME_PERIOD, self._publish_frame)

    def record_perception(self, grasp: Message = None) -> None:
        """Add the node's last parts to the animation, with the bhg3d_interfaces/Grasp `grasp` if given."""
        if self._part_image is None:
            return
        labels = np.frombuffer(self._part_image.data, "<u2").reshape(self._points.shape[:2])
        pose = grasp and np.linalg.solve(_CAMERA_POSE, _decode_world_pose(grasp.pose))
        self._animation.show_perception(self._points, labels, pose, grasp.width if grasp else 0.0)
        self._animation.add_frame(self._simulation, is_pause=True)

    def _publish_frame(self) -> None:
        stamp = self._node.get_clock().now().to_msg()
        meshes = [*self._simulation.get_object_meshes().values(), *self._simulation.scene.furniture.meshes]
        if has_tf():
            meshes += self._simulation.hand.get_link_meshes()
            header = Header(stamp=stamp, frame_id=WORLD_FRAME)
            poses = {OPTICAL_FRAME: _CAMERA_POSE, **self._simulation.hand.get_link_poses()}
            transforms = [
                encode_transform(build_message, header, name, pose[:3, 3], pose[:3, :3])
                for name, pose in poses.items()
            ]
            self._publishers["/tf"].publish(build_message("tf2_msgs/TFMessage", transforms=transforms))
        self._points = MeshRenderer(meshes).render(_CAMERA_POSE, self._rng).points
        header = Header(stamp=stamp, frame_id=OPTICAL_FRAME)
        depth = self._points[..., 2]
        self._publishers["camera_info"].publish(
            encode_camera_info(build_message, header, INTRINSICS, depth.shape)
        )
        self._publishers["depth"].publish(encode_depth_image(build_message, header, depth))

    def _on_parts(self, image: Message) -> None:
        self._part_image = image
        self._execute_grasp()

    def _on_grasp(self, grasp: Message) -> None:
        self._grasp = grasp
        self._execute_grasp()

    def _execute_grasp(self) -> None:
        """Execute the pending grasp, once the animation has the parts of its frame."""
        grasp = self._grasp
        if not (grasp and self._part_image and self._part_image.header.stamp == grasp.pose.header.stamp):
            return
        self._grasp = None
        self.record_perception(grasp)
        poses = [_decode_world_pose(pose) for pose in (grasp.pre_grasp, grasp.pose, grasp.retreat)]
        is_held = self._simulation.pick_object(
            poses, grasp.opening, lambda: self._animation.add_frame(self._simulation)
        )
        self._publishers["picked"].publish(build_message("std_msgs/Bool", data=is_held))


def _decode_world_pose(message: Message) -> Array:
    """Return a PoseStamped of the world's frame or the camera's as a (4, 4) pose in the world's."""
    return {WORLD_FRAME: np.eye(4), OPTICAL_FRAME: _CAMERA_POSE}[message.header.frame_id] @ decode_pose(
        message.pose
    )

"""Masks for the robot's own links, and for what it holds, at a frame's stamp."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.sensing.frame import ConvexMask
from bhg3d_ros.ros.common.frame_tree import find_root
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.tf_lookup import TransformListener
from bhg3d_ros.ros.decomposition.pose_resolution import MissingTransformError
from bhg3d_ros.ros.picking.robot_description import LinkVolume, read_link_volumes

_DESCRIPTION_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class RobotMasks:
    """The executor receives `robot_description`, and the worker reads it before its next frame."""

    def __init__(self, node: Node, parameters: NodeParameters, tf_listener: TransformListener) -> None:
        self._parameters = parameters
        self._tf_listener = tf_listener
        self._received_description = ""
        self._description = ""
        self._volumes: list[LinkVolume] = []
        self._problems: list[str] = []
        node.create_subscription(String, "robot_description", self._on_description, _DESCRIPTION_QOS)

    def create_masks(
        self, get_pose: Callable[[str], Array], sensor_frame: str, attached_volumes: Sequence[LinkVolume]
    ) -> tuple[list[ConvexMask], tuple[str, ...]]:
        """Return the masks of the links and of `attached_volumes`, and a warning if any is missing.

        `get_pose` returns a TF frame's (4, 4) pose in the frame of the results, and may wait for it.
        """
        if not self._parameters["mask_robot"]:
            return [], ()
        self._read_description()
        volumes = [*self._volumes, *attached_volumes]
        links = self._tf_listener.links
        root = find_root(sensor_frame.lstrip("/"), links)
        poses = {}
        missing_links = []
        for link in dict.fromkeys(volume.link for volume in volumes):
            # Waiting for a link that is in another tree than the camera would delay every frame.
            if find_root(link, links) == root:
                with suppress(MissingTransformError):
                    poses[link] = get_pose(link)
            if link not in poses:
                missing_links.append(link)
        padding = (0, 0, 0, self._parameters["robot_padding"])
        masks = [ConvexMask(planes + padding, poses[link]) for link, planes in volumes if link in poses]

        problems = self._problems[:1]
        if missing_links:
            problems.append(
                f"no transform to {sensor_frame!r} from {len(missing_links)} links, "
                f"such as {missing_links[0]!r}"
            )
        return masks, tuple(
            f"the robot may be taken for an object (see mask_robot): {text}" for text in problems
        )

    def _on_description(self, message: String) -> None:
        self._received_description = message.data
        if self._parameters["mask_robot"]:
            with suppress(ImportError):  # Without tf2, every link is reported as missing.
                self._tf_listener.start_listening()

    def _read_description(self) -> None:
        if self._description is self._received_description:
            return
        self._description = self._received_description
        try:
            self._volumes, self._problems = read_link_volumes(self._description)
        except ValueError as error:
            self._volumes = []
            self._problems = [str(error)]

"""All that the decomposition node exchanges with a robot, besides TF lookups and the output topics."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rclpy.node import Node

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.rclpy_factory import is_interface_installed
from bhg3d_ros.ros.common.tf_lookup import TransformListener
from bhg3d_ros.ros.decomposition.capture_requests import (
    CapturedFrame,
    CaptureError,
    CaptureRequest,
    CaptureRequests,
)
from bhg3d_ros.ros.decomposition.pose_resolution import FramePoses
from bhg3d_ros.ros.picking.action_server import ACTION_TYPE, FindGraspsServer
from bhg3d_ros.ros.picking.grasp_planning_service import SERVICE_TYPE, GraspPlanningService
from bhg3d_ros.ros.picking.part_frames import PartFramePublisher
from bhg3d_ros.ros.picking.planning_scene import PlanningSceneClient
from bhg3d_ros.ros.picking.robot_masks import RobotMasks
from bhg3d_ros.scene.result import Scene

_REQUIRED_TYPES = {"moveit": "moveit_msgs/PlanningScene", "part_frames": "tf2_msgs/TFMessage"}


def validate_packages(values: Mapping[str, Any]) -> None:
    """Raise ValueError if the parameter `values` turn on a feature whose package is not installed."""
    for name, type_name in _REQUIRED_TYPES.items():
        if values[name] and not is_interface_installed("msg", type_name):
            raise ValueError(
                f"{name} needs the package {type_name.partition('/')[0]}, which is not installed"
            )


class RobotInterfaces:
    """Offers those interfaces whose packages are installed. Only the worker calls its methods."""

    def __init__(
        self,
        node: Node,
        parameters: NodeParameters,
        tf_listener: TransformListener,
        captures: CaptureRequests,
    ) -> None:
        self._node = node
        self._parameters = parameters
        self._links = tf_listener.links
        self._captures = captures
        self._masks = RobotMasks(node, parameters, tf_listener)
        self._part_frames: PartFramePublisher | None = None
        has_moveit = is_interface_installed("srv", SERVICE_TYPE)
        self._planning_scene = PlanningSceneClient(node, parameters) if has_moveit else None
        self.grasp_servers: list[object] = []
        if has_moveit:
            self.grasp_servers.append(GraspPlanningService(node, parameters, captures))
        if is_interface_installed("action", ACTION_TYPE):
            self.grasp_servers.append(FindGraspsServer(node, parameters, captures))

    def prepare_requests(self, requests: list[CaptureRequest]) -> list[int]:
        """Read MoveIt's state for `requests`. Return the ids of the objects that the robot has taken away."""
        if self._planning_scene and requests:
            try:
                return self._planning_scene.fetch_state()
            except CaptureError as error:
                self._fail_requests(requests, error)
        return []

    def mask_robot(
        self, poses: FramePoses, get_pose: Callable[[str], Array]
    ) -> tuple[FramePoses, tuple[str, ...]]:
        """Return `poses` with the masks of the robot, and a warning if any is missing."""
        attached_volumes = self._planning_scene.attached_volumes if self._planning_scene else []
        masks, warnings = self._masks.create_masks(get_pose, poses.sensor_frame, attached_volumes)
        return poses._replace(masks=[*poses.masks, *masks]), warnings

    def deliver_scene(
        self, header: Message, scene: Scene, get_pose: Callable[[str], Array], requests: list[CaptureRequest]
    ) -> CapturedFrame | None:
        """Broadcast the frames of the parts. For pending `requests`, update MoveIt and return the frame."""
        if self._parameters["part_frames"]:
            self._part_frames = self._part_frames or PartFramePublisher(self._node)
            self._part_frames.publish_scene(header, scene)
        if not self._captures.select_pending(requests):
            return None
        try:
            names = (
                self._planning_scene.send_scene(header, scene, get_pose, self._links)
                if self._planning_scene
                else None
            )
        except CaptureError as error:
            self._fail_requests(requests, error)
            return None
        attached_ids = set() if names is None else {item.id for item in scene.objects} - names.keys()
        return CapturedFrame(header, scene, get_pose, names or {}, attached_ids)

    def _fail_requests(self, requests: list[CaptureRequest], error: CaptureError) -> None:
        self._node.get_logger().error(str(error))
        for request in requests:
            self._captures.fail_request(request, error)

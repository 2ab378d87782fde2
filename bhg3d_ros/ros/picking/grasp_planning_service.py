"""MoveIt's GraspPlanning service, as `~/plan_grasps`."""

from __future__ import annotations

import re
from functools import partial

import numpy as np
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node

from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.role_names import validate_role
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.optional.collision_objects import decode_shape_points
from bhg3d_ros.messages.optional.pick_motions import encode_moveit_grasps
from bhg3d_ros.messages.poses_and_images import decode_pose
from bhg3d_ros.picking.pick_planning import Outcome, PickRequest, plan_pick
from bhg3d_ros.ros.common.gripper_parameters import read_gripper
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_interface_class
from bhg3d_ros.ros.decomposition.capture_requests import (
    CapturedFrame,
    CaptureError,
    CaptureRequests,
    CaptureTimeoutError,
)
from bhg3d_ros.ros.decomposition.node_parameters import get_end_effector_pose, parse_finger_joints
from bhg3d_ros.ros.picking.planning_scene import format_name_prefix

SERVICE_TYPE = "moveit_msgs/GraspPlanning"
_ERROR_NAMES = {Outcome.FOUND: "SUCCESS", Outcome.NOTHING_THERE: "INVALID_OBJECT_NAME"}


class GraspPlanningService:
    """Each call is a capture, whose frame the worker plans for."""

    def __init__(self, node: Node, parameters: NodeParameters, captures: CaptureRequests) -> None:
        self._node = node
        self._parameters = parameters
        self._captures = captures
        self._service_class = get_interface_class("srv", SERVICE_TYPE)
        node.create_service(
            self._service_class, "~/plan_grasps", self._on_request, callback_group=ReentrantCallbackGroup()
        )

    async def _on_request(self, request: Message, _: Message) -> Message:
        try:
            return await self._captures.add_request(partial(self._plan_frame, request.target)).future
        except CaptureError as error:
            error_name = "TIMED_OUT" if isinstance(error, CaptureTimeoutError) else "FAILURE"
            return self._create_response(error_name, str(error))

    def _plan_frame(self, target: Message, frame: CapturedFrame) -> Message:
        """Return the response for the CollisionObject `target` in `frame`. It runs on the worker."""
        try:
            request = self._read_target(target, frame)
        except ValueError as error:
            return self._create_response("INVALID_OBJECT_NAME", str(error))
        pick = plan_pick(frame.scene, request, frame.attached_ids)
        response = self._create_response(_ERROR_NAMES.get(pick.outcome, "PLANNING_FAILED"), pick.message)
        response.grasps = encode_moveit_grasps(
            build_message,
            frame.header,
            pick.motions,
            get_end_effector_pose(self._parameters),
            parse_finger_joints(self._parameters["finger_joints"]),
            request.gripper.opening,
        )
        if pick.item and pick.item.id in frame.collision_names:
            for grasp in response.grasps:
                grasp.allowed_touch_objects = [frame.collision_names[pick.item.id]]
        return response

    def _read_target(self, target: Message, frame: CapturedFrame) -> PickRequest:
        """Return the request for an object's name, or else for the position of `target`. Raise ValueError."""
        name, _, role = target.id.partition("/")
        if role:
            validate_role(role)
        request = PickRequest(read_gripper(self._parameters), role=role or None)
        prefix = format_name_prefix(self._node, frame.header.frame_id)
        if match := re.fullmatch(rf"{re.escape(prefix)}(\d+)(_new)*", name):
            return request._replace(object_id=int(match[1]))
        if target.header.frame_id:
            point_arrays = decode_shape_points(target) or [decode_pose(target.pose)[None, :3, 3]]
            pose = frame.get_pose(target.header.frame_id)
            return request._replace(point=transform_points(np.vstack(point_arrays).mean(axis=0), pose))
        if name:
            raise ValueError(f"target.id must be {prefix}ID unless target has a frame_id; got {name!r}")
        return request

    def _create_response(self, error_name: str, text: str) -> Message:
        response = self._service_class.Response()
        response.error_code.val = getattr(response.error_code, error_name)
        if hasattr(response.error_code, "message"):  # Humble's has none.
            response.error_code.message = text
        if error_name != "SUCCESS":
            self._node.get_logger().warning(f"plan_grasps: {text}")
        return response

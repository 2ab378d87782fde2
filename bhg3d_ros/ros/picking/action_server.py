"""The action `~/find_grasps`, of the optional package bhg3d_interfaces."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.role_names import validate_role
from bhg3d_ros.grasping.gripper import Gripper
from bhg3d_ros.grasping.planner import create_approach_cone
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.optional.pick_motions import encode_grasp
from bhg3d_ros.messages.optional.typed_objects import encode_object
from bhg3d_ros.messages.poses_and_images import encode_stamped_pose
from bhg3d_ros.picking.pick_planning import PickRequest, plan_pick
from bhg3d_ros.ros.common.gripper_parameters import read_gripper
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_interface_class
from bhg3d_ros.ros.decomposition.capture_requests import (
    CapturedFrame,
    CaptureError,
    CaptureRequest,
    CaptureRequests,
    CaptureTimeoutError,
)
from bhg3d_ros.ros.decomposition.node_parameters import get_end_effector_pose
from bhg3d_ros.scene.segmentation.object_selection import validate_click

ACTION_TYPE = "bhg3d_interfaces/FindGrasps"
_RESULT_TIMEOUT = 60  # Seconds for which a result is kept for its client.


class FindGraspsServer:
    """Each goal is a capture, whose frame the worker plans for."""

    def __init__(self, node: Node, parameters: NodeParameters, captures: CaptureRequests) -> None:
        self._parameters = parameters
        self._captures = captures
        self._action_class = get_interface_class("action", ACTION_TYPE)
        self._requests_by_goal: dict[bytes, CaptureRequest] = {}
        self._server = ActionServer(
            node,
            self._action_class,
            "~/find_grasps",
            self._execute_goal,
            callback_group=ReentrantCallbackGroup(),
            cancel_callback=self._on_cancel,
            result_timeout=_RESULT_TIMEOUT,
        )

    async def _execute_goal(self, handle: Any) -> Message:
        result_class = self._action_class.Result
        key = bytes(handle.goal_id.uuid)
        try:
            # A goal is validated once accepted, since a rejection cannot carry its reason.
            plan_frame = partial(self._plan_frame, handle, self._read_goal(handle.request))
            request = self._captures.add_request(plan_frame, handle.request.timeout)
            self._requests_by_goal[key] = request
            if handle.is_cancel_requested:
                self._on_cancel(handle)
            handle.publish_feedback(self._action_class.Feedback(stage="capturing"))
            result = await request.future
        except (ValueError, CaptureError) as error:
            outcome = result_class.FAILED if isinstance(error, CaptureError) else result_class.INVALID_GOAL
            if isinstance(error, CaptureTimeoutError):
                outcome = result_class.TIMED_OUT
            if handle.is_cancel_requested:
                handle.canceled()
                outcome = result_class.CANCELLED
            else:
                handle.abort()
            return result_class(outcome=outcome, message=str(error))
        finally:
            self._requests_by_goal.pop(key, None)
        handle.succeed()
        return result

    def _on_cancel(self, handle: Any) -> CancelResponse:
        request = self._requests_by_goal.get(bytes(handle.goal_id.uuid))
        if request:
            self._captures.fail_request(request, CaptureError("the goal was cancelled"))
        return CancelResponse.ACCEPT

    def _read_goal(self, goal: Message) -> PickRequest:
        """Return the request of `goal`, with its point and approach in their frames. Raise ValueError."""
        if not 0 <= goal.timeout < math.inf:
            raise ValueError(f"timeout must be a number of seconds from 0; got {goal.timeout}")
        if goal.role:
            validate_role(goal.role)
        point = _read_vector(goal.point.point)
        direction = _read_vector(goal.approach.vector)
        return PickRequest(
            Gripper.from_preset(goal.gripper) if goal.gripper else read_gripper(self._parameters),
            object_id=goal.object_id or None,
            point=validate_click(point) if point.any() or goal.point.header.frame_id else None,
            container_index=None if goal.container == -1 else goal.container,
            detection=goal.detection or None,
            role=goal.role or None,
            approach=create_approach_cone((direction, goal.approach_angle)) if direction.any() else None,
        )

    def _plan_frame(self, handle: Any, request: PickRequest, frame: CapturedFrame) -> Message:
        """Return the action's result for `frame`. It runs on the worker."""
        handle.publish_feedback(self._action_class.Feedback(stage="planning"))
        if request.point is not None:
            pose = frame.get_pose(handle.request.point.header.frame_id)
            request = request._replace(point=transform_points(request.point, pose))
        if request.approach is not None:
            pose = frame.get_pose(handle.request.approach.header.frame_id)
            request = request._replace(approach=(pose[:3, :3] @ request.approach[0], request.approach[1]))
        pick = plan_pick(frame.scene, request, frame.attached_ids)

        header = frame.header
        link_pose = get_end_effector_pose(self._parameters)
        result_class = self._action_class.Result
        result = result_class(
            outcome=getattr(result_class, pick.outcome.name),
            message=pick.message,
            header=header,
            grasps=[encode_grasp(build_message, header, motion, link_pose) for motion in pick.motions],
        )
        if pick.item:
            result.object = encode_object(build_message, frame.scene, pick.item)
            result.collision_object = frame.collision_names.get(pick.item.id, "")
        if pick.next_view is not None:
            result.next_view = encode_stamped_pose(build_message, header, pick.next_view)
        return result


def _read_vector(vector: Message) -> Array:
    return np.array([vector.x, vector.y, vector.z])

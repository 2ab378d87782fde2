"""A grasp and its motions as bhg3d_interfaces/Grasp and as moveit_msgs/Grasp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.poses_and_images import encode_stamped_pose, encode_vector
from bhg3d_ros.picking.motions import PickMotion

_MIN_DISTANCE_FRACTION = 0.5  # of an approach or a retreat, which must be feasible
_POSTURE_DURATION = 1  # seconds


class FingerJoint(NamedTuple):
    """A joint of the gripper, and its positions with the jaws fully open and closed."""

    name: str
    open_position: float
    closed_position: float


def encode_grasp(
    create_message: MessageFactory, header: Message, motion: PickMotion, link_pose: Array
) -> Message:
    """Return a bhg3d_interfaces/Grasp for the link that has `link_pose` (4, 4) in a grasp's frame."""
    grasp = motion.grasp
    return create_message(
        "bhg3d_interfaces/Grasp",
        pre_grasp=encode_stamped_pose(create_message, header, motion.pre_grasp @ link_pose),
        pose=encode_stamped_pose(create_message, header, grasp.pose @ link_pose),
        retreat=encode_stamped_pose(create_message, header, motion.retreat @ link_pose),
        opening=motion.opening,
        width=grasp.width,
        score=grasp.score,
        object_id=grasp.object,
        part_id=grasp.part,
    )


def encode_moveit_grasps(
    create_message: MessageFactory,
    header: Message,
    motions: Sequence[PickMotion],
    link_pose: Array,
    joints: Sequence[FingerJoint],
    max_opening: float,
) -> list[Message]:
    """Return a moveit_msgs/Grasp for each of `motions`. `joints` are fully open at `max_opening` metres."""
    grasps = []
    for index, (grasp, opening, pre_grasp, retreat) in enumerate(motions):
        approach = (grasp.pose - pre_grasp)[:3, 3]
        message = create_message(
            "moveit_msgs/Grasp",
            id=f"object_{grasp.object}_part_{grasp.part}_{index}",
            pre_grasp_posture=_encode_posture(create_message, joints, opening / max_opening),
            grasp_posture=_encode_posture(create_message, joints, 0.0),
            grasp_pose=encode_stamped_pose(create_message, header, grasp.pose @ link_pose),
            grasp_quality=grasp.score,
            pre_grasp_approach=_encode_translation(create_message, header, approach),
            post_grasp_retreat=_encode_translation(create_message, header, (retreat - grasp.pose)[:3, 3]),
        )
        grasps.append(message)
    return grasps


def _encode_posture(
    create_message: MessageFactory, joints: Sequence[FingerJoint], open_fraction: float
) -> Message:
    positions = [closed + open_fraction * (opened - closed) for _, opened, closed in joints]
    duration = create_message("builtin_interfaces/Duration", sec=_POSTURE_DURATION)
    point = create_message(
        "trajectory_msgs/JointTrajectoryPoint", positions=positions, time_from_start=duration
    )
    return create_message(
        "trajectory_msgs/JointTrajectory",
        joint_names=[joint.name for joint in joints],
        points=[point] if joints else [],
    )


def _encode_translation(create_message: MessageFactory, header: Message, displacement: Array) -> Message:
    distance = float(np.linalg.norm(displacement))
    direction = encode_vector(create_message, displacement / (distance or 1.0))
    return create_message(
        "moveit_msgs/GripperTranslation",
        direction=create_message("geometry_msgs/Vector3Stamped", header=header, vector=direction),
        desired_distance=distance,
        min_distance=_MIN_DISTANCE_FRACTION * distance,
    )

"""Encoders of a scene's support pose, viewpoint, up vector and label images."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.transforms import compute_quaternion
from bhg3d_ros.messages.codecs.depth_image import encode_image
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.tables import decode_rotations, validate_field_range

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene


def encode_point(create_message: MessageFactory, point: Array) -> Message:
    """Return the geometry_msgs/Point of a (3,) `point`."""
    x, y, z = point.tolist()
    return create_message("geometry_msgs/Point", x=x, y=y, z=z)


def encode_vector(create_message: MessageFactory, vector: Array) -> Message:
    """Return the geometry_msgs/Vector3 of a (3,) `vector`."""
    x, y, z = vector.tolist()
    return create_message("geometry_msgs/Vector3", x=x, y=y, z=z)


def encode_pose(create_message: MessageFactory, position: Array, rotation: Array) -> Message:
    """Return the geometry_msgs/Pose of a (3,) `position` in metres and a (3, 3) `rotation`."""
    quaternion = dict(zip("xyzw", compute_quaternion(rotation), strict=True))
    return create_message(
        "geometry_msgs/Pose",
        position=encode_point(create_message, position),
        orientation=create_message("geometry_msgs/Quaternion", **quaternion),
    )


def encode_stamped_pose(create_message: MessageFactory, header: Message, pose: Array) -> Message:
    """Return the geometry_msgs/PoseStamped of a (4, 4) `pose`."""
    message = encode_pose(create_message, pose[:3, 3], pose[:3, :3])
    return create_message("geometry_msgs/PoseStamped", header=header, pose=message)


def decode_pose(pose: Message) -> Array:
    """Return a geometry_msgs/Pose as a (4, 4) matrix. Raises ValueError if it is malformed."""
    matrix = np.eye(4)
    matrix[:3, :3] = decode_rotations(np.array([getattr(pose.orientation, name) for name in "xyzw"]))
    matrix[:3, 3] = [getattr(pose.position, name) for name in "xyz"]
    validate_field_range("a position", matrix[:3, 3])
    return matrix


def compute_plane_rotation(plane: Plane) -> Array:
    """Return a (3, 3) rotation whose z axis is the normal of `plane`."""
    z_axis = plane.normal
    non_parallel_axis = np.eye(3)[0 if abs(z_axis[0]) < 0.9 else 1]
    y_axis = np.cross(z_axis, non_parallel_axis)
    y_axis /= np.linalg.norm(y_axis)
    return np.column_stack((np.cross(y_axis, z_axis), y_axis, z_axis))


def encode_support_pose(
    create_message: MessageFactory, header: Message, scene: Scene | None
) -> Message | None:
    """Return a PoseStamped on the support, with z along its normal, or None if there is no support."""
    if scene is None or scene.support is None:
        return None
    pose = encode_pose(create_message, scene.support.point, compute_plane_rotation(scene.support))
    return create_message("geometry_msgs/PoseStamped", header=header, pose=pose)


def encode_up(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message | None:
    """Return a Vector3Stamped of the unit vector that points up, or of zeros if `scene.up` is None."""
    if scene is None:
        return None
    up = np.zeros(3) if scene.up is None else scene.up
    return create_message(
        "geometry_msgs/Vector3Stamped", header=header, vector=encode_vector(create_message, up)
    )


def encode_viewpoint_pose(
    create_message: MessageFactory, header: Message, scene: Scene | None
) -> Message | None:
    """Return the sensor's PoseStamped in the frame of the results."""
    if scene is None:
        return None
    return encode_stamped_pose(create_message, header, scene.sensor_pose)


def encode_object_image(
    create_message: MessageFactory, header: Message, scene: Scene | None
) -> Message | None:
    """Return a 16UC1 Image of each pixel's object id or 0, or None if the input cloud was unordered."""
    if scene is None:
        return None
    return _encode_label_image(create_message, header, scene.object_labels)


def encode_part_image(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message | None:
    """Return a 16UC1 Image of each pixel's part id or 0, or None if the input cloud was unordered."""
    if scene is None:
        return None
    return _encode_label_image(create_message, header, scene.part_labels)


def _encode_label_image(create_message: MessageFactory, header: Message, labels: Array) -> Message | None:
    if labels.ndim != 2:
        return None
    return encode_image(create_message, header, np.maximum(labels, 0), "16UC1")

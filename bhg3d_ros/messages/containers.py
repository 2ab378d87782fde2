"""The `~/containers` and `~/objects` tables, and the RViz markers of the containers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.codecs.point_cloud import XYZ_FIELDS, MalformedCloudError, encode_cloud, stack_fields
from bhg3d_ros.messages.poses_and_images import encode_pose
from bhg3d_ros.messages.skeleton_markers import LINE_LIST, TEXT_VIEW_FACING, MarkerFactory
from bhg3d_ros.messages.structure_text import format_container_label
from bhg3d_ros.messages.tables import (
    POSE_COLUMNS,
    QUATERNION_FIELDS,
    SIZE_FIELDS,
    create_pose_rows,
    decode_rotations,
    read_table,
)
from bhg3d_ros.scene.supports.structure import Container

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene

CONTAINERS_DTYPE = np.dtype(
    [*POSE_COLUMNS, *((name, "f4") for name in SIZE_FIELDS), ("container", "i4"), ("object_count", "i4")]
)
OBJECTS_DTYPE = np.dtype(
    [
        *((name, "f4") for name in XYZ_FIELDS),
        *((name, "i4") for name in ("object", "support", "container", "detection")),
    ]
)
CONTAINER_COLOUR = 0xD9822B

# (12, 2, 3): both ends of each edge of a box. Along each axis, 0 selects the low bound and 1 the high one.
_X_EDGES = np.array([[(0, y, z), (1, y, z)] for y in (0, 1) for z in (0, 1)])
BOX_EDGES = np.concatenate([np.roll(_X_EDGES, axis, axis=2) for axis in range(3)])
# In metres.
_LINE_WIDTH = 0.003
_LABEL_HEIGHT = 0.02


def compute_container_edges(container: Container) -> Array:
    """Return the (12, 2, 3) ends of the edges of the interior of `container`."""
    return transform_points((BOX_EDGES - 0.5) * container.size, container.pose)


def encode_containers_table(
    create_message: MessageFactory, header: Message, scene: Scene | None
) -> Message | None:
    """Return a PointCloud2 with a row of `CONTAINERS_DTYPE` for each container, in order."""
    if scene is None:
        return None
    poses = np.reshape([container.pose for container in scene.containers], (-1, 4, 4))
    sizes = np.reshape([container.size for container in scene.containers], (-1, 3))
    rows = create_pose_rows(CONTAINERS_DTYPE, poses[:, :3, 3], poses[:, :3, :3])
    rows["size_x"], rows["size_y"], rows["size_z"] = sizes.T
    rows["container"] = np.arange(len(rows))
    rows["object_count"] = scene.container_object_counts
    return encode_cloud(create_message, header, rows)


def encode_objects_table(
    create_message: MessageFactory, header: Message, scene: Scene | None
) -> Message | None:
    """Return a PointCloud2 with a row of `OBJECTS_DTYPE` for each object, largest first.

    Raises:
        ValueError: A detection is outside the range of int32, which is a PointField's widest integer.
    """
    if scene is None:
        return None
    rows = np.zeros(len(scene.objects), OBJECTS_DTYPE)
    for row_index, item in enumerate(scene.objects):
        detection = item.detection or 0
        if not -(2**31) <= detection < 2**31:
            raise ValueError(f"the objects topic holds values of instance_mask as int32; got {detection}")
        indices = (scene.get_support_index(item), scene.get_container_index(item))
        centre = item.decomposition.points.mean(axis=0)
        rows[row_index] = (*centre, item.id, *(-1 if i is None else i for i in indices), detection)
    return encode_cloud(create_message, header, rows)


def read_containers(containers: Message, objects: Message) -> tuple[Container, ...]:
    """Return `Scene.containers` from the `~/containers` and `~/objects` messages of one stamp.

    Raises:
        MalformedCloudError: The stamps differ, or a field is missing or out of range.
    """
    if containers.header.stamp != objects.header.stamp:
        raise MalformedCloudError(
            f"containers and objects have different stamps: {containers.header.stamp} "
            f"and {objects.header.stamp}"
        )
    rows = read_table(containers, (*XYZ_FIELDS, *QUATERNION_FIELDS, *SIZE_FIELDS, "container"))
    object_rows = read_table(objects, ("object", "container"))
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3, 3] = stack_fields(rows, XYZ_FIELDS)
    for pose, quaternion in zip(poses, stack_fields(rows, QUATERNION_FIELDS), strict=True):
        pose[:3, :3] = decode_rotations(quaternion)
    sizes = stack_fields(rows, SIZE_FIELDS).astype(float)
    return tuple(
        Container(pose, size, tuple(object_rows["object"][object_rows["container"] == index].tolist()))
        for pose, size, index in zip(poses, sizes, rows["container"], strict=True)
    )


def encode_container_markers(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message:
    """Return a MarkerArray that replaces the previous one: each container's edges, and a label above it."""
    factory = MarkerFactory(create_message, header)
    if scene is None:
        return factory.create_array([])
    markers = []
    for index, container in enumerate(scene.containers):
        points = factory.create_points(compute_container_edges(container).reshape(-1, 3))
        label_position = container.pose[:3] @ (0, 0, container.size[2] / 2 + _LABEL_HEIGHT, 1)
        label_fields = {
            "pose": encode_pose(create_message, label_position, np.eye(3)),
            "text": format_container_label(scene, index),
        }
        markers += [
            factory.create_marker(
                "containers", index, LINE_LIST, _LINE_WIDTH, CONTAINER_COLOUR, points=points
            ),
            factory.create_marker(
                "labels", index, TEXT_VIEW_FACING, _LABEL_HEIGHT, CONTAINER_COLOUR, **label_fields
            ),
        ]
    return factory.create_array(markers)

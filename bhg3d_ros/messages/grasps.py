"""The messages of the grasp node: decoding of its inputs, and encoding of its grasps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane, create_plane
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.sensing.ray_binning import create_range_image
from bhg3d_ros.core.sensing.space import measure_max_clearances
from bhg3d_ros.grasping.grasp_scene import GraspObject, GraspPart, GraspScene
from bhg3d_ros.grasping.gripper import TAPER_STEP_COUNT, Gripper
from bhg3d_ros.grasping.results import Grasp
from bhg3d_ros.limits import check_limit
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.codecs.point_cloud import (
    NORMAL_FIELDS,
    XYZ_FIELDS,
    MalformedCloudError,
    encode_cloud,
    stack_fields,
)
from bhg3d_ros.messages.containers import BOX_EDGES, read_containers
from bhg3d_ros.messages.poses_and_images import decode_pose, encode_pose
from bhg3d_ros.messages.ranges import read_range_images
from bhg3d_ros.messages.skeleton_markers import LINE_LIST, MarkerFactory
from bhg3d_ros.messages.supports import read_supports
from bhg3d_ros.messages.tables import (
    ID_COLUMNS,
    POSE_COLUMNS,
    create_pose_rows,
    read_parts,
    read_table,
)
from bhg3d_ros.scene.supports.support_assignment import find_support_below

GRASPS_DTYPE = np.dtype([*POSE_COLUMNS, ("width", "f4"), ("score", "f4"), *ID_COLUMNS])

BEST_GRASP_COLOUR = 0x2ECC71
OTHER_GRASP_COLOUR = 0x8A8F98

_MAX_OBJECT_COUNT = 4096
_LINE_WIDTH = 0.001  # metres
_UNIT_LENGTH_TOLERANCE = 1e-3


def read_grasp_scene(messages: Mapping[str, Message]) -> GraspScene:
    """Return the planner's input, in metres in the frame of the messages. Raise ValueError if malformed.

    `messages` maps topic names to the messages of one stamp. It needs `parts`, `axes`, `shape`, `obstacles`
    and `viewpoint`. Without `supports`, a `support` holds every object. Without `ranges`, free space is what
    lies in front of the other topics' points. `up`, and `containers` with `objects`, are optional too.
    """
    objects = _read_objects(messages)
    observed_points = {item.id: item.points[item.probability == 1] for item in objects}
    obstacles = stack_fields(read_table(messages["obstacles"], XYZ_FIELDS), XYZ_FIELDS)
    sensor_pose = decode_pose(messages["viewpoint"].pose)
    if "ranges" in messages:
        range_images = read_range_images(messages["ranges"])
    else:
        range_images = [
            create_range_image(np.vstack([obstacles, *observed_points.values()]), sensor_pose[:3, 3])
        ]
    has_containers = messages.keys() >= {"containers", "objects"}
    return GraspScene(
        objects=objects,
        obstacles=obstacles,
        supports=_assign_supports(messages, observed_points),
        containers=read_containers(messages["containers"], messages["objects"]) if has_containers else (),
        measure_clearances=partial(measure_max_clearances, range_images),
        sensor_pose=sensor_pose,
        up=_read_direction(messages["up"].vector) if "up" in messages else None,
    )


def compute_gripper_edges(grasp: Grasp, gripper: Gripper) -> Array:
    """Return the (E, 2, 3) ends of the edges of a box around each open finger, and of one around the palm."""
    boxes = gripper.compute_boxes(grasp.width)[: 3 * TAPER_STEP_COUNT].reshape(3, -1, 3)
    bounds = np.stack([boxes.min(axis=1), boxes.max(axis=1)], axis=1)
    ends = bounds[:, BOX_EDGES, np.arange(3)].reshape(-1, 2, 3)
    return transform_points(ends, grasp.pose)


def encode_grasps_table(create_message: MessageFactory, header: Message, grasps: Sequence[Grasp]) -> Message:
    """Return a PointCloud2 with a row of `GRASPS_DTYPE` for each of `grasps`, in order."""
    poses = np.array([grasp.pose for grasp in grasps]).reshape(-1, 4, 4)
    rows = create_pose_rows(GRASPS_DTYPE, poses[:, :3, 3], poses[:, :3, :3])
    for name in ("width", "score", "object", "part"):
        rows[name] = [getattr(grasp, name) for grasp in grasps]
    return encode_cloud(create_message, header, rows)


def encode_grasp_poses(create_message: MessageFactory, header: Message, grasps: Sequence[Grasp]) -> Message:
    """Return a PoseArray with the pose of each of `grasps`, in order."""
    poses = [encode_pose(create_message, grasp.pose[:3, 3], grasp.pose[:3, :3]) for grasp in grasps]
    return create_message("geometry_msgs/PoseArray", header=header, poses=poses)


def encode_grasp_markers(
    create_message: MessageFactory, header: Message, grasps: Sequence[Grasp], gripper: Gripper
) -> Message:
    """Return a MarkerArray that replaces the previous one: the open `gripper` at each part's best grasp.

    `grasps` are sorted best first. The first is drawn in green.
    """
    factory = MarkerFactory(create_message, header)
    best_grasps_by_part = {grasp.part: grasp for grasp in reversed(grasps)}
    markers = []
    for part_id, grasp in best_grasps_by_part.items():
        points = factory.create_points(compute_gripper_edges(grasp, gripper).reshape(-1, 3))
        colour = BEST_GRASP_COLOUR if grasp is grasps[0] else OTHER_GRASP_COLOUR
        marker = factory.create_marker("grasps", part_id, LINE_LIST, _LINE_WIDTH, colour, points=points)
        markers.append(marker)
    return factory.create_array(markers)


def _read_objects(messages: Mapping[str, Message]) -> list[GraspObject]:
    """Return each object that has a row in `shape`, in order."""
    parts = read_parts(messages["parts"], messages["axes"])
    rows = read_table(messages["shape"], (*XYZ_FIELDS, *NORMAL_FIELDS, "probability", "object", "part"))
    points = stack_fields(rows, XYZ_FIELDS)
    normals = stack_fields(rows, NORMAL_FIELDS)
    object_ids, first_rows = np.unique(rows["object"], return_index=True)
    check_limit(len(object_ids), _MAX_OBJECT_COUNT, "objects in shape", MalformedCloudError)
    objects = []
    for object_id in object_ids[first_rows.argsort()].tolist():
        indices = np.flatnonzero(rows["object"] == object_id)
        object_parts = [
            GraspPart(*(getattr(part, name) for name in GraspPart._fields))
            for part in parts
            if part.object == object_id
        ]
        probability = np.minimum(rows["probability"][indices], 1)
        objects.append(
            GraspObject(
                object_id, object_parts, points[indices], normals[indices], probability, rows["part"][indices]
            )
        )
    return objects


def _assign_supports(
    messages: Mapping[str, Message], observed_points: Mapping[int, Array]
) -> dict[int, Plane]:
    """Return the support of each object that has one, by id, given its `observed_points` (N, 3)."""
    shared_support = _read_plane(messages["support"].pose) if "support" in messages else None
    if "supports" not in messages:
        return {} if shared_support is None else dict.fromkeys(observed_points, shared_support)
    supports = read_supports(messages["supports"])
    object_supports = {
        object_id: find_support_below(supports, points)
        for object_id, points in observed_points.items()
        if len(points)
    }
    return {object_id: support for object_id, support in object_supports.items() if any(support.direction)}


def _read_direction(vector: Message) -> Array | None:
    """Return a geometry_msgs/Vector3 of unit length as a (3,) array, or None if it is zero."""
    direction = np.array([getattr(vector, name) for name in XYZ_FIELDS], float)
    if not direction.any():
        return None
    if not abs(math.hypot(*direction) - 1) < _UNIT_LENGTH_TOLERANCE:
        raise ValueError(f"up must be a unit vector; got {direction.tolist()}")
    return direction


def _read_plane(pose: Message) -> Plane:
    """Return the xy plane of a geometry_msgs/Pose."""
    matrix = decode_pose(pose)
    return create_plane(matrix[:3, 2], matrix[:3, 3])

"""The `~/parts` and `~/axes` tables: PointCloud2 messages with a row per tree node and per axis sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import compute_quaternion
from bhg3d_ros.core.role_names import DEFAULT_ROLE, ROLES
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.codecs.point_cloud import (
    XYZ_FIELDS,
    MalformedCloudError,
    concatenate_records,
    encode_cloud,
    read_records,
    stack_fields,
)

if TYPE_CHECKING:
    from bhg3d_ros.core.parts.part import Part
    from bhg3d_ros.scene.result import Scene, SceneObject

QUATERNION_FIELDS = ("qx", "qy", "qz", "qw")
SIZE_FIELDS = ("size_x", "size_y", "size_z")
_RADIUS_FIELDS = ("radius_y", "radius_z")
_ROLE_FIELDS = ("role", "role_probability")

POSE_COLUMNS = [(name, "f4") for name in (*XYZ_FIELDS, *QUATERNION_FIELDS)]
ID_COLUMNS = [("object", "i4"), ("part", "i4")]
PARTS_DTYPE = np.dtype(
    [
        *POSE_COLUMNS,
        *((name, "f4") for name in SIZE_FIELDS),
        *ID_COLUMNS,
        ("parent", "i4"),
        ("probability", "f4"),
        ("chosen", "u1"),
        ("hollow", "u1"),
        ("role", "u1"),
        ("role_probability", "f4"),
    ],
    align=True,
)
AXES_DTYPE = np.dtype(
    [*POSE_COLUMNS, *ID_COLUMNS, *((name, "f4") for name in ("t", *_RADIUS_FIELDS, "exponent", "sigma"))]
)

_MAX_MAGNITUDE = 2.0**32  # Of a field that has no narrower range.
_FIELD_RANGES = {
    **dict.fromkeys(("probability", "role_probability"), (0.0, 1.001)),
    "role": (0, len(ROLES) - 1),
    "exponent": (0.5, 1e3),
    **dict.fromkeys(_RADIUS_FIELDS, (0.0, _MAX_MAGNITUDE)),
}
_QUATERNION_LENGTH_TOLERANCE = 0.01


class TablePart(NamedTuple):
    """A chosen part, decoded from the tables. Lengths are in metres, in the frame of the messages."""

    id: int
    object: int
    """The id of the part's object."""
    axis: Array
    """(S, 3) the positions of the axis samples."""
    frames: Array
    """(S, 3, 3) rotations whose columns are the tangent and the cross-section's y and z."""
    radii: Array
    """(S, 2) the cross-section's half-widths along y and z."""
    exponent: float
    """Of the superelliptic cross-section."""
    sigma: float
    """The spread of the observed points about the part's surface."""
    hollow: bool
    probability: float
    """The merge probability of the part's node."""
    role: str = DEFAULT_ROLE
    """One of ROLES."""
    role_probability: float = 0.0
    """0 if `~/parts` has no roles, as in an older recording."""


def read_parts(parts: Message, axes: Message) -> list[TablePart]:
    """Return the chosen parts in the `~/parts` message `parts` and the `~/axes` message `axes`.

    Raises:
        MalformedCloudError: The stamps differ, or a field is missing or out of range.
    """
    if parts.header.stamp != axes.header.stamp:
        raise MalformedCloudError(
            f"parts and axes have different stamps: {parts.header.stamp} and {axes.header.stamp}"
        )
    role_fields = _ROLE_FIELDS if any(field.name in _ROLE_FIELDS for field in parts.fields) else ()
    node_rows = read_table(parts, ("object", "part", "probability", "chosen", "hollow", *role_fields))
    axis_fields = (*XYZ_FIELDS, *QUATERNION_FIELDS, *_RADIUS_FIELDS, "part", "exponent", "sigma")
    axis_rows = read_table(axes, axis_fields)
    return [
        _decode_part(node_row, axis_rows[axis_rows["part"] == node_row["part"]])
        for node_row in node_rows[node_rows["chosen"] > 0]
    ]


def read_table(cloud: Message, names: Sequence[str]) -> Array:
    """Return the fields `names` of `cloud` as (N,) records. A table has no holes, so all are validated."""
    rows = read_records(cloud, names).reshape(-1)
    for name in names:
        validate_field_range(name, rows[name])
    return rows


def validate_field_range(name: str, values: Array) -> None:
    """Raise MalformedCloudError if any of `values` is NaN or outside the range of the field `name`."""
    min_value, max_value = _FIELD_RANGES.get(name, (-_MAX_MAGNITUDE, _MAX_MAGNITUDE))
    invalid_values = values[~((min_value <= values) & (values <= max_value))]
    if invalid_values.size:
        raise MalformedCloudError(f"{name} is {invalid_values[0]}; expected {min_value:g} to {max_value:g}")


def decode_rotations(quaternions: Array) -> Array:
    """Return the (..., 3, 3) rotations of (..., 4) unit `quaternions`, in the order x, y, z, w."""
    if not np.allclose(np.hypot.reduce(quaternions, axis=-1), 1.0, atol=_QUATERNION_LENGTH_TOLERANCE):
        raise MalformedCloudError("a quaternion does not have unit length")
    return Rotation.from_quat(quaternions).as_matrix()


def encode_parts_table(
    create_message: MessageFactory, header: Message, scene: Scene | None
) -> Message | None:
    """Return a PointCloud2 with a row of `PARTS_DTYPE` for each node of each object's tree."""
    if scene is None:
        return None
    row_arrays = [_create_node_rows(scene_object) for scene_object in scene.objects]
    return encode_cloud(create_message, header, concatenate_records(row_arrays, PARTS_DTYPE))


def encode_axes_table(create_message: MessageFactory, header: Message, scene: Scene | None) -> Message | None:
    """Return a PointCloud2 with a row of `AXES_DTYPE` for each axis sample of each chosen part."""
    if scene is None:
        return None
    row_arrays = [
        _create_axis_rows(scene_object.id, part)
        for scene_object in scene.objects
        for part in scene_object.decomposition.parts
    ]
    return encode_cloud(create_message, header, concatenate_records(row_arrays, AXES_DTYPE))


def create_pose_rows(dtype: np.dtype[Any], positions: Array, rotations: Array) -> Array:
    """Return (N,) records of `dtype` that are zero except for their `POSE_COLUMNS`.

    `positions` are (N, 3), in metres, and `rotations` are (N, 3, 3).
    """
    rows = np.zeros(len(positions), dtype)
    quaternions = np.reshape(list(map(compute_quaternion, rotations)), (-1, 4))
    for name, values in zip((*XYZ_FIELDS, *QUATERNION_FIELDS), (*positions.T, *quaternions.T), strict=True):
        rows[name] = values
    return rows


def _decode_part(node_row: np.void, axis_rows: Array) -> TablePart:
    if len(axis_rows) < 2:
        raise MalformedCloudError(f"part {node_row['part']} is chosen, but has {len(axis_rows)} axis samples")
    part = TablePart(
        id=int(node_row["part"]),
        object=int(node_row["object"]),
        axis=stack_fields(axis_rows, XYZ_FIELDS).astype(float),
        frames=decode_rotations(stack_fields(axis_rows, QUATERNION_FIELDS)),
        radii=stack_fields(axis_rows, _RADIUS_FIELDS).astype(float),
        exponent=float(axis_rows["exponent"][0]),
        sigma=float(axis_rows["sigma"][0]),
        hollow=bool(node_row["hollow"]),
        probability=float(node_row["probability"]),
    )
    if "role" not in (node_row.dtype.names or ()):
        return part
    role = ROLES[int(node_row["role"])]
    return part._replace(role=role, role_probability=float(node_row["role_probability"]))


def _create_node_rows(scene_object: SceneObject) -> Array:
    decomposition = scene_object.decomposition
    centres, rotations, sizes = decomposition.boxes
    rows = create_pose_rows(PARTS_DTYPE, centres, rotations)
    rows["size_x"], rows["size_y"], rows["size_z"] = sizes.T
    rows["object"] = scene_object.id
    rows["part"] = decomposition.node_ids
    rows["parent"] = decomposition.parent_ids
    rows["probability"] = decomposition.merge_probabilities
    chosen_nodes = decomposition.hypothesis.nodes
    rows["chosen"][chosen_nodes] = 1
    rows["hollow"][chosen_nodes] = [part.hollow for part in decomposition.parts]
    rows["role"][chosen_nodes] = [ROLES.index(part.role) for part in decomposition.parts]
    rows["role_probability"][chosen_nodes] = [part.role_probability for part in decomposition.parts]
    return rows


def _create_axis_rows(object_id: int, part: Part) -> Array:
    rows = create_pose_rows(AXES_DTYPE, part.axis, part.frames)
    rows["object"] = object_id
    rows["part"] = part.id
    rows["t"] = np.linspace(0.0, 1.0, len(rows))
    rows["radius_y"], rows["radius_z"] = part.radii.T
    rows["exponent"] = part.exponent
    rows["sigma"] = part.sigma
    return rows

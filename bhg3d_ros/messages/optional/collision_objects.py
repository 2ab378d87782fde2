"""Shapes to and from moveit_msgs/CollisionObject, and entries of MoveIt's allowed collision matrix."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.polytopes import BOX_CORNERS, create_cylinder_points, create_sphere_points
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.poses_and_images import decode_pose, encode_point, encode_pose
from bhg3d_ros.picking.structure_shapes import StructureShape
from bhg3d_ros.scene.object_hulls import PartMesh

# The constants of shape_msgs/SolidPrimitive.
_BOX = 1
_SPHERE = 2
_CYLINDER = 3
_CONE = 4


def encode_part_geometry(create_message: MessageFactory, part_meshes: Sequence[PartMesh]) -> dict[str, Any]:
    """Return the fields of a CollisionObject with a mesh for each part, and subframes by part id and role."""
    shape = StructureShape(meshes=[(mesh.vertices, mesh.triangles) for mesh in part_meshes])
    centre = _find_centre(shape)
    subframes = {name: mesh for mesh in part_meshes for name in (mesh.name, mesh.role) if name}
    return encode_shape_geometry(create_message, shape) | {
        "subframe_names": list(subframes),
        "subframe_poses": [
            encode_pose(create_message, mesh.position - centre, mesh.rotation) for mesh in subframes.values()
        ],
    }


def encode_shape_geometry(create_message: MessageFactory, shape: StructureShape) -> dict[str, Any]:
    """Return the fields of a CollisionObject whose pose is at the centre of `shape`, without rotation."""
    centre = _find_centre(shape)
    return {
        "pose": encode_pose(create_message, centre, np.eye(3)),
        "primitives": [
            create_message("shape_msgs/SolidPrimitive", type=_BOX, dimensions=box.size.tolist())
            for box in shape.boxes
        ],
        "primitive_poses": [
            encode_pose(create_message, box.centre - centre, box.rotation) for box in shape.boxes
        ],
        "meshes": [
            _encode_mesh(create_message, vertices - centre, faces) for vertices, faces in shape.meshes
        ],
        "mesh_poses": [encode_pose(create_message, np.zeros(3), np.eye(3))] * len(shape.meshes),
    }


def decode_meshes(message: Message, frame_pose: Array) -> list[PartMesh]:
    """Return the meshes of a CollisionObject, given the (4, 4) pose of its header's frame in the result's."""
    meshes = []
    for mesh, mesh_pose in zip(message.meshes, message.mesh_poses, strict=True):
        pose = frame_pose @ decode_pose(message.pose) @ decode_pose(mesh_pose)
        vertices = np.array([(point.x, point.y, point.z) for point in mesh.vertices]).reshape(-1, 3)
        triangles = np.array([triangle.vertex_indices for triangle in mesh.triangles], int)
        meshes.append(PartMesh("", transform_points(vertices, pose), triangles, pose[:3, 3], pose[:3, :3]))
    return meshes


def decode_shape_points(message: Message) -> list[Array]:
    """Return points (N, 3) that span each mesh and primitive of a CollisionObject, in its header's frame."""
    point_arrays = [mesh.vertices for mesh in decode_meshes(message, np.eye(4))]
    for primitive, primitive_pose in zip(message.primitives, message.primitive_poses, strict=True):
        dimensions = np.array(primitive.dimensions)
        if primitive.type == _BOX:
            points = 0.5 * dimensions * BOX_CORNERS
        elif primitive.type == _SPHERE:
            points = create_sphere_points(dimensions[0])
        elif primitive.type in (_CYLINDER, _CONE):
            points = create_cylinder_points(radius=dimensions[1], length=dimensions[0])
        else:
            continue  # MoveIt refuses any other type.
        pose = decode_pose(message.pose) @ decode_pose(primitive_pose)
        point_arrays.append(transform_points(points, pose))
    return point_arrays


def allow_collisions(
    create_message: MessageFactory,
    matrix: Message,
    link_names: Collection[str],
    object_names: Collection[str],
) -> Message:
    """Return `matrix` with each of `link_names`, which it lists, allowed to touch each of `object_names`.

    If it allows that already, return an empty matrix, which a planning scene's diff ignores.
    """
    old_count = len(matrix.entry_names)
    names = list(dict.fromkeys([*matrix.entry_names, *object_names]))
    is_allowed = np.zeros((len(names), len(names)), bool)
    is_allowed[:old_count, :old_count] = [row.enabled for row in matrix.entry_values]
    is_requested = np.outer([name in link_names for name in names], [name in object_names for name in names])
    if is_allowed[is_requested.astype(bool)].all():
        return create_message("moveit_msgs/AllowedCollisionMatrix")
    # An explicit entry overrides a default one, so the new rows must repeat the defaults that allow contact.
    defaults = dict(zip(matrix.default_entry_names, matrix.default_entry_values, strict=True))
    is_allowed[old_count:] = [defaults.get(name, False) for name in names]
    is_allowed |= is_requested
    return create_message(
        "moveit_msgs/AllowedCollisionMatrix",
        entry_names=names,
        entry_values=[
            create_message("moveit_msgs/AllowedCollisionEntry", enabled=row)
            for row in (is_allowed | is_allowed.T).tolist()
        ],
        default_entry_names=matrix.default_entry_names,
        default_entry_values=matrix.default_entry_values,
    )


def _find_centre(shape: StructureShape) -> Array:
    points = np.vstack([*(box.centre for box in shape.boxes), *(vertices for vertices, _ in shape.meshes)])
    return np.asarray(0.5 * (points.min(axis=0) + points.max(axis=0)))


def _encode_mesh(create_message: MessageFactory, vertices: Array, triangles: Array) -> Message:
    return create_message(
        "shape_msgs/Mesh",
        vertices=[encode_point(create_message, vertex) for vertex in vertices],
        triangles=[
            create_message("shape_msgs/MeshTriangle", vertex_indices=row)
            for row in triangles.astype(np.uint32)
        ],
    )

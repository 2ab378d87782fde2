"""Simple shapes that cover an object's observed and likely hidden surface, in metres in the scene's frame."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.polytopes import (
    BEVELLED_DIRECTIONS,
    BOX_DIRECTIONS,
    compute_principal_axes,
    enclose_points,
    measure_box,
    triangulate_polytope,
)
from bhg3d_ros.core.parts.part import Part

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import SceneObject

_MIN_PROBABILITY = 0.5  # of a generated point that is covered
_PADDING = 0.002  # It also closes the seams between the pieces of a part.
_MAX_PIECE_TURN = math.radians(40)  # of the axis within one piece of a solid part
_SECTOR_COUNT = 10  # of a vessel's wall
_BAND_LIMITS = (0.2, 0.55)  # fractions of a vessel's axis, between its base and the two bands of its wall
_BOX_ANGLES = np.radians(np.arange(0, 90, 3))
_BOX_VERTICES, _BOX_TRIANGLES = triangulate_polytope(
    np.column_stack([BOX_DIRECTIONS, np.ones(6)]), np.zeros(3)
)


class PartMesh(NamedTuple):
    """The mesh and pose of one part."""

    name: str
    vertices: Array  # (V, 3)
    triangles: Array  # (T, 3), anticlockwise from outside
    position: Array  # (3,) the middle of the axis
    rotation: Array  # (3, 3), x along the axis
    role: str = ""
    """The part's role, if no other part of the object has it with a higher probability."""


def collect_likely_surface(item: SceneObject) -> tuple[Array, Array]:
    """Return the observed and the likely generated points (N, 3) of `item`, and their part ids (N,)."""
    completion = item.completion
    is_likely = completion.probability >= _MIN_PROBABILITY
    return (
        np.concatenate([item.decomposition.points, completion.points[is_likely]]),
        np.concatenate([item.decomposition.labels, completion.part[is_likely]]),
    )


def compute_object_box(item: SceneObject) -> tuple[Array, Array, Array]:
    """Return the centre (3,), rotation (3, 3) and size (3,) of a box around the likely surface of `item`.

    Its z axis is the normal of the object's support, if there is one, and x is its longer other side.
    """
    points, _ = collect_likely_surface(item)
    z_axis = item.support.normal if item.support else compute_principal_axes(points)[:, 2]
    first_axis, second_axis = np.linalg.svd(z_axis[None])[2][1:]
    x_axes = np.outer(np.cos(_BOX_ANGLES), first_axis) + np.outer(np.sin(_BOX_ANGLES), second_axis)
    side_axes = np.stack([x_axes, np.cross(z_axis, x_axes)], axis=1)
    lengths = np.ptp(side_axes @ points[:: len(points) // 512 + 1].T, axis=2)
    best_index = lengths.prod(axis=1).argmin()
    x_axis = side_axes[best_index, lengths[best_index].argmax()]
    rotation = np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis])
    centre, size = measure_box(points, rotation)
    return centre, rotation, size


def find_role_parts(item: SceneObject) -> dict[int, str]:
    """Return the id of the most probable part of each role that `item` has, with that role."""
    parts = sorted(item.decomposition.parts, key=lambda part: part.role_probability)
    return {part_id: role for role, part_id in {part.role: part.id for part in parts}.items()}


def get_part_frame(part: Part) -> tuple[Array, Array]:
    """Return the position (3,) and the rotation (3, 3) at the middle of the axis of `part`."""
    middle = len(part.axis) // 2
    return part.axis[middle], part.frames[middle]


def build_part_meshes(item: SceneObject) -> list[PartMesh]:
    """Return a mesh of convex pieces for each part of `item`. A vessel and a handle's loop stay open."""
    points, part_ids = collect_likely_surface(item)
    roles = find_role_parts(item)
    meshes = []
    for part in item.decomposition.parts:
        vertices, triangles = _cover_part(part, points[part_ids == part.id])
        role = roles.get(part.id, "")
        meshes.append(PartMesh(f"part_{part.id}", vertices, triangles, *get_part_frame(part), role))
    return meshes


def _cover_part(part: Part, points: Array) -> tuple[Array, Array]:
    """Return the vertices and triangles of convex pieces that enclose `points` (N, 3) of `part`."""
    sample_indices = (0.5 * np.square(part.axis).sum(axis=1) - points @ part.axis.T).argmin(axis=1)
    fractions = (sample_indices + 0.5) / len(part.axis)
    if part.hollow:
        offsets = np.einsum("ni,nij->nj", points - part.axis[sample_indices], part.frames[sample_indices])
        turns = np.arctan2(offsets[:, 2], offsets[:, 1]) / (2 * math.pi) % 1
        bands = np.searchsorted(_BAND_LIMITS, fractions)
        piece_indices = np.where(bands > 0, (_SECTOR_COUNT * (bands + turns)).astype(int), 0)
    else:
        tangents = part.frames[:, :, 0]
        turn = np.linalg.norm(np.diff(tangents, axis=0), axis=1).sum()
        piece_indices = (fractions * math.ceil(turn / _MAX_PIECE_TURN)).astype(int)

    vertex_arrays: list[Array] = []
    triangle_arrays = []
    for piece_index in np.unique(piece_indices):
        is_in_piece = piece_indices == piece_index
        piece_points = points[is_in_piece]
        if part.hollow and piece_index > 0:
            rotation = compute_principal_axes(piece_points)
            centre, size = measure_box(piece_points, rotation)
            vertices, triangles = (
                centre + _BOX_VERTICES * (0.5 * size + _PADDING) @ rotation.T,
                _BOX_TRIANGLES,
            )
        else:
            directions = BEVELLED_DIRECTIONS @ part.frames[round(sample_indices[is_in_piece].mean())].T
            planes = enclose_points(piece_points, directions, _PADDING)
            vertices, triangles = triangulate_polytope(planes, piece_points.mean(axis=0))
        triangle_arrays.append(triangles + sum(map(len, vertex_arrays)))
        vertex_arrays.append(vertices)
    return np.concatenate(vertex_arrays), np.concatenate(triangle_arrays)

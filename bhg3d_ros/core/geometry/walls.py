"""The bounded walls around one object, in its unit-area frame, whose origin is the object's centre.

A wall is a (1 + K, 4) array of rows (n, d), each of which gives a point x the value n . x + d. That of the
first row is the height above the wall's face. The others are the distances inside the sides of its outline.
"""

import math
from collections.abc import Sequence

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, scale_vector, to_vector

WALL_THICKNESS = 0.01
"""Metres behind its face that a wall is taken to fill."""
_MAX_CONFLICT_FRACTION = 0.03  # of the observed samples that may be more than WALL_THICKNESS behind a wall


def pack_walls(walls: Sequence[Plane], surface: SampledSurface) -> Array:
    """Return (W, 1 + K, 4) those of `walls` that the observed `surface` does not pass through.

    `walls` are in metres, in the frame of the input of `surface`. Their normals point towards it.
    """
    side_count = max((wall.bounds.shape[1] for wall in walls), default=0)
    packed_walls = np.zeros((len(walls), 1 + side_count, 4))
    for rows, wall in zip(packed_walls, walls, strict=True):
        rows[0] = (*wall.direction, wall.offset)
        rows[1 : 1 + wall.bounds.shape[1]] = wall.bounds.T
    return _normalise_and_filter_walls(packed_walls, to_vector(surface.centre), surface.scale, surface.points)


@kernel
def _normalise_and_filter_walls(walls: Array, centre: Vector, scale: float, samples: Array) -> Array:
    """Convert `walls` in place to (x - `centre`) / `scale`. Return those that agree with `samples` (M, 3)."""
    thickness = WALL_THICKNESS / scale
    wall_count = 0
    for index in range(len(walls)):
        source = walls[index]
        wall = walls[wall_count]
        for row in range(len(wall)):
            wall[row, 3] = _evaluate_row(source, row, centre) / scale
            for axis in range(3):
                wall[row, axis] = source[row, axis]
        conflict_count = 0
        for i in range(len(samples)):
            conflict_count += measure_wall_penetration(wall, thickness, get_row(samples, i)) > thickness
        wall_count += conflict_count <= _MAX_CONFLICT_FRACTION * len(samples)
    return walls[:wall_count]


@inlined
def measure_wall_penetration(wall: Array, thickness: float, point: Vector) -> float:
    """Return how far `point` is behind the face of `wall` if the wall excludes it, and otherwise 0.

    A point is excluded if it is inside the wall, which has `thickness`, or if the segment from the object's
    centre to it crosses the face. So an object can overhang a rim, but cannot continue behind a thin wall.
    """
    depth = -_evaluate_row(wall, 0, point)
    if depth <= 0.0:
        return 0.0
    if depth < thickness and _is_within_outline(wall, point):
        return depth
    centre_height = wall[0, 3]
    crossing = scale_vector(point, centre_height / (centre_height + depth))
    return depth if centre_height > 0.0 and _is_within_outline(wall, crossing) else 0.0


@inlined
def _evaluate_row(wall: Array, row: int, point: Vector) -> float:
    return dot(get_row(wall, row), point) + wall[row, 3]


@inlined
def _is_within_outline(wall: Array, point: Vector) -> bool:
    """Return whether `point` projects into the outline. Rows of zeros, which pad `wall`, exclude nothing."""
    inset = math.inf
    for row in range(1, len(wall)):
        inset = min(inset, _evaluate_row(wall, row, point))
    return inset >= 0.0

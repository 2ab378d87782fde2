"""Free space, the support and the walls, as constraints on a part. Coordinates are in the unit-area frame."""

import math
from typing import NamedTuple

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.plane import Plane, measure_height
from bhg3d_ros.core.geometry.walls import WALL_THICKNESS, measure_wall_penetration
from bhg3d_ros.core.numerics.jit import inlined
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, dot, get_row
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import compute_clearance

# A part can rest on the support only if it starts within this fraction of the object's height, plus this
# margin, of the object's lowest point.
_MAX_BOTTOM_FRACTION = 0.15
_BOTTOM_MARGIN = 0.02


class FitConstraints(NamedTuple):
    """The free space and the walls that a part must not enter, and the plane that it may rest on."""

    range_image: RangeImage
    centre: Vector  # A unit-area point p is at centre + scale * p in the frame of range_image.
    scale: float
    support: Plane  # NO_PLANE if there is no support.
    walls: Array  # (W, 1 + K, 4) from `pack_walls`.
    rests_on_support: bool  # Whether the part is expected to reach down to `rest_height`.
    rest_height: float = 0.0  # Of the object's lowest point above the support, from `predict_rest_height`.


@inlined
def measure_support_height(constraints: FitConstraints, point: Vector) -> float:
    """Return the signed height of `point` above the support plane, both in the unit-area frame."""
    return measure_height(constraints.support, point)


@inlined
def measure_boundary_height(constraints: FitConstraints, point: Vector) -> tuple[float, Vector]:
    """Return the height of `point` above the support or wall that it penetrates most, and that one's normal.

    If it penetrates none, the result is that of the support, and the height is not negative.
    """
    height = measure_support_height(constraints, point)
    normal = constraints.support.direction
    for index in range(len(constraints.walls)):
        wall = constraints.walls[index]
        penetration = measure_wall_penetration(wall, WALL_THICKNESS / constraints.scale, point)
        if penetration > max(-height, 0.0):
            height = -penetration
            normal = get_row(wall, 0)
    return height, normal


@inlined
def measure_depth_clearance(constraints: FitConstraints, point: Vector) -> float:
    """Return the distance from `point` to the surface observed behind it, both in the unit-area frame.

    The result is negative if `point` is occluded, and NaN if its ray has no measurement.
    """
    x, y, z = add_scaled(constraints.centre, point, constraints.scale)
    return compute_clearance(constraints.range_image, x, y, z) / constraints.scale


@inlined
def predict_support_contact(constraints: FitConstraints, part_points: Array, object_points: Array) -> bool:
    """Return whether the part with `part_points` (M, 3) is among the lowest of `object_points` (N, 3)."""
    up = constraints.support.direction
    part_bottom, _ = _measure_height_range(constraints, part_points)
    object_bottom, object_top = _measure_height_range(constraints, object_points)
    max_bottom = object_bottom + _MAX_BOTTOM_FRACTION * (object_top - object_bottom) + _BOTTOM_MARGIN
    return dot(up, up) > 0.0 and part_bottom <= max_bottom


@inlined
def _measure_height_range(constraints: FitConstraints, points: Array) -> tuple[float, float]:
    min_height = math.inf
    max_height = -math.inf
    for i in range(len(points)):
        height = measure_support_height(constraints, get_row(points, i))
        min_height = min(min_height, height)
        max_height = max(max_height, height)
    return min_height, max_height

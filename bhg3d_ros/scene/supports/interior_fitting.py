"""Fits the interior of one container around a seed point, in a frame whose axes are normal to its faces.

Lengths are in metres, and z is up. The face with `axis` and `side` is the box's lower (0) or upper (1) one.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine

_BIN_WIDTH = 0.01
_BIN_COUNT = 120
_WINDOW_BIN_COUNT = 3  # over which the blocks of one face are spread
_MIN_FACE_BLOCK_COUNT = 6
_MIN_RELATIVE_COUNT = 0.2  # of a face's blocks, over those of the largest one in the same direction
_MIN_NORMAL_COMPONENT = 0.6
_INITIAL_HALF_WIDTH = 0.09
_EDGE_MARGIN = 0.025  # beside a wall, where blocks may belong to its ribs, its fillet or its rim
_MAX_OPEN_EXTENT = 0.15  # assumed for a side whose face is not yet found
_FACE_THICKNESS = 0.03
_MIN_OPENING_HEIGHT = 0.1


class Interior(NamedTuple):
    """An axis-aligned box, relative to the seed."""

    bounds: Array
    """(3, 2) by axis and side. A side without a face ends where the other faces do."""
    is_seen_inside: Array
    """(3, 2) whether the face's inner surface was measured."""


@kernel
def fit_interior(points: Array, normals: Array, camera_position: Array) -> Interior:
    """Return the box between the faces that are nearest to the origin, among the blocks `points` (N, 3)."""
    bounds = np.empty((3, 2))
    bounds[:, 0] = -_INITIAL_HALF_WIDTH
    bounds[:, 1] = _INITIAL_HALF_WIDTH
    counts = np.empty((2, _BIN_COUNT + _WINDOW_BIN_COUNT))
    sums = np.empty((2, _BIN_COUNT + _WINDOW_BIN_COUNT))
    # A face is searched within the bounds on the other two axes, so the search is repeated as they change.
    for step in range(8):
        axis = step % 3
        counts[:] = 0.0
        sums[:] = 0.0
        for i in range(len(points)):
            distance = abs(points[i, axis])
            is_candidate = (
                abs(normals[i, axis]) > _MIN_NORMAL_COMPONENT and distance < _BIN_COUNT * _BIN_WIDTH
            )
            if axis == 2 and points[i, 2] > 0:
                is_candidate &= not _is_seen_through(points[i, 2], camera_position, bounds)
            if is_candidate and _is_opposite_box(points, i, axis, bounds):
                side = int(points[i, axis] > 0)
                counts[side, int(distance / _BIN_WIDTH)] += 1
                sums[side, int(distance / _BIN_WIDTH)] += distance
        for side in range(2):
            bounds[axis, side] = (2 * side - 1) * _find_nearest_face(counts[side], sums[side])
    is_seen_inside = np.zeros((3, 2), np.bool_)
    _close_open_sides(points, normals, bounds, is_seen_inside)
    for axis in range(2):
        for side in range(2):
            if (camera_position[axis] - bounds[axis, side]) * (2 * side - 1) > 0:
                _restrict_to_opening(points, axis, side, bounds, is_seen_inside)
    return Interior(bounds, is_seen_inside)


@inlined
def _is_opposite_box(points: Array, index: int, axis: int, bounds: Array) -> bool:
    """Return whether the point `index` is within `bounds` on the two axes other than `axis`."""
    for other in range(3):
        margin = 0.0 if other == 2 else _EDGE_MARGIN
        if other != axis and not bounds[other, 0] + margin < points[index, other] < bounds[other, 1] - margin:
            return False
    return True


@inlined
def _is_seen_through(z: float, camera_position: Array, bounds: Array) -> bool:
    """Return whether a ceiling at height `z` would hide the origin from the camera."""
    fraction = z / camera_position[2]
    for axis in range(2):
        crossing = fraction * camera_position[axis]
        if not max(bounds[axis, 0], -_MAX_OPEN_EXTENT) < crossing < min(bounds[axis, 1], _MAX_OPEN_EXTENT):
            return False
    return 0 < fraction < 1


@inlined
def _find_nearest_face(counts: Array, sums: Array) -> float:
    """Return the distance of the first large peak in a histogram of `counts` and distance `sums`, or inf."""
    max_count = 0.0
    for start in range(_BIN_COUNT):
        counts[start] += counts[start + 1] + counts[start + 2]
        sums[start] += sums[start + 1] + sums[start + 2]
        max_count = max(max_count, counts[start])
    for start in range(_BIN_COUNT):
        if (
            counts[start] >= max(_MIN_FACE_BLOCK_COUNT, _MIN_RELATIVE_COUNT * max_count)
            and counts[start] > counts[start + 1]
        ):
            return float(sums[start] / counts[start])
    return math.inf


@routine
def _close_open_sides(points: Array, normals: Array, bounds: Array, is_seen_inside: Array) -> None:
    """Fill `is_seen_inside`, and replace each infinite bound by the extent of the faces' blocks."""
    extents = np.zeros((3, 3, 2))  # of the two faces on each axis, by axis and side
    for axis in range(3):
        for side in range(2):
            inward_count = 0
            for i in range(len(points) * math.isfinite(bounds[axis, side])):
                is_on_face = abs(points[i, axis] - bounds[axis, side]) < _FACE_THICKNESS
                if is_on_face and _is_opposite_box(points, i, axis, bounds):
                    if axis == 2 or abs(normals[i, 2]) < _MIN_NORMAL_COMPONENT:
                        for other in range(3):
                            extents[axis, other, 0] = min(extents[axis, other, 0], points[i, other])
                            extents[axis, other, 1] = max(extents[axis, other, 1], points[i, other])
                    inward_count += normals[i, axis] * (1 - 2 * side) > _MIN_NORMAL_COMPONENT
            is_seen_inside[axis, side] = inward_count >= _MIN_FACE_BLOCK_COUNT
    for axis in range(3):
        # A table can continue a shelf's lowest board, so the side walls give its front if both are seen.
        has_side_walls = axis < 2 and is_seen_inside[1 - axis, 0] and is_seen_inside[1 - axis, 1]
        for side in range(2):
            sign = 2 * side - 1
            if not math.isfinite(bounds[axis, side]):
                extent = max(sign * extents[0, axis, side], sign * extents[1, axis, side])
                bounds[axis, side] = sign * max(
                    extent, 0.0 if has_side_walls else sign * extents[2, axis, side]
                )


@inlined
def _restrict_to_opening(points: Array, axis: int, side: int, bounds: Array, is_seen_inside: Array) -> None:
    """If the given face is a shelf's open front, move the floor and the ceiling to the boards' edges in it.

    A board that the camera sees at a grazing angle has no depth on its faces.
    """
    other = 1 - axis
    centre = (bounds[other, 0] + bounds[other, 1]) / 2
    half_width = (bounds[other, 1] - bounds[other, 0]) / 4
    floor = bounds[2, 0]
    ceiling = bounds[2, 1]
    for i in range(len(points)):
        if (
            abs(points[i, axis] - bounds[axis, side]) < _FACE_THICKNESS
            and abs(points[i, other] - centre) < half_width
        ):
            z = points[i, 2]
            if z > 0:
                ceiling = min(ceiling, z)
            elif not is_seen_inside[2, 0] or z > bounds[2, 0] + _MIN_OPENING_HEIGHT:
                floor = max(floor, z)
    if ceiling - floor > _MIN_OPENING_HEIGHT:
        bounds[2, 0] = floor
        bounds[2, 1] = ceiling

"""Covers measured points with oriented boxes that enclose little empty space. In metres."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    compute_moments,
    compute_principal_axes,
    cross,
    dot,
    find_perpendicular,
    get_row,
    rotate_vector,
    set_row,
)
from bhg3d_ros.scene.obstacles import VOXEL_SIZE

_PADDING = 0.004  # around the points of a box, which are about VOXEL_SIZE apart
_MAX_LOOSE_SIZE = 0.03  # of a box that may be mostly empty
_MAX_SHEET_THICKNESS = 0.015
_MIN_SHEET_COVERAGE = 0.95  # of the cells of a larger box
_SHEET_CELL_SIZE = 2 * VOXEL_SIZE
# A box is a (5, 3) table: its three axes, and the lowest and the highest coordinates along them.
_LOW_ROW = 3
_HIGH_ROW = 4


class OrientedBox(NamedTuple):
    """A box along the columns of `rotation`."""

    centre: Array  # (3,)
    rotation: Array  # (3, 3)
    size: Array  # (3,)


def cover_points(points: Array, fixed_rotation: Array | None = None) -> list[OrientedBox]:
    """Return boxes that cover `points` (N, 3): each is small, or a thin sheet that the points fill.

    They have the `fixed_rotation` (3, 3) if it is given, and otherwise the principal axes of their points.
    """
    fixed_axes = np.empty((0, 3)) if fixed_rotation is None else fixed_rotation.T.copy()
    tables = _split_into_boxes(np.array(points, np.float64, order="C"), fixed_axes)
    rotations = tables[:, :3].swapaxes(1, 2)
    centres = np.einsum("nij,nj->ni", rotations, tables[:, 3:].mean(axis=1))
    sizes = tables[:, _HIGH_ROW] - tables[:, _LOW_ROW] + 2 * _PADDING
    return list(map(OrientedBox, centres, rotations, sizes))


@kernel
def _split_into_boxes(points: Array, fixed_axes: Array) -> Array:
    """Halve `points` (N, 3), which are reordered, until each group suits its box. Return those (B, 5, 3)."""
    boxes = np.empty((len(points), 5, 3))
    box_count = 0
    # The pending groups are consecutive ranges from `start`. This is a stack of their ends.
    ends = np.empty(len(points) + 1, np.int64)
    ends[0] = len(points)
    depth = 0
    start = 0
    while start < len(points):
        group = points[start : ends[depth]]
        box = boxes[box_count]
        axis = _fit_box(group, fixed_axes, box)
        if _get_length(box, axis) <= _MAX_LOOSE_SIZE or _is_filled_sheet(group, box):
            box_count += 1
            start = ends[depth]
            depth -= 1
            continue
        middle = 0.5 * (box[_LOW_ROW, axis] + box[_HIGH_ROW, axis])
        low_count = 0
        for i in range(len(group)):
            point = get_row(group, i)
            if dot(point, get_row(box, axis)) < middle:
                set_row(group, i, get_row(group, low_count))
                set_row(group, low_count, point)
                low_count += 1
        depth += 1
        ends[depth] = start + low_count
    return boxes[:box_count]


@inlined
def _get_length(box: Array, axis: int) -> float:
    return float(box[_HIGH_ROW, axis] - box[_LOW_ROW, axis])


@inlined
def _fit_box(points: Array, fixed_axes: Array, box: Array) -> int:
    """Write the `box` around `points` (N, 3), and return the index of its longest axis."""
    if len(fixed_axes):
        x_axis, z_axis = get_row(fixed_axes, 0), get_row(fixed_axes, 2)
    else:
        _, minor_axis, x_axis = compute_principal_axes(compute_moments(points, True)[1])
        z_axis = find_perpendicular(x_axis, minor_axis)
    longest_axis = 0
    for axis, direction in enumerate((x_axis, cross(z_axis, x_axis), z_axis)):
        set_row(box, axis, direction)
        low, high = np.inf, -np.inf
        for i in range(len(points)):
            coordinate = dot(get_row(points, i), direction)
            low, high = min(low, coordinate), max(high, coordinate)
        box[_LOW_ROW, axis], box[_HIGH_ROW, axis] = low, high
        longest_axis = axis if high - low > _get_length(box, longest_axis) else longest_axis
    return longest_axis


@routine
def _is_filled_sheet(points: Array, box: Array) -> bool:
    """Return whether `box` is thin, and filled by its `points` (N, 3)."""
    if min(_get_length(box, 0), _get_length(box, 1), _get_length(box, 2)) > _MAX_SHEET_THICKNESS:
        return False
    counts = (_count_cells(box, 0), _count_cells(box, 1), _count_cells(box, 2))
    min_occupied_count = _MIN_SHEET_COVERAGE * counts[0] * counts[1] * counts[2]
    if len(points) < min_occupied_count:
        return False
    is_occupied = np.zeros(counts[0] * counts[1] * counts[2], np.bool_)
    occupied_count = 0
    for i in range(len(points)):
        cell = 0
        for axis, coordinate in enumerate(rotate_vector(box, get_row(points, i))):
            fraction = (coordinate - box[_LOW_ROW, axis]) / (_get_length(box, axis) + 1e-6)
            cell = cell * counts[axis] + int(fraction * counts[axis])
        occupied_count += not is_occupied[cell]
        is_occupied[cell] = True
    return occupied_count >= min_occupied_count


@inlined
def _count_cells(box: Array, axis: int) -> int:
    return max(int(_get_length(box, axis) / _SHEET_CELL_SIZE), 1)

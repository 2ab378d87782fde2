"""The oriented grid on which one object's shape is predicted. Lengths are on the unit-area surface.

Every object gets the same number of voxels, so the time does not depend on its size. The grid is stretched
to its extents, which makes objects of different proportions look alike.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.geometry.surface_lattice import build_lattice, plan_rings
from bhg3d_ros.core.geometry.swept_solid import Solid, compute_axis_chord
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    cross,
    dot,
    find_perpendicular,
    get_row,
    normalise_vector,
    rotate_vector,
    scale_vector,
    set_row,
    subtract,
)

GRID_SIZE = 24
"""Voxels along each axis."""
_YAW_COUNT = 12  # in a quarter turn
_PART_FRAME_PENALTY = 1.12  # on the area of a box that is aligned with a part, and not with the support
_BOX_SAMPLE_COUNT = 128
_BOUNDS_NODE_SPACING = 0.5
# As fractions of the longest observed extent.
_MAX_SOLID_OVERHANG = 0.6  # beyond the observed samples
_MAX_DROP = 2.0  # of the grid's bottom, from the lowest sample to the support
_RELATIVE_MARGIN = 0.1
# In tolerances.
_MARGIN = 3.0
_MIN_VOXEL_SIZE = 0.9
_MAX_ANISOTROPY = 3.0


class VoxelGrid(NamedTuple):
    """The centre of voxel (i, j, k) is `origin` + ((i, j, k) * `sizes`) @ `axes`."""

    origin: Vector
    axes: Array
    """(3, 3) orthonormal rows. The first is nearest to the camera's direction, and the last to up."""
    sizes: Vector

    def convert_points(self, points: Array) -> Array:
        """Return `convert_to_grid` of each of `points` (N, 3)."""
        return np.asarray((points - self.origin) @ self.axes.T / self.sizes)


@inlined
def convert_to_grid(grid: VoxelGrid, point: Vector) -> Vector:
    """Return the fractional voxel indices of `point`."""
    x, y, z = rotate_vector(grid.axes, subtract(point, grid.origin))
    return x / grid.sizes[0], y / grid.sizes[1], z / grid.sizes[2]


@inlined
def convert_from_grid(grid: VoxelGrid, i: float, j: float, k: float) -> Vector:
    """Return the point at the fractional voxel indices `i`, `j` and `k`."""
    point = add_scaled(grid.origin, get_row(grid.axes, 0), i * grid.sizes[0])
    point = add_scaled(point, get_row(grid.axes, 1), j * grid.sizes[1])
    return add_scaled(point, get_row(grid.axes, 2), k * grid.sizes[2])


@inlined
def get_mean_size(grid: VoxelGrid) -> float:
    """Return the mean side of a voxel."""
    return (grid.sizes[0] + grid.sizes[1] + grid.sizes[2]) / 3.0


def create_voxel_grid(surface: SampledSurface, solids: Sequence[Solid], tolerance: float) -> VoxelGrid:
    """Return a grid around one view's `surface`, its parts' `solids`, and the space down to its support."""
    nodes, part_frames = map(np.concatenate, zip(*map(_outline_solid, solids), strict=True))
    support = surface.support
    return _fit_grid(
        surface.points,
        nodes,
        part_frames,
        surface.viewpoint_vector,
        support.direction,
        support.offset,
        tolerance,
    )


@kernel
def _outline_solid(solid: Solid) -> tuple[Array, Array]:
    """Return a few points (N, 3) on `solid`, and the x and y directions (2, 3) of its frame."""
    rings, spoke_count = plan_rings(solid, _BOUNDS_NODE_SPACING)
    frame = np.empty((2, 3))
    set_row(frame, 0, normalise_vector(compute_axis_chord(solid)))
    set_row(frame, 1, find_perpendicular(get_row(frame, 0), solid.y_direction))
    return build_lattice(solid, rings, spoke_count)[0], frame


@kernel
def _fit_grid(
    samples: Array,
    nodes: Array,
    part_frames: Array,
    camera: Vector,
    up: Vector,
    origin_height: float,
    tolerance: float,
) -> VoxelGrid:
    """Return the grid of `samples` and the solids' `nodes`. `up` is zero if there is no support."""
    has_support = dot(up, up) > 0.0
    axes = _choose_axes(
        samples[:_BOX_SAMPLE_COUNT], part_frames, camera, up if has_support else normalise_vector(camera)
    )
    bounds = np.empty((2, 3))
    max_extent = 0.0
    for axis in range(3):
        bounds[0, axis], bounds[1, axis] = _measure_interval(samples, get_row(axes, axis))
        max_extent = max(max_extent, bounds[1, axis] - bounds[0, axis])
    rests_on_support = (
        dot(get_row(axes, 2), up) > 0.98 and bounds[0, 2] + origin_height < _MAX_DROP * max_extent
    )
    max_length = 0.0
    for axis in range(3):
        low, high = _measure_interval(nodes, get_row(axes, axis))
        low = min(max(low, bounds[0, axis] - _MAX_SOLID_OVERHANG * max_extent), bounds[0, axis])
        high = max(min(high, bounds[1, axis] + _MAX_SOLID_OVERHANG * max_extent), bounds[1, axis])
        margin = _MARGIN * tolerance + _RELATIVE_MARGIN * max_extent
        if axis == 2 and rests_on_support:
            low = min(bounds[0, 2], -origin_height) - 2.0 * tolerance + 0.7 * margin
            high -= 0.3 * margin
        bounds[0, axis] = low - margin
        bounds[1, axis] = high + margin
        max_length = max(max_length, bounds[1, axis] - bounds[0, axis])
    sizes = np.empty((1, 3))
    origin = (0.0, 0.0, 0.0)
    for axis in range(3):
        length = max(bounds[1, axis] - bounds[0, axis], max_length / _MAX_ANISOTROPY)
        sizes[0, axis] = max(length / (GRID_SIZE - 1), _MIN_VOXEL_SIZE * tolerance)
        start = 0.5 * (bounds[0, axis] + bounds[1, axis] - (GRID_SIZE - 1) * sizes[0, axis])
        origin = add_scaled(origin, get_row(axes, axis), start)
    return VoxelGrid(origin, axes, get_row(sizes, 0))


@routine
def _choose_axes(samples: Array, part_frames: Array, camera: Vector, up: Vector) -> Array:
    """Return the axes (3, 3) of the smallest box around `samples` that is upright or aligned with a part."""
    forward = find_perpendicular(up, camera)
    min_area = np.inf
    first = forward
    second = up
    for index in range(_YAW_COUNT + len(part_frames) // 2):
        part = index - _YAW_COUNT
        yaw = 0.5 * np.pi * index / _YAW_COUNT
        turned = add_scaled(scale_vector(forward, np.cos(yaw)), cross(up, forward), np.sin(yaw))
        x = turned if part < 0 else get_row(part_frames, 2 * part)
        y = up if part < 0 else get_row(part_frames, 2 * part + 1)
        length = _measure_extent(samples, x)
        width = _measure_extent(samples, y)
        height = _measure_extent(samples, cross(x, y))
        area = (length * width + (length + width) * height) * (1.0 if part < 0 else _PART_FRAME_PENALTY)
        if area < min_area:
            min_area, first, second = area, x, y
    third = cross(first, second)
    z_axis = _select_nearest_direction(_select_nearest_direction(first, second, up), third, up)
    other = second if abs(dot(first, z_axis)) > 0.5 else first
    x_axis = _select_nearest_direction(other, cross(z_axis, other), camera)
    axes = np.empty((3, 3))
    set_row(axes, 0, x_axis)
    set_row(axes, 1, cross(z_axis, x_axis))
    set_row(axes, 2, z_axis)
    return axes


@inlined
def _select_nearest_direction(first: Vector, second: Vector, target: Vector) -> Vector:
    """Return the one of `first`, `second` and their negatives that points most towards `target`."""
    nearest = first if abs(dot(first, target)) >= abs(dot(second, target)) else second
    return nearest if dot(nearest, target) >= 0.0 else scale_vector(nearest, -1.0)


@inlined
def _measure_extent(points: Array, direction: Vector) -> float:
    low, high = _measure_interval(points, direction)
    return high - low


@inlined
def _measure_interval(points: Array, direction: Vector) -> tuple[float, float]:
    low = np.inf
    high = -np.inf
    for i in range(len(points)):
        coordinate = dot(get_row(points, i), direction)
        low = min(low, coordinate)
        high = max(high, coordinate)
    return low, high

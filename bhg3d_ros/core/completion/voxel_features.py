"""The shape network's input: what the views and the fitted parts say about each voxel of a grid."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.completion.part_distances import measure_solid_distances
from bhg3d_ros.core.completion.voxel_grid import (
    GRID_SIZE,
    VoxelGrid,
    convert_from_grid,
    convert_to_grid,
    get_mean_size,
)
from bhg3d_ros.core.fitting.constraints import FitConstraints, measure_support_height
from bhg3d_ros.core.fitting.gauss_newton import Fit
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.geometry.swept_solid import Solid, compute_axis_chord
from bhg3d_ros.core.numerics.feature_schema import build_schema, prefix_names, write_features
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    clamp,
    dot,
    get_row,
    norm,
    normalise_vector,
    remove_component,
    rotate_vector,
    set_row,
    subtract,
)
from bhg3d_ros.core.numerics.simd import allocate_stack_array
from bhg3d_ros.core.numerics.sparse_network import ACTIVATION_SCALE
from bhg3d_ros.core.numerics.tile_grid import MAX_DEPTH, compute_morton_coordinates
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import locate_point

TILE_COUNT = GRID_SIZE >> MAX_DEPTH
"""Along each axis."""
CONTEXT_DEPTH = 1
SURFACE_OFFSET = 0.6
"""Voxels by which shapes are inflated, so that a thin wall always contains a voxel's centre."""
MAX_DISTANCE = 1.4
"""Voxels from the inflated surface, at which signed distances are truncated."""
LOG_SIZE_OFFSET = 0.8
"""It centres the features `log_size`, which are twice the logarithm of a voxel's sides."""

VOXEL_FEATURE_NAMES = (
    "sample_proximity",  # 1 at an observed sample, and 0 from one voxel away
    "opposite_proximity",  # the same for the samples turned by half a turn about their parts' axes
    "part_distance",  # from the inflated solids, less MAX_DISTANCE
    "free_space",  # 0 where hidden or not measured, 1 on a measured surface, and 2 in free space
    "own_shadow",  # hidden by this object; it falls with the depth behind its surface
    "other_shadow",  # hidden by something else
    "support_proximity",
    "is_unmeasured",
)
(_SAMPLE, _OPPOSITE, _PART, _FREE, _OWN_SHADOW, _OTHER_SHADOW, _SUPPORT, _UNMEASURED) = range(8)


class ContextFeatures(NamedTuple):
    """The features of a block of 4 by 4 by 4 voxels. Lengths are in tolerances, and vectors in the grid."""

    position_x: float
    position_y: float
    position_z: float
    ray_x: float
    ray_y: float
    ray_z: float
    up_x: float
    up_y: float
    up_z: float
    log_size_x: float
    log_size_y: float
    log_size_z: float
    log_camera_distance: float
    log_sigma: float
    log_view_count: float
    height: float


FEATURE_NAMES = build_schema(VOXEL_FEATURE_NAMES, prefix_names("context", ContextFeatures._fields))
_CHANNEL_COUNT = len(VOXEL_FEATURE_NAMES)
_CONTEXT_CHANNEL_COUNT = len(ContextFeatures._fields)
_BLOCK_SIZE = 2 ** (MAX_DEPTH - CONTEXT_DEPTH)
_COARSE_SIZE = GRID_SIZE // 2
_PLANE_SIZE = GRID_SIZE**2


def list_positions(depth: int) -> Array:
    """Return the coordinates (N, 3) of the grid's positions at `depth`, in the network's order."""
    tiles = np.argwhere(np.ones((TILE_COUNT,) * 3))
    return ((tiles[:, None] << depth) + compute_morton_coordinates(depth, 3)).reshape(-1, 3)


VOXEL_ORDER = list_positions(MAX_DEPTH) @ (_PLANE_SIZE, GRID_SIZE, 1)
"""The flat index in the grid of each of the network's positions."""
_BLOCKS = list_positions(CONTEXT_DEPTH)


class VoxelFeatures(NamedTuple):
    """The network's fixed-point inputs in its order, and the part that is nearest to each voxel."""

    voxels: Array
    context: Array
    part_indices: Array
    """(GRID_SIZE,) * 3."""


def compute_voxel_features(
    grid: VoxelGrid,
    surface: SampledSurface,
    fits: Sequence[Fit],
    sample_parts: Array,
    views: Sequence[FitConstraints],
    tolerance: float,
) -> VoxelFeatures:
    """Return the features of an object with M samples. Lengths are on its unit-area `surface`.

    Args:
        grid: From `create_voxel_grid`.
        surface: The observed samples.
        fits: Of its parts.
        sample_parts: (M,) each sample's index in `fits`.
        views: The constraints with each range image that saw the object.
        tolerance: The distance from the true surface within which a point is correct.
    """
    channels = np.zeros((_CHANNEL_COUNT, *(GRID_SIZE,) * 3), np.float32)
    channels[_PART] = np.inf
    channels[_UNMEASURED] = 1.0
    part_indices = np.zeros((GRID_SIZE,) * 3, np.int16)
    for index, fit in enumerate(fits):
        _add_part(grid, fit.solid, index, surface.points, sample_parts, channels, part_indices)
    for view in views:
        _add_view(grid, view.range_image, view.centre, view.scale, channels)
    sigma = float(np.bincount(sample_parts, minlength=len(fits)) @ [fit.sigma for fit in fits]) / len(
        sample_parts
    )
    context = _compute_context(
        grid, views[0], surface.viewpoint_vector, sigma, len(views), tolerance, _BLOCKS
    )
    return VoxelFeatures(_pack_channels(grid, views[0], channels, VOXEL_ORDER), context, part_indices)


@kernel
def _add_part(
    grid: VoxelGrid,
    solid: Solid,
    part_index: int,
    samples: Array,
    sample_parts: Array,
    channels: Array,
    part_indices: Array,
) -> None:
    """Add the samples and the solid of one part to `channels`, and update `part_indices`."""
    axis_start = get_row(solid.control_points, 0)
    axis_direction = normalise_vector(compute_axis_chord(solid))
    for i in range(len(samples)):
        if sample_parts[i] == part_index:
            sample = get_row(samples, i)
            rib = remove_component(subtract(sample, axis_start), axis_direction)
            _mark_proximity(convert_to_grid(grid, sample), channels, _SAMPLE)
            if len(solid.control_points) == 2:
                _mark_proximity(convert_to_grid(grid, add_scaled(sample, rib, -2.0)), channels, _OPPOSITE)

    # Distances are measured at the centre of each 2 by 2 by 2 voxels, and extrapolated to them.
    centres = np.empty((_COARSE_SIZE**3, 3))
    for index in range(len(centres)):
        i, j, k = _get_coarse_corner(index)
        set_row(centres, index, convert_from_grid(grid, i + 0.5, j + 0.5, k + 0.5))
    distances, gradients = measure_solid_distances(solid, centres)
    for index in range(len(centres)):
        x, y, z = rotate_vector(grid.axes, get_row(gradients, index))
        steps = (x * grid.sizes[0], y * grid.sizes[1], z * grid.sizes[2])
        inverse_step = 1.0 / max(norm(steps), 1e-12)
        i, j, k = _get_coarse_corner(index)
        for child in range(8):
            di, dj, dk = child >> 2, child >> 1 & 1, child & 1
            distance = distances[index] + dot(steps, (di - 0.5, dj - 0.5, dk - 0.5))
            distance = (abs(distance) - 0.5 * solid.wall if solid.wall > 0.0 else distance) * inverse_step
            if distance < channels[_PART, i + di, j + dj, k + dk]:
                channels[_PART, i + di, j + dj, k + dk] = distance
                part_indices[i + di, j + dj, k + dk] = part_index


@inlined
def _get_coarse_corner(index: int) -> tuple[int, int, int]:
    return index // _COARSE_SIZE**2 * 2, index // _COARSE_SIZE % _COARSE_SIZE * 2, index % _COARSE_SIZE * 2


@inlined
def _mark_proximity(position: Vector, channels: Array, channel: int) -> None:
    """Raise the eight voxels around `position`, in grid coordinates, to 1 less their distance from it."""
    x, y, z = position
    if 0.0 <= x < GRID_SIZE - 1 and 0.0 <= y < GRID_SIZE - 1 and 0.0 <= z < GRID_SIZE - 1:
        for corner in range(8):
            i, j, k = int(x) + (corner >> 2), int(y) + (corner >> 1 & 1), int(z) + (corner & 1)
            channels[channel, i, j, k] = max(channels[channel, i, j, k], 1.0 - norm((x - i, y - j, z - k)))


@kernel
def _add_view(
    grid: VoxelGrid, range_image: RangeImage, centre: Vector, scale: float, channels: Array
) -> None:
    """Add the space that `range_image` shows or hides. A point p of the grid is at `centre` + `scale` p."""
    position = range_image.position
    camera = convert_to_grid(
        grid,
        (
            (position[0] - centre[0]) / scale,
            (position[1] - centre[1]) / scale,
            (position[2] - centre[2]) / scale,
        ),
    )
    inverse_size = 1.0 / (scale * get_mean_size(grid))
    flat_channels = channels.reshape(_CHANNEL_COUNT, -1)
    column_count = range_image.ranges.shape[1]
    cell_ranges = range_image.ranges.reshape(-1)
    # Separate loops keep the arithmetic apart from the table lookups, so that it is vectorised.
    indices = allocate_stack_array(np.int32, 1, _PLANE_SIZE)[0]
    table = allocate_stack_array(np.float32, 5, _PLANE_SIZE)
    js, ks, point_ranges, measured_ranges, ownerships = table[0], table[1], table[2], table[3], table[4]
    for n in range(_PLANE_SIZE):
        js[n], ks[n] = n // GRID_SIZE, n % GRID_SIZE
    for i in range(GRID_SIZE):
        for n in range(_PLANE_SIZE):
            x, y, z = add_scaled(centre, convert_from_grid(grid, i, js[n], ks[n]), scale)
            row, column, point_ranges[n] = locate_point(range_image, x, y, z)
            indices[n] = row * column_count + column
        for n in range(_PLANE_SIZE):
            measured_ranges[n] = cell_ranges[np.uint32(indices[n])]
        for n in range(_PLANE_SIZE):  # The voxel at which the ray meets the measured surface.
            ray = subtract((float(i), float(js[n]), float(ks[n])), camera)
            x, y, z = add_scaled(camera, ray, measured_ranges[n] / point_ranges[n])
            indices[n] = (_round_index(x) * GRID_SIZE + _round_index(y)) * GRID_SIZE + _round_index(z)
        for n in range(_PLANE_SIZE):
            ownerships[n] = min(2.0 * flat_channels[_SAMPLE, np.uint32(indices[n])], 1.0)
        for n in range(_PLANE_SIZE):
            if measured_ranges[n] > 0.0:
                clearance = (measured_ranges[n] - point_ranges[n]) * inverse_size
                shadow = 0.3 + 1.0 / (1.0 - 0.25 * min(clearance, 0.0))
                voxel = np.uint64(i * _PLANE_SIZE + n)
                _raise_value(flat_channels, _FREE, voxel, min(1.0 + 0.7 * clearance, 2.0))
                _raise_value(flat_channels, _OWN_SHADOW, voxel, shadow * ownerships[n])
                _raise_value(flat_channels, _OTHER_SHADOW, voxel, shadow * (1.0 - ownerships[n]))
                flat_channels[_UNMEASURED, voxel] = 0.0


@inlined
def _round_index(coordinate: float) -> np.int32:
    return np.int32(clamp(coordinate + 0.5, 0.0, GRID_SIZE - 1.0))


@inlined
def _raise_value(channels: Array, channel: int, voxel: np.uint64, value: float) -> None:
    channels[channel, voxel] = max(channels[channel, voxel], np.float32(value))


@kernel
def _pack_channels(grid: VoxelGrid, constraints: FitConstraints, channels: Array, order: Array) -> Array:
    """Finish `channels`, and return them as fixed-point rows in `order`."""
    has_support = norm(constraints.support.direction) > 0.0
    height_scale = 1.0 / (3.0 * get_mean_size(grid))
    for i in range(GRID_SIZE):
        for j in range(GRID_SIZE):
            for k in range(GRID_SIZE):
                height = measure_support_height(constraints, convert_from_grid(grid, i, j, k))
                channels[_SUPPORT, i, j, k] = has_support * clamp(1.0 - height * height_scale, 0.0, 2.0)
    flat_channels = channels.reshape(_CHANNEL_COUNT, -1)
    for voxel in range(GRID_SIZE**3):
        distance = flat_channels[_PART, voxel] - SURFACE_OFFSET
        flat_channels[_PART, voxel] = 0.5 * (clamp(distance, -MAX_DISTANCE, MAX_DISTANCE) - MAX_DISTANCE)
        hiddenness = min(2.0 - flat_channels[_FREE, voxel], 1.0)
        flat_channels[_OWN_SHADOW, voxel] *= hiddenness
        flat_channels[_OTHER_SHADOW, voxel] *= hiddenness
    rows = np.empty((GRID_SIZE**3, _CHANNEL_COUNT), np.int16)
    for position in range(len(rows)):
        for channel in range(_CHANNEL_COUNT):
            value = flat_channels[channel, np.uint64(order[position])]
            rows[position, channel] = value * np.float32(ACTIVATION_SCALE)
    return rows


@kernel
def _compute_context(
    grid: VoxelGrid,
    constraints: FitConstraints,
    camera: Vector,
    sigma: float,
    view_count: int,
    tolerance: float,
    blocks: Array,
) -> Array:
    """Return the fixed-point `ContextFeatures` of each of `blocks` (N, 3)."""
    rows = np.empty((len(blocks), _CONTEXT_CHANNEL_COUNT), np.int16)
    values = np.empty(_CONTEXT_CHANNEL_COUNT)
    middle = 0.5 * (GRID_SIZE - 1)
    offset = subtract(convert_from_grid(grid, middle, middle, middle), camera)
    ray = rotate_vector(grid.axes, normalise_vector(offset))
    up = rotate_vector(grid.axes, constraints.support.direction)
    for index in range(len(blocks)):
        i, j, k = add_scaled((1.5, 1.5, 1.5), get_row(blocks, index), float(_BLOCK_SIZE))
        height = measure_support_height(constraints, convert_from_grid(grid, i, j, k))
        features = ContextFeatures(
            position_x=i / middle - 1.0,
            position_y=j / middle - 1.0,
            position_z=k / middle - 1.0,
            ray_x=ray[0],
            ray_y=ray[1],
            ray_z=ray[2],
            up_x=up[0],
            up_y=up[1],
            up_z=up[2],
            log_size_x=2.0 * math.log(grid.sizes[0] / tolerance) - LOG_SIZE_OFFSET,
            log_size_y=2.0 * math.log(grid.sizes[1] / tolerance) - LOG_SIZE_OFFSET,
            log_size_z=2.0 * math.log(grid.sizes[2] / tolerance) - LOG_SIZE_OFFSET,
            log_camera_distance=2.0 * math.log(norm(offset) / tolerance / 140.0 + 0.05),
            log_sigma=math.log(sigma / tolerance + 0.05) + 1.0,
            log_view_count=math.log(min(view_count, 4.0)),
            height=height / (abs(height) + 10.0 * tolerance),
        )
        write_features(values, 0, features)
        for channel in range(_CONTEXT_CHANNEL_COUNT):
            rows[index, channel] = clamp(values[channel], -2.5, 2.5) * ACTIVATION_SCALE
    return rows

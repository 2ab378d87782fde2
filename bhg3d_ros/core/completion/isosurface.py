"""The surface of a predicted distance field, by surface nets (Gibson, 1998), and queries of its interior."""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.completion.quad_mesh import QuadMesh, SurfacePoints
from bhg3d_ros.core.completion.voxel_features import SURFACE_OFFSET
from bhg3d_ros.core.completion.voxel_grid import GRID_SIZE, VoxelGrid, convert_from_grid, convert_to_grid
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    get_row,
    normalise_vector,
    scale_vector,
    set_row,
    subtract,
)

_CELL_COUNT = GRID_SIZE - 1  # along each axis; a cell lies between the centres of eight voxels


@kernel
def extract_surface(grid: VoxelGrid, field: Array, part_indices: Array) -> QuadMesh:
    """Return the deflated surface of `field`, from `predict_shape`, whose voxels have `part_indices`."""
    cells = np.empty((_CELL_COUNT**3, 3), np.int64)
    node_indices = np.empty((_CELL_COUNT, _CELL_COUNT, _CELL_COUNT), np.int32)
    node_count = 0
    for i in range(_CELL_COUNT):
        for j in range(_CELL_COUNT):
            previous_count = _count_inside_corners(field, i, j, 0)
            for k in range(_CELL_COUNT):
                next_count = _count_inside_corners(field, i, j, k + 1)
                cells[node_count, 0], cells[node_count, 1], cells[node_count, 2] = i, j, k
                node_indices[i, j, k] = node_count
                node_count += (previous_count + next_count) % 8 != 0
                previous_count = next_count

    nodes = SurfacePoints(
        np.empty((node_count, 3)),
        np.empty((node_count, 3)),
        np.empty(node_count),
        np.empty(node_count, np.int64),
    )
    quads = np.empty((3 * node_count, 4), np.int64)
    quad_count = 0
    for node in range(node_count):
        i, j, k = cells[node, 0], cells[node, 1], cells[node, 2]
        offset, log_odds = _average_crossings(field, i, j, k)
        _, gradient = _interpolate_distance(field, i, j, k, offset)
        x, y, z = add_scaled(offset, normalise_vector(gradient), -SURFACE_OFFSET)
        normal = (0.0, 0.0, 0.0)
        for axis in range(3):
            normal = add_scaled(normal, get_row(grid.axes, axis), gradient[axis] / grid.sizes[axis])
        set_row(nodes.points, node, convert_from_grid(grid, i + x, j + y, k + z))
        set_row(nodes.normals, node, normalise_vector(normal))
        nodes.probabilities[node] = 1.0 / (1.0 + math.exp(-log_odds))
        nodes.part_indices[node] = part_indices[i + (x > 0.5), j + (y > 0.5), k + (z > 0.5)]
        # A quad joins the four cells around each edge that the surface crosses.
        for axis in range(3):
            di, dj, dk = int(axis == 0), int(axis == 1), int(axis == 2)
            is_crossed = (field[i, j, k, 0] < 0.0) != (field[i + di, j + dj, k + dk, 0] < 0.0)
            if is_crossed and min(i + di, j + dj, k + dk) > 0:
                quads[quad_count, 0] = node
                quads[quad_count, 1] = node_indices[i - dk, j - di, k - dj]
                quads[quad_count, 2] = node_indices[i - dj, j - dk, k - di]
                quads[quad_count, 3] = node_indices[i - dj - dk, j - dk - di, k - di - dj]
                quad_count += 1
    return QuadMesh(nodes, quads[:quad_count])


@kernel
def measure_field_distances(grid: VoxelGrid, field: Array, points: Array) -> Array:
    """Return the signed distance (N,) in voxels of `points` (N, 3) from the deflated surface of `field`."""
    distances = np.full(len(points), np.inf)
    for index in range(len(points)):
        x, y, z = convert_to_grid(grid, get_row(points, index))
        if min(x, y, z) >= 0.0 and max(x, y, z) < _CELL_COUNT:
            i, j, k = int(x), int(y), int(z)
            distances[index] = (
                _interpolate_distance(field, i, j, k, (x - i, y - j, z - k))[0] + SURFACE_OFFSET
            )
    return distances


@inlined
def _count_inside_corners(field: Array, i: int, j: int, k: int) -> int:
    count = 0
    for corner in range(4):
        count += field[np.uint64(i + (corner >> 1)), np.uint64(j + (corner & 1)), np.uint64(k), 0] < 0.0
    return count


@inlined
def _get_corner(corner: int) -> Vector:
    return float(corner >> 2), float(corner >> 1 & 1), float(corner & 1)


@inlined
def _get_value(field: Array, i: int, j: int, k: int, corner: int, channel: int) -> float:
    """Return one `channel` of `field` at a `corner`, from 0 to 7, of the cell (`i`, `j`, `k`)."""
    u, v, w = i + (corner >> 2), j + (corner >> 1 & 1), k + (corner & 1)
    return float(field[np.uint64(u), np.uint64(v), np.uint64(w), channel])


@inlined
def _average_crossings(field: Array, i: int, j: int, k: int) -> tuple[Vector, float]:
    """Return the mean position within a cell of its edges' zero crossings, and the mean log-odds there."""
    total = (0.0, 0.0, 0.0)
    log_odds = 0.0
    count = 0
    for start in range(7):
        for axis in range(3):
            end = start | 1 << axis
            first, second = _get_value(field, i, j, k, start, 0), _get_value(field, i, j, k, end, 0)
            if (first < 0.0) != (second < 0.0):
                fraction = first / (first - second)
                crossing = add_scaled(
                    _get_corner(start), subtract(_get_corner(end), _get_corner(start)), fraction
                )
                total = add_scaled(total, crossing, 1.0)
                log_odds += (1.0 - fraction) * _get_value(field, i, j, k, start, 1)
                log_odds += fraction * _get_value(field, i, j, k, end, 1)
                count += 1
    return scale_vector(total, 1.0 / count), log_odds / count


@inlined
def _interpolate_distance(field: Array, i: int, j: int, k: int, offset: Vector) -> tuple[float, Vector]:
    """Return the trilinear distance at `offset` within a cell, and its gradient."""
    distance = 0.0
    gradient = (0.0, 0.0, 0.0)
    for corner in range(8):
        x, y, z = _get_corner(corner)
        sign_x, sign_y, sign_z = 2.0 * x - 1.0, 2.0 * y - 1.0, 2.0 * z - 1.0
        u, v, w = 1.0 - x + sign_x * offset[0], 1.0 - y + sign_y * offset[1], 1.0 - z + sign_z * offset[2]
        value = _get_value(field, i, j, k, corner, 0)
        distance += value * u * v * w
        gradient = add_scaled(gradient, (sign_x * v * w, u * sign_y * w, u * v * sign_z), value)
    return distance, gradient

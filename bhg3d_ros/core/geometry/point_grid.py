"""A uniform grid over points, for radius queries."""

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    PACKED_INDEX_COUNT,
    clamp,
    dot,
    get_column,
    get_row,
    pack_sort_key,
    scale_vector,
    set_column,
    subtract,
)
from bhg3d_ros.core.numerics.simd import (
    LANE_COUNT,
    allocate_stack_array,
    count_trailing_zeros,
    mask_less_than,
)

_CELLS_PER_RADIUS = (1.5, 0.5, 0.5)  # along x, y and z
_MAX_EXTENT_TO_RADIUS_RATIO = 1024.0
_MAX_CELLS_PER_POINT = 16


class PointGrid(NamedTuple):
    """N points sorted by cell, with x varying fastest, so that consecutive cells along x are one slice.

    Cells are short along x and wide along y and z, so a query of the intended radius reads at most 4 slices.
    """

    points: Array  # (3, N + LANE_COUNT) sorted, then padding
    point_indices: Array  # (N + LANE_COUNT,) the original index of each sorted point, then padding
    cell_starts: Array  # (cell count + 1,) the position of each cell's first point in `points`
    min_corner: Vector
    shape: tuple[int, int, int]  # the cell count along x, y and z
    inverse_cell_sizes: Vector


@inlined
def _locate_cell(grid: PointGrid, point: Vector, axis: int, shift: float) -> int:
    """Return the cell index along `axis` of the coordinate `point[axis] + shift`, clamped to the grid."""
    position = (point[axis] + shift - grid.min_corner[axis]) * grid.inverse_cell_sizes[axis]
    return int(clamp(position, 0.0, grid.shape[axis] - 1.0))


@inlined
def _compute_bounding_box(points: Array) -> tuple[Vector, Vector]:
    """Return the minimum corner and the extent of `points` (N, 3)."""
    low = get_row(points, 0)
    high = low
    for i in range(len(points)):
        x, y, z = get_row(points, i)
        low = (min(low[0], x), min(low[1], y), min(low[2], z))
        high = (max(high[0], x), max(high[1], y), max(high[2], z))
    return low, subtract(high, low)


@inlined
def _choose_inverse_cell_sizes(extent: Vector, radius: float, point_count: int) -> Vector:
    """Return the cells per unit length that suit `radius`, or fewer if the grid would have too many cells."""
    min_radius = max(extent[0], extent[1], extent[2]) / _MAX_EXTENT_TO_RADIUS_RATIO
    scales = scale_vector(_CELLS_PER_RADIUS, 1.0 / max(radius, min_radius, 1e-300))
    while True:
        cell_count = (extent[0] * scales[0] + 1) * (extent[1] * scales[1] + 1) * (extent[2] * scales[2] + 1)
        if not cell_count > _MAX_CELLS_PER_POINT * point_count:  # NaN also ends the loop.
            return scales
        scales = scale_vector(scales, 0.8)


@routine
def build_point_grid(points: Array, radius: float) -> PointGrid:
    """Sort `points` (N, 3) into a grid whose cells suit queries of `radius`, in the unit of `points`."""
    point_count = len(points)
    assert point_count <= PACKED_INDEX_COUNT
    min_corner, extent = _compute_bounding_box(points)
    scales = _choose_inverse_cell_sizes(extent, radius, point_count)
    shape = (int(extent[0] * scales[0]) + 1, int(extent[1] * scales[1]) + 1, int(extent[2] * scales[2]) + 1)
    cell_starts = np.zeros(shape[0] * shape[1] * shape[2] + 1, np.int32)
    sorted_points = np.zeros((3, point_count + LANE_COUNT))
    point_indices = np.zeros(point_count + LANE_COUNT, np.int32)
    grid = PointGrid(sorted_points, point_indices, cell_starts, min_corner, shape, scales)

    # A counting sort: `cell_starts` holds each cell's point count, then its end, and finally its start.
    cells = np.empty(point_count, np.int32)
    for i in range(point_count):
        point = get_row(points, i)
        row = _locate_cell(grid, point, 2, 0.0) * shape[1] + _locate_cell(grid, point, 1, 0.0)
        cells[i] = row * shape[0] + _locate_cell(grid, point, 0, 0.0)
        cell_starts[cells[i]] += 1
    cumulative_count = 0
    for cell in range(len(cell_starts)):
        cumulative_count += cell_starts[cell]
        cell_starts[cell] = cumulative_count
    for i in range(point_count - 1, -1, -1):
        cell_starts[cells[i]] -= 1
        point_indices[cell_starts[cells[i]]] = i
        set_column(sorted_points, 0, cell_starts[cells[i]], get_row(points, i))
    return grid


@inlined
def find_within_radius(grid: PointGrid, query: Vector, radius: float, keys: Array) -> int:
    """Return the count of the points within `radius` of `query`, and write one key for each to `keys` (N,).

    A key is `pack_sort_key(squared distance, point index)`.
    """
    points = grid.points
    point_indices = grid.point_indices
    cell_starts = grid.cell_starts
    x_start = _locate_cell(grid, query, 0, -radius)
    x_stop = _locate_cell(grid, query, 0, radius) + 1
    y_start = _locate_cell(grid, query, 1, -radius)
    y_stop = _locate_cell(grid, query, 1, radius) + 1
    key_count = 0
    key_limit = pack_sort_key(radius * radius, 0) + PACKED_INDEX_COUNT
    lane_keys = allocate_stack_array(np.int64, 1, LANE_COUNT)[0]
    for z in range(_locate_cell(grid, query, 2, -radius), _locate_cell(grid, query, 2, radius) + 1):
        for y in range(y_start, y_stop):
            row_start = (z * grid.shape[1] + y) * grid.shape[0]
            stop = cell_starts[row_start + x_stop]
            for start in range(cell_starts[row_start + x_start], stop, LANE_COUNT):
                for lane in range(LANE_COUNT):
                    offset = subtract(get_column(points, 0, start + lane), query)
                    lane_keys[lane] = pack_sort_key(
                        dot(offset, offset), point_indices[np.uintp(start + lane)]
                    )
                mask = mask_less_than(lane_keys, 0, key_limit) & mask_first_lanes(stop - start)
                while mask:
                    keys[key_count] = lane_keys[count_trailing_zeros(mask)]
                    key_count += 1
                    mask &= mask - 1
    return key_count


@inlined
def mask_first_lanes(count: int) -> int:
    """Return a mask whose lowest `count` bits are set, up to LANE_COUNT."""
    return (1 << min(count, LANE_COUNT)) - 1

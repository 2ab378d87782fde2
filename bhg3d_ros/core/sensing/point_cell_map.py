"""Map the labels of range-image cells back to the input points."""

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.simd import (
    LANE_COUNT,
    allocate_stack_array,
    count_trailing_zeros,
    mask_less_than,
)
from bhg3d_ros.core.sensing.range_image import SURFACE_THICKNESS
from bhg3d_ros.core.sensing.ray_binning import (
    PACKED_COLUMN_MASK,
    PACKED_ROW_SHIFT,
    Binning,
    mask_in_range,
    unpack_cell_index,
)


class PointCellMap(NamedTuple):
    """The M input points that belong to a list of C cells, and the cell of each."""

    point_indices: Array  # (M,) into the input
    cell_positions: Array  # (M,) into the list of cells
    point_count: int  # of the whole input

    def expand_labels(self, cell_labels: Array) -> Array:
        """Return for each input point the int32 label of its cell in `cell_labels` (C,), or -1."""
        # NumPy allocates this, not the kernel, since it requests the huge pages that a large cloud needs.
        point_labels = np.full(self.point_count, -1, np.int32)
        cell_labels = cell_labels.astype(np.int32, copy=False)
        _scatter_labels(self.point_indices, self.cell_positions, cell_labels, point_labels)
        return point_labels


@kernel
def _scatter_labels(
    point_indices: Array, cell_positions: Array, cell_labels: Array, point_labels: Array
) -> None:
    for k in range(len(point_indices)):
        point_labels[np.uint32(point_indices[k])] = cell_labels[np.uint32(cell_positions[k])]


def build_point_cell_map(binning: Binning, object_cells: list[Array]) -> PointCellMap:
    """Map the points of `binning` to the concatenation of `object_cells`: each object's flat cell indices."""
    cells = np.concatenate([np.empty(0, np.int64), *object_cells])
    range_image = binning.range_image
    point_indices, cell_positions = _assign_points_to_cells(
        range_image.ranges,
        SURFACE_THICKNESS * range_image.cell_angle,
        binning.packed_cell_indices,
        binning.packed_corner,
        binning.ranges,
        cells,
    )
    return PointCellMap(point_indices, cell_positions, len(binning.ranges))


@kernel
def _assign_points_to_cells(
    image: Array,
    relative_thickness: float,
    packed_cell_indices: Array,
    packed_corner: int,
    ranges: Array,
    cells: Array,
) -> tuple[Array, Array]:
    """Return the indices (M,) of the points that belong to `cells`, and their positions (M,) in `cells`."""
    cell_ranges = image.reshape(-1)
    column_count = image.shape[1]
    position_by_cell = np.full(len(cell_ranges), -1, np.int32)
    # Only points within the bounding rectangle of `cells` need a lookup.
    top, left = image.shape
    bottom = 0
    right = 0
    for position in range(len(cells)):
        position_by_cell[cells[position]] = position
        row, column = divmod(cells[position], column_count)
        top, left = min(top, row), min(left, column)
        bottom, right = max(bottom, row + 1), max(right, column + 1)
    packed_start = packed_corner + (top << PACKED_ROW_SHIFT)
    packed_stop = packed_corner + (bottom << PACKED_ROW_SHIFT)

    point_indices = np.empty(len(ranges), np.int32)
    cell_positions = np.empty(len(ranges), np.int32)
    count = np.uint64(0)
    lane_columns = allocate_stack_array(np.int32, 1, LANE_COUNT)[0]
    lane_positions = allocate_stack_array(np.int32, 1, LANE_COUNT)[0]
    for start in range(0, len(ranges), LANE_COUNT):
        mask = mask_in_range(packed_cell_indices, start, packed_start, packed_stop)
        if mask:
            for lane in range(LANE_COUNT):
                lane_columns[lane] = (
                    packed_cell_indices[np.uint64(start + lane)] - packed_corner
                ) & PACKED_COLUMN_MASK
            mask &= mask_in_range(lane_columns, 0, left, right)
        if mask:
            for lane in range(LANE_COUNT):
                # A point that was not binned has a negative offset, and reads cell 0 instead.
                offset = max(
                    np.int32(packed_cell_indices[np.uint64(start + lane)] - packed_corner), np.int32(0)
                )
                lane_positions[lane] = position_by_cell[
                    np.uint32(unpack_cell_index(int(offset), column_count))
                ]
            mask &= ~mask_less_than(lane_positions, 0, 0)
        while mask:
            i = np.uint32(start + count_trailing_zeros(mask))
            mask &= mask - 1
            cell = unpack_cell_index(packed_cell_indices[i] - packed_corner, column_count)
            cell_position = position_by_cell[cell]
            if cell_position >= 0 and ranges[i] > (1 + relative_thickness) * cell_ranges[cell]:
                cell_position = _find_neighbour_position(
                    cell, ranges[i], cell_ranges, column_count, relative_thickness, position_by_cell
                )
            if cell_position >= 0:
                point_indices[count] = i
                cell_positions[count] = cell_position
                count += np.uint64(1)
    return point_indices[:count], cell_positions[:count]


@inlined
def _find_neighbour_position(
    cell: int,
    point_range: float,
    cell_ranges: Array,
    column_count: int,
    relative_thickness: float,
    position_by_cell: Array,
) -> int:
    """Reassign a point behind the surface of its `cell` to the neighbour whose range matches `point_range`.

    Return that neighbour's entry in `position_by_cell`, or -1 if none is within the surface thickness.
    """
    position = -1
    min_difference = relative_thickness * point_range
    for centre in range(cell - column_count, cell + column_count + 1, column_count):
        for neighbour in range(centre - 1, centre + 2):
            difference = abs(cell_ranges[neighbour] - point_range)
            if difference < min_difference:
                position = position_by_cell[neighbour]
                min_difference = difference
    return position

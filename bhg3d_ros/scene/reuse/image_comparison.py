"""Compares the cells of two range images of one scene. In metres, in the frames of their sensors."""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    clamp,
    compute_moments,
    dot,
    get_column,
    get_row,
    norm,
    rotate_vector,
    set_column,
    subtract,
    transform_point,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import locate_batch, locate_point
from bhg3d_ros.scene.supports.planar_patches import BLOCK_SIZE, compute_plane_tolerance, evaluate_plane
from bhg3d_ros.scene.tracking.registration import add_residual, apply_damped_update, compute_robust_weight

# A residual is in plane tolerances, and positive if a surface has come nearer.
CONFLICT_RESIDUAL = 3.0  # of a cell in the free space of the other image
NOVEL_RESIDUAL = 1.5  # of a cell that the other image did not see, and that is on no known plane
_MAX_SMOOTH_STEP = 3.0  # plane tolerances, between the ranges around a cell that is not at an edge
_MAX_LABEL_DISTANCE = 1.5  # plane tolerances, from a cell to the one whose label it takes
_MAX_NEIGHBOUR_DISTANCE = 1.5  # cell widths, between two cells on one piece of surface

_ROBUST_SCALES = (
    0.03,
    0.015,
    0.008,
    0.004,
    0.003,
    0.003,
)  # A residual of this size has a weight of a quarter.
_ROTATION_DAMPING = 2e-3
_TRANSLATION_DAMPING = 0.2


class CellImage(NamedTuple):
    """A range image at the origin, and the (C, 4) mean and point count of each of its cells."""

    range_image: RangeImage
    means: Array


@kernel
def estimate_motion(points: Array, normals: Array, image: CellImage, motion: Array) -> None:
    """Refine `motion` (4, 4), which takes `points` (N, 3) with `normals` onto `image`, by projective ICP."""
    ranges = image.range_image.ranges
    centroid = compute_moments(points, False)[0]
    for robust_scale in _ROBUST_SCALES:
        centre = transform_point(motion, centroid)
        matrix = np.zeros((6, 6))
        update = np.zeros(6)  # The right-hand side, until it is solved in place.
        for i in range(len(points)):
            point = transform_point(motion, get_row(points, i))
            row, column, _ = locate_point(image.range_image, point[0], point[1], point[2])
            offset = subtract(get_row(image.means, row * ranges.shape[1] + column), point)
            if ranges[row, column] > 0 and norm(offset) < 4 * robust_scale:
                normal = rotate_vector(motion, get_row(normals, i))
                residual = dot(offset, normal)
                weight = compute_robust_weight(residual, robust_scale)
                add_residual(matrix, update, subtract(point, centre), normal, residual, weight)
        apply_damped_update(matrix, update, _ROTATION_DAMPING, _TRANSLATION_DAMPING, centre, motion)


@kernel
def compare_cells(
    image: CellImage,
    other: CellImage,
    motion: Array,
    block_normals: Array,
    planes: Array,
    max_range: float,
    stride: int,
) -> Array:
    """Return the residual of every `stride`-th row and column of `image` against `other`.

    Args:
        image: Only its cells within `max_range` have a residual.
        other: The image to compare with.
        motion: (4, 4) from the frame of `image` to that of `other`.
        block_normals: (B, 3) of the blocks of `other`. Without any, only conflicts have a residual.
        planes: (P, 4) known structure, in the frame of `image`.
        max_range: In metres.
        stride: In cells.
    """
    ranges = image.range_image.ranges
    cell_ranges = ranges.reshape(-1)
    other_ranges = other.range_image.ranges
    block_column_count = other_ranges.shape[1] // BLOCK_SIZE + 1
    residuals = np.zeros((ranges.shape[0] // stride, ranges.shape[1] // stride), np.float32)
    batch = allocate_stack_array(np.float64, 4, PADDED_BATCH_SIZE)
    other_cells = allocate_stack_array(np.uint32, 2, PADDED_BATCH_SIZE)
    for i in range(residuals.shape[0]):
        for first_column in range(0, residuals.shape[1], BATCH_SIZE):
            count = min(residuals.shape[1] - first_column, BATCH_SIZE)
            first_cell = stride * (i * ranges.shape[1] + first_column)
            _transform_cells(image, first_cell, count, stride, motion, batch)
            locate_batch(other.range_image, batch, count, other_cells)
            for k in range(count):
                cell = first_cell + stride * k
                if not 0 < cell_ranges[np.uint64(cell)] <= max_range:
                    continue
                row = other_cells[0, k]
                column = other_cells[1, k]
                point_range = batch[3, k]
                tolerance = compute_plane_tolerance(point_range)
                measured_range = other_ranges[row, column]
                j = np.uint64(first_column + k)
                if abs(measured_range - point_range) >= tolerance:
                    nearest_range, farthest_range = _bound_ranges(other_ranges, row, column)
                    if measured_range > 0 and point_range < nearest_range - tolerance:
                        residuals[i, j] = CONFLICT_RESIDUAL
                        continue
                    if not nearest_range - tolerance < point_range < farthest_range + tolerance:
                        if len(block_normals) and _measure_plane_distance(planes, image, cell) > tolerance:
                            residuals[i, j] = NOVEL_RESIDUAL
                        continue
                    if measured_range == 0 or farthest_range - nearest_range > _MAX_SMOOTH_STEP * tolerance:
                        continue
                if len(block_normals):
                    block = row // np.uint32(BLOCK_SIZE) * block_column_count + column // np.uint32(
                        BLOCK_SIZE
                    )
                    other_point = get_row(other.means, row * other_ranges.shape[1] + column)
                    offset = subtract(get_column(batch, 0, k), other_point)
                    height = dot(get_row(block_normals, block), offset) / tolerance
                    residuals[i, j] = 0.0 if math.isnan(height) else height
    return residuals


@kernel
def measure_max_bias(residuals: Array) -> float:
    """Return the largest magnitude of the mean of `residuals` in a window of 4 by 4."""
    sums = np.empty((residuals.shape[0] // 2, residuals.shape[1] // 2), np.float32)
    for i in range(sums.shape[0]):
        for j in range(sums.shape[1]):
            sums[i, j] = _sum_square(residuals, 2 * i, 2 * j)
    max_sum = 0.0
    for i in range(sums.shape[0] - 1):
        for j in range(sums.shape[1] - 1):
            max_sum = max(max_sum, abs(_sum_square(sums, i, j)))
    return max_sum / 16


@kernel
def transfer_label(
    source: CellImage,
    source_labels: Array,
    label: int,
    source_cells: Array,
    image: CellImage,
    motion: Array,
    inverse_motion: Array,
    planes: Array,
) -> Array:
    """Return the flat cell indices of `image` whose nearest cell of `source` has `label`.

    Args:
        source: The labelled image.
        source_labels: (C,) of its cells.
        label: One of them.
        source_cells: The flat indices of the cells that have it.
        image: The image to label.
        motion: (4, 4) from the frame of `source` to that of `image`.
        inverse_motion: Its inverse.
        planes: (P, 4) known structure, in the frame of `image`.
    """
    ranges = image.range_image.ranges
    top, left = ranges.shape
    bottom = 0
    right = 0
    for cell in source_cells[:: len(source_cells) // 512 + 1]:
        point = transform_point(motion, get_row(source.means, cell))
        row, column, _ = locate_point(image.range_image, point[0], point[1], point[2])
        top = min(top, max(row - BLOCK_SIZE, 0))
        left = min(left, max(column - BLOCK_SIZE, 0))
        bottom = max(bottom, min(row + BLOCK_SIZE + 1, ranges.shape[0]))
        right = max(right, min(column + BLOCK_SIZE + 1, ranges.shape[1]))
    cells = np.empty(max(bottom - top, 0) * max(right - left, 0), np.int64)
    count = 0
    batch = allocate_stack_array(np.float64, 4, PADDED_BATCH_SIZE)
    source_positions = allocate_stack_array(np.uint32, 2, PADDED_BATCH_SIZE)
    for row in range(top, bottom):
        for first_column in range(left, right, BATCH_SIZE):
            batch_size = min(right - first_column, BATCH_SIZE)
            first_cell = row * ranges.shape[1] + first_column
            _transform_cells(image, first_cell, batch_size, 1, inverse_motion, batch)
            locate_batch(source.range_image, batch, batch_size, source_positions)
            for k in range(batch_size):
                cell_range = ranges[np.uint64(row), np.uint64(first_column + k)]
                if cell_range == 0:
                    continue
                distance = _measure_label_distance(source, source_labels, label, batch, source_positions, k)
                tolerance = compute_plane_tolerance(float(cell_range))
                is_labelled = distance < _MAX_LABEL_DISTANCE * tolerance
                # The support that the camera's motion reveals behind an object is near that object too.
                if (
                    is_labelled
                    and distance > _MAX_NEIGHBOUR_DISTANCE * image.range_image.cell_angle * cell_range
                ):
                    is_labelled = _measure_plane_distance(planes, image, first_cell + k) > 0.5 * tolerance
                cells[np.uint64(count)] = first_cell + k
                count += is_labelled
    return cells[:count]


@inlined
def _transform_cells(
    image: CellImage, first_cell: int, count: int, stride: int, motion: Array, batch: Array
) -> None:
    """Write the means of `count` cells, `stride` apart, to the columns of `batch`, after `motion` (4, 4)."""
    assume_column_count(image.means, 4)
    for k in range(count):
        set_column(batch, 0, k, get_row(image.means, first_cell + stride * k))
    for k in range(count):
        set_column(batch, 0, k, transform_point(motion, get_column(batch, 0, k)))


@inlined
def _sum_square(values: Array, row: int, column: int) -> float:
    return float(
        values[row, column] + values[row + 1, column] + values[row, column + 1] + values[row + 1, column + 1]
    )


@inlined
def _measure_label_distance(
    source: CellImage, labels: Array, label: int, batch: Array, positions: Array, index: int
) -> float:
    """Return the distance from a point to the nearest cell around its ray, or infinity without `label`.

    The point is column `index` of `batch` and `positions`, from `locate_batch`.
    """
    row_count, column_count = source.range_image.ranges.shape
    row, column, point_range = positions[0, index], positions[1, index], batch[3, index]
    clearance = abs(source.range_image.ranges[row, column] - point_range)
    if clearance < source.range_image.cell_angle * point_range:
        return clearance if labels[np.uint64(row * column_count + column)] == label else math.inf
    centre = int(clamp(row, 1, row_count - 2)) * column_count + int(clamp(column, 1, column_count - 2))
    label_count = 0
    for i in range(-1, 2):
        for j in range(-1, 2):
            label_count += labels[np.uint64(centre + i * column_count + j)] == label
    if label_count == 0:
        return math.inf
    min_squared_distance = math.inf
    nearest_cell = centre
    for i in range(-1, 2):
        for j in range(-1, 2):
            cell = centre + i * column_count + j
            offset = subtract(get_row(source.means, cell), get_column(batch, 0, index))
            if dot(offset, offset) < min_squared_distance:
                min_squared_distance = dot(offset, offset)
                nearest_cell = cell
    return math.sqrt(min_squared_distance) if labels[nearest_cell] == label else math.inf


@inlined
def _bound_ranges(ranges: Array, row: int, column: int) -> tuple[float, float]:
    """Return the minimum and the maximum of the measured `ranges` around a cell, or infinity and 0."""
    nearest_range = math.inf
    farthest_range = 0.0
    for i in range(max(row - 1, 0), min(row + 2, ranges.shape[0])):
        for j in range(max(column - 1, 0), min(column + 2, ranges.shape[1])):
            nearest_range = min(nearest_range, ranges[i, j] if ranges[i, j] > 0 else math.inf)
            farthest_range = max(farthest_range, ranges[i, j])
    return nearest_range, farthest_range


@inlined
def _measure_plane_distance(planes: Array, image: CellImage, cell: int) -> float:
    distance = math.inf
    for index in range(len(planes)):
        distance = min(distance, abs(evaluate_plane(planes[index], image.means, cell)))
    return distance

"""Classify space as free, occupied or unknown, from one range image or several."""

import math
from collections.abc import Iterable
from enum import IntEnum
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import clamp, get_column, get_row, set_column
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array
from bhg3d_ros.core.sensing.range_image import RangeImage


class SpaceState(IntEnum):
    """The state of a point in space, according to the range images."""

    UNKNOWN = 0
    """Nothing was measured along its ray, or it is behind a measured surface."""
    FREE = 1
    """It is in front of a measured surface."""
    OCCUPIED = 2
    """It is on a measured surface."""


def classify_space(range_images: Iterable[RangeImage], points: ArrayLike, tolerance: float) -> Array:
    """Return the SpaceState (N,) of each of (N, 3) `points`, in the frame and unit of `range_images`.

    A point within `tolerance` of a measured surface is on it. Where images disagree, occupied wins over free.
    """
    states = np.full(np.shape(points)[0], SpaceState.UNKNOWN, np.int8)
    for range_image in range_images:
        clearances = measure_clearances(range_image, points)
        states[(clearances > tolerance) & (states == SpaceState.UNKNOWN)] = SpaceState.FREE
        states[np.abs(clearances) <= tolerance] = SpaceState.OCCUPIED
    return states


def measure_max_clearances(range_images: Iterable[RangeImage], points: ArrayLike) -> Array:
    """Return the greatest clearance (N,) of each of `points` (N, 3) in one or more `range_images`."""
    return reduce(np.fmax, (measure_clearances(range_image, points) for range_image in range_images))


def measure_clearances(range_image: RangeImage, points: ArrayLike) -> Array:
    """Return `compute_clearance` (N,) of each of `points` (N, 3), in the frame of `range_image`."""
    coordinates = np.array(points, np.float64, order="C")
    if coordinates.ndim != 2 or coordinates.shape[1] != 3:
        raise ValueError(f"points must have shape (N, 3); got {coordinates.shape}")
    return compute_clearances(range_image, coordinates)


@kernel
def compute_clearances(range_image: RangeImage, points: Array) -> Array:
    """Return `compute_clearance` (N,) of each of the contiguous float64 `points` (N, 3)."""
    clearances = np.empty(len(points))
    batch = allocate_stack_array(np.float64, 4, PADDED_BATCH_SIZE)
    cells = allocate_stack_array(np.uint32, 2, PADDED_BATCH_SIZE)
    for start in range(0, len(points), BATCH_SIZE):
        count = min(len(points) - start, BATCH_SIZE)
        for i in range(count):
            set_column(batch, 0, i, get_row(points, start + i))
        locate_batch(range_image, batch, count, cells)
        for i in range(count):
            clearances[np.uint64(start + i)] = _subtract_range(
                range_image.ranges[cells[0, i], cells[1, i]], batch[3, i]
            )
    return clearances


@inlined
def locate_batch(range_image: RangeImage, batch: Array, count: int, cells: Array) -> None:
    """Apply `locate_point` to the first `count` columns x, y, z of `batch` (4, B), in a vectorised loop.

    The ranges go to the last row of `batch`, and rows and columns to `cells` (2, B). Both are stack arrays.
    """
    for i in range(count):
        x, y, z = get_column(batch, 0, i)
        cells[0, i], cells[1, i], batch[3, i] = locate_point(range_image, x, y, z)


@inlined
def compute_clearance(range_image: RangeImage, x: float, y: float, z: float) -> float:
    """Return the range measured along the ray through the point (`x`, `y`, `z`), minus the point's range.

    The result is positive in free space, negative behind the measured surface, and NaN where nothing was
    measured. The point and the result are in the frame and unit of `range_image`.
    """
    row, column, point_range = locate_point(range_image, x, y, z)
    return _subtract_range(range_image.ranges[row, column], point_range)


@inlined
def _subtract_range(measured_range: float, point_range: float) -> float:
    return measured_range - point_range if measured_range > 0 else math.nan


@inlined
def locate_point(range_image: RangeImage, x: float, y: float, z: float) -> tuple[int, int, float]:
    """Return the row and the column of the ray through the point (`x`, `y`, `z`), and the point's range."""
    x -= range_image.position[0]
    y -= range_image.position[1]
    z -= range_image.position[2]
    point_range = math.sqrt(x * x + y * y + z * z)
    axes = range_image.axes
    denominator = point_range + axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z
    scale = 2 / (range_image.cell_angle * denominator)
    column = range_image.centre_column + scale * (axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z)
    row = range_image.centre_row + scale * (axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z)
    # Clamping maps a ray outside the image to the image's empty margin.
    row_count, column_count = range_image.ranges.shape
    row_index = np.int32(clamp(row, 0.0, row_count - 1.0))  # AVX2 has no vector conversion to 64 bits.
    return int(row_index), int(np.int32(clamp(column, 0.0, column_count - 1.0))), point_range

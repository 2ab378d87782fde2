"""Build a cloud's range image by binning its rays by direction.

That needs neither camera intrinsics nor an ordered cloud, so every cloud takes the same code path.

Rays are first assigned to a fixed grid centred on the mean ray. A packed cell index is row << 16 | column on
that grid. The range image is the occupied part of the grid, and a flat cell index is into the image.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import get_row, set_row, transform_point
from bhg3d_ros.core.numerics.parallel import map_parallel, split_range
from bhg3d_ros.core.numerics.simd import LANE_COUNT, add_float4, allocate_stack_array, mask_less_than
from bhg3d_ros.core.sensing.projection_estimation import MIN_ONE_PLUS_COSINE, estimate_projection
from bhg3d_ros.core.sensing.range_image import IMAGE_MARGIN, SURFACE_THICKNESS, RangeImage

PACKED_ROW_SHIFT = 16
PACKED_COLUMN_MASK = (1 << PACKED_ROW_SHIFT) - 1
_GRID_CENTRE = 1024  # the row and column of the mean ray; no ray that is kept lies this many cells from it
_MAX_RELATIVE_EXTENT_CHANGE = 0.05  # between two clouds that use the same projection
_MIN_POINTS_PER_THREAD = 50_000
# The square of a range must be a normal float32.
_MIN_RANGE = 1e-18
_MAX_RANGE = 1e18


class CellExtent(NamedTuple):
    """The inclusive bounds of the grid cells of a cloud's binned points, and the count of those points."""

    left: int
    top: int
    right: int
    bottom: int
    point_count: int

    def is_similar_to(self, other: CellExtent) -> bool:
        """Return whether the bounds and count are near enough to those of `other` to reuse its projection."""
        max_shift = _MAX_RELATIVE_EXTENT_CHANGE * min(other.right - other.left, other.bottom - other.top)
        shifts = (abs(bound - other_bound) for bound, other_bound in zip(self[:4], other[:4], strict=True))
        count_change = abs(self.point_count - other.point_count)
        return count_change < _MAX_RELATIVE_EXTENT_CHANGE * other.point_count and max(shifts) < max_shift


class ProjectionParameters(NamedTuple):
    """The `axes` and `cell_angle` of a RangeImage, and the extent of the cloud that they were chosen for."""

    axes: Array
    cell_angle: float
    extent: CellExtent


class Binning(NamedTuple):
    """The range image of N points measured from the origin, and the cell of each point."""

    range_image: RangeImage
    cell_means: Array
    """(rows, columns, 4) float32: the mean x, y, z and the point count of each cell's nearest surface."""
    packed_cell_indices: Array
    """(N + LANE_COUNT,) int32 packed cell index of each point; 0 for padding and for a point not binned."""
    packed_corner: int
    """The packed cell index of the range image's first cell."""
    ranges: Array
    """(N,) float32 distance of each point from the origin."""
    projection: ProjectionParameters

    def get_cell_points(self, cells: Array) -> Array:
        """Return the mean points (M, 3) of the flat cell indices `cells` (M,)."""
        return self.cell_means.reshape(-1, 4).take(cells, axis=0)[:, :3]


@inlined
def unpack_cell_index(packed_offset: int, column_count: int) -> int:
    """Return the flat cell index for `packed_offset`: a packed cell index minus that of the first cell."""
    cell = (packed_offset >> PACKED_ROW_SHIFT) * column_count + (packed_offset & PACKED_COLUMN_MASK)
    return int(np.uint32(cell))  # The compiler then omits the test for a negative index.


@inlined
def mask_in_range(values: Array, start: int, low: int, high: int) -> int:
    """Return a mask of LANE_COUNT bits, in which bit k is set if `low` <= `values[start + k]` < `high`."""
    return int(mask_less_than(values, start, high) & ~mask_less_than(values, start, low))


@kernel
def transform_cell_means(cell_means: Array, cells: Array, pose: Array) -> Array:
    """Return the float64 points (M, 3) in rows `cells` (M,) of `cell_means` (C, 4), under `pose` (4, 4)."""
    points = np.empty((len(cells), 3))
    for i in range(len(cells)):
        set_row(points, i, transform_point(pose, get_row(cell_means, cells[i])))
    return points


def create_range_image(points: Array, viewpoint: ArrayLike) -> RangeImage:
    """Return the range image of `points` (N, 3) from `viewpoint` (3,), in any frame and unit.

    Non-finite points are ignored.
    """
    position = np.array(viewpoint, np.float64)
    return bin_rays(points - position).range_image._replace(position=position)


def bin_rays(
    points: Array,
    min_range: float = 0.0,
    max_range: float = math.inf,
    thread_count: int = 1,
    previous_projection: ProjectionParameters | None = None,
    focus_range: float = math.inf,
) -> Binning:
    """Bin the points between `min_range` and `max_range` from the origin into a range image.

    Args:
        points: (..., 3) relative to the sensor, of any dtype and strides. Non-finite points are ignored.
        min_range: In the unit of `points`.
        max_range: In the unit of `points`.
        thread_count: The maximum number of threads.
        previous_projection: That of an earlier frame. It is reused if this cloud has a similar extent.
        focus_range: The cell angle suits the points within this range.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        coordinates = np.require(points, np.float32, ["C", "A", "E"]).reshape(-1)
    coordinates.flags.writeable = False  # Otherwise numba compiles for both writable and read-only arrays.
    range_limits = (max(float(min_range), _MIN_RANGE), min(float(max_range), _MAX_RANGE))
    point_count = len(coordinates) // 3
    chunks = split_range(point_count, thread_count, _MIN_POINTS_PER_THREAD)
    packed_cell_indices = np.empty(point_count + LANE_COUNT, np.int32)
    packed_cell_indices[-LANE_COUNT:] = 0
    ranges = np.empty(point_count, np.float32)

    def assign_cells(axes: Array, cell_angle: float) -> CellExtent:
        def assign_chunk(chunk: tuple[int, int]) -> tuple[int, int, int, int, int]:
            scale = 2 / cell_angle
            return _assign_cells(coordinates, *chunk, axes, scale, *range_limits, packed_cell_indices, ranges)

        chunk_extents = map_parallel(assign_chunk, chunks, thread_count)
        lefts, tops, rights, bottoms, counts = zip(*chunk_extents, strict=True)
        return CellExtent(min(lefts), min(tops), max(rights), max(bottoms), sum(counts))

    if previous_projection is not None:
        extent = assign_cells(previous_projection.axes, previous_projection.cell_angle)
        if extent.is_similar_to(previous_projection.extent):
            return _build_binning(
                coordinates, packed_cell_indices, ranges, previous_projection, extent, len(chunks)
            )
    coordinate_chunks = [coordinates[3 * start : 3 * stop] for start, stop in chunks]
    axes, cell_angle = estimate_projection(coordinate_chunks, *range_limits, float(focus_range))
    extent = assign_cells(axes, cell_angle)
    projection = ProjectionParameters(axes, cell_angle, extent)
    return _build_binning(coordinates, packed_cell_indices, ranges, projection, extent, len(chunks))


def _build_binning(
    coordinates: Array,
    packed_cell_indices: Array,
    ranges: Array,
    projection: ProjectionParameters,
    extent: CellExtent,
    thread_count: int,
) -> Binning:
    """Allocate an image that covers `extent` and a margin, and fill one band of its rows per thread."""
    left = extent.left - IMAGE_MARGIN
    top = extent.top - IMAGE_MARGIN
    row_count = extent.bottom + IMAGE_MARGIN + 1 - top
    column_count = extent.right + IMAGE_MARGIN + 1 - left
    packed_corner = top << PACKED_ROW_SHIFT | left
    centre_row = _GRID_CENTRE - top
    centre_column = _GRID_CENTRE - left
    image = np.empty((row_count, column_count), np.float32)
    cell_means = np.empty((row_count, column_count, 4), np.float32)
    max_range_ratio = 1 + SURFACE_THICKNESS * projection.cell_angle

    def fill_band(band: tuple[int, int]) -> None:
        _fill_band(
            coordinates, packed_cell_indices, ranges, packed_corner, *band, max_range_ratio, image, cell_means
        )

    # About half of the points are above the mean ray, so half of the threads fill those rows.
    band_edges = np.interp(
        range(thread_count + 1), (0, thread_count / 2, thread_count), (0, centre_row, row_count)
    )
    map_parallel(fill_band, list(pairwise(band_edges.astype(int).tolist())), thread_count)
    range_image = RangeImage(
        np.zeros(3), projection.axes, projection.cell_angle, float(centre_column), float(centre_row), image
    )
    return Binning(range_image, cell_means, packed_cell_indices, packed_corner, ranges, projection)


@inlined
def _scale_to_float32(axes: Array, row: int, scale: float) -> tuple[np.float32, np.float32, np.float32]:
    x, y, z = get_row(axes, row)
    return np.float32(scale * x), np.float32(scale * y), np.float32(scale * z)


@kernel
def _assign_cells(
    coordinates: Array,
    start: int,
    stop: int,
    axes: Array,
    scale: float,
    min_range: float,
    max_range: float,
    packed_cell_indices: Array,
    ranges: Array,
) -> tuple[int, int, int, int, int]:
    """Write `packed_cell_indices` and `ranges` from `start` to `stop`. Return the fields of their CellExtent.

    `scale` is 2 / cell angle. The loop uses only 32-bit types, which doubles its number of SIMD lanes.
    """
    coordinates = coordinates[3 * start :]
    packed_cell_indices = packed_cell_indices[start:stop]
    ranges = ranges[start:]
    ux, uy, uz = _scale_to_float32(axes, 0, scale)
    vx, vy, vz = _scale_to_float32(axes, 1, scale)
    wx, wy, wz = _scale_to_float32(axes, 2, 1.0)
    centre = np.float32(_GRID_CENTRE)
    left = np.int32(_GRID_CENTRE)
    top = np.int32(_GRID_CENTRE)
    right = np.int32(_GRID_CENTRE)
    bottom = np.int32(_GRID_CENTRE)
    valid_count = np.int32(0)
    for i in range(len(packed_cell_indices)):
        x = coordinates[3 * i]
        y = coordinates[3 * i + 1]
        z = coordinates[3 * i + 2]
        point_range = math.sqrt(x * x + y * y + z * z)
        denominator = point_range + wx * x + wy * y + wz * z  # range * (1 + cos(angle from the mean ray))
        is_in_range = (point_range > np.float32(min_range)) & (point_range < np.float32(max_range))
        is_valid = is_in_range & (denominator > np.float32(MIN_ONE_PLUS_COSINE) * point_range)
        column = np.int32(centre + (ux * x + uy * y + uz * z) / denominator if is_valid else centre)
        row = np.int32(centre + (vx * x + vy * y + vz * z) / denominator if is_valid else centre)
        left = min(left, column)
        top = min(top, row)
        right = max(right, column)
        bottom = max(bottom, row)
        packed_cell_indices[i] = row << PACKED_ROW_SHIFT | column if is_valid else 0
        ranges[i] = point_range
        valid_count = np.int32(valid_count + is_valid)
    return int(left), int(top), int(right), int(bottom), int(valid_count)


@kernel
def _fill_band(
    coordinates: Array,
    packed_cell_indices: Array,
    ranges: Array,
    packed_corner: int,
    start_row: int,
    stop_row: int,
    max_range_ratio: float,
    image: Array,
    cell_means: Array,
) -> None:
    """Fill the rows of `image` and `cell_means` from `start_row` to `stop_row`.

    A cell averages only its points within `max_range_ratio` times its minimum range, since a mean across a
    depth edge would lie on neither surface.
    """
    min_ranges = image[start_row:stop_row].reshape(-1)
    sums = cell_means[start_row:stop_row].reshape(-1)
    column_count = image.shape[1]
    packed_start = packed_corner + (start_row << PACKED_ROW_SHIFT)
    packed_stop = packed_corner + (stop_row << PACKED_ROW_SHIFT)
    min_ranges[:] = np.inf
    sums[:] = 0.0
    cells = allocate_stack_array(np.uint32, 1, LANE_COUNT)[0]
    for start in range(0, len(ranges), LANE_COUNT):
        if _unpack_block(packed_cell_indices, start, packed_start, packed_stop, column_count, cells):
            block_ranges = ranges[start : start + LANE_COUNT]
            for lane in range(len(block_ranges)):
                min_ranges[cells[lane]] = min(min_ranges[cells[lane]], block_ranges[lane])
    min_ranges[:IMAGE_MARGIN] = np.inf  # The branch below is then predictable for points outside the band.
    for start in range(0, len(ranges), LANE_COUNT):
        if _unpack_block(packed_cell_indices, start, packed_start, packed_stop, column_count, cells):
            block_ranges = ranges[start : start + LANE_COUNT]
            block = coordinates[3 * start :]
            for lane in range(len(block_ranges)):
                if block_ranges[lane] <= np.float32(max_range_ratio) * min_ranges[cells[lane]]:
                    terms = (block[3 * lane], block[3 * lane + 1], block[3 * lane + 2], np.float32(1))
                    add_float4(sums, 4 * np.uint64(cells[lane]), terms)
    sums[: 4 * IMAGE_MARGIN] = 0.0
    _convert_sums_to_means(sums, min_ranges)


@inlined
def _unpack_block(
    packed_cell_indices: Array,
    start: int,
    packed_start: int,
    packed_stop: int,
    column_count: int,
    cells: Array,
) -> bool:
    """Write the flat `cells` of LANE_COUNT points from `start`. Return False instead if none is in the band.

    A point outside the band gets a cell in the margin of its first row, which saves the caller a branch.
    """
    if not mask_in_range(packed_cell_indices, start, packed_start, packed_stop):
        return False
    for lane in range(LANE_COUNT):
        offset = np.uint32(packed_cell_indices[np.uint64(start + lane)] - packed_start)
        is_in_band = offset < np.uint32(packed_stop - packed_start)
        cells[lane] = unpack_cell_index(int(offset), column_count) if is_in_band else lane % IMAGE_MARGIN
    return True


@inlined
def _convert_sums_to_means(sums: Array, cell_ranges: Array) -> None:
    """Divide x, y, z in the flat `sums` (4 C,) by each cell's count, and write the norm to `cell_ranges`."""
    for i in range(len(cell_ranges)):
        weight = np.float32(1) / max(sums[4 * i + 3], np.float32(1))
        x = sums[4 * i] * weight
        y = sums[4 * i + 1] * weight
        z = sums[4 * i + 2] * weight
        sums[4 * i] = x
        sums[4 * i + 1] = y
        sums[4 * i + 2] = z
        cell_ranges[i] = math.sqrt(x * x + y * y + z * z)

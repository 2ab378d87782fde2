"""Detect points that a sensor at the origin could not have measured, since a nearer surface occludes them."""

import math

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.sensing.range_image import SURFACE_THICKNESS
from bhg3d_ros.core.sensing.ray_binning import Binning, unpack_cell_index


def sample_occlusion(binning: Binning, sample_count: int = 2048) -> tuple[Array, Array]:
    """Return the indices (M,) of about `sample_count` binned points, and whether each is occluded (M,)."""
    stride = len(binning.ranges) // sample_count | 1
    range_image = binning.range_image
    return _sample_occlusion(
        range_image.ranges,
        SURFACE_THICKNESS * range_image.cell_angle,
        binning.packed_cell_indices,
        binning.packed_corner,
        binning.ranges,
        stride,
    )


@kernel
def _sample_occlusion(
    image: Array,
    relative_thickness: float,
    packed_cell_indices: Array,
    packed_corner: int,
    ranges: Array,
    stride: int,
) -> tuple[Array, Array]:
    """A point is occluded if it is behind its cell and the eight around it, which no depth edge explains."""
    column_count = image.shape[1]
    cell_ranges = image.reshape(-1)
    indices = np.empty(math.ceil(len(ranges) / stride), np.int64)
    is_occluded = np.empty(len(indices), np.bool_)
    count = 0
    for index in range(0, len(ranges), stride):
        if packed_cell_indices[index] == 0:
            continue
        cell = unpack_cell_index(packed_cell_indices[index] - packed_corner, column_count)
        max_range = 0.0
        for centre in range(cell - column_count, cell + column_count + 1, column_count):
            max_range = max(max_range, cell_ranges[centre - 1], cell_ranges[centre], cell_ranges[centre + 1])
        indices[count] = index
        is_occluded[count] = ranges[index] > (1 + relative_thickness) * max_range
        count += 1
    return indices[:count], is_occluded[:count]

"""Additive statistics of a group of cells: one row of sums, so that a merge never revisits cells."""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import SymmetricMatrix
from bhg3d_ros.scene.segmentation.network_layout import DESCRIPTOR_SIZE, EMBEDDING_SIZE

# The columns of a row. Each is a sum over the group's measured cells.
COUNT = 0
OBJECT_LOG_ODDS = 1
LOG_RADIUS = 2
SQUARED_EMBEDDING = 3
POINT = 4  # x, y and z, in metres in the sensor's frame
POINT_PRODUCTS = 7  # xx, xy, xz, yy, yz and zz
CORE_COUNT = 13  # of the cells that are far from an edge of the instance mask
CORE_DETECTION = 14  # their detection index
HEIGHT = 15  # above the reference plane, as the feature `coarse_height`
LOW_COUNT = 16  # of the cells just above that plane
EMBEDDING = 17
DESCRIPTOR = EMBEDDING + EMBEDDING_SIZE
COLUMN_COUNT = DESCRIPTOR + DESCRIPTOR_SIZE

_MIN_CORE_FRACTION = 0.35
_MIN_CORE_COUNT = 6


@inlined
def get_mean(statistics: Array, group: int, column: int) -> float:
    """Return the mean of `column` over the cells of `group`; 0 if it has none."""
    return float(statistics[group, column] / max(statistics[group, COUNT], 1.0))


@inlined
def get_centroid(statistics: Array, group: int) -> Vector:
    """Return the mean point of `group`."""
    return (
        get_mean(statistics, group, POINT),
        get_mean(statistics, group, POINT + 1),
        get_mean(statistics, group, POINT + 2),
    )


@inlined
def compute_covariance(statistics: Array, group: int, cell_width: float) -> SymmetricMatrix:
    """Return the covariance of the points of `group`, blurred by a fifth of `cell_width`."""
    x, y, z = get_centroid(statistics, group)
    floor = (0.2 * cell_width) ** 2
    return (
        get_mean(statistics, group, POINT_PRODUCTS) - x * x + floor,
        get_mean(statistics, group, POINT_PRODUCTS + 1) - x * y,
        get_mean(statistics, group, POINT_PRODUCTS + 2) - x * z,
        get_mean(statistics, group, POINT_PRODUCTS + 3) - y * y + floor,
        get_mean(statistics, group, POINT_PRODUCTS + 4) - y * z,
        get_mean(statistics, group, POINT_PRODUCTS + 5) - z * z + floor,
    )


@inlined
def get_detection(statistics: Array, group: int) -> int:
    """Return the detection index of `group`: 0 outside every detection, and -1 if that is not evident."""
    core_count = statistics[group, CORE_COUNT]
    if core_count < max(_MIN_CORE_FRACTION * statistics[group, COUNT], _MIN_CORE_COUNT):
        return -1
    return round(statistics[group, CORE_DETECTION] / core_count)


@inlined
def measure_embedding_distance(statistics: Array, first: int, second: int, channel_count: int) -> float:
    """Return the distance between two groups' mean embeddings, in the first `channel_count` channels."""
    total = 0.0
    for column in range(EMBEDDING, EMBEDDING + channel_count):
        total += (get_mean(statistics, first, column) - get_mean(statistics, second, column)) ** 2
    return math.sqrt(total)


@inlined
def join_groups(parents: Array, statistics: Array, target: int, source: int) -> None:
    """Make the root `source` a child of the root `target`. The larger core gives the union's detection."""
    larger = target if statistics[target, CORE_COUNT] >= statistics[source, CORE_COUNT] else source
    detection = statistics[larger, CORE_DETECTION] / max(statistics[larger, CORE_COUNT], 1.0)
    for column in range(COLUMN_COUNT):
        statistics[target, column] += statistics[source, column]
    statistics[target, CORE_DETECTION] = detection * statistics[target, CORE_COUNT]
    parents[source] = target


@routine
def sort_by_group(groups: Array, group_count: int) -> tuple[Array, Array]:
    """Return the indices that sort the non-negative entries of `groups` (N,), and where each group starts."""
    starts = np.zeros(group_count + 2, np.int64)
    for group in groups:
        starts[group + 2] += group >= 0
    for group in range(group_count + 1):
        starts[group + 1] += starts[group]
    order = np.empty(starts[-1], np.int64)
    for i in range(len(groups)):
        if groups[i] >= 0:
            order[starts[groups[i] + 1]] = i
            starts[groups[i] + 1] += 1
    return order, starts[:-1]

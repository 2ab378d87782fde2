"""Which segments may merge, and each segment's distance over the surface from the others."""

import math

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.grouping.segment_statistics import (
    COUNT,
    GEODESIC_DISTANCE,
    OPEN_EDGE_COUNT,
    POSITION,
    SegmentStatistics,
    compute_mean_vector,
)
from bhg3d_ros.core.numerics.jit import routine
from bhg3d_ros.core.numerics.linear_algebra import norm, subtract

# The widest gaps that are bridged, on the unit-area surface.
_MAX_COMPONENT_GAP = 0.08  # between connected components
_MAX_THIN_GAP = 0.3  # between thin segments, since a sensor often loses the middle of a handle
_MIN_THIN_OPEN_FRACTION = 0.4  # of a thin segment's points, on the border of the observed surface


@routine
def find_adjacent_segments(statistics: SegmentStatistics, segment_count: int) -> Array:
    """Return the adjacency matrix (K, K) of the `segment_count` segments. It is always connected.

    Two segments are adjacent if they touch, if both are thin and near each other, or if their gap is a
    narrow one or the narrowest one between connected components.
    """
    groups = statistics.groups
    adjacent = np.zeros((segment_count, segment_count), np.bool_)
    components = _connect_spanning_tree(statistics.gaps, adjacent)
    for a in range(segment_count):
        for b in range(segment_count):
            if (
                groups[a, OPEN_EDGE_COUNT] > _MIN_THIN_OPEN_FRACTION * groups[a, COUNT]
                and groups[b, OPEN_EDGE_COUNT] > _MIN_THIN_OPEN_FRACTION * groups[b, COUNT]
            ):
                max_gap = _MAX_THIN_GAP
            elif components[a] != components[b]:
                max_gap = _MAX_COMPONENT_GAP
            else:
                max_gap = 0.0
            adjacent[a, b] |= statistics.gaps[a, b] <= max_gap
    return adjacent


@routine
def _connect_spanning_tree(gaps: Array, adjacent: Array) -> Array:
    """Set the edges of the minimum spanning tree of `gaps` in `adjacent` (K, K), by Prim's algorithm.

    Return each segment's connected component (K,). The tree finishes a component before it crosses a gap.
    """
    segment_count = len(adjacent)
    table = np.zeros((3, segment_count))
    components = table[0]  # numbered from 1; 0 for a segment that is not in the tree yet
    min_gaps = table[1]  # from each segment to the tree
    parents = table[2]  # the tree's segment at that gap
    components[0] = 1.0
    latest = 0
    for _ in range(segment_count - 1):
        nearest = -1
        for b in range(segment_count):
            if not components[b]:
                if latest == 0 or gaps[latest, b] < min_gaps[b]:
                    min_gaps[b] = gaps[latest, b]
                    parents[b] = latest
                nearest = b if nearest < 0 or min_gaps[b] < min_gaps[nearest] else nearest
        parent = int(parents[nearest])
        adjacent[nearest, parent] = True
        adjacent[parent, nearest] = True
        components[nearest] = components[latest] + (min_gaps[nearest] > 0.0)
        latest = nearest
    return components


@routine
def accumulate_geodesic_distances(adjacent: Array, groups: Array) -> None:
    """Write the GEODESIC_DISTANCE column of `groups` for the segments that `adjacent` (K, K) connects.

    A point's value is its mean path length to all points, relative to the shape's mean. It is high on limbs.
    """
    segment_count = len(adjacent)
    distances = np.empty((segment_count, segment_count))
    for a in range(segment_count):
        for b in range(segment_count):
            centroid_a = compute_mean_vector(groups[a], POSITION)
            centroid_b = compute_mean_vector(groups[b], POSITION)
            chord_length = norm(subtract(centroid_a, centroid_b))
            distances[a, b] = chord_length if adjacent[a, b] or a == b else math.inf
    # Floyd-Warshall.
    for via in range(segment_count):
        for a in range(segment_count):
            via_distance = distances[a, via]
            for b in range(segment_count):
                distances[a, b] = min(distances[a, b], via_distance + distances[via, b])

    distance_sum = 0.0
    point_count = 0.0
    for a in range(segment_count):
        for b in range(segment_count):
            groups[a, GEODESIC_DISTANCE] += distances[a, b] * groups[a, COUNT] * groups[b, COUNT]
        distance_sum += groups[a, GEODESIC_DISTANCE]
        point_count += groups[a, COUNT]
    for a in range(segment_count):
        groups[a, GEODESIC_DISTANCE] *= point_count / (distance_sum + 1e-24)

"""Additive sums over each segment and each pair of segments. Lengths are those of the unit-area surface."""

from typing import NamedTuple

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import inlined
from bhg3d_ros.core.numerics.linear_algebra import SymmetricMatrix, scale_vector

# Columns of both tables. A group's are sums over its points, and a pair's over the edges between the two.
COUNT = 0
POSITION = 1  # three columns
POSITION_MOMENTS = 4  # six columns: the outer product, as a SymmetricMatrix
NORMAL = 10  # three columns
NORMAL_MOMENTS = 13  # six columns
LOG_INNER_RADIUS = 19  # of the largest empty ball that touches the point from inside
LOG_OUTER_RADIUS = 20  # the same from outside
EDGE_WEIGHT = 21  # Eq. 1
CONCAVITY = 22  # the positive part of `measure_concavity`
CONVEXITY = 23  # the negative part, as a magnitude

# Columns of a group only.
LOG_INNER_RADIUS_SQUARED = 24
FLUX = 25  # position . normal
GEODESIC_DISTANCE = 26  # the mean to all points, relative to the shape's mean
OPEN_EDGE_COUNT = 27  # points on the border of the observed surface
CAMERA_COSINE = 28  # between the normal and the direction to the camera; 0 without a viewpoint
HEIGHT = 29  # above the support; 0 without one
NORMAL_UP = 30  # normal . the support's normal
PERIMETER = 31  # the number of edges to other groups
CAMERA_DISTANCE = 32  # 0 without a viewpoint
GROUP_COLUMN_COUNT = 33

# Columns of a pair only.
CREASE_COUNT = 24
NORMAL_CHANGE = 25  # 1 - the cosine between the normals at an edge's ends
EDGE_LENGTH = 26  # in sample spacings
LOG_INNER_RADIUS_STEP = 27  # the absolute difference between an edge's ends
EDGE_RAY_COSINE = 28  # absolute, between the edge and the camera ray
# These four count pairs of probe points, adjacent or not, scaled so that PROBE_COUNT counts all point pairs.
PROBE_COUNT = 29
CONVEX_PROBE_COUNT = 30  # behind each other's tangent planes
CONCAVE_PROBE_COUNT = 31  # one is well in front of the other's tangent plane
OVERLAPPING_PROBE_COUNT = 32  # their inner balls overlap
# These two count the points of either group whose ball also touches the other group.
INNER_CONTACT_COUNT = 33  # high for the two faces of one wall
OUTER_CONTACT_COUNT = 34  # high for surfaces around one cavity
PAIR_COLUMN_COUNT = 35

MAX_MEMBER_COUNT = 48  # the points of a group to which its tube is fitted
_PAST_LAST_INDEX = 2**32  # greater than any point index


class SegmentStatistics(NamedTuple):
    """Rows for K segments, followed by rows for their K - 1 unions."""

    groups: Array  # (2 K - 1, GROUP_COLUMN_COUNT)
    pairs: Array  # (2 K - 1, 2 K - 1, PAIR_COLUMN_COUNT), symmetric; filled for nodes of a common level
    gaps: Array  # (2 K - 1, 2 K - 1) minimum distance between probes; 0 where edges join the two
    members: Array  # (2 K - 1, MAX_MEMBER_COUNT) each group's lowest point indices: an unbiased sample


@inlined
def compute_mean_vector(sums: Array, first_column: int) -> Vector:
    """Return the mean of three columns from `first_column`, for `sums`, a row of a group or of a pair."""
    total = (sums[first_column], sums[first_column + 1], sums[first_column + 2])
    return scale_vector(total, 1.0 / max(sums[COUNT], 1.0))


@inlined
def compute_mean_matrix(sums: Array, first_column: int) -> SymmetricMatrix:
    """Return the mean of six columns from `first_column`, for `sums`, a row of a group or of a pair."""
    return compute_mean_vector(sums, first_column) + compute_mean_vector(sums, first_column + 3)


@inlined
def write_union_sums(statistics: SegmentStatistics, a: int, b: int, sums: Array) -> None:
    """Write `sums` (GROUP_COLUMN_COUNT,) for the union of groups `a` and `b`."""
    for k in range(GROUP_COLUMN_COUNT):
        sums[k] = statistics.groups[a, k] + statistics.groups[b, k]
    sums[PERIMETER] -= 2.0 * statistics.pairs[a, b, COUNT]


@inlined
def write_union_members(statistics: SegmentStatistics, a: int, b: int, members: Array) -> int:
    """Write the lowest point indices of groups `a` and `b` to `members` (MAX_MEMBER_COUNT,), ascending.

    Return their count. `a` may equal `b`. The points are in random order, so these are an unbiased sample.
    """
    size_a = min(int(statistics.groups[a, COUNT]), MAX_MEMBER_COUNT)
    size_b = min(int(statistics.groups[b, COUNT]), MAX_MEMBER_COUNT) if b != a else 0
    member_count = min(size_a + size_b, MAX_MEMBER_COUNT)
    i = 0
    j = 0
    for k in range(member_count):
        member_a = int(statistics.members[a, i]) if i < size_a else _PAST_LAST_INDEX
        member_b = int(statistics.members[b, j]) if j < size_b else _PAST_LAST_INDEX
        members[k] = min(member_a, member_b)
        i += member_a < member_b
        j += member_a > member_b
    return member_count


@inlined
def merge_statistics(statistics: SegmentStatistics, a: int, b: int, union: int, is_root: Array) -> None:
    """Write the rows of node `union`, the parent of `a` and `b`.

    Its pairs are written with `a`, `b` and the nodes in `is_root` (2 K - 1,), which include `union` itself.
    """
    groups, pairs, gaps, members = statistics
    write_union_sums(statistics, a, b, groups[union])
    write_union_members(statistics, a, b, members[union])
    for other in range(union + 1):
        if is_root[other] or other in (a, b):
            gap = min(gaps[a, other], gaps[b, other])
            gaps[union, other] = gap
            gaps[other, union] = gap
            for k in range(PAIR_COLUMN_COUNT):
                total = pairs[a, other, k] + pairs[b, other, k]
                pairs[union, other, k] = total
                pairs[other, union, k] = total

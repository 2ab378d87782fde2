"""Measurements of the space inside a shape: its thickness, and which segments enclose it between them."""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.grouping.segment_statistics import (
    COUNT,
    INNER_CONTACT_COUNT,
    PROBE_COUNT,
    SegmentStatistics,
)
from bhg3d_ros.core.numerics.fast_math import exp, log
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, dot, get_column, get_row, set_column, subtract
from bhg3d_ros.core.numerics.simd import PADDED_BATCH_SIZE, allocate_stack_array

_BALL_SAMPLE_COUNT = 512  # the samples that a ball must not contain; a power of two
_INDEX_MASK = _BALL_SAMPLE_COUNT - 1
_CURVATURE_OFFSET = 2.0  # added to 1 / radius, which limits a ball's radius to 0.5
# These two allow for noise in the points and normals.
_HEIGHT_TOLERANCE = 0.004
_SQUARED_DISTANCE_OFFSET = 1e-4

_PROBES_PER_SEGMENT = 8
# Bounds on the signed square of the sine of a chord's angle above the tangent planes at its ends.
_MAX_CONVEX_SQUARED_SINE = 0.02
_MIN_CONCAVE_SQUARED_SINE = 0.25

# Rows of a probe table, which has one column per segment.
_POSITION_ROW = 0
_NORMAL_ROW = 3
_RADIUS_ROW = 6  # of the inner ball
_WEIGHT_ROW = 7  # 1, or 0 if the segment has too few points for this probe
_PROBE_ROW_COUNT = 8

# Rows of a comparison table. The counts are in the order of the columns from PROBE_COUNT on.
_TOTAL_ROW = 0
_CONVEX_ROW = 1
_CONCAVE_ROW = 2
_OVERLAP_ROW = 3
_COUNTER_COUNT = 4
_SQUARED_GAP_ROW = 4
_COMPARISON_ROW_COUNT = 5


@routine
def compute_empty_balls(points: Array, normals: Array) -> tuple[Array, Array]:
    """Return the log radii (M, 2) of the largest empty balls that touch each point from inside and outside.

    Also return the index (M, 2) of the other point that each ball touches, or -1 if it touches none.
    `points` and outward `normals` are (M, 3), on the unit-area surface and in random order.
    """
    sample_count = min(len(points), _BALL_SAMPLE_COUNT)
    samples = allocate_stack_array(np.float32, 3, _BALL_SAMPLE_COUNT)
    for j in range(_BALL_SAMPLE_COUNT):
        set_column(samples, 0, j, get_row(points, min(j, sample_count - 1)))
    tolerance = np.float32(_HEIGHT_TOLERANCE)
    squared_offset = np.float32(_SQUARED_DISTANCE_OFFSET)
    curvature_mask = np.int32(~_INDEX_MASK)
    radii = np.empty((len(points), 2))  # holds curvatures until the last loop
    contacts = np.empty((len(points), 2), np.int32)
    for i in range(len(points)):
        x = np.float32(points[i, 0])
        y = np.float32(points[i, 1])
        z = np.float32(points[i, 2])
        normal_x = np.float32(normals[i, 0])
        normal_y = np.float32(normals[i, 1])
        normal_z = np.float32(normals[i, 2])
        # The maximum curvatures, as bits: positive floats sort as their bits do, whose maximum is vectorised.
        # The lowest bits are replaced by the index of the sample.
        inner_bits = np.int32(0)
        outer_bits = np.int32(0)
        for j in range(_BALL_SAMPLE_COUNT):
            dx = samples[0, j] - x
            dy = samples[1, j] - y
            dz = samples[2, j] - z
            height = dx * normal_x + dy * normal_y + dz * normal_z
            scale = np.float32(2.0) / (dx * dx + dy * dy + dz * dz + squared_offset)
            inner_key = np.float32((-height - tolerance) * scale).view(np.int32)
            outer_key = np.float32((height - tolerance) * scale).view(np.int32)
            inner_bits = max(inner_bits, np.int32(inner_key & curvature_mask | j))
            outer_bits = max(outer_bits, np.int32(outer_key & curvature_mask | j))
        for side, bits in enumerate((inner_bits, outer_bits)):
            radii[i, side] = np.int32(bits & curvature_mask).view(np.float32)
            contacts[i, side] = min(int(bits & _INDEX_MASK), sample_count - 1) if bits > _INDEX_MASK else -1
    values = radii.reshape(-1)
    for i in range(len(values)):
        values[i] = -log(values[i] + _CURVATURE_OFFSET)
    return radii, contacts


@inlined
def accumulate_ball_contacts(contacts: Array, segments: Array, pairs: Array) -> None:
    """Count the `contacts` (M, 2) of `compute_empty_balls` in `pairs`, by the points' `segments` (M,)."""
    for i in range(len(contacts)):
        for side in range(2):
            if contacts[i, side] >= 0:
                other_segment = segments[contacts[i, side]]
                pairs[segments[i], other_segment, INNER_CONTACT_COUNT + side] += 1.0
                pairs[other_segment, segments[i], INNER_CONTACT_COUNT + side] += 1.0


@routine
def accumulate_probes(
    points: Array, normals: Array, log_radii: Array, segment_count: int, statistics: SegmentStatistics
) -> None:
    """Write the probe columns and the gaps of every pair of segments into `statistics`.

    A probe is one of a segment's first few points. Two probes indicate whether the space between them is
    inside the shape.

    Args:
        points: (M, 3) on the unit-area surface.
        normals: (M, 3) outward unit normals.
        log_radii: (M, 2) from `compute_empty_balls`.
        segment_count: K.
        statistics: The output. The segments' COUNT column and `members` must be filled already.
    """
    groups, pairs, gaps, members = statistics
    probes = np.empty((_PROBES_PER_SEGMENT, _PROBE_ROW_COUNT, segment_count))
    for a in range(segment_count):
        for k in range(_PROBES_PER_SEGMENT):
            i = members[a, k if k < groups[a, COUNT] else 0]
            set_column(probes[k], _POSITION_ROW, a, get_row(points, i))
            set_column(probes[k], _NORMAL_ROW, a, get_row(normals, i))
            probes[k, _RADIUS_ROW, a] = exp(log_radii[i, 0])
            probes[k, _WEIGHT_ROW, a] = k < groups[a, COUNT]

    assert segment_count <= PADDED_BATCH_SIZE
    sums = allocate_stack_array(np.float64, _COMPARISON_ROW_COUNT, PADDED_BATCH_SIZE)
    for a in range(segment_count):
        for b in range(segment_count):
            for k in range(_COUNTER_COUNT):
                sums[k, b] = 0.0
            sums[_SQUARED_GAP_ROW, b] = math.inf
        for table in probes[: min(int(groups[a, COUNT]), _PROBES_PER_SEGMENT)]:
            point = get_column(table, _POSITION_ROW, a)
            normal = get_column(table, _NORMAL_ROW, a)
            for other_table in probes:
                _compare_probes(point, normal, table[_RADIUS_ROW, a], other_table, a + 1, sums)
        for b in range(a + 1):
            for k in range(_COUNTER_COUNT):
                scaled_count = groups[a, COUNT] * groups[b, COUNT] * sums[k, b] / sums[_TOTAL_ROW, b]
                pairs[a, b, PROBE_COUNT + k] = scaled_count
                pairs[b, a, PROBE_COUNT + k] = scaled_count
            gap = min(gaps[a, b], math.sqrt(sums[_SQUARED_GAP_ROW, b]))
            gaps[a, b] = gap
            gaps[b, a] = gap


@inlined
def _compare_probes(
    point: Vector, normal: Vector, radius: float, table: Array, segment_count: int, sums: Array
) -> None:
    """Compare one probe with the first `segment_count` columns of `table`, and update those of `sums`."""
    for b in range(segment_count):
        chord = subtract(get_column(table, _POSITION_ROW, b), point)
        other_normal = get_column(table, _NORMAL_ROW, b)
        other_radius = table[_RADIUS_ROW, b]
        weight = table[_WEIGHT_ROW, b]
        squared_length = dot(chord, chord)
        height = max(dot(chord, normal), -dot(chord, other_normal))  # above the other end's tangent plane
        ball_offset = add_scaled(add_scaled(chord, normal, radius), other_normal, -other_radius)
        radius_sum = radius + other_radius
        signed_square = height * abs(height)
        sums[_TOTAL_ROW, b] += weight
        sums[_CONVEX_ROW, b] += weight if signed_square <= _MAX_CONVEX_SQUARED_SINE * squared_length else 0.0
        sums[_CONCAVE_ROW, b] += weight if signed_square > _MIN_CONCAVE_SQUARED_SINE * squared_length else 0.0
        sums[_OVERLAP_ROW, b] += weight if dot(ball_offset, ball_offset) < radius_sum * radius_sum else 0.0
        sums[_SQUARED_GAP_ROW, b] = min(sums[_SQUARED_GAP_ROW, b], squared_length)

"""The features of a candidate merge of two groups of segments: the input of the merge networks.

They do not depend on the input's unit or frame. Lengths are those of the surface scaled to unit area.
"Small" and "large" are the groups with fewer and with more points.
"""

import math
from itertools import chain
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.tube import Tube, compute_tube_area
from bhg3d_ros.core.grouping import segment_statistics as column
from bhg3d_ros.core.grouping.segment_statistics import (
    GROUP_COLUMN_COUNT,
    SegmentStatistics,
    compute_mean_matrix,
    compute_mean_vector,
    write_union_sums,
)
from bhg3d_ros.core.numerics.fast_math import log
from bhg3d_ros.core.numerics.feature_schema import (
    build_schema,
    find_group_offset,
    prefix_names,
    write_features,
)
from bhg3d_ros.core.numerics.jit import inlined
from bhg3d_ros.core.numerics.linear_algebra import (
    add_outer_product,
    add_scaled,
    compute_eigenvalues,
    compute_principal_axes,
    dot,
    get_row,
    norm,
    normalise_vector,
    subtract,
)
from bhg3d_ros.core.numerics.simd import allocate_stack_array


class GroupFeatures(NamedTuple):
    """One group. An extent is a standard deviation of position along a principal axis.

    A point's inner and outer balls are the largest empty ones that touch it from inside and from outside.
    """

    log_area_fraction: float
    log_minor_to_middle_extent: float
    log_middle_to_major_extent: float
    log_major_extent_to_root_area: float
    mean_normal_length: float
    minor_normal_rms: float
    middle_normal_rms: float
    mean_log_inner_radius: float
    std_log_inner_radius: float
    mean_log_outer_radius: float
    volume_to_middle_extent: float  # mean (point - centroid) . normal, which is 3 volume / area if closed
    root_mean_concavity: float
    relative_geodesic_distance: float  # to the rest of the surface; high on limbs
    root_open_edge_fraction: float
    root_relative_perimeter: float
    convex_probe_fraction: float  # pairs of probe points that lie behind each other's tangent planes
    overlapping_probe_fraction: float  # pairs of probe points whose inner balls overlap


class BoundaryFeatures(NamedTuple):
    """The graph edges between the two groups. All are zero if there is no edge."""

    exists: float
    mean_edge_weight: float
    root_mean_concavity: float
    root_mean_convexity: float
    crease_fraction: float
    root_mean_normal_change: float
    log_mean_edge_length: float  # in sample spacings
    mean_log_inner_radius_step: float
    mean_edge_ray_cosine: float
    log_inner_radius_to_small: float
    log_inner_radius_to_large: float
    mean_log_outer_radius: float
    root_relative_length: float
    small_perimeter_fraction: float
    large_perimeter_fraction: float
    mean_normal_length: float
    log_minor_to_major_extent: float
    log_middle_to_major_extent: float
    log_major_to_small_middle_extent: float


class RelationFeatures(NamedTuple):
    """The groups' relative pose. The offset is the direction from the small centroid to the large one."""

    convex_probe_fraction: float
    concave_probe_fraction: float
    root_overlapping_probe_fraction: float
    root_gap: float
    tube_chord_alignment: float  # An alignment is an absolute cosine.
    major_axis_alignment: float
    minor_axis_alignment: float
    small_major_axis_offset_alignment: float
    large_major_axis_offset_alignment: float
    mean_normal_product: float
    small_normal_along_offset: float
    small_camera_cosine: float
    large_camera_cosine: float
    has_viewpoint: float
    has_support: float
    small_log_height: float
    large_log_height: float
    small_normal_up: float
    small_inverse_point_count: float
    # Contacts of balls with the other group and with the small group itself, per point of the small group.
    root_inner_contacts: float
    root_outer_contacts: float
    small_root_inner_contacts: float
    small_root_outer_contacts: float
    small_outward_flux: float  # mean (point - large centroid) . normal; negative inside a vessel
    angular_size: float  # from the camera, which determines the noise; 0 without a viewpoint
    small_range_offset: float  # behind the large group, as flying pixels are


class TubeFeatures(NamedTuple):
    """The tube fitted to one group."""

    log_radius: float
    log_sigma_to_radius: float
    log_length_to_radius: float
    log_area_to_observed_area: float
    log_normal_disagreement: float
    log_total_curvature: float
    relative_taper: float
    inward_normal_fraction: float


_SMALL_NAMES = prefix_names("small", GroupFeatures._fields)
_UNION_NAMES = prefix_names("union", GroupFeatures._fields)
_BOUNDARY_NAMES = prefix_names("boundary", BoundaryFeatures._fields)
_RELATION_NAMES = prefix_names("relation", RelationFeatures._fields)
# Each tube feature has consecutive columns, one per tube.
_TUBES = ("small_tube", "large_tube", "union_tube")
_TUBE_NAMES = tuple(chain(*zip(*(prefix_names(tube, TubeFeatures._fields) for tube in _TUBES), strict=True)))

MERGE_FEATURE_NAMES = build_schema(
    _SMALL_NAMES, _UNION_NAMES, _BOUNDARY_NAMES, _RELATION_NAMES, _TUBE_NAMES, ["uncorrected_log_odds"]
)
MERGE_FEATURE_COUNT = len(MERGE_FEATURE_NAMES)
LOG_ODDS_COLUMN = MERGE_FEATURE_NAMES.index("uncorrected_log_odds")  # Eq. 4; written by the caller
_SMALL_OFFSET = find_group_offset(MERGE_FEATURE_NAMES, _SMALL_NAMES)
_UNION_OFFSET = find_group_offset(MERGE_FEATURE_NAMES, _UNION_NAMES)
_BOUNDARY_OFFSET = find_group_offset(MERGE_FEATURE_NAMES, _BOUNDARY_NAMES)
_RELATION_OFFSET = find_group_offset(MERGE_FEATURE_NAMES, _RELATION_NAMES)
_TUBE_OFFSET = find_group_offset(MERGE_FEATURE_NAMES, _TUBE_NAMES)
_SMALL_TUBE_OFFSET = _TUBE_OFFSET + _TUBES.index("small_tube")
_LARGE_TUBE_OFFSET = _TUBE_OFFSET + _TUBES.index("large_tube")
_UNION_TUBE_OFFSET = _TUBE_OFFSET + _TUBES.index("union_tube")
_TUBE_STRIDE = len(_TUBES)
_TUBE_FEATURE_COUNT = len(TubeFeatures._fields)

# The columns of a fit summary.
FIT_LOG_EVIDENCE = 0  # log evidence, Eq. 3
FIT_AREA = 1
_CHORD = 2  # three columns: the unit vector from the axis's start to its end
_FIT_FEATURES = 5  # TubeFeatures
FIT_COLUMN_COUNT = _FIT_FEATURES + _TUBE_FEATURE_COUNT


@inlined
def _compute_log_extent(variance: float) -> float:
    """Return the log of the standard deviation, regularised so that it is finite for `variance` 0."""
    return 0.5 * log(max(variance, 0.0) + 1e-5)


@inlined
def _compute_extents(sums: Array) -> tuple[Vector, Vector, Vector]:
    """Return the log extents in ascending order, the minor axis and the major axis of a row of sums."""
    covariance = add_outer_product(
        compute_mean_matrix(sums, column.POSITION_MOMENTS), compute_mean_vector(sums, column.POSITION), -1.0
    )
    (minor, middle, major), minor_axis, major_axis = compute_principal_axes(covariance)
    log_extents = (_compute_log_extent(minor), _compute_log_extent(middle), _compute_log_extent(major))
    return log_extents, minor_axis, major_axis


@inlined
def summarise_fit(tube: Tube, area_fraction: float, summary: Array) -> None:
    """Write `summary` (FIT_COLUMN_COUNT,) for a `tube` that was fitted to `area_fraction` of the surface."""
    radius = max(tube.intercept + 0.5 * tube.slope, 0.0) + 0.002
    summary[FIT_LOG_EVIDENCE] = tube.log_evidence
    summary[FIT_AREA] = compute_tube_area(tube)
    chord = normalise_vector(subtract(get_row(tube.control, len(tube.control) - 1), get_row(tube.control, 0)))
    write_features(summary, _CHORD, chord)
    features = TubeFeatures(
        log_radius=log(radius),
        log_sigma_to_radius=log(tube.sigma / radius),
        log_length_to_radius=log(tube.length / radius + 0.1),
        log_area_to_observed_area=log(compute_tube_area(tube) / area_fraction),
        log_normal_disagreement=log(1.01 - tube.normal_agreement),
        log_total_curvature=log(tube.turning + 0.3),
        relative_taper=min(abs(tube.slope) / radius, 2.0),
        inward_normal_fraction=tube.inward_fraction,
    )
    write_features(summary, _FIT_FEATURES, features)


@inlined
def _compute_group_features(sums: Array, probe_counts: Vector, total_point_count: float) -> GroupFeatures:
    """Describe a group from its `sums` (GROUP_COLUMN_COUNT,) and its result of `_get_probe_counts`."""
    point_count = sums[column.COUNT]
    log_minor, log_middle, log_major = _compute_extents(sums)[0]
    mean_normal = compute_mean_vector(sums, column.NORMAL)
    normal_moments = compute_mean_matrix(sums, column.NORMAL_MOMENTS)
    minor_normal_moment, middle_normal_moment, _ = compute_eigenvalues(normal_moments)
    inner_mean = sums[column.LOG_INNER_RADIUS] / point_count
    inner_variance = sums[column.LOG_INNER_RADIUS_SQUARED] / point_count - inner_mean * inner_mean
    volume = sums[column.FLUX] / point_count - dot(compute_mean_vector(sums, column.POSITION), mean_normal)
    probe_count, convex_count, overlapping_count = probe_counts
    return GroupFeatures(
        log_area_fraction=log(point_count / total_point_count),
        log_minor_to_middle_extent=log_minor - log_middle,
        log_middle_to_major_extent=log_middle - log_major,
        log_major_extent_to_root_area=log_major - 0.5 * log(point_count / total_point_count),
        mean_normal_length=norm(mean_normal),
        minor_normal_rms=math.sqrt(max(minor_normal_moment, 0.0)),
        middle_normal_rms=math.sqrt(max(middle_normal_moment, 0.0)),
        mean_log_inner_radius=inner_mean,
        std_log_inner_radius=math.sqrt(max(inner_variance, 0.0)),
        mean_log_outer_radius=sums[column.LOG_OUTER_RADIUS] / point_count,
        volume_to_middle_extent=volume / math.exp(log_middle),
        root_mean_concavity=math.sqrt(sums[column.CONCAVITY] / point_count),
        relative_geodesic_distance=sums[column.GEODESIC_DISTANCE] / point_count,
        root_open_edge_fraction=math.sqrt(sums[column.OPEN_EDGE_COUNT] / point_count),
        root_relative_perimeter=math.sqrt(max(sums[column.PERIMETER], 0.0) / math.sqrt(point_count)),
        convex_probe_fraction=convex_count / probe_count,
        overlapping_probe_fraction=overlapping_count / probe_count,
    )


@inlined
def _compute_boundary_features(edges: Array, small: Array, large: Array) -> BoundaryFeatures:
    """Describe a non-empty boundary from its sums `edges` (PAIR_COLUMN_COUNT,) and the two groups' sums."""
    edge_count = edges[column.COUNT]
    log_minor, log_middle, log_major = _compute_extents(edges)[0]
    inner_mean = edges[column.LOG_INNER_RADIUS] / edge_count
    return BoundaryFeatures(
        exists=1.0,
        mean_edge_weight=edges[column.EDGE_WEIGHT] / edge_count,
        root_mean_concavity=math.sqrt(edges[column.CONCAVITY] / edge_count),
        root_mean_convexity=math.sqrt(edges[column.CONVEXITY] / edge_count),
        crease_fraction=edges[column.CREASE_COUNT] / edge_count,
        root_mean_normal_change=math.sqrt(max(edges[column.NORMAL_CHANGE], 0.0) / edge_count),
        log_mean_edge_length=log(edges[column.EDGE_LENGTH] / edge_count + 0.1),
        mean_log_inner_radius_step=edges[column.LOG_INNER_RADIUS_STEP] / edge_count,
        mean_edge_ray_cosine=edges[column.EDGE_RAY_COSINE] / edge_count,
        log_inner_radius_to_small=inner_mean - small[column.LOG_INNER_RADIUS] / small[column.COUNT],
        log_inner_radius_to_large=inner_mean - large[column.LOG_INNER_RADIUS] / large[column.COUNT],
        mean_log_outer_radius=edges[column.LOG_OUTER_RADIUS] / edge_count,
        root_relative_length=math.sqrt(edge_count / math.sqrt(small[column.COUNT])),
        small_perimeter_fraction=edge_count / small[column.PERIMETER],
        large_perimeter_fraction=edge_count / large[column.PERIMETER],
        mean_normal_length=norm(compute_mean_vector(edges, column.NORMAL)),
        log_minor_to_major_extent=log_minor - log_major,
        log_middle_to_major_extent=log_middle - log_major,
        log_major_to_small_middle_extent=log_major - _compute_extents(small)[0][1],
    )


@inlined
def _compute_relation_features(
    statistics: SegmentStatistics, fits: Array, small_index: int, large_index: int
) -> RelationFeatures:
    """Describe the relative pose of two groups, which index the rows of `statistics` and `fits`."""
    small = statistics.groups[small_index]
    large = statistics.groups[large_index]
    pair = statistics.pairs[small_index, large_index]
    probe_count, convex_count, overlapping_count = _get_probe_counts(pair)
    small_centroid = compute_mean_vector(small, column.POSITION)
    large_centroid = compute_mean_vector(large, column.POSITION)
    offset = normalise_vector(subtract(large_centroid, small_centroid))
    small_normal = compute_mean_vector(small, column.NORMAL)
    large_normal = compute_mean_vector(large, column.NORMAL)
    _, small_minor_axis, small_major_axis = _compute_extents(small)
    _, large_minor_axis, large_major_axis = _compute_extents(large)
    small_chord = (fits[small_index, _CHORD], fits[small_index, _CHORD + 1], fits[small_index, _CHORD + 2])
    large_chord = (fits[large_index, _CHORD], fits[large_index, _CHORD + 1], fits[large_index, _CHORD + 2])
    small_pair = statistics.pairs[small_index, small_index]
    small_count = small[column.COUNT]
    large_range = large[column.CAMERA_DISTANCE] / large[column.COUNT]
    return RelationFeatures(
        convex_probe_fraction=convex_count / probe_count,
        concave_probe_fraction=pair[column.CONCAVE_PROBE_COUNT] / probe_count,
        root_overlapping_probe_fraction=math.sqrt(overlapping_count / probe_count),
        root_gap=math.sqrt(min(statistics.gaps[small_index, large_index], 1.0)),
        tube_chord_alignment=abs(dot(small_chord, large_chord)),
        major_axis_alignment=abs(dot(small_major_axis, large_major_axis)),
        minor_axis_alignment=abs(dot(small_minor_axis, large_minor_axis)),
        small_major_axis_offset_alignment=abs(dot(small_major_axis, offset)),
        large_major_axis_offset_alignment=abs(dot(large_major_axis, offset)),
        mean_normal_product=dot(small_normal, large_normal),
        small_normal_along_offset=dot(small_normal, offset),
        small_camera_cosine=small[column.CAMERA_COSINE] / small[column.COUNT],
        large_camera_cosine=large[column.CAMERA_COSINE] / large[column.COUNT],
        has_viewpoint=1.0 * (large[column.CAMERA_COSINE] > 0.0),
        has_support=1.0 * (large[column.HEIGHT] != 0.0),
        small_log_height=log(max(small[column.HEIGHT] / small[column.COUNT], 0.0) + 0.02),
        large_log_height=log(max(large[column.HEIGHT] / large[column.COUNT], 0.0) + 0.02),
        small_normal_up=small[column.NORMAL_UP] / small[column.COUNT],
        small_inverse_point_count=min(20.0 / small[column.COUNT], 2.0),
        root_inner_contacts=math.sqrt(pair[column.INNER_CONTACT_COUNT] / small_count),
        root_outer_contacts=math.sqrt(pair[column.OUTER_CONTACT_COUNT] / small_count),
        small_root_inner_contacts=math.sqrt(small_pair[column.INNER_CONTACT_COUNT] / small_count),
        small_root_outer_contacts=math.sqrt(small_pair[column.OUTER_CONTACT_COUNT] / small_count),
        small_outward_flux=small[column.FLUX] / small_count - dot(large_centroid, small_normal),
        angular_size=(large_range > 0.0) / (large_range + 1.0),
        small_range_offset=small[column.CAMERA_DISTANCE] / small_count - large_range,
    )


@inlined
def _get_probe_counts(pair: Array) -> Vector:
    """Return the counts of all, of convex and of overlapping probe pairs in `pair` (PAIR_COLUMN_COUNT,)."""
    return pair[column.PROBE_COUNT], pair[column.CONVEX_PROBE_COUNT], pair[column.OVERLAPPING_PROBE_COUNT]


@inlined
def write_merge_features(
    statistics: SegmentStatistics,
    fits: Array,
    union_fit: Array,
    first_index: int,
    second_index: int,
    total_point_count: float,
    features: Array,
) -> None:
    """Write the features of merging two groups, except LOG_ODDS_COLUMN.

    Args:
        statistics: The sums of every group and pair.
        fits: (2 K - 1, FIT_COLUMN_COUNT) each group's result of `summarise_fit`.
        union_fit: (FIT_COLUMN_COUNT,) the same for the union.
        first_index: One group's row. The order of the two matters only if their point counts are equal.
        second_index: The other group's row.
        total_point_count: The number of points of the whole surface.
        features: (MERGE_FEATURE_COUNT,) the output, which must be zero on entry.
    """
    is_first_larger = (
        statistics.groups[first_index, column.COUNT] > statistics.groups[second_index, column.COUNT]
    )
    small_index = second_index if is_first_larger else first_index
    large_index = first_index if is_first_larger else second_index
    small = statistics.groups[small_index]
    large = statistics.groups[large_index]
    pair = statistics.pairs[small_index, large_index]
    union = allocate_stack_array(np.float64, 1, GROUP_COLUMN_COUNT)[0]
    write_union_sums(statistics, small_index, large_index, union)
    small_probes = _get_probe_counts(statistics.pairs[small_index, small_index])
    large_probes = _get_probe_counts(statistics.pairs[large_index, large_index])
    union_probes = add_scaled(add_scaled(small_probes, large_probes, 1.0), _get_probe_counts(pair), 2.0)

    write_features(features, _SMALL_OFFSET, _compute_group_features(small, small_probes, total_point_count))
    write_features(features, _UNION_OFFSET, _compute_group_features(union, union_probes, total_point_count))
    if pair[column.COUNT] != 0.0:
        write_features(features, _BOUNDARY_OFFSET, _compute_boundary_features(pair, small, large))
    relation = _compute_relation_features(statistics, fits, small_index, large_index)
    write_features(features, _RELATION_OFFSET, relation)
    for k in range(_TUBE_FEATURE_COUNT):
        features[_SMALL_TUBE_OFFSET + _TUBE_STRIDE * k] = fits[small_index, _FIT_FEATURES + k]
        features[_LARGE_TUBE_OFFSET + _TUBE_STRIDE * k] = fits[large_index, _FIT_FEATURES + k]
        features[_UNION_TUBE_OFFSET + _TUBE_STRIDE * k] = union_fit[_FIT_FEATURES + k]

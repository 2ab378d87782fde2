"""The candidate pairs among groups of fragments, and the features by which a network scores them."""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.feature_schema import (
    build_schema,
    find_group_offset,
    prefix_names,
    write_features,
)
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import compute_eigenvalues, norm, subtract
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.scene.segmentation import group_statistics as column
from bhg3d_ros.scene.segmentation.group_graph import GroupGraph, find_nearest_centroids
from bhg3d_ros.scene.segmentation.group_statistics import (
    compute_covariance,
    get_centroid,
    get_detection,
    get_mean,
    measure_embedding_distance,
)
from bhg3d_ros.scene.segmentation.network_layout import DESCRIPTOR_SIZE, EMBEDDING_SIZE
from bhg3d_ros.scene.segmentation.pair_geometry import (
    GeometryFeatures,
    SegmentFeatures,
    describe_geometry,
    describe_segment,
)

_NO_BORDER_LOG_ODDS = -6.0
_FRAGMENT_WIDTH = 5.0  # cell widths by which the centroids of two touching fragments are apart
_MAX_SEPARATE_DISTANCE = 3.0  # between the mean embeddings of a pair without a border, in radii


class _GroupFeatures(NamedTuple):
    """Of one group, or of a union. Lengths are in cell widths."""

    log_count: float
    object_log_odds: float
    log_radius: float
    log_embedding_spread: float  # in radii
    log_length: float
    log_width: float
    log_thickness: float
    height: float
    low_fraction: float


class _RelationFeatures(NamedTuple):
    """Of a pair. Lengths are in cell widths."""

    log_embedding_distance: float  # in radii of the union, like the next
    log_centre_vote_distance: float
    has_border: float
    log_link_count: float
    link_log_odds: float
    contact_fraction: float  # of the border
    log_contact_count: float
    log_border_ratio: float  # its length over the smaller group's side
    log_gap: float
    log_distance: float
    range_difference: float
    log_cell_width: float  # in metres


class _NeighbourhoodFeatures(NamedTuple):
    """Of the other groups around a pair."""

    log_cluster_ratio: float  # the cells of all groups that are connected to the pair, over those of the pair
    log_cluster_group_count: float
    log_large_neighbour_count: float
    log_small_neighbour_count: float
    border_fraction: float  # of the smaller group's borders with all groups
    best_other_log_odds: float  # among those borders


PAIR_FEATURE_NAMES = build_schema(
    *(prefix_names(prefix, _GroupFeatures._fields) for prefix in ("large", "small", "union")),
    _RelationFeatures._fields,
    _NeighbourhoodFeatures._fields,
    GeometryFeatures._fields,
    *(prefix_names(prefix, SegmentFeatures._fields) for prefix in ("gap", "link")),
    *(
        prefix_names(f"{prefix}_descriptor", map(str, range(DESCRIPTOR_SIZE)))
        for prefix in ("large", "small")
    ),
)
_GROUP_FEATURE_COUNT = len(_GroupFeatures._fields)
_NEIGHBOURHOOD_OFFSET = find_group_offset(PAIR_FEATURE_NAMES, _NeighbourhoodFeatures._fields)
_GEOMETRY_OFFSET = find_group_offset(PAIR_FEATURE_NAMES, GeometryFeatures._fields)
_GAP_OFFSET = PAIR_FEATURE_NAMES.index("gap_free_fraction")
_LINK_OFFSET = PAIR_FEATURE_NAMES.index("link_free_fraction")
_DESCRIPTOR_OFFSET = PAIR_FEATURE_NAMES.index("large_descriptor_0")
_FEATURE_COUNT = len(PAIR_FEATURE_NAMES)


@kernel
def describe_pairs(
    graph: GroupGraph, statistics: Array, range_image: RangeImage, max_gap: float
) -> tuple[Array, Array]:
    """Return the candidate pairs (P, 2) of roots, the larger group first, and their features (P, C).

    A candidate has a border, or is within `max_gap` metres and has near embeddings or one detection.
    One detection also bridges a longer gap that is not seen to be empty.
    """
    roots = graph.roots
    pairs = np.empty((len(roots) ** 2 // 2, 2), np.int64)
    count = 0
    for i in range(len(roots)):
        max_distance = _MAX_SEPARATE_DISTANCE * math.exp(get_mean(statistics, roots[i], column.LOG_RADIUS))
        for j in range(i + 1, len(roots)):
            pairs[count, 0] = i
            pairs[count, 1] = j
            is_one_detection = get_detection(statistics, roots[i]) == get_detection(statistics, roots[j]) > 0
            if graph.link_counts[i, j] > 0:
                count += 1
            elif (
                is_one_detection
                or measure_embedding_distance(statistics, roots[i], roots[j], EMBEDDING_SIZE) <= max_distance
            ):
                start, end = find_nearest_centroids(graph, i, j)
                cell_width = range_image.cell_angle * norm(start)
                count += norm(subtract(end, start)) - _FRAGMENT_WIDTH * cell_width <= max_gap or (
                    is_one_detection
                    and describe_segment(range_image, start, end, cell_width).free_fraction < 0.5
                )
    features = np.empty((count, _FEATURE_COUNT), np.float32)
    for index in range(count):
        _describe_pair(graph, statistics, pairs[index, 0], pairs[index, 1], range_image, features[index])
        for member in range(2):
            pairs[index, member] = roots[pairs[index, member]]
    return pairs[:count], features


@routine
def _describe_pair(
    graph: GroupGraph, statistics: Array, i: int, j: int, range_image: RangeImage, features: Array
) -> None:
    """Write the `features` (C,) of the groups `i` and `j` of `graph`."""
    large = graph.roots[i]
    small = graph.roots[j]
    union = np.empty((1, column.COLUMN_COUNT))
    for index in range(column.COLUMN_COUNT):
        union[0, index] = statistics[large, index] + statistics[small, index]
    link_count = graph.link_counts[i, j]
    gap_start, gap_end = find_nearest_centroids(graph, i, j)
    radius = math.exp(get_mean(union, 0, column.LOG_RADIUS))
    distance = measure_embedding_distance(statistics, large, small, EMBEDDING_SIZE)
    centre_vote_distance = measure_embedding_distance(statistics, large, small, 2)
    large_centroid = get_centroid(statistics, large)
    small_centroid = get_centroid(statistics, small)
    cell_width = range_image.cell_angle * norm(large_centroid)
    relation = _RelationFeatures(
        log_embedding_distance=math.log(distance / radius + 0.02),
        log_centre_vote_distance=math.log(centre_vote_distance / radius + 0.02),
        has_border=1.0 * (link_count > 0),
        log_link_count=math.log(link_count + 1),
        link_log_odds=graph.log_odds_sums[i, j] / max(link_count, 1.0),
        contact_fraction=graph.contact_counts[i, j] / max(link_count, 1.0),
        log_contact_count=math.log(graph.contact_counts[i, j] + 1),
        log_border_ratio=math.log(link_count / math.sqrt(statistics[small, column.COUNT]) + 0.05),
        log_gap=math.log(norm(subtract(gap_end, gap_start)) / cell_width + 1),
        log_distance=math.log(norm(subtract(large_centroid, small_centroid)) / cell_width + 1),
        range_difference=math.asinh((norm(small_centroid) - norm(large_centroid)) / (5 * cell_width)),
        log_cell_width=math.log(cell_width),
    )
    write_features(features, 0, _describe_group(statistics, large, cell_width))
    write_features(features, _GROUP_FEATURE_COUNT, _describe_group(statistics, small, cell_width))
    write_features(features, 2 * _GROUP_FEATURE_COUNT, _describe_group(union, 0, cell_width))
    write_features(features, 3 * _GROUP_FEATURE_COUNT, relation)
    write_features(
        features, _NEIGHBOURHOOD_OFFSET, _describe_neighbourhood(graph, i, j, union[0, column.COUNT])
    )
    write_features(features, _GEOMETRY_OFFSET, describe_geometry(statistics, large, small, cell_width))
    write_features(features, _GAP_OFFSET, describe_segment(range_image, gap_start, gap_end, cell_width))
    write_features(
        features, _LINK_OFFSET, describe_segment(range_image, large_centroid, small_centroid, cell_width)
    )
    for channel in range(DESCRIPTOR_SIZE):
        index = _DESCRIPTOR_OFFSET + channel
        features[index] = get_mean(statistics, large, column.DESCRIPTOR + channel)
        features[index + DESCRIPTOR_SIZE] = get_mean(statistics, small, column.DESCRIPTOR + channel)


@inlined
def _describe_neighbourhood(graph: GroupGraph, i: int, j: int, cell_count: float) -> _NeighbourhoodFeatures:
    link_counts = graph.link_counts
    sizes = graph.cluster_sizes
    large_cluster = graph.clusters[i]
    small_cluster = graph.clusters[j]
    is_split = large_cluster != small_cluster
    large_neighbour_count = 0
    small_neighbour_count = 0
    small_link_count = 0.0
    best_other_log_odds = _NO_BORDER_LOG_ODDS
    for other in range(len(link_counts)):
        large_neighbour_count += link_counts[i, other] > 0
        small_neighbour_count += link_counts[j, other] > 0
        small_link_count += link_counts[j, other]
        if other != i and link_counts[j, other] > 0:
            best_other_log_odds = max(
                best_other_log_odds, graph.log_odds_sums[j, other] / link_counts[j, other]
            )
    return _NeighbourhoodFeatures(
        log_cluster_ratio=math.log(
            (sizes[large_cluster, 0] + is_split * sizes[small_cluster, 0]) / cell_count
        ),
        log_cluster_group_count=math.log(sizes[large_cluster, 1] + is_split * sizes[small_cluster, 1]),
        log_large_neighbour_count=math.log(large_neighbour_count + 1),
        log_small_neighbour_count=math.log(small_neighbour_count + 1),
        border_fraction=link_counts[i, j] / (small_link_count + 1),
        best_other_log_odds=best_other_log_odds,
    )


@routine
def _describe_group(statistics: Array, group: int, cell_width: float) -> _GroupFeatures:
    embedding_variance = get_mean(statistics, group, column.SQUARED_EMBEDDING)
    for channel in range(EMBEDDING_SIZE):
        embedding_variance -= get_mean(statistics, group, column.EMBEDDING + channel) ** 2
    minor, middle, major = compute_eigenvalues(compute_covariance(statistics, group, cell_width))
    log_radius = get_mean(statistics, group, column.LOG_RADIUS)
    return _GroupFeatures(
        log_count=math.log(statistics[group, column.COUNT]),
        object_log_odds=get_mean(statistics, group, column.OBJECT_LOG_ODDS),
        log_radius=log_radius,
        log_embedding_spread=0.5 * math.log(embedding_variance + 1e-3) - log_radius,
        log_length=0.5 * math.log(major / cell_width**2),
        log_width=0.5 * math.log(middle / cell_width**2),
        log_thickness=0.5 * math.log(minor / cell_width**2),
        height=get_mean(statistics, group, column.HEIGHT),
        low_fraction=math.sqrt(get_mean(statistics, group, column.LOW_COUNT)),
    )

"""Fill the `SegmentStatistics` of a surface's segments."""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.plane import Plane, measure_height
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.grouping import segment_statistics as column
from bhg3d_ros.core.grouping.interior_features import (
    accumulate_ball_contacts,
    accumulate_probes,
    compute_empty_balls,
)
from bhg3d_ros.core.grouping.neighbour_graph import Graph, measure_concavity
from bhg3d_ros.core.grouping.segment_adjacency import accumulate_geodesic_distances, find_adjacent_segments
from bhg3d_ros.core.grouping.segment_statistics import (
    GROUP_COLUMN_COUNT,
    MAX_MEMBER_COUNT,
    PAIR_COLUMN_COUNT,
    SegmentStatistics,
    compute_mean_vector,
)
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_outer_product,
    add_scaled,
    dot,
    get_row,
    norm,
    normalise_vector,
    scale_vector,
    subtract,
)

_MIN_CREASE_CONCAVITY = 0.1
# A point's neighbours are on one side only if the mean of the directions to them is longer than this.
_MIN_OPEN_EDGE_IMBALANCE = 0.35


def accumulate_statistics(
    surface: SampledSurface, graph: Graph, sample_segments: Array
) -> tuple[SegmentStatistics, Array]:
    """Return the statistics of the K segments, and their adjacency matrix (K, K), with gaps bridged.

    `graph` is the neighbour graph of `surface`, and `sample_segments` (M,) is each sample's segment.
    """
    segment_count = int(sample_segments.max()) + 1
    node_count = 2 * segment_count - 1
    statistics = SegmentStatistics(
        groups=np.zeros((node_count, GROUP_COLUMN_COUNT)),
        pairs=np.empty((node_count, node_count, PAIR_COLUMN_COUNT)),
        gaps=np.full((node_count, node_count), np.inf),
        members=np.zeros((node_count, MAX_MEMBER_COUNT), np.int32),
    )
    statistics.pairs[:segment_count, :segment_count] = 0.0
    rays = surface.compute_rays()
    adjacent = _fill_statistics(
        surface.points, surface.normals, rays, surface.support, graph, sample_segments, statistics
    )
    return statistics, adjacent


@kernel
def _fill_statistics(
    points: Array,
    normals: Array,
    rays: Array,
    support: Plane,
    graph: Graph,
    segments: Array,
    statistics: SegmentStatistics,
) -> Array:
    """Fill the segments' rows, and return their adjacency. `rays` (M, 3) go from the camera to `points`."""
    groups = statistics.groups
    segment_count = (len(groups) + 1) // 2
    log_radii, contacts = compute_empty_balls(points, normals)
    accumulate_ball_contacts(contacts, segments, statistics.pairs)
    _accumulate_points(points, normals, log_radii, rays, graph, segments, statistics)
    _accumulate_edges(points, normals, log_radii, rays, graph, segments, statistics)
    accumulate_probes(points, normals, log_radii, segment_count, statistics)
    for sums in groups[:segment_count]:
        centroid = compute_mean_vector(sums, column.POSITION)
        sums[column.HEIGHT] = sums[column.COUNT] * measure_height(support, centroid)
        mean_normal = compute_mean_vector(sums, column.NORMAL)
        sums[column.NORMAL_UP] = sums[column.COUNT] * dot(mean_normal, support.direction)
    adjacent = find_adjacent_segments(statistics, segment_count)
    accumulate_geodesic_distances(adjacent, groups)
    return adjacent


@inlined
def _add_sample(
    sums: Array, position: Vector, normal: Vector, log_inner_radius: float, log_outer_radius: float
) -> None:
    """Add a point to a group's `sums`, or an edge's midpoint to a pair's."""
    zero = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    position_moments = add_outer_product(zero, position, 1.0)
    normal_moments = add_outer_product(zero, normal, 1.0)
    sums[column.COUNT] += 1.0
    sums[column.LOG_INNER_RADIUS] += log_inner_radius
    sums[column.LOG_OUTER_RADIUS] += log_outer_radius
    for k in range(3):
        sums[column.POSITION + k] += position[k]
        sums[column.NORMAL + k] += normal[k]
    for k in range(6):
        sums[column.POSITION_MOMENTS + k] += position_moments[k]
        sums[column.NORMAL_MOMENTS + k] += normal_moments[k]


@inlined
def _accumulate_points(
    points: Array,
    normals: Array,
    log_radii: Array,
    rays: Array,
    graph: Graph,
    segments: Array,
    statistics: SegmentStatistics,
) -> None:
    """Add each point to its segment's rows of `statistics.groups` and `statistics.members`."""
    for i in range(len(points)):
        sums = statistics.groups[segments[i]]
        point = get_row(points, i)
        normal = get_row(normals, i)
        if sums[column.COUNT] < MAX_MEMBER_COUNT:
            statistics.members[segments[i], int(sums[column.COUNT])] = i
        _add_sample(sums, point, normal, log_radii[i, 0], log_radii[i, 1])
        sums[column.LOG_INNER_RADIUS_SQUARED] += log_radii[i, 0] * log_radii[i, 0]
        sums[column.FLUX] += dot(point, normal)
        ray = get_row(rays, i)
        sums[column.CAMERA_COSINE] -= dot(ray, normal) / (norm(ray) + 1e-12)
        sums[column.CAMERA_DISTANCE] += norm(ray)

        inverse_degree = 1.0 / (graph.start[i + 1] - graph.start[i])
        mean_direction = (0.0, 0.0, 0.0)
        for edge in range(graph.start[i], graph.start[i + 1]):
            concavity, length = measure_concavity(points, normals, i, graph.target[edge])
            sums[column.EDGE_WEIGHT] += graph.weight[edge]
            sums[column.CONCAVITY] += inverse_degree * max(concavity, 0.0)
            sums[column.CONVEXITY] += inverse_degree * max(-concavity, 0.0)
            offset = subtract(get_row(points, graph.target[edge]), point)
            mean_direction = add_scaled(mean_direction, offset, inverse_degree / length)
        tangential_direction = add_scaled(mean_direction, normal, -dot(mean_direction, normal))
        sums[column.OPEN_EDGE_COUNT] += norm(tangential_direction) > _MIN_OPEN_EDGE_IMBALANCE


@inlined
def _accumulate_edges(
    points: Array,
    normals: Array,
    log_radii: Array,
    rays: Array,
    graph: Graph,
    segments: Array,
    statistics: SegmentStatistics,
) -> None:
    """Add each edge between two segments to their row of `statistics.pairs`, and set their gap to 0."""
    for i in range(len(points)):
        for edge in range(graph.start[i], graph.start[i + 1]):
            j = graph.target[edge]
            if segments[i] == segments[j]:
                continue
            sums = statistics.pairs[segments[i], segments[j]]
            offset = subtract(get_row(points, j), get_row(points, i))
            concavity, length = measure_concavity(points, normals, i, j)
            midpoint = add_scaled(get_row(points, i), offset, 0.5)
            normal = scale_vector(add_scaled(get_row(normals, i), get_row(normals, j), 1.0), 0.5)
            log_inner_radius = 0.5 * (log_radii[i, 0] + log_radii[j, 0])
            log_outer_radius = 0.5 * (log_radii[i, 1] + log_radii[j, 1])
            _add_sample(sums, midpoint, normal, log_inner_radius, log_outer_radius)
            sums[column.EDGE_WEIGHT] += graph.weight[edge]
            sums[column.CONCAVITY] += max(concavity, 0.0)
            sums[column.CONVEXITY] += max(-concavity, 0.0)
            sums[column.CREASE_COUNT] += concavity > _MIN_CREASE_CONCAVITY
            sums[column.NORMAL_CHANGE] += 1.0 - dot(get_row(normals, i), get_row(normals, j))
            sums[column.EDGE_LENGTH] += length * math.sqrt(len(points))
            sums[column.LOG_INNER_RADIUS_STEP] += abs(log_radii[i, 0] - log_radii[j, 0])
            ray = get_row(rays, i)
            sums[column.EDGE_RAY_COSINE] += abs(dot(normalise_vector(offset), ray)) / (norm(ray) + 1e-12)
            statistics.groups[segments[i], column.PERIMETER] += 1.0
            statistics.gaps[segments[i], segments[j]] = 0.0

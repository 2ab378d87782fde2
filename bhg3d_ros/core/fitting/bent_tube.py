"""The fit of a strongly bent tube, whose initial footpoints come from geodesic distances."""

import math

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.fitting.evidence import Priors
from bhg3d_ros.core.fitting.tube import Tube, refine_tube
from bhg3d_ros.core.fitting.tube_least_squares import solve_control_points
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    PACKED_INDEX_COUNT,
    dot,
    get_column,
    get_row,
    norm,
    pack_sort_key,
    set_column,
    subtract,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array

_ITERATION_COUNT = 3


@routine
def fit_bent_tube(
    points: Array, normals: Array, basis: Array, effective_count: float, priors: Priors
) -> Tube:
    """Fit a tube whose axis follows the longest geodesic path over `points`.

    `points` and `normals` are (N, 3), with N at most BATCH_SIZE, and represent `effective_count` points.
    `basis` (V, K) is the polyline basis of the axis.
    """
    buffers = allocate_stack_array(np.float64, 3, PADDED_BATCH_SIZE)
    control_points = np.empty((basis.shape[1], 3))
    start_distances = buffers[0]
    end_distances = buffers[1]
    normal_signs = buffers[2]

    # The farthest point from any point is one end of the path, and the farthest from that is the other.
    start_index = _fill_geodesic_distances(points, 0, end_distances)
    end_index = _fill_geodesic_distances(points, start_index, start_distances)
    _fill_geodesic_distances(points, end_index, end_distances)

    # A footpoint is the difference of the two distances, rescaled to the range from 0 to 1.
    low = math.inf
    high = -math.inf
    for i in range(len(points)):
        low = min(low, start_distances[i] - end_distances[i])
        high = max(high, start_distances[i] - end_distances[i])
    footpoints = start_distances  # Overwritten in place.
    for i in range(len(points)):
        footpoints[i] = (start_distances[i] - end_distances[i] - low) / (high - low + 1e-12)
        normal_signs[i] = 1.0

    solve_control_points(points, normals, footpoints, normal_signs, basis, control_points)
    return refine_tube(
        points, normals, normal_signs, basis, control_points, _ITERATION_COUNT, effective_count, priors
    )


@inlined
def _fill_geodesic_distances(points: Array, source_index: int, distances: Array) -> int:
    """Write each point's path length from `source_index` to `distances` (N,). Return the farthest's index.

    This is Dijkstra's algorithm on the complete graph, with the squared length as an edge's cost. Such paths
    follow the surface, and can still cross gaps.
    """
    point_count = min(len(points), BATCH_SIZE)
    buffers = allocate_stack_array(np.float64, 6, PADDED_BATCH_SIZE)  # Rows 0 to 2 hold the points.
    path_costs = buffers[3]
    predecessors = buffers[4]
    visited_penalties = buffers[5]  # Infinite once a point has been visited, else 0.
    for j in range(point_count):
        set_column(buffers, 0, j, get_row(points, j))
        path_costs[j] = math.inf
        predecessors[j] = source_index
        visited_penalties[j] = 0.0
        distances[j] = 0.0
    path_costs[source_index] = 0.0

    current_index = source_index
    farthest_index = source_index
    for _ in range(point_count):
        current_point = get_row(points, current_index)
        current_cost = path_costs[current_index]
        predecessor = int(predecessors[current_index])
        visited_penalties[current_index] = math.inf
        edge_length = norm(subtract(current_point, get_row(points, predecessor)))
        distances[current_index] = distances[predecessor] + edge_length
        if distances[current_index] > distances[farthest_index]:
            farthest_index = current_index

        min_key = pack_sort_key(math.inf, 0)
        for j in range(point_count):
            edge = subtract(get_column(buffers, 0, j), current_point)
            new_cost = current_cost + dot(edge, edge)
            old_cost = path_costs[j]
            predecessors[j] = current_index if new_cost < old_cost else predecessors[j]
            path_costs[j] = min(old_cost, new_cost)
            min_key = min(min_key, pack_sort_key(path_costs[j] + visited_penalties[j], j))
        current_index = min_key % PACKED_INDEX_COUNT
    return farthest_index

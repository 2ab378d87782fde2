"""The neighbour graph, with the concavity weights of Eq. 1."""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.fast_math import exp
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, norm, subtract

_MIN_EDGE_LENGTH = 0.5  # in sample spacings; a shorter edge is weighted as if it had this length
_MIN_EDGE_WEIGHT = 1e-9


class Graph(NamedTuple):
    """A symmetric graph of N nodes in compressed rows: node i's edges are start[i]:start[i + 1]."""

    start: Array  # (N + 1,) uint32: an unsigned index needs no test for wraparound
    target: Array  # (E,) uint32, the node at each edge's other end
    weight: Array  # (E,)


@inlined
def measure_concavity(points: Array, normals: Array, i: int, j: int) -> tuple[float, float]:
    """Return the concavity and the length of the edge between rows `i` and `j` of (M, 3) `points`.

    The concavity is the cosine between normal and edge, averaged over both ends. It is negative if convex.
    """
    edge = subtract(get_row(points, j), get_row(points, i))
    length = norm(edge) + 1e-12
    return 0.5 * dot(subtract(get_row(normals, i), get_row(normals, j)), edge) / length, length


@kernel
def build_neighbour_graph(
    points: Array, normals: Array, neighbours: Array, concave_alpha: float, convex_alpha: float
) -> Graph:
    """Return the graph that joins each point to its neighbours, weighted by Eq. 1 with 2 sigma = 1.

    Args:
        points: (M, 3) on the unit-area surface.
        normals: (M, 3) outward unit normals.
        neighbours: (M, L) indices of each point's nearest points. Column 0 is the point itself.
        concave_alpha: The alpha of Eq. 1 for a concave edge.
        convex_alpha: The alpha of Eq. 1 for a convex edge.
    """
    start, target = _build_symmetric_edges(neighbours)
    spacing = 1.0 / math.sqrt(len(points))
    weight = np.empty(len(target))  # holds concavities until the last loop
    lengths = np.empty(len(target))
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    for i in range(len(points)):
        for edge in range(start[i], start[i + 1]):
            weight[edge], lengths[edge] = measure_concavity(points, normals, i, target[edge])
    for edge in range(len(target)):
        concavity = weight[edge]
        alpha = concave_alpha if concavity > 0.0 else convex_alpha
        length = max(lengths[edge] / spacing, _MIN_EDGE_LENGTH)
        weight[edge] = exp(-alpha * concavity) / length + _MIN_EDGE_WEIGHT
    return Graph(start, target, weight)


@routine
def _build_symmetric_edges(neighbours: Array) -> tuple[Array, Array]:
    """Return a `Graph`'s `start` and `target`, with each edge of `neighbours` once in both directions."""
    point_count, column_count = neighbours.shape
    is_one_way = np.empty((point_count, column_count), np.bool_)
    start = np.zeros(point_count + 1, np.uint32)
    for i in range(point_count):
        for k in range(1, column_count):
            j = neighbours[i, k]
            is_mutual = False
            for reverse_k in range(1, column_count):
                is_mutual |= neighbours[j, reverse_k] == i
            is_one_way[i, k] = not is_mutual
            start[i] += 1
            start[j] += not is_mutual
    # The cumulative degrees are the ends of the rows. Filling each row backwards turns them into the starts.
    for i in range(point_count):
        start[i + 1] += start[i]
    target = np.empty(start[point_count], np.uint32)
    for i in range(point_count):
        for k in range(1, column_count):
            j = neighbours[i, k]
            start[i] -= 1
            target[start[i]] = j
            if is_one_way[i, k]:
                start[j] -= 1
                target[start[j]] = i
    return start, target

"""The groups that can still be merged, with their borders and their connected components."""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.components import find_root
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, set_row, subtract
from bhg3d_ros.scene.segmentation import group_statistics as column
from bhg3d_ros.scene.segmentation.fragments import Fragments
from bhg3d_ros.scene.segmentation.group_statistics import get_centroid, sort_by_group

MIN_GROUP_CELL_COUNT = 6
"""A smaller group is not in the graph."""
_MAX_GROUP_COUNT = 400  # In a frame with more, the smallest are left out.


class GroupGraph(NamedTuple):
    """G groups of fragments, largest first."""

    roots: Array
    """(G,) the root fragment of each."""
    link_counts: Array
    """(G, G) the pairs of adjacent cells."""
    log_odds_sums: Array
    """(G, G) over those links."""
    contact_counts: Array
    """(G, G) the links whose two cells have about the same range."""
    clusters: Array
    """(G,) the connected component of each, through contacts."""
    cluster_sizes: Array
    """(G, 2) the cell count and the group count of each component."""
    centroids: Array
    """(N, 3) of the fragments, by group."""
    centroid_starts: Array
    """Where each group starts in `centroids`, and where the last one ends."""


def build_group_graph(fragments: Fragments, parents: Array, statistics: Array) -> GroupGraph:
    """Return the graph of the groups that the roots `parents` (F,) and their `statistics` describe."""
    counts = statistics[:, column.COUNT] * (parents == np.arange(len(parents)))
    roots = np.flatnonzero(counts >= MIN_GROUP_CELL_COUNT)
    roots = roots[(-counts[roots]).argsort(kind="stable")[:_MAX_GROUP_COUNT]]
    ranks = np.full(len(parents), -1)
    ranks[roots] = np.arange(len(roots))
    return _connect_groups(fragments, statistics, roots, ranks[parents])


@kernel
def _connect_groups(
    fragments: Fragments, statistics: Array, roots: Array, fragment_ranks: Array
) -> GroupGraph:
    """`fragment_ranks` (F,) is the index in `roots` of each fragment's group, or -1."""
    link_counts, log_odds_sums, contact_counts = _sum_borders(fragments, fragment_ranks, len(roots))
    clusters, cluster_sizes = _find_clusters(statistics, roots, contact_counts)
    centroids, starts = _sort_centroids(fragments.statistics, fragment_ranks, len(roots))
    return GroupGraph(
        roots, link_counts, log_odds_sums, contact_counts, clusters, cluster_sizes, centroids, starts
    )


@routine
def _sum_borders(fragments: Fragments, fragment_ranks: Array, group_count: int) -> tuple[Array, Array, Array]:
    """Return symmetric sums over the links between groups: of 1, of log-odds, of contacts."""
    borders = fragments.borders
    sums = np.zeros((3, group_count, group_count))
    for border in range(len(borders.link_counts)):
        first = fragment_ranks[borders.fragments[border, 0]]
        second = fragment_ranks[borders.fragments[border, 1]]
        for i, j in ((first, second), (second, first)):
            if min(i, j) >= 0 and i != j:
                sums[0, i, j] += borders.link_counts[border]
                sums[1, i, j] += borders.log_odds_sums[border]
                sums[2, i, j] += borders.contact_counts[border]
    return sums[0], sums[1], sums[2]


@routine
def _find_clusters(statistics: Array, roots: Array, contact_counts: Array) -> tuple[Array, Array]:
    """Return each group's connected component (G,), and the cell and group counts (G, 2) of each."""
    clusters = np.empty(len(roots), np.int64)
    for i in range(len(roots)):
        clusters[i] = i
        for j in range(i):
            if contact_counts[i, j] > 1:
                clusters[find_root(clusters, j)] = i
    sizes = np.zeros((len(roots), 2))
    for i in range(len(roots)):
        clusters[i] = find_root(clusters, i)
        sizes[clusters[i], 0] += statistics[roots[i], column.COUNT]
        sizes[clusters[i], 1] += 1
    return clusters, sizes


@routine
def _sort_centroids(statistics: Array, fragment_ranks: Array, group_count: int) -> tuple[Array, Array]:
    """Return the centroids (N, 3) of the fragments with cells, by group, and where each group starts."""
    ranks = fragment_ranks.copy()
    for fragment in range(len(ranks)):
        if statistics[fragment, column.COUNT] == 0:
            ranks[fragment] = -1
    order, starts = sort_by_group(ranks, group_count)
    centroids = np.empty((len(order), 3))
    for i in range(len(order)):
        set_row(centroids, i, get_centroid(statistics, order[i]))
    return centroids, starts


@inlined
def find_nearest_centroids(graph: GroupGraph, first: int, second: int) -> tuple[Vector, Vector]:
    """Return the centroids of the nearest two fragments, one of each group."""
    centroids = graph.centroids
    starts = graph.centroid_starts
    min_squared_distance = math.inf
    nearest = (starts[first], starts[second])
    for i in range(starts[first], starts[first + 1]):
        for j in range(starts[second], starts[second + 1]):
            offset = subtract(get_row(centroids, i), get_row(centroids, j))
            if dot(offset, offset) < min_squared_distance:
                min_squared_distance = dot(offset, offset)
                nearest = (i, j)
    return get_row(centroids, nearest[0]), get_row(centroids, nearest[1])

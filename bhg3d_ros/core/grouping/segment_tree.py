"""The stages of grouping: over-segment a surface, cluster the segments, and refine the boundaries."""

from dataclasses import dataclass

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import ModelConfig
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.grouping.boundary_refinement import refine_boundaries
from bhg3d_ros.core.grouping.hierarchy import Hierarchy, create_clustering_state
from bhg3d_ros.core.grouping.merge_features import MERGE_FEATURE_NAMES
from bhg3d_ros.core.grouping.merge_scoring import cluster_segments, create_merge_scorer
from bhg3d_ros.core.grouping.neighbour_graph import Graph, build_neighbour_graph
from bhg3d_ros.core.grouping.normalized_cuts import partition_graph
from bhg3d_ros.core.grouping.segment_statistics import COUNT, POSITION, SegmentStatistics
from bhg3d_ros.core.grouping.statistics_accumulation import accumulate_statistics
from bhg3d_ros.core.numerics.mlp import create_zero_network, load_network

_MIN_MEAN_SEGMENT_SIZE = 20  # samples


@dataclass(frozen=True)
class Segments:
    """The over-segmentation of M samples into K segments, which are the leaves of the tree."""

    graph: Graph
    sample_segments: Array  # (M,) each sample's segment
    statistics: SegmentStatistics
    adjacent: Array  # (K, K) True for segments that may merge


@dataclass(frozen=True)
class Grouping:
    """The tree over a surface's segments."""

    surface: SampledSurface
    segments: Segments
    hierarchy: Hierarchy
    sample_leaves: Array  # (M,) each sample's segment after boundary refinement
    # (4, 4) to `surface` from the surface of `segments`, if those are reused from an earlier frame.
    segment_transform: Array | None = None

    def select_level(self, finer_by: int = 0) -> int:
        """Return the level `finer_by` merges before the MAP level, clamped to the existing levels."""
        return min(max(self.hierarchy.map_level - finer_by, 0), self.hierarchy.leaf_count - 1)

    def get_leaf_mask(self, node: int) -> Array:
        """Return a mask (K,) of the leaves in the subtree of `node`."""
        first_level = max(node - self.hierarchy.leaf_count + 1, 0)
        return np.equal(self.hierarchy.get_leaf_nodes(first_level), node)

    def find_contacts(self, leaf_nodes: Array) -> dict[tuple[int, int], Array]:
        """Return the contact point (3,) of each pair of adjacent nodes, in the coordinates of `surface`.

        `leaf_nodes` (K,) is each leaf's node at one level. A contact is the centroid of the pair's boundary,
        or across a gap the midpoint of two segments' centroids. A key has the lower node first.
        """
        if (leaf_nodes == leaf_nodes[0]).all():
            return {}
        groups, pairs, _, _ = self.segments.statistics
        nodes = leaf_nodes.tolist()
        contacts = {}
        for i, j in np.argwhere(self.segments.adjacent & (leaf_nodes[:, None] < leaf_nodes)).tolist():
            pair = (nodes[i], nodes[j])
            if pair in contacts:
                continue
            if pairs[pair][COUNT]:
                contacts[pair] = _compute_centroid(pairs[pair])
            else:
                contacts[pair] = 0.5 * (_compute_centroid(groups[i]) + _compute_centroid(groups[j]))
        transform = self.segment_transform
        if transform is None:
            return contacts
        return {pair: transform[:3, :3] @ point + transform[:3, 3] for pair, point in contacts.items()}


def _compute_centroid(sums: Array) -> Array:
    return sums[POSITION : POSITION + 3] / sums[COUNT]


def group_surface(
    surface: SampledSurface, model: ModelConfig, earlier: Array | None = None, prior_scale: float = 1.0
) -> Grouping:
    """Over-segment `surface`, cluster the segments, and refine the boundaries of the MAP level.

    `earlier` (M,) is each sample's part in the previous frame, or -1 if it has none. `prior_scale`
    multiplies the log-odds that those parts stay as they were.
    """
    segments = over_segment_surface(surface, model)
    # The prior is quadratic in the counts.
    previous_part_counts = (
        None if earlier is None else prior_scale**0.5 * _count_previous_parts(segments, earlier)
    )
    scorer = create_merge_scorer(surface, segments.statistics, model, previous_part_counts)
    if scorer.is_calibrated:
        correction = load_network("tabletop" if surface.has_support else "shape", MERGE_FEATURE_NAMES)
    else:
        correction = create_zero_network(len(MERGE_FEATURE_NAMES))
    state, pair_count = create_clustering_state(segments.adjacent)
    cluster_segments(scorer, state, pair_count, correction)
    hierarchy = state.build_hierarchy()
    return Grouping(surface, segments, hierarchy, _refine_leaves(segments, hierarchy, model))


def over_segment_surface(surface: SampledSurface, model: ModelConfig) -> Segments:
    """Return at most `model.segments` segments of `surface`, or one per connected component if more."""
    neighbours = np.ascontiguousarray(surface.neighbours)
    graph = build_neighbour_graph(
        surface.points, surface.normals, neighbours, model.concave_alpha, model.convex_alpha
    )
    sample_segments = partition_graph(graph, _select_segment_count(len(surface.points), model))
    statistics, adjacent = accumulate_statistics(surface, graph, sample_segments)
    return Segments(graph, sample_segments, statistics, adjacent)


def _select_segment_count(point_count: int, model: ModelConfig) -> int:
    """Return a count that is sublinear in `point_count`: fewer points give fewer and smaller segments."""
    sublinear_count = round(point_count**0.7 / 4.5)
    return max(1, min(model.segments, point_count // _MIN_MEAN_SEGMENT_SIZE, sublinear_count))


def _count_previous_parts(segments: Segments, previous_parts: Array) -> Array:
    """Return `MergeScorer.previous_part_counts`, with a column per part in `previous_parts` (M,)."""
    counts = np.zeros((len(segments.statistics.groups), previous_parts.max() + 2))
    np.add.at(counts, (segments.sample_segments, previous_parts), 1.0)
    counts = counts[:, :-1]  # The last column counted the label -1.
    return counts.compress(counts.any(axis=0), axis=1)


def _refine_leaves(segments: Segments, hierarchy: Hierarchy, model: ModelConfig) -> Array:
    """Return each sample's segment (M,) after refining the boundaries between the MAP level's parts."""
    if not model.refine_boundaries or hierarchy.map_level == hierarchy.leaf_count - 1:
        return segments.sample_segments
    segment_parts = np.unique(hierarchy.get_leaf_nodes(hierarchy.map_level), return_inverse=True)[1]
    return refine_boundaries(segments.graph, segments.sample_segments, segment_parts)

"""The tree's recursion and posterior, against brute force."""

import math

import numpy as np
import pytest
from generated_shapes import PAPER_CONFIG, generate_whole_cloud
from scipy.special import gammaln, softmax

from bhg3d_ros.core.geometry.plane import NO_PLANE
from bhg3d_ros.core.geometry.sampled_surface import sample_surface
from bhg3d_ros.core.grouping.hierarchy import create_clustering_state, merge_best_pair
from bhg3d_ros.core.grouping.merge_features import FIT_LOG_EVIDENCE, MERGE_FEATURE_NAMES
from bhg3d_ros.core.grouping.merge_scoring import cluster_segments, create_merge_scorer, score_pairs
from bhg3d_ros.core.grouping.segment_tree import over_segment_surface
from bhg3d_ros.core.numerics.mlp import load_network

ALPHA = 1.7
LEAF_COUNT = 5


class RandomScorer:
    """Segments whose every union has a random evidence. A group is a bit mask of leaves."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.leaf_sizes = rng.integers(1, 4, LEAF_COUNT)
        self.evidences = np.exp(rng.standard_normal(2**LEAF_COUNT))
        self.node_groups = [1 << leaf for leaf in range(LEAF_COUNT)]

    def count_points(self, group):
        return int(sum(size for leaf, size in enumerate(self.leaf_sizes) if group >> leaf & 1))

    def compute_weight(self, partition):
        """Return the unnormalised Eq. 4 of `partition`, a collection of groups."""
        return math.prod(
            ALPHA * math.gamma(self.count_points(group)) * self.evidences[group] for group in partition
        )

    def compute_log_odds(self, node_pairs):
        group_pairs = [(self.node_groups[a], self.node_groups[b]) for a, b in node_pairs]
        return np.log([self.compute_weight([a | b]) / self.compute_weight([a, b]) for a, b in group_pairs])


def cluster_random_ring(seed):
    """Return a `RandomScorer`, and its hierarchy when the leaves are adjacent in a ring."""
    scorer = RandomScorer(seed)
    ring = np.roll(np.eye(LEAF_COUNT, dtype=bool), 1, axis=0)
    state, pair_count = create_clustering_state(ring | ring.T)
    scored_count = 0
    for merge_index in range(LEAF_COUNT - 1):
        state.log_odds[scored_count:pair_count] = scorer.compute_log_odds(
            state.pairs[scored_count:pair_count]
        )
        scored_count = pair_count
        pair_count = merge_best_pair(state, merge_index, pair_count)
        children = state.pairs[state.merged_pairs[merge_index]]
        scorer.node_groups.append(sum(scorer.node_groups[child] for child in children))
    return scorer, state.build_hierarchy()


def list_partitions(scorer, tree, node):
    """Return every partition that the subtree of `node` allows. The first has a single group."""
    single_group = [[scorer.node_groups[node]]]
    if node < LEAF_COUNT:
        return single_group
    left, right = (list_partitions(scorer, tree, child) for child in tree.children[node - LEAF_COUNT])
    return single_group + [a + b for a in left for b in right]


def evaluate_published_recursion(scorer, tree, node):
    """Return Heller and Ghahramani's d, p(D|T) and r for `node`."""
    group = scorer.node_groups[node]
    merge_weight = ALPHA * math.gamma(scorer.count_points(group))
    if node < LEAF_COUNT:
        return merge_weight, scorer.evidences[group], 1.0
    left, right = tree.children[node - LEAF_COUNT]
    d_i, p_i, _ = evaluate_published_recursion(scorer, tree, left)
    d_j, p_j, _ = evaluate_published_recursion(scorer, tree, right)
    d = merge_weight + d_i * d_j
    prior = merge_weight / d
    p = prior * scorer.evidences[group] + (1 - prior) * p_i * p_j
    return d, p, prior * scorer.evidences[group] / p


@pytest.mark.parametrize("seed", range(5))
def test_merge_probabilities_match_enumeration_and_published_recursion(seed):
    scorer, tree = cluster_random_ring(seed)
    for node in range(2 * LEAF_COUNT - 1):
        weights = [scorer.compute_weight(partition) for partition in list_partitions(scorer, tree, node)]
        r = math.exp(tree.log_merge_probability[node])
        assert r == pytest.approx(weights[0] / sum(weights))
        assert r == pytest.approx(evaluate_published_recursion(scorer, tree, node)[2])


@pytest.mark.parametrize("seed", range(5))
def test_level_posteriors_equal_eq_4(seed):
    scorer, tree = cluster_random_ring(seed)
    weights = np.empty(LEAF_COUNT)
    for level in range(LEAF_COUNT):
        partition = {scorer.node_groups[node] for node in tree.get_leaf_nodes(level)}
        weights[level] = scorer.compute_weight(partition)
    assert tree.posteriors == pytest.approx(weights / weights.sum())
    assert tree.map_level == weights.argmax()


@pytest.mark.parametrize("seed", range(5))
def test_merge_best_pair_starts_with_most_probable_adjacent_pair(seed):
    scorer, tree = cluster_random_ring(seed)
    adjacent_pairs = [(leaf, (leaf + 1) % LEAF_COUNT) for leaf in range(LEAF_COUNT)]
    assert set(tree.children[0]) == set(adjacent_pairs[scorer.compute_log_odds(adjacent_pairs).argmax()])


def test_cluster_segments_gives_eq_4_posteriors_with_paper_config():
    cloud = generate_whole_cloud("hammer", count=300)
    model = PAPER_CONFIG.updated({"model.concentration": ALPHA}).model
    surface = sample_surface(cloud.points, cloud.normals, None, NO_PLANE, 300, 10)
    segments = over_segment_surface(surface, model)
    scorer = create_merge_scorer(surface, segments.statistics, model)
    state, pair_count = create_clustering_state(segments.adjacent)
    # Training calls `score_pairs` from Python.
    assert score_pairs(scorer, state, 0, pair_count).shape == (pair_count, len(MERGE_FEATURE_NAMES))
    cluster_segments(scorer, state, pair_count, load_network("shape", MERGE_FEATURE_NAMES))
    tree = state.build_hierarchy()
    log_posteriors = []
    for level in range(tree.leaf_count):
        nodes, sizes = np.unique(tree.get_leaf_nodes(level)[segments.sample_segments], return_counts=True)
        log_posteriors.append((np.log(ALPHA) + gammaln(sizes) + scorer.fits[nodes, FIT_LOG_EVIDENCE]).sum())
    assert tree.leaf_count > 5
    assert np.cumsum(tree.log_odds) == pytest.approx(np.subtract(log_posteriors[1:], log_posteriors[0]))
    assert tree.posteriors == pytest.approx(softmax(log_posteriors))

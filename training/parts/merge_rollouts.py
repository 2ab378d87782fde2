"""Runs the package's clustering on a labelled surface, and records every pair that it scores."""

import numpy as np
from scipy.special import logit

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import ModelConfig
from bhg3d_ros.core.grouping.hierarchy import create_clustering_state, merge_best_pair
from bhg3d_ros.core.grouping.merge_features import LOG_ODDS_COLUMN
from bhg3d_ros.core.grouping.merge_scoring import create_merge_scorer, record_merge, score_pairs
from bhg3d_ros.core.grouping.segment_statistics import COUNT
from bhg3d_ros.core.grouping.segment_tree import over_segment_surface
from bhg3d_ros.core.numerics.mlp import Network
from training.mlp_training import TrainingSamples, concatenate_samples
from training.parts.labelled_surfaces import LabelledSurface

_ORACLE_NOISE = 1.5  # the standard deviation added to the labels' log-odds


def record_merge_samples(
    example: LabelledSurface, model_config: ModelConfig, network: Network | None, rng: np.random.Generator
) -> TrainingSamples | None:
    """Cluster the segments of `example`, and return a row for each scored pair; None for a single segment.

    `network` corrects the log-odds. If it is None, merges follow the labels, with noise so that the rows
    also cover the states after a mistake. A row's target is the fraction of the point pairs across the two
    nodes that annotators put in one part. Its weight is the product of the nodes' fractions of the points.
    """
    segments = over_segment_surface(example.surface, model_config)
    scorer = create_merge_scorer(example.surface, segments.statistics, model_config)
    state, pair_count = create_clustering_state(segments.adjacent)
    leaf_count = len(segments.adjacent)
    label_counts = _count_labels(segments.sample_segments, example.labels, 2 * leaf_count - 1)
    node_sizes = segments.statistics.groups[:, COUNT]  # a view: record_merge fills in each union
    batches = []
    scored_count = 0
    for merge_index in range(leaf_count - 1):
        features = score_pairs(scorer, state, scored_count, pair_count)
        first_nodes, second_nodes = state.pairs[scored_count:pair_count].T
        point_pair_counts = node_sizes[first_nodes] * node_sizes[second_nodes]
        joined_counts = np.einsum("ij,ij->i", label_counts[first_nodes], label_counts[second_nodes])
        targets = joined_counts / point_pair_counts
        weights = point_pair_counts / len(example.surface.points) ** 2
        model_log_odds = features[:, LOG_ODDS_COLUMN]
        batches.append(TrainingSamples(features, targets, weights, model_log_odds))

        if network is None:
            noise = _ORACLE_NOISE * rng.standard_normal(len(features))
            correction = logit(0.05 + 0.9 * targets) + noise - model_log_odds
        else:
            correction = network(features)
        state.log_odds[scored_count:pair_count] += correction
        scored_count = pair_count
        pair_count = merge_best_pair(state, merge_index, pair_count)
        record_merge(scorer, state, merge_index)
        merged_nodes = state.pairs[state.merged_pairs[merge_index]]
        label_counts[leaf_count + merge_index] = label_counts[merged_nodes].sum(axis=0)
    return concatenate_samples(batches) if batches else None


def _count_labels(sample_segments: Array, annotations: Array, node_count: int) -> Array:
    """Return each segment's sample counts (node_count, L) by label, for each of `annotations` (A, M).

    The counts are scaled so that the dot product of two rows is the mean, over annotators, of the number of
    point pairs in one part. The rows of unions are 0.
    """
    blocks = []
    for labels in annotations:
        label_count = int(labels.max()) + 1
        counts = np.bincount(sample_segments * label_count + labels, minlength=node_count * label_count)
        blocks.append(counts.reshape(node_count, label_count))
    return np.hstack(blocks) / np.sqrt(len(annotations))

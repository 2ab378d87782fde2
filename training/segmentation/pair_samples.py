"""Runs the pipeline's merging of fragments on labelled clouds, and records every pair that it scores."""

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.mlp import Network
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.scene.segmentation.fragment_merging import merge_fragments
from bhg3d_ros.scene.segmentation.fragments import Fragments, find_fragments
from bhg3d_ros.scene.segmentation.pair_features import PAIR_FEATURE_NAMES
from bhg3d_ros.scene.segmentation.prediction import predict_cells, predict_context
from bhg3d_ros.scene.supports.planar_patches import find_patches
from training.mlp_training import TrainingSamples, concatenate_samples
from training.segmentation.samples import SAMPLE_CONFIG, bin_labelled_cloud
from training.workcells.labelled_clouds import LabelledCloud
from training.workcells.labelled_scene import FIRST_OBJECT, MAX_OBJECT_COUNT

_SINGLE_OBJECT_WEIGHT = 2.5  # Splitting a tool costs a robot more than joining two neighbours.
_DISTANCE_COLUMN = PAIR_FEATURE_NAMES.index("log_embedding_distance")


class LabelledFragments(NamedTuple):
    """The F fragments of a cloud, and their true labels."""

    fragments: Fragments
    label_counts: Array  # (F, 1 + MAX_OBJECT_COUNT) cells of no object, and then of each object
    range_image: RangeImage


def find_labelled_fragments(cloud: LabelledCloud) -> LabelledFragments:
    """Return the fragments that the shipped segmentation networks find in `cloud`."""
    binning, cell_labels = bin_labelled_cloud(cloud)
    context = predict_context(binning, find_patches(binning), None, SAMPLE_CONFIG)
    fragments = find_fragments(predict_cells(binning, context, 1), binning, None)
    label_counts = np.zeros((len(fragments.statistics), 1 + MAX_OBJECT_COUNT), np.int16)
    labels = (cell_labels.take(fragments.cells).astype(int) + 1 - FIRST_OBJECT).clip(0, MAX_OBJECT_COUNT)
    np.add.at(label_counts, (fragments.cell_fragments, labels), 1)
    return LabelledFragments(
        fragments._replace(cells=np.empty(0, int), cell_fragments=np.empty(0, np.int32)),
        label_counts,
        binning.range_image,
    )


def record_pair_samples(example: LabelledFragments, network: Network | None) -> TrainingSamples:
    """Return the pairs that arise when `network` merges `example`, or else the embeddings' distance does."""
    batches = []
    is_single_object = np.count_nonzero(example.label_counts[:, 1:].sum(axis=0)) == 1
    weight = _SINGLE_OBJECT_WEIGHT if is_single_object else 1.0

    def score_pairs(features: Array, pairs: Array, parents: Array) -> Array:
        group_counts = np.zeros(example.label_counts.shape)
        np.add.at(group_counts, parents, example.label_counts)
        large_counts, small_counts = group_counts[pairs.T]
        labels = large_counts.argmax(axis=1)
        small_sizes = small_counts.sum(axis=1)
        targets = small_counts[np.arange(len(pairs)), labels] / small_sizes
        batches.append(
            TrainingSamples(features.copy(), targets, weight * small_sizes**0.6, np.zeros(len(pairs)))
        )
        return network(features) if network else -5 * features[:, _DISTANCE_COLUMN]

    merge_fragments(example.fragments, score_pairs, example.range_image, SAMPLE_CONFIG.objects.gap)
    samples = concatenate_samples(batches)
    _, distinct_rows = np.unique(samples.features, axis=0, return_index=True)
    return TrainingSamples(*(field[distinct_rows] for field in samples))

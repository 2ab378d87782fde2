"""Scores the pipeline's object labels by overlap F."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from bhg3d_ros import Config, Pipeline
from bhg3d_ros.array_types import Array
from evaluation.recorded_frames import shuffle_measured_pixels

OBJECTS_ONLY_CONFIG = Config().updated({"model.merge_odds": "printed", "model.segments": 1})
"""Finds objects but does not split them into parts, so the result does not depend on the merge weights."""


def count_label_pairs(predicted_labels: Array, true_labels: Array) -> Array:
    """Return the number of points by predicted label and true label. Index 0 is no object."""
    counts = np.zeros((max(predicted_labels.max(), 0) + 1, true_labels.max() + 1))
    np.add.at(counts, (np.maximum(predicted_labels, 0), true_labels), 1)
    return counts


def compute_overlap_f(predicted_labels: Array, true_labels: Array) -> float:
    """Return the overlap F of two labellings of one shape, whose objects count from 1, matched one to one."""
    counts = count_label_pairs(predicted_labels, true_labels)
    object_counts = counts[1:, 1:]
    matched_count = object_counts[linear_sum_assignment(object_counts, maximize=True)].sum()
    return float(2 * matched_count / (counts[1:].sum() + counts[:, 1:].sum()))


def predict_object_labels(points: Array) -> Array:
    """Return a new pipeline's object id, or -1, for each of `points`, (H, W, 3) or (N, 3) in metres."""
    return Pipeline(OBJECTS_ONLY_CONFIG).process(points).object_labels


def compute_unordered_overlap_f(points: Array, true_labels: Array) -> float:
    """Return the pipeline's overlap F on the measured `points` (H, W, 3), shuffled."""
    pixel_indices = shuffle_measured_pixels(points)
    predicted_labels = predict_object_labels(points.reshape(-1, 3)[pixel_indices])
    return compute_overlap_f(predicted_labels, true_labels.ravel()[pixel_indices])

"""Measures how well the posterior ranks the levels, and how stable the MAP level is, for benchmarks.parts."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bhg3d_ros import decompose
from bhg3d_ros.array_types import Array
from evaluation.shape_datasets import (
    LabelledCloud,
    LabelledShape,
    compute_rand_distance,
    compute_rand_error,
    sample_whole_shape,
)

_POSTERIOR_BIN_EDGES = (0.0, 0.001, 0.01, 0.1, 0.3, 1.001)
_LEVEL_COUNT = 30  # only this many of the coarsest levels are scored


class LabelChange(NamedTuple):
    """How a shape's labels changed when its input was perturbed."""

    rand_distance: float
    part_count_change: int
    is_within_one_part: bool
    rand_error: float  # of the new labels


class PosteriorEvaluation(NamedTuple):
    """The results for one shape."""

    posteriors: Array  # (L,) of the coarsest levels
    rand_errors: Array  # (L,) of the same levels
    label_changes: dict[str, LabelChange]  # by description of the perturbation


def evaluate_posterior(shape: LabelledShape) -> PosteriorEvaluation:
    """Score the levels of a Princeton `shape`, then decompose it again transformed and resampled."""
    rng = np.random.default_rng((1, int(shape.name)))
    cloud = sample_whole_shape(shape, rng)
    original = decompose(cloud.points, cloud.normals)
    levels = original.hypotheses[-_LEVEL_COUNT:]
    posteriors = np.array([level.posterior for level in levels])
    rand_errors = np.array([compute_rand_error(level.labels, cloud.labels) for level in levels])

    rotation = Rotation.from_quat(rng.standard_normal(4))
    transformed_points = 1000 * (rotation.apply(cloud.points) + rng.standard_normal(3))
    labels = decompose(transformed_points, rotation.apply(cloud.normals)).labels
    label_changes = {"turned, moved and scaled by 1,000": _compare_labels(original.labels, labels, cloud)}
    for point_count in (2048, 4096, 8192):
        resampled = sample_whole_shape(shape, rng, point_count)
        _, nearest_indices = KDTree(resampled.points).query(cloud.points)
        labels = decompose(resampled.points, resampled.normals).labels[nearest_indices]
        description = f"sampled again, {point_count:,} points"
        label_changes[description] = _compare_labels(original.labels, labels, cloud)
    return PosteriorEvaluation(posteriors, rand_errors, label_changes)


def _compare_labels(old_labels: Array, new_labels: Array, cloud: LabelledCloud) -> LabelChange:
    part_count_change = len(np.unique(new_labels)) - len(np.unique(old_labels))
    return LabelChange(
        compute_rand_distance(old_labels, new_labels),
        part_count_change,
        abs(part_count_change) <= 1,
        compute_rand_error(new_labels, cloud.labels),
    )


def print_posterior_report(evaluations: Sequence[PosteriorEvaluation]) -> None:
    """Print Markdown tables of the Rand error by posterior, and of the effect of each perturbation."""
    _print_error_by_posterior(evaluations)
    _print_label_changes(evaluations)


def _print_error_by_posterior(evaluations: Sequence[PosteriorEvaluation]) -> None:
    posteriors = np.concatenate([item.posteriors for item in evaluations])
    rand_errors = np.concatenate([item.rand_errors for item in evaluations])
    regrets = np.concatenate([item.rand_errors - item.rand_errors.min() for item in evaluations])
    print("\n| Posterior | Levels | Rand error | Above the shape's best level |\n|---|---|---|---|")
    for low, high in pairwise(_POSTERIOR_BIN_EDGES):
        in_bin = (low <= posteriors) & (posteriors < high)
        means = f"{rand_errors[in_bin].mean():.3f} | {regrets[in_bin].mean():.3f}"
        print(f"| {low:g} to {high:.3g} | {in_bin.sum()} | {means} |")


def _print_label_changes(evaluations: Sequence[PosteriorEvaluation]) -> None:
    print("\n| The same shape | Rand distance | Mean change in parts | Within one part | Rand error |")
    print("|---|---|---|---|---|")
    for description in evaluations[0].label_changes:
        changes = [item.label_changes[description] for item in evaluations]
        distance, count_change, stable_fraction, error = np.mean(changes, axis=0)
        print(
            f"| {description} | {distance:.3f} | {count_change:+.1f} | {stable_fraction:.0%} | {error:.3f} |"
        )

"""Train the networks of the parts' fits: python -m training.fits PRINCETON_DIRECTORY SCANS_DIRECTORY."""

import argparse
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.special import softmax
from tqdm import tqdm

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.fitting.fit_features import FIT_FEATURE_NAMES
from bhg3d_ros.core.fitting.rest_height import FRACTION_SCALE, REST_FEATURE_NAMES, compute_rest_features
from bhg3d_ros.core.numerics.mlp import WEIGHTS_DIRECTORY, Network
from bhg3d_ros.core.parts.decomposer import create_constraints
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.fit_metrics import sample_true_surface
from evaluation.shape_datasets import list_princeton_files
from training.mlp_training import (
    TrainingSamples,
    compute_cauchy_gradient,
    concatenate_samples,
    fit_network,
    initialise_network,
)
from training.parts.datasets import SEED, collect_scene_objects, collect_stacked_objects
from training.parts.fit_candidates import CandidateNetworks, record_fit_samples
from training.parts.observed_objects import ObservedObject

_REST_HIDDEN_SIZES = (32, 16)
_SCORE_HIDDEN_SIZES = (32,)
_MAX_CONTACT_HEIGHT = 0.004  # metres; an object whose lowest point is lower touches the support
_CONTACT_FRACTION = -0.1  # its target, below 0 so that the clamped prediction is exactly 0
_RAISED_WEIGHT = 2.0  # of an object that does not touch the support, since most do
_TEMPERATURE = 0.15  # of the softmax over a part's scores, in nats per point
# A cross-entropy against the softmax of the F-scores keeps close candidates' scores close, as tracking needs.
_F_SCORE_TEMPERATURE = 0.02
_CROSS_ENTROPY_WEIGHT = 0.03
# The F-score ignores which direction of a solid is its axis. A smaller term leaves that to the prior.
_SCORE_SHRINKAGE = 0.6
_SCORE_WEIGHT_DECAY = 0.3


def train_rest_network(objects: Sequence[ObservedObject], step_count: int = 8000) -> Network:
    """Fit the height of each object's true lowest point, as a fraction of its observed bottom's."""
    batches = []
    for item in objects:
        surface = item.example.surface
        constraints = create_constraints(surface, item.range_image, ())
        features, bottom = compute_rest_features(
            surface.points, surface.normals, surface.viewpoint_vector, constraints
        )
        support = surface.support
        height = surface.scale * support.offset + min(
            ((shape.transform_mesh().vertices - surface.centre) @ support.normal).min()
            for shape in item.shapes
        )
        fraction = min(height / (surface.scale * bottom + 1e-6), 1.0)
        target = FRACTION_SCALE * (fraction if height > _MAX_CONTACT_HEIGHT else _CONTACT_FRACTION)
        weight = (min(bottom, 0.5) + 0.02) * (_RAISED_WEIGHT if height > _MAX_CONTACT_HEIGHT else 1.0)
        batches.append(TrainingSamples(features[None], np.array([target]), np.array([weight]), np.zeros(1)))
    samples = concatenate_samples(batches)
    return fit_network(samples, _REST_HIDDEN_SIZES, step_count, 0.3, SEED, compute_cauchy_gradient)


def compute_selection_gradient(scores: Array, f_scores: Array) -> Array:
    """Return the derivative by `scores` (N, G) of the cross-entropy term minus the expected F-score."""
    probabilities = softmax(-scores / _TEMPERATURE, axis=1)
    target_probabilities = softmax(f_scores / _F_SCORE_TEMPERATURE, axis=1)
    expected_f_scores = (probabilities * f_scores).sum(axis=1, keepdims=True)
    cross_entropy_gradient = _CROSS_ENTROPY_WEIGHT * (target_probabilities - probabilities)
    return np.asarray(probabilities * (f_scores - expected_f_scores) + cross_entropy_gradient)


def collect_fit_samples(
    objects: Sequence[ObservedObject], networks: CandidateNetworks, rng: np.random.Generator
) -> list[TrainingSamples]:
    """Return the rows of `record_fit_samples` for those of `objects` that are one shape."""
    single_objects = [item for item in objects if len(item.shapes) == 1]
    single_objects.sort(key=lambda item: item.example.name)
    batches: list[TrainingSamples] = []
    progress = tqdm(single_objects, "fitting", leave=False, disable=None)
    for _, group in groupby(progress, lambda item: item.example.name):
        items = list(group)
        shape = items[0].shapes[0].shape
        truth = sample_true_surface(Mesh(shape.vertices, shape.faces))
        for item in items:
            batches += record_fit_samples(item, truth, networks, rng)
    return batches


def train_score_network(
    objects: Sequence[ObservedObject], rest_network: Network, step_counts: Sequence[int] = (1000, 3000)
) -> Network:
    """Fit in two rounds. The second adds the candidates near those that the first one's network selects."""
    rng = np.random.default_rng(SEED)
    feature_count = len(FIT_FEATURE_NAMES)
    scaling = np.repeat(np.array([[0], [1]], np.float32), feature_count, axis=1)
    network = initialise_network(scaling, np.array([feature_count, *_SCORE_HIDDEN_SIZES, 1]), rng)
    network.get_layer_matrices()[-1][:] = 0.0
    batches = []
    for subset, step_count in zip((objects[1::12], objects[::3]), step_counts, strict=True):
        batches += collect_fit_samples(subset, CandidateNetworks(rest_network, network), rng)
        samples = concatenate_samples(batches)
        network = fit_network(
            samples, _SCORE_HIDDEN_SIZES, step_count, _SCORE_WEIGHT_DECAY, SEED, compute_selection_gradient
        )
    network.get_layer_matrices()[-1][:] *= _SCORE_SHRINKAGE
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("princeton_directory", type=Path, help="holds off/ and seg/Benchmark/")
    parser.add_argument("scans_directory", type=Path, help="holds Google Scanned Objects, as NAME.npz")
    arguments = parser.parse_args()
    objects = collect_scene_objects(
        list_princeton_files(arguments.princeton_directory), arguments.scans_directory
    )
    rest_network = train_rest_network(objects + collect_stacked_objects())
    rest_network.save(WEIGHTS_DIRECTORY / "rest_height.npz", REST_FEATURE_NAMES)
    train_score_network(objects, rest_network).save(WEIGHTS_DIRECTORY / "fit_score.npz", FIT_FEATURE_NAMES)


if __name__ == "__main__":
    main()

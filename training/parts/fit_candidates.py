"""Runs the package's model selection with perturbed scores, and compares its results with the true shape."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from bhg3d_ros import Config
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.fitting.fit_features import compute_fit_features
from bhg3d_ros.core.fitting.fit_scoring import PartSamples, ScoredFit, compute_prior_cost, create_fitter
from bhg3d_ros.core.fitting.part_fitting import fit_part
from bhg3d_ros.core.fitting.rest_height import predict_rest_height
from bhg3d_ros.core.geometry.swept_solid import transform_solid
from bhg3d_ros.core.grouping.segment_tree import group_surface
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.mlp import Network
from bhg3d_ros.core.numerics.simd import BATCH_SIZE
from bhg3d_ros.core.parts.decomposer import create_constraints
from bhg3d_ros.core.parts.part_tree import PartTree
from evaluation.fit_metrics import TrueSurface, compute_surface_f
from training.mlp_training import TrainingSamples
from training.parts.observed_objects import ObservedObject

CANDIDATE_COUNT = 8
_CONFIG = Config()
_PERTURBATION_RANGE = (1.0, 8.0)  # the deviation of a perturbed score, in nats per point
_MISSING_SCORE = 1e4
_MISSING_TARGET = -1.0
_PRIOR_WEIGHT = 0.05  # in F-score per nat: of two equally accurate solids, the simpler is the better
_RECALL_POOL_SIZE = 1024  # true samples that are divided among the parts
_MIN_RECALL_COUNT = 8


class CandidateNetworks(NamedTuple):
    """The networks that take the place of the shipped ones."""

    rest_height: Network
    fit_score: Network


def record_fit_samples(
    item: ObservedObject, truth: TrueSurface, networks: CandidateNetworks, rng: np.random.Generator
) -> Iterator[TrainingSamples]:
    """Yield one row of CANDIDATE_COUNT fits for each part of `item`, whose one shape has the surface `truth`.

    A fit's target is its F-score, and its offset is its score without the network's term.
    """
    surface = item.example.surface
    constraints = create_constraints(surface, item.range_image, ())
    rest_height = predict_rest_height(surface, constraints, networks.rest_height)
    grouping = group_surface(surface, _CONFIG.model)
    part_tree = PartTree(grouping, constraints._replace(rest_height=rest_height), _CONFIG)
    to_shape = np.linalg.inv(item.shapes[0].pose) @ surface.input_transform
    sample_nodes = grouping.hierarchy.get_leaf_nodes(part_tree.chosen_level)[grouping.sample_leaves]
    sample_tree = KDTree(surface.points @ to_shape[:3, :3].T + to_shape[:3, 3])
    true_nodes = sample_nodes[sample_tree.query(truth.tree.data[:_RECALL_POOL_SIZE])[1]]
    for node in np.unique(sample_nodes).tolist():
        recall_indices = np.flatnonzero(true_nodes == node)[:BATCH_SIZE]
        if len(recall_indices) < _MIN_RECALL_COUNT:
            continue
        samples = part_tree.get_part_samples(node, networks.fit_score)
        fits = _find_distinct_fits(samples, rng)
        features = np.empty((CANDIDATE_COUNT, networks.fit_score.layer_sizes[0]), np.float32)
        targets = np.full(CANDIDATE_COUNT, _MISSING_TARGET)
        offsets = np.full(CANDIDATE_COUNT, _MISSING_SCORE)
        for index, scored_fit in enumerate(fits):
            features[index:], prior_cost = _describe_fit(samples, scored_fit)
            solid = transform_solid(scored_fit.fit.solid, to_shape)
            targets[index] = compute_surface_f([solid], truth, recall_indices) - _PRIOR_WEIGHT * prior_cost
            offsets[index] = scored_fit.fit.cost + prior_cost
        if len(fits) > 1:
            weight = np.sqrt(np.mean(sample_nodes == node))
            yield TrainingSamples(features[None], targets[None], np.array([weight]), offsets[None])


def _find_distinct_fits(samples: PartSamples, rng: np.random.Generator) -> list[ScoredFit]:
    """Return the selected fit, and those that are selected when the network's last layer is perturbed."""
    fits: dict[float, ScoredFit] = {}
    for trial in range(CANDIDATE_COUNT):
        network = samples.score_network._replace(weights=samples.score_network.weights.copy())
        *_, previous_layer, last_layer = network.get_layer_matrices()
        activation_norms = np.linalg.norm(previous_layer[:-1], axis=0) * np.sqrt(len(last_layer) / 2)
        deviation = rng.uniform(*_PERTURBATION_RANGE) * (trial > 0)
        last_layer[:-1, 0] += (
            deviation * rng.standard_normal(len(activation_norms)) / (activation_norms + 0.5)
        )
        scored_fit = fit_part(samples._replace(score_network=network), _CONFIG.model, None, True)
        fits.setdefault(scored_fit.fit.cost, scored_fit)
    return [scored_fit for cost, scored_fit in fits.items() if np.isfinite(cost)]


@kernel
def _describe_fit(samples: PartSamples, scored_fit: ScoredFit) -> tuple[Array, float]:
    """Return the features (1, C) and the prior cost of `scored_fit`."""
    fit, has_constant_radius, is_circular, _ = scored_fit
    fitter = create_fitter(samples, 0, (0.0, 0.0, 0.0))[0]
    prior_cost = compute_prior_cost(fitter, fit.solid, has_constant_radius, is_circular)
    features = compute_fit_features(
        fit,
        has_constant_radius,
        is_circular,
        prior_cost,
        fitter.part_features,
        fitter.view_direction,
        fitter.constraints,
    )
    return features, prior_cost

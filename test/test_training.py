"""Tiny seeded runs of each training script, which fail if the package's internals drift from them."""

import numpy as np
import pytest

from bhg3d_ros.core.fitting.fit_features import FIT_FEATURE_NAMES
from bhg3d_ros.core.fitting.rest_height import REST_FEATURE_NAMES
from bhg3d_ros.core.grouping.merge_features import MERGE_FEATURE_NAMES
from training import fits, merge
from training.mlp_training import concatenate_samples
from training.parts.datasets import collect_scene_objects, collect_shape_surfaces
from training.parts.fit_candidates import CandidateNetworks
from training.parts.labelled_surfaces import MODEL_CONFIG
from training.parts.merge_rollouts import record_merge_samples

SHORT_STEP_COUNT = 10
LONG_STEP_COUNT = 300


def measure_cross_entropy(network, samples):
    log_odds = (network(samples.features).T + samples.offsets).T
    losses = np.logaddexp(0, log_odds) - samples.targets * log_odds
    return np.average(losses, axis=0, weights=samples.weights).mean()


@pytest.fixture(scope="module")
def scene_objects():
    return collect_scene_objects([], None, scene_count=8, generated_kinds=("mug", "hammer", "box"))


@pytest.mark.parametrize("name", merge.TRAINING_CONFIGS)
def test_merge_training_matches_feature_schema_and_reduces_loss(name, scene_objects):
    config = merge.TRAINING_CONFIGS[name]
    if name == "shape":
        surfaces = collect_shape_surfaces([], ("scanned_mug", "hammer"))
    else:
        surfaces = merge.select_tabletop_surfaces(scene_objects[:30])
    rng = np.random.default_rng(0)
    samples = concatenate_samples(record_merge_samples(item, MODEL_CONFIG, None, rng) for item in surfaces)
    assert samples.features.shape[1] == len(MERGE_FEATURE_NAMES)

    short_fit = merge.train_network(surfaces, config._replace(step_counts=(SHORT_STEP_COUNT,) * 3))
    long_fit = merge.train_network(surfaces, config._replace(step_counts=(LONG_STEP_COUNT,) * 3))
    assert long_fit.layer_sizes[0] == len(MERGE_FEATURE_NAMES)
    assert measure_cross_entropy(long_fit, samples) < 0.7 * measure_cross_entropy(short_fit, samples)


def test_fit_training_matches_feature_schemas_and_improves_selection(scene_objects):
    rest_network = fits.train_rest_network(scene_objects, LONG_STEP_COUNT)
    assert rest_network.layer_sizes[0] == len(REST_FEATURE_NAMES)
    objects = scene_objects[:90]
    score_network = fits.train_score_network(objects, rest_network, (SHORT_STEP_COUNT, LONG_STEP_COUNT))
    assert score_network.layer_sizes[0] == len(FIT_FEATURE_NAMES)

    networks = CandidateNetworks(rest_network, score_network)
    samples = concatenate_samples(fits.collect_fit_samples(objects[::3], networks, np.random.default_rng(0)))
    terms = score_network(samples.features.reshape(-1, len(FIT_FEATURE_NAMES))).reshape(samples.offsets.shape)
    rows = np.arange(len(terms))
    corrected_f = samples.targets[rows, (samples.offsets + terms).argmin(axis=1)].mean()
    assert corrected_f > samples.targets[rows, samples.offsets.argmin(axis=1)].mean()

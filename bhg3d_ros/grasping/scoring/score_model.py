"""The score of a grasp: its probability of lifting the object, from networks fitted to physics trials."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.feature_schema import find_group_offset, prefix_names
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import clamp
from bhg3d_ros.core.numerics.mlp import Network, load_network
from bhg3d_ros.grasping.scoring.features import FEATURE_NAMES, measure_unknown_fractions

OUTPUT_NAMES = ("lifted", "clear", "antipodal", "loaded")
"""The events whose log-odds `ScoreModel.network` gives: the object is lifted, nothing else is touched or
moved, the contacts are opposed within a friction cone of 0.5, and it is lifted even if it weighs 2 kg."""
CALIBRATION_FEATURE_NAMES = ("utility_log_odds",)

# A trial forgives what a user does not: brushing a neighbour, pads that need high friction, an unseen
# sweep that was empty, pulling an object from under another, or a grip that only a light object allows. Each
# takes up to this fraction off the utility.
_CONTACT_DISCOUNT = 0.06
_FRICTION_DISCOUNT = 0.25
_MARGIN_DISCOUNT = 0.18
_UNKNOWN_SPACE_DISCOUNT = 0.25
_COVER_DISCOUNT = 0.2
_LOAD_DISCOUNT = 0.1
_LEVER_DISCOUNT = 0.1

_MAX_LEVER = 0.12  # metres
# Below this probability of opposed contacts, a closure is mostly accidental, as on the cap of a wide ball.
# The second value holds where a contact does not face its pad, as when the fingers wedge a plate up.
_MIN_ANTIPODAL_PROBABILITIES = (0.15, 0.5)
_MIN_FACING_COSINE = 0.75
# The weight pries the jaws open with its lever over the grasp's depth. Trials seldom reach this ratio, at
# which 300 g overcomes 20 N fingers, as on the edge of a plate.
_MAX_PRYING_RATIO = 7.5
_PRYING_RATIO_SCALE = 2.0
_MAX_UTILITY = 1 - 1e-4
_FRICTION_ANGLE = math.atan(0.5)
_CONTACT_WEIGHT_SCALE = 2.5  # in points
_GRASP_DEPTH_SCALE = 0.006  # metres

# Columns of the features.
_COVER, _TWIST_LEVER, _TILT_LEVER, _DEPTH, _LINE_SINE = map(
    FEATURE_NAMES.index, ("covered_fraction", "twist_lever", "tilt_lever", "grasp_depth", "contact_line_sine")
)
_PAD_COLUMNS = tuple(
    (
        FEATURE_NAMES.index(f"{pad}_log_contact_weight"),
        FEATURE_NAMES.index(f"{pad}_contact_probability"),
        find_group_offset(FEATURE_NAMES, prefix_names(f"{pad}_normal", "xyz")),
    )
    for pad in ("far", "near")
)


class ScoreModel(NamedTuple):
    """From a grasp's features to its score."""

    network: Network
    """From FEATURE_NAMES to OUTPUT_NAMES."""
    calibration: Network
    """One linear layer, from the log-odds of a utility to those of lifting the object (Platt scaling)."""


def load_score_model() -> ScoreModel:
    """Return the shipped model."""
    return ScoreModel(
        load_network("grasps", FEATURE_NAMES), load_network("grasp_calibration", CALIBRATION_FEATURE_NAMES)
    )


def compute_utilities(features: Array, network: Network) -> Array:
    """Return the log-odds (C, 1) of the utility of each grasp, given its float32 `features` (C, F)."""
    return _combine_outputs(network(features), features, measure_unknown_fractions(features))


def score_grasps(features: Array, model: ScoreModel) -> Array:
    """Return the score (C,) of each grasp, given its `features` (C, F). It rises with the utility."""
    return np.asarray(expit(model.calibration(compute_utilities(features, model.network)).astype(float)))


@kernel
def _combine_outputs(log_odds: Array, features: Array, unknown_fractions: Array) -> Array:
    """Return `compute_utilities`, given the `log_odds` (C, 4) of OUTPUT_NAMES."""
    utility_log_odds = np.empty((len(features), 1))
    for k in range(len(features)):
        row = features[k]
        antipodal = _compute_probability(log_odds[k, 2])
        discount = _CONTACT_DISCOUNT * _compute_probability(-log_odds[k, 1])
        discount += _FRICTION_DISCOUNT * (1 - antipodal)
        discount += _LOAD_DISCOUNT * _compute_probability(-log_odds[k, 3])
        discount += _UNKNOWN_SPACE_DISCOUNT * unknown_fractions[k] + _COVER_DISCOUNT * row[_COVER]
        discount += _LEVER_DISCOUNT * min(math.hypot(row[_TWIST_LEVER], row[_TILT_LEVER]) / _MAX_LEVER, 1.0)
        prying_ratio = row[_TILT_LEVER] / (row[_DEPTH] + 1e-4)
        utility = _MAX_UTILITY * _compute_probability(log_odds[k, 0]) * (1 - discount)
        utility *= min(antipodal / _compute_min_antipodal_probability(row), 1.0) ** 2
        utility *= clamp((_MAX_PRYING_RATIO - prying_ratio) / _PRYING_RATIO_SCALE, 0.0, 1.0)
        utility *= 1 - _MARGIN_DISCOUNT * (1 - _measure_contact_margin(row))
        utility_log_odds[k, 0] = math.log(utility / (1 - utility))
    return utility_log_odds


@inlined
def _compute_probability(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


@inlined
def _compute_min_antipodal_probability(row: Array) -> float:
    facing = 1.0
    for _, _, normal in _PAD_COLUMNS:
        facing = clamp(row[normal + 1] / _MIN_FACING_COSINE, 0.0, facing)
    return facing * _MIN_ANTIPODAL_PROBABILITIES[0] + (1 - facing) * _MIN_ANTIPODAL_PROBABILITIES[1]


@inlined
def _measure_contact_margin(row: Array) -> float:
    """Return from 0 to 1 how well flat, certain contacts are centred in their friction cones.

    `row` (F,) is a grasp's features. The network's outputs saturate among good grasps, and this orders them.
    """
    margin = math.exp(-2 * (math.asin(row[_LINE_SINE]) / _FRICTION_ANGLE) ** 2)
    margin *= 1 - math.exp(-row[_DEPTH] / _GRASP_DEPTH_SCALE)
    for weight, probability, normal in _PAD_COLUMNS:
        sideways = math.hypot(row[normal], row[normal + 2])
        facing = row[normal + 1]
        margin *= math.exp(-((math.atan2(sideways, facing) / _FRICTION_ANGLE) ** 2))
        margin *= min(math.hypot(sideways, facing), 1.0) * row[probability]
        margin *= 1 - math.exp(-math.expm1(row[weight]) / _CONTACT_WEIGHT_SCALE)
    return margin

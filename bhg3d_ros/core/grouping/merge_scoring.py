"""The log-odds of a merge: Bayes factor, Dirichlet-process prior, and the cut weight or a fitted term."""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import ModelConfig
from bhg3d_ros.core.fitting.annealing import anneal_axis
from bhg3d_ros.core.fitting.evidence import Priors, create_priors
from bhg3d_ros.core.fitting.tube import fit_tube
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.geometry.spline import get_polyline_basis
from bhg3d_ros.core.grouping.hierarchy import ClusteringState, merge_best_pair
from bhg3d_ros.core.grouping.merge_features import (
    FIT_AREA,
    FIT_COLUMN_COUNT,
    FIT_LOG_EVIDENCE,
    LOG_ODDS_COLUMN,
    MERGE_FEATURE_COUNT,
    summarise_fit,
    write_merge_features,
)
from bhg3d_ros.core.grouping.segment_statistics import (
    COUNT,
    EDGE_WEIGHT,
    MAX_MEMBER_COUNT,
    SegmentStatistics,
    merge_statistics,
    write_union_members,
)
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import get_row, set_row
from bhg3d_ros.core.numerics.mlp import Network, evaluate_network
from bhg3d_ros.core.numerics.simd import allocate_stack_array

# On a support, a group with fewer points than this is more often a sensor artefact than a part.
_MIN_PART_POINT_COUNT = 8
_FRAGMENT_LOG_ODDS = 3.0  # added to the merges of such a group
_TEMPORAL_PRIOR_WEIGHT = 3.0  # log-odds for keeping the previous frame's parts
_CONTROL_POINT_COUNT = 4  # of a tube's axis
_SMOOTH_TO_MEDIAN_WEIGHT = 0.8  # a cut with this fraction of the median cut's mean weight counts as smooth


class MergeScorer(NamedTuple):
    """The data and settings that give the log-odds that two groups of segments are one part."""

    points: Array  # (M, 3) on the unit-area surface
    normals: Array  # (M, 3)
    statistics: SegmentStatistics
    fits: Array  # (2 K - 1, FIT_COLUMN_COUNT) each node's result of `summarise_fit`
    pair_fits: Array  # (K * K, FIT_COLUMN_COUNT) the same for each candidate pair's union
    previous_part_counts: Array  # (2 K - 1, P) each node's samples in each part of the previous frame
    basis: Array  # of a tube's axis
    priors: Priors
    uses_annealing: bool
    is_calibrated: bool  # False for the paper's odds
    point_weight: float  # the number of independent points that one sample counts as
    concentration: float  # the Dirichlet process's alpha
    fragment_log_odds: float
    smooth_edge_weight: float  # the weight of an edge on smooth surface; for the paper's odds only


def create_merge_scorer(
    surface: SampledSurface,
    statistics: SegmentStatistics,
    model: ModelConfig,
    previous_part_counts: Array | None = None,
) -> MergeScorer:
    """Return the scorer for the segments of `surface` that `statistics` describes.

    `previous_part_counts` is as in `MergeScorer`, and adds the prior that parts stay as they were.
    """
    node_count = len(statistics.groups)
    leaf_count = (node_count + 1) // 2
    point_count = len(surface.points)
    is_calibrated = model.merge_odds == "calibrated"
    if previous_part_counts is None:
        previous_part_counts = np.zeros((node_count, 0))
    leaf_pairs = statistics.pairs[:leaf_count, :leaf_count]
    return MergeScorer(
        points=surface.points,
        normals=surface.normals,
        statistics=statistics,
        fits=np.empty((node_count, FIT_COLUMN_COUNT)),
        pair_fits=np.empty((leaf_count * leaf_count, FIT_COLUMN_COUNT)),
        previous_part_counts=previous_part_counts,
        basis=get_polyline_basis(_CONTROL_POINT_COUNT),
        priors=create_priors(model),
        uses_annealing=model.axis_fit == "annealing",
        is_calibrated=is_calibrated,
        point_weight=min(1.0, (model.effective_points or point_count) / point_count),
        concentration=float(model.concentration),
        fragment_log_odds=_FRAGMENT_LOG_ODDS * (is_calibrated and surface.has_support),
        smooth_edge_weight=1.0 if is_calibrated else _estimate_smooth_edge_weight(leaf_pairs),
    )


def _estimate_smooth_edge_weight(leaf_pairs: Array) -> float:
    """Return the weight of an edge on smooth surface, from `leaf_pairs` (K, K, PAIR_COLUMN_COUNT)."""
    cuts = leaf_pairs[leaf_pairs[..., COUNT] > 0.0]
    if not len(cuts):
        return 1.0
    return _SMOOTH_TO_MEDIAN_WEIGHT * float(np.median(cuts[:, EDGE_WEIGHT] / cuts[:, COUNT]))


@kernel
def cluster_segments(
    scorer: MergeScorer, state: ClusteringState, pair_count: int, correction: Network
) -> None:
    """Make all the merges of `state`, which starts with `pair_count` pairs.

    `correction` maps merge features to a term of the log-odds. It is used only if `scorer.is_calibrated`.
    """
    scored_count = 0
    for merge_index in range(len(state.merged_pairs)):
        features = score_pairs(scorer, state, scored_count, pair_count)
        if scorer.is_calibrated:
            terms = evaluate_network(correction, features)
            for pair in range(scored_count, pair_count):
                state.log_odds[pair] += terms[pair - scored_count, 0]
        scored_count = pair_count
        pair_count = merge_best_pair(state, merge_index, pair_count)
        record_merge(scorer, state, merge_index)


@kernel
def score_pairs(scorer: MergeScorer, state: ClusteringState, start: int, stop: int) -> Array:
    """Write the uncorrected `state.log_odds[start:stop]`, and return those pairs' features.

    The features are float32 (stop - start, MERGE_FEATURE_COUNT). Their LOG_ODDS_COLUMN is the log ratio of
    Eq. 4 after and before the merge. The first call, with `start` 0, also fits the leaves.
    """
    groups = scorer.statistics.groups
    fits = scorer.fits
    point_count = float(len(scorer.points))
    features = np.zeros((stop - start, MERGE_FEATURE_COUNT), np.float32)
    for leaf in range(len(state.merged_pairs) + 1 if start == 0 else 0):
        _fit_union(scorer, leaf, leaf, fits[leaf])
    for pair in range(start, stop):
        a = state.pairs[pair, 0]
        b = state.pairs[pair, 1]
        union_fit = scorer.pair_fits[pair]
        _fit_union(scorer, a, b, union_fit)
        write_merge_features(scorer.statistics, fits, union_fit, a, b, point_count, features[pair - start])

        size_a = scorer.point_weight * groups[a, COUNT]
        size_b = scorer.point_weight * groups[b, COUNT]
        log_odds = math.lgamma(size_a + size_b) - math.lgamma(size_a) - math.lgamma(size_b)
        log_odds -= math.log(scorer.concentration)
        log_bayes_factor = union_fit[FIT_LOG_EVIDENCE] - fits[a, FIT_LOG_EVIDENCE] - fits[b, FIT_LOG_EVIDENCE]
        log_odds += scorer.point_weight * log_bayes_factor
        has_fragment = min(groups[a, COUNT], groups[b, COUNT]) < _MIN_PART_POINT_COUNT
        features[pair - start, LOG_ODDS_COLUMN] = log_odds
        state.log_odds[pair] = (
            log_odds + scorer.fragment_log_odds * has_fragment + _compute_temporal_prior(scorer, a, b)
        )
    return features


@kernel
def record_merge(scorer: MergeScorer, state: ClusteringState, merge_index: int) -> None:
    """Write the rows of `scorer` for the node that merge `merge_index` of `state` created."""
    pair = state.merged_pairs[merge_index]
    union = len(state.merged_pairs) + 1 + merge_index
    a = state.pairs[pair, 0]
    b = state.pairs[pair, 1]
    merge_statistics(scorer.statistics, a, b, union, state.is_root)
    for k in range(FIT_COLUMN_COUNT):
        scorer.fits[union, k] = scorer.pair_fits[pair, k]
    counts = scorer.previous_part_counts
    for part in range(counts.shape[1]):
        counts[union, part] = counts[a, part] + counts[b, part]


@inlined
def _compute_temporal_prior(scorer: MergeScorer, a: int, b: int) -> float:
    """Return the log-odds that the previous frame gives to merging nodes `a` and `b`.

    It is proportional to the fraction of their sample pairs that were in one part, minus that in two parts.
    """
    same_part_count = 0.0
    labelled_a = 0.0
    labelled_b = 0.0
    for part in range(scorer.previous_part_counts.shape[1]):
        count_a = scorer.previous_part_counts[a, part]
        count_b = scorer.previous_part_counts[b, part]
        same_part_count += count_a * count_b
        labelled_a += count_a
        labelled_b += count_b
    groups = scorer.statistics.groups
    agreement = 2.0 * same_part_count - labelled_a * labelled_b
    return float(_TEMPORAL_PRIOR_WEIGHT * agreement / (groups[a, COUNT] * groups[b, COUNT]))


@routine
def _fit_union(scorer: MergeScorer, a: int, b: int, summary: Array) -> None:
    """Fit a tube to the union of nodes `a` and `b`, which may be equal, and write its `summary`."""
    statistics = scorer.statistics
    members = allocate_stack_array(np.int32, 1, MAX_MEMBER_COUNT)[0]
    member_count = write_union_members(statistics, a, b, members)
    points = allocate_stack_array(np.float64, MAX_MEMBER_COUNT, 3)[:member_count]
    normals = allocate_stack_array(np.float64, MAX_MEMBER_COUNT, 3)[:member_count]
    for k in range(member_count):
        set_row(points, k, get_row(scorer.points, members[k]))
        set_row(normals, k, get_row(scorer.normals, members[k]))
    point_count = statistics.groups[a, COUNT] + (statistics.groups[b, COUNT] if a != b else 0.0)
    tube = fit_tube(points, normals, scorer.basis, point_count, scorer.priors)
    if scorer.uses_annealing:
        tube = anneal_axis(points, normals, scorer.basis, tube, point_count, scorer.priors)
    summarise_fit(tube, point_count / len(scorer.points), summary)
    if scorer.is_calibrated:
        # The density is over the generated surface, not only over rib lengths.
        summary[FIT_LOG_EVIDENCE] -= point_count * math.log(summary[FIT_AREA])
    elif a != b:
        # The factor is the cut's mean weight, from 0 across a gap to 1 on smooth surface.
        cut = statistics.pairs[a, b]
        mean_weight = cut[EDGE_WEIGHT] / max(cut[COUNT], 1.0)
        summary[FIT_LOG_EVIDENCE] *= min(mean_weight / scorer.smooth_edge_weight, 1.0)

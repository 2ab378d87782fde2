"""Merges fragments into objects: first across evident borders, then in rounds that a network scores."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.components import find_root
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.scene.segmentation import group_statistics as column
from bhg3d_ros.scene.segmentation.fragments import Borders, Fragments
from bhg3d_ros.scene.segmentation.group_graph import MIN_GROUP_CELL_COUNT, build_group_graph
from bhg3d_ros.scene.segmentation.group_statistics import (
    get_detection,
    get_mean,
    join_groups,
    measure_embedding_distance,
)
from bhg3d_ros.scene.segmentation.network_layout import EMBEDDING_SIZE
from bhg3d_ros.scene.segmentation.pair_features import describe_pairs

_MIN_EVIDENT_LOG_ODDS = 2.5
_MAX_EVIDENT_DISTANCE = 0.6  # between mean embeddings, in radii
_MIN_ATTACHMENT_LOG_ODDS = -2.0  # for a group that is too small to be scored
_ROUND_THRESHOLDS = (3.0, 1.5, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0)  # log-odds
_DETECTION_LOG_ODDS = 30.0  # what an instance mask adds for one value, or subtracts for two
_MIN_UNDETECTED_RATIO = (
    0.3  # of cell counts: a smaller group outside a detection may be a part that it missed
)

PairScorer = Callable[[Array, Array, Array], Array]
"""Returns log-odds (P,) of being one object, given the features (P, C), the pairs (P, 2) and the parents."""


class Groups(NamedTuple):
    """A disjoint-set forest of F fragments."""

    parents: Array
    """(F,) each fragment's root."""
    statistics: Array
    """(F, COLUMN_COUNT). The row of a root is that of its whole group."""


def merge_fragments(
    fragments: Fragments,
    score_pairs: PairScorer,
    range_image: RangeImage,
    max_gap: float,
    previous_labels: Array | None = None,
) -> Groups:
    """Return the objects among `fragments`. Groups farther apart than `max_gap` metres are not joined.

    No border between two of the non-zero `previous_labels` (F,) is evident.
    """
    groups = Groups(np.arange(len(fragments.statistics)), fragments.statistics.copy())
    borders = fragments.borders
    # Borders along an instance mask's edge come last, when the detections of both sides are evident.
    ranks = _DETECTION_LOG_ODDS * borders.crosses_mask_edge - borders.log_odds_sums / borders.link_counts
    labels = np.zeros_like(groups.parents) if previous_labels is None else previous_labels.copy()
    _merge_evident_borders(groups, borders, ranks.argsort(kind="stable"), labels)
    for threshold in _ROUND_THRESHOLDS:
        pairs, features = describe_pairs(
            build_group_graph(fragments, *groups), groups.statistics, range_image, max_gap
        )
        log_odds = score_pairs(features, pairs, groups.parents) + _compute_detection_log_odds(
            groups.statistics, pairs
        )
        if not (log_odds > 0).any():
            break
        order = (-log_odds).argsort(kind="stable")
        _merge_pairs(groups, pairs[order[log_odds[order] > threshold * (log_odds.max() > threshold)]])
    return groups


@kernel
def _merge_evident_borders(groups: Groups, borders: Borders, order: Array, labels: Array) -> None:
    """Visit `borders` in `order`, as Kruskal's algorithm does. A union takes its larger member's label."""
    parents, statistics = groups
    for border in order:
        first = find_root(parents, borders.fragments[border, 0])
        second = find_root(parents, borders.fragments[border, 1])
        if first == second:
            continue
        if statistics[first, column.COUNT] < statistics[second, column.COUNT]:
            first, second = second, first
        log_odds = borders.log_odds_sums[border] / borders.link_counts[border]
        if statistics[second, column.COUNT] < MIN_GROUP_CELL_COUNT:
            is_joined = log_odds > _MIN_ATTACHMENT_LOG_ODDS
        else:
            is_joined = log_odds > _MIN_EVIDENT_LOG_ODDS and _is_compatible(statistics, first, second)
            is_joined &= labels[first] == labels[second] or min(labels[first], labels[second]) == 0
        if is_joined:
            labels[first] = labels[first] or labels[second]
            join_groups(parents, statistics, first, second)
    _flatten_forest(parents)


@inlined
def _is_compatible(statistics: Array, first: int, second: int) -> bool:
    first_detection = get_detection(statistics, first)
    second_detection = get_detection(statistics, second)
    if first_detection != second_detection and min(first_detection, second_detection) >= 0:
        return False
    log_radius = min(
        get_mean(statistics, first, column.LOG_RADIUS), get_mean(statistics, second, column.LOG_RADIUS)
    )
    return measure_embedding_distance(
        statistics, first, second, EMBEDDING_SIZE
    ) < _MAX_EVIDENT_DISTANCE * math.exp(log_radius)


@kernel
def _compute_detection_log_odds(statistics: Array, pairs: Array) -> Array:
    """Return the instance mask's evidence (P,) that each of `pairs` (P, 2), larger first, is one object."""
    log_odds = np.zeros(len(pairs))
    for i in range(len(pairs)):
        large_detection = get_detection(statistics, pairs[i, 0])
        small_detection = get_detection(statistics, pairs[i, 1])
        size_ratio = statistics[pairs[i, 1], column.COUNT] / statistics[pairs[i, 0], column.COUNT]
        if large_detection == small_detection:
            log_odds[i] = _DETECTION_LOG_ODDS * (large_detection > 0)
        elif min(large_detection, small_detection) >= 0 and (
            small_detection or size_ratio > _MIN_UNDETECTED_RATIO
        ):
            log_odds[i] = -_DETECTION_LOG_ODDS
    return log_odds


@kernel
def _merge_pairs(groups: Groups, pairs: Array) -> None:
    """Join each of `pairs` (P, 2), larger first, unless one was absorbed or the smaller has grown."""
    parents, statistics = groups
    has_grown = np.zeros(len(parents), np.bool_)
    for i in range(len(pairs)):
        large = pairs[i, 0]
        small = pairs[i, 1]
        if parents[large] == large and parents[small] == small and not has_grown[small]:
            join_groups(parents, statistics, large, small)
            has_grown[large] = True
    _flatten_forest(parents)


@inlined
def _flatten_forest(parents: Array) -> None:
    for index in range(len(parents)):
        parents[index] = find_root(parents, index)

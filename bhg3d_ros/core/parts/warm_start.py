"""Transfer an object's tree, node ids and fits from earlier frames to the current one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import ModelConfig
from bhg3d_ros.core.fitting.fit_scoring import ScoredFit
from bhg3d_ros.core.fitting.gauss_newton import Fit
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_brute_force
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.geometry.swept_solid import transform_solid
from bhg3d_ros.core.grouping.segment_tree import Grouping, group_surface
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    dot,
    get_row,
    scale_vector,
    set_row,
    subtract,
    transform_point,
)

_MAX_MATCH_DISTANCE = 2.5  # From a sample to the nearest old one, in sample spacings.
_MAX_UNMATCHED_FRACTION = 0.03  # With more unmatched samples than this, the old tree is not reused.
_REASSESSMENT_PRIOR_SCALE = 0.3


class WarmStart(NamedTuple):
    """An object's last clustering and last fits, which may be from different frames.

    Each motion is a rigid (4, 4) transform from that frame's input coordinates to the current frame's.
    """

    grouping: Grouping
    node_ids: Array  # The id of each node of grouping, by node index.
    grouping_motion: Array
    fits_by_id: dict[int, ScoredFit]  # By part id, in the unit-area frame of surface.
    surface: SampledSurface
    surface_motion: Array
    is_reclustering_due: bool  # Whether to cluster again even if no new surface is visible.
    is_reassessed: bool = False  # Whether the earlier parts and fits get little advantage over new ones.


def update_grouping(
    surface: SampledSurface, warm_start: WarmStart, model_config: ModelConfig
) -> tuple[Grouping, Array]:
    """Return a grouping of `surface`, and each node's id by node index, or 0 if it inherits none.

    The tree of `warm_start` is reused if it matches the new samples and reclustering is not due.
    """
    old_grouping = warm_start.grouping
    old_hierarchy = old_grouping.hierarchy
    transform = _compute_surface_transform(old_grouping.surface, warm_start.grouping_motion, surface)
    sample_leaves, is_matched, is_reusable = _match_samples(
        old_grouping.surface.points,
        old_grouping.sample_leaves,
        transform,
        surface.points,
        old_hierarchy.leaf_count,
    )
    if is_reusable and not warm_start.is_reclustering_due:
        grouping = Grouping(surface, old_grouping.segments, old_hierarchy, sample_leaves, transform)
        return grouping, warm_start.node_ids

    # The temporal prior uses the old MAP level, whereas ids are inherited between the configured levels.
    map_sample_nodes = old_hierarchy.get_leaf_nodes(old_grouping.select_level())[sample_leaves]
    prior_scale = _REASSESSMENT_PRIOR_SCALE if warm_start.is_reassessed else 1.0
    grouping = group_surface(surface, model_config, np.where(is_matched, map_sample_nodes, -1), prior_scale)

    old_leaf_nodes = old_hierarchy.get_leaf_nodes(old_grouping.select_level(model_config.level))
    new_leaf_nodes = grouping.hierarchy.get_leaf_nodes(grouping.select_level(model_config.level))
    old_sample_nodes = old_leaf_nodes[sample_leaves]
    new_sample_nodes = new_leaf_nodes[grouping.sample_leaves]
    node_ids = np.zeros(2 * grouping.hierarchy.leaf_count - 1, np.int32)
    for old_node, new_node in _match_nodes(old_sample_nodes[is_matched], new_sample_nodes[is_matched]):
        node_ids[new_node] = warm_start.node_ids[old_node]

    # The remaining nodes reuse the ids of old nodes that were not parts.
    unused_ids = iter(np.delete(warm_start.node_ids, old_leaf_nodes).tolist())
    for node in np.flatnonzero(node_ids == 0).tolist():
        node_ids[node] = next(unused_ids, 0)
    return grouping, node_ids


def transform_previous_fits(warm_start: WarmStart, surface: SampledSurface) -> dict[int, ScoredFit]:
    """Return the fits of `warm_start` by part id, with their solids in the unit-area frame of `surface`."""
    transform = _compute_surface_transform(warm_start.surface, warm_start.surface_motion, surface)
    fits_by_id = {}
    for part_id, (fit, has_constant_radius, is_circular, score) in warm_start.fits_by_id.items():
        solid = transform_solid(fit.solid, transform)
        transformed_fit = Fit(solid, fit.sigma, fit.cost, fit.violation_fraction)
        fits_by_id[part_id] = ScoredFit(transformed_fit, has_constant_radius, is_circular, score)
    return fits_by_id


def _compute_surface_transform(
    old_surface: SampledSurface, motion: Array, new_surface: SampledSurface
) -> Array:
    """Return the (4, 4) similarity between the surfaces' unit-area frames, given their input's `motion`."""
    return _compose_similarity(
        old_surface.centre, old_surface.scale, motion, new_surface.centre, new_surface.scale
    )


@kernel
def _compose_similarity(
    old_centre: Array, old_scale: float, motion: Array, new_centre: Array, new_scale: float
) -> Array:
    similarity = motion.copy()
    for d in range(3):
        set_row(similarity, d, scale_vector(get_row(motion, d), old_scale / new_scale))
        moved_centre = transform_point(motion, (old_centre[0], old_centre[1], old_centre[2]))
        similarity[d, 3] = (moved_centre[d] - new_centre[d]) / new_scale
    return similarity


@kernel
def _match_samples(
    old_points: Array, old_sample_leaves: Array, transform: Array, points: Array, leaf_count: int
) -> tuple[Array, Array, bool]:
    """Match each of `points` (N, 3) to the nearest of `old_points` (M, 3) under `transform` (4, 4).

    Return the leaf (N,) of each match, a mask (N,) of the matches that are close, and whether the old tree
    can be reused: every leaf has a sample, and nearly all samples have a close match.
    """
    transformed_points = np.empty((len(old_points), 3))
    for i in range(len(old_points)):
        set_row(transformed_points, i, transform_point(transform, get_row(old_points, i)))
    nearest_indices = find_nearest_brute_force(transformed_points, points)

    sample_leaves = np.empty(len(points), np.int32)
    is_matched = np.empty(len(points), np.bool_)
    leaf_has_sample = np.zeros(leaf_count, np.bool_)
    matched_count = 0
    for i in range(len(points)):
        offset = subtract(get_row(transformed_points, nearest_indices[i]), get_row(points, i))
        sample_leaves[i] = old_sample_leaves[nearest_indices[i]]
        # On a surface of unit area, the squared sample spacing is 1 / len(points).
        is_matched[i] = dot(offset, offset) < _MAX_MATCH_DISTANCE**2 / len(points)
        leaf_has_sample[sample_leaves[i]] = True
        matched_count += is_matched[i]
    has_enough_matches = matched_count >= (1.0 - _MAX_UNMATCHED_FRACTION) * len(points)
    return sample_leaves, is_matched, bool(leaf_has_sample.all()) and has_enough_matches


def _match_nodes(old_sample_nodes: Array, new_sample_nodes: Array) -> list[tuple[int, int]]:
    """Return one-to-one pairs (old node, new node) that maximise the number of samples in common."""
    old_nodes, rows = np.unique(old_sample_nodes, return_inverse=True)
    new_nodes, columns = np.unique(new_sample_nodes, return_inverse=True)
    overlap_counts = np.zeros((len(old_nodes), len(new_nodes)))
    np.add.at(overlap_counts, (rows, columns), 1.0)
    assignment = zip(*linear_sum_assignment(-overlap_counts), strict=True)
    return [(old_nodes[i], new_nodes[j]) for i, j in assignment if overlap_counts[i, j]]

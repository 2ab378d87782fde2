"""Scores a scene against the ground truth of a simulated workcell. Lengths are in metres."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.scene.supports.structure import Container
from evaluation.segmentation_metrics import count_label_pairs
from evaluation.workcells.frames import WorkcellFrame

_MIN_VISIBLE_PIXEL_COUNT = 3000  # A level line across a wall has fewer.
_ON_SUPPORT_TOLERANCE = 0.002
_MAX_HEIGHT_ERROR = 0.01
_MAX_TILT = np.radians(5)
_MAX_CENTRE_OUTSET = 0.02
_UNMATCHED_COST = 1e3


class Matches(NamedTuple):
    """The result of matching found supports or containers, one to one, with the true ones."""

    expected_count: int
    unmatched_count: int
    """Of those that were found."""
    errors: Array
    """(M, 2) the position error and the size error of each expected one that was found."""


def count_false_objects(predicted_labels: Array, true_labels: Array) -> int:
    """Return how many predicted objects lie mostly on structure, where `true_labels` is 0."""
    counts = count_label_pairs(predicted_labels, true_labels)[1:]
    return int(np.sum(2 * counts[:, 0] > counts.sum(axis=1)))


def match_supports(scene: Scene, frame: WorkcellFrame) -> Matches:
    """Match the supports of `scene` with those of `frame`, of which the visible ones are expected.

    The position error is the height of the found centre above the true support. The size error is how far
    the found outline extends beyond the true one, since it need not cover what is out of view.
    """
    to_world = _compute_world_transform(scene, frame)
    supports = [support.transform(to_world) for support in scene.supports]
    true_supports = frame.furniture.supports
    errors = [[_measure_support_errors(found, true) for found in supports] for true in true_supports]
    structure_points = (
        frame.points[frame.labels == 0] @ frame.sensor_pose[:3, :3].T + frame.sensor_pose[:3, 3]
    )
    is_visible = [_is_support_visible(true, structure_points) for true in true_supports]
    return _match_pairs(errors, len(supports), is_visible)


def match_containers(scene: Scene, frame: WorkcellFrame) -> Matches:
    """Match the containers of `scene` with those of `frame`, whose interior must contain the found centre.

    The position error is the distance between centres. The size error is the largest of the three lengths'.
    """
    to_world = _compute_world_transform(scene, frame)
    containers = [container._replace(pose=to_world @ container.pose) for container in scene.containers]
    true_containers = frame.furniture.containers
    errors = [[_measure_container_errors(found, true) for found in containers] for true in true_containers]
    return _match_pairs(errors, len(containers), [True] * len(true_containers))


def _compute_world_transform(scene: Scene, frame: WorkcellFrame) -> Array:
    """Return the (4, 4) transform from the frame of the results of `scene` to the workcell's world frame."""
    return frame.sensor_pose @ np.linalg.inv(scene.sensor_pose)


def _is_support_visible(support: Plane, points: Array) -> bool:
    level_points = points[abs(support.measure_heights(points)) < _ON_SUPPORT_TOLERANCE]
    return np.sum(support.measure_insets(level_points) > 0) >= _MIN_VISIBLE_PIXEL_COUNT


def _measure_support_errors(found: Plane, true: Plane) -> tuple[float, float]:
    """Return the position error and the size error, which are infinite if the supports cannot match."""
    height_error = float(abs(true.measure_heights(found.point)))
    is_parallel = found.normal @ true.normal > np.cos(_MAX_TILT)
    is_centre_inside = true.measure_insets(found.point[None])[0] > -_MAX_CENTRE_OUTSET
    if not (is_parallel and is_centre_inside and height_error < _MAX_HEIGHT_ERROR):
        return np.inf, np.inf
    return height_error, float(np.max(-true.measure_insets(found.outline), initial=0))


def _measure_container_errors(found: Container, true: Container) -> tuple[float, float]:
    """Return the position error and the size error, which are infinite if the containers cannot match."""
    offset = (found.pose[:3, 3] - true.pose[:3, 3]) @ true.pose[:3, :3]
    if (abs(offset) > true.size / 2).any():
        return np.inf, np.inf
    return float(np.linalg.norm(offset)), float(abs(found.size - true.size).max())


def _match_pairs(errors: Sequence[Sequence[Any]], found_count: int, is_expected: Sequence[bool]) -> Matches:
    """Return the most matches, with the least position error, given `errors` by true and by found index."""
    error_table = np.reshape(errors, (len(is_expected), found_count, 2))
    true_indices, found_indices = linear_sum_assignment(np.minimum(error_table[..., 0], _UNMATCHED_COST))
    pair_errors = error_table[true_indices, found_indices]
    is_matched = np.isfinite(pair_errors[:, 0])
    is_scored = is_matched & np.array(is_expected, bool)[true_indices]
    return Matches(int(sum(is_expected)), found_count - int(is_matched.sum()), pair_errors[is_scored])

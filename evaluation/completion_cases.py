"""Frames with ground truth for completion, and one method's accumulated scores on them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.scene.result import Scene, SceneObject
from evaluation.completion_metrics import (
    GroundTruth,
    compute_f_score,
    compute_support_plane,
    find_impossible_points,
    measure_calibration,
    score_hidden_surface,
    score_whole_surface,
)

MIN_PIXEL_COUNT = 500
"""That an object in a workcell must show in order to be scored."""


class CompletionCase(NamedTuple):
    """A frame, and the ground truth of its objects."""

    cloud: Array  # (H, W, 3) in metres, in the camera's frame
    intrinsics: Array  # (3, 3)
    truths: dict[str, GroundTruth]  # by object name


def create_ground_truth(
    mesh: Sequence, pixel_mask: Array, camera_pose: Array, floor_z: float = 0.0
) -> GroundTruth:
    """Return the truth of `mesh`, above a support at the world's `floor_z`, for `camera_pose` (4, 4)."""
    vertices = (mesh[0] - camera_pose[:3, 3]) @ camera_pose[:3, :3]
    return GroundTruth((vertices, mesh[1]), pixel_mask, compute_support_plane(camera_pose, floor_z))


def match_object(scene: Scene, object_labels: Array, truth: GroundTruth) -> SceneObject | None:
    """Return the object whose id is the commonest of `object_labels` (H, W) on the true pixels, if any."""
    pixel_counts = np.bincount(object_labels[truth.pixel_mask & (object_labels > 0)], minlength=1)
    return next((item for item in scene.objects if item.id == pixel_counts.argmax()), None)


class CompletionScores:
    """Accumulates one method's scores. `scores[name]` lists each view's scores of one object.

    They are the hidden surface's F, precision and recall, and the whole surface's F.
    """

    def __init__(self) -> None:
        self.scores: dict[str, list[tuple[float, float, float, float]]] = defaultdict(list)
        self.impossible_masks: list[Array] = []
        self.probabilities: list[Array] = []
        self.correct_masks: list[Array] = []

    def add_completion(
        self,
        case: CompletionCase,
        name: str,
        item: SceneObject,
        points: Array,
        probabilities: Array | None,
        support: Plane,
    ) -> None:
        """Score the `points` (N, 3) and `probabilities` (N,) of `item`, which is the object `name`."""
        truth = case.truths[name]
        precision, recall, scored_indices, is_correct = score_hidden_surface(points, truth, case.cloud)
        whole_f_score = score_whole_surface(np.vstack([item.points, points]), truth.mesh)
        self.scores[name].append((compute_f_score(precision, recall), precision, recall, whole_f_score))
        self.impossible_masks.append(find_impossible_points(points, case.cloud, case.intrinsics, support))
        if probabilities is not None:
            self.probabilities.append(probabilities[scored_indices])
            self.correct_masks.append(is_correct)

    def add_missed_object(self, name: str) -> None:
        """Score 0 for the object `name`, which was not found."""
        self.scores[name].append((0.0, 0.0, 0.0, 0.0))

    def format_cells(self) -> str:
        """Return Markdown cells: the mean scores, the impossible fraction, calibration error and skill."""
        means = np.vstack(list(self.scores.values())).mean(axis=0)
        impossible_fraction = np.concatenate(self.impossible_masks).mean()
        cells = " | ".join([*(f"{mean:.3f}" for mean in means), f"{impossible_fraction:.2%}"])
        if not self.correct_masks:
            return f"{cells} | |"
        calibration_error, brier_skill = measure_calibration(
            np.concatenate(self.probabilities), np.concatenate(self.correct_masks)
        )
        return f"{cells} | {calibration_error:.3f} | {brier_skill:.2f}"

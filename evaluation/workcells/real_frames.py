"""Loads real frames, and scores them by their labels or by their marks, which are model-labelled points."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from bhg3d_ros import Pipeline
from bhg3d_ros.array_types import Array
from evaluation.recorded_frames import load_frame
from evaluation.segmentation_metrics import count_label_pairs

_Z_UP_SOURCES = ("apc", "arc", "gqcnn")  # The world frame of `kitchen` is that of a tilted camera.
_FOREGROUND_LABEL_SOURCES = ("cleargrasp",)  # All objects share one label, which cannot be scored.
_MIN_OVERLAP = 0.5


class RealFrame(NamedTuple):
    """A recorded cloud and what is known about it. Marks are flat indices of points."""

    points: Array
    """(H, W, 3) or (N, 3) in the optical frame, in metres; zero in holes."""
    labels: Array | None
    """The object of each point; 0 for none."""
    object_marks: Array
    structure_marks: Array
    sensor_pose: Array | None
    up: tuple[float, float, float] | None

    def predict_labels(self, pipeline: Pipeline) -> Array:
        """Return the object id, or -1, that `pipeline` gives each point."""
        return pipeline.process(self.points, sensor_pose=self.sensor_pose, up=self.up).object_labels


class MarkCounts(NamedTuple):
    """The scores of one or more real frames."""

    found_object_count: int
    object_count: int
    covered_mark_count: int
    """Structure marks that are inside an object."""
    structure_mark_count: int


def load_real_frame(path: Path) -> RealFrame:
    """Return the frame in SOURCE/NAME.npz, which holds either `depth` and `K`, or `points`."""
    with np.load(path) as archive:
        points, arrays = (archive["points"], dict(archive)) if "points" in archive else load_frame(path)
    has_labels = "label" in arrays and path.parent.name not in _FOREGROUND_LABEL_SOURCES
    labels = (arrays["label"] * (points[..., 2] > 0)).astype(int) if has_labels else None
    object_marks = _read_marks(arrays, "object", points.shape[1])
    structure_marks = _read_marks(arrays, "structure", points.shape[1])
    sensor_pose = arrays.get("sensor_pose")
    has_z_up = sensor_pose is not None and path.parent.name in _Z_UP_SOURCES
    return RealFrame(
        points, labels, object_marks, structure_marks, sensor_pose, (0, 0, 1) if has_z_up else None
    )


def score_real_frame(frame: RealFrame, predicted_labels: Array) -> MarkCounts:
    """Return the scores of `predicted_labels`, whose objects count from 1.

    An object is found if its intersection over union with a predicted one is above 0.5. In a frame without
    labels, it is found if its mark has an id that no other mark, on an object or on structure, shares.
    """
    structure_ids = predicted_labels.ravel()[frame.structure_marks]
    if frame.labels is None:
        object_ids = predicted_labels.ravel()[frame.object_marks]
        mark_counts = np.sum(object_ids[:, None] == np.concatenate([object_ids, structure_ids]), axis=1)
        is_found = (object_ids > 0) & (mark_counts == 1)
    else:
        is_found = _compute_best_overlaps(predicted_labels, frame.labels) > _MIN_OVERLAP
    return MarkCounts(int(is_found.sum()), len(is_found), int(np.sum(structure_ids > 0)), len(structure_ids))


def _read_marks(arrays: dict[str, Array], prefix: str, image_width: int) -> Array:
    """Return the flat indices of the marks PREFIX_indices, or PREFIX_pixels as (u, v), in `arrays`."""
    pixels = arrays.get(f"{prefix}_pixels", np.empty((0, 2))).astype(int)
    return arrays.get(f"{prefix}_indices", pixels[:, 1] * image_width + pixels[:, 0])


def _compute_best_overlaps(predicted_labels: Array, true_labels: Array) -> Array:
    """Return each true object's largest intersection over union with a predicted object."""
    counts = count_label_pairs(predicted_labels, true_labels)
    true_counts = counts.sum(axis=0)
    unions = counts.sum(axis=1, keepdims=True) + true_counts - counts
    overlaps = (counts / np.maximum(unions, 1))[1:, 1:]
    return overlaps.max(axis=0, initial=0)[true_counts[1:] > 0]

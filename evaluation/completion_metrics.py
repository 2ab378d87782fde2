"""Scores a completion against the true mesh. Lengths are in metres, in the camera's frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter
from scipy.spatial import KDTree

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.core.geometry.plane import Plane, create_plane
from bhg3d_ros.sources.simulation.mesh_primitives import create_ray_caster

DISTANCE_TOLERANCE = 0.005  # a generated point this near the true surface is correct
SAMPLE_SPACING = 0.003
WHOLE_SURFACE_TOLERANCE = 0.01
_RECALL_POINT_COUNT = 4000


class GroundTruth(NamedTuple):
    """One object in one frame."""

    mesh: tuple[Array, Array]  # vertices (V, 3) and faces (F, 3)
    pixel_mask: Array  # (H, W) where the object is visible
    support: Plane | None  # if it is known, recall excludes the surface that lies on it


def compute_support_plane(camera_pose: Array, z: float = 0.0) -> Plane:
    """Return the world's horizontal plane at `z` in the frame of a camera at `camera_pose` (4, 4)."""
    return create_plane((0, 0, 1), (0, 0, z)).transform(np.linalg.inv(camera_pose))


def measure_mesh_distances(mesh: Sequence, points: Array) -> Array:
    """Return the distance (N,) from each of `points` (N, 3) to `mesh`, a (vertices, faces) pair."""
    if len(points) == 0:
        return np.zeros(0)
    return create_ray_caster([mesh]).compute_distance(points.astype(np.float32)).numpy()


def find_distant_points(points: Array, reference_points: Array) -> Array:
    """Return which of `points` (N, 3) are over DISTANCE_TOLERANCE from all `reference_points` (M, 3)."""
    distances, _ = KDTree(reference_points).query(points, distance_upper_bound=DISTANCE_TOLERANCE)
    return distances > DISTANCE_TOLERANCE


def compute_voxel_keys(points: Array, voxel_size: float) -> Array:
    """Return a number (N,) that identifies the voxel of each of `points` (N, 3)."""
    return np.floor(points / voxel_size) @ (1.0, 2.0**16, 2.0**32)


def score_hidden_surface(
    points: Array, truth: GroundTruth, cloud: Array
) -> tuple[float, float, Array, Array]:
    """Score the generated `points` (N, 3) that are away from the object's points in `cloud` (H, W, 3).

    Returns precision, recall, the indices (M,) of the scored points, and which (M,) of those are correct.
    One point per voxel of SAMPLE_SPACING is scored, so that dense regions have no extra weight.
    """
    observed_points = cloud[truth.pixel_mask]
    hidden_indices = np.flatnonzero(find_distant_points(points, observed_points))
    if len(hidden_indices) == 0:
        return 0.0, 0.0, hidden_indices, np.zeros(0, bool)
    recall = _measure_recall(points[hidden_indices], truth, observed_points)
    voxel_keys = compute_voxel_keys(points[hidden_indices], SAMPLE_SPACING)
    scored_indices = hidden_indices[np.unique(voxel_keys, return_index=True)[1]]
    is_correct = measure_mesh_distances(truth.mesh, points[scored_indices]) <= DISTANCE_TOLERANCE
    return is_correct.mean(), recall, scored_indices, is_correct


def _measure_recall(generated_points: Array, truth: GroundTruth, observed_points: Array) -> float:
    """Return the fraction of the true hidden surface that is near `generated_points`."""
    true_points, _, _ = sample_mesh_uniformly(*truth.mesh, np.random.default_rng(0), _RECALL_POINT_COUNT)
    true_points = true_points[find_distant_points(true_points, observed_points)]
    if truth.support is not None:
        true_points = true_points[truth.support.measure_heights(true_points) > SAMPLE_SPACING]
    if len(true_points) == 0:
        return 1.0
    return 1.0 - find_distant_points(true_points, generated_points).mean()


def score_whole_surface(points: Array, mesh: Sequence) -> float:
    """Return the F of observed and generated `points` (N, 3) against `mesh`, at WHOLE_SURFACE_TOLERANCE."""
    points = points[np.unique(compute_voxel_keys(points, SAMPLE_SPACING), return_index=True)[1]]
    true_points, _, _ = sample_mesh_uniformly(*mesh, np.random.default_rng(0), _RECALL_POINT_COUNT)
    distances, _ = KDTree(points).query(true_points, distance_upper_bound=WHOLE_SURFACE_TOLERANCE)
    precision = np.mean(measure_mesh_distances(mesh, points) <= WHOLE_SURFACE_TOLERANCE)
    return compute_f_score(precision, np.isfinite(distances).mean())


def compute_f_score(precision: float, recall: float) -> float:
    """Return the harmonic mean of `precision` and `recall`, or 0 if both are 0."""
    return 2 * precision * recall / max(precision + recall, 1e-9)


def find_impossible_points(points: Array, cloud: Array, intrinsics: Array, support: Plane) -> Array:
    """Return which of `points` (N, 3) are in free space or below `support`.

    A point is in free space if it is in front of `cloud` (H, W, 3) at its pixel and all that pixel's
    neighbours. `intrinsics` is the (3, 3) camera matrix.
    """
    min_depths = np.pad(minimum_filter(np.nan_to_num(cloud[..., 2]), 3), 1)
    homogeneous_pixels = np.rint((points / points[:, 2:]) @ intrinsics.T).astype(int)
    padded_pixels = homogeneous_pixels[:, 1::-1] + 1  # (row, column); the padding is never free
    rows, columns = padded_pixels.clip(0, np.subtract(min_depths.shape, 1)).T
    is_free = points[:, 2] < min_depths[rows, columns] - DISTANCE_TOLERANCE
    return is_free | (support.measure_heights(points) < -DISTANCE_TOLERANCE)


def measure_calibration(probabilities: Array, is_correct: Array) -> tuple[float, float]:
    """Return the calibration error of `probabilities` (N,) over ten bins, and their Brier skill score.

    The skill is relative to the best constant prediction of `is_correct` (N,).
    """
    errors = probabilities - is_correct
    bin_errors = np.bincount(np.minimum(10 * probabilities, 9).astype(int), errors)
    calibration_error = np.abs(bin_errors).sum() / len(is_correct)
    brier_skill = 1.0 - np.mean(errors**2) / is_correct.var()
    return calibration_error, brier_skill

"""Corrects a camera's pose by projective point-to-plane ICP against the world. Lengths are in metres."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_brute_force
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    compute_moments,
    dot,
    get_column,
    get_row,
    norm,
    normalise_vector,
    rotate_vector,
    set_row,
    subtract,
    transform_point,
)
from bhg3d_ros.scene.tracking.registration import add_residual, apply_damped_update, compute_robust_weight
from bhg3d_ros.world.fused_surface import FusedSurface
from bhg3d_ros.world.view import ON_STRUCTURE, View, ViewImage, classify_points

_MAX_ROBUST_SCALE = 0.048  # A residual of the robust scale has a weight of a quarter.
_MIN_ROBUST_SCALE = 0.003
_CONVERGED_STEP_RATIO = 0.01  # of a step to the robust scale, at which that is halved
_MAX_ITERATION_COUNT = 50
# The weights of the given pose, against 1 for a point.
_ROTATION_PRIOR_WEIGHT = 0.3
_TRANSLATION_PRIOR_WEIGHT = 1.0
_TYPICAL_RADIUS = 0.2  # converts a rotation to a displacement
_MIN_CORRECTION_LIMIT = 0.015  # that objects may add to the correction from structure
_CORRECTION_LIMIT_RATIO = 3.0  # of that limit to the error that the structure shows
_MIN_STRAY_DISTANCE = 0.002  # of a remembered point from the outline of an object
_MAX_TARGET_COUNT = 4000  # cells of objects, among which that outline is searched
_SURFEL_COUNT = 1500  # that are sampled from all objects together
_MAX_AVERAGED_COUNT = 8  # views whose given poses place the world
_ERROR_DECAY = 0.9  # per refinement
_MAX_STILL_CHANGE = 1e-3  # of any element of the pose of a camera that has not moved


class PoseRefiner:
    """Aligns each view with the structure, and then also with the objects.

    Objects may have moved, so they change the pose no more than the errors that the structure has shown.
    """

    def __init__(self) -> None:
        self._given_pose = np.full((4, 4), np.nan)
        self._correction = np.eye(4)
        self._typical_error = 0.0
        self._averaged_count = 1

    def refine_pose(self, view: View, structure_samples: Array, surfaces: Sequence[FusedSurface]) -> View:
        """Return `view` with a corrected pose. `structure_samples` (N, 6) are points and normals."""
        if abs(view.pose - self._given_pose).max() < _MAX_STILL_CHANGE:
            return view.replace_pose(self._correction @ view.pose)
        self._given_pose = view.pose
        offsets = abs(view.classify_samples(structure_samples).offsets)
        residuals = np.append(offsets[offsets < _MAX_ROBUST_SCALE], 0)
        robust_scale = float(np.clip(2 * np.median(residuals), _MIN_ROBUST_SCALE, _MAX_ROBUST_SCALE))
        aligned_view = _align_view(view, structure_samples, len(structure_samples), robust_scale)
        error = sum(_measure_displacement(view, aligned_view))
        self._typical_error = max(error, _ERROR_DECAY * self._typical_error)
        limit = max(_MIN_CORRECTION_LIMIT, _CORRECTION_LIMIT_RATIO * self._typical_error)
        sample_count = _SURFEL_COUNT // max(len(surfaces), 3)
        samples = np.vstack(
            [structure_samples, *(surface.sample_surfels(sample_count + 1) for surface in surfaces)]
        )
        refined_view = _align_view(
            aligned_view, samples, len(structure_samples), min(limit, _MAX_ROBUST_SCALE)
        )
        if _measure_displacement(aligned_view, refined_view)[0] > limit:
            refined_view = aligned_view
        self._correction = refined_view.pose @ np.linalg.inv(view.pose)
        return refined_view

    def share_correction(self, centre: Array) -> Array | None:
        """Return a motion (4, 4) of the world and the last view that makes the mean correction zero.

        The first pose is no more accurate than the others. `centre` (3,) is the world's. After
        _MAX_AVERAGED_COUNT views the result is None, and the world stays where it is.
        """
        if self._averaged_count == _MAX_AVERAGED_COUNT:
            return None
        self._averaged_count += 1
        rotation_vector = Rotation.from_matrix(self._correction[:3, :3]).as_rotvec()
        shift = transform_points(centre, self._correction) - centre
        motion = np.eye(4)
        motion[:3, :3] = Rotation.from_rotvec(-rotation_vector / self._averaged_count).as_matrix()
        motion[:3, 3] = centre - motion[:3, :3] @ centre - shift / self._averaged_count
        self._correction = motion @ self._correction
        return motion


def _measure_displacement(first: View, second: View) -> tuple[float, float]:
    """Return how far apart two poses put a typical point, and their angle times that point's range."""
    patches = first.frame.surfaces.patches
    centre = patches.centres[patches.block_counts.argmax()] if len(patches.centres) else np.zeros(3)
    difference = first.pose - second.pose
    angle = np.linalg.norm(difference[:3, :3], 2)
    return float(np.linalg.norm(difference @ np.append(centre, 1))), float(angle * np.linalg.norm(centre))


def _align_view(view: View, samples: Array, structure_count: int, robust_scale: float) -> View:
    """Return `view` aligned with `samples` (N, 6), of which the first `structure_count` are structure."""
    indices = np.flatnonzero(np.isfinite(view.classify_samples(samples).offsets))
    if not len(indices):
        return view
    structure_count = int(np.searchsorted(indices, structure_count))
    targets = np.vstack([np.empty((0, 3)), *(view.clouds if structure_count < len(indices) else ())])
    targets = targets[:: len(targets) // _MAX_TARGET_COUNT + 1].copy()
    motion = np.eye(4)
    _estimate_motion(view.image, samples[indices], structure_count, targets, robust_scale, motion)
    return view.replace_pose(np.linalg.solve(motion, view.pose))


@kernel
def _estimate_motion(
    image: ViewImage, samples: Array, structure_count: int, targets: Array, robust_scale: float, motion: Array
) -> None:
    """Refine `motion` (4, 4), which takes `samples` onto `image`. `targets` (M, 3) are on its objects."""
    points = np.empty((len(samples), 3))
    normals = np.empty((len(samples), 3))
    strays = np.empty((len(samples), 3))
    camera = get_column(image.pose, 0, 3)
    initial_centre = compute_moments(samples[:, :3].copy(), False)[0]
    for _ in range(_MAX_ITERATION_COUNT):
        for i in range(len(samples)):
            set_row(points, i, transform_point(motion, get_row(samples, i)))
            set_row(normals, i, rotate_vector(motion, (samples[i, 3], samples[i, 4], samples[i, 5])))
        centre = compute_moments(points, False)[0]
        _, cells, offsets = classify_points(image, points, normals)
        matrix = np.zeros((6, 6))
        update = np.zeros(6)  # The right-hand side, until it is solved in place.
        stray_count = 0
        for i in range(len(samples)):
            is_on_structure = image.cell_states[cells[i]] == ON_STRUCTURE
            if i >= structure_count and offsets[i] < -_MIN_STRAY_DISTANCE * (1 if is_on_structure else 2):
                set_row(strays, stray_count, get_row(points, i))
                stray_count += len(targets) > 0
            elif is_on_structure == (i < structure_count) and offsets[i] < math.inf:
                # A range image biases the surface where it is seen at a grazing angle.
                cosine = dot(get_row(normals, i), normalise_vector(subtract(camera, get_row(points, i))))
                weight = compute_robust_weight(offsets[i], robust_scale) * min(max(4 * cosine - 1, 0.0), 1.0)
                add_residual(
                    matrix,
                    update,
                    subtract(get_row(points, i), centre),
                    get_row(normals, i),
                    offsets[i],
                    weight,
                )
        # Views from different sides share little but the objects' tops, which only their outlines locate.
        if stray_count:
            nearest = find_nearest_brute_force(targets, strays[:stray_count])
            for i in range(stray_count):
                offset = subtract(get_row(targets, nearest[i]), get_row(strays, i))
                distance = max(norm(offset) - _MIN_STRAY_DISTANCE, 0.0)
                weight = compute_robust_weight(distance, robust_scale)
                add_residual(
                    matrix,
                    update,
                    subtract(get_row(strays, i), centre),
                    normalise_vector(offset),
                    distance,
                    weight,
                )
        shift = subtract(centre, initial_centre)
        turn = (motion[2, 1], motion[0, 2], motion[1, 0])  # The rotation vector, since it is small.
        for axis in range(3):
            update[axis] -= _ROTATION_PRIOR_WEIGHT * turn[axis]
            update[axis + 3] -= _TRANSLATION_PRIOR_WEIGHT * shift[axis]
        apply_damped_update(matrix, update, _ROTATION_PRIOR_WEIGHT, _TRANSLATION_PRIOR_WEIGHT, centre, motion)
        rotation = (update[0], update[1], update[2])
        translation = (update[3], update[4], update[5])
        if norm(translation) + _TYPICAL_RADIUS * norm(rotation) < _CONVERGED_STEP_RATIO * robust_scale:
            if robust_scale == _MIN_ROBUST_SCALE:
                break
            robust_scale = max(robust_scale / 2, _MIN_ROBUST_SCALE)

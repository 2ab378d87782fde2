"""Matches a frame's objects to earlier snapshots. In metres, in the frame of the results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    compute_moments,
    get_row,
    norm,
    select_by_rank,
    set_row,
    subtract,
)
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.scene.tracking.registration import MAX_SNAPSHOT_POINT_COUNT, ObjectSnapshot, register_snapshots

NO_SHIFT = (0.0, 0.0, 0.0)
_MAX_CANDIDATE_RANK = 32  # only the shortest shifts are candidates for the common shift
_MAX_COMMON_SHIFT_RATIO = 3.0  # of the common shift to max_step
_SHIFT_PENALTY = 0.08  # the cost per metre of common shift
_MAX_COUNTED_ERROR = 0.03  # metres: the maximum that one object adds to that cost


class Match(NamedTuple):
    """The earlier snapshot that shows the same object as a current one."""

    previous_index: int
    motion: Array
    """(4, 4) from the earlier snapshot to the current one."""


def match_snapshots(
    previous: Sequence[ObjectSnapshot],
    drifts: Sequence[Vector],
    current: Sequence[ObjectSnapshot],
    max_step: float,
) -> tuple[dict[int, Match], Vector]:
    """Return the match of each known object by its index in `current`, and the shift common to all.

    `drifts` are how far the other objects have moved since each of `previous` was taken. Pairs are tried in
    order of their prediction error, up to `max_step`.
    """
    if not (previous and current):
        return {}, NO_SHIFT
    previous_states = np.array(
        [(snapshot.centre, drift) for snapshot, drift in zip(previous, drifts, strict=True)]
    )
    current_centres = np.array([snapshot.centre for snapshot in current])
    common_shift, errors = _estimate_common_shift(previous_states, current_centres, max_step)
    matches: dict[int, Match] = {}
    matched_indices: set[int] = set()
    for pair in errors.argsort(axis=None)[: np.count_nonzero(errors <= max_step)].tolist():
        previous_index, current_index = divmod(pair, len(current))
        if previous_index in matched_indices or current_index in matches:
            continue
        previous_snapshot = previous[previous_index]
        current_snapshot = current[current_index]
        # The centre moves with the object, but also when part of it is occluded.
        shifts = (
            add_scaled(drifts[previous_index], common_shift, 1.0),
            subtract(current_snapshot.centre, previous_snapshot.centre),
            NO_SHIFT,
        )
        motion = np.empty((4, 4))
        if any(register_snapshots(previous_snapshot, shift, current_snapshot, motion) for shift in shifts):
            matches[current_index] = Match(previous_index, motion)
            matched_indices.add(previous_index)
    return matches, common_shift


def create_snapshot(surface: SampledSurface, range_image: RangeImage, support: Plane) -> ObjectSnapshot:
    """Return a snapshot of `surface` in metres. `range_image` and `support` are those of its frame."""
    points, centre = _denormalise_points(
        surface.points[:MAX_SNAPSHOT_POINT_COUNT], surface.centre, surface.scale
    )
    normals = surface.normals[:MAX_SNAPSHOT_POINT_COUNT]
    spacing = surface.scale / math.sqrt(len(points))
    return ObjectSnapshot(points, normals, centre, spacing, range_image, support)


@kernel
def _denormalise_points(normalised_points: Array, centre: Array, scale: float) -> tuple[Array, Vector]:
    """Return `centre` (3,) plus `scale` times `normalised_points` (N, 3), and the mean of the result."""
    points = np.empty((len(normalised_points), 3))
    for i in range(len(points)):
        set_row(
            points, i, add_scaled((centre[0], centre[1], centre[2]), get_row(normalised_points, i), scale)
        )
    return points, compute_moments(points, True)[0]


@kernel
def _estimate_common_shift(
    previous_states: Array, current_centres: Array, max_step: float
) -> tuple[Vector, Array]:
    """Find the shift, such as the camera's, that best predicts the current centres from the previous ones.

    Args:
        previous_states: (M, 2, 3) the centre and the drift of each previous snapshot.
        current_centres: (N, 3).
        max_step: The maximum prediction error of a match, in metres.

    Returns:
        The shift, and the (M, N) prediction errors that remain after it.
    """
    # The candidates are the shift of each pair of snapshots, and no shift.
    current_count = len(current_centres)
    pair_count = len(previous_states) * current_count
    shifts = np.empty((pair_count + 1, 3))
    errors = np.empty((len(previous_states), current_count))
    lengths = np.zeros(pair_count + 1)
    set_row(shifts, pair_count, NO_SHIFT)
    for pair in range(pair_count):
        state = previous_states[pair // current_count]
        predicted_centre = add_scaled(get_row(state, 0), get_row(state, 1), 1.0)
        set_row(shifts, pair, subtract(get_row(current_centres, pair % current_count), predicted_centre))
        lengths[pair] = norm(get_row(shifts, pair))

    best_shift = NO_SHIFT
    best_cost = math.inf
    last_candidate_length = select_by_rank(lengths.copy(), min(_MAX_CANDIDATE_RANK, pair_count))
    max_length = min(last_candidate_length, _MAX_COMMON_SHIFT_RATIO * max_step)
    for candidate in range(len(shifts)):
        if lengths[candidate] <= max_length:
            shift = get_row(shifts, candidate)
            cost = _fill_prediction_errors(shifts, shift, errors) + _SHIFT_PENALTY * lengths[candidate]
            if cost < best_cost:
                best_shift = shift
                best_cost = cost
    _fill_prediction_errors(shifts, best_shift, errors)
    return best_shift, errors


@inlined
def _fill_prediction_errors(shifts: Array, common_shift: Vector, errors: Array) -> float:
    """Fill `errors` (M, N), and return the sum of its column minima, each clipped to _MAX_COUNTED_ERROR."""
    previous_count, current_count = errors.shape
    total_error = 0.0
    for j in range(current_count):
        min_error = _MAX_COUNTED_ERROR
        for i in range(previous_count):
            errors[i, j] = norm(subtract(get_row(shifts, i * current_count + j), common_shift))
            min_error = min(min_error, errors[i, j])
        total_error += min_error
    return total_error

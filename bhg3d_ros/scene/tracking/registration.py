"""Decides whether two snapshots show one object, and estimates its motion. Lengths are in metres."""

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_brute_force
from bhg3d_ros.core.geometry.plane import Plane, measure_height
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    compute_moments,
    cross,
    dot,
    get_column,
    get_row,
    norm,
    normalise_vector,
    rotate_vector,
    scale_vector,
    set_column,
    set_row,
    solve_positive_definite,
    subtract,
    transform_point,
)
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import compute_clearance

MAX_SNAPSHOT_POINT_COUNT = 512
_MAX_QUERY_POINT_COUNT = 96  # of one snapshot, that are looked up in the other
_MIN_OVERLAP_FRACTION = 0.55
_MAX_CONFLICT_FRACTION = 0.1

# The settings of iterative closest point (ICP).
_MAX_ITERATION_COUNT = 10
_INITIAL_ROBUST_SCALE = 0.02  # metres: a pair of points at this distance has a weight of a quarter
_FINAL_ROBUST_SCALE = 0.008
_ROBUST_SCALE_DECAY = 0.6  # per iteration
_MIN_NORMAL_COSINE = 0.6  # of a pair of points
_POINT_TO_POINT_WEIGHT = 0.1  # relative to the point-to-plane residual
_ROTATION_DAMPING = 2e-4
_TRANSLATION_DAMPING = 0.2
_TYPICAL_RADIUS = 0.05  # metres: converts a rotation to a displacement
_CONVERGED_DISPLACEMENT = 0.0005  # metres


class ObjectSnapshot(NamedTuple):
    """An unbiased sample of one object's visible surface in one frame, in the frame of the results."""

    points: Array
    """(N, 3)."""
    normals: Array
    """(N, 3)."""
    centre: Vector
    """The mean of `points`."""
    spacing: float
    """The typical distance between neighbouring `points`."""
    range_image: RangeImage
    support: Plane
    """NO_PLANE if the frame has none."""


@kernel
def register_snapshots(
    previous: ObjectSnapshot, initial_shift: Vector, current: ObjectSnapshot, motion: Array
) -> bool:
    """Return whether two snapshots show one object, and write `motion` (4, 4) from `previous` to `current`.

    They do if most of either lies on the other, and neither lies in the other's free space. So an object may
    be partly occluded, but a can does not match a cup, nor a small box a large one. `initial_shift` is the
    initial estimate of the translation.
    """
    # The second attempt omits ICP, which a missing piece of surface can bias.
    for attempt in range(2):
        for i in range(4):
            for j in range(4):
                motion[i, j] = i == j
        set_column(motion, 0, 3, initial_shift)
        if attempt == 0:
            _refine_motion(previous, current, motion)
        inverse_motion = invert_motion(motion)
        forward_overlap, forward_conflict = _measure_agreement(previous, motion, current)
        backward_overlap, backward_conflict = _measure_agreement(current, inverse_motion, previous)
        if (
            max(forward_overlap, backward_overlap) >= _MIN_OVERLAP_FRACTION
            and max(forward_conflict, backward_conflict) <= _MAX_CONFLICT_FRACTION
        ):
            return True
    return False


@kernel
def invert_motion(motion: Array) -> Array:
    """Return the inverse of the rigid transform `motion` (4, 4)."""
    inverse_motion = motion.copy()
    for axis in range(3):
        set_row(inverse_motion, axis, get_column(motion, 0, axis))
        inverse_motion[axis, 3] = -dot(get_column(motion, 0, axis), get_column(motion, 0, 3))
    return inverse_motion


@routine
def _transform_query_points(points: Array, motion: Array) -> Array:
    """Return the first _MAX_QUERY_POINT_COUNT of `points` (N, 3), transformed by `motion` (4, 4)."""
    queries = np.empty((min(len(points), _MAX_QUERY_POINT_COUNT), 3))
    for i in range(len(queries)):
        set_row(queries, i, transform_point(motion, get_row(points, i)))
    return queries


@routine
def _measure_agreement(source: ObjectSnapshot, motion: Array, target: ObjectSnapshot) -> tuple[float, float]:
    """Return the fractions of `source`, after `motion`, that overlap `target` and that conflict with it.

    A point conflicts if it is in the free space of `target` or below its support.
    """
    queries = _transform_query_points(source.points, motion)
    viewpoint = target.range_image.position
    nearest = find_nearest_brute_force(target.points, queries)
    overlap_fraction = 0.0
    conflict_fraction = 0.0
    for i in range(len(queries)):
        point = get_row(queries, i)
        offset = subtract(point, get_row(target.points, nearest[i]))
        point_range = norm(subtract(point, (viewpoint[0], viewpoint[1], viewpoint[2])))
        noise = 0.002 + 0.004 * point_range * point_range
        if measure_height(target.support, point) < -2.0 * noise:
            conflict_fraction += 1.0 / len(queries)
        elif (
            abs(dot(offset, get_row(target.normals, nearest[i]))) < noise
            and norm(offset) < noise + 1.5 * target.spacing
        ):
            overlap_fraction += 1.0 / len(queries)
        elif (
            norm(offset) > 2.0 * noise
            and compute_clearance(target.range_image, point[0], point[1], point[2]) > 2.0 * noise
        ):
            conflict_fraction += 1.0 / len(queries)
    return overlap_fraction, conflict_fraction


@inlined
def add_residual(
    matrix: Array, rhs: Array, lever_arm: Vector, direction: Vector, residual: float, weight: float
) -> None:
    """Add a `residual` along `direction` to the normal equations `matrix` (6, 6) and `rhs` (6,)."""
    moment = cross(lever_arm, direction)
    jacobian = (moment[0], moment[1], moment[2], direction[0], direction[1], direction[2])
    for i in range(6):
        rhs[i] += weight * jacobian[i] * residual
        for j in range(i + 1):
            matrix[i, j] += weight * jacobian[i] * jacobian[j]


@routine
def _refine_motion(previous: ObjectSnapshot, current: ObjectSnapshot, motion: Array) -> None:
    """Refine `motion` (4, 4) by ICP. Damping keeps the initial value along unconstrained directions."""
    robust_scale = _INITIAL_ROBUST_SCALE
    for _ in range(_MAX_ITERATION_COUNT):
        queries = _transform_query_points(previous.points, motion)
        nearest = find_nearest_brute_force(current.points, queries)
        centre = compute_moments(queries, False)[0]
        matrix = np.zeros((6, 6))
        update = np.zeros(6)  # The right-hand side, until it is solved in place.
        for i in range(len(queries)):
            offset = subtract(get_row(current.points, nearest[i]), get_row(queries, i))
            lever_arm = subtract(get_row(queries, i), centre)
            normal = get_row(current.normals, nearest[i])
            if dot(normal, rotate_vector(motion, get_row(previous.normals, i))) > _MIN_NORMAL_COSINE:
                weight = compute_robust_weight(norm(offset), robust_scale)
                excess_distance = norm(offset) - current.spacing
                add_residual(matrix, update, lever_arm, normal, dot(offset, normal), weight)
                direction = normalise_vector(offset)
                point_weight = _POINT_TO_POINT_WEIGHT * weight * (excess_distance > 0.0)
                add_residual(matrix, update, lever_arm, direction, excess_distance, point_weight)
        apply_damped_update(matrix, update, _ROTATION_DAMPING, _TRANSLATION_DAMPING, centre, motion)
        displacement = norm((update[3], update[4], update[5])) + _TYPICAL_RADIUS * norm(
            (update[0], update[1], update[2])
        )
        if displacement < _CONVERGED_DISPLACEMENT and robust_scale == _FINAL_ROBUST_SCALE:
            break
        robust_scale = max(_ROBUST_SCALE_DECAY * robust_scale, _FINAL_ROBUST_SCALE)


@inlined
def compute_robust_weight(residual: float, robust_scale: float) -> float:
    """Return the Geman-McClure weight of `residual`, which is a quarter at `robust_scale`."""
    return (1.0 + (residual / robust_scale) ** 2) ** -2


@routine
def apply_damped_update(
    matrix: Array,
    update: Array,
    rotation_damping: float,
    translation_damping: float,
    centre: Vector,
    motion: Array,
) -> None:
    """Solve the normal equations `matrix` (6, 6) and `update` (6,) in place, and append that to `motion`."""
    for axis in range(3):
        matrix[axis, axis] += rotation_damping
        matrix[axis + 3, axis + 3] += translation_damping
    solve_positive_definite(matrix, update)
    _apply_update(motion.T, centre, (update[0], update[1], update[2]), (update[3], update[4], update[5]))


@inlined
def _apply_update(transposed_motion: Array, centre: Vector, rotation: Vector, translation: Vector) -> None:
    """Append to a motion the rotation vector `rotation` about `centre`, and then `translation`."""
    for axis in range(3):
        set_row(transposed_motion, axis, _rotate_by_cayley(get_row(transposed_motion, axis), rotation))
    rotated_origin = _rotate_by_cayley(subtract(get_row(transposed_motion, 3), centre), rotation)
    set_row(transposed_motion, 3, add_scaled(rotated_origin, add_scaled(centre, translation, 1.0), 1.0))


@inlined
def _rotate_by_cayley(vector: Vector, rotation: Vector) -> Vector:
    """Rotate `vector` by the Cayley transform of `rotation`, which is orthogonal for any magnitude."""
    half_rotation = scale_vector(rotation, 0.5)
    tangent = cross(half_rotation, vector)
    displacement = add_scaled(tangent, cross(half_rotation, tangent), 1.0)
    return add_scaled(vector, displacement, 2.0 / (1.0 + dot(half_rotation, half_rotation)))

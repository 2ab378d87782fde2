"""The paper's part: circular sections about a spline axis, with the rib length linear in t.

Throughout, `points` and `normals` are (N, 3) in the unit-area frame, with N at most BATCH_SIZE, and represent
`effective_count` points in the evidence. `basis` (V, K) maps the K control points to the axis's polyline.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.evidence import Priors, compute_axis_log_prior, compute_rib_evidence
from bhg3d_ros.core.fitting.tube_least_squares import solve_control_points
from bhg3d_ros.core.geometry.spline import (
    MAX_VERTEX_COUNT,
    evaluate_polyline,
    fill_polyline_vertices,
    find_footpoints,
    measure_polyline,
)
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    compute_moments,
    compute_principal_axes,
    cross,
    dot,
    find_perpendicular,
    get_row,
    norm,
    remove_component,
    scale_vector,
    subtract,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array

_MAX_DISTINCT_COSINE = 0.9  # A second initial direction is tried if its |cosine| with the first is lower.
_INTERSECTION_RIDGE_WEIGHT = 0.005  # Per point. It keeps the intersection of normals near a flat patch.
# Cosines between a normal and its rib.
_MAX_FLIPPED_COSINE = -0.8  # Below this, the least-squares fit reverses the normal.
_MAX_INWARD_COSINE = -0.3  # Below this, the normal counts towards `Tube.inward_fraction`.


class Tube(NamedTuple):
    """A fitted round part, in the unit-area frame."""

    control: Array  # (K, 3) the control points of the axis.
    log_evidence: float  # Eq. 3, with the axis's prior.
    slope: float  # The rib length is slope * t + intercept.
    intercept: float
    sigma: float  # The spread of the rib lengths about that line.
    length: float  # The arc length of the axis.
    turning: float  # The total curvature of the axis, in radians.
    normal_agreement: float  # The mean |cosine| between normals and ribs.
    inward_fraction: float  # The fraction of normals that face the axis.


@routine
def fit_tube(points: Array, normals: Array, basis: Array, effective_count: float, priors: Priors) -> Tube:
    """Fit a tube to `points` and `normals` (N, 3), starting from the better of two straight axes.

    One is the direction that is most nearly perpendicular to the normals, the other the principal axis.
    """
    centroid, covariance = compute_moments(points, True)
    _, normal_moments = compute_moments(normals, False)
    principal_direction = compute_principal_axes(covariance)[2]
    perpendicular_direction = compute_principal_axes(normal_moments)[1]

    # One row for each candidate direction.
    normal_signs = allocate_stack_array(np.float64, 2, PADDED_BATCH_SIZE)
    control_points = np.empty((2, basis.shape[1], 3))
    best_index = 0
    min_error = math.inf
    are_distinct = abs(dot(principal_direction, perpendicular_direction)) < _MAX_DISTINCT_COSINE
    for index in range(2 if are_distinct else 1):
        direction = principal_direction if index else perpendicular_direction
        error = _initialise_axis(
            points, normals, centroid, direction, basis, normal_signs[index], control_points[index]
        )
        if error < min_error:
            best_index = index
            min_error = error
    return refine_tube(
        points,
        normals,
        normal_signs[best_index],
        basis,
        control_points[best_index],
        1,
        effective_count,
        priors,
    )


@routine
def refine_tube(
    points: Array,
    normals: Array,
    normal_signs: Array,
    basis: Array,
    control_points: Array,
    iteration_count: int,
    effective_count: float,
    priors: Priors,
) -> Tube:
    """Alternate footpoint updates with least squares `iteration_count` times, and return the tube.

    `control_points` (K, 3) is the initial axis, and is overwritten. `normal_signs` (N,) is -1 where a normal
    faces the axis, else 1.
    """
    footpoints = allocate_stack_array(np.float64, 1, PADDED_BATCH_SIZE)[0]
    for _ in range(iteration_count):
        update_footpoints(points, basis, control_points, footpoints)
        solve_control_points(points, normals, footpoints, normal_signs, basis, control_points)
    update_footpoints(points, basis, control_points, footpoints)
    return evaluate_tube(points, normals, footpoints, basis, control_points, effective_count, priors)


@inlined
def update_footpoints(points: Array, basis: Array, control_points: Array, footpoints: Array) -> None:
    """Write to `footpoints` (N,) the t of each point's nearest position on the axis of `control_points`."""
    vertices = allocate_stack_array(np.float64, MAX_VERTEX_COUNT, 3)[: len(basis)]
    fill_polyline_vertices(basis, control_points, vertices)
    find_footpoints(vertices, points, footpoints)


@routine
def evaluate_tube(
    points: Array,
    normals: Array,
    footpoints: Array,
    basis: Array,
    control_points: Array,
    effective_count: float,
    priors: Priors,
) -> Tube:
    """Return the tube and its evidence (Eq. 3) for fixed `control_points` (K, 3) and `footpoints` (N,)."""
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    vertices = allocate_stack_array(np.float64, MAX_VERTEX_COUNT, 3)[: len(basis)]
    rib_lengths = allocate_stack_array(np.float64, 1, PADDED_BATCH_SIZE)[0]
    fill_polyline_vertices(basis, control_points, vertices)

    cosine_sum = 0.0
    inward_count = 0.0
    for i in range(len(points)):
        rib = subtract(get_row(points, i), evaluate_polyline(vertices, footpoints[i]))
        rib_lengths[i] = norm(rib)
        cosine = dot(rib, get_row(normals, i)) / (rib_lengths[i] + 1e-12)
        cosine_sum += abs(cosine)
        inward_count += 1.0 if cosine < _MAX_INWARD_COSINE else 0.0

    log_evidence, slope, intercept, sigma = compute_rib_evidence(
        footpoints[: len(points)], rib_lengths, effective_count, priors
    )
    arc_length, total_curvature = measure_polyline(vertices)
    log_evidence += compute_axis_log_prior(arc_length, total_curvature, priors)
    normal_agreement = cosine_sum / len(points)
    inward_fraction = inward_count / len(points)
    return Tube(
        control_points,
        log_evidence,
        slope,
        intercept,
        sigma,
        arc_length,
        total_curvature,
        normal_agreement,
        inward_fraction,
    )


@inlined
def compute_tube_area(tube: Tube) -> float:
    """Return the area of the surface that `tube` generates, with its caps, at its mean radius plus sigma."""
    radius = max(tube.intercept + 0.5 * tube.slope, 0.0) + tube.sigma
    return 2.0 * math.pi * radius * (tube.length + radius)


@inlined
def intersect_normal_lines(points: Array, normals: Array, centroid: Vector, direction: Vector) -> Vector:
    """Return the least-squares intersection of the lines through `points` along `normals`, both (N, 3).

    The lines are projected onto the plane perpendicular to `direction` through `centroid`, the points' mean.
    """
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    u = find_perpendicular(direction, get_row(normals, 0))
    v = cross(direction, u)
    # Each line is a x + b y = c, in the coordinates x along u and y along v.
    sum_aa = _INTERSECTION_RIDGE_WEIGHT * len(points)
    sum_bb = sum_aa
    sum_ab = 0.0
    sum_ac = 0.0
    sum_bc = 0.0
    for i in range(len(points)):
        offset = subtract(get_row(points, i), centroid)
        a = -dot(get_row(normals, i), v)
        b = dot(get_row(normals, i), u)
        c = a * dot(offset, u) + b * dot(offset, v)
        sum_aa += a * a
        sum_ab += a * b
        sum_bb += b * b
        sum_ac += a * c
        sum_bc += b * c
    determinant = sum_aa * sum_bb - sum_ab * sum_ab
    x = (sum_bb * sum_ac - sum_ab * sum_bc) / determinant
    y = (sum_aa * sum_bc - sum_ab * sum_ac) / determinant
    return add_scaled(add_scaled(centroid, u, x), v, y)


@inlined
def _initialise_axis(
    points: Array,
    normals: Array,
    centroid: Vector,
    direction: Vector,
    basis: Array,
    normal_signs: Array,
    control_points: Array,
) -> float:
    """Solve for the axis with footpoints on a line along `direction`, and return the mean squared error.

    Write `control_points` (K, 3), and `normal_signs` (N,): -1 where a normal faces the line, else 1.
    """
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    # The priors depend on which end is t = 0. Deriving it from the points keeps it invariant to rotation.
    if dot(direction, subtract(get_row(points, 0), get_row(points, len(points) - 1))) < 0.0:
        direction = scale_vector(direction, -1.0)
    axis_point = intersect_normal_lines(points, normals, centroid, direction)
    footpoints = allocate_stack_array(np.float64, 1, PADDED_BATCH_SIZE)[0]
    for i in range(min(len(points), BATCH_SIZE)):
        offset = subtract(get_row(points, i), axis_point)
        footpoints[i] = dot(offset, direction)
        rib = remove_component(offset, direction)
        normal_signs[i] = -1.0 if dot(rib, get_row(normals, i)) < _MAX_FLIPPED_COSINE * norm(rib) else 1.0

    # Rescale the footpoints to the range from 0 to 1.
    low = math.inf
    high = -math.inf
    for i in range(min(len(points), BATCH_SIZE)):
        low = min(low, footpoints[i])
        high = max(high, footpoints[i])
    for i in range(min(len(points), BATCH_SIZE)):
        footpoints[i] = (footpoints[i] - low) / (high - low + 1e-24)
    return solve_control_points(points, normals, footpoints, normal_signs, basis, control_points)

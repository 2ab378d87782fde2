"""Fit a solid to points, free space and the support, by reweighted Gauss-Newton steps on true distances.

`projections` is the table of `surface_projection`. It has a column for each residual: first those of the
points, then those of the constraints, then those of the axis's ends.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.fitting.constraint_residuals import add_constraint_residuals
from bhg3d_ros.core.fitting.constraints import FitConstraints, measure_support_height
from bhg3d_ros.core.fitting.solid_parameters import add_regularisation, apply_update, fill_jacobian
from bhg3d_ros.core.geometry.spline import MAX_CONTROL_POINT_COUNT
from bhg3d_ros.core.geometry.surface_projection import (
    AXIS_T_ROW,
    COSINE_ROW,
    DISTANCE_ROW,
    PROJECTION_COLUMN_COUNT,
    PROJECTION_ROW_COUNT,
    WEIGHT_ROW,
    SurfaceProjection,
    project_onto_surface,
    write_projection,
)
from bhg3d_ros.core.geometry.swept_solid import (
    AxisPolyline,
    Solid,
    build_axis_polyline,
    estimate_surface_area,
    evaluate_axis_frame,
)
from bhg3d_ros.core.numerics.fast_math import log
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, scale_vector, solve_positive_definite
from bhg3d_ros.core.numerics.simd import allocate_stack_array

PROFILE_KNOT_COUNT = 13  # The number of radii of a free-form profile. A linear one has 2.

_MAX_PARAMETER_COUNT = 3 * MAX_CONTROL_POINT_COUNT + PROFILE_KNOT_COUNT + 4  # See `solid_parameters`.
_VECTOR_LANE_COUNT = 16
_JACOBIAN_ROW_COUNT = _MAX_PARAMETER_COUNT + 4  # With the distances, and three rows of padding.
_JACOBIAN_COLUMN_COUNT = _VECTOR_LANE_COUNT * (PROJECTION_COLUMN_COUNT // _VECTOR_LANE_COUNT + 1)

_DEGREES_OF_FREEDOM = 3.0  # Of the Student's t distribution that the distances follow.
_INITIAL_SIGMA = 0.02
_MIN_SIGMA = 0.002
_SIGMA_ITERATION_COUNT = 4
_OPPOSED_NORMAL_WEIGHT = 0.1  # Multiplies the weight of a point whose normal opposes the surface's.
_END_WEIGHT = 0.03  # Of the residual at an end of the axis, as a fraction of the total weight of the points.
_MIN_END_UP_COSINE = -0.9  # Below this cosine with the support's normal, an end faces the support.
_MAX_END_DEPTH = 0.03  # Below the rest height, of an end on which the part rests.

# Costs, in nats per point.
_NORMAL_COST = 3.0  # Per unit of 1 - cosine between the normals of a point and of the surface.
_MAX_NORMAL_ERROR = 1.5  # Caps that 1 - cosine.
_LOG_AREA_COST = 0.8
_CONVERGENCE_TOLERANCE = 0.01  # A step that lowers the cost by less than this is the last.


class Fit(NamedTuple):
    """A solid in the unit-area frame, and how well it explains the points and the constraints."""

    solid: Solid
    sigma: float  # The spread of the points about the surface.
    cost: float  # The negative log likelihood per point.
    violation_fraction: float  # The fraction of the surface in free space, below the support or in a wall.


@routine
def refine_solid(
    solid: Solid,
    points: Array,
    normals: Array,
    constraints: FitConstraints,
    max_step_count: int,
    has_constant_radius: bool,
    is_circular: bool,
) -> Fit:
    """Return the fit with the lowest cost within `max_step_count` Gauss-Newton steps from `solid`.

    `points` and `normals` are (N, 3), with N at most BATCH_SIZE. `has_constant_radius` ties the radii
    together, and `is_circular` keeps the section's shape fixed.
    """
    parameter_count = 3 * len(solid.control_points) + len(solid.radii) + 4
    point_count = len(points)
    best_fit = Fit(solid, math.inf, math.inf, 0.0)
    sigma = _INITIAL_SIGMA
    projections = allocate_stack_array(np.float64, PROJECTION_ROW_COUNT, PROJECTION_COLUMN_COUNT)
    matrix = np.empty((parameter_count + 1, parameter_count + 1))
    for remaining_step_count in range(max_step_count, -1, -1):
        polyline = build_axis_polyline(solid)
        project_onto_surface(solid, polyline, points, normals, 2.0 * sigma + 0.01, projections)
        sigma, cost = _weight_point_residuals(projections, point_count)
        residual_count, violation_fraction, constraint_cost = add_constraint_residuals(
            projections, point_count, solid, polyline, constraints, sigma
        )
        cost += constraint_cost + _LOG_AREA_COST * math.log(estimate_surface_area(solid, polyline.length))
        has_converged = 0.0 <= best_fit.cost - cost < _CONVERGENCE_TOLERANCE
        if cost < best_fit.cost:
            best_fit = Fit(solid, sigma, cost, violation_fraction)
        if remaining_step_count == 0 or has_converged:
            break

        residual_count = _add_end_residuals(projections, point_count, residual_count, polyline, constraints)
        _fill_normal_equations(projections, residual_count, solid, polyline, matrix)
        # This is the right-hand side, until it is solved in place.
        update = matrix[parameter_count, :parameter_count]
        add_regularisation(matrix, update, solid, sigma, has_constant_radius, is_circular)
        solve_positive_definite(matrix, update)
        solid = apply_update(solid, polyline, update, is_circular)
    return best_fit


@inlined
def _weight_point_residuals(projections: Array, point_count: int) -> tuple[float, float]:
    """Write each point's robust weight to `projections`. Return sigma and the mean cost per point."""
    assume_column_count(projections, PROJECTION_COLUMN_COUNT)
    sigma = _estimate_sigma(projections, point_count)
    total_cost = 0.0
    for i in range(point_count):
        distance = projections[DISTANCE_ROW, i]
        cosine = projections[COSINE_ROW, i]
        student_term = 1.0 + distance * distance / (_DEGREES_OF_FREEDOM * sigma * sigma)
        distance_cost = 0.5 * (_DEGREES_OF_FREEDOM + 1.0) * log(student_term)
        total_cost += distance_cost + _NORMAL_COST * min(1.0 - cosine, _MAX_NORMAL_ERROR)
        normal_weight = 1.0 if cosine > 0.0 else _OPPOSED_NORMAL_WEIGHT
        projections[WEIGHT_ROW, i] = normal_weight / (student_term * point_count)
    return sigma, math.log(sigma) + total_cost / point_count


@inlined
def _estimate_sigma(projections: Array, point_count: int) -> float:
    """Return the Student's t scale of the points' distances, by fixed-point iteration."""
    mean_distance = 0.0
    for i in range(point_count):
        mean_distance += abs(projections[DISTANCE_ROW, i]) / point_count
    variance = mean_distance * mean_distance + _MIN_SIGMA * _MIN_SIGMA
    for _ in range(_SIGMA_ITERATION_COUNT):
        total = 0.0
        for i in range(point_count):
            squared_distance = projections[DISTANCE_ROW, i] * projections[DISTANCE_ROW, i]
            total += squared_distance / (_DEGREES_OF_FREEDOM * variance + squared_distance)
        variance = (
            _DEGREES_OF_FREEDOM + 1.0
        ) * variance * total / point_count + 0.5 * _MIN_SIGMA * _MIN_SIGMA
    return math.sqrt(variance)


@inlined
def _add_end_residuals(
    projections: Array,
    point_count: int,
    next_column: int,
    polyline: AxisPolyline,
    constraints: FitConstraints,
) -> int:
    """Write residuals that shorten the axis to the points' range of t. Return the next unused column.

    An end on which the part rests gets no residual, since the contact residual positions it.
    """
    min_t = 1.0
    max_t = 0.0
    for i in range(point_count):
        min_t = min(min_t, projections[AXIS_T_ROW, i])
        max_t = max(max_t, projections[AXIS_T_ROW, i])
    for end_t, gap in ((0.0, min_t), (1.0, 1.0 - max_t)):
        normal = scale_vector(evaluate_axis_frame(polyline, end_t)[0], 2.0 * end_t - 1.0)
        end_point = get_row(polyline.vertices, int(end_t) * (len(polyline.vertices) - 1))
        is_resting_end = (
            constraints.rests_on_support
            and dot(normal, constraints.support.direction) <= _MIN_END_UP_COSINE
            and measure_support_height(constraints, end_point) > constraints.rest_height - _MAX_END_DEPTH
        )
        if gap > 1.0 / point_count and not is_resting_end:
            distance = (1.0 / point_count - gap) * polyline.length
            residual = SurfaceProjection(distance, end_t, normal, (0.0, 0.0, 0.0), 0.0, 0.0)
            write_projection(projections, next_column, residual)
            projections[WEIGHT_ROW, next_column] = _END_WEIGHT
            next_column += 1
    return next_column


@inlined
def _fill_normal_equations(
    projections: Array, residual_count: int, solid: Solid, polyline: AxisPolyline, matrix: Array
) -> None:
    """Write the lower triangle of J J' to `matrix` (P + 1, P + 1). Its last row is the right-hand side."""
    assume_column_count(projections, PROJECTION_COLUMN_COUNT)
    row_count = len(matrix)
    jacobian = allocate_stack_array(np.float32, _JACOBIAN_ROW_COUNT, _JACOBIAN_COLUMN_COUNT)
    assert row_count <= _MAX_PARAMETER_COUNT + 1
    padded_count = _VECTOR_LANE_COUNT * ((residual_count + _VECTOR_LANE_COUNT - 1) // _VECTOR_LANE_COUNT)
    fill_jacobian(jacobian, projections, residual_count, solid, polyline)

    # Zero the padding: the columns up to a whole vector, and the three rows that the last block may read.
    for a in range(row_count + 3):
        for i in range(residual_count if a < row_count else 0, padded_count):
            jacobian[a, i] = 0.0

    for a in range(row_count):
        for b in range(0, a + 1, 4):  # A block of four rows reuses each load of row a.
            sum_0 = np.float32(0.0)
            sum_1 = np.float32(0.0)
            sum_2 = np.float32(0.0)
            sum_3 = np.float32(0.0)
            block = jacobian[b:]
            for i in range(padded_count):
                sum_0 += jacobian[a, i] * block[0, i]
                sum_1 += jacobian[a, i] * block[1, i]
                sum_2 += jacobian[a, i] * block[2, i]
                sum_3 += jacobian[a, i] * block[3, i]
            for k, total in enumerate((sum_0, sum_1, sum_2, sum_3)):
                if b + k <= a:
                    matrix[a, b + k] = total

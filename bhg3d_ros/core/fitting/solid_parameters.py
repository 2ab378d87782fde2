"""A solid as a parameter vector: the Jacobian of its residuals, its regularisation, and its update.

For K control points and R radii, the P = 3 K + R + 4 parameters are, in order: the x, y and z of each control
point, the twist about the axis, the radii, the log aspect, the log exponent, and the wall thickness.
"""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.spline import compute_bend_weights, evaluate_basis
from bhg3d_ros.core.geometry.surface_projection import (
    DISTANCE_ROW,
    EXPONENT_DERIVATIVE_ROW,
    FACE_ROW,
    NORMAL_ROW,
    PROJECTION_COLUMN_COUNT,
    RIB_ROW,
    T_ROW,
    WEIGHT_ROW,
)
from bhg3d_ros.core.geometry.swept_solid import AxisPolyline, Solid, evaluate_axis_frame, evaluate_radius
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    clamp,
    cross,
    dot,
    get_column,
    get_row,
    scale_vector,
    set_row,
)
from bhg3d_ros.core.numerics.simd import allocate_stack_array

TYPICAL_WALL_FRACTION = 0.08  # A vessel's prior wall thickness, as a fraction of its mean radius.

# Weights of the regularisation terms, as fractions of the total weight of the points.
_DAMPING_WEIGHT = 0.002
_AXIS_SMOOTHNESS_WEIGHT = 0.0002
_PROFILE_SMOOTHNESS_WEIGHT = 0.001  # It grows with the variance of the points, from this sigma on:
_MAX_PRECISE_SIGMA = 0.006
_CONSTANT_RADIUS_WEIGHT = 100.0
_WALL_PRIOR_WEIGHT = 0.01
_FIXED_PARAMETER_WEIGHT = 1e6

# Bounds on the parameters.
_MIN_RADIUS = 1e-4
_MIN_WALL_THICKNESS = 0.002  # The same as the minimum sigma of a fit.
_MIN_ASPECT = 0.01
_MAX_ASPECT = 100.0
_MIN_EXPONENT = 1.7
_MAX_EXPONENT = 30.0

# Bounds on one update. In addition, it can at most halve a radius or the wall thickness.
_MAX_TWIST_STEP = 0.3  # The tangent of the angle.
_MAX_LOG_ASPECT_STEP = 0.4
_MAX_LOG_EXPONENT_STEP = 0.5


@inlined
def fill_jacobian(
    jacobian: Array, projections: Array, residual_count: int, solid: Solid, polyline: AxisPolyline
) -> None:
    """Write the weighted Jacobian of the first `residual_count` columns of `projections`, and the residuals.

    `jacobian[p, i]` is the displacement of the surface along the normal of projection i, per unit of
    parameter p. Row P holds the distances. Each column is scaled by the square root of its weight.
    `polyline` is the axis of `solid`.
    """
    control_count = len(solid.control_points)
    knot_count = len(solid.radii)
    twist_row = 3 * control_count
    aspect_row = 3 * control_count + knot_count + 1
    # Per residual: the root of its weight, and the factors of the axis's tilt and of the radii.
    factors = allocate_stack_array(np.float64, 3, PROJECTION_COLUMN_COUNT)
    for i in range(residual_count):
        normal = get_column(projections, NORMAL_ROW, i)
        rib = get_column(projections, RIB_ROW, i)
        root_weight = math.sqrt(projections[WEIGHT_ROW, i])
        tangent, _, z_direction = evaluate_axis_frame(polyline, projections[T_ROW, i])
        log_radius_derivative = root_weight * dot(normal, rib)
        tilt_factor = -dot(normal, tangent) * len(polyline.tangents) / polyline.length
        radius_factor = log_radius_derivative / evaluate_radius(solid.radii, projections[T_ROW, i])[0]
        factors[0, i] = root_weight
        factors[1, i] = tilt_factor
        factors[2, i] = radius_factor
        jacobian[twist_row, i] = root_weight * dot(normal, cross(tangent, rib))
        last_rows = jacobian[aspect_row:]  # Log aspect, log exponent, wall thickness and distance.
        last_rows[0, i] = root_weight * dot(normal, z_direction) * dot(rib, z_direction)
        last_rows[1, i] = -log_radius_derivative * projections[EXPONENT_DERIVATIVE_ROW, i]
        last_rows[2, i] = root_weight * 0.5 * projections[FACE_ROW, i]
        last_rows[3, i] = root_weight * projections[DISTANCE_ROW, i]

    for k in range(control_count):
        xyz_rows = jacobian[3 * k :]
        for i in range(residual_count):
            # A control point translates the section, and also tilts it by changing the axis's tangent.
            basis_weight, basis_change = evaluate_basis(solid.basis, k, projections[T_ROW, i])
            translation_term = scale_vector(get_column(projections, NORMAL_ROW, i), basis_weight)
            gradient = add_scaled(
                translation_term, get_column(projections, RIB_ROW, i), factors[1, i] * basis_change
            )
            xyz_rows[0, i], xyz_rows[1, i], xyz_rows[2, i] = scale_vector(gradient, factors[0, i])

    for knot in range(knot_count):
        for i in range(residual_count):
            knot_distance = abs(projections[T_ROW, i] * (knot_count - 1) - knot)
            jacobian[twist_row + 1 + knot, i] = factors[2, i] * max(1.0 - knot_distance, 0.0)


@inlined
def add_regularisation(
    matrix: Array,
    right_hand_side: Array,
    solid: Solid,
    sigma: float,
    has_constant_radius: bool,
    is_circular: bool,
) -> None:
    """Add the smoothness, damping and wall terms of `solid` to the normal equations, in place.

    `matrix` holds their (P, P) lower triangle, and `right_hand_side` is (P,). `has_constant_radius` ties the
    two radii of a linear profile together. `is_circular` fixes the twist, the aspect and the exponent.
    `sigma` is the spread of the points; the noisier they are, the smoother is the profile.
    """
    control_points = solid.control_points
    radii = solid.radii
    parameter_count = len(right_hand_side)
    first_radius_index = 3 * len(control_points) + 1
    twist_index = first_radius_index - 1
    aspect_index = parameter_count - 3
    exponent_index = parameter_count - 2
    wall_index = parameter_count - 1

    for k in range(len(control_points) - 2):
        bend_weights = compute_bend_weights(k, len(control_points))
        for d in range(3):
            bend = dot(
                bend_weights, (control_points[k, d], control_points[k + 1, d], control_points[k + 2, d])
            )
            _add_penalty(matrix, right_hand_side, 3 * k + d, 3, bend_weights, bend, _AXIS_SMOOTHNESS_WEIGHT)

    profile_weight = _PROFILE_SMOOTHNESS_WEIGHT * max(sigma / _MAX_PRECISE_SIGMA, 1.0) ** 2
    mean_radius = 0.0
    for k in range(len(radii)):
        mean_radius += radii[k] / len(radii)
        if k + 2 < len(radii):
            bend = radii[k] - 2.0 * radii[k + 1] + radii[k + 2]
            index = first_radius_index + k
            _add_penalty(matrix, right_hand_side, index, 1, (1.0, -2.0, 1.0), bend, profile_weight)
    if has_constant_radius:
        taper = radii[0] - radii[1]
        _add_penalty(
            matrix, right_hand_side, first_radius_index, 1, (1.0, -1.0, 0.0), taper, _CONSTANT_RADIUS_WEIGHT
        )

    for p in range(parameter_count):
        # The damping of a dimensionless parameter is scaled by the size of the section.
        is_length = p != twist_index and not aspect_index <= p < wall_index
        matrix[p, p] += _DAMPING_WEIGHT * (
            1.0 if is_length else mean_radius * mean_radius * solid.aspect * 0.1
        )
    matrix[wall_index, wall_index] += _WALL_PRIOR_WEIGHT if solid.wall > 0.0 else _FIXED_PARAMETER_WEIGHT
    right_hand_side[-1] += _WALL_PRIOR_WEIGHT * (TYPICAL_WALL_FRACTION * mean_radius - solid.wall)
    for p in (twist_index, aspect_index, exponent_index):
        matrix[p, p] += _FIXED_PARAMETER_WEIGHT if is_circular else 0.0


@inlined
def _add_penalty(
    matrix: Array,
    right_hand_side: Array,
    first_index: int,
    stride: int,
    coefficients: Vector,
    current_value: float,
    weight: float,
) -> None:
    """Add `weight` times the square of a linear combination of three parameters, `stride` indices apart."""
    for a in range(3):
        row = first_index + a * stride
        right_hand_side[row] -= weight * coefficients[a] * current_value
        for b in range(a + 1):
            matrix[row, first_index + b * stride] += weight * coefficients[a] * coefficients[b]


@routine
def apply_update(solid: Solid, polyline: AxisPolyline, update: Array, is_circular: bool) -> Solid:
    """Return `solid`, whose axis is `polyline`, with `update` (P,) added to its parameters within bounds.

    If `is_circular`, the aspect and the exponent are unchanged. A solid without a wall does not gain one.
    """
    control_points = np.empty((len(solid.control_points), 3))
    radii = np.empty(len(solid.radii))
    first_radius_index = 3 * len(solid.control_points) + 1
    for k in range(len(control_points)):
        displacement = (update[3 * k], update[3 * k + 1], update[3 * k + 2])
        set_row(control_points, k, add_scaled(get_row(solid.control_points, k), displacement, 1.0))
    for k in range(len(radii)):
        radii[k] = max(solid.radii[k] + update[first_radius_index + k], 0.5 * solid.radii[k], _MIN_RADIUS)

    _, y_direction, z_direction = evaluate_axis_frame(polyline, 0.0)
    aspect = solid.aspect
    exponent = solid.exponent
    if not is_circular:
        log_aspect_step = clamp(update[-3], -_MAX_LOG_ASPECT_STEP, _MAX_LOG_ASPECT_STEP)
        aspect = clamp(aspect * math.exp(log_aspect_step), _MIN_ASPECT, _MAX_ASPECT)
        log_exponent_step = clamp(update[-2], -_MAX_LOG_EXPONENT_STEP, _MAX_LOG_EXPONENT_STEP)
        exponent = clamp(exponent * math.exp(log_exponent_step), _MIN_EXPONENT, _MAX_EXPONENT)
    wall = max(solid.wall + update[-1], 0.5 * solid.wall, _MIN_WALL_THICKNESS) if solid.wall > 0.0 else 0.0
    twist_step = clamp(update[first_radius_index - 1], -_MAX_TWIST_STEP, _MAX_TWIST_STEP)
    y_direction = add_scaled(y_direction, z_direction, twist_step)
    return Solid(control_points, solid.basis, y_direction, radii, aspect, exponent, wall)

"""The analytic Jacobians of the fits, against central finite differences of their residuals."""

import numba
import numpy as np
import pytest
from swept_solids import SOLIDS, create_constraints, create_solid, project_points, sample_side

from bhg3d_ros.core.fitting.constraint_residuals import (
    PROBE_COUNT,
    add_violation_residuals,
    find_lowest_point,
)
from bhg3d_ros.core.fitting.solid_parameters import fill_jacobian
from bhg3d_ros.core.fitting.tube_least_squares import (
    _BENDING_WEIGHT,
    _RADIUS_RIDGE_WEIGHT,
    solve_control_points,
)
from bhg3d_ros.core.geometry.spline import get_polyline_basis
from bhg3d_ros.core.geometry.surface_projection import (
    DISTANCE_ROW,
    PROJECTION_COLUMN_COUNT,
    PROJECTION_ROW_COUNT,
    WEIGHT_ROW,
    write_projection,
)
from bhg3d_ros.core.geometry.swept_solid import build_axis_polyline

OBLIQUE_UP = (0.48, 0.64, 0.6)
TOLERANCE = 1e-5


@numba.njit
def fill_jacobian_compiled(jacobian, projections, count, solid, polyline):
    fill_jacobian(jacobian, projections, count, solid, polyline)


@numba.njit
def fill_constraint_projections(violations, contact, solid, polyline, constraints):
    write_projection(contact, 0, find_lowest_point(solid, polyline, constraints))
    return add_violation_residuals(violations, 0, solid, polyline, constraints, 0.01)


@numba.njit
def solve_tube(points, normals, footpoints, signs, basis, control):
    return solve_control_points(points, normals, footpoints, signs, basis, control)


def compute_numerical_jacobian(function, parameter_count, step=1e-7):
    """Return the Jacobian (parameter_count, N) of `function` at zero."""
    return np.array([(function(h) - function(-h)) / (2 * step) for h in step * np.eye(parameter_count)])


def get_parameter_names(solid):
    """Return the name of each parameter, in the order of `solid_parameters`."""
    return np.array(
        ["control"] * solid.control_points.size
        + ["twist"]
        + ["radius"] * len(solid.radii)
        + ["aspect", "exponent", "wall"]
    )


def perturb_solid(solid, change):
    """Return `solid` with `change` added to its parameters. Aspect and exponent are logarithmic."""
    names = get_parameter_names(solid)
    twist, aspect, exponent, wall = (
        change[names == name].item() for name in ("twist", "aspect", "exponent", "wall")
    )
    tangent = build_axis_polyline(solid).tangents[0]
    y_direction = np.add(solid.y_direction, twist * np.cross(tangent, solid.y_direction))
    return solid._replace(
        control_points=solid.control_points + change[names == "control"].reshape(-1, 3),
        y_direction=tuple(y_direction.tolist()),
        radii=solid.radii + change[names == "radius"],
        aspect=solid.aspect * np.exp(aspect),
        exponent=solid.exponent * np.exp(exponent),
        wall=solid.wall + wall if solid.wall else 0.0,
    )


def compute_jacobians(solid, project, count):
    """Return the analytic and numerical Jacobians (P, count) of minus the distances of `project(solid)`."""
    parameter_count = len(get_parameter_names(solid))
    projections = project(solid)
    projections[WEIGHT_ROW] = 1.0
    analytic = np.zeros((parameter_count + 1, count))
    fill_jacobian_compiled(analytic, projections, count, solid, build_axis_polyline(solid))
    numerical = compute_numerical_jacobian(
        lambda change: -project(perturb_solid(solid, change))[DISTANCE_ROW, :count], parameter_count
    )
    return analytic[:parameter_count], numerical


def compute_point_jacobians(solid):
    points, normals = sample_side(solid)
    return compute_jacobians(solid, lambda moved: project_points(moved, points, normals), len(points))


def project_constraints(solid, constraints):
    """Return the tables of the probes, which must all violate `constraints`, and of the lowest point."""
    violations, contact = np.zeros((2, PROJECTION_ROW_COUNT, PROJECTION_COLUMN_COUNT))
    polyline = build_axis_polyline(solid)
    assert fill_constraint_projections(violations, contact, solid, polyline, constraints) == PROBE_COUNT
    return violations, contact


def measure_error(solid, jacobians, name):
    """Return the relative Frobenius error of the rows of the parameter `name`."""
    analytic, numerical = (jacobian[get_parameter_names(solid) == name] for jacobian in jacobians)
    return np.linalg.norm(analytic - numerical) / max(np.linalg.norm(numerical), 1e-2)


@pytest.mark.parametrize(
    ("solid_name", "parameter_names"),
    [
        ("round", ["control", "twist", "radius", "aspect"]),
        ("tapered", ["control", "twist", "radius", "aspect"]),
        ("boxy", ["control", "twist", "radius", "aspect", "exponent"]),
        ("profiled", ["control", "twist", "radius", "aspect", "exponent"]),
        ("hollow", ["control", "radius", "wall"]),
    ],
)
def test_point_jacobian_is_exact_for_straight_axis(solid_name, parameter_names):
    solid = SOLIDS[solid_name]
    jacobians = compute_point_jacobians(solid)
    for name in parameter_names:
        assert measure_error(solid, jacobians, name) < TOLERANCE, name


@pytest.mark.parametrize(("solid_name", "max_error"), [("bent", 0.01), ("bent_boxy", 0.06)])
def test_point_jacobian_error_is_bounded_for_bent_axis(solid_name, max_error):
    """The Jacobian omits the twist that moving a control point adds to the frames further along the axis."""
    solid = SOLIDS[solid_name]
    jacobians = compute_point_jacobians(solid)
    for name in ("control", "twist", "radius", "aspect"):
        assert measure_error(solid, jacobians, name) < max_error, name


def test_point_jacobian_omits_exponent_of_elliptic_section():
    """At an exponent of exactly 2 the derivative is left at zero, so that an ellipse stays an ellipse."""
    solid = SOLIDS["round"]
    analytic, numerical = (
        rows[get_parameter_names(solid) == "exponent"] for rows in compute_point_jacobians(solid)
    )
    assert not analytic.any()
    assert abs(numerical).max() == pytest.approx(0.1 * np.log(2) / 2, rel=0.01)


@pytest.mark.parametrize("solid_name", ["boxy", "profiled"])
def test_probe_jacobian_matches_depth_below_support(solid_name):
    """The 24 probes on the caps omit the exponent, which moves them half as far as those on the side."""
    solid = SOLIDS[solid_name]
    constraints = create_constraints(OBLIQUE_UP, origin_height=-2.0)
    jacobians = compute_jacobians(
        solid, lambda moved: project_constraints(moved, constraints)[0], PROBE_COUNT
    )
    for name in ("control", "twist", "radius", "aspect"):
        assert measure_error(solid, jacobians, name) < TOLERANCE, name
    assert measure_error(solid, [jacobian[:, :-24] for jacobian in jacobians], "exponent") < TOLERANCE
    assert measure_error(solid, jacobians, "exponent") < 0.3


@pytest.mark.parametrize("solid_name", ["boxy", "profiled"])
def test_contact_jacobian_matches_height_of_lowest_point(solid_name):
    solid = SOLIDS[solid_name]
    constraints = create_constraints(OBLIQUE_UP, origin_height=-2.0)
    jacobians = compute_jacobians(solid, lambda moved: project_constraints(moved, constraints)[1], 1)
    assert jacobians[0] == pytest.approx(jacobians[1], abs=TOLERANCE)


def test_contact_jacobian_only_translates_end_of_upright_solid():
    """The rib is omitted, so that contact lengthens the solid and does not tilt it."""
    solid = create_solid()
    up = (0.28, 0.0, 0.96)
    constraints = create_constraints(up, origin_height=-2.0)
    analytic, numerical = compute_jacobians(
        solid, lambda moved: project_constraints(moved, constraints)[1], 1
    )
    assert analytic[:3, 0] == pytest.approx(up)
    assert not analytic[3:].any()
    assert abs(analytic - numerical).max() <= up[0] + TOLERANCE


@pytest.mark.parametrize("control_count", [2, 4])
def test_tube_least_squares_matches_solution_from_numerical_jacobian(control_count):
    """The tube's model is linear, and its kernel forms the normal equations without an explicit Jacobian."""
    rng = np.random.default_rng(0)
    points, normals = sample_side(SOLIDS["bent_boxy"])
    count = len(points)
    footpoints = np.clip(points[:, 2] / 0.6, 0, 1)
    signs = rng.choice((1.0, -1.0), count, p=(0.9, 0.1))
    basis = get_polyline_basis(control_count)
    weights = np.column_stack(
        [np.interp(footpoints, np.linspace(0, 1, len(basis)), column) for column in basis.T]
    )

    def compute_residuals(parameters):
        control = parameters[2:].reshape(-1, 3)
        radii = parameters[0] + parameters[1] * (footpoints - 0.5)
        errors = points - weights @ control - (signs * radii)[:, None] * normals
        bending = np.sqrt(_BENDING_WEIGHT * count) * np.diff(control, 2, axis=0)
        ridge = np.sqrt(_RADIUS_RIDGE_WEIGHT * count) * parameters[:2]
        return np.concatenate((errors, bending, ridge), axis=None)

    parameter_count = 2 + 3 * control_count
    jacobian = compute_numerical_jacobian(compute_residuals, parameter_count, step=1e-3).T
    expected = np.linalg.lstsq(jacobian, -compute_residuals(np.zeros(parameter_count)), rcond=None)[0]
    control = np.empty((control_count, 3))
    mean_squared_error = solve_tube(points, normals, footpoints, signs, basis, control)
    assert control.ravel() == pytest.approx(expected[2:], abs=1e-8)
    assert mean_squared_error == pytest.approx(np.sum(compute_residuals(expected) ** 2) / count)

"""Select a part's model: the simplest one, unless a model with more parameters has greater evidence."""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.bent_tube import fit_bent_tube
from bhg3d_ros.core.fitting.constraint_residuals import find_lowest_point
from bhg3d_ros.core.fitting.evidence import Priors
from bhg3d_ros.core.fitting.fit_scoring import (
    Fitter,
    PartSamples,
    ScoredFit,
    create_fitter,
    fit_and_score_solid,
)
from bhg3d_ros.core.fitting.gauss_newton import PROFILE_KNOT_COUNT
from bhg3d_ros.core.fitting.initial_estimates import (
    MIN_INITIAL_RADIUS,
    convert_tube_to_solid,
    create_linear_profile,
    estimate_box,
    estimate_box_frame,
    estimate_revolved_solids,
    fill_axis_directions,
    measure_extent,
)
from bhg3d_ros.core.geometry.swept_solid import (
    AxisPolyline,
    Solid,
    build_axis_polyline,
    compute_axis_chord,
    compute_radius_statistics,
    evaluate_axis_frame,
    evaluate_radius,
)
from bhg3d_ros.core.numerics.jit import kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    cross,
    dot,
    find_perpendicular,
    get_row,
    norm,
    normalise_vector,
    scale_vector,
    select_by_rank,
    set_row,
)
from bhg3d_ros.core.numerics.simd import allocate_stack_array

FINE_STEP_COUNT = 6
_COARSE_STEP_COUNT = 3
_COARSE_POINT_COUNT = 64
_MAX_COARSE_SCORE_GAP = 0.3  # Each family within this of the best coarse score gets a fine fit.

# Initial sections that are not circular. At the circle itself, twist and exponent have no gradient.
_NEAR_CIRCULAR_ASPECT = 1.05
_NEAR_CIRCULAR_EXPONENT = 2.1
_FLATTENED_ASPECT = 0.55
_FLATTENED_EXPONENT = 2.3

_MIN_EXTENSION = 0.08  # Gauss-Newton steps close a smaller gap to the rest height.
_MIN_EXTENSION_COSINE = 0.8  # Between the support's normal and the direction in which a solid is extended.


@kernel
def select_model(
    samples: PartSamples, previous_direction: Vector, priors: Priors, straight_basis: Array, bent_basis: Array
) -> ScoredFit:
    """Fit each family of models coarsely, refine those that score near the best, and return the best fit.

    The families are solids of revolution, boxes and bent tubes. `previous_direction` is that of the axis in
    the previous frame, or zero. `straight_basis` and `bent_basis` (V, K) are the axes' polyline bases.
    """
    fine_fitter, point_count = create_fitter(samples, FINE_STEP_COUNT, previous_direction)
    points = fine_fitter.points
    normals = fine_fitter.normals
    view_direction = fine_fitter.view_direction
    coarse_fitter = Fitter(
        points[:_COARSE_POINT_COUNT],
        normals[:_COARSE_POINT_COUNT],
        fine_fitter.constraints,
        _COARSE_STEP_COUNT,
        fine_fitter.section_penalty_scale,
        view_direction,
        previous_direction,
        fine_fitter.part_features,
        fine_fitter.score_network,
    )

    tube = fit_bent_tube(coarse_fitter.points, coarse_fitter.normals, bent_basis, point_count, priors)
    tube_solid = convert_tube_to_solid(tube, coarse_fitter.points, bent_basis)
    tube_fit = fit_and_score_solid(coarse_fitter, tube_solid, False, True)
    placeholder = ScoredFit(tube_fit.fit, False, True, math.inf)  # Any fit with a finite score replaces it.

    revolved_fit = placeholder
    directions = allocate_stack_array(np.float64, 4, 3)
    up = fine_fitter.constraints.support.direction
    for k in range(fill_axis_directions(points, normals, up, directions)):
        solid, vessel = estimate_revolved_solids(
            points, normals, get_row(directions, k), view_direction, samples.viewpoint, straight_basis
        )
        revolved_fit = _select_better(revolved_fit, _fit_at_two_heights(coarse_fitter, solid, False, True))
        if vessel.wall > 0.0:
            revolved_fit = _select_better(
                revolved_fit, fit_and_score_solid(coarse_fitter, vessel, False, True)
            )

    box_fit = placeholder
    box_frame = estimate_box_frame(points, normals)
    for k in range(3):
        box = estimate_box(points, box_frame[k], box_frame[(k + 1) % 3], straight_basis)
        box_fit = _select_better(box_fit, _fit_at_two_heights(coarse_fitter, box, True, False))

    best = placeholder
    max_score = min(revolved_fit.score, box_fit.score, tube_fit.score) + _MAX_COARSE_SCORE_GAP
    for coarse_fit in (revolved_fit, box_fit, tube_fit):
        if coarse_fit.score <= max_score:
            best = _select_better(best, _refine_variants(fine_fitter, coarse_fit))
    return best


@kernel
def refit_solid(
    samples: PartSamples, solid: Solid, has_constant_radius: bool, is_circular: bool, max_step_count: int
) -> ScoredFit:
    """Fit the previous frame's `solid` to `samples` in up to `max_step_count` steps, keeping its model."""
    fitter = create_fitter(samples, max_step_count, (0.0, 0.0, 0.0))[0]
    return fit_and_score_solid(fitter, solid, has_constant_radius, is_circular)


@routine
def _select_better(first: ScoredFit, second: ScoredFit) -> ScoredFit:
    return second if second.score < first.score else first


@routine
def _refine_variants(fitter: Fitter, coarse_fit: ScoredFit) -> ScoredFit:
    """Refine `coarse_fit`, try a non-circular section, then try the other profiles. Return the best fit."""
    has_constant_radius = coarse_fit.has_constant_radius
    best = fit_and_score_solid(fitter, coarse_fit.fit.solid, has_constant_radius, coarse_fit.is_circular)

    if best.is_circular:
        circular_solid = best.fit.solid
        control_points, basis, y_direction, radii, _, _, wall = circular_solid
        near_circular_solid = Solid(
            control_points, basis, y_direction, radii, _NEAR_CIRCULAR_ASPECT, _NEAR_CIRCULAR_EXPONENT, wall
        )
        best = _select_better(
            best, fit_and_score_solid(fitter, near_circular_solid, has_constant_radius, False)
        )
        is_single_view = norm(fitter.view_direction) > 0.0
        if not best.is_circular and is_single_view and len(control_points) == 2 and wall == 0.0:
            flattened_solid = _flatten_solid(circular_solid, fitter.points, fitter.view_direction)
            best = _select_better(
                best, fit_and_score_solid(fitter, flattened_solid, has_constant_radius, False)
            )

    solid = best.fit.solid
    is_circular = best.is_circular
    # The profiles are constant, linear and free-form. Integer flags give the tuples one element type.
    for knot_count, constant_flag in ((2, 1), (2, 0), (PROFILE_KNOT_COUNT, 0)):
        is_constant = constant_flag == 1
        if knot_count != len(solid.radii) or is_constant != has_constant_radius:
            variant = _resample_profile(solid, knot_count, is_constant)
            best = _select_better(best, fit_and_score_solid(fitter, variant, is_constant, is_circular))
    return best


@routine
def _fit_at_two_heights(
    fitter: Fitter, solid: Solid, has_constant_radius: bool, is_circular: bool
) -> ScoredFit:
    """Return the better fit of the straight `solid`, as it is and extended down to the rest height.

    The latter is the initial estimate for a part of which only the top was observed.
    """
    best = fit_and_score_solid(fitter, solid, has_constant_radius, is_circular)
    constraints = fitter.constraints
    if not constraints.rests_on_support:
        return best
    polyline = build_axis_polyline(solid)
    gap = -find_lowest_point(solid, polyline, constraints).distance - constraints.rest_height
    up = constraints.support.direction
    tangent, y_direction, z_direction = evaluate_axis_frame(polyline, 0.0)
    section_cosine = 0.0 if is_circular else max(abs(dot(y_direction, up)), abs(dot(z_direction, up)))
    if gap < _MIN_EXTENSION or max(abs(dot(tangent, up)), section_cosine) <= _MIN_EXTENSION_COSINE:
        return best
    extended_solid = _extend_downwards(solid, polyline, up, gap)
    return _select_better(best, fit_and_score_solid(fitter, extended_solid, has_constant_radius, is_circular))


@routine
def _extend_downwards(solid: Solid, polyline: AxisPolyline, up: Vector, gap: float) -> Solid:
    """Return `solid`, whose axis is `polyline`, grown by `gap` against `up` along its steepest direction."""
    tangent, y_direction, z_direction = evaluate_axis_frame(polyline, 0.0)
    control_points = solid.control_points.copy()
    if abs(dot(tangent, up)) > _MIN_EXTENSION_COSINE:
        lower_end = 0 if dot(tangent, up) > 0.0 else 1
        lowered_point = add_scaled(get_row(control_points, lower_end), tangent, -gap / dot(tangent, up))
        set_row(control_points, lower_end, lowered_point)
        # The profile continues at the radius of its lower end.
        radii = solid.radii.copy()
        length_ratio = 1.0 + gap / (abs(dot(tangent, up)) * polyline.length)
        for k in range(len(radii)):
            upper_distance = min(abs(k / (len(radii) - 1.0) - 1 + lower_end) * length_ratio, 1.0)
            radii[k] = evaluate_radius(solid.radii, abs(upper_distance - 1 + lower_end))[0]
        return Solid(control_points, solid.basis, y_direction, radii, solid.aspect, solid.exponent, 0.0)

    is_y_steeper = abs(dot(y_direction, up)) > abs(dot(z_direction, up))
    direction = y_direction if is_y_steeper else z_direction
    shift = -0.5 * gap / dot(direction, up)
    for k in range(2):
        set_row(control_points, k, add_scaled(get_row(control_points, k), direction, shift))
    y_radius = solid.radii[0] + abs(shift) * is_y_steeper
    z_radius = solid.radii[0] * solid.aspect + abs(shift) * (not is_y_steeper)
    radii = create_linear_profile(y_radius, y_radius)
    return Solid(control_points, solid.basis, y_direction, radii, z_radius / y_radius, solid.exponent, 0.0)


@routine
def _flatten_solid(solid: Solid, points: Array, view_direction: Vector) -> Solid:
    """Return the straight `solid` with the width of `points` (N, 3), and about half that as its depth.

    The front surface stays where it is. A front that is not circular constrains the depth only weakly, so
    this is a second initial estimate.
    """
    tangent = normalise_vector(compute_axis_chord(solid))
    front_direction = find_perpendicular(tangent, view_direction)
    y_direction = cross(front_direction, tangent)
    max_radius = compute_radius_statistics(solid)[1]
    min_y, max_y = measure_extent(points, get_row(solid.control_points, 0), y_direction)
    half_width = 0.5 * (max_y - min_y)

    control_points = np.empty((2, 3))
    radii = np.empty(len(solid.radii))
    front_shift = scale_vector(front_direction, max_radius - _FLATTENED_ASPECT * half_width)
    shift = add_scaled(front_shift, y_direction, min_y + half_width)
    for k in range(2):
        set_row(control_points, k, add_scaled(get_row(solid.control_points, k), shift, 1.0))
    for k in range(len(radii)):
        radii[k] = solid.radii[k] * half_width / max_radius
    return Solid(control_points, solid.basis, y_direction, radii, _FLATTENED_ASPECT, _FLATTENED_EXPONENT, 0.0)


@routine
def _resample_profile(solid: Solid, knot_count: int, has_constant_radius: bool) -> Solid:
    """Return `solid` with `knot_count` radii: interpolated if there are more than before, else linear."""
    control_points, basis, y_direction, old_radii, aspect, exponent, wall = solid
    old_count = len(old_radii)
    if knot_count > old_count:
        radii = np.empty(knot_count)
        for k in range(knot_count):
            radii[k] = evaluate_radius(old_radii, k / (knot_count - 1.0))[0]
    else:
        # A robust line: through the median radius, with the slope between the knots at t = 1/4 and 3/4.
        quarter = old_count // 4
        half_rise = 0.0 if has_constant_radius else old_radii[old_count - 1 - quarter] - old_radii[quarter]
        reordered = old_radii.copy()
        median = 0.5 * (
            select_by_rank(reordered, old_count // 2) + select_by_rank(reordered, (old_count - 1) // 2)
        )
        start_radius = max(median - half_rise, MIN_INITIAL_RADIUS)
        end_radius = max(median + half_rise, MIN_INITIAL_RADIUS)
        radii = create_linear_profile(start_radius, end_radius)
    return Solid(control_points, basis, y_direction, radii, aspect, exponent, wall)

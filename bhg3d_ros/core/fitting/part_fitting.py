"""Fit one part, either from its samples alone or starting from the previous frame's fit."""

import math

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.config import ModelConfig
from bhg3d_ros.core.fitting.annealing import anneal_axis
from bhg3d_ros.core.fitting.bent_tube import fit_bent_tube
from bhg3d_ros.core.fitting.evidence import Priors, create_priors
from bhg3d_ros.core.fitting.fit_scoring import PartSamples, ScoredFit, create_fitter
from bhg3d_ros.core.fitting.gauss_newton import Fit
from bhg3d_ros.core.fitting.initial_estimates import convert_tube_to_solid
from bhg3d_ros.core.fitting.model_selection import FINE_STEP_COUNT, refit_solid, select_model
from bhg3d_ros.core.fitting.tube import fit_tube
from bhg3d_ros.core.geometry.spline import MAX_CONTROL_POINT_COUNT, get_polyline_basis
from bhg3d_ros.core.geometry.swept_solid import build_axis_polyline, compute_axis_chord, evaluate_axis_frame
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import dot, normalise_vector, scale_vector

_NO_DIRECTION = (0.0, 0.0, 0.0)
_TRACKING_STEP_COUNT = 2  # Gauss-Newton steps of a refit that is not compared with other models.
# Score margins, in nats per point.
_MAX_COST_INCREASE = 0.4  # Model selection runs again if a refit's cost rises by this much.
_SCORE_HYSTERESIS = 0.2  # A newly selected model must improve on the refit by this much.
# In a reassessment the new model wins a tie, since the score barely constrains the refit's hidden side.
_REASSESSMENT_HYSTERESIS = -0.1
_REASSESSMENT_DIRECTION_HYSTERESIS = 0.2  # If the axis changes direction.
_MIN_SAME_DIRECTION_COSINE = 0.9


def fit_part(
    samples: PartSamples,
    model_config: ModelConfig,
    previous_fit: ScoredFit | None,
    force_selection: bool,
    is_reassessed: bool = False,
) -> ScoredFit:
    """Return the fit that best explains the part in `samples`, in the unit-area frame.

    `previous_fit` is the previous frame's fit, transformed onto these samples, or None. Its model is fitted
    again, and other models are tried only if `force_selection` is set or it no longer fits. If
    `is_reassessed`, the selection ignores the previous fit, and its result wins a tie.
    """
    if model_config.parts == "round":
        fit = _fit_round_part(
            samples,
            create_priors(model_config),
            get_polyline_basis(4),
            get_polyline_basis(MAX_CONTROL_POINT_COUNT),
            model_config.axis_fit == "annealing",
        )
        round_fit = ScoredFit(fit, has_constant_radius=False, is_circular=True, score=0.0)
        return _align_with_previous(round_fit, previous_fit)
    if previous_fit is None:
        return _run_model_selection(samples, _NO_DIRECTION, model_config)

    refit = refit_solid(
        samples,
        previous_fit.fit.solid,
        previous_fit.has_constant_radius,
        previous_fit.is_circular,
        FINE_STEP_COUNT if force_selection else _TRACKING_STEP_COUNT,
    )
    if not force_selection and refit.fit.cost < previous_fit.fit.cost + _MAX_COST_INCREASE:
        return refit
    direction = _compute_axis_direction(refit)
    new_fit = _run_model_selection(samples, _NO_DIRECTION if is_reassessed else direction, model_config)
    hysteresis = _SCORE_HYSTERESIS
    if is_reassessed:
        has_same_direction = (
            abs(dot(direction, _compute_axis_direction(new_fit))) > _MIN_SAME_DIRECTION_COSINE
        )
        hysteresis = _REASSESSMENT_HYSTERESIS if has_same_direction else _REASSESSMENT_DIRECTION_HYSTERESIS
    if refit.score < new_fit.score + hysteresis:
        return refit
    return _align_with_previous(new_fit, previous_fit)


def _run_model_selection(
    samples: PartSamples, previous_direction: Vector, model_config: ModelConfig
) -> ScoredFit:
    straight_basis = get_polyline_basis(2)
    bent_basis = get_polyline_basis(MAX_CONTROL_POINT_COUNT)
    return select_model(samples, previous_direction, create_priors(model_config), straight_basis, bent_basis)


def _compute_axis_direction(scored_fit: ScoredFit) -> Vector:
    return normalise_vector(compute_axis_chord(scored_fit.fit.solid))


def _align_with_previous(scored_fit: ScoredFit, previous_fit: ScoredFit | None) -> ScoredFit:
    """Return the same surface, with its axis and y directions as close as possible to `previous_fit`'s."""
    if previous_fit is None:
        return scored_fit
    solid = scored_fit.fit.solid
    previous_y = previous_fit.fit.solid.y_direction

    # A vessel's axis cannot be reversed, since it is open at t = 1.
    axis_cosine = dot(_compute_axis_direction(scored_fit), _compute_axis_direction(previous_fit))
    if solid.wall == 0.0 and axis_cosine < 0.0:
        solid = solid._replace(
            control_points=solid.control_points[::-1].copy(),
            radii=solid.radii[::-1].copy(),
            y_direction=evaluate_axis_frame(build_axis_polyline(solid), 1.0)[1],
        )

    _, y_direction, z_direction = evaluate_axis_frame(build_axis_polyline(solid), 0.0)
    if abs(dot(z_direction, previous_y)) > abs(dot(y_direction, previous_y)):
        solid = solid._replace(radii=solid.radii * solid.aspect, aspect=1.0 / solid.aspect)
        y_direction = z_direction
    if scored_fit.is_circular:
        y_direction = previous_y
    else:
        y_direction = scale_vector(y_direction, math.copysign(1.0, dot(y_direction, previous_y)))

    aligned_solid = solid._replace(y_direction=y_direction)
    return scored_fit._replace(fit=scored_fit.fit._replace(solid=aligned_solid))


@kernel
def _fit_round_part(
    samples: PartSamples, priors: Priors, simple_basis: Array, bent_basis: Array, use_annealing: bool
) -> Fit:
    """Return the paper's part: the better of two tubes, whose axes have `simple_basis` and `bent_basis`."""
    fitter, point_count = create_fitter(samples, 0, _NO_DIRECTION)
    points = fitter.points
    normals = fitter.normals
    tube = fit_tube(points, normals, simple_basis, point_count, priors)
    bent_tube = fit_bent_tube(points, normals, bent_basis, point_count, priors)
    if use_annealing:
        tube = anneal_axis(points, normals, simple_basis, tube, point_count, priors)
        bent_tube = anneal_axis(points, normals, bent_basis, bent_tube, point_count, priors)

    basis = simple_basis
    if bent_tube.log_evidence > tube.log_evidence:
        tube = bent_tube
        basis = bent_basis
    return Fit(convert_tube_to_solid(tube, points, basis), tube.sigma, -tube.log_evidence / point_count, 0.0)

"""The input of a part's fits, and the score by which fits of different models are compared."""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.constraints import FitConstraints, predict_support_contact
from bhg3d_ros.core.fitting.fit_features import PartFeatures, compute_fit_features, describe_part
from bhg3d_ros.core.fitting.gauss_newton import Fit, refine_solid
from bhg3d_ros.core.geometry.swept_solid import (
    Solid,
    build_axis_polyline,
    compute_axis_chord,
    compute_radius_statistics,
)
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    clamp,
    dot,
    get_row,
    norm,
    normalise_vector,
    set_row,
    subtract,
)
from bhg3d_ros.core.numerics.mlp import Network, evaluate_network
from bhg3d_ros.core.numerics.simd import BATCH_SIZE

# All costs are in nats per point.
_PARAMETER_COST = 0.035  # Schwarz's criterion, for 60 independent points.
# Effective parameter counts: as many as the data can determine.
_PROFILE_PARAMETER_COUNT = 5
_SECTION_PARAMETER_COUNT = 5
_BEND_PARAMETER_COUNT = 8
_WALL_PARAMETER_COUNT = 2

_MIN_RELIABLE_POINT_COUNT = 1000.0  # With fewer points in a single view, the section's parameters cost more.
_MAX_SECTION_PENALTY_SCALE = 3.0

# A connected component with fewer samples than this fraction of a part's is noise, and is not fitted.
_MIN_COMPONENT_FRACTION = 0.06

# The network's term is scaled down for a part with less of the object's area, such as a handle. Any model
# fits its surface within the tolerance of the training, so the prior is the better guide to its axis.
_MIN_CORRECTED_FRACTION = 0.4

_TILT_COST = 0.4
_VIEW_ALIGNMENT_COST = 5.0
_MAX_FREE_VIEW_COSINE = 0.85  # Between the axis and the view direction.
_DIRECTION_CHANGE_COST = 0.6
_MIN_SAME_DIRECTION_COSINE = 0.8  # Between the axis and that of the previous frame.
_CURVATURE_COST = 1.5
_MAX_FREE_SQUARED_CURVATURE = 0.25  # That of a bend whose radius is twice the section's.


class ScoredFit(NamedTuple):
    """A fit, the restrictions on its parameters, and its score."""

    fit: Fit
    has_constant_radius: bool
    is_circular: bool
    score: float  # The negative log evidence per point.


class PartSamples(NamedTuple):
    """An object's samples in the unit-area frame, in random order, and which of them belong to one part."""

    points: Array  # (N, 3)
    normals: Array  # (N, 3)
    component_sizes: Array  # (N,) from `SampledSurface.component_sizes`.
    sample_leaves: Array  # (N,) each sample's leaf of the segment tree.
    leaf_mask: Array  # For each leaf, whether it belongs to the part.
    constraints: FitConstraints
    viewpoint: Vector
    is_whole: bool  # Whether the shape was observed from all sides. If so, viewpoint has no meaning.
    score_network: Network  # Maps `compute_fit_features` to a term of the score, if there is a support.


class Fitter(NamedTuple):
    """The inputs that all candidate fits of one part have in common."""

    points: Array  # (M, 3) with M at most BATCH_SIZE.
    normals: Array  # (M, 3)
    constraints: FitConstraints
    max_step_count: int  # Of each Gauss-Newton fit.
    section_penalty_scale: float  # Multiplies the cost of a section that is not circular.
    view_direction: Vector  # From the part to the viewpoint; zero for a whole shape.
    previous_direction: Vector  # Of the axis in the previous frame; zero if there was none.
    part_features: PartFeatures
    score_network: Network


@routine
def create_fitter(
    samples: PartSamples, max_step_count: int, previous_direction: Vector
) -> tuple[Fitter, float]:
    """Return a fitter for the part's first BATCH_SIZE samples, and the part's total sample count.

    `max_step_count` and `previous_direction` become the fitter's fields.
    """
    object_points = samples.points
    part_points = np.empty((len(object_points), 3))
    part_normals = np.empty((BATCH_SIZE, 3))
    min_component_size = _compute_min_component_size(samples)
    retained_points = np.empty((len(object_points), 3))  # Of the whole object, without noise.
    retained_count = 0
    point_count = 0
    for i in range(len(object_points)):
        if samples.component_sizes[i] < min_component_size:
            continue
        set_row(retained_points, retained_count, get_row(object_points, i))
        retained_count += 1
        if samples.leaf_mask[samples.sample_leaves[i]]:
            set_row(part_points, point_count, get_row(object_points, i))
            if point_count < BATCH_SIZE:
                set_row(part_normals, point_count, get_row(samples.normals, i))
            point_count += 1

    range_image, centre, scale, support, walls, _, rest_height = samples.constraints
    rests_on_support = predict_support_contact(
        samples.constraints, part_points[:point_count], retained_points[:retained_count]
    )
    constraints = FitConstraints(range_image, centre, scale, support, walls, rests_on_support, rest_height)

    section_penalty_scale = 1.0
    view_direction = (0.0, 0.0, 0.0)
    if not samples.is_whole:
        # A sensor that measures few points on a part also flattens it, so the section is less reliable.
        section_penalty_scale = clamp(
            _MIN_RELIABLE_POINT_COUNT / point_count, 1.0, _MAX_SECTION_PENALTY_SCALE
        )
        view_direction = normalise_vector(subtract(samples.viewpoint, get_row(part_points, 0)))

    batch_size = min(point_count, BATCH_SIZE)
    part_features = describe_part(
        part_points[:batch_size],
        part_normals[:batch_size],
        point_count,
        len(object_points),
        samples.viewpoint,
        constraints,
    )
    fitter = Fitter(
        part_points[:batch_size],
        part_normals[:batch_size],
        constraints,
        max_step_count,
        section_penalty_scale,
        view_direction,
        previous_direction,
        part_features,
        samples.score_network,
    )
    return fitter, float(point_count)


@inlined
def _compute_min_component_size(samples: PartSamples) -> float:
    """Return the size below which a component is noise, such as flying pixels. It retains the largest."""
    point_count = 0
    max_size = 0
    for i in range(len(samples.points)):
        if samples.leaf_mask[samples.sample_leaves[i]]:
            point_count += 1
            max_size = max(max_size, samples.component_sizes[i])
    return _MIN_COMPONENT_FRACTION * min(point_count, max_size)


@routine
def fit_and_score_solid(
    fitter: Fitter, solid: Solid, has_constant_radius: bool, is_circular: bool
) -> ScoredFit:
    """Refine `solid`, and add its prior cost and, on a support, the network's term to the fit's cost.

    `has_constant_radius` ties the radii together, and `is_circular` keeps the section's shape fixed.
    """
    fit = refine_solid(
        solid,
        fitter.points,
        fitter.normals,
        fitter.constraints,
        fitter.max_step_count,
        has_constant_radius,
        is_circular,
    )
    prior_cost = compute_prior_cost(fitter, fit.solid, has_constant_radius, is_circular)
    score = fit.cost + prior_cost + _compute_direction_change_cost(fit.solid, fitter.previous_direction)
    if norm(fitter.constraints.support.direction) > 0.0:
        features = compute_fit_features(
            fit,
            has_constant_radius,
            is_circular,
            prior_cost,
            fitter.part_features,
            fitter.view_direction,
            fitter.constraints,
        )
        network_weight = min(math.exp(fitter.part_features.log_area_fraction) / _MIN_CORRECTED_FRACTION, 1.0)
        score += network_weight * evaluate_network(fitter.score_network, features)[0, 0]
    return ScoredFit(fit, has_constant_radius, is_circular, score)


@routine
def compute_prior_cost(fitter: Fitter, solid: Solid, has_constant_radius: bool, is_circular: bool) -> float:
    """Return the cost of the parameters, the pose and the curvature of `solid`."""
    parameter_cost = _compute_parameter_cost(
        solid, has_constant_radius, is_circular, fitter.section_penalty_scale
    )
    return parameter_cost + _compute_pose_cost(solid, fitter) + _compute_curvature_cost(solid)


@inlined
def _compute_parameter_cost(
    solid: Solid, has_constant_radius: bool, is_circular: bool, section_penalty_scale: float
) -> float:
    """Return the cost of the parameters that `solid` has in addition to those of a cylinder."""
    if has_constant_radius:
        profile_count = 0
    elif len(solid.radii) == 2:
        profile_count = 1
    else:
        profile_count = _PROFILE_PARAMETER_COUNT
    axis_count = (
        _BEND_PARAMETER_COUNT if len(solid.control_points) > 2 else _compute_short_axis_penalty(solid)
    )
    section_count = 0.0 if is_circular else section_penalty_scale * _SECTION_PARAMETER_COUNT
    wall_count = _WALL_PARAMETER_COUNT * (solid.wall > 0.0)
    return _PARAMETER_COST * (profile_count + axis_count + section_count + wall_count)


@inlined
def _compute_short_axis_penalty(solid: Solid) -> int:
    """Return a penalty, as a parameter count, if a box or a strip is wider than its axis is long.

    Such a solid fits equally well about any of its three directions, and the axis should be the longest.
    Vessels and solids with a roughly circular section are exempt.
    """
    width = 2.0 * compute_radius_statistics(solid)[1] * max(1.0, solid.aspect)
    length = norm(compute_axis_chord(solid))
    is_roughly_circular = solid.exponent < 5.0 and 0.6 < solid.aspect < 1.7
    if solid.wall > 0.0 or length > 0.95 * width or is_roughly_circular:
        return 0
    return 4 if length > 0.4 * width else 20


@inlined
def _compute_pose_cost(solid: Solid, fitter: Fitter) -> float:
    """Return the cost of an improbable axis direction.

    It has a term for an axis that is neither vertical nor horizontal, and for one that points at the
    viewpoint by coincidence.
    """
    direction = normalise_vector(compute_axis_chord(solid))
    up = fitter.constraints.support.direction
    tilt = min(16.0 * dot(direction, up) ** 2 * (1.0 - dot(direction, up) ** 2), 1.0)
    excess_view_cosine = max(abs(dot(direction, fitter.view_direction)) - _MAX_FREE_VIEW_COSINE, 0.0)
    view_alignment = excess_view_cosine * (tilt if norm(up) else 1.0)
    return _TILT_COST * tilt + _VIEW_ALIGNMENT_COST * view_alignment


@inlined
def _compute_direction_change_cost(solid: Solid, previous_direction: Vector) -> float:
    """Return the cost of an axis that differs from `previous_direction`, unless that is zero."""
    cosine = abs(dot(normalise_vector(compute_axis_chord(solid)), previous_direction))
    return _DIRECTION_CHANGE_COST * (norm(previous_direction) > 0.0 and cosine < _MIN_SAME_DIRECTION_COSINE)


@routine
def _compute_curvature_cost(solid: Solid) -> float:
    """Return the cost of the axis's mean squared curvature, in units of the section's radius.

    Without it, a thin tube with tight bends could fit any compact shape.
    """
    if len(solid.control_points) == 2:
        return 0.0
    polyline = build_axis_polyline(solid)
    tangents = polyline.tangents
    squared_angle_sum = 0.0
    for edge in range(1, len(tangents)):
        squared_angle_sum += 2.0 - 2.0 * dot(get_row(tangents, edge - 1), get_row(tangents, edge))
    mean_radius = compute_radius_statistics(solid)[2]
    squared_curvature = (
        squared_angle_sum * len(tangents) * solid.aspect * (mean_radius / polyline.length) ** 2
    )
    return _CURVATURE_COST * max(squared_curvature - _MAX_FREE_SQUARED_CURVATURE, 0.0)

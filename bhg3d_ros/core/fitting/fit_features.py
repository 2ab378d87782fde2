"""The features of a candidate fit of a part on a support: the input of the network that corrects its score.

They do not depend on the input's unit or frame. Lengths are those of the unit-area surface.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.constraint_residuals import Visibility, find_lowest_point, measure_visibility
from bhg3d_ros.core.fitting.constraints import FitConstraints, measure_support_height
from bhg3d_ros.core.fitting.gauss_newton import Fit
from bhg3d_ros.core.geometry.swept_solid import (
    AxisPolyline,
    Solid,
    build_axis_polyline,
    compute_axis_chord,
    compute_radius_statistics,
    estimate_surface_area,
    evaluate_axis_frame,
)
from bhg3d_ros.core.numerics.fast_math import log
from bhg3d_ros.core.numerics.feature_schema import build_schema, prefix_names, write_features
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    clamp,
    compute_eigenvalues,
    compute_moments,
    dot,
    get_row,
    norm,
    normalise_vector,
    subtract,
)


class PartFeatures(NamedTuple):
    """The observation of a part, which all its candidates have in common."""

    log_area_fraction: float
    log_point_count: float
    log_minor_extent: float  # An extent is relative to the root of the part's area.
    log_major_extent: float
    mean_normal_length: float
    mean_normal_up: float
    view_up_cosine: float
    angular_size: float
    root_rest_height: float
    rests_on_support: float


class ModelFeatures(NamedTuple):
    """The candidate's model and costs."""

    is_bent: float
    is_hollow: float
    is_circular: float
    has_constant_radius: float
    has_free_profile: float
    log_sigma: float
    cost_without_sigma: float
    prior_cost: float
    root_violation_fraction: float


class ShapeFeatures(NamedTuple):
    """The candidate's proportions and pose. The axis points up, or to a vessel's opening."""

    log_area_to_observed_area: float
    log_elongation: float
    log_flatness: float
    log_exponent: float
    min_to_max_radius: float
    waist_depth: float  # of the narrowest section between two wider ones, relative to the greatest radius
    profile_roughness: float
    taper: float
    axis_up_cosine: float
    root_axis_tilt: float
    axis_view_alignment: float
    thin_side_view_alignment: float  # weighted by the section's flatness
    thin_side_up_alignment: float
    height_above_rest: float


FIT_FEATURE_NAMES = build_schema(
    prefix_names("part", PartFeatures._fields),
    ModelFeatures._fields,
    ShapeFeatures._fields,
    prefix_names("surface", Visibility._fields),
)
_FEATURE_COUNT = len(FIT_FEATURE_NAMES)
_MODEL_OFFSET = len(PartFeatures._fields)
_SHAPE_OFFSET = _MODEL_OFFSET + len(ModelFeatures._fields)
_VISIBILITY_OFFSET = _SHAPE_OFFSET + len(ShapeFeatures._fields)


@inlined
def describe_part(
    points: Array,
    normals: Array,
    point_count: int,
    object_point_count: int,
    viewpoint: Vector,
    constraints: FitConstraints,
) -> PartFeatures:
    """Describe a part of `point_count` samples from some of its `points` and `normals` (N, 3)."""
    centroid, covariance = compute_moments(points, True)
    mean_normal = compute_moments(normals, False)[0]
    minor_variance, _, major_variance = compute_eigenvalues(covariance)
    area = point_count / object_point_count
    to_camera = subtract(viewpoint, centroid)
    up = constraints.support.direction
    return PartFeatures(
        log_area_fraction=log(area),
        log_point_count=log(float(point_count)),
        log_minor_extent=0.5 * log(abs(minor_variance) / area + 1e-5),
        log_major_extent=0.5 * log(abs(major_variance) / area + 1e-5),
        mean_normal_length=norm(mean_normal),
        mean_normal_up=dot(mean_normal, up),
        view_up_cosine=dot(normalise_vector(to_camera), up),
        angular_size=1.0 / (norm(to_camera) + 1.0),
        root_rest_height=math.sqrt(min(constraints.rest_height, 1.0)),
        rests_on_support=1.0 * constraints.rests_on_support,
    )


@routine
def compute_fit_features(
    fit: Fit,
    has_constant_radius: bool,
    is_circular: bool,
    prior_cost: float,
    part: PartFeatures,
    view_direction: Vector,
    constraints: FitConstraints,
) -> Array:
    """Return the float32 features (1, C) of `fit`. `view_direction` points from the part to the camera."""
    solid = fit.solid
    polyline = build_axis_polyline(solid)
    model = ModelFeatures(
        is_bent=1.0 * (len(solid.control_points) > 2),
        is_hollow=1.0 * (solid.wall > 0.0),
        is_circular=1.0 * is_circular,
        has_constant_radius=1.0 * has_constant_radius,
        has_free_profile=1.0 * (len(solid.radii) > 2),
        log_sigma=log(fit.sigma),
        cost_without_sigma=fit.cost - log(fit.sigma),
        prior_cost=min(prior_cost, 2.0),
        root_violation_fraction=math.sqrt(fit.violation_fraction),
    )
    features = np.empty((1, _FEATURE_COUNT), np.float32)
    row = features[0]
    write_features(row, 0, part)
    write_features(row, _MODEL_OFFSET, model)
    write_features(row, _SHAPE_OFFSET, _describe_shape(solid, polyline, part, view_direction, constraints))
    write_features(row, _VISIBILITY_OFFSET, measure_visibility(solid, polyline, constraints, view_direction))
    return features


@inlined
def _describe_shape(
    solid: Solid,
    polyline: AxisPolyline,
    part: PartFeatures,
    view_direction: Vector,
    constraints: FitConstraints,
) -> ShapeFeatures:
    up = constraints.support.direction
    radii = solid.radii
    min_radius, max_radius, mean_radius = compute_radius_statistics(solid)
    direction = normalise_vector(compute_axis_chord(solid))
    up_cosine = dot(direction, up)
    start_height = measure_support_height(constraints, get_row(solid.control_points, 0))
    lowest_height = min(-find_lowest_point(solid, polyline, constraints).distance, start_height)
    _, y_direction, z_direction = evaluate_axis_frame(polyline, 0.5)
    thin_direction = z_direction if solid.aspect < 1.0 else y_direction
    flatness = 1.0 - min(solid.aspect, 1.0 / solid.aspect)
    waist_depth, roughness = _measure_profile(radii)
    taper = (radii[len(radii) - 1] - radii[0]) / max_radius
    return ShapeFeatures(
        log_area_to_observed_area=log(estimate_surface_area(solid, polyline.length)) - part.log_area_fraction,
        log_elongation=log(polyline.length / (mean_radius * max(solid.aspect, 1.0)) + 0.05),
        log_flatness=abs(log(solid.aspect)),
        log_exponent=log(solid.exponent),
        min_to_max_radius=min_radius / max_radius,
        waist_depth=waist_depth / max_radius,
        profile_roughness=math.sqrt(roughness / max_radius),
        taper=taper if solid.wall > 0.0 else taper * up_cosine,
        axis_up_cosine=up_cosine if solid.wall > 0.0 else abs(up_cosine),
        root_axis_tilt=math.sqrt(abs(up_cosine) * math.sqrt(max(1.0 - up_cosine * up_cosine, 0.0))),
        axis_view_alignment=abs(dot(direction, view_direction)),
        thin_side_view_alignment=flatness * abs(dot(thin_direction, view_direction)),
        thin_side_up_alignment=flatness * abs(dot(thin_direction, up)),
        height_above_rest=clamp(lowest_height - constraints.rest_height, -0.3, 0.3),
    )


@inlined
def _measure_profile(radii: Array) -> tuple[float, float]:
    """Return the depth of the deepest waist of `radii` (R,), and their summed absolute second differences."""
    waist_depth = 0.0
    roughness = 0.0
    max_before = radii[0]
    for k in range(1, len(radii) - 1):
        roughness += abs(radii[k - 1] - 2.0 * radii[k] + radii[k + 1])
        for later in range(k + 1, len(radii)):
            waist_depth = max(waist_depth, min(max_before, radii[later]) - radii[k])
        max_before = max(max_before, radii[k])
    return waist_depth, roughness

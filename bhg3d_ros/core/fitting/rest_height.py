"""Predict the height above the support at which an object rests: 0, or more if it lies on other objects.

Lengths are those of the unit-area surface.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.constraints import FitConstraints, measure_depth_clearance, measure_support_height
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.numerics.feature_schema import build_schema, prefix_names, write_features
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    clamp,
    compute_eigenvalues,
    compute_moments,
    cross,
    dot,
    find_perpendicular,
    get_row,
    norm,
    normalise_vector,
    scale_vector,
    select_by_rank,
    subtract,
)
from bhg3d_ros.core.numerics.mlp import Network, load_network
from bhg3d_ros.core.numerics.simd import BATCH_SIZE

FRACTION_SCALE = 4.0
"""The network's output for an object that rests at the height of its lowest observed points."""
_BOTTOM_QUANTILE = 0.02
_BOTTOM_BAND_HEIGHT = 0.06
_DEPTH_FRACTIONS = (0.2, 0.5, 0.85)  # of the way from the lowest points down to the support
_CLEARANCE_TOLERANCE = 0.03
_SECTOR_COUNT = 12  # around the object's outline in the image
_OUTLINE_OFFSET = 0.12  # from the outline to the ray that measures the surroundings


class ObjectFeatures(NamedTuple):
    """The observed surface. The bottom is a low quantile of its heights."""

    log_bottom: float
    bottom_to_top: float
    log_height_range: float
    log_minor_extent: float
    log_major_extent: float
    mean_normal_up: float
    bottom_normal_up: float
    root_bottom_fraction: float  # of the samples, in the band above the bottom
    view_up_cosine: float
    angular_size: float


class UndersideFeatures(NamedTuple):
    """The space at one depth below the lowest samples."""

    free_fraction: float
    unknown_fraction: float
    mean_occlusion_depth: float


REST_FEATURE_NAMES = build_schema(
    ObjectFeatures._fields,
    *(prefix_names(f"underside_{k}", UndersideFeatures._fields) for k in range(len(_DEPTH_FRACTIONS))),
    (f"surroundings_height_rank_{k}" for k in range(_SECTOR_COUNT)),
    ["surroundings_front_height", "surroundings_unknown_fraction"],
)
_FEATURE_COUNT = len(REST_FEATURE_NAMES)
_UNDERSIDE_OFFSET = len(ObjectFeatures._fields)
_UNDERSIDE_COUNT = len(UndersideFeatures._fields)
_SURROUNDINGS_OFFSET = REST_FEATURE_NAMES.index("surroundings_height_rank_0")


def predict_rest_height(
    surface: SampledSurface, constraints: FitConstraints, network: Network | None = None
) -> float:
    """Return the height of the object's true lowest point; 0 if it has no support.

    `network` replaces the shipped one.
    """
    if not surface.has_support:
        return 0.0
    features, bottom = compute_rest_features(
        surface.points, surface.normals, surface.viewpoint_vector, constraints
    )
    output = (network or load_network("rest_height", REST_FEATURE_NAMES))(features[None])[0]
    return bottom * min(max(float(output) / FRACTION_SCALE, 0.0), 1.0)


@kernel
def compute_rest_features(
    points: Array, normals: Array, viewpoint: Vector, constraints: FitConstraints
) -> tuple[Array, float]:
    """Return the features (C,) of the samples `points` and `normals` (M, 3), and their bottom's height."""
    points = points[:BATCH_SIZE]
    count = len(points)
    up = constraints.support.direction
    heights = np.empty(count)
    for i in range(count):
        heights[i] = measure_support_height(constraints, get_row(points, i))
    bottom_rank = int(_BOTTOM_QUANTILE * count)
    reordered = heights.copy()
    lowest_height = select_by_rank(reordered, bottom_rank)
    bottom = max(lowest_height, 0.0)
    top = max(select_by_rank(reordered, count - 1 - bottom_rank), bottom)

    features = np.zeros(_FEATURE_COUNT, np.float32)
    normal_up_sum = 0.0
    bottom_normal_up_sum = 0.0
    bottom_count = 0
    for i in range(count):
        normal = get_row(normals, i)
        normal_up_sum += dot(normal, up)
        if heights[i] <= lowest_height + _BOTTOM_BAND_HEIGHT:
            bottom_normal_up_sum += dot(normal, up)
            bottom_count += 1
            _accumulate_underside(get_row(points, i), bottom, constraints, features)
    for k in range(_UNDERSIDE_OFFSET, _SURROUNDINGS_OFFSET):
        features[k] /= bottom_count

    centroid, covariance = compute_moments(points, True)
    minor_variance, _, major_variance = compute_eigenvalues(covariance)
    to_camera = subtract(viewpoint, centroid)
    object_features = ObjectFeatures(
        log_bottom=math.log(bottom + 0.02),
        bottom_to_top=bottom / (top + 0.01),
        log_height_range=math.log(top - bottom + 0.02),
        log_minor_extent=0.5 * math.log(abs(minor_variance) + 1e-5),
        log_major_extent=0.5 * math.log(abs(major_variance) + 1e-5),
        mean_normal_up=normal_up_sum / count,
        bottom_normal_up=bottom_normal_up_sum / bottom_count,
        root_bottom_fraction=math.sqrt(bottom_count / count),
        view_up_cosine=dot(normalise_vector(to_camera), up),
        angular_size=1.0 / (norm(to_camera) + 1.0),
    )
    write_features(features, 0, object_features)
    _write_surroundings(points, viewpoint, to_camera, bottom, constraints, features[_SURROUNDINGS_OFFSET:])
    return features, bottom


@inlined
def _accumulate_underside(point: Vector, bottom: float, constraints: FitConstraints, features: Array) -> None:
    """Add the `UndersideFeatures` of the space below one `point` to `features`."""
    for k in range(len(_DEPTH_FRACTIONS)):
        position = add_scaled(point, constraints.support.direction, -_DEPTH_FRACTIONS[k] * bottom)
        clearance = measure_depth_clearance(constraints, position)
        offset = _UNDERSIDE_OFFSET + k * _UNDERSIDE_COUNT
        features[offset] += clearance > _CLEARANCE_TOLERANCE
        features[offset + 1] += math.isnan(clearance)
        features[offset + 2] += min(-clearance / (bottom + 0.02), 3.0) if clearance < 0.0 else 0.0


@inlined
def _write_surroundings(
    points: Array,
    viewpoint: Vector,
    to_camera: Vector,
    bottom: float,
    constraints: FitConstraints,
    row: Array,
) -> None:
    """Write the sorted heights, relative to `bottom`, that are measured just beyond the object's outline.

    They are followed by the height below the outline in the image, and the fraction of unmeasured rays.
    """
    view_direction = normalise_vector(to_camera)
    down = find_perpendicular(view_direction, scale_vector(constraints.support.direction, -1.0))
    right = cross(view_direction, down)
    for sector in range(_SECTOR_COUNT):
        angle = 2.0 * math.pi * sector / _SECTOR_COUNT
        direction = add_scaled(scale_vector(down, math.cos(angle)), right, math.sin(angle))
        extreme_index = 0
        max_extent = -math.inf
        for i in range(len(points)):
            extent = dot(get_row(points, i), direction)
            if extent > max_extent:
                extreme_index = i
                max_extent = extent
        position = add_scaled(get_row(points, extreme_index), direction, _OUTLINE_OFFSET)
        clearance = measure_depth_clearance(constraints, position)
        height = 0.5
        if math.isnan(clearance):
            row[_SECTOR_COUNT + 1] += 1.0 / _SECTOR_COUNT
        else:
            measured = add_scaled(position, normalise_vector(subtract(position, viewpoint)), clearance)
            height = clamp(measure_support_height(constraints, measured) / (bottom + 0.02), 0.0, 1.5)
        if sector == 0:
            row[_SECTOR_COUNT] = height
        rank = sector
        while rank > 0 and row[rank - 1] > height:
            row[rank] = row[rank - 1]
            rank -= 1
        row[rank] = height

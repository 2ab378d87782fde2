"""Pose-invariant descriptors of a set of surface samples, which is one part or a whole object.

Lengths are in the unit-area frame of `SampledSurface`.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.feature_schema import build_schema, prefix_names, write_features
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_outer_product,
    clamp,
    compute_moments,
    compute_principal_axes,
    cross,
    dot,
    find_perpendicular,
    get_row,
    norm,
    scale_vector,
    set_row,
    subtract,
)

# The rows of a principal frame (5, 3). DEVIATIONS holds the standard deviation along each axis.
MAJOR, MIDDLE, MINOR, CENTROID, DEVIATIONS = range(5)
MIN_LENGTH = 0.004  # Added to lengths before a logarithm or a division.
_SLICE_COUNT = 7
_SLICE_WIDTH = 0.5  # in standard deviations along the major axis; the outer slices are unbounded
_OFFSET_WEIGHT = 3.0  # of the offset from the object's centroid, against the skewness, in an axis's sign


class _Shape(NamedTuple):
    log_area: float
    log_major_deviation: float
    log_middle_deviation: float
    log_minor_deviation: float
    log_length: float
    log_width: float
    log_elongation: float
    log_flatness: float
    log_coverage: float  # The area, relative to the product of the two larger deviations.
    major_skewness: float
    middle_skewness: float
    major_normal_moment: float
    minor_normal_moment: float
    mean_normal_length: float
    convexity: float  # The mean cosine between the normal and the direction from the centroid.
    concave_fraction: float
    central_fraction: float  # Of samples near the minor axis. It is low for a ring or an arc.
    mean_height: float
    min_height: float
    max_height: float
    major_verticality: float
    minor_verticality: float
    upward_normal_moment: float


class _Slice(NamedTuple):
    area_fraction: float
    log_width: float
    log_thickness: float
    middle_offset: float
    minor_offset: float


SHAPE_FEATURE_NAMES = build_schema(
    _Shape._fields, *(prefix_names(f"slice{index}", _Slice._fields) for index in range(_SLICE_COUNT))
)
SUMMARY_FEATURE_COUNT = len(_Shape._fields)
"""The number of columns of SHAPE_FEATURE_NAMES that precede the slices."""
_SLICE_FEATURE_COUNT = len(_Slice._fields)


@inlined
def compute_log_length(length: float) -> float:
    """Return the logarithm of `length` + MIN_LENGTH."""
    return math.log(length + MIN_LENGTH)


@inlined
def _compute_deviation(variance: float) -> float:
    return math.sqrt(max(variance, 0.0)) + MIN_LENGTH


@routine
def fill_principal_frame(points: Array, normals: Array, object_centroid: Vector, frame: Array) -> None:
    """Write the principal frame of `points` (M, 3), which have `normals` (M, 3), to `frame` (5, 3).

    The major and middle axes point away from `object_centroid`, or towards the longer tail if the centroids
    coincide. The minor axis points along the mean normal.
    """
    centroid, covariance = compute_moments(points, True)
    variances, minor, major = compute_principal_axes(covariance)
    minor = find_perpendicular(major, minor)
    middle = cross(minor, major)
    major_deviation = _compute_deviation(variances[2])
    middle_deviation = _compute_deviation(variances[1])
    major_moment = 0.0
    middle_moment = 0.0
    normal_sum = 0.0
    for i in range(len(points)):
        offset = subtract(get_row(points, i), centroid)
        major_moment += dot(offset, major) ** 3
        middle_moment += dot(offset, middle) ** 3
        normal_sum += dot(get_row(normals, i), minor)
    outward = scale_vector(subtract(centroid, object_centroid), _OFFSET_WEIGHT * len(points))
    major_sign = major_moment / major_deviation**2 + dot(outward, major)
    middle_sign = middle_moment / middle_deviation**2 + dot(outward, middle)
    set_row(frame, MAJOR, scale_vector(major, math.copysign(1.0, major_sign)))
    set_row(frame, MIDDLE, scale_vector(middle, math.copysign(1.0, middle_sign)))
    set_row(frame, MINOR, scale_vector(minor, math.copysign(1.0, normal_sum)))
    set_row(frame, CENTROID, centroid)
    set_row(frame, DEVIATIONS, (major_deviation, middle_deviation, _compute_deviation(variances[0])))


@inlined
def compute_local_position(frame: Array, point: Vector) -> Vector:
    """Return the coordinates of `point` along the major, middle and minor axes of `frame` (5, 3)."""
    offset = subtract(point, get_row(frame, CENTROID))
    return (
        dot(offset, get_row(frame, MAJOR)),
        dot(offset, get_row(frame, MIDDLE)),
        dot(offset, get_row(frame, MINOR)),
    )


@routine
def write_shape_features(
    points: Array, normals: Array, frame: Array, sample_area: float, support: Array, output: Array
) -> None:
    """Write SHAPE_FEATURE_NAMES to the start of the row `output`.

    Args:
        points: (M, 3) the samples.
        normals: (M, 3) their unit normals.
        frame: (5, 3) from `fill_principal_frame`.
        sample_area: The area that each sample represents.
        support: (4,) the support plane's unit normal and offset; zeros if there is none.
        output: (C,) the row of features.
    """
    up = (support[0], support[1], support[2])
    major_deviation, middle_deviation, minor_deviation = get_row(frame, DEVIATIONS)
    slice_sums = np.zeros((_SLICE_COUNT, 5))
    low = (math.inf, math.inf, math.inf)  # major coordinate, middle coordinate and height
    high = (-math.inf, -math.inf, -math.inf)
    major_skewness = 0.0
    middle_skewness = 0.0
    convexity = 0.0
    concave_count = 0
    central_count = 0
    for i in range(len(points)):
        point = get_row(points, i)
        x, y, z = compute_local_position(frame, point)
        height = dot(point, up) + support[3]
        low = (min(low[0], x), min(low[1], y), min(low[2], height))
        high = (max(high[0], x), max(high[1], y), max(high[2], height))
        major_score = x / major_deviation
        middle_score = y / middle_deviation
        major_skewness += major_score**3
        middle_skewness += middle_score**3
        central_count += major_score**2 + middle_score**2 < 0.7
        offset = subtract(point, get_row(frame, CENTROID))
        cosine = dot(offset, get_row(normals, i)) / (norm(offset) + MIN_LENGTH)
        convexity += cosine
        concave_count += cosine < -0.3
        index = int(clamp(major_score / _SLICE_WIDTH + 0.5 * _SLICE_COUNT, 0.0, _SLICE_COUNT - 0.5))
        slice_sums[index, 0] += 1.0
        slice_sums[index, 1] += y
        slice_sums[index, 2] += z
        slice_sums[index, 3] += y * y
        slice_sums[index, 4] += z * z

    weight = 1.0 / len(points)
    area = sample_area * len(points)
    mean_normal, normal_moment = compute_moments(normals, False)
    shape = _Shape(
        log_area=math.log(area),
        log_major_deviation=math.log(major_deviation),
        log_middle_deviation=math.log(middle_deviation),
        log_minor_deviation=math.log(minor_deviation),
        log_length=compute_log_length(high[0] - low[0]),
        log_width=compute_log_length(high[1] - low[1]),
        log_elongation=math.log(major_deviation / middle_deviation),
        log_flatness=math.log(middle_deviation / minor_deviation),
        log_coverage=math.log(area / (major_deviation * middle_deviation)),
        major_skewness=weight * major_skewness,
        middle_skewness=weight * middle_skewness,
        major_normal_moment=_project_moment(normal_moment, get_row(frame, MAJOR)),
        minor_normal_moment=_project_moment(normal_moment, get_row(frame, MINOR)),
        mean_normal_length=norm(mean_normal),
        convexity=weight * convexity,
        concave_fraction=weight * concave_count,
        central_fraction=weight * central_count,
        mean_height=dot(get_row(frame, CENTROID), up) + support[3],
        min_height=low[2],
        max_height=high[2],
        major_verticality=abs(dot(get_row(frame, MAJOR), up)),
        minor_verticality=abs(dot(get_row(frame, MINOR), up)),
        upward_normal_moment=_project_moment(normal_moment, up),
    )
    write_features(output, 0, shape)
    _write_slice_features(slice_sums, len(points), middle_deviation, output)


@inlined
def _project_moment(moment: tuple[float, ...], direction: Vector) -> float:
    """Return direction^T `moment` direction, for the six distinct entries of a symmetric `moment`."""
    xx, xy, xz, yy, yz, zz = add_outer_product((0.0, 0.0, 0.0, 0.0, 0.0, 0.0), direction, 1.0)
    diagonal_sum = moment[0] * xx + moment[3] * yy + moment[5] * zz
    return diagonal_sum + 2.0 * (moment[1] * xy + moment[2] * xz + moment[4] * yz)


@inlined
def _write_slice_features(slice_sums: Array, sample_count: int, deviation: float, output: Array) -> None:
    """Write each slice's cross-section relative to `deviation`. A row of sums is 1, y, z, y^2 and z^2."""
    for index in range(_SLICE_COUNT):
        weight = 1.0 / max(slice_sums[index, 0], 1.0)
        y = weight * slice_sums[index, 1]
        z = weight * slice_sums[index, 2]
        features = _Slice(
            area_fraction=slice_sums[index, 0] / sample_count,
            log_width=math.log(_compute_deviation(weight * slice_sums[index, 3] - y * y) / deviation),
            log_thickness=math.log(_compute_deviation(weight * slice_sums[index, 4] - z * z) / deviation),
            middle_offset=y / deviation,
            minor_offset=z / deviation,
        )
        write_features(output, SUMMARY_FEATURE_COUNT + index * _SLICE_FEATURE_COUNT, features)

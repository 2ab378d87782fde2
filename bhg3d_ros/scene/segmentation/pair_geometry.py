"""Features of how two groups lie to each other: whether one could continue the other behind an occluder."""

import math
from typing import NamedTuple

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    SymmetricMatrix,
    add_scaled,
    compute_principal_axes,
    cross,
    dot,
    find_perpendicular,
    norm,
    normalise_vector,
    scale_vector,
    subtract,
)
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import compute_clearance
from bhg3d_ros.scene.segmentation.group_statistics import compute_covariance, get_centroid

_SEGMENT_SAMPLE_COUNT = 12
_MIN_CLEARANCE = 2.0  # cell widths, of a sample that is free or hidden


class GeometryFeatures(NamedTuple):
    """Of a pair. The link is the direction from the larger group's centroid to the smaller one's."""

    normal_cosine: float
    large_normal_along_link: float  # negative across a convex edge
    small_normal_along_link: float
    large_axis_along_link: float
    small_axis_along_link: float
    section_similarity: float  # of the covariances across the link
    log_section_ratio: float
    link_along_ray: float


class SegmentFeatures(NamedTuple):
    """Of samples on a line segment, from the range image."""

    free_fraction: float
    hidden_fraction: float
    unmeasured_fraction: float
    max_clearance: float
    min_clearance: float


@routine
def describe_geometry(statistics: Array, large: int, small: int, cell_width: float) -> GeometryFeatures:
    """Return the features of the rows `large` and `small` of `statistics`."""
    large_centroid = get_centroid(statistics, large)
    small_centroid = get_centroid(statistics, small)
    large_covariance = compute_covariance(statistics, large, cell_width)
    small_covariance = compute_covariance(statistics, small, cell_width)
    large_normal, large_axis = _compute_normal_and_axis(large_covariance, large_centroid)
    small_normal, small_axis = _compute_normal_and_axis(small_covariance, small_centroid)
    link = normalise_vector(subtract(small_centroid, large_centroid))
    large_section = _project_covariance(large_covariance, link)
    small_section = _project_covariance(small_covariance, link)
    return GeometryFeatures(
        normal_cosine=dot(large_normal, small_normal),
        large_normal_along_link=dot(large_normal, link),
        small_normal_along_link=-dot(small_normal, link),
        large_axis_along_link=abs(dot(large_axis, link)),
        small_axis_along_link=abs(dot(small_axis, link)),
        section_similarity=math.log(
            1.002 - dot(normalise_vector(large_section), normalise_vector(small_section))
        ),
        log_section_ratio=math.log(norm(small_section) / norm(large_section)),
        link_along_ray=dot(link, normalise_vector(large_centroid)),
    )


@routine
def describe_segment(
    range_image: RangeImage, start: Vector, end: Vector, cell_width: float
) -> SegmentFeatures:
    """Return what the camera saw between the points `start` and `end`."""
    free_count = 0
    hidden_count = 0
    unmeasured_count = 0
    max_clearance = 0.0
    min_clearance = 0.0
    for index in range(_SEGMENT_SAMPLE_COUNT):
        x, y, z = add_scaled(start, subtract(end, start), (index + 0.5) / _SEGMENT_SAMPLE_COUNT)
        clearance = compute_clearance(range_image, x, y, z) / cell_width
        if math.isnan(clearance):
            unmeasured_count += 1
            continue
        free_count += clearance > _MIN_CLEARANCE
        hidden_count += clearance < -_MIN_CLEARANCE
        max_clearance = max(max_clearance, clearance)
        min_clearance = min(min_clearance, clearance)
    return SegmentFeatures(
        free_fraction=free_count / _SEGMENT_SAMPLE_COUNT,
        hidden_fraction=hidden_count / _SEGMENT_SAMPLE_COUNT,
        unmeasured_fraction=unmeasured_count / _SEGMENT_SAMPLE_COUNT,
        max_clearance=math.asinh(max_clearance),
        min_clearance=math.asinh(min_clearance),
    )


@routine
def _compute_normal_and_axis(covariance: SymmetricMatrix, centroid: Vector) -> tuple[Vector, Vector]:
    """Return the direction of least variance, towards the camera, and that of most."""
    _, normal, axis = compute_principal_axes(covariance)
    return scale_vector(normal, -math.copysign(1.0, dot(normal, centroid))), axis


@inlined
def _project_covariance(covariance: SymmetricMatrix, direction: Vector) -> Vector:
    """Return the covariance across `direction`, as a vector whose norm is the matrix's Frobenius norm."""
    xx, xy, xz, yy, yz, zz = covariance
    u = find_perpendicular(direction, (1.0, 0.0, 0.0))
    v = cross(direction, u)
    u_product = (dot((xx, xy, xz), u), dot((xy, yy, yz), u), dot((xz, yz, zz), u))
    v_product = (dot((xx, xy, xz), v), dot((xy, yy, yz), v), dot((xz, yz, zz), v))
    return dot(u, u_product), math.sqrt(2.0) * dot(v, u_product), dot(v, v_product)

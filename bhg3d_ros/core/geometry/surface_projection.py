"""Project a batch of points onto a solid's surface.

Each point is reduced to two coordinates in the half-plane through the axis that contains it: the arc length s
and the radial distance r. In that half-plane the surface is the solid's outline, a polyline.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.spline import find_footpoints
from bhg3d_ros.core.geometry.swept_solid import (
    AxisPolyline,
    Solid,
    compute_outline_edge,
    compute_radial_coordinate,
    evaluate_ring,
)
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    clamp,
    dot,
    get_column,
    get_row,
    scale_vector,
    set_column,
    subtract,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array

# A projection table has one column per point. Its first rows are the fields of `SurfaceProjection`.
DISTANCE_ROW = 0
T_ROW = 1
NORMAL_ROW = 2  # 3 rows
RIB_ROW = 5  # 3 rows
FACE_ROW = 8
EXPONENT_DERIVATIVE_ROW = 9
AXIS_T_ROW = 10  # the t of the point's footpoint on the axis
COSINE_ROW = 11  # between the point's normal and the surface's
WEIGHT_ROW = 12  # reserved for the caller
PROJECTION_ROW_COUNT = 13
PROJECTION_COLUMN_COUNT = BATCH_SIZE + 136  # The columns after a batch hold projections that the caller adds.

# The rows of the working table, which also has one column per point.
_S_ROW = 0
_R_ROW = 1  # the radial coordinate, times the radial scale
_RADIAL_SCALE_ROW = 2  # converts a difference of radial coordinates to a distance: 1 / |gradient|
_NORMAL_S_ROW = 3  # the component of the point's normal along the tangent
_NORMAL_R_ROW = 4  # the component of the point's normal along the radial direction
_RADIUS_ROW = 5  # the solid's radius at the footpoint
_EXPONENT_DERIVATIVE_ROW = 6
_MIN_COST_ROW = 7  # of the best outline point so far
_TANGENT_ROW = 8  # 3 rows
_RADIAL_DIRECTION_ROW = 11  # 3 rows: the unit gradient of the radial coordinate
_SECTION_OFFSET_ROW = 14  # 3 rows: from the axis to the point, within the section
_BEST_MATCH_ROW = 17  # 4 rows: s and r of the best outline point so far, and s and r of its normal
_WORK_ROW_COUNT = 21

# A point is beyond a corner if its distance to the outline exceeds that along the normal by this factor.
_CORNER_DISTANCE_RATIO = 1.2
_MIN_RIM_T = 0.999  # A match on a vessel from this t on is on its rim.


class SurfaceProjection(NamedTuple):
    """The surface point that matches a query point, in the solid's frame and unit."""

    distance: float  # from the surface to the query point, along `normal`
    t: float  # of the surface point
    normal: Vector  # unit, outward; on either face of a vessel it is that of the outer face
    rib: Vector  # from the axis to the surface point
    face: float  # -1 on a vessel's inner face, else 1
    exponent_derivative: float  # d log(radial coordinate) / d log(exponent)


@inlined
def write_projection(projections: Array, index: int, projection: SurfaceProjection) -> None:
    """Write `projection` to column `index` of the projection table `projections`."""
    projections[DISTANCE_ROW, index] = projection.distance
    projections[T_ROW, index] = projection.t
    projections[FACE_ROW, index] = projection.face
    projections[EXPONENT_DERIVATIVE_ROW, index] = projection.exponent_derivative
    set_column(projections, NORMAL_ROW, index, projection.normal)
    set_column(projections, RIB_ROW, index, projection.rib)


@inlined
def project_onto_surface(
    solid: Solid, polyline: AxisPolyline, points: Array, normals: Array, slack: float, projections: Array
) -> None:
    """Match each point to the surface of `solid`.

    Args:
        solid: The solid.
        polyline: Its axis, from `build_axis_polyline`.
        points: (N, 3) in the solid's frame and unit, with N <= BATCH_SIZE.
        normals: (N, 3) the unit normals of `points`.
        slack: A surface point whose normal agrees with the point's is preferred from up to this much farther.
        projections: (PROJECTION_ROW_COUNT, PROJECTION_COLUMN_COUNT) output. The first N columns are written,
            except for WEIGHT_ROW.
    """
    assume_column_count(projections, PROJECTION_COLUMN_COUNT)
    work = allocate_stack_array(np.float64, _WORK_ROW_COUNT, PADDED_BATCH_SIZE)
    point_count = min(len(points), BATCH_SIZE)
    is_hollow = solid.wall > 0.0
    find_footpoints(polyline.vertices, points, projections[AXIS_T_ROW])
    _convert_to_half_plane(solid, polyline, points, normals, projections[AXIS_T_ROW], work)
    edge_count = len(solid.radii) + (0 if is_hollow else 1)  # A vessel has no cap at t = 1.
    for edge in range(edge_count):
        outline_edge = compute_outline_edge(solid.radii, polyline.length, edge)
        _update_best_matches(outline_edge, is_hollow, slack, point_count, work)
    for i in range(point_count):
        projection, cosine = _build_projection(work, i, polyline.length, solid.wall)
        write_projection(projections, i, projection)
        projections[COSINE_ROW, i] = cosine


@inlined
def _convert_to_half_plane(
    solid: Solid, polyline: AxisPolyline, points: Array, normals: Array, footpoint_ts: Array, work: Array
) -> None:
    """Initialise the working table `work` for `points` (N, 3), `normals` (N, 3) and `footpoint_ts` (N,)."""
    point_count = min(len(points), BATCH_SIZE)
    # Rows 0 to 2 and 3 to 5 hold the y and z directions of each point's section. Rows 6 and 7 hold y and z of
    # the point, and rows 8 and 9 those of its normal.
    sections = allocate_stack_array(np.float64, 10, PADDED_BATCH_SIZE)
    for i in range(point_count):
        t = footpoint_ts[i]
        normal = get_row(normals, i)
        ring = evaluate_ring(solid, polyline, t)
        offset = subtract(get_row(points, i), ring.centre)
        # Beyond either end of the axis, s continues along the tangent.
        work[_S_ROW, i] = t * polyline.length + (0.0 if 0.0 < t < 1.0 else dot(offset, ring.tangent))
        work[_NORMAL_S_ROW, i] = dot(normal, ring.tangent)
        work[_RADIUS_ROW, i] = ring.radius
        set_column(work, _TANGENT_ROW, i, ring.tangent)
        set_column(sections, 0, i, ring.y_direction)
        set_column(sections, 3, i, ring.z_direction)
        sections[6, i] = dot(offset, ring.y_direction)
        sections[7, i] = dot(offset, ring.z_direction)
        sections[8, i] = dot(normal, ring.y_direction)
        sections[9, i] = dot(normal, ring.z_direction)
    for i in range(point_count):
        y_direction = get_column(sections, 0, i)
        z_direction = get_column(sections, 3, i)
        y = sections[6, i]
        z = sections[7, i]
        r, gradient_y, gradient_z, exponent_derivative = compute_radial_coordinate(
            y, z, solid.aspect, solid.exponent
        )
        work[_EXPONENT_DERIVATIVE_ROW, i] = exponent_derivative
        radial_scale = 1.0 / math.sqrt(gradient_y * gradient_y + gradient_z * gradient_z)
        work[_R_ROW, i] = r * radial_scale
        work[_RADIAL_SCALE_ROW, i] = radial_scale
        work[_MIN_COST_ROW, i] = math.inf
        work[_NORMAL_R_ROW, i] = (sections[8, i] * gradient_y + sections[9, i] * gradient_z) * radial_scale
        radial_direction = add_scaled(
            scale_vector(y_direction, gradient_y * radial_scale), z_direction, gradient_z * radial_scale
        )
        set_column(work, _RADIAL_DIRECTION_ROW, i, radial_direction)
        set_column(work, _SECTION_OFFSET_ROW, i, add_scaled(scale_vector(y_direction, y), z_direction, z))
        set_column(work, _BEST_MATCH_ROW, i, (0.0, 0.0, 0.0))
        work[_BEST_MATCH_ROW + 3, i] = 1.0


@inlined
def _update_best_matches(
    outline_edge: tuple[float, float, float, float],
    is_hollow: bool,
    slack: float,
    point_count: int,
    work: Array,
) -> None:
    """Replace each point's best match in `work` by the nearest point of `outline_edge`, if it costs less."""
    for i in range(point_count):
        start_s = outline_edge[0]
        start_r = outline_edge[1] * work[_RADIAL_SCALE_ROW, i]
        ds = outline_edge[2]
        dr = outline_edge[3] * work[_RADIAL_SCALE_ROW, i]
        inverse_length = 1.0 / math.sqrt(ds * ds + dr * dr + 1e-24)
        dot_product = (work[_S_ROW, i] - start_s) * ds + (work[_R_ROW, i] - start_r) * dr
        fraction = clamp(dot_product * inverse_length * inverse_length, 0.0, 1.0)
        s = start_s + fraction * ds
        r = start_r + fraction * dr
        cosine = (ds * work[_NORMAL_R_ROW, i] - dr * work[_NORMAL_S_ROW, i]) * inverse_length
        agreement = cosine * slack * slack
        cost = (work[_S_ROW, i] - s) * (work[_S_ROW, i] - s) + (work[_R_ROW, i] - r) * (work[_R_ROW, i] - r)
        cost -= abs(agreement) if is_hollow else agreement  # A vessel's wall faces both ways.
        is_better = cost < work[_MIN_COST_ROW, i]
        candidate = (s, r, -dr * inverse_length, ds * inverse_length)
        work[_MIN_COST_ROW, i] = min(work[_MIN_COST_ROW, i], cost)
        for k in range(4):
            work[_BEST_MATCH_ROW + k, i] = candidate[k] if is_better else work[_BEST_MATCH_ROW + k, i]


@inlined
def _build_projection(
    work: Array, i: int, axis_length: float, wall: float
) -> tuple[SurfaceProjection, float]:
    """Return the projection of point `i` in `work`, and the cosine between its normal and the surface's."""
    match_s, match_r, normal_s = get_column(work, _BEST_MATCH_ROW, i)
    normal_r = work[_BEST_MATCH_ROW + 3, i]
    s = work[_S_ROW, i]
    r = work[_R_ROW, i]
    point_normal_s = work[_NORMAL_S_ROW, i]
    point_normal_r = work[_NORMAL_R_ROW, i]
    is_hollow = wall > 0.0
    face = -1.0 if is_hollow & (point_normal_s * normal_s + point_normal_r * normal_r < 0.0) else 1.0
    ds = s - match_s
    dr = r - match_r
    distance = ds * normal_s + dr * normal_r
    euclidean_distance = math.sqrt(ds * ds + dr * dr)
    is_inside = (s > 0.0) & (s < axis_length) & (r < work[_RADIUS_ROW, i] * work[_RADIAL_SCALE_ROW, i])
    if euclidean_distance > _CORNER_DISTANCE_RATIO * abs(distance) + 1e-9:
        # Beyond a corner or the rim, the normal lies along the line from the match to the point.
        is_on_rim = is_hollow & (match_s >= _MIN_RIM_T * axis_length)
        outside_sign = -1.0 if is_inside else 1.0
        distance = euclidean_distance * (face if is_on_rim else outside_sign)
        normal_s = ds / distance
        normal_r = dr / distance
    tangential_component = scale_vector(get_column(work, _TANGENT_ROW, i), normal_s)
    normal = add_scaled(tangential_component, get_column(work, _RADIAL_DIRECTION_ROW, i), normal_r)
    rib = scale_vector(get_column(work, _SECTION_OFFSET_ROW, i), match_r / r)
    projection = SurfaceProjection(
        distance=distance - 0.5 * face * wall,
        t=match_s / axis_length,
        normal=normal,
        rib=rib,
        face=face,
        exponent_derivative=work[_EXPONENT_DERIVATIVE_ROW, i],
    )
    return projection, face * (point_normal_s * normal_s + point_normal_r * normal_r)

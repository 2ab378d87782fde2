"""Initial solids for the Gauss-Newton fit: solids of revolution, vessels, boxes and tubes.

Throughout, `points` and `normals` are one part's, (N, 3) in the unit-area frame, with N at most BATCH_SIZE.
"""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.gauss_newton import PROFILE_KNOT_COUNT
from bhg3d_ros.core.fitting.solid_parameters import TYPICAL_WALL_FRACTION
from bhg3d_ros.core.fitting.tube import Tube, intersect_normal_lines
from bhg3d_ros.core.geometry.swept_solid import Solid, compute_radius_statistics
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    SymmetricMatrix,
    add_outer_product,
    add_scaled,
    compute_moments,
    compute_principal_axes,
    cross,
    dot,
    dot_rows,
    factorise_cholesky,
    find_perpendicular,
    get_column,
    get_row,
    norm,
    normalise_vector,
    remove_component,
    scale_vector,
    set_column,
    set_row,
    substitute_forward,
    subtract,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array

MIN_INITIAL_RADIUS = 1e-3
_EXTENT_MARGIN = 1e-4

_MAX_DISTINCT_COSINE = math.cos(math.radians(12.0))  # Between two candidate axis directions.
_MAX_INWARD_COSINE = -0.2  # A normal faces the axis if its cosine with the rib is lower.
_MIN_VESSEL_INWARD_FRACTION = 0.1  # Of the normals.

_BOX_EXPONENT = 8.0
_FACE_CANDIDATE_COUNT = 24  # The number of normals that are tried as the normal of a box's face.
_MIN_SAME_FACE_COSINE = 0.9  # The |cosine| between normals of one face, or of opposite faces.
_COARSE_ANGLE_COUNT = 15  # Steps of 6 degrees, over a quarter turn.
_FINE_ANGLE_COUNT = 9  # Steps of 0.75 degrees, centred on the best coarse angle.
_MISALIGNMENT_WEIGHT = 4.0  # Relative to the log area of the box's section.


@inlined
def fill_axis_directions(points: Array, normals: Array, up: Vector, directions: Array) -> int:
    """Write candidate axis directions to the rows of `directions` (4, 3), and return their count.

    They are the support's normal `up` unless it is zero, the direction of the line that the normals
    intersect, the direction most nearly perpendicular to the normals, and the points' principal axis.
    A candidate that is nearly parallel to an earlier one is omitted.
    """
    centroid, covariance = compute_moments(points, True)
    _, normal_moments = compute_moments(normals, False)
    direction_count = int(norm(up) > 0.0)
    set_row(directions, 0, up)
    revolution_direction = compute_principal_axes(_compute_revolution_form(points, normals, centroid))[1]
    perpendicular_direction = compute_principal_axes(normal_moments)[1]
    principal_direction = compute_principal_axes(covariance)[2]
    for candidate in (revolution_direction, perpendicular_direction, principal_direction):
        # An eigenvector has either sign. Deriving the sign from a point makes it invariant to rotation.
        sign = 1.0 if dot(candidate, subtract(get_row(points, 0), centroid)) > 0.0 else -1.0
        set_row(directions, direction_count, scale_vector(candidate, sign))
        is_distinct = True
        for k in range(direction_count):
            is_distinct &= abs(dot(candidate, get_row(directions, k))) < _MAX_DISTINCT_COSINE
        direction_count += is_distinct
    return direction_count


@inlined
def _compute_revolution_form(points: Array, normals: Array, centroid: Vector) -> SymmetricMatrix:
    """Return M such that d' M d is the squared error by which the normals miss the best line along d.

    M is the Schur complement in the moment matrix of the Pluecker coordinates of the normals' lines.
    """
    lines = allocate_stack_array(np.float64, 6, PADDED_BATCH_SIZE)
    moments = allocate_stack_array(np.float64, 6, 6)
    for i in range(len(points)):
        set_column(lines, 0, i, get_row(normals, i))
        set_column(lines, 3, i, cross(subtract(get_row(points, i), centroid), get_row(normals, i)))
    for a in range(6):
        for b in range(a + 1):
            moments[a, b] = dot_rows(lines, a, b, len(points)) + 1e-3 * (a == b and a < 3)
    factorise_cholesky(moments, 3)
    for a in range(3, 6):
        substitute_forward(moments, moments[a], 3)
    form = (moments[3, 3], moments[4, 3], moments[5, 3], moments[4, 4], moments[5, 4], moments[5, 5])
    for k in range(3):
        form = add_outer_product(form, get_column(moments, 3, k), -1.0)
    return form


@routine
def estimate_revolved_solids(
    points: Array, normals: Array, direction: Vector, view_direction: Vector, viewpoint: Vector, basis: Array
) -> tuple[Solid, Solid]:
    """Return a solid of revolution and a vessel, both with an axis along `direction`.

    The vessel's wall is 0 if few normals face the axis. `view_direction` points from the part to `viewpoint`,
    and is zero for a whole shape. `basis` (2, 2) is the polyline basis of a straight axis.
    """
    control_points, radii, inward_fraction, floor_t = _estimate_profile(points, normals, direction)
    solid = Solid(control_points, basis, get_row(normals, 0), radii, 1.0, 2.0, 0.0)

    # A vessel is open at t = 1. That end faces the viewpoint or, in a whole shape, is opposite the floor.
    if norm(view_direction):
        is_reversed = dot(subtract(viewpoint, get_row(control_points, 0)), direction) < 0.0
    else:
        is_reversed = floor_t > 0.5
    vessel_control_points = np.empty((2, 3))
    vessel_radii = np.empty(PROFILE_KNOT_COUNT)
    for k in range(2):
        set_row(vessel_control_points, k, get_row(control_points, 1 - k if is_reversed else k))
    for k in range(PROFILE_KNOT_COUNT):
        vessel_radii[k] = radii[PROFILE_KNOT_COUNT - 1 - k if is_reversed else k]
    wall = 0.0
    if inward_fraction >= _MIN_VESSEL_INWARD_FRACTION:
        wall = TYPICAL_WALL_FRACTION * compute_radius_statistics(solid)[2]
    return solid, Solid(vessel_control_points, basis, solid.y_direction, vessel_radii, 1.0, 2.0, wall)


@routine
def _estimate_profile(points: Array, normals: Array, direction: Vector) -> tuple[Array, Array, float, float]:
    """Return the control points (2, 3), the radii, the fraction of inward normals, and the floor's t.

    The floor's t is a mean that is weighted towards points near the axis whose normals are parallel to it.
    """
    axis_point = intersect_normal_lines(points, normals, compute_moments(points, False)[0], direction)
    low, high = measure_extent(points, axis_point, direction)
    radii = np.empty(PROFILE_KNOT_COUNT)
    samples = allocate_stack_array(np.float64, 3, PADDED_BATCH_SIZE)
    inward_fraction = 0.0
    floor_t_sum = 0.0
    floor_weight_sum = 0.0
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    for i in range(min(len(points), BATCH_SIZE)):
        offset = subtract(get_row(points, i), axis_point)
        normal = get_row(normals, i)
        rib = remove_component(offset, direction)
        t = (dot(offset, direction) - low) / (high - low)
        rib_length = norm(rib) + 1e-4
        axial_cosine = abs(dot(normal, direction))
        inward_fraction += 1.0 / len(points) if dot(rib, normal) < _MAX_INWARD_COSINE * rib_length else 0.0
        floor_t_sum += t * axial_cosine / rib_length
        floor_weight_sum += axial_cosine / rib_length
        set_column(samples, 0, i, (t * (PROFILE_KNOT_COUNT - 1), 1.001 - axial_cosine, rib_length))

    # Each radius is a kernel-weighted mean of the rib lengths, in which points on a cap have little weight.
    for k in range(PROFILE_KNOT_COUNT):
        length_sum = 0.0
        weight_sum = 0.0
        for i in range(min(len(points), BATCH_SIZE)):
            knot_position, side_weight, rib_length = get_column(samples, 0, i)
            weight = side_weight / (0.3 + (knot_position - k) * (knot_position - k)) ** 2
            length_sum += weight * rib_length
            weight_sum += weight
        radii[k] = length_sum / weight_sum
    control_points = _create_straight_axis(axis_point, direction, low, high)
    return control_points, radii, inward_fraction, floor_t_sum / (floor_weight_sum + 1e-12)


@routine
def estimate_box(points: Array, direction: Vector, y_direction: Vector, basis: Array) -> Solid:
    """Return the bounding box of `points` (N, 3), as a solid with an axis along `direction`.

    `y_direction` is perpendicular to `direction`. `basis` (2, 2) is the polyline basis of a straight axis.
    """
    z_direction = cross(direction, y_direction)
    origin = (0.0, 0.0, 0.0)
    min_x, max_x = measure_extent(points, origin, direction)
    min_y, max_y = measure_extent(points, origin, y_direction)
    min_z, max_z = measure_extent(points, origin, z_direction)
    axis_point = add_scaled(
        scale_vector(y_direction, 0.5 * (min_y + max_y)), z_direction, 0.5 * (min_z + max_z)
    )
    control_points = _create_straight_axis(axis_point, direction, min_x, max_x)
    half_width = 0.5 * (max_y - min_y)
    radii = create_linear_profile(half_width, half_width)
    aspect = (max_z - min_z) / (max_y - min_y)
    return Solid(control_points, basis, y_direction, radii, aspect, _BOX_EXPONENT, 0.0)


@inlined
def estimate_box_frame(points: Array, normals: Array) -> tuple[Vector, Vector, Vector]:
    """Return the three edge directions of a box around `points` (N, 3), as a right-handed frame.

    The first is the most common of `normals`. The rotation about it minimises the bounding rectangle.
    """
    assume_column_count(normals, 3)
    face_normal = _find_dominant_normal(normals)
    u = find_perpendicular(face_normal, subtract(get_row(points, 0), get_row(points, len(points) - 1)))
    v = cross(face_normal, u)
    best_direction = u
    min_cost = math.inf
    best_coarse_angle = 0.0
    for trial in range(_COARSE_ANGLE_COUNT + _FINE_ANGLE_COUNT):
        if trial < _COARSE_ANGLE_COUNT:
            angle = trial * math.pi / 30.0
        else:
            angle = (
                best_coarse_angle + (trial - (_COARSE_ANGLE_COUNT + _FINE_ANGLE_COUNT // 2)) * math.pi / 240.0
            )
        y_direction = add_scaled(scale_vector(u, math.cos(angle)), v, math.sin(angle))
        min_y, max_y = measure_extent(points, u, y_direction)
        z_direction = cross(face_normal, y_direction)
        min_z, max_z = measure_extent(points, u, z_direction)
        # The visible corner of a box also fits a rectangle along its diagonal. The normals distinguish them.
        log_area = math.log((max_y - min_y) * (max_z - min_z))
        cost = log_area + _MISALIGNMENT_WEIGHT * _measure_misalignment(normals, y_direction, z_direction)
        if cost < min_cost:
            best_direction = y_direction
            min_cost = cost
            best_coarse_angle = angle if trial < _COARSE_ANGLE_COUNT else best_coarse_angle
    return face_normal, best_direction, cross(face_normal, best_direction)


@inlined
def _find_dominant_normal(normals: Array) -> Vector:
    """Return the mean direction of the largest cluster of parallel or antiparallel `normals`."""
    dominant_normal = get_row(normals, 0)
    max_length = 0.0
    for i in range(min(len(normals), _FACE_CANDIDATE_COUNT)):
        cluster_sum = (0.0, 0.0, 0.0)
        for j in range(len(normals)):
            cosine = dot(get_row(normals, i), get_row(normals, j))
            weight = cosine if abs(cosine) > _MIN_SAME_FACE_COSINE else 0.0
            cluster_sum = add_scaled(cluster_sum, get_row(normals, j), weight)
        if norm(cluster_sum) > max_length:
            dominant_normal = normalise_vector(cluster_sum)
            max_length = norm(cluster_sum)
    return dominant_normal


@inlined
def _measure_misalignment(normals: Array, u: Vector, v: Vector) -> float:
    """Return the mean of |n . u| |n . v|, which is 0 if no normal is oblique to both `u` and `v`."""
    total = 0.0
    for i in range(len(normals)):
        total += abs(dot(get_row(normals, i), u) * dot(get_row(normals, i), v))
    return total / len(normals)


@routine
def convert_tube_to_solid(tube: Tube, points: Array, basis: Array) -> Solid:
    """Return the surface of `tube` as a solid, whose y is normal to the best-fit plane of `points` (N, 3).

    `basis` (V, K) is the polyline basis of the tube's axis.
    """
    start_radius = max(tube.intercept, MIN_INITIAL_RADIUS)
    end_radius = max(tube.intercept + tube.slope, MIN_INITIAL_RADIUS)
    radii = create_linear_profile(start_radius, end_radius)
    y_direction = compute_principal_axes(compute_moments(points, True)[1])[1]
    return Solid(tube.control, basis, y_direction, radii, 1.0, 2.0, 0.0)


@inlined
def measure_extent(points: Array, origin: Vector, direction: Vector) -> tuple[float, float]:
    """Return the range of `points` (N, 3) along `direction` from `origin`, widened by a small margin."""
    low = math.inf
    high = -math.inf
    for i in range(len(points)):
        position = dot(subtract(get_row(points, i), origin), direction)
        low = min(low, position)
        high = max(high, position)
    return low - _EXTENT_MARGIN, high + _EXTENT_MARGIN


@routine
def create_linear_profile(start_radius: float, end_radius: float) -> Array:
    """Return the radii (2,) of a profile from `start_radius` at t = 0 to `end_radius` at t = 1."""
    radii = np.empty(2)
    radii[0] = start_radius
    radii[1] = end_radius
    return radii


@routine
def _create_straight_axis(origin: Vector, direction: Vector, low: float, high: float) -> Array:
    """Return the control points (2, 3) at the distances `low` and `high` from `origin` along `direction`."""
    control_points = np.empty((2, 3))
    set_row(control_points, 0, add_scaled(origin, direction, low))
    set_row(control_points, 1, add_scaled(origin, direction, high))
    return control_points

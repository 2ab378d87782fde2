"""The residuals that keep a solid out of free space and walls, above the support, and in contact with it.

Violations are tested at probes: a fixed grid of points on the solid's surface. A residual is
a column of `projections`, the (PROJECTION_ROW_COUNT, PROJECTION_COLUMN_COUNT) table of `surface_projection`.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.constraints import (
    FitConstraints,
    measure_boundary_height,
    measure_depth_clearance,
    measure_support_height,
)
from bhg3d_ros.core.geometry.surface_projection import (
    DISTANCE_ROW,
    WEIGHT_ROW,
    SurfaceProjection,
    write_projection,
)
from bhg3d_ros.core.geometry.swept_solid import (
    AxisPolyline,
    Solid,
    compute_rib_and_normal,
    evaluate_ring,
    fill_section_points,
    get_section_point,
)
from bhg3d_ros.core.numerics.jit import inlined
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, dot, get_column, norm, scale_vector, set_column
from bhg3d_ros.core.numerics.simd import allocate_stack_array

_SIDE_RING_COUNT = 7
_RING_COUNT = _SIDE_RING_COUNT + 2  # The last two rings are on the caps at t = 0 and t = 1.
_SPOKE_COUNT = 12
PROBE_COUNT = _RING_COUNT * _SPOKE_COUNT

# The rows of the table of probes. A vector takes three rows.
_PROBE_T = 0
_PROBE_EXPONENT_DERIVATIVE = 1
_PROBE_CENTRE = 2
_PROBE_RIB = 5
_PROBE_NORMAL = 8
_PROBE_HEIGHT = 11
_PROBE_IN_FREE_SPACE = 12
_PROBE_ROW_COUNT = 13

# The table that `fill_section_points` writes.
_SECTION_EXPONENT_DERIVATIVE = 4
_SECTION_ROW_COUNT = 5

_MIN_UPRIGHT_COSINE = 0.9  # Between the axis and the support's normal.
_CONTACT_WEIGHT = 0.02  # As a fraction of the total weight of the points.
# Costs, in nats per point.
_VIOLATION_COST = 6.0  # If every probe violates a constraint.
_CONTACT_GAP_COST = 3.0  # Per unit length of the gap between a resting solid and the support.
_MAX_PENALISED_GAP = 0.3
_SEEN_CLEARANCE = 0.03  # A probe within this of the measured surface was seen.


class Visibility(NamedTuple):
    """The fractions of a solid's probes in each state of space."""

    front_seen_fraction: float  # "Front" probes face the camera.
    front_occluded_fraction: float
    back_seen_fraction: float
    unknown_fraction: float
    root_free_fraction: float
    root_below_rest_fraction: float


@inlined
def add_constraint_residuals(
    projections: Array,
    first_column: int,
    solid: Solid,
    polyline: AxisPolyline,
    constraints: FitConstraints,
    sigma: float,
) -> tuple[int, float, float]:
    """Write the weighted violation and contact residuals of `solid` to `projections`, from `first_column`.

    `polyline` is the axis of `solid`, and `sigma` the spread of the points about its surface. Return the
    next unused column, the fraction of probes that violate a constraint, and the cost in nats per point.
    """
    violation_count = 0
    if constraints.range_image.ranges.size > 1:  # A whole shape has a placeholder image of one cell.
        violation_count = add_violation_residuals(
            projections, first_column, solid, polyline, constraints, sigma
        )
    for i in range(first_column, first_column + violation_count):
        projections[WEIGHT_ROW, i] = 1.0 / PROBE_COUNT
    next_column = first_column + violation_count
    cost = _VIOLATION_COST * violation_count / PROBE_COUNT

    if constraints.rests_on_support:
        lowest_point = find_lowest_point(solid, polyline, constraints)
        gap = -lowest_point.distance - constraints.rest_height
        if gap > 0.0:
            write_projection(projections, next_column, lowest_point)
            projections[DISTANCE_ROW, next_column] = -gap
            projections[WEIGHT_ROW, next_column] = _CONTACT_WEIGHT
            next_column += 1
            cost += _CONTACT_GAP_COST * min(gap, _MAX_PENALISED_GAP)
    return next_column, violation_count / PROBE_COUNT, cost


@inlined
def add_violation_residuals(
    projections: Array,
    first_column: int,
    solid: Solid,
    polyline: AxisPolyline,
    constraints: FitConstraints,
    sigma: float,
) -> int:
    """Write a residual for each probe below the support, in a wall or in free space, and return their count.

    The arguments are those of `add_constraint_residuals`. The weights are not written.
    """
    probes = allocate_stack_array(np.float64, _PROBE_ROW_COUNT, PROBE_COUNT)
    margin = min(sigma, 0.01) + 0.01
    _fill_probes(solid, polyline, probes)
    for i in range(PROBE_COUNT):
        rib = get_column(probes, _PROBE_RIB, i)
        point = add_scaled(get_column(probes, _PROBE_CENTRE, i), rib, 1.0)
        inset = 0.0 if solid.wall > 0.0 else min(margin, 0.7 * norm(rib), 0.3 * polyline.length)
        inset_point = add_scaled(point, get_column(probes, _PROBE_NORMAL, i), -inset)
        clearance = measure_depth_clearance(constraints, inset_point)
        # Short ribs are exempt: a sensor measures the background through anything thinner than a pixel.
        in_free_space = (norm(rib) > 1.5 * margin) & (clearance > 3.0 * margin + solid.wall)
        probes[_PROBE_HEIGHT, i] = measure_support_height(constraints, point)
        probes[_PROBE_IN_FREE_SPACE, i] = 1.0 if in_free_space else 0.0

    violation_count = 0
    # The last ring is skipped for a vessel, which has no cap at t = 1.
    for i in range(PROBE_COUNT - _SPOKE_COUNT * (solid.wall > 0.0)):
        height = probes[_PROBE_HEIGHT, i]
        boundary_normal = constraints.support.direction
        if len(constraints.walls):  # The loop above would not be vectorised with this in it.
            point = add_scaled(get_column(probes, _PROBE_CENTRE, i), get_column(probes, _PROBE_RIB, i), 1.0)
            height, boundary_normal = measure_boundary_height(constraints, point)
        is_penetrating = height < -0.5 * margin
        if is_penetrating or probes[_PROBE_IN_FREE_SPACE, i]:
            distance = -height if is_penetrating else -margin
            normal = boundary_normal if is_penetrating else get_column(probes, _PROBE_NORMAL, i)
            rib = get_column(probes, _PROBE_RIB, i)
            exponent_derivative = probes[_PROBE_EXPONENT_DERIVATIVE, i]
            residual = SurfaceProjection(distance, probes[_PROBE_T, i], normal, rib, 0.0, exponent_derivative)
            write_projection(projections, first_column + violation_count, residual)
            violation_count += 1
    return violation_count


@inlined
def find_lowest_point(solid: Solid, polyline: AxisPolyline, constraints: FitConstraints) -> SurfaceProjection:
    """Return the lowest point of `solid`, whose axis is `polyline`, as a projection onto the support.

    Its normal is the support's, and its distance is negative if it is above the support.
    """
    up = constraints.support.direction
    zero_rib = (0.0, 0.0, 0.0)
    sections = allocate_stack_array(np.float64, _SECTION_ROW_COUNT, _SPOKE_COUNT)
    fill_section_points(solid, 0.0, sections)
    lowest_point = SurfaceProjection(-math.inf, 0.0, up, zero_rib, 0.0, 0.0)
    # With a straight axis and a linear profile, the lowest point is at one of the ends.
    ring_count = 2 if len(solid.radii) == len(solid.control_points) == 2 else _SIDE_RING_COUNT
    for ring_index in range(ring_count):
        t = ring_index / (ring_count - 1.0)
        ring = evaluate_ring(solid, polyline, t)
        # An upright solid gets a zero rib, so that the residual lengthens it and does not tilt it.
        is_upright = abs(dot(ring.tangent, up)) > _MIN_UPRIGHT_COSINE
        for spoke in range(_SPOKE_COUNT):
            rib = compute_rib_and_normal(ring, get_section_point(sections, spoke))[0]
            depth = 0.5 * solid.wall - measure_support_height(constraints, add_scaled(ring.centre, rib, 1.0))
            if depth > lowest_point.distance:
                residual_rib = zero_rib if is_upright else rib
                exponent_derivative = sections[_SECTION_EXPONENT_DERIVATIVE, spoke]
                lowest_point = SurfaceProjection(depth, t, up, residual_rib, 0.0, exponent_derivative)
    return lowest_point


@inlined
def measure_visibility(
    solid: Solid, polyline: AxisPolyline, constraints: FitConstraints, view_direction: Vector
) -> Visibility:
    """Compare `solid`, whose axis is `polyline`, with the range image. `view_direction` is to the camera."""
    probes = allocate_stack_array(np.float64, _PROBE_ROW_COUNT, PROBE_COUNT)
    _fill_probes(solid, polyline, probes)
    front_seen_count = 0
    front_occluded_count = 0
    back_seen_count = 0
    unknown_count = 0
    free_count = 0
    below_rest_count = 0
    for i in range(PROBE_COUNT):
        point = add_scaled(get_column(probes, _PROBE_CENTRE, i), get_column(probes, _PROBE_RIB, i), 1.0)
        clearance = measure_depth_clearance(constraints, point)
        facing_cosine = dot(get_column(probes, _PROBE_NORMAL, i), view_direction)
        front_seen_count += (facing_cosine > 0.0) & (abs(clearance) <= _SEEN_CLEARANCE)
        front_occluded_count += (facing_cosine > 0.0) & (clearance < -_SEEN_CLEARANCE)
        back_seen_count += (facing_cosine <= 0.0) & (abs(clearance) <= _SEEN_CLEARANCE)
        unknown_count += math.isnan(clearance)
        free_count += clearance > _SEEN_CLEARANCE
        below_rest_count += (
            measure_support_height(constraints, point) < constraints.rest_height - _SEEN_CLEARANCE
        )
    return Visibility(
        front_seen_fraction=front_seen_count / PROBE_COUNT,
        front_occluded_fraction=front_occluded_count / PROBE_COUNT,
        back_seen_fraction=back_seen_count / PROBE_COUNT,
        unknown_fraction=unknown_count / PROBE_COUNT,
        root_free_fraction=math.sqrt(free_count / PROBE_COUNT),
        root_below_rest_fraction=math.sqrt(below_rest_count / PROBE_COUNT),
    )


@inlined
def _fill_probes(solid: Solid, polyline: AxisPolyline, probes: Array) -> None:
    """Write the geometry of each probe to a column of `probes`. Those on a cap are at half the radius."""
    sections = allocate_stack_array(np.float64, _SECTION_ROW_COUNT, _SPOKE_COUNT)
    fill_section_points(solid, 0.5, sections)
    for ring_index in range(_RING_COUNT):
        is_cap = ring_index >= _SIDE_RING_COUNT
        t = float(ring_index - _SIDE_RING_COUNT) if is_cap else (ring_index + 0.25) / (_SIDE_RING_COUNT - 0.5)
        ring = evaluate_ring(solid, polyline, t)
        for spoke in range(_SPOKE_COUNT):
            i = ring_index * _SPOKE_COUNT + spoke
            rib, side_normal = compute_rib_and_normal(ring, get_section_point(sections, spoke))
            exponent_derivative = 0.0 if is_cap else sections[_SECTION_EXPONENT_DERIVATIVE, spoke]
            probes[_PROBE_T, i] = t
            probes[_PROBE_EXPONENT_DERIVATIVE, i] = exponent_derivative
            set_column(probes, _PROBE_CENTRE, i, ring.centre)
            set_column(probes, _PROBE_RIB, i, scale_vector(rib, 0.5 if is_cap else 1.0))
            normal = scale_vector(ring.tangent, 2.0 * t - 1.0) if is_cap else side_normal
            set_column(probes, _PROBE_NORMAL, i, normal)

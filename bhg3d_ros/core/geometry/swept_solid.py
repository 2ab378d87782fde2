"""The general part's geometry: a superelliptic section, scaled by a radius profile, swept along the axis.

t in [0, 1] is the parameter of the axis, and y and z are coordinates in the section at t. Lengths are in the
frame and unit of the solid's control points.
"""

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.spline import evaluate_polyline, fill_polyline_vertices, locate_interval
from bhg3d_ros.core.numerics.fast_math import exp, log
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    cross,
    find_perpendicular,
    get_row,
    norm,
    normalise_vector,
    rotate_vector,
    scale_vector,
    set_row,
    subtract,
    transform_point,
)


class Solid(NamedTuple):
    """The surface |y|^exponent + |z / aspect|^exponent = r(t)^exponent, closed by flat caps.

    With a positive `wall` it is a vessel: that surface is the middle of the wall, and the end t = 1 is open.
    """

    control_points: Array  # (K, 3) of the axis; two if it is straight
    basis: Array  # (V, K) from `get_polyline_basis`
    y_direction: Vector  # at t = 0
    radii: Array  # (R,) r at evenly spaced t, interpolated linearly
    aspect: float  # the section's extent along z, divided by that along y
    exponent: float  # 2 for an ellipse; larger values approach a rectangle
    wall: float  # the thickness of a vessel's wall; 0 if the part is not hollow


class AxisPolyline(NamedTuple):
    """The axis as a polyline, with a rotation-minimising frame for each edge."""

    vertices: Array  # (V, 3)
    tangents: Array  # (V - 1, 3) unit
    y_directions: Array  # (V - 1, 3) unit
    length: float  # the arc length; never zero


class Ring(NamedTuple):
    """The axis point, its orthonormal frame and the radius profile at one t."""

    centre: Vector
    tangent: Vector
    y_direction: Vector
    z_direction: Vector
    radius: float
    slope: float  # the derivative of `radius` by arc length


SectionPoint = tuple[float, float, float, float, float]
"""y and z of a point of the section r = 1, then the three derivatives from `compute_radial_coordinate`."""


@kernel
def transform_solid(solid: Solid, matrix: Array) -> Solid:
    """Return `solid` under the similarity transform `matrix` (4, 4)."""
    control_points = np.empty((len(solid.control_points), 3))
    radii = np.empty(len(solid.radii))
    scale = norm(get_row(matrix, 0))
    for k in range(len(control_points)):
        set_row(control_points, k, transform_point(matrix, get_row(solid.control_points, k)))
    for k in range(len(radii)):
        radii[k] = scale * solid.radii[k]
    y_direction = scale_vector(rotate_vector(matrix, solid.y_direction), 1.0 / scale)
    wall = scale * solid.wall
    return Solid(control_points, solid.basis, y_direction, radii, solid.aspect, solid.exponent, wall)


@kernel
def build_axis_polyline(solid: Solid) -> AxisPolyline:
    """Sample the axis of `solid`, and propagate its `y_direction` from edge to edge."""
    edge_count = len(solid.basis) - 1
    vertices = np.empty((edge_count + 1, 3))
    tangents = np.empty((edge_count, 3))
    y_directions = np.empty((edge_count, 3))
    fill_polyline_vertices(solid.basis, solid.control_points, vertices)
    y_direction = solid.y_direction
    length = 1e-9
    for edge in range(edge_count):
        edge_vector = subtract(get_row(vertices, edge + 1), get_row(vertices, edge))
        y_direction = find_perpendicular(normalise_vector(edge_vector), y_direction)
        length += norm(edge_vector)
        set_row(tangents, edge, normalise_vector(edge_vector))
        set_row(y_directions, edge, y_direction)
    return AxisPolyline(vertices, tangents, y_directions, length)


@inlined
def compute_axis_chord(solid: Solid) -> Vector:
    """Return the vector from the start (t = 0) of the axis of `solid` to its end (t = 1)."""
    control_points = solid.control_points
    return subtract(get_row(control_points, len(control_points) - 1), get_row(control_points, 0))


@inlined
def compute_radius_statistics(solid: Solid) -> tuple[float, float, float]:
    """Return the minimum, the maximum and the mean of `solid.radii`."""
    min_radius = math.inf
    max_radius = 0.0
    radius_sum = 0.0
    for k in range(len(solid.radii)):
        min_radius = min(min_radius, solid.radii[k])
        max_radius = max(max_radius, solid.radii[k])
        radius_sum += solid.radii[k]
    return min_radius, max_radius, radius_sum / len(solid.radii)


@inlined
def evaluate_axis_frame(polyline: AxisPolyline, t: float) -> tuple[Vector, Vector, Vector]:
    """Return the unit tangent, y direction and z direction of `polyline` at `t`."""
    edge, _ = locate_interval(t, len(polyline.tangents))
    tangent = get_row(polyline.tangents, edge)
    y_direction = get_row(polyline.y_directions, edge)
    return tangent, y_direction, cross(tangent, y_direction)


@inlined
def evaluate_radius(radii: Array, t: float) -> tuple[float, float]:
    """Return r(`t`) and dr/dt of the radius profile `radii` (R,)."""
    knot, fraction = locate_interval(t, len(radii) - 1)
    radius_change = radii[knot + 1] - radii[knot]
    return radii[knot] + fraction * radius_change, radius_change * (len(radii) - 1)


@inlined
def compute_radial_coordinate(
    y: float, z: float, aspect: float, exponent: float
) -> tuple[float, float, float, float]:
    """Return r of the superellipse through (`y`, `z`), dr/dy, dr/dz, and d log(r) / d log(`exponent`)."""
    abs_y = abs(y) + 1e-12
    abs_z = abs(z) / aspect + 1e-12
    if exponent == 2.0:
        r = math.sqrt(abs_y * abs_y + abs_z * abs_z)
        return r, math.copysign(abs_y / r, y), math.copysign(abs_z / (r * aspect), z), 0.0
    # r^exponent is the sum of two terms. Their ratio, smaller to larger, cannot overflow.
    log_ratio = exponent * log(min(abs_y, abs_z) / max(abs_y, abs_z))
    ratio = exp(log_ratio)
    log_sum = log(1.0 + ratio)
    minor_fraction = ratio / (1.0 + ratio)
    r = max(abs_y, abs_z) * exp(log_sum / exponent)
    y_fraction = minor_fraction if abs_y < abs_z else 1.0 - minor_fraction
    exponent_derivative = (minor_fraction * log_ratio - log_sum) / exponent
    gradient_y = math.copysign(y_fraction * r / abs_y, y)
    gradient_z = math.copysign((1.0 - y_fraction) * r / (abs_z * aspect), z)
    return r, gradient_y, gradient_z, exponent_derivative


@inlined
def compute_outline_edge(radii: Array, length: float, edge: int) -> tuple[float, float, float, float]:
    """Return the start (s, r) and the extent (ds, dr) of one edge of a solid's outline.

    The outline is the surface in the half-plane of arc length s and radial coordinate r.

    Args:
        radii: (R,) the radius profile.
        length: The arc length of the axis.
        edge: From 0 to R. Edges 0 and R are the caps.
    """
    last_knot = len(radii) - 1
    start_radius = radii[edge - 1] if edge > 0 else 0.0
    end_radius = radii[edge] if edge <= last_knot else 0.0
    start_s = max(edge - 1, 0) * length / last_knot
    ds = length / last_knot if 0 < edge <= last_knot else 0.0
    return start_s, start_radius, ds, end_radius - start_radius


@inlined
def fill_section_points(solid: Solid, phase: float, section_points: Array) -> None:
    """Write a `SectionPoint` to each column of `section_points` (5, S), for an even number S of spokes.

    Spoke k is at the angle 2 pi (k + `phase`) / S, before z is scaled by `solid.aspect`.
    """
    half_count = section_points.shape[1] // 2
    for spoke in range(half_count):
        angle = (spoke + phase) * math.pi / half_count
        y = math.cos(angle)
        z = math.sin(angle) * solid.aspect
        r, gradient_y, gradient_z, exponent_derivative = compute_radial_coordinate(
            y, z, solid.aspect, solid.exponent
        )
        for k, value in enumerate((y / r, z / r, gradient_y, gradient_z, exponent_derivative)):
            section_points[k, spoke] = value
            # On the opposite spoke, all values but the last change sign.
            section_points[k, spoke + half_count] = -value if k < 4 else value


@inlined
def get_section_point(section_points: Array, spoke: int) -> SectionPoint:
    """Return column `spoke` of `section_points` (5, S), which `fill_section_points` wrote."""
    return (
        section_points[0, spoke],
        section_points[1, spoke],
        section_points[2, spoke],
        section_points[3, spoke],
        section_points[4, spoke],
    )


@inlined
def evaluate_ring(solid: Solid, polyline: AxisPolyline, t: float) -> Ring:
    """Return the ring at `t` of `solid`, whose axis is `polyline`."""
    tangent, y_direction, z_direction = evaluate_axis_frame(polyline, t)
    radius, radius_derivative = evaluate_radius(solid.radii, t)
    centre = evaluate_polyline(polyline.vertices, t)
    return Ring(centre, tangent, y_direction, z_direction, radius, radius_derivative / polyline.length)


@inlined
def compute_rib_and_normal(ring: Ring, section_point: SectionPoint) -> tuple[Vector, Vector]:
    """Return the rib from the centre of `ring` to the surface at `section_point`, and the outward normal."""
    y, z, gradient_y, gradient_z, _ = section_point
    gradient = scale_vector(ring.tangent, -ring.slope)
    gradient = add_scaled(gradient, ring.y_direction, gradient_y)
    gradient = add_scaled(gradient, ring.z_direction, gradient_z)
    normal = normalise_vector(gradient)
    rib = add_scaled(scale_vector(ring.y_direction, ring.radius * y), ring.z_direction, ring.radius * z)
    return rib, normal


@inlined
def estimate_surface_area(solid: Solid, length: float) -> float:
    """Return the approximate area of `solid`, whose axis has the arc length `length`.

    Only half of a vessel's inner face counts, since one view shows no more.
    """
    unit_perimeter = (1.0 + solid.aspect) * (4.0 - 1.7 / solid.exponent)  # of the section r = 1
    area = 0.0
    for edge in range(len(solid.radii) + 1):
        _, r, ds, dr = compute_outline_edge(solid.radii, length, edge)
        mean_dr = dr * 2.0 * solid.aspect / (1.0 + solid.aspect)
        area += unit_perimeter * (r + 0.5 * dr) * math.sqrt(ds * ds + mean_dr * mean_dr)
    return area * (1.5 if solid.wall > 0.0 else 1.0)

"""A part's axis: a cubic B-spline g(t) for t in [0, 1], its polyline approximation, and footpoints on it."""

from functools import cache

import numpy as np
from scipy.interpolate import BSpline

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    clamp,
    dot,
    get_column,
    get_row,
    norm,
    normalise_vector,
    scale_vector,
    set_column,
    set_row,
    subtract,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array

MAX_CONTROL_POINT_COUNT = 6
MAX_VERTEX_COUNT = 2 * MAX_CONTROL_POINT_COUNT + 1  # of the polyline


def create_spline(control_points: Array) -> BSpline:
    """Return the clamped uniform spline g(t) of `control_points` (K, D). Two give a straight line."""
    if len(control_points) == 2:
        control_points = np.linspace(control_points[0], control_points[1], 4)
    knots = np.linspace(0.0, 1.0, len(control_points) - 2)
    return BSpline(np.pad(knots, 3, mode="edge"), control_points, 3)


@cache
def compute_sampling_matrix(control_point_count: int, sample_count: int, derivative_order: int) -> Array:
    """Return the matrix (S, K) that maps K control points to a derivative of g at S evenly spaced t."""
    basis_spline = create_spline(np.eye(control_point_count))
    return np.ascontiguousarray(basis_spline(np.linspace(0.0, 1.0, sample_count), derivative_order))


def get_polyline_basis(control_point_count: int) -> Array:
    """Return the matrix (V, K) that maps K control points to the polyline that kernels use as the axis."""
    vertex_count = 2 if control_point_count == 2 else 2 * control_point_count + 1
    return compute_sampling_matrix(control_point_count, vertex_count, 0)


@inlined
def compute_bend_weights(start: int, control_point_count: int) -> Vector:
    """Return the second-difference weights of the three control points from index `start`.

    The weighted sum of those points is zero where the axis is straight and has constant speed.
    """
    first_weight = 1.0 / min(start + 1, control_point_count - 1 - start, control_point_count - 3, 3)
    last_weight = 1.0 / min(start + 2, control_point_count - 2 - start, control_point_count - 3, 3)
    weights = (first_weight, -first_weight - last_weight, last_weight)
    return scale_vector(weights, 1.0 / max(first_weight, last_weight))


@inlined
def fill_polyline_vertices(basis: Array, control_points: Array, vertices: Array) -> None:
    """Write `basis` (V, K) @ `control_points` (K, 3) to `vertices` (V, 3)."""
    for i in range(len(basis)):
        vertex = (0.0, 0.0, 0.0)
        for k in range(len(control_points)):
            vertex = add_scaled(vertex, get_row(control_points, k), basis[i, k])
        set_row(vertices, i, vertex)


@inlined
def locate_interval(t: float, interval_count: int) -> tuple[int, float]:
    """Return which of `interval_count` equal intervals of [0, 1] contains `t`, and the fraction along it.

    A `t` outside [0, 1] gives the nearest interval, and a fraction outside [0, 1].
    """
    interval = int(clamp(t * interval_count, 0.0, interval_count - 1.0))
    return interval, t * interval_count - interval


@inlined
def evaluate_polyline(vertices: Array, t: float) -> Vector:
    """Return the point at `t` of the polyline whose `vertices` (V, 3) are evenly spaced in t."""
    edge, fraction = locate_interval(t, len(vertices) - 1)
    start = get_row(vertices, edge)
    return add_scaled(start, subtract(get_row(vertices, edge + 1), start), fraction)


@inlined
def evaluate_basis(basis: Array, control_index: int, t: float) -> tuple[float, float]:
    """Return the weight at `t` of column `control_index` of `basis` (V, K), and its change over that edge."""
    edge, fraction = locate_interval(t, len(basis) - 1)
    weight_change = basis[edge + 1, control_index] - basis[edge, control_index]
    return basis[edge, control_index] + fraction * weight_change, weight_change


@inlined
def find_footpoints(vertices: Array, points: Array, footpoint_ts: Array) -> None:
    """Find each point's footpoint: the nearest point of the polyline.

    Args:
        vertices: (V, 3) of the polyline.
        points: (N, 3) in the frame of `vertices`, with N <= BATCH_SIZE.
        footpoint_ts: (N,) output: the t, in [0, 1], of each footpoint.
    """
    assume_column_count(points, 3)
    assert len(points) <= BATCH_SIZE
    edge_count = len(vertices) - 1
    table = allocate_stack_array(np.float64, 5, PADDED_BATCH_SIZE)  # Rows 0 to 2 hold the points.
    min_squared_distances = table[3]
    positions = table[4]  # of the nearest point so far: its edge index plus its fraction along that edge
    for i in range(len(points)):
        set_column(table, 0, i, get_row(points, i))
        min_squared_distances[i] = np.inf
        positions[i] = 0.0
    for edge in range(edge_count):
        start = get_row(vertices, edge)
        edge_vector = subtract(get_row(vertices, edge + 1), start)
        inverse_squared_length = 1.0 / (dot(edge_vector, edge_vector) + 1e-24)
        for i in range(len(points)):
            offset = subtract(get_column(table, 0, i), start)
            fraction = clamp(dot(offset, edge_vector) * inverse_squared_length, 0.0, 1.0)
            rib = add_scaled(offset, edge_vector, -fraction)
            squared_distance = dot(rib, rib)
            positions[i] = edge + fraction if squared_distance < min_squared_distances[i] else positions[i]
            min_squared_distances[i] = min(min_squared_distances[i], squared_distance)
    for i in range(len(points)):
        footpoint_ts[i] = 1.0 if positions[i] == edge_count else positions[i] / edge_count


@inlined
def measure_polyline(vertices: Array) -> tuple[float, float]:
    """Return the arc length of the polyline `vertices` (V, 3), and its total curvature in radians."""
    length = 0.0
    total_curvature = 0.0
    previous_tangent = normalise_vector(subtract(get_row(vertices, 1), get_row(vertices, 0)))
    for edge in range(len(vertices) - 1):
        edge_vector = subtract(get_row(vertices, edge + 1), get_row(vertices, edge))
        length += norm(edge_vector)
        tangent = normalise_vector(edge_vector)
        total_curvature += norm(subtract(tangent, previous_tangent))
        previous_tangent = tangent
    return length, total_curvature

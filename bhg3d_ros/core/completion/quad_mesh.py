"""A predicted surface as quadrilaterals, and its hidden points. Lengths are on the unit-area surface."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.fitting.constraints import (
    FitConstraints,
    measure_boundary_height,
)
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    clamp,
    dot,
    get_row,
    norm,
    normalise_vector,
    set_row,
    subtract,
)
from bhg3d_ros.core.sensing.space import compute_clearances

MAX_POINT_COUNT = 300_000
"""Of one mesh. The spacing widens to stay within it."""
_MAX_POINTS_PER_EDGE = 41
_MAX_PROJECTION_COUNT = 3  # per node: in a corner, onto two walls and the support

# A point is hidden if it is behind the measured range by a margin, in tolerances. One that faces the camera
# needs a larger margin, since it is otherwise the observed surface itself.
_BACK_FACING_MARGIN = 0.4
_FRONT_FACING_MARGIN = 0.8  # along the normal, so it is divided by the cosine with the ray
_MIN_FRONT_FACING_COSINE = 0.15
_MIN_MARGIN_COSINE = 0.4  # bounds that divisor
_MAX_WALL_PENETRATION = 0.1  # in tolerances


class SurfacePoints(NamedTuple):
    """N points of a predicted surface."""

    points: Array  # (N, 3)
    normals: Array  # (N, 3) outward unit vectors
    probabilities: Array  # (N,)
    part_indices: Array  # (N,) int64

    def select_rows(self, mask: Array) -> "SurfacePoints":
        """Return the points in `mask` (N,)."""
        indices = np.flatnonzero(mask)
        return SurfacePoints(*(field.take(indices, axis=0) for field in self))


class QuadMesh(NamedTuple):
    """The columns of `quads` (Q, 4) are the nodes a and b of one side, then c and d of the opposite side."""

    nodes: SurfacePoints
    quads: Array


def sample_hidden_surface(
    mesh: QuadMesh, views: Sequence[FitConstraints], spacing: float, tolerance: float, min_probability: float
) -> SurfacePoints:
    """Return points of `mesh`, at most `spacing` apart, that none of `views` saw or saw through.

    The nodes of `mesh` are first moved out of the support and the walls, in place.
    """
    _project_nodes(mesh.nodes.points, views[0])
    is_needed = _find_hidden_points(mesh.nodes, views, tolerance)
    points = _fill_quads(mesh, is_needed, spacing, min_probability)
    return points.select_rows(_find_hidden_points(points, views, tolerance))


@kernel
def _project_nodes(nodes: Array, constraints: FitConstraints) -> None:
    for i in range(len(nodes)):
        point = get_row(nodes, i)
        for _ in range(min(1 + len(constraints.walls), _MAX_PROJECTION_COUNT)):
            height, boundary_normal = measure_boundary_height(constraints, point)
            point = add_scaled(point, boundary_normal, -min(height, 0.0))
        set_row(nodes, i, point)


def _find_hidden_points(surface: SurfacePoints, views: Sequence[FitConstraints], tolerance: float) -> Array:
    is_hidden = np.ones(len(surface.points), bool)
    for view in views:
        _clear_visible_points(surface.points, surface.normals, view, tolerance, is_hidden)
    return is_hidden


@kernel
def _clear_visible_points(
    points: Array, normals: Array, view: FitConstraints, tolerance: float, is_hidden: Array
) -> None:
    """Clear `is_hidden` where `view` saw a point or saw through it.

    Clear it in a wall too, where a quad passes between a node on its face and one beyond its outline.
    """
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    camera = get_row(view.range_image.position[None], 0)
    input_points = np.empty_like(points)
    for i in range(len(points)):
        set_row(input_points, i, add_scaled(view.centre, get_row(points, i), view.scale))
    clearances = compute_clearances(view.range_image, input_points)
    for i in range(len(points)):
        ray = normalise_vector(subtract(get_row(input_points, i), camera))
        cosine = -dot(ray, get_row(normals, i))
        margin = tolerance * (
            _FRONT_FACING_MARGIN / max(cosine, _MIN_MARGIN_COSINE)
            if cosine > _MIN_FRONT_FACING_COSINE
            else _BACK_FACING_MARGIN
        )
        # The negated comparison also keeps a point whose clearance is NaN, where no range was measured.
        is_hidden[i] &= not clearances[i] > -margin * view.scale
    for i in range(len(points) if len(view.walls) else 0):
        is_hidden[i] &= (
            measure_boundary_height(view, get_row(points, i))[0] > -_MAX_WALL_PENETRATION * tolerance
        )


@kernel
def _fill_quads(mesh: QuadMesh, is_needed: Array, spacing: float, min_probability: float) -> SurfacePoints:
    """Return the points of at least `min_probability` in each quad that has a node in `is_needed`."""
    nodes, node_normals, node_probabilities, node_parts = mesh.nodes
    assume_column_count(nodes, 3)
    counts, capacity = _count_quad_points(mesh, is_needed, spacing, min_probability)
    while capacity > MAX_POINT_COUNT and capacity > len(counts):
        spacing *= 1.1 * math.sqrt(capacity / MAX_POINT_COUNT)
        counts, capacity = _count_quad_points(mesh, is_needed, spacing, min_probability)
    points = np.empty((capacity, 3))
    normals = np.empty((capacity, 3))
    probabilities = np.empty(capacity)
    parts = np.empty(capacity, np.int64)
    count = 0
    for quad in range(len(counts)):
        a, b, c, d = mesh.quads[quad, 0], mesh.quads[quad, 1], mesh.quads[quad, 2], mesh.quads[quad, 3]
        first_normal = _interpolate_rows(node_normals, a, d, 0.5)
        normal = normalise_vector(add_scaled(first_normal, _interpolate_rows(node_normals, b, c, 0.5), 1.0))
        for i in range(counts[quad, 0]):
            u = (i + 0.5) / counts[quad, 0]
            start = _interpolate_rows(nodes, a, c, u)
            side = subtract(_interpolate_rows(nodes, b, d, u), start)
            start_probability = (1.0 - u) * node_probabilities[a] + u * node_probabilities[c]
            end_probability = (1.0 - u) * node_probabilities[b] + u * node_probabilities[d]
            for j in range(counts[quad, 1]):
                v = (j + 0.5) / counts[quad, 1]
                # Every point is written, which avoids a branch. The next one overwrites a rejected point.
                set_row(points, count, add_scaled(start, side, v))
                set_row(normals, count, normal)
                probabilities[count] = (1.0 - v) * start_probability + v * end_probability
                parts[count] = node_parts[mesh.quads[quad, 2 * (u > 0.5) + (v > 0.5)]]
                count += probabilities[count] >= min_probability
    return SurfacePoints(points[:count], normals[:count], probabilities[:count], parts[:count])


@routine
def _count_quad_points(
    mesh: QuadMesh, is_needed: Array, spacing: float, min_probability: float
) -> tuple[Array, int]:
    """Return each quad's rows and columns of points (Q, 2), and the total number of points."""
    nodes, _, probabilities, _ = mesh.nodes
    counts = np.zeros((len(mesh.quads), 2), np.int64)
    total = 0
    for quad in range(len(counts)):
        a, b, c, d = mesh.quads[quad, 0], mesh.quads[quad, 1], mesh.quads[quad, 2], mesh.quads[quad, 3]
        max_probability = max(probabilities[a], probabilities[b], probabilities[c], probabilities[d])
        if max_probability >= min_probability and is_needed[a] | is_needed[b] | is_needed[c] | is_needed[d]:
            counts[quad, 0] = _count_edge_points(nodes, a, c, b, d, spacing)
            counts[quad, 1] = _count_edge_points(nodes, a, b, c, d, spacing)
            total += counts[quad, 0] * counts[quad, 1]
    return counts, total


@inlined
def _count_edge_points(nodes: Array, a: int, b: int, c: int, d: int, spacing: float) -> int:
    """Return how many points, `spacing` apart, cover the longer of the edges `a`-`b` and `c`-`d`."""
    first_length = norm(subtract(get_row(nodes, b), get_row(nodes, a)))
    second_length = norm(subtract(get_row(nodes, d), get_row(nodes, c)))
    return math.ceil(clamp(max(first_length, second_length) / spacing, 1.0, float(_MAX_POINTS_PER_EDGE)))


@inlined
def _interpolate_rows(rows: Array, first: int, second: int, fraction: float) -> Vector:
    return add_scaled(get_row(rows, first), subtract(get_row(rows, second), get_row(rows, first)), fraction)

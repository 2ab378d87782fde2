"""Estimate surface normals from neighbourhoods, and orient them."""

import itertools
import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import assume_column_count, kernel
from bhg3d_ros.core.numerics.linear_algebra import (
    add_outer_product,
    add_scaled,
    compute_eigenvalues,
    compute_eigenvector,
    cross,
    dot,
    find_perpendicular,
    get_column,
    get_row,
    normalise_vector,
    remove_component,
    scale_vector,
    set_column,
    set_row,
    subtract,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array

# The 13 axes through a cube's faces, edges and corners. The shape is rendered from both ends of each.
_VIEW_DIRECTIONS = np.array(
    [direction for direction in itertools.product((-1.0, 0.0, 1.0), repeat=3) if direction > (0.0, 0.0, 0.0)]
)
_IMAGE_SIZE = 256  # pixels along each side of a depth buffer; coordinates beyond it wrap around
_HEIGHT_VOTE_WEIGHT = 40.0  # per point spacing of height, relative to the visibility votes
_FLATNESS_EXPONENT = 16  # suppresses the height vote where neighbouring normals are not parallel
_PROPAGATION_ITERATION_COUNT = 12
_OWN_VOTE_WEIGHT = 0.1  # relative to the mean of the neighbours' votes


@kernel
def fit_local_planes(points: Array, neighbours: Array) -> tuple[Array, Array]:
    """Fit a plane to the neighbourhood of each of `points` (N, 3), given by the indices `neighbours` (N, K).

    Returns:
        Unit normals (N, 3) of arbitrary sign, and each point's height (N,) above its plane along that normal.
    """
    assume_column_count(points, 3)
    normals = np.empty((len(points), 3))
    heights = np.empty(len(points))
    weight = 1.0 / neighbours.shape[1]
    # Rows 0 to 5 hold the scatter matrix, until the normal replaces rows 0 to 2. Rows 6 to 8 hold the offset
    # from the point to the centroid of its neighbours.
    table = allocate_stack_array(np.float64, 9, PADDED_BATCH_SIZE)
    for start in range(0, len(points), BATCH_SIZE):
        batch_size = min(BATCH_SIZE, len(points) - start)
        for i in range(batch_size):
            offset_sum = (0.0, 0.0, 0.0)
            scatter = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
            point = get_row(points, start + i)
            for j in neighbours[start + i]:
                offset = subtract(get_row(points, j), point)
                offset_sum = add_scaled(offset_sum, offset, 1.0)
                scatter = add_outer_product(scatter, offset, 1.0)
            scatter = add_outer_product(scatter, offset_sum, -weight)
            set_column(table, 0, i, scatter[:3])
            set_column(table, 3, i, scatter[3:])
            set_column(table, 6, i, scale_vector(offset_sum, weight))
        for i in range(batch_size):
            scatter = get_column(table, 0, i) + get_column(table, 3, i)
            min_eigenvalue, _, max_eigenvalue = compute_eigenvalues(scatter)
            major_axis = compute_eigenvector(scatter, max_eigenvalue)
            minor_axis = compute_eigenvector(scatter, min_eigenvalue)
            # For collinear neighbours `minor_axis` is arbitrary, but this normal is still perpendicular.
            set_column(table, 0, i, find_perpendicular(major_axis, minor_axis))
        for i in range(batch_size):
            set_row(normals, start + i, get_column(table, 0, i))
            heights[start + i] = -dot(get_column(table, 6, i), get_column(table, 0, i))
    return normals, heights


@kernel
def orient_towards_viewpoint(normals: Array, points: Array, viewpoint: Vector) -> None:
    """Negate in place the `normals` (N, 3) of those `points` (N, 3) that face away from `viewpoint`."""
    for i in range(len(points)):
        if dot(get_row(normals, i), subtract(viewpoint, get_row(points, i))) < 0.0:
            set_row(normals, i, scale_vector(get_row(normals, i), -1.0))


def orient_outward(points: Array, normals: Array, heights: Array, neighbours: Array, spacing: float) -> Array:
    """Return the normals (N, 3) of a whole shape, each facing the side from which its point is visible.

    Both faces of a thin wall appear visible from either side. There, `heights` distinguishes them.

    Args:
        points: (N, 3), in any unit.
        normals: (N, 3) unit normals of arbitrary sign, from `fit_local_planes`.
        heights: (N,) from `fit_local_planes`.
        neighbours: (N, K) point indices, starting with the point itself.
        spacing: The distance between neighbouring points, in the unit of `points`.
    """
    # A positive vote keeps a normal's sign, and a negative vote reverses it.
    principal_axes = np.linalg.eigh(np.cov(points.T))[1]
    view_directions = np.ascontiguousarray(_VIEW_DIRECTIONS @ principal_axes.T)
    votes = _compute_visibility_votes(points, normals, view_directions, spacing)
    # Height due to curvature is common to neighbours. Height due to lying on one face of a wall is not.
    cosines = np.einsum("ij,ikj->ik", normals, normals[neighbours[:, 1:]])
    curvature_heights = (cosines * heights[neighbours[:, 1:]]).mean(axis=1)
    flatness = np.abs(cosines).mean(axis=1) ** _FLATNESS_EXPONENT
    votes += _HEIGHT_VOTE_WEIGHT * flatness * (heights - curvature_heights) / spacing
    signs = np.where(_propagate_votes(points, normals, neighbours, votes) < 0.0, -1.0, 1.0)
    return normals * signs[:, None]


@kernel
def _compute_visibility_votes(points: Array, normals: Array, view_directions: Array, spacing: float) -> Array:
    """Return for each point the sum (N,) of normal . direction over the directions from which it is visible.

    Each of `view_directions` (D, 3) gives two opposite orthographic views, with pixels `spacing` wide.
    """
    point_count = len(points)
    votes = np.zeros(point_count)
    pixels = np.empty(point_count, np.int64)
    depths = np.empty(point_count)
    max_depths = np.empty(_IMAGE_SIZE * _IMAGE_SIZE)
    min_depths = np.empty(_IMAGE_SIZE * _IMAGE_SIZE)
    stride = _IMAGE_SIZE
    pixel_offsets = (-stride - 1, -stride, -stride + 1, -1, 0, 1, stride - 1, stride, stride + 1)
    for k in range(len(view_directions)):
        direction = normalise_vector(get_row(view_directions, k))
        right = find_perpendicular(direction, get_row(points, 0))
        up = cross(direction, right)
        max_depths[:] = -math.inf
        min_depths[:] = math.inf
        for i in range(point_count):
            point = scale_vector(get_row(points, i), 1.0 / spacing)
            u = math.floor(dot(point, right))
            v = math.floor(dot(point, up))
            pixels[i] = (u % _IMAGE_SIZE) * _IMAGE_SIZE + v % _IMAGE_SIZE
            depths[i] = dot(point, direction)
            for pixel_offset in pixel_offsets:
                pixel = (pixels[i] + pixel_offset) % len(max_depths)
                depth = depths[i]
                max_depths[pixel] = max(max_depths[pixel], depth)
                min_depths[pixel] = min(min_depths[pixel], depth)
        for i in range(point_count):
            front_gap = max_depths[pixels[i]] - depths[i]
            back_gap = depths[i] - min_depths[pixels[i]]
            cosine = dot(get_row(normals, i), direction)
            votes[i] += cosine * (math.exp(-0.5 * front_gap) - math.exp(-0.5 * back_gap))
    return votes


@kernel
def _propagate_votes(points: Array, normals: Array, neighbours: Array, votes: Array) -> Array:
    """Return `votes` (N,) smoothed over neighbours, which also orients points that no view shows."""
    point_count, neighbour_count = neighbours.shape
    agreements = np.empty((point_count, neighbour_count))
    for i in range(point_count):
        for k in range(neighbour_count):
            j = neighbours[i, k]
            direction = normalise_vector(subtract(get_row(points, j), get_row(points, i)))
            # On a smooth surface or across a thin wall, a normal is the mirror image of its neighbour's.
            normal = get_row(normals, j)
            mirrored = add_scaled(remove_component(normal, direction), direction, -dot(normal, direction))
            agreements[i, k] = dot(get_row(normals, i), mirrored) ** 3 if j != i else 0.0
    smoothed_votes = votes.copy()
    for _ in range(_PROPAGATION_ITERATION_COUNT):
        for i in range(point_count):
            vote_sum = 0.0
            for k in range(neighbour_count):
                vote_sum += agreements[i, k] * smoothed_votes[neighbours[i, k]]
            smoothed_votes[i] = _OWN_VOTE_WEIGHT * votes[i] + vote_sum / neighbour_count
    return smoothed_votes

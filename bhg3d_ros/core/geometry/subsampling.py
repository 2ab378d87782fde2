"""Reduce a point cloud to a bounded number of evenly spaced samples."""

import math
from functools import lru_cache

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.nearest_neighbours import subsample_by_radius
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    dot,
    get_row,
    norm,
    scale_vector,
    select_by_rank,
    set_row,
    subtract,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, allocate_stack_array

_MAX_INLIER_DISTANCE = 3.0  # from the centre, in median distances
_MAX_DUPLICATE_DISTANCE = 1e-7  # as a fraction of the cloud's size
_SPACING_QUERY_COUNT = 15  # points at which the spacing is measured
_SPACING_NEIGHBOUR_RANK = 8  # The distance to this neighbour measures the spacing.


def draw_candidates(points: Array, max_count: int) -> tuple[Array, Array, Vector, float]:
    """Draw up to `max_count` of the float64 `points` (N, 3), in a pseudo-random order that N determines.

    Returns:
        The candidates (C, 3) as (point - centre) / size, their indices (C,) in `points`, centre and size.
    """
    return _draw_candidates(points, _create_permutation(len(points).bit_length()), max_count)


@lru_cache(maxsize=16)
def _create_permutation(bit_count: int) -> Array:
    """Return a fixed random permutation of range(2 ** `bit_count`)."""
    return np.random.default_rng(0).permutation(1 << bit_count).astype(np.int32)


@kernel
def _draw_candidates(points: Array, permutation: Array, max_count: int) -> tuple[Array, Array, Vector, float]:
    point_indices = np.empty(min(max_count, len(points)) + 1, np.int32)
    candidate_count = 0
    for index in permutation:
        point_indices[candidate_count] = index
        candidate_count += index < len(points)
        if candidate_count == len(point_indices) - 1:
            break
    centre, size = _estimate_centre_and_size(points, point_indices[: min(candidate_count, BATCH_SIZE)])
    candidates = np.empty((candidate_count, 3))
    for i in range(candidate_count):
        set_row(candidates, i, scale_vector(subtract(get_row(points, point_indices[i]), centre), 1.0 / size))
    return candidates, point_indices[:candidate_count], centre, size


@inlined
def _estimate_centre_and_size(points: Array, indices: Array) -> tuple[Vector, float]:
    """Return the centre of up to BATCH_SIZE `points[indices]`, and their median distance from it.

    The centre rotates with the points, and a few distant outliers affect neither value.
    """
    distances = allocate_stack_array(np.float64, 1, BATCH_SIZE)[0, : len(indices)]
    origin = get_row(points, indices[0])
    centre = origin
    size = math.inf
    for _ in range(2):
        offset_sum = (0.0, 0.0, 0.0)
        inlier_count = 0
        for i in indices:
            if norm(subtract(get_row(points, i), centre)) <= _MAX_INLIER_DISTANCE * size:
                offset_sum = add_scaled(offset_sum, subtract(get_row(points, i), origin), 1.0)
                inlier_count += 1
        centre = add_scaled(origin, offset_sum, 1.0 / inlier_count)
        for k in range(len(indices)):
            distances[k] = norm(subtract(get_row(points, indices[k]), centre))
        size = select_by_rank(distances, len(indices) // 2)
    if size == 0.0:  # Over half of the points coincide, so use the largest distance.
        for i in range(len(points)):
            size = max(size, norm(subtract(get_row(points, i), centre)))
    return centre, size


@inlined
def _estimate_spacing(points: Array) -> float:
    """Return the approximate distance between neighbouring `points` (N, 3), measured at the first few."""
    assume_column_count(points, 3)
    rank = min(_SPACING_NEIGHBOUR_RANK, len(points) - 1)
    query_count = min(_SPACING_QUERY_COUNT, len(points))
    # All three arrays hold squared distances.
    table = allocate_stack_array(np.float64, 2, _SPACING_QUERY_COUNT)
    nearest_squares = table[0]  # from the current query, in ascending order
    ranked_squares = table[1]  # from each query to its neighbour at `rank`
    batch_squares = allocate_stack_array(np.float64, 1, BATCH_SIZE)[0]
    for i in range(query_count):
        for k in range(rank + 1):
            nearest_squares[k] = math.inf
        for start in range(0, len(points), BATCH_SIZE):
            batch = points[start : start + BATCH_SIZE]
            for j in range(len(batch)):
                offset = subtract(get_row(batch, j), get_row(points, i))
                batch_squares[j] = dot(offset, offset)
            for j in range(len(batch)):
                if batch_squares[j] < nearest_squares[rank]:
                    k = rank
                    while k > 0 and batch_squares[j] < nearest_squares[k - 1]:
                        nearest_squares[k] = nearest_squares[k - 1]
                        k -= 1
                    nearest_squares[k] = batch_squares[j]
        ranked_squares[i] = nearest_squares[rank]
    # A disc with this squared radius contains `rank` points.
    squared_radius = max(select_by_rank(ranked_squares[:query_count], query_count // 2), 1e-12)
    return math.sqrt(squared_radius * math.pi / rank)


@kernel
def subsample_candidates(
    candidates: Array, point_indices: Array, max_sample_count: int, use_centroids: bool
) -> tuple[Array, Array, Array, float]:
    """Select M <= `max_sample_count` evenly spaced candidates.

    Args:
        candidates: (C, 3) from `draw_candidates`.
        point_indices: (C,) the index of each candidate in the input cloud.
        max_sample_count: The upper bound on M.
        use_centroids: Whether each sample moves to the centroid of the candidates nearest to it.

    Returns:
        The samples' indices (M,) in the input cloud; their positions (M, 3); the sample index (C,) of each
        input point, which is valid only if every input point is a candidate; and the samples' spacing.
    """
    spacing = _estimate_spacing(candidates[:max_sample_count])
    radius = 0.8 * spacing if len(candidates) > max_sample_count else _MAX_DUPLICATE_DISTANCE
    while True:
        selected_indices, nearest_samples = subsample_by_radius(candidates, radius)
        if len(selected_indices) <= max_sample_count:
            break
        radius *= 1.03 * math.sqrt(len(selected_indices) / max_sample_count)
    sample_count = len(selected_indices)
    samples = _compute_centroids(candidates, nearest_samples, sample_count)
    for k in range(sample_count):
        if not use_centroids:
            set_row(samples, k, get_row(candidates, selected_indices[k]))
        selected_indices[k] = point_indices[selected_indices[k]]
    sample_indices = np.zeros(len(point_indices), np.int32)
    for i in range(len(point_indices)):
        if point_indices[i] < len(point_indices):
            sample_indices[point_indices[i]] = nearest_samples[i]
    sample_spacing = spacing * math.sqrt(min(len(candidates), max_sample_count) / sample_count)
    return selected_indices, samples, sample_indices, sample_spacing


@routine
def _compute_centroids(points: Array, group_indices: Array, group_count: int) -> Array:
    """Return the centroid (`group_count`, 3) of each group of `points` (N, 3), given `group_indices` (N,)."""
    centroids = np.zeros((group_count, 3))
    point_counts = np.zeros(group_count)
    for i in range(len(points)):
        group = group_indices[i]
        set_row(centroids, group, add_scaled(get_row(centroids, group), get_row(points, i), 1.0))
        point_counts[group] += 1.0
    for group in range(group_count):
        centroid = scale_vector(get_row(centroids, group), 1.0 / max(point_counts[group], 1.0))
        set_row(centroids, group, centroid)
    return centroids

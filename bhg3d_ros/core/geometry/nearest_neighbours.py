"""Nearest-neighbour search, and subsampling by a minimum distance."""

import math

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.point_grid import build_point_grid, find_within_radius, mask_first_lanes
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import PACKED_INDEX_COUNT, get_row, pack_sort_key, set_column
from bhg3d_ros.core.numerics.simd import LANE_COUNT, allocate_stack_array, count_bits, mask_less_than

_RADIUS_GROWTH = 1.3  # after a search that finds too few points
_MAX_CANDIDATES_PER_NEIGHBOUR = 8  # Longer lists of candidates are shortened before they are sorted.

# The brute-force search packs a float32 squared distance and a 12-bit point index into one int32 key.
_MAX_BRUTE_FORCE_POINT_COUNT = 4096
_BRUTE_FORCE_INDEX_MASK = _MAX_BRUTE_FORCE_POINT_COUNT - 1
_MAX_BRUTE_FORCE_KEY = 0x7FFFF000
# Rows that are a power of two apart would compete for the same cache lines.
_BRUTE_FORCE_COLUMN_COUNT = _MAX_BRUTE_FORCE_POINT_COUNT + 16
_BRUTE_FORCE_BLOCK_SIZE = 64  # The points are padded to a multiple of this, to avoid a scalar remainder loop.


@inlined
def _unpack_squared_distance(key: int) -> float:
    return float(np.int64(key & -PACKED_INDEX_COUNT).view(np.float64))


@inlined
def _discard_distant_keys(keys: Array, key_count: int, neighbour_count: int) -> int:
    """Shorten a long list `keys[:key_count]`, since sorting it takes quadratic time. Return the new count.

    Each pass discards the keys above the mean, provided that `neighbour_count` keys remain.
    """
    while key_count > _MAX_CANDIDATES_PER_NEIGHBOUR * neighbour_count:
        mean_squared_distance = 0.0
        for i in range(key_count):
            mean_squared_distance += _unpack_squared_distance(keys[i]) / key_count
        key_limit = pack_sort_key(mean_squared_distance, 0)
        kept_count = 0
        for i in range(key_count):
            kept_count += keys[i] < key_limit
        if kept_count < neighbour_count or kept_count == key_count:
            break
        kept_count = 0
        for i in range(key_count):
            key = keys[i]
            keys[kept_count] = key
            kept_count += key < key_limit
        key_count = kept_count
    return key_count


@inlined
def _sort_smallest_keys(
    keys: Array, key_count: int, neighbour_count: int, ranks: Array, sorted_keys: Array
) -> None:
    """Write the `neighbour_count` smallest of `keys[:key_count]` to `sorted_keys`, in ascending order.

    `keys` needs LANE_COUNT entries of padding, and `sorted_keys` one. `ranks` is working memory.
    """
    for i in range(key_count):
        rank = count_bits(mask_less_than(keys, 0, keys[i]) & mask_first_lanes(key_count))
        start = LANE_COUNT
        while start < key_count:
            rank += count_bits(mask_less_than(keys, start, keys[i]) & mask_first_lanes(key_count - start))
            start += LANE_COUNT
        ranks[i] = min(rank, neighbour_count)
    for i in range(key_count):
        sorted_keys[ranks[i]] = keys[i]


@kernel
def find_nearest_neighbours(
    points: Array, queries: Array, neighbour_count: int, spacing: float
) -> tuple[Array, Array]:
    """Find the `neighbour_count` points nearest to each query.

    Args:
        points: (N, 3), in any unit.
        queries: (Q, 3), in the frame and unit of `points`.
        neighbour_count: K.
        spacing: The approximate distance between neighbouring points. It affects only the speed.

    Returns:
        Indices (Q, K) into `points` and squared distances (Q, K), nearest first.
    """
    initial_radius = spacing * math.sqrt(0.55 * neighbour_count + 0.3)  # On a surface it usually suffices.
    grid = build_point_grid(points, initial_radius)
    keys = np.empty(len(points) + LANE_COUNT, np.int64)
    sorted_keys = np.zeros(neighbour_count + 1, np.int64)
    ranks = np.empty(len(points), np.int32)
    indices = np.empty((len(queries), neighbour_count), np.int32)
    squared_distances = np.empty((len(queries), neighbour_count))
    for position in range(len(queries)):
        # If the queries are the points, grid order improves branch prediction: neighbours branch alike.
        i = grid.point_indices[position] if len(queries) == len(points) else position
        radius = max(initial_radius, 1e-3 / grid.inverse_cell_sizes[0])
        key_count = 0
        while key_count < min(neighbour_count, len(points)) and radius < math.inf:
            key_count = find_within_radius(grid, get_row(queries, i), radius, keys)
            radius *= _RADIUS_GROWTH
        key_count = _discard_distant_keys(keys, key_count, neighbour_count)
        _sort_smallest_keys(keys, key_count, neighbour_count, ranks, sorted_keys)
        for k in range(neighbour_count):
            key = sorted_keys[k]
            indices[i, k] = key % PACKED_INDEX_COUNT
            squared_distances[i, k] = _unpack_squared_distance(key)
    return indices, squared_distances


@kernel
def find_nearest_brute_force(points: Array, queries: Array) -> Array:
    """Return the index (Q,) of the nearest of the first 4,096 `points` (N, 3) to each of `queries` (Q, 3).

    Distances are compared to a relative precision of about 1e-3. The time does not depend on how far the
    queries are from the points, so this suits a few distant queries.
    """
    point_count = min(len(points), _MAX_BRUTE_FORCE_POINT_COUNT)
    coordinates = allocate_stack_array(np.float32, 3, _BRUTE_FORCE_COLUMN_COUNT)
    block_count = (point_count + _BRUTE_FORCE_BLOCK_SIZE - 1) // _BRUTE_FORCE_BLOCK_SIZE
    padded_count = block_count * _BRUTE_FORCE_BLOCK_SIZE
    nearest_indices = np.empty(len(queries), np.int32)
    for j in range(padded_count):
        set_column(coordinates, 0, j, get_row(points, min(j, point_count - 1)))
    for i in range(len(queries)):
        x = np.float32(queries[i, 0])
        y = np.float32(queries[i, 1])
        z = np.float32(queries[i, 2])
        min_key = np.int32(_MAX_BRUTE_FORCE_KEY)
        for j in range(padded_count):
            dx = coordinates[0, j] - x
            dy = coordinates[1, j] - y
            dz = coordinates[2, j] - z
            distance_bits = np.float32(dx * dx + dy * dy + dz * dz).view(np.int32)
            min_key = min(min_key, np.int32(distance_bits & ~_BRUTE_FORCE_INDEX_MASK | j))
        nearest_indices[i] = min(int(min_key & _BRUTE_FORCE_INDEX_MASK), point_count - 1)
    return nearest_indices


@kernel
def subsample_by_radius(points: Array, radius: float) -> tuple[Array, Array]:
    """Select, in order, each of `points` (N, 3) that is farther than `radius` from all those selected so far.

    Unlike a voxel grid's, the selection does not depend on the orientation of the points.

    Returns:
        The indices (M,) of the selected points, and for each point the position (N,) in that array of the
        nearest selected point.
    """
    point_count = len(points)
    grid = build_point_grid(points, radius)
    keys = np.empty(point_count + 1, np.int64)
    unassigned_key = pack_sort_key(math.inf, PACKED_INDEX_COUNT - 1)
    # Until the last loop, each entry is a key: the squared distance to the sample, and the sample's position.
    nearest_samples = np.full(point_count, unassigned_key)
    selected_indices = np.empty(point_count, np.int32)
    sample_count = 0
    for i in range(point_count):
        if nearest_samples[i] == unassigned_key:
            for k in range(find_within_radius(grid, get_row(points, i), radius, keys)):
                j = keys[k] % PACKED_INDEX_COUNT
                nearest_samples[j] = min(nearest_samples[j], keys[k] & -PACKED_INDEX_COUNT | sample_count)
            selected_indices[sample_count] = i
            sample_count += 1
    for i in range(point_count):
        nearest_samples[i] %= PACKED_INDEX_COUNT
    return selected_indices[:sample_count], nearest_samples

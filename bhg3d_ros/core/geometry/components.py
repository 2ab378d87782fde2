"""Connected components of a neighbour graph."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, subtract

_MAX_LINK_COUNT = 6  # for each point


@kernel
def measure_component_sizes(points: Array, neighbours: Array, max_distance: float) -> Array:
    """Return the number of points (M,) in the component of each of `points` (M, 3).

    A point is linked to the first few of its `neighbours` (M, K) that are within `max_distance`. They are
    ordered by distance, starting with the point itself.
    """
    parents = np.arange(len(points))
    for i in range(len(points)):
        root = find_root(parents, i)
        for k in range(1, min(neighbours.shape[1], _MAX_LINK_COUNT + 1)):
            offset = subtract(get_row(points, neighbours[i, k]), get_row(points, i))
            if dot(offset, offset) <= max_distance * max_distance:
                other_root = find_root(parents, neighbours[i, k])
                parents[max(root, other_root)] = min(root, other_root)
                root = min(root, other_root)
    sizes = np.zeros(len(points), np.int32)
    for i in range(len(points)):
        parents[i] = parents[parents[i]]  # A parent has a lower index, so its own parent is the root already.
        sizes[parents[i]] += 1
    for i in range(len(points)):
        sizes[i] = sizes[parents[i]]
    return sizes


@inlined
def find_root(parents: Array, index: int) -> int:
    """Return the root of `index` in the forest `parents` (M,), and halve the path to it."""
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index

"""The signed distance of a grid's voxels from an inflated mesh, which need not be watertight. In voxels."""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.completion.voxel_features import MAX_DISTANCE, SURFACE_OFFSET
from bhg3d_ros.core.completion.voxel_grid import GRID_SIZE
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, cross, get_row, norm, subtract

_SAMPLE_SPACING = 0.5
_SQUARED_DISTANCE_BIAS = _SAMPLE_SPACING**2 / 6  # the mean square of the nearest sample's sideways offset
_RADIUS = 2  # of the window in which distances are exact
_PADDED_SHAPE = (GRID_SIZE + 2 * _RADIUS,) * 3


@kernel
def compute_distance_field(vertices: Array, faces: Array) -> Array:
    """Return truncated distances (GRID_SIZE,) * 3 from the mesh of `vertices` (V, 3), in grid coordinates."""
    squared_distances = np.full(_PADDED_SHAPE, 9.0, np.float32)
    spans = np.empty((3, GRID_SIZE, GRID_SIZE, 2))
    spans[..., 0] = np.inf
    spans[..., 1] = -np.inf
    for face in faces:
        a, b, c = get_row(vertices, face[0]), get_row(vertices, face[1]), get_row(vertices, face[2])
        for _ in range(2):  # The edge from a to b becomes the longest.
            if norm(subtract(b, a)) < max(norm(subtract(c, b)), norm(subtract(a, c))):
                a, b, c = b, c, a
        base_length = norm(subtract(b, a)) + 1e-9
        row_count = int(norm(cross(subtract(b, a), subtract(c, a))) / base_length / _SAMPLE_SPACING) + 1
        for row in range(row_count):
            fraction = (row + 0.33) / row_count
            start = add_scaled(a, subtract(c, a), fraction)
            sample_count = int(base_length * (1 - fraction) / _SAMPLE_SPACING) + 1
            for i in range(sample_count):
                sample = add_scaled(start, subtract(b, a), (1 - fraction) * (i + 0.5) / sample_count)
                _add_sample(sample, squared_distances, spans)
    inner = squared_distances[_RADIUS:-_RADIUS, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
    distances = np.sqrt(np.maximum(inner - _SQUARED_DISTANCE_BIAS, 0.0)) - SURFACE_OFFSET
    return _extend_inwards(distances, _find_outside(distances, spans))


@inlined
def _add_sample(sample: Vector, squared_distances: Array, spans: Array) -> None:
    """Lower the distances near `sample`, and widen the mesh's span along the three grid lines through it."""
    for axis in range(3):
        u, v = round(sample[(axis + 1) % 3]), round(sample[(axis + 2) % 3])
        if 0 <= u < GRID_SIZE and 0 <= v < GRID_SIZE:
            spans[axis, u, v, 0] = min(spans[axis, u, v, 0], sample[axis])
            spans[axis, u, v, 1] = max(spans[axis, u, v, 1], sample[axis])
    x, y, z = sample[0] + _RADIUS, sample[1] + _RADIUS, sample[2] + _RADIUS
    if min(x, y, z) >= _RADIUS - 1 and max(x, y, z) < GRID_SIZE + _RADIUS:
        first_i, first_j, first_k = int(x) + 1 - _RADIUS, int(y) + 1 - _RADIUS, int(z) + 1 - _RADIUS
        for i in range(2 * _RADIUS):
            for j in range(2 * _RADIUS):
                line = squared_distances[np.uint64(first_i + i), np.uint64(first_j + j)]
                lateral = (first_i + i - x) ** 2 + (first_j + j - y) ** 2
                for k in range(2 * _RADIUS):
                    index = np.uint64(first_k + k)
                    line[index] = min(line[index], np.float32(lateral + (first_k + k - z) ** 2))


@routine
def _find_outside(distances: Array, spans: Array) -> Array:
    """Return the voxels that are connected to one from which a grid line leaves without meeting the mesh."""
    is_outside = np.zeros(distances.shape, np.bool_)
    stack = []
    for i, j, k in np.ndindex(distances.shape):
        is_enclosed = (
            spans[0, j, k, 0] < i < spans[0, j, k, 1]
            and spans[1, k, i, 0] < j < spans[1, k, i, 1]
            and spans[2, i, j, 0] < k < spans[2, i, j, 1]
        )
        if distances[i, j, k] > 0 and not is_enclosed:
            is_outside[i, j, k] = True
            stack.append((i, j, k))
    while stack:
        i, j, k = stack.pop()
        for voxel in (
            (i - 1, j, k),
            (i + 1, j, k),
            (i, j - 1, k),
            (i, j + 1, k),
            (i, j, k - 1),
            (i, j, k + 1),
        ):
            if min(voxel) >= 0 and max(voxel) < GRID_SIZE and distances[voxel] > 0 and not is_outside[voxel]:
                is_outside[voxel] = True
                stack.append(voxel)
    return is_outside


@routine
def _extend_inwards(distances: Array, is_outside: Array) -> Array:
    """Return `distances` outside. Inside, return the negative distance from the spheres that they define."""
    field = np.where(is_outside, np.minimum(distances, MAX_DISTANCE), -MAX_DISTANCE)
    for i, j, k in np.ndindex(distances.shape):
        if not is_outside[i, j, k]:
            for u in range(max(i - _RADIUS, 0), min(i + _RADIUS + 1, GRID_SIZE)):
                for v in range(max(j - _RADIUS, 0), min(j + _RADIUS + 1, GRID_SIZE)):
                    for w in range(max(k - _RADIUS, 0), min(k + _RADIUS + 1, GRID_SIZE)):
                        if is_outside[u, v, w]:
                            separation = math.sqrt((u - i) ** 2 + (v - j) ** 2 + (w - k) ** 2)
                            field[i, j, k] = max(field[i, j, k], min(field[u, v, w] - separation, -0.02))
    return field

"""Convex polytopes around points. A polytope is (K, 4) rows of n and d, with n . x + d >= 0 inside."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull, HalfspaceIntersection

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel

_LATTICE = np.array(sorted(product((-1.0, 0.0, 1.0), repeat=3), key=np.count_nonzero)[1:])
BEVELLED_DIRECTIONS = _LATTICE / np.linalg.norm(_LATTICE, axis=1, keepdims=True)
"""(26, 3) the normals of a box's faces, edges and corners, in that order."""
BOX_DIRECTIONS = BEVELLED_DIRECTIONS[:6]
BOX_CORNERS = _LATTICE[-8:]
"""(8, 3) of the box from -1 to 1."""


def create_cylinder_points(radius: float, length: float) -> Array:
    """Return points (N, 3) on both rims of a cylinder that is centred on the origin, along z."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    return np.array(
        [(radius * np.cos(a), radius * np.sin(a), z * length) for a in angles for z in (-0.5, 0.5)]
    )


def create_sphere_points(radius: float) -> Array:
    """Return points (N, 3) on a sphere around the origin."""
    latitudes = np.linspace(0, np.pi / 2, 9)
    return np.vstack([create_cylinder_points(radius * np.cos(a), 2 * radius * np.sin(a)) for a in latitudes])


def compute_principal_axes(points: Array) -> Array:
    """Return a rotation (3, 3) whose columns are the principal axes of `points` (N, 3), longest first."""
    offsets = points - points.mean(axis=0)
    axes = np.linalg.eigh(offsets.T @ offsets)[1][:, ::-1]
    return np.asarray(axes * (1, 1, np.linalg.det(axes)))


def measure_box(points: Array, rotation: Array) -> tuple[Array, Array]:
    """Return the centre (3,) and size (3,) of the box around `points` (N, 3) along `rotation`'s columns."""
    coordinates = rotation.T @ points.T
    low = coordinates.min(axis=1)
    high = coordinates.max(axis=1)
    return rotation @ (0.5 * (low + high)), high - low


def enclose_points(points: Array, directions: Array, padding: float = 0.0) -> Array:
    """Return the polytope with the unit normals `directions` (K, 3) that is `padding` around `points`."""
    return np.column_stack([directions, padding - (directions @ points.T).min(axis=1)])


def transform_polytope(planes: Array, pose: Array) -> Array:
    """Return `planes` in another frame, given the (4, 4) rigid transform `pose` into it."""
    normals = planes[:, :3] @ pose[:3, :3].T
    return np.column_stack([normals, planes[:, 3] - normals @ pose[:3, 3]])


def triangulate_polytope(planes: Array, interior_point: Array) -> tuple[Array, Array]:
    """Return the vertices (V, 3) and the triangles (T, 3), anticlockwise from outside, of `planes`."""
    corners = HalfspaceIntersection(-planes, interior_point).intersections
    hull = ConvexHull(corners)
    first, second, third = corners[hull.simplices.T]
    is_reversed = (np.cross(second - first, third - first) * hull.equations[:, :3]).sum(axis=1) < 0
    triangles = np.where(is_reversed[:, None], hull.simplices[:, ::-1], hull.simplices)
    return corners[hull.vertices], np.searchsorted(hull.vertices, triangles)


def find_enclosed_points(polytopes: Sequence[Array], points: Array) -> Array:
    """Return a mask (N,) of the `points` (N, 3) that are in any of `polytopes`."""
    if not polytopes:
        return np.zeros(len(points), bool)
    ends = np.cumsum([len(planes) for planes in polytopes])
    return _find_enclosed_points(np.concatenate(polytopes), ends, np.array(points, np.float64, order="C"))


@kernel
def _find_enclosed_points(planes: Array, ends: Array, points: Array) -> Array:
    is_enclosed = np.zeros(len(points), np.bool_)
    start = 0
    for end in ends:
        for index in range(len(points)):
            x, y, z = points[index, 0], points[index, 1], points[index, 2]
            k = start
            while k < end and planes[k, 0] * x + planes[k, 1] * y + planes[k, 2] * z + planes[k, 3] >= 0:
                k += 1
            is_enclosed[index] |= k == end
        start = end
    return is_enclosed

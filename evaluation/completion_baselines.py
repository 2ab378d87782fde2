"""Baseline completions that need no model of parts.

Each takes an object's `observed_points` (N, 3), the frame's `cloud` (H, W, 3), the camera's `intrinsics`
(3, 3) and the `support`, and returns generated points (M, 3). All are in metres, in the camera's frame.
"""

import numpy as np
from scipy.spatial import ConvexHull

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.core.geometry.plane import Plane
from evaluation.completion_metrics import SAMPLE_SPACING, find_impossible_points

_MAX_SEARCH_POINT_COUNT = 400


def complete_by_convex_hull(observed_points: Array, cloud: Array, intrinsics: Array, support: Plane) -> Array:
    """Sample the convex hull of the points and their projections onto `support`, outside free space."""
    projections = observed_points - np.outer(support.measure_heights(observed_points), support.normal)
    vertices = np.vstack((observed_points, projections))
    hull = ConvexHull(vertices, qhull_options="QJ")
    point_count = int(hull.area / SAMPLE_SPACING**2) + 10
    points, _, _ = sample_mesh_uniformly(vertices, hull.simplices, np.random.default_rng(0), point_count)
    return points[~find_impossible_points(points, cloud, intrinsics, support)]


def complete_by_mirroring(observed_points: Array, cloud: Array, intrinsics: Array, support: Plane) -> Array:
    """Reflect the points in the nearest vertical plane that maps few of them into free space."""
    centre = observed_points.mean(axis=0)
    search_points = observed_points[:: len(observed_points) // _MAX_SEARCH_POINT_COUNT + 1]
    forward = centre - (centre @ support.normal) * support.normal
    forward /= np.linalg.norm(forward)
    mirror_planes = []
    costs = []
    for angle in np.radians(np.arange(-60, 61, 15)):
        normal = np.cos(angle) * forward + np.sin(angle) * np.cross(support.normal, forward)
        for offset in np.linspace(centre @ normal, (observed_points @ normal).max(), 8):
            reflection = _reflect_points(search_points, normal, offset)
            impossible_fraction = find_impossible_points(reflection, cloud, intrinsics, support).mean()
            mirror_planes.append((normal, offset))
            costs.append(impossible_fraction + offset - centre @ normal)
    points = _reflect_points(observed_points, *mirror_planes[np.argmin(costs)])
    return points[~find_impossible_points(points, cloud, intrinsics, support)]


def _reflect_points(points: Array, normal: Array, offset: float) -> Array:
    return points - 2 * np.outer(points @ normal - offset, normal)

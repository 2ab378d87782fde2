"""The projection onto a solid's surface, compared with the nearest of densely sampled surface points."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from swept_solids import SOLIDS, evaluate_side, evaluate_surface, project_points, sample_side

from bhg3d_ros.core.geometry.surface_projection import COSINE_ROW, DISTANCE_ROW, FACE_ROW, NORMAL_ROW, T_ROW

QUERY_OFFSET = 0.008  # of the query points from the surface; the solids are 0.6 long


def sample_dense_surface(solid):
    """Return points (N, 3), about 0.002 apart, of every side, and of the caps if `solid` has no wall."""
    t, angle = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 1, 301), np.linspace(0, 2 * np.pi, 400)))
    if solid.wall:
        return np.vstack([evaluate_side(solid, t, angle, face)[0] for face in (1.0, -1.0)])
    caps = [evaluate_surface(solid, np.full_like(t, end), angle, radial_fraction=t) for end in (0.0, 1.0)]
    return np.vstack([evaluate_surface(solid, t, angle), *caps])


def find_nearest_distances(solid, points):
    return cKDTree(sample_dense_surface(solid), balanced_tree=False).query(points)[0]


# The kernel is exact for a straight axis with a circular section. It linearises any other section about the
# point's own direction, and replaces a bent axis by a polyline.
@pytest.mark.parametrize(
    ("name", "max_distance_error", "min_normal_cosine"),
    [
        ("round", 2e-4, 0.9999),
        ("tapered", 2e-4, 0.9999),
        ("hollow", 2e-4, 0.9999),
        ("boxy", 1e-3, 0.95),
        ("bent", 2.5e-3, 0.98),
    ],
)
def test_project_onto_surface_matches_nearest_point_near_side(name, max_distance_error, min_normal_cosine):
    solid = SOLIDS[name]
    surface_points, normals = sample_side(solid)
    signs = np.random.default_rng(1).choice((-1.0, 1.0), len(normals))
    points = surface_points + QUERY_OFFSET * signs[:, None] * normals
    projections = project_points(solid, points, normals)[:, : len(points)]

    expected_distances = signs * find_nearest_distances(solid, points)
    assert (
        abs(projections[FACE_ROW] * projections[DISTANCE_ROW] - expected_distances).max() < max_distance_error
    )
    cosines = projections[FACE_ROW] * np.sum(projections[NORMAL_ROW : NORMAL_ROW + 3].T * normals, axis=1)
    assert cosines.min() > min_normal_cosine
    assert projections[COSINE_ROW] == pytest.approx(cosines, abs=1e-6)


@pytest.mark.parametrize("name", ["round", "tapered"])
def test_project_onto_surface_matches_nearest_point_around_caps_and_corners(name):
    solid = SOLIDS[name]
    points = np.random.default_rng(2).uniform((-0.16, -0.16, -0.1), (0.16, 0.16, 0.7), (256, 3))
    projections = project_points(solid, points, np.zeros_like(points))
    distances = projections[DISTANCE_ROW, : len(points)]

    heights = points[:, 2]
    is_within_radius = np.hypot(*points[:, :2].T) < np.interp(heights, (0, 0.6), solid.radii)
    is_inside = is_within_radius & (abs(heights - 0.3) < 0.3)
    assert np.array_equal(distances < 0, is_inside)
    # Beyond a corner the kernel keeps the distance to a face's plane until the true one is 1.2 times that.
    nearest_distances = find_nearest_distances(solid, points)
    assert np.all(abs(distances) <= nearest_distances + 1e-9)
    assert np.all(nearest_distances <= 1.2 * abs(distances) + 1e-3)
    assert np.median(nearest_distances - abs(distances)) < 1e-4


def test_project_onto_surface_returns_rim_above_open_end_of_vessel():
    solid = SOLIDS["hollow"]
    point = np.array([[0.01, 0.0, 0.7]])
    projection = project_points(solid, point, np.array([[-1.0, 0.0, 0.0]]))[:, 0]
    assert projection[T_ROW] == pytest.approx(1.0)
    assert abs(projection[DISTANCE_ROW]) == pytest.approx(np.hypot(0.13, 0.1) - 0.5 * solid.wall)


@pytest.mark.parametrize(("slack", "expected_distance"), [(0.0, -0.01), (0.05, -0.02)])
def test_project_onto_surface_prefers_face_with_matching_normal_within_slack(slack, expected_distance):
    point = np.array([[0.09, 0.0, 0.58]])  # 0.01 from the side and 0.02 from the cap
    projections = project_points(SOLIDS["round"], point, np.array([[0.0, 0.0, 1.0]]), slack)
    assert projections[DISTANCE_ROW, 0] == pytest.approx(expected_distance)

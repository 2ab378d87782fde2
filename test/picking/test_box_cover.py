"""Oriented boxes around measured points."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bhg3d_ros.picking.box_cover import cover_points

ROTATION = Rotation.from_euler("xyz", (20, 35, 50), degrees=True).as_matrix()
STEPS = np.arange(0, 0.3, 0.004)
SHEET = np.array([(x, y, 0.0) for x in STEPS for y in STEPS[:50]])
POINT_SETS = {
    "one point": np.zeros((1, 3)),
    "repeated point": np.zeros((50, 3)),
    "two distant points": np.array([(0.0, 0.0, 0.0), (1.0, 0.0, 0.0)]),
    "line": np.outer(STEPS, (1, 0, 0)),
    "square": SHEET[SHEET[:, 0] < 0.199],
    "corners of a cube": np.array([(x, y, z) for x in (0, 0.25) for y in (0, 0.25) for z in (0, 0.25)]),
    "sheet with a hole": SHEET[np.linalg.norm(SHEET - (0.15, 0.1, 0), axis=1) > 0.07],
    "scattered points": np.random.default_rng(0).uniform(0, 0.3, (500, 3)),
}


@pytest.mark.parametrize("fixed_rotation", [None, ROTATION], ids=["principal axes", "fixed axes"])
@pytest.mark.parametrize("rotation", [np.eye(3), ROTATION], ids=["aligned", "rotated"])
@pytest.mark.parametrize("name", POINT_SETS)
def test_boxes_cover_every_point_and_little_else(name, rotation, fixed_rotation):
    points = POINT_SETS[name] @ rotation.T + (0.5, -0.25, 1.0)
    original_points = points.copy()
    boxes = cover_points(points, fixed_rotation)

    is_covered = np.zeros(len(points), bool)
    for box in boxes:
        np.testing.assert_allclose(box.rotation.T @ box.rotation, np.eye(3), atol=1e-9)
        assert np.linalg.det(box.rotation) > 0
        is_covered |= (abs((points - box.centre) @ box.rotation) < box.size / 2).all(axis=1)
    assert is_covered.all()
    assert KDTree(points).query([box.centre for box in boxes])[0].max() < 0.04
    np.testing.assert_array_equal(points, original_points)


def test_filled_sheet_is_one_box():
    (box,) = cover_points(SHEET @ ROTATION.T)
    np.testing.assert_allclose(box.size, (0.304, 0.204, 0.008), atol=1e-6)


def test_no_points_give_no_boxes():
    assert cover_points(np.empty((0, 3))) == []

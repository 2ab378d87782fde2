"""The choice of an object's support among several."""

import numpy as np
import pytest
from simulated_frames import CAMERA_POSE

from bhg3d_ros.core.geometry.plane import NO_PLANE, create_plane
from bhg3d_ros.scene.supports.placement import build_structure
from bhg3d_ros.scene.supports.structure import Container, Layout
from bhg3d_ros.scene.supports.support_assignment import find_support_below
from evaluation.wall_cases import create_rectangle

SUPPORTS = {
    "floor": create_rectangle((-2, -2, -0.75), (2, 2, -0.75)),
    "table": create_rectangle((-0.5, -1, 0), (0.5, 1, 0)),
    "tote": create_rectangle((0.1, -0.9, 0.008), (0.4, -0.6, 0.008)),
    "platform": create_rectangle((0.1, -0.1, 0.15), (0.3, 0.1, 0.15)),
    "board": create_rectangle((-0.1, 0.6, 0.25), (-0.05, 0.9, 0.25)),
}


def create_points(x, y, bottom, top):
    """Return noisy points of an object 6 cm wide, observed between the heights `bottom` and `top`."""
    rng = np.random.default_rng(0)
    points = rng.uniform((x - 0.03, y - 0.03, bottom), (x + 0.03, y + 0.03, top), (1000, 3))
    return points + rng.normal(0, 0.001, points.shape)


@pytest.mark.parametrize(
    ("extent", "expected_name"),
    [
        pytest.param((-0.2, 0, 0, 0.1), "table", id="on the table"),
        pytest.param((-0.65, 0, 0, 0.1), "table", id="beyond the far edge"),
        pytest.param((-0.6, 0, 0.005, 0.02), "table", id="flat and beyond the far edge"),
        pytest.param((-0.6, 0, -0.75, -0.6), "floor", id="on the floor"),
        pytest.param((0.2, -0.7, 0.008, 0.1), "tote", id="in the tote"),
        pytest.param((0.2, -0.7, 0.25, 0.3), "tote", id="on top of the full tote"),
        pytest.param((0.06, -0.7, 0, 0.1), "table", id="beside the tote"),
        pytest.param((0.06, -0.7, 0.1, 0.2), "table", id="occluded by the tote"),
        pytest.param((0.2, 0, 0.15, 0.25), "platform", id="on the platform"),
        pytest.param((0.06, 0, 0, 0.3), "table", id="beside the platform"),
        pytest.param((0.06, 0, 0.16, 0.16), "table", id="top face beside the platform"),
        pytest.param((0.06, 0, 0.15, 0.15), "table", id="top face level with the platform"),
        pytest.param((0, 0, 0.3, 0.4), "table", id="in the air beside the platform"),
        pytest.param((-0.25, 0.7, 0.25, 0.35), "board", id="behind the measured part of the board"),
        pytest.param((-0.2, 0.7, 0.29, 0.4), "board", id="occluded on the board"),
        pytest.param((-0.08, 0.7, 0, 0.2), "table", id="under the board"),
    ],
)
def test_find_support_below_returns_expected_support_in_any_frame_and_order(extent, expected_name):
    points = create_points(*extent)
    assert find_support_below(SUPPORTS.values(), points) is SUPPORTS[expected_name]
    moved_supports = {name: SUPPORTS[name].transform(CAMERA_POSE) for name in reversed(SUPPORTS)}
    moved_points = (points @ CAMERA_POSE[:3, :3].T + CAMERA_POSE[:3, 3]).astype(np.float32)
    assert find_support_below(moved_supports.values(), moved_points) is moved_supports[expected_name]


def test_find_support_below_ignores_outliers_and_accepts_unbounded_plane():
    points = create_points(0.2, 0, 0.15, 0.25)
    points[:10, 2] = 0.05
    assert find_support_below(SUPPORTS.values(), points) is SUPPORTS["platform"]
    plane = create_plane((0, 0, 1), (9, 9, 0))
    assert find_support_below([plane], points[:1]) is plane


def test_find_support_below_returns_no_plane_if_all_are_above_or_distant():
    points = create_points(-0.4, 0, 0.15, 0.2)
    assert find_support_below([], points) is NO_PLANE
    assert find_support_below([SUPPORTS["board"], SUPPORTS["platform"]], points) is NO_PLANE


def test_find_support_below_rejects_empty_points():
    with pytest.raises(ValueError, match=r"N > 0; got \(0, 3\)"):
        find_support_below([], np.empty((0, 3)))


def test_object_in_tote_gets_its_floor_even_where_that_is_hidden():
    corner_bounds = np.array(
        [(1, 0, 0, 0.25), (0, 1, 0, 0.18), (-1, 0, 0, -0.1), (0, -1, 0, -0.05)], float
    ).T.copy()
    floor = create_plane((0, 0, 1), (-0.18, -0.1, 0), corner_bounds)
    table = create_plane((0, 0, 1), (0, 0, -0.008))
    pose = np.eye(4)
    pose[2, 3] = 0.08
    cloud = np.random.default_rng(0).uniform((0.1, 0.1, 0.03), (0.15, 0.15, 0.05), (100, 3))
    for containers, expected in (([Container(pose, np.array([0.5, 0.36, 0.16]))], floor), ([], table)):
        (placement,) = build_structure(Layout([table, floor], [], containers), [cloud]).placements
        assert placement.support is expected

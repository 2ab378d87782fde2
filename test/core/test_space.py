"""The classification of space as free, occupied or unknown, and the Plane type."""

import numpy as np
import pytest
from simulated_frames import CAMERA_POSE, create_slab, render_frame

from bhg3d_ros import Pipeline
from bhg3d_ros.core.geometry.plane import create_plane
from bhg3d_ros.core.sensing.space import SpaceState, classify_space
from bhg3d_ros.sources.camera import orbit

BOX = create_slab((-0.05, -0.05, 0), (0.05, 0.05, 0.1))
FREE = SpaceState.FREE
OCCUPIED = SpaceState.OCCUPIED
UNKNOWN = SpaceState.UNKNOWN


def observe_box(pose):
    return Pipeline().process(render_frame([BOX], pose=pose)[0], sensor_pose=pose)


def test_classify_space_combines_front_and_back_range_images():
    front_image = observe_box(CAMERA_POSE).range_image
    back_image = observe_box(orbit(0.6, 40, 180)).range_image
    points = [(0.08, 0, 0.02), (0.05, 0, 0.05), (0, 0, 0.03), (-0.05, 0, 0.05), (-0.08, 0, 0.02), (0, 0, 9)]
    assert classify_space([front_image], points, 0.004).tolist() == [FREE, OCCUPIED, *[UNKNOWN] * 4]
    expected_states = [FREE, OCCUPIED, UNKNOWN, OCCUPIED, FREE, UNKNOWN]
    assert classify_space([front_image, back_image], points, 0.004).tolist() == expected_states
    assert classify_space([], points, 0.004).tolist() == [UNKNOWN] * 6


def test_clearances_rejects_points_of_wrong_shape():
    with pytest.raises(ValueError, match=r"shape \(N, 3\); got \(4, 2\)"):
        observe_box(CAMERA_POSE).clearances(np.zeros((4, 2)))


def test_measure_insets_of_detected_support_match_slab_edges():
    support_slab = create_slab((-0.2, -0.25, -0.02), (0.2, 0.25, 0))
    support = Pipeline().process(render_frame([BOX], [support_slab])[0], sensor_pose=CAMERA_POSE).support
    insets = support.measure_insets(np.array([(0, 0, 0.3), (0.15, 0, 0), (0, 0.35, 0)]))
    np.testing.assert_allclose(insets, (0.2, 0.05, -0.1), atol=0.02)


def test_plane_transform_preserves_heights():
    plane = create_plane((0.6, 0, 0.8), (1, 2, 3))
    points = np.random.default_rng(0).normal(size=(5, 3))
    heights = plane.transform(CAMERA_POSE).measure_heights(
        points @ CAMERA_POSE[:3, :3].T + CAMERA_POSE[:3, 3]
    )
    np.testing.assert_allclose(heights, (points - (1, 2, 3)) @ (0.6, 0, 0.8))

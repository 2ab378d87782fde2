"""Each object is grasped above its own support, from Python and from the topics."""

from dataclasses import replace

import numpy as np
import pytest
from grasp_sweeps import count_swept_points
from scipy.ndimage import binary_dilation
from simulated_frames import CAMERA_POSE, create_slab, render_frame

from bhg3d_ros import Gripper, Pipeline, propose_grasps
from bhg3d_ros.grasping.collisions.collision_cloud import MIN_SOLID_PROBABILITY
from bhg3d_ros.grasping.planner import plan_grasps
from bhg3d_ros.messages.codecs.rosbags_factory import create_message
from bhg3d_ros.messages.grasps import read_grasp_scene
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.scene.supports.support_assignment import find_support_below
from evaluation.grasp_metrics import sample_dense_surface
from evaluation.wall_cases import create_rectangle

TABLE = create_rectangle((-0.6, -0.6, 0), (0.6, 0.6, 0))
BOARD = create_rectangle((-0.1, -0.2, 0.11), (0.02, 0.3, 0.11))
BOARD_MESH = create_slab((-0.1, -0.2, 0.1), (0.02, 0.3, 0.11))
LOWER_BLOCK = create_slab((-0.025, -0.12, 0), (0.035, -0.08, 0.04))
UPPER_BLOCK = create_slab((-0.06, 0.08, 0.11), (-0.01, 0.12, 0.13))


def replace_structure(scene, supports, obstacles):
    """Return `scene` with `supports` and (M, 3) `obstacles` instead of those that were detected."""
    objects = [
        replace(item, support=find_support_below(supports, item.decomposition.points))
        for item in scene.objects
    ]
    result = replace(scene, objects=tuple(objects), _structure=scene._structure._replace(supports=supports))
    vars(result)["obstacles"] = obstacles
    return result


def measure_min_height(grasp):
    """Return the z of the open gripper's lowest corner."""
    corner_heights = Gripper().compute_boxes(grasp.width) * grasp.pose[2, :3]
    return grasp.pose[2, 3] + corner_heights.min(axis=1).sum(axis=1).min()


@pytest.fixture(scope="module")
def scene():
    """A block on the table, partly under a board, and one on the board, which is the first support."""
    points, true_labels = render_frame([LOWER_BLOCK, UPPER_BLOCK, BOARD_MESH])
    points[binary_dilation(true_labels == 2, iterations=2) & ~np.isin(true_labels, (0, 1))] = 0
    result = Pipeline().process(points, sensor_pose=CAMERA_POSE)
    assert len(result.objects) == 2
    board_points = sample_dense_surface(*BOARD_MESH, spacing=0.005)[0]
    return replace_structure(result, (BOARD, TABLE), np.vstack([result.obstacles, board_points]))


def test_grasps_stay_above_own_support_and_avoid_other_support(scene):
    grasps = propose_grasps(scene)
    board_points = sample_dense_surface(*BOARD_MESH, spacing=0.002)[0]
    assert {item.support.point[2] for item in scene.objects} == {0, 0.11}
    for item in scene.objects:
        min_height = min(measure_min_height(grasp) for grasp in grasps if grasp.object == item.id)
        assert 0 < min_height - item.support.point[2] < 0.02
    assert not any(count_swept_points(grasp, board_points) for grasp in grasps)
    open_scene = replace_structure(scene, scene.supports, np.empty((0, 3)))
    assert any(count_swept_points(grasp, board_points) for grasp in propose_grasps(open_scene))


def test_grasps_stay_above_object_that_is_far_above_its_support(scene):
    raised_scene = replace_structure(scene, (TABLE,), np.empty((0, 3)))
    (item,) = [item for item in raised_scene.objects if item.decomposition.points[:, 2].min() > 0.1]
    grasps = propose_grasps(raised_scene, parts=item.decomposition.parts)
    solid_points = np.vstack(
        [
            item.decomposition.points,
            item.completion.points[item.completion.probability >= MIN_SOLID_PROBABILITY],
        ]
    )
    assert min(map(measure_min_height, grasps)) > solid_points[:, 2].min() > 0.1


def test_topics_give_same_supports_and_grasps_as_scene(scene):
    header = create_message("std_msgs/Header")
    messages = {topic.name: topic.encode(create_message, header, scene) for topic in OUTPUT_TOPICS}
    grasp_scene = read_grasp_scene(messages)
    part_ids = {part.id for item in grasp_scene.objects for part in item.parts}
    grasps = plan_grasps(grasp_scene, part_ids, Gripper())
    expected_grasps = propose_grasps(scene)
    for item in scene.objects:
        np.testing.assert_allclose(grasp_scene.supports[item.id].point, item.support.point, atol=1e-6)
        scores = [grasp.score for grasp in grasps if grasp.object == item.id]
        expected_scores = [grasp.score for grasp in expected_grasps if grasp.object == item.id]
        assert scores == pytest.approx(expected_scores, abs=1e-3)
    np.testing.assert_allclose(grasps[0].pose, expected_grasps[0].pose, atol=1e-4)

    del messages["ranges"]
    assert plan_grasps(read_grasp_scene(messages), part_ids, Gripper())[0].score > 0.9

    del messages["supports"]
    heights = [support.point[2] for support in read_grasp_scene(messages).supports.values()]
    assert heights == pytest.approx([0.11, 0.11])

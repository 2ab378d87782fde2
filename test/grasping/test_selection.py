"""Which grasps are returned: `objects`, `approach`, `is_reachable`, their order, and the reasons for none."""

import pickle

import numpy as np
import pytest
from grasp_sweeps import count_swept_points
from simulated_frames import CAMERA_POSE, create_slab, render_frame
from workcell_frames import render_workcell_frame

from bhg3d_ros import Config, Gripper, Pipeline, propose_grasps
from bhg3d_ros.grasping import planner
from bhg3d_ros.grasping.planner import plan_grasps
from bhg3d_ros.grasping.scene_grasps import create_grasp_scene
from bhg3d_ros.sources.camera import orbit
from evaluation.grasp_metrics import sample_dense_surface

FRANKA_HAND = Gripper.from_preset("franka_hand")
BLOCKS = [create_slab((-0.02, y - 0.02, 0), (0.02, y + 0.02, 0.12)) for y in (-0.15, 0.15)]


def process_meshes(objects, pose=CAMERA_POSE, config=None):
    return Pipeline(config).process(render_frame(objects, pose=pose)[0], sensor_pose=pose, up=(0, 0, 1))


def list_reasons(grasps):
    return [rejection.reason for rejection in grasps.rejections]


@pytest.fixture(scope="module")
def scene():
    return process_meshes(BLOCKS)


def test_objects_select_grasps_by_object_or_id(scene):
    first, second = scene.objects
    assert {grasp.object for grasp in propose_grasps(scene)} == {first.id, second.id}
    assert {grasp.object for grasp in propose_grasps(scene, objects=[second])} == {second.id}
    assert {grasp.object for grasp in propose_grasps(scene, objects=[first.id])} == {first.id}
    assert propose_grasps(scene, parts=first.decomposition.parts, objects=[second]) == []


@pytest.mark.parametrize(
    ("direction", "max_angle"), [((0, 0, -2), 0.0), ((-1, 0, 0), 0.2), ((-1, 0.3, -1), 0.4)]
)
def test_approach_limits_angle_of_every_grasp(scene, direction, max_angle):
    grasps = propose_grasps(scene, approach=(direction, max_angle))
    cosines = [grasp.pose[:3, 0] @ direction / np.linalg.norm(direction) for grasp in grasps]
    assert len({grasp.object for grasp in grasps}) == 2
    assert min(cosines) > np.cos(max_angle) - 1e-5


def test_is_reachable_filters_before_best_are_chosen(scene):
    def is_reachable(pose):
        return pose[2, 0] > -0.7 and pose[2, 2] > 0

    grasps = propose_grasps(scene, is_reachable=is_reachable)
    assert all(is_reachable(grasp.pose) for grasp in grasps)
    assert len(grasps) > sum(is_reachable(grasp.pose) for grasp in propose_grasps(scene))
    assert np.linalg.det([grasp.pose for grasp in grasps]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({"objects": [99]}, r"no object 99 in the scene; its objects are \[1, 2\]"),
        ({"objects": 1}, "objects must be a list"),
        ({"approach": (0, 0, -1)}, "approach must be a nonzero direction and an angle"),
        ({"approach": ((0, 0, 0), 0.5)}, "approach must be a nonzero direction and an angle"),
        ({"approach": ((0, 0, -1), 30)}, "from 0 to pi radians; got 30"),
    ],
)
def test_propose_grasps_rejects_invalid_argument(scene, arguments, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        propose_grasps(scene, **arguments)


def test_grasps_pickle_and_do_not_depend_on_thread_count(scene):
    grasps = propose_grasps(scene, Gripper(opening=0.06))
    serial_scene = process_meshes(BLOCKS, config=Config().updated({"model.threads": 1}))
    serial_grasps = pickle.loads(pickle.dumps(propose_grasps(serial_scene, Gripper(opening=0.06))))
    np.testing.assert_array_equal([item.pose for item in grasps], [item.pose for item in serial_grasps])
    assert serial_grasps.rejections == ()


def test_rejections_name_too_wide_and_unreachable_parts(scene):
    grasps = propose_grasps(scene, Gripper(opening=0.03))
    assert list_reasons(grasps) == ["too wide"] * 2
    assert grasps.format_summary().startswith(
        f"no grasp: part {grasps.rejections[0].part} of object 1 is too wide"
    )
    assert list_reasons(propose_grasps(scene, is_reachable=lambda pose: False)) == ["unreachable"] * 2
    assert list_reasons(propose_grasps(scene, approach=((0, 0, 1), 0.3))) == ["unreachable"] * 2


def test_rejections_name_blocked_unstable_and_unseen_parts(scene, monkeypatch):
    grasp_scene = create_grasp_scene(scene)
    part_ids = {grasp_scene.objects[0].parts[0].id}
    low, high = np.percentile(grasp_scene.objects[0].points, (0, 100), axis=0)
    cover_points = sample_dense_surface(*create_slab(low - 0.012, high + 0.012), 0.004)[0]
    covered_scene = grasp_scene._replace(obstacles=cover_points)
    assert list_reasons(plan_grasps(covered_scene, part_ids, Gripper())) == ["blocked"]
    monkeypatch.setattr(planner, "_MIN_SCORE", 1.0)
    for clearance, expected_reason in ((0.1, "unstable"), (-0.01, "unseen")):
        uniform_scene = grasp_scene._replace(
            measure_clearances=lambda points, c=clearance: np.full(len(points), c)
        )
        assert list_reasons(plan_grasps(uniform_scene, part_ids, Gripper())) == [expected_reason]


UNSEEN_TOP = pytest.mark.xfail(
    reason="the box is too wide to grasp from its sides, and its top is not measured"
)


@pytest.mark.parametrize(
    ("elevation", "half_width"),
    [(20, 0.03), pytest.param(20, 0.05, marks=UNSEEN_TOP), (30, 0.03), (30, 0.05), (40, 0.03), (40, 0.05)],
)
def test_first_grasp_misses_hidden_block(elevation, half_width):
    box = create_slab((-0.02, -half_width, 0), (0.02, half_width, 0.12))
    block_height = 0.11 - 0.04 * np.tan(np.radians(elevation))
    block = create_slab((-0.055, 0.005 - half_width, 0), (-0.024, half_width - 0.005, block_height))
    scene = process_meshes([box, block], orbit(0.55, elevation, 0))
    assert len(scene.objects) == 1
    assert count_swept_points(propose_grasps(scene)[0], sample_dense_surface(*block, 0.002)[0]) == 0


def test_first_grasp_takes_object_that_lies_on_top():
    lower_bar = create_slab((-0.02, -0.11, 0), (0.02, 0.11, 0.04))
    upper_bar = create_slab((-0.06, -0.02, 0.04), (0.06, 0.02, 0.07))
    points, true_labels = render_frame([lower_bar, upper_bar], pose=orbit(0.6, 60, 30))
    scene = Pipeline().process(points, sensor_pose=orbit(0.6, 60, 30), instance_mask=true_labels + 1)
    detections = {item.id: item.detection for item in scene.objects}
    grasps = propose_grasps(scene)
    assert detections[grasps[0].object] == 2
    assert {detections[grasp.object] for grasp in grasps} == {1, 2}


def test_first_grasp_of_long_bar_is_near_its_centre_of_mass():
    grasp = propose_grasps(process_meshes([create_slab((-0.02, -0.12, 0), (0.02, 0.12, 0.04))]))[0]
    assert abs(grasp.pose[1, 3]) < 0.04


def test_camera_on_hand_stays_clear_of_wall():
    wall = create_slab((-0.11, -0.3, 0), (-0.1, 0.3, 0.4))
    points, _ = render_frame([create_slab((-0.04, -0.02, 0), (0.04, 0.02, 0.05)), wall])
    scene = Pipeline().process(points, sensor_pose=CAMERA_POSE)
    wall_points = sample_dense_surface(*wall, 0.003)[0]
    gripper = Gripper(camera_size=(0.03, 0.09, 0.08), camera_position=(-0.08, 0, 0.09))
    grasps = propose_grasps(scene, gripper)
    assert grasps and not any(count_swept_points(grasp, wall_points, gripper) for grasp in grasps)
    plain_grasps = propose_grasps(scene, is_reachable=lambda pose: pose[0, 2] < 0)
    assert any(count_swept_points(grasp, wall_points, gripper) for grasp in plain_grasps)


@pytest.mark.parametrize("kind", ["tote", "shelf"])
def test_grasps_miss_container_walls_without_obstacles(kind):
    frame = render_workcell_frame(kind)
    grasp_scene = create_grasp_scene(frame.process_points(Pipeline(), True))._replace(
        obstacles=np.empty((0, 3))
    )
    wall_points = sample_dense_surface(*frame.furniture.meshes[0], 0.004)[0]
    part_ids = {part.id for item in grasp_scene.objects for part in item.parts}

    def count_collisions(scene):
        grasps = plan_grasps(scene, part_ids, FRANKA_HAND)
        assert len(grasps) >= 5
        return sum(count_swept_points(grasp, wall_points, FRANKA_HAND) > 0 for grasp in grasps)

    assert count_collisions(grasp_scene) == 0
    assert count_collisions(grasp_scene._replace(containers=())) > 0

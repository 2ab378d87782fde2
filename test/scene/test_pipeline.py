"""The arguments and results of `Pipeline.process`, and `warm_up`."""

import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree
from simulated_frames import CAMERA_POSE, create_objects, create_slab, render_frame, transform_to_world

from bhg3d_ros import Config, Pipeline


@pytest.fixture(scope="module")
def points():
    return render_frame(create_objects("mug", "hammer", "box"))[0]


def test_process_returns_consistent_ids_and_labels(points):
    scene = Pipeline().process(points, stamp=1.5)
    assert [item.id for item in scene.objects] == [1, 2, 3]
    node_ids = [node.id for item in scene.objects for node in item.decomposition.tree]
    assert min(node_ids) == 1
    assert len(set(node_ids)) == len(node_ids)
    np.testing.assert_array_equal(scene.part_labels > 0, scene.object_labels > 0)
    for item in scene.objects:
        labelled_part_ids = set(scene.part_labels[scene.object_labels == item.id])
        assert labelled_part_ids == {part.id for part in item.decomposition.parts}
    assert scene.stamp == 1.5
    assert list(scene.timings) == ["view", "support", "objects", "parts"]


def test_process_transforms_results_by_sensor_pose(points):
    sensor_scene = Pipeline().process(points)
    world_scene = Pipeline().process(points, sensor_pose=CAMERA_POSE)
    np.testing.assert_array_equal(sensor_scene.object_labels, world_scene.object_labels)
    np.testing.assert_array_equal(sensor_scene.viewpoint, np.zeros(3))
    np.testing.assert_array_equal(world_scene.viewpoint, CAMERA_POSE[:3, 3])
    for sensor_object, world_object in zip(sensor_scene.objects, world_scene.objects, strict=True):
        expected_points = transform_to_world(sensor_object.decomposition.points)
        np.testing.assert_allclose(world_object.decomposition.points, expected_points, atol=1e-6)
        assert world_object.completion.points[:, 2].min() > -0.005
        assert np.median(KDTree(expected_points).query(world_object.completion.points)[0]) < 0.05


def test_obstacles_include_wall_and_exclude_object():
    box = create_slab((-0.03, -0.05, 0), (0.03, 0.05, 0.15))
    wall = create_slab((-0.35, -1, 0), (-0.3, 1, 1))
    points, _ = render_frame([box, wall])
    obstacles = Pipeline().process(points, sensor_pose=CAMERA_POSE).obstacles
    raised_obstacles = obstacles[obstacles[:, 2] > 0.02]
    assert np.sum(abs(raised_obstacles[:, 0] + 0.3) < 0.02) > 1000
    assert np.sum(raised_obstacles[:, 0] > -0.27) < 10
    neighbour_distances = KDTree(obstacles).query(obstacles, 2)[0][:, 1]
    assert np.median(neighbour_distances) > 0.004


@pytest.mark.parametrize("hole_value", [0.0, np.inf, -np.inf, 65.535])
def test_process_treats_every_hole_value_like_nan(points, hole_value):
    expected_labels = Pipeline().process(points).object_labels
    actual_labels = Pipeline().process(np.nan_to_num(points, nan=hole_value)).object_labels
    np.testing.assert_array_equal(actual_labels, expected_labels)


@pytest.mark.parametrize("seed", range(4))
def test_process_returns_scene_for_degenerate_cloud(seed):
    rng = np.random.default_rng(seed)
    centre = np.array([0, 0, 0.5])
    clouds_without_objects = [
        np.empty((0, 3)),
        np.empty((0, 0, 3)),
        np.zeros((4, 5, 3)),
        np.tile(centre, (500, 1)),
        centre + 0.01 * rng.normal(size=(3, 3)),
        1e30 * rng.normal(size=(500, 3)),
    ]
    for cloud in clouds_without_objects:
        scene = Pipeline().process(cloud)
        assert not scene.objects
        assert scene.support is None
        assert scene.part_labels.shape == cloud.shape[:-1]
        assert scene.obstacles.shape[1] == 3
    for sigmas in ((1, 1, 1), (0.03, 0.03, 0.03), (0.05, 0, 0), (0.05, 0.05, 0), (0, 0, 0.1)):
        scene = Pipeline().process(centre + rng.normal(size=(rng.integers(50, 20000), 3)) * sigmas)
        assert set(scene.object_labels) - {-1} == {item.id for item in scene.objects}
        assert not scene.containers


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"points": np.zeros((5, 4))}, r"got \(5, 4\)"),
        ({"points": np.zeros(3)}, r"got \(3,\)"),
        ({"points": np.zeros((5, 3), complex)}, "real numbers; got complex128"),
        ({"stamp": np.nan}, "stamp must be"),
        ({"sensor_pose": np.eye(3)}, r"sensor_pose must have shape \(4, 4\)"),
        ({"sensor_pose": np.diag([2, 2, 2, 1])}, "a rotation and a translation"),
        ({"sensor_pose": np.diag([1, 1, -1, 1])}, "a rotation and a translation"),
        ({"sensor_pose": np.full((4, 4), np.nan)}, "a rotation and a translation"),
        ({"up": (0, 0, 0)}, "up must be"),
    ],
)
def test_process_names_invalid_argument_in_error(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Pipeline().process(**{"points": np.zeros((5, 3)), **arguments})


def test_process_neither_modifies_nor_retains_input_array(points):
    input_points = points.copy()
    scene = Pipeline().process(input_points)
    np.testing.assert_array_equal(input_points, points)
    input_points[:] = 0
    np.testing.assert_array_equal(scene.object_labels, Pipeline().process(points).object_labels)


def compute_final_arrays(points, thread_count, reads_every_frame):
    """Process three shifted copies of `points`, and return the labels and completions of the last."""
    pipeline = Pipeline(Config().updated({"model.threads": thread_count}))
    for frame_index in range(3):
        scene = pipeline.process(points + 0.002 * frame_index)
        _ = [item.decomposition.parts for item in scene.objects]
        if reads_every_frame or frame_index == 2:
            arrays = [scene.object_labels, scene.part_labels]
            arrays += [array for item in scene.objects for array in astuple(item.completion)]
    return arrays


@pytest.mark.parametrize(("thread_count", "reads_every_frame"), [(1, True), (2, False), (2, True), (5, True)])
def test_process_is_independent_of_thread_count_and_earlier_reads(points, thread_count, reads_every_frame):
    expected_arrays = compute_final_arrays(points, 1, reads_every_frame=False)
    actual_arrays = compute_final_arrays(points, thread_count, reads_every_frame)
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_array_equal(actual, expected)


WARM_UP_SCRIPT = """
import sys

import numpy as np
from numba.extending import is_jitted

from bhg3d_ros import Config, World, propose_grasps
from bhg3d_ros.grasping.warm_up import warm_up_grasps
from bhg3d_ros.pipeline import Pipeline, warm_up
from bhg3d_ros.scene.collision import CollisionWorld
from bhg3d_ros.world.warm_up import warm_up_world

def list_compiled_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("bhg3d_ros")]
    kernels = {value for module in modules for value in vars(module).values() if is_jitted(value)}
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

warm_up()
warm_up_world(Config())
warm_up_grasps()
assert "open3d" not in sys.modules
expected_signatures = list_compiled_signatures()

from simulated_frames import CAMERA_POSE, create_objects, create_slab, render_frame

points, true_labels = render_frame(create_objects("mug", "hammer", "bowl", "box", "banana"))
points_with_wall, _ = render_frame([*create_objects("mug"), create_slab((-0.35, -1, 0), (-0.3, 1, 1))])
padded_records = np.zeros(true_labels.shape, [("flag", "u1"), ("xyz", ">f4", 3)])
padded_records["xyz"] = points
read_only_points = np.frombuffer(points.tobytes(), np.float32).reshape(-1, 3)
clouds = [
    points.astype(float),
    np.asfortranarray(points),
    padded_records["xyz"],
    read_only_points,
    points[::2, ::2],
    points_with_wall,
    points[true_labels == 0],
    points[:0],
    np.ones((9, 3), int),
]
for cloud in clouds:
    for pose in (None, np.asfortranarray(CAMERA_POSE, np.float32)):
        scene = Pipeline().process(cloud, sensor_pose=pose)
        _ = scene.object_labels, scene.part_labels, scene.obstacles
        _ = [(item.completion, item.decomposition.joints) for item in scene.objects]
        _ = [item.decomposition.parts[0].role for item in scene.objects]

pipeline = Pipeline()
for changes in ({}, {}, {"model.level": 3, "model.threads": 1}, {"model.merge_odds": "printed"}):
    pipeline.config = pipeline.config.updated(changes)
    scene = pipeline.process(points, up=CAMERA_POSE[2, :3])
    _ = scene.part_labels, propose_grasps(scene)
    _ = [item.decomposition.boxes for item in scene.objects]
    CollisionWorld("").update(scene)

world = World()
for shift in (0, 0.02, 0.3):
    scene = world.integrate(points, CAMERA_POSE + np.outer((shift, 0, 0, 0), (0, 0, 0, 1)))
    _ = scene.part_labels, scene.obstacles, scene.suggest_view(), propose_grasps(scene)

actual_signatures = list_compiled_signatures()
assert actual_signatures == expected_signatures, actual_signatures - expected_signatures
"""


def test_process_compiles_no_kernel_after_warm_up():
    test_directory = Path(__file__).parents[1]
    import_paths = [str(test_directory / "helpers"), str(test_directory.parent)]
    script = f"import sys; sys.path[:0] = {import_paths}\n{WARM_UP_SCRIPT}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr

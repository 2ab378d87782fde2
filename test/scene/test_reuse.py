"""Frames reuse what has not changed, and never show a changed scene as it was."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import KDTree

from bhg3d_ros import Config, Pipeline, World
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.ros.decomposition.node_status import StatusMonitor
from bhg3d_ros.scene.workspace import Box
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh, revolve_profile

POSE = orbit(0.55, 42, 0)
CAN = revolve_profile([(0.03, 0.0), (0.03, 0.09)]).transform_mesh((0, -0.15, 0))
MUG = make_object("mug", np.random.default_rng(0)).transform_mesh((0, 0.05, 0), (0, 0, 1.5))
CARD = create_box_mesh((0.05, 0.08, 0.006)).transform_mesh((0.1, -0.05, 0.003))
SHEET = create_box_mesh((0.08, 0.12, 0.0045)).transform_mesh((0.1, -0.05, 0.00225))
DIE = create_box_mesh((0.02,) * 3).transform_mesh((0.1, -0.05, 0.01))


def process_meshes(processor, meshes, seed, pose=POSE, **arguments):
    points = render(meshes, pose, np.random.default_rng(seed)).points
    if isinstance(processor, World):
        return processor.integrate(points, pose, **arguments)
    return processor.process(points, sensor_pose=pose, **arguments)


def is_reused(scene):
    return scene._key_scene is not None


def get_can_position(scene):
    item = min(scene.objects, key=lambda item: item.points[:, 1].mean())
    (part,) = item.decomposition.parts
    return part.axis.mean(axis=0)[:2], item.completion.points


@pytest.mark.parametrize("has_pose", [True, False])
def test_camera_motion_reuses_results_that_equal_fresh_ones(has_pose):
    pipeline = Pipeline()
    scenes = []
    for index in range(4):
        pose = orbit(0.55, 42, 0.7 * index)
        points = render([CAN, MUG], pose, np.random.default_rng(index)).points
        scenes.append(pipeline.process(points, sensor_pose=pose if has_pose else None))
    assert [is_reused(scene) for scene in scenes] == [False, True, True, True]
    scene = pickle.loads(pickle.dumps(scenes[-1]))
    fresh = Pipeline().process(points, sensor_pose=pose if has_pose else None)
    assert np.mean((scene.object_labels == fresh.object_labels)[fresh.object_labels > 0]) > 0.96
    assert np.count_nonzero(scene.object_labels > 0) < 1.03 * np.count_nonzero(fresh.object_labels > 0)
    assert scene.support.normal @ fresh.support.normal > 0.9999
    for item, first, fresh_item in zip(scenes[-1].objects, scenes[0].objects, fresh.objects, strict=True):
        decomposition = item.decomposition
        assert decomposition.part_tree is first.decomposition.part_tree
        assert np.median(KDTree(fresh_item.completion.points).query(item.completion.points)[0]) < 0.002
        assert (
            np.mean(np.sum(decomposition.normals * (scene.viewpoint - decomposition.points), axis=1) > 0)
            > 0.95
        )
        part = decomposition.parts[0]
        assert decomposition.boxes.centres[decomposition.hypothesis.nodes[0]] == pytest.approx(
            part.axis.mean(axis=0), abs=0.01
        )
        root_distances = KDTree(decomposition.points).query(decomposition.tree[-1].part.axis)[0]
        assert root_distances.max() < 0.06


@pytest.mark.parametrize("processor_class", [Pipeline, World])
@pytest.mark.parametrize("small_object", [CARD, SHEET, DIE], ids=["thin", "thinner", "small"])
def test_object_appears_and_leaves_in_its_own_frame(processor_class, small_object):
    processor = processor_class()
    sequence = [[CAN], [CAN], [CAN, small_object], [CAN, small_object], [CAN]]
    scenes = [process_meshes(processor, meshes, seed) for seed, meshes in enumerate(sequence)]
    assert [len(scene.objects) for scene in scenes] == [1, 1, 2, 2, 1]
    assert is_reused(scenes[1])


@pytest.mark.parametrize("neighbours", [[], [MUG]], ids=["alone", "beside a mug"])
@pytest.mark.parametrize("step", [0.001, 0.004, 0.03])
def test_moving_object_is_at_its_present_position_without_any_refit(neighbours, step):
    pipeline = Pipeline()
    for index in range(5):
        meshes = [CAN.transform_mesh((step * index, 0, 0)), *neighbours]
        points = render(meshes, POSE, np.random.default_rng(index)).points
        scene = pipeline.process_frame(Frame(points, sensor_pose=POSE), max_refit_count=0)
        position, completion = get_can_position(scene)
        assert position == pytest.approx((step * index, -0.15), abs=0.002)
        assert np.percentile(np.linalg.norm(completion[:, :2] - position, axis=1), 95) < 0.034


@pytest.mark.parametrize("step", [0.002, 0.005])
def test_flat_object_that_slides_is_at_its_present_position(step):
    pipeline = Pipeline()
    for index in range(8):
        scene = process_meshes(pipeline, [MUG, CARD.transform_mesh((0, -step * index, 0))], index)
        (part,) = scene.objects[1].decomposition.parts
        assert part.axis.mean(axis=0)[:2] == pytest.approx((0.1, -0.05 - step * index), abs=0.005)


def test_world_follows_lone_object_whose_motion_resembles_the_cameras():
    world = World()
    process_meshes(world, [CAN], 0)
    scene = process_meshes(world, [CAN.transform_mesh((0.02, 0, 0))], 1)
    assert get_can_position(scene)[0] == pytest.approx((0.02, -0.15), abs=0.003)


def test_static_object_is_reassessed_once():
    pipeline = Pipeline(Config().updated({"tracking.recluster_every": 3}))
    scenes = [process_meshes(pipeline, [CAN], seed) for seed in range(9)]
    assert len({scene.objects[0].decomposition.part_tree for scene in scenes}) == 2


def test_refit_limit_defers_objects_and_counts_them():
    pipeline = Pipeline(Config().updated({"tracking.recluster_every": 1}))
    first = process_meshes(pipeline, [CAN, MUG], 0)
    points = render([CAN, MUG], POSE, np.random.default_rng(1)).points
    scenes = [pipeline.process_frame(Frame(points, sensor_pose=POSE), max_refit_count=1) for _ in range(3)]
    assert [scene.deferred_count for scene in scenes] == [2, 1, 1]
    trees = [{item.decomposition.part_tree for item in scene.objects} for scene in (first, *scenes)]
    assert [len(trees[0] & later_trees) for later_trees in trees[1:]] == [2, 1, 0]


def test_removed_mask_shows_object_at_once_and_motion_within_mask_is_ignored():
    pipeline = Pipeline()
    mask = Box((-0.1, -0.25, -0.01), (0.1, -0.08, 0.2))
    process_meshes(pipeline, [CAN, MUG], 0, masks=[mask])
    assert is_reused(process_meshes(pipeline, [CAN.transform_mesh((0.02, 0, 0)), MUG], 1, masks=[mask]))
    assert len(process_meshes(pipeline, [CAN, MUG], 2).objects) == 2


def test_status_reports_overload_and_deferred_objects():
    scene = replace(process_meshes(Pipeline(), [CAN], 0), deferred_count=1)
    monitor = StatusMonitor(on_demand=False)
    monitor.is_ready = True
    for _ in range(2):
        monitor.record_arrival()
    assert not monitor.is_overloaded()
    monitor.record_result(SimpleNamespace(sec=1, nanosec=0), scene, {"total": 1e3})
    assert monitor.is_overloaded()
    assert "the most changed objects are fitted again first" in monitor.get_status(1e3, None).text
    assert monitor.get_diagnostic_values()["deferred"] == "1"

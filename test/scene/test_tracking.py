"""Tracking keeps ids, axes and levels between frames, unless the current frame contradicts them."""

from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.tracking import (
    UNTRACKED_CONFIG,
    arrange_in_ring,
    compare_tracked_fits,
    find_majority_ids,
    measure_id_retention,
    render_orbit,
)
from bhg3d_ros import Config, Pipeline
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh, revolve_profile
from evaluation.recorded_frames import load_frame, process_and_label

CAMERA_POSE = orbit(0.55, 42, 0, (0, 0, 0.03))
CAN = revolve_profile([(0.035, 0.0), (0.035, 0.1)])
CUP = revolve_profile([(0.035, 0.0), (0.035, 0.1), (0.032, 0.1), (0.032, 0.005)])


def create_box(*size):
    """Return a box that stands on the support, rotated about z."""
    return create_box_mesh(size).transform_mesh((0, 0, size[2] / 2), (0, 0, 0.5))


def create_object(kind):
    return make_object(kind, np.random.default_rng(0))


def track_meshes(pipeline, meshes, pose=CAMERA_POSE, seed=0, **process_arguments):
    """Render and process one frame. Return the object id of each of `meshes`, and the scene."""
    rendering = render(meshes, pose, np.random.default_rng(seed))
    scene = pipeline.process(rendering.points, **process_arguments)
    _ = [item.decomposition.parts for item in scene.objects]
    return find_majority_ids(scene.object_labels, rendering, len(meshes)), scene


@pytest.mark.xfail(strict=True, reason="the networks join the box's thin edge to the bottle 4 cm behind it")
def test_process_separates_overlapping_objects_at_first_sight():
    rng = np.random.default_rng(0)
    meshes = arrange_in_ring([create_object(kind) for kind in ("mug", "hammer", "bottle", "box", "can")], rng)
    _, rendering = next(iter(render_orbit(meshes, rng)))
    assert len(Pipeline().process(rendering.points).objects) == 5


@pytest.mark.parametrize("is_ordered", [True, False])
def test_process_keeps_ids_and_axes_through_quarter_orbit(is_ordered):
    rng = np.random.default_rng(0)
    meshes = arrange_in_ring([create_object(kind) for kind in ("mug", "hammer", "bottle", "box", "can")], rng)
    pipeline = Pipeline()
    object_ids = []
    main_part_ids = []
    axis_directions = []  # For each frame: the world direction at the middle of each part's axis, by its id.
    for pose, rendering in reversed(list(render_orbit(meshes, rng))):
        scene, object_labels, part_labels = process_and_label(pipeline, rendering.points, is_ordered)
        parts = [part for item in scene.objects for part in item.decomposition.parts]
        object_ids.append(find_majority_ids(object_labels, rendering, len(meshes)))
        main_part_ids.append(find_majority_ids(part_labels, rendering, len(meshes)))
        axis_directions.append({part.id: pose[:3, :3] @ part.frames[12, :, 0] for part in parts})

    assert sorted(object_ids[0]) == [1, 2, 3, 4, 5]
    assert all(ids == object_ids[0] for ids in object_ids)
    assert sum(previous.keys() != current.keys() for previous, current in pairwise(axis_directions)) <= 3
    for previous, current in pairwise(axis_directions):
        for part_id in previous.keys() & current.keys() & set(main_part_ids[0]):
            assert previous[part_id] @ current[part_id] > 0.9


def test_process_gives_tracked_solids_as_accurate_as_fresh_ones():
    rng = np.random.default_rng(17)
    meshes = arrange_in_ring([make_object(kind, rng) for kind in ("mug", "bottle", "box", "bowl")], rng)
    tracked_f, fresh_f = compare_tracked_fits(meshes, rng, frame_count=42).T
    assert (tracked_f > fresh_f - 0.05).all()


def test_process_reassesses_each_object_in_turn_while_new_surface_appears():
    rng = np.random.default_rng(0)
    meshes = [CAN.transform_mesh((0, -0.1, 0)), create_box(0.05, 0.08, 0.06).transform_mesh((0, 0.1, 0))]
    pipeline = Pipeline(Config().updated({"tracking.recluster_every": 4}))
    is_reassessed = []
    trees = set()
    for _, rendering in render_orbit(meshes, rng, frame_count=9, azimuth_step=1.5):
        objects = sorted(pipeline.process(rendering.points).objects, key=lambda item: item.id)
        new_trees = [item.decomposition.part_tree for item in objects]
        is_reassessed.append([tree.is_reassessed and tree not in trees for tree in new_trees])
        trees.update(new_trees)
    assert np.sum(is_reassessed, axis=0).tolist() == [2, 2]
    assert np.sum(is_reassessed, axis=1).max() == 1


def test_process_keeps_ids_and_updates_fit_of_moving_object():
    pipeline = Pipeline()
    static_can = CAN.transform_mesh((-0.25, 0, 0))
    id_history = []
    for step in range(6):
        hammer = create_object("hammer").transform_mesh((0, 0.02 * step - 0.05, 0), (0, 0, 0.08 * step))
        object_ids, scene = track_meshes(pipeline, [hammer, static_can], seed=step)
        parts = next(item for item in scene.objects if item.id == object_ids[0]).decomposition.parts
        id_history.append((object_ids, [part.id for part in parts]))
        assert max(part.sigma for part in parts) < 0.0015
    assert all(ids == id_history[0] for ids in id_history)


def test_process_keeps_ids_of_identical_cans_after_camera_shift():
    pipeline = Pipeline()
    cans = [CAN.transform_mesh((0, y, 0)) for y in (-0.12, 0.0, 0.12)]
    expected_ids, _ = track_meshes(pipeline, cans)
    actual_ids, _ = track_meshes(pipeline, cans, orbit(0.55, 42, 0, (0, 0.08, 0.03)))
    assert actual_ids == expected_ids


def test_process_keeps_ids_after_large_camera_motion_given_sensor_pose():
    pipeline = Pipeline()
    meshes = [create_box(0.06, 0.1, 0.08).transform_mesh((0, 0.2, 0)), CAN.transform_mesh((0, -0.2, 0))]
    expected_ids, _ = track_meshes(pipeline, meshes, sensor_pose=CAMERA_POSE)
    distant_pose = orbit(0.6, 50, 30)
    actual_ids, _ = track_meshes(pipeline, meshes, distant_pose, sensor_pose=distant_pose)
    assert actual_ids == expected_ids


@pytest.mark.parametrize(("missed_count", "is_id_kept"), [(3, True), (5, False)])
def test_process_omits_missing_object_and_keeps_its_id_up_to_max_missed(missed_count, is_id_kept):
    pipeline = Pipeline(Config().updated({"tracking.max_missed": 4}))
    meshes = [CAN.transform_mesh((0, -0.1, 0)), create_box(0.05, 0.08, 0.06).transform_mesh((0, 0.1, 0))]
    initial_ids, _ = track_meshes(pipeline, meshes)
    for _ in range(missed_count):
        _, scene = track_meshes(pipeline, meshes[:1])
        assert [item.id for item in scene.objects] == initial_ids[:1]
    final_ids, _ = track_meshes(pipeline, meshes)
    assert final_ids[0] == initial_ids[0]
    assert (final_ids[1] == initial_ids[1]) == is_id_kept


SWAPPED_PAIRS = {
    "can, cup": (CAN, CUP),
    "can, box": (CAN, create_box(0.07, 0.07, 0.1)),
    "low box, tall box": (create_box(0.06, 0.1, 0.08), create_box(0.06, 0.1, 0.12)),
    "mug, fruit": (create_object("mug"), create_object("fruit")),
}


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("pair_name", SWAPPED_PAIRS)
def test_process_gives_swapped_object_new_ids_and_new_fit(pair_name, direction):
    old_mesh, new_mesh = SWAPPED_PAIRS[pair_name][::direction]
    pipeline = Pipeline()
    old_ids, old_scene = track_meshes(pipeline, [old_mesh])
    new_ids, new_scene = track_meshes(pipeline, [new_mesh])
    _, untracked_scene = track_meshes(Pipeline(), [new_mesh])
    assert new_ids != old_ids
    assert set(np.intersect1d(new_scene.part_labels, old_scene.part_labels)) <= {-1}
    actual_points = new_scene.objects[0].completion.points
    expected_points = untracked_scene.objects[0].completion.points
    assert np.mean(KDTree(actual_points).query(expected_points)[0] < 0.003) > 0.95
    assert np.mean(KDTree(expected_points).query(actual_points)[0] < 0.003) > 0.95


def test_process_restarts_ids_when_stamp_decreases():
    pipeline = Pipeline()
    track_meshes(pipeline, [CUP], stamp=5.0)
    assert track_meshes(pipeline, [CAN], stamp=5.1)[0] == [2]
    assert track_meshes(pipeline, [CAN], stamp=0.0)[0] == [1]


def test_process_applies_changed_config_to_tracked_object_immediately():
    pipeline = Pipeline()
    old_ids, old_scene = track_meshes(pipeline, [CAN])
    pipeline.config = Config().updated({"model.level": 2, "model.parts": "round"})
    new_ids, new_scene = track_meshes(pipeline, [CAN])
    assert new_ids == old_ids
    assert len(new_scene.objects[0].decomposition.parts) == len(old_scene.objects[0].decomposition.parts) + 2


def test_process_restarts_ids_in_every_frame_without_tracking():
    pipeline = Pipeline(UNTRACKED_CONFIG)
    assert [track_meshes(pipeline, [mesh])[0] for mesh in (CUP, CAN)] == [[1], [1]]


@pytest.mark.parametrize("video", ["0000", "0050"])
def test_process_keeps_pixel_ids_in_real_video(data, video):
    pipeline = Pipeline()
    paths = sorted((data / "frames" / "ycbv").glob(f"{video}_*.npz"))
    label_pairs = [process_and_label(pipeline, load_frame(path)[0], False)[1:] for path in paths]
    assert measure_id_retention(label_pairs) > 0.97

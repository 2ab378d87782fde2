"""Objects, supports and containers in totes, on shelves and on steps."""

import numpy as np
import pytest
from simulated_frames import assert_objects_found, compute_iou, create_objects, create_slab, render_frame
from workcell_frames import render_workcell_frame

from bhg3d_ros import Pipeline, propose_grasps
from bhg3d_ros.sources.camera import orbit
from bhg3d_ros.sources.simulation.container_generators import ToteShape, create_tote
from bhg3d_ros.sources.simulation.mesh_primitives import create_ellipsoid, revolve_profile
from evaluation.segmentation_metrics import OBJECTS_ONLY_CONFIG, compute_overlap_f
from evaluation.workcells.metrics import count_false_objects, match_containers, match_supports
from evaluation.workcells.real_frames import load_real_frame, score_real_frame

KINDS = ("tote", "shelf", "steps")
TABLE = create_slab((-0.8, -0.8, -0.04), (0.8, 0.8, -0.008))


@pytest.mark.parametrize("is_pose_given", [False, True])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_process_finds_objects_supports_and_containers(kind, seed, is_pose_given):
    frame = render_workcell_frame(kind, seed=seed)
    scene = frame.process_points(Pipeline(), is_pose_given)
    assert compute_overlap_f(scene.object_labels, frame.labels) > 0.95
    assert count_false_objects(scene.object_labels, frame.labels) == 0
    for matches, max_size_error in (
        (match_supports(scene, frame), 0.02),
        (match_containers(scene, frame), 0.03),
    ):
        expected_count, false_count, errors = matches
        assert (len(errors), false_count) == (expected_count, 0)
        assert (errors < (0.02, max_size_error)).all()
    if kind != "steps":
        contents = sorted(object_id for container in scene.containers for object_id in container.object_ids)
        assert contents == sorted(item.id for item in scene.objects)


@pytest.mark.parametrize("kind", KINDS)
def test_process_gives_each_object_its_own_support(kind):
    frame = render_workcell_frame(kind)
    scene = frame.process_points(Pipeline(), True)
    for item in scene.objects:
        true_index = np.bincount(frame.labels[scene.object_labels == item.id]).argmax() - 1
        assert item.support.point[2] == pytest.approx(
            frame.objects[true_index].vertices[:, 2].min(), abs=0.003
        )
        assert item.support.measure_heights(item.completion.points).min() > -0.001
    counts = np.bincount([scene.get_support_index(item) for item in scene.objects])
    assert counts[0] == counts.max()


@pytest.mark.parametrize("is_pose_given", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_process_reports_empty_workcell_as_empty(kind, is_pose_given):
    for seed in range(3):
        frame = render_workcell_frame(kind, (), seed)
        scene = frame.process_points(Pipeline(), is_pose_given)
        assert not scene.objects
        assert scene.container_object_counts == (0,) * len(frame.furniture.containers)


def test_process_takes_tapered_ribbed_tote_as_obstacle():
    shape = ToteShape(taper=0.03, corner_radius=0.03, fillet_radius=0.01, lip_width=0.02, rib_depth=0.008)
    pose = orbit(0.7, 72, 25)
    points, true_labels = render_frame(
        create_objects("can", "fruit"), [create_tote((0.5, 0.4, 0.2), shape), TABLE], pose
    )
    scene = Pipeline().process(points, sensor_pose=pose)
    assert_objects_found(scene, true_labels)
    (container,) = scene.containers
    np.testing.assert_allclose(container.size, (0.53, 0.43, 0.2), atol=0.04)
    np.testing.assert_allclose(abs(container.pose[:3, :3]), np.eye(3), atol=0.05)
    assert np.sum(scene.obstacles[:, 2] > 0.18) > 200
    assert {grasp.object for grasp in propose_grasps(scene)} <= set(container.object_ids)


def test_process_finds_objects_and_tote_whose_floor_is_hidden():
    rng = np.random.default_rng(0)
    boxes = [
        create_slab((x, y, 0), (x + 0.115, y + 0.11, rng.uniform(0.04, 0.12)))
        for x in np.arange(4) * 0.12 - 0.2375
        for y in np.arange(3) * 0.115 - 0.17
    ]
    pose = orbit(0.7, 75, 20)
    points, true_labels = render_frame(boxes, [create_tote((0.48, 0.345, 0.18)), TABLE], pose)
    scene = Pipeline().process(points, sensor_pose=pose)
    assert compute_overlap_f(scene.object_labels, true_labels + 1) > 0.85
    (container,) = scene.containers
    assert len(container.object_ids) == len(scene.objects)
    np.testing.assert_allclose(container.size[:2], (0.48, 0.345), atol=0.02)


@pytest.mark.parametrize("kind", ["bowl", "mug", "cup", "plate"])
def test_process_takes_vessel_as_object_and_not_as_container(kind):
    points, true_labels = render_frame(create_objects(kind), pose=orbit(0.4, 70, 0))
    scene = Pipeline().process(points)
    assert_objects_found(scene, true_labels)
    assert (len(scene.supports), scene.containers) == (1, ())


def test_completion_stays_inside_tote_corner():
    box = create_slab((-0.25, -0.18, 0), (-0.22, -0.08, 0.1))
    pose = orbit(0.7, 62, 30)
    points, true_labels = render_frame([box], [create_tote((0.5, 0.36, 0.16)), TABLE], pose)
    scene = Pipeline().process(points, sensor_pose=pose)
    assert_objects_found(scene, true_labels)
    assert (scene.objects[0].completion.points[:, :2].min(axis=0) > (-0.252, -0.182)).all()


@pytest.mark.parametrize(
    ("size", "gap", "distance"),
    [(0.025, 0.01, 0.4), (0.04, 0.01, 0.6), (0.02, 0.054, 0.15), (0.08, 0.03, 1.2)],
)
def test_process_separates_cubes_at_any_scale(size, gap, distance):
    cubes = [create_slab((0, y, 0), (size, y + size, size)) for y in (-size - gap / 2, gap / 2)]
    points, true_labels = render_frame(cubes, pose=orbit(distance, 55, 10))
    assert_objects_found(Pipeline().process(points), true_labels, min_iou=0.75)


def test_process_finds_35_objects_that_fill_table():
    rng = np.random.default_rng(0)
    shapes = (
        lambda: revolve_profile([(0.028, 0), (0.028, rng.uniform(0.04, 0.1))]),
        lambda: create_slab((-0.03, -0.025, 0), (0.03, 0.025, rng.uniform(0.03, 0.08))),
        lambda: create_ellipsoid((0.03,) * 3).transform_mesh((0, 0, 0.03)),
    )
    positions = (np.argwhere(np.ones((5, 7))) - (2, 3)) * 0.085
    meshes = [shapes[index % 3]().transform_mesh((x, y, 0)) for index, (x, y) in enumerate(positions)]
    table = create_slab((-0.22, -0.3, -0.03), (0.22, 0.3, 0))
    points, true_labels = render_frame(meshes, [table], orbit(0.7, 60, 0))
    assert_objects_found(Pipeline(OBJECTS_ONLY_CONFIG).process(points), true_labels, min_iou=0.75)


@pytest.mark.parametrize("has_stand", [False, True])
@pytest.mark.parametrize("kind", ["can", "mug"])
def test_process_finds_object_on_stand_or_in_air(kind, has_stand):
    mesh = create_objects(kind)[0].transform_mesh((0, 0, 0.15))
    stand = revolve_profile([(0.015, 0), (0.015, 0.14), (0.085, 0.14), (0.085, 0.15)])
    points, true_labels = render_frame(
        [mesh], [TABLE, stand][: 1 + has_stand], orbit(0.55, 35, 0, (0, 0, 0.15))
    )
    labels = Pipeline().process(points).object_labels  # A stand this small may count as an object too.
    assert max(compute_iou(labels == label, true_labels == 0) for label in range(1, labels.max() + 1)) > 0.9


@pytest.mark.parametrize(
    "name",
    [
        "bin_walls_as_objects",
        "thin_objects_in_bin_missed",
        "spaced_cubes_merged",
        "spaced_cables_merged",
        "overhead_neighbours_merged",
        "table_removed_one_object",
        "level_camera_objects_lost",
        "voxel_filtered_room",
    ],
)
def test_process_finds_objects_in_inputs_that_once_failed(data, name):
    frame = load_real_frame(data / "failing" / f"{name}.npz")
    assert_objects_found(Pipeline().process(frame.points), frame.labels - 1, min_iou=0.72)


def test_process_keeps_handle_on_real_stereo_mug(data):
    (path,) = (data / "frames/gpd").glob("*.npz")
    arrays = np.load(path)
    labels = Pipeline().process(arrays["points"]).object_labels
    assert labels[arrays["handle_indices"]] == labels[arrays["object_indices"]] > 0
    assert (labels[arrays["structure_indices"]] == -1).all()


def test_process_finds_marked_objects_in_real_workcells(data):
    frames = [
        load_real_frame(path)
        for source in ("apc", "arc", "gqcnn", "kitchen", "zerograsp")
        for path in sorted((data / "frames" / source).glob("*.npz"))
    ]
    counts = [
        score_real_frame(frame, frame.predict_labels(Pipeline(OBJECTS_ONLY_CONFIG))) for frame in frames
    ]
    found_count, object_count, covered_count, mark_count = np.sum(counts, axis=0)
    assert found_count > 0.75 * object_count
    assert covered_count < 0.1 * mark_count

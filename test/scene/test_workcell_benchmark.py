"""The simulated workcells, their ground truth, and the scores of benchmarks.workcells."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from simulated_frames import transform_to_world
from workcell_frames import render_workcell_frame

from benchmarks.workcells import select_distinct_frames
from bhg3d_ros.sources.simulation.mesh_primitives import create_ray_caster
from evaluation.workcells.contact_sheets import draw_tile, write_contact_sheets
from evaluation.workcells.furniture import WORKCELL_KINDS, create_furniture
from evaluation.workcells.generation import generate_body, generate_frame
from evaluation.workcells.metrics import count_false_objects, match_containers, match_supports
from evaluation.workcells.real_frames import load_real_frame, score_real_frame


@pytest.fixture(scope="module")
def bodies():
    rng = np.random.default_rng(0)
    return [generate_body(kind, rng) for kind in ("mug", "can", "fruit", "marker")]


def create_translation(offset):
    pose = np.eye(4)
    pose[:3, 3] = offset
    return pose


@pytest.mark.parametrize("kind", WORKCELL_KINDS)
def test_generate_frame_settles_objects_in_their_regions(kind, bodies):
    frame = generate_frame(kind, bodies, 0)
    regions = [region for region in frame.furniture.regions for _ in range(region.object_count)]
    assert len(frame.objects) == (8 if kind in ("heap", "tote") else 6)
    assert len(np.unique(frame.labels)) >= len(frame.objects)
    heights = []
    for mesh, region in zip(frame.objects, regions, strict=True):
        vertices = mesh.vertices - region.centre
        heights.append(vertices[:, 2].min())
        assert kind == "heap" or np.all(abs(vertices[:, :2]) < region.size / 2 + 0.003)
    assert min(heights) > -0.003
    assert np.median(heights) < 0.002


def test_generate_frame_is_deterministic(bodies):
    first_frame, second_frame = (generate_frame("steps", bodies, 1) for _ in range(2))
    np.testing.assert_array_equal(first_frame.points, second_frame.points)


def test_generate_frame_without_bodies_is_empty():
    assert not generate_frame("tote", (), 0).labels.any()


def test_create_furniture_lists_valid_kinds_for_unknown_kind():
    with pytest.raises(ValueError, match="'drawer'; the kinds are heap, tote, shelf, steps"):
        create_furniture("drawer", np.random.default_rng(0))


@pytest.mark.parametrize(
    ("kind", "open_direction", "count"), [("tote", (0, 0, 1), 1), ("shelf", (1, 0, 0), 2)]
)
def test_true_containers_reach_the_walls(kind, open_direction, count):
    furniture = create_furniture(kind, np.random.default_rng(0))
    assert len(furniture.containers) == count
    for pose, size, _ in furniture.containers:
        assert size[0] > size[1]
        assert (pose[2, 2], np.linalg.det(pose)) == pytest.approx((1, 1))
        directions = np.vstack([pose[:3, :3].T, -pose[:3, :3].T])
        rays = np.hstack(np.broadcast_arrays(pose[:3, 3] + 1e-5, directions)).astype(np.float32)
        distances = create_ray_caster(furniture.meshes).cast_rays(rays)["t_hit"].numpy()
        expected_distances = np.where(directions @ open_direction > 0.5, np.inf, np.tile(size, 2) / 2)
        np.testing.assert_allclose(distances, expected_distances, atol=1e-4)


@pytest.mark.parametrize(("kind", "object_count"), [("tote", 3), ("shelf", 4), ("steps", 4)])
def test_render_workcell_frame_labels_objects_above_true_supports(kind, object_count):
    frame = render_workcell_frame(kind)
    assert np.unique(frame.labels).tolist() == list(range(object_count + 1))
    for label, mesh in enumerate(frame.objects, 1):
        centre = np.median(transform_to_world(frame.points[frame.labels == label], frame.sensor_pose), axis=0)
        assert np.all((mesh.vertices.min(axis=0) < centre) & (centre < mesh.vertices.max(axis=0) + 0.002))
        (support,) = [
            support
            for support in frame.furniture.supports
            if abs(support.measure_heights(mesh.vertices).min()) < 1e-6
        ]
        assert support.measure_insets(mesh.vertices).min() > 0
        assert len(support.outline) == 4


def test_count_false_objects_counts_those_mostly_on_structure():
    assert count_false_objects(np.array([1, 1, 1, 4, 4, 4, -1]), np.array([0, 0, 1, 0, 2, 3, 0])) == 1
    assert count_false_objects(np.full(3, -1), np.zeros(3, int)) == 0


def test_match_supports_measures_errors_in_the_sensor_frame():
    frame = render_workcell_frame("steps")
    table, platform = frame.furniture.supports
    to_sensor = np.linalg.inv(frame.sensor_pose)
    supports = [
        platform.transform(to_sensor @ create_translation((0.03, 0, 0.004))),
        table.transform(to_sensor @ create_translation((0, 0, -0.03))),
    ]
    matches = match_supports(SimpleNamespace(supports=supports, sensor_pose=np.eye(4)), frame)
    assert (matches.expected_count, matches.unmatched_count) == (2, 1)
    np.testing.assert_allclose(matches.errors, [(0.004, 0.03)])


def test_match_supports_does_not_expect_the_hidden_top_of_a_shelf():
    frame = render_workcell_frame("shelf")
    scene = SimpleNamespace(supports=frame.furniture.supports[-1:], sensor_pose=frame.sensor_pose)
    matches = match_supports(scene, frame)
    assert (matches.unmatched_count, len(matches.errors)) == (0, 0)


def test_match_containers_matches_each_bay_once():
    frame = render_workcell_frame("shelf")
    bay = frame.furniture.containers[1]
    containers = [
        bay._replace(pose=create_translation((0, 0, 0.05)) @ bay.pose),
        bay._replace(pose=create_translation((0.003, 0.004, 0)) @ bay.pose, size=bay.size - (0, 0.02, 0.01)),
    ]
    matches = match_containers(SimpleNamespace(containers=containers, sensor_pose=frame.sensor_pose), frame)
    assert (matches.expected_count, matches.unmatched_count) == (2, 1)
    np.testing.assert_allclose(matches.errors, [(0.005, 0.02)])


def save_real_frame(path, **arrays):
    path.parent.mkdir(exist_ok=True)
    np.savez(path, depth=np.ones((2, 6)), K=np.eye(3), **arrays)
    return load_real_frame(path)


def test_score_real_frame_requires_an_id_that_no_other_mark_shares(tmp_path):
    object_pixels = [(column, 0) for column in range(5)]
    frame = save_real_frame(
        tmp_path / "a.npz", object_pixels=object_pixels, structure_pixels=[(0, 1), (1, 1)]
    )
    labels = np.array([(1, 2, 2, 3, -1, 5), (3, -1, 1, 1, 1, 1)])
    assert score_real_frame(frame, labels) == (1, 5, 1, 2)


def test_score_real_frame_requires_overlap_above_half_with_a_label(tmp_path):
    frame = save_real_frame(tmp_path / "a.npz", label=[(1, 1, 1, 4, 4, 0), (0, 0, 0, 0, 0, 0)])
    labels = np.array([(2, 2, -1, 1, 1, 1), (1, -1, -1, -1, -1, -1)])
    assert score_real_frame(frame, labels) == (1, 2, 0, 0)
    assert score_real_frame(frame, np.full((2, 6), -1)) == (0, 2, 0, 0)


@pytest.mark.parametrize(("source", "expected_up"), [("apc", (0, 0, 1)), ("kitchen", None)])
def test_load_real_frame_gives_up_only_for_a_world_with_z_up(tmp_path, source, expected_up):
    assert save_real_frame(tmp_path / source / "a.npz", sensor_pose=np.eye(4)).up == expected_up


def test_select_distinct_frames_keeps_three_of_a_long_sequence():
    sequence = [Path(f"video/00_{index:02d}.npz") for index in range(11)]
    others = [Path(f"scenes/test{index}.npz") for index in range(11)]
    assert select_distinct_frames(others + sequence) == others + sequence[::5]


@pytest.mark.parametrize("is_ordered", [True, False])
def test_contact_sheet_colours_only_objects(tmp_path, is_ordered):
    frame = render_workcell_frame("tote")
    selection = ... if is_ordered else np.isfinite(frame.points[..., 2])
    write_contact_sheets(tmp_path, "tote", [draw_tile("", frame.points[selection], frame.labels[selection])])
    with Image.open(tmp_path / "tote_00.png") as sheet:
        coloured_count = np.sum(np.ptp(np.asarray(sheet), axis=2) > 20)
    assert coloured_count == pytest.approx(np.sum(frame.labels > 0) * (640 / 848) ** 2, rel=0.2)

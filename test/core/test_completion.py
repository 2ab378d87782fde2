"""The generated surface: where it must be, where it must not be, and the calibration of its probability."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.completion import generate_simulated_cases, load_real_cases, score_cases, simulate_case
from bhg3d_ros import Config, Pipeline, decompose
from bhg3d_ros.core.completion.mutual_exclusion import separate_shapes
from bhg3d_ros.core.completion.surface_completion import complete_surface
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import OBJECT_KINDS, make_object
from bhg3d_ros.sources.simulation.mesh_primitives import (
    concatenate_meshes,
    create_box_mesh,
    create_ellipsoid,
    revolve_profile,
)
from evaluation.completion_metrics import measure_calibration, measure_mesh_distances, score_hidden_surface

CAMERA_POSE = orbit(0.5, 40, 0, (0, 0, 0.04))
CAN = revolve_profile([(0.035, 0.0), (0.035, 0.11)])


class ScoreSummary(NamedTuple):
    f_score: float
    impossible_fraction: float
    calibration_error: float
    brier_skill: float


def render_meshes(meshes):
    return render(meshes, CAMERA_POSE, np.random.default_rng(0))


def find_objects(meshes, config=None):
    """Return the objects that the pipeline finds in a rendering of `meshes`, in the support's frame."""
    return Pipeline(config).process(render_meshes(meshes).points, sensor_pose=CAMERA_POSE).objects


def measure_coverage(points, completion):
    """Return the fraction of `points` (N, 3) that are within 5 mm of a point of `completion`."""
    return np.mean(KDTree(completion.points).query(points)[0] < 0.005)


def summarise_scores(results):
    """Return the `ScoreSummary` of `results`, one method's `CompletionScores`."""
    calibration_error, brier_skill = measure_calibration(
        np.concatenate(results.probabilities), np.concatenate(results.correct_masks)
    )
    return ScoreSummary(
        f_score=np.vstack(list(results.scores.values()))[:, 0].mean(),
        impossible_fraction=np.concatenate(results.impossible_masks).mean(),
        calibration_error=calibration_error,
        brier_skill=brier_skill,
    )


def test_completion_is_accurate_and_calibrated_on_generated_objects():
    rng = np.random.default_rng(0)
    cases = [simulate_case(kind, make_object(kind, rng), rng) for kind in OBJECT_KINDS]
    summary = summarise_scores(score_cases(cases, {}, (False,))["ours, unordered"])
    assert summary.f_score > 0.82
    assert summary.impossible_fraction < 0.002
    assert summary.calibration_error < 0.08
    assert summary.brier_skill > 0.1


def test_completion_meets_minimum_scores_on_scans_and_real_frames(data):
    scan_summary = summarise_scores(score_cases(generate_simulated_cases(data, 1), {}, (True,))["ours"])
    assert scan_summary.f_score > 0.78
    real_summary = summarise_scores(score_cases(load_real_cases(data, 20), {}, (True,))["ours"])
    assert real_summary.f_score > 0.62
    assert real_summary.impossible_fraction < 0.005


@pytest.mark.parametrize(
    "mesh",
    [
        CAN,
        create_ellipsoid((0.035,) * 3).transform_mesh((0, 0, 0.035)),
        create_box_mesh((0.06, 0.1, 0.08)).transform_mesh((0, 0, 0.04), (0, 0, 0.6)),
    ],
    ids=["can", "ball", "box"],
)
def test_completion_covers_back_and_underside_with_outward_normals(mesh):
    (scene_object,) = find_objects([mesh])
    completion = scene_object.completion
    true_points, true_normals, _ = sample_mesh_uniformly(*mesh, np.random.default_rng(0), 5000)
    is_hidden = np.einsum("ij,ij->i", true_normals, CAMERA_POSE[:3, 3] - true_points) < -0.15
    nearest_indices = KDTree(true_points).query(completion.points)[1]
    neighbour_distances = KDTree(completion.points).query(completion.points, 2)[0][:, 1]
    assert measure_coverage(true_points[is_hidden], completion) > 0.95
    assert np.mean(measure_mesh_distances(mesh, completion.points) < 0.005) > 0.95
    assert np.median(np.einsum("ij,ij->i", completion.normals, true_normals[nearest_indices])) > 0.97
    assert np.percentile(neighbour_distances, 99) <= 0.003
    assert completion.points[:, 2].min() > -0.001
    assert set(completion.part) == {part.id for part in scene_object.decomposition.parts}


def test_completion_fills_sensor_hole():
    hole = np.s_[228:250, 414:434]
    rendering = render_meshes([CAN])
    assert (rendering.objects[hole] == 0).all()
    points = rendering.points.copy()
    points[hole] = 0.0
    (can,) = Pipeline().process(points, sensor_pose=CAMERA_POSE).objects
    removed_points = rendering.points[hole].reshape(-1, 3) @ CAMERA_POSE[:3, :3].T + CAMERA_POSE[:3, 3]
    assert measure_coverage(removed_points, can.completion) > 0.95


def test_completion_fills_occluded_surface_down_to_support():
    occluder = create_box_mesh((0.02, 0.14, 0.08)).transform_mesh((0.08, 0, 0.04))
    objects = find_objects([CAN, occluder])
    can = min(objects, key=lambda scene_object: scene_object.decomposition.points[:, 0].mean())
    occluded_points = [
        (0.035 * np.cos(angle), 0.035 * np.sin(angle), z) for angle in (-0.6, 0, 0.6) for z in (0.005, 0.015)
    ]
    assert KDTree(can.decomposition.points).query(occluded_points)[0].min() > 0.01
    assert measure_coverage(occluded_points, can.completion) == 1.0


@pytest.mark.parametrize("seed", range(4))
def test_completion_leaves_mug_opening_and_cavity_empty(seed):
    mug = make_object("mug", np.random.default_rng(seed))
    (scene_object,) = find_objects([mug])
    points = scene_object.completion.points - (*mug.axis[0, :2], 0)
    is_in_cavity = (np.hypot(*points[:, :2].T) < 0.55 * mug.radius) & (points[:, 2] > 0.025)
    assert len(points) > 1000
    assert not is_in_cavity.any()


def test_completion_has_no_points_inside_another_part():
    ball = create_ellipsoid((0.04,) * 3).transform_mesh((0, 0, 0.13))
    post = revolve_profile([(0.012, 0.0), (0.012, 0.12)])
    (scene_object,) = find_objects([concatenate_meshes([ball, post])])
    probable_points = scene_object.completion.points[scene_object.completion.probability > 0.5]
    assert len(scene_object.decomposition.parts) >= 2
    assert np.linalg.norm(probable_points - (0, 0, 0.13), axis=1).min() > 0.033


def test_completion_has_low_probability_for_poor_fit():
    single_part_config = Config().updated({"model.level": -200})
    (teddy,) = find_objects([make_object("teddy", np.random.default_rng(1))], single_part_config)
    (can,) = find_objects([CAN], single_part_config)
    assert teddy.completion.probability.mean() < 0.65
    assert can.completion.probability.mean() > 0.85


def test_completion_reaches_support_below_can_seen_from_above():
    camera_pose = orbit(0.55, 89.9, 0, (0, 0, 0.05))
    points = render([CAN], camera_pose, np.random.default_rng(0)).points
    (can,) = Pipeline().process(points, sensor_pose=camera_pose).objects
    true_points, _, _ = sample_mesh_uniformly(*CAN, np.random.default_rng(0), 2000)
    assert measure_coverage(true_points[true_points[:, 2] < 0.1], can.completion) > 0.9


def test_completion_of_object_on_another_stays_out_of_it():
    base = create_box_mesh((0.14, 0.16, 0.06)).transform_mesh((0, 0, 0.03))
    objects = find_objects([base, revolve_profile([(0.03, 0.06), (0.03, 0.13)])])
    can = max(objects, key=lambda scene_object: scene_object.points[:, 2].max())
    assert len(objects) == 2
    heights = can.completion.points[:, 2]
    assert not ((heights > 0.007) & (heights < 0.053)).any()
    assert np.mean(heights < 0.053) < 0.05  # A patch can stay where the base meets the support.


def test_completions_of_touching_objects_do_not_enter_each_other():
    boxes = [
        create_box_mesh((0.06, 0.15, 0.14)).transform_mesh((-0.035, 0, 0.07)),
        CAN.transform_mesh((0.031, 0, 0)),
    ]
    box, can = sorted(find_objects(boxes), key=lambda scene_object: scene_object.points[:, 0].mean())
    can_depths = np.minimum(
        0.035 - np.hypot(*(box.completion.points[:, :2] - (0.031, 0)).T), 0.11 - box.completion.points[:, 2]
    )
    assert can_depths.max() < 0.006
    assert can.completion.points[:, 0].min() > -0.012


def test_separate_shapes_removes_points_inside_another_object():
    (can,) = find_objects([CAN])
    shape = complete_surface(can.build_completion_input(), 0.003, 0.005, Config())
    shift = np.array([0.02, 0.0, 0.02])
    shifted_shape = shape._replace(
        completion=replace(shape.completion, points=shape.completion.points + shift),
        grid=shape.grid._replace(origin=tuple(shape.grid.origin + shift)),
    )
    before, after = (
        (np.hypot(*item.points[:, :2].T) < 0.028) & (item.points[:, 2] < 0.1)
        for item in (shifted_shape.completion, separate_shapes([shape, shifted_shape])[1])
    )
    assert before.sum() > 200
    assert not after.any()
    assert (~after).sum() > 0.8 * (~before).sum()


def test_complete_of_view_is_equivariant_to_unit_and_pose():
    rendering = render_meshes([CAN])
    points = rendering.points[rendering.objects == 0].astype(float)
    completion = decompose(points, viewpoint=(0, 0, 0)).complete()
    moved_completion = decompose(1000 * points + 50, viewpoint=(50, 50, 50)).complete()
    assert len(completion.points) > 1000
    assert measure_coverage((moved_completion.points - 50) / 1000, completion) > 0.98


def test_score_hidden_surface_is_one_for_true_surface_and_low_for_shifted_one():
    case = simulate_case("can", CAN, np.random.default_rng(0))
    truth = case.truths["can"]
    points = sample_mesh_uniformly(*truth.mesh, np.random.default_rng(1), 8000)[0]
    assert score_hidden_surface(points, truth, case.cloud)[:2] == (1.0, 1.0)
    assert max(score_hidden_surface(np.add(points, (0, 0, 0.03)), truth, case.cloud)[:2]) < 0.45

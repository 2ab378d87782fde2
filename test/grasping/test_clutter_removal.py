"""Grasps in physics, with Franka's hand and generated objects."""

from contextlib import closing

import numpy as np
import pytest

from bhg3d_ros.grasping.scoring.features import FEATURE_NAMES
from bhg3d_ros.grasping.scoring.score_model import load_score_model, score_grasps
from bhg3d_ros.sources.simulation.container_generators import create_cuboid
from evaluation.clutter_removal.object_sets import fit_bodies_to_hand, load_object_set
from evaluation.clutter_removal.rounds import measure_calibration_error, run_round, summarise_rounds
from evaluation.clutter_removal.scenes import ClutterScene, generate_scene
from evaluation.clutter_removal.trials import LIFTED, GraspSimulation
from evaluation.workcells.furniture import create_furniture
from evaluation.workcells.generation import generate_body
from evaluation.workcells.physics import PosedBody
from evaluation.workcells.scans import RigidBody
from training import grasps as grasp_training
from training.grasping.trials import run_trials


@pytest.fixture(scope="module")
def bodies():
    rng = np.random.default_rng(15)
    return fit_bodies_to_hand(
        [generate_body(kind, rng) for kind in ("can", "box", "fruit", "bottle", "hammer")]
    )


def create_block(y, height, mass=0.1):
    """Return a block that is 4 cm square, and stands on the table at `y`."""
    mesh = create_cuboid((-0.02, -0.02, -height / 2), (0.02, 0.02, height / 2))
    pose = np.eye(4)
    pose[:3, 3] = (0, y, height / 2 + 0.002)
    return PosedBody(RigidBody(mesh, [mesh.vertices], mass), pose)


@pytest.mark.parametrize(
    ("blocks", "grasp_height", "width", "expected_outcome"),
    [
        ([create_block(0, 0.06)], 0.04, 0.045, LIFTED),
        ([create_block(0, 0.06, mass=10)], 0.04, 0.045, "dropped"),
        ([create_block(0, 0.06)], 0.09, 0.045, "closed on nothing"),
        ([create_block(0, 0.06)], 0.04, 0.01, "finger hit an object"),
        ([create_block(0, 0.06), create_block(0.11, 0.14)], 0.04, 0.045, "palm hit an object"),
        ([], 0.005, 0.045, "finger hit structure"),
    ],
)
def test_execute_grasp_reports_expected_outcome(blocks, grasp_height, width, expected_outcome):
    scene = ClutterScene("heap", create_furniture("heap", np.random.default_rng(0)), blocks, None)
    pose = np.array([(0, 0, 1, 0), (0, 1, 0, 0), (-1, 0, 0, grasp_height), (0, 0, 0, 1)], float)
    with closing(GraspSimulation(scene)) as simulation:
        trial = simulation.execute_grasp(pose, width)
    assert trial.outcome == expected_outcome
    assert trial.has_touched_structure == ("structure" in expected_outcome)


def test_round_clears_pile_of_generated_objects(bodies):
    summary = summarise_rounds([run_round("pile", bodies, seed=0)])
    assert summary.cleared_fraction == 1
    assert summary.attempt_count <= 6
    assert summary.structure_contact_rate == 0


def test_measure_calibration_error_weights_bins_by_count():
    scores = np.array([0.95, 0.95, 0.95, 0.25])
    error = measure_calibration_error(scores, np.array([True, True, True, False]))
    assert error == pytest.approx((3 * 0.05 + 0.25) / 4)


def test_training_fits_outcomes_of_trials(bodies):
    rng = np.random.default_rng(0)
    scene = generate_scene("pile", bodies, rng)
    views = run_trials(scene._replace(objects=scene.objects[:1]), load_score_model(), rng)
    samples = grasp_training.create_samples(views)
    assert samples.features.shape == (len(samples.targets), len(FEATURE_NAMES))
    is_lifted = samples.targets[:, 0]
    assert 0 < np.isfinite(is_lifted).sum() < len(is_lifted)
    model = grasp_training.fit_score_model([samples] * 60)
    is_antipodal = samples.targets[:, 2] == 1
    assert np.mean((model.network(samples.features)[:, 2] > 0) == is_antipodal) > 0.9
    assert score_grasps(samples.features, model)[is_antipodal].mean() > 0.5


def test_held_out_objects_are_apart_from_training_objects(data):
    meshes = [
        {body.mesh.vertices.tobytes() for body in load_object_set(data, "packed", is_held_out)}
        for is_held_out in (True, False)
    ]
    assert (len(meshes[0]), len(meshes[0] | meshes[1])) == (16, 106)

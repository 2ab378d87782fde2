"""Fits and completions stay on the object's side of the walls around it."""

import pickle

import numpy as np
import pytest
from simulated_frames import create_slab

from bhg3d_ros.core.geometry.plane import create_plane
from bhg3d_ros.core.geometry.surface_lattice import build_lattice, plan_rings
from bhg3d_ros.scene.tracking.tracker import Tracker
from bhg3d_ros.sources.camera import orbit
from bhg3d_ros.sources.simulation.mesh_primitives import create_ellipsoid, revolve_profile
from evaluation.wall_cases import (
    create_rectangle,
    fit_wall_case,
    generate_wall_cases,
    render_wall_case,
    score_wall_case,
)


def complete_points(decomposition):
    return decomposition.complete(0.003, 0.005).points


def sample_solids(decomposition):
    """Return (N, 3) points on the fitted solids."""
    solids = [part.solid for part in decomposition.parts]
    return np.vstack([build_lattice(solid, *plan_rings(solid, 0.005))[0] for solid in solids])


@pytest.fixture(scope="module")
def flat_case():
    """A flat bottle with a round front, whose back touches the wall x = 0."""
    vertices, faces = revolve_profile([(0.05, 0.0), (0.05, 0.14)]).transform_mesh((-0.015, 0.25, 0))
    vertices[:, 0] = np.maximum(vertices[:, 0], 0)
    vertices[:, 1] = 0.25 + np.clip(vertices[:, 1] - 0.25, -0.047, 0.047)
    return render_wall_case((vertices, faces), orbit(0.6, 15, 0, (0, 0.25, 0.12)), np.random.default_rng(0))


def test_walls_keep_solid_and_completion_of_flat_object_in_front(flat_case):
    wall = flat_case.walls[0]
    unconstrained = fit_wall_case(flat_case, ())
    constrained = fit_wall_case(flat_case, flat_case.walls)
    assert wall.measure_heights(sample_solids(unconstrained)).min() < -0.015
    assert wall.measure_heights(sample_solids(constrained)).min() > -0.006
    assert wall.measure_heights(complete_points(constrained)).min() > -0.001
    assert score_wall_case(flat_case, constrained)[0] > score_wall_case(flat_case, unconstrained)[0] + 0.2
    restored = pickle.loads(pickle.dumps(fit_wall_case(flat_case, flat_case.walls)))
    np.testing.assert_array_equal(complete_points(restored), complete_points(constrained))


def test_no_generated_point_is_behind_either_wall_of_corner():
    cases = generate_wall_cases(("box", "can", "fruit"), 2, is_in_corner=True)
    scores = np.array([score_wall_case(case, fit_wall_case(case, case.walls)) for case in cases])
    assert scores[:, 1].max() == 0
    assert scores[:, 0].mean() > 0.9


def test_completion_overhangs_rim_of_low_wall():
    ball = create_ellipsoid((0.05,) * 3).transform_mesh((0.032, 0.25, 0.05))
    case = render_wall_case(ball, orbit(0.5, 30, 0, (0, 0.25, 0.05)), np.random.default_rng(0), 0.01)
    decomposition = fit_wall_case(case, case.walls)
    f_score, behind_fraction = score_wall_case(case, decomposition)
    assert case.walls[0].measure_heights(complete_points(decomposition)).min() < -0.015
    assert f_score > 0.9 and behind_fraction == 0


def test_walls_that_are_distant_or_contradict_observed_points_change_nothing():
    pose = orbit(0.5, 40, 20, (0.2, 0.2, 0))
    case = render_wall_case(create_slab((0.15, 0.15, 0), (0.25, 0.21, 0.08)), pose, np.random.default_rng(0))
    through_object = create_plane((0, 1, 0), (0, 0.17, 0))
    beside_object = create_rectangle((0.18, 0.3, 0), (0.18, 0.5, 0.2), (1, 0, 0))
    walls = (*(wall.transform(np.linalg.inv(pose)) for wall in (through_object, beside_object)), *case.walls)
    expected_points = complete_points(fit_wall_case(case, ()))
    np.testing.assert_allclose(complete_points(fit_wall_case(case, walls)), expected_points, atol=1e-9)


def test_tracked_object_follows_walls_that_appear_and_disappear(flat_case):
    tracker = Tracker()
    wall = flat_case.walls[0]
    first = fit_wall_case(flat_case, (), tracker)
    constrained = fit_wall_case(flat_case, flat_case.walls, tracker)
    released = fit_wall_case(flat_case, (), tracker)
    assert first.parts[0].id == constrained.parts[0].id == released.parts[0].id
    assert wall.measure_heights(sample_solids(constrained)).min() > -0.006
    assert wall.measure_heights(complete_points(constrained)).min() > -0.001
    assert wall.measure_heights(complete_points(first)).min() < -0.015
    assert wall.measure_heights(complete_points(released)).min() < -0.001

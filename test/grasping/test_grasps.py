"""Grasps of simulated objects, evaluated on their true meshes."""

import numpy as np
import pytest
from grasp_sweeps import count_swept_points
from simulated_frames import CAMERA_POSE, create_slab, render_frame

from bhg3d_ros import Gripper, Pipeline, propose_grasps
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import create_ellipsoid
from evaluation.grasp_metrics import HOLDS, evaluate_grasp, sample_dense_surface
from evaluation.recorded_frames import load_frame

SUPPORT = create_slab((-0.6, -0.6, -0.02), (0.6, 0.6, 0))
BLOCK = create_slab((-0.025, -0.02, 0), (0.025, 0.02, 0.06))


def process_meshes(objects, furniture=None):
    """Return the `Scene` of one rendered frame, in the support's frame."""
    return Pipeline().process(render_frame(objects, furniture)[0], sensor_pose=CAMERA_POSE)


def create_top_down_pose(height):
    """Return a grasp pose that approaches along -z to (0, 0, `height`), and closes along y."""
    return np.array([(0, 0, 1, 0), (0, 1, 0, 0), (-1, 0, 0, height), (0, 0, 0, 1)], float)


def evaluate_on_mesh(grasp, mesh):
    """Return the outcome of `grasp` on the true surface of `mesh`."""
    return evaluate_grasp(grasp.pose, grasp.width, *sample_dense_surface(*mesh[:2]))


@pytest.mark.parametrize(
    ("height", "width", "expected_outcome"),
    [
        (0.04, 0.04, HOLDS),
        (0.04, 0.02, "touches the object"),
        (0.015, 0.04, "touches the object"),
        (0.005, 0.04, "touches the table"),
        (0.067, 0.04, "too little in the jaws"),
        (0.04, 0.07, "wrong width"),
    ],
)
def test_evaluate_grasp_reports_expected_outcome_on_block(height, width, expected_outcome):
    assert (
        evaluate_grasp(create_top_down_pose(height), width, *sample_dense_surface(*BLOCK)) == expected_outcome
    )


@pytest.mark.parametrize(("height", "expected_outcome"), [(0.035, HOLDS), (0.058, "slips")])
def test_evaluate_grasp_reports_slip_only_near_sphere_top(height, expected_outcome):
    sphere = create_ellipsoid((0.03,) * 3).transform_mesh((0, 0, 0.03))
    surface = sample_dense_surface(*sphere)
    assert evaluate_grasp(create_top_down_pose(height), 0.06, *surface) == expected_outcome


@pytest.mark.parametrize("kind", ["can", "banana", "hammer", "marker", "fruit"])
def test_propose_grasps_returns_sorted_valid_grasps_and_first_holds(kind):
    model = make_object(kind, np.random.default_rng(1))
    grasps = propose_grasps(process_meshes([model]))
    assert evaluate_on_mesh(grasps[0], model) == HOLDS
    assert [grasp.score for grasp in grasps] == sorted((grasp.score for grasp in grasps), reverse=True)
    for grasp in grasps:
        assert 0 < grasp.width <= 0.085 and 0 < grasp.score <= 1
        np.testing.assert_allclose(grasp.pose[:3, :3].T @ grasp.pose[:3, :3], np.eye(3), atol=1e-6)
        assert np.linalg.det(grasp.pose) > 0


def test_propose_grasps_holds_mug_by_requested_handle():
    mug = make_object("mug", np.random.default_rng(0)).transform_mesh(rotation_vector=(0, 0, np.pi / 2))
    outcomes = []
    for seed in range(5):
        rendering = render([mug], CAMERA_POSE, np.random.default_rng(seed))
        scene = Pipeline().process(rendering.points, sensor_pose=CAMERA_POSE)
        handle_mask = (
            (rendering.objects == 0) & (mug.face_parts[rendering.faces] == 1) & (scene.part_labels > 0)
        )
        handle_id = np.bincount(scene.part_labels[handle_mask]).argmax()
        grasps = propose_grasps(scene, parts=[handle_id])
        assert {grasp.part for grasp in grasps} == {handle_id}
        outcomes.append(evaluate_on_mesh(grasps[0], mug))
        assert np.linalg.norm(grasps[0].pose[:2, 3] - mug.axis[0, :2]) > mug.radius + 0.005
    assert outcomes.count(HOLDS) >= 4


def test_propose_grasps_closes_over_bowl_rim():
    bowl = make_object("bowl", np.random.default_rng(0))
    grasp = propose_grasps(process_meshes([bowl]))[0]
    assert grasp.width < 0.03 and grasp.pose[2, 3] > bowl.vertices[:, 2].max() - 0.025
    assert count_swept_points(grasp, sample_dense_surface(*bowl[:2])[0]) == 0


def test_propose_grasps_avoids_bin_wall():
    block = create_slab((-0.018, -0.03, 0), (0.018, 0.03, 0.06))
    wall = create_slab((-0.04, -0.4, 0), (-0.03, 0.4, 0.2))
    points = sample_dense_surface(*wall, spacing=0.002)[0]
    assert any(count_swept_points(grasp, points) for grasp in propose_grasps(process_meshes([block])))
    grasps = propose_grasps(process_meshes([block], [SUPPORT, wall]))
    assert evaluate_on_mesh(grasps[0], block) == HOLDS
    assert not any(count_swept_points(grasp, points) for grasp in grasps)


def test_propose_grasps_avoids_neighbouring_objects():
    scene = process_meshes([BLOCK, create_ellipsoid((0.03,) * 3).transform_mesh((0, 0.062, 0.03))])
    grasps = propose_grasps(scene)
    assert len({grasp.object for grasp in grasps}) == 2
    for scene_object in scene.objects:
        completion = scene_object.completion
        probable_points = completion.points[completion.probability >= 0.5]
        solid_points = np.vstack((scene_object.decomposition.points, probable_points))
        assert not any(count_swept_points(grasp, solid_points) for grasp in grasps)


@pytest.mark.parametrize(
    "mesh",
    [
        create_slab((-0.06, -0.06, 0), (0.06, 0.06, 0.12)),
        create_ellipsoid((0.06,) * 3).transform_mesh((0, 0, 0.06)),
    ],
)
def test_propose_grasps_needs_wider_gripper_for_wide_object(mesh):
    scene = process_meshes([mesh])
    assert propose_grasps(scene) == []
    assert 0.11 < propose_grasps(scene, Gripper(opening=0.16, finger_length=0.09))[0].width < 0.14


def test_propose_grasps_approaches_from_camera_side_without_support():
    scene = process_meshes([create_ellipsoid((0.03,) * 3)], [])
    assert scene.support is None
    assert propose_grasps(scene)[0].pose[:3, 0] @ CAMERA_POSE[:3, 2] > 0.4


def test_propose_grasps_returns_nothing_for_empty_scene():
    assert propose_grasps(process_meshes([], [SUPPORT])) == []


def test_propose_grasps_accepts_part_list_and_rejects_unknown_id():
    scene = process_meshes([BLOCK])
    assert propose_grasps(scene, parts=[]) == []
    assert propose_grasps(scene, parts=scene.objects[0].decomposition.parts)
    with pytest.raises(ValueError, match="no part 999"):
        propose_grasps(scene, parts=[999])


@pytest.mark.parametrize(
    ("mesh", "camera_pose"),
    [
        (make_object("can", np.random.default_rng(2)), orbit(0.5, 89.9, 0)),
        (create_ellipsoid((0.03,) * 3).transform_mesh((0, 0, 0.03)), orbit(0.2, 45, 0, (0, 0, 0.03))),
    ],
    ids=["can from above", "ball at 20 cm"],
)
def test_first_grasp_holds_in_extreme_view(mesh, camera_pose):
    scene = Pipeline().process(render_frame([mesh], pose=camera_pose)[0], sensor_pose=camera_pose)
    assert evaluate_on_mesh(propose_grasps(scene)[0], mesh) == HOLDS


def test_propose_grasps_has_grasp_for_handle_of_real_mug(data):
    scene = Pipeline().process(load_frame(data / "frames" / "graspnet6dof" / "blue_mug.npz")[0])
    (mug,) = scene.objects
    handle = min(mug.decomposition.parts, key=lambda part: part.radii.max())
    grasp = propose_grasps(scene, parts=[handle])[0]
    assert np.linalg.norm(handle.axis - grasp.pose[:3, 3], axis=1).min() < 0.03
    assert grasp.score > 0.8

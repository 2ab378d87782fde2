"""The generated objects and the simulated camera."""

from itertools import islice

import numpy as np
import pytest

from bhg3d_ros.sources.camera import FOCAL_LENGTH, create_look_at_pose, orbit, render
from bhg3d_ros.sources.household import OBJECT_KINDS, make_object
from bhg3d_ros.sources.simulated import SimulatedSource
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh, create_ellipsoid, create_ray_caster


def compute_face_normals(mesh):
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    return np.cross(b - a, c - a)


def compute_face_centres(model, part_name):
    faces = model.faces[model.face_parts == model.part_names.index(part_name)]
    return model.vertices[faces].mean(axis=1)


@pytest.mark.parametrize("kind", OBJECT_KINDS)
def test_make_object_rests_on_support_with_outward_faces(kind):
    rng = np.random.default_rng(0)
    for _ in range(3):
        model = make_object(kind, rng)
        assert model.vertices[:, 2].min() == pytest.approx(0, abs=1e-9)
        assert 0.03 < np.ptp(model.vertices, axis=0).max() < 0.5
        assert set(model.face_parts) == set(range(len(model.part_names)))
        pose = orbit(0.5, rng.uniform(-80, 80), rng.uniform(0, 360))
        points, objects, faces = render([model], pose, rng, table=False)
        rays = points[objects == 0] @ pose[:3, :3].T
        normals = compute_face_normals(model)[faces[objects == 0]]
        assert np.mean(np.sum(normals * rays, axis=1) < 0) > 0.998


def test_make_object_reports_axis_and_radius_of_can():
    rng = np.random.default_rng(1)
    for _ in range(8):
        can = make_object("can", rng).transform_mesh((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
        axis_direction = can.axis[1] - can.axis[0]
        axis_direction /= np.linalg.norm(axis_direction)
        rib_lengths = np.linalg.norm(np.cross(can.vertices - can.axis[0], axis_direction), axis=1)
        assert rib_lengths.max() == pytest.approx(can.radius, abs=0.002)


def test_make_object_removes_handle_faces_inside_mug():
    rng = np.random.default_rng(2)
    for _ in range(8):
        mug = make_object("mug", rng)
        body_centres = compute_face_centres(mug, "body")
        handle_centres = compute_face_centres(mug, "handle")[::10]
        has_same_height = np.abs(handle_centres[:, 2:] - body_centres[:, 2]) < 0.002
        body_radii = np.linalg.norm((body_centres - mug.axis[0])[:, :2], axis=1)
        handle_radii = np.linalg.norm((handle_centres - mug.axis[0])[:, :2], axis=1)
        assert np.all(handle_radii > (has_same_height * body_radii).max(axis=1) - 0.0025)


def test_render_adds_d435_disparity_noise():
    wall = create_box_mesh((3.0, 3.0, 0.1)).transform_mesh((0, 0, 1.05))
    depth = render([wall], np.eye(4), np.random.default_rng(0), table=False).points[..., 2]
    assert np.allclose(depth * 1000, np.round(depth * 1000), atol=1e-3)
    disparity_errors = FOCAL_LENGTH * 0.05 * (1 / depth - 1)
    assert disparity_errors.std() == pytest.approx(0.08, rel=0.05)
    assert 0.2 < np.corrcoef(disparity_errors[:, 1:].ravel(), disparity_errors[:, :-1].ravel())[0, 1] < 0.6


def test_render_puts_points_on_labelled_surface_except_flying_pixels():
    pose = orbit(0.5, 40, 10)
    sphere = create_ellipsoid((0.05, 0.05, 0.05)).transform_mesh((0, 0, 0.05))
    points, objects, _ = render([sphere], pose, np.random.default_rng(0))
    world_points = points @ pose[:3, :3].T + pose[:3, 3]
    radial_errors = np.abs(np.linalg.norm(world_points[objects == 0] - (0, 0, 0.05), axis=1) - 0.05)
    assert np.median(radial_errors) < 0.001
    support_heights = world_points[objects < 0, 2]
    assert np.nanmedian(np.abs(support_heights)) < 0.001
    assert 10 < np.sum(support_heights > 0.02) < 200


def test_simulated_source_yields_deterministic_stamped_frames():
    frames = list(islice(SimulatedSource(("can",), rate=10.0), 2))
    repeated_frames = list(islice(SimulatedSource(("can",), rate=10.0), 2))
    assert [frame.stamp for frame in frames] == [0.0, 0.1]
    assert frames[0].points.shape == (480, 848, 3)
    assert frames[0].points.dtype == np.float32
    np.testing.assert_array_equal(frames[1].points, repeated_frames[1].points)


def test_compute_camera_pose_orbits_at_orbit_rate():
    source = SimulatedSource((), orbit_rate=90.0)
    assert source.compute_camera_pose(1.0)[1, 3] == pytest.approx(source.compute_camera_pose(0.0)[0, 3])


@pytest.mark.parametrize("objects", [(), ("mug", "hammer", "bottle", "box"), OBJECT_KINDS[::2]])
@pytest.mark.parametrize("workcell", ["tote", "shelf"])
def test_simulated_source_shows_every_object_inside_the_furniture(workcell, objects):
    source = SimulatedSource(objects, workcell=workcell)
    (furniture,) = source.furniture
    ray_caster = create_ray_caster([furniture])
    for model in source.models:
        assert np.all(abs(model.vertices[:, :2]) < furniture.vertices[:, :2].max(axis=0))
        # Raised by 15 mm, an object on a floor and clear of the walls is that far from the furniture.
        distances = ray_caster.compute_distance(np.float32(model.vertices + np.array([0, 0, 0.015]))).numpy()
        assert distances.min() == pytest.approx(0.015, abs=1e-4)
    rendering = render([furniture, *source.models], source.compute_camera_pose(1.5), np.random.default_rng(0))
    assert set(np.unique(rendering.objects)) == set(range(-1, len(objects) + 1))
    assert not (rendering.objects[[0, -1]] > 0).any()


def test_compute_camera_pose_stays_above_the_tote():
    source = SimulatedSource((), workcell="tote")
    for stamp in range(0, 24, 3):
        pose = source.compute_camera_pose(stamp)
        assert pose[2, 3] > 0.6
        assert pose[2, 2] < -0.95


def test_compute_camera_pose_oscillates_in_front_of_the_shelf():
    source = SimulatedSource((), orbit_rate=10.0, workcell="shelf")
    x, y = np.transpose([source.compute_camera_pose(stamp)[:2, 3] for stamp in np.arange(0, 20, 0.1)])
    azimuths = np.degrees(np.arctan2(y, x))
    assert (azimuths.min(), azimuths.max()) == pytest.approx((-15, 15), abs=0.1)
    assert abs(np.diff(azimuths)).max() == pytest.approx(1.0, abs=0.01)


def test_simulated_source_lists_valid_workcells_for_unknown_workcell():
    with pytest.raises(ValueError, match="one of table, tote, shelf; got 'drawer'"):
        SimulatedSource(workcell="drawer")


def test_simulated_source_lists_valid_kinds_for_unknown_kind():
    with pytest.raises(ValueError, match="'spoon'; the kinds are mug"):
        SimulatedSource(("spoon",))


def test_create_look_at_pose_rejects_line_of_sight_parallel_to_up():
    with pytest.raises(ValueError, match="parallel to up"):
        create_look_at_pose((0, 0, 1))

"""CollisionWorld: the geometry of its objects, and when they are removed."""

import numpy as np
import pytest

from bhg3d_ros import Pipeline
from bhg3d_ros.scene.collision import CollisionWorld
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh, revolve_profile
from evaluation.completion_metrics import measure_mesh_distances

CAMERA_POSE = orbit(0.55, 35, 0)
CAN = revolve_profile([(0.03, 0.0), (0.03, 0.08)])
MUG = make_object("mug", np.random.default_rng(0)).transform_mesh((0, 0.2, 0), (0, 0, 1.5))


def render_scene(meshes, pipeline=None, pose=CAMERA_POSE):
    points = render(meshes, pose, np.random.default_rng(0)).points
    return (pipeline or Pipeline()).process(points, sensor_pose=pose)


def build_part_meshes(scene):
    """Return the part meshes of the only object in `scene`."""
    changed_objects, _ = CollisionWorld("o").update(scene)
    (part_meshes,) = changed_objects.values()
    return part_meshes


def count_windings(meshes, points):
    """Return how many closed, outward pieces of `meshes` enclose each of `points`."""
    corners = np.concatenate([mesh.vertices[mesh.triangles] for mesh in meshes])[None] - points[:, None, None]
    a, b, c = np.moveaxis(corners / np.linalg.norm(corners, axis=-1, keepdims=True), 2, 0)
    angles = np.arctan2((a * np.cross(b, c)).sum(axis=-1), 1 + (a * b + b * c + c * a).sum(axis=-1))
    return np.round(angles.sum(axis=1) / (2 * np.pi))


def test_update_returns_closed_outward_mesh_close_around_object():
    (mesh,) = build_part_meshes(render_scene([CAN]))
    assert count_windings([mesh], np.array([(0, 0, 0.04), (0.05, 0, 0.04)])).tolist() == [1, 0]
    assert measure_mesh_distances(CAN, mesh.vertices).max() < 0.01
    assert mesh.position == pytest.approx((0, 0, 0.04), abs=0.002)
    assert abs(mesh.rotation[2, 0]) > 0.999


@pytest.mark.parametrize("kind", ["mug", "banana", "drill", "bowl"])
def test_update_returns_meshes_that_cover_likely_completion(kind):
    scene = render_scene([make_object(kind, np.random.default_rng(1))])
    completion = scene.objects[0].completion
    points = completion.points[completion.probability >= 0.5][::20]
    assert len(points) > 10
    assert count_windings(build_part_meshes(scene), points).min() >= 1


def test_update_returns_named_mesh_per_part_and_keeps_mug_open():
    scene = render_scene([MUG])
    meshes = build_part_meshes(scene)
    expected_names = [f"part_{part.id}" for part in scene.objects[0].decomposition.parts]
    assert [mesh.name for mesh in meshes] == expected_names
    assert len(meshes) == 2
    opening_distances = [
        measure_mesh_distances((mesh.vertices, mesh.triangles), MUG.axis[1:])[0] for mesh in meshes
    ]
    assert min(opening_distances) > 0.5 * MUG.radius
    assert {mesh.role for mesh in meshes} == {"container", "handle"}


def test_update_removes_object_only_when_its_position_is_free_space():
    world = CollisionWorld("o")
    pipeline = Pipeline()
    changed_objects, _ = world.update(render_scene([CAN], pipeline))
    assert list(changed_objects) == ["o1"]

    unmeasured_scene = pipeline.process(np.zeros((480, 848, 3)), sensor_pose=CAMERA_POSE)
    out_of_view_scene = render_scene([], pipeline, orbit(0.5, 60, 0, (0, 0.75, 0)))
    assert world.update(unmeasured_scene) == ({}, [])
    assert world.update(out_of_view_scene) == ({}, [])

    # A new pipeline gives the occluder the can's id, so the can needs another name.
    occluder = create_box_mesh((0.02, 0.16, 0.2)).transform_mesh((0.1, 0, 0.1))
    changed_objects, removed_names = world.update(render_scene([CAN, occluder]))
    assert list(changed_objects) == ["ounseen_1", "o1"]
    assert changed_objects["ounseen_1"][0].position == pytest.approx((0, 0, 0.04), abs=0.002)
    assert removed_names == []

    assert world.update(render_scene([], pipeline)) == ({}, ["o1", "ounseen_1"])


def test_update_keeps_name_of_moved_object():
    world = CollisionWorld("o")
    pipeline = Pipeline()
    for y in (0.0, 0.01, 0.1):
        changed_objects, removed_names = world.update(render_scene([CAN.transform_mesh((0, y, 0))], pipeline))
        assert list(changed_objects) == ["o1"]
        assert removed_names == []
        assert changed_objects["o1"][0].position[1] == pytest.approx(y, abs=0.002)


def test_update_replaces_object_that_gets_another_id():
    world = CollisionWorld("o")
    world.update(render_scene([CAN]))
    changed_objects, removed_names = world.update(render_scene([CAN, MUG]))
    assert sorted(changed_objects) == ["o1", "o2"]
    assert removed_names == []


def test_update_keeps_adopted_object_until_its_position_is_seen():
    can_meshes = build_part_meshes(render_scene([CAN]))
    for meshes in ([], [CAN]):
        world = CollisionWorld("o")
        world.adopt_object("o7", can_meshes)
        assert world.update(render_scene([], pose=orbit(0.5, 60, 0, (0, 0.75, 0)))) == ({}, [])
        assert world.update(render_scene(meshes))[1] == ["o7"]


def test_update_leaves_out_attached_object_but_not_another_with_its_id():
    world = CollisionWorld("o")
    scene = render_scene([CAN])
    world.update(scene)
    assert world.update(scene, attached_names={"o1"}) == ({}, [])
    assert world.names_by_id == {}
    assert list(world.update(render_scene([MUG]), attached_names={"o1"})[0]) == ["o1_new"]

"""`plan_pick` and the shapes of the structure, in totes and on shelves."""

from functools import cache

import numpy as np
import pytest
from workcell_frames import render_workcell_frame

from bhg3d_ros import Config, Gripper, Pipeline
from bhg3d_ros.picking.pick_planning import Outcome, PickRequest, plan_pick
from bhg3d_ros.picking.structure_shapes import build_structure_shapes
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.simulation.mesh_primitives import revolve_profile

HAND = Gripper.from_preset("franka_hand")


@cache
def process_workcell(kind, selection="all"):
    frame = render_workcell_frame(kind)
    pipeline = Pipeline(Config().updated({"objects.select": selection}))
    return pipeline.process(
        frame.points, sensor_pose=frame.sensor_pose, up=(0, 0, 1), instance_mask=frame.labels
    )


def is_in_boxes(shapes, points):
    boxes = [box for shape in shapes.values() for box in shape.boxes]
    return np.any(
        [(abs((points - box.centre) @ box.rotation) <= box.size / 2).all(axis=1) for box in boxes], axis=0
    )


def test_retreat_lifts_object_over_tote_rim():
    pick = plan_pick(process_workcell("tote"), PickRequest(HAND, container_index=0))
    displacement = (pick.motions[0].retreat - pick.motions[0].grasp.pose)[:3, 3]
    rim_height = render_workcell_frame("tote").furniture.meshes[0].vertices[:, 2].max()
    assert displacement[:2] == pytest.approx(0, abs=0.005)
    assert 0.01 < pick.item.points[:, 2].min() + displacement[2] - rim_height < 0.06


def test_retreat_takes_object_out_of_shelf_front():
    pick = plan_pick(process_workcell("shelf"), PickRequest(HAND))
    displacement = (pick.motions[0].retreat - pick.motions[0].grasp.pose)[:3, 3]
    assert 0.15 < pick.item.points[:, 0].min() + displacement[0] < 0.25  # The front is at x = 0.15.
    assert displacement[2] == pytest.approx(0.015, abs=0.005)


def test_request_selects_by_mask_value_and_skips_excluded_object():
    scene = process_workcell("tote")
    pick = plan_pick(scene, PickRequest(HAND, detection=2))
    assert (pick.outcome, pick.item.detection) == (Outcome.FOUND, 2)
    assert plan_pick(scene, PickRequest(HAND, detection=2), {pick.item.id}).outcome == Outcome.NOTHING_THERE


def test_enclosed_object_is_blocked():
    can = revolve_profile([(0.025, 0), (0.025, 0.04)])
    tall_can = revolve_profile([(0.025, 0), (0.025, 0.16)])
    neighbours = [
        tall_can.transform_mesh((0.06 * np.cos(a), 0.06 * np.sin(a), 0)) for a in np.arange(6) * np.pi / 3
    ]
    pose = orbit(0.5, 88, 0)
    frame = render([can, *neighbours], pose, np.random.default_rng(0))
    scene = Pipeline().process(frame.points, sensor_pose=pose, instance_mask=frame.objects + 1)
    pick = plan_pick(scene, PickRequest(HAND, detection=1))
    assert pick.outcome == Outcome.BLOCKED
    assert pick.next_view.shape == (4, 4)


@pytest.mark.parametrize("kind", ["tote", "shelf"])
def test_structure_covers_walls_and_unchosen_objects_and_leaves_grasp_free(kind):
    frame = render_workcell_frame(kind)
    scene = process_workcell(kind, "nearest")
    shapes = build_structure_shapes(scene)
    assert {"support_0", "container_0", "obstacles"} <= shapes.keys()
    points = frame.points @ frame.sensor_pose[:3, :3].T + frame.sensor_pose[:3, 3]
    is_candidate = (
        np.isfinite(points[..., 0]) & (scene.object_labels < 0) & (abs(points[..., :2]).max(axis=-1) < 0.4)
    )
    samples = points[is_candidate][::20]
    for support in scene.supports:
        samples = samples[abs(support.measure_heights(samples)) > 0.01]
    assert is_in_boxes(shapes, samples).mean() > 0.9
    assert is_in_boxes(shapes, scene.objects[0].points[::10]).mean() < 0.02
    for index, support in enumerate(scene.supports):
        heights = support.measure_heights(shapes[f"support_{index}"].meshes[0][0])
        assert (heights.min(), heights.max()) == pytest.approx((-0.012, 0), abs=1e-6)

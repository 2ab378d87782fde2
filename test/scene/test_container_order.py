"""Containers keep their indices from frame to frame. Lengths are in metres."""

import numpy as np
import pytest
from simulated_frames import create_slab, render_frame

from bhg3d_ros import Pipeline, World
from bhg3d_ros.scene.supports.container_order import ContainerOrder
from bhg3d_ros.scene.supports.structure import Container
from bhg3d_ros.sources.camera import create_look_at_pose
from bhg3d_ros.sources.simulation.container_generators import create_tote

FURNITURE = [
    *(create_tote((0.3, 0.3, 0.1)).transform_mesh((0, y, 0)) for y in (-0.2, 0.2)),
    create_slab((-1, -1.5, -0.04), (1, 1.5, -0.008)),
]


def create_view_pose(y):
    return create_look_at_pose((0.25, y, 0.7), (0, y, 0))


def get_sides(scene):
    return [np.sign(container.pose[1, 3]) for container in scene.containers]


@pytest.mark.parametrize("is_fused", [False, True])
def test_totes_keep_indices_while_camera_passes_over_them(is_fused):
    pipeline, world = Pipeline(), World()
    orders = []
    for y in np.linspace(-0.36, 0.36, 11):
        pose = create_view_pose(y)
        points, _ = render_frame([], FURNITURE, pose)
        scene = world.integrate(points, pose) if is_fused else pipeline.process(points, sensor_pose=pose)
        orders.append(get_sides(scene))
    assert sorted(orders[0]) == [-1, 1]
    assert orders == [orders[0]] * len(orders)


def test_world_keeps_indices_while_it_sees_one_tote():
    world = World()
    orders = []
    for y in (0, -0.5, 0.5, -0.5):
        pose = create_view_pose(y)
        orders.append(get_sides(world.integrate(render_frame([], FURNITURE, pose)[0], pose)))
    assert orders == [orders[0]] * len(orders)


def test_order_follows_scene_motion_and_outlasts_missed_detection():
    def create_translation(x):
        return np.array([(1, 0, 0, x), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)], float)

    def sort_positions(positions, motion):
        containers = [Container(create_translation(x), np.full(3, 0.3)) for x in positions]
        return [container.pose[0, 3] for container in order.sort_containers(containers, motion)]

    order = ContainerOrder()
    assert sort_positions([0, 1], None) == [0, 1]
    assert sort_positions([1], np.eye(4)) == [1]
    assert sort_positions([3, 2, 1], create_translation(1)) == [1, 2, 3]
    assert sort_positions([2, 1], None) == [2, 1]

"""The straight motions before and after a grasp, in metres in the scene's frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.polytopes import BOX_CORNERS
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.grasping.collisions.enclosures import create_enclosure
from bhg3d_ros.grasping.gripper import Gripper
from bhg3d_ros.grasping.results import Grasp
from bhg3d_ros.scene.object_hulls import collect_likely_surface
from bhg3d_ros.scene.result import Scene, SceneObject

_MIN_RETREAT_DISTANCE = 0.1
_EXIT_MARGIN = 0.03  # between a container and the object that has left it
_SHELF_LIFT_HEIGHT = 0.015  # The planner leaves more than this under a ceiling.


class PickMotion(NamedTuple):
    """Open to `opening`, go from `pre_grasp` (4, 4) to `grasp.pose`, close, and go to `retreat` (4, 4)."""

    grasp: Grasp
    opening: float
    pre_grasp: Array
    retreat: Array


def plan_motions(scene: Scene, item: SceneObject, grasps: list[Grasp], gripper: Gripper) -> list[PickMotion]:
    """Return the motions of `grasps`, which are all on `item`."""
    displacement = _plan_retreat(scene, item)
    motions = []
    for grasp in grasps:
        backwards = -grasp.pose[:3, 0]
        retreat = _MIN_RETREAT_DISTANCE * backwards if displacement is None else displacement
        motions.append(
            PickMotion(
                grasp,
                float(gripper.compute_gap(grasp.width)),
                _translate_pose(grasp.pose, gripper.approach * backwards),
                _translate_pose(grasp.pose, retreat),
            )
        )
    return motions


def _plan_retreat(scene: Scene, item: SceneObject) -> Array | None:
    """Return the (3,) displacement that lifts `item` and takes it out of its container, if up is known."""
    container_index = scene.get_container_index(item)
    if container_index is None:
        up = scene.up if scene.up is not None or item.support is None else item.support.normal
        return None if up is None else _MIN_RETREAT_DISTANCE * up
    container = scene.containers[container_index]
    up = container.pose[:3, 2]
    side_direction = create_enclosure(container, scene.clearances).exit_direction
    direction = up if side_direction is None else side_direction
    corners = transform_points(0.5 * container.size * BOX_CORNERS, container.pose)
    depth = (corners @ direction).max() - (collect_likely_surface(item)[0] @ direction).min()
    displacement = max(depth + _EXIT_MARGIN, _MIN_RETREAT_DISTANCE) * direction
    return np.asarray(displacement if side_direction is None else displacement + _SHELF_LIFT_HEIGHT * up)


def _translate_pose(pose: Array, displacement: Array) -> Array:
    translated_pose = pose.copy()
    translated_pose[:3, 3] += displacement
    return translated_pose

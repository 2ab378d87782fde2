"""Grasps for a `Scene`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.core.role_names import validate_role
from bhg3d_ros.grasping.grasp_scene import GraspObject, GraspPart, GraspScene
from bhg3d_ros.grasping.gripper import Gripper
from bhg3d_ros.grasping.planner import ReachabilityTest, create_approach_cone, plan_grasps
from bhg3d_ros.grasping.results import GraspList

if TYPE_CHECKING:
    from bhg3d_ros.core.parts.part import Part
    from bhg3d_ros.scene.result import Scene, SceneObject


def propose_grasps(
    scene: Scene,
    gripper: Gripper | None = None,
    parts: Iterable[int | Part] | None = None,
    *,
    objects: Iterable[int | SceneObject] | None = None,
    role: str | None = None,
    approach: tuple[ArrayLike, float] | None = None,
    is_reachable: ReachabilityTest | None = None,
) -> GraspList:
    """Return collision-free grasps, best first, in metres in the frame of `scene`.

    The list's `rejections` give a reason for each requested part that has none.

    Args:
        scene: A result of `Pipeline.process`.
        gripper: The gripper's size. The default is `Gripper()`.
        parts: The parts to grasp, or their ids. The default is every part.
        objects: The objects to grasp, or their ids. The default is every object.
        role: Only parts with this `role` are grasped. If there are none, the list is empty.
        approach: A (3,) direction in the frame of `scene`, and the largest angle in radians between it and a
            grasp's x axis.
        is_reachable: Takes a (4, 4) pose, and returns whether the arm can reach it.

    Raises:
        ValueError: One of `parts` or `objects` is not in `scene`, `role` is unknown, or `approach` is
            malformed.
    """
    if role is not None:
        validate_role(role)
    object_ids = _select_ids("object", objects, [item.id for item in scene.objects])
    owned_parts = [(item.id, part) for item in scene.objects for part in item.decomposition.parts]
    requested_ids = _select_ids("part", parts, {part.id for _, part in owned_parts})
    part_ids = {
        part.id
        for object_id, part in owned_parts
        if object_id in object_ids and part.id in requested_ids and (role is None or part.role == role)
    }
    cone = None if approach is None else create_approach_cone(approach)
    if not part_ids:
        return GraspList()
    thread_count = scene.objects[0].decomposition.part_tree.config.model.threads
    return plan_grasps(
        create_grasp_scene(scene), part_ids, gripper or Gripper(), cone, is_reachable, thread_count
    )


def create_grasp_scene(scene: Scene) -> GraspScene:
    """Return the planner's input for `scene`."""
    return GraspScene(
        objects=[_create_grasp_object(item) for item in scene.objects],
        obstacles=scene.obstacles,
        supports={item.id: item.support for item in scene.objects if item.support is not None},
        containers=scene.containers,
        measure_clearances=scene.clearances,
        sensor_pose=scene.sensor_pose,
        up=scene.up,
    )


def _select_ids(name: str, requested: Iterable[Any] | None, known_ids: Collection[int]) -> set[int]:
    """Return the ids of `requested`, or all `known_ids` if it is None. `name` is the kind of id."""
    if requested is None:
        return set(known_ids)
    if not isinstance(requested, Iterable):
        raise ValueError(f"{name}s must be a list of {name}s or of their ids; got {requested!r}")
    ids = [getattr(entry, "id", entry) for entry in requested]
    for key in ids:
        if key not in known_ids:
            raise ValueError(f"no {name} {key!r} in the scene; its {name}s are {sorted(known_ids)}")
    return set(ids)


def _create_grasp_object(item: SceneObject) -> GraspObject:
    observed = item.decomposition
    generated = item.completion
    probabilities = observed.merge_probabilities[observed.hypothesis.nodes]
    parts = [
        GraspPart(
            part.id, part.axis, part.frames, part.radii, part.exponent, part.sigma, part.hollow, probability
        )
        for part, probability in zip(observed.parts, probabilities.tolist(), strict=True)
    ]
    return GraspObject(
        item.id,
        parts,
        points=np.concatenate([observed.points, generated.points]),
        normals=np.concatenate([observed.normals, generated.normals]),
        probability=np.concatenate([np.ones(len(observed.points)), generated.probability]),
        part_ids=np.concatenate([observed.labels, generated.part]),
    )

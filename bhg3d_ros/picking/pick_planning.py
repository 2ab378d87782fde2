"""Answers a request for a pick with grasps on one object, or with the reason why there is none."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.polytopes import BEVELLED_DIRECTIONS, enclose_points, find_enclosed_points
from bhg3d_ros.core.role_names import describe_missing_role
from bhg3d_ros.grasping.gripper import Gripper
from bhg3d_ros.grasping.results import GraspList
from bhg3d_ros.grasping.scene_grasps import propose_grasps
from bhg3d_ros.picking.motions import PickMotion, plan_motions
from bhg3d_ros.scene.object_hulls import collect_likely_surface
from bhg3d_ros.scene.result import Scene, SceneObject
from bhg3d_ros.scene.segmentation.object_selection import select_objects
from bhg3d_ros.world.view_planning import suggest_view


class Outcome(Enum):
    """How a request ended. The names are those of the action's constants."""

    FOUND = auto()
    NOTHING_THERE = auto()
    NO_SUCH_ROLE = auto()
    # The planner's `RejectionReason`s, with the one that is easiest to remedy first.
    UNREACHABLE = auto()
    UNSEEN = auto()
    BLOCKED = auto()
    UNSTABLE = auto()
    TOO_WIDE = auto()


class PickRequest(NamedTuple):
    """What to pick, in the scene's frame. Each field that is not None narrows the choice."""

    gripper: Gripper
    object_id: int | None = None
    point: Array | None = None
    container_index: int | None = None
    detection: int | None = None
    role: str | None = None
    approach: tuple[Array, float] | None = None


class PickResult(NamedTuple):
    """The answer to a `PickRequest`."""

    outcome: Outcome
    message: str
    item: SceneObject | None
    """The object of `motions`, or the one that `outcome` is about."""
    motions: Sequence[PickMotion] = ()
    """Best first."""
    next_view: Array | None = None
    """(4, 4) a sensor pose to try, if there is no grasp."""


def plan_pick(scene: Scene, request: PickRequest, excluded_ids: Collection[int] = ()) -> PickResult:
    """Return the grasps on the best object of `scene` that matches `request` and is not in `excluded_ids`."""
    objects = [item for item in scene.objects if item.id not in excluded_ids]
    candidates = _select_candidates(scene, objects, request)
    if not candidates:
        message = _describe_absence(scene, objects, request)
        return PickResult(Outcome.NOTHING_THERE, message, None, (), suggest_view(scene, objects))
    grasps = propose_grasps(
        scene, request.gripper, objects=candidates, role=request.role, approach=request.approach
    )
    if not grasps:
        outcome, message, item = _explain_failure(grasps, candidates, request.role)
        return PickResult(outcome, message, item, (), suggest_view(scene, candidates))
    item = next(item for item in candidates if item.id == grasps[0].object)
    own_grasps = GraspList(grasp for grasp in grasps if grasp.object == item.id)
    motions = plan_motions(scene, item, own_grasps, request.gripper)
    return PickResult(Outcome.FOUND, own_grasps.format_summary(), item, motions)


def _select_candidates(scene: Scene, objects: list[SceneObject], request: PickRequest) -> list[SceneObject]:
    candidates = [
        item
        for item in objects
        if request.object_id in (None, item.id)
        and request.detection in (None, item.detection)
        and request.container_index in (None, scene.get_container_index(item))
    ]
    if request.point is None:
        return candidates
    clouds = [collect_likely_surface(item)[0] for item in candidates]
    indices = select_objects(clouds, scene.range_image, "clicked", request.point) or [
        index  # The centre of a large object is far from its surface.
        for index, cloud in enumerate(clouds)
        if find_enclosed_points([enclose_points(cloud, BEVELLED_DIRECTIONS)], request.point[None])[0]
    ]
    return [candidates[index] for index in indices]


def _describe_absence(scene: Scene, objects: list[SceneObject], request: PickRequest) -> str:
    conditions = []
    if request.object_id is not None:
        conditions.append(f"with the id {request.object_id} (the ids are {[item.id for item in objects]})")
    if request.point is not None:
        conditions.append(f"near the point {request.point.round(3).tolist()}")
    if request.container_index is not None:
        conditions.append(f"in container {request.container_index} ({len(scene.containers)} found)")
    if request.detection is not None:
        values = sorted({item.detection for item in objects if item.detection is not None})
        conditions.append(f"with the mask value {request.detection} (the values are {values})")
    return " ".join(["there is no object", *conditions])


def _explain_failure(
    grasps: GraspList, candidates: list[SceneObject], role: str | None
) -> tuple[Outcome, str, SceneObject]:
    """Return why the empty `grasps` has none for `candidates`, and the object that the reason is about."""
    if not grasps.rejections:
        roles = (part.role for item in candidates for part in item.decomposition.parts)
        return Outcome.NO_SUCH_ROLE, describe_missing_role(str(role), roles), candidates[0]
    rejection = min(grasps.rejections, key=lambda rejection: Outcome[rejection.reason.name].value)
    item = next(item for item in candidates if item.id == rejection.object)
    return Outcome[rejection.reason.name], grasps.format_summary(), item

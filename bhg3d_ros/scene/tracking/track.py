"""The state of one tracked object. Lengths are in metres, in the frame of the results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.config import Config
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.grouping.segment_tree import Grouping
from bhg3d_ros.core.numerics.linear_algebra import to_vector
from bhg3d_ros.core.parts.aligned_decomposition import AlignedDecomposition, Alignment
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.parts.shape_model import AlignedShapeModel, ShapeModel
from bhg3d_ros.core.parts.warm_start import WarmStart
from bhg3d_ros.scene.supports.structure import Placement
from bhg3d_ros.scene.tracking.matching import NO_SHIFT
from bhg3d_ros.scene.tracking.registration import ObjectSnapshot

_MAX_SETTLED_VIEW_CHANGE = 0.4  # See `AlignedModel.view_change`.
_PLANE_TOLERANCES = (0.1, 0.1, 0.1, 0.008)  # of a plane's normal, and of an object's height above it


class FittedModel(NamedTuple):
    """An object in the last frame in which it was fitted."""

    shape_model: ShapeModel
    snapshot: ObjectSnapshot
    placement: Placement
    centroid: Vector  # of its points
    node_ids: Array
    clustered_grouping: Grouping  # the last tree that was built from its own frame
    motion_since_clustering: Array  # (4, 4) from that frame to the fit's

    def has_same_structure(self, placement: Placement, motion: Array) -> bool:
        """Return whether the fit's support and walls, after its `motion` (4, 4), are those of `placement`."""
        fitted_planes = _describe_planes(self.placement, self.centroid)
        planes = _describe_planes(placement, transform_points(self.centroid, motion))
        planes[:, :3] = planes[:, :3] @ motion[:3, :3]
        is_match: Array = np.all(abs(fitted_planes[:, None] - planes) < _PLANE_TOLERANCES, axis=2)
        return bool(is_match.any(axis=0).all() and is_match.any(axis=1).all())


@dataclass(eq=False)
class Track:
    """An object at its last observation."""

    id: int
    model: FittedModel
    motion: Array  # (4, 4) from the frame of `model` to the last
    snapshot: ObjectSnapshot
    shape_model: ShapeModel
    age: int  # frames since the last reassessment
    is_deferred: bool = False
    has_new_view: bool = False  # whether the camera has moved far around it since `model`
    drift: Vector = NO_SHIFT  # how far the other objects have moved while this one was missing
    missed_count: int = 0

    def is_outdated(self, config: Config) -> bool:
        """Return whether the object must be clustered again, whatever the next frame shows."""
        return self.missed_count > 0 or config != self.model.shape_model.decomposition.part_tree.config

    def is_reassessment_due(self, config: Config) -> bool:
        """Return whether the next fit competes with a fresh one."""
        return self.age + 1 >= config.tracking.recluster_every

    def needs_reassessment(self, view_change: float, config: Config) -> bool:
        """Return whether a reassessment is due, and could give another result than the last."""
        is_confirmed = self.model.shape_model.decomposition.part_tree.is_reassessed
        is_settled = (
            is_confirmed and view_change < _MAX_SETTLED_VIEW_CHANGE and config.tracking.recluster_every > 1
        )
        return self.is_reassessment_due(config) and not is_settled

    def create_warm_start(self, step: Array, config: Config) -> WarmStart:
        """Return the next fit's initial state, given the (4, 4) motion `step` since the last frame."""
        model = self.model
        part_tree = model.shape_model.decomposition.part_tree
        motion = step @ self.motion
        is_reassessed = self.is_reassessment_due(config) or self.has_new_view
        return WarmStart(
            model.clustered_grouping,
            model.node_ids,
            motion @ model.motion_since_clustering,
            {int(model.node_ids[node]): fit for node, fit in part_tree.fit_chosen_level().items()},
            part_tree.grouping.surface,
            motion,
            is_reassessed or self.is_outdated(config),
            is_reassessed,
        )

    def replace_model(
        self,
        decomposition: Decomposition,
        snapshot: ObjectSnapshot,
        placement: Placement,
        warm_start: WarmStart,
    ) -> Track:
        """Return the next frame's track, in which the object was fitted from `warm_start`."""
        track = create_track(
            self.id, decomposition, snapshot, placement, 0 if warm_start.is_reassessed else self.age + 1
        )
        if not decomposition.part_tree.is_clustered:
            track.model = track.model._replace(
                clustered_grouping=warm_start.grouping, motion_since_clustering=warm_start.grouping_motion
            )
        return track

    def move_model(
        self, cloud: Array, alignment: Alignment, snapshot: ObjectSnapshot, is_deferred: bool
    ) -> Track:
        """Return the next frame's track, in which the last fit is moved onto `cloud` (N, 3)."""
        source = self.model.shape_model
        decomposition = AlignedDecomposition(
            cloud,
            source.decomposition.part_tree,
            self.model.node_ids.copy(),
            source=source.decomposition,
            alignment=alignment,
        )
        shape_model = AlignedShapeModel(
            decomposition, (snapshot.range_image,), source=source, motion=alignment.motion
        )
        return Track(self.id, self.model, alignment.motion, snapshot, shape_model, self.age + 1, is_deferred)


def create_track(
    object_id: int, decomposition: Decomposition, snapshot: ObjectSnapshot, placement: Placement, age: int
) -> Track:
    """Return the track of an object that was fitted in the current frame."""
    part_tree = decomposition.part_tree
    # Later frames start from a copy, whose arrays no caller can reach.
    source = ShapeModel(Decomposition(decomposition.points, part_tree, decomposition.node_ids.copy()))
    model = FittedModel(
        source,
        snapshot,
        placement,
        to_vector(decomposition.points.mean(axis=0)),
        source.decomposition.node_ids,
        part_tree.grouping,
        np.eye(4),
    )
    shape_model = AlignedShapeModel(decomposition, source=source, motion=np.eye(4))
    return Track(object_id, model, np.eye(4), snapshot, shape_model, age)


def _describe_planes(placement: Placement, point: ArrayLike) -> Array:
    """Return (P, 4) the normal of the support and of each wall, and the height of `point` above it."""
    rows = np.array([(*plane.direction, plane.offset) for plane in (placement.support, *placement.walls)])
    rows[:, 3] += rows[:, :3] @ point
    return rows

"""A frame's result: an immutable value, in metres in the frame of the results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.surface_completion import Completion, CompletionInput
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.parts.shape_model import ShapeModel
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import SpaceState, classify_space, measure_max_clearances
from bhg3d_ros.scene.completions import CompletionBatch
from bhg3d_ros.scene.input_warnings import find_warnings
from bhg3d_ros.scene.object_points import ObjectPoints
from bhg3d_ros.scene.obstacles import find_obstacles
from bhg3d_ros.scene.segmented_frame import SegmentedFrame
from bhg3d_ros.scene.supports.structure import Container, Structure
from bhg3d_ros.scene.supports.structure_detection import SceneSurfaces
from bhg3d_ros.scene.tracking.tracker import TrackedObject

_MIN_FREE_CLEARANCE = 0.004  # metres that the camera must see past a point in free space
_MIN_FREE_FRACTION = 0.8  # of the samples of an absent object


class ObjectSurface(Protocol):
    """The source of an object's observed points."""

    @property
    def points(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class _FrameSurface:
    """An object's surface in one frame."""

    object_points: ObjectPoints
    group_index: int  # among all objects that were found
    sensor_pose: Array

    @cached_property
    def points(self) -> Array:
        sensor_points = self.object_points.select_points(self.group_index)
        return transform_points(sensor_points, self.sensor_pose)


@dataclass(frozen=True, eq=False)
class SceneObject:
    """One object of a scene."""

    id: int
    decomposition: Decomposition
    support: Plane | None
    """The one of `Scene.supports` that is below the object."""
    detection: int | None
    """The value of `instance_mask` that covers over half of the object."""
    _surface: ObjectSurface = field(repr=False)
    _shape_model: ShapeModel = field(repr=False)
    _batch: CompletionBatch = field(repr=False)

    @property
    def points(self) -> Array:
        """(N, 3) the observed surface. For a frame, every input point that has the object's label."""
        return self._surface.points

    @property
    def completion(self) -> Completion:
        """The generated surface of the hidden side."""
        return self._batch.completions[self._shape_model]

    def build_completion_input(self) -> CompletionInput:
        """Return the evidence from which `completion` is predicted."""
        return self._shape_model.build_completion_input()


@dataclass(frozen=True, eq=False)
class Scene:
    """The objects of one frame, largest first, and the supports and containers that hold them.

    Labels, points, obstacles, warnings and completions are computed when first read, from this scene alone.
    """

    objects: tuple[SceneObject, ...]
    stamp: float | None
    timings: dict[str, float]
    """Seconds that each stage of `Pipeline.process` took."""
    _surfaces: SceneSurfaces = field(repr=False)
    _structure: Structure = field(repr=False)
    _cell_groups: Sequence[Array] = field(repr=False)  # flat cell indices of each object that was found
    _group_indices: Sequence[int] = field(repr=False)  # the index in _cell_groups of each of `objects`
    _object_points: ObjectPoints = field(repr=False)
    deferred_count: int = field(default=0, kw_only=True)
    """Objects whose new fit was put off to a later frame. Their last fit is at their present position."""
    _key_scene: Scene | None = field(default=None, repr=False, kw_only=True)  # whose segmentation it reuses

    @property
    def supports(self) -> tuple[Plane, ...]:
        """The bounded surfaces that objects can stand on."""
        return self._structure.supports

    @property
    def support(self) -> Plane | None:
        """The support that holds most objects."""
        return self.supports[0] if self.supports else None

    @cached_property
    def containers(self) -> tuple[Container, ...]:
        """The totes, bins and shelf bays."""
        placements = self._structure.placements
        pairs = zip(self.objects, self._group_indices, strict=True)
        container_indices = {item.id: placements[index].container_index for item, index in pairs}
        return tuple(
            container._replace(
                object_ids=tuple(key for key, value in container_indices.items() if value == i)
            )
            for i, container in enumerate(self._structure.containers)
        )

    @property
    def container_object_counts(self) -> tuple[int, ...]:
        """The number of objects in each of `containers`, with those that `objects.select` leaves out."""
        indices = [placement.container_index for placement in self._structure.placements]
        return tuple(map(indices.count, range(len(self._structure.containers))))

    @property
    def has_structure(self) -> bool:
        """Whether a support or a container was found. A full tote shows no support."""
        return bool(self.supports or self._structure.containers)

    def get_support_index(self, item: SceneObject) -> int | None:
        """Return the index in `supports` of `item.support`, or None if it has none."""
        if item.support is None:
            return None
        # A Plane holds an array, so `==` is not defined for it.
        keys = [(support.direction, support.centre) for support in self.supports]
        key = (item.support.direction, item.support.centre)
        return keys.index(key) if key in keys else None

    def get_container_index(self, item: SceneObject) -> int | None:
        """Return the index in `containers` of the one that holds `item`, or None."""
        return next((i for i, found in enumerate(self.containers) if item.id in found.object_ids), None)

    @property
    def sensor_pose(self) -> Array:
        """(4, 4) from the sensor's frame to that of the results."""
        return self._surfaces.workspace.pose.copy()

    @property
    def viewpoint(self) -> Array:
        """(3,) the camera's position."""
        return self.sensor_pose[:3, 3]

    @property
    def up(self) -> Array | None:
        """(3,) the unit vector that was given as `up`, or None."""
        up = self._surfaces.workspace.up
        return None if up is None else self.sensor_pose[:3, :3] @ up

    @property
    def range_image(self) -> RangeImage:
        """The measured ranges, for queries of free space."""
        return self._surfaces.binning.range_image.transform(self.sensor_pose)

    @property
    def field_of_view(self) -> RangeImage:
        """A range image as wide as the camera's, in the sensor's frame."""
        return self._surfaces.binning.range_image

    @property
    def range_images(self) -> tuple[RangeImage, ...]:
        """Every view from which free space is known. A frame has one."""
        return (self.range_image,)

    def clearances(self, points: ArrayLike) -> Array:
        """Return how far a camera saw past each of (N, 3) `points`: negative if hidden, NaN if unknown."""
        return measure_max_clearances(self.range_images, points)

    def is_object_gone(self, object_id: int, samples: Array) -> bool:
        """Return whether an object that an earlier scene showed at `samples` (N, 3) has left them."""
        states = classify_space(self.range_images, samples, _MIN_FREE_CLEARANCE)
        return bool(np.mean(states == SpaceState.FREE) >= _MIN_FREE_FRACTION)

    @cached_property
    def object_labels(self) -> Array:
        """int32, shaped like the input less its last axis: the object id of each point, or -1."""
        return self._label_points([item.id for item in self.objects])

    @cached_property
    def part_labels(self) -> Array:
        """Like `object_labels`, with part ids, which are unique in the scene."""
        return self._label_points([item.decomposition.labels for item in self.objects])

    @cached_property
    def obstacles(self) -> Array:
        """(M, 3) every other measured surface, the support included, about 1 cm apart."""
        object_cells = list(self._get_object_cells().values())
        return find_obstacles(self._surfaces.binning, object_cells, self._surfaces.workspace)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Messages about input that may be wrong. Each names the relevant setting."""
        if self._key_scene:
            return self._key_scene.warnings
        return find_warnings(self._surfaces, self._get_object_cells())

    def _get_object_cells(self) -> dict[int, Array]:
        pairs = zip(self.objects, self._group_indices, strict=True)
        return {item.id: cells for item, index in pairs if len(cells := self._cell_groups[index])}

    def _label_points(self, object_values: Sequence[int | Array]) -> Array:
        """Return a label for each input point, given one for each object or for each of its cells."""
        starts = self._object_points.group_starts
        cell_labels = np.full(starts[-1], -1, np.int32)
        for group_index, values in zip(self._group_indices, object_values, strict=True):
            cell_labels[starts[group_index] : starts[group_index + 1]] = values
        return self._object_points.expand_labels(cell_labels)


def build_scene(
    tracked_objects: Sequence[TrackedObject],
    frame: SegmentedFrame,
    structure: Structure,
    object_points: ObjectPoints,
    stamp: float | None,
    key_scene: Scene | None = None,
) -> Scene:
    """Assemble a Scene from the results of the pipeline's stages.

    Args:
        tracked_objects: The selected objects. Their `cloud_index` indexes `frame.object_cells`.
        frame: The segmented frame.
        structure: Its `placements` are those of `frame.object_cells`.
        object_points: The input points of `frame.object_cells`.
        stamp: The frame's time, in seconds.
        key_scene: The scene whose segmentation `frame` reuses, if it does.
    """
    _, surfaces, cell_groups, detections, timings, *_ = frame
    batch = CompletionBatch(tuple(item.shape_model for item in tracked_objects))
    objects = tuple(
        SceneObject(
            object_id,
            shape_model.decomposition,
            structure.placements[index].get_support(),
            None if detections is None else detections.find_majority_value(cell_groups[index]),
            _FrameSurface(object_points, index, surfaces.workspace.pose),
            shape_model,
            batch,
        )
        for object_id, shape_model, index, _ in tracked_objects
    )
    group_indices = [item.cloud_index for item in tracked_objects]
    return Scene(
        objects,
        stamp,
        timings,
        surfaces,
        structure,
        cell_groups,
        group_indices,
        object_points,
        deferred_count=sum(item.is_deferred for item in tracked_objects),
        _key_scene=key_scene,
    )

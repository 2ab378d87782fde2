"""A motion planner's collision objects. Each is kept until a view contradicts it or another covers it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.polytopes import BEVELLED_DIRECTIONS, enclose_points, find_enclosed_points
from bhg3d_ros.scene.object_hulls import PartMesh, build_part_meshes
from bhg3d_ros.scene.result import Scene, SceneObject

_MAX_SAMPLE_COUNT = 200
_HULL_PADDING = 0.005  # metres around a current object, within which it covers an earlier record
_MIN_COVERED_FRACTION = 0.5  # of the samples of a record that is the same as a current object
_MAX_VISIBLE_DEPTH = 0.005  # metres behind a measured surface
_MIN_VISIBLE_FRACTION = 0.8  # of the samples of an adopted object that is not there


class _ObjectRecord(NamedTuple):
    id: int | None  # None if its id belonged to an earlier run
    samples: Array  # (P, 3) points of its upper half, where free space is observed most reliably
    meshes: list[PartMesh]


class CollisionWorld:
    """The objects that a planner has been sent. An object's name is `prefix` and its id."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._records: dict[str, _ObjectRecord] = {}
        self.names_by_id: dict[int, str] = {}
        """The name of each object of the last scene that is not attached to the robot."""

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def adopt_object(self, name: str, meshes: list[PartMesh]) -> None:
        """Record an object that the planner already has. It is kept until a scene shows its position."""
        vertices = np.concatenate([mesh.vertices for mesh in meshes])
        interior_points = 0.5 * (vertices + vertices.mean(axis=0))
        self._records[name] = _ObjectRecord(None, _sample_upper_half(interior_points, np.eye(3)[2]), meshes)

    def release_object(self, name: str) -> int | None:
        """Forget the object `name`, which the robot has moved. Return the id that it had, if any."""
        return self._records.pop(name).id if name in self._records else None

    def update(
        self, scene: Scene, attached_names: Collection[str] = ()
    ) -> tuple[dict[str, list[PartMesh]], list[str]]:
        """Return the objects to add or replace, by name, and the names to remove.

        Every `scene` must have the same frame of the results. The objects `attached_names` are held by the
        robot, and are neither added nor removed.
        """
        current_records = {item.id: _create_record(item) for item in scene.objects}
        hulls = {key: _enclose_meshes(record.meshes) for key, record in current_records.items()}
        previous_records = self._records
        self._records = {
            name: record
            for name, record in previous_records.items()
            if name in attached_names
            or not (_is_covered(record, [*hulls.values()]) or _is_gone(record, scene))
        }
        changed_objects = {}
        self.names_by_id = {}
        for object_id, record in current_records.items():
            name = f"{self._prefix}{object_id}"
            while name in attached_names and not self._is_recorded_in(name, hulls[object_id]):
                name += "_new"  # The attached object had this id before a reset.
            if name in attached_names:
                continue
            if name in self._records:  # After a reset, the id belongs to another object than the hidden one.
                retained_name = self._create_unused_name([*previous_records, *attached_names])
                self._records[retained_name] = self._records[name]._replace(id=None)
                changed_objects[retained_name] = self._records[name].meshes
            self._records[name] = record
            self.names_by_id[object_id] = name
            changed_objects[name] = record.meshes
        return changed_objects, sorted(previous_records.keys() - self._records.keys())

    def _is_recorded_in(self, name: str, hull: Array) -> bool:
        return name in self._records and _is_covered(self._records[name], [hull])

    def _create_unused_name(self, reserved_names: Collection[str]) -> str:
        names = (f"{self._prefix}unseen_{number}" for number in count(1))
        return next(name for name in names if name not in self._records and name not in reserved_names)


def _create_record(item: SceneObject) -> _ObjectRecord:
    up = np.zeros(3) if item.support is None else item.support.normal
    return _ObjectRecord(item.id, _sample_upper_half(item.decomposition.points, up), build_part_meshes(item))


def _sample_upper_half(points: Array, up: Array) -> Array:
    heights = points @ up
    upper_points = points[heights >= np.median(heights)]
    return upper_points[:: len(upper_points) // _MAX_SAMPLE_COUNT + 1]


def _enclose_meshes(meshes: Sequence[PartMesh]) -> Array:
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    return enclose_points(vertices, BEVELLED_DIRECTIONS, _HULL_PADDING)


def _is_covered(record: _ObjectRecord, hulls: Sequence[Array]) -> bool:
    return bool(find_enclosed_points(hulls, record.samples).mean() >= _MIN_COVERED_FRACTION)


def _is_gone(record: _ObjectRecord, scene: Scene) -> bool:
    if record.id is not None:
        return scene.is_object_gone(record.id, record.samples)
    # Whatever a scene shows at the position is one of its objects or obstacles, and replaces the record.
    return bool(np.mean(scene.clearances(record.samples) > -_MAX_VISIBLE_DEPTH) >= _MIN_VISIBLE_FRACTION)

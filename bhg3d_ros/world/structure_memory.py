"""The world's supports, walls and containers. In metres, in the world's frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.scene.supports.containers import is_overlapping
from bhg3d_ros.scene.supports.placement import transform_layout
from bhg3d_ros.scene.supports.planar_patches import MIN_MEMBER_COSINE, compute_plane_tolerance
from bhg3d_ros.scene.supports.planar_regions import MAX_COPLANAR_GAP, MIN_PARALLEL_COSINE
from bhg3d_ros.scene.supports.structure import Container, Layout
from bhg3d_ros.world.view import FREE, ON_STRUCTURE, View

_MAX_SAMPLE_COUNT = 400  # of a plane or a container
_MAX_RECORD_COUNT = 64  # of each kind; the oldest are dropped
_CONTAINER_MARGIN = 0.02
_MIN_FREE_COUNT = 8
_MAX_FREE_FRACTION = 0.25  # of the visible samples of structure that has not moved
_MAX_VISIBLE_FRACTION = 0.8  # If a view shows more of a plane and does not detect it, the view is right.
_MIN_VOLUME_RATIO = 0.75  # A smaller detection shows only a part of a container.


class _PlaneRecord(NamedTuple):
    plane: Plane
    samples: Array  # (N, 6) measured points on it, and its normal


class _ContainerRecord(NamedTuple):
    container: Container
    samples: Array  # (N, 6) measured points on its walls, and their normals


class StructureMemory:
    """Structure stays until it is seen through."""

    def __init__(self) -> None:
        self._supports: list[_PlaneRecord] = []
        self._walls: list[_PlaneRecord] = []
        self._containers: list[_ContainerRecord] = []

    def get_layout(self) -> Layout:
        """Return every known support, wall and container."""
        return Layout(
            [record.plane for record in self._supports],
            [record.plane for record in self._walls],
            [record.container for record in self._containers],
        )

    def sample_planes(self) -> Array:
        """Return points and normals (N, 6) on the supports and walls."""
        return np.vstack([np.empty((0, 6)), *(record.samples for record in self._supports + self._walls)])

    def transform_structure(self, motion: Array) -> None:
        """Apply the rigid `motion` (4, 4) to everything."""

        def move_samples(samples: Array) -> Array:
            return np.hstack([transform_points(samples[:, :3], motion), samples[:, 3:] @ motion[:3, :3].T])

        for records in (self._supports, self._walls):
            records[:] = [
                _PlaneRecord(plane.transform(motion), move_samples(rows)) for plane, rows in records
            ]
        self._containers = [
            _ContainerRecord(container._replace(pose=motion @ container.pose), move_samples(rows))
            for container, rows in self._containers
        ]

    def is_contradicted(self, view: View) -> bool:
        """Return whether `view` sees through a support, a wall or a container."""
        groups = [samples for _, samples in (*self._supports, *self._walls, *self._containers)]
        if (
            np.sum(view.classify_samples(np.vstack([np.empty((0, 6)), *groups])).states == FREE)
            <= _MIN_FREE_COUNT
        ):
            return False
        return any(_is_seen_through(samples, view) for samples in groups)

    def update_structure(self, view: View) -> None:
        """Add and extend the structure that `view` shows, and remove what it sees through."""
        layout = transform_layout(view.frame.surfaces)
        patches = view.frame.surfaces.patches
        is_used = (patches.ranges > 0) & (patches.ranges < view.frame.surfaces.workspace.crop.max_range)
        points = transform_points(patches.points[is_used], view.pose)
        blocks = np.hstack([points, patches.normals[is_used] @ view.pose[:3, :3].T])
        blocks = blocks[view.classify_samples(blocks).states == ON_STRUCTURE]
        self._supports = _update_planes(self._supports, layout.supports, blocks, view)
        self._walls = _update_planes(self._walls, layout.walls, blocks, view)
        records = [record for record in self._containers if not _is_seen_through(record.samples, view)]
        for container in layout.containers:
            indices = [i for i, record in enumerate(records) if is_overlapping(record.container, container)]
            known_volume = max((records[i].container.size.prod() for i in indices), default=0)
            if container.size.prod() > _MIN_VOLUME_RATIO * known_volume:
                # A container keeps its index, by which requests name it.
                new_record = _ContainerRecord(container, _sample_walls(container, blocks))
                records = [record for i, record in enumerate(records) if i not in indices]
                records.insert(min(indices, default=len(records)), new_record)
        self._containers = records[-_MAX_RECORD_COUNT:]


def _update_planes(
    records: list[_PlaneRecord], planes: list[Plane], blocks: Array, view: View
) -> list[_PlaneRecord]:
    """Return `records` with the `planes` of `view`, whose structure has the points and normals `blocks`."""
    records = [record for record in records if not _is_seen_through(record.samples, view)]
    tolerances = compute_plane_tolerance(np.linalg.norm(blocks[:, :3] - view.pose[:3, 3], axis=1))
    seen_records: list[_PlaneRecord] = []
    for plane in planes:
        is_member = (abs(plane.measure_heights(blocks[:, :3])) < tolerances) & (
            blocks[:, 3:] @ plane.normal > MIN_MEMBER_COSINE
        )
        points = _thin_samples(blocks[is_member, :3], _MAX_SAMPLE_COUNT)
        points = points[plane.measure_insets(points) >= 0]
        record = _PlaneRecord(plane, np.hstack([points, np.broadcast_to(plane.normal, points.shape)]))
        tolerance = compute_plane_tolerance(float(np.linalg.norm(plane.point - view.pose[:3, 3])))
        for group in (records, seen_records):
            matches = [_is_same_plane(other.plane, plane, tolerance) for other in group]
            for other in (other for other, is_match in zip(group, matches, strict=True) if is_match):
                record = _join_planes(other, record)
            group[:] = [other for other, is_match in zip(group, matches, strict=True) if not is_match]
        seen_records.append(record)
    unseen_records = [
        record
        for record in records
        if np.sum(view.classify_samples(record.samples).states >= ON_STRUCTURE)
        < _MAX_VISIBLE_FRACTION * len(record.samples)
    ]
    return (seen_records + unseen_records)[:_MAX_RECORD_COUNT]


def _is_same_plane(known: Plane, seen: Plane, tolerance: float) -> bool:
    if known.normal @ seen.normal < MIN_PARALLEL_COSINE or abs(known.measure_heights(seen.point)) > tolerance:
        return False
    insets = (known.measure_insets(seen.outline), seen.measure_insets(known.outline))
    return bool(np.concatenate(insets).max(initial=-np.inf) > -MAX_COPLANAR_GAP)


def _join_planes(known: _PlaneRecord, seen: _PlaneRecord) -> _PlaneRecord:
    """Return the plane with more samples, `known` among equals, with an outline around both."""
    base, other = (seen, known) if len(seen.samples) > 2 * len(known.samples) else (known, seen)
    bounds = base.plane.bounds.copy()
    bounds[3] = np.maximum(bounds[3], -(other.plane.outline @ bounds[:3]).min(axis=0, initial=np.inf))
    is_outside = base.plane.measure_insets(other.samples[:, :3]) < 0
    samples = np.vstack([base.samples, other.samples[is_outside]])
    return _PlaneRecord(base.plane._replace(bounds=bounds), _thin_samples(samples, 2 * _MAX_SAMPLE_COUNT))


def _sample_walls(container: Container, blocks: Array) -> Array:
    pose, size, _ = container
    local_points = (blocks[:, :3] - pose[:3, 3]) @ pose[:3, :3]
    is_inside = (abs(local_points) < size / 2 + _CONTAINER_MARGIN).all(axis=1)
    return _thin_samples(blocks[is_inside & (abs(blocks[:, 3:] @ pose[:3, 2]) < 0.5)], _MAX_SAMPLE_COUNT)


def _thin_samples(samples: Array, max_count: int) -> Array:
    count = min(len(samples), max_count)
    return np.asarray(samples[np.arange(count) * len(samples) // max(count, 1)])


def _is_seen_through(samples: Array, view: View) -> bool:
    states = view.classify_samples(samples).states
    free_count = np.count_nonzero(states == FREE)
    visible_count = free_count + np.count_nonzero(states >= ON_STRUCTURE)
    return bool(free_count > max(_MIN_FREE_COUNT, _MAX_FREE_FRACTION * visible_count))

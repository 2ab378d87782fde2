"""Relates a frame's objects to its supports, containers and walls. In metres."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import NO_PLANE, Plane
from bhg3d_ros.scene.supports.structure import Container, Layout, Placement, Structure
from bhg3d_ros.scene.supports.structure_detection import SceneSurfaces
from bhg3d_ros.scene.supports.support_assignment import find_support_below

_SAMPLE_COUNT = 32  # points of each object
_MAX_WALL_DISTANCE = 0.12  # from an object's points: about the depth of its hidden side
_CONTAINER_MARGIN = 0.02
_MIN_FACE_COSINE = 0.95  # between a plane and the face of a container
_MAX_HEIGHT_ABOVE_RIM = 0.1  # of the bottom of an object on a container's contents


def transform_layout(surfaces: SceneSurfaces) -> Layout:
    """Return the supports, walls and containers of `surfaces` in the frame of the results."""
    pose = surfaces.workspace.pose
    return Layout(
        [region.plane.transform(pose) for region in surfaces.supports],
        [wall.transform(pose) for wall in surfaces.walls],
        [container._replace(pose=pose @ container.pose) for container in surfaces.containers],
    )


def build_structure(layout: Layout, clouds: Sequence[Array]) -> Structure:
    """Return the structure around the objects `clouds`, each (N, 3) in the frame of `layout`."""
    supports, walls, containers = layout
    samples = np.empty((len(clouds), _SAMPLE_COUNT, 3))
    for sample, cloud in zip(samples, clouds, strict=True):
        cloud.take(np.arange(_SAMPLE_COUNT) * len(cloud) // _SAMPLE_COUNT, axis=0, out=sample)
    extended_supports = [_extend_to_face(support, containers) for support in supports]
    supports_by_centre = {support.centre: support for support in supports}
    object_supports = [
        supports_by_centre.get(find_support_below(extended_supports, cloud).centre, NO_PLANE)
        for cloud in clouds
    ]
    placements = map(
        Placement,
        object_supports,
        _assign_containers(containers, object_supports, samples),
        _assign_walls([_extend_to_face(wall, containers) for wall in walls], samples),
    )
    object_counts = Counter(support.centre for support in object_supports)
    supports = sorted(supports, key=lambda support: -object_counts[support.centre])
    return Structure(tuple(supports), tuple(containers), tuple(placements))


def _assign_containers(
    containers: list[Container], object_supports: list[Plane], samples: Array
) -> list[int]:
    """Return for each object of `samples` (N, S, 3) the highest container that holds it, or -1."""
    indices = np.full(len(samples), -1)
    centres = np.reshape([support.centre for support in object_supports], (-1, 3))
    has_support = np.array([any(support.direction) for support in object_supports], bool)
    for index in sorted(
        range(len(containers)), key=lambda i: containers[i].pose[:3, 3] @ containers[i].pose[:3, 2]
    ):
        pose, size, _ = containers[index]
        local_samples = (samples - pose[:3, 3]) @ pose[:3, :3]
        centroids = local_samples.mean(axis=1)
        is_held = (abs(centroids[:, :2]) < size[:2] / 2 + _CONTAINER_MARGIN).all(axis=1)
        is_held &= centroids[:, 2] > -size[2] / 2 - _CONTAINER_MARGIN
        is_held &= local_samples[..., 2].min(axis=1) < size[2] / 2 + _MAX_HEIGHT_ABOVE_RIM
        is_on_top = has_support & ((centres - pose[:3, 3]) @ pose[:3, 2] > size[2] / 4)
        indices[is_held & ~is_on_top] = index
    return list(indices.tolist())


def _extend_to_face(plane: Plane, containers: list[Container]) -> Plane:
    """Return `plane` with the outline of the container's face that it shows, if there is one.

    Objects hide the piece of a wall or floor that they touch, so it is often outside the measured outline.
    """
    for pose, size, _ in containers:
        cosines = plane.normal @ pose[:3, :3]
        axis = abs(cosines).argmax()
        insets = size / 2 - abs((plane.point - pose[:3, 3]) @ pose[:3, :3])
        faces_inwards = plane.measure_heights(pose[:3, 3]) > 0 and abs(cosines[axis]) > _MIN_FACE_COSINE
        if faces_inwards and insets[axis] < _CONTAINER_MARGIN and insets.min() > -_CONTAINER_MARGIN:
            side_axes = (axis + np.array([1, 2, 1, 2])) % 3
            normals = pose[:3, side_axes] * (1, np.sign(cosines[axis]), -1, -np.sign(cosines[axis]))
            return plane._replace(
                bounds=np.vstack([normals, size[side_axes] / 2 - pose[:3, 3] @ normals]).copy()
            )
    return plane


def _assign_walls(walls: list[Plane], samples: Array) -> list[tuple[Plane, ...]]:
    """Return for each object of `samples` (N, S, 3) the walls that it is near, and in front of."""
    centroids = samples.mean(axis=1)
    object_walls: list[tuple[Plane, ...]] = [()] * len(samples)
    for wall in walls:
        is_near = wall.measure_heights(samples).min(axis=1) < _MAX_WALL_DISTANCE
        if is_near.any():
            is_near &= (wall.measure_heights(centroids) > 0) & (
                wall.measure_insets(centroids) > -_MAX_WALL_DISTANCE
            )
            for index in np.flatnonzero(is_near):
                object_walls[index] += (wall,)
    return object_walls

"""The walls of totes and shelf bays, whether or not the camera saw them, and the way out. In metres."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.grasping.grasp_scene import ClearanceQuery
from bhg3d_ros.scene.supports.structure import Container

_POINT_SPACING = 0.012
_MAX_POINTS_PER_SIDE = 150
_PROBE_DEPTH = 0.004  # behind a face: inside its wall, if it has one
_WALL_THICKNESS = 0.008
_MIN_FREE_CLEARANCE = 0.025  # beyond the error of a face's position
_MIN_OPEN_FRACTION = 0.4  # of a face, through which the camera saw
_LIFT_HEIGHT = 0.02  # left under a ceiling, to lift the object off its support
# The axis and the sign of each face's outward normal. The floor is the objects' support.
_FACES = ((2, 1), (0, 1), (0, -1), (1, 1), (1, -1))


class Face(NamedTuple):
    """A closed face of a container."""

    points: Array
    """(N, 3) on its inner surface, where the camera did not see through it."""
    normal: Array
    """(3,) outward."""
    is_ceiling: bool


class Enclosure(NamedTuple):
    """The closed faces of a container."""

    faces: list[Face]
    exit_direction: Array | None
    """(3,) the outward normal of the most open face, or None if that is the top."""

    @property
    def wall_points(self) -> Array:
        """(N, 3) that a gripper must avoid. A ceiling's are lowered, to leave space for lifting."""
        point_arrays = [face.points - face.is_ceiling * _LIFT_HEIGHT * face.normal for face in self.faces]
        return np.concatenate([np.empty((0, 3)), *point_arrays])


def create_enclosure(container: Container, measure_clearances: ClearanceQuery) -> Enclosure:
    """Return the faces of `container` that the camera did not see through."""
    rotation = container.pose[:3, :3]
    faces = []
    open_fractions = []
    for axis, sign in _FACES:
        normal = sign * rotation[:, axis]
        points = _sample_face(container.size, axis, sign) @ rotation.T + container.pose[:3, 3]
        is_free_outside = measure_clearances(points + _PROBE_DEPTH * normal) > _MIN_FREE_CLEARANCE
        is_free_inside = measure_clearances(points - _WALL_THICKNESS * normal) > _MIN_FREE_CLEARANCE
        is_free = is_free_outside & is_free_inside
        open_fractions.append(is_free.mean())
        if open_fractions[-1] < _MIN_OPEN_FRACTION:
            # A wall that is seen only from outside is fitted at its outer surface.
            insets = _WALL_THICKNESS * is_free_outside[~is_free]
            faces.append(Face(points[~is_free] - np.outer(insets, normal), normal, axis == 2))
    axis, sign = _FACES[int(np.argmax(open_fractions))]
    if open_fractions[0] >= _MIN_OPEN_FRACTION or max(open_fractions) < _MIN_OPEN_FRACTION:
        # Where no face is seen to be open, as when a tote is full, the top is.
        return Enclosure([face for face in faces if not face.is_ceiling], None)
    return Enclosure(faces, sign * rotation[:, axis])


def _sample_face(size: Array, axis: int, sign: int) -> Array:
    """Return a grid (N, 3) on one face of the box of `size` (3,) around the origin."""
    counts = np.clip(size / _POINT_SPACING, 2, _MAX_POINTS_PER_SIDE).astype(int)
    coordinates = [
        np.linspace(-length / 2, length / 2, count) for length, count in zip(size, counts, strict=True)
    ]
    coordinates[axis] = np.array([sign * size[axis] / 2])
    return np.stack(np.meshgrid(*coordinates), axis=-1).reshape(-1, 3)

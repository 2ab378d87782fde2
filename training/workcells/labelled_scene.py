"""A scene of labelled meshes, in metres with z up."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.container_generators import create_cuboid
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

# The label of a face, a pixel or a cell. Structure is 0, or a sum of the first two.
SUPPORT = 1
CONTAINER = 2
NOISE = 4  # far from every true surface, as a flying pixel is
FIRST_OBJECT = 5
MAX_OBJECT_COUNT = 48
EMPTY = 255


class Area(NamedTuple):
    """An axis-aligned box on whose floor objects can stand."""

    centre: Array  # (3,) of the floor
    size: Array  # (3,)


class LabelledScene:
    """Meshes with a label for each face. SUPPORT holds only where the face's upper side is seen."""

    def __init__(self) -> None:
        self.meshes: list[Mesh] = []
        self.face_labels: list[Array] = []
        self.object_count = 0

    def add_object(self, mesh: Mesh) -> None:
        """Add `mesh` as a new object, unless there are MAX_OBJECT_COUNT already."""
        if self.object_count < MAX_OBJECT_COUNT:
            self.meshes.append(mesh)
            self.face_labels.append(np.full(len(mesh.faces), FIRST_OBJECT + self.object_count))
            self.object_count += 1

    def add_structure(self, mesh: Mesh, label: int = 0, max_support_z: float = -math.inf) -> None:
        """Add `mesh` with `label`. Its faces that lie wholly below `max_support_z` may be supports."""
        self.meshes.append(mesh)
        self.face_labels.append(label + SUPPORT * (mesh.vertices[mesh.faces, 2].max(axis=1) <= max_support_z))

    def add_cuboid(self, low: ArrayLike, high: ArrayLike, label: int = 0) -> None:
        """Add an axis-aligned box of structure, whose top is a support if it is at least 10 cm wide."""
        is_wide = np.subtract(high, low)[:2].min() >= 0.1
        self.add_structure(create_cuboid(low, high), label, math.inf if is_wide else -math.inf)

    def get_objects(self) -> list[Mesh]:
        """Return the objects' meshes, in the order of their labels."""
        entries = zip(self.meshes, self.face_labels, strict=True)
        return [mesh for mesh, labels in entries if labels[0] >= FIRST_OBJECT]

    def get_object_vertices(self) -> Array:
        """Return the vertices (N, 3) of every object."""
        return np.vstack([np.empty((0, 3)), *(mesh.vertices for mesh in self.get_objects())])

    def copy(self) -> "LabelledScene":
        """Return a scene of the same meshes, to which others can be added."""
        scene = LabelledScene()
        scene.meshes = list(self.meshes)
        scene.face_labels = list(self.face_labels)
        scene.object_count = self.object_count
        return scene

    def transform_meshes(self, first_index: int, translation: ArrayLike, yaw: float = 0.0) -> None:
        """Turn the meshes from `first_index` on by `yaw` radians about the z axis, then translate them."""
        self.meshes[first_index:] = [
            Mesh(rotate_about_z(vertices, yaw) + translation, faces)
            for vertices, faces in self.meshes[first_index:]
        ]


def rotate_about_z(points: Array, yaw: float) -> Array:
    """Return (..., 3) `points` turned by `yaw` radians."""
    cosine = math.cos(yaw)
    sine = math.sin(yaw)
    return points @ np.array([(cosine, sine, 0), (-sine, cosine, 0), (0, 0, 1)])

"""Generated household objects with ground-truth parts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, concatenate_meshes, subtract_solid
from bhg3d_ros.sources.simulation.object_design import MeshComponent
from bhg3d_ros.sources.simulation.object_generators import OBJECT_GENERATORS

OBJECT_KINDS = tuple(OBJECT_GENERATORS)


class ObjectModel(NamedTuple):
    """A triangle mesh with its ground-truth parts and main axis."""

    vertices: Array
    """(V, 3) positions in metres."""
    faces: Array
    """(F, 3) vertex indices, anticlockwise as seen from outside."""
    face_parts: Array
    """(F,) indices into `part_names`. Part 0 is the main body."""
    part_names: tuple[str, ...]
    axis: Array | None
    """(2, 3) end points of the main body's axis, if it is a solid of revolution."""
    radius: float | None
    """The main body's outer radius in metres, averaged along `axis`."""

    def transform_mesh(
        self, translation: ArrayLike = (0, 0, 0), rotation_vector: ArrayLike = (0, 0, 0)
    ) -> ObjectModel:
        """Return a copy rotated about the origin, then translated.

        `translation` (3,) is in metres, and `rotation_vector` (3,) in radians.
        """
        vertices = Mesh(self.vertices, self.faces).transform_mesh(translation, rotation_vector).vertices
        axis = (
            None
            if self.axis is None
            else Rotation.from_rotvec(rotation_vector).apply(self.axis) + np.asarray(translation)
        )
        return self._replace(vertices=vertices, axis=axis)


def make_object(kind: str, rng: np.random.Generator) -> ObjectModel:
    """Return an object of `kind`, one of `OBJECT_KINDS`, with random dimensions.

    The z axis is up. The object rests on z = 0, with its bounding box centred above the origin.
    """
    if kind not in OBJECT_GENERATORS:
        raise ValueError(f"unknown kind of object {kind!r}; the kinds are {', '.join(OBJECT_KINDS)}")
    components, outline, rotation = OBJECT_GENERATORS[kind](rng)
    meshes = [_remove_enclosed_faces(component, components) for component in components]
    part_names = tuple(dict.fromkeys(component.part_name for component in components))
    part_indices = [part_names.index(component.part_name) for component in components]
    face_parts = np.repeat(part_indices, [len(mesh.faces) for mesh in meshes])
    vertices, faces = concatenate_meshes(meshes)
    axis, radius = _compute_axis_and_radius(outline)
    upright_model = ObjectModel(vertices, faces, face_parts, part_names, axis, radius)
    return _move_to_origin(upright_model.transform_mesh((0, 0, 0), rotation))


def _remove_enclosed_faces(component: MeshComponent, components: list[MeshComponent]) -> Mesh:
    """Return the mesh of `component` without the faces inside the other `components`."""
    mesh = component.mesh
    for other in components:
        if other is not component:
            mesh = subtract_solid(mesh, other.solid or other.mesh, protected_solid=component.solid)
    return mesh


def _compute_axis_and_radius(outline: Array | None) -> tuple[Array | None, float | None]:
    """Return the (2, 3) axis end points and the mean radius of the (radius, z) pairs `outline`."""
    if outline is None:
        return None, None
    radii, z = outline.T
    mean_radius = np.average((radii[1:] + radii[:-1]) / 2, weights=np.diff(z))
    return np.array([(0, 0, z[0]), (0, 0, z[-1])]), float(mean_radius)


def _move_to_origin(model: ObjectModel) -> ObjectModel:
    """Return `model` translated so that the bottom centre of its bounding box is the origin."""
    min_corner = model.vertices.min(axis=0)
    max_corner = model.vertices.max(axis=0)
    bottom_centre = np.append((min_corner + max_corner)[:2] / 2, min_corner[2])
    return model.transform_mesh(-bottom_centre)

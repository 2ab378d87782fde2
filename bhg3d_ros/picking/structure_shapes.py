"""A motion planner's shapes for everything that is not one of a scene's objects. In metres."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.polytopes import find_enclosed_points, triangulate_polytope
from bhg3d_ros.grasping.collisions.enclosures import create_enclosure
from bhg3d_ros.picking.box_cover import OrientedBox, cover_points
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.scene.supports.planar_patches import compute_plane_tolerance
from bhg3d_ros.scene.supports.structure import Container

_SUPPORT_THICKNESS = 0.012
_WALL_TOLERANCE = 0.012  # from a container's face, of the obstacles that its wall accounts for


class StructureShape(NamedTuple):
    """One collision object, of boxes and of meshes with vertices (V, 3) and triangles (T, 3)."""

    boxes: Sequence[OrientedBox] = ()
    meshes: Sequence[tuple[Array, Array]] = ()


def build_structure_shapes(scene: Scene) -> dict[str, StructureShape]:
    """Return `support_INDEX`, `container_INDEX`, and `obstacles` for every other measured surface."""
    shapes = {}
    obstacles = scene.obstacles
    for index, support in enumerate(scene.supports):
        shapes[f"support_{index}"] = StructureShape(meshes=[_build_slab(support)])
        tolerances = compute_plane_tolerance(np.linalg.norm(obstacles - scene.viewpoint, axis=1))
        is_level = abs(support.measure_heights(obstacles)) < tolerances
        obstacles = obstacles[~(is_level & find_enclosed_points([support.bounds.T], obstacles))]
    for index, container in enumerate(scene.containers):
        faces = create_enclosure(container, scene.clearances).faces
        boxes = [box for face in faces for box in _cover_wall(face.points, face.normal, container)]
        shapes[f"container_{index}"] = StructureShape(boxes)
        obstacles = obstacles[~find_enclosed_points(list(map(_convert_box, boxes)), obstacles)]
    shapes["obstacles"] = StructureShape(cover_points(obstacles))
    return {name: shape for name, shape in shapes.items() if shape.boxes or shape.meshes}


def _build_slab(support: Plane) -> tuple[Array, Array]:
    """Return the mesh of a prism whose top is the outline of `support`."""
    normal = support.normal
    faces = [(*-normal, -support.offset), (*normal, support.offset + _SUPPORT_THICKNESS)]
    interior_point = support.outline.mean(axis=0) - 0.5 * _SUPPORT_THICKNESS * normal
    return triangulate_polytope(np.vstack([faces, support.bounds.T]), interior_point)


def _convert_box(box: OrientedBox) -> Array:
    """Return `box` as a polytope."""
    normals = np.vstack([box.rotation.T, -box.rotation.T])
    return np.column_stack([normals, np.tile(box.size / 2, 2) - normals @ box.centre])


def _cover_wall(points: Array, normal: Array, container: Container) -> Iterator[OrientedBox]:
    """Yield boxes around `points` (N, 3) of a face of `container`, thickened along its outward `normal`."""
    for centre, rotation, size in cover_points(points, container.pose[:3, :3]):
        thickening = _WALL_TOLERANCE * normal
        yield OrientedBox(centre + 0.5 * thickening, rotation, size + abs(thickening @ rotation))

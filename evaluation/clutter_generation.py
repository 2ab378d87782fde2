"""Arranges meshes into random clutter on the plane z = 0. Lengths are in metres."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import grey_closing

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

_CELL_SIZE = 0.005  # of the height map, which is centred on the origin
_CELLS_PER_SIDE = 400
_SURFACE_POINT_COUNT = 3000
_MAX_BASE_HEIGHT = 0.2  # nothing is stacked on a mesh whose top is higher
_ALIGNMENT_PROBABILITY = 0.3  # that a mesh has about the clutter's common yaw
_LEAN_PROBABILITY = 0.25  # that a stacked mesh is tilted and off-centre


class SampledMesh(NamedTuple):
    """A mesh with random points on its surface, which serve for collision tests."""

    mesh: Mesh
    surface_points: Array  # (S, 3)
    is_stackable: bool  # whether other meshes may be stacked on it

    def transform(
        self, translation: ArrayLike = (0, 0, 0), rotation_vector: ArrayLike = (0, 0, 0)
    ) -> SampledMesh:
        """Return a copy rotated about the origin by `rotation_vector` (3,) in radians, then translated."""
        mesh = self.mesh.transform_mesh(translation, rotation_vector)
        samples = Mesh(self.surface_points, self.mesh.faces).transform_mesh(translation, rotation_vector)
        return SampledMesh(mesh, samples.vertices, self.is_stackable)


def create_sampled_mesh(
    vertices: Array, faces: Array, rng: np.random.Generator, is_stackable: bool = False
) -> SampledMesh:
    """Sample the mesh of `vertices` (V, 3) and `faces` (F, 3), which rests on z = 0 over the origin."""
    corners = vertices[faces]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    face_indices = rng.choice(len(faces), _SURFACE_POINT_COUNT, p=areas / areas.sum())
    barycentric_weights = rng.dirichlet((1, 1, 1), _SURFACE_POINT_COUNT)
    surface_points = np.einsum("ij,ijk->ik", barycentric_weights, corners[face_indices])
    return SampledMesh(Mesh(vertices, faces), surface_points, is_stackable)


def arrange_clutter(
    items: Sequence[SampledMesh],
    rng: np.random.Generator,
    stack_probability: float = 0.4,
    max_gap: float = 0.02,
) -> list[Mesh]:
    """Return the meshes of `items`, each stacked on an earlier one or within `max_gap` of the others."""
    height_map = np.zeros((_CELLS_PER_SIDE, _CELLS_PER_SIDE))
    arranged: list[SampledMesh] = []
    common_yaw = rng.uniform(0, 2 * np.pi)
    for item in items:
        is_aligned = rng.random() < _ALIGNMENT_PROBABILITY
        yaw = common_yaw + rng.normal(0, 0.1) if is_aligned else rng.uniform(0, 2 * np.pi)
        item = item.transform(rotation_vector=(0, 0, yaw))
        bases = [
            other
            for other in arranged
            if other.is_stackable and other.surface_points[:, 2].max() < _MAX_BASE_HEIGHT
        ]
        if bases and rng.random() < stack_probability:
            item = _stack_on_base(item, bases[rng.integers(len(bases))], height_map, rng)
        elif arranged:
            item = _slide_into_contact(item, height_map, max_gap * rng.random() ** 2, rng)
        np.maximum.at(height_map, _find_cells(item.surface_points), item.surface_points[:, 2] + 1e-6)
        height_map = grey_closing(height_map, 3)
        arranged.append(item)
    return [item.mesh for item in arranged]


def render_scan_clutter(
    scans: Mapping[str, Mesh], rng: np.random.Generator, frame_count: int = 40
) -> list[tuple[Array, Array]]:
    """Render frames of five of `scans`, by YCB name, that touch or stand on a box or a can.

    Returns each frame's points (H, W, 3), and labels (H, W) that count objects from 1.
    """
    items = [create_sampled_mesh(*mesh, rng, name.endswith(("_box", "_can"))) for name, mesh in scans.items()]
    frames = []
    for _ in range(frame_count):
        meshes = arrange_clutter([items[index] for index in rng.choice(len(items), 5, replace=False)], rng)
        camera_pose = orbit(0.65, rng.uniform(30, 57), 0, (0, 0, 0.05))
        rendering = render(meshes, camera_pose, rng)
        frames.append((rendering.points, rendering.objects + 1))
    return frames


def _find_cells(points: Array) -> tuple[Array, ...]:
    """Return the height map's row and column indices below `points` (N, 3)."""
    coordinates = points[:, :2] / _CELL_SIZE + _CELLS_PER_SIDE / 2
    return tuple(np.clip(coordinates, 0, _CELLS_PER_SIDE - 1).astype(int).T)


def _stack_on_base(
    item: SampledMesh, base: SampledMesh, height_map: Array, rng: np.random.Generator
) -> SampledMesh:
    """Move `item` over `base`, and lower it onto `height_map`."""
    is_leaning = rng.random() < _LEAN_PROBABILITY
    centre = base.surface_points.mean(axis=0) + rng.normal(0, 0.05 if is_leaning else 0.015, 3)
    tilt = rng.normal(0, 0.4 * is_leaning, 2)
    item = item.transform((*centre[:2], 0), (*tilt, 0))
    lift = np.max(height_map[_find_cells(item.surface_points)] - item.surface_points[:, 2])
    return item.transform((0, 0, lift))


def _slide_into_contact(
    item: SampledMesh, height_map: Array, gap: float, rng: np.random.Generator
) -> SampledMesh:
    """Slide `item` towards the origin from a random direction, stopping `gap` before it collides."""
    angle = rng.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(angle), np.sin(angle), 0])
    points = item.surface_points
    distance = 0.5
    while distance > 0 and np.all(
        height_map[_find_cells(points + distance * direction)] <= points[:, 2] + 1e-7
    ):
        distance -= _CELL_SIZE
    return item.transform((distance + gap) * direction)

"""Depth frames of a few meshes, through a random sensor of `training.workcells.depth_sensor`. In metres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.container_generators import create_cuboid
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from training.workcells.depth_sensor import TrueImage, measure_depth
from training.workcells.labelled_scene import FIRST_OBJECT, SUPPORT
from training.workcells.rasteriser import Camera, rasterise_faces

_IMAGE_MARGIN = 0.13  # the tangent of the angle between the meshes and the image's border
_MAX_IMAGE_SIZE = (600, 440)


class SensorView(NamedTuple):
    """One frame in the optical frame, and the exact points of the N pixels that show a mesh."""

    points: Array  # (H, W, 3) float32; zero in holes
    true_points: Array  # (N, 3)
    mesh_indices: Array  # (N,)
    face_indices: Array  # (N,) within each mesh


def render_view(
    meshes: Sequence[Mesh], pose: Array, has_support: bool, rng: np.random.Generator
) -> SensorView:
    """Return a frame that just contains `meshes`, from the camera at `pose` (4, 4), optical frame to world.

    If `has_support`, the scene includes the plane z = 0.
    """
    support = [create_cuboid((-2, -2, -0.02), (2, 2, 0))] * has_support
    vertex_sets = [(mesh.vertices - pose[:3, 3]) @ pose[:3, :3] for mesh in (*meshes, *support)]
    camera = _draw_camera(np.vstack(vertex_sets[: len(meshes)]), rng)
    vertex_starts = np.cumsum([0, *map(len, vertex_sets)])
    face_sets = [mesh.faces + start for mesh, start in zip((*meshes, *support), vertex_starts, strict=False)]
    disparity, faces, normals = rasterise_faces(np.vstack(vertex_sets), np.vstack(face_sets), camera)

    # A pixel without a face gets an index beyond every mesh.
    face_starts = np.cumsum([0, *map(len, face_sets)])
    mesh_indices = np.repeat(np.arange(len(face_starts), dtype=np.int16), [*map(len, face_sets), 1])[faces]
    on_mesh = mesh_indices < len(meshes)
    labels = np.where(on_mesh, FIRST_OBJECT + mesh_indices, SUPPORT).astype(np.uint8)
    rays = camera.compute_rays()
    cosines = -np.einsum("ijk,ijk->ij", normals[faces], rays) / np.sqrt(np.einsum("ijk,ijk->ij", rays, rays))
    depth, _ = measure_depth(TrueImage(disparity, labels, cosines, mesh_indices), camera.focal_length, rng)
    return SensorView(
        points=(rays * depth[..., None]).astype(np.float32),
        true_points=rays[on_mesh] / disparity[on_mesh, None],
        mesh_indices=mesh_indices[on_mesh],
        face_indices=faces[on_mesh] - face_starts[mesh_indices[on_mesh]],
    )


def _draw_camera(vertices: Array, rng: np.random.Generator) -> Camera:
    """Return a camera whose image contains `vertices` (V, 3), which are in the optical frame."""
    focal_length = rng.choice((425.0, rng.uniform(480, 640)))
    tangents = abs(vertices[:, :2] / np.maximum(vertices[:, 2:], 0.05)).max(axis=0)
    width, height = np.minimum(2 * focal_length * (tangents + _IMAGE_MARGIN), _MAX_IMAGE_SIZE)
    return Camera(int(width), int(height), float(focal_length))

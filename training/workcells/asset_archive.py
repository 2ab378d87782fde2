"""Builds the archive of training assets: simplified meshes, settled piles of them, and real frames."""

import tarfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import open3d
from tqdm import tqdm

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.household import OBJECT_KINDS, make_object
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.shape_datasets import (
    get_princeton_category,
    list_princeton_files,
    load_princeton_shape,
    load_scan,
)
from evaluation.workcells.physics import drop_bodies
from evaluation.workcells.scans import RigidBody, load_scanned_bodies
from training.mesh_augmentation import add_surface_waves, generate_assembly, rest_on_support
from training.workcells.assets import Assets, Pile
from training.workcells.mesh_generators import generate_primitive

_MAX_FACE_COUNT = 2000
_HULL_DIRECTION_COUNT = 60
_EXCLUDED_CATEGORIES = ("table", "chair", "mech", "bearing")  # furniture, and shapes like stacks of blocks
_COPIES_PER_KIND = 14
_ASSEMBLY_COUNT = 160
_PRIMITIVE_COUNT = 300


def build_assets(princeton_directory: Path, mesh_directory: Path, pile_count: int) -> Assets:
    """Return the meshes and `pile_count` piles. `mesh_directory` may hold gso/ and vgn_train.tar.xz."""
    rng = np.random.default_rng(0)
    # Each source of meshes, with the relative frequency at which it is drawn.
    sources = [
        ([body.mesh for body in load_scanned_bodies(mesh_directory / "gso", is_held_out=False)], 0.33),
        (_load_vgn_meshes(mesh_directory / "vgn_train.tar.xz"), 0.12),
        (_load_princeton_meshes(princeton_directory, rng), 0.05),
        ([Mesh(*make_object(kind, rng)[:2]) for kind in OBJECT_KINDS * _COPIES_PER_KIND], 0.29),
        ([add_surface_waves(*generate_assembly(rng), rng) for _ in range(_ASSEMBLY_COUNT)], 0.06),
        ([generate_primitive(rng) for _ in range(_PRIMITIVE_COUNT)], 0.15),
    ]
    meshes = [_simplify_mesh(mesh) for group, _ in sources for mesh in group]
    weights = np.array([weight / len(group) for group, weight in sources for _ in group])
    weights /= weights.sum()
    directions = rng.standard_normal((3, _HULL_DIRECTION_COUNT))
    hulls = [_sample_hull(mesh.vertices, directions) for mesh in meshes]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        piles = pool.map(partial(_simulate_pile, hulls, weights), range(pile_count), chunksize=50)
        return Assets(meshes, weights, list(tqdm(piles, "dropping piles", pile_count, disable=None)))


def _load_vgn_meshes(archive_path: Path) -> list[Mesh]:
    if not archive_path.exists():
        return []
    with TemporaryDirectory() as directory, tarfile.open(archive_path) as archive:
        archive.extractall(directory, filter="data")
        meshes = [load_scan(path) for path in sorted(Path(directory).glob("*/train/*_visual.obj"))]
    return [Mesh(1.3 * vertices, faces) for vertices, faces in meshes]  # VGN shrank them to fit its hand.


def _load_princeton_meshes(directory: Path, rng: np.random.Generator) -> list[Mesh]:
    paths = list_princeton_files(directory)
    shapes = [
        load_princeton_shape(path)
        for path in paths
        if get_princeton_category(path) not in _EXCLUDED_CATEGORIES
    ]
    return [Mesh(0.8 * rest_on_support(shape.vertices, rng), shape.faces) for shape in shapes]


def _simplify_mesh(mesh: Mesh) -> Mesh:
    """Return `mesh` with at most _MAX_FACE_COUNT faces, and its bounding box centred on the origin."""
    simplified = open3d.geometry.TriangleMesh(
        open3d.utility.Vector3dVector(mesh.vertices), open3d.utility.Vector3iVector(mesh.faces)
    ).remove_duplicated_vertices()
    if len(mesh.faces) > _MAX_FACE_COUNT:
        simplified = simplified.simplify_quadric_decimation(_MAX_FACE_COUNT)
    simplified.remove_unreferenced_vertices()
    centre = simplified.get_axis_aligned_bounding_box().get_center()
    return Mesh(np.asarray(simplified.vertices) - centre, np.array(simplified.triangles))


def _sample_hull(vertices: Array, directions: Array) -> Array:
    """Return the extreme `vertices` along `directions` (3, D), in a frame that equalises their extents."""
    extents = np.ptp(vertices, axis=0) + 1e-4
    return vertices[(vertices / extents @ directions).argmax(axis=0)]


def _simulate_pile(hulls: list[Array], weights: Array, seed: int) -> Pile:
    rng = np.random.default_rng([1, seed])
    count = int(rng.choice((4, 6, 8, 8, 10, 14, 20)))
    indices = rng.choice(len(hulls), count, p=weights)
    if rng.random() < 0.08:
        indices = rng.choice(indices[:2], count)
    max_size = rng.uniform(0.13, 0.26)
    scales = np.array(
        [min(rng.uniform(0.85, 1.25), max_size / np.ptp(hulls[i], axis=0).max()) for i in indices]
    )
    frame_size = rng.uniform((0.3, 0.24), (0.56, 0.38))
    is_contained = bool(rng.random() < 0.55)
    if not is_contained:
        frame_size = np.full(2, rng.uniform(0.24, 0.36))
    no_mesh = Mesh(np.empty((0, 3)), np.empty((0, 3), int))
    bodies = [RigidBody(no_mesh, [hulls[i] * scale]) for i, scale in zip(indices, scales, strict=True)]
    transforms = drop_bodies(bodies, frame_size, not is_contained, rng)[:, :3]
    transforms[:, :, :3] *= scales[:, None, None]
    return Pile(indices, transforms.astype(np.float32), frame_size, is_contained)

"""The meshes and piles from which training scenes are drawn, and their file format."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

ASSETS_PATH = Path("output/assets.npz")
_PILE_COUNT = 3000
_VERTEX_UNIT = 1e-4  # metres, in a file


class Pile(NamedTuple):
    """N meshes that were dropped into a frame, which is centred on the origin of z = 0."""

    mesh_indices: Array  # (N,) into `Assets.meshes`
    transforms: Array  # (N, 3, 4) scaled rotations and translations
    frame_size: Array  # (2,) metres
    is_contained: bool  # False if the frame was then removed


class Assets(NamedTuple):
    """Meshes in metres with z up, and piles of them."""

    meshes: list[Mesh]
    weights: Array  # the probability of drawing each mesh
    piles: list[Pile]


def save_assets(assets: Assets, path: Path) -> None:
    """Write `assets` to the .npz file `path`."""
    np.savez_compressed(
        path,
        vertices=np.round(np.vstack([mesh.vertices for mesh in assets.meshes]) / _VERTEX_UNIT).astype(
            np.int16
        ),
        faces=np.vstack([mesh.faces for mesh in assets.meshes]).astype(np.uint16),
        mesh_sizes=[(len(mesh.vertices), len(mesh.faces)) for mesh in assets.meshes],
        weights=assets.weights,
        mesh_indices=np.concatenate([pile.mesh_indices for pile in assets.piles]),
        transforms=np.concatenate([pile.transforms for pile in assets.piles]),
        pile_sizes=[len(pile.mesh_indices) for pile in assets.piles],
        frame_sizes=[pile.frame_size for pile in assets.piles],
        is_contained=[pile.is_contained for pile in assets.piles],
    )


def prepare_assets(path: Path, princeton_directory: Path, mesh_directory: Path) -> None:
    """Build the file `path` from the two directories, as `build_assets` takes them, unless it exists."""
    if not path.exists():
        from training.workcells.asset_archive import build_assets  # It needs Open3D and PyBullet.

        path.parent.mkdir(parents=True, exist_ok=True)
        save_assets(build_assets(princeton_directory, mesh_directory, _PILE_COUNT), path)


def load_assets(path: Path) -> Assets:
    """Read the file `path` of `save_assets`."""
    with np.load(path) as archive:
        vertex_starts, face_starts = archive["mesh_sizes"].cumsum(axis=0)[:-1].T
        pile_starts = archive["pile_sizes"].cumsum()[:-1]
        meshes = map(
            Mesh,
            np.split(archive["vertices"] * _VERTEX_UNIT, vertex_starts),
            np.split(archive["faces"].astype(np.int64), face_starts),
        )
        piles = map(
            Pile,
            np.split(archive["mesh_indices"], pile_starts),
            np.split(archive["transforms"], pile_starts),
            archive["frame_sizes"],
            archive["is_contained"].tolist(),
        )
        return Assets(list(meshes), archive["weights"], list(piles))

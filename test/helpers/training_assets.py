"""A tiny set of generated meshes and piles, for the training scripts."""

import numpy as np

from training.workcells.assets import Assets, Pile
from training.workcells.mesh_generators import generate_primitive


def create_assets(rng):
    meshes = [generate_primitive(rng) for _ in range(8)]
    transforms = np.tile(np.eye(3, 4), (3, 1, 1))
    transforms[:, :, 3] = [(-0.1, 0, 0.03), (0, 0, 0.06), (0.1, 0, 0.03)]
    piles = [Pile(np.arange(3), transforms, np.array([0.5, 0.35]), flag) for flag in (False, True)]
    return Assets(meshes, np.full(8, 1 / 8), piles)

"""The learned shape prior: a U-Net from an object's voxel features to its whole surface."""

from functools import cache

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.voxel_features import (
    CONTEXT_DEPTH,
    FEATURE_NAMES,
    MAX_DISTANCE,
    TILE_COUNT,
    VOXEL_FEATURE_NAMES,
    VOXEL_ORDER,
    ContextFeatures,
    VoxelFeatures,
)
from bhg3d_ros.core.completion.voxel_grid import GRID_SIZE
from bhg3d_ros.core.numerics.mlp import WEIGHTS_DIRECTORY
from bhg3d_ros.core.numerics.sparse_network import (
    ACTIVATION_SCALE,
    Layer,
    SparseNetwork,
    create_stage,
    load_parameters,
)
from bhg3d_ros.core.numerics.tile_grid import MAX_DEPTH, index_tiles

WEIGHTS_PATH = WEIGHTS_DIRECTORY / "completion.npz"
_LOG_ODDS_BIAS = -0.25  # Real frames and heaps of unseen scans are harder than the training scenes.

# The number in a name is the width of a position, in voxels. A position of `outputs` has two channels for
# each of its eight voxels, which `predict_shape` describes.
LAYERS = (
    Layer("voxels", MAX_DEPTH, len(VOXEL_FEATURE_NAMES)),
    Layer("context", CONTEXT_DEPTH, len(ContextFeatures._fields)),
    Layer("context4", 1, 64, "context", has_relu=False),
    Layer("down2", 2, 32, "voxels"),
    *create_stage("encoded4", Layer("down4", 1, 64, "down2", addend="context4"), (1, 1)),
    *create_stage("encoded8", Layer("down8", 0, 96, "encoded4"), (1, 1, 2, 1, 1)),
    *create_stage("decoded4", Layer("up4", 1, 64, "encoded8", addend="encoded4"), (1, 2, 1)),
    *create_stage("decoded2", Layer("up2", 2, 32, "decoded4", addend="down2"), (1, 1)),
    Layer("outputs", 2, 16, "decoded2", has_relu=False),
)
_TILE_INDICES = index_tiles(np.ones((TILE_COUNT,) * 3, bool))
VOXEL_POSITIONS = VOXEL_ORDER.argsort()
"""The network's position of each flat index in the grid."""


@cache
def load_shape_network() -> SparseNetwork:
    """Return the network. Raises ValueError if it was trained on other features."""
    return SparseNetwork(LAYERS, load_parameters(WEIGHTS_PATH, FEATURE_NAMES), 3)


def predict_shape(features: VoxelFeatures, thread_count: int = 1) -> Array:
    """Return two float32 values for each voxel, shaped (GRID_SIZE, GRID_SIZE, GRID_SIZE, 2).

    The first is the signed distance, in voxels, from the surface inflated by SURFACE_OFFSET. The second is
    the log-odds that the surface which the first gives is within the tolerance of the true one.
    """
    inputs = {"voxels": features.voxels, "context": features.context}
    outputs = load_shape_network().evaluate(_TILE_INDICES, inputs, thread_count)["outputs"].reshape(-1, 2)
    field = outputs.take(VOXEL_POSITIONS, axis=0) * np.float32(1 / ACTIVATION_SCALE)
    field[:, 0] = MAX_DISTANCE - field[:, 0]  # An output of zero stands for empty space.
    field[:, 1] += _LOG_ODDS_BIAS
    return field.reshape(GRID_SIZE, GRID_SIZE, GRID_SIZE, 2)

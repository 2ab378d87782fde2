"""Converts labelled clouds to fixed-size windows of network inputs and cell labels."""

from typing import NamedTuple

import numpy as np

from bhg3d_ros import Config
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.tile_grid import MAX_DEPTH, MORTON_INDICES, TileGrid
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.core.sensing.range_image import SURFACE_THICKNESS
from bhg3d_ros.core.sensing.ray_binning import Binning, unpack_cell_index
from bhg3d_ros.scene.segmentation.network_layout import CONTEXT_TILE_SIZE, TILE_SIZE
from bhg3d_ros.scene.segmentation.range_features import (
    compute_block_features,
    compute_cell_features,
)
from bhg3d_ros.scene.segmentation.reference_planes import find_reference_planes
from bhg3d_ros.scene.stages import bin_cloud, prepare_cloud
from bhg3d_ros.scene.supports.planar_patches import find_patches
from training.networks.quantisation import quantise_features
from training.workcells.labelled_clouds import LabelledCloud
from training.workcells.labelled_scene import EMPTY

WINDOW_SHAPE = np.array([224, 320])
"""Rows and columns of cells."""
SAMPLE_CONFIG = Config().updated({"model.threads": 1, "crop.min_range": 0.04})


class Sample(NamedTuple):
    """One window of a range image."""

    blocks: Array  # (H / 4, W / 4, 16) int8
    cells: Array  # (H, W, 8) int8
    labels: Array  # (H, W) uint8
    up: Array  # (3,) float32, along the axes of the range image


def bin_labelled_cloud(cloud: LabelledCloud) -> tuple[Binning, Array]:
    """Return the range image of `cloud`, and the most common label (rows, columns) of each cell's surface."""
    binning = bin_cloud(prepare_cloud(Frame(cloud.points), SAMPLE_CONFIG), SAMPLE_CONFIG)
    return binning, _vote_labels(binning, cloud.labels)


def create_sample(cloud: LabelledCloud, rng: np.random.Generator) -> Sample:
    """Return a random window of `cloud`. The features of 40% of the samples use the upward direction."""
    binning, labels = bin_labelled_cloud(cloud)
    patches = find_patches(binning)
    up = cloud.up + rng.normal(0, 0.02, 3) if rng.random() < 0.4 else np.zeros(3)
    references = find_reference_planes(binning, patches, up, 1.0)
    slack = np.maximum(labels.shape - WINDOW_SHAPE, 0) / CONTEXT_TILE_SIZE
    corner = CONTEXT_TILE_SIZE * np.round(slack * rng.uniform(0.2, 0.8, 2)).astype(int)
    blocks = compute_block_features(
        binning, patches, references, up, 1.0, _create_window_grid(corner, CONTEXT_TILE_SIZE)
    )
    cells = compute_cell_features(binning, references, _create_window_grid(corner, TILE_SIZE))
    window_labels = labels[corner[0] :, corner[1] :][: WINDOW_SHAPE[0], : WINDOW_SHAPE[1]]
    padding = [(0, count) for count in WINDOW_SHAPE - window_labels.shape]
    return Sample(
        _convert_to_image(blocks, CONTEXT_TILE_SIZE),
        _convert_to_image(cells, TILE_SIZE),
        np.pad(window_labels, padding, constant_values=EMPTY),
        (binning.range_image.axes @ cloud.up).astype(np.float32),
    )


def _create_window_grid(corner: Array, tile_size: int) -> TileGrid:
    """Return every tile of the window whose first cell is `corner` (2,), without an index."""
    rows, columns = np.indices(WINDOW_SHAPE // tile_size).reshape(2, -1) + corner[:, None] // tile_size
    return TileGrid(rows, columns, np.empty((0, 0), int))


def _convert_to_image(features: Array, tile_size: int) -> Array:
    """Return the fixed-point `features` of a window's positions as an int8 image."""
    row_count, column_count = WINDOW_SHAPE // tile_size
    tiles = quantise_features(features).reshape(row_count, column_count, 4**MAX_DEPTH, -1)
    image = tiles.take(MORTON_INDICES, axis=2).transpose(0, 2, 1, 3, 4)
    return image.reshape(row_count << MAX_DEPTH, column_count << MAX_DEPTH, -1)


@kernel
def _vote_labels(binning: Binning, point_labels: Array) -> Array:
    """Take the majority of each cell by the Boyer-Moore algorithm."""
    image = binning.range_image.ranges
    cell_ranges = image.reshape(-1)
    labels = np.full(len(cell_ranges), EMPTY, np.uint8)
    leads = np.zeros(len(cell_ranges), np.int32)
    max_ratio = 1 + 0.75 * SURFACE_THICKNESS * binning.range_image.cell_angle
    for i in range(len(point_labels)):
        if binning.packed_cell_indices[i]:
            cell = unpack_cell_index(binning.packed_cell_indices[i] - binning.packed_corner, image.shape[1])
            if binning.ranges[i] <= max_ratio * cell_ranges[cell]:
                if leads[cell] == 0:
                    labels[cell] = point_labels[i]
                leads[cell] += 1 if labels[cell] == point_labels[i] else -1
    return labels.reshape(image.shape)

"""Runs the context network and the detail network on a range image."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.mlp import WEIGHTS_DIRECTORY
from bhg3d_ros.core.numerics.parallel import map_parallel, split_range
from bhg3d_ros.core.numerics.sparse_network import (
    ACTIVATION_SCALE,
    Activations,
    SparseNetwork,
    load_parameters,
)
from bhg3d_ros.core.numerics.tile_grid import TileGrid, create_tile_grid, get_coordinates
from bhg3d_ros.core.sensing.ray_binning import Binning
from bhg3d_ros.scene.segmentation import network_layout as layout
from bhg3d_ros.scene.segmentation.network_layout import (
    BLOCK_CHANNEL_COUNT,
    CONTEXT_TILE_SIZE,
    FIRST_BLOCK_CHANNEL,
    FIRST_UP_CHANNEL,
    MIN_GATE_LOG_ODDS,
    TILE_GATE,
    TILE_SIZE,
)
from bhg3d_ros.scene.segmentation.range_features import (
    FEATURE_NAMES,
    NOMINAL_MAX_SIZE,
    compute_block_features,
    compute_cell_features,
)
from bhg3d_ros.scene.segmentation.reference_planes import ReferencePlanes, find_reference_planes
from bhg3d_ros.scene.supports.planar_patches import Patches
from bhg3d_ros.scene.supports.structure_map import StructureMap

WEIGHTS_PATH = WEIGHTS_DIRECTORY / "segmentation.npz"
_EMPTY_LOG_ODDS = -20.0
_MIN_TILES_PER_THREAD = 40
_OUTPUT_DEPTH = layout.CONTEXT_LAYERS[-1].depth
_TILES_PER_SIDE = CONTEXT_TILE_SIZE // TILE_SIZE


class Context(NamedTuple):
    """The context network's result."""

    structure_map: StructureMap
    references: ReferencePlanes
    activations: Activations
    gated_positions: Array
    """For each tile of the image, its row in `tile_outputs` if it may show an object, or else -1."""


class CellPrediction(NamedTuple):
    """The detail network's fixed-point outputs, whose channels `network_layout` names."""

    grid: TileGrid
    cell_outputs: Array
    """(64 T, 16) for the T tiles of `grid`."""
    embeddings: Array
    """(16 T, 16)."""
    descriptors: Array
    """(16 T, DESCRIPTOR_SIZE)."""
    cell_features: Array
    """(64 T, 8) the network's input."""


@cache
def load_networks() -> tuple[SparseNetwork, SparseNetwork]:
    """Return the context and the detail network. Raises ValueError if they were trained on other features."""
    parameters = load_parameters(WEIGHTS_PATH, FEATURE_NAMES)
    return SparseNetwork(layout.CONTEXT_LAYERS, parameters, 2), SparseNetwork(
        layout.DETAIL_LAYERS, parameters, 2
    )


def predict_context(binning: Binning, patches: Patches, up: Array | None, config: Config) -> Context:
    """Classify the blocks of `patches`, and select tiles. `up` (3,) is in the sensor's frame."""
    scale = max(config.objects.max_size / NOMINAL_MAX_SIZE, 1.0)
    given_up = np.zeros(3) if up is None else up
    references = find_reference_planes(binning, patches, given_up, scale)
    min_ranges = _find_tile_min_ranges(binning.range_image.ranges)
    has_cells = np.isfinite(min_ranges).reshape(
        len(min_ranges) // _TILES_PER_SIDE, _TILES_PER_SIDE, -1, _TILES_PER_SIDE
    )
    grid = create_tile_grid(np.asarray(has_cells.any(axis=(1, 3))))
    blocks = _map_tiles(
        partial(compute_block_features, binning, patches, references, given_up, scale),
        grid,
        config.model.threads,
    )
    activations = load_networks()[0].evaluate(grid.indices, {"blocks": blocks}, config.model.threads)
    log_odds = np.full((BLOCK_CHANNEL_COUNT, *patches.shape), _EMPTY_LOG_ODDS, np.float32)
    gated_positions = np.full(min_ranges.shape, -1)
    up_sum = _decode_tiles(
        grid,
        blocks,
        activations["tile_outputs"],
        min_ranges,
        config.crop.max_range,
        log_odds,
        gated_positions,
    )
    if up is None:
        up = np.array(up_sum) @ binning.range_image.axes
        up /= np.linalg.norm(up)
    block_log_odds = log_odds.reshape(BLOCK_CHANNEL_COUNT, -1)
    structure_map = StructureMap(
        object_log_odds=block_log_odds[layout.BLOCK_IS_OBJECT],
        support_log_odds=block_log_odds[layout.BLOCK_IS_SUPPORT],
        container_log_odds=block_log_odds[layout.BLOCK_IS_CONTAINER],
        up=up,
    )
    return Context(structure_map, references, activations, gated_positions)


def predict_cells(binning: Binning, context: Context, thread_count: int) -> CellPrediction:
    """Return the detail network's outputs on the tiles that `context` selects."""
    grid = create_tile_grid(context.gated_positions >= 0)
    positions = context.gated_positions[grid.rows, grid.columns]
    tile_features = context.activations["decoded8"]
    block_features = context.activations["encoded4"]
    inputs = {
        "cells": _map_tiles(partial(compute_cell_features, binning, context.references), grid, thread_count),
        "encoded4": block_features.reshape(-1, 4, block_features.shape[1]).take(positions, axis=0),
        "decoded8": tile_features.take(positions, axis=0),
    }
    activations = load_networks()[1].evaluate(grid.indices, inputs, thread_count)
    return CellPrediction(
        grid, *(activations[name] for name in ("cell_outputs", "embeddings", "merged2", "cells"))
    )


def _map_tiles(compute_features: Callable[[TileGrid], Array], grid: TileGrid, thread_count: int) -> Array:
    """Return the features of the tiles of `grid`, computed in one chunk for each thread."""
    chunks = [
        TileGrid(grid.rows[start:stop], grid.columns[start:stop], grid.indices)
        for start, stop in split_range(len(grid.rows), thread_count, _MIN_TILES_PER_THREAD)
    ]
    return np.concatenate(map_parallel(compute_features, chunks, thread_count))


@kernel
def _find_tile_min_ranges(ranges: Array) -> Array:
    """Return the minimum of the non-zero `ranges` in each tile, or infinity, over whole context tiles."""
    row_count = (ranges.shape[0] + CONTEXT_TILE_SIZE - 1) // CONTEXT_TILE_SIZE * _TILES_PER_SIDE
    column_count = (ranges.shape[1] + CONTEXT_TILE_SIZE - 1) // CONTEXT_TILE_SIZE * _TILES_PER_SIDE
    minima = np.empty((row_count, column_count), np.float32)
    column_minima = np.empty(column_count * TILE_SIZE, np.float32)
    for tile_row in range(row_count):
        column_minima[:] = np.inf
        for row in range(tile_row * TILE_SIZE, min((tile_row + 1) * TILE_SIZE, len(ranges))):
            for column in range(ranges.shape[1]):
                value = ranges[row, column]
                column_minima[column] = value if 0 < value < column_minima[column] else column_minima[column]
        for tile_column in range(column_count):
            minimum = np.float32(np.inf)
            for i in range(TILE_SIZE):
                minimum = min(minimum, column_minima[tile_column * TILE_SIZE + i])
            minima[tile_row, tile_column] = minimum
    return minima


@kernel
def _decode_tiles(
    grid: TileGrid,
    blocks: Array,
    tile_outputs: Array,
    min_ranges: Array,
    max_range: float,
    log_odds: Array,
    gated_positions: Array,
) -> tuple[float, float, float]:
    """Fill `log_odds` and `gated_positions`. Return the sum of the tiles' upward directions."""
    up_right = 0.0
    up_down = -1e-3  # The direction for a frame without cells.
    up_forward = 0.0
    for position in range(len(tile_outputs)):
        row, column = get_coordinates(grid, position, _OUTPUT_DEPTH)
        if min_ranges[row, column] == np.inf:
            continue
        up_right += tile_outputs[position, FIRST_UP_CHANNEL]
        up_down += tile_outputs[position, FIRST_UP_CHANNEL + 1]
        up_forward += tile_outputs[position, FIRST_UP_CHANNEL + 2]
        is_gated = tile_outputs[position, TILE_GATE] > MIN_GATE_LOG_ODDS * ACTIVATION_SCALE
        if is_gated and min_ranges[row, column] <= max_range:
            gated_positions[row, column] = position
        for child in range(4):
            if blocks[4 * position + child, 0] > 0:  # The coverage is positive if the block has a cell.
                for channel in range(BLOCK_CHANNEL_COUNT):
                    value = tile_outputs[
                        position, FIRST_BLOCK_CHANNEL + BLOCK_CHANNEL_COUNT * child + channel
                    ]
                    log_odds[channel, 2 * row + child // 2, 2 * column + child % 2] = value / ACTIVATION_SCALE
    return up_right, up_down, up_forward

"""The sparse networks in float32, with gradients for PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.fixed_point_intrinsics import CHANNEL_GROUP_SIZE
from bhg3d_ros.core.numerics.sparse_network import Layer
from bhg3d_ros.core.numerics.tile_grid import (
    MORTON_COLUMNS,
    MORTON_ROWS,
    TILE_MARGIN,
    create_stencil,
    create_tile_grid,
)
from training.networks.convolution_kernels import (
    compute_weight_gradient,
    convolve_rows,
)
from training.networks.network_parameters import Convolutions


class _Convolution(torch.autograd.Function):
    """A convolution whose table is symmetric, so that the source's gradient is one with reversed taps."""

    @staticmethod
    def forward(context: Any, source: Tensor, weights: Tensor, biases: Tensor, table: Array) -> Tensor:
        padded_source = _pad_rows(source)
        context.arguments = (padded_source, weights.detach(), table)
        return _convolve(padded_source, table, weights.detach(), biases.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        padded_source, weights, table = context.arguments
        padded_gradient = _pad_rows(gradient)
        source_gradient = None
        if context.needs_input_grad[0]:
            reversed_weights = (
                weights.view(len(weights), table.shape[1], -1).flip(1).transpose(0, 2).flatten(1)
            )
            source_gradient = _convolve(
                padded_gradient, table, reversed_weights, torch.zeros(len(reversed_weights))
            )
        weight_gradient = compute_weight_gradient(padded_source, table, padded_gradient[1:])
        return source_gradient, torch.from_numpy(weight_gradient).T, gradient.sum(0), None


def _pad_rows(rows: Tensor) -> Array:
    padded = np.empty((len(rows) + 1, rows.shape[1]), np.float32)
    padded[0] = 0
    padded[1:] = rows.detach().numpy()
    return padded


def _convolve(padded_source: Array, table: Array, weights: Tensor, biases: Tensor) -> Tensor:
    grouped = weights.reshape(-1, CHANNEL_GROUP_SIZE, weights.shape[1]).transpose(1, 2).contiguous()
    return torch.from_numpy(convolve_rows(padded_source, table, grouped.numpy(), biases.numpy()))


def build_neighbour_table(tile_indices: Array, depth: int, dilation: int) -> Array:
    """Return the table of a convolution over the positions at `depth`, given the result of `index_tiles`."""
    tile_offsets, positions = create_stencil(depth, dilation, tile_indices.ndim)
    slot_offsets = tile_offsets @ tile_indices.strides // tile_indices.itemsize
    tiles = tile_indices.take(np.flatnonzero(tile_indices >= 0)[:, None, None] + slot_offsets)
    return np.maximum(tiles * len(positions) + positions, -1).reshape(-1, positions.shape[1])


def evaluate_rows(
    layers: Sequence[Layer],
    convolutions: Convolutions,
    inputs: Mapping[str, Tensor],
    get_table: Callable[[int, int], Array],
) -> dict[str, Tensor]:
    """Return each layer's rows (N, C), given those of `inputs` and the table of each depth and dilation."""
    activations = dict(inputs)
    for layer in (layer for layer in layers if layer.source):
        weights, biases = convolutions[layer.name]
        source = activations[layer.source]
        if layer.dilation:
            table = get_table(layer.depth, layer.dilation)
        else:
            source = source.view(-1, weights.shape[1])
            table = np.arange(len(source))[:, None]
        values = _Convolution.apply(source, weights, biases.repeat(len(weights) // len(biases)), table)
        values = values + activations[layer.addend].view_as(values) if layer.addend else values
        activations[layer.name] = (values.relu_() if layer.has_relu else values).view(-1, layer.channel_count)
    return activations


def evaluate_layers(
    layers: Sequence[Layer],
    convolutions: Convolutions,
    inputs: Mapping[str, Tensor],
    is_active: Tensor,
    output_names: Sequence[str],
) -> dict[str, Tensor]:
    """Return the images (B, C, H, W) of `output_names`, given `inputs` and a tile mask (B, 1, h, w)."""
    batch_size, _, height, width = is_active.shape
    # The samples lie below each other in one grid, too far apart for a convolution to join them.
    grid = create_tile_grid(functional.pad(is_active, (0, 0, 0, TILE_MARGIN)).reshape(-1, width).numpy())
    tile_rows = grid.rows - grid.rows // (height + TILE_MARGIN) * TILE_MARGIN

    def find_pixels(depth: int) -> Tensor:
        rows = (tile_rows[:, None] << depth) + MORTON_ROWS[: 4**depth]
        columns = (grid.columns[:, None] << depth) + MORTON_COLUMNS[: 4**depth]
        return torch.from_numpy((rows * (width << depth) + columns).ravel())

    rows = {
        layer.name: inputs[layer.name]
        .permute(0, 2, 3, 1)
        .flatten(0, 2)
        .index_select(0, find_pixels(layer.depth))
        for layer in layers
        if not layer.source
    }
    activations = evaluate_rows(
        layers, convolutions, rows, cache(partial(build_neighbour_table, grid.indices))
    )
    images = {}
    for layer in (layer for layer in layers if layer.name in output_names):
        image = torch.zeros(batch_size, height << layer.depth, width << layer.depth, layer.channel_count)
        pixels = image.flatten(0, 2).index_copy_(0, find_pixels(layer.depth), activations[layer.name])
        images[layer.name] = pixels.view_as(image).permute(0, 3, 1, 2)
    return images

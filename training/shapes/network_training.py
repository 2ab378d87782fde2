"""Fits the shape network to a fixed set of samples."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.shape_network import LAYERS
from bhg3d_ros.core.completion.voxel_features import (
    CONTEXT_DEPTH,
    FEATURE_NAMES,
    TILE_COUNT,
    ContextFeatures,
    list_positions,
)
from bhg3d_ros.core.numerics.tile_grid import MAX_DEPTH
from training.networks.network_parameters import NetworkParameters
from training.networks.optimiser import Optimiser
from training.shapes.losses import compute_losses
from training.shapes.samples import Sample

_BATCH_SIZE = 24
_CHUNK_SIZE = 8  # samples whose activations stay in the cache
_WEIGHT_DECAY = 0.3  # With less, the coarsest activations grow beyond the range of fixed point.
_WARM_UP_STEP_COUNT = 100
_MIRROR_SIGNS = np.where(np.isin(ContextFeatures._fields, ("position_y", "ray_y", "up_y")), -1, 1).astype(
    np.int8
)


def _find_mirrored_positions(depth: int) -> Array:
    """Return for each position at `depth` the index of its mirror image along y."""
    size = TILE_COUNT << depth
    i, j, k = list_positions(depth).T
    indices = np.empty((size,) * 3, int)
    indices[i, j, k] = np.arange(len(i))
    return indices[i, size - 1 - j, k]


_MIRRORED_VOXELS = _find_mirrored_positions(MAX_DEPTH)
_MIRRORED_BLOCKS = _find_mirrored_positions(CONTEXT_DEPTH)


def mirror_sample(sample: Sample) -> Sample:
    """Return the sample of the same scene, mirrored along the grid's y axis."""
    return Sample(
        sample.voxels.take(_MIRRORED_VOXELS, axis=0),
        sample.context.take(_MIRRORED_BLOCKS, axis=0) * _MIRROR_SIGNS,
        sample.distances[:, ::-1],
    )


def create_parameters(seed: int) -> NetworkParameters:
    """Return random parameters of the shape network."""
    return NetworkParameters([LAYERS], 3, FEATURE_NAMES, seed)


def take_step(
    parameters: NetworkParameters, optimiser: Optimiser, batch: Sequence[Sample], rate: float
) -> Array:
    """Update `parameters` from `batch` at the learning `rate`. Return the mean of `compute_losses`."""
    chunks = [batch[start : start + _CHUNK_SIZE] for start in range(0, len(batch), _CHUNK_SIZE)]
    total = np.zeros(2)
    parameters.weights.grad = parameters.biases.grad = None
    for chunk in chunks:
        losses = compute_losses(
            parameters.split_convolutions(), Sample(*map(np.stack, zip(*chunk, strict=True)))
        )
        (losses.sum() / len(chunks)).backward()
        total += losses.detach().numpy()
    optimiser.apply_gradients(parameters.weights.grad, parameters.biases.grad, rate)
    return total / len(chunks)


def train_network(
    parameters: NetworkParameters, samples: Sequence[Sample], step_count: int, learning_rate: float, seed: int
) -> Iterator[Array]:
    """Update `parameters`, and yield the losses of each step. The learning rate falls linearly to zero."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rng = np.random.default_rng(seed)
    optimiser = Optimiser(parameters, _WEIGHT_DECAY)
    for step in range(step_count):
        batch = [samples[index] for index in rng.integers(len(samples), size=_BATCH_SIZE)]
        batch[::2] = map(mirror_sample, batch[::2])
        rate = learning_rate * min((step + 1) / _WARM_UP_STEP_COUNT, 1 - step / step_count)
        yield take_step(parameters, optimiser, batch, rate)

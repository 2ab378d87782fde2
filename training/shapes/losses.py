"""The training losses of the shape network."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.shape_network import LAYERS, VOXEL_POSITIONS
from bhg3d_ros.core.completion.voxel_features import (
    LOG_SIZE_OFFSET,
    MAX_DISTANCE,
    TILE_COUNT,
    ContextFeatures,
)
from bhg3d_ros.core.completion.voxel_grid import GRID_SIZE
from bhg3d_ros.core.numerics.sparse_network import ACTIVATION_SCALE
from bhg3d_ros.core.numerics.tile_grid import TILE_MARGIN, index_tiles
from training.networks.network_parameters import Convolutions
from training.networks.quantisation import FEATURE_STEP
from training.networks.trainable_network import build_neighbour_table, evaluate_rows
from training.shapes.samples import DISTANCE_STEP, Sample

_FIRST_SIZE_CHANNEL = ContextFeatures._fields.index("log_size_x")
_ERROR_SCALE = 1.5  # tolerances, beyond which the loss grows logarithmically
_SMOOTH_ERROR = 0.15  # tolerances, below which it is quadratic
_TYPICAL_BAND_SIZE = 2500  # voxels near a surface
_OUTSIDE_WEIGHT = 0.3  # of a voxel that is over MAX_DISTANCE outside the true surface
_INSIDE_WEIGHT = 0.5  # likewise, inside
# In tolerances along the normal. It exceeds 1 since the nearest true point is often to one side.
_MAX_CORRECT_ERROR = 1.2
_PROBABILITY_WEIGHT = 0.3


@cache
def _create_table_getter(batch_size: int) -> Callable[[int, int], Array]:
    """The samples lie behind each other in one grid, too far apart for a convolution to join them."""
    is_active = np.zeros((batch_size, TILE_COUNT + TILE_MARGIN, TILE_COUNT, TILE_COUNT), bool)
    is_active[:, :TILE_COUNT] = True
    return cache(partial(build_neighbour_table, index_tiles(is_active.reshape(-1, TILE_COUNT, TILE_COUNT))))


def predict_fields(convolutions: Convolutions, batch: Sample) -> tuple[Tensor, Tensor]:
    """Return the two channels of `predict_shape`, each (B, GRID_SIZE, GRID_SIZE, GRID_SIZE)."""
    batch_size = len(batch.voxels)
    inputs = {
        name: torch.from_numpy(features * np.float32(FEATURE_STEP / ACTIVATION_SCALE)).flatten(0, 1)
        for name, features in (("voxels", batch.voxels), ("context", batch.context))
    }
    outputs = evaluate_rows(LAYERS, convolutions, inputs, _create_table_getter(batch_size))["outputs"]
    channels = outputs.view(batch_size, -1, 2).permute(2, 0, 1).reshape(2 * batch_size, -1)
    fields = channels.gather(1, torch.from_numpy(VOXEL_POSITIONS).expand_as(channels))
    distances, log_odds = fields.view(2, batch_size, GRID_SIZE, GRID_SIZE, GRID_SIZE)
    return MAX_DISTANCE - distances, log_odds


def compute_losses(convolutions: Convolutions, batch: Sample) -> Tensor:
    """Return the loss of the distances and that of the probabilities, for stacked samples."""
    distances, log_odds = predict_fields(convolutions, batch)
    targets = torch.from_numpy(batch.distances * np.float32(DISTANCE_STEP))
    log_sizes = batch.context[:, 0, _FIRST_SIZE_CHANNEL:][:, :3] * np.float32(FEATURE_STEP / ACTIVATION_SCALE)
    sizes = torch.from_numpy(np.exp((log_sizes + LOG_SIZE_OFFSET) / 2))[..., None, None, None]
    is_truncated = targets.abs() > MAX_DISTANCE - DISTANCE_STEP
    errors = distances - targets
    errors = errors * ~(is_truncated & (errors * targets > 0))  # A truncated target is a bound.
    magnitudes = ((errors * sizes.mean(1)).square() + _SMOOTH_ERROR**2).sqrt() - _SMOOTH_ERROR
    voxel_weights = torch.where(is_truncated, torch.where(targets > 0, _OUTSIDE_WEIGHT, _INSIDE_WEIGHT), 1.0)
    distance_loss = (
        _ERROR_SCALE
        * (voxel_weights * (magnitudes / _ERROR_SCALE).log1p()).sum()
        / (len(targets) * _TYPICAL_BAND_SIZE)
    )

    with torch.no_grad():
        slopes = torch.stack(torch.gradient(distances, dim=(1, 2, 3)), 1).square() + 1e-4
        squared_steps = slopes.sum(1) / (slopes / sizes.square()).sum(1)  # of one voxel along the normal
        is_correct = (errors.square() * squared_steps < _MAX_CORRECT_ERROR**2) & ~is_truncated
        weights = (1 - distances.abs()).clamp(min=0)
    cross_entropy = functional.binary_cross_entropy_with_logits(
        log_odds, is_correct.float(), weights, reduction="sum"
    )
    return torch.stack(
        [distance_loss, _PROBABILITY_WEIGHT * cross_entropy / (weights.sum() + _TYPICAL_BAND_SIZE)]
    )

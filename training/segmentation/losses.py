"""The training losses of the segmentation networks. Images are (B, C, H, W)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bhg3d_ros.core.numerics.sparse_network import ACTIVATION_SCALE
from bhg3d_ros.scene.segmentation import network_layout as layout
from bhg3d_ros.scene.supports.planar_patches import BLOCK_SIZE
from training.networks.network_parameters import Convolutions
from training.networks.quantisation import FEATURE_STEP
from training.networks.trainable_network import evaluate_layers
from training.workcells.labelled_scene import (
    CONTAINER,
    EMPTY,
    FIRST_OBJECT,
    MAX_OBJECT_COUNT,
    NOISE,
    SUPPORT,
)

_EMBEDDED_FRACTION = 0.25  # of the positions, which enter the embedding loss
_CROP_SHAPE = (15, 18)  # tiles
_BOUNDARY_WEIGHT = 5.0  # of a link between two objects


class Losses(NamedTuple):
    """The terms of the total loss, with their weights."""

    gate: Tensor
    structure: Tensor
    up: Tensor
    cells: Tensor
    links: Tensor
    embeddings: Tensor


def compute_losses(convolutions: Convolutions, batch: Sequence[Tensor]) -> Tensor:
    """Return the fields (6, B) of `Losses` for a `batch` of the fields of `Sample`.

    The detail network sees a part of each sample, of _CROP_SHAPE tiles, in which many tiles are active.
    """
    blocks, cells, labels, up = batch
    labels = torch.where(labels == EMPTY, -1, labels.float())[:, None]
    highest_labels = functional.max_pool2d(labels, layout.TILE_SIZE)
    has_cells = highest_labels >= 0
    is_context_active = (
        functional.max_pool2d(highest_labels, layout.CONTEXT_TILE_SIZE // layout.TILE_SIZE) >= 0
    )
    inputs = {"blocks": _decode_features(blocks.permute(0, 3, 1, 2))}
    context = evaluate_layers(
        layout.CONTEXT_LAYERS,
        convolutions,
        inputs,
        is_context_active,
        ("encoded4", "decoded8", "tile_outputs"),
    )
    tile_outputs = context["tile_outputs"]
    gate = tile_outputs[:, layout.TILE_GATE, None]
    is_near_object = functional.max_pool2d(labels, layout.TILE_SIZE + 4, layout.TILE_SIZE, 2) >= FIRST_OBJECT
    gate_losses = _compute_cross_entropy(gate, is_near_object) * (1 + is_near_object)
    up_errors = tile_outputs.narrow(1, layout.FIRST_UP_CHANNEL, 3) - up[..., None, None]
    structure_loss = _compute_structure_loss(tile_outputs, labels)

    # Half of the samples get every tile near an object. The others see the gate's misses as the product does.
    is_forced, threshold_offset = torch.rand((2, len(up), 1, 1, 1))
    is_gated = gate > layout.MIN_GATE_LOG_ODDS + 2 * threshold_offset - 1
    is_active = (is_gated | is_near_object & (is_forced < 0.5)) & has_cells
    crop = _choose_crops(is_active * (0.3 + is_near_object))
    is_active = crop(is_active)
    inputs = {name: crop(context[name]) for name in ("encoded4", "decoded8")}
    inputs["cells"] = _decode_features(crop(cells.permute(0, 3, 1, 2)))
    detail = evaluate_layers(
        layout.DETAIL_LAYERS, convolutions, inputs, is_active, ("cell_outputs", "embeddings")
    )
    cell_outputs = detail["cell_outputs"][:, : layout.CELL_JOINS_DOWN + 1]
    active_cells = is_active.repeat_interleave(layout.TILE_SIZE, 2).repeat_interleave(layout.TILE_SIZE, 3)
    labels = torch.where(active_cells, crop(labels), -1)
    filled_labels = torch.where(active_cells, _fill_holes(_fill_holes(labels)), -1)
    cell_weights = (filled_labels >= 0) * (0.2 + 0.8 * (labels >= 0))
    cell_losses = _compute_cross_entropy(
        cell_outputs[:, layout.CELL_IS_OBJECT, None], filled_labels >= FIRST_OBJECT
    )
    losses = Losses(
        gate=2 * _average(gate_losses, has_cells, 200),
        structure=structure_loss,
        up=0.25 * _average((up_errors.square().sum(1, keepdim=True) + 0.003).sqrt(), has_cells, 200),
        cells=4 * _average(cell_losses, cell_weights, 4000),
        links=_compute_link_loss(cell_outputs, filled_labels, cell_weights),
        embeddings=_compute_embedding_loss(detail["embeddings"], labels),
    )
    return torch.stack(list(losses))


def _decode_features(image: Tensor) -> Tensor:
    return image.float() * (FEATURE_STEP / ACTIVATION_SCALE)


def _choose_crops(tile_weights: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that crops images of any resolution to a window with high `tile_weights`."""
    sums = functional.avg_pool2d(tile_weights, _CROP_SHAPE, 1)
    corners = (sums * (1 + 0.5 * torch.rand_like(sums))).flatten(1).argmax(1)[:, None]
    samples = torch.arange(len(corners))[:, None, None]

    def crop(image: Tensor) -> Tensor:
        factor = image.shape[2] // tile_weights.shape[2]
        rows = corners // sums.shape[3] * factor + torch.arange(_CROP_SHAPE[0] * factor)
        columns = corners % sums.shape[3] * factor + torch.arange(_CROP_SHAPE[1] * factor)
        return image.permute(0, 2, 3, 1)[samples, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)

    return crop


def _compute_cross_entropy(log_odds: Tensor, targets: Tensor) -> Tensor:
    return functional.softplus(log_odds) - log_odds * targets


def _average(losses: Tensor, weights: Tensor, prior_weight: float) -> Tensor:
    """Return each sample's weighted mean (B,), in which `prior_weight` discounts small samples."""
    return (losses * weights).flatten(1).sum(1) / (weights.flatten(1).sum(1) + prior_weight)


def _fill_holes(labels: Tensor) -> Tensor:
    """Give empty cells a neighbour's label, so that the links of a sparse cloud pass through them."""
    return torch.where(labels < 0, functional.max_pool2d(labels, 3, 1, 1), labels)


def _compute_structure_loss(tile_outputs: Tensor, labels: Tensor) -> Tensor:
    batch_size, _, height, width = tile_outputs.shape
    children = tile_outputs[:, layout.FIRST_BLOCK_CHANNEL :].reshape(batch_size, 2, 2, -1, height, width)
    log_odds = children.permute(0, 3, 4, 1, 5, 2).reshape(batch_size, -1, 2 * height, 2 * width)
    masks = {
        layout.BLOCK_IS_OBJECT: labels >= FIRST_OBJECT,
        layout.BLOCK_IS_SUPPORT: (labels == SUPPORT) | (labels == SUPPORT + CONTAINER),
        layout.BLOCK_IS_CONTAINER: (labels == CONTAINER) | (labels == SUPPORT + CONTAINER),
    }
    coverage = functional.avg_pool2d(((labels >= 0) & (labels != NOISE)).float(), BLOCK_SIZE)
    fractions = functional.avg_pool2d(torch.cat([masks[i] for i in sorted(masks)], 1).float(), BLOCK_SIZE)
    losses = _compute_cross_entropy(log_odds, fractions / (coverage + 1e-6)).sum(1, keepdim=True)
    return 0.6 * _average(losses, coverage.sqrt(), 500)


def _compute_link_loss(cell_outputs: Tensor, labels: Tensor, cell_weights: Tensor) -> Tensor:
    total = torch.zeros(())
    for channel, axis in ((layout.CELL_JOINS_RIGHT, 3), (layout.CELL_JOINS_DOWN, 2)):
        neighbours = labels.roll(-1, axis)
        is_same = labels == neighbours
        weights = cell_weights * (labels >= FIRST_OBJECT) * (neighbours >= FIRST_OBJECT)
        losses = _compute_cross_entropy(cell_outputs[:, channel, None], is_same)
        total = total + 2 * _average(losses * torch.where(is_same, 1, _BOUNDARY_WEIGHT), weights, 2000)
    return total


def _compute_embedding_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """Classify each position by its distance from each object's mean embedding, over that object's radius."""
    highest = functional.max_pool2d(labels, 2).flatten(1)
    lowest = -functional.max_pool2d(-torch.where(labels >= FIRST_OBJECT, labels, EMPTY), 2).flatten(1)
    is_pure = highest == lowest
    indices = (
        (is_pure + 0.5 * torch.rand_like(highest))
        .topk(int(_EMBEDDED_FRACTION * highest.shape[1]), sorted=False)
        .indices
    )
    object_indices = torch.where(is_pure, highest - FIRST_OBJECT, -1).gather(1, indices)
    members = (object_indices[..., None] == torch.arange(MAX_OBJECT_COUNT)).float()
    values = outputs.flatten(2).transpose(1, 2).gather(1, indices[..., None].expand(-1, -1, outputs.shape[1]))
    coordinates = torch.stack([indices // outputs.shape[3], indices % outputs.shape[3]], 2) * (
        2 / layout.EMBEDDING_UNIT
    )
    embeddings = values[..., : layout.EMBEDDING_SIZE] + functional.pad(
        coordinates, (0, layout.EMBEDDING_SIZE - 2)
    )
    log_radii = values[..., layout.EMBEDDING_LOG_RADIUS, None]

    counts = members.sum(1, keepdim=True)
    mean_weights = members / (counts + 1e-6)
    means = mean_weights.transpose(1, 2) @ embeddings
    mean_log_radii = (mean_weights * log_radii).sum(1, keepdim=True)
    squared_distances = (embeddings[:, :, None] - means[:, None]).square().sum(3)
    log_odds = 5 * (mean_log_radii - 0.5 * (squared_distances + 0.01).log())
    losses = (_compute_cross_entropy(log_odds, members) * (counts > 2)).sum(2)
    losses = losses + 0.1 * (members * (log_radii - mean_log_radii.detach()).square()).sum(2)
    weights = (members * ((counts + 20) / 300) ** -0.35).sum(2)  # Small objects count more per position.
    return 1.2 * _average(losses, weights, 200)

"""The trainable parameters of convolutional networks, and their conversion to fixed point."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.feature_schema import FeatureNames
from bhg3d_ros.core.numerics.sparse_network import ACTIVATION_SCALE, WEIGHT_SCALE, Layer

_BIAS_SCALE = ACTIVATION_SCALE * WEIGHT_SCALE

Convolutions = dict[str, tuple[Tensor, Tensor]]
"""The weight matrix and the bias of each layer, by name."""


class NetworkParameters:
    """The weights and biases of `networks`, as two flat tensors."""

    def __init__(
        self,
        networks: Sequence[Sequence[Layer]],
        dimension_count: int,
        feature_names: FeatureNames,
        seed: int,
    ) -> None:
        self._feature_names = feature_names
        self.layers: list[Layer] = []
        self.shapes: list[tuple[int, int]] = []
        for layers in networks:
            layers_by_name = {layer.name: layer for layer in layers}
            self.layers += [layer for layer in layers if layer.source]
            self.shapes += [
                layer.get_weight_shape(layers_by_name[layer.source], dimension_count)
                for layer in layers
                if layer.source
            ]
        rng = np.random.default_rng(seed)
        weights = [
            rng.standard_normal(shape).ravel()
            * (0.3 if layer.addend or not layer.has_relu else 1.2)
            / shape[1] ** 0.5
            for layer, shape in zip(self.layers, self.shapes, strict=True)
        ]
        self.weights = torch.tensor(np.concatenate(weights, dtype=np.float32), requires_grad=True)
        self.biases = torch.zeros(sum(layer.channel_count for layer in self.layers), requires_grad=True)

    def split_convolutions(self) -> Convolutions:
        """Return views of each layer's parameters."""
        weights = self.weights.split([rows * columns for rows, columns in self.shapes])
        biases = self.biases.split([layer.channel_count for layer in self.layers])
        entries = zip(self.layers, self.shapes, weights, biases, strict=True)
        return {layer.name: (weight.view(shape), bias) for layer, shape, weight, bias in entries}

    @torch.no_grad()
    def export_fixed_point(self) -> dict[str, Array]:
        """Return the parameters as `SparseNetwork` takes them."""
        arrays = {}
        for name, (weight, bias) in self.split_convolutions().items():
            scaled_weight = (weight * WEIGHT_SCALE).round().clamp(-32767, 32767)
            arrays[f"{name}_weights"] = scaled_weight.short().numpy()
            arrays[f"{name}_biases"] = (
                (bias * _BIAS_SCALE).round().int().repeat(len(weight) // len(bias)).numpy()
            )
        return arrays

    def save(self, path: Path) -> None:
        """Atomically write the file of weights that the product loads."""
        temporary_path = path.with_suffix(".partial.npz")
        np.savez_compressed(temporary_path, feature_names=self._feature_names, **self.export_fixed_point())
        temporary_path.replace(path)

    @torch.no_grad()
    def import_fixed_point(self, arrays: Mapping[str, Array]) -> None:
        """Set the parameters from the result of `export_fixed_point`."""
        for name, (weight, bias) in self.split_convolutions().items():
            weight[:] = torch.tensor(arrays[f"{name}_weights"] / WEIGHT_SCALE)
            bias[:] = torch.tensor(arrays[f"{name}_biases"][: len(bias)] / _BIAS_SCALE)

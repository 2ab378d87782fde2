"""Muon (Jordan et al., 2024) for the weight matrices, and Adam for the biases."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from training.networks.network_parameters import NetworkParameters

_MOMENTUM_RATE = 0.05
_SECOND_MOMENT_RATE = 0.01
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATION_COUNT = 5


class Optimiser:
    """Updates `parameters` in place."""

    def __init__(self, parameters: NetworkParameters, weight_decay: float = 0.03) -> None:
        self._weight_decay = weight_decay
        self._parameters = parameters
        # Matrices of one shape are orthogonalised in one batch.
        starts = np.cumsum([0, *np.prod(parameters.shapes, axis=1)])
        indices_by_shape = defaultdict(list)
        for shape, (start, stop) in zip(parameters.shapes, pairwise(starts), strict=True):
            indices = np.arange(start, stop).reshape(shape)
            indices = indices.T if shape[0] > shape[1] else indices
            indices_by_shape[indices.shape].append(indices)
        self._batch_indices = [torch.tensor(np.array(batch)) for batch in indices_by_shape.values()]
        self._weight_momentum = torch.zeros_like(parameters.weights)
        self._bias_momentum = torch.zeros_like(parameters.biases)
        self._bias_second_moment = torch.full_like(parameters.biases, 1e-4)

    @torch.no_grad()
    def apply_gradients(self, weight_gradient: Tensor, bias_gradient: Tensor, learning_rate: float) -> None:
        """Take one step. The gradient's norm is first limited to 3."""
        clip_factor = (3 / weight_gradient.norm()).clamp(max=1)
        weight_gradient = (weight_gradient * clip_factor).nan_to_num(0, 0, 0)
        bias_gradient = (bias_gradient * clip_factor).nan_to_num(0, 0, 0)
        self._weight_momentum.lerp_(weight_gradient, _MOMENTUM_RATE)
        update = weight_gradient.lerp(self._weight_momentum, 1 - _MOMENTUM_RATE)
        for indices in self._batch_indices:  # The factor gives the root mean square of an update by Adam.
            update[indices] = 0.2 * indices.shape[2] ** 0.5 * self._orthogonalise(update[indices])
        self._parameters.weights.sub_(
            learning_rate * (update + self._weight_decay * self._parameters.weights)
        )
        self._bias_momentum.lerp_(bias_gradient, _MOMENTUM_RATE)
        self._bias_second_moment.lerp_(bias_gradient.square(), _SECOND_MOMENT_RATE)
        self._parameters.biases.sub_(
            learning_rate * self._bias_momentum / (self._bias_second_moment.sqrt() + 1e-8)
        )

    def _orthogonalise(self, matrices: Tensor) -> Tensor:
        linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
        matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
        for _ in range(_NEWTON_SCHULZ_ITERATION_COUNT):
            gram = matrices @ matrices.mT
            polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
            matrices = matrices.baddbmm(polynomial, matrices, beta=linear)
        return matrices

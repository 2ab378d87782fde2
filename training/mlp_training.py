"""Fits a `Network` by Adam with decoupled weight decay."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.mlp import Network, standardise_features

_BATCH_SIZE = 512
_SCALING_ROW_COUNT = 50_000  # rows from which each feature's mean and standard deviation are estimated
_MAX_LEARNING_RATE = 0.006
_WARM_UP_STEP_COUNT = 100
_FIRST_MOMENT_RATE = 0.1  # 1 - beta1
_SECOND_MOMENT_RATE = 0.005  # 1 - beta2

LossGradient = Callable[[Array, Array], Array]
"""The derivative of a loss by the outputs, from the outputs and the targets."""


class TrainingSamples(NamedTuple):
    """Rows to fit. The network's outputs are added to `offsets` and compared with `targets`.

    A row may be a group of G inputs with one output each, which the loss compares with each other.
    """

    features: Array  # (N, C), or (N, G, C)
    targets: Array  # (N,), (N, K) or (N, G)
    weights: Array  # (N,) rows are drawn in proportion to these
    offsets: Array  # (N,) or (N, G)


class _Layer(NamedTuple):
    """Views into a network's flat weights, or into their gradient."""

    matrix: Array  # (input_count, output_count)
    bias: Array  # (output_count,)


def concatenate_samples(batches: Iterable[TrainingSamples]) -> TrainingSamples:
    """Return the rows of all `batches`, as float32."""
    return TrainingSamples(*(np.concatenate(field, dtype=np.float32) for field in zip(*batches, strict=True)))


def compute_cross_entropy_gradient(log_odds: Array, targets: Array) -> Array:
    """Return the derivative of the cross-entropy by `log_odds`, for the probabilities `targets`."""
    return expit(log_odds) - targets


def compute_cauchy_gradient(outputs: Array, targets: Array) -> Array:
    """Return the derivative of a Cauchy loss, which fits the mode and discounts errors above about 1."""
    errors = outputs - targets
    return errors / (0.5 + errors * errors)


def fit_network(
    samples: TrainingSamples,
    hidden_sizes: Sequence[int],
    step_count: int,
    weight_decay: float = 0.15,
    seed: int = 0,
    loss_gradient: LossGradient = compute_cross_entropy_gradient,
    input_noise: float = 0.0,
) -> Network:
    """Return a network fitted to `samples` in `step_count` batches, rounded to float16 as it is stored.

    `input_noise` is the standard deviation of the noise that is added to the standardised features.
    """
    rng = np.random.default_rng(seed)
    row_indices = _draw_rows(samples.weights, step_count * _BATCH_SIZE, rng)
    feature_count = samples.features.shape[-1]
    group_size = samples.features[0].size // feature_count
    scaling = _estimate_scaling(samples.features[row_indices[:_SCALING_ROW_COUNT]].reshape(-1, feature_count))
    layer_sizes = np.array([feature_count, *hidden_sizes, samples.targets[0].size // group_size])
    network = initialise_network(scaling, layer_sizes, rng)

    weights = network.weights
    gradient = np.zeros_like(weights)
    first_moment = np.zeros_like(weights)
    second_moment = np.zeros_like(weights)
    layers = _get_layers(network)
    layer_gradients = _get_layers(network._replace(weights=gradient))
    for step, batch in enumerate(row_indices.reshape(step_count, _BATCH_SIZE)):
        features = np.ascontiguousarray(samples.features[batch], np.float32).reshape(-1, feature_count)
        inputs = standardise_features(network, features)
        if input_noise:
            inputs += (rng.random(inputs.shape, np.float32) - 0.5) * (12**0.5 * input_noise)
        activations, outputs = _propagate_forward(layers, inputs)
        targets = samples.targets[batch].reshape(_BATCH_SIZE, -1)
        predictions = outputs.reshape(targets.shape) + samples.offsets[batch].reshape(_BATCH_SIZE, -1)
        output_gradient = loss_gradient(predictions, targets).reshape(outputs.shape) / _BATCH_SIZE
        _propagate_backward(layers, activations, output_gradient, layer_gradients)

        first_moment += _FIRST_MOMENT_RATE * (gradient - first_moment)
        second_moment += max(_SECOND_MOMENT_RATE, 1.0 / (step + 1)) * (gradient * gradient - second_moment)
        learning_rate = _MAX_LEARNING_RATE * min(1.0 - step / step_count, (step + 1) / _WARM_UP_STEP_COUNT)
        weights -= learning_rate * (first_moment / (np.sqrt(second_moment) + 1e-7) + weight_decay * weights)
        # Arithmetic on denormal numbers is slow.
        weights[np.abs(weights) < 1e-12] = 0.0
        first_moment[np.abs(first_moment) < 1e-20] = 0.0
    weights[:] = weights.astype(np.float16)
    return network


def _draw_rows(row_weights: Array, draw_count: int, rng: np.random.Generator) -> Array:
    """Return `draw_count` row indices in random order, drawn in proportion to `row_weights`."""
    repeat_counts = rng.multinomial(draw_count, row_weights.astype(float) / row_weights.sum(dtype=float))
    return rng.permutation(np.repeat(np.arange(len(row_weights)), repeat_counts))


def _estimate_scaling(features: Array) -> Array:
    """Return the mean and standard deviation (2, C) of `features` (N, C), rounded to float16."""
    scaling = np.stack((features.mean(axis=0), features.std(axis=0) + 1e-3))
    return scaling.astype(np.float16).astype(np.float32)


def initialise_network(scaling: Array, layer_sizes: Array, rng: np.random.Generator) -> Network:
    """Return a network with `scaling` (2, C), `layer_sizes` (L + 1,), random matrices and zero biases."""
    weight_count = (layer_sizes[:-1] + 1) @ layer_sizes[1:]
    network = Network(scaling, np.zeros(weight_count, np.float32), layer_sizes)
    for matrix, _ in _get_layers(network):
        matrix[:] = rng.standard_normal(matrix.shape) * np.sqrt(1.0 / len(matrix))
    return network


def _get_layers(network: Network) -> list[_Layer]:
    return [_Layer(matrix[:-1], matrix[-1]) for matrix in network.get_layer_matrices()]


def _propagate_forward(layers: list[_Layer], inputs: Array) -> tuple[list[Array], Array]:
    """Return the input of each layer, and the output of the last."""
    activations = [inputs]
    for layer in layers[:-1]:
        activations.append(np.maximum(activations[-1] @ layer.matrix + layer.bias, 0.0))
    return activations, activations[-1] @ layers[-1].matrix + layers[-1].bias


def _propagate_backward(
    layers: list[_Layer], activations: list[Array], output_gradient: Array, layer_gradients: list[_Layer]
) -> None:
    """Write the gradient of each layer's weights into `layer_gradients`."""
    for index in reversed(range(len(layers))):
        layer_gradients[index].matrix[:] = activations[index].T @ output_gradient
        layer_gradients[index].bias[:] = output_gradient.sum(axis=0)
        if index > 0:
            output_gradient = (output_gradient @ layers[index].matrix.T) * (activations[index] > 0.0)

"""A multilayer perceptron with ReLU activations, stored as plain arrays with the names of its features."""

from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.feature_schema import FeatureNames, describe_schema_difference
from bhg3d_ros.core.numerics.jit import kernel

WEIGHTS_DIRECTORY = Path(__file__).parents[2] / "weights"
_TRAINING_MODULES = {
    "shape": "training.merge",
    "tabletop": "training.merge",
    "rest_height": "training.fits",
    "fit_score": "training.fits",
    "roles": "training.roles",
    "objects": "training.object_pairs",
    "grasps": "training.grasps",
    "grasp_calibration": "training.grasps",
}
# In standard deviations. Clamping stops a value outside the training range from dominating the output.
_MAX_STANDARD_SCORE = 5.0
# Multiplications per matrix product. Above this, OpenBLAS starts threads that compete with the pipeline's.
_MAX_SERIAL_PRODUCT_SIZE = 2**18


class Network(NamedTuple):
    """Dense layers that map C standardised features to K outputs."""

    scaling: Array  # (2, C) float32 mean and standard deviation of each feature
    weights: Array  # flat float32; each layer's matrix in turn, with the bias as its last row
    layer_sizes: Array  # (L + 1,) C, then the output count of each of the L layers

    def __call__(self, features: Array) -> Array:
        """Return the outputs (N, K) for `features` (N, C), or (N,) if K is 1."""
        outputs = evaluate_network(self, np.ascontiguousarray(features, np.float32))
        return outputs[:, 0] if self.layer_sizes[-1] == 1 else outputs

    def get_layer_matrices(self) -> list[Array]:
        """Return one view (input_count + 1, output_count) of `weights` per layer."""
        shapes = [(input_count + 1, output_count) for input_count, output_count in pairwise(self.layer_sizes)]
        blocks = np.split(self.weights, np.cumsum(np.prod(shapes, axis=1))[:-1])
        return [block.reshape(shape) for block, shape in zip(blocks, shapes, strict=True)]

    def save(self, path: Path, feature_names: FeatureNames) -> None:
        """Write the network as float16, and its C `feature_names`, to the .npz file `path`."""
        if len(feature_names) != self.layer_sizes[0]:
            raise ValueError(f"expected {self.layer_sizes[0]} feature_names, got {len(feature_names)}")
        arrays = [array.astype(np.float16) for array in (self.scaling, *self.get_layer_matrices())]
        np.savez_compressed(path, *arrays, feature_names=np.array(feature_names))


@cache
def create_zero_network(feature_count: int) -> Network:
    """Return a network of `feature_count` inputs whose one output is 0, for settings that need no weights."""
    weights = np.zeros(feature_count + 1, np.float32)
    return Network(np.ones((2, feature_count), np.float32), weights, np.array([feature_count, 1]))


@cache
def load_network(name: str, feature_names: FeatureNames) -> Network:
    """Load the shipped network `name`. Raise ValueError unless it was trained on exactly `feature_names`."""
    path = WEIGHTS_DIRECTORY / f"{name}.npz"
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    stored_names = arrays.pop("feature_names", np.empty(0)).tolist()
    difference = describe_schema_difference(feature_names, stored_names)
    if difference is not None:
        raise ValueError(
            f"{path} was trained on different features: {difference}; "
            f"retrain it with `python -m {_TRAINING_MODULES[name]}`"
        )
    scaling, *matrices = (array.astype(np.float32) for array in arrays.values())
    layer_sizes = np.array([scaling.shape[1], *(matrix.shape[1] for matrix in matrices)])
    return Network(scaling, np.concatenate([matrix.ravel() for matrix in matrices]), layer_sizes)


@kernel
def standardise_features(network: Network, features: Array) -> Array:
    """Return the clamped standard scores (N, C) of the first C columns of the float32 `features`."""
    scaling = network.scaling
    limit = np.float32(_MAX_STANDARD_SCORE)
    scores = np.empty((len(features), scaling.shape[1]), np.float32)
    for i in range(len(features)):
        for k in range(scaling.shape[1]):
            score = (features[i, k] - scaling[0, k]) / scaling[1, k]
            capped_score = score if score < limit else limit
            scores[i, k] = capped_score if score > -limit else -limit  # NaN gives -limit.
    return scores


@kernel
def evaluate_network(network: Network, features: Array) -> Array:
    """Return the outputs (N, K) for the first C columns of the float32 `features`."""
    activations = standardise_features(network, features)
    remaining_weights = network.weights
    layer_sizes = network.layer_sizes
    for layer in range(1, len(layer_sizes)):
        input_count = layer_sizes[layer - 1]
        output_count = layer_sizes[layer]
        matrix_size = input_count * output_count
        matrix = remaining_weights[:matrix_size].reshape(input_count, output_count)
        bias = remaining_weights[matrix_size:]
        outputs = np.empty((len(features), output_count), np.float32)
        batch_size = max(_MAX_SERIAL_PRODUCT_SIZE // matrix_size, 1)
        for start in range(0, len(features), batch_size):
            np.dot(activations[start : start + batch_size], matrix, outputs[start : start + batch_size])
        min_output = np.float32(0.0 if layer < len(layer_sizes) - 1 else -np.inf)  # The last layer is linear.
        for i in range(len(features)):
            for k in range(output_count):
                outputs[i, k] = max(min_output, outputs[i, k] + bias[k])
        activations = outputs
        remaining_weights = bias[output_count:]
    return activations

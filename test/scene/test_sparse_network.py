"""The fixed-point sparse convolutions, against dense ones in floating point."""

import numpy as np
import pytest
from scipy.ndimage import shift

from bhg3d_ros.core.numerics.sparse_network import ACTIVATION_SCALE, WEIGHT_SCALE, Layer, SparseNetwork
from bhg3d_ros.core.numerics.tile_grid import (
    MORTON_INDICES,
    compute_morton_coordinates,
    create_tile_grid,
    index_tiles,
)

LAYERS = (
    Layer("input", 2, 6),
    Layer("fine", 2, 16, "input", 1),
    Layer("down", 1, 32, "fine"),
    Layer("coarse", 0, 16, "down"),
    Layer("dilated", 0, 16, "coarse", 4, "coarse"),
    Layer("up", 1, 32, "dilated", addend="down"),
    Layer("output", 1, 16, "up", 2, has_relu=False),
)
LAYERS_BY_NAME = {layer.name: layer for layer in LAYERS}


def create_parameters(rng, gain=1.0):
    parameters = {}
    for layer in LAYERS[1:]:
        shape = layer.get_weight_shape(LAYERS_BY_NAME[layer.source], 2)
        weights = gain * rng.standard_normal(shape) / np.sqrt(shape[1])
        parameters[f"{layer.name}_weights"] = (weights * WEIGHT_SCALE).astype(np.int16)
        biases = rng.normal(0, 0.3, shape[0]) * WEIGHT_SCALE * ACTIVATION_SCALE
        parameters[f"{layer.name}_biases"] = biases.astype(np.int32)
    return parameters


def evaluate_densely(parameters, image, is_active):
    def mask_tiles(values, depth):
        return values * np.kron(is_active, np.ones((2**depth, 2**depth)))[..., None]

    images = {"input": mask_tiles(image, 2)}
    for layer in LAYERS[1:]:
        source = images[layer.source]
        depth_change = layer.depth - LAYERS_BY_NAME[layer.source].depth
        taps = [source]
        if layer.dilation:
            offsets = layer.dilation * (np.argwhere(np.ones((3, 3))) - 1)
            taps = [shift(source, (-y, -x, 0), order=0) for y, x in offsets]
        elif depth_change < 0:
            taps = [source[y::2, x::2] for y in (0, 1) for x in (0, 1)]
        values = np.dstack(taps) @ parameters[f"{layer.name}_weights"].T / WEIGHT_SCALE
        values += parameters[f"{layer.name}_biases"] / (WEIGHT_SCALE * ACTIVATION_SCALE)
        if depth_change > 0:
            height, width, _ = values.shape
            values = values.reshape(height, width, 2, 2, -1).swapaxes(1, 2).reshape(2 * height, 2 * width, -1)
        values = values + images.get(layer.addend, 0)
        images[layer.name] = mask_tiles(np.maximum(values, 0) if layer.has_relu else values, layer.depth)
    return images["output"]


def gather_positions(image, grid, depth):
    side = 2**depth
    tiles = image.reshape(-1, side, image.shape[1] // side, side, image.shape[2])[grid.rows, :, grid.columns]
    order = MORTON_INDICES[:side, :side].ravel().argsort()
    return tiles.reshape(len(tiles), side * side, image.shape[2])[:, order].reshape(-1, image.shape[2])


@pytest.mark.parametrize("active_fraction", [0.0, 0.01, 0.6, 1.0])
def test_evaluate_matches_dense_convolutions_on_any_thread_count(active_fraction):
    rng = np.random.default_rng(0)
    parameters = create_parameters(rng)
    is_active = rng.random((21, 23)) < active_fraction
    image = rng.integers(-500, 500, (84, 92, 6))
    grid = create_tile_grid(is_active)
    network = SparseNetwork(LAYERS, parameters, 2)
    inputs = {"input": gather_positions(image, grid, 2)}
    outputs = network.evaluate(grid.indices, inputs, 1)["output"]
    expected = gather_positions(evaluate_densely(parameters, image / ACTIVATION_SCALE, is_active), grid, 1)
    np.testing.assert_allclose(outputs / ACTIVATION_SCALE, expected, atol=0.015)
    for thread_count in (2, 5):
        assert np.array_equal(network.evaluate(grid.indices, inputs, thread_count)["output"], outputs)


def test_evaluate_saturates_large_activations():
    rng = np.random.default_rng(0)
    grid = create_tile_grid(np.ones((3, 3), bool))
    inputs = {"input": rng.integers(-30000, 30000, (9 * 16, 6))}
    activations = SparseNetwork(LAYERS, create_parameters(rng, 2.0), 2).evaluate(grid.indices, inputs, 1)[
        "fine"
    ]
    assert (activations.min(), activations.max()) == (0, 32767)


def test_sparse_network_names_layer_with_wrong_weights():
    parameters = create_parameters(np.random.default_rng(0))
    parameters["down_weights"] = parameters["down_weights"][:16]
    with pytest.raises(ValueError, match=r"down needs weights \(32, 64\); got \(16, 64\)"):
        SparseNetwork(LAYERS, parameters, 2)


@pytest.mark.parametrize("dilation", [1, 2])
def test_evaluate_matches_dense_convolution_in_volume(dilation):
    rng = np.random.default_rng(0)
    weights = rng.integers(-1000, 1000, (16, 7, 2))
    parameters = {"output_weights": weights.reshape(16, -1), "output_biases": np.zeros(16, np.int32)}
    layers = (Layer("input", 1, 2), Layer("output", 1, 16, "input", dilation, has_relu=False))
    volume = rng.integers(-500, 500, (4, 6, 2, 2))
    is_active = np.ones((2, 3, 1), bool)
    positions = tuple(
        (2 * np.argwhere(is_active)[:, None] + compute_morton_coordinates(1, 3)).reshape(-1, 3).T
    )
    outputs = SparseNetwork(layers, parameters, 3).evaluate(
        index_tiles(is_active), {"input": volume[positions]}, 1
    )
    offsets = [(-1, 0, 0), (0, -1, 0), (0, 0, -1), (0, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0)]
    taps = np.array([shift(volume, (*np.multiply(-dilation, offset), 0), order=0) for offset in offsets])
    expected = np.einsum("txyzc,otc->xyzo", taps, weights) / WEIGHT_SCALE
    np.testing.assert_allclose(outputs["output"], expected[positions], atol=0.5)

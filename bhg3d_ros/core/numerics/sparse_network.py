"""A convolutional network that is evaluated only on the active tiles, in 16-bit fixed point.

Inactive tiles count as zero in every layer. Integer arithmetic makes the result the same on every machine.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.feature_schema import FeatureNames, describe_schema_difference
from bhg3d_ros.core.numerics.fixed_point_intrinsics import (
    CHANNEL_GROUP_SIZE,
    WEIGHT_SHIFT,
    add_pair_products,
    fetch_and_add,
    load_sums,
    store_activations,
)
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.parallel import map_parallel
from bhg3d_ros.core.numerics.simd import allocate_stack_array
from bhg3d_ros.core.numerics.tile_grid import create_stencil, list_tap_offsets

ACTIVATION_SCALE = 256
"""The integer that represents an activation of 1."""
WEIGHT_SCALE = 2**WEIGHT_SHIFT

_BATCH_SIZE = 6  # positions whose sums fill twelve of AVX2's sixteen registers
_MAX_TAP_COUNT = 9
_ZERO_COUNT = 512  # activations at the start of the buffer, which stand for inactive tiles
_PRODUCTS_PER_TASK = 500_000
_NEXT_TASK = 0  # The indices of the two shared counters.
_FINISHED_COUNT = 8
_yield_processor = numba.types.ExternalFunction("sched_yield", numba.int32())


class Layer(NamedTuple):
    """One convolution, or one input."""

    name: str
    depth: int
    """See `tile_grid`. It may differ by one from that of `source` if `dilation` is 0."""
    channel_count: int
    """A multiple of 16, or of 2 for an input."""
    source: str = ""
    """The name of an earlier layer. An input has none."""
    dilation: int = 0
    """Of the taps of `list_tap_offsets`. With 0, a position depends only on those that it overlaps."""
    addend: str = ""
    """An earlier layer of the same shape, which is added before the ReLU."""
    has_relu: bool = True

    def get_tap_count(self, dimension_count: int) -> int:
        """Return the number of positions, at the coarser of the two depths, that one output reads."""
        return len(list_tap_offsets(dimension_count)) if self.dilation else 1

    def get_weight_shape(self, source: Layer, dimension_count: int) -> tuple[int, int]:
        """Return the output and input counts. Each lists taps or children first, then channels."""
        child_count = 2**dimension_count
        return (
            self.channel_count * (child_count if self.depth > source.depth else 1),
            source.channel_count
            * (child_count if self.depth < source.depth else self.get_tap_count(dimension_count)),
        )


def create_stage(name: str, entry: Layer, dilations: tuple[int, ...]) -> list[Layer]:
    """Return `entry`, then one residual convolution for each of `dilations`. The last is named `name`."""
    layers = [entry]
    for index, dilation in enumerate(dilations, 1):
        previous = layers[-1].name
        layer_name = name if index == len(dilations) else f"{name}_{index}"
        layers.append(Layer(layer_name, entry.depth, entry.channel_count, previous, dilation, previous))
    return layers


def load_parameters(path: Path, feature_names: FeatureNames) -> dict[str, Array]:
    """Return the arrays of the file `path`. Raise ValueError unless it was trained on `feature_names`."""
    with np.load(path) as archive:
        difference = describe_schema_difference(feature_names, archive["feature_names"].tolist())
        if difference is not None:
            raise ValueError(f"{path} was trained on different features: {difference}")
        return dict(archive)


_STEP_FIELDS = (
    *("source", "target", "addend"),  # layer indices; -1 for no addend
    "position_bits",  # the binary logarithm of a tile's position count
    *("tap_count", "input_count", "output_count"),  # `input_count` is that of one tap
    *("stencil_start", "weight_start", "bias_start", "minimum"),
)
_STEP_TYPE = np.dtype([(name, np.int64) for name in _STEP_FIELDS])


class _Neighbourhoods(NamedTuple):
    """What locates a tap. A tile's slot is its index in `tile_indices`."""

    tile_indices: Array  # from `index_tiles`, flattened
    tile_slots: Array  # of each active tile
    slot_offsets: Array  # for each tap of each stencil, from the slot of the output's tile
    positions: Array  # likewise, within the tap's tile


class SparseNetwork:
    """`layers` with their `parameters`: for each convolution, int16 NAME_weights and int32 NAME_biases."""

    def __init__(
        self, layers: Sequence[Layer], parameters: Mapping[str, Array], dimension_count: int
    ) -> None:
        self._layers = layers
        self._indices = {layer.name: index for index, layer in enumerate(layers)}
        tile_sizes = [layer.channel_count << dimension_count * layer.depth for layer in layers]
        self._tile_starts = np.cumsum([0, *tile_sizes])
        stencil_starts: dict[tuple[int, int], int] = {}
        stencils: list[tuple[Array, Array]] = []
        steps = []
        weights: list[Array] = []
        biases: list[Array] = []
        for layer in (layer for layer in layers if layer.source):
            source = layers[self._indices[layer.source]]
            matrix = parameters[f"{layer.name}_weights"]
            expected_shape = layer.get_weight_shape(source, dimension_count)
            if matrix.shape != expected_shape:
                raise ValueError(f"{layer.name} needs weights {expected_shape}; got {matrix.shape}")
            stencil_key = (layer.depth, layer.dilation)
            if layer.dilation and stencil_key not in stencil_starts:
                stencil_starts[stencil_key] = sum(positions.size for _, positions in stencils)
                stencils.append(create_stencil(*stencil_key, dimension_count))
            tap_count = layer.get_tap_count(dimension_count)
            steps.append(
                (
                    *(self._indices.get(name, -1) for name in (layer.source, layer.name, layer.addend)),
                    dimension_count * min(layer.depth, source.depth),
                    *(tap_count, matrix.shape[1] // tap_count, len(matrix)),
                    *(stencil_starts.get(stencil_key, 0), sum(map(len, weights)), sum(map(len, biases))),
                    0 if layer.has_relu else np.iinfo(np.int16).min,
                )
            )
            grouped = matrix.reshape(-1, CHANNEL_GROUP_SIZE, matrix.shape[1] // 2, 2)
            weights.append(grouped.transpose(0, 2, 1, 3).ravel())
            biases.append(parameters[f"{layer.name}_biases"] + WEIGHT_SCALE // 2)  # The shift then rounds.
        self._steps = np.array(steps, _STEP_TYPE)
        self._weights = _align_array(np.concatenate(weights, dtype=np.int16))
        self._biases = np.concatenate(biases, dtype=np.int32)
        self._tile_offsets = np.vstack([offsets.reshape(-1, dimension_count) for offsets, _ in stencils])
        self._tap_positions = np.concatenate([positions for _, positions in stencils], axis=None)

    def evaluate(self, tile_indices: Array, inputs: Mapping[str, Array], thread_count: int) -> Activations:
        """Return every layer's activations, given the `inputs` by name and the result of `index_tiles`."""
        neighbourhoods = _Neighbourhoods(
            tile_indices.reshape(-1),
            np.flatnonzero(tile_indices >= 0),
            self._tile_offsets @ tile_indices.strides // tile_indices.itemsize,
            self._tap_positions,
        )
        starts = _ZERO_COUNT + len(neighbourhoods.tile_slots) * self._tile_starts
        values = np.empty(starts[-1], np.int16)
        values[:_ZERO_COUNT] = 0
        activations = Activations(self, values, starts)
        for name, array in inputs.items():
            activations[name].reshape(array.shape)[:] = array
        counters = np.zeros(2 * _FINISHED_COUNT, np.int64)
        arguments = (self._steps, self._weights, self._biases, neighbourhoods, values, starts, counters)
        map_parallel(lambda _: _run_tasks(*arguments), range(thread_count), thread_count)
        return activations


class Activations:
    """The result of `SparseNetwork.evaluate`."""

    def __init__(self, network: SparseNetwork, values: Array, starts: Array) -> None:
        self._network = network
        self._values = values
        self._starts = starts

    def __getitem__(self, name: str) -> Array:
        """Return a view (positions, channels) of the layer `name`, as int16 times ACTIVATION_SCALE."""
        index = self._network._indices[name]
        values = self._values[self._starts[index] : self._starts[index + 1]]
        return values.reshape(-1, self._network._layers[index].channel_count)


def _align_array(array: Array) -> Array:
    """Return a copy of the 1-D `array` that starts at a cache line."""
    storage = np.empty(array.nbytes + 64, np.uint8)
    aligned = storage[-storage.ctypes.data % 64 :][: array.nbytes].view(array.dtype)
    aligned[:] = array
    return aligned


@kernel
def _run_tasks(
    steps: Array,
    weights: Array,
    biases: Array,
    neighbourhoods: _Neighbourhoods,
    values: Array,
    starts: Array,
    counters: Array,
) -> None:
    """Claim and run tasks until none is left. Any number of threads may call this with the same arguments.

    A task is a range of one layer's positions. It waits for the earlier layers, whose tasks are all claimed.
    """
    sums = allocate_stack_array(np.int32, _BATCH_SIZE, CHANNEL_GROUP_SIZE)
    tap_starts = allocate_stack_array(np.int64, _MAX_TAP_COUNT, _BATCH_SIZE)
    task = fetch_and_add(counters, _NEXT_TASK, 1)
    first_task = 0
    for step in steps:
        position_count = len(neighbourhoods.tile_slots) << step.position_bits
        products_per_batch = _BATCH_SIZE * step.tap_count * step.input_count * step.output_count
        task_size = _BATCH_SIZE * (_PRODUCTS_PER_TASK // products_per_batch + 1)
        end_task = first_task + (position_count + task_size - 1) // task_size
        while task < end_task:
            while fetch_and_add(counters, _FINISHED_COUNT, 0) < first_task:
                _yield_processor()
            start = (task - first_task) * task_size
            for first in range(start, min(start + task_size, position_count), _BATCH_SIZE):
                _locate_taps(step, neighbourhoods, starts[step.source], first, position_count - 1, tap_starts)
                _convolve_batch(
                    step, weights, biases, values, starts, first, position_count - 1, tap_starts, sums
                )
            fetch_and_add(counters, _FINISHED_COUNT, 1)
            task = fetch_and_add(counters, _NEXT_TASK, 1)
        first_task = end_task


@inlined
def _locate_taps(
    step: np.record,
    neighbourhoods: _Neighbourhoods,
    source_start: int,
    first: int,
    last: int,
    tap_starts: Array,
) -> None:
    """Write the index of each tap's first channel, for the batch at position `first`. It repeats `last`."""
    for i in range(_BATCH_SIZE):
        position = min(first + i, last)
        if step.tap_count == 1:
            tap_starts[0, i] = source_start + position * step.input_count
            continue
        slot = neighbourhoods.tile_slots[np.uint64(position >> step.position_bits)]
        first_entry = step.stencil_start + (position & (1 << step.position_bits) - 1) * step.tap_count
        for tap in range(step.tap_count):
            entry = np.uint64(first_entry + tap)
            tile = neighbourhoods.tile_indices[np.uint64(slot + neighbourhoods.slot_offsets[entry])]
            neighbour = (tile << step.position_bits) + neighbourhoods.positions[entry]
            tap_starts[tap, i] = source_start + neighbour * step.input_count if tile >= 0 else 0


@inlined
def _convolve_batch(
    step: np.record,
    weights: Array,
    biases: Array,
    values: Array,
    starts: Array,
    first: int,
    last: int,
    tap_starts: Array,
    sums: Array,
) -> None:
    weight_index = step.weight_start
    for group_start in range(0, step.output_count, CHANNEL_GROUP_SIZE):
        for i in range(_BATCH_SIZE):
            load_sums(sums, i * CHANNEL_GROUP_SIZE, biases, step.bias_start + group_start)
        for tap in range(step.tap_count):
            indices = (
                tap_starts[tap, 0],
                tap_starts[tap, 1],
                tap_starts[tap, 2],
                tap_starts[tap, 3],
                tap_starts[tap, 4],
                tap_starts[tap, 5],
            )
            for channel in range(0, step.input_count, 2):
                for i in range(_BATCH_SIZE):
                    add_pair_products(
                        sums, i * CHANNEL_GROUP_SIZE, values, indices[i] + channel, weights, weight_index
                    )
                weight_index += 2 * CHANNEL_GROUP_SIZE
        for i in range(_BATCH_SIZE):
            offset = min(first + i, last) * step.output_count + group_start
            addend_start = starts[step.addend] + offset if step.addend >= 0 else 0
            store_activations(
                sums, i * CHANNEL_GROUP_SIZE, values, starts[step.target] + offset, addend_start, step.minimum
            )

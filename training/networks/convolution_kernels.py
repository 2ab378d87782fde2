"""float32 convolutions over a table of neighbours, and their gradients.

A table (N, T) has the source row of each tap of each output row, or -1 for zeros.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.fixed_point_intrinsics import CHANNEL_GROUP_SIZE, broadcast_value, get_pointer
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.simd import allocate_stack_array

_VECTOR = ir.VectorType(ir.FloatType(), CHANNEL_GROUP_SIZE)
_BATCH_SIZE = 6  # rows whose sums stay in registers
_INPUT_BATCH_SIZE = 4  # input channels whose gradients do
_CHUNK_SIZE = 128  # rows that stay in the cache


def _add_scaled_group(
    _: Any, sums: Any, start: Any, scalars: Any, scalar_index: Any, groups: Any, group_start: Any
) -> Any:
    """Add CHANNEL_GROUP_SIZE values of `groups`, times one of `scalars`, to as many `sums`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        scalar = builder.load(get_pointer(context, builder, scalars, arguments[2:4], ir.FloatType()))
        group = builder.load(get_pointer(context, builder, groups, arguments[4:], _VECTOR), align=4)
        target = get_pointer(context, builder, sums, arguments[:2], _VECTOR)
        product = builder.fmul(broadcast_value(builder, scalar), group, flags=("contract",))
        builder.store(
            builder.fadd(builder.load(target, align=4), product, flags=("contract",)), target, align=4
        )

    return numba.void(sums, numba.intp, scalars, numba.intp, groups, numba.intp), generate_code


def _copy_group(_: Any, target: Any, start: Any, source: Any, source_start: Any) -> Any:
    """Copy CHANNEL_GROUP_SIZE values."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = builder.load(get_pointer(context, builder, source, arguments[2:], _VECTOR), align=4)
        builder.store(values, get_pointer(context, builder, target, arguments[:2], _VECTOR), align=4)

    return numba.void(target, numba.intp, source, numba.intp), generate_code


add_scaled_group: Any = intrinsic(_add_scaled_group)
copy_group: Any = intrinsic(_copy_group)


@kernel
def convolve_rows(padded_source: Array, table: Array, weights: Array, biases: Array) -> Array:
    """Return (N, O) outputs of `weights` (O / 16, T C, 16) and a source (1 + M, C) after a zero row."""
    input_count = padded_source.shape[1]
    last_row = len(table) - 1
    outputs = np.empty((len(table), len(biases)), np.float32)
    sums = allocate_stack_array(np.float32, _BATCH_SIZE, CHANNEL_GROUP_SIZE)
    for first in range(0, len(table), _BATCH_SIZE):
        weight_index = 0
        for group_start in range(0, len(biases), CHANNEL_GROUP_SIZE):
            for i in range(_BATCH_SIZE):
                copy_group(sums, i * CHANNEL_GROUP_SIZE, biases, group_start)
            for tap in range(table.shape[1]):
                starts = (
                    (table[first, tap] + 1) * input_count,
                    (table[min(first + 1, last_row), tap] + 1) * input_count,
                    (table[min(first + 2, last_row), tap] + 1) * input_count,
                    (table[min(first + 3, last_row), tap] + 1) * input_count,
                    (table[min(first + 4, last_row), tap] + 1) * input_count,
                    (table[min(first + 5, last_row), tap] + 1) * input_count,
                )
                for channel in range(input_count):
                    for i in range(_BATCH_SIZE):
                        add_scaled_group(
                            sums,
                            i * CHANNEL_GROUP_SIZE,
                            padded_source,
                            starts[i] + channel,
                            weights,
                            weight_index,
                        )
                    weight_index += CHANNEL_GROUP_SIZE
            for i in range(_BATCH_SIZE):
                copy_group(
                    outputs,
                    min(first + i, last_row) * len(biases) + group_start,
                    sums,
                    i * CHANNEL_GROUP_SIZE,
                )
    return outputs


@kernel
def compute_weight_gradient(padded_source: Array, table: Array, output_gradient: Array) -> Array:
    """Return the gradient (T C, O) of the weights of `convolve_rows`, given that of its outputs (N, O)."""
    input_count = padded_source.shape[1]
    output_count = output_gradient.shape[1]
    gradient = np.zeros((table.shape[1] * input_count, output_count), np.float32)
    sums = allocate_stack_array(np.float32, _INPUT_BATCH_SIZE, CHANNEL_GROUP_SIZE)
    starts = np.empty(_CHUNK_SIZE, np.int64)
    for first in range(0, len(table), _CHUNK_SIZE):
        row_count = min(_CHUNK_SIZE, len(table) - first)
        for tap in range(table.shape[1]):
            for row in range(row_count):
                starts[row] = (table[first + row, tap] + 1) * input_count
            for group_start in range(0, output_count, CHANNEL_GROUP_SIZE):
                for channel in range(0, input_count, _INPUT_BATCH_SIZE):
                    target = (tap * input_count + channel) * output_count + group_start
                    for i in range(_INPUT_BATCH_SIZE):
                        copy_group(sums, i * CHANNEL_GROUP_SIZE, gradient, target + i * output_count)
                    for row in range(row_count):
                        source_start = starts[np.uint64(row)] + channel
                        gradient_start = (first + row) * output_count + group_start
                        for i in range(_INPUT_BATCH_SIZE):
                            add_scaled_group(
                                sums,
                                i * CHANNEL_GROUP_SIZE,
                                padded_source,
                                source_start + i,
                                output_gradient,
                                gradient_start,
                            )
                    for i in range(_INPUT_BATCH_SIZE):
                        copy_group(gradient, target + i * output_count, sums, i * CHANNEL_GROUP_SIZE)
    return gradient

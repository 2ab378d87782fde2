"""LLVM intrinsics for fixed-point convolutions on several threads. They can be called from kernels only.

Each typing function takes numba's typing context and the argument types, and returns the signature and the
code generator. Arrays are contiguous, and indices are flat.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

CHANNEL_GROUP_SIZE = 16
"""The number of output channels that one call computes."""
WEIGHT_SHIFT = 12
"""The fractional bits of a weight."""

_INT16_MAX = 2**15 - 1
_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)
_SUM_VECTOR = ir.VectorType(_INT32, CHANNEL_GROUP_SIZE)
_OUTPUT_VECTOR = ir.VectorType(_INT16, CHANNEL_GROUP_SIZE)


def get_pointer(context: Any, builder: Any, array_type: Any, location: Any, item_type: Any) -> Any:
    """Return the address of `location`, an array and an index, as a pointer to `item_type`."""
    array, index = location
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), item_type.as_pointer())


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(lanes))


def broadcast_value(builder: Any, value: Any) -> Any:
    """Return a vector of CHANNEL_GROUP_SIZE copies of `value`."""
    first_lane = builder.insert_element(ir.VectorType(value.type, CHANNEL_GROUP_SIZE)(None), value, _INT32(0))
    return _shuffle(builder, first_lane, [0] * CHANNEL_GROUP_SIZE)


def _load_sums(_: Any, sums: Any, start: Any, biases: Any, bias_start: Any) -> Any:
    """Copy CHANNEL_GROUP_SIZE int32 values from `biases[bias_start]` to `sums[start]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source = get_pointer(context, builder, biases, arguments[2:], _SUM_VECTOR)
        target = get_pointer(context, builder, sums, arguments[:2], _SUM_VECTOR)
        builder.store(builder.load(source, align=4), target, align=4)

    return numba.void(sums, numba.intp, biases, numba.intp), generate_code


def _add_pair_products(
    _: Any, sums: Any, start: Any, values: Any, value_start: Any, weights: Any, weight_start: Any
) -> Any:
    """Add to each of CHANNEL_GROUP_SIZE int32 `sums` the dot product of two int16 `values` and two `weights`.

    All sums take the same values and consecutive pairs of weights. On x86 this is `pmaddwd`.
    """
    lanes = list(range(2 * CHANNEL_GROUP_SIZE))
    narrow_vector = ir.VectorType(_INT16, len(lanes))
    wide_vector = ir.VectorType(_INT32, len(lanes))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = builder.load(get_pointer(context, builder, values, arguments[2:4], _INT32), align=2)
        pairs = builder.bitcast(broadcast_value(builder, pair), narrow_vector)
        factors = builder.load(get_pointer(context, builder, weights, arguments[4:], narrow_vector), align=2)
        products = builder.mul(builder.sext(pairs, wide_vector), builder.sext(factors, wide_vector))
        terms = builder.add(_shuffle(builder, products, lanes[::2]), _shuffle(builder, products, lanes[1::2]))
        target = get_pointer(context, builder, sums, arguments[:2], _SUM_VECTOR)
        builder.store(builder.add(builder.load(target, align=4), terms), target, align=4)

    return numba.void(sums, numba.intp, values, numba.intp, weights, numba.intp), generate_code


def _store_activations(
    _: Any, sums: Any, start: Any, values: Any, value_start: Any, addend_start: Any, minimum: Any
) -> Any:
    """Write CHANNEL_GROUP_SIZE int16 `values`: the rescaled `sums` plus the values at `addend_start`.

    The results are clamped to `minimum` and to the maximum of an int16.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        totals = builder.load(get_pointer(context, builder, sums, arguments[:2], _SUM_VECTOR), align=4)
        addends = get_pointer(context, builder, values, (arguments[2], arguments[4]), _OUTPUT_VECTOR)
        results = builder.add(
            builder.ashr(totals, _SUM_VECTOR(WEIGHT_SHIFT)),
            builder.sext(builder.load(addends, align=2), _SUM_VECTOR),
        )
        minima = broadcast_value(builder, arguments[5])
        for comparison, limits in (("<", minima), (">", _SUM_VECTOR(_INT16_MAX))):
            results = builder.select(builder.icmp_signed(comparison, results, limits), limits, results)
        target = get_pointer(context, builder, values, arguments[2:4], _OUTPUT_VECTOR)
        builder.store(builder.trunc(results, _OUTPUT_VECTOR), target, align=2)

    return numba.void(sums, numba.intp, values, numba.intp, numba.intp, numba.int32), generate_code


def _fetch_and_add(_: Any, counters: Any, index: Any, increment: Any) -> Any:
    """Atomically add `increment` to the int64 `counters[index]`, and return its previous value."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = get_pointer(context, builder, counters, arguments[:2], ir.IntType(64))
        return builder.atomic_rmw("add", counter, arguments[2], "seq_cst")

    return numba.int64(counters, numba.intp, numba.int64), generate_code


load_sums: Any = intrinsic(_load_sums)
add_pair_products: Any = intrinsic(_add_pair_products)
store_activations: Any = intrinsic(_store_activations)
fetch_and_add: Any = intrinsic(_fetch_and_add)

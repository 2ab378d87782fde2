"""LLVM intrinsics that let kernels vectorise their loops. They can be called from kernels only.

Each typing function takes numba's typing context and the argument types, and returns the signature and the
code generator.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

BATCH_SIZE = 256
"""The maximum number of points in a fit, and in any kernel's stack arrays."""
PADDED_BATCH_SIZE = BATCH_SIZE + 8
"""The row length of stack arrays. Rows a power of two apart would compete for the same cache sets."""
LANE_COUNT = 32
"""The number of integers that `mask_less_than` compares."""
_STACK_ALIGNMENT = 64  # bytes


def _allocate_stack_array(_: Any, dtype: Any, row_count: Any, column_count: Any) -> Any:
    """Return an uninitialised array of constant shape on the stack. The caller must not return it.

    The compiler knows its strides and that it has no alias, so loops along its rows are vectorised.
    """
    if not all(isinstance(size, numba.types.IntegerLiteral) for size in (row_count, column_count)):
        return None
    shape = (row_count.literal_value, column_count.literal_value)
    array_type = numba.types.Array(dtype.dtype, 2, "C")

    def generate_code(context: Any, builder: Any, *_: Any) -> Any:
        item_type = context.get_data_type(array_type.dtype)
        item_size = context.get_abi_sizeof(item_type)
        array = context.make_array(array_type)(context, builder)
        data = cgutils.alloca_once(builder, item_type, shape[0] * shape[1])
        data.align = _STACK_ALIGNMENT
        sizes = [context.get_constant(numba.intp, size) for size in shape]
        strides = [context.get_constant(numba.intp, size) for size in (shape[1] * item_size, item_size)]
        context.populate_array(
            array, data=data, shape=sizes, strides=strides, itemsize=strides[1], meminfo=None
        )
        return array._getvalue()

    return array_type(dtype, row_count, column_count), generate_code


def _add_float4(_: Any, target: Any, start: Any, values: Any) -> Any:
    """Add the four `values` to `target[start : start + 4]`, contiguous float32, in one instruction."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(ir.FloatType(), 4)
        data = context.make_array(target)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer())
        vector = vector_type(None)
        for lane in range(4):
            value = builder.extract_value(arguments[2], lane)
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(pointer, align=4), vector), pointer, align=4)

    return numba.void(target, start, values), generate_code


def _mask_less_than(_: Any, values: Any, start: Any, limit: Any) -> Any:
    """Return a mask whose bit k is `values[start + k] < limit`, for LANE_COUNT contiguous integers."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(context.get_value_type(values.dtype), LANE_COUNT)
        data = context.make_array(values)(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer())
        first_lane = builder.insert_element(vector_type(None), arguments[2], ir.IntType(32)(0))
        broadcast_indices = ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
        limits = builder.shuffle_vector(first_lane, first_lane, broadcast_indices)
        is_less = builder.icmp_signed("<", builder.load(pointer, align=1), limits)
        return builder.zext(builder.bitcast(is_less, ir.IntType(LANE_COUNT)), ir.IntType(64))

    return numba.int64(values, numba.intp, values.dtype), generate_code


def _count_bits(_: Any, mask: Any) -> Any:
    """Return the number of set bits in the integer `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return mask(mask), generate_code


def _count_trailing_zeros(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit in the integer `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return mask(mask), generate_code


allocate_stack_array: Any = intrinsic(prefer_literal=True)(_allocate_stack_array)
add_float4: Any = intrinsic(_add_float4)
mask_less_than: Any = intrinsic(_mask_less_than)
count_bits: Any = intrinsic(_count_bits)
count_trailing_zeros: Any = intrinsic(_count_trailing_zeros)

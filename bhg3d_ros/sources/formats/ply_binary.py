"""The body of a binary PLY file, whose rows differ in length if their lists do."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.limits import MAX_POINT_VALUES, check_limit
from bhg3d_ros.sources.formats.cloud_file import validate_item_count
from bhg3d_ros.sources.formats.ply_element import Element

_SATURATED_LENGTH = 2**40  # List lengths are clamped to this, so that a 64-bit length cannot overflow.


def read_binary_body(body: bytes, elements: dict[str, Element], has_faces: bool) -> tuple[Array, list[Array]]:
    """Return the vertex records and, if `has_faces`, an (F, K) index array for each corner count K."""
    start = 0
    faces = []
    for name, element in elements.items():
        min_row_size = sum(dtypes[0].itemsize for dtypes in element.properties.values())
        max_row_count = (len(body) - start) // max(min_row_size, 1)
        validate_item_count(min(max_row_count, element.row_count), element.row_count, f"{name} elements")
        corner_property = element.find_corner_property() if name == "face" and has_faces else None
        if all(len(dtypes) == 1 for dtypes in element.properties.values()):
            if name == "vertex":
                vertices = np.frombuffer(body, element.get_leading_dtype(), element.row_count, start)
            start += element.row_count * min_row_size
            continue
        offsets, start = _locate_property(body, start, name, element, corner_property or 0)
        if name == "vertex":
            vertices = _gather_values(body, offsets, element.get_leading_dtype())
        elif corner_property is not None:
            length_dtype, index_dtype = list(element.properties.values())[corner_property]
            faces = _gather_lists(body, offsets, length_dtype, index_dtype)
    validate_item_count(len(body), start, "bytes of data")
    return vertices, faces


def _locate_property(
    body: bytes, start: int, name: str, element: Element, property_index: int
) -> tuple[Array, int]:
    """Return the byte offset of property `property_index` in each row, and the element's end offset."""
    property_dtypes = list(element.properties.values())
    length_sizes = np.array([dtypes[0].itemsize if len(dtypes) == 2 else 0 for dtypes in property_dtypes])
    item_sizes = np.array([dtypes[-1].itemsize for dtypes in property_dtypes])
    is_big_endian = any(dtypes[0].str[0] == ">" for dtypes in property_dtypes)
    offsets = np.empty(element.row_count, np.int64)
    row_count, end, failed_property, list_length = _scan_rows(
        np.frombuffer(body, np.uint8), start, length_sizes, item_sizes, is_big_endian, property_index, offsets
    )
    failed_property_name = list(element.properties)[failed_property]
    check_limit(list_length, MAX_POINT_VALUES, f"{failed_property_name} in one list")
    validate_item_count(row_count, element.row_count, f"{name} elements")
    return offsets, end


def _gather_values(body: bytes, offsets: Array, dtype: np.dtype) -> Array:
    """Return the value of `dtype` at each of the unaligned byte `offsets`."""
    return np.ndarray((len(body) - dtype.itemsize + 1,), dtype, body, 0, (1,))[offsets]


def _gather_lists(body: bytes, offsets: Array, length_dtype: np.dtype, item_dtype: np.dtype) -> list[Array]:
    """Return the lists at `offsets`, as one (F, K) array for each length K above 0."""
    lengths = _gather_values(body, offsets, length_dtype)
    item_offsets = offsets + length_dtype.itemsize
    return [
        _gather_values(body, item_offsets[lengths == length], np.dtype((item_dtype, (length,))))
        for length in np.unique(lengths[lengths > 0]).tolist()
    ]


@kernel
def _scan_rows(
    data: Array,
    offset: int,
    length_sizes: Array,
    item_sizes: Array,
    is_big_endian: bool,
    property_index: int,
    offsets: Array,
) -> tuple[int, int, int, int]:
    """Fill `offsets` for property `property_index`. `length_sizes` is 0 for a scalar property.

    Return the complete row count, the end offset, and the property and list length that stopped the scan.
    """
    for row in range(len(offsets)):
        for index in range(len(item_sizes)):
            if index == property_index:
                offsets[row] = offset
            length_size = length_sizes[index]
            if offset + length_size > len(data):
                return row, offset, index, 0
            length = 0 if length_size else 1
            for byte_index in range(length_size):
                byte = data[offset + (byte_index if is_big_endian else length_size - 1 - byte_index)]
                length = min(256 * length + byte, _SATURATED_LENGTH)
            offset += length_size + length * item_sizes[index]
            if length > MAX_POINT_VALUES or offset > len(data):
                return row, offset, index, length
    return len(offsets), offset, 0, 0

"""PCL's PCD files."""

import re
import struct
from io import BytesIO
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from pypcd4 import Encoding, MetaData, PointCloud

from bhg3d_ros.array_types import Array
from bhg3d_ros.limits import MAX_FILE_BYTES, MAX_POINT_VALUES, MAX_POINTS, check_limit
from bhg3d_ros.messages.codecs.colours import unpack_colours
from bhg3d_ros.messages.codecs.point_cloud import NORMAL_FIELDS, XYZ_FIELDS
from bhg3d_ros.sources.formats.cloud_file import CloudFile, stack_fields, validate_item_count
from bhg3d_ros.sources.formats.text_parsing import convert_to_utf8, validate_rows

_COMPRESSION_HEADER = struct.Struct("<II")  # The compressed and decompressed byte counts.


def read_pcd(path: Path) -> CloudFile:
    """Return the points, normals, colours and viewpoint. A cloud with several rows and columns is ordered."""
    header, body = _split_header(convert_to_utf8(path.read_bytes()))
    _validate_header(header)
    records = _parse_records(header, body)
    validate_item_count(len(records), header.points, "points")
    if min(header.height, header.width) > 1:
        validate_item_count(len(records), header.height * header.width, "points in its rows and columns")
        records = records.reshape(header.height, header.width)
    points = stack_fields(records, XYZ_FIELDS)
    if points is None:
        raise ValueError("the fields x, y and z must each have a COUNT of 1")
    viewpoint = np.array(header.viewpoint[:3])
    if not np.isfinite(viewpoint).all():
        raise ValueError(f"VIEWPOINT is not finite: {viewpoint}")
    return CloudFile(
        points=points,
        normals=stack_fields(records, NORMAL_FIELDS),
        colours=_extract_colours(records),
        viewpoint=viewpoint if viewpoint.any() else None,
    )


def _split_header(content: bytes) -> tuple[MetaData, bytes]:
    """Return the parsed header, and the bytes that follow it."""
    data_line = re.search(rb"^DATA .*\n?", content, re.MULTILINE)
    if data_line is None:
        raise ValueError("the header is truncated or is not a PCD header: there is no DATA line")
    lines = content[: data_line.end()].decode(errors="replace").splitlines()
    try:
        # pypcd4 rejects older version numbers, although their layout is the same.
        header = MetaData.parse_header([line for line in lines if not line.startswith("VERSION")])
    except ValidationError as error:
        line_name = error.errors()[0]["loc"][0]
        raise ValueError(f"the header's {line_name} line is missing or malformed") from error
    return header, content[data_line.end() :]


def _validate_header(header: MetaData) -> None:
    if not set(XYZ_FIELDS) <= set(header.fields):
        raise ValueError(f"expected the fields x, y and z; got {', '.join(header.fields)}")
    if not header.points:
        raise ValueError("the file contains no points")
    check_limit(header.points, MAX_POINTS, "points")
    check_limit(sum(header.count), MAX_POINT_VALUES, "numbers for each point")


def _parse_records(header: MetaData, body: bytes) -> Array:
    """Return the (N,) structured array in `body`. A binary body's size is validated before allocation."""
    dtype = header.build_dtype()
    if header.data == Encoding.ASCII:
        validate_rows(body)
        return np.loadtxt(BytesIO(body), dtype, ndmin=1)  # pypcd4 accepts only single spaces.
    if header.data == Encoding.BINARY:
        validate_item_count(min(len(body) // dtype.itemsize, header.points), header.points, "points")
    else:
        compressed_size, decompressed_size = _COMPRESSION_HEADER.unpack_from(body)
        stored_size = len(body) - _COMPRESSION_HEADER.size
        validate_item_count(min(stored_size, compressed_size), compressed_size, "compressed bytes")
        check_limit(decompressed_size, MAX_FILE_BYTES, "bytes after decompression")
        validate_item_count(decompressed_size, header.points * dtype.itemsize, "bytes after decompression")
    file = BytesIO(header.compose_header().encode() + body)
    return PointCloud.from_fileobj(file).pc_data  # type: ignore[arg-type]


def _extract_colours(records: Array) -> Array | None:
    """Return the (..., 3) uint8 colours in a packed rgb or rgba field, or None if there is neither."""
    for name in ("rgb", "rgba"):
        if name in (records.dtype.names or ()) and records.dtype[name].itemsize == 4:
            return np.rint(255 * unpack_colours(records[name].view(np.uint32))).astype(np.uint8)
    return None

"""PLY files."""

import re
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured

from bhg3d_ros.array_types import Array
from bhg3d_ros.limits import MAX_POINT_VALUES, MAX_POINTS, check_limit
from bhg3d_ros.messages.codecs.point_cloud import XYZ_FIELDS
from bhg3d_ros.sources.formats.cloud_file import CloudFile, stack_fields
from bhg3d_ros.sources.formats.mesh_faces import parse_counted_polygons, sample_mesh_faces
from bhg3d_ros.sources.formats.ply_binary import read_binary_body
from bhg3d_ros.sources.formats.ply_element import Element
from bhg3d_ros.sources.formats.text_parsing import convert_to_utf8, parse_number_rows, slice_rows, split_rows

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_PROPERTY_DTYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"float": "f4", "double": "f8", "float16": "f2", "float32": "f4", "float64": "f8"},
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_VIEWER_COMMENT = re.compile(rb"(?i)comment\s+pointcloud saved from realsense viewer")


def read_ply(path: Path) -> CloudFile:
    """Return samples of the faces, or the vertices if there are none or the RealSense SDK wrote the file."""
    content = convert_to_utf8(path.read_bytes())
    end_line = re.search(rb"\nend_header[^\n]*\n", content)
    if end_line is None or b"ply" not in content[:8].lower():
        raise ValueError("the header is truncated or is not a PLY header, from ply to end_header")
    header = content[: end_line.start()]
    byte_order, elements = _parse_header(header.decode(errors="replace"))
    if "vertex" not in elements:
        raise ValueError("the file contains no points")
    is_viewer_export = _VIEWER_COMMENT.search(header) is not None
    has_faces = "face" in elements and not is_viewer_export
    read_body = _read_ascii_body if byte_order == _BYTE_ORDERS["ascii"] else read_binary_body
    vertices, faces = read_body(content[end_line.end() :], elements, has_faces)
    points = stack_fields(vertices, XYZ_FIELDS)
    if points is None:
        property_names = ", ".join(elements["vertex"].properties)
        raise ValueError(f"expected the vertex properties x, y and z; got {property_names}")
    if has_faces:
        return sample_mesh_faces(points, faces)
    colours = stack_fields(vertices, ("red", "green", "blue"))
    # An editor may keep the comment and move the points. A camera's points are all on one side of z = 0.
    is_on_both_sides = (points[:, 2] > 0).any() and (points[:, 2] < 0).any()
    return CloudFile(
        points=points,
        normals=stack_fields(vertices, ("nx", "ny", "nz")),
        colours=None if colours is None else _convert_to_uint8(colours),
        is_camera_view=is_viewer_export and not is_on_both_sides,
    )


def _parse_header(header: str) -> tuple[str, dict[str, Element]]:
    """Return NumPy's byte order character, and the non-empty elements by name."""
    format_line = re.search(rf"(?i)format\s+({'|'.join(_BYTE_ORDERS)})", header)
    if format_line is None:
        raise ValueError(f"the header has no valid format line; expected {' or '.join(_BYTE_ORDERS)}")
    byte_order = _BYTE_ORDERS[format_line[1].lower()]
    check_limit(header.count("\n"), MAX_POINT_VALUES, "lines in its header")
    elements: dict[str, Element] = {}
    for element_block in re.split(r"(?m)^[ \t]*(?=element\b)", header)[1:]:
        element_words, *other_lines = (line.split() for line in element_block.splitlines())
        _, name, row_count = element_words
        if not row_count.isdecimal() or name in elements:
            raise ValueError(f"the header repeats element {name!r}, or its count {row_count!r} is invalid")
        check_limit(int(row_count), MAX_POINTS, f"{name} elements")
        elements[name] = Element(int(row_count), _parse_properties(other_lines, byte_order))
    return byte_order, {name: element for name, element in elements.items() if element.row_count}


def _parse_properties(lines: list[list[str]], byte_order: Any) -> dict[str, list[np.dtype]]:
    """Return `Element.properties` from the words of each of an element's header `lines`."""
    properties: dict[str, list[np.dtype]] = {}
    for words in lines:
        if words[:1] != ["property"]:
            continue
        # The line is "property TYPE NAME" or "property list LENGTH_TYPE ITEM_TYPE NAME".
        is_list = len(words) == 5 and words[1] == "list"
        type_names = words[2:4] if is_list else words[1:2]
        name = words[-1]
        is_well_formed = (is_list or len(words) == 3) and set(type_names) <= _PROPERTY_DTYPES.keys()
        if not is_well_formed or name in properties:
            raise ValueError(f"the header has a malformed or repeated line: {' '.join(words)!r}")
        properties[name] = [
            np.dtype(_PROPERTY_DTYPES[type_name]).newbyteorder(byte_order) for type_name in type_names
        ]
    return properties


def _read_ascii_body(body: bytes, elements: dict[str, Element], has_faces: bool) -> tuple[Array, list[Array]]:
    """Return the vertex records and, if `has_faces`, an (F, K) index array for each corner count K."""
    lines = split_rows(body)
    start = 0
    faces = []
    for name, element in elements.items():
        scalar_dtype = element.get_leading_dtype()
        scalar_count = len(scalar_dtype.names or ())
        line_count = _count_lines_per_row(lines[start : start + scalar_count], scalar_count)
        rows = slice_rows(lines, start, element.row_count * line_count)
        start += len(rows)
        if name == "vertex":
            if line_count > 1:
                rows = list(map(b" ".join, zip(*[iter(rows)] * line_count, strict=True)))
            vertices = unstructured_to_structured(parse_number_rows(rows, range(scalar_count)), scalar_dtype)
        elif name == "face" and has_faces and element.find_corner_property() == scalar_count:
            faces = parse_counted_polygons(rows, scalar_count)
    return vertices, faces


def _count_lines_per_row(first_lines: list[bytes], value_count: int) -> int:
    """Return how many of `first_lines` hold exactly `value_count` values, or 1 if no number of them does.

    The RealSense SDK writes a vertex's position, normal and colour on separate lines.
    """
    totals = list(accumulate(len(line.split()) for line in first_lines))
    return totals.index(value_count) + 1 if value_count in totals else 1


def _convert_to_uint8(colours: Array) -> Array:
    """Scale `colours` to 0..255 from 0..1 if they are floats, or from their type's range if unsigned."""
    max_value = {"f": 1.0, "u": 256.0**colours.itemsize - 1}.get(colours.dtype.kind, 255.0)
    return np.rint(255 * np.clip(colours / max_value, 0, 1)).astype(np.uint8)

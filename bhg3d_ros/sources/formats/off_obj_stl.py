"""OFF, OBJ and STL files. trimesh is not used: it misreads some valid files, and accepts corrupt ones."""

import re
from pathlib import Path

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.limits import MAX_POINTS, check_limit
from bhg3d_ros.sources.formats.cloud_file import CloudFile, create_cloud, validate_item_count
from bhg3d_ros.sources.formats.mesh_faces import parse_counted_polygons, parse_polygons, sample_mesh_faces
from bhg3d_ros.sources.formats.text_parsing import (
    convert_to_utf8,
    parse_number_rows,
    slice_rows,
    split_rows,
    validate_rows,
)

_OFF_HEADER = re.compile(rb"\s*(?:ST)?(?P<flags>C?N?|NC)OFF\s*(?P<vertex_count>\d+)\s+(?P<face_count>\d+).*")
_OBJ_VERTEX_OR_FACE_ROW = re.compile(rb"\n[ \t]*([vf])(?!\S)([^\n#]*)")
_OBJ_NORMAL_ROW = re.compile(rb"\n[ \t]*vn(?!\S)([^\n#]*)")
_STL_HEADER_BYTES = 84  # Of a binary file. The last 4 are the triangle count.
_STL_TRIANGLE_DTYPE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_off(path: Path) -> CloudFile:
    """Return samples of the faces, or the vertices if there are no faces. Colours are ignored."""
    text = re.sub(rb"#.*", b"", _read_text(path))
    header = _OFF_HEADER.match(text)
    if header is None:
        raise ValueError("expected OFF, COFF, NOFF or CNOFF at the start, then the vertex and face counts")
    vertex_count = int(header["vertex_count"])
    face_count = int(header["face_count"])
    check_limit(max(vertex_count, face_count), MAX_POINTS, "vertices or faces")
    rows = slice_rows(split_rows(text[header.end() :]), 0, vertex_count + face_count)
    if face_count:
        vertices = parse_number_rows(rows[:vertex_count], range(3))
        return sample_mesh_faces(vertices, parse_counted_polygons(rows[vertex_count:]))
    has_normals = b"N" in header["flags"]
    values = parse_number_rows(rows, range(6 if has_normals else 3))
    return create_cloud(values[:, :3], values[:, 3:])


def read_obj(path: Path) -> CloudFile:
    """Return samples of the faces, or the vertices if there are no faces."""
    text = b"\n" + _read_text(path).replace(b"\\\n", b" ")
    validate_rows(text, rows_per_point=4)  # Vertices, their normals and texture coordinates, and faces.
    check_limit(max(text.count(b"\nv "), text.count(b"\nf ")), MAX_POINTS, "vertices or faces")
    _validate_last_obj_line(text)
    # In a face's corner, such as 1/2/3, only the vertex index before the first slash is used.
    rows = _OBJ_VERTEX_OR_FACE_ROW.findall(re.sub(rb"/\S*", b"", text))
    vertices = parse_number_rows([row for keyword, row in rows if keyword == b"v"], range(3))
    face_rows = [row for keyword, row in rows if keyword == b"f"]
    if not face_rows:
        normals = parse_number_rows(_OBJ_NORMAL_ROW.findall(text), range(3))
        return create_cloud(vertices, normals) if len(normals) == len(vertices) else CloudFile(vertices)
    is_vertex_row = np.array([keyword == b"v" for keyword, _ in rows], bool)
    preceding_vertex_counts = np.cumsum(is_vertex_row)[~is_vertex_row]
    return sample_mesh_faces(vertices, _parse_obj_faces(face_rows, preceding_vertex_counts))


def read_stl(path: Path) -> CloudFile:
    """Return samples of the triangles in a binary or ASCII file."""
    vertices = _parse_stl_vertices(path.read_bytes())
    return sample_mesh_faces(vertices, [np.arange(len(vertices)).reshape(-1, 3)])


def _read_text(path: Path) -> bytes:
    """Return the file's content as UTF-8 with Unix line endings."""
    return convert_to_utf8(path.read_bytes()).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _validate_last_obj_line(text: bytes) -> None:
    """Raise ValueError if `text` ends in an incomplete vertex, normal or face without a newline."""
    words = text[text.rfind(b"\n") :].partition(b"#")[0].split()
    if not words or words[0] not in (b"v", b"vn", b"f"):
        return
    # All corners of a complete face have the same format, such as 1//1.
    corner_formats = {re.sub(rb"[^/]+", b"1", word) for word in words[1:]}
    if len(words) < 4 or len(corner_formats) > 1:
        last_line = b" ".join(words).decode(errors="replace")
        raise ValueError(f"truncated: the last line is {last_line!r}")


def _parse_obj_faces(face_rows: list[bytes], preceding_vertex_counts: Array) -> list[Array]:
    """Return an (F, K) array of zero-based vertex indices for each corner count K.

    A positive index is one-based. A negative one is relative to the row's `preceding_vertex_counts`.
    """
    corner_counts = np.array([len(row.split()) for row in face_rows], int)
    return [
        np.where(polygons < 0, preceding_vertex_counts[row_indices, None] + polygons, polygons - 1)
        for row_indices, polygons in parse_polygons(face_rows, corner_counts, 0)
    ]


def _parse_stl_vertices(content: bytes) -> Array:
    """Return the (3 * F, 3) corners of the triangles in a binary or ASCII STL file."""
    declared_count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    stored_count = max(len(content) - _STL_HEADER_BYTES, 0) // _STL_TRIANGLE_DTYPE.itemsize
    if stored_count != declared_count:
        text = convert_to_utf8(content)
        if re.search(rb"(?i)\sendloop\s", text):
            return _parse_ascii_stl_vertices(text.lower())
    validate_item_count(stored_count, declared_count, "triangles")
    check_limit(declared_count, MAX_POINTS, "triangles")
    triangles = np.frombuffer(content[_STL_HEADER_BYTES:], _STL_TRIANGLE_DTYPE, stored_count)
    return triangles["corners"].reshape(-1, 3)


def _parse_ascii_stl_vertices(text: bytes) -> Array:
    """Return the (3 * F, 3) corners of the facets in the lower-case `text`."""
    rows = re.findall(rb"[\r\n][ \t]*vertex[ \t]([^\r\n]*)", text)
    if len(rows) != 3 * text.count(b"endloop") or b"endsolid" not in text[text.rfind(b"endloop") :]:
        raise ValueError("truncated or corrupt: a facet lacks a vertex, or there is no endsolid line")
    return parse_number_rows(rows, range(3))

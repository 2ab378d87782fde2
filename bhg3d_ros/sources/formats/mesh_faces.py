"""Parses the faces of a mesh file, and samples points on them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.limits import MAX_POINTS, check_limit
from bhg3d_ros.sources.formats.cloud_file import CloudFile
from bhg3d_ros.sources.formats.text_parsing import parse_number_rows

MESH_SAMPLE_COUNT = 16384


def parse_polygons(
    rows: list[bytes], corner_counts: Array, first_column: int
) -> Iterator[tuple[Array, Array]]:
    """Yield, for each corner count K of at least 3, the (F,) row indices and their (F, K) vertex indices.

    `corner_counts` has one entry for each of `rows`, whose vertex indices start at `first_column`.
    """
    for corner_count in np.unique(corner_counts[corner_counts >= 3]).tolist():
        row_indices = np.flatnonzero(corner_counts == corner_count)
        if corner_count > len(rows[row_indices[0]]):
            raise ValueError(f"a face declares {corner_count} corners, but its row is too short for them")
        selected_rows = [rows[index] for index in row_indices.tolist()]
        yield row_indices, _parse_integers(selected_rows, range(first_column, first_column + corner_count))


def parse_counted_polygons(rows: list[bytes], count_column: int = 0) -> list[Array]:
    """Return an (F, K) array of vertex indices for each corner count K.

    Each of `rows` has its corner count in `count_column`, followed by its vertex indices.
    """
    corner_counts = _parse_integers(rows, [count_column])[:, 0]
    return [polygons for _, polygons in parse_polygons(rows, corner_counts, count_column + 1)]


def sample_mesh_faces(vertices: Array, faces: Iterable[Array]) -> CloudFile:
    """Return `MESH_SAMPLE_COUNT` deterministic samples of a mesh, with their faces' normals.

    `vertices` is (V, 3). `faces` has an (F, K) array of vertex indices for each corner count K.
    """
    faces = [polygons for polygons in faces if polygons.size and polygons.shape[1] >= 3]
    if not faces:
        raise ValueError("the file contains no faces: it is truncated, or is not a mesh")
    triangle_count = sum(len(polygons) * (polygons.shape[1] - 2) for polygons in faces)
    check_limit(triangle_count, MAX_POINTS, "triangles")
    triangles = np.concatenate(list(map(_triangulate_polygons, faces)), dtype=np.int64, casting="unsafe")
    if triangles.min() < 0 or triangles.max() >= len(vertices):
        raise ValueError(f"a face's vertex index is out of range for {len(vertices)} vertices")
    rng = np.random.default_rng(0)
    points, normals, *_ = sample_mesh_uniformly(
        np.asarray(vertices, float), triangles, rng, MESH_SAMPLE_COUNT
    )
    return CloudFile(points, normals)


def _parse_integers(rows: list[bytes], columns: Sequence[int]) -> Array:
    """Return the (N, C) integers in `columns` of `rows`. Some programs write an integer as 3.0."""
    numbers = parse_number_rows(rows, columns)
    integers = numbers.astype(np.int64)
    if (integers != numbers).any():
        raise ValueError("a face contains a number that is not an integer")
    return integers


def _triangulate_polygons(polygons: Array) -> Array:
    """Return the (F * (K - 2), 3) triangle fans of the (F, K) `polygons`."""
    second_corners = np.arange(1, polygons.shape[1] - 1)
    fan_corners = np.column_stack([np.zeros_like(second_corners), second_corners, second_corners + 1])
    return polygons[:, fan_corners].reshape(-1, 3)

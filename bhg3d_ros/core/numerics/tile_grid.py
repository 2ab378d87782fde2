"""A sparse set of tiles in an image or a volume, and the order of the positions within them.

At depth d a tile has 2^d positions along each axis, in Morton order. The children of a position at one depth
are therefore consecutive at the next, and resampling by two is a reshape.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined

MAX_DEPTH = 3
TILE_MARGIN = 4
"""The width of the border of `TileGrid.indices`, which is the largest dilation at depth 0."""


def compute_morton_coordinates(depth: int, dimension_count: int) -> Array:
    """Return the coordinates (P, `dimension_count`) of a tile's P positions at `depth`, in their order."""
    bits = np.arange(depth)[:, None] * dimension_count + np.arange(dimension_count)[::-1]
    digits = np.arange(2 ** (depth * dimension_count))[:, None, None] >> bits & 1
    return np.asarray((digits << np.arange(depth)[:, None]).sum(axis=1))


MORTON_ROWS, MORTON_COLUMNS = compute_morton_coordinates(MAX_DEPTH, 2).T.copy()
MORTON_INDICES = np.lexsort((MORTON_COLUMNS, MORTON_ROWS)).reshape(2**MAX_DEPTH, 2**MAX_DEPTH)
"""The inverse of the two tables above: the position's index by its row and column in the tile."""


class TileGrid(NamedTuple):
    """The T active tiles of an image, in row-major order."""

    rows: Array
    """(T,) in tiles."""
    columns: Array
    indices: Array
    """The index of each tile of the image, or -1, inside a border of TILE_MARGIN."""


def create_tile_grid(is_active: Array) -> TileGrid:
    """Return the grid of the tiles that are set in the 2-D mask `is_active`."""
    rows, columns = np.divmod(np.flatnonzero(is_active), is_active.shape[1])
    return TileGrid(rows, columns, index_tiles(is_active))


def index_tiles(is_active: Array) -> Array:
    """Return the index of each tile that is set in `is_active`, or -1, inside a border of TILE_MARGIN."""
    indices = np.full(np.add(is_active.shape, 2 * TILE_MARGIN), -1)
    indices[(slice(TILE_MARGIN, -TILE_MARGIN),) * is_active.ndim][is_active] = np.arange(is_active.sum())
    return indices


def list_tap_offsets(dimension_count: int) -> Array:
    """Return the offsets (T, `dimension_count`) of a convolution: 3 by 3 in an image, a cross in a volume."""
    offsets = np.array(list(product((-1, 0, 1), repeat=dimension_count)))
    return offsets if dimension_count == 2 else offsets[abs(offsets).sum(axis=1) <= 1]


def create_stencil(depth: int, dilation: int, dimension_count: int) -> tuple[Array, Array]:
    """Return where the T taps of each of a tile's P positions lie.

    The results are the offset (P, T, `dimension_count`) of the tap's tile, and its position (P, T) there.
    """
    coordinates = compute_morton_coordinates(depth, dimension_count)
    positions = np.empty((2**depth,) * dimension_count, np.int64)
    positions[tuple(coordinates.T)] = np.arange(len(coordinates))
    tile_offsets, taps = np.divmod(
        coordinates[:, None] + dilation * list_tap_offsets(dimension_count), 2**depth
    )
    return tile_offsets, positions[tuple(np.moveaxis(taps, 2, 0))]


@inlined
def find_position(tile_indices: Array, depth: int, row: int, column: int) -> int:
    """Return the index of the position at `row` and `column` of `depth`; negative in an inactive tile."""
    mask = (1 << depth) - 1
    tile = tile_indices[np.uint64((row >> depth) + TILE_MARGIN), np.uint64((column >> depth) + TILE_MARGIN)]
    return int((tile << 2 * depth) + MORTON_INDICES[np.uint64(row & mask), np.uint64(column & mask)])


@inlined
def get_coordinates(grid: TileGrid, position: int, depth: int) -> tuple[int, int]:
    """Return the row and the column in the image of the index `position` of `depth`."""
    tile = np.uint64(position >> 2 * depth)
    index = np.uint64(position & (1 << 2 * depth) - 1)
    return (grid.rows[tile] << depth) + MORTON_ROWS[index], (grid.columns[tile] << depth) + MORTON_COLUMNS[
        index
    ]

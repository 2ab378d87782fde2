"""The layers of the two segmentation networks, and the meaning of their outputs.

The context network sees the blocks of the whole frame. It classifies the structure, and selects the tiles
that may show an object. The detail network sees the cells of those tiles.
"""

from bhg3d_ros.core.numerics.sparse_network import Layer, create_stage
from bhg3d_ros.scene.segmentation.range_features import BlockFeatures, CellFeatures

TILE_SIZE = 8
"""Cells along a tile of the detail network."""
CONTEXT_TILE_SIZE = 32

# The channels of `tile_outputs`. All but the direction are log-odds.
TILE_GATE = 0  # that an object is on or beside the tile
FIRST_UP_CHANNEL = 1  # the upward direction, along the axes of the range image
FIRST_BLOCK_CHANNEL = 4  # for each of the tile's four blocks, the three channels below
BLOCK_CHANNEL_COUNT = 3
BLOCK_IS_OBJECT = 0
BLOCK_IS_SUPPORT = 1
BLOCK_IS_CONTAINER = 2
MIN_GATE_LOG_ODDS = -2.5

# The channels of `cell_outputs`: log-odds that the cell is on an object, and that a neighbour is on the same.
CELL_IS_OBJECT = 0
CELL_JOINS_RIGHT = 1
CELL_JOINS_DOWN = 2

# The channels of `embeddings`, which have a position for each 2 by 2 cells. Those of one object lie within
# its radius of their mean. The first two are relative to the row and column over EMBEDDING_UNIT.
EMBEDDING_SIZE = 8
EMBEDDING_LOG_RADIUS = 8
EMBEDDING_UNIT = 16  # cells
DESCRIPTOR_SIZE = 32
"""The channels of `merged2`, whose mean describes a group of cells."""


# The number in a name is the width of a position, in cells.
CONTEXT_LAYERS = (
    Layer("blocks", 3, len(BlockFeatures._fields)),
    Layer("encoded4", 3, 32, "blocks"),
    *create_stage("encoded8", Layer("down8", 2, 32, "encoded4"), (1,)),
    *create_stage("encoded16", Layer("down16", 1, 48, "encoded8"), (1, 1)),
    *create_stage("encoded32", Layer("down32", 0, 80, "encoded16"), (1, 2, 4, 1)),
    *create_stage("decoded16", Layer("up16", 1, 48, "encoded32", addend="encoded16"), (2, 1)),
    *create_stage("decoded8", Layer("up8", 2, 32, "decoded16", addend="encoded8"), (1, 1)),
    Layer("tile_outputs", 2, 16, "decoded8", has_relu=False),
)
DETAIL_LAYERS = (
    Layer("cells", 3, len(CellFeatures._fields)),
    Layer("encoded4", 1, 32),
    Layer("decoded8", 0, 32),
    Layer("context4", 1, 48, "encoded4", has_relu=False),
    Layer("context8", 0, 64, "decoded8", has_relu=False),
    Layer("fine1", 3, 16, "cells", 1),
    Layer("fine2", 2, 32, "fine1"),
    *create_stage("fine4", Layer("fine_down4", 1, 48, "fine2", addend="context4"), (1, 1)),
    *create_stage("fine8", Layer("fine_down8", 0, 64, "fine4", addend="context8"), (1, 1, 2, 4, 1, 2, 1, 1)),
    *create_stage("merged4", Layer("fine_up4", 1, 48, "fine8", addend="fine4"), (2, 1)),
    *create_stage("merged2", Layer("fine_up2", 2, DESCRIPTOR_SIZE, "merged4", addend="fine2"), (1,)),
    Layer("embeddings", 2, 16, "merged2", has_relu=False),
    Layer("merged1", 3, 16, "merged2", addend="fine1"),
    Layer("cell_outputs", 3, 16, "merged1", has_relu=False),
)

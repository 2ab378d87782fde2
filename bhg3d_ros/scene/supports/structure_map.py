"""What the context network says of a frame's structure. It is the input of support and container fitting."""

from typing import NamedTuple

from bhg3d_ros.array_types import Array


class StructureMap(NamedTuple):
    """float32 log-odds for each of the B blocks of `Patches`. They are very low for a block with no cell."""

    object_log_odds: Array
    support_log_odds: Array
    """Of structure that faces up: a table, the floor, a board, a tote's floor."""
    container_log_odds: Array
    """Of any face of a tote, a bin, a tray or a shelf."""
    up: Array
    """(3,) a unit vector in the sensor's frame: the one that was given, or else the network's estimate."""

"""The colours of parts and probabilities, packed as 0x00RRGGBB."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bhg3d_ros.array_types import Array

_PART_PALETTE = (
    *(0x2F7FE0, 0xFF8A1F, 0x2FB457, 0xE5403B, 0x9B5DE5, 0xF2C318),
    *(0x14B8C4, 0xF06BB5, 0x9BC926, 0xA9683A, 0x4B4FC4),
)
_PROBABILITY_COLOUR_STOPS = (0x2A1A8F, 0x8A22A8, 0xD5476F, 0xF9913C, 0xF8E032)  # evenly spaced from 0 to 1


def pack_colours(colours: Array) -> NDArray[np.uint32]:
    """Return the (...) packed values of (..., 3) `colours`: red, green and blue from 0 to 255."""
    red, green, blue = (colours[..., channel].astype(np.uint32) for channel in range(3))
    return np.asarray(red << 16 | green << 8 | blue, np.uint32)


def unpack_colours(packed_colours: ArrayLike) -> NDArray[np.float64]:
    """Return the (..., 3) red, green and blue, from 0 to 1, of (...) `packed_colours`."""
    return (np.asarray(packed_colours)[..., None] >> np.array([16, 8, 0]) & 0xFF) / 255.0


def assign_part_colours(part_ids: Iterable[int]) -> dict[int, int]:
    """Return a packed colour for each of one object's `part_ids`, by ascending id.

    The id indexes the palette, so a part keeps its colour between frames. If a lower id already has that
    colour, the part gets the next unused one.
    """
    palette_size = len(_PART_PALETTE)
    colours: dict[int, int] = {}
    for part_id in sorted(part_ids):
        candidates = [_PART_PALETTE[(part_id + offset) % palette_size] for offset in range(palette_size)]
        unused_colours = (colour for colour in candidates if colour not in colours.values())
        colours[part_id] = next(unused_colours, candidates[0])
    return colours


def _create_probability_colour_map() -> NDArray[np.uint32]:
    """Return 256 packed colours, interpolated linearly between the colour stops."""
    stop_indices = np.arange(len(_PROBABILITY_COLOUR_STOPS))
    positions = np.linspace(0, stop_indices[-1], 256)
    stop_channels = unpack_colours(_PROBABILITY_COLOUR_STOPS).T
    channels = [np.interp(positions, stop_indices, channel) for channel in stop_channels]
    return pack_colours(np.rint(255 * np.stack(channels, axis=-1)))


_PROBABILITY_COLOUR_MAP = _create_probability_colour_map()


def compute_probability_colours(probabilities: Array) -> NDArray[np.uint32]:
    """Return a packed colour for each of (N,) `probabilities`: dark blue at 0, through red, to yellow."""
    return _PROBABILITY_COLOUR_MAP.take((probabilities * 255).astype(np.intp), mode="clip")

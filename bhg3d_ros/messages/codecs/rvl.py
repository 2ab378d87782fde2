"""Decoding of the RVL (run length, variable length) codec of the compressedDepth transport.

The data is a uint32 width and height, then little-endian 32-bit words of eight nibbles, high nibble first.
The nibbles encode integers, 3 bits each, low bits first; a nibble's high bit continues its integer.
The integers repeat: a count of zero pixels, a count of non-zero pixels, and for each of the latter its
zigzag-encoded difference from the previous non-zero pixel.
"""

from __future__ import annotations

import struct

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError, validate_cloud_size

_HEADER = struct.Struct("<II")
_MAX_INTEGER_BITS = 33


def decode_rvl(data: bytes) -> Array:
    """Return the (H, W) uint16 pixels of the RVL image in `data`, or raise MalformedCloudError."""
    if len(data) < _HEADER.size:
        raise MalformedCloudError(f"corrupt RVL image: expected an 8-byte header, got {len(data)} bytes")
    width, height = _HEADER.unpack_from(data)
    validate_cloud_size(width, height)
    words = np.frombuffer(data, "<u4", (len(data) - _HEADER.size) // 4, _HEADER.size).astype(np.uint32)
    pixels = np.zeros(width * height, np.uint16)
    word_count = _decode_pixels(words, pixels)
    # RVL has no checksum. Unread non-zero words show that corruption has shifted the stream.
    if word_count < 0 or words[word_count:].any():
        raise MalformedCloudError(
            f"corrupt RVL image: its {len(data)} bytes do not encode {width}x{height} 16-bit pixels"
        )
    return pixels.reshape(height, width)


@inlined
def _decode_integer(words: Array, nibble_index: int) -> tuple[int, int]:
    """Return the integer at `nibble_index` (-1 if truncated or too long) and the next nibble's index."""
    value = 0
    shift = 0
    while nibble_index < 8 * len(words) and shift < _MAX_INTEGER_BITS:
        nibble = words[nibble_index >> 3] >> (28 - 4 * (nibble_index & 7))
        nibble_index += 1
        value |= (nibble & 7) << shift
        if not nibble & 8:
            return value, nibble_index
        shift += 3
    return -1, nibble_index


@kernel
def _decode_pixels(words: Array, pixels: Array) -> int:
    """Fill the zero-initialized `pixels`. Return the number of `words` consumed, or -1 if corrupt."""
    nibble_index = 0
    pixel_index = 0
    value = 0
    while pixel_index < len(pixels):
        zero_count, nibble_index = _decode_integer(words, nibble_index)
        nonzero_count, nibble_index = _decode_integer(words, nibble_index)
        if zero_count < 0 or nonzero_count < 0 or pixel_index + zero_count + nonzero_count > len(pixels):
            return -1
        pixel_index += zero_count
        for _ in range(nonzero_count):
            zigzag, nibble_index = _decode_integer(words, nibble_index)
            value += (zigzag >> 1) ^ -(zigzag & 1)
            if zigzag < 0 or not 0 < value <= 0xFFFF:
                return -1
            pixels[pixel_index] = value
            pixel_index += 1
    return (nibble_index + 7) // 8

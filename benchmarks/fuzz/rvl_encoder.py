"""An RVL encoder, which produces inputs for the decoder in bhg3d_ros.messages.codecs.rvl."""

import struct
from itertools import groupby


def encode_rvl(pixels):
    """Return the RVL data of the (H, W) uint16 `pixels`, including its width and height."""
    runs = [list(run) for _, run in groupby(pixels.ravel().tolist(), bool)]
    if runs[0][0]:
        runs.insert(0, [])
    if len(runs) % 2:
        runs.append([])
    integers = []
    previous = 0
    for run in runs:
        integers.append(len(run))
        for value in filter(None, run):
            difference = value - previous
            integers.append(2 * difference if difference >= 0 else -2 * difference - 1)
            previous = value
    nibbles = "".join(map(_encode_integer, integers))
    words = [int(nibbles[start : start + 8].ljust(8, "0"), 16) for start in range(0, len(nibbles), 8)]
    height, width = pixels.shape
    return struct.pack(f"<{2 + len(words)}I", width, height, *words)


def _encode_integer(value):
    """Return the nibbles of `value` as hexadecimal digits."""
    *low_digits, high_digit = reversed(f"{value:o}")
    return "".join(f"{8 + int(digit):x}" for digit in low_digits) + high_digit

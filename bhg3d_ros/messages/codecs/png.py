"""Decoding of PNG images of depths or labels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError, validate_cloud_size


def decode_png(data: bytes) -> Array:
    """Return the (H, W) uint16 pixels of the PNG in `data`, or raise MalformedCloudError."""
    return _decode_pixels(data, ("I", "I;16"), "16-bit grey depth values")


def decode_label_png(data: bytes) -> Array:
    """Return the (H, W) uint16 grey values or palette indices in `data`, or raise MalformedCloudError."""
    return _decode_pixels(data, ("1", "L", "P", "I", "I;16"), "grey values or palette indices")


def _decode_pixels(data: bytes, modes: tuple[str, ...], description: str) -> Array:
    with _open_png(data) as png:
        size = png.size
        mode = png.mode
        png.verify()  # Decoding alone does not validate the checksums.
    if mode not in modes:
        raise MalformedCloudError(f"the PNG's pixels are {mode!r}; expected {description}")
    validate_cloud_size(*size)
    with _open_png(data) as png:
        return np.array(np.asarray(png) != 0 if mode == "1" else png, np.uint16)


@contextmanager
def _open_png(data: bytes) -> Iterator[PngImageFile]:
    try:
        png = PngImageFile(BytesIO(data))
        with png:
            yield png
    except Exception as error:  # Pillow raises many exception types for corrupt data.
        raise MalformedCloudError(f"corrupt PNG image: {error}") from error

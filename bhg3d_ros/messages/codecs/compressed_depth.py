"""Depth images from image_transport's compressedDepth plugin: a 12-byte header, then a PNG or RVL image."""

from __future__ import annotations

import struct

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.calibration import compute_rays, read_calibration
from bhg3d_ros.messages.codecs.depth_image import DEPTH_ENCODINGS, deproject_depth
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.codecs.png import decode_png
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError
from bhg3d_ros.messages.codecs.rvl import decode_rvl

_DECODERS = {"png": decode_png, "rvl": decode_rvl}
_HEADER = struct.Struct("<4xff")  # The scale and the offset of a 32FC1 image's quantization.


def get_depth_encoding(image: Message) -> str | None:
    """Return the original encoding of CompressedImage `image`, or None if it is not compressedDepth."""
    encoding, _, transport = image.format.partition(";")
    is_compressed_depth = not transport or "compressedDepth" in transport
    return encoding if encoding in DEPTH_ENCODINGS and is_compressed_depth else None


def read_compressed_depth(image: Message, info: Message, *, is_rectified: bool = False) -> Array:
    """Return the (H, W, 3) float32 points of a CompressedImage, as `read_depth` does for an Image."""
    encoding = get_depth_encoding(image)
    codec = image.format.partition("compressedDepth")[2].strip() or "png"
    if encoding is None or codec not in _DECODERS:
        raise MalformedCloudError(
            f"format is {image.format!r}; expected a depth image in compressedDepth {' or '.join(_DECODERS)}"
        )
    data = bytes(image.data)
    pixels = _DECODERS[codec](data[_HEADER.size :])
    height, width = pixels.shape
    rays = compute_rays(read_calibration(info, width, height, is_rectified))
    if encoding == "32FC1":
        pixels = _dequantize_depth(pixels, *_HEADER.unpack_from(data))
    return deproject_depth(pixels, encoding, rays)


def _dequantize_depth(pixels: Array, scale: float, offset: float) -> Array:
    """Return the (H, W) depths in metres of `pixels`, which are scale / depth + offset, or 0 in holes."""
    if not (0 < scale < np.inf and np.isfinite(offset)):
        raise MalformedCloudError(
            f"the depth quantization has scale {scale} and offset {offset}; "
            "expected finite values and a positive scale"
        )
    with np.errstate(divide="ignore", over="ignore"):
        return np.where(pixels > 0, np.float32(scale) / (pixels - np.float32(offset)), np.float32(0))

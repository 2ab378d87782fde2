"""Decoding of a detector's instance mask from a sensor_msgs/Image."""

from __future__ import annotations

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.depth_image import read_pixels
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.codecs.point_cloud import validate_cloud_size

_DTYPES_BY_ENCODING = {
    "mono8": "u1",
    "mono16": "u2",
    "8UC1": "u1",
    "8SC1": "i1",
    "16UC1": "u2",
    "16SC1": "i2",
    "32SC1": "i4",
    "32FC1": "f4",
}


def read_instance_mask(image: Message) -> Array:
    """Return the (H, W) integers of `image`. They may be a view of its data.

    Raises:
        ValueError: The encoding is unknown, the sizes are inconsistent, or a value is not an int32.
    """
    if image.encoding not in _DTYPES_BY_ENCODING:
        raise ValueError(f"encoding is {image.encoding!r}; expected one of {', '.join(_DTYPES_BY_ENCODING)}")
    validate_cloud_size(image.width, image.height)
    pixels = read_pixels(image, _DTYPES_BY_ENCODING[image.encoding])
    if pixels.dtype.kind != "f":
        return pixels
    with np.errstate(invalid="ignore"):
        integers = pixels.astype(np.int32)
        invalid_values = pixels[integers != pixels]
    if invalid_values.size:
        raise ValueError(f"a pixel is {invalid_values[0]}; expected 32-bit integers, with 0 for nothing")
    return integers

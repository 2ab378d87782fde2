"""Deprojection of a depth image and its CameraInfo to an ordered cloud."""

from __future__ import annotations

from array import array

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.messages.codecs.calibration import Rays, compute_rays, read_calibration
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError

DEPTH_ENCODINGS = {"16UC1": ("u2", 1e-3), "mono16": ("u2", 1e-3), "32FC1": ("f4", 1.0)}
"""The dtype of each sensor_msgs/Image encoding, and its unit in metres."""


def is_rectified_topic(topic: str) -> bool:
    """Return whether the name `topic` declares rectified images, as `image_rect` and `image_rect_raw` do.

    The last name token that contains the word `rect`, `rectified` or `raw` decides.
    """
    for token in reversed(topic.lower().split("/")):
        words = set(token.split("_"))
        if words & {"rect", "rectified"}:
            return True
        if "raw" in words:
            return False
    return False


def read_depth(image: Message, info: Message, *, is_rectified: bool = False) -> Array:
    """Return the (H, W, 3) float32 points of a depth `image`, in metres in its optical frame; zero in holes.

    The distortion in CameraInfo `info` is removed, unless `is_rectified` declares that the image has none.
    """
    if image.encoding not in DEPTH_ENCODINGS:
        raise MalformedCloudError(f"encoding is {image.encoding!r}; expected {' or '.join(DEPTH_ENCODINGS)}")
    pixels = read_pixels(image, DEPTH_ENCODINGS[image.encoding][0])
    calibration = read_calibration(info, image.width, image.height, is_rectified)
    return deproject_depth(pixels, image.encoding, compute_rays(calibration))


def deproject_depth(pixels: Array, encoding: str, rays: Rays) -> Array:
    """Return (H, W, 3) float32 points in metres, in the camera's optical frame; zero in holes.

    Args:
        pixels: (H, W) depths along the optical axis, in the unit of `encoding`.
        encoding: A key of `DEPTH_ENCODINGS`.
        rays: The result of `compute_rays`.
    """
    dtype, metres_per_unit = DEPTH_ENCODINGS[encoding]
    depth = np.require(pixels, dtype, ["C", "A", "W"])
    if isinstance(rays, tuple):
        return _deproject_pinhole(depth, np.float32(metres_per_unit), *rays)
    return _deproject_along_rays(depth, np.float32(metres_per_unit), rays)


def encode_depth_image(
    create_message: MessageFactory, header: Message, depth: Array, encoding: str = "16UC1"
) -> Message:
    """Return an Image of (H, W) `depth`, which is in metres with NaN or zero in holes."""
    dtype, metres_per_unit = DEPTH_ENCODINGS[encoding]
    values = np.fmax(depth, 0) / metres_per_unit
    return encode_image(create_message, header, values if dtype == "f4" else np.rint(values), encoding)


def encode_image(create_message: MessageFactory, header: Message, values: Array, encoding: str) -> Message:
    """Return an Image of (H, W) `values`, with one of DEPTH_ENCODINGS."""
    pixels = values.astype("<" + DEPTH_ENCODINGS[encoding][0])
    height, width = pixels.shape
    return create_message(
        "sensor_msgs/Image",
        header=header,
        height=height,
        width=width,
        encoding=encoding,
        step=pixels.itemsize * width,
        data=array("B", pixels.tobytes()),
    )


def encode_camera_info(
    create_message: MessageFactory, header: Message, camera_matrix: Array, shape: tuple[int, ...]
) -> Message:
    """Return the CameraInfo of a pinhole camera with `camera_matrix` (3, 3) and `shape` (H, W)."""
    return create_message(
        "sensor_msgs/CameraInfo", header=header, height=shape[0], width=shape[1], k=camera_matrix.ravel()
    )


def warm_up_depth() -> None:
    """Compile the kernels for every encoding, or load them from the cache."""
    slopes = np.zeros(1, np.float32)
    for encoding in DEPTH_ENCODINGS:
        for rays in ((slopes, slopes), np.zeros((1, 1, 3), np.float32)):
            deproject_depth(np.zeros((1, 1)), encoding, rays)


def read_pixels(image: Message, type_code: str) -> Array:
    """Return an (H, W) view of `image.data` as NumPy's `type_code`, or raise MalformedCloudError."""
    byte_order = ">" if image.is_bigendian else "<"
    dtype = np.dtype(byte_order + type_code)
    max_step = len(image.data) / (image.height or np.inf)
    if not 0 < image.width * dtype.itemsize <= image.step <= max_step:
        raise MalformedCloudError(
            f"data holds {len(image.data)} bytes, which do not fit width {image.width}, "
            f"height {image.height} and step {image.step} in {image.encoding}"
        )
    shape = (image.height, image.width)
    return np.ndarray(shape, dtype, buffer=image.data, strides=(image.step, dtype.itemsize))


@kernel
def _deproject_pinhole(
    depth: Array, metres_per_unit: np.float32, column_slopes: Array, row_slopes: Array
) -> Array:
    """Return the points of `depth`, given x / z of each column and y / z of each row."""
    points = np.empty((len(row_slopes), len(column_slopes), 3), np.float32)
    for row in range(len(row_slopes)):
        for column in range(len(column_slopes)):
            z = np.float32(depth[row, column]) * metres_per_unit
            z = z if 0 < z < np.inf else np.float32(0)
            x = column_slopes[column] * z
            y = row_slopes[row] * z
            points[row, column, 0] = x
            points[row, column, 1] = y
            points[row, column, 2] = z
    return points


@kernel
def _deproject_along_rays(depth: Array, metres_per_unit: np.float32, rays: Array) -> Array:
    """Return the points of `depth`, given the (H, W, 3) ray of each pixel."""
    height, width = depth.shape
    points = np.empty((height, width, 3), np.float32)
    for row in range(height):
        for column in range(width):
            z = np.float32(depth[row, column]) * metres_per_unit
            z = z if 0 < z < np.inf else np.float32(0)
            for axis in range(3):
                points[row, column, axis] = rays[row, column, axis] * z
    return points

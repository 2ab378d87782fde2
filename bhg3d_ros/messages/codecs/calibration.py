"""A camera's calibration, and the ray of each of its pixels."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.distortion import MAX_SLOPE, compute_undistorted_rays
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError, validate_cloud_size

Rays = tuple[Array, Array] | Array
"""Without distortion, (W,) x / z of the columns and (H,) y / z of the rows. With it, (H, W, 3) rays."""


class Calibration(NamedTuple):
    """The parameters that determine an image's rays. Pairs are in (x, y) order."""

    image_size: tuple[int, int]
    intrinsics: tuple[float, ...]
    """fx, fy, cx and cy, in pixels of the whole, unbinned sensor."""
    offset: tuple[int, int] = (0, 0)
    """The first pixel of the region of interest, in pixels of the whole, unbinned sensor."""
    binning: tuple[int, int] = (1, 1)
    distortion_model: str = ""
    distortion: tuple[float, ...] = ()
    """The coefficients of `distortion_model`; empty for a pinhole camera."""


def read_calibration(info: Message, width: int, height: int, is_rectified: bool) -> Calibration:
    """Return the calibration in CameraInfo `info` for an image of `width` x `height` pixels.

    A raw image with a non-zero D uses K and D. Any other image uses P, or K if P is zero.
    """
    validate_cloud_size(width, height)
    # ROS 1 spells the field names in capitals.
    field_names = "dkp" if hasattr(info, "p") else "DKP"
    coefficients, camera_matrix, projection_matrix = (getattr(info, name) for name in field_names)
    distortion = tuple(map(float, coefficients)) if not is_rectified and any(coefficients) else ()
    uses_camera_matrix = distortion or not projection_matrix[0]
    matrix = np.reshape(camera_matrix if uses_camera_matrix else projection_matrix, (3, -1))
    intrinsics = tuple(matrix[(0, 1, 0, 1), (0, 1, 2, 2)].tolist())  # fx, fy, cx, cy
    if not (np.isfinite(intrinsics).all() and min(intrinsics[:2]) > 0):
        raise MalformedCloudError(f"CameraInfo is not calibrated: fx, fy, cx and cy are {intrinsics}")
    binning = (max(info.binning_x, 1), max(info.binning_y, 1))
    expected_width = (info.roi.width or info.width) // binning[0]
    expected_height = (info.roi.height or info.height) // binning[1]
    if (width, height) != (expected_width, expected_height) or not width * height:
        raise MalformedCloudError(
            f"the image is {width}x{height}, but its CameraInfo is for {expected_width}x{expected_height}"
        )
    offset = (info.roi.x_offset, info.roi.y_offset)
    return Calibration((width, height), intrinsics, offset, binning, info.distortion_model, distortion)


@lru_cache(maxsize=4)
def compute_rays(calibration: Calibration) -> Rays:
    """Return the float32 rays of `calibration`. The arrays are cached: callers must not modify them."""
    fx, fy, cx, cy = calibration.intrinsics
    width, height = calibration.image_size
    columns = calibration.offset[0] + calibration.binning[0] * np.arange(width) - cx
    rows = calibration.offset[1] + calibration.binning[1] * np.arange(height) - cy
    if np.abs(columns).max() / MAX_SLOPE > fx or np.abs(rows).max() / MAX_SLOPE > fy:
        raise MalformedCloudError(f"fx, fy, cx and cy of {calibration.intrinsics} describe no pinhole camera")
    if calibration.distortion:
        return compute_undistorted_rays(
            columns / fx, rows / fy, calibration.distortion_model, calibration.distortion
        )
    return (columns / fx).astype(np.float32), (rows / fy).astype(np.float32)

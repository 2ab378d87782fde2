"""The inverses of CameraInfo's lens distortion models, in normalized image coordinates."""

from __future__ import annotations

import numpy as np
from numpy.polynomial.polynomial import polyval

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError

MAX_SLOPE = 1e3
"""x / z of a ray 0.06 degrees from the image plane."""
# plumb_bob is the first five terms of rational_polynomial. ROS passes either to OpenCV with all of D.
_COEFFICIENT_COUNTS = {"plumb_bob": 8, "rational_polynomial": 8, "equidistant": 4}
_TABLE_SIZE = 8192
_MAX_ITERATIONS = 30
_TOLERANCE = 1e-6  # In normalized coordinates: 0.001 pixels at a focal length of 1000 pixels.
_BLOCK_PIXELS = 2**14  # Bounds the size of temporary arrays.


def compute_undistorted_rays(
    distorted_x: Array, distorted_y: Array, model: str, coefficients: tuple[float, ...]
) -> Array:
    """Return the (H, W, 3) float32 rays (x / z, y / z, 1), or zeros where `model` has no inverse.

    `distorted_x` (W,) and `distorted_y` (H,) are the normalized coordinates of the columns and rows.
    """
    padded_coefficients = _pad_coefficients(model, coefficients)
    tangential = np.zeros(2) if model == "equidistant" else padded_coefficients[2:4]
    rays = np.zeros((len(distorted_y), len(distorted_x), 3), np.float32)
    block_height = max(_BLOCK_PIXELS // len(distorted_x), 1)
    with np.errstate(all="ignore"):
        radius_table = _tabulate_radii(model, padded_coefficients)
        for first_row in range(0, len(distorted_y), block_height):
            rows = slice(first_row, first_row + block_height)
            block_x, block_y = np.meshgrid(distorted_x, distorted_y[rows])
            rays[rows] = _invert_distortion(block_x, block_y, radius_table, tangential)
    return rays


def _pad_coefficients(model: str, coefficients: tuple[float, ...]) -> Array:
    """Return `coefficients` padded with zeros to the length of `model`, or raise MalformedCloudError."""
    if model not in _COEFFICIENT_COUNTS:
        raise MalformedCloudError(
            f"CameraInfo has a non-zero D and the unknown distortion_model {model!r}; "
            f"expected one of {', '.join(_COEFFICIENT_COUNTS)}"
        )
    count = _COEFFICIENT_COUNTS[model]
    if any(coefficients[count:]) or not np.isfinite(coefficients).all():
        raise MalformedCloudError(
            f"CameraInfo's D is {coefficients[:14]}; expected at most {count} finite coefficients for {model}"
        )
    return np.pad(coefficients[:count], (0, max(count - len(coefficients), 0)))


def _tabulate_radii(model: str, coefficients: Array) -> tuple[Array, Array]:
    """Return distorted radii and their undistorted radii, over the range where the former increase.

    A polynomial folds back outside its calibrated field of view. Solutions past the fold are not rays.
    """
    angles = np.linspace(0, np.arctan(MAX_SLOPE), _TABLE_SIZE)
    radii = np.tan(angles)
    if model == "equidistant":
        distorted_radii = angles * polyval(angles**2, [1, *coefficients])
    else:
        k1, k2, _, _, k3, k4, k5, k6 = coefficients
        distorted_radii = radii * polyval(radii**2, [1, k1, k2, k3]) / polyval(radii**2, [1, k4, k5, k6])
    is_increasing = (np.diff(distorted_radii) > 0) & np.isfinite(distorted_radii[1:])
    valid_count = 1 + np.logical_and.accumulate(is_increasing).sum()
    return distorted_radii[:valid_count], radii[:valid_count]


def _invert_distortion(
    distorted_x: Array, distorted_y: Array, radius_table: tuple[Array, Array], tangential: Array
) -> Array:
    """Return the rays of a block of pixels, by fixed-point iteration on the tangential offset."""
    p1, p2 = tangential
    radial_x = distorted_x
    radial_y = distorted_y
    for _ in range(_MAX_ITERATIONS):
        distorted_radius = np.sqrt(radial_x**2 + radial_y**2)
        radius = np.interp(distorted_radius, *radius_table, right=np.nan)
        scale = np.where(distorted_radius == 0, 1, radius / distorted_radius)
        x = scale * radial_x
        y = scale * radial_y
        error_x = radial_x + 2 * p1 * x * y + p2 * (radius**2 + 2 * x**2) - distorted_x
        error_y = radial_y + 2 * p2 * x * y + p1 * (radius**2 + 2 * y**2) - distorted_y
        error = np.abs(error_x) + np.abs(error_y)
        if not (error > _TOLERANCE).any():
            break
        radial_x = radial_x - error_x
        radial_y = radial_y - error_y
    return np.where((error <= _TOLERANCE)[..., None], np.dstack([x, y, np.ones_like(x)]), 0)

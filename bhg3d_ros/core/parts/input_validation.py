"""Validation of the arguments of `decompose`."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.sampled_surface import MIN_POINT_COUNT
from bhg3d_ros.core.sensing.frame import find_zero_points
from bhg3d_ros.limits import MAX_POINTS, check_limit

_MAX_COORDINATE = 1e100
# In multiples of the shape's size. Relative to a point beyond it, all the others would round to one value.
_MAX_RELATIVE_DISTANCE = 1e9
_SIZE_SAMPLE_COUNT = 256  # The maximum number of points from which that size is estimated.


def validate_inputs(
    points: ArrayLike, normals: ArrayLike | None, viewpoint: ArrayLike | None
) -> tuple[Array, Array, Array | None, Array | None]:
    """Convert the arguments of `decompose` to float64 copies. Raise ValueError if one is invalid.

    Return the points (N, 3), a mask (N,) of the M that are not holes, their normals (M, 3) or None, and the
    viewpoint (3,) or None.
    """
    cloud = _convert_to_float64(points, "points")
    if cloud.ndim != 2 or cloud.shape[1] != 3:
        raise ValueError(f"points must have shape (N, 3); got {cloud.shape}")
    is_valid = _find_valid_points(cloud)
    if is_valid.sum() < MIN_POINT_COUNT:
        raise ValueError(
            f"a shape needs {MIN_POINT_COUNT} finite points; got {is_valid.sum()} among {len(cloud)} points"
        )

    valid_normals = None
    if normals is not None:
        all_normals = _convert_to_float64(normals, "normals")
        if all_normals.shape != cloud.shape:
            raise ValueError(f"normals must have the points' shape {cloud.shape}; got {all_normals.shape}")
        valid_normals = all_normals[is_valid]

    camera_position = None if viewpoint is None else validate_viewpoint(viewpoint)
    return cloud, is_valid, valid_normals, camera_position


def validate_viewpoint(viewpoint: ArrayLike) -> Array:
    """Return `viewpoint` as (3,) float64. Raise ValueError unless it is three finite numbers."""
    position = _convert_to_float64(viewpoint, "viewpoint")
    if position.shape != (3,) or not np.isfinite(position).all():
        raise ValueError(f"viewpoint must be three finite numbers; got {viewpoint!r}")
    return position


def fill_masked(original: ArrayLike, values: Array) -> Array:
    """Return `values` with NaN wherever `original`, of the same shape, is a masked array's masked entry."""
    mask = np.ma.getmask(original)
    return values if mask is np.ma.nomask else np.where(mask, np.float32(np.nan), values)


def _find_valid_points(cloud: Array) -> Array:
    """Return a mask (N,) of the points of `cloud` (N, 3) that are finite and not sentinel values.

    Cameras mark a missing point with a huge value, such as the largest float32, or with repeated zero rows.
    """
    is_valid = _find_points_within(cloud, _MAX_COORDINATE)
    is_zero = find_zero_points(cloud)
    if np.count_nonzero(is_zero) > 1:
        is_valid &= ~is_zero

    stride = len(cloud) // _SIZE_SAMPLE_COUNT + 1
    subsample = cloud[np.flatnonzero(is_valid)[::stride]]
    if len(subsample) < MIN_POINT_COUNT:
        return is_valid
    centre = np.median(subsample, axis=0)
    size = np.median(np.abs(subsample - centre).max(axis=1))
    if size == 0:
        return is_valid
    return is_valid & _find_points_within(cloud, np.abs(centre).max() + _MAX_RELATIVE_DISTANCE * size)


def _find_points_within(cloud: Array, max_coordinate: float) -> Array:
    is_within = np.abs(cloud) < max_coordinate
    return is_within[:, 0] & is_within[:, 1] & is_within[:, 2]


def _convert_to_float64(values: ArrayLike, argument_name: str) -> Array:
    """Return a C-ordered float64 copy of `values`, with NaN for masked entries."""
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError(f"got the complex dtype {array.dtype}")
        if array.size <= 3 * MAX_POINTS:  # A larger array is rejected below, without being copied.
            array = np.array(array, np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{argument_name} must be an array of numbers: {error}") from error
    check_limit(math.ceil(array.size / 3), MAX_POINTS, argument_name)
    return fill_masked(values, array)

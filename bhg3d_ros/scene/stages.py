"""The stages from a frame to its range image. The pipeline and training both call them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.parts.input_validation import fill_masked, validate_viewpoint
from bhg3d_ros.core.sensing.frame import Frame, find_zero_points
from bhg3d_ros.core.sensing.ray_binning import Binning, ProjectionParameters, bin_rays
from bhg3d_ros.limits import MAX_POINTS, check_limit
from bhg3d_ros.scene.workspace import Workspace, create_workspace

MAX_VALID_RANGE = 65.0  # metres: drivers put failed pixels at 65.535, the maximum of a depth image


class SensorCloud(NamedTuple):
    """A validated frame."""

    points: Array
    """(H, W, 3) or (N, 3), in metres, with the sensor at the origin."""
    viewpoint: Array
    """(3,) the position that was subtracted from the frame's points."""
    workspace: Workspace


def prepare_cloud(frame: Frame, config: Config) -> SensorCloud:
    """Validate the fields of `frame`, and move its sensor to the origin. Raises ValueError."""
    points = np.asarray(frame.points)
    if points.ndim not in (2, 3) or points.shape[-1] != 3:
        raise ValueError(f"points must have shape (H, W, 3) or (N, 3); got {points.shape}")
    check_limit(points.size // 3, MAX_POINTS, "points")
    if points.dtype.kind not in "fiu":
        raise ValueError(f"points must be real numbers; got {points.dtype}")
    if frame.stamp is not None and not math.isfinite(frame.stamp):
        raise ValueError(f"stamp must be a finite number of seconds; got {frame.stamp}")
    points = fill_masked(frame.points, points)
    viewpoint = np.zeros(3) if frame.viewpoint is None else validate_viewpoint(frame.viewpoint)
    if viewpoint.any():
        points = _subtract_origin(points, viewpoint)
    workspace = create_workspace(
        config.crop, frame.sensor_pose, frame.up, frame.box_pose, frame.masks, viewpoint
    )
    return SensorCloud(points, viewpoint, workspace)


def bin_cloud(
    cloud: SensorCloud, config: Config, previous_projection: ProjectionParameters | None = None
) -> Binning:
    """Return the range image of `cloud`. `previous_projection` is kept if it still suits the cloud."""
    crop = config.crop
    return bin_rays(
        cloud.points,
        crop.min_range,
        MAX_VALID_RANGE,
        config.model.threads,
        previous_projection,
        crop.max_range,
    )


def _subtract_origin(points: Array, origin: Array) -> Array:
    """Return (..., 3) `points` relative to `origin` (3,). Rows of zeros stay holes."""
    with np.errstate(over="ignore", invalid="ignore"):
        shifted = (points - origin).astype(np.float32)
    shifted[find_zero_points(points)] = np.nan
    return shifted

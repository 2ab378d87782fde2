"""The sensor's pose, and the region in which objects are detected. Lengths are in metres."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import CropConfig
from bhg3d_ros.core.geometry.polytopes import (
    BOX_DIRECTIONS,
    enclose_points,
    find_enclosed_points,
    transform_polytope,
)
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.sensing.frame import ConvexMask, Mask
from bhg3d_ros.core.sensing.ray_binning import Binning

_MAX_POSE_ERROR = 1e-3  # in any element of R R' - I, or of a pose's last row


class Box(NamedTuple):
    """A box that is axis-aligned in its own frame."""

    low: ArrayLike
    """(3,) the minimum x, y and z."""
    high: ArrayLike
    """(3,) the maximum x, y and z."""
    pose: ArrayLike | None = None
    """(4, 4) from the box's frame to that of the results. None is the identity."""

    def contains_points(self, points: Array) -> Array:
        """Return a mask (N,) of the `points` (N, 3), in the frame of the results, that are in the box."""
        return self.measure_insets(points) >= 0

    def measure_insets(self, points: Array) -> Array:
        """Return how far inside the box each of (N, 3) points of the results' frame is; negative outside."""
        pose = np.eye(4) if self.pose is None else np.asarray(self.pose)
        local_points = (points - pose[:3, 3]) @ pose[:3, :3]
        insets = np.minimum(local_points - np.asarray(self.low), np.asarray(self.high) - local_points)
        return np.asarray(insets.min(axis=1))


@dataclass(frozen=True)
class Workspace:
    """The validated poses and limits of one frame. Its methods take `points` (N, 3) in the sensor's frame."""

    crop: CropConfig
    pose: Array
    """(4, 4) from the sensor's frame to that of the results."""
    up: Array | None
    """(3,) a unit vector in the sensor's frame."""
    box: Box | None = None
    """The crop box, if one is used."""
    masks: tuple[Array, ...] = ()
    """A polytope for each mask, in the frame of the results."""

    @property
    def has_boxes(self) -> bool:
        """Whether there is a crop box or a mask."""
        return self.box is not None or len(self.masks) > 0

    def transform_to_results(self, points: Array) -> Array:
        """Return `points` as float64 in the frame of the results."""
        return transform_points(points, self.pose)

    def contains_points(self, points: Array) -> Array:
        """Return (N,) whether each of `points` is in the crop box, if one is used, and outside all masks."""
        is_unmasked = self.is_unmasked(points)
        if self.box is None:
            return is_unmasked
        return is_unmasked & self.box.contains_points(self.transform_to_results(points))

    def contains_cells(self, binning: Binning, cells: Array) -> Array:
        """Return (M,) whether each of the flat cell indices `cells` is in range and `contains_points`."""
        is_inside = binning.range_image.ranges.take(cells) <= self.crop.max_range
        return (
            is_inside & self.contains_points(binning.get_cell_points(cells)) if self.has_boxes else is_inside
        )

    def is_unmasked(self, points: Array) -> Array:
        """Return (N,) whether each of `points` is outside all masks."""
        return ~find_enclosed_points(self.masks, self.transform_to_results(points))


def create_workspace(
    crop: CropConfig,
    sensor_pose: ArrayLike | None,
    up: ArrayLike | None,
    box_pose: ArrayLike | None,
    masks: Iterable[Mask],
    viewpoint: ArrayLike,
) -> Workspace:
    """Return the workspace for these arguments of `Pipeline.process`. Raises ValueError if one is invalid."""
    pose = validate_pose(sensor_pose, "sensor_pose")
    pose[:3, 3] += pose[:3, :3] @ viewpoint
    box = Box(crop.box_min, crop.box_max, validate_pose(box_pose, "box_pose")) if crop.use_box else None
    sensor_up = None if up is None else _normalise_up(np.array(up, np.float64)) @ pose[:3, :3]
    return Workspace(crop, pose, sensor_up, box, tuple(map(_convert_mask, masks)))


def _convert_mask(mask: Mask) -> Array:
    """Return `mask` as a polytope in the frame of the results, or raise ValueError."""
    if isinstance(mask, ConvexMask):
        return transform_polytope(*mask)
    mask = Box(*mask)
    low = np.array(mask.low, np.float64)
    high = np.array(mask.high, np.float64)
    if not (low.shape == high.shape == (3,) and (low < high).all()):
        raise ValueError(
            f"a mask needs three lowest values below three highest; got {mask.low} and {mask.high}"
        )
    planes = enclose_points(np.array([low, high]), BOX_DIRECTIONS)
    return transform_polytope(planes, validate_pose(mask.pose, "a mask's pose"))


def validate_pose(value: ArrayLike | None, name: str) -> Array:
    """Return a float64 copy of the rigid transform `value`, or the identity for None."""
    if value is None:
        return np.eye(4)
    pose = np.array(value, np.float64, order="C")
    if pose.shape != (4, 4):
        raise ValueError(f"{name} must have shape (4, 4); got {pose.shape}")
    if np.isfinite(pose).all():
        rotation = pose[:3, :3]
        error = max(abs(rotation @ rotation.T - np.eye(3)).max(), abs(pose[3] - (0, 0, 0, 1)).max())
        if error < _MAX_POSE_ERROR and np.linalg.det(rotation) > 0:
            return pose
    raise ValueError(f"{name} must be a rotation and a translation; got {pose.tolist()}")


def _normalise_up(up: Array) -> Array:
    if up.shape != (3,) or not 0 < np.linalg.norm(up) < np.inf:
        raise ValueError(f"up must be 3 finite numbers, not all zero; got {up.tolist()}")
    return up / np.linalg.norm(up)

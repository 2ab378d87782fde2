"""Resolves the poses of the camera, the boxes and a click at a cloud's stamp. It imports no ROS module."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.sensing.frame import ConvexMask, Frame, find_zero_points
from bhg3d_ros.ros.common.frame_tree import is_upright_frame
from bhg3d_ros.scene.workspace import Box

PoseLookup = Callable[[str, str, int], Array]
"""Takes a target frame, a source frame and a stamp in nanoseconds, and returns the (4, 4) pose of the source
in the target. It raises LookupError, without waiting, if the transform is unavailable."""
_RETRY_PERIOD = 0.005  # Seconds.


class MissingTransformError(Exception):
    """A transform is unavailable. The message names both frames and the cause."""


class Mask(NamedTuple):
    """A box whose points are ignored. `low` and `high` are its (3,) corners, in metres in `frame`."""

    frame: str
    low: Array
    high: Array


class FrameNames(NamedTuple):
    """The configured TF frames. An empty name requires no transform."""

    target_frame: str = ""
    sensor_frame: str = ""
    box_frame: str = ""
    up_frame: str = ""
    masks: tuple[Mask, ...] = ()
    click_frame: str = ""


class FramePoses(NamedTuple):
    """The (4, 4) poses at one cloud's stamp, in metres. `frame` is the frame of the results.

    `cloud_pose` is in the sensor's frame. The other poses, and the (3,) unit vector `up`, are in `frame`.
    """

    frame: str
    cloud_pose: Array
    sensor_pose: Array
    box_pose: Array
    up: Array | None
    masks: list[Box | ConvexMask]
    click_pose: Array
    sensor_frame: str = ""
    """The camera's frame, which the label images carry."""
    is_up_inferred: bool = False
    """Whether `up` is the z axis of `target_frame`, because `up_frame` is empty."""

    def locate_frame(self, frame: Frame) -> Frame:
        """Return `frame` with these poses and its points in the sensor's frame. Invalid points stay so."""
        points = frame.points
        if not np.array_equal(self.cloud_pose, np.eye(4)):
            pose = self.cloud_pose.astype(np.float32)
            with np.errstate(invalid="ignore", over="ignore"):
                points = transform_points(frame.points, pose)
            points[find_zero_points(frame.points)] = np.nan
        return frame._replace(
            points=points, sensor_pose=self.sensor_pose, up=self.up, box_pose=self.box_pose, masks=self.masks
        )

    def get_warnings(self, has_structure: bool) -> tuple[str, ...]:
        """Return a warning if an inferred `up` may be why the scene has no support or container."""
        if has_structure or not self.is_up_inferred:
            return ()
        return (
            f"no table faces along the z axis of target_frame {self.frame!r}; "
            "set up_frame to a frame whose z axis points up",
        )


class PoseResolver:
    """Looks up transforms at a cloud's stamp, and waits briefly for those that arrive after the cloud."""

    def __init__(self, lookup_pose: PoseLookup) -> None:
        self._lookup_pose = lookup_pose

    def resolve_poses(
        self, cloud_frame: str, stamp: int, frame_names: FrameNames, timeout: float
    ) -> FramePoses:
        """Return the poses of `frame_names` for a cloud in `cloud_frame` with `stamp`, in nanoseconds.

        Raise MissingTransformError if not all of the transforms are available within `timeout` seconds.
        """
        get_pose = partial(self._get_pose, stamp=stamp, deadline=time.monotonic() + timeout)
        result_frame = frame_names.target_frame or cloud_frame
        sensor_frame = frame_names.sensor_frame or cloud_frame
        sensor_pose = get_pose(result_frame, sensor_frame)
        up_frame = frame_names.up_frame or _infer_up_frame(
            frame_names.target_frame, sensor_frame, sensor_pose
        )
        return FramePoses(
            result_frame,
            sensor_pose=sensor_pose,
            cloud_pose=get_pose(sensor_frame, cloud_frame),
            box_pose=get_pose(result_frame, frame_names.box_frame or result_frame),
            up=get_pose(result_frame, up_frame)[:3, 2] if up_frame else None,
            masks=[
                Box(mask.low, mask.high, get_pose(result_frame, mask.frame)) for mask in frame_names.masks
            ],
            click_pose=get_pose(result_frame, frame_names.click_frame or result_frame),
            sensor_frame=sensor_frame,
            is_up_inferred=up_frame != frame_names.up_frame,
        )

    def create_lookup(self, result_frame: str, stamp: int, timeout: float) -> Callable[[str], Array]:
        """Return a function that gives a frame's (4, 4) pose in `result_frame`, or the identity for "".

        All of its calls together wait until `timeout` seconds from now, and raise MissingTransformError.
        """
        deadline = time.monotonic() + timeout
        return lambda frame: self._get_pose(result_frame, frame or result_frame, stamp, deadline)

    def _get_pose(self, target_frame: str, source_frame: str, stamp: int, deadline: float) -> Array:
        # Frame names in ROS 1 bags have a leading slash, which tf2 rejects.
        target_frame = target_frame.lstrip("/")
        source_frame = source_frame.lstrip("/")
        if target_frame == source_frame:
            return np.eye(4)
        try:
            return self._wait_for_pose(target_frame, source_frame, stamp, deadline)
        except (LookupError, ImportError) as error:
            raise MissingTransformError(
                f"no transform from {source_frame!r} to {target_frame!r} at {stamp / 1e9:.3f} s: {error}"
            ) from error

    def _wait_for_pose(self, target_frame: str, source_frame: str, stamp: int, deadline: float) -> Array:
        """Retry the lookup until `deadline`, in seconds on the monotonic clock."""
        if stamp == 0:
            raise LookupError("the cloud has no stamp, and the latest transform may be of another time")
        while time.monotonic() < deadline:
            try:
                return self._lookup_pose(target_frame, source_frame, stamp)
            except LookupError:
                time.sleep(_RETRY_PERIOD)
        return self._lookup_pose(target_frame, source_frame, stamp)


def _infer_up_frame(target_frame: str, sensor_frame: str, sensor_pose: Array) -> str:
    """Return `target_frame` if its z axis presumably points up, and otherwise an empty name."""
    if target_frame.lstrip("/") in ("", sensor_frame.lstrip("/")):
        return ""
    sensor_distance = float(np.linalg.norm(sensor_pose[:3, 3]))
    return target_frame if is_upright_frame(target_frame, sensor_distance) else ""

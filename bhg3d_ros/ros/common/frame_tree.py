"""Infers from names and from the TF tree whether a frame is upright or fixed. It imports no ROS module."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

_UPRIGHT_FRAME = re.compile(r"(.*[/_])?(world|map|odom|base|base_link|base_footprint)")  # REP 105 and 120.
_CAMERA_AND_TOOL_WORDS = frozenset(
    ("optical", "camera", "tool", "tcp", "flange", "wrist", "hand", "gripper", "finger", "ee", "eef")
)
_MAX_MOUNT_DISTANCE = 0.3  # Metres between a camera and the other frames of its end effector.


class MovingFrameError(ValueError):
    """`moveit` is enabled, and `target_frame` is not a fixed frame."""


class ParentLink(NamedTuple):
    """The edge from a frame to its parent in the TF tree."""

    parent_frame: str
    is_static: bool


def is_upright_frame(frame: str, sensor_distance: float) -> bool:
    """Return whether the z axis of `frame`, `sensor_distance` metres from the sensor, presumably points up.

    The frames of a camera or a tool rotate with it, so their z axis is unrelated to gravity.
    """
    name = frame.lower().rpartition("/")[2]
    is_presumed_upright = bool(_UPRIGHT_FRAME.fullmatch(name)) or sensor_distance > _MAX_MOUNT_DISTANCE
    return is_presumed_upright and not _is_camera_or_tool_frame(frame)


def is_fixed_frame(target_frame: str, sensor_frame: str, links: Mapping[str, ParentLink]) -> bool:
    """Return whether neither its name nor `links` say that `target_frame` moves with `sensor_frame`."""
    try:
        validate_fixed_frame(target_frame, sensor_frame, links)
    except MovingFrameError:
        return False
    return not _is_camera_or_tool_frame(target_frame)


def validate_fixed_frame(target_frame: str, sensor_frame: str, links: Mapping[str, ParentLink]) -> None:
    """Raise MovingFrameError if `target_frame` is empty, is `sensor_frame`, or is known to move with it.

    `links` is indexed by child frame. `sensor_frame` is empty while it is unknown.
    """
    target_frame = target_frame.lstrip("/")
    sensor_frame = sensor_frame.lstrip("/")
    requirement = "moveit requires a fixed target_frame, or a camera motion would delete real objects"
    if not target_frame:
        raise MovingFrameError(f"{requirement}; target_frame is empty: set it, for example to base_link")
    if target_frame == sensor_frame:
        raise MovingFrameError(f"{requirement}; {target_frame!r} is the camera's own frame")
    mount_frame = find_static_root(target_frame, links)
    if mount_frame in links and mount_frame == find_static_root(sensor_frame, links):
        raise MovingFrameError(
            f"{requirement}; {target_frame!r} is rigidly attached to {sensor_frame!r}, "
            f"and both move relative to {links[mount_frame].parent_frame!r}"
        )


def _is_camera_or_tool_frame(frame: str) -> bool:
    return not _CAMERA_AND_TOOL_WORDS.isdisjoint(re.findall("[a-z]+", frame.lower().rpartition("/")[2]))


def find_root(frame: str, links: Mapping[str, ParentLink], is_static: bool = False) -> str:
    """Return the highest ancestor of `frame`. If `is_static`, it is connected by static links only."""
    for _ in range(len(links)):  # The bound ends a cycle in a malformed tree.
        if frame not in links or (is_static and not links[frame].is_static):
            break
        frame = links[frame].parent_frame
    return frame


def find_static_root(frame: str, links: Mapping[str, ParentLink]) -> str:
    """Return the highest ancestor of `frame` that does not move relative to it."""
    return find_root(frame, links, is_static=True)

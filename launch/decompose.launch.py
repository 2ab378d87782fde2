"""Runs the decomposition node on any camera's clouds or depth images."""

from posixpath import dirname, join
from typing import Any

from bhg3d_ros.ros.launch_helpers import Settings, create_decomposition_actions, create_launch_description
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    """Return the launch arguments and actions."""
    return create_launch_description(
        _create_actions,
        points=("/camera/camera/depth/color/points", "PointCloud2 topic of the camera"),
        depth=("", "Image topic to use instead of points"),
        camera_info=("", "CameraInfo topic of the depth images. Empty: camera_info in their namespace"),
    )


def _create_actions(settings: Settings) -> list[Any]:
    if settings["depth"]:
        info_topic = settings["camera_info"] or join(dirname(settings["depth"]), "camera_info")
        settings = {**settings, "points": "", "camera_info": info_topic}
    return create_decomposition_actions(settings)

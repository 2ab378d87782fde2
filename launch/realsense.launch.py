"""Runs a RealSense camera, through realsense2_camera or pyrealsense2, and the decomposition node."""

from posixpath import join
from typing import Any

from bhg3d_ros.ros.camera_names import get_camera_name, get_optical_frame
from bhg3d_ros.ros.launch_helpers import (
    Settings,
    UnsetFlag,
    create_decomposition_actions,
    create_launch_description,
    create_node,
    create_package_node,
    get_required_process_options,
)
from launch import LaunchDescription

FILTER_NAMES = ("decimation", "spatial", "temporal", "hole_filling")
CLOUD_FILTER_NAMES = ("pointcloud", "pointcloud__neon_")  # The driver's name for it on x86, and on ARM.
DEPTH_NAMESPACE = "camera/camera/depth"


def generate_launch_description() -> LaunchDescription:
    """Return the launch arguments and actions."""
    return create_launch_description(
        _create_actions,
        driver=(True, "Use realsense2_camera; false reads the camera through pyrealsense2"),
        serial=("", "Serial number. Empty: any camera"),
        camera_name=("", "Prefix of the TF frames. Empty: camera, or NAMESPACE_camera in a namespace"),
        profile=("", "Depth profile, such as 848x480x30. Empty: the device's default"),
        filters=("", f"Any of {', '.join(FILTER_NAMES)}, separated by commas"),
        use_depth=(
            UnsetFlag(),
            "Use depth images instead of clouds. Unset: true, unless RViz shows the cloud",
        ),
    )


def _create_actions(settings: Settings) -> list[Any]:
    serial = settings["serial"] and "_" + settings["serial"].lstrip("_")  # Digits alone parse as a number.
    camera_name = settings["camera_name"] or get_camera_name(settings["full_namespace"])
    optical_frame = get_optical_frame(camera_name)
    settings = {**settings, "fixed_frame": settings["fixed_frame"] or optical_frame}
    use_depth = not settings["rviz"] if settings["use_depth"] is None else settings["use_depth"]
    settings = {**settings, "use_depth": use_depth}
    if not settings["driver"]:
        settings = {**settings, "depth": "depth", "camera_info": "camera_info"} if use_depth else settings
        options = {name: settings[name] for name in ("profile", "filters", "use_depth")}
        frame_id = optical_frame if settings["camera_name"] else None
        source = create_package_node(
            settings, "source_node", source="realsense", serial=serial, frame_id=frame_id, **options
        )
        return [source, *create_decomposition_actions(settings)]
    topics = {"points": f"{DEPTH_NAMESPACE}/color/points"}
    if settings["use_depth"]:
        topics = {
            "points": "",
            "depth": f"{DEPTH_NAMESPACE}/image_rect_raw",
            "camera_info": f"{DEPTH_NAMESPACE}/camera_info",
        }
    driver = _create_driver_node(settings, serial, camera_name)
    return [driver, *create_decomposition_actions({**settings, **topics})]


def _create_driver_node(settings: Settings, serial: str, camera_name: str) -> Any:
    filter_names = settings["filters"].replace(",", " ").split()
    for name in filter_names:
        if name not in FILTER_NAMES:
            raise ValueError(f"unknown filter {name!r}; the filters are {', '.join(FILTER_NAMES)}")
    parameters = {
        "use_sim_time": settings["use_sim_time"],
        "camera_name": camera_name,
        "serial_no": serial,
        "depth_module.depth_profile": settings["profile"],
        **{f"{name}_filter.enable": True for name in filter_names},
        **{f"{name}.enable": not settings["use_depth"] for name in CLOUD_FILTER_NAMES},
        **{f"{name}.allow_no_texture_points": True for name in CLOUD_FILTER_NAMES},
        **{f"enable_{stream}": False for stream in ("infra", "infra1", "infra2", "gyro", "accel")},
    }
    driver_settings = {**settings, "namespace": join(settings["namespace"], "camera")}
    return create_node(
        driver_settings,
        "realsense2_camera",
        "realsense2_camera_node",
        parameters,
        name="camera",
        **get_required_process_options(),
    )

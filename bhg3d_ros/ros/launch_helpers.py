"""The arguments and actions that all launch files use.

`ros2 launch` runs in a Python without numba, so neither this module nor its imports may import it.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from posixpath import join
from typing import Any

from ament_index_python.packages import PackageNotFoundError, get_package_prefix, get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.launch_description import LaunchDescription
from launch.logging import launch_config
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from bhg3d_ros.ros.camera_names import get_optical_frame
from bhg3d_ros.ros.common.constants import UNUSED
from bhg3d_ros.ros.environment import (
    CAMERA_MEMORY_FRACTION,
    MINOR_MEMORY_FRACTION,
    RESULTS_MEMORY_FRACTION,
    get_transport_variables,
)
from bhg3d_ros.ros.parameter_files import write_parameter_arguments

PACKAGE = "bhg3d_ros"
Settings = Mapping[str, Any]
"""The launch arguments' values: booleans for flags, None for an unset flag, and otherwise the user's text.

`full_namespace` includes the namespace that an including launch file pushed. A launch file may add
`remappings` and `parameter_defaults`, which apply to every node.
"""
_INPUT_NAMES = ("points", "depth", "camera_info", "instance_mask")
_BOOLEAN_CHOICES = ("true", "false", "True", "False")
_MEMORY_FRACTIONS = {
    "source_node": CAMERA_MEMORY_FRACTION,
    "realsense2_camera_node": CAMERA_MEMORY_FRACTION,
    "decomposition_node": RESULTS_MEMORY_FRACTION,
}
_INSTALL_ALTERNATIVES = {"rviz2": "rviz:=false", "realsense2_camera": "driver:=false"}


class UnsetFlag:
    """The default of a boolean argument that overrides the parameter file only if the user gives it."""


Default = str | bool | UnsetFlag | None
"""A launch argument's default. None makes the argument required."""


def create_launch_description(
    create_actions: Callable[[Settings], list[Any]], **extra_arguments: tuple[Default, str]
) -> LaunchDescription:
    """Return a description with the common arguments and `extra_arguments`, each a default and a help text.

    `create_actions` creates every action before any starts, so an error in it leaves no process running.
    """
    arguments: dict[str, tuple[Default, str]] = {
        "namespace": ("", "Namespace of the nodes"),
        "params_file": (_get_installed_path("config/default.yaml"), "Parameter file"),
        "use_sim_time": (UnsetFlag(), "Take the time from /clock. Unset: as in params_file"),
        "instance_mask": ("instance_mask", "Image topic of a detector's instance masks, which are optional"),
        "target_frame": ("", "Frame of the results, such as base_link. Empty: as in params_file"),
        "moveit": (UnsetFlag(), "Update MoveIt's planning scene on each capture. Unset: as in params_file"),
        "grasps": (False, "Start grasp_node"),
        "rviz": (False, "Start RViz"),
        "fixed_frame": ("", "RViz's fixed frame. Empty: the frame of the bag or the RealSense camera"),
        **extra_arguments,
    }

    def on_launch(context: Any) -> list[Any]:
        return create_actions(_parse_settings(arguments, context.launch_configurations))

    declarations = [_declare_argument(name, *argument) for name, argument in arguments.items()]
    return LaunchDescription([*declarations, OpaqueFunction(function=on_launch)])


def create_decomposition_actions(settings: Settings) -> list[Any]:
    """Return the decomposition node, and the grasp node and RViz if `settings` enables them."""
    overrides = {name: settings[name] for name in ("target_frame", "moveit")}
    actions = [create_package_node(settings, "decomposition_node", **overrides)]
    if settings["grasps"]:
        actions.append(create_package_node(settings, "grasp_node"))
    if settings["rviz"]:
        fixed_frame = settings["fixed_frame"] or get_optical_frame("camera")
        arguments = ["-d", _get_installed_path("rviz/bhg3d.rviz"), "-f", fixed_frame]
        ros_arguments = get_parameter_arguments(settings, {})
        rviz = create_node(settings, "rviz2", "rviz2", arguments=arguments, ros_arguments=ros_arguments)
        actions.append(rviz)
    return actions


def create_package_node(
    settings: Settings, executable: str, defaults: Settings | None = None, **overrides: Any
) -> Node:
    """Return a node of this package, whose failure ends the launch.

    Its parameters are `defaults`, then those of `params_file`, then `overrides`.
    """
    ros_arguments = get_parameter_arguments(settings, overrides, defaults)
    options = get_required_process_options()
    return create_node(settings, PACKAGE, executable, ros_arguments=ros_arguments, **options)


def get_parameter_arguments(
    settings: Settings, overrides: Settings, defaults: Settings | None = None
) -> list[str]:
    """Return the ROS arguments that apply `defaults`, then `params_file`, then `overrides`."""
    return write_parameter_arguments(
        Path(launch_config.log_dir),
        {**settings.get("parameter_defaults", {}), **(defaults or {})},
        settings["params_file"],
        {"use_sim_time": settings["use_sim_time"], **overrides},
    )


def create_node(
    settings: Settings, package: str, executable: str, parameters: Settings | None = None, **options: Any
) -> Node:
    """Return a node with the namespace and remappings of `settings`. `options` are passed to `Node`.

    `parameters` keep their Python types; None and empty strings are omitted.
    """
    find_executable(package, executable)
    typed_parameters = {
        name: ParameterValue(value, value_type=type(value))
        for name, value in (parameters or {}).items()
        if value not in (None, "")
    }
    memory_fraction = _MEMORY_FRACTIONS.get(executable, MINOR_MEMORY_FRACTION)
    return Node(
        package=package,
        executable=executable,
        namespace=settings["namespace"],
        parameters=[typed_parameters] if typed_parameters else None,
        remappings=[*_get_input_remappings(settings), *settings.get("remappings", {}).items()],
        additional_env=get_transport_variables(os.environ, memory_fraction),
        **options,
    )


def find_executable(package: str, executable: str) -> str:
    """Return the path of `executable`. Raise FileNotFoundError if it or `package` is not installed."""
    try:
        path = shutil.which(executable, path=str(Path(get_package_prefix(package), "lib", package)))
    except PackageNotFoundError:
        path = None
    if path is None:
        message = f"executable {executable!r} not found: install the package {package}"
        if package in _INSTALL_ALTERNATIVES:
            message += f", or pass {_INSTALL_ALTERNATIVES[package]}"
        raise FileNotFoundError(message)
    return path


def get_required_process_options() -> dict[str, Any]:
    """Return the options of a process whose failure ends the launch."""
    return {"output": "screen", "on_exit": lambda event, _: Shutdown() if event.returncode else None}


def _parse_settings(
    arguments: Mapping[str, tuple[Default, str]], configurations: Mapping[str, str]
) -> Settings:
    """Return the values of `arguments`, parsed from the launch context's `configurations`."""
    settings: dict[str, Any] = {}
    for name, (default, _) in arguments.items():
        text = configurations[name]
        if isinstance(default, bool | UnsetFlag):
            settings[name] = text.lower() == "true" if text else None
        else:
            settings[name] = text
    settings["params_file"] = os.path.expanduser(settings["params_file"])
    if not os.path.isfile(settings["params_file"]):
        raise FileNotFoundError(f"params_file {settings['params_file']!r} is not a file")
    settings["full_namespace"] = join("/", configurations.get("ros_namespace", ""), settings["namespace"])
    return settings


def _get_input_remappings(settings: Settings) -> list[tuple[str, str]]:
    """Remap each input to its topic in `settings`, or into UNUSED so that no unrelated topic feeds it."""
    topics = {"points": "points", **settings}
    return [(name, topics.get(name) or f"{UNUSED}/{name}") for name in _INPUT_NAMES]


def _declare_argument(name: str, default: Default, description: str) -> DeclareLaunchArgument:
    choices: Sequence[str] | None = None
    if isinstance(default, UnsetFlag):
        choices = ["", *_BOOLEAN_CHOICES]
        default = ""
    elif isinstance(default, bool):
        choices = list(_BOOLEAN_CHOICES)
        default = str(default).lower()
    return DeclareLaunchArgument(name, default_value=default, description=description, choices=choices)


def _get_installed_path(relative_path: str) -> str:
    return str(Path(get_package_share_directory(PACKAGE), relative_path))

"""Runs the simulated camera, the decomposition node and RViz."""

from typing import Any

from bhg3d_ros.ros.launch_helpers import (
    Settings,
    create_decomposition_actions,
    create_launch_description,
    create_package_node,
)
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    """Return the launch arguments and actions."""
    return create_launch_description(
        _create_actions,
        points=("points", "Topic of the simulated camera"),
        workcell=("", "table, tote or shelf. Empty: as in params_file, or else table"),
        rviz=(True, "Start RViz"),
    )


def _create_actions(settings: Settings) -> list[Any]:
    source = create_package_node(settings, "source_node", workcell=settings["workcell"])
    return [*create_decomposition_actions(settings), source]

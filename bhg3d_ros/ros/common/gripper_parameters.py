"""The ROS parameters that describe a gripper."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bhg3d_ros.config import Parameter
from bhg3d_ros.grasping.gripper import DEFAULT_PRESET, PRESETS, Gripper, create_gripper

if TYPE_CHECKING:  # The `bhg3d` command imports this module without ROS.
    from bhg3d_ros.ros.common.parameters import NodeParameters

GRIPPER_PARAMETERS = (
    Parameter(
        "gripper.preset",
        DEFAULT_PRESET,
        "Gives every size below that is left at its default.",
        None,
        tuple(sorted(PRESETS)),
    ),
    *Gripper().iterate_parameters(),
)


def read_gripper(parameters: NodeParameters) -> Gripper:
    """Return the preset of `parameters`, with each size that is not at its default."""
    return create_gripper(
        {name: parameters[name] for name, default, *_ in GRIPPER_PARAMETERS if parameters[name] != default}
    )

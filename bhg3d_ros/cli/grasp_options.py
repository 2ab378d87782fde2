"""The gripper that the options and the parameter file configure."""

from __future__ import annotations

from argparse import Namespace

from bhg3d_ros.config import GRIPPER_PREFIX, read_parameter_file
from bhg3d_ros.grasping.gripper import Gripper, create_gripper


def load_gripper(arguments: Namespace) -> Gripper | None:
    """Return the gripper of the --config file, whose preset --gripper overrides; None without --grasps."""
    if not arguments.grasps and arguments.gripper is None and arguments.role is None:
        return None
    file_values = read_parameter_file(arguments.config) if arguments.config else {}
    values = {key.partition("ros__parameters.")[2]: value for key, value in file_values.items()}
    if arguments.gripper is not None:
        values[f"{GRIPPER_PREFIX}preset"] = arguments.gripper
    return create_gripper(values)

"""The decomposition node's parameters, other than those of Config."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Parameter
from bhg3d_ros.core.geometry.transforms import create_pose
from bhg3d_ros.messages.optional.pick_motions import FingerJoint
from bhg3d_ros.ros.decomposition.pose_resolution import FrameNames, Mask

if TYPE_CHECKING:  # The `bhg3d` command imports this module without ROS.
    from bhg3d_ros.ros.common.parameters import NodeParameters


def _define_parameter(
    name: str,
    default: str | bool | float | tuple[float, ...],
    description: str,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
) -> Parameter:
    return Parameter(name, default, description, limits, choices)


PARAMETERS = (
    _define_parameter(
        "reliability",
        "auto",
        "QoS of the input. auto: reliable, unless a publisher is best-effort.",
        choices=("auto", "reliable", "best_effort"),
    ),
    _define_parameter(
        "stale_after", 2.0, "Seconds without a cloud after which the outputs are cleared.", (0.1, 1e6)
    ),
    _define_parameter(
        "on_demand", False, "Process frames only for captures, and latch the last result. Read at startup."
    ),
    _define_parameter("capture_timeout", 5.0, "Seconds after which a capture fails.", (0.1, 3600.0)),
    _define_parameter(
        "capture_margin", 0.0, "Seconds by which a frame's stamp must follow a request.", (0.0, 60.0)
    ),
    _define_parameter(
        "moveit", False, "Update MoveIt's planning scene on each capture. Needs a fixed target_frame."
    ),
    _define_parameter("target_frame", "", "Frame of the results. Empty: the cloud's."),
    _define_parameter(
        "world", True, "Remember and fuse earlier frames. It applies with a fixed target_frame."
    ),
    _define_parameter(
        "sensor_frame", "", "Frame of the camera, for clouds that arrive in another. Empty: the cloud's."
    ),
    _define_parameter(
        "up_frame",
        "",
        "A frame whose z points up, to distinguish a support from a wall. Empty: target_frame.",
    ),
    _define_parameter("box_frame", "", "Frame of crop.box_min and crop.box_max. Empty: that of the results."),
    _define_parameter(
        "masks", "", "Boxes to ignore, separated by semicolons: each a frame, lowest x y z, highest x y z."
    ),
    _define_parameter(
        "mask_robot",
        True,
        "Ignore the links in robot_description, and the objects attached to them in MoveIt.",
    ),
    _define_parameter("robot_padding", 0.015, "Metres around those that are ignored too.", (0.0, 0.5)),
    _define_parameter("part_frames", False, "Broadcast a TF frame for each part."),
    _define_parameter(
        "end_effector_pose",
        (0.0,) * 6,
        "x y z roll pitch yaw, in a grasp's frame, of the link whose poses requests for grasps return.",
        (-7.0, 7.0),
    ),
    _define_parameter(
        "finger_joints",
        "",
        "For ~/plan_grasps, separated by semicolons: each a joint, its open and its closed position.",
    ),
    _define_parameter(
        "transform_timeout", 0.2, "Maximum seconds that a cloud waits for its transforms.", (0.0, 10.0)
    ),
    _define_parameter(
        "mask_timeout",
        0.25,
        "Maximum seconds that a frame waits for its instance_mask while masks come.",
        (0.0, 10.0),
    ),
    _define_parameter(
        "mask_tolerance",
        0.005,
        "Maximum seconds between the stamps of a frame and its instance_mask.",
        (0.0, 1.0),
    ),
)
FRAME_PARAMETERS = ("target_frame", "sensor_frame", "box_frame", "up_frame", "masks")
"""The parameters that name TF frames."""
READ_ONLY_PARAMETERS = ("on_demand",)  # A publisher's durability cannot change.


def get_frame_names(parameters: NodeParameters) -> FrameNames:
    """Return the current values of FRAME_PARAMETERS."""
    return FrameNames(
        target_frame=parameters["target_frame"],
        sensor_frame=parameters["sensor_frame"],
        box_frame=parameters["box_frame"],
        up_frame=parameters["up_frame"],
        masks=parse_masks(parameters["masks"]),
    )


def get_end_effector_pose(parameters: NodeParameters) -> Array:
    """Return `end_effector_pose` as a (4, 4) transform."""
    values = parameters["end_effector_pose"]
    return create_pose(Rotation.from_euler("xyz", values[3:]), values[:3])


def parse_finger_joints(text: str) -> list[FingerJoint]:
    """Return the joints in `text`, the value of `finger_joints`. Raise ValueError if it is malformed."""
    joints = []
    for entry in filter(str.strip, text.split(";")):
        name, *positions = entry.split()
        try:
            open_position, closed_position = np.asarray_chkfinite(positions, float).tolist()
        except ValueError:
            raise ValueError(
                f"finger_joints must each be a name, an open and a closed position; got {entry.strip()!r}"
            ) from None
        joints.append(FingerJoint(name, open_position, closed_position))
    return joints


def parse_masks(text: str) -> tuple[Mask, ...]:
    """Return the boxes in `text`, the value of the `masks` parameter. Raise ValueError if it is malformed."""
    return tuple(_parse_mask(entry.strip()) for entry in text.split(";") if entry.strip())


def _parse_mask(entry: str) -> Mask:
    frame, *coordinates = entry.split()
    try:
        corners = np.array(coordinates, float).reshape(2, 3)
        low, high = corners
        if np.isfinite(corners).all() and (low < high).all():
            return Mask(frame, low, high)
    except ValueError:
        pass
    raise ValueError(f"masks must each be a frame, its lowest x y z and then its highest; got {entry!r}")

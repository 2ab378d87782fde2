"""Processing of one frame, as a scene or as a single shape."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import bhg3d_ros  # Its exports load on first use, so a shape does not import the pipeline.
from bhg3d_ros.cli.export.results import FrameResult, ShapeObject, transform_frame_points
from bhg3d_ros.config import Config
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.ros.common.frame_tree import is_fixed_frame
from bhg3d_ros.ros.decomposition.pose_resolution import FramePoses

if TYPE_CHECKING:
    from bhg3d_ros.grasping.gripper import Gripper
    from bhg3d_ros.pipeline import Pipeline
    from bhg3d_ros.world.world_model import World

FrameProcessor = Callable[[Frame, FramePoses | None], FrameResult]
"""Takes a frame and its recorded poses, if any. Raises ValueError if it rejects the frame."""


def create_frame_processor(
    kind: str,
    config: Config,
    is_camera_view: bool,
    world_frame: str,
    gripper: Gripper | None,
    role: str | None,
) -> FrameProcessor:
    """Return the function that processes the frames of one input.

    Args:
        kind: "shape" or "scene". All scenes use one pipeline, so that ids persist between frames.
        config: The model's settings.
        is_camera_view: Whether the input is known to be a camera's view. Such a shape is seen from the
            origin unless it has a viewpoint, and all its rows of zeros are holes.
        world_frame: The TF frame in which scenes are fused, if it is fixed. It may be empty.
        gripper: If given, grasps are planned for each scene.
        role: If given, only the parts with this role are grasped.
    """
    if kind == "shape":
        return partial(_process_shape, config, is_camera_view)
    world = bhg3d_ros.World(config) if world_frame else None
    return partial(_process_scene, bhg3d_ros.Pipeline(config), world, world_frame, gripper, role)


def _process_shape(
    config: Config, is_camera_view: bool, frame: Frame, poses: FramePoses | None
) -> FrameResult:
    viewpoint = None if frame.viewpoint is None else np.asarray(frame.viewpoint)
    if viewpoint is None and is_camera_view:
        viewpoint = np.zeros(3)
    if viewpoint is not None and poses is not None:
        viewpoint = poses.sensor_pose[:3] @ np.append(viewpoint, 1.0)
    normals = None if frame.normals is None else frame.normals.reshape(-1, 3)
    points = transform_frame_points(frame, poses, zeros_are_holes=is_camera_view)
    shape = ShapeObject(bhg3d_ros.decompose(points, normals, viewpoint, config))
    return FrameResult(frame, poses, [shape], viewpoint, zeros_are_holes=is_camera_view)


def _process_scene(
    pipeline: Pipeline,
    world: World | None,
    world_frame: str,
    gripper: Gripper | None,
    role: str | None,
    frame: Frame,
    poses: FramePoses | None,
) -> FrameResult:
    is_fused = poses is not None and is_fixed_frame(world_frame, poses.sensor_frame, {})
    scene = (world if world and is_fused else pipeline).process_frame(
        frame if poses is None else poses.locate_frame(frame)
    )
    result = FrameResult(frame, poses, scene.objects, scene.viewpoint, zeros_are_holes=True, scene=scene)
    if gripper is None:
        return result
    grasps = bhg3d_ros.propose_grasps(scene, gripper, role=role)
    return result._replace(gripper=gripper, grasps=grasps, grasp_role=role)

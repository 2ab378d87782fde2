"""The stages from a frame to its objects and structure, which Pipeline and World share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.numerics.parallel import run_pair_parallel
from bhg3d_ros.core.sensing.detections import Detections, bin_detections, validate_instance_mask
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.core.sensing.ray_binning import Binning, ProjectionParameters, transform_cell_means
from bhg3d_ros.scene.input_checks import validate_cloud
from bhg3d_ros.scene.reuse.key_frame import KeyFrame, Reuse, ReusedSegmentation
from bhg3d_ros.scene.segmentation.object_extraction import find_objects
from bhg3d_ros.scene.segmentation.prediction import predict_context
from bhg3d_ros.scene.segmentation.size_limits import apply_size_limits
from bhg3d_ros.scene.stages import bin_cloud, prepare_cloud
from bhg3d_ros.scene.supports.planar_patches import find_patches
from bhg3d_ros.scene.supports.structure_detection import SceneSurfaces, find_surfaces
from bhg3d_ros.scene.tracking.registration import invert_motion
from bhg3d_ros.scene.workspace import Workspace

# Radians or metres along any axis, of the camera since the key frame, beyond which that is not reused.
_MAX_MOTION = 0.05
_MAX_OVERLOADED_MOTION = 0.15


class SegmentedFrame(NamedTuple):
    """A frame's objects and structure, before any part is fitted."""

    points: Array
    """(H, W, 3) or (N, 3) with the sensor at the origin. It may share the caller's memory."""
    surfaces: SceneSurfaces
    object_cells: list[Array]
    """The flat cell indices of each object, largest first."""
    detections: Detections | None
    timings: dict[str, float]
    """Seconds, by stage."""
    key_frame: KeyFrame
    """This frame, or the earlier one whose segmentation it has."""
    scene_motion: Array | None
    """(4, 4) of most of the scene since the last frame, in the frame of the results; None for a first."""
    reuse: Reuse | None = None
    """None if this frame is `key_frame`."""

    def create_reuse_state(self) -> ReuseState:
        """Return the state for the next frame."""
        return ReuseState(
            self.key_frame, self.surfaces.workspace.pose, self.reuse, self.detections is not None
        )

    def compute_clouds(self) -> list[Array]:
        """Return the cell means (N, 3) of each object, in the frame of the results."""
        cell_means = self.surfaces.binning.cell_means.reshape(-1, 4)
        pose = self.surfaces.workspace.pose
        return [transform_cell_means(cell_means, cells, pose) for cells in self.object_cells]


class ReuseState(NamedTuple):
    """What the next frame needs to reuse a segmentation."""

    key_frame: KeyFrame
    last_pose: Array
    """(4, 4) the sensor pose that was given for the last frame."""
    last_reuse: Reuse | None
    has_detections: bool
    """Whether a detector's mask shaped the key frame's objects."""

    def follow_camera(
        self, binning: Binning, workspace: Workspace, config: Config, max_motion: float
    ) -> tuple[Array, ReusedSegmentation | None]:
        """Return the `scene_motion` of the frame `binning`, and the key frame's segmentation if valid."""
        last_key_pose = self.last_pose @ self.last_reuse.motion if self.last_reuse else self.last_pose
        motion = self.key_frame.estimate_motion(binning, invert_motion(workspace.pose) @ last_key_pose)
        scene_motion = workspace.pose @ motion @ invert_motion(last_key_pose)
        age = 1 + (self.last_reuse.age if self.last_reuse else 0)
        is_near = abs(motion - np.eye(4)).max() < max_motion
        if not is_near or age >= config.tracking.recluster_every or config != self.key_frame.config:
            return scene_motion, None
        return scene_motion, self.key_frame.reuse_segmentation(binning, workspace, motion, age)


def segment_frame(
    frame: Frame,
    config: Config,
    projection: ProjectionParameters | None,
    previous_clouds: list[Array],
    reuse_state: ReuseState | None = None,
    is_overloaded: bool = False,
) -> SegmentedFrame:
    """Divide `frame` into objects and structure. Raises ValueError if it is malformed or implausible.

    `projection` and `previous_clouds` are those of the previous frame, if there is one. With `reuse_state`,
    the networks are skipped if only the camera has moved and the frame has no `instance_mask`. If the caller
    `is_overloaded`, the camera may have moved farther.
    """
    timings: dict[str, float] = {}
    cloud = prepare_cloud(frame, config)
    point_shape = cloud.points.shape[:-1]
    mask = None if frame.instance_mask is None else validate_instance_mask(frame.instance_mask, point_shape)
    with record_time(timings, "view"):
        binning = bin_cloud(cloud, config, projection)
        detections = None if mask is None else bin_detections(binning, mask)
    with record_time(timings, "support"):
        scene_motion = None
        if reuse_state:
            max_motion = _MAX_OVERLOADED_MOTION if is_overloaded else _MAX_MOTION
            if mask is not None or reuse_state.has_detections:
                max_motion = 0.0
            scene_motion, reused = reuse_state.follow_camera(binning, cloud.workspace, config, max_motion)
            if reused:
                surfaces, object_cells, reuse = reused
                key_frame = reuse_state.key_frame
                return SegmentedFrame(
                    cloud.points, surfaces, object_cells, None, timings, key_frame, scene_motion, reuse
                )
            previous_clouds = [transform_points(cloud, scene_motion) for cloud in previous_clouds]
        patches = find_patches(binning)
        context = predict_context(binning, patches, cloud.workspace.up, config)
    with record_time(timings, "objects"):
        # The second thread joins the detail network once it has fitted the structure.
        found_cells, surfaces = run_pair_parallel(
            lambda: find_objects(binning, cloud.workspace, context, detections, previous_clouds, config),
            lambda: find_surfaces(binning, cloud.workspace, patches, context.structure_map),
            config.model.threads,
        )
        object_cells, excluded_cells = found_cells
        object_cells = apply_size_limits(object_cells, surfaces, context.structure_map, config.objects)
        validate_cloud(cloud.points, binning, bool(object_cells), config.crop.max_range, cloud.viewpoint)
    key_frame = KeyFrame(surfaces, object_cells, excluded_cells, config)
    return SegmentedFrame(cloud.points, surfaces, object_cells, detections, timings, key_frame, scene_motion)


@contextmanager
def record_time(timings: dict[str, float], stage: str) -> Iterator[None]:
    """Add the duration of the `with` block, in seconds, to `timings[stage]`."""
    start_time = perf_counter()
    yield
    timings[stage] = timings.get(stage, 0.0) + perf_counter() - start_time

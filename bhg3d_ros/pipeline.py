"""From a frame to objects, parts and completions."""

from __future__ import annotations

import gc
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.config import Config, CropConfig, ObjectsConfig
from bhg3d_ros.core.numerics.parallel import run_pair_parallel
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.scene.collision import CollisionWorld
from bhg3d_ros.scene.object_points import gather_object_points
from bhg3d_ros.scene.result import Scene, build_scene
from bhg3d_ros.scene.segmentation.object_selection import validate_click
from bhg3d_ros.scene.segmented_frame import ReuseState, SegmentedFrame, record_time, segment_frame
from bhg3d_ros.scene.supports.container_order import ContainerOrder
from bhg3d_ros.scene.supports.placement import build_structure, transform_layout
from bhg3d_ros.scene.tracking.model_update import FrameObservation
from bhg3d_ros.scene.tracking.tracker import Tracker
from bhg3d_ros.scene.warm_up_cloud import create_warm_up_cloud
from bhg3d_ros.scene.workspace import Box


class Pipeline:
    """Finds each frame's objects and their parts. Assign to `config` to change settings between frames."""

    def __init__(self, config: Config | None = None) -> None:
        self.config = config or Config()
        self.reset()
        _raise_allocator_threshold()

    def reset(self) -> None:
        """Discard all tracking state and the clicked point."""
        self._tracker = Tracker()
        self._container_order = ContainerOrder()
        self._reuse_state: ReuseState | None = None
        self._key_scene: Scene | None = None

    def click(self, point: ArrayLike) -> None:
        """With `objects.select: clicked`, follow the object at `point` (3,) of the results' frame."""
        self._tracker.set_target(validate_click(point))

    def process(
        self,
        points: ArrayLike,
        stamp: float | None = None,
        intrinsics: ArrayLike | None = None,
        sensor_pose: ArrayLike | None = None,
        up: ArrayLike | None = None,
        *,
        box_pose: ArrayLike | None = None,
        masks: Iterable[Box] = (),
        viewpoint: ArrayLike | None = None,
        instance_mask: ArrayLike | None = None,
    ) -> Scene:
        """Return the scene in one cloud.

        Args:
            points: (H, W, 3) or (N, 3), in metres, with the sensor at the origin or at `viewpoint`.
            stamp: Seconds. One that is earlier than the last resets tracking.
            intrinsics: Unused, since the directions of `points` give the same information.
            sensor_pose: (4, 4) rigid transform from the frame of `points` to that of the results.
            up: (3,) in the frame of the results. It helps to tell supports from walls.
            box_pose: (4, 4) pose of the crop box's frame in that of the results.
            masks: Boxes whose content is neither object nor obstacle.
            viewpoint: (3,) the sensor's position, for `points` that are already in another frame.
            instance_mask: (H, W) or (N,) integers or bools from a detector. Points with one value belong
                together, and 0 is nothing.

        Raises:
            ValueError: An argument is malformed, or `points` contradict their unit or the sensor's position.
        """
        frame = Frame(
            np.asanyarray(points),
            stamp,
            viewpoint=viewpoint,
            sensor_pose=sensor_pose,
            up=up,
            box_pose=box_pose,
            masks=tuple(masks),
            instance_mask=instance_mask,
        )
        return self.process_frame(frame)

    def process_frame(self, frame: Frame, max_refit_count: int | None = None) -> Scene:
        """Return the scene in `frame`. A frame that raises ValueError leaves the pipeline as it was.

        Of the objects that have changed only a little, at most `max_refit_count` are fitted again now.
        """
        config = self.config
        projection = self._tracker.get_projection(frame.stamp, config)
        reuse_state = self._reuse_state if projection else None
        segmented = segment_frame(
            frame,
            config,
            projection,
            self._tracker.get_clouds(frame.stamp, config),
            reuse_state,
            max_refit_count is not None,
        )
        surfaces = segmented.surfaces
        binning = surfaces.binning
        with record_time(segmented.timings, "objects"):
            clouds = segmented.compute_clouds()
            layout = transform_layout(surfaces)
            containers = self._container_order.sort_containers(layout.containers, segmented.scene_motion)
            structure = build_structure(layout._replace(containers=containers), clouds)
        with record_time(segmented.timings, "parts"):
            observation = FrameObservation(
                clouds,
                binning.range_image.transform(surfaces.workspace.pose),
                structure.placements,
                binning.projection,
                frame.stamp,
                segmented.scene_motion,
                _find_previous_indices(segmented, reuse_state),
            )
            tracked_objects, object_points = run_pair_parallel(
                lambda: self._tracker.track_objects(observation, config, max_refit_count),
                lambda: gather_object_points(
                    segmented.points, binning, segmented.object_cells, frame.is_shared
                ),
                config.model.threads if frame.is_shared else 1,
            )
        key_scene = self._key_scene if segmented.reuse else None
        scene = build_scene(tracked_objects, segmented, structure, object_points, frame.stamp, key_scene)
        self._reuse_state = segmented.create_reuse_state()
        self._key_scene = key_scene or scene
        return scene


def _find_previous_indices(frame: SegmentedFrame, last_state: ReuseState | None) -> list[int] | None:
    """If `frame` reuses a segmentation, return the index of each of its objects in the last frame."""
    if not frame.reuse:
        return None
    if not (last_state and last_state.last_reuse):
        return frame.reuse.object_indices
    return [last_state.last_reuse.object_indices.index(index) for index in frame.reuse.object_indices]


def warm_up(config: Config | None = None) -> None:
    """Compile every kernel that frames need under `config`, or load it from the cache."""
    uncropped_config = replace(config or Config(), crop=CropConfig(), objects=ObjectsConfig())
    points = create_warm_up_cloud()
    for part_model in ("round", "general"):
        pipeline = Pipeline(uncropped_config.updated({"model.parts": part_model}))
        collision_world = CollisionWorld("")
        # The second frame reuses the first, and the third is fitted from a warm start.
        for instance_mask in (None, None, points[:, 0] < -0.07):
            if instance_mask is not None:
                pipeline.config = pipeline.config.updated({"tracking.recluster_every": 1})
            scene = pipeline.process(points, instance_mask=instance_mask)
            collision_world.update(scene)  # The second call also runs the kernel of masks.
            _ = scene.part_labels, scene.obstacles, scene.warnings
            _ = [
                (item.decomposition.joints, item.decomposition.parts[0].role, item.completion)
                for item in scene.objects
            ]
    gc.collect()  # Loading the kernels makes a full collection due, which would delay a frame by 50 ms.


@cache
def _raise_allocator_threshold() -> None:
    """Free one large block, after which glibc reuses each frame's pages instead of mapping new ones."""
    np.empty(30 * 2**20, np.uint8)

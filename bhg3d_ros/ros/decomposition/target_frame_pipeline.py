"""Runs the pipeline or the world, with its results in `target_frame`. It imports no ROS module."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_nanoseconds, stamp_to_seconds
from bhg3d_ros.pipeline import Pipeline
from bhg3d_ros.ros.common.frame_tree import ParentLink, is_fixed_frame
from bhg3d_ros.ros.decomposition.pose_resolution import FrameNames, FramePoses, PoseResolver
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.world.world_model import World

_MAX_REFIT_COUNT = 1  # objects of a streamed frame that are fitted again though they changed only a little


class _Click(NamedTuple):
    frame: str
    homogeneous_point: Array


class TargetFramePipeline:
    """Call `prepare_frame` and then `process_points` for every cloud.

    It forgets earlier frames when the results' frame changes or the stamps jump back.
    """

    def __init__(self, pose_resolver: PoseResolver, links: Mapping[str, ParentLink]) -> None:
        """`links` is the TF tree, by child frame. It may grow later."""
        self._links = links
        self._is_clear_requested = False
        self._has_reset_since_request = False
        self._uses_world = False
        self._pose_resolver = pose_resolver
        self._pipeline: Pipeline | World = Pipeline()
        self._result_frame: str | None = None
        self._time_reset_count = 0
        self._latest_clicks: deque[_Click] = deque(maxlen=1)
        self._applied_click: _Click | None = None
        self._clicked_point: Array | None = None  # In `_result_frame`.

    def queue_click(self, frame: str, point: tuple[float, float, float]) -> None:
        """Store a clicked `point`, in metres in `frame`. Any thread may call this.

        It is transformed and applied with the next cloud for which `objects.select` is `clicked`.
        """
        if not np.isfinite(point).all():
            raise ValueError(f"the clicked point must be three finite numbers; got {point}")
        self._latest_clicks.append(_Click(frame, np.array([*point, 1.0])))

    def request_clear(self) -> None:
        """Forget earlier frames before the next one. Any thread may call this."""
        self._is_clear_requested = True

    def reset(self) -> None:
        """Forget earlier frames. The last click is applied again, since its object's id is lost."""
        self._has_reset_since_request = True
        self._pipeline = (World if self._uses_world else Pipeline)(self._pipeline.config)
        if self._clicked_point is not None:
            self._pipeline.click(self._clicked_point)

    def remove_objects(self, object_ids: list[int]) -> None:
        """Make the world forget `object_ids` of the last requested frame, if it still knows them."""
        if isinstance(self._pipeline, World) and not self._has_reset_since_request:
            for object_id in object_ids:
                with suppress(ValueError):
                    self._pipeline.remove_object(object_id)

    def prepare_frame(
        self,
        header: Message,
        time_reset_count: int,
        config: Config,
        frame_names: FrameNames,
        timeout: float,
        allows_world: bool = True,
    ) -> FramePoses:
        """Return the poses for the cloud with `header`, and apply `config` and any new click.

        `time_reset_count` is how often the stamps have jumped back. Raise MissingTransformError if a
        transform is still unavailable after `timeout` seconds.
        """
        click = self._get_unapplied_click() if config.objects.select == "clicked" else None
        frame_names = frame_names._replace(
            box_frame=frame_names.box_frame if config.crop.use_box else "",
            click_frame=click.frame if click else "",
        )
        stamp = stamp_to_nanoseconds(header.stamp)
        poses = self._pose_resolver.resolve_poses(header.frame_id, stamp, frame_names, timeout)
        has_frame_changed = poses.frame != self._result_frame
        if has_frame_changed:
            self._clicked_point = None
        uses_world = (
            allows_world
            and config.tracking.enabled
            and is_fixed_frame(frame_names.target_frame, poses.sensor_frame, self._links)
        )
        is_outdated = time_reset_count != self._time_reset_count or uses_world != self._uses_world
        if has_frame_changed or is_outdated or self._is_clear_requested:
            self._is_clear_requested = False
            self._uses_world = uses_world
            self._result_frame = poses.frame
            self._time_reset_count = time_reset_count
            self.reset()
        self._pipeline.config = config
        if click:
            self._applied_click = click
            self._clicked_point = poses.click_pose[:3] @ click.homogeneous_point
            self._pipeline.click(self._clicked_point)
        return poses

    def process_points(
        self,
        header: Message,
        points: Array,
        poses: FramePoses,
        instance_mask: Array | None = None,
        is_requested: bool = True,
        is_overloaded: bool = False,
    ) -> Scene:
        """Return the scene in `poses.frame`, for (N, 3) or (H, W, 3) `points` in `header.frame_id`.

        `instance_mask` has a value for each point. That of an unordered cloud is one row. Unless the frame
        `is_requested`, new fits are spread over later frames in a world, or if the node `is_overloaded`.
        """
        self._has_reset_since_request &= not is_requested
        mask = None if instance_mask is None else instance_mask.reshape(points.shape[:-1])
        frame = Frame(
            points,
            stamp_to_seconds(header.stamp),
            frame_id=header.frame_id,
            instance_mask=mask,
            is_shared=False,
        )
        frame = poses.locate_frame(frame)
        is_limited = not is_requested and (is_overloaded or self._uses_world)
        return self._pipeline.process_frame(frame, _MAX_REFIT_COUNT if is_limited else None)

    def _get_unapplied_click(self) -> _Click | None:
        return next((click for click in self._latest_clicks.copy() if click is not self._applied_click), None)

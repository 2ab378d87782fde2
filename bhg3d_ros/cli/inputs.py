"""The command's input, a file or a recording, as a stream of frames."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.export.run_report import RunReport
from bhg3d_ros.cli.frame_names import get_used_parameters
from bhg3d_ros.cli.recorded_poses import RecordedPoseResolver, select_transform_topics
from bhg3d_ros.core.sensing.frame import Frame, find_zero_points
from bhg3d_ros.messages.structure_text import format_count
from bhg3d_ros.ros.decomposition.pose_resolution import (
    FrameNames,
    FramePoses,
    MissingTransformError,
    PoseResolver,
)
from bhg3d_ros.sources.bags.transform_buffer import TransformBuffer
from bhg3d_ros.sources.bags.transform_sample import TransformSample
from bhg3d_ros.sources.files import read_file
from bhg3d_ros.sources.formats.cloud_file import CloudFile
from bhg3d_ros.sources.recordings import Recording, is_recording, open_recording

TransformCallback = Callable[[TransformSample], object]
FramesWithPoses = Iterable[tuple[Frame, FramePoses | None]]
"""Each frame with its poses from the recorded TF, or with None if no transform applies."""


class FrameSource(NamedTuple):
    """An opened file or recording."""

    read_frames: Callable[[TransformCallback | None], FramesWithPoses]
    """Streams the frames, and passes each recorded transform to the callback if one is given."""
    is_camera_view: bool
    """Whether each frame is known to be one camera's view, which is processed as a scene by default."""
    description: str
    frame_count: int | None = None
    """None unless the input is a recording."""


def open_input(arguments: Namespace, frame_names: FrameNames, report: RunReport) -> FrameSource:
    """Open `arguments.input`. Raises ValueError if an option does not apply to that kind of input."""
    if is_recording(arguments.input):
        return _open_recording(arguments, frame_names, report)
    return _open_file(arguments, frame_names, report)


def _open_recording(arguments: Namespace, frame_names: FrameNames, report: RunReport) -> FrameSource:
    _reject_options(arguments, ("intrinsics", "depth_scale"), "depth PNGs")
    recording = select_transform_topics(open_recording(arguments.input, arguments.topic))
    reader = _RecordingReader(recording, arguments, frame_names, report)
    description = f"{format_count(recording.count, 'frame')} of {recording.topic}"
    return FrameSource(
        reader.read_frames, is_camera_view=True, description=description, frame_count=recording.count
    )


def _open_file(arguments: Namespace, frame_names: FrameNames, report: RunReport) -> FrameSource:
    _reject_options(arguments, ("topic", "target_frame", "sensor_frame"), "recordings")
    cloud = _read_cloud(arguments)
    viewpoint = cloud.viewpoint if arguments.viewpoint is None else np.array(arguments.viewpoint)
    frame = Frame(cloud.points, colours=cloud.colours, normals=cloud.normals, viewpoint=viewpoint)

    def read_frames(on_transform: TransformCallback | None) -> FramesWithPoses:
        _warn_frame_names_not_applied(arguments, frame_names, report)
        return [(frame, None)]

    if cloud.points.ndim == 3:
        height, width, _ = cloud.points.shape
        return FrameSource(
            read_frames, is_camera_view=True, description=f"an ordered cloud of {width}x{height}"
        )
    return FrameSource(read_frames, cloud.is_camera_view, _describe_points(cloud.points))


def _read_cloud(arguments: Namespace) -> CloudFile:
    if arguments.depth_scale is not None and arguments.intrinsics is None:
        raise ValueError(f"{arguments.input}: --depth-scale is for depth PNGs, and needs --intrinsics")
    options = {} if arguments.depth_scale is None else {"depth_scale": arguments.depth_scale}
    intrinsics = None if arguments.intrinsics is None else tuple(arguments.intrinsics)
    return read_file(arguments.input, intrinsics=intrinsics, **options)


def _describe_points(points: Array) -> str:
    """Count (N, 3) `points`. Non-finite rows and repeated rows of zeros are holes."""
    zero_count = int(np.count_nonzero(find_zero_points(points)))
    hole_count = int(np.count_nonzero(~np.isfinite(points).all(axis=1)))
    if zero_count > 1:
        hole_count += zero_count
    description = format_count(len(points) - hole_count, "point")
    return f"{description} and {format_count(hole_count, 'hole')}" if hole_count else description


def _reject_options(arguments: Namespace, names: Iterable[str], required_input_kind: str) -> None:
    """Raise ValueError if any of the options `names` is set."""
    for name in names:
        if getattr(arguments, name) not in (None, ""):
            option = f"--{name.replace('_', '-')}"
            raise ValueError(f"{arguments.input}: {option} is for {required_input_kind}, and this is not one")


def _warn_frame_names_not_applied(arguments: Namespace, frame_names: FrameNames, report: RunReport) -> None:
    parameter_names = get_used_parameters(frame_names)
    if parameter_names:
        report.add_warning(
            f"{arguments.input} has no TF, so these parameters of {arguments.config} are not applied: "
            f"{', '.join(parameter_names)}. Results and the crop box are in the input's own frame"
        )


class _RecordingReader:
    """Streams a recording's frames with the poses that `frame_names` requests."""

    def __init__(
        self, recording: Recording, arguments: Namespace, frame_names: FrameNames, report: RunReport
    ) -> None:
        self._recording = recording
        self._arguments = arguments
        self._frame_names = frame_names
        self._report = report
        self._viewpoint = None if arguments.viewpoint is None else np.array(arguments.viewpoint)

    def read_frames(self, on_transform: TransformCallback | None) -> FramesWithPoses:
        for frame, poses in self._read_frames_with_poses(on_transform):
            yield frame._replace(viewpoint=self._viewpoint), poses

    def _read_frames_with_poses(self, on_transform: TransformCallback | None) -> FramesWithPoses:
        recording = self._recording
        needs_transforms = bool(get_used_parameters(self._frame_names))
        if not needs_transforms and on_transform is None:
            recording = replace(recording, transform_topics=())
        events = _observe_transforms(
            recording.read_events(on_malformed_frame=self._report.skip_frame), on_transform
        )
        frames = (event for event in events if isinstance(event, Frame))
        if not needs_transforms:
            return ((frame, None) for frame in frames)
        if not recording.transform_topics:
            return ((frame, self._resolve_poses_without_tf(frame)) for frame in frames)
        static_transforms = recording.read_transforms(static_only=True)
        return RecordedPoseResolver(
            self._frame_names, static_transforms, self._report.skip_frame
        ).resolve_frames(events)

    def _resolve_poses_without_tf(self, frame: Frame) -> FramePoses | None:
        """Return the poses if they need no transform. Otherwise warn, or raise if an option requested one."""
        resolver = PoseResolver(TransformBuffer().lookup_pose)
        try:
            return resolver.resolve_poses(frame.frame_id, frame.nanoseconds or 0, self._frame_names, 0.0)
        except MissingTransformError as error:
            if self._arguments.target_frame or self._arguments.sensor_frame:
                raise ValueError(
                    f"{self._arguments.input}: {error}; the recording has no /tf or /tf_static"
                ) from error
            _warn_frame_names_not_applied(self._arguments, self._frame_names, self._report)
            return None


def _observe_transforms(
    events: Iterable[Frame | TransformSample], on_transform: TransformCallback | None
) -> Iterator[Frame | TransformSample]:
    """Yield `events` unchanged, and pass each transform to `on_transform`."""
    for event in events:
        if on_transform is not None and isinstance(event, TransformSample):
            on_transform(event)
        yield event

"""A recording's frames, each with its poses from the recorded TF."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from posixpath import dirname
from textwrap import shorten

from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.ros.decomposition.pose_resolution import (
    FrameNames,
    FramePoses,
    MissingTransformError,
    PoseResolver,
)
from bhg3d_ros.sources.bags.transform_buffer import TransformBuffer
from bhg3d_ros.sources.bags.transform_sample import TransformSample
from bhg3d_ros.sources.recordings import Recording

MAX_WAIT_NANOSECONDS = 10 * 10**9
"""The maximum recorded time that a frame waits for its transforms."""
MAX_PENDING_BYTES = 2**28
"""The maximum total size of the points of the waiting frames."""
_RETRY_PERIOD_NANOSECONDS = 10**9
_MAX_FRAME_LIST_LENGTH = 600  # characters


def select_transform_topics(recording: Recording) -> Recording:
    """Return `recording` without the TF topics of other robots, which may use the same frame ids.

    If a namespace that encloses `recording.topic` has TF, only it and the root namespace are kept.
    """
    topic = "/" + recording.topic.lstrip("/")
    namespaces = {name: dirname(name).strip("/") for name in recording.transform_topics}
    enclosing_namespaces = {
        namespace for namespace in namespaces.values() if topic.startswith(f"/{namespace}/")
    }
    if not enclosing_namespaces:
        return recording
    topics = tuple(name for name, namespace in namespaces.items() if namespace in {"", *enclosing_namespaces})
    return replace(recording, transform_topics=topics)


class RecordedPoseResolver:
    """Delays each frame until its transforms have been read, since TF may be recorded after the cloud."""

    def __init__(
        self,
        frame_names: FrameNames,
        static_transforms: Iterable[TransformSample],
        on_missing_transform: Callable[[Exception], None],
    ) -> None:
        """The first of `static_transforms` for each child frame applies from the recording's start."""
        self._frame_names = frame_names
        self._on_missing_transform = on_missing_transform
        self._buffer = TransformBuffer()
        self._resolver = PoseResolver(self._buffer.lookup_pose)
        self._pending_frames: deque[Frame] = deque()
        first_samples: dict[str, TransformSample] = {}
        for sample in static_transforms:
            self._buffer.add_transform(first_samples.setdefault(sample.child_frame, sample))

    def resolve_frames(self, events: Iterable[Frame | TransformSample]) -> Iterator[tuple[Frame, FramePoses]]:
        """Yield each frame of `events` with its poses, in order, or call `on_missing_transform` for it."""
        retry_stamp = 0
        for event in events:
            if isinstance(event, Frame):
                self._pending_frames.append(event)
                yield from self._release_frames()
                continue
            # Retry before a gap between frames, or a clock reset, evicts what the pending frames need.
            is_retry_due = abs(event.nanoseconds - retry_stamp) > _RETRY_PERIOD_NANOSECONDS
            if is_retry_due or self._buffer.is_clock_reset(event):
                retry_stamp = event.nanoseconds
                yield from self._release_frames()
            self._buffer.add_transform(event)
        yield from self._release_frames(is_end_of_recording=True)

    def _release_frames(self, is_end_of_recording: bool = False) -> Iterator[tuple[Frame, FramePoses]]:
        """Yield or reject pending frames, up to the first that may still receive its transforms."""
        while self._pending_frames:
            frame = self._pending_frames[0]
            try:
                poses = self._resolver.resolve_poses(
                    frame.frame_id, frame.nanoseconds or 0, self._frame_names, 0.0
                )
            except MissingTransformError as error:
                if not (is_end_of_recording or self._is_wait_exceeded()):
                    return
                frame_ids = shorten(", ".join(self._buffer.get_frame_ids()), _MAX_FRAME_LIST_LENGTH)
                self._on_missing_transform(
                    MissingTransformError(f"{error}; the recorded TF has frames: {frame_ids or 'none'}")
                )
            else:
                yield frame, poses
            self._pending_frames.popleft()

    def _is_wait_exceeded(self) -> bool:
        oldest_stamp = self._pending_frames[0].nanoseconds or 0
        newest_stamp = self._pending_frames[-1].nanoseconds or 0
        wait_nanoseconds = newest_stamp - oldest_stamp  # Negative after a clock reset.
        pending_bytes = sum(frame.points.nbytes for frame in self._pending_frames)
        return not 0 <= wait_nanoseconds <= MAX_WAIT_NANOSECONDS or pending_bytes > MAX_PENDING_BYTES

"""Schedules a recording's frames, transforms and clock ticks for publication. It imports no ROS module."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count
from typing import NamedTuple

from bhg3d_ros.core.geometry.transforms import compute_quaternion
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.sources.bags.transform_buffer import TransformBuffer
from bhg3d_ros.sources.bags.transform_sample import TransformSample

TICK_NANOSECONDS = 50_000_000
"""Real time between clock ticks, where frames are further apart than twice this."""
TRANSFORM_LEAD_NANOSECONDS = 10**9
"""How far ahead of the clock a transform is published, so that a frame's pose can be interpolated at once."""
HOLD_PERIOD_NANOSECONDS = 200_000_000
"""Time between repetitions of the last frame."""
_MAX_PENDING_COUNT = 50_000


class PlaybackStep(NamedTuple):
    """What to publish when the playback clock reaches `nanoseconds`."""

    nanoseconds: int
    transforms: list[TransformSample]
    frame: Frame | None = None

    @property
    def stamp(self) -> float:
        """The playback clock, in seconds."""
        return self.nanoseconds / 1e9


def schedule_events(events: Iterable[Frame | TransformSample], speed: float) -> Iterator[PlaybackStep]:
    """Yield the steps of one pass over `events`, to be played at `speed` times the recorded rate.

    It reads one frame ahead, so the transforms recorded just after a frame are published before it.
    """
    tick_period = round(TICK_NANOSECONDS * speed)
    static_transforms: dict[str, TransformSample] = {}
    dynamic_transforms: deque[TransformSample] = deque(maxlen=_MAX_PENDING_COUNT)
    frame: Frame | None = None
    for event in chain(events, [None]):
        if isinstance(event, TransformSample):
            if event.is_static:
                static_transforms[event.child_frame] = event
            else:
                dynamic_transforms.append(event)
            continue
        if frame is not None:
            frame_stamp = _get_stamp(frame)
            next_frame_stamp = frame_stamp if event is None else _get_stamp(event)
            due_transforms = [
                *static_transforms.values(),
                *_pop_due_transforms(dynamic_transforms, frame_stamp),
            ]
            static_transforms.clear()
            yield PlaybackStep(frame_stamp, due_transforms, frame)
            for stamp in range(frame_stamp + tick_period, next_frame_stamp - tick_period, tick_period):
                yield PlaybackStep(stamp, _pop_due_transforms(dynamic_transforms, stamp))
        elif event is not None:
            # Subscribers see a loop's jump back before its first frame. A clock of 0 means no clock.
            yield PlaybackStep(max(_get_stamp(event) - tick_period, 1), [])
        frame = event


class LastFrameHold:
    """Continues a finished playback as if the camera and the robot had stopped at the last frame."""

    def __init__(self) -> None:
        self._frame: Frame | None = None
        self._buffer = TransformBuffer()
        self._parent_frames: dict[str, str] = {}

    def record_step(self, step: PlaybackStep) -> None:
        """Store the frame and the dynamic transforms of a published `step`."""
        self._frame = step.frame or self._frame
        for sample in step.transforms:
            if not sample.is_static:
                self._buffer.add_transform(sample)
                self._parent_frames[sample.child_frame] = sample.parent_frame

    def repeat_frame(self) -> Iterator[PlaybackStep]:
        """Yield the last frame and the transforms at its stamp indefinitely, with advancing stamps."""
        if self._frame is None:
            return
        last_stamp = _get_stamp(self._frame)
        samples = self._interpolate_transforms(last_stamp)
        first_stamp = last_stamp + TRANSFORM_LEAD_NANOSECONDS + HOLD_PERIOD_NANOSECONDS
        for stamp in count(first_stamp, HOLD_PERIOD_NANOSECONDS):
            transforms = [sample._replace(nanoseconds=stamp) for sample in samples]
            yield PlaybackStep(stamp, transforms, self._frame._replace(stamp=stamp / 1e9, nanoseconds=stamp))

    def _interpolate_transforms(self, stamp: int) -> list[TransformSample]:
        samples = []
        for child_frame, parent_frame in self._parent_frames.items():
            with suppress(LookupError):  # A pose that is unknown at `stamp` stays unknown.
                pose = self._buffer.lookup_pose(parent_frame, child_frame, stamp)
                translation = tuple(pose[:3, 3].tolist())
                rotation = compute_quaternion(pose[:3, :3])
                samples.append(
                    TransformSample(parent_frame, child_frame, stamp, translation, rotation, False)
                )
        return samples


def _get_stamp(frame: Frame) -> int:
    return round((frame.stamp or 0.0) * 1e9) if frame.nanoseconds is None else frame.nanoseconds


def _pop_due_transforms(pending: deque[TransformSample], stamp: int) -> list[TransformSample]:
    """Remove and return the transforms in `pending` that are due at `stamp`."""
    limit = stamp + TRANSFORM_LEAD_NANOSECONDS
    due_transforms = [sample for sample in pending if sample.nanoseconds <= limit]
    later_transforms = [sample for sample in pending if sample.nanoseconds > limit]
    pending.clear()
    pending.extend(later_transforms)
    return due_transforms

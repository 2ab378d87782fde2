"""Frames from bags and from the RealSense SDK's recordings. The bag libraries are imported on use."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import shorten

from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.sources.bags.errors import TemporaryDirectoryError
from bhg3d_ros.sources.bags.transform_sample import TransformSample
from bhg3d_ros.sources.realsense import read_sdk_frames

RECORDING_SUFFIXES = (".bag", ".db3", ".mcap")
_MAX_CAUSE_LENGTH = 800  # Characters; sufficient for a list of topics.


@dataclass(frozen=True)
class Recording:
    """The frames on one topic. Each iteration streams the file from its start."""

    path: Path
    topic: str
    count: int
    """The number of frames."""
    info_topic: str | None
    """The CameraInfo topic, if `topic` has a ROS bag's depth images."""
    format: str
    """One of "sdk", "ros1" and "rosbag2", or "compressed" for images that the node does not accept."""
    transform_topics: tuple[str, ...] = ()
    """The non-empty tf and tf_static topics, in any namespace."""

    def __iter__(self) -> Iterator[Frame]:
        events = replace(self, transform_topics=()).read_events()
        return (event for event in events if isinstance(event, Frame))

    def read_events(
        self, *, on_malformed_frame: Callable[[ValueError], object] | None = None
    ) -> Iterator[Frame | TransformSample]:
        """Yield the frames and the transforms on `transform_topics`, interleaved in recorded order.

        A malformed cloud or image raises ValueError, unless `on_malformed_frame` takes the error.
        """
        with _translate_errors(self.path):
            if self.format == "sdk":
                yield from read_sdk_frames(self.path)
            else:
                from bhg3d_ros.sources.bags.frame_decoding import read_bag_events

                yield from read_bag_events(
                    self.path, self.topic, self.info_topic, self.transform_topics, on_malformed_frame
                )

    def read_transforms(self, *, static_only: bool = False) -> Iterator[TransformSample]:
        """Yield the transforms on `transform_topics` in recorded order, without decoding any frame."""
        with _translate_errors(self.path):
            from bhg3d_ros.sources.bags.transform_decoding import is_static_topic, read_bag_transforms

            topics = [topic for topic in self.transform_topics if is_static_topic(topic) or not static_only]
            if topics:
                yield from read_bag_transforms(self.path, topics)


def is_recording(path: str | Path) -> bool:
    """Return whether `path` is a directory or has one of `RECORDING_SUFFIXES`, ignoring case."""
    return Path(path).is_dir() or Path(path).suffix.lower() in RECORDING_SUFFIXES


def open_recording(path: str | Path, topic: str | None = None) -> Recording:
    """Return the recording at `path`, for `topic` or, if that is None, for the only usable topic.

    Raises OSError or ValueError, in one line that names the file and the cause.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    with _translate_errors(path):
        if not is_recording(path):
            raise ValueError(
                f"not a recording; expected a rosbag2 directory, or one of {', '.join(RECORDING_SUFFIXES)}"
            )
        if path.is_dir() and not (path / "metadata.yaml").exists():
            raise ValueError("no metadata.yaml, so not a complete rosbag2; pass a .db3 or .mcap file instead")
        from bhg3d_ros.sources.bags.bag_reader import open_bag
        from bhg3d_ros.sources.bags.topic_selection import detect_format, select_topic
        from bhg3d_ros.sources.bags.transform_decoding import find_transform_topics

        with open_bag(path) as bag:
            topic, info_topic = select_topic(bag, topic)
            return Recording(
                path=path,
                topic=topic,
                count=bag.topics[topic].message_count,
                info_topic=info_topic,
                format=detect_format(bag, topic),
                transform_topics=find_transform_topics(bag),
            )


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Re-raise any exception as an OSError or a ValueError whose one-line message starts with `path`."""
    try:
        yield
    except Exception as error:  # On a corrupt file, the bag libraries raise exceptions of any type.
        cause = shorten(str(error), _MAX_CAUSE_LENGTH) or type(error).__name__
        if isinstance(error, (ImportError, PermissionError, TemporaryDirectoryError)):
            raise OSError(f"{path}: cannot be read: {cause}") from error
        if isinstance(error, ValueError) and not isinstance(error, UnicodeError):  # Already descriptive.
            raise ValueError(f"{path}: {cause}") from error
        raise ValueError(f"{path}: truncated or corrupt: {cause}") from error

"""Decodes a bag's clouds or depth images into frames."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.messages.codecs.compressed_depth import read_compressed_depth
from bhg3d_ros.messages.codecs.depth_image import is_rectified_topic, read_depth
from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_nanoseconds
from bhg3d_ros.messages.codecs.point_cloud import read_colours, read_points
from bhg3d_ros.sources.bags.bag_reader import BagMessage, open_bag
from bhg3d_ros.sources.bags.transform_decoding import decode_transforms
from bhg3d_ros.sources.bags.transform_sample import TransformSample

_DEPTH_READERS = {"sensor_msgs/Image": read_depth, "sensor_msgs/CompressedImage": read_compressed_depth}


def read_bag_events(
    path: Path,
    topic: str,
    info_topic: str | None,
    transform_topics: Collection[str],
    on_malformed_frame: Callable[[ValueError], object] | None,
) -> Iterator[Frame | TransformSample]:
    """Yield the frames on `topic` and the transforms on `transform_topics` in recorded order.

    An image uses the preceding CameraInfo on `info_topic`, or the first if none precedes it.
    A malformed frame raises ValueError, unless `on_malformed_frame` takes the error.
    """
    frame_count = 0
    with open_bag(path) as bag:
        message_type, expected_count = bag.topics[topic]
        camera_info = bag.read_first_message(info_topic) if info_topic else None
        for bag_message in bag.read_messages({topic, info_topic or topic, *transform_topics}):
            if bag_message.topic == topic:
                frame_count += 1
                try:
                    frame = _decode_frame(bag_message, message_type, camera_info)
                except ValueError as error:
                    if on_malformed_frame is None:
                        raise
                    on_malformed_frame(error)
                else:
                    yield frame
            elif bag_message.topic == info_topic:
                camera_info = bag_message.message
            else:
                yield from decode_transforms(bag_message)
    if frame_count < expected_count:
        raise EOFError(f"the index declares {expected_count} frames; got {frame_count}")


def _decode_frame(bag_message: BagMessage, message_type: str, camera_info: Message | None) -> Frame:
    """Decode a depth image, or a cloud if `camera_info` is None. A zero stamp becomes the log time."""
    message = bag_message.message
    stamp = stamp_to_nanoseconds(message.header.stamp) or bag_message.log_time
    if camera_info is None:
        points = read_points(message)
        colours = read_colours(message) if points.size else None
    else:
        is_rectified = is_rectified_topic(bag_message.topic)
        points = _DEPTH_READERS[message_type](message, camera_info, is_rectified=is_rectified)
        colours = None
    return Frame(points, stamp / 10**9, colours, message.header.frame_id.lstrip("/"), stamp)

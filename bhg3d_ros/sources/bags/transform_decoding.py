"""Decodes a bag's TF messages into transform samples."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from posixpath import basename

from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.sources.bags.bag_reader import TF_MESSAGE_TYPE, Bag, BagMessage, open_bag
from bhg3d_ros.sources.bags.transform_sample import TransformSample


def find_transform_topics(bag: Bag) -> tuple[str, ...]:
    """Return the non-empty tf and tf_static topics of every namespace, sorted by name."""
    return tuple(
        name
        for name, topic in sorted(bag.topics.items())
        if topic.message_type == TF_MESSAGE_TYPE
        and topic.message_count > 0
        and basename(name) in ("tf", "tf_static")
    )


def is_static_topic(topic: str) -> bool:
    """Return whether `topic` is tf_static, in any namespace."""
    return basename(topic) == "tf_static"


def read_bag_transforms(path: Path, transform_topics: Collection[str]) -> Iterator[TransformSample]:
    """Yield the transforms on `transform_topics` in recorded order."""
    with open_bag(path) as bag:
        for bag_message in bag.read_messages(transform_topics):
            yield from decode_transforms(bag_message)


def decode_transforms(bag_message: BagMessage) -> Iterator[TransformSample]:
    """Yield each transform of one TFMessage. Frame ids lose ROS 1's leading slash, which tf2 rejects."""
    is_static = is_static_topic(bag_message.topic)
    for stamped in bag_message.message.transforms:
        translation = stamped.transform.translation
        rotation = stamped.transform.rotation
        yield TransformSample(
            parent_frame=stamped.header.frame_id.lstrip("/"),
            child_frame=stamped.child_frame_id.lstrip("/"),
            nanoseconds=stamp_to_nanoseconds(stamped.header.stamp),
            translation=(translation.x, translation.y, translation.z),
            rotation=(rotation.x, rotation.y, rotation.z, rotation.w),
            is_static=is_static,
        )

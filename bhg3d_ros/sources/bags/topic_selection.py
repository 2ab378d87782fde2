"""Selects the topic of a bag from which frames are read."""

from __future__ import annotations

import re
from posixpath import dirname

from bhg3d_ros.messages.codecs.compressed_depth import get_depth_encoding
from bhg3d_ros.messages.codecs.depth_image import DEPTH_ENCODINGS
from bhg3d_ros.sources.bags.bag_reader import Bag

_SDK_DEPTH_TOPIC = re.compile(r"/device_0/sensor_\d+/Depth_0/image/data(/compressedDepth)?")


def detect_format(bag: Bag, topic: str) -> str:
    """Return the value of `Recording.format` for `topic` of `bag`."""
    if _is_sdk_recording(bag):
        return "sdk"
    if _is_compressed(bag, topic):
        return "compressed"
    return "ros1" if bag.encoding == "ros1" else "rosbag2"


def select_topic(bag: Bag, requested_topic: str | None) -> tuple[str, str | None]:
    """Return `requested_topic` or else the only usable topic, and its CameraInfo topic if it needs one.

    A compressed topic is usually a copy of another, so unless it is requested it has the lowest priority.
    """
    info_topics = _find_usable_topics(bag)
    if not info_topics:
        raise ValueError(
            f"no PointCloud2, and no depth image with a CameraInfo; it contains {_describe_contents(bag)}"
        )
    candidates = list(info_topics)
    if requested_topic:
        candidates = [name for name in candidates if name.lstrip("/") == requested_topic.lstrip("/")]
    candidates = [name for name in candidates if not _is_compressed(bag, name)] or candidates
    if len(candidates) == 1:
        return candidates[0], info_topics[candidates[0]]
    if requested_topic:
        cause = f"no clouds or depth images on {requested_topic!r}"
    else:
        cause = "several topics are usable"
    raise ValueError(f"{cause}; name one of: {', '.join(info_topics)}")


def _is_sdk_recording(bag: Bag) -> bool:
    """Return whether the RealSense SDK recorded `bag`."""
    return "/file_version" in bag.topics and "/device_0/info" in bag.topics


def _is_compressed(bag: Bag, topic: str) -> bool:
    return bag.topics[topic].message_type == "sensor_msgs/CompressedImage"


def _describe_contents(bag: Bag) -> str:
    if _is_sdk_recording(bag):
        return "no depth stream"
    descriptions = [
        f"{name} ({topic.message_type})" for name, topic in bag.topics.items() if topic.message_count != 0
    ]
    return ", ".join(descriptions) or "no messages"


def _find_usable_topics(bag: Bag) -> dict[str, str | None]:
    """Return a map from each topic of clouds or depth images to its CameraInfo topic, if it needs one."""
    if _is_sdk_recording(bag):
        return dict.fromkeys(filter(_SDK_DEPTH_TOPIC.fullmatch, bag.topics))
    info_topics: dict[str, str | None] = dict.fromkeys(_find_topics_by_type(bag, "PointCloud2"))
    for image_topic in [*_find_topics_by_type(bag, "Image"), *_find_topics_by_type(bag, "CompressedImage")]:
        info_topic = _find_info_topic(bag, image_topic)
        if info_topic:
            info_topics[image_topic] = info_topic
    return info_topics


def _find_topics_by_type(bag: Bag, type_name: str) -> list[str]:
    """Return the sorted names of the non-empty topics whose type is sensor_msgs/`type_name`."""
    return [
        name
        for name, topic in sorted(bag.topics.items())
        if topic.message_type == f"sensor_msgs/{type_name}" and topic.message_count != 0
    ]


def _find_info_topic(bag: Bag, image_topic: str) -> str | None:
    """Return the CameraInfo topic in the namespace of `image_topic`, or else one in the same frame.

    Return None if there is neither, or if `image_topic` does not have depth images.
    """
    image = bag.read_first_message(image_topic)
    encoding = get_depth_encoding(image) if _is_compressed(bag, image_topic) else image.encoding
    base_topic = image_topic.removesuffix("/compressedDepth")
    could_be_infrared = encoding == "mono16" and "depth" not in base_topic.lower()
    if encoding not in DEPTH_ENCODINGS or could_be_infrared:
        return None
    priorities = {}
    for info_topic in _find_topics_by_type(bag, "CameraInfo"):
        has_same_namespace = dirname(info_topic) == dirname(base_topic)
        has_same_frame = bag.read_first_message(info_topic).header.frame_id == image.header.frame_id
        if has_same_namespace or has_same_frame:
            priorities[info_topic] = (has_same_namespace, has_same_frame)
    return max(priorities, key=priorities.__getitem__, default=None)

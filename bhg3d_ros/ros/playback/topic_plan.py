"""Selects the topics on which bag.launch.py plays a recording. It imports no ROS module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from posixpath import basename, join
from typing import NamedTuple

READ_AHEAD_QUEUE_SIZE = 30
"""Messages that `ros2 bag play` preloads. Its default of 1000 is gigabytes of clouds."""


class RecordingDescription(NamedTuple):
    """The output of the program describe_recording."""

    path: str
    topic: str
    info_topic: str | None
    transform_topics: Sequence[str]
    frame_id: str
    speed: float
    loop: bool
    live_topics: Sequence[str]
    """Those of /clock, /tf, /tf_static and `topic` that already have a publisher."""
    bag_play_error: str
    """Why `ros2 bag play` cannot play the recording; empty if it can, or if it was not requested."""


def get_private_topics(recording: RecordingDescription, namespace: str, use_bag_play: bool) -> dict[str, str]:
    """Return the remappings that keep the playback apart from a running robot, camera or simulator."""
    live_topics = set(recording.live_topics)
    topics = ["/clock"] if "/clock" in live_topics else []
    # source_node omits the frames that are live on /tf_static, and `ros2 bag play` cannot.
    conflicting_topics = {"/tf", "/tf_static"} if use_bag_play else {"/tf"}
    if recording.transform_topics and live_topics & conflicting_topics:
        topics += ["/tf", "/tf_static"]
    if use_bag_play and live_topics:
        topics += get_input_topics(recording).values()
    return {topic: join("/", namespace, "recording") + topic for topic in topics}


def get_input_topics(recording: RecordingDescription) -> dict[str, str]:
    """Return the recorded topics, indexed by the decomposition node's input names."""
    topics = {"points": recording.topic}
    if recording.info_topic:
        topics = {"depth": recording.topic, "camera_info": recording.info_topic}
    return {name: _make_absolute(topic) for name, topic in topics.items()}


def build_play_command(recording: RecordingDescription, private_topics: Mapping[str, str]) -> list[str]:
    """Return a `ros2 bag play` command for only the camera's topics and TF. No recorded /clock is played."""
    topics = [recording.topic, *filter(None, [recording.info_topic]), *recording.transform_topics]
    if any(topic.startswith("-") for topic in topics):
        raise ValueError(f"{recording.path}: a topic name must not start with '-'; got {topics}")
    remappings = dict(private_topics)
    for topic in map(_make_absolute, recording.transform_topics):  # tf2 listens outside any namespace.
        global_topic = f"/{basename(topic)}"
        remappings[topic] = private_topics.get(global_topic, global_topic)
    rules = [f"{source}:={target}" for source, target in remappings.items() if source != target]
    return [
        *("ros2", "bag", "play", recording.path, "--clock", "--disable-keyboard-controls"),
        *("--rate", str(recording.speed)),
        *("--delay", "1"),  # Lets the node match the player before the first frame.
        *("--read-ahead-queue-size", str(READ_AHEAD_QUEUE_SIZE)),
        *(["--loop"] if recording.loop else []),
        *(["--remap", *rules] if rules else []),
        *("--topics", *topics),
    ]


def _make_absolute(topic: str) -> str:
    return "/" + topic.lstrip("/")

"""Streams the messages in ROS 1 bags, rosbag2 and MCAP files, without ROS."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.sources.bags.compressed_files import CompressedFiles
from bhg3d_ros.sources.bags.decompression import decompress_bytes, validate_byte_count
from bhg3d_ros.sources.bags.mcap_storage import McapFile
from bhg3d_ros.sources.bags.storage import Channel, Storage, open_ros1, open_sqlite

TF_MESSAGE_TYPE = "tf2_msgs/TFMessage"
_TYPE_ALIASES = {"tf/tfMessage": TF_MESSAGE_TYPE}  # ROS 1's older type has the same fields.
_OPENERS_BY_SUFFIX: dict[str, Callable[[Path], AbstractContextManager[Storage]]] = {
    ".bag": open_ros1,
    ".db3": open_sqlite,
    ".mcap": lambda path: nullcontext(McapFile(path)),
}
_SUFFIXES_BY_PLUGIN = {"sqlite3": ".db3", "mcap": ".mcap"}


class Topic(NamedTuple):
    """A topic's totals over all files and publishers."""

    message_type: str
    """Without "/msg", such as "sensor_msgs/Image"."""
    message_count: int


class BagMessage(NamedTuple):
    """A deserialised message."""

    topic: str
    log_time: int
    """The time at which it was recorded, in nanoseconds."""
    message: Message


class Bag:
    """The messages in `files`, which are in chronological order.

    `compression` is the format in which each message is compressed, or empty if they are not.
    """

    def __init__(self, files: Sequence[Storage], compression: str = "") -> None:
        self._files = files
        self._compression = compression
        self.encoding = files[0].encoding
        self.topics: dict[str, Topic] = {}
        for file in files:
            for channel in file.channels:
                self._add_channel(channel)

    def read_messages(self, topics: Collection[str]) -> Iterator[BagMessage]:
        """Yield the messages on `topics`, which must have standard types, in recorded order."""
        for file in self._files:
            for record in file.read_records(topics):
                validate_byte_count(len(record.data))
                message_type = self.topics[record.topic].message_type.replace("/", "/msg/")
                deserialise = _create_deserialiser(record.encoding)
                message = deserialise(decompress_bytes(record.data, self._compression), message_type)
                yield BagMessage(record.topic, record.log_time, message)

    def read_first_message(self, topic: str) -> Message:
        """Return the first message on `topic`, or raise ValueError if there is none."""
        for bag_message in self.read_messages([topic]):
            return bag_message.message
        raise ValueError(f"{topic} is listed, but its messages are missing")

    def _add_channel(self, channel: Channel) -> None:
        message_count = channel.message_count
        if channel.topic in self.topics:
            message_count += self.topics[channel.topic].message_count
        message_type = channel.message_type.replace("/msg/", "/")
        self.topics[channel.topic] = Topic(_TYPE_ALIASES.get(message_type, message_type), message_count)


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    """Open a rosbag2 directory, or a .bag, .db3 or .mcap file."""
    with ExitStack() as exit_stack:
        if path.is_dir():
            yield _open_directory(path, exit_stack)
        else:
            open_storage = _OPENERS_BY_SUFFIX[path.suffix.lower()]
            yield Bag([exit_stack.enter_context(open_storage(path))])


def _open_directory(directory: Path, exit_stack: ExitStack) -> Bag:
    """Open the files that a rosbag2's metadata.yaml lists. `exit_stack` closes them."""
    metadata_path = directory / "metadata.yaml"
    validate_byte_count(metadata_path.stat().st_size)
    metadata = yaml.safe_load(metadata_path.read_bytes())["rosbag2_bagfile_information"]
    plugin = metadata["storage_identifier"]
    compression_mode = metadata.get("compression_mode", "").lower()
    if plugin not in _SUFFIXES_BY_PLUGIN:
        raise ValueError(f"storage_identifier is {plugin!r}; expected {' or '.join(_SUFFIXES_BY_PLUGIN)}")
    paths = [directory / Path(name).name for name in metadata["relative_file_paths"]]
    missing_names = [path.name for path in paths if not path.is_file()]
    if missing_names:
        raise ValueError(f"metadata.yaml lists files that are missing: {', '.join(missing_names)}")

    open_storage = _OPENERS_BY_SUFFIX[_SUFFIXES_BY_PLUGIN[plugin]]
    if compression_mode == "file":
        channels = [_parse_channel(entry) for entry in metadata["topics_with_message_count"]]
        return Bag([exit_stack.enter_context(closing(CompressedFiles(paths, channels, open_storage)))])
    files = [exit_stack.enter_context(open_storage(path)) for path in paths]
    return Bag(files, metadata["compression_format"] if compression_mode == "message" else "")


def _parse_channel(entry: dict[str, Any]) -> Channel:
    """Convert one item of metadata.yaml's topics_with_message_count."""
    metadata = entry["topic_metadata"]
    return Channel(metadata["name"], metadata["type"], int(entry["message_count"]))


@cache
def _create_deserialiser(encoding: str) -> Callable[[bytes, str], Message]:
    """Return a function from a message's bytes in `encoding` and its type name to the message."""
    if encoding == "ros1":
        store = get_typestore(Stores.ROS1_NOETIC)
        store.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
        )
        return store.deserialize_ros1
    if encoding == "cdr":
        return get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr
    raise ValueError(f"the message encoding is {encoding!r}; expected cdr or ros1")

"""The interface of a file of serialised messages, and its two implementations that use rosbags."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from rosbags.rosbag1 import reader as rosbag1
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

from bhg3d_ros.sources.bags.decompression import SizeLimitedFile, decompress_bytes


class Channel(NamedTuple):
    """The messages of one publisher. A topic with several publishers has several channels."""

    topic: str
    message_type: str
    message_count: int


class Record(NamedTuple):
    """A serialised message."""

    topic: str
    log_time: int
    """The time at which it was recorded, in nanoseconds."""
    data: bytes
    encoding: str


class Storage(Protocol):
    """A file of serialised messages."""

    channels: list[Channel]
    encoding: str
    """The messages' serialisation format: "cdr" in ROS 2, or "ros1"."""

    def read_records(self, topics: Collection[str]) -> Iterable[Record]:
        """Return the records on `topics`, in recorded order."""


@contextmanager
def open_sqlite(path: Path) -> Iterator[Storage]:
    """Open a rosbag2 .db3 file."""
    reader = Sqlite3Reader(Path(quote(str(path))))  # rosbags puts the path into a URI unescaped.
    reader.open()
    with closing(reader):
        yield _RosbagsStorage(reader, "cdr")


@contextmanager
def open_ros1(path: Path) -> Iterator[Storage]:
    """Open a ROS 1 .bag file, replacing the file and decompressors of rosbags with size-limited ones."""
    reader: Any = rosbag1.Reader(path)
    reader.path = SimpleNamespace(open=lambda _: SizeLimitedFile(path))
    with reader:
        compression_names = {decompressor: name for name, decompressor in rosbag1.decompressors.items()}
        for offset, chunk in reader.chunks.items():
            compression = compression_names[chunk.decompressor]
            if compression != "none":
                decompressor = partial(decompress_bytes, compression=compression)
                reader.chunks[offset] = chunk._replace(decompressor=decompressor)
        yield _RosbagsStorage(reader, "ros1")


class _RosbagsStorage:
    """A `Storage` over an open rosbags reader."""

    def __init__(self, reader: Any, encoding: str) -> None:
        self._reader = reader
        self.encoding = encoding
        self.channels = [
            Channel(connection.topic, connection.msgtype, connection.msgcount)
            for connection in reader.connections
        ]

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        if not connections:  # rosbags would treat the empty list as all connections.
            return
        for connection, log_time, data in self._reader.messages(connections):
            yield Record(connection.topic, log_time, data, self.encoding)

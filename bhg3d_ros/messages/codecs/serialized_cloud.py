"""Reads a serialized sensor_msgs/PointCloud2 without copying its data, which rclpy would do twice more."""

from __future__ import annotations

import struct
from types import SimpleNamespace
from typing import Any

from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory

_ENCAPSULATION_SIZE = 4  # Its second byte is odd for little-endian CDR.


class _CdrReader:
    def __init__(self, payload: bytes) -> None:
        self._byte_order = "<" if payload[1] & 1 else ">"
        self._buffer = memoryview(payload)[_ENCAPSULATION_SIZE:]
        self._offset = 0

    def read_value(self, type_code: str) -> Any:
        size = struct.calcsize(type_code)
        start = self._offset + -self._offset % size
        self._offset = start + size
        return struct.unpack_from(self._byte_order + type_code, self._buffer, start)[0]

    def read_bytes(self) -> memoryview:
        size = self.read_value("I")
        self._offset += size
        return self._buffer[self._offset - size : self._offset]

    def read_string(self) -> str:
        return str(self.read_bytes()[:-1], "utf-8", "replace")


def deserialize_cloud(create_message: MessageFactory, payload: bytes) -> Message:
    """Return an object with the fields of the cloud in the CDR `payload`. Raise ValueError if truncated."""
    try:
        reader = _CdrReader(payload)
        read = reader.read_value
        stamp = create_message("builtin_interfaces/Time", sec=read("i"), nanosec=read("I"))
        return SimpleNamespace(
            header=create_message("std_msgs/Header", stamp=stamp, frame_id=reader.read_string()),
            height=read("I"),
            width=read("I"),
            fields=[
                SimpleNamespace(
                    name=reader.read_string(), offset=read("I"), datatype=read("B"), count=read("I")
                )
                for _ in range(read("I"))
            ],
            is_bigendian=read("?"),
            point_step=read("I"),
            row_step=read("I"),
            data=reader.read_bytes(),
            is_dense=read("?"),
        )
    except (IndexError, struct.error) as error:
        raise ValueError(f"a serialized cloud of {len(payload)} bytes is truncated") from error

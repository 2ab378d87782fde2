"""Reading and decompression that stop at `MAX_MESSAGE_BYTES`, whatever size a header declares."""

import bz2
from io import BufferedReader, BytesIO, FileIO
from pathlib import Path
from typing import Any

import lz4.frame
import zstandard

from bhg3d_ros.limits import MAX_MESSAGE_BYTES, check_limit

_BLOCK_BYTES = 2**23
_STREAM_OPENERS: dict[str, Any] = {"bz2": bz2.open, "lz4": lz4.frame.open, "zstd": zstandard.open}


def validate_byte_count(byte_count: int) -> None:
    """Raise ValueError if `byte_count` exceeds `MAX_MESSAGE_BYTES`."""
    check_limit(byte_count, MAX_MESSAGE_BYTES, "bytes in one message or chunk")


class SizeLimitedFile(BufferedReader):
    """A binary file for the bag libraries, which read as many bytes as a record's header declares."""

    def __init__(self, path: Path) -> None:
        super().__init__(FileIO(path))

    def read(self, size: int | None = -1, /) -> bytes:
        """Return up to `size` bytes. Raise if `size` is unbounded or exceeds `MAX_MESSAGE_BYTES`."""
        if size is None or size < 0:
            raise EOFError("a record is shorter than its own header")
        validate_byte_count(size)
        return super().read(size)


def decompress_bytes(data: bytes, compression: str) -> bytes:
    """Return `data` decompressed from the format `compression`, or unchanged if that is empty.

    The bag libraries decompress without a limit, and a kilobyte of bz2 can expand to a gigabyte.
    """
    if not compression:
        return data
    if compression not in _STREAM_OPENERS:
        raise ValueError(f"the compression is {compression!r}; expected {' or '.join(_STREAM_OPENERS)}")
    blocks = []
    byte_count = 0
    with _STREAM_OPENERS[compression](BytesIO(data), "rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            byte_count += len(block)
            validate_byte_count(byte_count)
            blocks.append(block)
    return b"".join(blocks)

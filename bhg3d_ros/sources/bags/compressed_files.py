"""The files of a rosbag2 with compression mode FILE, decompressed one at a time within a size limit."""

from __future__ import annotations

import errno
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import zstandard

from bhg3d_ros.limits import MAX_COMPRESSION_RATIO, MAX_MESSAGE_BYTES
from bhg3d_ros.sources.bags.errors import TemporaryDirectoryError
from bhg3d_ros.sources.bags.storage import Channel, Record, Storage

_BLOCK_BYTES = 2**22
_RESERVED_BYTES = 2**28
_RESERVED_FRACTION = 0.1


class CompressedFiles:
    """A `Storage` over `paths`, of which only the file being read is on disk decompressed.

    `channels` come from metadata.yaml. Only one iterator of `read_records` is valid at a time.
    """

    encoding = "cdr"

    def __init__(
        self,
        paths: Sequence[Path],
        channels: list[Channel],
        open_storage: Callable[[Path], AbstractContextManager[Storage]],
    ) -> None:
        self.channels = channels
        self._paths = paths
        self._open_storage = open_storage
        self._exit_stack = ExitStack()
        self._open_files: dict[Path, Storage] = {}

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the records on `topics`, in recorded order."""
        for path in self._paths:
            yield from self._open_file(path).read_records(topics)

    def close(self) -> None:
        """Delete the decompressed file."""
        self._open_files.clear()
        self._exit_stack.close()

    def _open_file(self, path: Path) -> Storage:
        if path not in self._open_files:
            self.close()
            self._open_files[path] = self._exit_stack.enter_context(
                self._open_storage(self._decompress_file(path))
            )
        return self._open_files[path]

    def _decompress_file(self, path: Path) -> Path:
        location = "a temporary directory"
        with path.open("rb") as compressed_file:
            try:
                directory = Path(self._exit_stack.enter_context(TemporaryDirectory(prefix="bhg3d-")))
                location = f"the temporary directory {directory.parent}"
                with (directory / path.stem).open("wb") as output_file:
                    reader = zstandard.ZstdDecompressor().stream_reader(compressed_file, closefd=False)
                    while block := reader.read(_BLOCK_BYTES):
                        _validate_ratio(path, compressed_file.tell(), output_file.tell() + len(block))
                        _validate_free_space(directory, len(block))
                        output_file.write(block)
            except OSError as error:
                raise TemporaryDirectoryError(
                    f"cannot decompress {path.name} into {location}: {error.strerror}; "
                    "set TMPDIR to a writable directory with more free space"
                ) from error
        return directory / path.stem


def _validate_ratio(path: Path, compressed_bytes: int, decompressed_bytes: int) -> None:
    """Raise ValueError if the compression ratio exceeds its limit.

    The limit grows with the input consumed, so a decompression bomb of any size is rejected equally early.
    """
    if decompressed_bytes > max(MAX_MESSAGE_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise ValueError(
            f"too many bytes in {path.name}: {compressed_bytes:,} decompress to {decompressed_bytes:,}, "
            f"and the limit is a ratio of {MAX_COMPRESSION_RATIO:,}"
        )


def _validate_free_space(directory: Path, byte_count: int) -> None:
    """Raise ENOSPC if writing `byte_count` bytes would use the space reserved for other processes."""
    usage = shutil.disk_usage(directory)
    reserved_bytes = min(_RESERVED_BYTES, int(_RESERVED_FRACTION * usage.total))
    if usage.free - byte_count < reserved_bytes:
        raise OSError(errno.ENOSPC, f"less than {reserved_bytes:,} bytes would remain free")

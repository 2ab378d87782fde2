"""MCAP files of ROS 1 or ROS 2.

The mcap library parses the records. Chunks are decompressed here, because it applies no size limit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count
from pathlib import Path

from mcap import records as mcap
from mcap.data_stream import ReadDataStream
from mcap.reader import make_reader
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.summary import Summary

from bhg3d_ros.sources.bags.decompression import SizeLimitedFile, decompress_bytes, validate_byte_count
from bhg3d_ros.sources.bags.storage import Channel, Record

_RECORD_PREFIX_BYTES = 9  # The opcode and the length.


class McapFile:
    """A `Storage` over the MCAP file at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with SizeLimitedFile(path) as file:
            reader = make_reader(file)
            self.encoding = "ros1" if reader.get_header().profile == "ros1" else "cdr"
            self._summary = reader.get_summary() or Summary()
        statistics = self._summary.statistics
        message_counts = statistics.channel_message_counts if statistics else {}
        if not (message_counts and self._summary.channels):
            message_counts = self._rebuild_summary()
        type_names = {schema_id: schema.name for schema_id, schema in self._summary.schemas.items()}
        self.channels = [
            Channel(
                topic=channel.topic,
                message_type=type_names.get(channel.schema_id, "no type"),
                message_count=message_counts.get(channel_id, 0),
            )
            for channel_id, channel in self._summary.channels.items()
        ]

    def read_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the records on `topics`: by log time if the file has a chunk index, or else in file order."""
        channels = self._summary.channels
        channel_ids = {channel_id for channel_id, channel in channels.items() if channel.topic in topics}
        if self._summary.chunk_indexes:
            messages = self._read_indexed_messages(channel_ids)
        else:
            messages = _filter_messages(self._scan_file(), channel_ids)
        for message in messages:
            channel = channels[message.channel_id]
            yield Record(channel.topic, message.log_time, message.data, channel.message_encoding)

    def _rebuild_summary(self) -> dict[int, int]:
        """Add the file's channels and schemas to the summary. Return the message count by channel id."""
        message_counts: Counter[int] = Counter()
        for record in self._scan_file():
            if isinstance(record, mcap.Message):
                message_counts[record.channel_id] += 1
            elif isinstance(record, mcap.Channel):
                self._summary.channels[record.id] = record
            elif isinstance(record, mcap.Schema):
                self._summary.schemas[record.id] = record
        return message_counts

    def _scan_file(self) -> Iterator[mcap.McapRecord]:
        """Yield every record in file order, replacing each chunk with the records that it contains."""
        with SizeLimitedFile(self._path) as file:
            for record in StreamReader(file, emit_chunks=True).records:
                if isinstance(record, mcap.Chunk):
                    yield from _decompress_chunk(record)
                else:
                    yield record

    def _read_indexed_messages(self, channel_ids: Collection[int]) -> Iterator[mcap.Message]:
        """Yield the messages on `channel_ids`, sorted by log time.

        Chunks may overlap in time, so a message stays in a heap until the next chunk starts after it.
        """
        heap: list[tuple[int, int, mcap.Message]] = []  # Log time, sequence number and message.
        sequence_numbers = count()
        chunk_indexes = sorted(self._summary.chunk_indexes, key=lambda index: index.message_start_time)
        with SizeLimitedFile(self._path) as file:
            for chunk_index in chunk_indexes:
                while heap and heap[0][0] <= chunk_index.message_start_time:
                    yield heappop(heap)[2]
                chunk_channel_ids = chunk_index.message_index_offsets.keys()  # Empty if they are unknown.
                if chunk_channel_ids and chunk_channel_ids.isdisjoint(channel_ids):
                    continue
                validate_byte_count(sum(len(message.data) for *_, message in heap))
                file.seek(chunk_index.chunk_start_offset + _RECORD_PREFIX_BYTES)
                stream = ReadDataStream(file)
                for message in _filter_messages(_decompress_chunk(mcap.Chunk.read(stream)), channel_ids):
                    heappush(heap, (message.log_time, next(sequence_numbers), message))
        yield from (message for *_, message in sorted(heap))


def _decompress_chunk(chunk: mcap.Chunk) -> list[mcap.McapRecord]:
    validate_byte_count(chunk.uncompressed_size)
    decompressed_chunk = replace(chunk, data=decompress_bytes(chunk.data, chunk.compression), compression="")
    return breakup_chunk(decompressed_chunk, validate_crc=True)


def _filter_messages(
    records: Iterable[mcap.McapRecord], channel_ids: Collection[int]
) -> Iterator[mcap.Message]:
    for record in records:
        if isinstance(record, mcap.Message) and record.channel_id in channel_ids:
            yield record

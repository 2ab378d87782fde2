"""Files and recordings that exceed a limit or declare false sizes, read in a memory-limited process."""

import bz2
import sqlite3
import struct
from contextlib import closing
from io import BytesIO

import lz4.frame
import numpy as np
import pytest
import zstandard
from bag_writers import write_bag
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.writer import MCAP0_MAGIC
from memory_limit import MIB, start_limited_process
from rosbags import rosbag1
from rosbags.typesys import Stores, get_typestore

from bhg3d_ros.limits import MAX_FILE_BYTES, MAX_MESSAGE_BYTES, MAX_POINTS
from bhg3d_ros.sources.files import FILE_FORMATS, read_file
from bhg3d_ros.sources.recordings import open_recording

HUGE_COUNT = 4_000_000_000
PLY_FACE_ELEMENT = "element face 1\nproperty list uint int vertex_indices\n"


@pytest.fixture(scope="module")
def get_error_message():
    with start_limited_process() as function:
        yield function


def create_pcd_header(encoding, point_count, w_count=1):
    return (
        f"FIELDS x y z w\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 {w_count}\n"
        f"WIDTH {point_count}\nHEIGHT 1\nPOINTS {point_count}\nDATA {encoding}\n"
    ).encode()


def create_ply_header(vertex_count, encoding="binary_little_endian", other_elements=""):
    return (
        f"ply\nformat {encoding} 1.0\nelement vertex {vertex_count}\n"
        f"property float x\nproperty float y\nproperty float z\n{other_elements}end_header\n"
    ).encode()


def create_npy_header(*shape):
    file = BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return file.getvalue()


# By file name: a header that declares more data than follows it, and the expected cause.
FALSE_HEADERS = {
    "ascii.pcd": (create_pcd_header("ascii", HUGE_COUNT), "too many points"),
    "binary.pcd": (create_pcd_header("binary", HUGE_COUNT), "too many points"),
    "binary_compressed.pcd": (create_pcd_header("binary_compressed", HUGE_COUNT), "too many points"),
    "count.pcd": (create_pcd_header("binary", 1, w_count=HUGE_COUNT), "too many numbers"),
    "at_limit.pcd": (create_pcd_header("binary", MAX_POINTS), "truncated"),
    "lzf.pcd": (
        create_pcd_header("binary_compressed", 1) + struct.pack("<II", 9, HUGE_COUNT),
        "too many bytes",
    ),
    "ascii.ply": (create_ply_header(HUGE_COUNT, "ascii"), "too many vertex"),
    "binary.ply": (create_ply_header(HUGE_COUNT), "too many vertex"),
    "at_limit.ply": (create_ply_header(MAX_POINTS), "truncated"),
    "list.ply": (
        create_ply_header(1, other_elements=PLY_FACE_ELEMENT) + struct.pack("<12xI", HUGE_COUNT),
        "too many vertex_indices",
    ),
    "a.npy": (create_npy_header(HUGE_COUNT, 3), "too many points"),
    "ordered.npy": (create_npy_header(2**32, 2**32, 3), "too many points"),
    "at_limit.npy": (create_npy_header(MAX_POINTS, 3), "truncated"),
    "a.pts": (f"{HUGE_COUNT}\n1 2 3\n".encode(), f"declares {HUGE_COUNT} points"),
    "a.off": (f"OFF\n{HUGE_COUNT} 1 0\n".encode(), "too many vertices"),
    "a.stl": (struct.pack("<80xI", HUGE_COUNT), f"declares {HUGE_COUNT} triangles"),
}


@pytest.mark.parametrize("name", FALSE_HEADERS)
def test_read_file_rejects_false_count_before_allocating(get_error_message, tmp_path, name):
    header, expected_cause = FALSE_HEADERS[name]
    (tmp_path / name).write_bytes(header + bytes(200))
    assert expected_cause in get_error_message(read_file, tmp_path / name)


@pytest.mark.parametrize("extension", FILE_FORMATS)
def test_read_file_rejects_oversized_file_before_reading(get_error_message, tmp_path, extension):
    with (tmp_path / f"a.{extension}").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "too many bytes" in get_error_message(read_file, file.name)


@pytest.mark.parametrize(("name", "row"), [("a.xyz", b"0\n"), ("a.pts", b"0\n"), ("a.obj", b"v \n")])
def test_read_file_rejects_too_many_rows_before_parsing(get_error_message, tmp_path, name, row):
    path = tmp_path / name
    path.write_bytes((MAX_POINTS + 1) * row)
    assert "too many" in get_error_message(read_file, path, max_extra_bytes=300 * MIB)
    path.unlink()


def read_all_frames(path):
    list(open_recording(path))


def create_decompression_bomb(compress):
    """Return 4 GiB of zeros as concatenated compressed frames."""
    return compress(bytes(16 * MIB)) * 256


def write_ros1_bomb(path, compression, compress):
    bag_path = path.with_suffix(".bag")
    writer = rosbag1.Writer(bag_path)
    writer.set_compression(writer.CompressionFormat[compression])
    writer.compressor = lambda _: create_decompression_bomb(compress)
    with writer:
        store = get_typestore(Stores.ROS1_NOETIC)
        writer.write(writer.add_connection("/a", "sensor_msgs/msg/PointCloud2", typestore=store), 1, b"")
    return bag_path


def write_mcap_chunk_bomb(path):
    """Write a file whose only chunk declares an uncompressed size of 100 bytes."""
    chunk_data = create_decompression_bomb(zstandard.compress)
    builder = RecordBuilder()
    for record in (
        records.Header("ros2", ""),
        records.Chunk("zstd", chunk_data, 1, 1, uncompressed_crc=0, uncompressed_size=100),
        records.DataEnd(0),
        records.Footer(0, 0, 0),
    ):
        record.write(builder)
    mcap_path = path.with_suffix(".mcap")
    mcap_path.write_bytes(MCAP0_MAGIC + builder.end() + MCAP0_MAGIC)
    return mcap_path


def write_message_bomb(path):
    write_bag(path, {"/a": "cloud"}, frames=1, compression="MESSAGE")
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("UPDATE messages SET data = ?", [create_decompression_bomb(zstandard.compress)])
    return path


BOMB_WRITERS = {
    "bz2": lambda path: write_ros1_bomb(path, "BZ2", bz2.compress),
    "lz4": lambda path: write_ros1_bomb(path, "LZ4", lz4.frame.compress),
    "chunk": write_mcap_chunk_bomb,
    "message": write_message_bomb,
}


@pytest.mark.parametrize("name", BOMB_WRITERS)
def test_recording_stops_decompression_at_limit(get_error_message, tmp_path, name):
    path = BOMB_WRITERS[name](tmp_path / name)
    message = get_error_message(read_all_frames, path, max_extra_bytes=MAX_MESSAGE_BYTES + 100 * MIB)
    assert "too many bytes in one message or chunk" in message


@pytest.mark.parametrize(
    ("storage", "magic", "length_offset"), [("ros1", b"#ROSBAG V2.0\n", 0), ("mcap", b"MCAP0\r\n\x01", 8)]
)
def test_recording_rejects_false_record_length_before_allocating(
    get_error_message, tmp_path, storage, magic, length_offset
):
    bag_path = write_bag(tmp_path / "a.bag", {"/a": "cloud"}, storage=storage)
    file_path = bag_path if bag_path.is_file() else next(bag_path.glob("*.mcap"))
    content = bytearray(file_path.read_bytes())
    struct.pack_into("<I", content, content.index(magic) + len(magic) + length_offset, HUGE_COUNT)
    file_path.write_bytes(content)
    assert "too many bytes in one message or chunk" in get_error_message(read_all_frames, bag_path)

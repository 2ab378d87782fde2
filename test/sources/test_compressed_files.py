"""The bounds on decompressing a rosbag2 whose compression mode is FILE."""

import shutil
import tempfile
from types import SimpleNamespace

import pytest
import yaml
import zstandard
from bag_writers import write_bag

from bhg3d_ros.sources.bags import compressed_files
from bhg3d_ros.sources.recordings import open_recording

MIB = 2**20


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def bag_path(tmp_path):
    return write_bag(tmp_path / "a", {"/points": "cloud"}, compression="FILE")


def test_decompression_bomb_is_rejected_by_ratio(bag_path, temporary_directory, monkeypatch):
    monkeypatch.setattr(compressed_files, "MAX_MESSAGE_BYTES", MIB)
    (bag_path / "a.db3.zstd").write_bytes(zstandard.compress(bytes(64 * MIB)) * 16)
    with pytest.raises(ValueError, match=r"too many bytes in a\.db3\.zstd.*ratio of 1,000$"):
        list(open_recording(bag_path))
    assert list(temporary_directory.iterdir()) == []


def test_split_recording_decompresses_one_file_at_a_time(bag_path, temporary_directory, monkeypatch):
    monkeypatch.setattr(compressed_files, "MAX_MESSAGE_BYTES", 1000)  # Each file exceeds this.
    metadata = yaml.safe_load((bag_path / "metadata.yaml").read_text())
    information = metadata["rosbag2_bagfile_information"]
    for name in ("b.db3.zstd", "c.db3.zstd"):
        shutil.copy(bag_path / "a.db3.zstd", bag_path / name)
        information["relative_file_paths"].append(name)
    information["topics_with_message_count"][0]["message_count"] = 9
    (bag_path / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    listings = [[path.name for path in temporary_directory.glob("*/*")] for _ in open_recording(bag_path)]
    assert listings == [[name] for name in ("a.db3", "b.db3", "c.db3") for _ in range(3)]
    assert list(temporary_directory.iterdir()) == []


def test_low_free_space_error_names_temporary_directory(bag_path, temporary_directory, monkeypatch):
    usage = SimpleNamespace(total=100 * MIB, free=10 * MIB + 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OSError, match=r"a\.db3\.zstd.*remain free; set TMPDIR") as raised:
        list(open_recording(bag_path))
    assert str(temporary_directory) in str(raised.value)
    assert list(temporary_directory.iterdir()) == []


def test_truncated_compressed_file_is_rejected(bag_path):
    path = bag_path / "a.db3.zstd"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated or corrupt"):
        list(open_recording(bag_path))

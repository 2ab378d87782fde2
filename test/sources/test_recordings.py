"""Recordings in every container and compression, both valid and corrupt."""

import time

import numpy as np
import pytest
from bag_writers import (
    DEPTH_IMAGE,
    FRAME_PERIOD,
    START_STAMP,
    TF_TYPE,
    deproject_reference,
    record_with_sdk,
    write_bag,
)
from mcap.writer import CompressionType, IndexType, Writer
from rosbags.typesys import Stores, get_typestore

from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.messages.codecs.point_cloud import read_points
from bhg3d_ros.sources.bags.mcap_storage import McapFile
from bhg3d_ros.sources.bags.transform_sample import TransformSample
from bhg3d_ros.sources.recordings import is_recording, open_recording

CLOUD_TOPICS = {"/camera/points": "cloud", "/camera/colour": "rgb8"}
PNG_FORMAT = "16UC1; compressedDepth png"
FILE_NAMES = {"ros1": "a b.BAG", "sqlite3": "a b.DB3", "mcap": "a b.MCAP"}


def write_single_file(directory, storage, topics):
    """Write a bag, and return its storage file renamed to have a space and an upper-case suffix."""
    path = write_bag(directory / "bag", topics, storage=storage)
    if path.is_dir():
        path = next(child for child in path.iterdir() if child.suffix != ".yaml")
    return path.rename(directory / FILE_NAMES[storage])


@pytest.mark.parametrize("content", ["cloud", "16UC1", "32FC1", PNG_FORMAT])
@pytest.mark.parametrize("storage", [*FILE_NAMES, "sqlite3/", "mcap/"])
def test_open_recording_yields_same_frames_for_every_container(tmp_path, storage, content):
    topics = {
        "/camera/data": content,
        "/camera/camera_info": "info",
        "/camera/colour": "rgb8",
        "/camera/ir": "mono16",
    }
    if storage in FILE_NAMES:
        path = write_single_file(tmp_path, storage, topics)
    else:
        path = write_bag(tmp_path / "a b", topics, storage=storage[:-1])
    recording = open_recording(path)
    assert is_recording(path)
    assert (recording.topic, recording.count) == ("/camera/data", 3)
    assert [frame.nanoseconds for frame in recording] == [
        START_STAMP,
        START_STAMP + FRAME_PERIOD,
        START_STAMP + 2 * FRAME_PERIOD,
    ]
    for frame in recording:
        assert (frame.frame_id, frame.points.dtype) == ("optical", np.float32)
        np.testing.assert_allclose(frame.points, deproject_reference(DEPTH_IMAGE / 1000), atol=1e-6)


@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.5, 0.9])
@pytest.mark.parametrize("storage", FILE_NAMES)
def test_open_recording_rejects_truncated_file_in_one_line(tmp_path, storage, kept_fraction):
    path = write_single_file(tmp_path, storage, CLOUD_TOPICS)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match=r"^[^\n]*a b\.\w+: truncated or corrupt[^\n]*$"):
        list(open_recording(path))


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        ("ros1", "BZ2"),
        ("ros1", "LZ4"),
        ("sqlite3", "FILE"),
        ("sqlite3", "MESSAGE"),
        ("mcap", "FILE"),
        ("mcap", "MESSAGE"),
        ("mcap", "STORAGE"),
    ],
)
def test_open_recording_yields_same_frames_for_every_compression(tmp_path, storage, compression):
    path = tmp_path / ("a.bag" if storage == "ros1" else "a")
    frames = list(open_recording(write_bag(path, CLOUD_TOPICS, storage=storage, compression=compression)))
    np.testing.assert_allclose(
        [frame.points for frame in frames], [deproject_reference(DEPTH_IMAGE / 1000)] * 3, atol=1e-6
    )


def test_open_recording_reads_split_rosbag2_only_if_all_files_exist(tmp_path):
    bag_path = write_bag(tmp_path / "a", CLOUD_TOPICS, frames=3)
    second_bag_path = write_bag(tmp_path / "b", CLOUD_TOPICS, frames=2)
    metadata_path = bag_path / "metadata.yaml"
    metadata = metadata_path.read_text().replace("  - a.db3", "  - a.db3\n  - b.db3")
    metadata_path.write_text(metadata)
    with pytest.raises(ValueError, match=r"missing: b\.db3$"):
        open_recording(bag_path)

    metadata_path.write_text(metadata.replace("  - b.db3\n", "  - b.db3\n" * 999))
    with pytest.raises(ValueError, match=r"missing: b\.db3, .{,800}\[\.\.\.\]$"):
        open_recording(bag_path)

    metadata_path.write_text(metadata)
    (second_bag_path / "b.db3").rename(bag_path / "b.db3")
    assert open_recording(bag_path).count == len(list(open_recording(bag_path))) == 5


@pytest.mark.parametrize("compression", CompressionType)
@pytest.mark.parametrize("is_indexed", [True, False])
def test_mcap_read_records_sorts_by_log_time_only_if_indexed(tmp_path, compression, is_indexed):
    log_times = np.random.default_rng(0).permutation(60).tolist()
    unindexed_options = {"index_types": IndexType.NONE, "use_statistics": False, "repeat_channels": False}
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file, 200, compression, **({} if is_indexed else unindexed_options))
        writer.start()
        channel_ids = [writer.register_channel(topic, "cdr", 0) for topic in ("even", "odd")]
        for log_time in log_times:
            writer.add_message(channel_ids[log_time % 2], log_time, bytes([log_time]), log_time)
        writer.finish()
    mcap_file = McapFile(tmp_path / "a.mcap")
    assert [channel.message_count for channel in mcap_file.channels] == [30, 30]
    odd_times = [log_time for log_time in log_times if log_time % 2]
    expected_times = sorted(odd_times) if is_indexed else odd_times
    assert [record.data[0] for record in mcap_file.read_records(["odd"])] == expected_times


@pytest.mark.parametrize(
    ("storage", "tf_type", "compression"),
    [
        ("ros1", "tf/msg/tfMessage", None),
        ("ros1", TF_TYPE, None),
        ("sqlite3", TF_TYPE, "FILE"),
        ("mcap", TF_TYPE, "MESSAGE"),
    ],
)
def test_read_events_interleaves_transforms_and_frames(tmp_path, storage, tf_type, compression):
    static_sample = TransformSample("wrist", "optical", 0, (0.1, 0.2, 0.3), (0.0, 0.6, 0.0, 0.8), True)
    samples_by_stamp = {
        stamp: TransformSample("base", "wrist", stamp, (stamp % 7, 0.0, 1.0), (0.0, 0.0, 0.0, 1.0), False)
        for stamp in range(START_STAMP, START_STAMP + 3 * FRAME_PERIOD, FRAME_PERIOD)
    }
    topics = {
        "/tf_static": [static_sample._replace(parent_frame="/wrist", child_frame="/optical")],
        "/arm/tf": lambda stamp: [samples_by_stamp[stamp]],
        "/tf_old": [static_sample],
        "/cmd_vel": "twist",
        "/points": "cloud",
    }
    path = tmp_path / ("a.bag" if storage == "ros1" else "a")
    write_bag(path, topics, storage=storage, compression=compression, tf_type=tf_type)
    recording = open_recording(path)
    assert recording.transform_topics == ("/arm/tf", "/tf_static")
    assert sorted(recording.read_transforms()) == sorted([static_sample, *samples_by_stamp.values()])
    assert list(recording.read_transforms(static_only=True)) == [static_sample]
    events = list(recording.read_events())
    assert [event.nanoseconds for event in events if event.nanoseconds] == sorted([*samples_by_stamp] * 2)
    assert [event.nanoseconds for event in events if isinstance(event, Frame)] == [*samples_by_stamp]
    assert [frame.nanoseconds for frame in recording] == [*samples_by_stamp]


def test_open_recording_selects_compressed_copy_only_if_requested(tmp_path):
    topics = {
        "/camera/depth": "16UC1",
        "/camera/depth/compressedDepth": PNG_FORMAT,
        "/camera/camera_info": "info",
    }
    bag = write_bag(tmp_path / "a", {**topics, "/camera/depth/compressed": "16UC1; png compressed"})
    assert (open_recording(bag).topic, open_recording(bag).format) == ("/camera/depth", "rosbag2")
    assert open_recording(bag, "/camera/depth/compressedDepth").format == "compressed"
    with pytest.raises(ValueError, match=r"name one of: /camera/depth, /camera/depth/compressedDepth$"):
        open_recording(bag, "/camera/depth/compressed")


def test_open_recording_errors_name_path_and_available_topics(tmp_path):
    two_cloud_bag = write_bag(tmp_path / "two", {**CLOUD_TOPICS, "/lidar": "cloud"})
    uncalibrated_bag = write_bag(tmp_path / "uncalibrated", {"/depth": "16UC1"})
    assert open_recording(two_cloud_bag, "lidar").topic == "/lidar"
    for path, topic, expected_cause in [
        (two_cloud_bag, None, "several.*: /camera/points, /lidar$"),
        (two_cloud_bag, "/camera/colour", "'/camera/colour'.*: /camera/points, /lidar$"),
        (uncalibrated_bag, None, "CameraInfo; it contains /depth"),
        (tmp_path, None, "no metadata.yaml"),
        (tmp_path / "missing.bag", None, "No such file"),
    ]:
        with pytest.raises((ValueError, OSError), match=expected_cause) as raised:
            open_recording(path, topic)
        assert str(path) in str(raised.value)


def test_sdk_recording_uses_depth_scale_and_drops_no_frames_for_slow_reader(tmp_path):
    recording = open_recording(record_with_sdk(tmp_path / "a.db3", 40).rename(tmp_path / "a b.DB3"))
    np.testing.assert_allclose(
        next(iter(recording)).points, deproject_reference(DEPTH_IMAGE * 1e-4), atol=1e-6
    )
    stamps = []
    for frame in recording:
        time.sleep(0.01)
        stamps.append(frame.nanoseconds)
    assert recording.count == 40
    assert stamps == [40_000_000 * frame_number for frame_number in range(1, 41)]


@pytest.mark.parametrize(
    ("name", "distance_bounds"),
    [
        ("librealsense/single_depth_color_640x480.bag", (0.5, 3.5)),
        ("moveit/perception_tutorial.bag", (0.5, 2)),
        ("pointcloudset/test.mcap", (0.5, 20)),
    ],
)
def test_open_recording_reads_real_bags(data, name, distance_bounds):
    recording = open_recording(data / "bags" / name)
    frames = list(recording)
    assert len(frames) == recording.count > 0
    for frame in frames:
        distances = np.linalg.norm(frame.points, axis=-1)
        assert distance_bounds[0] < np.median(distances[distances > 0]) < distance_bounds[1]
        assert frame.frame_id
        assert frame.colours is None or frame.colours.shape == frame.points.shape


def test_open_recording_rejects_raw_message_that_read_points_decodes(data):
    path = data / "bags/cloudini/dds_message.bin"
    with pytest.raises(ValueError, match="not a recording"):
        open_recording(path)
    cloud = get_typestore(Stores.ROS2_JAZZY).deserialize_cdr(path.read_bytes(), "sensor_msgs/msg/PointCloud2")
    np.testing.assert_array_equal(read_points(cloud), cloud.data.reshape(-1, 26)[:, :12].copy().view("f4"))


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
@pytest.mark.parametrize("name", ["run #1", "why?", "100%41", "k\u00fcche"])
def test_open_recording_accepts_uri_characters_in_path(tmp_path, storage, name):
    path = write_bag(tmp_path / "bag", {"/points": "cloud"}, storage=storage).rename(tmp_path / name)
    assert len(list(open_recording(path))) == 3

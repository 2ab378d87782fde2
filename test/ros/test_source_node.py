"""source_node's simulation and its playback of recordings and files, over DDS."""

import numpy as np
from bag_writers import DEPTH_IMAGE, FRAME_PERIOD, START_STAMP, deproject_reference, write_bag
from node_fixture import build_parameter_arguments
from PIL import Image
from sensor_msgs.msg import PointCloud2

from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.messages.codecs.point_cloud import read_points
from bhg3d_ros.ros.common.result_subscriber import open_subscriber
from bhg3d_ros.ros.node_process import start_node_process
from bhg3d_ros.sources.simulated import SimulatedSource

POINTS = deproject_reference(DEPTH_IMAGE / 1000)
STAMPS = [START_STAMP, START_STAMP + FRAME_PERIOD, START_STAMP + 2 * FRAME_PERIOD]


def receive_clouds(source_path, cloud_count, *assignments, expect_exit=False):
    """Return the first `cloud_count` clouds of a source_node with the parameter `assignments`."""
    clouds = []
    arguments = build_parameter_arguments(f"source:={source_path}", *assignments)
    with open_subscriber({}, "playback") as subscriber:
        subscriber.node.create_subscription(PointCloud2, "points", clouds.append, 20)
        with start_node_process("source_node", "-r", "__ns:=/playback", *arguments) as process:
            subscriber.wait_until(lambda: len(clouds) >= cloud_count, "clouds")
            if expect_exit:
                process.wait(30)
    assert process.returncode == 0
    return clouds[:cloud_count]


def get_stamps(clouds):
    return [stamp_to_nanoseconds(cloud.header.stamp) for cloud in clouds]


def test_source_node_plays_bag_once_with_recorded_headers(tmp_path):
    bag = write_bag(tmp_path / "a b.bag", {"/d/image": "16UC1", "/d/camera_info": "info"}, storage="ros1")
    clouds = receive_clouds(bag, 3, "ordered:=true", "speed:=0.2", expect_exit=True)
    assert get_stamps(clouds) == STAMPS
    assert {cloud.header.frame_id for cloud in clouds} == {"optical"}
    np.testing.assert_allclose(read_points(clouds[0]), POINTS, atol=1e-6)


def test_source_node_repeats_stamps_when_bag_loops(tmp_path):
    bag = write_bag(tmp_path / "bag", {"/points": "cloud"})
    assert get_stamps(receive_clouds(bag, 6, "loop:=true", "speed:=0.2")) == 2 * STAMPS


def test_source_node_repeats_cloud_file_with_advancing_stamps(tmp_path):
    np.save(tmp_path / "cloud.npy", POINTS)
    clouds = receive_clouds(tmp_path / "cloud.npy", 2, "frame_id:=eye")
    first_stamp, second_stamp = get_stamps(clouds)
    assert first_stamp < second_stamp
    assert clouds[0].header.frame_id == "eye"
    np.testing.assert_allclose(read_points(clouds[1]), POINTS.reshape(-1, 3), atol=1e-6)


def test_source_node_deprojects_depth_png_with_intrinsics(tmp_path):
    Image.fromarray(DEPTH_IMAGE).save(tmp_path / "depth.png")
    assignments = ["intrinsics:=[50.0,55.0,31.5,23.0]", "depth_scale:=0.0001", "ordered:=true"]
    (cloud,) = receive_clouds(tmp_path / "depth.png", 1, *assignments)
    np.testing.assert_allclose(read_points(cloud), POINTS / 10, atol=1e-6)


def test_source_node_simulates_the_given_workcell():
    (cloud,) = receive_clouds("simulated", 1, "workcell:=shelf", "orbit_rate:=0.0", "ordered:=true")
    expected_points = next(iter(SimulatedSource(workcell="shelf"))).points
    assert np.nanpercentile(abs(read_points(cloud) - expected_points), 90) < 0.02

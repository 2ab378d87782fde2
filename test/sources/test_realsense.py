"""RealSenseSource on the SDK's software device, and ExposureClock."""

import time
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from threading import Event, Thread

import numpy as np
import pyrealsense2 as rs
import pytest
import rclpy
from bag_writers import DEPTH_IMAGE, SoftwareCamera, deproject_reference
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from bhg3d_ros.messages.codecs.depth_image import read_depth
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.ros import source_node
from bhg3d_ros.ros.common.result_subscriber import open_subscriber
from bhg3d_ros.sources.exposure_clock import ExposureClock, FrameTiming
from bhg3d_ros.sources.realsense import RealSenseSource


@pytest.fixture
def devices():
    """The software devices that are currently connected."""
    return []


@contextmanager
def connect_camera(devices, fps=30, **options):
    """Add a `SoftwareCamera` to `devices`, and send its frames from a thread."""
    camera = SoftwareCamera(**options)
    stop_event = Event()
    devices.append(camera.device)

    def send_frames():
        while not stop_event.wait(0.02):
            with suppress(RuntimeError):
                camera.send_frame(fps)

    thread = Thread(target=send_frames)
    thread.start()
    try:
        yield
    finally:
        devices.pop()
        stop_event.set()
        thread.join()


def test_realsense_source_raises_without_camera():
    if len(rs.context().query_devices()):
        pytest.skip("a physical RealSense is connected")
    with pytest.raises(OSError, match="no RealSense camera is connected"):
        RealSenseSource()


def test_realsense_source_uses_serial_profile_and_device_depth_scale(devices):
    with (
        connect_camera(devices, serial="01", depth_scale=1e-3),
        connect_camera(devices, 6, serial="02", depth_scale=1e-4),
    ):
        frame = next(iter(RealSenseSource("02", "64x48x6", query_devices=devices.copy)))
    np.testing.assert_allclose(frame.points, deproject_reference(DEPTH_IMAGE * 1e-4), atol=1e-6)


def test_realsense_source_applies_filters_and_scales_intrinsics(devices):
    with connect_camera(devices, depth_scale=1e-3):
        source = RealSenseSource(filters=["temporal", "spatial", "decimation"], query_devices=devices.copy)
        frame = next(iter(source))
    assert frame.points.shape == (24, 32, 3)
    assert frame.points[..., 2].std() < 0.8 * (DEPTH_IMAGE / 1000).std()
    rays = frame.points / frame.points[..., 2:]
    np.testing.assert_allclose(rays, deproject_reference(np.ones(DEPTH_IMAGE.shape))[::2, ::2], atol=0.02)


@pytest.mark.parametrize(
    ("options", "expected_cause"),
    [
        ({"serial": "9"}, "'9'; connected: 0123"),
        ({"profile": "848x480x30"}, "it has .*64x48x30"),
        ({"filters": ["blur"]}, "'blur'.*spatial"),
    ],
)
def test_realsense_source_lists_valid_choices_for_invalid_option(devices, options, expected_cause):
    with connect_camera(devices), pytest.raises((ValueError, OSError), match=expected_cause):
        RealSenseSource(query_devices=devices.copy, **options)


def test_realsense_source_resumes_after_reconnection(devices):
    log_messages = []
    frames = []
    disconnected_event = Event()
    stop_event = Event()

    def log_message(message):
        log_messages.append(message)
        if "reconnected" in message:
            stop_event.set()
        else:
            disconnected_event.set()

    with connect_camera(devices, depth_scale=1e-3):
        stream = iter(
            RealSenseSource(log_message=log_message, stop_event=stop_event, query_devices=devices.copy)
        )
        next(stream)
    reader = Thread(target=frames.extend, args=(stream,), daemon=True)
    reader.start()
    assert disconnected_event.wait(30)
    with connect_camera(devices, depth_scale=1e-4):
        reader.join(30)
    stop_event.set()
    assert "waiting for RealSense 0123" in log_messages[0]
    assert "reconnected" in log_messages[-1]
    np.testing.assert_allclose(frames[-1].points[..., 2], DEPTH_IMAGE * 1e-4, atol=1e-6)


def test_realsense_source_stamps_increase_on_system_clock(devices):
    with connect_camera(devices):
        start_time = time.time_ns()
        stamps = [frame.nanoseconds for frame in islice(RealSenseSource(query_devices=devices.copy), 3)]
    assert start_time - 2 * 10**9 < stamps[0] < stamps[1] < stamps[2] < time.time_ns()


EPOCH = 1_700_000_000_000_000  # Microseconds.
PERIOD = 33_333


@pytest.mark.parametrize(
    ("timing", "expected_stamp"),
    [
        (FrameTiming("global_time", EPOCH, EPOCH + 40_000, PERIOD, 9_000, 5_000), EPOCH - 4_000),
        (FrameTiming("global_time", EPOCH, EPOCH + 40_000, PERIOD, 1_000, 2**32 - 3_000), EPOCH - 4_000),
        (FrameTiming("global_time", EPOCH + 10**9, EPOCH, PERIOD, 9_000, 5_000), EPOCH - PERIOD - 4_000),
        (FrameTiming("hardware_clock", 9_000, EPOCH, PERIOD, 9_000, 5_000), EPOCH - PERIOD - 4_000),
        (FrameTiming("system_time", EPOCH, EPOCH, 10_000), EPOCH - 15_000),
    ],
    ids=["global", "counter wraps", "global time diverged", "hardware", "no metadata"],
)
def test_exposure_clock_converts_each_timestamp_domain(timing, expected_stamp):
    assert ExposureClock().compute_stamp(timing) == 1000 * expected_stamp


def test_exposure_clock_ignores_queueing_delay_across_counter_wrap():
    clock = ExposureClock()
    stamps = []
    for index, delay in enumerate([0, 25_000, 3_000, 0, 20_000]):
        device_time = (index * PERIOD - 3 * PERIOD) % 2**32
        timing = FrameTiming("hardware_clock", device_time, EPOCH + index * PERIOD + delay, PERIOD)
        stamps.append(clock.compute_stamp(timing))
    assert np.diff(stamps).tolist() == [1000 * PERIOD] * 4


@pytest.mark.parametrize("use_depth", [False, True])
def test_source_node_publishes_the_exposure_stamp_in_a_namespaced_frame(devices, monkeypatch, use_depth):
    stamps = []
    compute_stamp = ExposureClock.compute_stamp

    def record_stamp(clock, timing):
        stamps.append(compute_stamp(clock, timing))
        return stamps[-1]

    monkeypatch.setattr(ExposureClock, "compute_stamp", record_stamp)
    monkeypatch.setattr(source_node, "RealSenseSource", partial(RealSenseSource, query_devices=devices.copy))
    clouds = []
    infos = []
    stop_event = Event()
    rclpy.init(
        args=["--ros-args", "-r", "__ns:=/left", "-p", "source:=realsense", "-p", f"use_depth:={use_depth}"]
    )
    node = source_node.SourceNode()
    worker = Thread(target=node.run_worker, args=(stop_event,))
    with connect_camera(devices, depth_scale=1e-4), open_subscriber({}, "left") as subscriber:
        subscriber.node.create_subscription(
            *((Image, "depth") if use_depth else (PointCloud2, "points")), clouds.append, 1
        )
        subscriber.node.create_subscription(CameraInfo, "camera_info", infos.append, 1)
        worker.start()
        try:
            subscriber.wait_until(lambda: clouds and (infos or not use_depth), "a frame")
        finally:
            stop_event.set()
            worker.join()
            node.destroy_node()
            rclpy.shutdown()
    assert clouds[0].header.frame_id == "left_camera_depth_optical_frame"
    assert stamp_to_nanoseconds(clouds[0].header.stamp) in stamps
    if use_depth:
        expected_points = deproject_reference(DEPTH_IMAGE * 1e-4)
        np.testing.assert_allclose(read_depth(clouds[0], infos[0]), expected_points, atol=1e-6)

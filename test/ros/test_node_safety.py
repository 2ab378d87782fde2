"""Inputs and settings that the decomposition node must reject or report, over DDS."""

import signal
from importlib.util import find_spec

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from node_fixture import (
    STARTUP_TIMEOUT,
    build_parameter_arguments,
    create_camera_info,
    create_cloud_message,
    create_depth_message,
    start_node_fixture,
)
from robot_bag import assert_capture_is_in_base_frame, write_robot_bag
from sensor_msgs.msg import CameraInfo, Image
from std_srvs.srv import Trigger

from bhg3d_ros.ros.common.rclpy_factory import get_message_class
from bhg3d_ros.ros.node_process import start_node_process
from bhg3d_ros.sources.camera import INTRINSICS
from bhg3d_ros.sources.simulated import SimulatedSource

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.fixture(scope="module")
def points():
    return next(iter(SimulatedSource(["mug"]))).points


def start_stream(node, publisher, message):
    """Return a timer that publishes `message` with the current time."""

    def publish_message():
        message.header.stamp = node.node.get_clock().now().to_msg()
        publisher.publish(message)

    return node.node.create_timer(0.2, publish_message)


def test_millimetre_cloud_reports_error_and_cropped_cloud_reports_warning(tmp_path, points):
    with start_node_fixture(tmp_path, "-p", "capture_timeout:=3.0") as node:
        node.connect_camera()
        timer = start_stream(node, node.camera, create_cloud_message(1000 * points[::2, ::2]))
        report = node.wait_for_report("millimetres", state="bad_cloud")
        assert report["level"] == DiagnosticStatus.ERROR
        response = node.call_service(Trigger, "capture")
        assert not response.success
        assert "millimetres" in response.message
        node.node.destroy_timer(timer)
        start_stream(node, node.camera, create_cloud_message(points[::2, ::2]))
        assert node.wait_for_report(state="ok")["level"] == DiagnosticStatus.OK
        assert node.set_parameter("crop.min_range", 1.2).successful
        assert node.wait_for_report("crop.min_range")["level"] == DiagnosticStatus.WARN
    log_lines = node.log_path.read_text().splitlines()
    assert any("WARN" in line and "crop.min_range" in line for line in log_lines)
    assert not any("Traceback" in line for line in log_lines)


def test_first_of_two_inputs_is_used_until_it_stops(tmp_path, points):
    image = create_depth_message(np.nan_to_num(points[..., 2]))
    image.header.frame_id = "depth_camera"
    with start_node_fixture(tmp_path, "-p", "stale_after:=30.0") as node:
        node.connect_camera()
        timer = start_stream(node, node.camera, create_cloud_message(points[::2, ::2]))
        node.wait_for_report(state="ok")
        start_stream(node, node.node.create_publisher(Image, "depth", 1), image)
        info = create_camera_info(INTRINSICS, points.shape)
        start_stream(node, node.node.create_publisher(CameraInfo, "camera_info", 1), info)
        namespace = node.node.get_namespace()
        conflict = f"using {namespace}/points and ignoring {namespace}/depth"
        for _ in range(2):
            node.wait_for_report(conflict)

        def get_frame_ids():
            return {
                frame["segments"].header.frame_id for frame in node.subscriber.get_complete_frames().values()
            }

        assert get_frame_ids() == {"optical"}
        node.node.destroy_timer(timer)
        node.node.destroy_publisher(node.camera)
        node.wait_until(lambda: "depth_camera" in get_frame_ids(), "a result from the depth images")
    assert node.log_path.read_text().count(conflict) == 1


def test_moveit_without_target_frame_exits_with_status_1(tmp_path):
    log_path = tmp_path / "log"
    with (
        log_path.open("w") as log,
        start_node_process("decomposition_node", "-p", "moveit:=true", log=log) as process,
    ):
        assert process.wait(60) == 1
    assert "moveit requires a fixed target_frame" in log_path.read_text()


def test_moveit_and_target_frame_are_validated_in_either_order(tmp_path, points):
    with start_node_fixture(tmp_path) as node:
        node.connect_camera()
        node.process_message(create_cloud_message(points[::2, ::2]))
        assert node.set_parameter("target_frame", "optical").successful
        assert "camera's own frame" in node.set_parameter("moveit", True).reason
        assert node.set_parameter("target_frame", "base").successful
        if not find_spec("moveit_msgs"):
            assert "moveit_msgs" in node.set_parameter("moveit", True).reason
            return
        assert node.set_parameter("moveit", True).successful
        assert "target_frame is empty" in node.set_parameter("target_frame", "").reason
        assert "camera's own frame" in node.set_parameter("target_frame", "optical").reason


def test_moveit_receives_objects_in_fixed_frame_but_not_in_tool_frame(tmp_path):
    pytest.importorskip("tf2_ros", reason="needs tf2_ros, which no wheel provides")
    pytest.importorskip("moveit_msgs", reason="needs moveit_msgs, which no wheel provides")
    assignments = ["moveit:=true", "target_frame:=tool", "on_demand:=true", "use_sim_time:=true"]
    with start_node_fixture(tmp_path, *build_parameter_arguments(*assignments)) as node:
        from move_group_server import MoveGroupServer

        move_group = MoveGroupServer(node.node, "base")
        bag = write_robot_bag(tmp_path / "bag")
        arguments = build_parameter_arguments("loop:=true", "ordered:=true", f"source:={bag}")
        with start_node_process("source_node", "-r", f"__ns:={node.node.get_namespace()}", *arguments):
            node.wait_for_report(state="idle", timeout=STARTUP_TIMEOUT)
            assert "'tool' is rigidly attached to 'optical'" in node.call_service(Trigger, "capture").message
            assert node.wait_for_report(state="moving_frame")["level"] == DiagnosticStatus.ERROR
            assert node.set_parameter("target_frame", "base").successful
            assert node.set_parameter("capture_timeout", 60.0).successful
            assert_capture_is_in_base_frame(node)
    assert "1" in {name.rpartition("_base_")[2] for name in move_group.objects}


def test_node_fuses_recording_suggests_view_and_clears_world(tmp_path):
    pytest.importorskip("tf2_ros", reason="needs tf2_ros, which no wheel provides")
    assignments = ["target_frame:=base", "use_sim_time:=true"]
    with start_node_fixture(tmp_path, *build_parameter_arguments(*assignments)) as node:
        views = []
        node.node.create_subscription(
            get_message_class("geometry_msgs/PoseStamped"), "bhg3d/next_view", views.append, 10
        )
        bag = write_robot_bag(tmp_path / "bag")
        arguments = build_parameter_arguments("loop:=true", "ordered:=true", f"source:={bag}")
        with start_node_process("source_node", "-r", f"__ns:={node.node.get_namespace()}", *arguments):
            node.wait_until(lambda: views, "a suggested view", STARTUP_TIMEOUT)
            assert node.call_service(Trigger, "clear_world").success
    assert views[0].header.frame_id == "base"
    assert views[0].pose.position.x < 0 < views[0].pose.position.z  # The camera is on the side of +x.


def test_sighup_stops_the_node_with_status_0(tmp_path):
    with start_node_fixture(tmp_path) as node:
        node.wait_for_report(state="no_publisher", timeout=STARTUP_TIMEOUT)
        node.process.send_signal(signal.SIGHUP)
        assert node.process.wait(30) == 0

"""The decomposition node in a subprocess, over DDS."""

import signal
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from matplotlib.image import imread
from node_fixture import (
    STARTUP_TIMEOUT,
    clears_displays,
    create_camera_info,
    create_cloud_message,
    create_depth_message,
    create_header,
    load_cloud_message,
    start_node_fixture,
)
from rcl_interfaces.srv import DescribeParameters
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from scipy.spatial import KDTree
from sensor_msgs.msg import CameraInfo, Image, PointCloud2

from bhg3d_ros import Config, Pipeline
from bhg3d_ros.cli.demo import receive_frame_messages
from bhg3d_ros.cli.plotting.message_figure import save_message_figure
from bhg3d_ros.core.completion.surface_completion import complete_surface
from bhg3d_ros.messages.codecs.point_cloud import NORMAL_FIELDS, read_points, read_records, stack_fields
from bhg3d_ros.messages.skeleton_markers import DELETE_ALL
from bhg3d_ros.ros.common.result_subscriber import open_subscriber
from bhg3d_ros.ros.decomposition.publishers import StreamPublisher
from bhg3d_ros.ros.node_process import start_node_process
from bhg3d_ros.sources.camera import INTRINSICS
from bhg3d_ros.sources.simulated import SimulatedSource

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.fixture(scope="module")
def hammer_points():
    return next(iter(SimulatedSource(["hammer"]))).points


@pytest.fixture(scope="module")
def node(compiled, tmp_path_factory):
    with start_node_fixture(tmp_path_factory.mktemp("node")) as node_fixture:
        node_fixture.connect_camera()
        yield node_fixture


def get_segment_ids(outputs, field):
    return set(read_records(outputs["segments"])[field].tolist())


def assert_segments_lie_on_points(outputs, points):
    valid_points = read_points(create_cloud_message(points))
    distances, _ = KDTree(valid_points).query(read_points(outputs["segments"]))
    assert distances.max() < 0.005


@pytest.mark.parametrize("ordered", [False, True])
def test_outputs_have_input_header_and_describe_input_cloud(node, hammer_points, ordered):
    message = create_cloud_message(hammer_points, ordered=ordered)
    outputs = node.process_message(message)
    assert outputs["segments"].header == outputs["completion"].header == message.header
    assert_segments_lie_on_points(outputs, hammer_points)
    assert len(get_segment_ids(outputs, "object")) == 1
    completion = read_records(outputs["completion"])
    assert len(completion) > 100
    assert np.all((completion["probability"] >= 0) & (completion["probability"] <= 1))
    assert np.allclose(np.linalg.norm(stack_fields(completion, NORMAL_FIELDS), axis=1), 1, atol=1e-3)
    assert set(completion["part"].tolist()) <= get_segment_ids(outputs, "part")
    colours = set(read_records(outputs["segments"])["rgb"].view("u4").tolist())
    assert len(colours) == len(get_segment_ids(outputs, "part"))


def test_skeleton_markers_are_valid_for_rviz(node, hammer_points):
    outputs = node.process_message(create_cloud_message(hammer_points))
    first_marker, *markers = outputs["skeleton"].markers
    assert (first_marker.action, first_marker.ns, first_marker.header.frame_id) == (DELETE_ALL, "", "optical")
    assert len({(marker.ns, marker.id) for marker in markers}) == len(markers)
    assert {marker.id for marker in markers if marker.ns == "axes"} == get_segment_ids(outputs, "part")
    for marker in markers:
        assert marker.ns
        assert marker.pose.orientation.w == 1
        assert marker.scale.x > 0
        assert marker.color.a > 0
    marker_points = [(point.x, point.y, point.z) for marker in markers for point in marker.points]
    assert KDTree(read_points(outputs["segments"])).query(marker_points)[0].max() < 0.06


def test_outputs_are_cleared_when_no_object_remains(node, hammer_points):
    assert not clears_displays(node.process_message(create_cloud_message(hammer_points)))
    assert clears_displays(node.process_message(create_cloud_message(next(iter(SimulatedSource([]))).points)))
    assert clears_displays(node.process_message(create_cloud_message(np.zeros((4, 4, 3)))))


def test_malformed_clouds_log_throttled_error_and_next_cloud_is_processed(node, hammer_points):
    malformed_cloud = create_cloud_message(hammer_points[:10, :10] + 1)
    malformed_cloud.width = 4_000_000
    for rejected_count in "123":
        node.camera.publish(malformed_cloud)
        node.wait_for_report(refused=rejected_count)
    error = next(line for line in node.log_path.read_text().splitlines() if "ERROR" in line)
    assert "width 4000000" in error
    assert f"{len(malformed_cloud.data)} bytes" in error
    assert node.log_path.read_text().count("ERROR") < 3
    assert not clears_displays(node.process_message(create_cloud_message(hammer_points)))


def test_burst_drops_frames_and_processes_newest(node, hammer_points):
    burst = [create_cloud_message(hammer_points[::2, ::2]) for _ in range(30)]
    for message in burst[:-1]:
        node.camera.publish(message)
    node.process_message(burst[-1])
    assert sum(message.header.stamp.sec in node.subscriber.frames for message in burst) < len(burst)


def test_parameter_descriptors_match_config(node):
    parameters = list(Config().iterate_parameters())
    names = [parameter.name for parameter in parameters]
    descriptors = node.call_service(DescribeParameters, "describe_parameters", names=names).descriptors
    for parameter, descriptor in zip(parameters, descriptors, strict=True):
        ranges = [*descriptor.integer_range, *descriptor.floating_point_range]
        limits = [(value_range.from_value, value_range.to_value) for value_range in ranges]
        assert descriptor.description == parameter.description
        assert limits == ([parameter.limits] if parameter.limits else [])


def test_parameter_changes_apply_at_runtime_and_invalid_values_are_rejected(node, hammer_points):
    def count_parts():
        return len(get_segment_ids(node.process_message(create_cloud_message(hammer_points)), "part"))

    default_part_count = count_parts()
    assert node.set_parameter("model.level", 3).successful
    finer_part_count = count_parts()
    assert node.set_parameter("model.level", 0).successful
    assert finer_part_count > default_part_count
    assert node.set_parameter("stale_after", 2).successful
    for name, value in [("crop.min_range", 50.0), ("model.level", 999), ("reliability", "sure")]:
        result = node.set_parameter(name, value)
        assert not result.successful
        assert name in result.reason


@pytest.mark.parametrize(
    "name", ["blue_mug", "red_mug", "cheezit", "cylinder", "mustard", "pepper", "sugar", "white_bowl"]
)
def test_real_object_gives_segments_completion_and_skeleton(node, data, name):
    outputs = node.process_message(load_cloud_message(data / "frames" / "graspnet6dof" / f"{name}.npz"))
    assert outputs["segments"].width > 300
    assert outputs["completion"].width > 300
    axis_ids = {marker.id for marker in outputs["skeleton"].markers if marker.ns == "axes"}
    assert axis_ids == get_segment_ids(outputs, "part")


def test_cluttered_real_frames_give_several_objects(node, data):
    paths = (data / "frames" / "uoc").glob("*.npz")
    results = [node.process_message(load_cloud_message(path)) for path in paths]
    assert min(len(get_segment_ids(outputs, "object")) for outputs in results) >= 2


def test_stream_publisher_encodes_only_subscribed_outputs(hammer_points):
    scene = Pipeline().process(hammer_points)
    completions = []
    with (
        open_subscriber({}, "lazy") as subscriber,
        patch("bhg3d_ros.core.parts.shape_model.complete_surface", wraps=complete_surface) as spy,
    ):
        publisher = StreamPublisher(subscriber.node)

        def publish_scene():
            publisher.publish_scene(create_header(), scene, "optical")
            return completions

        publish_scene()
        assert not spy.called
        subscriber.node.create_subscription(PointCloud2, "listener/completion", completions.append, 1)
        subscriber.wait_until(publish_scene, "a completion")
        assert spy.called
        assert completions[0].width > 0


def test_depth_image_is_processed_once_camera_info_arrives(tmp_path, hammer_points):
    depth_millimetres = np.nan_to_num(1000 * hammer_points[..., 2]).round().astype("u2")
    first_image = create_depth_message(depth_millimetres)
    second_image = create_depth_message(depth_millimetres)
    with start_node_fixture(tmp_path, "-p", "stale_after:=60.0") as node:
        node.camera = node.node.create_publisher(Image, "depth", 5)
        info_publisher = node.node.create_publisher(CameraInfo, "camera_info", 5)
        node.wait_until(
            lambda: node.camera.get_subscription_count() and info_publisher.get_subscription_count(),
            "the node to subscribe",
            STARTUP_TIMEOUT,
        )
        node.camera.publish(first_image)
        assert "/camera_info" in node.wait_for_report(state="no_camera_info")["text"]
        info_publisher.publish(create_camera_info(INTRINSICS, hammer_points.shape))
        node.wait_for_report(answered="1")
        outputs = node.process_message(second_image)
        second_image.encoding = "rgb8"
        node.camera.publish(second_image)
        assert "/depth: encoding is 'rgb8'" in node.wait_for_report(state="bad_cloud")["text"]
    assert outputs["segments"].header == second_image.header
    assert len(get_segment_ids(outputs, "object")) == 1
    assert_segments_lie_on_points(outputs, hammer_points)


def test_late_camera_is_matched_and_sigint_clears_displays_and_exits_with_0(tmp_path, hammer_points):
    with start_node_fixture(tmp_path) as node:
        assert "/points" in node.wait_for_report(state="no_publisher")["text"]
        for policy in (
            {"reliability": ReliabilityPolicy.BEST_EFFORT},
            {"durability": DurabilityPolicy.TRANSIENT_LOCAL},
        ):
            node.connect_camera(QoSProfile(depth=1, **policy))
            assert not clears_displays(node.process_message(create_cloud_message(hammer_points[::2, ::2])))
        node.wait_until(
            lambda: node.log_path.read_text().rstrip().endswith("reliable"), "a reliable subscription"
        )
        assert node.set_parameter("stale_after", 1000.0).successful
        node.process_message(create_cloud_message(hammer_points))
        node.camera.publish(create_cloud_message(hammer_points))
        node.process.send_signal(signal.SIGINT)
        node.wait_until(
            lambda: clears_displays([*node.subscriber.get_complete_frames().values()][-1]), "empty displays"
        )
        assert node.process.wait(30) == 0
        assert "Traceback" not in node.log_path.read_text()


def test_sigint_during_first_compile_stops_subprocesses_and_exits_with_0(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with start_node_fixture(tmp_path) as node:
        node.wait_for_report(state="starting")
        node.wait_until(
            lambda: "compiling kernels" in node.log_path.read_text(), "the compile to be announced"
        )
        compile_processes = psutil.Process(node.process.pid).children()
    assert node.process.returncode == 0
    assert len(compile_processes) == 2
    assert not any(process.is_running() for process in compile_processes)


@pytest.mark.parametrize(
    ("name", "assignment", "expected_text"),
    [
        ("decomposition_node", "crop.max_rang:=1.0", "crop.max_range"),
        ("decomposition_node", "model.level:=999", "model.level must be"),
        ("source_node", "objects:=[teapot]", "teapot"),
        ("source_node", "workcell:=drawer", "table, tote, shelf"),
        ("source_node", "source:=gone.bag", "gone.bag"),
    ],
)
def test_invalid_parameter_exits_with_status_1_and_no_traceback(tmp_path, name, assignment, expected_text):
    log_path = tmp_path / "log"
    with log_path.open("w") as log, start_node_process(name, "-p", assignment, log=log) as process:
        assert process.wait(60) == 1
    text = log_path.read_text()
    assert expected_text in text
    assert "Traceback" not in text


def test_demo_receives_and_draws_simulated_objects(tmp_path):
    outputs = receive_frame_messages(seed=0)
    assert (outputs["points"].height, outputs["points"].point_step) == (1, 16)
    assert len(get_segment_ids(outputs, "object")) == 4
    save_message_figure(tmp_path / "demo.png", outputs)
    assert (np.ptp(imread(tmp_path / "demo.png")[..., :3], axis=2) > 0.2).mean() > 0.02

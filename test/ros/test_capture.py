"""The interfaces that a planner uses, over DDS: every topic, `~/capture`, on_demand and the clicked point."""

import signal
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from conftest import ROOT
from geometry_msgs.msg import Point, PointStamped
from node_fixture import create_cloud_message, repeat_periodically, start_node_fixture
from rclpy.qos import DurabilityPolicy, QoSProfile
from simulated_frames import create_objects, render_frame
from std_srvs.srv import Trigger

from bhg3d_ros.messages.codecs.point_cloud import read_points, read_records
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.messages.tables import read_parts
from bhg3d_ros.ros.common.rclpy_factory import get_message_class
from bhg3d_ros.ros.common.result_subscriber import get_header
from bhg3d_ros.ros.decomposition.node_status import format_stamp
from bhg3d_ros.sources.simulated import SimulatedSource

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
OUTPUT_NAMES = frozenset(output.name for output in OUTPUT_TOPICS)


def simulate_points(*object_kinds):
    return next(iter(SimulatedSource(object_kinds))).points[::2, ::2]


@pytest.fixture(scope="module")
def points():
    return simulate_points("mug", "hammer")


def start_capture_node(log_directory, *ros_arguments):
    """Yield a connected NodeFixture with a `capture_client`."""
    with start_node_fixture(log_directory, "-p", "capture_timeout:=60.0", *ros_arguments) as node:
        node.connect_camera()
        node.capture_client = node.node.create_client(Trigger, "bhg3d/capture")
        node.wait_until(node.capture_client.service_is_ready, "the service")
        yield node


@pytest.fixture(scope="module")
def streaming_node(compiled, tmp_path_factory):
    yield from start_capture_node(tmp_path_factory.mktemp("streaming"))


@pytest.fixture(scope="module")
def on_demand_node(compiled, tmp_path_factory):
    yield from start_capture_node(tmp_path_factory.mktemp("on_demand"), "-p", "on_demand:=true")


def get_current_stamp(node):
    return node.node.get_clock().now().to_msg()


def request_capture(node, message, stamp=None):
    """Return the response to `~/capture`, while `message` is published with `stamp` or the current time."""

    def publish_message():
        message.header.stamp = stamp or get_current_stamp(node)
        node.camera.publish(message)

    with repeat_periodically(node.node, 0.1, publish_message):
        return node.wait_until(node.capture_client.call_async(Trigger.Request()).result, "a response", 90)


def assert_capture_fails(expected_reason, node, message, stamp=None):
    """Assert that every capture fails, and that one whose frame arrives in time gives `expected_reason`."""

    def has_expected_reason():
        response = request_capture(node, message, stamp)
        assert not response.success
        return expected_reason in response.message

    assert node.set_parameter("capture_timeout", 0.5).successful
    node.wait_until(has_expected_reason, expected_reason)
    assert node.set_parameter("capture_timeout", 60.0).successful


def receive_latched_messages(node, expected_names=OUTPUT_NAMES):
    """Return what a new subscriber receives, by output name, once it has all of `expected_names`."""
    messages = {}
    subscriptions = [
        node.node.create_subscription(
            get_message_class(output.type_name),
            f"bhg3d/{output.name}",
            lambda message, name=output.name: messages.update({name: message}),
            LATCHED_QOS,
        )
        for output in OUTPUT_TOPICS
    ]
    node.wait_until(lambda: messages.keys() >= expected_names, "every topic")
    for subscription in subscriptions:
        node.node.destroy_subscription(subscription)
    return messages


def get_distinct_headers(messages):
    """Return the set of (formatted stamp, frame_id) pairs in `messages`."""
    return {(format_stamp(header.stamp), header.frame_id) for header in map(get_header, messages.values())}


def test_on_demand_node_processes_one_frame_per_capture_and_latches_result(on_demand_node, points):
    node = on_demand_node
    message = create_cloud_message(points, ordered=True)
    with repeat_periodically(node.node, 0.1, lambda: node.camera.publish(message)):
        node.wait_for_report(state="idle", answered="0")
    response = request_capture(node, message)
    node.wait_for_report(state="no_data", answered="1", last_stamp=response.message)
    outputs = receive_latched_messages(node)
    assert response.success
    assert get_distinct_headers(outputs) == {(response.message, "optical")}
    assert outputs["segments"].width > 0


def test_capture_publishes_consistent_scene_on_all_topics(on_demand_node, points):
    assert request_capture(on_demand_node, create_cloud_message(points, ordered=True)).success
    outputs = receive_latched_messages(on_demand_node)
    segments = read_records(outputs["segments"])
    parts = read_parts(outputs["parts"], outputs["axes"])
    assert {(part.object, part.id) for part in parts} == set(segments[["object", "part"]].tolist())
    assert (read_records(outputs["parts"])["parent"] == -1).sum() == 2
    assert outputs["shape"].width == len(segments) + outputs["completion"].width
    assert read_records(outputs["shape"])["observed"].sum() == len(segments)
    for field in ("object", "part"):
        image = outputs[f"{field}_image"]
        assert (image.height, image.width) == points.shape[:2]
        assert set(np.frombuffer(image.data, "<u2").tolist()) == {0, *segments[field].tolist()}
    assert outputs["obstacles"].width > 100
    assert outputs["support"].pose.position.z > 0.2
    assert outputs["viewpoint"].pose.position == Point()


def test_capture_drops_latched_outputs_that_new_scene_lacks(on_demand_node, points):
    node = on_demand_node
    absent_names = {"support", "object_image", "part_image"}

    def get_publisher_ids():
        topics = [node.node.resolve_topic_name(f"bhg3d/{name}") for name in absent_names]
        endpoints = [
            endpoint for topic in topics for endpoint in node.node.get_publishers_info_by_topic(topic)
        ]
        return {bytes(endpoint.endpoint_gid) for endpoint in endpoints}

    def are_publishers_replaced():
        publisher_ids = get_publisher_ids()
        return len(publisher_ids) == len(absent_names) and publisher_ids.isdisjoint(old_publisher_ids)

    assert request_capture(node, create_cloud_message(points, ordered=True)).success
    assert receive_latched_messages(node).keys() >= absent_names
    old_publisher_ids = get_publisher_ids()

    points_without_support, _ = render_frame(create_objects("mug"), furniture=[])
    response = request_capture(node, create_cloud_message(points_without_support))
    node.wait_until(are_publishers_replaced, "new publishers")
    outputs = receive_latched_messages(node, OUTPUT_NAMES - absent_names)
    assert get_distinct_headers(outputs) == {(response.message, "optical")}
    assert outputs["segments"].width > 0

    response = request_capture(node, create_cloud_message(points, ordered=True))
    assert get_distinct_headers(receive_latched_messages(node)) == {(response.message, "optical")}


def test_time_reset_between_captures_resets_object_ids(on_demand_node, points):
    node = on_demand_node
    box_points = simulate_points("box")

    def capture_object_ids(cloud_points):
        assert request_capture(node, create_cloud_message(cloud_points, ordered=True)).success
        return set(read_records(receive_latched_messages(node)["segments"])["object"].tolist())

    assert capture_object_ids(points)
    assert capture_object_ids(box_points) != {1}
    received_count = int(node.wait_for_report()["received"])
    node.camera.publish(create_cloud_message(box_points))  # Its stamp is decades before the captures'.
    node.wait_until(lambda: int(node.wait_for_report()["received"]) > received_count, "the early cloud")
    assert capture_object_ids(box_points) == {1}


def test_concurrent_captures_wait_for_new_frame_without_blocking_node(streaming_node, points):
    node = streaming_node
    old_message = create_cloud_message(points)
    first_future = node.capture_client.call_async(Trigger.Request())
    node.process_message(old_message)
    assert node.set_parameter("model.level", 0).successful
    assert not first_future.done()
    request_stamp = format_stamp(get_current_stamp(node))
    response = request_capture(node, create_cloud_message(points))
    assert response.success
    assert response.message > request_stamp
    assert node.wait_until(first_future.result, "the first response").success

    def is_result_published():
        results = node.subscriber.get_complete_frames().values()
        return {(response.message, "optical")} in map(get_distinct_headers, results)

    node.wait_until(is_result_published, "the captured result")


def test_capture_timeout_reports_its_cause(on_demand_node, points):
    node = on_demand_node
    message = create_cloud_message(points)
    assert_capture_fails("too early", node, message, get_current_stamp(node))
    assert node.set_parameter("capture_margin", 60.0).successful
    assert_capture_fails("too early", node, message)
    assert node.set_parameter("capture_margin", 0.0).successful
    message.width += 1
    assert_capture_fails("malformed", node, message)
    node.wait_for_report(state="no_data")
    assert node.set_parameter("capture_timeout", 0.1).successful
    assert "no cloud came" in node.call_service(Trigger, "capture").message
    assert node.set_parameter("capture_timeout", 60.0).successful


def test_missing_transform_gives_diagnostic_and_no_result(streaming_node, points):
    node = streaming_node
    message = create_cloud_message(points)
    assert node.set_parameter("target_frame", "base").successful
    assert_capture_fails("'optical' to 'base'", node, message)
    text = node.wait_for_report(state="no_transform")["text"]
    assert "'optical' to 'base'" in text
    assert find_spec("tf2_ros") or "tf2_ros" in text
    for outputs in node.subscriber.frames.values():
        assert all(frame_id != "base" for _, frame_id in get_distinct_headers(outputs))
    assert node.set_parameter("target_frame", "").successful
    assert request_capture(node, message).success


def test_clicked_point_selects_one_object(streaming_node, points):
    node = streaming_node
    click_publisher = node.node.create_publisher(PointStamped, "/clicked_point", 5)
    all_segments = node.process_message(create_cloud_message(points))["segments"]
    clicked_point = read_points(all_segments).reshape(-1, 3)[-1]
    assert node.set_parameter("objects.select", "clicked").successful
    assert node.process_message(create_cloud_message(points))["segments"].width == 0

    def click_object():
        for x, y, z in ([np.nan] * 3, clicked_point.tolist()):
            click_publisher.publish(PointStamped(header=all_segments.header, point=Point(x=x, y=y, z=z)))
        segments = node.process_message(create_cloud_message(points))["segments"]
        return segments if segments.width else None

    selected_segments = node.wait_until(click_object, "the clicked object")
    assert node.set_parameter("objects.select", "all").successful
    assert len(set(read_records(selected_segments)["object"].tolist())) == 1
    assert np.linalg.norm(read_points(selected_segments) - clicked_point, axis=-1).min() < 0.005


def test_documented_subscriber_prints_parts(streaming_node, points, tmp_path):
    pytest.importorskip("sensor_msgs_py", reason="needs sensor_msgs_py, which no wheel provides")
    node = streaming_node
    code = (ROOT / "docs" / "ros.md").read_text().split("```python\n")[1].split("```")[0]
    command = [sys.executable, "-uc", code, "--ros-args", "-r", f"__ns:={node.node.get_namespace()}"]
    output_path = tmp_path / "stdout"

    def has_printed_part():
        node.process_message(create_cloud_message(points))
        return "mm" in output_path.read_text()

    with output_path.open("w") as output_file, subprocess.Popen(command, stdout=output_file) as process:
        try:
            node.wait_until(has_printed_part, "a printed part")
        finally:
            process.send_signal(signal.SIGINT)
    assert output_path.read_text().startswith("object ")
    assert " in optical" in output_path.read_text()


@pytest.mark.parametrize(
    ("name", "value", "expected_reason"),
    [
        ("masks", "finger 0 0 0", "lowest x y z"),
        ("on_demand", True, "read-only"),
        ("moveit", True, "target_frame is empty"),
    ],
)
def test_invalid_parameter_change_is_rejected_with_reason(streaming_node, name, value, expected_reason):
    result = streaming_node.set_parameter(name, value)
    assert not result.successful
    assert expected_reason in result.reason

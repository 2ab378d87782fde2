"""Faults that occur on a robot, injected into one node process that must recover from all of them."""

from itertools import cycle

import numpy as np
import pytest
from node_fixture import (
    clears_displays,
    create_camera_info,
    create_cloud_message,
    create_depth_message,
    repeat_periodically,
)
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from simulated_frames import create_objects, render_frame
from std_srvs.srv import Trigger

from benchmarks.harness.fault_injection import (
    FAILING_NODE,
    break_pipeline,
    override_camera,
    override_parameter,
    override_publisher,
    rewind_stamps,
    stall_subscriber,
    use_simulated_time,
)
from benchmarks.harness.streaming_fixture import (
    BEST_EFFORT,
    RELIABLE,
    create_cloud_cycle,
    start_streaming_fixture,
)
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.messages.codecs.point_cloud import read_records
from bhg3d_ros.ros.common.result_subscriber import RESULT_TOPICS, get_header
from bhg3d_ros.sources.camera import INTRINSICS

TOPICS = {**RESULT_TOPICS, "bhg3d/parts": "sensor_msgs/PointCloud2"}


def create_static_clouds(*object_kinds, size=(424, 240)):
    """Return an endless repetition of one cloud of `object_kinds`. `size` is (width, height)."""
    return create_cloud_cycle(object_kinds, size, rendered=1)


@pytest.fixture(scope="module")
def shared_node(compiled):
    with start_streaming_fixture(
        create_static_clouds("hammer"), 5.0, TOPICS, FAILING_NODE, "/faults"
    ) as node:
        assert node.set_parameter("stale_after", 1.0).successful
        assert node.set_parameter("capture_timeout", 60.0).successful
        node.camera.replace_publisher(RELIABLE)
        yield node
    assert node.process.returncode == 0


@pytest.fixture
def node(shared_node):
    """The node, which must publish results both before and after each fault."""
    assert_publishes_results(shared_node)
    yield shared_node
    assert_publishes_results(shared_node)


def get_last_message(node, name):
    return node.received_messages[name][-1]


def get_object_ids(node):
    """Return the object ids in the last result of a cloud, ignoring messages that clear the displays."""
    results = [
        message
        for message in node.received_messages["segments"]
        if stamp_to_nanoseconds(message.header.stamp) in node.camera.sent_clouds
    ]
    return set(read_records(results[-1])["object"].tolist())


def assert_publishes_results(node):
    node.wait_for_result()
    assert len(get_object_ids(node)) == 1
    assert get_last_message(node, "parts").width
    node.wait_for_report("1 object(s)", state="ok")


def assert_displays_are_cleared(node):
    """Assert that the displays are empty, with no `parts` message, which would imply an empty scene."""
    node.wait_until(
        lambda: clears_displays({name: get_last_message(node, name) for name in node.received_messages}),
        "empty displays",
    )
    clear_stamp = get_last_message(node, "segments").header.stamp
    assert stamp_to_nanoseconds(clear_stamp) not in node.camera.sent_clouds
    assert all(message.header.stamp != clear_stamp for message in node.received_messages["parts"])


def advance_object_id(node):
    """Replace the hammer with a mug until its track is deleted, so that it returns with an id above 1."""
    with (
        override_parameter(node, "tracking.max_missed", 0, 15),
        override_camera(node, clouds=create_static_clouds("mug")),
    ):
        node.wait_for_result()
    node.wait_for_result()
    assert get_object_ids(node) != {1}


def test_paused_camera_clears_displays_and_keeps_ids(node):
    expected_ids = get_object_ids(node)
    with override_camera(node, paused=True):
        node.wait_for_report("/faults/points has a publisher, but no cloud came", state="no_data")
        assert_displays_are_cleared(node)
    node.wait_for_result()
    assert get_object_ids(node) == expected_ids


def test_missing_publisher_report_lists_camera_topics(node):
    with override_publisher(node, None):
        node.wait_for_report("no topic has clouds", state="no_publisher")
        assert_displays_are_cleared(node)
        topics = [(PointCloud2, "eye/cloud"), (Image, "eye/depth"), (Image, "eye/colour")]
        publishers = [node.node.create_publisher(message_class, topic, 1) for message_class, topic in topics]
        expected_text = (
            "clouds are published on /faults/eye/cloud; depth images are published on /faults/eye/depth"
        )
        assert node.wait_for_report(expected_text, state="no_publisher")["text"].endswith(expected_text)
        for publisher in publishers:
            node.node.destroy_publisher(publisher)


def test_topic_type_mismatch_is_reported(node):
    with override_publisher(node, None):
        publisher = node.node.create_publisher(PointCloud2, "depth", 1)
        node.wait_for_report("/faults/depth carries sensor_msgs/msg/PointCloud2, not sensor_msgs/msg/Image")
        node.node.destroy_publisher(publisher)


def test_resolution_or_layout_change_keeps_ids(node):
    expected_ids = get_object_ids(node)
    large_clouds = create_static_clouds("hammer", size=(1280, 720))
    unordered_clouds = create_cloud_cycle(["hammer"], ordered=False, rendered=1)
    for clouds in (large_clouds, unordered_clouds):
        with override_camera(node, clouds=clouds):
            assert_publishes_results(node)
            assert get_object_ids(node) == expected_ids


def test_frame_id_change_clears_old_frame_and_resets_ids(node):
    advance_object_id(node)
    with override_camera(node, frame_id="other"):
        node.wait_for_result()
        assert get_object_ids(node) == {1}
        assert get_last_message(node, "parts").header.frame_id == "other"
        last_messages_in_old_frame = {
            name: [message for message in messages if get_header(message).frame_id == "optical"][-1]
            for name, messages in node.received_messages.items()
        }
        assert clears_displays(last_messages_in_old_frame)


def test_qos_change_is_matched_and_incompatible_reliability_is_reported(node):
    with override_publisher(node, BEST_EFFORT):
        assert_publishes_results(node)
        with override_parameter(node, "reliability", "reliable", "auto"):
            expected_text = "the publisher is best-effort, but reliability is set to reliable"
            node.wait_for_report(expected_text, state="no_data")
            assert_displays_are_cleared(node)
        assert_publishes_results(node)


def test_time_reset_resets_ids(node):
    advance_object_id(node)
    with rewind_stamps(node):
        node.wait_for_result()
        assert get_object_ids(node) == {1}


def test_pending_capture_succeeds_after_simulated_clock_pauses_and_loops(node):
    with use_simulated_time(node):
        advance_object_id(node)
        client = node.node.create_client(Trigger, "bhg3d/capture")
        node.wait_until(
            lambda: node.call_service(Trigger, "capture").success and client.service_is_ready(), "the clock"
        )
        with override_camera(node, paused=True):
            future = client.call_async(Trigger.Request())
            node.wait_for_report(state="no_data")
            assert_displays_are_cleared(node)
            with rewind_stamps(node):
                stamp_before_loop = stamp_to_nanoseconds(get_last_message(node, "parts").header.stamp)
        response = node.wait_until(future.result, "the capture", 90)
        assert response.success
        assert float(response.message) < stamp_before_loop / 1e9
        node.wait_for_result()
        assert get_object_ids(node) == {1}


@pytest.mark.parametrize(
    ("name", "value", "default"),
    [("model.threads", 1, 2), ("model.parts", "round", "general"), ("reliability", "best_effort", "auto")],
)
def test_parameter_change_keeps_ids(node, name, value, default):
    expected_ids = get_object_ids(node)
    with override_parameter(node, name, value, default):
        node.wait_for_result()
        assert get_object_ids(node) == expected_ids


def test_missing_transform_clears_displays(node):
    with override_parameter(node, "target_frame", "nowhere", ""):
        node.wait_for_report("no transform from 'optical' to 'nowhere'", state="no_transform")
        assert_displays_are_cleared(node)


def test_stalled_subscriber_does_not_block_other_subscribers(node):
    with stall_subscriber(node):
        for _ in range(15):  # Three times the depth of its queues.
            node.wait_for_result()
        assert_publishes_results(node)


def test_pipeline_exception_clears_displays_and_resets_state(node):
    with break_pipeline(node):
        node.wait_for_report("RuntimeError('broken on purpose')", state="failed")
        assert_displays_are_cleared(node)


def test_dropped_frames_are_reported_only_while_they_occur(node):
    with override_camera(node, rate=300.0), override_parameter(node, "tracking.enabled", False, True):
        assert int(node.wait_for_report("dropping frames", state="ok")["dropped"]) > 0
    with override_camera(node, rate=1.0):
        node.wait_until(
            lambda: "dropping" not in node.wait_for_report(state="ok")["text"], "the drops to end"
        )


def test_depth_images_of_new_camera_wait_for_its_camera_info(node):
    depth = render_frame(create_objects("mug"))[0][..., 2]
    image = create_depth_message(np.nan_to_num(depth))
    camera_info = create_camera_info(INTRINSICS, depth.shape)
    image_publisher = node.node.create_publisher(Image, "depth", 1)
    info_publisher = node.node.create_publisher(CameraInfo, "camera_info", 1)
    active_streams = {image_publisher: image, info_publisher: camera_info}

    def publish_messages():
        for publisher, message in active_streams.items():
            publisher.publish(message)

    def set_frame_id(frame_id):
        image.header.frame_id = frame_id
        camera_info.header.frame_id = frame_id

    def get_result_frame_id():
        return get_last_message(node, "parts").header.frame_id

    with override_publisher(node, None):
        with repeat_periodically(node.node, 0.2, publish_messages):
            set_frame_id("first")
            node.wait_until(lambda: get_result_frame_id() == "first", "the first camera")

            del active_streams[info_publisher]
            node.wait_for_report()
            set_frame_id("second")
            node.wait_for_report(state="no_camera_info")

            # A CameraInfo must not release an image that is older than `stale_after`.
            del active_streams[image_publisher]
            received_count = node.wait_for_report(state="no_data")["received"]
            active_streams[info_publisher] = camera_info
            for _ in range(2):
                assert node.wait_for_report()["received"] == received_count
            assert get_result_frame_id() != "second"

            active_streams[image_publisher] = image
            node.wait_until(lambda: get_result_frame_id() == "second", "the second camera")
        for publisher in active_streams:
            node.node.destroy_publisher(publisher)


def test_report_distinguishes_missing_support_from_missing_object(node):
    points_without_support, _ = render_frame(create_objects("mug"), furniture=[])
    cases = [
        (create_static_clouds(), "no_object", "no object on the table"),
        (cycle([create_cloud_message(points_without_support)]), "ok", "and no table"),
        (cycle([create_cloud_message(np.zeros((4, 4, 3)))]), "no_object", "no object and no table"),
    ]
    for clouds, expected_state, expected_text in cases:
        with override_camera(node, clouds=clouds):
            node.wait_for_result()
            node.wait_for_report(expected_text, state=expected_state)
            is_object_expected = expected_state == "ok"
            assert bool(get_last_message(node, "parts").width) == is_object_expected
            assert bool(get_object_ids(node)) == is_object_expected

"""Playback of a recording's transforms and clock, by source_node and by `ros2 bag play`."""

import re
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import islice

import numpy as np
import pytest
from bag_writers import FRAME_PERIOD, START_STAMP
from robot_bag import IDENTITY_ROTATION, write_robot_bag

from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class
from bhg3d_ros.ros.common.result_subscriber import open_subscriber
from bhg3d_ros.ros.common.tf_lookup import STATIC_QOS
from bhg3d_ros.ros.node_process import start_node_process
from bhg3d_ros.ros.playback.event_scheduling import TRANSFORM_LEAD_NANOSECONDS, LastFrameHold, schedule_events
from bhg3d_ros.ros.playback.topic_plan import RecordingDescription, build_play_command, get_private_topics
from bhg3d_ros.sources.bags.transform_sample import TransformSample

SECOND = 10**9
DEPTH_RECORDING = RecordingDescription(
    "/a bag", "/d/image", "/d/camera_info", ["/robot/tf", "/tf_static"], "optical", 0.5, False, [], ""
)
requires_tf2 = pytest.mark.skipif(not find_spec("tf2_msgs"), reason="needs tf2_msgs, which no wheel provides")


def create_frame(seconds):
    return Frame(np.ones((1, 3)), seconds, nanoseconds=round(seconds * SECOND))


def create_transform(seconds, child_frame="tool"):
    """Return a transform whose x equals its stamp in seconds."""
    stamp = round(seconds * SECOND)
    return TransformSample("base", child_frame, stamp, (seconds, 0.0, 0.0), IDENTITY_ROTATION, False)


def test_schedule_events_publishes_both_neighbouring_transforms_with_a_frame():
    events = [create_transform(9.9), create_frame(10), create_transform(10.1), create_frame(10.2)]
    first_step, frame_step, *_ = schedule_events(events, 1.0)
    assert first_step.frame is None
    assert first_step.nanoseconds < frame_step.nanoseconds == 10 * SECOND
    assert frame_step.transforms == [events[0], events[2]]


def test_schedule_events_paces_clock_and_transforms_between_sparse_frames():
    transforms = [create_transform(seconds) for seconds in range(11, 40)]
    steps = list(schedule_events([create_frame(10), *transforms, create_frame(40)], 1.0))
    assert [sample for step in steps for sample in step.transforms] == transforms
    leads = [sample.nanoseconds - step.nanoseconds for step in steps for sample in step.transforms]
    assert 0 < min(leads) <= max(leads) <= TRANSFORM_LEAD_NANOSECONDS
    assert 0 < np.diff([step.stamp for step in steps]).max() < 0.11


def test_last_frame_hold_repeats_only_poses_known_at_last_stamp():
    events = [create_transform(9.0, "lost"), create_transform(9.9), create_frame(10), create_transform(10.4)]
    hold = LastFrameHold()
    for step in schedule_events(events, 1.0):
        hold.record_step(step)
    steps = list(islice(hold.repeat_frame(), 2))
    assert 10.4 < steps[0].stamp < steps[1].stamp
    for step in steps:
        (sample,) = step.transforms
        assert sample.nanoseconds == step.frame.nanoseconds == step.nanoseconds
        assert sample.translation == pytest.approx((10.0, 0.0, 0.0))


def test_play_command_lists_only_camera_and_tf_topics():
    command = build_play_command(DEPTH_RECORDING, {})
    topics = command[command.index("--topics") + 1 :]
    assert topics == ["/d/image", "/d/camera_info", "/robot/tf", "/tf_static"]
    assert int(command[command.index("--read-ahead-queue-size") + 1]) <= 50
    assert command[command.index("--remap") + 1] == "/robot/tf:=/tf"
    assert "/robot/tf:=/private" in build_play_command(DEPTH_RECORDING, {"/tf": "/private"})


def test_play_command_rejects_a_topic_that_would_be_an_option():
    with pytest.raises(ValueError, match="must not start with '-'"):
        build_play_command(DEPTH_RECORDING._replace(topic="--regex=.*"), {})


@pytest.mark.parametrize(
    ("live_topics", "use_bag_play", "expected_topics"),
    [
        ([], True, []),
        (["/clock"], False, ["/clock"]),
        (["/tf"], False, ["/tf", "/tf_static"]),
        (["/tf_static"], False, []),
        (["/tf_static"], True, ["/tf", "/tf_static", "/d/image", "/d/camera_info"]),
        (["/d/image"], True, ["/d/image", "/d/camera_info"]),
    ],
)
def test_private_topics_avoid_live_publishers(live_topics, use_bag_play, expected_topics):
    private_topics = get_private_topics(DEPTH_RECORDING._replace(live_topics=live_topics), "/a", use_bag_play)
    assert private_topics == {topic: f"/a/recording{topic}" for topic in expected_topics}


def collect_messages(subscriber, type_name, topic, qos=100):
    """Return a list to which the messages on `topic` are appended while `subscriber` spins."""
    messages = []
    subscriber.node.create_subscription(get_message_class(type_name), topic, messages.append, qos)
    return messages


def get_child_frames(message):
    return {transform.child_frame_id for transform in message.transforms}


@contextmanager
def play_robot_bag(subscriber, directory):
    """Yield the path of source_node's log, once the node holds the last frame."""
    clouds = collect_messages(subscriber, "sensor_msgs/PointCloud2", "points")
    bag = write_robot_bag(directory / "bag")
    log_path = directory / "log"
    with (
        log_path.open("w") as log,
        start_node_process("source_node", "-p", f"source:={bag}", "-p", "hold:=true", log=log),
    ):
        subscriber.wait_until(lambda: len(clouds) > 4, "the repeated frame")
        yield log_path


def test_source_node_publishes_clock_and_names_missing_tf2_msgs(tmp_path):
    with open_subscriber({}) as subscriber:
        clocks = collect_messages(subscriber, "rosgraph_msgs/Clock", "/clock")
        with play_robot_bag(subscriber, tmp_path) as log_path:
            stamps = [stamp_to_nanoseconds(message.clock) for message in clocks]
    assert stamps == sorted(stamps)
    assert stamps[0] <= START_STAMP + 2 * FRAME_PERIOD < stamps[-1]
    assert ("without the package tf2_msgs" in log_path.read_text()) == (not find_spec("tf2_msgs"))


@requires_tf2
def test_late_subscriber_receives_every_static_transform(tmp_path):
    with open_subscriber({}) as subscriber, play_robot_bag(subscriber, tmp_path):
        static_messages = collect_messages(subscriber, "tf2_msgs/TFMessage", "/tf_static", STATIC_QOS)
        dynamic_messages = collect_messages(subscriber, "tf2_msgs/TFMessage", "/tf")
        subscriber.wait_until(lambda: static_messages and dynamic_messages, "the transforms")
    assert get_child_frames(static_messages[0]) == {"mount", "optical"}
    assert get_child_frames(dynamic_messages[0]) == {"tool"}


@pytest.mark.parametrize(
    ("type_name", "topic"),
    [("rosgraph_msgs/Clock", "/clock"), pytest.param("tf2_msgs/TFMessage", "/tf", marks=requires_tf2)],
)
def test_source_node_does_not_compete_with_a_live_publisher(tmp_path, type_name, topic):
    with open_subscriber({}) as subscriber:
        subscriber.node.create_publisher(get_message_class(type_name), topic, 1)
        messages = collect_messages(subscriber, type_name, topic)
        with play_robot_bag(subscriber, tmp_path) as log_path:
            assert not messages
    # DDS can discover a publisher before the name of its node.
    pattern = f"{topic} is not published, because (/listener|\\S+_NODE_NAME_UNKNOWN_)"
    assert re.search(pattern, log_path.read_text())


@requires_tf2
def test_source_node_does_not_overwrite_a_live_calibration(tmp_path):
    with open_subscriber({}) as subscriber:
        publisher = subscriber.node.create_publisher(
            get_message_class("tf2_msgs/TFMessage"), "/tf_static", STATIC_QOS
        )
        calibration = build_message("geometry_msgs/TransformStamped", child_frame_id="mount")
        publisher.publish(build_message("tf2_msgs/TFMessage", transforms=[calibration]))
        messages = collect_messages(subscriber, "tf2_msgs/TFMessage", "/tf_static", STATIC_QOS)
        with play_robot_bag(subscriber, tmp_path):
            assert [get_child_frames(message) for message in messages] == [{"mount"}, {"optical"}]

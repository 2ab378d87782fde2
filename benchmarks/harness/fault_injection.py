"""Faults for a `StreamingFixture`. Each lasts for its `with` block, and ends without restarting the node."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rclpy.qos import QoSProfile
from std_msgs.msg import Header

from benchmarks.harness.streaming_fixture import RELIABLE, REPOSITORY_ROOT, StreamingFixture
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.ros.node_process import start_node_process

FAILING_NODE = "benchmarks.harness.failing_node"
_VIEWER_NODE = "benchmarks.harness.viewer_node"
# In seconds.
_REWIND_DURATION = 3600
_VIEWER_START_TIMEOUT = 60.0
_VIEWER_RESUME_TIMEOUT = 10.0


@contextmanager
def override_camera(fixture: StreamingFixture, **attributes: Any) -> Iterator[None]:
    """Set `attributes` of the `StreamingCamera`, and restore them afterwards."""
    original_attributes = {name: getattr(fixture.camera, name) for name in attributes}
    vars(fixture.camera).update(attributes)
    try:
        yield
    finally:
        vars(fixture.camera).update(original_attributes)


@contextmanager
def override_publisher(fixture: StreamingFixture, qos: QoSProfile | None) -> Iterator[None]:
    """Give the camera a publisher with `qos`, or none, and a reliable one afterwards."""
    fixture.camera.replace_publisher(qos)
    try:
        yield
    finally:
        fixture.camera.replace_publisher(RELIABLE)


@contextmanager
def override_parameter(
    fixture: StreamingFixture, name: str, value: Any, restored_value: Any
) -> Iterator[None]:
    """Set the node's parameter `name` to `value`, and to `restored_value` afterwards."""
    _set_parameter_or_raise(fixture, name, value)
    try:
        yield
    finally:
        _set_parameter_or_raise(fixture, name, restored_value)


def _set_parameter_or_raise(fixture: StreamingFixture, name: str, value: Any) -> None:
    result = fixture.set_parameter(name, value)
    if not result.successful:
        raise ValueError(f"the node rejected {name}={value!r}: {result.reason}")


@contextmanager
def rewind_stamps(fixture: StreamingFixture) -> Iterator[None]:
    """Make the stamps jump back, as when a bag loops. They continue from there after the block."""
    fixture.camera.stamp_lag += _REWIND_DURATION
    yield


@contextmanager
def use_simulated_time(fixture: StreamingFixture) -> Iterator[None]:
    """Publish the camera's stamps on /clock, and make the node use that clock."""
    with (
        override_camera(fixture, publishes_clock=True),
        override_parameter(fixture, "use_sim_time", True, False),
    ):
        yield


@contextmanager
def break_pipeline(fixture: StreamingFixture) -> Iterator[None]:
    """Make the node's pipeline raise on every frame. `fixture` must run FAILING_NODE."""
    fixture.process.send_signal(signal.SIGUSR1)
    try:
        yield
    finally:
        fixture.process.send_signal(signal.SIGUSR2)


@contextmanager
def stall_subscriber(fixture: StreamingFixture) -> Iterator[None]:
    """Start a reliable subscriber in a subprocess, suspend it for the block, and then resume and end it.

    Whatever the node does, Fast DDS sometimes delivers nothing more to a resumed process.
    `fixture.lost_subscriber_count` counts those cases.
    """
    headers: list[Header] = []
    subscription = fixture.node.create_subscription(Header, "viewer/received", headers.append, 5)
    namespace_rule = f"__ns:={fixture.node.get_namespace()}"
    with start_node_process(_VIEWER_NODE, "-r", namespace_rule, cwd=REPOSITORY_ROOT) as viewer_process:
        _wait_for_viewer(fixture, headers, _VIEWER_START_TIMEOUT)
        viewer_process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            viewer_process.send_signal(signal.SIGCONT)
        try:
            _wait_for_viewer(fixture, headers, _VIEWER_RESUME_TIMEOUT)
        except TimeoutError:
            fixture.lost_subscriber_count += 1
        viewer_process.send_signal(signal.SIGINT)
        fixture.wait_until(lambda: viewer_process.poll() is not None, "the viewer to exit")
    fixture.node.destroy_subscription(subscription)


def _wait_for_viewer(fixture: StreamingFixture, headers: list[Header], timeout: float) -> None:
    """Wait until the last of `headers`, which the viewer republishes, is of a cloud sent after this call."""
    start_time = time.monotonic()

    def has_new_header() -> bool:
        if not headers:
            return False
        sent_cloud = fixture.camera.sent_clouds.get(stamp_to_nanoseconds(headers[-1].stamp))
        return sent_cloud is not None and sent_cloud.send_time > start_time

    fixture.wait_until(has_new_header, "the viewer to receive a result", timeout)

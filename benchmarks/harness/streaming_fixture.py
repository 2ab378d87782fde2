"""A camera that streams to the node over DDS on loopback, and a subscriber that times the results."""

import math
import os
import subprocess
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

import numpy as np
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header

from benchmarks.harness.node_client import NodeClient
from bhg3d_ros.messages.codecs.depth_image import encode_camera_info, encode_depth_image
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.messages.codecs.realsense_cloud import encode_realsense_cloud
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class
from bhg3d_ros.ros.common.result_subscriber import (
    RESULT_TOPICS,
    ResultSubscriber,
    get_header,
    open_subscriber,
)
from bhg3d_ros.ros.environment import isolate_ros_domain
from bhg3d_ros.ros.node_process import start_node_process
from bhg3d_ros.sources.camera import INTRINSICS
from bhg3d_ros.sources.simulated import SimulatedSource
from evaluation.frame_sequences import resize_cloud

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
RELIABLE = QoSProfile(depth=2)
BEST_EFFORT = QoSProfile(depth=2, reliability=ReliabilityPolicy.BEST_EFFORT)
RENDERED_COUNT = 30  # distinct frames of a cycle
_START_TIMEOUT = 600.0  # seconds; the node's first start compiles its kernels
_MAX_SCHEDULE_LAG = 0.1  # seconds of missed frames that the camera catches up on


def restart_isolated(module_name: str) -> None:
    """Replace this process, once, by `module_name` in an isolated ROS domain.

    The restart is needed because glibc reads the allocator's settings only when a process starts.
    """
    if os.environ.get("BHG3D_ISOLATED") != str(os.getpid()):
        isolate_ros_domain()
        os.environ["BHG3D_ISOLATED"] = str(os.getpid())
        os.execv(sys.executable, [sys.executable, "-m", module_name, *sys.argv[1:]])


def create_cloud_cycle(
    objects: Sequence[str] = ("mug", "hammer", "bottle"),
    size: Sequence[int] = (848, 480),
    ordered: bool = True,
    rendered: int = RENDERED_COUNT,
    workcell: str = "table",
    is_depth: bool = False,
) -> Iterator[PointCloud2]:
    """Return endless coloured clouds from a camera that orbits forward and back at 15 degrees a second.

    Args:
        objects: The kinds of object on the support.
        size: The width and height of a cloud, in pixels.
        ordered: Whether the clouds keep their holes and their image layout.
        rendered: The number of distinct frames.
        workcell: What holds the objects.
        is_depth: Whether to give depth images instead, of the simulated camera's size.
    """
    width, height = size
    clouds = []
    for frame in islice(SimulatedSource(objects, workcell=workcell), rendered):
        if is_depth:
            clouds.append(encode_depth_image(build_message, Header(), frame.points[..., 2]))
            continue
        points = resize_cloud(frame.points, height, width)
        colours = np.full(points.shape, 200)
        clouds.append(encode_realsense_cloud(build_message, Header(), points, colours, ordered))
    return cycle_forward_and_back(clouds)


def cycle_forward_and_back(items: list[Any]) -> Iterator[Any]:
    """Yield `items` in order and then in reverse, without end."""
    return cycle(items + items[-2:0:-1])


@dataclass
class SentCloud:
    """The record of one published cloud."""

    send_time: float  # monotonic seconds, just before publishing
    result_count: int = 0
    delay_ms: float = math.nan  # from `send_time` until the last result was deserialised


class StreamingCamera:
    """Publishes `clouds` at `rate` Hz from its own thread. Assign to its public attributes at any time."""

    def __init__(self, node: Node, clouds: Iterator[PointCloud2], rate: float) -> None:
        self.clouds = clouds
        self.rate = rate
        self.frame_id = "optical"
        self.paused = False
        self.publishes_clock = False
        self.stamp_lag = 0  # seconds by which the stamps are behind the system clock
        self.on_stamp: Callable[[int], None] | None = None  # called before each cloud is published
        self.sent_clouds: dict[int, SentCloud] = {}  # by stamp, in nanoseconds
        self._node = node
        self._lock = Lock()
        self._publisher: Publisher | None = None
        self._clock_publisher = node.create_publisher(Clock, "/clock", 1)
        self._info_publisher = node.create_publisher(CameraInfo, "camera_info", 1)

    def replace_publisher(self, qos: QoSProfile | None, is_depth: bool = False) -> None:
        """Destroy the publisher, and create one with `qos` unless that is None."""
        message_class, topic = (Image, "depth") if is_depth else (PointCloud2, "points")
        with self._lock:
            if self._publisher is not None:
                self._node.destroy_publisher(self._publisher)
            self._publisher = None if qos is None else self._node.create_publisher(message_class, topic, qos)

    def get_clouds_sent_after(self, start_time: float) -> list[SentCloud]:
        """Return the records of the clouds sent after the monotonic `start_time`."""
        with self._lock:
            return [cloud for cloud in self.sent_clouds.values() if cloud.send_time > start_time]

    def stream_clouds(self, stop_event: Event) -> None:
        """Publish until `stop_event` is set."""
        next_send_time = time.monotonic()
        while not stop_event.wait(max(next_send_time - time.monotonic(), 0)):
            next_send_time = max(next_send_time, time.monotonic() - _MAX_SCHEDULE_LAG) + 1 / self.rate
            with self._lock:
                if self._publisher is not None and not self.paused:
                    self._publish_cloud(self._publisher, next(self.clouds))

    def _publish_cloud(self, publisher: Publisher, cloud: PointCloud2) -> None:
        stamp_nanoseconds = time.time_ns() - self.stamp_lag * 10**9
        cloud.header = Header(stamp=Time(nanoseconds=stamp_nanoseconds).to_msg(), frame_id=self.frame_id)
        if self.publishes_clock:
            self._clock_publisher.publish(Clock(clock=cloud.header.stamp))
        if self.on_stamp:
            self.on_stamp(stamp_nanoseconds)
        self.sent_clouds[stamp_nanoseconds] = SentCloud(time.monotonic())
        if isinstance(cloud, Image):
            shape = (cloud.height, cloud.width)
            self._info_publisher.publish(encode_camera_info(build_message, cloud.header, INTRINSICS, shape))
        publisher.publish(cloud)


class StreamingFixture(NodeClient):
    """A node's client that matches the messages on `topics`, a map to type names, with `camera`'s clouds.

    `received_messages[name]` holds the latest messages of the topic whose last component is `name`.
    """

    def __init__(
        self,
        process: subprocess.Popen,
        listener: ResultSubscriber,
        camera: StreamingCamera,
        topics: Mapping[str, str],
    ) -> None:
        super().__init__(process, listener)
        self.camera = camera
        self.received_messages: dict[str, deque] = defaultdict(partial(deque, maxlen=20))
        self.lost_subscriber_count = 0  # see fault_injection.stall_subscriber
        self._topic_count = len(topics)
        self._completed_send_time = -math.inf  # of the last cloud that got a result on every topic
        for topic, type_name in topics.items():
            callback = partial(self._store_message, topic.split("/")[-1])
            self.node.create_subscription(get_message_class(type_name), topic, callback, 10)

    def wait_for_result(self, timeout: float = 60.0) -> None:
        """Wait up to `timeout` seconds until a cloud sent after this call has a result on every topic."""
        start_time = time.monotonic()
        self.wait_until(lambda: self._completed_send_time > start_time, "a result on every topic", timeout)

    def receive_for(self, duration: float) -> list[SentCloud]:
        """Receive for `duration` seconds, and return the clouds sent meanwhile, the last still pending."""
        start_time = time.monotonic()
        self.wait_until(lambda: time.monotonic() > start_time + duration, "the duration to elapse", math.inf)
        return self.camera.get_clouds_sent_after(start_time)

    def _store_message(self, name: str, message: Any) -> None:
        self.received_messages[name].append(message)
        sent_cloud = self.camera.sent_clouds.get(stamp_to_nanoseconds(get_header(message).stamp))
        if sent_cloud is None:
            return
        sent_cloud.result_count += 1
        if sent_cloud.result_count == self._topic_count:
            sent_cloud.delay_ms = 1e3 * (time.monotonic() - sent_cloud.send_time)
            self._completed_send_time = sent_cloud.send_time


@contextmanager
def start_streaming_fixture(
    clouds: Iterator[PointCloud2],
    rate: float,
    topics: Mapping[str, str] = RESULT_TOPICS,
    program: str = "decomposition_node",
    namespace: str = "/bench",
    ros_arguments: Sequence[str] = (),
) -> Iterator[StreamingFixture]:
    """Start the node `program`, and yield once it is ready. The camera has no publisher yet."""
    with (
        start_node_process(
            program, "-r", f"__ns:={namespace}", *ros_arguments, cwd=REPOSITORY_ROOT
        ) as process,
        open_subscriber({}, namespace) as listener,
    ):
        camera = StreamingCamera(listener.node, clouds, rate)
        fixture = StreamingFixture(process, listener, camera, topics)
        fixture.wait_for_report(state="no_publisher", timeout=_START_TIMEOUT)
        stop_event = Event()
        camera_thread = Thread(target=camera.stream_clouds, args=(stop_event,))
        camera_thread.start()
        try:
            yield fixture
        finally:
            stop_event.set()
            camera_thread.join()

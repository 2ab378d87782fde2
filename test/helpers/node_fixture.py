"""Input messages, and a test publisher and subscriber around a decomposition node in a subprocess."""

from array import array
from contextlib import contextmanager
from itertools import count

import numpy as np
from sensor_msgs.msg import PointCloud2

from benchmarks.harness.node_client import NodeClient
from bhg3d_ros.messages.codecs.realsense_cloud import encode_realsense_cloud
from bhg3d_ros.messages.skeleton_markers import DELETE_ALL
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.ros.common.result_subscriber import RESULT_TOPICS, open_subscriber
from bhg3d_ros.ros.node_process import start_node_process
from evaluation.recorded_frames import load_frame

STARTUP_TIMEOUT = 300  # Seconds.
_RESEND_PERIOD = 3.0  # Seconds.
_namespace_counter = count()
_stamp_counter = count(1)


def create_header():
    """Return a header in the frame `optical`, stamped one second after the previous one."""
    stamp = build_message("builtin_interfaces/Time", sec=next(_stamp_counter))
    return build_message("std_msgs/Header", stamp=stamp, frame_id="optical")


def create_cloud_message(points, **options):
    """Return (N, 3) or (H, W, 3) `points` as a PointCloud2. `options` go to `encode_realsense_cloud`."""
    return encode_realsense_cloud(build_message, create_header(), points, **options)


def create_depth_message(pixels, padding=0):
    """Return (H, W) uint16 or float32 `pixels` as an Image, with `padding` bytes after each row."""
    rows = np.pad(np.ascontiguousarray(pixels).view("u1"), ((0, 0), (0, padding)))
    return build_message(
        "sensor_msgs/Image",
        header=create_header(),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding="16UC1" if pixels.dtype.kind == "u" else "32FC1",
        is_bigendian=int(pixels.dtype.byteorder == ">"),
        step=rows.shape[1],
        data=array("B", rows.tobytes()),
    )


def create_camera_info(camera_matrix, shape):
    """Return a CameraInfo with the (3, 3) `camera_matrix`, for images whose `shape` starts with (H, W)."""
    return build_message("sensor_msgs/CameraInfo", height=shape[0], width=shape[1], k=camera_matrix.ravel())


def load_cloud_message(path):
    """Return the recorded depth frame at `path` in the driver's coloured, unordered layout."""
    points, _ = load_frame(path)
    return create_cloud_message(points, colours=np.full(points.shape, 200, np.uint8))


def clears_displays(messages):
    """Return whether `messages`, indexed by output name, empty RViz's displays."""
    marker_actions = [marker.action for marker in messages["skeleton"].markers]
    clouds = [messages["segments"], messages["completion"]]
    return marker_actions == [DELETE_ALL] and all(cloud.width == 0 < cloud.point_step for cloud in clouds)


def build_parameter_arguments(*assignments):
    """Return the ROS arguments for `assignments`, each of the form "name:=value"."""
    return [argument for assignment in assignments for argument in ("-p", assignment)]


@contextmanager
def repeat_periodically(node, period, callback):
    """Call `callback` every `period` seconds while `node` spins, until the context exits."""
    timer = node.create_timer(period, callback)
    try:
        yield
    finally:
        node.destroy_timer(timer)


class NodeFixture(NodeClient):
    """A NodeClient with `camera`, a publisher of the node's input, and the path of the node's log."""

    def __init__(self, process, subscriber, log_path):
        super().__init__(process, subscriber)
        self.subscriber = subscriber
        self.log_path = log_path
        self.camera = None

    def connect_camera(self, qos=5):
        """Replace `camera`, and wait until it, the node and the subscriber are matched."""
        if self.camera:
            self.node.destroy_publisher(self.camera)
        self.camera = self.node.create_publisher(PointCloud2, "points", qos)
        self.wait_until(self.camera.get_subscription_count, "the node to subscribe", STARTUP_TIMEOUT)
        self.wait_until(lambda: all(map(self.node.count_publishers, RESULT_TOPICS)), "the outputs")

    def process_message(self, message):
        """Publish `message` periodically until every output has its stamp. Return those outputs, by name."""
        stamp = message.header.stamp.sec
        with repeat_periodically(self.node, _RESEND_PERIOD, lambda: self.camera.publish(message)):
            self.camera.publish(message)
            return self.wait_until(lambda: self.subscriber.get_complete_frames().get(stamp), "a result")


@contextmanager
def start_node_fixture(log_directory, *ros_arguments):
    """Yield a NodeFixture for a new decomposition node, in a namespace of its own."""
    namespace = f"/fixture{next(_namespace_counter)}"
    log_path = log_directory / "node.log"
    with (
        log_path.open("w") as log,
        start_node_process(
            "decomposition_node", "-r", f"__ns:={namespace}", *ros_arguments, log=log
        ) as process,
        open_subscriber(RESULT_TOPICS, namespace) as subscriber,
    ):
        yield NodeFixture(process, subscriber, log_path)

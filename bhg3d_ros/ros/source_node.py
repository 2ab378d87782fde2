"""Publishes simulated, recorded or live frames as point clouds in the RealSense driver's layout."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from threading import Event

import numpy as np
from builtin_interfaces.msg import Time
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Parameter
from bhg3d_ros.core.sensing.frame import OPTICAL_FRAME, Frame
from bhg3d_ros.messages.codecs.depth_image import encode_camera_info, encode_depth_image
from bhg3d_ros.messages.codecs.realsense_cloud import encode_realsense_cloud
from bhg3d_ros.ros.camera_names import get_camera_name, get_optical_frame
from bhg3d_ros.ros.common.node_runner import POLL_PERIOD, WorkerNode, run_node
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.ros.playback.player import RecordingPlayer
from bhg3d_ros.sources.files import DEFAULT_DEPTH_SCALE, read_file
from bhg3d_ros.sources.playback_rate import throttle_frames
from bhg3d_ros.sources.realsense import FILTER_NAMES, RealSenseSource
from bhg3d_ros.sources.recordings import is_recording, open_recording
from bhg3d_ros.sources.simulated import WORKCELL_NAMES, SimulatedSource

PARAMETERS = (
    Parameter(
        "source",
        "simulated",
        "simulated, realsense, or the path of a recording, cloud file or depth PNG.",
        None,
        None,
    ),
    Parameter(
        "frame_id",
        "",
        f"Frame of the clouds. Empty: a bag's own, or {OPTICAL_FRAME} (RealSense: namespaced).",
        None,
        None,
    ),
    Parameter("ordered", False, "Keep rows, columns and holes, as the driver's ordered_pc does.", None, None),
    Parameter(
        "use_depth",
        False,
        "RealSense: publish depth and camera_info instead of points, unless the lens has distortion.",
        None,
        None,
    ),
    Parameter("rate", 30.0, "Simulation and cloud files: maximum frames per second.", (0.1, 300.0), None),
    Parameter(
        "objects",
        ("mug", "hammer", "bottle", "box"),
        "Simulation: kinds of the objects.",
        None,
        None,
    ),
    Parameter("workcell", "table", "Simulation: what holds the objects.", None, WORKCELL_NAMES),
    Parameter("seed", 0, "Simulation: seed of the objects and the noise.", (0, 2**31 - 1), None),
    Parameter(
        "orbit_rate",
        15.0,
        "Simulation: the camera's orbit rate, or its peak at a shelf, in degrees per second.",
        (-360.0, 360.0),
        None,
    ),
    Parameter(
        "intrinsics", (0.0, 0.0, 0.0, 0.0), "Depth PNG: fx, fy, cx and cy, in pixels.", (0.0, 1e6), None
    ),
    Parameter("depth_scale", DEFAULT_DEPTH_SCALE, "Depth PNG: metres per pixel value.", (1e-6, 1.0), None),
    Parameter("topic", "", "Recordings: the topic, if several are usable.", None, None),
    Parameter(
        "speed", 1.0, "Recordings: playback rate, relative to the recorded rate.", (0.001, 1000.0), None
    ),
    Parameter("loop", False, "Recordings: restart at the end.", None, None),
    Parameter(
        "hold", False, "Recordings: repeat the last frame at the end, with advancing stamps.", None, None
    ),
    Parameter(
        "serial", "", "RealSense: serial number, prefixed with _ to keep it a string. Empty: any.", None, None
    ),
    Parameter("profile", "", "RealSense: such as 848x480x30. Empty: the device's default.", None, None),
    Parameter(
        "filters", "", f"RealSense: any of {', '.join(FILTER_NAMES)}, separated by commas.", None, None
    ),
)


class SourceNode(WorkerNode):
    """Stamps are the recorded time for recordings, the exposure time for a camera, and else the send time."""

    def __init__(self) -> None:
        super().__init__("source")
        self._settings = NodeParameters(self, PARAMETERS, read_only=True)
        self._publisher = self.create_publisher(PointCloud2, "points", 2)
        if self._settings["use_depth"]:
            self._depth_publisher = self.create_publisher(Image, "depth", 2)
            self._info_publisher = self.create_publisher(CameraInfo, "camera_info", 2)
        self._last_camera_stamp = 0

    def run_worker(self, stop_event: Event) -> None:
        """Publish the frames of the `source` parameter, until they end or `stop_event` is set."""
        source = self._settings["source"]
        for frame in self._open_source(source, stop_event):
            self._publish_frame(frame)
            topic = (
                self._depth_publisher.topic_name
                if self._is_sent_as_depth(frame)
                else self._publisher.topic_name
            )
            self.get_logger().info(f"publishing {source} on {topic}", once=True)

    def _open_source(self, source: str, stop_event: Event) -> Iterator[Frame]:
        if source == "simulated":
            return self._simulate_frames(stop_event)
        if source == "realsense":
            return self._read_camera_frames(stop_event)
        if is_recording(source):
            return self._play_recording(stop_event)
        return self._repeat_file(stop_event)

    def _simulate_frames(self, stop_event: Event) -> Iterator[Frame]:
        names = ("objects", "seed", "orbit_rate", "rate", "workcell")
        options = {name: self._settings[name] for name in names}
        return throttle_frames(SimulatedSource(**options), stop_event)

    def _read_camera_frames(self, stop_event: Event) -> Iterator[Frame]:
        serial = self._settings["serial"].lstrip("_")
        profile = self._settings["profile"]
        filter_names = self._settings["filters"].replace(",", " ").split()
        camera = RealSenseSource(serial, profile, filter_names, self.get_logger().warning, stop_event)
        frame_id = get_optical_frame(get_camera_name(self.get_namespace()))
        for frame in camera:
            stamp = self._convert_system_time(frame.nanoseconds or 0)
            yield frame._replace(frame_id=frame_id, nanoseconds=stamp)

    def _convert_system_time(self, stamp: int) -> int:
        """Return the time on the node's clock at the system time `stamp`, both in nanoseconds."""
        if not self.get_parameter("use_sim_time").value:
            return stamp
        now = self.get_clock().now().nanoseconds
        # /clock advances in steps, so the difference alone could decrease, as if a bag had looped.
        self._last_camera_stamp = min(max(now - (time.time_ns() - stamp), self._last_camera_stamp), now)
        return self._last_camera_stamp

    def _repeat_file(self, stop_event: Event) -> Iterator[Frame]:
        path = Path(self._settings["source"])
        intrinsics = self._settings["intrinsics"] if any(self._settings["intrinsics"]) else None
        if intrinsics is None and path.suffix.lower() == ".png":
            raise ValueError(f"{path}: a depth PNG requires the parameter intrinsics:=[fx,fy,cx,cy]")
        cloud = read_file(path, intrinsics=intrinsics, depth_scale=self._settings["depth_scale"])
        points = cloud.points
        if cloud.viewpoint is not None:
            self.get_logger().info(
                f"translating the origin to the file's viewpoint, {cloud.viewpoint.tolist()}"
            )
            points = np.where(points.any(axis=-1, keepdims=True), points - cloud.viewpoint, np.nan)
        rate = self._settings["rate"]
        return throttle_frames((Frame(points, index / rate, cloud.colours) for index in count()), stop_event)

    def _play_recording(self, stop_event: Event) -> Iterator[Frame]:
        recording = open_recording(self._settings["source"], self._settings["topic"])
        player = RecordingPlayer(self, recording, stop_event)
        player.create_publishers()
        self.get_logger().info(f"{recording.topic} plays once {self._publisher.topic_name} has a subscriber")
        while not (self._publisher.get_subscription_count() or stop_event.wait(POLL_PERIOD)):
            pass
        stop_event.wait(POLL_PERIOD)  # Lets the subscriber match this publisher too.
        return player.play_frames(
            self._settings["speed"], loop=self._settings["loop"], hold=self._settings["hold"]
        )

    def _is_sent_as_depth(self, frame: Frame) -> bool:
        return self._settings["use_depth"] and frame.camera_matrix is not None

    def _publish_frame(self, frame: Frame) -> None:
        stamp = self.get_clock().now().nanoseconds if frame.nanoseconds is None else frame.nanoseconds
        header = Header(
            stamp=Time(sec=stamp // 10**9, nanosec=stamp % 10**9),
            frame_id=self._settings["frame_id"] or frame.frame_id or OPTICAL_FRAME,
        )
        if self._is_sent_as_depth(frame):
            self._publish_depth(header, frame.points[..., 2], np.asarray(frame.camera_matrix))
            return
        cloud = encode_realsense_cloud(
            build_message, header, frame.points, frame.colours, self._settings["ordered"]
        )
        self._publisher.publish(cloud)

    def _publish_depth(self, header: Header, depth: Array, camera_matrix: Array) -> None:
        self._info_publisher.publish(encode_camera_info(build_message, header, camera_matrix, depth.shape))
        # Millimetres would lose the resolution of a D405.
        self._depth_publisher.publish(encode_depth_image(build_message, header, depth, "32FC1"))


def main() -> None:
    run_node(SourceNode)


if __name__ == "__main__":
    main()

"""What a robot adds to a `StreamingFixture`: the camera's poses, and requests for grasps."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rclpy.action import ActionClient
from scipy.spatial.transform import Rotation

from benchmarks.harness.fault_injection import override_camera, override_parameter
from benchmarks.harness.streaming_fixture import RENDERED_COUNT, StreamingFixture, cycle_forward_and_back
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.ros.common.rclpy_factory import get_interface_class
from bhg3d_ros.ros.picking.action_server import ACTION_TYPE
from bhg3d_ros.ros.playback.clock_and_tf_publishers import TransformPublisher
from bhg3d_ros.sources.bags.transform_sample import TransformSample
from bhg3d_ros.sources.simulated import SimulatedSource


class PosedStream:
    """The `clouds` of `create_cloud_cycle` for `source`, each with its pose on TF. It needs tf2."""

    def __init__(self, fixture: StreamingFixture, clouds: Iterator[Any], source: SimulatedSource) -> None:
        self._fixture = fixture
        poses = cycle_forward_and_back(
            [source.compute_camera_pose(i / source.rate) for i in range(RENDERED_COUNT)]
        )
        self._clouds = self._pair_clouds(clouds, poses)
        self._pose: Any = None
        self._publisher = TransformPublisher(fixture.node)
        self._publisher.create_publishers()

    @contextmanager
    def enable_world(self) -> Iterator[None]:
        """Stream the clouds and their poses, with a fixed `target_frame`."""
        with (
            override_camera(self._fixture, clouds=self._clouds, on_stamp=self._publish_pose),
            override_parameter(self._fixture, "target_frame", "base_link", ""),
        ):
            yield

    def _pair_clouds(self, clouds: Iterator[Any], poses: Iterator[Any]) -> Iterator[Any]:
        for cloud, pose in zip(clouds, poses, strict=False):
            self._pose = pose
            yield cloud

    def _publish_pose(self, stamp: int) -> None:
        if self._pose is None:
            return
        quaternion = tuple(Rotation.from_matrix(self._pose[:3, :3]).as_quat().tolist())
        position = tuple(self._pose[:3, 3].tolist())
        sample = TransformSample(
            "base_link", self._fixture.camera.frame_id, stamp, position, quaternion, False
        )
        self._publisher.publish_transforms([sample])


class GraspRequester:
    """Sends goals, one after another. `delays` has the milliseconds from each goal's frame to its result."""

    def __init__(self, fixture: StreamingFixture) -> None:
        self._fixture = fixture
        self._action_class = get_interface_class("action", ACTION_TYPE)
        self._client = ActionClient(fixture.node, self._action_class, "bhg3d/find_grasps")
        fixture.wait_until(self._client.server_is_ready, "the action")
        self.delays: list[float] = []
        self.found_count = 0

    def request_grasps(self, duration: float, role: str = "") -> None:
        """Send goals for `role` for `duration` seconds."""
        deadline = time.monotonic() + duration
        goal = self._action_class.Goal(role=role, gripper="franka_hand")
        while time.monotonic() < deadline:
            handle = self._fixture.wait_until(
                self._client.send_goal_async(goal).result, "a goal's acceptance"
            )
            result = self._fixture.wait_until(handle.get_result_async().result, "a goal's result").result
            if sent_cloud := self._fixture.camera.sent_clouds.get(stamp_to_nanoseconds(result.header.stamp)):
                self.delays.append(1e3 * (time.monotonic() - sent_cloud.send_time))
            self.found_count += bool(result.grasps)
            self._fixture.receive_for(0.2)

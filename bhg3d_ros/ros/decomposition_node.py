"""The node that decomposes point clouds or depth images into parts, skeletons and completed shapes."""

from __future__ import annotations

import gc
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from threading import Event
from typing import Any

from geometry_msgs.msg import PointStamped
from rclpy.clock import Clock, ClockType
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError
from bhg3d_ros.ros.common.diagnostics import DiagnosticsPublisher
from bhg3d_ros.ros.common.frame_tree import MovingFrameError, validate_fixed_frame
from bhg3d_ros.ros.common.gripper_parameters import GRIPPER_PARAMETERS
from bhg3d_ros.ros.common.heap_trimming import TRIM_PERIOD, trim_heap
from bhg3d_ros.ros.common.kernel_loading import load_kernels
from bhg3d_ros.ros.common.latest_value_queue import LatestValueQueue
from bhg3d_ros.ros.common.node_runner import LOG_THROTTLE_PERIOD, POLL_PERIOD, WorkerNode, run_node
from bhg3d_ros.ros.common.parameters import ConfigParameters
from bhg3d_ros.ros.common.tf_lookup import TransformListener
from bhg3d_ros.ros.decomposition.capture_requests import CaptureRequest, CaptureRequests
from bhg3d_ros.ros.decomposition.diagnostics import get_diagnostic_level
from bhg3d_ros.ros.decomposition.input_subscriptions import EncodedFrame, InputSubscriptions
from bhg3d_ros.ros.decomposition.mask_subscription import MaskSubscription
from bhg3d_ros.ros.decomposition.next_view_publisher import NextViewPublisher
from bhg3d_ros.ros.decomposition.node_parameters import (
    FRAME_PARAMETERS,
    PARAMETERS,
    READ_ONLY_PARAMETERS,
    get_frame_names,
    parse_finger_joints,
    parse_masks,
)
from bhg3d_ros.ros.decomposition.node_status import State, Status, StatusMonitor
from bhg3d_ros.ros.decomposition.pose_resolution import MissingTransformError, PoseResolver
from bhg3d_ros.ros.decomposition.publishers import LatchedPublisher, StreamPublisher
from bhg3d_ros.ros.decomposition.target_frame_pipeline import TargetFramePipeline
from bhg3d_ros.ros.picking.robot_interfaces import RobotInterfaces, validate_packages
from bhg3d_ros.scene.input_checks import ImplausibleCloudError
from bhg3d_ros.world.world_scene import WorldScene

_NO_INPUT_STATES = (State.STARTING, State.NO_PUBLISHER, State.NO_DATA, State.NO_CAMERA_INFO)
_RESULT_STATES = (State.IDLE, State.NO_OBJECT, State.OK)
_STATUS_PERIOD = 0.2  # Seconds.
_RequestedFrame = tuple[EncodedFrame, list[CaptureRequest]]


class DecompositionNode(WorkerNode):
    """The executor only receives messages and reports the status; the worker processes the newest frame."""

    def __init__(self) -> None:
        super().__init__("bhg3d")
        # ConfigParameters calls _on_parameter_values at once, which uses these two attributes.
        self._tf_listener = TransformListener(self)
        self._last_frame_id = ""
        self._settings = ConfigParameters(
            self, (*PARAMETERS, *GRIPPER_PARAMETERS), READ_ONLY_PARAMETERS, self._on_parameter_values
        )
        on_demand = self._settings["on_demand"]
        self._pose_resolver = PoseResolver(self._tf_listener.lookup_pose)
        self._pipeline = TargetFramePipeline(self._pose_resolver, self._tf_listener.links)
        self._has_failed_since_result = False
        self._frame_queue: LatestValueQueue[_RequestedFrame] = LatestValueQueue()
        self._monitor = StatusMonitor(on_demand)
        self._inputs = InputSubscriptions(
            self, self._settings, self._on_frame, self._tf_listener.rewind_buffer
        )
        self._instance_masks = MaskSubscription(self, self._settings, self._queue_frame)
        self._outputs = LatchedPublisher(self) if on_demand else StreamPublisher(self)
        self._captures = CaptureRequests(self, self._settings)
        self._robot = RobotInterfaces(self, self._settings, self._tf_listener, self._captures)
        self._next_view = NextViewPublisher(self, on_demand)
        self.create_service(Trigger, "~/clear_world", self._on_clear_request)
        self.create_subscription(PointStamped, "/clicked_point", self._on_click, 1)
        self._diagnostics = DiagnosticsPublisher(self)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self.create_timer(_STATUS_PERIOD, self._on_status_timer, clock=steady_clock)
        self.create_timer(TRIM_PERIOD, trim_heap, clock=steady_clock)

    def run_worker(self, stop_event: Event) -> None:
        """Load the kernels, then process the newest frame repeatedly until `stop_event` is set."""
        load_kernels(
            self._settings.config, bool(self._robot.grasp_servers), self.get_logger().info, stop_event
        )
        if stop_event.is_set():
            return
        gc.freeze()  # A full collection would traverse all of numba's objects, for the time of three frames.
        gc.collect()  # Full collections are spaced by the number of objects that the last one traversed.
        self._monitor.is_ready = True
        self.get_logger().info("ready")
        while not stop_event.is_set():
            frame_and_requests = self._frame_queue.pop_item(POLL_PERIOD)
            if frame_and_requests is not None:
                self._handle_frame(*frame_and_requests)
                if self._frame_queue.is_empty:
                    self._inputs.frame_gate.open_gate()
            elif self._monitor.is_stale(self._settings["stale_after"]):
                self._outputs.clear_result()
        self._next_view.close()
        self._outputs.clear_result()

    def _on_parameter_values(self, values: Mapping[str, Any]) -> None:
        """Raise ValueError if the proposed `values` are invalid; otherwise create what they require."""
        parse_masks(str(values["masks"]))
        parse_finger_joints(str(values["finger_joints"]))
        if values["moveit"]:
            sensor_frame = str(values["sensor_frame"]) or self._last_frame_id
            validate_fixed_frame(str(values["target_frame"]), sensor_frame, self._tf_listener.links)
        validate_packages(values)
        if any(values[name] for name in FRAME_PARAMETERS):
            # Subscribing now buffers the first cloud's transforms. A lookup reports a missing tf2_ros.
            with suppress(ImportError):
                self._tf_listener.start_listening()

    def _on_frame(self, frame: EncodedFrame) -> None:
        self._last_frame_id = frame.header.frame_id
        requests = self._captures.match_requests(frame.header.stamp)
        for _ in range(frame.skipped_count):
            self._monitor.record_arrival()
            self._monitor.record_release(has_dropped_frame=True)
        self._monitor.record_arrival()
        self._instance_masks.add_frame((frame, requests), frame.header.stamp, frame.shape)

    def _queue_frame(self, requested_frame: _RequestedFrame, instance_mask: Array | None) -> None:
        frame, requests = requested_frame
        has_dropped_frame = False
        if requests or not self._settings["on_demand"]:
            if not (self._instance_masks.has_publisher or self._settings["on_demand"]):
                self._inputs.frame_gate.close_gate()
            has_dropped_frame = self._frame_queue.push_item(
                (frame._replace(instance_mask=instance_mask), requests)
            )
        self._monitor.record_release(has_dropped_frame)

    def _on_click(self, click: PointStamped) -> None:
        try:
            self._pipeline.queue_click(click.header.frame_id, (click.point.x, click.point.y, click.point.z))
        except ValueError as error:
            self.get_logger().error(str(error))

    def _on_clear_request(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self._pipeline.request_clear()
        response.success = True
        response.message = "the next frame starts an empty world"
        return response

    def _on_status_timer(self) -> None:
        if self._monitor.is_ready:
            self._instance_masks.match_publishers()
            self._inputs.match_publishers()
        status = self._monitor.get_status(self._settings["stale_after"], self._inputs.diagnose_missing_input)
        conflict = self._inputs.describe_conflict()
        if conflict:
            status = status._replace(text=f"{conflict}; {status.text}")
        mask_problem = self._instance_masks.describe_problem()
        if mask_problem and status.state in _RESULT_STATES:
            status = status._replace(text=f"{status.text}; {mask_problem}", has_warnings=True)
        values = self._monitor.get_diagnostic_values() | self._instance_masks.get_diagnostic_values()
        self._diagnostics.publish_status(
            get_diagnostic_level(status),
            status.state.value,
            status.text,
            self._inputs.describe_topics(),
            values,
        )
        self._captures.expire_requests(status.text if status.state in _NO_INPUT_STATES else "")

    def _handle_frame(self, frame: EncodedFrame, requests: list[CaptureRequest]) -> None:
        """Process `frame`, and report any error instead of raising it."""
        requests = self._captures.select_pending(requests)
        if self._settings["on_demand"] and not requests:
            return
        try:
            self._process_frame(frame, requests)
            self._has_failed_since_result = False
        except MalformedCloudError as error:
            self._reject_frame(requests, State.BAD_CLOUD, f"malformed input on {frame.topic}: {error}")
        except ImplausibleCloudError as error:
            self._reject_frame(requests, State.BAD_CLOUD, f"implausible input on {frame.topic}: {error}")
        except MovingFrameError as error:
            self._reject_frame(requests, State.MOVING_FRAME, str(error))
        except MissingTransformError as error:
            self._reject_frame(requests, State.NO_TRANSFORM, str(error))
        except Exception as error:  # One frame must not terminate the node.
            if self._has_failed_since_result:  # A repeated failure may be caused by the tracking state.
                self._pipeline.reset()
            self._has_failed_since_result = True
            text = f"the last cloud raised {error!r}"
            self._reject_frame(requests, State.FAILED, text, log_text=traceback.format_exc())

    def _process_frame(self, frame: EncodedFrame, requests: list[CaptureRequest]) -> None:
        """Decode, transform and decompose `frame`, publish the scene, and respond to `requests`."""
        settings = self._settings
        start_time = time.perf_counter()
        points = frame.decode_points()
        decode_end_time = time.perf_counter()

        poses = self._pipeline.prepare_frame(
            frame.header,
            frame.time_reset_count,
            settings.config,
            get_frame_names(settings),
            settings["transform_timeout"],
            settings["world"],
        )
        if settings["moveit"]:
            validate_fixed_frame(poses.frame, poses.sensor_frame, self._tf_listener.links)
        self._pipeline.remove_objects(self._robot.prepare_requests(requests))
        stamp = stamp_to_nanoseconds(frame.header.stamp)
        get_pose = self._pose_resolver.create_lookup(poses.frame, stamp, settings["transform_timeout"])
        poses, robot_warnings = self._robot.mask_robot(poses, get_pose)
        transform_end_time = time.perf_counter()

        scene = self._pipeline.process_points(
            frame.header, points, poses, frame.instance_mask, bool(requests), self._monitor.is_overloaded()
        )
        publish_start_time = time.perf_counter()

        header = Header(stamp=frame.header.stamp, frame_id=poses.frame)
        captured_frame = self._robot.deliver_scene(header, scene, get_pose, requests)
        self._captures.complete_requests(
            [item for item in requests if not item.awaits_outputs], captured_frame
        )
        self._outputs.publish_scene(header, scene, poses.sensor_frame)
        self._captures.complete_requests(requests, captured_frame)
        if isinstance(scene, WorldScene):
            self._next_view.submit_scene(header, scene)
        end_time = time.perf_counter()

        timings = {
            "decode": decode_end_time - start_time,
            "transform": transform_end_time - decode_end_time,
            **scene.timings,
            "publish": end_time - publish_start_time,
            "total": end_time - start_time,
        }
        warnings = (*scene.warnings, *poses.get_warnings(scene.has_structure), *robot_warnings)
        if warnings:
            self.get_logger().warning("; ".join(warnings), throttle_duration_sec=LOG_THROTTLE_PERIOD)
        self._monitor.record_result(frame.header.stamp, scene, timings, warnings)

    def _reject_frame(
        self, requests: list[CaptureRequest], state: State, text: str, log_text: str = ""
    ) -> None:
        """Report `state` and `text`, and clear the displays. `log_text`, if given, is logged instead."""
        self.get_logger().error(log_text or text, throttle_duration_sec=LOG_THROTTLE_PERIOD)
        self._monitor.record_rejection(Status(state, text))
        self._captures.record_failure(requests, text)
        self._outputs.clear_result()


def main() -> None:
    run_node(DecompositionNode)


if __name__ == "__main__":
    main()

"""Requests for a new frame, such as `~/capture`. Each waits for one without blocking the executor."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_nanoseconds
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.decomposition.node_status import format_stamp
from bhg3d_ros.ros.decomposition.pose_resolution import MissingTransformError
from bhg3d_ros.scene.result import Scene


class CaptureError(Exception):
    """A request has failed. The message names the cause."""


class CaptureTimeoutError(CaptureError):
    """No frame gave a result in time."""


class CapturedFrame(NamedTuple):
    """The result of the frame that satisfies a request."""

    header: Message
    scene: Scene
    get_pose: Callable[[str], Array]
    """Returns a TF frame's (4, 4) pose in the frame of `header` at its stamp, or the identity for ""."""
    collision_names: Mapping[int, str]
    """The name of each object in MoveIt's planning scene, by id. It is empty unless `moveit` is on."""
    attached_ids: set[int]
    """Of the objects of `scene` that the robot holds."""


@dataclass(eq=False)
class CaptureRequest:
    """One pending request."""

    compute_result: Callable[[CapturedFrame], Any]
    timeout: float
    """Seconds."""
    stamp: int
    """When the call arrived, in nanoseconds on the node's clock."""
    margin: int
    """A frame satisfies the request only if it is stamped more than this many nanoseconds after `stamp`."""
    start_time: float
    """When the call arrived, in seconds on the monotonic clock."""
    future: Future
    """It gives the value of `compute_result`, or raises CaptureError."""
    awaits_outputs: bool = False
    """Whether it is answered only once the topics are published."""
    failure_reason: str = ""
    has_frame: bool = False

    @property
    def threshold_stamp(self) -> int:
        """The stamp, in nanoseconds, that a frame's must exceed."""
        return self.stamp + self.margin


class CaptureRequests:
    """The executor matches frames to requests; the worker reports the outcome of each frame."""

    def __init__(self, node: Node, parameters: NodeParameters) -> None:
        self._node = node
        self._parameters = parameters
        self._pending_requests: tuple[CaptureRequest, ...] = ()
        self._lock = Lock()
        self._wake_condition = node.create_guard_condition(lambda: None)
        # In the default callback group, a pending request would block the callbacks that it waits for.
        node.create_service(Trigger, "~/capture", self._on_request, callback_group=ReentrantCallbackGroup())

    def add_request(
        self, compute_result: Callable[[CapturedFrame], Any], timeout: float = 0.0
    ) -> CaptureRequest:
        """Return a request for a frame stamped after now. A `timeout` of 0 stands for `capture_timeout`.

        The worker calls `compute_result`. Raise CaptureError if the node's clock has not started.
        """
        now = self._node.get_clock().now().nanoseconds
        if now == 0:
            raise CaptureError("use_sim_time is on and no /clock has come, so no frame is known to be new")
        request = CaptureRequest(
            compute_result,
            timeout or self._parameters["capture_timeout"],
            now,
            round(1e9 * self._parameters["capture_margin"]),
            time.monotonic(),
            Future(executor=self._node.executor),
        )
        with self._lock:
            self._pending_requests += (request,)
        return request

    def match_requests(self, stamp: Message) -> list[CaptureRequest]:
        """Return the pending requests that are satisfied by a frame that arrives now with `stamp`."""
        requests = self._pending_requests
        frame_stamp = stamp_to_nanoseconds(stamp)
        now = self._node.get_clock().now().nanoseconds
        matched_requests = []
        for request in requests:
            # The clock has jumped back, and the frame is nearer to the new time than to the request's.
            if now < request.stamp and frame_stamp - now < request.stamp - frame_stamp:
                request.stamp = now
            if frame_stamp > request.threshold_stamp:
                if not request.has_frame:
                    request.has_frame = True
                    request.failure_reason = ""
                matched_requests.append(request)
            elif not request.has_frame:
                seconds_too_early = (request.threshold_stamp - frame_stamp) / 1e9
                request.failure_reason = (
                    f"the newest frame is stamped {seconds_too_early:.3f} s too early; "
                    "the camera and this node must share a clock (see use_sim_time)"
                )
        return matched_requests

    def select_pending(self, requests: list[CaptureRequest]) -> list[CaptureRequest]:
        """Return those of `requests` that still await their result."""
        return [request for request in requests if request in self._pending_requests]

    def complete_requests(self, requests: list[CaptureRequest], frame: CapturedFrame | None) -> None:
        """Compute the result of each of `requests` from `frame`. A failure affects only its request."""
        if frame is None:
            return
        for request in self.select_pending(requests):
            try:
                result = request.compute_result(frame)
            except Exception as error:
                is_explained = isinstance(error, MissingTransformError)
                self.fail_request(request, CaptureError(str(error) if is_explained else repr(error)))
            else:
                self._resolve_request(request, request.future.set_result, result)

    def fail_request(self, request: CaptureRequest, error: CaptureError) -> None:
        """End `request` with `error`, unless it has ended."""
        self._resolve_request(request, request.future.set_exception, error)

    def record_failure(self, requests: list[CaptureRequest], reason: str) -> None:
        """Record why the frame of `requests` was rejected. They stay pending, and time out with `reason`."""
        for request in requests:
            request.failure_reason = reason

    def expire_requests(self, input_error: str) -> None:
        """Fail the requests older than their timeout. `input_error` is why no frame arrives, or empty."""
        for request in self._pending_requests:
            if time.monotonic() - request.start_time > request.timeout:
                default_reason = "no frame came after the call"
                if request.has_frame:
                    default_reason = "the frame is still being processed"
                reason = request.failure_reason or input_error or default_reason
                self.fail_request(
                    request, CaptureTimeoutError(f"no result in {request.timeout:g} s: {reason}")
                )

    async def _on_request(self, _: Message, response: Message) -> Message:
        try:
            request = self.add_request(lambda frame: format_stamp(frame.header.stamp))
            request.awaits_outputs = True
            response.message = await request.future
            response.success = True
        except CaptureError as error:
            response.message = str(error)
        return response

    def _resolve_request(
        self, request: CaptureRequest, set_outcome: Callable[[Any], None], value: Any
    ) -> None:
        with self._lock:
            if request not in self._pending_requests:
                return
            self._pending_requests = tuple(other for other in self._pending_requests if other is not request)
        set_outcome(value)
        self._wake_condition.trigger()  # Wakes the executor, which resumes the callback that awaits it.

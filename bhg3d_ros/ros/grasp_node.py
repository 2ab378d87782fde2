"""A grasp planner that uses only the decomposition node's public topics."""

from __future__ import annotations

from functools import partial
from threading import Event
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus

from bhg3d_ros.config import Parameter
from bhg3d_ros.core.numerics.jit import report_compile_progress
from bhg3d_ros.core.role_names import ROLES, describe_missing_role
from bhg3d_ros.grasping.grasp_scene import GraspScene
from bhg3d_ros.grasping.gripper import Gripper
from bhg3d_ros.grasping.planner import create_approach_cone, plan_grasps
from bhg3d_ros.grasping.results import Grasp, GraspList
from bhg3d_ros.grasping.warm_up import warm_up_grasps
from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_nanoseconds
from bhg3d_ros.messages.grasps import (
    encode_grasp_markers,
    encode_grasp_poses,
    encode_grasps_table,
    read_grasp_scene,
)
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.ros.common.diagnostics import DiagnosticsPublisher
from bhg3d_ros.ros.common.display_state import DisplayState
from bhg3d_ros.ros.common.gripper_parameters import GRIPPER_PARAMETERS, read_gripper
from bhg3d_ros.ros.common.latest_value_queue import LatestValueQueue
from bhg3d_ros.ros.common.node_runner import LOG_THROTTLE_PERIOD, POLL_PERIOD, WorkerNode, run_node
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class
from bhg3d_ros.ros.common.result_subscriber import get_header

_ANY_ROLE = "any"
PARAMETERS = (
    Parameter("object", 0, "Id of the one object to grasp. 0: any.", (0, 2**31 - 1), None),
    Parameter("part", 0, "Id of the one part to grasp. 0: any.", (0, 2**31 - 1), None),
    Parameter("role", _ANY_ROLE, "Role of the parts to grasp.", None, (_ANY_ROLE, *ROLES)),
    Parameter(
        "approach_direction",
        (0.0, 0.0, 0.0),
        "Direction to approach along, in the results' frame. Zeros: any.",
        (-1.0, 1.0),
        None,
    ),
    Parameter("approach_angle", 0.5, "Largest angle from approach_direction, in radians.", (0.0, 3.14), None),
    Parameter("threads", 2, "Threads among which the objects are divided.", (1, 64), None),
    *GRIPPER_PARAMETERS,
)
_REQUIRED_INPUTS = {"parts", "axes", "shape", "obstacles", "viewpoint"}
_AWAITED_INPUTS = {"supports", "up", "ranges", "containers", "objects"}
_OPTIONAL_INPUTS = _AWAITED_INPUTS | {"support"}
INPUT_TYPES = {
    output.name: output.type_name
    for output in OUTPUT_TOPICS
    if output.name in _REQUIRED_INPUTS | _OPTIONAL_INPUTS
}
"""The type names of the subscribed topics, indexed by their names under `bhg3d/`."""
OUTPUT_TYPES = {
    "grasps": "sensor_msgs/PointCloud2",
    "poses": "geometry_msgs/PoseArray",
    "markers": "visualization_msgs/MarkerArray",
}
"""The type names of the published topics, indexed by their names under `~/`."""
_QUEUE_DEPTH = 5
_MAX_FRAME_COUNT = 2 * _QUEUE_DEPTH
_INPUT_TIMEOUT = 0.1  # Seconds to wait for _AWAITED_INPUTS, which a recording may lack.


class _Status(NamedTuple):
    """The content of the node's diagnostics."""

    level: bytes
    state: str
    text: str
    values: dict[str, str]


_WAITING_STATUS = _Status(
    DiagnosticStatus.OK, "waiting", "waiting for a result of the decomposition node", {}
)
_IDLE_STATUS = _Status(DiagnosticStatus.OK, "idle", "nothing subscribes to the grasps", {})


class _FrameMessages:
    """The input messages with one stamp."""

    def __init__(self, header: Message) -> None:
        self.header = header
        self.awaited_inputs_event = Event()
        self.messages: dict[str, Message] = {}


class GraspNode(WorkerNode):
    """The executor groups messages by stamp; the worker plans grasps for the newest complete frame."""

    def __init__(self) -> None:
        super().__init__("grasp")
        self._settings = NodeParameters(self, PARAMETERS)
        self._frames_by_stamp: dict[int, _FrameMessages] = {}
        self._frame_queue: LatestValueQueue[_FrameMessages] = LatestValueQueue()
        self._outputs = {
            name: self.create_publisher(get_message_class(type_name), f"~/{name}", _QUEUE_DEPTH)
            for name, type_name in OUTPUT_TYPES.items()
        }
        self._status = _WAITING_STATUS
        self._diagnostics = DiagnosticsPublisher(self)
        self._display = DisplayState(
            self.get_clock(), lambda header: self._publish_displays(header, [], Gripper())
        )
        for name, type_name in INPUT_TYPES.items():
            callback = partial(self._on_message, name)
            self.create_subscription(get_message_class(type_name), f"bhg3d/{name}", callback, _QUEUE_DEPTH)

    def run_worker(self, stop_event: Event) -> None:
        """Load the kernels, then plan for the newest frame repeatedly until `stop_event` is set."""
        with report_compile_progress(self.get_logger().info):
            warm_up_grasps()
        while not stop_event.is_set():
            frame = self._frame_queue.pop_item(POLL_PERIOD)
            if frame is not None:
                self._handle_frame(frame)
            elif not self.count_publishers(self.resolve_topic_name("bhg3d/shape")):
                self._display.clear_result()
                self._status = _WAITING_STATUS
            level, state, text, values = self._status
            self._diagnostics.publish_status(level, state, text, "", values)
        self._display.clear_result()

    def _on_message(self, name: str, message: Message) -> None:
        if name == "supports" and not message.markers:
            return  # A MarkerArray has a stamp only in its markers.
        header = get_header(message)
        stamp = stamp_to_nanoseconds(header.stamp)
        frame = self._frames_by_stamp.get(stamp)
        if frame is None or name in frame.messages:  # A looping bag repeats its stamps.
            frame = _FrameMessages(header)
            self._frames_by_stamp[stamp] = frame
        frame.messages[name] = message
        if frame.messages.keys() >= _AWAITED_INPUTS:
            frame.awaited_inputs_event.set()
        if name in _REQUIRED_INPUTS and frame.messages.keys() >= _REQUIRED_INPUTS:
            self._frame_queue.push_item(frame)
        elif name == "shape" and not message.width:
            # An empty `shape` is the only input that arrives when the decomposition node clears its result.
            self._frame_queue.push_item(_FrameMessages(header))
        if len(self._frames_by_stamp) > _MAX_FRAME_COUNT:
            oldest_stamp = next(iter(self._frames_by_stamp))
            del self._frames_by_stamp[oldest_stamp]

    def _handle_frame(self, frame: _FrameMessages) -> None:
        if not any(publisher.get_subscription_count() for publisher in self._outputs.values()):
            self._status = _IDLE_STATUS
            return
        self._display.replace_result(frame.header)
        gripper = read_gripper(self._settings)
        grasps = GraspList()
        self._status = _WAITING_STATUS
        try:
            if frame.messages:
                frame.awaited_inputs_event.wait(_INPUT_TIMEOUT)
                grasps = self._plan_grasps(read_grasp_scene(dict(frame.messages)), gripper)
                self._outputs["grasps"].publish(encode_grasps_table(build_message, frame.header, grasps))
        except Exception as error:  # One frame must not terminate the node.
            self._status = _Status(
                DiagnosticStatus.ERROR, "failed", f"cannot plan for a frame: {error!r}", {}
            )
            self.get_logger().error(self._status.text, throttle_duration_sec=LOG_THROTTLE_PERIOD)
        self._publish_displays(frame.header, grasps, gripper)

    def _publish_displays(self, header: Message, grasps: list[Grasp], gripper: Gripper) -> None:
        if self._outputs["poses"].get_subscription_count():
            self._outputs["poses"].publish(encode_grasp_poses(build_message, header, grasps))
        if self._outputs["markers"].get_subscription_count():
            self._outputs["markers"].publish(encode_grasp_markers(build_message, header, grasps, gripper))

    def _plan_grasps(self, scene: GraspScene, gripper: Gripper) -> GraspList:
        """Return the grasps that the parameters ask for, and set the status."""
        object_id = self._settings["object"]
        part_id = self._settings["part"]
        visible_ids = [(item.id, part.id) for item in scene.objects for part in item.parts]
        role = self._settings["role"]
        parts = [
            part
            for item in scene.objects
            for part in item.parts
            if object_id in (0, item.id) and part_id in (0, part.id)
        ]
        part_ids = {part.id for part in parts if role in (_ANY_ROLE, part.role)}
        direction = self._settings["approach_direction"]
        cone = create_approach_cone((direction, self._settings["approach_angle"])) if any(direction) else None
        grasps = plan_grasps(scene, part_ids, gripper, cone, thread_count=self._settings["threads"])

        text = grasps.format_summary()
        if parts and not part_ids:
            text = describe_missing_role(role, (part.role for part in parts))
        elif visible_ids and not parts:
            text = (
                f"nothing in view has object={object_id} and part={part_id}; "
                f"the (object, part) ids are {visible_ids}"
            )
        values = {"grasps": str(len(grasps))}
        values |= {f"part {rejection.part}": rejection.reason.value for rejection in grasps.rejections}
        if grasps or not visible_ids:
            self._status = _Status(DiagnosticStatus.OK, "ok" if grasps else "no object", text, values)
        else:
            self._status = _Status(DiagnosticStatus.WARN, "no grasp", text, values)
            self.get_logger().warning(text, throttle_duration_sec=LOG_THROTTLE_PERIOD)
        return grasps


def main() -> None:
    run_node(GraspNode)


if __name__ == "__main__":
    main()

"""A stand-in for RViz, which `fault_injection.stall_subscriber` suspends."""

from threading import Event
from typing import Any

from std_msgs.msg import Header

from bhg3d_ros.ros.common.node_runner import WorkerNode, run_node
from bhg3d_ros.ros.common.rclpy_factory import get_message_class
from bhg3d_ros.ros.common.result_subscriber import RESULT_TOPICS


class ViewerNode(WorkerNode):
    """Subscribes reliably to the camera and the results, and republishes each `segments` header."""

    def __init__(self) -> None:
        super().__init__("viewer")
        self._header_publisher = self.create_publisher(Header, "~/received", 5)
        for topic, type_name in {"points": "sensor_msgs/PointCloud2", **RESULT_TOPICS}.items():
            callback = self._publish_header if topic.endswith("segments") else self._discard_message
            self.create_subscription(get_message_class(type_name), topic, callback, 5)

    def run_worker(self, stop_event: Event) -> None:
        """Wait for `stop_event`: all work is in the callbacks."""
        stop_event.wait()

    def _publish_header(self, message: Any) -> None:
        self._header_publisher.publish(message.header)

    def _discard_message(self, message: Any) -> None:
        pass


if __name__ == "__main__":
    run_node(ViewerNode)

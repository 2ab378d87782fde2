"""Exits once the decomposition node has subscribed, so that a bag does not play while kernels compile."""

from threading import Event

from bhg3d_ros.ros.common.node_runner import POLL_PERIOD, WorkerNode, run_node


class AwaitNode(WorkerNode):
    """Polls the ROS graph. It must run with the decomposition node's namespace and remappings."""

    def __init__(self) -> None:
        super().__init__("await_bhg3d")

    def run_worker(self, stop_event: Event) -> None:
        """Return once the node `bhg3d` in this namespace subscribes to `points`, or `stop_event` is set."""
        topic = self.resolve_topic_name("points")
        expected_node = ("bhg3d", self.get_namespace())
        while not stop_event.wait(POLL_PERIOD):
            endpoints = self.get_subscriptions_info_by_topic(topic)
            if expected_node in [(endpoint.node_name, endpoint.node_namespace) for endpoint in endpoints]:
                return


def main() -> None:
    run_node(AwaitNode)


if __name__ == "__main__":
    main()

"""A client of the diagnostics and services of a decomposition node in another process."""

import subprocess
from collections import deque
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import SetParametersResult
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter

from bhg3d_ros.ros.common.result_subscriber import ResultSubscriber

_NODE_NAME = "bhg3d"


def call_service(
    listener: ResultSubscriber, service_type: Any, service_name: str, **request_fields: Any
) -> Any:
    """Call a service from the node of `listener`, and return the response."""
    client = listener.node.create_client(service_type, service_name)
    listener.wait_until(client.service_is_ready, service_name)
    future = client.call_async(service_type.Request(**request_fields))
    response = listener.wait_until(future.result, service_name)
    listener.node.destroy_client(client)
    return response


def set_parameter(listener: ResultSubscriber, node_name: str, name: str, value: Any) -> SetParametersResult:
    """Request that the node `node_name` sets its parameter `name` to `value`."""
    parameters = [Parameter(name, value=value).to_parameter_msg()]
    response = call_service(listener, SetParameters, f"{node_name}/set_parameters", parameters=parameters)
    return response.results[0]


class NodeClient:
    """A client of the node `bhg3d`, which runs in `process` and in the namespace of `listener`.

    `reports` holds its latest diagnostics: each has "text", "level" and the status's own keys.
    """

    def __init__(self, process: subprocess.Popen, listener: ResultSubscriber) -> None:
        self.process = process
        self.listener = listener
        self.node = listener.node
        self.wait_until = listener.wait_until
        self.reports: deque[dict[str, Any]] = deque(maxlen=100)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._store_report, 10)

    def wait_for_report(
        self, text: str = "", timeout: float = 60.0, **expected_values: Any
    ) -> dict[str, Any]:
        """Return the next report that contains `text` and `expected_values`, within `timeout` seconds."""

        def find_report() -> dict[str, Any] | None:
            for report in self.reports:
                if text in report["text"] and expected_values.items() <= report.items():
                    return report
            return None

        self.reports.clear()
        return self.wait_until(find_report, f"diagnostics with {text!r} and {expected_values}", timeout)

    def call_service(self, service_type: Any, service_name: str, **request_fields: Any) -> Any:
        """Call the node's private service `service_name`, and return the response."""
        return call_service(self.listener, service_type, f"{_NODE_NAME}/{service_name}", **request_fields)

    def set_parameter(self, name: str, value: Any) -> SetParametersResult:
        """Request that the node sets its parameter `name` to `value`."""
        return set_parameter(self.listener, _NODE_NAME, name, value)

    def _store_report(self, diagnostics: DiagnosticArray) -> None:
        status_name = f"{self.node.get_namespace()}/{_NODE_NAME}".lstrip("/")
        for status in diagnostics.status:
            if status.name == status_name:
                values = {entry.key: entry.value for entry in status.values}
                self.reports.append({"text": status.message, "level": status.level, **values})

"""A subscription that adapts its QoS to that of the topic's publishers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from bhg3d_ros.ros.common.rclpy_factory import get_message_class


class MatchingSubscription:
    """Requests the strongest QoS that all publishers offer. It subscribes on the first `match_publishers`.

    A reliable subscriber receives nothing from a best-effort camera, and a best-effort subscriber loses most
    large clouds of a reliable camera. `type_name` is a name such as "sensor_msgs/Image".
    """

    def __init__(
        self, node: Node, type_name: str, topic: str, callback: Callable[..., None], **options: Any
    ) -> None:
        """`options` are passed to `create_subscription`."""
        self._options = options
        self._node = node
        self._type_name = type_name
        self._topic = topic
        self._callback = callback
        self._subscription: Any = None
        self._policies: tuple[ReliabilityPolicy, DurabilityPolicy] | None = None
        self.resolved_topic: str = node.resolve_topic_name(topic)
        self.publisher_count = 0
        self.delivery_warning = ""
        """Why the publishers' type or QoS may prevent delivery; empty if they do not."""

    def match_publishers(self, reliability_setting: str) -> None:
        """Subscribe again if the matching QoS changed. `reliability_setting` is auto or a policy's name."""
        endpoints = self._node.get_publishers_info_by_topic(self._topic)
        expected_type = self._type_name.replace("/", "/msg/")
        offered_qos = [endpoint.qos_profile for endpoint in endpoints if endpoint.topic_type == expected_type]
        reliability = _select_reliability(offered_qos, reliability_setting)
        durability = _select_durability(offered_qos)
        self.publisher_count = len(offered_qos)
        if endpoints and not offered_qos:
            actual_type = endpoints[0].topic_type
            self.delivery_warning = f"{self.resolved_topic} carries {actual_type}, not {expected_type}"
        else:
            self.delivery_warning = _get_qos_warning(offered_qos, reliability)
        if (reliability, durability) != self._policies:
            self._policies = (reliability, durability)
            self._replace_subscription(QoSProfile(depth=1, reliability=reliability, durability=durability))

    def _replace_subscription(self, qos: QoSProfile) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        message_class = get_message_class(self._type_name)
        self._subscription = self._node.create_subscription(
            message_class, self._topic, self._callback, qos, **self._options
        )
        self._node.get_logger().info(f"listening on {self.resolved_topic}, {qos.reliability.name.lower()}")


def _select_reliability(offered_qos: list[QoSProfile], reliability_setting: str) -> ReliabilityPolicy:
    if reliability_setting != "auto":
        return ReliabilityPolicy[reliability_setting.upper()]
    return ReliabilityPolicy.BEST_EFFORT if _has_best_effort(offered_qos) else ReliabilityPolicy.RELIABLE


def _select_durability(offered_qos: list[QoSProfile]) -> DurabilityPolicy:
    are_all_latched = {qos.durability for qos in offered_qos} == {DurabilityPolicy.TRANSIENT_LOCAL}
    return DurabilityPolicy.TRANSIENT_LOCAL if are_all_latched else DurabilityPolicy.VOLATILE


def _has_best_effort(offered_qos: list[QoSProfile]) -> bool:
    return any(qos.reliability == ReliabilityPolicy.BEST_EFFORT for qos in offered_qos)


def _get_qos_warning(offered_qos: list[QoSProfile], requested_reliability: ReliabilityPolicy) -> str:
    if not offered_qos:
        return ""
    if requested_reliability != ReliabilityPolicy.RELIABLE:
        return "the link is best-effort, which can lose every large message"
    if _has_best_effort(offered_qos):
        return "the publisher is best-effort, but reliability is set to reliable"
    return ""

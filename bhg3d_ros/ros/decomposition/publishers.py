"""Publishes scenes, with one reliable topic per output. Call a publisher's methods from one thread only."""

from __future__ import annotations

from collections.abc import Iterable
from threading import Lock
from typing import TYPE_CHECKING

from rclpy.node import Node
from rclpy.publisher import Publisher, PublisherEventCallbacks
from rclpy.qos import DurabilityPolicy, QoSProfile

from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.optional.typed_objects import OPTIONAL_TOPICS
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS, OutputTopic, encode_output
from bhg3d_ros.ros.common.display_state import DisplayState
from bhg3d_ros.ros.common.rclpy_factory import build_message, get_message_class, is_interface_installed

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene

_STREAM_QOS = QoSProfile(depth=5)
_LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class StreamPublisher:
    """Encodes only the outputs that have a subscriber."""

    def __init__(self, node: Node) -> None:
        self._publishers = {
            output: _create_publisher(node, output, _STREAM_QOS) for output in _find_outputs()
        }
        self._display = DisplayState(node.get_clock(), self._publish_empty)

    def publish_scene(self, header: Message, scene: Scene, sensor_frame: str) -> None:
        """Publish `scene` with `header`. The label images have `sensor_frame` as their frame instead."""
        self._display.replace_result(header)
        self._publish_subscribed(header, scene, sensor_frame)

    def clear_result(self) -> None:
        """Remove the last scene from the displays."""
        self._display.clear_result()

    def _publish_empty(self, header: Message) -> None:
        self._publish_subscribed(header, None, header.frame_id)

    def _publish_subscribed(self, header: Message, scene: Scene | None, sensor_frame: str) -> None:
        outputs = [
            output for output, publisher in self._publishers.items() if publisher.get_subscription_count()
        ]
        for output, message in _encode_outputs(outputs, header, scene, sensor_frame).items():
            self._publishers[output].publish(message)


class LatchedPublisher:
    """Encodes every output, and latches the last scene's messages for late subscribers."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = Lock()
        self._publishers = {
            output: _create_publisher(node, output, _LATCHED_QOS) for output in _find_outputs()
        }
        self._latched_outputs: set[OutputTopic] = set()
        self._current_outputs: set[OutputTopic] = set()
        self._published_condition = node.create_guard_condition(self._drop_outdated_messages)

    def publish_scene(self, header: Message, scene: Scene, sensor_frame: str) -> None:
        """Publish `scene` with `header`. The label images have `sensor_frame` as their frame instead."""
        messages = _encode_outputs([*self._publishers], header, scene, sensor_frame)
        with self._lock:
            for output, message in messages.items():
                self._publishers[output].publish(message)
            self._current_outputs = set(messages)
            self._latched_outputs |= self._current_outputs
        self._published_condition.trigger()

    def clear_result(self) -> None:
        """Do nothing: a requested result stays until the next one replaces it."""

    def _drop_outdated_messages(self) -> None:
        """Drop the latched messages that only an earlier scene had, such as its support.

        That requires destroying their publishers. It runs on the executor, which may otherwise be waiting on
        a publisher while another thread destroys it.
        """
        with self._lock:
            for output in self._latched_outputs - self._current_outputs:
                self._node.destroy_publisher(self._publishers[output])
                self._publishers[output] = _create_publisher(self._node, output, _LATCHED_QOS)
            self._latched_outputs &= self._current_outputs


def _find_outputs() -> list[OutputTopic]:
    installed_outputs = [
        output for output in OPTIONAL_TOPICS if is_interface_installed("msg", output.type_name)
    ]
    return [*OUTPUT_TOPICS, *installed_outputs]


def _create_publisher(node: Node, output: OutputTopic, qos: QoSProfile) -> Publisher:
    # The executor would wait on two handlers of QoS events for each publisher, before every callback.
    callbacks = PublisherEventCallbacks(use_default_callbacks=False)
    return node.create_publisher(
        get_message_class(output.type_name), f"~/{output.name}", qos, event_callbacks=callbacks
    )


def _encode_outputs(
    outputs: Iterable[OutputTopic], header: Message, scene: Scene | None, sensor_frame: str
) -> dict[OutputTopic, Message]:
    """Return the messages of those `outputs` that `scene` has. Completions are computed here.

    All are encoded before any is published, so an error cannot leave a partial result.
    """
    messages = {
        output: encode_output(output, build_message, header, scene, sensor_frame) for output in outputs
    }
    return {output: message for output, message in messages.items() if message}

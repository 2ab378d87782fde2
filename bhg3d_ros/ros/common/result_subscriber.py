"""A subscriber that groups the messages of several topics by stamp."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import rclpy
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from bhg3d_ros.messages.codecs.message_types import Message, stamp_to_seconds
from bhg3d_ros.messages.output_topics import DISPLAY_TOPICS
from bhg3d_ros.ros.common.rclpy_factory import get_message_class

Result = TypeVar("Result")

RESULT_TOPICS = {f"bhg3d/{output.name}": output.type_name for output in DISPLAY_TOPICS}
"""The type names of the topics that RViz displays, indexed by topic."""
_MAX_FRAME_COUNT = 40
_QUEUE_DEPTH = 5
_SPIN_TIMEOUT = 0.05  # Seconds.


def get_header(message: Message) -> Message:
    """Return the header of `message`, or of its first marker if it is a MarkerArray."""
    return getattr(message, "markers", [message])[0].header


class ResultSubscriber:
    """Subscribes `node` to `topics`, which maps topics to type names. It receives only in `wait_until`."""

    def __init__(self, node: Node, topics: Mapping[str, str]) -> None:
        self.node = node
        self.frames: dict[float, dict[str, Message]] = {}
        """The recent messages, indexed by stamp in seconds and then by the topic's base name."""
        self._topics = topics
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        for topic, type_name in topics.items():
            callback = partial(self._store_message, topic.split("/")[-1])
            node.create_subscription(get_message_class(type_name), topic, callback, _QUEUE_DEPTH)

    def get_complete_frames(self) -> dict[float, dict[str, Message]]:
        """Return the entries of `frames` that have a message of every topic."""
        return {stamp: frame for stamp, frame in self.frames.items() if len(frame) == len(self._topics)}

    def wait_until(
        self, get_result: Callable[[], Result | None], description: str, timeout: float = 60.0
    ) -> Result:
        """Spin the node until `get_result` returns a truthy value, and return that value.

        After `timeout` seconds, raise a TimeoutError that quotes `description`.
        """
        deadline = time.monotonic() + timeout
        while True:
            result = get_result()
            if result:
                return result
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {timeout:g} s for {description}")
            self._executor.spin_once(_SPIN_TIMEOUT)

    def _store_message(self, base_name: str, message: Message) -> None:
        stamp = stamp_to_seconds(get_header(message).stamp)
        self.frames.setdefault(stamp, {})[base_name] = message
        if len(self.frames) > _MAX_FRAME_COUNT:
            oldest_stamp = next(iter(self.frames))
            del self.frames[oldest_stamp]


@contextmanager
def open_subscriber(topics: Mapping[str, str], namespace: str = "") -> Iterator[ResultSubscriber]:
    """Yield a ResultSubscriber to `topics`, with a node in `namespace` and a ROS context of its own."""
    context = Context()
    rclpy.init(args=[], context=context)
    node = Node("listener", namespace=namespace, context=context)
    try:
        yield ResultSubscriber(node, topics)
    finally:
        node.destroy_node()
        context.shutdown()

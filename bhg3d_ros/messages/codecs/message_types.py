"""Types that stand for the messages of any ROS library, and conversions of stamps."""

from typing import Any, Protocol, TypeAlias

Message: TypeAlias = Any
"""An instance of a message class of rclpy or rosbags."""


class MessageFactory(Protocol):
    """A function that creates the messages of one library, so that encoders depend on none."""

    def __call__(self, type_name: str, /, **fields: Any) -> Message:
        """Return a message of `type_name`, such as "std_msgs/Header". Omitted fields get their defaults."""


def stamp_to_seconds(stamp: Message) -> float:
    """Return the builtin_interfaces/Time `stamp` in seconds."""
    return stamp.sec + stamp.nanosec * 1e-9


def stamp_to_nanoseconds(stamp: Message) -> int:
    """Return the builtin_interfaces/Time `stamp` in nanoseconds, without rounding."""
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)

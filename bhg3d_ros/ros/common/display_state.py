"""Removes outdated results from RViz's displays."""

from __future__ import annotations

from collections.abc import Callable

from rclpy.clock import Clock
from rclpy.time import Time
from std_msgs.msg import Header

from bhg3d_ros.messages.codecs.message_types import stamp_to_nanoseconds

_MIN_STAMP_DIFFERENCE = 1000  # Nanoseconds; two stamps this far apart differ as float seconds too.


class DisplayState:
    """Tracks the header of the displayed result. It is not thread-safe.

    `publish_empty` publishes empty messages with the header that it is given.
    """

    def __init__(self, clock: Clock, publish_empty: Callable[[Header], None]) -> None:
        self._clock = clock
        self._publish_empty = publish_empty
        self._displayed_header: Header | None = None

    def replace_result(self, header: Header) -> None:
        """Record the `header` of a result that is about to be published.

        A result in another frame is cleared first, because RViz keeps it if it cannot transform the new one.
        """
        if self._displayed_header is not None and self._displayed_header.frame_id != header.frame_id:
            self.clear_result()
        self._displayed_header = header

    def clear_result(self) -> None:
        """Clear the displayed result, if any. The stamp is the current time, so it matches no input frame."""
        displayed_header = self._displayed_header
        if displayed_header is None:
            return
        self._displayed_header = None
        stamp = self._clock.now().nanoseconds
        # A paused bag's clock stays at the stamp of its last frame.
        if stamp == stamp_to_nanoseconds(displayed_header.stamp):
            stamp += _MIN_STAMP_DIFFERENCE
        self._publish_empty(
            Header(stamp=Time(nanoseconds=stamp).to_msg(), frame_id=displayed_header.frame_id)
        )

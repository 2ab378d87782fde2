"""Conversions between arrays and ROS messages. It needs no ROS: callers pass a `MessageFactory`."""

"""Creates rclpy messages from type names."""

from copy import copy
from functools import cache
from importlib import import_module
from typing import Any

from bhg3d_ros.messages.codecs.message_types import Message

_MARKER_TYPE = "visualization_msgs/Marker"


@cache
def get_interface_class(kind: str, type_name: str) -> Any:
    """Return the class for a `type_name` such as "std_msgs/Header", of `kind` msg, srv or action."""
    package_name, class_name = type_name.split("/")
    interface_class = getattr(import_module(f"{package_name}.{kind}"), class_name, None)
    if interface_class is None:  # The sources of a package import as an empty namespace.
        raise ImportError(f"the package {package_name} has no {class_name}; build and source it")
    return interface_class


def get_message_class(type_name: str) -> Any:
    """Import and return the class for a `type_name` such as "std_msgs/Header"."""
    return get_interface_class("msg", type_name)


def is_interface_installed(kind: str, type_name: str) -> bool:
    """Return whether `get_interface_class` finds `type_name`."""
    try:
        get_interface_class(kind, type_name)
    except ImportError:
        return False
    return True


def build_message(type_name: str, /, **fields: Any) -> Message:
    """Return a message of `type_name` with `fields`. This is the `MessageFactory` for rclpy.

    Markers share the defaults of their omitted fields, so change none of those in place.
    """
    if type_name != _MARKER_TYPE:
        return get_interface_class("msg", type_name)(**fields)
    # A Marker's constructor builds all nested defaults, even for the fields that are given.
    marker = copy(_create_default_marker())
    for name, value in fields.items():
        setattr(marker, name, value)
    return marker


@cache
def _create_default_marker() -> Message:
    return get_message_class(_MARKER_TYPE)()

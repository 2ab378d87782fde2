"""A `MessageFactory` that needs no ROS: it uses the classes of rosbags, with Jazzy's definitions."""

from functools import cache
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore

from bhg3d_ros.messages.codecs.message_types import Message

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
_NON_INTEGER_DEFAULTS = {"string": "", "bool": False, "float32": 0.0, "float64": 0.0}


def create_message(type_name: str, /, **fields: Any) -> Message:
    """Return a rosbags message of `type_name`, such as "std_msgs/Header". Omitted fields get defaults."""
    full_type_name = expand_type_name(type_name)
    default_fields = _create_default_fields(full_type_name)
    if isinstance(default_fields.get("data"), np.ndarray) and "data" in fields:
        fields["data"] = np.asarray(fields["data"])
    return TYPESTORE.types[full_type_name](**default_fields | fields)


def create_header(nanoseconds: int, frame_id: str) -> Message:
    """Return a std_msgs/Header with the stamp `nanoseconds` and the TF frame `frame_id`."""
    stamp = create_message("builtin_interfaces/Time", sec=nanoseconds // 10**9, nanosec=nanoseconds % 10**9)
    return create_message("std_msgs/Header", stamp=stamp, frame_id=frame_id)


def expand_type_name(type_name: str) -> str:
    """Return `type_name` as rosbags spells it: "std_msgs/Header" becomes "std_msgs/msg/Header"."""
    return type_name.replace("/", "/msg/")


@cache
def _create_default_fields(full_type_name: str) -> dict[str, Any]:
    """Return rclpy's default for each field, because the classes of rosbags have no defaults."""
    _, field_definitions = TYPESTORE.fielddefs[full_type_name]
    fields = {name: _create_default_value(*definition) for name, definition in field_definitions}
    if full_type_name == "geometry_msgs/msg/Quaternion":
        fields["w"] = 1.0
    return fields


def _create_default_value(node_type: Nodetype, details: Any) -> Any:
    """Return the default of a primitive, a nested message, a fixed-size array or a sequence."""
    if node_type == Nodetype.BASE:
        return _NON_INTEGER_DEFAULTS.get(details[0], 0)
    if node_type == Nodetype.NAME:
        return TYPESTORE.types[details](**_create_default_fields(details))
    (element_node_type, element_details), length = details
    element_count = length if node_type == Nodetype.ARRAY else 0
    if element_node_type == Nodetype.BASE and element_details[0] != "string":
        return np.zeros(element_count, element_details[0])
    return [_create_default_value(element_node_type, element_details)] * element_count

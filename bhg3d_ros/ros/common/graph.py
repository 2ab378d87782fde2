"""Queries of the ROS graph."""

from rclpy.node import Node

DISCOVERY_TIMEOUT = 2.0
"""Seconds after a node's creation by which it has discovered the running nodes."""


def find_other_publishers(node: Node, topic: str) -> list[str]:
    """Return the names of the nodes that publish on `topic`, after remapping, except `node` itself."""
    endpoints = node.get_publishers_info_by_topic(topic)
    names = sorted(f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}" for endpoint in endpoints)
    resolved_topic = node.resolve_topic_name(topic)
    # Another process may have the same node name, so only one entry is removed for each own publisher.
    for publisher in node.publishers:
        if publisher.topic_name == resolved_topic and node.get_fully_qualified_name() in names:
            names.remove(node.get_fully_qualified_name())
    return names

"""Lists the topics that could be the node's input."""

from rclpy.node import Node

from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS

_RESULT_NAMES = {"grasps", *(output.name for output in OUTPUT_TOPICS)}
_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
_IMAGE_TYPE = "sensor_msgs/msg/Image"
_MAX_LISTED_TOPIC_COUNT = 10


def describe_camera_topics(node: Node) -> str:
    """Return a message that lists the published cloud and depth topics, except this package's results."""
    candidate_topics = sorted(
        topic
        for topic, type_names in node.get_topic_names_and_types()
        if {_CLOUD_TYPE, _IMAGE_TYPE} & set(type_names) and topic.rpartition("/")[2] not in _RESULT_NAMES
    )
    published_types = {
        topic: {endpoint.topic_type for endpoint in node.get_publishers_info_by_topic(topic)}
        for topic in candidate_topics
    }
    cloud_topics = [topic for topic in candidate_topics if _CLOUD_TYPE in published_types[topic]]
    image_topics = [topic for topic in candidate_topics if _IMAGE_TYPE in published_types[topic]]
    depth_topics = [topic for topic in image_topics if "depth" in topic]
    text = (
        f"clouds are published on {_format_topics(cloud_topics)}" if cloud_topics else "no topic has clouds"
    )
    if depth_topics:
        text += f"; depth images are published on {_format_topics(depth_topics)}"
    return text


def _format_topics(topics: list[str]) -> str:
    text = ", ".join(topics[:_MAX_LISTED_TOPIC_COUNT])
    omitted_count = len(topics) - _MAX_LISTED_TOPIC_COUNT
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text

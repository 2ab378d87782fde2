"""Prints a JSON description of a recording and of the running system, for bag.launch.py.

It is a separate program because `ros2 launch` runs in the system's Python, which lacks our dependencies.
"""

import json
import sys
import time
from importlib.util import find_spec
from typing import Any

import rclpy
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.ros.common.graph import DISCOVERY_TIMEOUT, find_other_publishers
from bhg3d_ros.ros.common.parameters import NodeParameters
from bhg3d_ros.ros.source_node import PARAMETERS
from bhg3d_ros.sources.recordings import Recording, open_recording


def describe_recording(node: Node) -> dict[str, Any]:
    """Return the fields of `RecordingDescription`. `node` must have source_node's name and parameters."""
    discovery_deadline = time.monotonic() + DISCOVERY_TIMEOUT
    settings = NodeParameters(node, PARAMETERS, read_only=True)
    recording = open_recording(settings["source"], settings["topic"])
    events = recording.read_events(on_malformed_frame=lambda _: None)  # The player reports them.
    recorded_frame_id = next((event.frame_id for event in events if isinstance(event, Frame)), "")
    time.sleep(max(discovery_deadline - time.monotonic(), 0.0))
    global_topics = ["/clock", "/tf", "/tf_static"]
    if recording.format == "rosbag2":
        global_topics.append("/" + recording.topic.lstrip("/"))
    return {
        "path": str(recording.path),
        "topic": recording.topic,
        "info_topic": recording.info_topic,
        "transform_topics": recording.transform_topics,
        "frame_id": settings["frame_id"] or recorded_frame_id,
        "speed": settings["speed"],
        "loop": settings["loop"],
        "live_topics": [topic for topic in global_topics if find_other_publishers(node, topic)],
        "bag_play_error": find_bag_play_error(recording) if "--bag-play" in sys.argv else "",
    }


def find_bag_play_error(recording: Recording) -> str:
    """Return why the installed `ros2 bag play` cannot play `recording`, or an empty string if it can."""
    if recording.format != "rosbag2" or not recording.path.is_dir():
        return "it is not a rosbag2 directory of clouds or uncompressed depth images"
    if not (find_spec("ros2bag") and find_spec("rosbag2_py")):
        return "the package ros2bag is not installed"
    import rosbag2_py

    try:  # Humble fails here on MCAP without its plugin, and on metadata of version 9.
        storage_options = rosbag2_py.StorageOptions(uri=str(recording.path), storage_id="")
        rosbag2_py.SequentialReader().open(storage_options, rosbag2_py.ConverterOptions("", ""))
    except Exception as error:  # The bindings translate C++ exceptions to several types.
        return f"the installed rosbag2 cannot open it: {error}"
    return ""


def main() -> None:
    rclpy.init()
    try:
        print(json.dumps(describe_recording(Node("source"))))
    except (ValueError, OSError, ParameterException) as error:
        sys.exit(str(error))
    finally:
        rclpy.try_shutdown()


if __name__ == "__main__":
    main()

"""The --bag output: the node's output topics as a rosbag2, written without ROS."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from rosbags.interfaces import Connection
from rosbags.rosbag2 import StoragePlugin, Writer

from bhg3d_ros.cli.export.bag_transform_writer import TransformWriter
from bhg3d_ros.cli.export.results import FrameResult
from bhg3d_ros.core.sensing.frame import OPTICAL_FRAME
from bhg3d_ros.messages.codecs.rosbags_factory import (
    TYPESTORE,
    create_header,
    create_message,
    expand_type_name,
)
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS, OutputTopic, encode_output
from bhg3d_ros.sources.bags.transform_sample import TransformSample

_METADATA_VERSION: Final = 8  # The last that Humble parses.


@contextmanager
def open_bag_writer(directory: Path) -> Iterator[Callable[[FrameResult | TransformSample], object]]:
    """Create a bag in `directory`, and yield a function that records a scene's result or a transform.

    A result is logged on every output topic at its frame's stamp; a file's stamp is 0.
    """
    with Writer(directory, version=_METADATA_VERSION, storage_plugin=StoragePlugin.MCAP) as bag:
        connections = {
            topic: bag.add_connection(
                f"/bhg3d/{topic.name}", expand_type_name(topic.type_name), typestore=TYPESTORE
            )
            for topic in OUTPUT_TOPICS
        }
        transform_writer = TransformWriter(bag)

        def write_item(item: FrameResult | TransformSample) -> None:
            if isinstance(item, TransformSample):
                transform_writer.add_transform(item)
                return
            nanoseconds = item.frame.nanoseconds or round((item.frame.stamp or 0.0) * 1e9)
            transform_writer.write_pending(nanoseconds)
            _write_result(bag, connections, item, nanoseconds)

        yield write_item
        transform_writer.write_remaining()


def _write_result(
    bag: Writer, connections: Mapping[OutputTopic, Connection], result: FrameResult, nanoseconds: int
) -> None:
    header = create_header(nanoseconds, result.frame_id or OPTICAL_FRAME)
    sensor_frame_id = result.sensor_frame_id or OPTICAL_FRAME
    for topic, connection in connections.items():
        message = encode_output(topic, create_message, header, result.scene, sensor_frame_id)
        if message is not None:
            bag.write(connection, nanoseconds, TYPESTORE.serialize_cdr(message, connection.msgtype))

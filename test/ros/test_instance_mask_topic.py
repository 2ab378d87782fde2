"""The `instance_mask` topic of a decomposition node in a subprocess, over DDS."""

from array import array

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from node_fixture import create_cloud_message, repeat_periodically, start_node_fixture
from sensor_msgs.msg import Image, PointCloud2
from std_srvs.srv import Trigger
from three_object_scene import render_objects

from bhg3d_ros.messages.codecs.instance_mask import read_instance_mask
from bhg3d_ros.messages.codecs.point_cloud import read_records
from bhg3d_ros.messages.supports import read_supports
from bhg3d_ros.ros.decomposition.node_status import format_stamp


@pytest.fixture(scope="module")
def view():
    return render_objects()


@pytest.fixture(scope="module")
def points(view):
    return view.points[::2, ::2]


@pytest.fixture(scope="module")
def mask(view):
    """1, 2 and 3 on the objects."""
    return np.maximum(view.objects[::2, ::2] + 1, 0).astype(np.uint8)


@pytest.fixture(scope="module")
def running_node(compiled, tmp_path_factory):
    with start_node_fixture(tmp_path_factory.mktemp("masks"), "-p", "capture_timeout:=60.0") as node:
        node.connect_camera()
        node.detector = node.node.create_publisher(Image, "instance_mask", 5)
        node.tables = {}
        node.node.create_subscription(
            PointCloud2,
            "bhg3d/objects",
            lambda table: node.tables.update({format_stamp(table.header.stamp): read_records(table)}),
            5,
        )
        node.wait_until(node.detector.get_subscription_count, "the node to subscribe")
        node.wait_until(lambda: node.node.count_publishers("bhg3d/objects"), "the objects topic")
        node.wait_for_report(
            instance_mask=f"{node.detector.topic_name} is not used: it has a publisher, but no mask came"
        )
        yield node


@pytest.fixture
def node(running_node):
    """The node, with timeouts that no scheduling delay reaches."""
    for name in ("mask_timeout", "stale_after"):
        assert running_node.set_parameter(name, 10.0).successful
    return running_node


def create_mask_message(pixels, encoding="mono8", **fields):
    height, width = pixels.shape
    return Image(
        height=height,
        width=width,
        encoding=encoding,
        is_bigendian=int(pixels.dtype.byteorder == ">"),
        step=width * pixels.itemsize,
        data=array("B", pixels.tobytes()),
        **fields,
    )


def publish_frame(node, points, ordered=True):
    """Publish a cloud, wait until the node has it, and return its header."""
    received_count = int(node.reports[-1]["received"])
    cloud = create_cloud_message(points, ordered=ordered)
    node.camera.publish(cloud)
    node.wait_for_report(received=str(received_count + 1))
    return cloud.header


def receive_detections(node, header):
    stamp = format_stamp(header.stamp)
    node.wait_until(lambda: stamp in node.tables, "the objects")
    return set(node.tables[stamp]["detection"].tolist())


def test_mask_after_newer_frame_reaches_topic_and_labels(node, points, mask):
    first_header = publish_frame(node, points)
    second_header = publish_frame(node, points)
    node.detector.publish(create_mask_message(1000 * mask.astype(">u2"), "mono16", header=first_header))
    assert receive_detections(node, first_header) == {1000, 2000, 3000}
    node.detector.publish(create_mask_message(-mask.astype("i4"), "32SC1", header=second_header))
    assert receive_detections(node, second_header) == {-3, -2, -1}
    outputs = node.wait_until(
        lambda: node.subscriber.get_complete_frames().get(second_header.stamp.sec), "outputs"
    )
    assert any(marker.text.endswith(" mask=-3") for marker in outputs["skeleton"].markers)
    assert len(read_supports(outputs["supports"])[0].outline) >= 4
    node.wait_for_report(state="ok", level=DiagnosticStatus.OK, instance_mask="used")


def test_frame_without_mask_is_answered_and_late_mask_is_reported(node, points, mask):
    assert node.set_parameter("mask_timeout", 0.05).successful
    cloud = create_cloud_message(points, ordered=True)
    node.camera.publish(cloud)
    assert receive_detections(node, cloud.header) == {0}
    assert node.set_parameter("mask_timeout", 0.0).successful
    assert node.set_parameter("stale_after", 1.0).successful
    late_mask = create_mask_message(mask, header=cloud.header)

    def publish_inputs():
        node.detector.publish(late_mask)
        node.camera.publish(create_cloud_message(points[:2, :2]))

    with repeat_periodically(node.node, 0.1, publish_inputs):
        node.wait_for_report("after its frame, and mask_timeout is 0 s", level=DiagnosticStatus.WARN)


@pytest.mark.parametrize(
    ("stride", "encoding", "expected_text"),
    [(2, "mono8", "the mask is 212x120, but the frame is 424x240"), (1, "rgb8", "encoding is 'rgb8'")],
)
def test_bad_mask_is_reported_and_frames_are_answered(node, points, mask, stride, encoding, expected_text):
    assert node.set_parameter("stale_after", 1.0).successful
    headers = []

    def publish_inputs():
        cloud = create_cloud_message(points, ordered=True)
        headers.append(cloud.header)
        node.camera.publish(cloud)
        node.detector.publish(create_mask_message(mask[::stride, ::stride], encoding, header=cloud.header))

    with repeat_periodically(node.node, 0.2, publish_inputs):
        node.wait_for_report(expected_text, state="ok", refused="0")
    assert receive_detections(node, headers[-1]) == {0}


def test_capture_returns_masked_frame_of_unordered_cloud(node, points, mask):
    node.tables.clear()
    is_measured = points[..., 2] > 0
    cloud = create_cloud_message(points)
    mask_message = create_mask_message(mask[is_measured][None])

    def publish_inputs():
        cloud.header.stamp = mask_message.header.stamp = node.node.get_clock().now().to_msg()
        node.camera.publish(cloud)
        node.detector.publish(mask_message)

    with repeat_periodically(node.node, 0.2, publish_inputs):
        node.wait_until(lambda: any(rows["detection"].any() for rows in node.tables.values()), "a match")
        stamp = node.call_service(Trigger, "capture").message
    node.wait_until(lambda: stamp in node.tables, "the objects")
    assert set(node.tables[stamp]["detection"]) == {1, 2, 3}


def test_read_instance_mask_validates_floats_and_sizes():
    assert read_instance_mask(create_mask_message(np.float32([[0, -4]]), "32FC1")).tolist() == [[0, -4]]
    for value in (0.5, np.nan, 2.0**31):
        with pytest.raises(ValueError, match="expected 32-bit integers"):
            read_instance_mask(create_mask_message(np.float32([[0, value]]), "32FC1"))
    with pytest.raises(ValueError, match="data holds 6 bytes"):
        read_instance_mask(create_mask_message(np.zeros((2, 3), np.uint8), "16UC1"))

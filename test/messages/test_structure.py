"""Supports, containers and detections on the output topics and in the diagnostics."""

from dataclasses import replace

import numpy as np
import pytest
from rclpy.serialization import deserialize_message, serialize_message
from tote_scene import CONTAINERS, SUPPORTS, create_tote_scene, remove_objects

from bhg3d_ros.core.geometry.plane import create_plane
from bhg3d_ros.messages.codecs.point_cloud import XYZ_FIELDS, read_records, stack_fields
from bhg3d_ros.messages.containers import read_containers
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.messages.poses_and_images import decode_pose
from bhg3d_ros.messages.skeleton_markers import DELETE_ALL, LINE_STRIP
from bhg3d_ros.messages.supports import read_supports
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.ros.decomposition.node_status import StatusMonitor


@pytest.fixture(scope="module")
def scene():
    return create_tote_scene()


def encode_topic(name, scene):
    """Return the message of the topic `name`, after serialization."""
    (topic,) = (topic for topic in OUTPUT_TOPICS if topic.name == name)
    message = topic.encode(build_message, build_message("std_msgs/Header"), scene)
    return deserialize_message(serialize_message(message), type(message))


def get_points(marker):
    return np.array([(point.x, point.y, point.z) for point in marker.points])


def test_support_markers_are_closed_outlines_in_their_pose(scene):
    _, *markers = encode_topic("supports", scene).markers
    for index, (marker, support) in enumerate(zip(markers, SUPPORTS, strict=True)):
        pose = decode_pose(marker.pose)
        assert (marker.ns, marker.id, marker.type) == ("supports", index, LINE_STRIP)
        assert marker.points[0] == marker.points[-1]
        np.testing.assert_allclose(pose[:3, 2], support.normal, atol=1e-12)
        corners = get_points(marker)[:-1] @ pose[:3, :3].T + pose[:3, 3]
        np.testing.assert_allclose(corners, support.outline, atol=1e-12)


def test_read_supports_returns_bounded_and_unbounded_planes(scene):
    expected_supports = (*SUPPORTS, create_plane((1, 0, 0), (1, 2, 3)))
    supports = read_supports(encode_topic("supports", remove_objects(scene, expected_supports)))
    for support, expected in zip(supports, expected_supports, strict=True):
        for name in ("normal", "point", "outline", "bounds"):
            np.testing.assert_allclose(getattr(support, name), getattr(expected, name), atol=1e-12)


@pytest.mark.parametrize(
    "order", [(0, 1, 2, 3), (0, 3, 2, 1, 0), (0, 2, 1, 3, 0), (0, 0, 1, 2, 0), (0, 1, 0)]
)
def test_read_supports_rejects_malformed_outline(scene, order):
    message = encode_topic("supports", scene)
    message.markers[2].points = [message.markers[2].points[index] for index in order]
    with pytest.raises(ValueError, match="outline of support 1 must be"):
        read_supports(message)


def test_objects_table_names_support_container_and_detection(scene):
    rows = read_records(encode_topic("objects", scene))
    assert rows["object"].tolist() == [item.id for item in scene.objects]
    assert rows[["support", "container", "detection"]].tolist() == [(1, 1, -7), (0, 1, 70000), (-1, -1, 0)]
    expected_centres = [item.points.mean(axis=0) for item in scene.objects]
    np.testing.assert_allclose(stack_fields(rows, XYZ_FIELDS), expected_centres, atol=0.015)
    with pytest.raises(ValueError, match="int32; got 2147483648"):
        encode_topic(
            "objects", replace(scene, objects=tuple(replace(i, detection=2**31) for i in scene.objects))
        )


def test_read_containers_returns_poses_sizes_and_object_ids(scene):
    table, objects = (encode_topic(name, scene) for name in ("containers", "objects"))
    containers = read_containers(table, objects)
    assert [item.object_ids for item in containers] == [(), tuple(item.id for item in scene.objects[:2])]
    for container, expected in zip(containers, CONTAINERS, strict=True):
        np.testing.assert_allclose(container.pose, expected.pose, atol=1e-6)
        np.testing.assert_allclose(container.size, expected.size, atol=1e-6)
    assert read_containers(encode_topic("containers", remove_objects(scene)), objects) == ()
    objects.header.stamp.sec = 1
    with pytest.raises(ValueError, match="different stamps"):
        read_containers(table, objects)


def test_container_is_not_empty_if_its_objects_are_only_unselected(scene):
    unselected_scene = replace(scene, objects=(), _group_indices=())
    assert read_records(encode_topic("containers", unselected_scene))["object_count"].tolist() == [0, 2]


def test_markers_show_container_edges_and_detections(scene):
    _, edges, empty_label, _, full_label = encode_topic("container_markers", scene).markers
    assert (empty_label.text, full_label.text) == ("container 0 is empty", "container 1 holds 2 objects")
    pose, size, _ = CONTAINERS[0]
    endpoints = (get_points(edges) - pose[:3, 3]) @ pose[:3, :3]
    np.testing.assert_allclose(np.abs(endpoints), np.tile(size / 2, (24, 1)))
    assert len(np.unique((endpoints[::2] + endpoints[1::2]).round(6), axis=0)) == 12
    labels = [marker.text for marker in encode_topic("skeleton", scene).markers if marker.ns == "labels"]
    assert [text.partition(" mask=")[2] for text in labels] == ["-7", "70000", ""]


@pytest.mark.parametrize("name", ["supports", "container_markers"])
def test_markers_delete_stale_structure(scene, name):
    assert encode_topic(name, scene).markers[0].action == DELETE_ALL
    for later_scene in (None, remove_objects(scene)):
        assert [marker.action for marker in encode_topic(name, later_scene).markers] == [DELETE_ALL]


@pytest.mark.parametrize(
    ("supports", "containers", "expected_text"),
    [
        ((), (), "no object and no table within the crop"),
        (SUPPORTS[:1], (), "no object on the table within the crop"),
        (SUPPORTS, (), "no object among 2 supports within the crop"),
        ((), CONTAINERS[:1], "no object among 1 container within the crop; container 0 is empty"),
    ],
)
def test_diagnostics_describe_structure(scene, supports, containers, expected_text):
    monitor = StatusMonitor(on_demand=False)
    monitor.is_ready = True
    monitor.record_result(
        build_message("builtin_interfaces/Time"), remove_objects(scene, supports, containers), {}
    )
    assert monitor.get_status(1e6, None).text == expected_text
    values = monitor.get_diagnostic_values()
    assert (int(values["supports"]), int(values["empty_containers"])) == (len(supports), len(containers))

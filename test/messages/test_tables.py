"""Encoding of a scene for the output topics, and decoding of the tables and the planner's input."""

from copy import deepcopy

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from three_object_scene import BOX_CENTRE, BOX_SIZE, CAMERA_POSE, render_objects

from bhg3d_ros import Pipeline
from bhg3d_ros.messages.codecs.point_cloud import (
    XYZ_FIELDS,
    MalformedCloudError,
    read_points,
    read_records,
    stack_fields,
)
from bhg3d_ros.messages.codecs.rosbags_factory import create_message
from bhg3d_ros.messages.grasps import read_grasp_scene
from bhg3d_ros.messages.output_topics import OUTPUT_TOPICS
from bhg3d_ros.messages.tables import QUATERNION_FIELDS, SIZE_FIELDS, read_parts

INT32 = 5  # A datatype of sensor_msgs/PointField.


def encode_all_topics(scene):
    """Return the message of each output topic, or None, by topic name."""
    return {
        topic.name: topic.encode(create_message, create_message("std_msgs/Header"), scene)
        for topic in OUTPUT_TOPICS
    }


@pytest.fixture(scope="module")
def scene():
    return Pipeline().process(render_objects().points, sensor_pose=CAMERA_POSE)


@pytest.fixture(scope="module")
def messages(scene):
    return encode_all_topics(scene)


@pytest.fixture
def mutable_messages(messages):
    return deepcopy(messages)


def test_read_parts_returns_encoded_parts(scene, messages):
    decoded_parts = {part.id: part for part in read_parts(messages["parts"], messages["axes"])}
    expected_parts = {part.id: (item.id, part) for item in scene.objects for part in item.decomposition.parts}
    assert decoded_parts.keys() == expected_parts.keys()
    assert sum(part.hollow for part in decoded_parts.values()) == 1
    for part_id, (object_id, expected_part) in expected_parts.items():
        part = decoded_parts[part_id]
        assert (part.object, part.hollow) == (object_id, expected_part.hollow)
        for name in ("axis", "frames", "radii", "exponent", "sigma"):
            assert getattr(part, name) == pytest.approx(getattr(expected_part, name), abs=1e-5)


@pytest.mark.parametrize(
    ("topic", "field_name", "value", "expected_error"),
    [
        ("parts", "chosen", None, "no field 'chosen'"),
        ("parts", "role", 5, "role is 5"),
        ("parts", "role_probability", None, "no field 'role_probability'"),
        ("axes", "radius_z", None, "no field 'radius_z'"),
        ("axes", "part", 0, "has 0 axis samples"),
        ("axes", "x", 3e38, "x is 3"),
        ("axes", "qw", 5, "unit length"),
        ("axes", "exponent", 0, "exponent is 0"),
        ("shape", "probability", -1, "probability is -1"),
        ("ranges", "column_count", 1e9, "column_count 1000000000"),
        ("ranges", "cell_angle", 0, "cell_angle 0"),
        ("ranges", "ranges", np.nan, "ranges is nan"),
        ("obstacles", "z", np.nan, "z is nan"),
        ("support", "orientation", 1e300, "unit length"),
        ("viewpoint", "position", np.inf, "position is inf"),
    ],
)
def test_readers_reject_missing_or_invalid_field(mutable_messages, topic, field_name, value, expected_error):
    message = mutable_messages[topic]
    if hasattr(message, "pose"):
        getattr(message.pose, field_name).x = value
    elif value is None:
        message.fields = [field for field in message.fields if field.name != field_name]
    else:
        read_records(message)[field_name] = value
    with pytest.raises(MalformedCloudError, match=expected_error):
        read_parts(mutable_messages["parts"], mutable_messages["axes"])
        read_grasp_scene(mutable_messages)


def test_read_grasp_scene_validates_field_of_unexpected_datatype(mutable_messages):
    (field,) = [field for field in mutable_messages["shape"].fields if field.name == "probability"]
    field.datatype = INT32
    with pytest.raises(MalformedCloudError, match="probability is"):
        read_grasp_scene(mutable_messages)


def test_readers_flatten_table_with_height_above_one(mutable_messages):
    axes = mutable_messages["axes"]
    axes.height = 5
    axes.width //= 5
    shape = mutable_messages["shape"]
    shape.height = 2
    shape.width = 10
    shape.data = shape.data[: 20 * shape.point_step]
    assert {part.axis.shape for part in read_parts(mutable_messages["parts"], axes)} == {(25, 3)}
    assert [item.points.shape for item in read_grasp_scene(mutable_messages).objects] == [(20, 3)]


def test_parts_table_contains_each_tree(scene, messages):
    rows = read_records(messages["parts"])
    assert rows["part"].tolist() == [node.id for item in scene.objects for node in item.decomposition.tree]
    for item in scene.objects:
        object_rows = rows[rows["object"] == item.id]
        for node, row in zip(item.decomposition.tree, object_rows, strict=True):
            assert set(object_rows["part"][object_rows["parent"] == node.id]) == set(node.children)
            assert row["probability"] == pytest.approx(node.merge_probability)
        assert object_rows["parent"][-1] == -1


def test_parts_table_boxes_enclose_chosen_parts_and_leaves(scene, messages):
    rows = read_records(messages["parts"])
    for item in scene.objects:
        object_rows = rows[rows["object"] == item.id]
        decomposition = item.decomposition
        for labels in (decomposition.labels, decomposition.hypotheses[0].labels):
            for row in object_rows[np.isin(object_rows["part"], labels)]:
                rotation = Rotation.from_quat(stack_fields(row, QUATERNION_FIELDS))
                offsets = decomposition.points[labels == row["part"]] - stack_fields(row, XYZ_FIELDS)
                half_size = stack_fields(row, SIZE_FIELDS) / 2
                is_inside = (abs(rotation.inv().apply(offsets)) < half_size + 0.005).all(axis=1)
                assert is_inside.mean() > 0.9


def test_parts_table_gives_size_and_centre_of_box_object(messages):
    rows = read_records(messages["parts"])
    (row,) = rows[(rows["chosen"] > 0) & (rows["y"] > 0.15)]
    assert np.sort(stack_fields(row, SIZE_FIELDS)) == pytest.approx(BOX_SIZE, abs=0.004)
    assert stack_fields(row, XYZ_FIELDS) == pytest.approx(BOX_CENTRE, abs=0.003)


@pytest.mark.parametrize(("topic", "observed"), [("segments", 1), ("completion", 0)])
def test_shape_cloud_combines_segments_and_completion(messages, topic, observed):
    shape_records = read_records(messages["shape"])
    records = shape_records[shape_records["observed"] == observed]
    expected_records = read_records(messages[topic])
    for name in expected_records.dtype.names:
        assert (records[name] == expected_records[name]).all()


def test_poses_obstacles_and_images_match_scene(scene, messages):
    support_pose = messages["support"].pose
    support_rotation = Rotation.from_quat([getattr(support_pose.orientation, name) for name in "xyzw"])
    assert support_rotation.apply((0, 0, 1)) == pytest.approx((0, 0, 1), abs=0.002)
    assert support_pose.position.z == pytest.approx(0, abs=0.002)
    viewpoint = messages["viewpoint"].pose.position
    assert [viewpoint.x, viewpoint.y, viewpoint.z] == pytest.approx(CAMERA_POSE[:3, 3])
    assert read_points(messages["obstacles"]) == pytest.approx(scene.obstacles, abs=1e-6)
    for name, labels in (("object_image", scene.object_labels), ("part_image", scene.part_labels)):
        assert (messages[name].data.view("<u2").reshape(480, 848) == np.maximum(labels, 0)).all()


def test_unordered_cloud_without_objects_gives_empty_tables_and_no_image():
    messages = encode_all_topics(Pipeline().process(render_objects([]).points.reshape(-1, 3)))
    assert read_parts(messages["parts"], messages["axes"]) == []
    assert messages["object_image"] is None


def test_encode_without_scene_gives_only_clouds_and_markers():
    topics = {name for name, message in encode_all_topics(None).items() if message}
    assert topics == {
        "segments",
        "skeleton",
        "completion",
        "shape",
        "obstacles",
        "supports",
        "container_markers",
    }


def test_read_parts_returns_roles_or_defaults_for_table_without_them(scene, mutable_messages):
    parts = mutable_messages["parts"]
    expected_parts = {part.id: part for item in scene.objects for part in item.decomposition.parts}
    decoded_parts = read_parts(parts, mutable_messages["axes"])
    assert {part.role for part in decoded_parts} == {"body", "container", "handle"}
    for part in decoded_parts:
        assert part.role == expected_parts[part.id].role
        assert part.role_probability == pytest.approx(expected_parts[part.id].role_probability)
    parts.fields = [field for field in parts.fields if not field.name.startswith("role")]
    decoded_parts = read_parts(parts, mutable_messages["axes"])
    assert {(part.role, part.role_probability) for part in decoded_parts} == {("body", 0.0)}


def test_skeleton_labels_role_of_each_part_that_is_not_a_body(scene, messages):
    labels = {marker.id: marker.text for marker in messages["skeleton"].markers if marker.ns == "roles"}
    parts = [part for item in scene.objects for part in item.decomposition.parts if part.role != "body"]
    assert len(parts) == 2
    assert labels == {part.id: f"{part.role} {part.role_probability:.2f}" for part in parts}

"""Decoding and encoding of PointCloud2 layouts, checked against bytes that are packed one value at a time."""

import struct
from array import array

import numpy as np
import pytest
from node_fixture import create_cloud_message
from rclpy.serialization import serialize_message

from bhg3d_ros import Pipeline
from bhg3d_ros.messages.codecs.colours import assign_part_colours
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError, read_colours, read_points, read_records
from bhg3d_ros.messages.codecs.serialized_cloud import deserialize_cloud
from bhg3d_ros.ros.common.rclpy_factory import build_message
from bhg3d_ros.scene.warm_up_cloud import create_warm_up_cloud

HOLE_VALUES = (0.0, np.nan, np.inf, -np.inf, 65.535)
# The datatypes of sensor_msgs/PointField.
INT16 = 3
UINT32 = 6
FLOAT32 = 7
FLOAT64 = 8
UNKNOWN_DATATYPE = 99


def create_random_fields(rng):
    """Return PointFields by name, in random order with random gaps, and their point_step."""
    datatypes = {
        **{name: int(rng.integers(FLOAT32, FLOAT64 + 1)) for name in "xyz"},
        "rgb": int(rng.integers(UINT32, FLOAT32 + 1)),
        "": FLOAT32,
        "ring": UNKNOWN_DATATYPE,
    }
    fields = {}
    point_step = 0
    for name in rng.permutation(list(datatypes)).tolist():
        offset = point_step + int(rng.integers(4))
        fields[name] = build_message(
            "sensor_msgs/PointField", name=name, offset=offset, datatype=datatypes[name], count=1
        )
        point_step = offset + 8
    return fields, point_step


def encode_with_random_layout(rng, points, colours):
    """Return a PointCloud2 of (H, W, 3) `points` and (H, W) packed `colours`.

    The byte order and the fields are random. Rows are unpadded, padded, or have a stale row_step.
    """
    height, width = colours.shape
    is_bigendian = bool(rng.integers(2))
    byte_order = ">" if is_bigendian else "<"
    fields, point_step = create_random_fields(rng)
    row_padding, row_step_error = [(0, 0), (5, 0), (0, 10**6)][rng.integers(3)]
    row_step = width * point_step + row_padding
    data = array("B", rng.bytes(height * row_step))
    format_codes = {name: "f" if fields[name].datatype == FLOAT32 else "d" for name in "xyz"} | {"rgb": "I"}
    for row, column in np.ndindex(height, width):
        values = (*points[row, column], colours[row, column])
        for (name, format_code), value in zip(format_codes.items(), values, strict=True):
            offset = row * row_step + column * point_step + fields[name].offset
            struct.pack_into(byte_order + format_code, data, offset, value)
    return build_message(
        "sensor_msgs/PointCloud2",
        height=height,
        width=width,
        fields=list(fields.values()),
        is_bigendian=is_bigendian,
        point_step=point_step,
        row_step=row_step + row_step_error,
        data=data,
        is_dense=bool(rng.integers(2)),
    )


@pytest.mark.parametrize("seed", range(100))
def test_read_points_and_read_colours_decode_any_layout(seed):
    rng = np.random.default_rng(seed)
    shape = (int(rng.integers(1, 4)), int(rng.integers(2, 6)))
    points = rng.choice([*rng.normal(size=9), *HOLE_VALUES], (*shape, 3)).astype("f4")
    colours = rng.choice([0xFFFF0000, *rng.integers(2**32, size=3)], shape)  # Opaque red is a NaN as a float.
    message = encode_with_random_layout(rng, points, colours)
    original_data = bytes(message.data)
    np.testing.assert_array_equal(read_points(message), points.squeeze())
    np.testing.assert_array_equal(read_colours(message), (colours[..., None] >> [16, 8, 0] & 255).squeeze())
    assert bytes(message.data) == original_data


@pytest.mark.parametrize("hole_value", HOLE_VALUES)
def test_process_gives_same_labels_for_any_layout_and_hole_value(hole_value):
    valid_points = create_warm_up_cloud()[::7].astype("f4")
    holes = np.tile(np.float32([0, 0, hole_value]), (len(valid_points), 1))
    points = np.stack([valid_points, holes])
    message = encode_with_random_layout(np.random.default_rng(0), points, np.zeros(points.shape[:2], int))
    scene = Pipeline().process(read_points(message))
    expected_labels = Pipeline().process(valid_points).part_labels
    assert expected_labels.max() > 0
    assert (scene.part_labels[1] == -1).all()
    np.testing.assert_array_equal(scene.part_labels[0], expected_labels)


def test_encode_realsense_cloud_matches_driver_layouts():
    points = np.arange(18.0).reshape(2, 3, 3)
    points[0, 1] = np.nan
    points[1, 2] = 0
    unordered = create_cloud_message(points, colours=np.broadcast_to(np.uint8([255, 2, 3]), points.shape))
    assert (unordered.height, unordered.width, unordered.point_step, unordered.row_step) == (1, 4, 20, 120)
    assert [field.offset for field in unordered.fields] == [0, 4, 8, 16]
    assert set(read_records(unordered)["rgb"].view("u4").tolist()) == {0xFF0203}
    np.testing.assert_array_equal(read_points(unordered), points.reshape(-1, 3)[[0, 2, 3, 4]])
    ordered = create_cloud_message(points, ordered=True)
    np.testing.assert_array_equal(read_points(ordered), np.nan_to_num(points))


@pytest.mark.parametrize(
    ("field_index", "attribute", "value", "expected_error"),
    [
        (None, "data", array("B", bytes(95)), "95 bytes.*is 96"),
        (None, "width", 2**32 - 1, "width 4294967295"),
        (None, "height", 0, "height 0"),
        (None, "point_step", 0, "point_step 0"),
        (2, "name", "depth", "no field 'z'.*depth"),
        (2, "offset", 13, "offset 13, past point_step 16"),
        (0, "datatype", 42, "datatype 42"),
        (0, "datatype", INT16, "int16"),
    ],
)
def test_read_points_error_gives_invalid_value(field_index, attribute, value, expected_error):
    message = create_cloud_message(np.ones((6, 3)))
    setattr(message if field_index is None else message.fields[field_index], attribute, value)
    with pytest.raises(MalformedCloudError, match=expected_error):
        read_points(message)


def test_assign_part_colours_is_distinct_within_object_and_stable_by_id():
    assert len(set(assign_part_colours([1, 12, 23, 34]).values())) == 4
    assert assign_part_colours([3, 5])[5] == assign_part_colours([5, 9])[5]


def test_read_records_uses_first_of_duplicate_fields():
    message = create_cloud_message(np.float32([[1, 2, 3]]))
    message.fields[2].name = "x"
    assert read_records(message).tolist() == [(1, 2)]


@pytest.mark.parametrize("frame_id", ["", "a", "ab", "abc", "kameraä"])
def test_deserialize_cloud_equals_rclpy_message(frame_id):
    points = np.random.default_rng(0).random((3, 5, 3), np.float32)
    message = create_cloud_message(points, colours=np.full(points.shape, 9, np.uint8), ordered=True)
    message.header.frame_id = frame_id
    payload = serialize_message(message)
    cloud = deserialize_cloud(build_message, payload)
    assert (cloud.header, cloud.row_step, cloud.is_dense) == (
        message.header,
        message.row_step,
        message.is_dense,
    )
    np.testing.assert_array_equal(read_points(cloud), points)
    assert (read_colours(cloud) == 9).all()
    for size in (0, 10, len(payload) // 2):
        with pytest.raises(ValueError, match="truncated"):
            deserialize_cloud(build_message, payload[:size])


def test_deserialize_cloud_reads_big_endian_cdr():
    fields = struct.pack(">I", 1) + struct.pack(">I2s2xIB3xI", 2, b"x", 0, FLOAT32, 1)
    payload = (
        bytes(4)
        + struct.pack(">iII2s2xII", 7, 8, 2, b"a", 1, 1)
        + fields
        + struct.pack(">?3xIIIf?", 1, 4, 4, 4, 2.5, 1)
    )
    cloud = deserialize_cloud(build_message, payload)
    assert (cloud.header.stamp.sec, cloud.header.frame_id, read_records(cloud)["x"].tolist()) == (
        7,
        "a",
        [2.5],
    )

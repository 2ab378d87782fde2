"""Decoding of compressedDepth images, with the PNG and RVL codecs."""

import struct
from array import array

import numpy as np
import pytest
from bag_writers import CAMERA_MATRIX, DEPTH_IMAGE, deproject_reference, encode_compressed_depth
from node_fixture import create_camera_info

from benchmarks.fuzz.rvl_encoder import encode_rvl
from bhg3d_ros.messages.codecs.compressed_depth import read_compressed_depth
from bhg3d_ros.messages.codecs.point_cloud import MalformedCloudError
from bhg3d_ros.messages.codecs.rvl import decode_rvl
from bhg3d_ros.ros.common.rclpy_factory import build_message


def decode_compressed_image(image_format, data):
    """Return the points of a CompressedImage with `image_format` and the bytes `data`."""
    image = build_message("sensor_msgs/CompressedImage", format=image_format, data=array("B", data))
    return read_compressed_depth(image, create_camera_info(CAMERA_MATRIX, DEPTH_IMAGE.shape))


@pytest.mark.parametrize("format_suffix", ["; compressedDepth png", "; compressedDepth", ""])
@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_read_compressed_depth_decodes_png(encoding, format_suffix):
    depth = DEPTH_IMAGE * (DEPTH_IMAGE > 450)
    points = decode_compressed_image(encoding + format_suffix, encode_compressed_depth(encoding, depth))
    np.testing.assert_allclose(points, deproject_reference(depth / 1000), atol=1e-4)


@pytest.mark.parametrize(
    ("image_format", "data", "expected_error"),
    [
        ("16UC1; compressedDepth zstd", encode_compressed_depth("16UC1"), "zstd'; expected .* png or rvl"),
        ("16UC1", encode_compressed_depth("16UC1", DEPTH_IMAGE.astype("u1")), "expected 16-bit"),
        ("16UC1", encode_compressed_depth("16UC1", DEPTH_IMAGE[:40]), "64x40.*64x48"),
        ("32FC1", bytes(12) + encode_compressed_depth("32FC1")[12:], "quantization has scale 0"),
    ],
    ids=["codec", "8 bits", "size", "quantization"],
)
def test_read_compressed_depth_rejects_invalid_image(image_format, data, expected_error):
    with pytest.raises(MalformedCloudError, match=expected_error):
        decode_compressed_image(image_format, data)


def test_read_compressed_depth_rejects_truncated_or_corrupt_png():
    data = encode_compressed_depth("16UC1")
    for offset in range(12, len(data) - 12, 97):  # Between the transport's header and the PNG's last chunk.
        truncated_data = data[:offset]
        flipped_data = data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]
        for corrupt_data in (truncated_data, flipped_data):
            with pytest.raises(MalformedCloudError, match="corrupt PNG"):
                decode_compressed_image("16UC1", corrupt_data)


def test_decode_rvl_reads_known_stream():
    # Nibbles: 1 zero; 2 non-zeros; +5 as 10 = A 1; -2 as 3; 2 zeros; 1 non-zero; +64 as 128 = 8 8 2.
    data = struct.pack("<4I", 3, 2, 0x12A13218, 0x82000000)
    assert decode_rvl(data).tolist() == [[0, 5, 3], [0, 0, 67]]


@pytest.mark.parametrize("values", [(0,), (1, 65535), (0, 0, 0, 1, 500, 32768, 65535)])
def test_decode_rvl_inverts_encoder(values):
    pixels = np.random.default_rng(0).choice(values, DEPTH_IMAGE.shape).astype("u2")
    np.testing.assert_array_equal(decode_rvl(encode_rvl(pixels)), pixels)


@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_read_compressed_depth_decodes_rvl(encoding):
    depth = DEPTH_IMAGE * (DEPTH_IMAGE > 450)
    pixels = depth if encoding == "16UC1" else (depth > 0) * (10100e3 / DEPTH_IMAGE - 1009)
    data = struct.pack("<iff", 0, 10100, -1009) + encode_rvl(pixels.astype("u2"))
    points = decode_compressed_image(f"{encoding}; compressedDepth rvl", data)
    np.testing.assert_allclose(points, deproject_reference(depth / 1000), atol=1e-4)


@pytest.mark.parametrize(
    "words",
    [
        (0x70000000,),
        (0x07222222,),
        (0xFFFFFFFF,) * 3,
        (0x01150000,),
        (0x01888888, 0x15000000),
        (0x60000000, 1),
    ],
    ids=["zero run", "non-zero run", "long integer", "negative depth", "depth overflow", "unread word"],
)
def test_decode_rvl_rejects_corrupt_stream(words):
    with pytest.raises(MalformedCloudError, match="corrupt RVL"):
        decode_rvl(struct.pack(f"<{2 + len(words)}I", 3, 2, *words))


def test_decode_rvl_rejects_every_truncation():
    data = encode_rvl(DEPTH_IMAGE[:4])
    for size in range(len(data)):
        with pytest.raises(MalformedCloudError, match="corrupt RVL"):
            decode_rvl(data[:size])

"""Arrays, messages and parameter files that exceed a limit, and loaders that must not execute code.

sources/test_source_limits.py covers files and recordings.
"""

import pickle
import struct
import zlib
from array import array
from pathlib import Path

import numpy as np
import pytest
from bag_writers import CAMERA_MATRIX, encode_compressed_depth
from conftest import ROOT
from memory_limit import MIB, start_limited_process

from bhg3d_ros import Config, Pipeline, decompose, limits
from bhg3d_ros.core.numerics import mlp
from bhg3d_ros.core.sensing.ray_binning import bin_rays
from bhg3d_ros.messages.codecs.compressed_depth import read_compressed_depth
from bhg3d_ros.messages.codecs.depth_image import read_depth
from bhg3d_ros.messages.codecs.point_cloud import read_points
from bhg3d_ros.messages.codecs.realsense_cloud import encode_realsense_cloud
from bhg3d_ros.messages.codecs.rosbags_factory import create_message
from bhg3d_ros.scene.tracking import tracker
from bhg3d_ros.scene.warm_up_cloud import create_warm_up_cloud
from bhg3d_ros.sources.files import read_file
from bhg3d_ros.sources.recordings import open_recording

OVERSIZED_SIDE = 65536  # Pixels.


@pytest.fixture(scope="module")
def get_error_message():
    with start_limited_process() as function:
        yield function


def call_with_too_many_points(function):
    function(np.broadcast_to(np.float32(1), (limits.MAX_POINTS + 1, 3)))


def process_points(points):
    Pipeline().process(points)


def test_decompose_rejects_too_many_points_before_copying(get_error_message):
    message = get_error_message(call_with_too_many_points, decompose)
    assert message == "too many points: 20,000,001, and the limit is 20,000,000"


def test_process_rejects_too_many_points(get_error_message):
    assert "too many points" in get_error_message(call_with_too_many_points, process_points)


def test_process_rejects_too_many_objects(monkeypatch):
    monkeypatch.setattr(tracker, "MAX_OBJECTS", 0)
    with pytest.raises(ValueError, match="too many objects"):
        process_points(create_warm_up_cloud())


def create_alias_chain(template):
    """Return YAML with anchors k0 to k40. Each is `template` with an alias of the previous one for @."""
    lines = ["k0: &k0 1\n"]
    for index in range(1, 41):
        value = template.replace("@", f"*k{index - 1}")
        lines.append(f"k{index}: &k{index} {value}\n")
    return "".join(lines)


MALFORMED_PARAMETER_FILES = {
    "deep nesting": "[" * 2000,
    "recursive alias": "&a {b: *a}",
    "invalid bool": "a: !!bool x",
    "invalid timestamp": "a: !!timestamp x",
    "exponential maps": create_alias_chain("{a: @, b: @}"),
    "exponential lists": (
        "a:\n ros__parameters:\n  " + create_alias_chain("[@, @]").replace("\n", "\n  ") + "model.level: *k40"
    ),
    "oversized": "#" * MIB + "\n",
}


@pytest.mark.parametrize("name", MALFORMED_PARAMETER_FILES)
def test_config_load_names_malformed_parameter_file(get_error_message, tmp_path, name):
    path = tmp_path / "a.yaml"
    path.write_text(MALFORMED_PARAMETER_FILES[name])
    assert get_error_message(Config.load, path).startswith(str(path))


@pytest.mark.parametrize("distance", [1e12, 1e25, np.finfo("f4").max])
def test_decompose_treats_distant_point_as_missing(distance):
    sphere_points = np.random.default_rng(0).normal(size=(500, 3))
    sphere_points /= np.linalg.norm(sphere_points, axis=1, keepdims=True)
    labels = decompose(np.vstack([sphere_points, (distance, 0, 0)])).labels
    assert labels.tolist() == [*decompose(sphere_points).labels, -1]


@pytest.mark.parametrize("scale", [1e-20, 1e19])
def test_bin_rays_ignores_points_whose_squared_range_is_outside_float32(scale):
    points = np.random.default_rng(0).uniform(0.5, 1, (500, 3))
    axes = bin_rays(np.vstack([points * scale, points])).range_image.axes
    assert (axes == bin_rays(points).range_image.axes).all()


def create_camera_info(side):
    return create_message("sensor_msgs/CameraInfo", k=CAMERA_MATRIX.ravel(), width=side, height=side)


def decode_oversized_cloud():
    cloud = encode_realsense_cloud(create_message, create_message("std_msgs/Header"), np.ones((1, 3)))
    cloud.width = OVERSIZED_SIDE
    cloud.height = OVERSIZED_SIDE
    read_points(cloud)


def decode_oversized_image():
    side = 5000
    data = array("B", [0]) * (2 * side**2)
    image = create_message(
        "sensor_msgs/Image", encoding="16UC1", width=side, height=side, step=2 * side, data=data
    )
    read_depth(image, create_camera_info(side))


def decode_oversized_png():
    data = bytearray(encode_compressed_depth("16UC1"))
    header_chunk = struct.pack(">4sII5B", b"IHDR", OVERSIZED_SIDE, OVERSIZED_SIDE, 16, 0, 0, 0, 0)
    data[24:45] = header_chunk + zlib.crc32(header_chunk).to_bytes(4, "big")
    image = create_message("sensor_msgs/CompressedImage", format="16UC1", data=np.array(data))
    read_compressed_depth(image, create_camera_info(OVERSIZED_SIDE))


def decode_oversized_rvl():
    data = np.frombuffer(struct.pack("<12xIII", OVERSIZED_SIDE, OVERSIZED_SIDE, 0), "u1")
    image = create_message("sensor_msgs/CompressedImage", format="16UC1; compressedDepth rvl", data=data)
    read_compressed_depth(image, create_camera_info(OVERSIZED_SIDE))


@pytest.mark.parametrize(
    "decode_message",
    [decode_oversized_cloud, decode_oversized_image, decode_oversized_png, decode_oversized_rvl],
)
def test_codecs_reject_oversized_message_before_decoding(get_error_message, decode_message):
    assert "too many points in width" in get_error_message(decode_message)


def test_docs_list_every_limit():
    text = (ROOT / "docs" / "limits.md").read_text()
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            expected_cell = f"| {value // MIB:,} MiB |" if "BYTES" in name else f"| {value:,} |"
            assert expected_cell in text, name


class PicklePayload:
    """An object whose unpickling creates the file `marker_path`."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return Path.touch, (self.marker_path,)


def test_loaders_do_not_execute_code_in_data_weights_or_parameters(tmp_path, monkeypatch):
    marker_path = tmp_path / "executed"
    payload = PicklePayload(marker_path)
    np.save(tmp_path / "a.npy", np.full((5, 3), payload))
    np.savez(tmp_path / "payload.npz", np.array([payload]))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(payload))
    (tmp_path / "metadata.yaml").write_text(f"!!python/object/apply:os.mkdir ['{marker_path}']")
    monkeypatch.setattr(mlp, "WEIGHTS_DIRECTORY", tmp_path)
    for load, source in [
        (read_file, tmp_path / "a.npy"),
        (read_file, tmp_path / "b.npy"),
        (lambda name: mlp.load_network(name, ()), "payload"),
        (Config.load, tmp_path / "metadata.yaml"),
        (open_recording, tmp_path),
    ]:
        with pytest.raises(ValueError):
            load(source)
        assert not marker_path.exists()

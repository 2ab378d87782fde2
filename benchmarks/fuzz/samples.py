"""Small, valid inputs of every kind, for the fuzzer to mutate."""

import struct
from io import BytesIO
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from pypcd4 import Encoding, PointCloud
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from benchmarks.fuzz.rvl_encoder import encode_rvl
from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.realsense_cloud import encode_realsense_cloud
from bhg3d_ros.messages.codecs.rosbags_factory import create_message

INTRINSICS = (150.0, 150.0, 47.5, 35.5)  # fx, fy, cx and cy, in pixels
_HEIGHT = 72
_WIDTH = 96
_DISTORTIONS = {
    "plumb_bob": (-0.3, 0.1, 0.002, -0.001, 0.01),
    "rational_polynomial": (5.1, 3.3, 0.002, -0.001, 0.17, 5.4, 5.0, 0.9),
    "equidistant": (-0.01, 0.04, -0.04, 0.007),
}
CAMERA_INFO_NAMES = ("info", *_DISTORTIONS)
# A compressed 32FC1 image stores scale / depth + offset.
_INVERSE_DEPTH_SCALE = 10100
_INVERSE_DEPTH_OFFSET = -1009


def create_sample_header() -> Any:
    """Return the header of every sample message."""
    stamp = create_message("builtin_interfaces/Time", sec=5)
    return create_message("std_msgs/Header", stamp=stamp, frame_id="optical")


def create_camera_messages() -> dict[str, Any]:
    """Return one frame as a cloud and as each kind of depth image, and each CameraInfo, by name."""
    points = _render_sphere_on_support()
    depth = points[..., 2]
    millimetres = np.rint(1000 * depth).astype("u2")
    inverse_depth = (_INVERSE_DEPTH_SCALE / depth + _INVERSE_DEPTH_OFFSET).astype("u2")
    millimetres_with_holes = millimetres * (np.arange(_WIDTH) % 9 > 1)
    colours = np.full(points.shape, 99, "u1")
    messages = {
        "cloud": encode_realsense_cloud(
            create_message, create_sample_header(), points, colours, ordered=True
        ),
        "info": _create_camera_info(),
        "16UC1": _create_image(millimetres, "16UC1"),
        "32FC1": _create_image(depth.astype("f4"), "32FC1"),
        "png16": _create_compressed_image(millimetres, "16UC1", "png"),
        "png32": _create_compressed_image(inverse_depth, "32FC1", "png"),
        "rvl16": _create_compressed_image(millimetres_with_holes, "16UC1", "rvl"),
        "rvl32": _create_compressed_image(inverse_depth, "32FC1", "rvl"),
    }
    for model, coefficients in _DISTORTIONS.items():
        messages[model] = _create_camera_info(distortion_model=model, d=np.array(coefficients))
    return messages


def _render_sphere_on_support() -> Array:
    """Return the (H, W, 3) points, in metres, of a sphere on the optical axis and a plane behind it."""
    centre_depth = 0.45
    radius = 0.04
    fx, fy, cx, cy = INTRINSICS
    rows, columns = np.indices((_HEIGHT, _WIDTH))
    rays = np.dstack([(columns - cx) / fx, (rows - cy) / fy, np.ones(rows.shape)])
    squared_lengths = (rays**2).sum(axis=2)
    discriminant = centre_depth**2 - squared_lengths * (centre_depth**2 - radius**2)
    sphere_depth = (centre_depth - np.sqrt(np.abs(discriminant))) / squared_lengths
    plane_depth = 0.5 / (1 + 0.7 * rays[..., 1])
    return rays * np.where(discriminant > 0, sphere_depth, plane_depth)[..., None]


def _create_camera_info(**distortion_fields: Any) -> Any:
    fx, fy, cx, cy = INTRINSICS
    return create_message(
        "sensor_msgs/CameraInfo",
        header=create_sample_header(),
        height=_HEIGHT,
        width=_WIDTH,
        k=np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1]),
        **distortion_fields,
    )


def _create_image(pixels: Array, encoding: str) -> Any:
    return create_message(
        "sensor_msgs/Image",
        header=create_sample_header(),
        height=_HEIGHT,
        width=_WIDTH,
        step=pixels.strides[0],
        encoding=encoding,
        data=pixels.view("u1").ravel(),
    )


def _create_compressed_image(pixels: Array, encoding: str, codec: str) -> Any:
    prefix = struct.pack("<iff", 0, _INVERSE_DEPTH_SCALE, _INVERSE_DEPTH_OFFSET)
    payload = _encode_png(pixels) if codec == "png" else encode_rvl(pixels)
    return create_message(
        "sensor_msgs/CompressedImage",
        header=create_sample_header(),
        format=f"{encoding}; compressedDepth {codec}",
        data=np.frombuffer(prefix + payload, "u1"),
    )


def _encode_png(pixels: Array) -> bytes:
    buffer = BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return buffer.getvalue()


def write_files(directory: Path) -> None:
    """Write clouds and meshes in every format into `directory`."""
    points = trimesh.creation.icosphere(2).vertices.astype("f4")
    rows = "".join(f"{x:.5f} {y:.5f} {z:.5f}\n" for x, y, z in points)
    _write_meshes(directory)
    _write_clouds(directory, points)
    _write_text_variants(directory, points, rows)
    _write_ply_variants(directory, points, rows)
    (directory / "depth.png").write_bytes(_encode_png(np.arange(500, 788, dtype="u2").reshape(16, 18)))


def _write_meshes(directory: Path) -> None:
    mesh = trimesh.creation.icosphere(1).apply_scale((1, 2, 3))
    for encoding in ("ascii", "binary"):
        mesh.export(directory / f"mesh_{encoding}.ply", encoding=encoding)
    for name in ("mesh.off", "mesh.obj", "binary.stl"):
        mesh.export(directory / name)
    mesh.export(directory / "ascii.stl", "stl_ascii")


def _write_clouds(directory: Path, points: Array) -> None:
    pcd_cloud = PointCloud.from_xyzrgb_points(np.pad(points, ((0, 0), (0, 1))))
    for pcd_encoding in (Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        pcd_cloud.save(directory / f"{pcd_encoding.value}.pcd", pcd_encoding)
    ply_cloud = trimesh.PointCloud(points, np.full((len(points), 4), 9))
    for encoding in ("ascii", "binary"):
        ply_cloud.export(directory / f"cloud_{encoding}.ply", encoding=encoding)
    np.save(directory / "normals.npy", np.hstack([points, points]))
    np.save(directory / "ordered.npy", points.reshape(9, -1, 3))


def _write_text_variants(directory: Path, points: Array, rows: str) -> None:
    """Write `points` (N, 3) with each delimiter and layout. `rows` has a line "x y z" for each point."""
    np.savetxt(directory / "spaces.xyz", points, "%.6f")
    np.savetxt(directory / "commas.xyz", points, "%g", ",", header="x,y,z")
    np.savetxt(directory / "normals.xyzn", np.hstack([points, points]), "%.6f")
    np.savetxt(directory / "index.txt", np.column_stack([np.arange(len(points)), points]), "%g", "\t")
    named_rows = "".join(f'"P{index}";{row}' for index, row in enumerate(rows.splitlines(keepends=True)))
    spreadsheet_text = "Scan\nName;X [m];Y [m];Z [m]\n" + named_rows.replace(" ", ";").replace(".", ",")
    (directory / "spreadsheet.csv").write_text(spreadsheet_text, "utf-16")
    (directory / "blocks.pts").write_text(2 * f"{len(points)}\n{rows}")
    (directory / "points.off").write_text(f"OFF\n{len(points)} 0 0\n{rows}")
    (directory / "points.obj").write_text("".join(f"v {row}\n" for row in rows.splitlines()))


def _write_ply_variants(directory: Path, points: Array, rows: str) -> None:
    """Write a binary PLY of quads and triangles, and an ASCII one in the RealSense SDK's layout."""
    vertex_header = f"element vertex {len(points)}\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    face_header = "element face 40\nproperty list uchar int vertex_indices\n"
    header = f"ply\nformat binary_little_endian 1.0\n{vertex_header}{face_header}end_header\n"
    faces = 20 * struct.pack("<B4iB3i", 4, 0, 1, 2, 3, 3, 4, 5, 6)
    (directory / "mixed.ply").write_bytes(header.encode() + points.tobytes() + faces)
    header = f"ply\nformat ascii 1.0\ncomment pointcloud saved from Realsense Viewer\n{vertex_header}"
    header += "".join(f"property uchar {name}\n" for name in ("red", "green", "blue")) + "end_header\n"
    (directory / "viewer.ply").write_text(header + rows.replace("\n", "\n9 9 9\n"))


def write_bags(directory: Path, messages: dict[str, Any]) -> None:
    """Write three frames of `create_camera_messages` in every container, with each compression."""
    contents = {"cloud": ["cloud"], "depth": ["info", "16UC1"], "png": ["info", "png32"]}
    for content_name, message_names in contents.items():
        topic_messages = {f"/eye/{name}": messages[name] for name in message_names}
        _write_ros2_bags(directory, content_name, topic_messages)
        _write_ros1_bags(directory, content_name, topic_messages)


def _write_ros2_bags(directory: Path, content_name: str, topic_messages: dict[str, Any]) -> None:
    for plugin, mode in product(rosbag2.StoragePlugin, rosbag2.CompressionMode):
        if (plugin.name, mode.name) != ("SQLITE3", "STORAGE"):
            path = directory / f"{content_name}_{plugin.name}_{mode.name}".lower()
            writer = rosbag2.Writer(path, version=8, storage_plugin=plugin)
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
            _write_messages(writer, topic_messages, is_ros1=False)


def _write_ros1_bags(directory: Path, content_name: str, topic_messages: dict[str, Any]) -> None:
    _write_messages(rosbag1.Writer(directory / f"{content_name}_none.bag"), topic_messages, is_ros1=True)
    for compression in rosbag1.Writer.CompressionFormat:
        writer = rosbag1.Writer(directory / f"{content_name}_{compression.name}.bag")
        writer.set_compression(compression)
        _write_messages(writer, topic_messages, is_ros1=True)


def _write_messages(writer: Any, topic_messages: dict[str, Any], is_ros1: bool) -> None:
    ros2_typestore = get_typestore(Stores.ROS2_JAZZY)
    bag_typestore = get_typestore(Stores.ROS1_NOETIC) if is_ros1 else ros2_typestore
    with writer:
        for topic, message in topic_messages.items():
            type_name = message.__msgtype__
            connection = writer.add_connection(topic, type_name, typestore=bag_typestore)
            data = ros2_typestore.serialize_cdr(message, type_name)
            if is_ros1:
                data = ros2_typestore.cdr_to_ros1(data, type_name)
            for timestamp in (1, 2, 3):
                writer.write(connection, timestamp, data)

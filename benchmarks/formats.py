"""Measures the CPU time to read each file format and to decode depth images."""

import struct
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
from PIL import Image

from benchmarks.fuzz.rvl_encoder import encode_rvl
from bhg3d_ros.messages.codecs.calibration import compute_rays
from bhg3d_ros.messages.codecs.compressed_depth import read_compressed_depth
from bhg3d_ros.messages.codecs.depth_image import read_depth
from bhg3d_ros.messages.codecs.rosbags_factory import create_message
from bhg3d_ros.sources.files import read_file

POINT_COUNTS = (1000, 1_000_000)


def measure_milliseconds(function, repeat_count=3):
    """Return the shortest CPU time of `repeat_count` calls of `function`."""
    return 1e3 * min(repeat(function, timer=time.process_time, number=1, repeat=repeat_count))


def generate_files(point_count):
    """Yield the description, extension and content of a file of `point_count` points in each format."""
    points = np.random.default_rng(0).normal(size=(point_count, 3)).astype("<f4")
    rows = [f"{x:.6f} {y:.6f} {z:.6f}" for x, y, z in points.tolist()]
    text = "\n".join([*rows, ""])
    yield "XYZ", "xyz", text.encode()
    named_rows = "".join(f"P{index} {row}\n" for index, row in enumerate(rows))
    yield "CSV with a name column", "csv", f"name x y z\n{named_rows}".replace(" ", ",").encode()
    yield "UTF-16 with decimal commas", "txt", text.replace(" ", ";").replace(".", ",").encode("utf-16")
    yield "PTS with 7 columns", "pts", (f"{point_count}\n" + text.replace("\n", " 0 120 130 140\n")).encode()
    header = f"comment pointcloud saved from Realsense Viewer\nelement vertex {point_count}\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += f"element face {point_count}\nproperty list uchar int vertex_indices\nend_header\n"
    binary_body = points.tobytes() + point_count * struct.pack("<B3i", 3, 0, 1, 2)
    yield (
        "RealSense PLY, binary",
        "ply",
        f"ply\nformat binary_little_endian 1.0\n{header}".encode() + binary_body,
    )
    ascii_body = text + point_count * "3 0 1 2\n"
    yield "RealSense PLY, ASCII", "ply", f"ply\nformat ascii 1.0\n{header}{ascii_body}".encode()


def print_file_times(directory):
    """Print the time to read each format, from files that are written to `directory`."""
    times: dict[str, list[float]] = {}
    for point_count in POINT_COUNTS:
        for description, extension, content in generate_files(point_count):
            path = directory / f"cloud.{extension}"
            path.write_bytes(content)
            times.setdefault(description, []).append(measure_milliseconds(partial(read_file, path)))
    print("| File | 1,000 points | 1,000,000 points |\n|---|---|---|")
    for description, (small_time, large_time) in times.items():
        print(f"| {description} | {small_time:.1f} ms | {large_time:,.0f} ms |")


def print_depth_times(directory):
    """Print the time to decode each kind of depth image. A PNG file is written to `directory`."""
    size = {"height": 480, "width": 848}
    noise = np.random.default_rng(0).integers(0, 4, (480, 848))
    pixels = (600 + np.arange(480)[:, None] + noise).astype("u2")
    image = create_message(
        "sensor_msgs/Image", encoding="16UC1", step=1696, data=pixels.view("u1").ravel(), **size
    )
    rvl_data = np.frombuffer(bytes(12) + encode_rvl(pixels), "u1")
    rvl_image = create_message(
        "sensor_msgs/CompressedImage", format="16UC1; compressedDepth rvl", data=rvl_data
    )
    camera_matrix = np.array([425.0, 0, 424, 0, 425, 240, 0, 0, 1])
    distortion = np.array([-0.32, 0.1, 0.001, 0.002, 0])
    pinhole_info = create_message("sensor_msgs/CameraInfo", k=camera_matrix, **size)
    distorted_info = create_message(
        "sensor_msgs/CameraInfo", k=camera_matrix, d=distortion, distortion_model="plumb_bob", **size
    )
    png_path = directory / "depth.png"
    Image.fromarray(pixels).save(png_path)

    def read_first_distorted_frame():
        compute_rays.cache_clear()
        return read_depth(image, distorted_info)

    cases = {
        "Without distortion": lambda: read_depth(image, pinhole_info),
        "With distortion": lambda: read_depth(image, distorted_info),
        "With distortion, first frame": read_first_distorted_frame,
        "RVL": lambda: read_compressed_depth(rvl_image, pinhole_info),
        "PNG file": lambda: read_file(png_path, intrinsics=(425, 425, 424, 240)),
    }
    print("\n| Depth image, 848x480 | Time |\n|---|---|")
    for description, function in cases.items():
        print(f"| {description} | {measure_milliseconds(function, 20):.1f} ms |")


def main():
    with TemporaryDirectory() as temporary_directory:
        print_file_times(Path(temporary_directory))
        print_depth_times(Path(temporary_directory))


if __name__ == "__main__":
    main()

"""Runs and times PCL's CPC, LCCP and tabletop pipeline in a subprocess. pcl/driver.cpp has the protocol."""

import struct
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from bhg3d_ros.array_types import Array

_SOURCE_DIRECTORY = Path(__file__).parent / "pcl"
_BUILD_DIRECTORY = Path(__file__).parents[1] / "build" / "pcl_peer"
_METHODS = ("cpc", "lccp", "tabletop")  # in the order of the driver's `Method`


def build_driver() -> None:
    """Compile the driver, or exit with the compiler's errors."""
    configure_command = ["cmake", "-Wno-dev", "-S", str(_SOURCE_DIRECTORY), "-B", str(_BUILD_DIRECTORY)]
    build_command = ["cmake", "--build", str(_BUILD_DIRECTORY)]
    for command in (configure_command, build_command):
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"could not build the PCL peer; it needs libpcl-dev and cmake:\n{result.stderr}")


@cache
def _start_driver() -> subprocess.Popen:
    return subprocess.Popen([_BUILD_DIRECTORY / "driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run_pcl(
    method: str, points: Array, normals: Array | None = None, voxel_size: float = 0.0
) -> tuple[Array, float]:
    """Return PCL's labels (N,) for `points` (N, 3), 0 where it gives none, and its time in seconds.

    `method` is "cpc", "lccp" or "tabletop". Without `normals` (N, 3), the sensor is at the origin.
    """
    if normals is None:
        normals = np.full(points.shape, np.nan)
    rows = np.hstack((points, normals)).astype("f4")
    driver = _start_driver()
    assert driver.stdin is not None and driver.stdout is not None
    driver.stdin.write(struct.pack("iif", _METHODS.index(method), len(rows), voxel_size) + rows.tobytes())
    driver.stdin.flush()
    (seconds,) = struct.unpack("d", driver.stdout.read(8))
    return np.frombuffer(driver.stdout.read(4 * len(rows)), np.int32), seconds


def segment_with_pcl(
    method: str, points: Array, normals: Array | None = None, voxel_size: float | None = None
) -> tuple[Array, float]:
    """Like `run_pcl`, but an unlabelled point takes the nearest label.

    `voxel_size` is in the unit of `points`, and defaults to their spacing.
    """
    if voxel_size is None:
        voxel_size = _estimate_point_spacing(points)
    labels, seconds = run_pcl(method, points, normals, voxel_size)
    labelled_indices = np.flatnonzero(labels)
    if len(labelled_indices) == 0:
        return labels, seconds
    _, nearest_indices = KDTree(points[labelled_indices]).query(points)
    return labels[labelled_indices[nearest_indices]], seconds


def _estimate_point_spacing(points: Array) -> float:
    """Return the square root of the area per point, from the distance to the tenth neighbour."""
    distances, _ = KDTree(points).query(points, 11)
    return float(np.median(distances[:, 10]) * np.sqrt(np.pi / 10.5))

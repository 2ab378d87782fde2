"""Reads cloud, mesh and depth image files, selecting the reader by extension."""

import warnings
from importlib import import_module
from pathlib import Path
from textwrap import shorten

import numpy as np

from bhg3d_ros.limits import MAX_FILE_BYTES, check_limit
from bhg3d_ros.sources.formats.cloud_file import CloudFile

# Each extension's module and reader function. The module is imported on use.
FILE_FORMATS = {
    "pcd": ("pcd", "read_pcd"),
    "ply": ("ply", "read_ply"),
    **dict.fromkeys(("xyz", "xyzn", "csv", "txt", "asc", "pts"), ("text_tables", "read_table")),
    "npy": ("npy", "read_npy"),
    "off": ("off_obj_stl", "read_off"),
    "obj": ("off_obj_stl", "read_obj"),
    "stl": ("off_obj_stl", "read_stl"),
    "png": ("depth_png", "read_png"),
}
DEFAULT_DEPTH_SCALE = 0.001  # Metres per pixel value.
_MAX_CAUSE_LENGTH = 300  # Characters. Parsers quote the invalid line, whatever its length.


def read_file(
    path: str | Path,
    *,
    intrinsics: tuple[float, float, float, float] | None = None,
    depth_scale: float = DEFAULT_DEPTH_SCALE,
) -> CloudFile:
    """Return a cloud as it is stored, or deterministic, even samples of a mesh with their faces' normals.

    A depth PNG needs `intrinsics`, (fx, fy, cx, cy) in pixels, and `depth_scale` in metres per pixel value.
    Raises OSError or ValueError, in one line that names the file and the cause.
    """
    path = Path(path)
    extension = path.suffix[1:].lower()
    byte_count = path.stat().st_size
    if extension not in FILE_FORMATS:
        raise ValueError(
            f"{path}: expected a cloud, mesh or depth image ending in .{', .'.join(FILE_FORMATS)}"
        )
    if not byte_count:
        raise ValueError(f"{path}: the file is empty")
    if extension != "png" and (intrinsics is not None or depth_scale != DEFAULT_DEPTH_SCALE):
        raise ValueError(
            f"{path}: --intrinsics and the depth scale apply only to a depth PNG, not to .{extension}"
        )
    depth_arguments = (intrinsics, depth_scale) if extension == "png" else ()
    module_name, function_name = FILE_FORMATS[extension]
    read_cloud = getattr(import_module(f"bhg3d_ros.sources.formats.{module_name}"), function_name)
    try:
        check_limit(byte_count, MAX_FILE_BYTES, "bytes")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _normalise_cloud(read_cloud(path, *depth_arguments))
    except (OSError, ImportError):
        raise
    except Exception as error:  # On a corrupt file, the parsers raise exceptions of any type.
        cause = str(error) if isinstance(error, ValueError) else f"truncated or corrupt ({error!r})"
        raise ValueError(
            f"{path}: cannot be read as {extension.upper()}: {shorten(cause, _MAX_CAUSE_LENGTH)}"
        ) from error


def _normalise_cloud(cloud: CloudFile) -> CloudFile:
    """Return `cloud` with floating-point points, and unordered if it has only one row or column."""
    points = cloud.points.astype(np.result_type(cloud.points.dtype, np.float32), copy=False)
    if not points.size:
        raise ValueError("the file contains no points")
    if points.ndim == 3 and min(points.shape[:2]) == 1:
        normals = None if cloud.normals is None else cloud.normals.reshape(-1, 3)
        return cloud._replace(points=points.reshape(-1, 3), normals=normals)
    return cloud._replace(points=points)

"""NumPy's NPY files."""

import math
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from bhg3d_ros.limits import MAX_POINTS, check_limit
from bhg3d_ros.sources.formats.cloud_file import CloudFile, create_cloud, validate_item_count


def read_npy(path: Path) -> CloudFile:
    """Return the (N, 3) or (H, W, 3) points. Three more columns are normals if they have unit length."""
    _validate_header(path)
    values = np.load(path, allow_pickle=False)
    return create_cloud(values[..., :3], values[..., 3:])


def _validate_header(path: Path) -> None:
    """Raise ValueError unless the header describes a cloud that is within the limits and is complete."""
    with path.open("rb") as file:
        if npy_format.read_magic(file) == (1, 0):
            shape, _, dtype = npy_format.read_array_header_1_0(file)
        else:
            shape, _, dtype = npy_format.read_array_header_2_0(file)
        data_byte_count = path.stat().st_size - file.tell()
    if dtype.kind not in "fiu":
        raise ValueError(f"expected real numbers; got {dtype}")
    if len(shape) not in (2, 3) or shape[-1] not in (3, 6) or min(shape) < 0:
        raise ValueError(f"expected shape (N, 3) or (H, W, 3), or 6 columns with normals; got {shape}")
    point_count = math.prod(shape[:-1])
    check_limit(point_count, MAX_POINTS, "points")
    stored_count = data_byte_count // (shape[-1] * dtype.itemsize)
    validate_item_count(min(stored_count, point_count), point_count, "points")

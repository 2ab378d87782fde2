"""The --ply output: the input points with their labels, as a binary PLY file."""

from pathlib import Path

import numpy as np

from bhg3d_ros.cli.export.display_geometry import compute_label_colours
from bhg3d_ros.cli.export.results import FrameResult
from bhg3d_ros.messages.codecs.point_cloud import XYZ_FIELDS

_PLY_TYPE_NAMES = {"<f4": "float", "<f8": "double", "|u1": "uchar", "<i4": "int"}


def save_ply(path: Path, result: FrameResult) -> None:
    """Write the points of `result` to `path`, without holes. The property `index` is the input row."""
    points = result.compute_points()
    indices = np.flatnonzero(np.isfinite(points).all(axis=1))
    object_labels, part_labels = (labels[indices] for labels in result.compute_labels())
    hypotheses = [item.decomposition.hypothesis for item in result.objects]
    colours = np.rint(255 * compute_label_colours(part_labels, hypotheses))
    coordinate_dtype = "<f4" if points.itemsize == 4 else "<f8"
    fields = [
        *((name, coordinate_dtype) for name in XYZ_FIELDS),
        *((name, "|u1") for name in ("red", "green", "blue")),
        *((name, "<i4") for name in ("object", "part", "index")),
    ]
    columns = [*points[indices].T, *colours.T, object_labels, part_labels, indices]
    records = np.rec.fromarrays(columns, np.dtype(fields))
    properties = "".join(f"property {_PLY_TYPE_NAMES[dtype]} {name}\n" for name, dtype in fields)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(indices)}\n{properties}end_header\n"
    path.write_bytes(header.encode() + records.tobytes())

"""PointCloud2 messages with the memory layout of the realsense2_camera driver."""

from __future__ import annotations

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.messages.codecs.colours import pack_colours
from bhg3d_ros.messages.codecs.message_types import Message, MessageFactory
from bhg3d_ros.messages.codecs.point_cloud import XYZ_FIELDS, encode_cloud

_XYZ_DTYPE = np.dtype({"names": XYZ_FIELDS, "formats": ["f4"] * 3, "offsets": [0, 4, 8], "itemsize": 16})
_XYZRGB_DTYPE = np.dtype({"names": (*XYZ_FIELDS, "rgb"), "formats": ["f4"] * 4, "offsets": [0, 4, 8, 16]})


def encode_realsense_cloud(
    create_message: MessageFactory,
    header: Message,
    points: Array,
    colours: Array | None = None,
    ordered: bool = False,
) -> Message:
    """Return the PointCloud2 that the driver would publish for `points`.

    Args:
        create_message: The factory of the message and its fields.
        header: The message's std_msgs/Header.
        points: (H, W, 3) or (N, 3), in metres in the frame of `header`; zeros or NaN in holes.
        colours: Shaped like `points`: red, green and blue from 0 to 255.
        ordered: If true, holes are encoded as zeros. Otherwise they are omitted, but `row_step` still
            counts them, as the driver's does.
    """
    x, y, z = np.moveaxis(points, -1, 0)
    is_measured = np.isfinite(x) & np.isfinite(y) & np.isfinite(z) & ((x != 0) | (y != 0) | (z != 0))
    channels = {"x": x, "y": y, "z": z}
    if colours is not None:
        channels["rgb"] = pack_colours(colours).view(np.float32)
    dtype = _XYZ_DTYPE if colours is None else _XYZRGB_DTYPE
    records = np.zeros(is_measured.shape if ordered else is_measured.sum(), dtype)
    for name, values in channels.items():
        records[name] = np.where(is_measured, values, np.float32(0)) if ordered else values[is_measured]
    cloud = encode_cloud(create_message, header, records, is_dense=not ordered)
    if not ordered:
        cloud.row_step = is_measured.size * cloud.point_step
    return cloud

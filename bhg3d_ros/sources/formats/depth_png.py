"""16-bit depth images in PNG files."""

from pathlib import Path

import numpy as np

from bhg3d_ros.messages.codecs.calibration import Calibration, compute_rays
from bhg3d_ros.messages.codecs.depth_image import deproject_depth
from bhg3d_ros.messages.codecs.png import decode_png
from bhg3d_ros.sources.formats.cloud_file import CloudFile


def read_png(path: Path, intrinsics: tuple[float, ...] | None, depth_scale: float) -> CloudFile:
    """Return the (H, W, 3) points of a rectified depth image, in metres in the optical frame.

    `intrinsics` is (fx, fy, cx, cy) in pixels, and `depth_scale` is in metres per pixel value.
    """
    pixels = decode_png(path.read_bytes())
    if intrinsics is None:
        raise ValueError("a depth image needs its camera's intrinsics: pass --intrinsics FX FY CX CY")
    intrinsics = tuple(map(float, intrinsics))
    if len(intrinsics) != 4 or not np.isfinite(intrinsics).all() or min(intrinsics[:2]) <= 0:
        raise ValueError(f"--intrinsics FX FY CX CY must be finite, with FX and FY above 0; got {intrinsics}")
    if not 0 < depth_scale < np.inf:
        raise ValueError(f"the depth scale must be finite and above 0; got {depth_scale}")
    height, width = pixels.shape
    rays = compute_rays(Calibration((width, height), intrinsics))
    return CloudFile(deproject_depth(pixels * np.float32(depth_scale), "32FC1", rays), is_camera_view=True)

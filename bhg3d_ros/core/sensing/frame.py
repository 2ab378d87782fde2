"""The input type that every source, the command and the node pass to the pipeline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array

OPTICAL_FRAME = "camera_depth_optical_frame"


class ConvexMask(NamedTuple):
    """A convex region, such as a robot's link, whose content is neither object nor obstacle."""

    planes: Array
    """(K, 4) a polytope of `core.geometry.polytopes`, in its own frame."""
    pose: Array
    """(4, 4) from that frame to the frame of the results."""


Mask = ConvexMask | tuple[ArrayLike, ArrayLike, ArrayLike | None]
"""The tuple is a `scene.workspace.Box`."""


class Frame(NamedTuple):
    """One point cloud, with its stamp and the sensor's pose."""

    points: Array
    """(H, W, 3) or (N, 3), in metres; NaN or zero where nothing was measured."""
    stamp: float | None = None
    """Seconds; None for a file."""
    colours: Array | None = None
    """uint8 red, green and blue, with the shape of `points`."""
    frame_id: str = ""
    """The TF frame of `points`, if the source names one."""
    nanoseconds: int | None = None
    """The exact recorded stamp, for which a float has too little precision."""
    normals: Array | None = None
    """With the shape of `points`, if the source file has them."""
    viewpoint: ArrayLike | None = None
    """(3,) the sensor's position in the frame of `points`. None is the origin."""
    sensor_pose: ArrayLike | None = None
    """(4, 4) from the frame of `points` to that of the results. None is the identity."""
    up: ArrayLike | None = None
    """(3,) the upward direction in the frame of the results, if known."""
    box_pose: ArrayLike | None = None
    """(4, 4) the crop box's frame in that of the results. None is the identity."""
    masks: Sequence[Mask] = ()
    """Regions whose content is neither object nor obstacle."""
    instance_mask: ArrayLike | None = None
    """A detector's integer for each of `points`, with 0 for nothing: (H, W) or (N,)."""
    camera_matrix: Array | None = None
    """(3, 3) if `points` are the image of a pinhole camera, and the source knows it."""
    is_shared: bool = True
    """Whether the memory of `points` may be overwritten later. If not, a result may refer to it."""


def find_zero_points(points: Array) -> Array:
    """Return a mask (...) of those of (..., 3) `points` that are exactly zero, as a camera's holes are."""
    is_zero: Array = (points[..., 0] == 0) & (points[..., 1] == 0) & (points[..., 2] == 0)
    return is_zero

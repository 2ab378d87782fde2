"""The range image of one camera pose, from which free space is derived.

The image is a stereographic projection of the ray directions about their mean.
"""

from __future__ import annotations

from typing import NamedTuple

from bhg3d_ros.array_types import Array

IMAGE_MARGIN = 4
"""The width, in cells, of the empty border, so that a measured cell's neighbours need no bounds check."""
SURFACE_THICKNESS = 4.0
"""The maximum distance behind a cell's nearest point, in cell widths, of a point of the same surface."""


class RangeImage(NamedTuple):
    """A range image and its camera pose, in the frame and unit of the points."""

    position: Array
    """(3,) float64 position of the camera."""
    axes: Array
    """(3, 3) float64 rows: the directions of increasing column, of increasing row, and of the mean ray."""
    cell_angle: float
    """The angular width of the cell on the mean ray, in radians."""
    centre_column: float
    """The column at which the mean ray meets the image."""
    centre_row: float
    """The row at which the mean ray meets the image."""
    ranges: Array
    """(rows, columns) float32 distance to the nearest surface in each cell; 0 for unknown."""

    def transform(self, pose: Array) -> RangeImage:
        """Return the image in another frame, given the (4, 4) rigid transform `pose` into it."""
        rotation = pose[:3, :3]
        return self._replace(position=rotation @ self.position + pose[:3, 3], axes=self.axes @ rotation.T)

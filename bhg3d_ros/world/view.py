"""One frame as evidence about remembered points. In metres, in the world's frame."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, subtract, transform_point
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import locate_point
from bhg3d_ros.scene.segmented_frame import SegmentedFrame
from bhg3d_ros.scene.supports.planar_patches import compute_plane_tolerance

# The state of a remembered point in a view. A point on a segment has that segment's index instead.
ON_STRUCTURE = -1
HIDDEN = -2
UNKNOWN = -3
FREE = -4

_EDGE_RADIUS = 2  # cells by which an outline may be misplaced
_MIN_FACING_COSINE = 0.05
_MIN_SLANT_COSINE = 0.35  # bounds the tolerance along the ray on a slanted surface


class PointStates(NamedTuple):
    """What a view shows at N remembered points. Each field is (N,)."""

    states: Array
    cells: Array
    """The flat index of the cell on each point's ray."""
    offsets: Array
    """From the point to that cell's mean, along the point's normal. Infinite if the two cannot correspond."""


class ViewImage(NamedTuple):
    """The C cells of a view. See `View`."""

    range_image: RangeImage
    cell_states: Array
    cell_means: Array
    """(C, 4) in the sensor's frame."""
    pose: Array
    max_range: float


@dataclass(frozen=True, eq=False)
class View:
    """A segmented frame with its pose. A segment is one of the frame's objects."""

    frame: SegmentedFrame
    index: int
    """It counts the world's frames."""
    cell_states: Array
    """(C,) int32 by flat cell index: a segment's index, or ON_STRUCTURE."""

    @property
    def pose(self) -> Array:
        """(4, 4) from the sensor's frame to the world's."""
        return self.frame.surfaces.workspace.pose

    @cached_property
    def range_image(self) -> RangeImage:
        """The measured ranges."""
        return self.frame.surfaces.binning.range_image.transform(self.pose)

    @cached_property
    def image(self) -> ViewImage:
        """The view as kernels take it."""
        surfaces = self.frame.surfaces
        cell_means = surfaces.binning.cell_means.reshape(-1, 4)
        return ViewImage(
            self.range_image, self.cell_states, cell_means, self.pose, surfaces.workspace.crop.max_range
        )

    @cached_property
    def clouds(self) -> list[Array]:
        """The cell means (N, 3) of each segment."""
        return self.frame.compute_clouds()

    def transform_to_sensor(self, points: Array) -> Array:
        """Return (..., 3) `points` in the sensor's frame."""
        return np.asarray((points - self.pose[:3, 3]) @ self.pose[:3, :3])

    def replace_pose(self, pose: Array) -> View:
        """Return the same frame with another `pose` (4, 4)."""
        surfaces = self.frame.surfaces
        surfaces = replace(surfaces, workspace=replace(surfaces.workspace, pose=pose))
        return replace(self, frame=self.frame._replace(surfaces=surfaces))

    def classify_points(self, points: Array, normals: Array) -> PointStates:
        """Return the states of `points` (N, 3) with unit `normals` (N, 3)."""
        return classify_points(self.image, points, normals)

    def classify_samples(self, samples: Array) -> PointStates:
        """Return the states of `samples` (N, 6): points and their normals."""
        return self.classify_points(samples[:, :3].copy(), samples[:, 3:].copy())


def create_view(frame: SegmentedFrame, index: int) -> View:
    """Return the view of `frame`, with the pose that it was given."""
    cell_states = np.full(frame.surfaces.binning.range_image.ranges.size, ON_STRUCTURE, np.int32)
    for segment, cells in enumerate(frame.object_cells):
        cell_states[cells] = segment
    return View(frame, index, cell_states)


@kernel
def find_free_points(range_image: RangeImage, points: Array) -> Array:
    """Return a mask (N,) of the `points` (N, 3) that `range_image` sees through, despite small errors."""
    is_free = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        row, column, point_range = locate_point(range_image, points[i, 0], points[i, 1], points[i, 2])
        is_free[i] = _is_free(range_image.ranges, row, column, point_range)
    return is_free


@inlined
def _is_free(ranges: Array, row: int, column: int, point_range: float) -> bool:
    """Return whether the cell, and every measured one around it, is well beyond `point_range`."""
    min_range = point_range + compute_plane_tolerance(point_range)
    if ranges[row, column] <= min_range:
        return False
    for i in range(row - _EDGE_RADIUS, row + _EDGE_RADIUS + 1):
        for j in range(column - _EDGE_RADIUS, column + _EDGE_RADIUS + 1):
            if 0 < ranges[i, j] <= min_range:
                return False
    return True


@kernel
def classify_points(image: ViewImage, points: Array, normals: Array) -> PointStates:
    """Return the states of `points` (N, 3) with unit `normals` (N, 3)."""
    range_image, cell_states, cell_means, pose, max_range = image
    states = np.empty(len(points), np.int32)
    cells = np.empty(len(points), np.int64)
    offsets = np.empty(len(points))
    camera = (pose[0, 3], pose[1, 3], pose[2, 3])
    for i in range(len(points)):
        point = get_row(points, i)
        normal = get_row(normals, i)
        row, column, point_range = locate_point(range_image, point[0], point[1], point[2])
        cells[i] = row * range_image.ranges.shape[1] + column
        offsets[i] = math.inf
        if range_image.ranges[row, column] == 0 or point_range > max_range:
            states[i] = UNKNOWN
            continue
        cosine = dot(normal, subtract(camera, point)) / point_range
        clearance = range_image.ranges[row, column] - point_range
        tolerance = compute_plane_tolerance(point_range) / max(cosine, _MIN_SLANT_COSINE)
        if cosine > _MIN_FACING_COSINE:
            offsets[i] = dot(normal, subtract(transform_point(pose, get_row(cell_means, cells[i])), point))
        if cosine > _MIN_FACING_COSINE and abs(clearance) < tolerance:
            states[i] = cell_states[cells[i]]
        elif _is_free(range_image.ranges, row, column, point_range):
            states[i] = FREE
        else:
            states[i] = HIDDEN if clearance < 0 else UNKNOWN
    return PointStates(states, cells, offsets)

"""The input points that belong to a frame's objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.sensing.point_cell_map import PointCellMap, build_point_cell_map
from bhg3d_ros.core.sensing.ray_binning import Binning


@dataclass(frozen=True, eq=False)
class ObjectPoints:
    """The M input points in G groups of cells, and their positions in the input."""

    _input_points: Array  # (..., 3) with the sensor at the origin; emptied by `detach_input`
    _binning: Binning
    _cell_groups: Sequence[Array]

    @cached_property
    def cell_map(self) -> PointCellMap:
        """From the input points to the concatenated groups."""
        return build_point_cell_map(self._binning, list(self._cell_groups))

    @cached_property
    def points(self) -> Array:
        """(M, 3) in the order of `cell_map`."""
        rows = self._input_points.reshape(-1, 3)
        indices = self.cell_map.point_indices
        # `take` is faster than indexing, but it would first copy all of a strided cloud.
        return rows.take(indices, axis=0) if rows.flags.c_contiguous else rows[indices]

    @cached_property
    def group_starts(self) -> Array:
        """(G + 1,) the position of each group's first cell in that concatenation, and then its length."""
        return np.cumsum([0, *map(len, self._cell_groups)])

    def detach_input(self) -> ObjectPoints:
        """Return a copy that no longer refers to the input, which its owner may then overwrite."""
        detached = replace(self, _input_points=np.empty((*self._input_points.shape[:-1], 0)))
        vars(detached).update(cell_map=self.cell_map, points=self.points)
        return detached

    def select_points(self, group_index: int) -> Array:
        """Return the points (N, 3) of one group."""
        start, stop = self.group_starts[group_index : group_index + 2]
        positions = self.cell_map.cell_positions
        return self.points.compress((start <= positions) & (positions < stop), axis=0)

    def expand_labels(self, cell_labels: Array) -> Array:
        """Return an int32 label for each input point: that of its cell in `cell_labels` (C,), or -1."""
        return self.cell_map.expand_labels(cell_labels).reshape(self._input_points.shape[:-1])


def gather_object_points(
    points: Array, binning: Binning, cell_groups: list[Array], is_shared: bool
) -> ObjectPoints:
    """Return the binned (..., 3) `points` that are in `cell_groups`: each object's flat cell indices.

    They are copied now if `points` `is_shared` with the caller, and otherwise found when first read.
    """
    object_points = ObjectPoints(points, binning, cell_groups)
    return object_points.detach_input() if is_shared else object_points

"""The predicted shape of an object of a scene, which scenes share while it does not change. In metres."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.surface_completion import (
    Completion,
    CompletionInput,
    PredictedShape,
    complete_surface,
)
from bhg3d_ros.core.completion.voxel_grid import VoxelGrid
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.numerics.jit import assume_column_count, kernel
from bhg3d_ros.core.numerics.linear_algebra import get_row, rotate_vector, set_row, to_vector, transform_point
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import compute_clearances

COMPLETION_TOLERANCE = 0.005
"""A generated point's probability is that of lying within this distance of the true surface."""


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """An object's parts and the views that bound it."""

    decomposition: Decomposition
    range_images: tuple[RangeImage, ...] = ()
    """Empty for the one in which the parts were fitted."""

    @property
    def is_costly(self) -> bool:
        """Whether `predict_shape` still has to run the network."""
        return "shape" not in vars(self)

    def build_completion_input(self) -> CompletionInput:
        """Return the evidence from which the shape is predicted."""
        return self.decomposition.build_completion_input(self.range_images)

    def predict_shape(self) -> PredictedShape:
        """Return the shape, which is computed once."""
        # Before Python 3.12, `cached_property` has one lock for all instances, and would serialise threads.
        if self.is_costly:
            config = self.decomposition.part_tree.config
            vars(self)["shape"] = complete_surface(
                self.build_completion_input(), config.completion.spacing, COMPLETION_TOLERANCE, config
            )
        shape: PredictedShape = vars(self)["shape"]
        return shape


@dataclass(frozen=True, eq=False, kw_only=True)
class AlignedShapeModel(ShapeModel):
    """The shape of `source` after the rigid `motion` (4, 4), less what its range image sees through.

    Without a range image it is a copy, in the frame of the fit.
    """

    source: ShapeModel
    motion: Array

    @property
    def is_costly(self) -> bool:
        """Whether `predict_shape` still has to run the network."""
        return self.source.is_costly

    def build_completion_input(self) -> CompletionInput:
        """Return the evidence of `source`, in the frame of its fit."""
        return self.source.build_completion_input()

    def predict_shape(self) -> PredictedShape:
        """Return the shape."""
        completion, grid, field = self.source.predict_shape()
        fields = (completion.points, completion.normals, completion.probability, completion.part)
        if not self.range_images:
            return PredictedShape(Completion(*(array.copy() for array in fields)), grid, field)
        completion = Completion(*_move_points(*fields, self.motion, self.range_images[0]))
        if grid:
            origin = to_vector(transform_points(grid.origin, self.motion))
            grid = VoxelGrid(origin, grid.axes @ self.motion[:3, :3].T, grid.sizes)
        return PredictedShape(completion, grid, field)


@kernel
def _move_points(
    points: Array,
    normals: Array,
    probabilities: Array,
    part_ids: Array,
    motion: Array,
    range_image: RangeImage,
) -> tuple[Array, Array, Array, Array]:
    """Return the fields of a Completion after `motion` (4, 4), without the points in free space."""
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    moved_points = np.empty_like(points)
    moved_normals = np.empty_like(normals)
    for i in range(len(points)):
        set_row(moved_points, i, transform_point(motion, get_row(points, i)))
    clearances = compute_clearances(range_image, moved_points)
    kept_probabilities = np.empty_like(probabilities)
    kept_ids = np.empty_like(part_ids)
    count = np.uint64(0)
    for i in range(len(points)):
        set_row(moved_points, int(count), get_row(moved_points, i))
        set_row(moved_normals, int(count), rotate_vector(motion, get_row(normals, i)))
        kept_probabilities[count] = probabilities[i]
        kept_ids[count] = part_ids[i]
        count += np.uint64(not clearances[i] > COMPLETION_TOLERANCE)
    return moved_points[:count], moved_normals[:count], kept_probabilities[:count], kept_ids[:count]

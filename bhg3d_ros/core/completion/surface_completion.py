"""The hidden surface of one object (the paper's Figs. 5 and 6).

For a view, the fitted parts condition a learned shape prior. A whole shape, and the paper's round parts, are
completed by the parts' own surfaces.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.completion.isosurface import extract_surface
from bhg3d_ros.core.completion.part_surfaces import build_part_mesh
from bhg3d_ros.core.completion.quad_mesh import sample_hidden_surface
from bhg3d_ros.core.completion.shape_network import predict_shape
from bhg3d_ros.core.completion.voxel_features import VoxelFeatures, compute_voxel_features
from bhg3d_ros.core.completion.voxel_grid import VoxelGrid, create_voxel_grid
from bhg3d_ros.core.fitting.constraints import FitConstraints
from bhg3d_ros.core.fitting.gauss_newton import Fit
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.geometry.transforms import rotate_vectors, transform_points
from bhg3d_ros.core.numerics.linear_algebra import scale_vector, to_vector


@dataclass(frozen=True, eq=False)
class Completion:
    """Generated points, in the input's unit and frame."""

    points: Array
    """(M, 3) positions."""
    normals: Array
    """(M, 3) outward unit normals."""
    probability: Array
    """(M,) the probability that the point is within the tolerance of the true surface."""
    part: Array
    """(M,) the id of the part that the point belongs to."""

    def transform(self, pose: Array) -> Completion:
        """Return the points in another frame, given the (4, 4) rigid transform `pose` into it."""
        return Completion(
            transform_points(self.points, pose),
            rotate_vectors(self.normals, pose),
            self.probability,
            self.part,
        )

    def select_points(self, mask: Array) -> Completion:
        """Return the points for which `mask` (M,) is true."""
        return self if mask.all() else Completion(*(array.compress(mask, 0) for array in vars(self).values()))


class CompletionInput(NamedTuple):
    """An object's M samples and fitted parts, in the frame and unit of its unit-area surface."""

    surface: SampledSurface
    views: Sequence[FitConstraints]  # one for each range image that saw the object
    fits: list[Fit]
    part_ids: Array  # of each of `fits`
    sample_parts: Array  # (M,) each sample's index in `fits`

    def compute_features(self, tolerance: float) -> tuple[VoxelGrid, VoxelFeatures]:
        """Return the grid and the shape network's input. `tolerance` is in the input's unit."""
        tolerance /= self.surface.scale
        grid = create_voxel_grid(self.surface, [fit.solid for fit in self.fits], tolerance)
        return grid, compute_voxel_features(
            grid, self.surface, self.fits, self.sample_parts, self.views, tolerance
        )


class PredictedShape(NamedTuple):
    """One object's completion regardless of its neighbours, and its volume, in the input's unit and frame."""

    completion: Completion
    grid: VoxelGrid | None  # None if the parts alone gave the surface
    field: Array  # from `predict_shape`


def complete_surface(
    completion_input: CompletionInput, spacing: float, tolerance: float, config: Config
) -> PredictedShape:
    """Return the generated surface of one object.

    Args:
        completion_input: The object's samples and fitted parts.
        spacing: The maximum distance between neighbouring points, in the input's unit.
        tolerance: The distance from the true surface within which a point is correct, in the input's unit.
        config: Gives `completion.min_probability`, `model.parts` and `model.threads`.
    """
    surface, views, fits, part_ids, _ = completion_input
    scale = surface.scale
    has_general_parts = config.model.parts == "general"
    if has_general_parts and surface.viewpoint is not None:
        grid, features = completion_input.compute_features(tolerance)
        field = predict_shape(features, config.model.threads)
        mesh = extract_surface(grid, field, features.part_indices)
        input_grid = VoxelGrid(
            to_vector(surface.centre + scale * np.array(grid.origin)),
            grid.axes,
            scale_vector(grid.sizes, scale),
        )
    else:
        mesh = build_part_mesh(surface, [fit.solid for fit in fits], tolerance / scale, has_general_parts)
        input_grid, field = None, np.empty(0)
    points, normals, probabilities, part_indices = sample_hidden_surface(
        mesh, views, spacing / scale, tolerance / scale, config.completion.min_probability
    )
    completion = Completion(
        surface.centre + scale * points, normals, probabilities, part_ids.take(part_indices)
    )
    return PredictedShape(completion, input_grid, field)

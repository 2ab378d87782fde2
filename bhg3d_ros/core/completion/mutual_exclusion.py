"""Keeps the generated points of each object out of the predicted volumes of the others."""

from collections.abc import Sequence

import numpy as np

from bhg3d_ros.core.completion.isosurface import measure_field_distances
from bhg3d_ros.core.completion.surface_completion import Completion, PredictedShape
from bhg3d_ros.core.completion.voxel_grid import GRID_SIZE

_MAX_PENETRATION = 0.5  # voxels of the other object; surfaces that touch are kept


def separate_shapes(shapes: Sequence[PredictedShape]) -> list[Completion]:
    """Return the completion of each of `shapes`, without the points that are inside another."""
    volumes = [(index, shape.grid, shape.field) for index, shape in enumerate(shapes) if shape.grid]
    completions = [shape.completion for shape in shapes]
    if len(volumes) < 2:
        return completions
    half_sizes = 0.5 * (GRID_SIZE - 1) * np.array([grid.sizes for _, grid, _ in volumes])
    axes = np.array([grid.axes for _, grid, _ in volumes])
    centres = np.array([grid.origin for _, grid, _ in volumes]) + np.einsum("ni,nij->nj", half_sizes, axes)
    radii = half_sizes.max(axis=1)
    for (index, _, _), centre, radius in zip(volumes, centres, radii, strict=True):
        completion = completions[index]
        is_outside = np.ones(len(completion.points), bool)
        for neighbour in np.flatnonzero(np.linalg.norm(centres - centre, axis=1) < radii + radius):
            other_index, grid, field = volumes[neighbour]
            if other_index != index:
                is_outside &= measure_field_distances(grid, field, completion.points) > -_MAX_PENETRATION
        completions[index] = completion.select_points(is_outside)
    return completions

"""Signed distances from a part's surface, in the unit of its solid."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.surface_projection import (
    DISTANCE_ROW,
    NORMAL_ROW,
    PROJECTION_COLUMN_COUNT,
    PROJECTION_ROW_COUNT,
    project_onto_surface,
)
from bhg3d_ros.core.geometry.swept_solid import Solid, build_axis_polyline
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import get_column, set_row
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, allocate_stack_array


@kernel
def measure_solid_distances(solid: Solid, points: Array) -> tuple[Array, Array]:
    """Return the signed distance (N,) of `points` (N, 3) from `solid`, and its gradient (N, 3).

    For a vessel the distance is from the middle of the wall, and negative in the cavity.
    """
    distances = np.empty(len(points))
    gradients = np.empty((len(points), 3))
    projections = allocate_stack_array(np.float64, PROJECTION_ROW_COUNT, PROJECTION_COLUMN_COUNT)
    zero_normals = np.zeros((BATCH_SIZE, 3))
    axis = build_axis_polyline(solid)
    for start in range(0, len(points), BATCH_SIZE):
        batch = points[start : start + BATCH_SIZE]
        project_onto_surface(solid, axis, batch, zero_normals, 0.0, projections)
        for i in range(len(batch)):
            distances[start + i] = projections[DISTANCE_ROW, i] + 0.5 * solid.wall
            set_row(gradients, start + i, get_column(projections, NORMAL_ROW, i))
    return distances, gradients

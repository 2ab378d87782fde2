"""Which of a frame's supports holds an object. Lengths are in metres."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import NO_PLANE, Plane, measure_height, measure_inset
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, get_row, select_by_rank

_MAX_SAMPLE_COUNT = 128
_OUTLIER_FRACTION = 0.03  # of the samples, ignored at the bottom and at the top
_MAX_PENETRATION = 0.01  # of an object's bottom into its support
_MAX_OUTLINE_DISTANCE = 0.3  # from an object's centroid to its support's outline
_MIN_OBJECT_HEIGHT = 0.01
_NO_CONTACT_WEIGHT = 8.0  # of the outline distance, if no point is observed between the top and the plane


def find_support_below(supports: Iterable[Plane], points: Array) -> Plane:
    """Return the one of `supports` that holds the object with the observed `points` (N, 3), or NO_PLANE.

    Among those that are below the object and whose outline contains its centroid, this is the highest. An
    outline covers only what was measured, so a support also qualifies at a distance from its outline, if
    that distance is small compared with the drop to the next support.
    """
    points = np.require(points, np.float64, ["C", "W"])
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise ValueError(f"points must have shape (N, 3) with N > 0; got {points.shape}")
    best_support = NO_PLANE
    min_cost = math.inf
    for support in supports:
        cost = _compute_assignment_cost(support, points)
        if cost < min_cost:
            best_support = support
            min_cost = cost
    return best_support


@kernel
def _compute_assignment_cost(support: Plane, points: Array) -> float:
    """Return the gap below `points` plus their weighted distance from the outline; inf if out of range."""
    sample_count = min(len(points), _MAX_SAMPLE_COUNT)
    heights = np.empty(sample_count)
    centroid = (0.0, 0.0, 0.0)
    for i in range(sample_count):
        point = get_row(points, i * len(points) // sample_count)
        heights[i] = measure_height(support, point)
        centroid = add_scaled(centroid, point, 1.0 / sample_count)
    outlier_count = int(_OUTLIER_FRACTION * sample_count)
    bottom = select_by_rank(heights, outlier_count)
    top = select_by_rank(heights, sample_count - 1 - outlier_count)
    outline_distance = max(-measure_inset(support, centroid), 0.0)
    if bottom < -_MAX_PENETRATION or outline_distance > _MAX_OUTLINE_DISTANCE:
        return math.inf
    # Only a side that reaches down to the plane is evidence that the support continues beyond its outline.
    unobserved_fraction = 1.0 - (max(top, 0.0) - max(bottom, 0.0)) / max(top, _MIN_OBJECT_HEIGHT)
    return bottom + outline_distance * (1.0 + _NO_CONTACT_WEIGHT * unobserved_fraction**2)

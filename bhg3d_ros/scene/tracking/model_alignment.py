"""Aligns an object's fitted surface with its current points, and measures how much it has changed."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_neighbours
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.numerics.jit import inlined, kernel, routine
from bhg3d_ros.core.numerics.linear_algebra import (
    compute_moments,
    dot,
    get_row,
    norm,
    normalise_vector,
    rotate_vector,
    set_row,
    subtract,
    transform_point,
)
from bhg3d_ros.core.parts.aligned_decomposition import Alignment
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.scene.supports.planar_patches import compute_plane_tolerance
from bhg3d_ros.scene.tracking.registration import (
    MAX_SNAPSHOT_POINT_COUNT,
    ObjectSnapshot,
    add_residual,
    apply_damped_update,
    compute_robust_weight,
    invert_motion,
)

_MAX_MATCH_DISTANCE = 2.5  # sample spacings, from a point to the fitted surface
_MAX_DESCENT_DISTANCE = 1.2  # sample spacings, from a point to the sample at which a descent may end
_ROBUST_SCALES = (0.008, 0.004)  # metres, by iteration. A residual of this size has a weight of a quarter.
# The weights of the initial motion, against 1 for a point. It stays along the directions of a symmetry.
_ROTATION_DAMPING = 0.03
_TRANSLATION_DAMPING = 10.0
# Each of these is a change of 1.
_MAX_NEW_FRACTION = 0.04  # of the points, that are not on the fitted surface
_MAX_MEAN_RESIDUAL = 0.4  # plane tolerances, along the normals
_MAX_CENTROID_SHIFT = 0.45  # plane tolerances, beyond what the camera's motion explains
_MAX_LOST_FRACTION = 0.06  # of the samples, whose segment has no point
_MAX_VIEW_CHANGE = 0.14  # of the vector from the object to the camera, relative to its length: 8 degrees


class AlignedModel(NamedTuple):
    """A fitted object in the current frame."""

    alignment: Alignment
    snapshot: ObjectSnapshot
    """Of the current points, with the normals of the fitted surface."""
    surface_change: float
    """Above 1, a new fit would be better. It is infinite if one of the parts has no point."""
    view_change: float
    """Likewise, for the camera's motion around the object."""

    @property
    def change(self) -> float:
        """The greater of the two."""
        return max(self.surface_change, self.view_change)


def align_model(
    fitted: Decomposition,
    fitted_snapshot: ObjectSnapshot,
    fitted_centroid: Vector,
    initial_motion: Array,
    cloud: Array,
    range_image: RangeImage,
    support: Plane,
) -> AlignedModel:
    """Align `fitted` with `cloud` (N, 3), from `initial_motion` (4, 4). Lengths are in metres."""
    grouping = fitted.part_tree.grouping
    surface = grouping.surface
    samples = surface.centre + surface.scale * surface.points
    motion = initial_motion.copy()
    spacing = surface.scale * surface.spacing
    sample_indices, snapshot, change, view_change = _align_samples(
        fitted_snapshot,
        fitted_centroid,
        samples,
        surface.normals,
        np.ascontiguousarray(surface.neighbours),
        spacing,
        cloud,
        range_image,
        support,
        motion,
    )
    leaf_counts = np.bincount(
        grouping.sample_leaves.take(sample_indices), minlength=grouping.hierarchy.leaf_count
    )
    is_seen = leaf_counts.take(grouping.sample_leaves) > 0
    change = max(change, (1 - np.count_nonzero(is_seen) / len(is_seen)) / _MAX_LOST_FRACTION)
    if np.count_nonzero(np.bincount(fitted.hypothesis.leaf_nodes, leaf_counts)) < len(
        fitted.hypothesis.nodes
    ):
        change = math.inf
    return AlignedModel(Alignment(motion, sample_indices), snapshot, change, view_change)


@kernel
def _align_samples(
    fitted: ObjectSnapshot,
    fitted_centroid: Vector,
    samples: Array,
    normals: Array,
    neighbours: Array,
    spacing: float,
    cloud: Array,
    range_image: RangeImage,
    support: Plane,
    motion: Array,
) -> tuple[Array, ObjectSnapshot, float, float]:
    """Refine `motion`. Return the nearest of `samples` to each of `cloud`, a snapshot and both changes."""
    inverse_motion = invert_motion(motion)
    queries = np.empty((len(cloud), 3))
    for i in range(len(cloud)):
        set_row(queries, i, transform_point(inverse_motion, get_row(cloud, i)))
    nearest = _find_nearest_samples(samples, neighbours, queries, spacing)

    count = min(len(cloud), MAX_SNAPSHOT_POINT_COUNT)
    points = np.empty((count, 3))
    point_normals = np.empty((count, 3))
    for i in range(count):
        # The golden ratio spreads every prefix of the snapshot over the whole cloud.
        index = int(i * 0.6180339887 % 1.0 * len(cloud))
        set_row(points, i, get_row(cloud, index))
        set_row(point_normals, i, rotate_vector(motion, get_row(normals, nearest[index])))
    centre = compute_moments(points, True)[0]
    point_spacing = spacing * math.sqrt(len(samples) / count)
    snapshot = ObjectSnapshot(points, point_normals, centre, point_spacing, range_image, support)
    _refine_motion(samples, normals, nearest, spacing, cloud, motion)

    inverse_motion = invert_motion(motion)
    camera = transform_point(inverse_motion, get_row(range_image.position[None], 0))
    fitted_camera = get_row(fitted.range_image.position[None], 0)
    distance = norm(subtract(fitted_camera, fitted.centre))
    tolerance = compute_plane_tolerance(distance)
    new_count = 0
    residual_sum = 0.0
    for i in range(len(cloud)):
        offset = subtract(transform_point(inverse_motion, get_row(cloud, i)), get_row(samples, nearest[i]))
        residual = abs(dot(offset, get_row(normals, nearest[i]))) / tolerance
        new_count += residual > 1.0 or norm(offset) > _MAX_MATCH_DISTANCE * spacing + 0.5 * tolerance
        residual_sum += min(residual, 1.0)
    surface_change = max(new_count / _MAX_NEW_FRACTION, residual_sum / _MAX_MEAN_RESIDUAL) / len(cloud)
    view_angle = norm(subtract(camera, fitted_camera)) / distance
    # A flat object that slides stays on its fitted surface, but the centroid of its points moves along it.
    shift = norm(subtract(transform_point(inverse_motion, compute_moments(cloud, True)[0]), fitted_centroid))
    max_shift = _MAX_CENTROID_SHIFT * tolerance + view_angle * spacing * math.sqrt(len(samples)) / 2
    return nearest, snapshot, max(surface_change, shift / max_shift), view_angle / _MAX_VIEW_CHANGE


@routine
def _refine_motion(
    samples: Array, normals: Array, nearest: Array, spacing: float, cloud: Array, motion: Array
) -> None:
    """Refine `motion` (4, 4), so that each of `cloud` (N, 3) is on the surface at its `nearest` sample."""
    centre = compute_moments(cloud, False)[0]
    for robust_scale in _ROBUST_SCALES:
        matrix = np.zeros((6, 6))
        update = np.zeros(6)  # The right-hand side, until it is solved in place.
        for i in range(0, len(cloud), len(cloud) // MAX_SNAPSHOT_POINT_COUNT + 1):
            sample = transform_point(motion, get_row(samples, nearest[i]))
            normal = rotate_vector(motion, get_row(normals, nearest[i]))
            offset = subtract(get_row(cloud, i), sample)
            weight = compute_robust_weight(norm(offset), spacing + robust_scale)
            add_residual(matrix, update, subtract(sample, centre), normal, dot(offset, normal), weight)
            if norm(offset) > spacing:  # Only the outline locates a flat face within its plane.
                direction = normalise_vector(offset)
                add_residual(
                    matrix, update, subtract(sample, centre), direction, norm(offset) - spacing, weight
                )
        apply_damped_update(matrix, update, _ROTATION_DAMPING, _TRANSLATION_DAMPING, centre, motion)


@routine
def _find_nearest_samples(samples: Array, neighbours: Array, queries: Array, spacing: float) -> Array:
    """Return the nearest of `samples` (M, 3) to each of `queries` (Q, 3), which mostly follow each other.

    Each search descends the graph `neighbours` (M, K) from the last result, or else uses a grid.
    """
    nearest = np.empty(len(queries), np.int32)
    distant_indices = np.empty(len(queries), np.int64)
    distant_count = 0
    best = 0
    for i in range(len(queries)):
        query = get_row(queries, i)
        min_squared_distance = _measure_squared_distance(samples, best, query)
        start = -1
        while best != start:
            start = best
            for k in range(1, neighbours.shape[1]):
                squared_distance = _measure_squared_distance(samples, neighbours[start, k], query)
                best = neighbours[start, k] if squared_distance < min_squared_distance else best
                min_squared_distance = min(min_squared_distance, squared_distance)
        nearest[i] = best
        distant_indices[distant_count] = i
        distant_count += min_squared_distance > (_MAX_DESCENT_DISTANCE * spacing) ** 2
    if distant_count:
        distant_queries = np.empty((distant_count, 3))
        for i in range(distant_count):
            set_row(distant_queries, i, get_row(queries, distant_indices[i]))
        found = find_nearest_neighbours(samples, distant_queries, 1, spacing)[0]
        for i in range(distant_count):
            nearest[distant_indices[i]] = found[i, 0]
    return nearest


@inlined
def _measure_squared_distance(samples: Array, index: int, point: Vector) -> float:
    offset = subtract(get_row(samples, index), point)
    return dot(offset, offset)

"""Compares fitted solids with the true surface. Lengths are in metres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.core.geometry.surface_projection import (
    DISTANCE_ROW,
    PROJECTION_COLUMN_COUNT,
    PROJECTION_ROW_COUNT,
    project_onto_surface,
)
from bhg3d_ros.core.geometry.swept_solid import (
    Solid,
    build_axis_polyline,
    compute_outline_edge,
    compute_rib_and_normal,
    evaluate_ring,
    fill_section_points,
    get_section_point,
)
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, set_row
from bhg3d_ros.core.numerics.simd import BATCH_SIZE
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

TOLERANCE = 0.005
_MAX_DISTANCE = 4 * TOLERANCE
_TRUE_SAMPLE_COUNT = 8000
_SPOKE_COUNT = 24
_SOLID_SAMPLE_COUNT = 240


class TrueSurface(NamedTuple):
    """Even samples of a mesh, in random order."""

    tree: KDTree
    normals: Array  # (N, 3)


def sample_true_surface(mesh: Mesh) -> TrueSurface:
    """Return the samples of `mesh` with which solids are compared."""
    points, normals, _ = sample_mesh_uniformly(*mesh, np.random.default_rng(0), _TRUE_SAMPLE_COUNT)
    return TrueSurface(KDTree(points), normals)


def compute_surface_f(
    solids: Sequence[Solid], truth: TrueSurface, recall_indices: Array | None = None
) -> float:
    """Return the F-score of the whole surface of `solids`, which are in the frame of `truth`.

    A point at the distance d counts as 1 / (1 + (d / TOLERANCE)^4). Recall is over the true samples
    `recall_indices`, of which there are at most BATCH_SIZE; by default the first ones.
    """
    indices = np.arange(BATCH_SIZE) if recall_indices is None else recall_indices
    true_points = truth.tree.data[indices]
    true_normals = truth.normals[indices]
    distances = np.min([_measure_distances(solid, true_points, true_normals) for solid in solids], axis=0)
    recall = _score_distances(distances)
    samples = [_sample_solid(solid) for solid in solids]
    precisions = [
        _score_distances(truth.tree.query(points, distance_upper_bound=_MAX_DISTANCE)[0])
        for points, _ in samples
    ]
    precision = np.average(precisions, weights=[area for _, area in samples])
    return float(2 * precision * recall / (precision + recall + 1e-12))


def _score_distances(distances: Array) -> float:
    return float(np.mean(1 / (1 + (distances / TOLERANCE) ** 4)))


@kernel
def _measure_distances(solid: Solid, points: Array, normals: Array) -> Array:
    projections = np.empty((PROJECTION_ROW_COUNT, PROJECTION_COLUMN_COUNT))
    project_onto_surface(solid, build_axis_polyline(solid), points, normals, 0.0, projections)
    return np.abs(projections[DISTANCE_ROW, : len(points)])


@kernel
def _sample_solid(solid: Solid) -> tuple[Array, float]:
    """Return points (N, 3) spread over the sides and caps of `solid`, and its area up to a factor."""
    polyline = build_axis_polyline(solid)
    step_count = 16  # along each edge of the outline
    edge_count = len(solid.radii) + (solid.wall == 0.0)
    outline = np.empty((edge_count * step_count, 3))  # arc length, radius, and the area so far
    area = 1e-18
    for index in range(len(outline)):
        s, r, ds, dr = compute_outline_edge(solid.radii, polyline.length, index // step_count)
        fraction = (index % step_count + 0.5) / step_count
        scaled_dr = dr * 2 * solid.aspect / (1 + solid.aspect)
        area += (r + fraction * dr) * (1 + solid.aspect) * np.hypot(ds, scaled_dr)
        set_row(outline, index, (s + fraction * ds, r + fraction * dr, area))

    sections = np.empty((5, _SPOKE_COUNT))
    fill_section_points(solid, 0.5, sections)
    points = np.empty((_SOLID_SAMPLE_COUNT, 3))
    index = 0
    for i in range(_SOLID_SAMPLE_COUNT):
        while outline[index, 2] < area * (i + 0.5) / _SOLID_SAMPLE_COUNT:
            index += 1
        ring = evaluate_ring(solid, polyline, outline[index, 0] / polyline.length)
        rib = compute_rib_and_normal(ring, get_section_point(sections, 7 * i % _SPOKE_COUNT))[0]
        set_row(points, i, add_scaled(ring.centre, rib, outline[index, 1] / ring.radius))
    return points, area

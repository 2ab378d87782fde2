"""The surface that the fitted parts generate by themselves. Lengths are on the unit-area surface."""

from collections.abc import Sequence

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.part_distances import measure_solid_distances
from bhg3d_ros.core.completion.quad_mesh import QuadMesh, SurfacePoints
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_brute_force
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface
from bhg3d_ros.core.geometry.surface_lattice import (
    RING_CAP_WEIGHT,
    RING_RADIAL_FRACTION,
    RING_T,
    build_lattice,
    plan_rings,
)
from bhg3d_ros.core.geometry.swept_solid import Solid

# In tolerances.
_NODE_SPACING = 2.0
_MAX_SHIFT = 4.0
_RESIDUAL_SCALE = 0.6  # of the nearest sample, at which a node far from all samples is half as probable

_SAMPLED_PROBABILITY = 0.98  # of a node among the samples
_HOLE_PROBABILITY = 0.7  # of a node far from them, if the part passes through the nearest one
_CAP_CENTRE_FRACTION = 0.7  # the radial fraction below which a ring is in the centre of its cap
_MIN_OPEN_CAP_DISTANCE = 1.5  # in sample spacings, from an open cap's centre to the samples


def build_part_mesh(
    surface: SampledSurface, solids: Sequence[Solid], tolerance: float, has_general_parts: bool
) -> QuadMesh:
    """Return the surface of the union of `solids`.

    General parts are moved onto the nearest samples of `surface`, and keep the caps that it shows. The
    paper's round parts are open tubes, as fitted.
    """
    meshes = [
        _build_one_mesh(surface, solids, index, tolerance, has_general_parts) for index in range(len(solids))
    ]
    starts = np.cumsum([0, *(len(mesh.nodes.points) for mesh in meshes[:-1])])
    nodes = SurfacePoints(*map(np.concatenate, zip(*(mesh.nodes for mesh in meshes), strict=True)))
    return QuadMesh(
        nodes, np.vstack([mesh.quads + start for mesh, start in zip(meshes, starts, strict=True)])
    )


def _build_one_mesh(
    surface: SampledSurface, solids: Sequence[Solid], part_index: int, tolerance: float, is_general: bool
) -> QuadMesh:
    solid = solids[part_index]
    rings, spoke_count = plan_rings(solid, _NODE_SPACING * tolerance)
    nodes, normals = build_lattice(solid, rings, spoke_count)
    nearest_samples = surface.points[find_nearest_brute_force(surface.points, nodes)]
    residuals = measure_solid_distances(solid, nearest_samples)[0]
    if solid.wall > 0.0:
        residuals = abs(residuals) - 0.5 * solid.wall
    elif is_general:
        nodes += residuals.clip(-_MAX_SHIFT * tolerance, _MAX_SHIFT * tolerance)[:, None] * normals
    distances = np.linalg.norm(nearest_samples - nodes, axis=1)
    probabilities = np.where(
        distances < max(tolerance, surface.spacing),
        _SAMPLED_PROBABILITY,
        _HOLE_PROBABILITY / (1.0 + (residuals / (_RESIDUAL_SCALE * tolerance)) ** 2),
    )

    is_outside = np.ones(len(nodes), bool)
    for other in (*solids[:part_index], *solids[part_index + 1 :]):
        is_outside &= measure_solid_distances(other, nodes)[0] > 0.5 * other.wall
    is_outside |= distances < surface.spacing
    ring_distances = distances.reshape(len(rings), -1).mean(axis=1) / surface.spacing
    is_closed = ~_find_open_rings(rings, ring_distances if is_general else np.full(len(rings), np.inf))
    indices = np.arange(len(nodes)).reshape(len(rings), spoke_count)
    next_indices = np.roll(indices, -1, axis=1)
    quads = np.stack([indices[:-1], next_indices[:-1], indices[1:], next_indices[1:]], axis=2)
    quads = quads[is_closed[:-1] & is_closed[1:]].reshape(-1, 4)
    points = SurfacePoints(nodes, normals, probabilities, np.full(len(nodes), part_index))
    return QuadMesh(points, quads[is_outside[quads].sum(axis=1) >= 2])


def _find_open_rings(rings: Array, ring_distances: Array) -> Array:
    """Return a mask (R,) of the `rings` on a cap whose centre is far from the samples."""
    is_open = np.zeros(len(rings), bool)
    for end_t in (0.0, 1.0):
        is_on_cap = (rings[:, RING_CAP_WEIGHT] == 1.0) & (rings[:, RING_T] == end_t)
        is_central = is_on_cap & (rings[:, RING_RADIAL_FRACTION] < _CAP_CENTRE_FRACTION)
        is_open |= is_on_cap & (ring_distances[is_central].min(initial=np.inf) > _MIN_OPEN_CAP_DISTANCE)
    return is_open

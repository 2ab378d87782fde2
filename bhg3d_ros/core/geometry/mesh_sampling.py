"""Sample evenly spaced points on a triangle mesh."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.nearest_neighbours import subsample_by_radius

_CANDIDATES_PER_SAMPLE = 6
_INITIAL_RELATIVE_RADIUS = 0.7  # of the subsampling, as a fraction of sqrt(area per sample)
_RADIUS_DECAY = 0.98  # applied until enough samples remain


def sample_mesh_uniformly(
    vertices: Array, faces: Array, rng: np.random.Generator, sample_count: int
) -> tuple[Array, Array, Array]:
    """Return `sample_count` evenly spaced points of a mesh, in random order.

    Args:
        vertices: (V, 3) positions, in any unit.
        faces: (F, 3) vertex indices of each triangle.
        rng: The source of randomness.
        sample_count: N.

    Returns:
        The points (N, 3), the unit normals (N, 3) of their faces, and the indices (N,) of those faces.
    """
    corners = vertices[faces]
    face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(face_normals, axis=1) / 2
    total_area = areas.sum()
    if not 0 < total_area < np.inf:
        raise ValueError(f"mesh faces have no area, or vertices that are not finite: total area {total_area}")

    face_indices = rng.choice(len(faces), _CANDIDATES_PER_SAMPLE * sample_count, p=areas / total_area)
    barycentric_weights = rng.dirichlet(np.ones(3), len(face_indices))
    candidates = np.einsum("ij,ijk->ik", barycentric_weights, corners[face_indices])
    if all(len(np.unique(coordinates)) < sample_count for coordinates in candidates.T):
        raise ValueError(
            "mesh faces are too small for their distance from the origin: "
            f"no coordinate has {sample_count} distinct values"
        )

    radius = _INITIAL_RELATIVE_RADIUS * np.sqrt(total_area / sample_count)
    selected_indices, _ = subsample_by_radius(candidates, radius)
    while len(selected_indices) < sample_count:
        radius *= _RADIUS_DECAY
        selected_indices, _ = subsample_by_radius(candidates, radius)
    selected_indices = rng.permutation(selected_indices[:sample_count])
    selected_faces = face_indices[selected_indices]
    normals = face_normals[selected_faces] / (2 * areas[selected_faces, None])
    return candidates[selected_indices], normals, selected_faces

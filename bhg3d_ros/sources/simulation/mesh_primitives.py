"""Triangle meshes made by revolving and sweeping curves, and the operations that form their union."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array

_PROFILE_SEGMENT_COUNT = 64
_REVOLUTION_SIDE_COUNT = 56
_SWEEP_SIDE_COUNT = 24
_MIN_PROTECTED_DEPTH = 1e-3  # Metres inside `protected_solid` beyond which a vertex is kept.


class Mesh(NamedTuple):
    """A triangle mesh."""

    vertices: Array
    """(V, 3) positions."""
    faces: Array
    """(F, 3) vertex indices, anticlockwise as seen from outside."""

    def transform_mesh(
        self, translation: ArrayLike = (0, 0, 0), rotation_vector: ArrayLike = (0, 0, 0)
    ) -> Mesh:
        """Return a copy rotated about the origin, then translated.

        `translation` is the (3,) translation, and `rotation_vector` is the (3,) rotation vector in radians.
        """
        return Mesh(
            Rotation.from_rotvec(rotation_vector).apply(self.vertices) + np.asarray(translation), self.faces
        )


def create_ray_caster(meshes: Sequence[Sequence[Any]]) -> Any:
    """Return an Open3D RaycastingScene of `meshes`, each starting with (V, 3) vertices and (F, 3) faces."""
    import open3d

    ray_caster: Any = open3d.t.geometry.RaycastingScene()
    for vertices, faces, *_ in meshes:
        ray_caster.add_triangles(
            np.array(vertices, np.float32, order="C"), np.array(faces, np.uint32, order="C")
        )
    return ray_caster


def subdivide_polyline(polyline: ArrayLike, segment_count: int) -> Array:
    """Return the (S, D) `polyline` in about `segment_count` equal segments, keeping its vertices."""
    vertices = np.asarray(polyline, float)
    edge_lengths = np.linalg.norm(np.diff(vertices, axis=0), axis=1)
    segments_per_edge = np.ceil(edge_lengths / edge_lengths.sum() * segment_count).astype(int)
    subdivided_edges = [
        np.linspace(vertices[index], vertices[index + 1], count, endpoint=False)
        for index, count in enumerate(segments_per_edge)
    ]
    return np.vstack([*subdivided_edges, vertices[-1]])


def revolve_profile(profile: ArrayLike, aspect: float = 1.0, exponent: float = 2.0) -> Mesh:
    """Return the solid of revolution of `profile` about the z axis, closed by a flat cap at each end.

    `profile` is (S, 2) (radius, z) pairs, in which z increases along the outer surface. The cross-section
    is a superellipse with this `exponent`, `aspect` times as wide in y as in x.
    """
    profile = np.asarray(profile, float)
    closed_profile = np.vstack([(0, profile[0, 1]), profile, (0, profile[-1, 1])])
    radii, z = subdivide_polyline(closed_profile, _PROFILE_SEGMENT_COUNT).T
    xy = radii[:, None, None] * create_superellipse(_REVOLUTION_SIDE_COUNT, aspect, exponent)
    return triangulate_rings(np.dstack([xy, np.broadcast_to(z[:, None], xy.shape[:2])]))


def sweep_cross_section(
    path: ArrayLike, radius: ArrayLike, aspect: float = 1.0, exponent: float = 2.0
) -> Mesh:
    """Return a closed tube along `path`, which is (S, 2) (x, z) pairs in the plane y = 0.

    The cross-section is a superellipse with this `exponent`. Its half-width in that plane is `radius`,
    a scalar or (S,), and its half-width in y is `aspect * radius`.
    """
    path = np.asarray(path, float)
    tangents = np.gradient(path, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    # A ring of zero radius at each end closes the tube.
    radii = np.pad(np.broadcast_to(radius, len(path)), 1)[:, None]
    x, z, tangent_x, tangent_z = np.pad(np.hstack([path, tangents]), ((1, 1), (0, 0)), "edge").T[..., None]
    u, v = create_superellipse(_SWEEP_SIDE_COUNT, aspect, exponent).T
    return triangulate_rings(np.dstack([x + radii * u * tangent_z, radii * v, z - radii * u * tangent_x]))


def create_ellipsoid(radii: ArrayLike) -> Mesh:
    """Return an ellipsoid centred on the origin, with the (3,) `radii` along x, y and z."""
    angles = np.linspace(0.02, np.pi - 0.02, 40)
    unit_sphere = revolve_profile(np.column_stack([np.sin(angles), -np.cos(angles)]))
    return Mesh(unit_sphere.vertices * np.asarray(radii), unit_sphere.faces)


def create_box_mesh(size: ArrayLike, edge_radius: float = 0.0) -> Mesh:
    """Return a box centred on the origin, with (3,) side lengths `size` and rounded by `edge_radius`."""
    half_size = np.asarray(size) / 2
    half_x, half_y, half_z = half_size
    vertices, faces = revolve_profile([(half_x, -half_z), (half_x, half_z)], half_y / half_x, np.inf)
    if edge_radius:
        inner_box_points = np.clip(vertices, edge_radius - half_size, half_size - edge_radius)
        offsets = vertices - inner_box_points
        vertices = inner_box_points + edge_radius * offsets / np.linalg.norm(offsets, axis=1)[:, None]
    return Mesh(vertices, faces)


def subtract_solid(mesh: Mesh, solid: Mesh, protected_solid: Mesh | None = None) -> Mesh:
    """Return the faces of `mesh` that are outside the closed mesh `solid`. All are in metres.

    The inner vertices of a face that crosses the surface of `solid` are projected onto that surface.
    Vertices over 1 mm inside `protected_solid` are kept, so a handle makes no hole in a mug's inner wall.
    """
    ray_caster = create_ray_caster([solid])
    points = mesh.vertices.astype(np.float32)
    is_inside = ray_caster.compute_occupancy(points, nsamples=3).numpy() > 0
    if protected_solid is not None:
        protected_caster = create_ray_caster([protected_solid])
        signed_distances = protected_caster.compute_signed_distance(points[is_inside], nsamples=3).numpy()
        is_inside[is_inside] = signed_distances > -_MIN_PROTECTED_DEPTH
    vertices = mesh.vertices.copy()
    vertices[is_inside] = ray_caster.compute_closest_points(points[is_inside])["points"].numpy()
    return Mesh(vertices, mesh.faces[~is_inside[mesh.faces].all(axis=1)])


def concatenate_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Return one mesh with the faces of all `meshes`, in order, and only the vertices that they use."""
    vertex_offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    faces = np.vstack([mesh.faces + offset for mesh, offset in zip(meshes, vertex_offsets, strict=False)])
    used_indices, renumbered_faces = np.unique(faces, return_inverse=True)
    vertices = np.vstack([mesh.vertices for mesh in meshes])
    return Mesh(vertices[used_indices], renumbered_faces.reshape(-1, 3))


def create_superellipse(side_count: int, aspect: float, exponent: float) -> Array:
    """Return the (side_count, 2) vertices of a superellipse with half-widths 1 and `aspect`."""
    angles = np.linspace(0, 2 * np.pi, side_count, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return circle / np.linalg.norm(circle, ord=exponent, axis=1, keepdims=True) * (1, aspect)


def triangulate_rings(rings: Array) -> Mesh:
    """Return the triangles between consecutive (R, S, 3) `rings`, whose first and last have zero radius."""
    indices = np.arange(rings[..., 0].size).reshape(rings.shape[:2])
    next_indices = np.roll(indices, -1, axis=1)
    # The outer slices omit the degenerate triangles at the two end rings.
    lower_faces = np.stack([indices[:-1], next_indices[:-1], next_indices[1:]], axis=-1)[1:]
    upper_faces = np.stack([indices[:-1], next_indices[1:], indices[1:]], axis=-1)[:-1]
    return Mesh(rings.reshape(-1, 3), np.vstack([lower_faces, upper_faces]).reshape(-1, 3))

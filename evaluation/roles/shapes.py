"""Meshes with a role for each face, and the orientations in which they rest. Lengths are in metres."""

import zlib

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.role_names import ROLES
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.shape_datasets import LabelledShape

BODY, HANDLE, CONTAINER, TOOL, NECK = (
    ROLES.index(role) for role in ("body", "handle", "container", "tool", "neck")
)
FOLD_COUNT = 5
HOUSEHOLD_CATEGORY = "household"
# By kind of `make_object`, the role of each part name that is not a body.
_HOUSEHOLD_ROLES = {
    **{kind: {"body": CONTAINER} for kind in ("cup", "bowl", "plate")},
    **{kind: {"body": CONTAINER, "handle": HANDLE} for kind in ("mug", "pan")},
    "bottle": {"neck": NECK},
    "glass": {"bowl": CONTAINER, "stem": NECK},
    "hammer": {"shaft": HANDLE, "head": TOOL},
    "screwdriver": {"handle": HANDLE, "shaft": TOOL},
    "drill": {"grip": HANDLE, "chuck": TOOL},
}
_HULL_VERTEX_COUNT = 600  # A mesh with over twice as many is subsampled.
_MAX_OVERHANG = 0.002  # of a stable facet, relative to its distance from the centroid


def create_role_shape(family: str, category: str, mesh: Mesh, face_roles: Array | int) -> LabelledShape:
    """Return `mesh` with one annotation: `face_roles` (F,), which are indices into ROLES.

    The shape's name is its `family`. Cross-validation holds out all shapes of a family together.
    """
    labels = np.broadcast_to(face_roles, (1, len(mesh.faces))).astype(np.uint8)
    return LabelledShape(family, category, mesh.vertices, mesh.faces, labels)


def get_fold(family: str) -> int:
    """Return the cross-validation fold of `family`, from 0 to FOLD_COUNT - 1."""
    return zlib.crc32(family.encode()) % FOLD_COUNT


def get_fold_name(fold: int) -> str:
    """Return the file name, without .npz, of the role network that is trained without `fold`."""
    return f"roles_without_fold{fold}"


def has_handle(shape: LabelledShape) -> bool:
    """Return whether any face of `shape` belongs to a handle."""
    return bool((shape.labels == HANDLE).any())


def generate_household_shape(kind: str, rng: np.random.Generator) -> LabelledShape:
    """Return `make_object` of `kind`, with roles. Its family is its kind."""
    model = make_object(kind, rng)
    part_roles = np.array([_HOUSEHOLD_ROLES.get(kind, {}).get(name, BODY) for name in model.part_names])
    mesh = Mesh(model.vertices, model.faces)
    return create_role_shape(kind, HOUSEHOLD_CATEGORY, mesh, part_roles[model.face_parts])


def compute_face_moments(mesh: Mesh) -> tuple[Array, Array]:
    """Return the centres (F, 3) and the areas (F,) of the faces of `mesh`."""
    corners = mesh.vertices[mesh.faces]
    return corners.mean(axis=1), np.linalg.norm(_compute_area_vectors(corners), axis=1)


def draw_resting_rotation(mesh: Mesh, rng: np.random.Generator) -> Array:
    """Return a (3, 3) rotation after which `mesh` is stable on a horizontal plane, drawn by contact area."""
    normals, areas, _ = _find_stable_facets(mesh)
    return _rotate_downwards(normals[rng.choice(len(normals), p=areas / areas.sum())])


def find_upright_rotation(shape: LabelledShape) -> Array:
    """Return the stable (3, 3) rotation with a container's base lowest, or else the centroid lowest."""
    normals, _, distances = _find_stable_facets(Mesh(shape.vertices, shape.faces))
    faces = shape.faces[shape.labels[0] == CONTAINER]
    if not len(faces):
        return _rotate_downwards(normals[distances.argmin()])
    centres, areas = compute_face_moments(Mesh(shape.vertices, faces))
    depths = (centres - np.average(centres, axis=0, weights=areas)) @ normals.T
    # Only the base is horizontal and has no counterpart on the other side of the centroid.
    horizontal_areas = (_compute_area_vectors(shape.vertices[faces]) @ normals.T) ** 2 / (
        areas[:, None] + 1e-12
    )
    return _rotate_downwards(normals[(horizontal_areas * depths).sum(axis=0).argmax()])


def _compute_area_vectors(corners: Array) -> Array:
    return 0.5 * np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _find_stable_facets(mesh: Mesh) -> tuple[Array, Array, Array]:
    """Return the normal, area and centroid distance of each hull facet that the centroid projects into."""
    centres, areas = compute_face_moments(mesh)
    vertices = mesh.vertices[:: max(len(mesh.vertices) // _HULL_VERTEX_COUNT, 1)]
    hull = ConvexHull(vertices - np.average(centres, axis=0, weights=areas))
    normals = hull.equations[:, :3]
    distances = -hull.equations[:, 3]
    overhangs = ((distances[:, None] * normals) @ normals.T - distances).max(axis=1)
    is_stable = overhangs <= overhangs.min() + _MAX_OVERHANG * distances
    _, facet_areas = compute_face_moments(Mesh(hull.points, hull.simplices))
    return normals[is_stable], facet_areas[is_stable], distances[is_stable]


def _rotate_downwards(normal: Array) -> Array:
    return Rotation.align_vectors([(0, 0, -1)], [normal])[0].as_matrix()

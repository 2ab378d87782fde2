"""Generated shapes with part labels, including the details and the faults of scans. Lengths are in metres."""

import numpy as np
from scipy.special import expit

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import (
    Mesh,
    concatenate_meshes,
    create_box_mesh,
    revolve_profile,
    subdivide_polyline,
    subtract_solid,
)
from bhg3d_ros.sources.simulation.object_generators import OBJECT_GENERATORS
from evaluation.shape_datasets import LabelledShape
from training.mesh_augmentation import add_surface_waves

GENERATED_CATEGORY = "generated"
SCANNED_PREFIX = "scanned_"
SCANNED_VESSEL_KINDS = tuple(SCANNED_PREFIX + kind for kind in ("mug", "cup", "bowl", "plate", "pan"))
_OUTLINE_SEGMENT_COUNT = 40


def generate_labelled_shape(kind: str, index: int, rng: np.random.Generator) -> LabelledShape:
    """Return a generated object that rests on z = 0. `index` makes its name unique.

    `kind` is "brick", or one of OBJECT_KINDS or SCANNED_VESSEL_KINDS.
    """
    if kind == "brick":
        mesh = _generate_brick(rng)
        face_parts = np.zeros(len(mesh.faces), int)
    elif kind in SCANNED_VESSEL_KINDS:
        mesh, face_parts = _generate_scanned_vessel(kind.removeprefix(SCANNED_PREFIX), rng)
    else:
        model = make_object(kind, rng)
        mesh = Mesh(model.vertices, model.faces)
        face_parts = model.face_parts
    return LabelledShape(f"{kind}{index}", GENERATED_CATEGORY, *mesh, face_parts[None])


def _generate_brick(rng: np.random.Generator) -> Mesh:
    """Return a box with a grid of low studs or keys, which are relief and not parts."""
    pitch = rng.uniform(0.016, 0.034)
    stud_counts = np.array([rng.integers(2, 6), rng.integers(1, 3)])
    height = pitch * rng.uniform(0.6, 1.4)
    body = create_box_mesh((*pitch * stud_counts, height), 0.001).transform_mesh((0, 0, height / 2))
    stud_radius = pitch * rng.uniform(0.25, 0.38)
    stud_top = height + pitch * rng.uniform(0.1, 0.4)
    stud = revolve_profile([(stud_radius, height), (stud_radius, stud_top)], 1.0, rng.choice((2, 2, 6)))
    stud = Mesh(stud.vertices, stud.faces[stud.vertices[stud.faces, 2].max(axis=1) > height + 1e-9])
    centres = pitch * (np.argwhere(np.ones(stud_counts)) - (stud_counts - 1) / 2)
    return concatenate_meshes([body, *(stud.transform_mesh((*centre, 0)) for centre in centres)])


def _generate_scanned_vessel(kind: str, rng: np.random.Generator) -> tuple[Mesh, Array]:
    """Return a vessel of `kind` with an uneven wall, and each face's part (F,): 0, or 1 for the handle."""
    components, outline, _ = OBJECT_GENERATORS[kind](rng)
    assert outline is not None
    outline = subdivide_polyline(outline, _OUTLINE_SEGMENT_COUNT)
    meshes = [revolve_profile(_draw_wall_profile(outline, rng))]
    solid = revolve_profile(outline)
    for handle in components[1:]:
        meshes[0] = subtract_solid(meshes[0], handle.mesh, protected_solid=solid)
        meshes.append(subtract_solid(handle.mesh, solid))
    face_parts = np.repeat(np.arange(len(meshes)), [len(mesh.faces) for mesh in meshes])
    vertices, faces = concatenate_meshes(meshes)
    if rng.random() < 0.3:
        vertices, faces = add_surface_waves(vertices, faces, rng)
    return Mesh(vertices - (0, 0, vertices[:, 2].min()), faces), face_parts


def _draw_wall_profile(outline: Array, rng: np.random.Generator) -> Array:
    """Return the (radius, z) pairs of both faces of a wall, given the (S, 2) `outline` of its outer face.

    The wall may have a lip, a foot ring, and a bulge such as a reconstruction makes where the scanner did
    not reach inside.
    """
    tangents = np.gradient(outline, axis=0)
    normals = tangents[:, ::-1] * (1, -1) / np.linalg.norm(tangents, axis=1, keepdims=True)
    arc_lengths = np.append(0, np.linalg.norm(np.diff(outline, axis=0), axis=1).cumsum())
    wall = np.exp(rng.uniform(np.log(0.001), np.log(0.008)))
    lip_width = rng.uniform(0.001, 0.008) * (rng.random() < 0.6)
    lip_offsets = lip_width * expit((arc_lengths - arc_lengths[-1] + rng.uniform(0.003, 0.008)) / 0.0007)
    outer = outline + lip_offsets[:, None] * normals

    thicknesses = wall * (1 + rng.uniform(0, 0.8) * (1 - arc_lengths / arc_lengths[-1]))
    if rng.random() < 0.4 and outline[-1, 1] > outline[-1, 0]:
        start, stop = rng.uniform((0.0, 0.35), (0.2, 0.8))
        positions = (2 * arc_lengths / arc_lengths[-1] - start - stop) / (stop - start)
        bulge = np.maximum(1 - positions**2, 0) ** rng.uniform(0.5, 1)
        thicknesses += rng.uniform(0.1, 0.55) * outline[:, 0] * bulge
    inner = np.maximum(outline - thicknesses[:, None] * normals, (0.002, outline[0, 1] + wall))

    if rng.random() < 0.5:
        foot_radius = outline[0, 0] * rng.uniform(0.75, 0.98)
        width, height = rng.uniform((0.002, 0.001), (0.006, 0.008))
        foot = np.array([(-1.3, 0), (-1, -1), (-0.2, -1), (0, 0)]) * (width, height) + (foot_radius, 0)
        outer = np.vstack([foot, outer])
    return np.vstack([outer, inner[::-1]])

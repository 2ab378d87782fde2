"""The shapes from which scenes are drawn, with their part labels and collision shapes. In metres."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.shape_datasets import LabelledShape, load_princeton_shape
from evaluation.workcells.scans import RigidBody, load_scanned_bodies
from training.mesh_augmentation import deform_shape, rest_on_support
from training.parts.generated_shapes import generate_labelled_shape

UNLABELLED_CATEGORY = "unlabelled"
"""That of a scan whose parts are unknown. Its labels are 0."""
_CONVEX_CATEGORY = "convex"
_MIN_CONVEX_VOLUME_FRACTION = 0.85  # of its hull's. Such a scan is labelled as one part.
_MAX_SCAN_LENGTH = 0.26
_HULL_DIRECTION_COUNT = 60


class LibraryShape(NamedTuple):
    """A shape that rests on z = 0 over the origin, and the same mesh as a rigid body."""

    shape: LabelledShape
    body: RigidBody


def generate_library_shapes(kinds: Sequence[str], rng: np.random.Generator) -> list[LibraryShape]:
    """Return one generated shape for each of `kinds`."""
    return [
        add_convex_body(generate_labelled_shape(kind, index, rng), rng) for index, kind in enumerate(kinds)
    ]


def load_princeton_shapes(paths: Sequence[Path], rng: np.random.Generator) -> list[LibraryShape]:
    """Return the Princeton shapes at `paths`, deformed and scaled to hand size."""
    shapes = (deform_shape(load_princeton_shape(path), rng) for path in paths)
    return [
        add_convex_body(shape._replace(vertices=rest_on_support(shape.vertices, rng)), rng)
        for shape in shapes
    ]


def load_scanned_shapes(directory: Path, is_held_out: bool) -> list[LibraryShape]:
    """Return the scans of `load_scanned_bodies`. The nearly convex ones are labelled as one part."""
    shapes = []
    for index, body in enumerate(load_scanned_bodies(directory, is_held_out)):
        body = body.scale_body(min(1.0, _MAX_SCAN_LENGTH / np.ptp(body.mesh.vertices, axis=0).max()))
        vertices, faces = body.mesh
        is_convex = measure_convex_fraction(body.mesh) > _MIN_CONVEX_VOLUME_FRACTION
        category = _CONVEX_CATEGORY if is_convex else UNLABELLED_CATEGORY
        labels = np.zeros((1, len(faces)), int)
        shapes.append(LibraryShape(LabelledShape(f"scan{index}", category, vertices, faces, labels), body))
    return shapes


def measure_convex_fraction(mesh: Mesh) -> float:
    """Return the fraction of the volume of its convex hull that the closed `mesh` fills."""
    vertices, faces = mesh
    volume = abs(np.linalg.det(vertices[faces] - vertices.mean(axis=0)).sum()) / 6
    return float(volume / ConvexHull(vertices).volume)


def add_convex_body(shape: LabelledShape, rng: np.random.Generator) -> LibraryShape:
    """Return `shape` with a collision shape, which is its convex hull."""
    directions: Array = rng.standard_normal((3, _HULL_DIRECTION_COUNT))
    vertices = shape.vertices
    hull = vertices[np.unique((vertices / np.ptp(vertices, axis=0) @ directions).argmax(axis=0))]
    return LibraryShape(shape, RigidBody(Mesh(vertices, shape.faces), [hull]))

"""Draws shapes with roles from the generators and the scans, in varied proportions and orientations."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.household import OBJECT_KINDS
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, concatenate_meshes
from evaluation.roles.scans import NO_HANDLE_CATEGORIES, load_role_scans
from evaluation.roles.shapes import (
    BODY,
    create_role_shape,
    draw_resting_rotation,
    generate_household_shape,
    has_handle,
)
from evaluation.shape_datasets import (
    LabelledShape,
    get_princeton_category,
    list_princeton_files,
    load_princeton_shape,
)
from training.mesh_augmentation import add_surface_waves, rest_on_support
from training.parts.shape_library import measure_convex_fraction
from training.role_data import tools, toys, vessels
from training.role_data.components import Component
from training.workcells import mesh_generators

GENERATED_CATEGORY = "generated"
"""That of the shapes of GENERATORS, which cross-validation never holds out."""
_PRINCETON_CATEGORY = "princeton"
_PRINCETON_TOYS = ("human", "airplane", "ant", "octopus", "teddy", "fish", "bird", "armadillo", "fourleg")
_HOUSEHOLD_KINDS = (*OBJECT_KINDS, "mug", "mug", "pan", "hammer", "screwdriver", "drill")
_HOUSEHOLD_COPY_COUNT = 12
_MAX_CONCAVE_FRACTION = 0.7  # of its convex hull that a concave scan fills


class _ShapeGenerator(NamedTuple):
    generate: Callable[[Generator], list[Component]]
    weight: float  # The relative frequency.
    upright_probability: float  # Otherwise it lies in any stable orientation.


def _generate_primitive(rng: Generator) -> list[Component]:
    generators = (
        mesh_generators.generate_box,
        mesh_generators.generate_ball,
        mesh_generators.generate_cable,
        mesh_generators.generate_cloth,
    )
    return [Component(BODY, generators[rng.integers(len(generators))](rng))]


GENERATORS = {
    "mug": _ShapeGenerator(vessels.generate_mug, 9, 0.75),
    "jug": _ShapeGenerator(vessels.generate_jug, 5, 0.85),
    "teapot": _ShapeGenerator(vessels.generate_teapot, 3, 0.9),
    "pan": _ShapeGenerator(vessels.generate_pan, 5, 0.8),
    "pot": _ShapeGenerator(vessels.generate_pot, 1.5, 0.9),
    "open vessel": _ShapeGenerator(vessels.generate_open_vessel, 3, 0.85),
    "bottle": _ShapeGenerator(vessels.generate_bottle, 4, 0.6),
    "hammer": _ShapeGenerator(tools.generate_hammer, 5, 0),
    "screwdriver": _ShapeGenerator(tools.generate_screwdriver, 4, 0.3),
    "knife": _ShapeGenerator(tools.generate_knife, 3, 0.5),
    "utensil": _ShapeGenerator(tools.generate_utensil, 4, 0.2),
    "brush": _ShapeGenerator(tools.generate_brush, 3, 0.2),
    "wrench": _ShapeGenerator(tools.generate_wrench, 1.5, 0.5),
    "pliers": _ShapeGenerator(tools.generate_pliers, 2.5, 0.5),
    "power tool": _ShapeGenerator(tools.generate_power_tool, 2.5, 0),
    "animal": _ShapeGenerator(toys.generate_animal, 4, 0.7),
    "figure": _ShapeGenerator(toys.generate_figure, 3, 0.5),
    "vehicle": _ShapeGenerator(toys.generate_vehicle, 2, 0.8),
    "shoe": _ShapeGenerator(toys.generate_shoe, 1.5, 0.7),
    "rod": _ShapeGenerator(toys.generate_rod, 2.5, 1),
    "primitive": _ShapeGenerator(_generate_primitive, 3, 0),
}


class ShapeGroup(NamedTuple):
    """Stored shapes, which are scaled at random when drawn."""

    shapes: Sequence[LabelledShape]
    weight: float  # The relative frequency of the whole group, on the scale of GENERATORS.


def generate_role_shape(kind: str, rng: Generator) -> LabelledShape:
    """Return an upright shape of `kind`, which is a key of GENERATORS."""
    return _assemble_shape(kind, GENERATORS[kind].generate(rng), rng)


def _assemble_shape(kind: str, components: list[Component], rng: Generator) -> LabelledShape:
    mesh = concatenate_meshes([component.mesh for component in components])
    face_roles = np.repeat([role for role, _ in components], [len(item.mesh.faces) for item in components])
    if rng.random() < 0.3:
        mesh = add_surface_waves(*mesh, rng)
    return create_role_shape(kind, GENERATED_CATEGORY, mesh, face_roles)


def load_shape_groups(princeton_directory: Path, mesh_directory: Path, rng: Generator) -> list[ShapeGroup]:
    """Return the scans with and without a handle, the Princeton toys, and the simulator's objects."""
    scans = load_role_scans(mesh_directory)
    princeton_toys = []
    for path in list_princeton_files(princeton_directory):
        if get_princeton_category(path) in _PRINCETON_TOYS:
            shape = load_princeton_shape(path)
            mesh = Mesh(0.8 * rest_on_support(shape.vertices, rng), shape.faces)
            princeton_toys.append(create_role_shape(shape.category, _PRINCETON_CATEGORY, mesh, BODY))
    household = [generate_household_shape(kind, rng) for kind in _HOUSEHOLD_KINDS * _HOUSEHOLD_COPY_COUNT]
    return [
        ShapeGroup([shape for shape in scans if has_handle(shape)], 12),
        ShapeGroup([shape for shape in scans if not has_handle(shape)], 24),
        ShapeGroup(princeton_toys, 5),
        ShapeGroup(household, 7),
    ]


def create_difficult_groups(
    groups: Sequence[ShapeGroup], rng: Generator, carafe_count: int = 500
) -> list[ShapeGroup]:
    """Return the shapes that are most often misclassified: concave scans, irregular toys and carafes."""
    concave_scans = [
        shape
        for group in groups
        for shape in group.shapes
        if shape.category in NO_HANDLE_CATEGORIES and (shape.labels == BODY).all() and _is_concave(shape)
    ]
    irregular_toys = [
        _assemble_shape("toy", toys.generate_irregular_toy(rng), rng) for _ in range(2 * carafe_count)
    ]
    carafes = [_assemble_shape("carafe", vessels.generate_carafe(rng), rng) for _ in range(carafe_count)]
    return [ShapeGroup(concave_scans, 40), ShapeGroup(irregular_toys, 40), ShapeGroup(carafes, 20)]


def _is_concave(shape: LabelledShape) -> bool:
    return measure_convex_fraction(Mesh(shape.vertices, shape.faces)) < _MAX_CONCAVE_FRACTION


def draw_oriented_shape(groups: Sequence[ShapeGroup], rng: Generator) -> tuple[LabelledShape, Array]:
    """Return a shape from GENERATORS or `groups`, and a (3, 3) rotation in which it rests."""
    weights = np.array([item.weight for item in (*groups, *GENERATORS.values())])
    index = rng.choice(len(weights), p=weights / weights.sum())
    if index < len(groups):
        shape = groups[index].shapes[rng.integers(len(groups[index].shapes))]
        scales = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.06, 3))
        shape = shape._replace(vertices=shape.vertices * scales)
        upright_probability = 0.65
    else:
        kind = list(GENERATORS)[index - len(groups)]
        shape = generate_role_shape(kind, rng)
        upright_probability = GENERATORS[kind].upright_probability
    rotation = Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)).as_matrix()
    if rng.random() >= upright_probability:
        rotation = rotation @ draw_resting_rotation(Mesh(shape.vertices, shape.faces), rng)
    return shape, rotation

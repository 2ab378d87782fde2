"""Random meshes, and random variations of meshes. Lengths are in metres."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import (
    Mesh,
    concatenate_meshes,
    create_box_mesh,
    create_ellipsoid,
    revolve_profile,
)
from evaluation.shape_datasets import LabelledShape

_MAX_OBJECT_SIZE = 0.28


class _Component(NamedTuple):
    """One primitive of an assembly."""

    mesh: Mesh  # in the assembly's frame
    centre: Array  # (3,)
    rotation: Rotation
    size: Array  # (3,) before the rotation; z is the length


def generate_assembly(rng: np.random.Generator) -> Mesh:
    """Return a mesh like a tool or a toy: slim boxes, rods and ellipsoids attached to each other."""
    thickness = rng.uniform(0.018, 0.07)
    components: list[_Component] = []
    for _ in range(rng.integers(3, 10)):
        components.append(_draw_component(components, thickness, rng))
    vertices, faces = concatenate_meshes([component.mesh for component in components])
    size = min(np.ptp(vertices, axis=0).max(), _MAX_OBJECT_SIZE)
    vertices = rest_on_support(vertices, rng)
    return Mesh(vertices * size / np.ptp(vertices, axis=0).max(), faces)


def _draw_component(previous: list[_Component], thickness: float, rng: np.random.Generator) -> _Component:
    """Return a component attached to one of the first three of `previous`, or else at the origin."""
    cross_section = thickness * rng.uniform(0.4, 1.15, 2)
    length = rng.uniform(0.04, 0.24 if len(previous) < 4 else 0.08)
    size = np.array([*cross_section, length])
    rotation = Rotation.identity()
    centre = np.zeros(3)
    if previous:
        if rng.random() < 0.25:  # a flat plate
            size[:2] = rng.uniform((0.025, 0.004), (0.11, 0.014))
        axis_aligned_rotation = Rotation.create_group("O")[int(rng.integers(24))]
        rotation = axis_aligned_rotation * Rotation.from_rotvec((0, rng.normal(0, 0.3), 0))
        parent = previous[rng.integers(min(len(previous), 3))]
        centre = parent.centre + parent.rotation.apply(
            parent.size * rng.uniform(-0.5, 0.5, 3) * (0.4, 0.4, 1)
        )
        centre += rotation.apply((0, 0, length * rng.choice((0, 0.3, 0.45))))
    mesh = _draw_primitive(size, rng).transform_mesh(centre, rotation.as_rotvec())
    return _Component(mesh, centre, rotation, size)


def _draw_primitive(size: Array, rng: np.random.Generator) -> Mesh:
    """Return a rounded box, a tapered rod or an ellipsoid of `size` (3,), centred on the origin."""
    x, y, z = size / 2
    kind = rng.choice(("box", "rod", "ellipsoid"), p=(0.45, 0.4, 0.15))
    if kind == "box":
        return create_box_mesh(size, size.min() * rng.uniform(0.1, 0.45))
    if kind == "rod":
        return revolve_profile([(x, -z), (x * rng.uniform(0.6, 1), z)], y / x)
    return create_ellipsoid(size / 2)


def add_surface_waves(vertices: Array, faces: Array, rng: np.random.Generator) -> Mesh:
    """Return the mesh bent and dented by eight sine waves, like a moulded object, and resting on z = 0."""
    wave_vectors = rng.standard_normal((3, 8)) * np.geomspace(15, 130, 8)
    amplitudes = rng.standard_normal((8, 3)) * np.geomspace(0.003, 0.0008, 8)[:, None] * rng.random()
    phases = rng.uniform(0, 7, 8)
    displaced = vertices + np.sin(vertices @ wave_vectors + phases) @ amplitudes
    return Mesh(displaced - (0, 0, displaced[:, 2].min()), faces)


def rest_on_support(vertices: Array, rng: np.random.Generator) -> Array:
    """Return `vertices` (V, 3) scaled to hand size, on z = 0, with a random principal axis vertical."""
    centred = vertices - vertices.mean(axis=0)
    _, principal_axes = np.linalg.eigh(np.cov(centred.T))
    axes = np.roll(principal_axes, rng.choice(3, p=(0.3, 0.1, 0.6)), axis=1)
    rotated = centred @ (axes * (np.linalg.det(axes), 1, 1))
    size = rng.uniform(0.12, _MAX_OBJECT_SIZE)
    return (rotated - (0, 0, rotated[:, 2].min())) * size / np.ptp(rotated, axis=0).max()


def deform_shape(shape: LabelledShape, rng: np.random.Generator) -> LabelledShape:
    """Return `shape` at about unit radius, warped, stretched and perhaps mirrored, with the same labels."""
    centred = shape.vertices - shape.vertices.mean(axis=0)
    vertices = centred / np.linalg.norm(centred, axis=1).max()
    for _ in range(3):
        phases = vertices @ rng.normal(0.0, 1.4, 3) + rng.uniform(0.0, 2.0 * np.pi)
        vertices = vertices + np.outer(np.sin(phases), rng.normal(0.0, 0.04, 3))
    stretch_axes = Rotation.from_quat(rng.standard_normal(4)).as_matrix()
    handedness = rng.choice((-1, 1))
    scales = np.exp(0.2 * rng.standard_normal(3)) * (handedness, 1, 1)
    stretch = stretch_axes @ np.diag(scales) @ stretch_axes.T
    return shape._replace(vertices=vertices @ stretch, faces=shape.faces[:, ::handedness])

"""Random meshes of few triangles, in metres: packages, vessels, cables, cloth and flat tools."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.container_generators import create_cuboid
from bhg3d_ros.sources.simulation.mesh_primitives import (
    Mesh,
    concatenate_meshes,
    create_superellipse,
    triangulate_rings,
)


def draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Return a number between `low` and `high` whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def create_lathe(profile: ArrayLike, aspect: float = 1.0, exponent: float = 2.0) -> Mesh:
    """Return `revolve_profile` of the same arguments, without subdividing the profile."""
    radii, z = np.asarray(profile, float).T
    xy = np.pad(radii, 1)[:, None, None] * create_superellipse(32, aspect, exponent)
    return triangulate_rings(np.dstack([xy, np.broadcast_to(np.pad(z, 1, "edge")[:, None], xy.shape[:2])]))


def create_tube(path: Array, radius: ArrayLike, aspect: float = 1.0) -> Mesh:
    """Return a closed tube along `path` (S, 3), of `radius`, a scalar or (S,), and `aspect` times as high."""
    tangents = np.gradient(path, axis=0)
    sides = np.cross(tangents, (0.011, 0.007, 1))
    frames = np.stack([sides, np.cross(sides, tangents)], axis=1)
    frames /= np.linalg.norm(frames, axis=2, keepdims=True)
    offsets = create_superellipse(10, aspect, 2.0)[::-1] @ frames * np.reshape(radius, (-1, 1, 1))
    rings = np.pad(path, ((1, 1), (0, 0)), "edge")[:, None] + np.pad(offsets, ((1, 1), (0, 0), (0, 0)))
    return triangulate_rings(rings)


def generate_box(rng: np.random.Generator) -> Mesh:
    """Return a carton, a book or a cube."""
    size = rng.uniform((0.05, 0.035, 0.012), (0.32, 0.24, 0.1)) * rng.uniform(0.5, 1)
    if rng.random() < 0.12:
        size = np.full(3, rng.uniform(0.015, 0.1))
    return create_cuboid(-size / 2, size / 2)


def generate_can(rng: np.random.Generator) -> Mesh:
    """Return a can, a jar or a bottle."""
    radius = rng.uniform(0.012, 0.06)
    height = min(radius * rng.uniform(0.8, 6), 0.26)
    profile = [(0.95 * radius, 0), (radius, 0.003), (radius, height)]
    kind = rng.integers(4)
    if kind == 0:
        profile += [(0.92 * radius, height), (0.9 * radius, height - 0.004)]
    elif kind == 1:
        neck_radius = radius * rng.uniform(0.25, 0.85)
        shoulder = height + radius * rng.uniform(0.1, 1.5)
        profile += [(neck_radius, shoulder), (neck_radius, shoulder + rng.uniform(0.01, 0.06))]
        return create_lathe(profile, rng.choice((1, rng.uniform(0.4, 1))), rng.choice((2, 3)))
    return create_lathe(profile)


def generate_vessel(rng: np.random.Generator) -> Mesh:
    """Return a thin-walled bowl, plate, pot or roll of tape."""
    radius = rng.uniform(0.03, 0.12)
    height = min(radius * draw_log_uniform(0.15, 2.2, rng), 0.16)
    if rng.random() < 0.2:
        inner_radius = radius * rng.uniform(0.55, 0.85)
        outline = np.array([(inner_radius, 0), (radius, 0), (radius, height), (inner_radius, height)])
        vertices, faces = create_lathe(0.6 * outline[[0, 1, 2, 3, 0]])
        return Mesh(vertices, faces[(vertices[faces, :2] != 0).any(axis=2).all(axis=1)])
    fractions = np.linspace(0, 1, 7)
    base_radius = radius * rng.uniform(0.35, 1)
    radii = base_radius + (radius - base_radius) * (1 - (1 - fractions) ** rng.uniform(1, 3))
    outer = np.column_stack([radii, height * fractions])
    wall = rng.uniform(0.002, 0.006)
    inner = np.maximum(outer[::-1] - (wall, 0), wall)
    return create_lathe(np.vstack([outer, inner]), 1.0, rng.choice((2, 2, 2, 5)))


def generate_ball(rng: np.random.Generator) -> Mesh:
    """Return a ball, a fruit or a filled bag."""
    angles = np.linspace(0.1, np.pi - 0.1, 14)
    vertices, faces = create_lathe(
        np.column_stack([np.sin(angles), -np.cos(angles)]), 1, rng.choice((2, 2, 6))
    )
    radii = rng.uniform(0.012, 0.055) * np.exp(rng.choice((0, 0.4)) * rng.standard_normal(3))
    return Mesh(vertices * np.sort(radii)[::-1], faces)


def generate_cable(rng: np.random.Generator) -> Mesh:
    """Return a rod, a pen, a banana or a bent cable."""
    headings = np.cumsum(rng.choice((0, 0.05, 0.2)) * (rng.normal() + rng.standard_normal(20)))
    steps = np.column_stack([np.cos(headings), np.sin(headings), np.zeros(20)]) * rng.uniform(0.004, 0.016)
    return create_tube(np.cumsum(steps, axis=0), draw_log_uniform(0.003, 0.018, rng))


def generate_flat_tool(rng: np.random.Generator) -> Mesh:
    """Return a thin slab, or two crossed levers like scissors or a clamp."""
    if rng.random() < 0.5:
        return create_cuboid((0, 0, 0), rng.uniform((0.04, 0.015, 0.004), (0.2, 0.13, 0.012)))
    x = np.linspace(-rng.uniform(0.05, 0.13), rng.uniform(0.03, 0.1), 12)
    path = np.column_stack([x, x * rng.uniform(0.1, 0.4) + rng.normal(0, 1.5) * x * abs(x), 0 * x])
    radius = rng.uniform(0.004, 0.011)
    levers = [create_tube(path, radius, rng.uniform(0.5, 1.3))]
    if rng.random() < 0.5:
        angles = np.linspace(0, 2 * np.pi, 14)
        loop = np.column_stack([0.028 * np.cos(angles) - 0.025, 0.016 * np.sin(angles), 0 * angles])
        levers.append(create_tube(path[0] + loop, 0.005))
    lever = concatenate_meshes(levers)
    return concatenate_meshes([lever, lever.transform_mesh((0, 0, 0), (np.pi, 0, 0))])


def generate_cloth(rng: np.random.Generator) -> Mesh:
    """Return a crumpled cloth, a glove or a bag."""
    fractions = np.linspace(1, 0.06, 14)
    profile = np.column_stack([fractions, np.sqrt(1 - fractions ** rng.uniform(2, 8))])
    vertices, faces = create_lathe(profile, 1, rng.uniform(2, 6))
    vertices = vertices * rng.uniform((0.05, 0.035, 0.008), (0.13, 0.09, 0.04))
    wave_vectors = rng.standard_normal((3, 8)) * np.geomspace(20, 140, 8)
    waves = abs(np.sin(vertices @ wave_vectors + rng.uniform(0, 7, 8)))
    displacements = waves @ (rng.standard_normal((8, 3)) * np.geomspace(0.008, 0.003, 8)[:, None])
    return Mesh(vertices + displacements * rng.uniform(0.3, 1), faces)


def generate_primitive(rng: np.random.Generator) -> Mesh:
    """Return a mesh from any generator of this module, in its usual resting orientation."""
    generators = (
        *(generate_box,) * 7,
        *(generate_can,) * 5,
        *(generate_vessel, generate_cable, generate_flat_tool) * 2,
        generate_ball,
        generate_cloth,
    )
    return generators[rng.integers(len(generators))](rng)


def draw_rotation(rng: np.random.Generator) -> Array:
    """Return a uniformly random rotation matrix (3, 3)."""
    return Rotation.from_quat(rng.standard_normal(4)).as_matrix()

"""Generators of open vessels, with random but realistic dimensions in metres."""

import numpy as np
from numpy.random import Generator

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import (
    Mesh,
    revolve_profile,
    subdivide_polyline,
    sweep_cross_section,
)
from bhg3d_ros.sources.simulation.object_design import (
    OUTLINE_PARAMETER,
    MeshComponent,
    ObjectDesign,
    create_cylinder_outline,
)

_HANDLE_INSET = 0.005  # Metres by which each end of a mug's handle extends into the body.


def generate_cup(rng: Generator) -> ObjectDesign:
    """Return a cup with a straight, tapered or bulging wall."""
    outline = _generate_cup_outline(rng)
    return ObjectDesign([_create_vessel("body", outline, rng.uniform(0.002, 0.006))], outline)


def generate_mug(rng: Generator) -> ObjectDesign:
    """Return a cup with a handle on its +x side."""
    cup = generate_cup(rng)
    assert cup.outline is not None
    handle = MeshComponent("handle", _generate_mug_handle(cup.outline, rng))
    return ObjectDesign([*cup.components, handle], cup.outline)


def generate_bowl(rng: Generator) -> ObjectDesign:
    """Return a dish whose height is at least half of its radius."""
    radius = rng.uniform(0.05, 0.12)
    height = radius * rng.uniform(0.5, 1.0)
    base_fraction = rng.uniform(0.25, 0.55)
    return _generate_dish(radius, height, base_fraction, rng)


def generate_plate(rng: Generator) -> ObjectDesign:
    """Return a shallow dish with a wide base."""
    radius = rng.uniform(0.07, 0.135)
    height = rng.uniform(0.012, 0.028)
    base_fraction = rng.uniform(0.5, 0.75)
    return _generate_dish(radius, height, base_fraction, rng)


def generate_pan(rng: Generator) -> ObjectDesign:
    """Return a pan with a straight handle on its +x side."""
    radius = rng.uniform(0.07, 0.13)
    height = rng.uniform(0.035, 0.095)
    taper = rng.uniform(0.02, 0.25)
    radii = radius * (1 - taper * (1 - OUTLINE_PARAMETER) ** 2)
    outline = np.column_stack([radii, height * OUTLINE_PARAMETER])

    handle_start = np.array([0.85 * radius, height - 0.014])
    handle_length = rng.uniform(0.13, 0.2)
    handle_slope = rng.uniform(0, 0.25)
    handle_end = handle_start + handle_length * np.array([1, handle_slope])
    handle = sweep_cross_section(
        subdivide_polyline([handle_start, handle_end], 48),
        radius=rng.uniform(0.005, 0.009),
        aspect=rng.uniform(1.2, 2.4),
        exponent=rng.uniform(2, 4),
    )

    body = _create_vessel("body", outline, rng.uniform(0.002, 0.005))
    return ObjectDesign([body, MeshComponent("handle", handle)], outline)


def generate_glass(rng: Generator) -> ObjectDesign:
    """Return a wine glass: a bowl, a stem and a foot."""
    radius = rng.uniform(0.028, 0.048)
    stem_height = rng.uniform(0.05, 0.1)
    bowl_height = rng.uniform(0.055, 0.11)
    angles = 0.12 + OUTLINE_PARAMETER * rng.uniform(1.3, 2.1)
    arc_z = np.cos(angles[0]) - np.cos(angles)
    outline = np.column_stack([radius * np.sin(angles), stem_height + bowl_height * arc_z / arc_z[-1]])

    foot_radius = radius * rng.uniform(0.8, 1.05)
    stem_radius = rng.uniform(0.004, 0.007)
    foot_height = rng.uniform(0.005, 0.011)
    stem = revolve_profile(create_cylinder_outline(stem_radius, 0.002, stem_height + 0.008))
    foot = revolve_profile([(foot_radius, 0), (foot_radius, 0.003), (0.2 * foot_radius, foot_height)])
    bowl = _create_vessel("bowl", outline, 0.002)
    return ObjectDesign([bowl, MeshComponent("stem", stem), MeshComponent("foot", foot)], outline)


def _create_vessel(part_name: str, outline: Array, wall_thickness: float) -> MeshComponent:
    """Return an open vessel whose outer surface has the (S, 2) (radius, z) pairs `outline`."""
    tangents = np.gradient(outline, axis=0)
    tangent_lengths = np.linalg.norm(tangents, axis=1, keepdims=True)
    inner_outline = outline + wall_thickness * tangents[:, ::-1] * (-1, 1) / tangent_lengths
    inner_outline[:, 1] = np.maximum(inner_outline[:, 1], outline[0, 1] + wall_thickness)
    wall = revolve_profile(np.vstack([outline, inner_outline[::-1]]))
    return MeshComponent(part_name, wall, solid=revolve_profile(outline))


def _generate_cup_outline(rng: Generator) -> Array:
    radius = rng.uniform(0.028, 0.055)
    height = np.clip(radius * rng.uniform(1.3, 3.6), 0.055, 0.16)
    straight = np.ones_like(OUTLINE_PARAMETER)
    tapered = 1 - rng.uniform(0.1, 0.38) * (1 - OUTLINE_PARAMETER)
    bulging = 1 - rng.uniform(0.4, 1.0) * (OUTLINE_PARAMETER - rng.uniform(0.45, 0.65)) ** 2
    relative_radii = rng.choice([straight, tapered, bulging], p=(0.5, 0.3, 0.2))
    return np.column_stack([radius * relative_radii, height * OUTLINE_PARAMETER])


def _generate_mug_handle(outline: Array, rng: Generator) -> Mesh:
    """Return a handle with a round or flattened cross-section, for the body with this `outline`."""
    radius = rng.uniform(0.003, 0.0065)
    path = _generate_handle_path(outline, radius, rng)
    if rng.random() < 0.4:
        return sweep_cross_section(path, radius)
    return sweep_cross_section(path, 0.75 * radius, aspect=rng.uniform(1.5, 2.6), exponent=rng.uniform(2, 4))


def _generate_handle_path(outline: Array, handle_radius: float, rng: Generator) -> Array:
    """Return the (x, z) pairs of a C, a D or an open ring, with both ends inside the body."""
    body_height = outline[-1, 1]
    half_height = min(body_height * rng.uniform(0.22, 0.34), 0.042, 0.4 * body_height - handle_radius)
    centre_z = body_height - half_height - handle_radius - rng.uniform(0.04, 0.15) * body_height
    protrusion = rng.uniform(0.022, 0.042)
    # The superellipse's exponent, and its centre's distance from the wall relative to its half-width.
    c_shape = (2.0, 0.0)
    d_shape = (rng.uniform(3, 5), 0.0)
    ring_shape = (2.0, 0.6)
    exponent, centre_offset = [c_shape, d_shape, ring_shape][rng.integers(3)]

    angles = np.linspace(-1, 1, 56) * (np.pi / 2 + 2 * centre_offset)
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    arc /= np.linalg.norm(arc, ord=exponent, axis=1, keepdims=True)
    z = centre_z + half_height * arc[:, 1]
    wall_x = np.interp(z, outline[:, 1], outline[:, 0])
    x = wall_x + protrusion * (arc[:, 0] + centre_offset) / (1 + centre_offset)
    path = np.column_stack([x, z])
    return np.vstack([path[0] - (_HANDLE_INSET, 0), path, path[-1] - (_HANDLE_INSET, 0)])


def _generate_dish(radius: float, height: float, base_fraction: float, rng: Generator) -> ObjectDesign:
    """Return a dish whose wall is an elliptical arc from a flat base of radius `base_fraction * radius`."""
    angles = OUTLINE_PARAMETER * rng.uniform(0.8, 1.5)
    arc_x = np.sin(angles)
    arc_z = 1 - np.cos(angles)
    radii = radius * (base_fraction + (1 - base_fraction) * arc_x / arc_x[-1])
    outline = np.column_stack([radii, height * arc_z / arc_z[-1]])
    return ObjectDesign([_create_vessel("body", outline, rng.uniform(0.003, 0.006))], outline)

"""Generators of hand tools, with random but realistic dimensions in metres."""

import numpy as np
from numpy.random import Generator

from bhg3d_ros.sources.simulation.mesh_primitives import (
    create_box_mesh,
    revolve_profile,
    subdivide_polyline,
    sweep_cross_section,
)
from bhg3d_ros.sources.simulation.object_design import (
    ON_SIDE,
    OUTLINE_PARAMETER,
    MeshComponent,
    ObjectDesign,
    create_cylinder_outline,
    sample_resting_rotation,
)

_Z_TO_X = (0.0, np.pi / 2, 0.0)  # The rotation vector that maps the z axis to the x axis.


def generate_hammer(rng: Generator) -> ObjectDesign:
    """Return a hammer on its side. Half of all heads have a claw."""
    shaft_length = rng.uniform(0.2, 0.32)
    grip_radius = rng.uniform(0.011, 0.017)
    head_radius = rng.uniform(0.013, 0.021)
    shaft_radii = grip_radius * (1 - rng.uniform(0, 0.35) * OUTLINE_PARAMETER)
    shaft_outline = np.column_stack([shaft_radii, shaft_length * OUTLINE_PARAMETER])
    shaft = revolve_profile(shaft_outline, aspect=rng.uniform(0.65, 0.95))

    t = np.linspace(-1, 1, 48)
    claw_weights = np.maximum(t, 0) ** 2 * rng.integers(2)
    head_x = t * rng.uniform(0.045, 0.068)
    head_z = shaft_length - rng.uniform(0, 0.022) * claw_weights
    head = sweep_cross_section(
        np.column_stack([head_x, head_z]),
        radius=head_radius * (1 - 0.7 * claw_weights),
        exponent=rng.choice([2.0, 4.0, 12.0]),
    )
    return ObjectDesign([MeshComponent("shaft", shaft), MeshComponent("head", head)], rotation=ON_SIDE)


def generate_screwdriver(rng: Generator) -> ObjectDesign:
    """Return a screwdriver on its side. Its main body is the handle."""
    handle_length = rng.uniform(0.07, 0.115)
    handle_radius = rng.uniform(0.008, 0.018)
    outline = create_cylinder_outline(handle_radius, 0, handle_length, bevel_fraction=rng.uniform(0.2, 0.5))
    shaft_radius = rng.uniform(0.0025, 0.0045)
    shaft_length = rng.uniform(0.06, 0.14)
    shaft_outline = create_cylinder_outline(shaft_radius, handle_length - 0.01, handle_length + shaft_length)
    components = [
        MeshComponent("handle", revolve_profile(outline)),
        MeshComponent("shaft", revolve_profile(shaft_outline)),
    ]
    return ObjectDesign(components, outline, ON_SIDE)


def generate_marker(rng: Generator) -> ObjectDesign:
    """Return a marker pen on its side."""
    radius = rng.uniform(0.0075, 0.012)
    length = rng.uniform(0.1, 0.15)
    outline = create_cylinder_outline(radius, 0, length, bevel_fraction=rng.uniform(0.1, 0.5))
    return ObjectDesign([MeshComponent("body", revolve_profile(outline))], outline, ON_SIDE)


def generate_drill(rng: Generator) -> ObjectDesign:
    """Return a cordless drill that points along +x, upright on its battery or on its side."""
    motor_z = rng.uniform(0.14, 0.19)
    motor_radius = rng.uniform(0.024, 0.033)
    front_x = rng.uniform(0.06, 0.1)
    rear_x = -rng.uniform(0.04, 0.07)
    motor_outline = create_cylinder_outline(motor_radius, rear_x, front_x, bevel_fraction=0.3)
    motor = revolve_profile(motor_outline, exponent=rng.uniform(2, 3))

    chuck_radius = motor_radius * rng.uniform(0.45, 0.65)
    tip_x = front_x + rng.uniform(0.03, 0.05)
    chuck = revolve_profile(create_cylinder_outline(chuck_radius, front_x - 0.01, tip_x, bevel_fraction=0.3))

    grip_base_x = -rng.uniform(0, 0.03)
    grip_path = subdivide_polyline([(grip_base_x, 0.015), (0, motor_z)], 40)
    grip = sweep_cross_section(grip_path, radius=rng.uniform(0.018, 0.023), aspect=0.8, exponent=2.5)

    battery_size = rng.uniform((0.085, 0.055, 0.03), (0.12, 0.08, 0.055))
    battery = create_box_mesh(battery_size, edge_radius=0.006)
    components = [
        MeshComponent("body", motor.transform_mesh((0, 0, motor_z), _Z_TO_X)),
        MeshComponent("chuck", chuck.transform_mesh((0, 0, motor_z), _Z_TO_X)),
        MeshComponent("grip", grip),
        MeshComponent("battery", battery.transform_mesh((grip_base_x + 0.012, 0, battery_size[2] / 2))),
    ]
    return ObjectDesign(components, rotation=sample_resting_rotation(rng, side_probability=0.5))

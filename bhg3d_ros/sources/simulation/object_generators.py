"""The generator of each object kind. Packaging, fruit and toys are defined here, in metres.

The order in which a generator draws from `rng` determines the object that a seed gives.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation import tool_generators, vessel_generators
from bhg3d_ros.sources.simulation.mesh_primitives import (
    Mesh,
    create_box_mesh,
    create_ellipsoid,
    revolve_profile,
    sweep_cross_section,
)
from bhg3d_ros.sources.simulation.object_design import (
    ON_SIDE,
    OUTLINE_PARAMETER,
    UPRIGHT,
    MeshComponent,
    ObjectDesign,
    create_cylinder_outline,
    sample_resting_rotation,
)


def generate_bottle(rng: Generator) -> ObjectDesign:
    """Return a bottle with either a long, narrow neck, which is a part, or a short cap, which is not."""
    radius = rng.uniform(0.025, 0.048)
    shoulder_z = rng.uniform(0.08, 0.19)
    if rng.random() < 0.6:
        aspect = 1.0
        exponent = 2.0
    else:
        aspect = rng.uniform(0.5, 0.75)
        exponent = rng.uniform(2, 4)
    if rng.random() < 0.5:
        neck_part_name = "neck"
        neck_radius = aspect * radius * rng.uniform(0.3, 0.48)
        neck_z = shoulder_z + radius * rng.uniform(0.3, 1.0)
        neck_length = rng.uniform(0.03, 0.08)
    else:
        neck_part_name = "body"
        neck_radius = aspect * radius * rng.uniform(0.5, 0.8)
        neck_z = shoulder_z + radius * rng.uniform(0.8, 2.0)
        neck_length = rng.uniform(0.005, 0.014)

    lower_outline = create_cylinder_outline(radius, 0, shoulder_z, bevel_fraction=0.12)[:3]
    shoulder_weights = (1 + np.cos(np.pi * OUTLINE_PARAMETER)) / 2
    shoulder_radii = neck_radius + (radius - neck_radius) * shoulder_weights
    shoulder_heights = shoulder_z + (neck_z - shoulder_z) * OUTLINE_PARAMETER
    body_outline = np.vstack([lower_outline, np.column_stack([shoulder_radii, shoulder_heights])])
    neck_outline = create_cylinder_outline(1.05 * neck_radius, neck_z - 0.006, neck_z + neck_length)
    components = [
        MeshComponent("body", revolve_profile(body_outline, aspect, exponent)),
        MeshComponent(neck_part_name, revolve_profile(neck_outline)),
    ]
    rotation = sample_resting_rotation(rng, side_probability=0.25)
    return ObjectDesign(components, lower_outline if aspect == 1 else None, rotation)


def generate_can(rng: Generator) -> ObjectDesign:
    """Return a closed cylinder with a recessed lid, upright or on its side."""
    radius = rng.uniform(0.024, 0.055)
    height = min(radius * rng.uniform(0.7, 5.5), 0.24)
    outline = create_cylinder_outline(radius, 0, height, bevel_fraction=rng.uniform(0.02, 0.15))
    recess_depth = rng.uniform(0, 0.004)
    lid_outline = outline[-1] - np.array([(0.002, 0), (0.003, recess_depth)])
    body = MeshComponent("body", revolve_profile(np.vstack([outline, lid_outline])))
    return ObjectDesign([body], outline, sample_resting_rotation(rng, side_probability=0.25))


def generate_box(rng: Generator) -> ObjectDesign:
    """Return a box that rests on any of its faces. Half of all boxes have rounded edges."""
    length = rng.uniform(0.05, 0.24)
    width = length * rng.uniform(0.35, 1.0)
    thickness = max(width * rng.uniform(0.15, 1.0), 0.014)
    size = np.array([length, width, thickness])
    edge_radius = size.min() * rng.uniform(0.05, 0.3) * rng.integers(2)
    return ObjectDesign([MeshComponent("body", create_box_mesh(rng.permutation(size), edge_radius))])


def generate_fruit(rng: Generator) -> ObjectDesign:
    """Return a sphere, an ellipsoid or a pear."""
    radius = rng.uniform(0.02, 0.05)
    sphere_shape = (1.0, 0.0)
    ellipsoid_shape = (rng.uniform(0.8, 1.5), 0.0)
    pear_shape = (rng.uniform(1.25, 1.6), rng.uniform(0.25, 0.45))
    elongation, taper = [sphere_shape, ellipsoid_shape, pear_shape][rng.integers(3)]
    angles = np.linspace(0.03, np.pi - 0.03, 40)
    relative_radii = np.sin(angles) * (1 + taper * np.sin(1.8 * np.cos(angles))) / (1 + taper / 2)
    body = revolve_profile(radius * np.column_stack([relative_radii, -elongation * np.cos(angles)]))
    rotation = sample_resting_rotation(rng, side_probability=0.6)
    return ObjectDesign([MeshComponent("body", body)], rotation=rotation)


def generate_banana(rng: Generator) -> ObjectDesign:
    """Return a tube along a circular arc that narrows at both ends, on its side."""
    half_angle = rng.uniform(0.35, 0.95)
    half_length = rng.uniform(0.07, 0.11)
    t = np.linspace(-1, 1, 48)
    path = half_length / half_angle * np.column_stack([np.sin(half_angle * t), np.cos(half_angle * t)])
    max_radius = rng.uniform(0.014, 0.02)
    radii = max_radius * (1 - 0.75 * np.abs(t) ** rng.uniform(3, 6))
    body = sweep_cross_section(path, radii, aspect=rng.uniform(0.85, 1.1))
    return ObjectDesign([MeshComponent("body", body)], rotation=ON_SIDE)


def generate_teddy(rng: Generator) -> ObjectDesign:
    """Return a teddy bear of six ellipsoids, sitting with its legs forward or lying on its back."""
    scale = rng.uniform(0.035, 0.06)
    is_sitting = rng.random() < 0.5
    body_radii = scale * rng.uniform((0.9, 0.75, 1.2), (1.1, 0.95, 1.5))
    head_radius = scale * rng.uniform(0.65, 0.9)
    head = create_ellipsoid(head_radius * rng.uniform(0.92, 1.08, 3))
    components = [
        MeshComponent("body", create_ellipsoid(body_radii)),
        MeshComponent("head", head.transform_mesh((0, 0, body_radii[2] + 0.6 * head_radius))),
    ]
    leg_direction_yz = (1, -0.1) if is_sitting else (0.1, -1)
    for side, x_sign in (("left", 1), ("right", -1)):
        arm_direction = np.array([x_sign, rng.uniform(0, 0.6), rng.uniform(-0.3, 0.6)])
        leg_direction = np.array([x_sign * rng.uniform(0.35, 0.7), *leg_direction_yz])
        arm = _generate_limb(body_radii * (0.7 * x_sign, 0, 0.45), arm_direction, scale, rng)
        leg = _generate_limb(body_radii * (0.45 * x_sign, 0.1, -0.68), leg_direction, scale, rng)
        components += [MeshComponent(f"{side} arm", arm), MeshComponent(f"{side} leg", leg)]
    return ObjectDesign(components, rotation=UPRIGHT if is_sitting else ON_SIDE)


def _generate_limb(attachment_point: Array, direction: Array, scale: float, rng: Generator) -> Mesh:
    """Return an ellipsoid that contains `attachment_point` and extends from it along `direction`."""
    direction = direction / np.linalg.norm(direction)
    radius = scale * rng.uniform(0.28, 0.4)
    half_length = scale * rng.uniform(0.75, 1.0)
    rotation_axis = np.cross((0, 0, 1), direction)
    rotation = rotation_axis / np.linalg.norm(rotation_axis) * np.arccos(direction[2])
    centre = attachment_point + 0.6 * half_length * direction
    return create_ellipsoid((radius, radius, half_length)).transform_mesh(centre, rotation)


# Seeded scenes select kinds by index, so the order affects them.
OBJECT_GENERATORS: dict[str, Callable[[Generator], ObjectDesign]] = {
    "mug": vessel_generators.generate_mug,
    "cup": vessel_generators.generate_cup,
    "bowl": vessel_generators.generate_bowl,
    "plate": vessel_generators.generate_plate,
    "bottle": generate_bottle,
    "can": generate_can,
    "box": generate_box,
    "fruit": generate_fruit,
    "banana": generate_banana,
    "hammer": tool_generators.generate_hammer,
    "screwdriver": tool_generators.generate_screwdriver,
    "marker": tool_generators.generate_marker,
    "pan": vessel_generators.generate_pan,
    "drill": tool_generators.generate_drill,
    "glass": vessel_generators.generate_glass,
    "teddy": generate_teddy,
}

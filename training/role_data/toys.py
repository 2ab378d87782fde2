"""Generators of toys, shoes and rods, which have slender parts but no handle. Lengths are in metres."""

import numpy as np
from numpy.random import Generator

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.roles.shapes import BODY
from training.role_data.components import (
    STATION_T,
    Component,
    create_blob,
    create_loft,
    draw_grip_profile,
    interpolate_profile,
)
from training.workcells.mesh_generators import create_lathe, create_tube


def generate_animal(rng: Generator) -> list[Component]:
    """Return a four-legged animal or a dinosaur, with a neck and a tail of any length."""
    radii = rng.uniform(0.03, 0.07) * rng.uniform((1, 0.35, 0.4), (1, 0.65, 0.7))
    length, width, height = radii
    head_centre = np.array([length, 0, 0]) + length * rng.uniform((0.1, -0.2, 0.1), (0.8, 0.2, 1.3))
    tail_tip = np.array([-length, 0, 0]) + length * rng.uniform((-1.5, -0.5, -0.7), (-0.1, 0.5, 0.6))
    meshes = [
        create_blob((0, 0, 0), radii, rng.uniform(2, 3)),
        create_blob(head_centre, width * rng.uniform((0.7, 0.5, 0.5), (1.3, 0.9, 0.9))),
        _draw_limb(np.array([0.7 * length, 0, 0]), head_centre, width * rng.uniform(0.4, 0.7), rng),
        _draw_limb(np.array([-0.8 * length, 0, 0]), tail_tip, width * rng.uniform(0.15, 0.6), rng),
    ]
    leg = np.array([0, 0, -height - length * rng.uniform(0.3, 1.2)])
    leg_radius = width * rng.uniform(0.25, 0.5)
    for signs in ((1, 1, 0), (1, -1, 0), (-1, 1, 0), (-1, -1, 0)):
        hip = 0.6 * radii * signs
        meshes.append(
            _draw_limb(hip, hip + leg + rng.normal(0, 0.15 * length, 3) * (1, 0.5, 0), leg_radius, rng)
        )
    return _label_as_body(meshes)


def generate_figure(rng: Generator) -> list[Component]:
    """Return a doll or an action figure, with its limbs in any pose."""
    radii = rng.uniform(0.02, 0.05) * rng.uniform((0.4, 0.55, 1), (0.8, 0.9, 1))
    height = radii[2]
    head_radius = height * rng.uniform(0.28, 0.9)
    meshes = [
        create_blob((0, 0, 0), radii, rng.uniform(2, 4)),
        create_blob((0, 0, height + 0.7 * head_radius), head_radius * rng.uniform(0.85, 1.15, 3)),
    ]
    limb_radius = height * rng.uniform(0.13, 0.35)
    limb_length = height * rng.uniform(1, 2.8)
    for side in (-1, 1):
        shoulder = radii * (0, 0.8 * side, 0.6)
        hip = radii * (0, 0.5 * side, -0.7)
        hand = shoulder + limb_length * rng.uniform((-0.2, 0.3, -0.8), (0.6, 0.8, 0.5)) * (1, side, 1)
        foot = hip + limb_length * np.array([rng.normal(0, 0.15), side * rng.uniform(0, 0.4), -1])
        meshes += [
            _draw_limb(shoulder, hand, limb_radius, rng),
            _draw_limb(hip, foot, 1.3 * limb_radius, rng),
        ]
    return _label_as_body(meshes)


def generate_vehicle(rng: Generator) -> list[Component]:
    """Return a car or a truck with a cabin and wheels, or an aeroplane."""
    radii = rng.uniform(0.04, 0.12) * rng.uniform((1, 0.25, 0.15), (1, 0.55, 0.4))
    length, width, height = radii
    if rng.random() < 0.3:
        wing_radii = length * rng.uniform((0.15, 0.7, 0.02), (0.3, 1.2, 0.06))
        return _label_as_body(
            [
                create_blob((0, 0, 0), (length, 0.8 * height, 0.8 * height)),
                create_blob((0.15 * length, 0, 0), wing_radii, 4),
                create_blob((-0.85 * length, 0, 0), wing_radii * (0.6, 0.4, 1), 4),
                create_blob((-0.85 * length, 0, height), (0.12 * length, 0.003, height), 4),
            ]
        )
    meshes = [create_blob((0, 0, 0), radii, rng.uniform(3, 8))]
    for _ in range(rng.integers(1, 4)):
        centre = (length * rng.uniform(-0.7, 0.7), 0, height * rng.uniform(1, 1.8))
        meshes.append(
            create_blob(centre, radii * rng.uniform((0.15, 0.4, 0.7), (0.5, 1, 1.3)), rng.uniform(2, 8))
        )
    wheel_radius = height * rng.uniform(0.6, 1.2)
    wheel = create_lathe([(wheel_radius, -0.2 * width), (wheel_radius, 0.2 * width)])
    for signs in ((0.6, 1.1, -0.7), (0.6, -1.1, -0.7), (-0.6, 1.1, -0.7), (-0.6, -1.1, -0.7)):
        meshes.append(wheel.transform_mesh(radii * signs, (np.pi / 2, 0, 0)))
    return _label_as_body(meshes)


def generate_irregular_toy(rng: Generator) -> list[Component]:
    """Return a compact core with knobs, fins, wheels and stubby limbs in any direction."""
    size = rng.uniform(0.025, 0.065)
    radii = size * rng.uniform((1, 0.55, 0.5), (1.6, 1, 1.3))
    meshes = [create_blob((0, 0, 0), radii, rng.choice((2, 2, 3, 8)))]
    for _ in range(rng.integers(2, 7)):
        direction = rng.standard_normal(3)
        direction /= np.linalg.norm(direction)
        base = radii * direction
        if rng.random() < 0.4:
            tip = base + size * (rng.uniform(0.4, 1.3) * direction + rng.normal(0, 0.2, 3))
            mesh = _draw_limb(0.7 * base, tip, size * rng.uniform(0.12, 0.35), rng)
        else:
            blob = create_blob((0, 0, 0), size * rng.uniform(0.1, 0.8, 3), rng.choice((2, 2, 4, 8)))
            mesh = blob.transform_mesh(base * rng.uniform(1, 1.25), rng.normal(0, 0.5, 3))
        meshes.append(mesh)
        if rng.random() < 0.5:
            meshes.append(Mesh(mesh.vertices * (1, -1, 1), mesh.faces[:, ::-1]))
    return _label_as_body(meshes)


def generate_shoe(rng: Generator) -> list[Component]:
    """Return a shoe or a boot, perhaps with a high heel."""
    length = rng.uniform(0.16, 0.3)
    half_widths = length * rng.uniform(0.15, 0.2) * interpolate_profile((0.5, 0.8, 0.8, 1, 0.9, 0.3))
    half_heights = length * rng.uniform(0.08, 0.16) * interpolate_profile((0.9, 1, 1.1, 0.8, 0.55, 0.25))
    heel_height = rng.choice((0.001, rng.uniform(0.02, 0.09)))
    z = half_heights + heel_height * interpolate_profile((1, 0.85, 0.25, 0, 0))
    heel_radius = rng.uniform(0.005, 0.025)
    heel = create_lathe([(heel_radius, 0), (0.025, heel_height + 0.01)])
    collar_radius = 0.15 * length
    collar_top = heel_height + length * rng.uniform(0.25, 0.7)
    inner_radius = collar_radius - 0.005
    profile = [
        (collar_radius, z[3]),
        (collar_radius, collar_top),
        (inner_radius, collar_top),
        (inner_radius, z[3]),
    ]
    meshes = [create_loft((0, length), half_widths, half_heights, 2.6, z=z)]
    meshes += [mesh.transform_mesh((0.17 * length, 0, 0)) for mesh in (heel, create_lathe(profile, 0.85))]
    return _label_as_body(meshes)


def generate_rod(rng: Generator) -> list[Component]:
    """Return a marker with a cap, a tube of paste, or a curved vegetable."""
    length = rng.uniform(0.09, 0.21)
    kind = rng.choice(("marker", "tube", "vegetable"), p=(0.45, 0.15, 0.4))
    if kind == "marker":
        cap_factors = np.where(rng.uniform(0.6, 0.8) < STATION_T, rng.uniform(0.85, 1.15), 1)
        radii = rng.uniform(0.005, 0.013) * cap_factors
        mesh = create_loft((0, 0.8 * length), radii, radii)
    elif kind == "tube":
        radius = rng.uniform(0.011, 0.022)
        mesh = create_loft((0, length), radius * (1 + 0.5 * STATION_T), radius * (1.05 - STATION_T**2))
    else:
        t = 1.96 * STATION_T - 0.98
        radii = rng.uniform(0.012, 0.024) * (1 - abs(t) ** rng.uniform(3, 8)) * (1 + rng.normal(0, 0.15) * t)
        mesh = create_loft((0, length), radii, radii, y=length * rng.uniform(0, 0.25) * t**2)
    return _label_as_body([mesh])


def _draw_limb(start: Array, stop: Array, radius: float, rng: Generator) -> Mesh:
    """Return a bent, tapering tube from `start` (3,) to `stop` (3,)."""
    middle = 0.5 * (start + stop) + rng.normal(0, 0.08 * np.linalg.norm(stop - start), 3)
    radii = radius * draw_grip_profile(rng) * interpolate_profile((1.1, rng.uniform(0.4, 1)))
    return create_tube(interpolate_profile([start, middle, stop]), radii)


def _label_as_body(meshes: list[Mesh]) -> list[Component]:
    return [Component(BODY, mesh) for mesh in meshes]

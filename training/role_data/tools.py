"""Generators of hand tools that lie flat. A grip ends at the origin, and its head extends along +x.

Lengths are in metres.
"""

import numpy as np
from numpy.random import Generator

from evaluation.roles.shapes import BODY, HANDLE, TOOL
from training.role_data.components import (
    STATION_T,
    Component,
    create_blob,
    create_loft,
    draw_grip_profile,
    interpolate_profile,
)
from training.workcells.mesh_generators import create_lathe, create_tube, draw_log_uniform

_QUARTER_TURN = (0, 0, np.pi / 2)
_FLIP = (np.pi, 0, 0)


def generate_hammer(rng: Generator) -> list[Component]:
    """Return a claw hammer, a mallet, a hatchet or a squeegee."""
    length = rng.uniform(0.15, 0.33)
    half_width = rng.uniform(0.009, 0.019)
    profile = draw_grip_profile(rng)
    if rng.random() < 0.45:  # A rubber grip on a thinner shaft.
        profile *= np.where(rng.uniform(0.4, 0.65) < STATION_T, rng.uniform(0.5, 0.9), 1)
    shaft = create_loft((-length, 0), half_width * profile, half_width * rng.uniform(0.6, 1) * profile)
    half_length = rng.uniform(0.035, 0.075)
    radius = rng.uniform(0.01, 0.02)
    kind = rng.choice(("claw", "mallet", "hatchet", "squeegee"), p=(0.55, 0.27, 0.1, 0.08))
    bend = 0.0
    if kind == "claw":
        half_widths = radius * interpolate_profile((1, rng.uniform(0.6, 1), 1.1, 0.7, rng.uniform(0.15, 0.7)))
        half_heights = radius * interpolate_profile((1, rng.uniform(0.6, 1), 1, rng.uniform(0.5, 1), 0.7))
        bend = rng.uniform(0, 0.035) * np.maximum(2 * STATION_T - 1, 0) ** 2
    elif kind == "mallet":
        half_widths = half_heights = rng.uniform(0.014, 0.034)
    elif kind == "hatchet":
        half_widths = radius * interpolate_profile((1, 1.1, rng.uniform(1.5, 2.5)))
        half_heights = radius * interpolate_profile((0.8, 0.7, 0.1))
    else:
        half_length *= 1.7
        half_widths = radius
        half_heights = 0.6 * radius
    head = create_loft((-half_length, half_length), half_widths, half_heights, rng.choice((2, 2, 6)), y=bend)
    head = head.transform_mesh((0, half_length * rng.uniform(-0.1, 0.3), 0), _QUARTER_TURN)
    return [Component(HANDLE, shaft), Component(TOOL, head)]


def generate_screwdriver(rng: Generator) -> list[Component]:
    """Return a screwdriver, a chisel or a file."""
    grip = _draw_grip(rng.uniform(0.065, 0.13), rng.uniform(0.008, 0.019), rng.choice((1, 1, 0.8)), rng)
    radius = rng.uniform(0.002, 0.005)
    half_width = radius * rng.choice((1, 1, 1, rng.uniform(1, 3)))
    return [grip, Component(TOOL, create_loft((0, rng.uniform(0.05, 0.18)), half_width, radius))]


def generate_knife(rng: Generator) -> list[Component]:
    """Return a table knife, a kitchen knife or a cleaver."""
    half_width = rng.uniform(0.008, 0.016)
    grip = _draw_grip(rng.uniform(0.085, 0.135), half_width, rng.uniform(0.5, 0.9), rng)
    blade_half_width = half_width * draw_log_uniform(0.8, 2.2, rng)
    profile = 1.02 - STATION_T ** rng.uniform(2, 10)
    y = half_width - blade_half_width * profile * rng.uniform(0.6, 1)
    blade = create_loft((0, rng.uniform(0.07, 0.21)), blade_half_width * profile, 0.0012, y=y)
    return [grip, Component(TOOL, blade)]


def generate_utensil(rng: Generator) -> list[Component]:
    """Return a spoon, a ladle, a spatula, a trowel or a whisk. A shank belongs to its head."""
    grip = _draw_grip(rng.uniform(0.09, 0.24), rng.uniform(0.006, 0.016), rng.uniform(0.35, 1), rng)
    shank_length = rng.choice((0.001, rng.uniform(0.015, 0.09)))
    drop = rng.uniform(0, 0.35) * shank_length
    shank = create_loft((0, shank_length + 0.01), rng.uniform(0.003, 0.007), 0.002, z=-drop * STATION_T)
    half_width = rng.uniform(0.012, 0.045)
    length = np.clip(half_width * rng.uniform(2, 4), 0.045, 0.14)
    kind = rng.choice(("spoon", "blade", "whisk"), p=(0.45, 0.47, 0.08))
    if kind == "spoon":
        angles = np.linspace(0.1, np.pi / 2, 7)
        depth = half_width * rng.uniform(0.2, 0.9)
        outer = np.column_stack([length / 2 * np.sin(angles), -depth * np.cos(angles)])
        bowl = create_lathe(np.vstack([outer, 0.9 * outer[::-1]]), 2 * half_width / length)
        head = bowl.transform_mesh((length / 2, 0, 0))
    elif kind == "blade":
        profile = interpolate_profile(rng.uniform((0.2, 0.8, 0.8, 0.1), (0.9, 1, 1, 1.2)))
        head = create_loft((0, length), half_width * profile, rng.uniform(0.001, 0.005), 4)
    else:
        head = create_blob((length / 2, 0, 0), (length / 2, 0.7 * half_width, 0.7 * half_width))
    head = head.transform_mesh((shank_length, 0, -drop), (0, rng.uniform(-0.35, 0.1), 0))
    return [grip, Component(TOOL, shank), Component(TOOL, head)]


def generate_brush(rng: Generator) -> list[Component]:
    """Return a paintbrush, a hairbrush, a dish brush or a paddle."""
    grip = _draw_grip(rng.uniform(0.09, 0.2), rng.uniform(0.007, 0.016), rng.uniform(0.5, 1), rng)
    radii = rng.uniform((0.025, 0.014, 0.005), (0.065, 0.042, 0.022))
    offset = rng.choice((0, rng.uniform(0, 0.8))) * radii[2]
    head = create_blob((0.85 * radii[0], 0, offset), radii, rng.choice((2.5, 4, 8)))
    return [grip, Component(TOOL, head)]


def generate_wrench(rng: Generator) -> list[Component]:
    """Return a wrench with open jaws, or a ratchet."""
    half_width = rng.uniform(0.007, 0.014)
    grip = _draw_grip(rng.uniform(0.11, 0.22), half_width, rng.uniform(0.3, 0.9), rng)
    radius = half_width * rng.uniform(1.5, 2.6)
    half_height = rng.uniform(0.004, 0.011)
    if rng.random() < 0.4:
        head = create_blob((0.8 * radius, 0, 0), (1.3 * radius, radius, half_height), 3)
    else:
        angles = np.linspace(0.7, 2 * np.pi - 0.7, 14) + rng.uniform(0, 0.5)
        path = 0.65 * radius * np.column_stack([1 + np.cos(angles), np.sin(angles), 0 * angles])
        head = create_tube(path, 0.42 * radius, half_height / (0.42 * radius))
    return [grip, Component(TOOL, head)]


def generate_pliers(rng: Generator) -> list[Component]:
    """Return pliers or scissors: two levers with their pivot at the origin."""
    radius = rng.uniform(0.004, 0.009)
    is_scissors = rng.random() < 0.45
    if is_scissors:
        half_length, half_width, gap = rng.uniform((0.018, 0.012, 0.015), (0.036, 0.019, 0.035))
        angles = 2 * np.pi * STATION_T
        x = half_length * (np.cos(angles) - 1) - gap
        path = np.column_stack([x, half_width * (1.15 + np.sin(angles)), 0 * x])
        stem = create_loft((-gap - 0.005, 0), 0.005, 0.004, y=half_width * (1 - STATION_T))
        meshes = [create_tube(path, 0.7 * radius), stem]
    else:
        y = rng.uniform(0.015, 0.04) * interpolate_profile((rng.uniform(0.7, 1.6), 1, 0.75, 0.15))
        meshes = [create_loft((-rng.uniform(0.085, 0.15), 0), radius, radius * rng.uniform(1, 1.5), 3, y=y)]
    jaw_length = rng.uniform(0.06, 0.12) if is_scissors else rng.uniform(0.03, 0.075)
    jaw_half_widths = rng.uniform(0.006, 0.011) * (1 - 0.8 * STATION_T**2)
    jaw_y = 0.004 + rng.choice((0, rng.uniform(0, 0.2))) * jaw_length * STATION_T
    jaw = create_loft((-0.008, jaw_length), jaw_half_widths, 0.002 if is_scissors else radius, 4, y=jaw_y)
    lever = [*(Component(HANDLE, mesh) for mesh in meshes), Component(TOOL, jaw)]
    return lever + [component.transform_mesh((0, 0, 0), _FLIP) for component in lever]


def generate_power_tool(rng: Generator) -> list[Component]:
    """Return a drill, a hair dryer or a glue gun, with a pistol grip."""
    length = rng.uniform(0.1, 0.15)
    grip = _draw_grip(length, rng.uniform(0.016, 0.026), rng.uniform(0.7, 0.9), rng)
    radius = rng.uniform(0.022, 0.04)
    rear, front, nose_length = rng.uniform((0.025, 0.05, 0.02), (0.07, 0.12, 0.06))
    radii = radius * draw_grip_profile(rng)
    nose_radii = radius * rng.uniform(0.35, 0.7) * draw_grip_profile(rng)
    rotation = (0, 0, np.pi / 2 + rng.uniform(-0.3, 0.1))
    barrel = [
        Component(BODY, create_loft((-rear, front), radii, radii, rng.uniform(2, 3))),
        Component(TOOL, create_loft((front, front + nose_length), nose_radii, nose_radii)),
    ]
    components = [grip, *(item.transform_mesh((0.3 * radius, 0, 0), rotation) for item in barrel)]
    if rng.random() < 0.7:
        battery_radii = rng.uniform((0.012, 0.035, 0.022), (0.03, 0.06, 0.04))
        battery = create_blob((-length, rng.uniform(0, 0.025), 0), battery_radii, 6)
        components.append(Component(BODY, battery))
    return components


def _draw_grip(length: float, half_width: float, aspect: float, rng: Generator) -> Component:
    """Return a handle from x = -`length` to 0, whose height is `aspect` times its width."""
    half_widths = half_width * draw_grip_profile(rng)
    y, z = np.outer(rng.normal(0, 0.03 * length, 2) * rng.integers(2), (1 - STATION_T) ** 2)
    mesh = create_loft((-length, 0.002), half_widths, aspect * half_widths, rng.uniform(2, 3.5), y, z)
    return Component(HANDLE, mesh)

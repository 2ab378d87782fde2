"""Generators of upright vessels with and without handles. Lengths are in metres."""

import numpy as np
from numpy.random import Generator

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, sweep_cross_section
from evaluation.roles.shapes import BODY, CONTAINER, HANDLE, NECK
from training.role_data.components import (
    STATION_T,
    Component,
    create_blob,
    create_loft,
    draw_grip_profile,
    interpolate_profile,
)
from training.workcells.mesh_generators import create_lathe, draw_log_uniform

_HALF_TURN = (0, 0, np.pi)


def generate_mug(rng: Generator) -> list[Component]:
    """Return a mug, a teacup or a tankard, sometimes on a saucer."""
    radius = rng.uniform(0.028, 0.062)
    outline = _draw_outline(radius, np.clip(radius * rng.uniform(1.1, 3.6), 0.05, 0.17), rng)
    handle = _draw_side_handle(outline, rng.uniform(0.018, 0.048), rng.uniform(0.003, 0.0075), rng)
    components = [*_draw_wall(outline, 0.08, rng), handle]
    if rng.random() < 0.06:
        components += _draw_wall(_draw_dish_outline(1.7 * radius, 0.015, rng), 0, rng)
    return components


def generate_jug(rng: Generator) -> list[Component]:
    """Return a jug, a pitcher or a creamer, with a lip opposite its handle."""
    radius = rng.uniform(0.035, 0.09)
    height = min(radius * rng.uniform(1.7, 4), 0.27)
    outline = _draw_outline(radius, height, rng)
    if rng.random() < 0.5:
        relative_radii = rng.uniform((0.6, 1, 0.45, 0.5), (1, 1, 0.85, 0.9))
        outline[:, 0] = radius * interpolate_profile(relative_radii, (0, rng.uniform(0.2, 0.5), 0.82, 1))
    (role, (vertices, faces)), *lid = _draw_wall(outline, 0.3, rng)
    azimuths = np.arctan2(vertices[:, 1], -vertices[:, 0])
    lip_weights = np.exp(-((azimuths / 0.4) ** 2)) * (vertices[:, 2] / height) ** rng.uniform(3, 10)
    wall = Mesh(vertices - np.outer(lip_weights, (radius * rng.uniform(0, 0.45), 0, 0)), faces)
    handle = _draw_side_handle(outline, rng.uniform(0.028, 0.065), rng.uniform(0.004, 0.011), rng)
    return [Component(role, wall), *lid, handle]


def generate_carafe(rng: Generator) -> list[Component]:
    """Return a travel mug, an electric kettle or a carafe: mostly closed, with a thick handle."""
    radius = rng.uniform(0.038, 0.08)
    outline = _draw_outline(radius, min(radius * rng.uniform(2.2, 4), 0.26), rng)
    handle = _draw_side_handle(outline, rng.uniform(0.035, 0.06), rng.uniform(0.008, 0.015), rng, 0.45)
    return [*_draw_wall(outline, 0.65, rng), handle]


def generate_teapot(rng: Generator) -> list[Component]:
    """Return a teapot, a kettle or a watering can, whose spout is a neck."""
    radius = rng.uniform(0.05, 0.095)
    height = radius * rng.uniform(1.2, 2.3)
    radii = radius * interpolate_profile(rng.uniform((0.55, 0.95, 0.85, 0.35), (1, 1, 1, 0.8)))
    outline = np.column_stack([radii, height * STATION_T])
    reach = radius * rng.uniform(0.45, 1.1)
    base_z = height * rng.uniform(0.3, 0.6)
    knots = [
        (0.75 * radius, base_z),
        (radius + 0.5 * reach, base_z + 0.15 * height),
        (radius + reach, height),
    ]
    spout_radii = interpolate_profile(rng.uniform((0.012, 0.005), (0.024, 0.009)))
    spout = Component(NECK, sweep_cross_section(interpolate_profile(knots), spout_radii))
    if rng.random() < 0.65:
        handle = _draw_side_handle(outline, rng.uniform(0.028, 0.055), rng.uniform(0.004, 0.009), rng)
    else:
        handle = _draw_arch_handle(outline, rng)
    return [*_draw_wall(outline, 0.85, rng), spout.transform_mesh((0, 0, 0), _HALF_TURN), handle]


def generate_pan(rng: Generator) -> list[Component]:
    """Return a frying pan, a saucepan or a measuring cup, with a long handle."""
    radius = rng.uniform(0.06, 0.15) if rng.random() < 0.8 else rng.uniform(0.03, 0.06)
    height = np.clip(radius * draw_log_uniform(0.25, 1.4, rng), 0.018, 0.13)
    outline = _draw_dish_outline(radius, height, rng, min_base_fraction=0.6)
    length = np.clip(radius * rng.uniform(0.9, 2.4), 0.06, 0.23)
    profile = draw_grip_profile(rng) * np.interp(STATION_T, (0.1, 0.3), (rng.uniform(0.5, 1.1), 1))
    half_width = rng.uniform(0.008, 0.018)
    half_height = rng.uniform(0.002, min(half_width, 0.012))
    start_z = height * rng.uniform(0.7, 0.95)
    z = start_z + length * rng.uniform(0, 0.35) * (1 - (1 - STATION_T) ** rng.uniform(1, 3))
    start_x = np.interp(start_z, outline[:, 1], outline[:, 0]) - 0.002
    handle = create_loft(
        (start_x, start_x + length), half_width * profile, half_height * profile, rng.uniform(2, 4), z=z
    )
    components = [*_draw_wall(outline, 0.15, rng), Component(HANDLE, handle)]
    if rng.random() < 0.12:
        components.append(_draw_ear_handle(outline, rng).transform_mesh((0, 0, 0), _HALF_TURN))
    return components


def generate_pot(rng: Generator) -> list[Component]:
    """Return a pot with two ears, or a bucket with an arch."""
    radius = rng.uniform(0.05, 0.12)
    outline = _draw_dish_outline(radius, radius * rng.uniform(0.7, 1.6), rng, min_base_fraction=0.7)
    if rng.random() < 0.3:
        return [*_draw_wall(outline, 0, rng), _draw_arch_handle(outline, rng)]
    ear = _draw_ear_handle(outline, rng)
    return [*_draw_wall(outline, 0.3, rng), ear, ear.transform_mesh((0, 0, 0), _HALF_TURN)]


def generate_open_vessel(rng: Generator) -> list[Component]:
    """Return a cup, a planter, a bowl or a tray, without a handle."""
    if rng.random() < 0.45:
        radius = rng.uniform(0.028, 0.08)
        return _draw_wall(_draw_outline(radius, min(radius * rng.uniform(1.1, 3.6), 0.2), rng), 0, rng)
    radius = rng.uniform(0.04, 0.14)
    outline = _draw_dish_outline(radius, radius * draw_log_uniform(0.15, 1.1, rng), rng)
    aspect, exponent = (1.0, 2.0) if rng.random() < 0.65 else rng.uniform((0.55, 2), (1, 8))
    return _draw_wall(outline, 0, rng, aspect, exponent)


def generate_bottle(rng: Generator) -> list[Component]:
    """Return a bottle or a vase with a neck, or a goblet, whose stem is a neck."""
    radius = rng.uniform(0.022, 0.055)
    if rng.random() < 0.2:
        stem_height = rng.uniform(0.03, 0.1)
        stem_radius = rng.uniform(0.004, 0.009)
        (bowl,) = _draw_wall(_draw_dish_outline(radius, rng.uniform(0.05, 0.11), rng, 0.2), 0, rng)
        return [
            bowl.transform_mesh((0, 0, stem_height)),
            Component(NECK, create_lathe([(stem_radius, 0.005), (stem_radius, stem_height)])),
            Component(BODY, create_lathe([(0.9 * radius, 0), (0.9 * radius, 0.003), (stem_radius, 0.01)])),
        ]
    height = min(radius * rng.uniform(2, 6), 0.21)
    neck_fraction = rng.uniform(0.25, 0.55)
    relative_radii = (rng.uniform(0.7, 1), 1, rng.uniform(0.85, 1), neck_fraction)
    radii = radius * interpolate_profile(relative_radii, (0, 0.2, rng.uniform(0.5, 0.9), 1))
    aspect = rng.choice((1, 1, rng.uniform(0.55, 1)))
    neck_radii = radius * neck_fraction * interpolate_profile((1, *rng.uniform(0.7, (1, 1.3))))
    neck_heights = height + rng.uniform(0.02, 0.1) * STATION_T
    return [
        Component(BODY, create_lathe(np.column_stack([radii, height * STATION_T]), aspect)),
        Component(NECK, create_lathe(np.column_stack([neck_radii, neck_heights]))),
    ]


def _draw_outline(radius: float, height: float, rng: Generator) -> Array:
    """Return the (radius, z) pairs of a straight, tapered, rounded or freely curved wall."""
    straight = (1, 1, 1, 1)
    tapered = np.linspace(rng.uniform(0.55, 1.15), 1, 4)
    rounded = (rng.uniform(0.45, 0.8), rng.uniform(0.88, 1), 1, rng.uniform(0.85, 1.05))
    curved = rng.uniform(0.75, 1.05, 4)
    radii = radius * interpolate_profile((straight, tapered, rounded, curved)[rng.integers(4)])
    return np.column_stack([radii, height * STATION_T])


def _draw_dish_outline(
    radius: float, height: float, rng: Generator, min_base_fraction: float = 0.35
) -> Array:
    radii = radius * (1 - rng.uniform(0, 1 - min_base_fraction) * (1 - STATION_T) ** rng.uniform(1, 4))
    return np.column_stack([radii, height * STATION_T])


def _draw_wall(
    outline: Array, lid_probability: float, rng: Generator, aspect: float = 1.0, exponent: float = 2.0
) -> list[Component]:
    """Return an open vessel with `outline` (S, 2) and perhaps a flange, or else a closed one and its knob."""
    rim_radius, height = outline[-1]
    if rng.random() < lid_probability:
        top = height + rim_radius * rng.uniform(0, 0.35)
        lid = [(0.6 * rim_radius, 0.3 * height + 0.7 * top), (0.1 * rim_radius, top)]
        knob_radius = rng.uniform(0.003, 0.015)
        knob = create_blob((0, 0, top + 0.7 * knob_radius), np.full(3, knob_radius))
        return [Component(CONTAINER, create_lathe(np.vstack([outline, lid]))), Component(BODY, knob)]
    wall = rng.uniform(0.002, 0.007)
    flange = rng.uniform(0, 0.12) * rim_radius * (rng.random() < 0.3)
    rim = [(rim_radius + flange, height), (rim_radius + flange, height + 0.002)]
    inner = np.maximum(outline[::-1] + np.array((-wall, 0.002)), wall)
    return [Component(CONTAINER, create_lathe(np.vstack([outline, rim, inner]), aspect, exponent))]


def _sweep_handle(path: Array, radius: float, rng: Generator) -> Component:
    """Return a handle along the (x, z) pairs `path`, with a round or a flattened section."""
    aspect = rng.choice((1.0, rng.uniform(1, 3), rng.uniform(1, 3)))
    radii = radius / aspect**0.4 * interpolate_profile(np.exp(rng.normal(0, 0.12, 3)))
    return Component(HANDLE, sweep_cross_section(path, radii, aspect, rng.uniform(2, 4)))


def _draw_side_handle(
    outline: Array, protrusion: float, radius: float, rng: Generator, hook_probability: float = 0.17
) -> Component:
    """Return a C, a D, an ear or an open hook on the +x side of `outline`."""
    height = outline[-1, 1]
    top = height * rng.uniform(0.75, 0.96)
    bottom = max(top - np.clip(height * rng.uniform(0.4, 0.8), 0.03, 0.16), 0.1 * height)
    is_hook = rng.random() < hook_probability
    angles = np.pi * (0.5 - STATION_T * (rng.uniform(0.7, 0.8) if is_hook else 1))
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    exponent = rng.uniform(3, 6) if is_hook else rng.choice((2, rng.uniform(1.6, 5)))
    x, z = (arc / np.linalg.norm(arc, ord=exponent, axis=1, keepdims=True)).T
    shear = rng.choice((0, rng.uniform(-0.1, 0.6)))
    heights = bottom + 0.5 * (top - bottom) * (1 + z + shear * x)
    wall_x = np.interp((bottom, top), outline[:, 1], outline[:, 0])
    chord_x = np.interp(z, (-1, 1), wall_x)
    bulge = max((np.interp(heights, outline[:, 1], outline[:, 0]) - chord_x).max(), 0)
    return _sweep_handle(np.column_stack([chord_x - 0.002 + (protrusion + bulge) * x, heights]), radius, rng)


def _draw_arch_handle(outline: Array, rng: Generator) -> Component:
    rim_radius, height = outline[-1]
    angles = np.pi * STATION_T
    rise = rng.uniform(0.05, 0.11) * np.sin(angles) ** rng.uniform(0.5, 1)
    path = np.column_stack([rim_radius * np.cos(angles), height - 0.005 + rise])
    return _sweep_handle(path, rng.uniform(0.004, 0.009), rng)


def _draw_ear_handle(outline: Array, rng: Generator) -> Component:
    """Return a horizontal loop below the rim of `outline`, on its +x side."""
    rim_radius, height = outline[-1]
    half_span = rim_radius * rng.uniform(0.25, 0.45)
    angles = np.pi * STATION_T
    x = np.sqrt(rim_radius**2 - half_span**2) + rng.uniform(0.028, 0.05) * np.sin(angles) ** 0.6
    handle = _sweep_handle(np.column_stack([x, half_span * np.cos(angles)]), rng.uniform(0.004, 0.007), rng)
    return handle.transform_mesh((0, 0, height * rng.uniform(0.8, 0.95)), (np.pi / 2, 0, 0))

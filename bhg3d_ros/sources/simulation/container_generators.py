"""Meshes of totes and shelves, in metres with z up."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, concatenate_meshes, triangulate_rings

BOARD_THICKNESS = 0.018
_CUBE_VERTICES = np.array(list(product((False, True), repeat=3)))
_CUBE_QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
_CUBE_FACES = _CUBE_QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
_SIDE_SEGMENT_COUNT = 36
_CORNER_SEGMENT_COUNT = 4
_FILLET_ANGLES = np.linspace(0, np.pi / 2, 5, endpoint=False)


class ToteShape(NamedTuple):
    """How a tote differs from a plain open box. In metres."""

    wall_thickness: float = 0.008
    taper: float = 0.0
    """How far each wall's top stands outside its base."""
    corner_radius: float = 0.0
    fillet_radius: float = 0.0
    """Between the floor and the walls."""
    lip_width: float = 0.0
    rib_depth: float = 0.0
    rib_count: int = 4
    """Along each wall."""


def create_cuboid(low: ArrayLike, high: ArrayLike) -> Mesh:
    """Return the axis-aligned box of 12 triangles between the (3,) corners `low` and `high`."""
    return Mesh(np.where(_CUBE_VERTICES, np.asarray(high, float), np.asarray(low, float)), _CUBE_FACES)


def create_tote(size: ArrayLike, shape: ToteShape | None = None) -> Mesh:
    """Return an open container of inner `size` (3,), whose floor's top is centred on the origin."""
    shape = shape or ToteShape()
    length, width, height = _validate_size(size)
    outline, normals, rib_mask = _create_tote_outline(length, width, shape)
    rim = shape.taper + shape.wall_thickness
    fillet = min(shape.fillet_radius, shape.corner_radius, height / 2)
    lip_bottom = height - min(shape.lip_width, height / 2)
    # The outward offset, z and rib depth of each ring, from the outer base over the rim to the inner floor.
    profile = [
        (shape.wall_thickness, -shape.wall_thickness, shape.rib_depth),
        (rim, lip_bottom, shape.rib_depth),
        (rim + shape.lip_width, lip_bottom, shape.rib_depth),
        (rim + shape.lip_width, height, shape.rib_depth),
        (shape.taper, height, shape.rib_depth),
        *(
            (fillet * (np.cos(angle) - 1), fillet * (1 - np.sin(angle)), shape.rib_depth)
            for angle in _FILLET_ANGLES
        ),
        (-fillet, 0.0, 0.0),
    ]
    rings = [
        np.column_stack([outline + (offset + depth * rib_mask) * normals, np.full(len(outline), z)])
        for offset, z, depth in profile
    ]
    return triangulate_rings(np.array([rings[0] * (0, 0, 1), *rings, rings[-1] * 0]))


def create_shelf(size: ArrayLike, level_count: int, board_thickness: float = BOARD_THICKNESS) -> Mesh:
    """Return a shelf with sides, back and top, which is open towards +x.

    `size` (3,) is a bay's inner depth and width, and the distance between levels. The top of the lowest
    board is centred on the origin.
    """
    depth, width, spacing = _validate_size(size)
    if level_count < 1:
        raise ValueError(f"level_count must be at least 1; got {level_count}")
    low = np.array([-depth / 2 - board_thickness, -width / 2 - board_thickness, -board_thickness])
    high = np.array([depth / 2, width / 2 + board_thickness, level_count * spacing])
    boards = [
        create_cuboid((-depth / 2, -width / 2, z - board_thickness), (depth / 2, width / 2, z))
        for z in spacing * np.arange(level_count + 1)
    ]
    back = create_cuboid(low, (-depth / 2, high[1], high[2]))
    left_side = create_cuboid((-depth / 2, low[1], low[2]), (high[0], -width / 2, high[2]))
    right_side = create_cuboid((-depth / 2, width / 2, low[2]), high)
    return concatenate_meshes([*boards, back, left_side, right_side])


def _validate_size(size: ArrayLike) -> Array:
    lengths = np.asarray(size, float)
    if lengths.shape != (3,) or not (lengths > 0).all():
        raise ValueError(f"size must be three lengths above 0, in metres; got {size!r}")
    return lengths


def _create_tote_outline(length: float, width: float, shape: ToteShape) -> tuple[Array, Array, Array]:
    """Return a rounded rectangle's vertices (S, 2), their mitred normals (S, 2), and a rib mask (S, 1)."""
    radius = min(shape.corner_radius, 0.45 * min(length, width))
    centres = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * (length / 2 - radius, width / 2 - radius)
    fractions = np.linspace(0, 1, _SIDE_SEGMENT_COUNT + 1)[1:-1, None]
    side_ribs = np.cos(2 * np.pi * shape.rib_count * fractions) < -0.3
    vertices = []
    normals = []
    rib_mask = []
    for corner, centre in enumerate(centres):
        angles = np.pi / 2 * (corner + np.linspace(0, 1, _CORNER_SEGMENT_COUNT + 1))
        arc = np.column_stack([np.cos(angles), np.sin(angles)])
        side = centre + fractions * (centres[(corner + 1) % 4] - centre)
        vertices += [centre + radius * arc, side + radius * arc[-1]]
        normals += [arc if radius else arc / abs(arc).max(axis=1, keepdims=True), 0 * side + arc[-1]]
        rib_mask += [np.zeros((len(arc), 1), bool), side_ribs]
    return np.vstack(vertices), np.vstack(normals), np.vstack(rib_mask)

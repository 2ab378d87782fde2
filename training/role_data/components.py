"""The components from which objects with roles are generated. Lengths are in metres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, create_superellipse, triangulate_rings

STATION_T = np.linspace(0.0, 1.0, 20)
"""The parameter of each cross-section of a loft."""
_SIDE_COUNT = 16


class Component(NamedTuple):
    """A closed mesh, and its index into ROLES. The components of an object may overlap."""

    role: int
    mesh: Mesh

    def transform_mesh(
        self, translation: ArrayLike = (0, 0, 0), rotation_vector: ArrayLike = (0, 0, 0)
    ) -> "Component":
        """Return a copy rotated about the origin, then translated."""
        return Component(self.role, self.mesh.transform_mesh(translation, rotation_vector))


def interpolate_profile(values: Sequence[ArrayLike], knots: ArrayLike | None = None) -> Array:
    """Return a smooth curve at STATION_T through `values`, which are at `knots` or else evenly spaced."""
    knots = np.linspace(0, 1, len(values)) if knots is None else knots
    return PchipInterpolator(knots, values)(STATION_T)


def create_loft(
    x_range: tuple[float, float],
    half_widths: ArrayLike,
    half_heights: ArrayLike,
    exponent: float = 2.0,
    y: ArrayLike = 0.0,
    z: ArrayLike = 0.0,
) -> Mesh:
    """Return a closed solid along the ascending `x_range`, with superelliptic sections of `exponent`.

    `half_widths` along y, `half_heights` along z, and the centres `y` and `z` are scalars or at STATION_T.
    """
    x = x_range[0] + (x_range[1] - x_range[0]) * STATION_T
    centres = np.pad(np.column_stack(np.broadcast_arrays(x, y, z)), ((1, 1), (0, 0)), "edge")
    radii = np.pad(np.column_stack(np.broadcast_arrays(0 * x, half_widths, half_heights)), ((1, 1), (0, 0)))
    section = np.pad(create_superellipse(_SIDE_COUNT, 1.0, exponent), ((0, 0), (1, 0)))
    return triangulate_rings(centres[:, None] + radii[:, None] * section)


def create_blob(centre: ArrayLike, radii: ArrayLike, exponent: float = 2.0) -> Mesh:
    """Return a superellipsoid at `centre` (3,) with `radii` (3,). A large `exponent` gives a box."""
    half_length, half_width, half_height = np.asarray(radii)
    profile = (1 - abs(1.98 * STATION_T - 0.99) ** exponent) ** (1 / exponent)
    mesh = create_loft((-half_length, half_length), half_width * profile, half_height * profile, exponent)
    return mesh.transform_mesh(centre)


def draw_grip_profile(rng: Generator) -> Array:
    """Return the relative radius of a straight, tapered or contoured grip with rounded ends, at STATION_T."""
    deviation = rng.choice((0.02, 0.08, 0.16))
    taper = np.linspace(-1, 1, 5) * rng.normal(0, 0.13)
    profile = interpolate_profile(np.exp(deviation * rng.standard_normal(5) + taper))
    profile[[0, -1]] *= rng.uniform(0.55, 1, 2)
    return profile

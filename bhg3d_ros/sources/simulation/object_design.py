"""The types that object generators return, and the outlines and rotations that they have in common."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

OUTLINE_PARAMETER = np.linspace(0, 1, 25)
"""(25,) the curve parameter at each vertex of a smooth outline, from bottom to top."""
UPRIGHT = (0.0, 0.0, 0.0)
ON_SIDE = (np.pi / 2, 0.0, 0.0)
"""The rotation vector, in radians, that makes an upright object horizontal."""


class MeshComponent(NamedTuple):
    """One closed mesh of an object, in metres."""

    part_name: str
    """Components with the same name form one part."""
    mesh: Mesh
    solid: Mesh | None = None
    """The volume from which other components are removed, if it is not `mesh`: a vessel with its cavity."""


class ObjectDesign(NamedTuple):
    """An upright object's components, which may overlap."""

    components: list[MeshComponent]
    outline: Array | None = None
    """(S, 2) the main body's (radius, z) pairs in metres, if it is a solid of revolution."""
    rotation: tuple[float, float, float] = UPRIGHT
    """The rotation vector, in radians, from upright to the resting orientation."""


def create_cylinder_outline(radius: float, min_z: float, max_z: float, bevel_fraction: float = 0.2) -> Array:
    """Return the (4, 2) (radius, z) pairs of a cylinder with edges bevelled by `bevel_fraction * radius`."""
    bevel = min(bevel_fraction * radius, (max_z - min_z) / 3)
    return np.array(
        [(radius - bevel, min_z), (radius, min_z + bevel), (radius, max_z - bevel), (radius - bevel, max_z)]
    )


def sample_resting_rotation(rng: Generator, side_probability: float) -> tuple[float, float, float]:
    """Return `ON_SIDE` with probability `side_probability`, and otherwise `UPRIGHT`."""
    return ON_SIDE if rng.random() < side_probability else UPRIGHT

"""The planner's input: plain arrays, which come from a `Scene` or from the topics. Lengths are in metres."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.role_names import DEFAULT_ROLE
from bhg3d_ros.scene.supports.structure import Container

ClearanceQuery = Callable[[Array], Array]
"""The planner's only query of free and unknown space. See `Scene.clearances`."""


class GraspPart(NamedTuple):
    """A section swept along an axis."""

    id: int
    axis: Array
    """(S, 3) samples of the axis."""
    frames: Array
    """(S, 3, 3) rotations whose columns are the tangent and the section's y and z."""
    radii: Array
    """(S, 2) outer half-widths along the section's y and z."""
    exponent: float
    """The section's superellipse exponent."""
    sigma: float
    """The spread of the observed points about the surface."""
    hollow: bool
    """Whether the part is a vessel, open at the last axis sample."""
    probability: float
    """The posterior probability that its points are one part."""
    role: str = DEFAULT_ROLE
    """One of ROLES. `grasp_node` selects parts by it; the planner ignores it."""


class GraspObject(NamedTuple):
    """An object's parts, and its observed and generated points."""

    id: int
    parts: Sequence[GraspPart]
    points: Array  # (N, 3)
    normals: Array  # (N, 3) outward
    probability: Array  # (N,) 1 for an observed point
    part_ids: Array  # (N,)


class GraspScene(NamedTuple):
    """Everything that a gripper can touch, in one frame."""

    objects: Sequence[GraspObject]
    obstacles: Array
    """(M, 3) points, about 1 cm apart."""
    supports: Mapping[int, Plane]
    """By id, of the objects that have one. A gripper stays above its object's, beyond the outline too."""
    containers: Sequence[Container]
    measure_clearances: ClearanceQuery
    sensor_pose: Array
    """(4, 4) from the camera's frame to this one."""
    up: Array | None
    """(3,) unit vector, if known. It is used for an object without a support."""

"""The public types of a fitted part and of a joint between two parts."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.spline import compute_sampling_matrix, create_spline
from bhg3d_ros.core.geometry.swept_solid import Solid, build_axis_polyline, transform_solid
from bhg3d_ros.core.parts.roles import LevelRoles

AXIS_SAMPLE_COUNT = 25  # The S in the shapes below.
_SAMPLE_T = np.linspace(0.0, 1.0, AXIS_SAMPLE_COUNT)


@dataclass(frozen=True, eq=False)
class Part:
    """A section swept along an axis. Lengths and positions are in the input's unit and frame."""

    id: int
    solid: Solid
    sigma: float
    """The spread of the points about the surface."""
    neighbours: tuple[int, ...]
    """Ids of the adjacent parts."""
    _level_roles: LevelRoles = field(repr=False)
    _node: int = field(repr=False)  # The node index in `_level_roles`.

    @property
    def role(self) -> str:
        """The most probable of "body", "handle", "container", "tool" (a head or blade) and "neck"."""
        return self._level_roles.estimates[self._node].role

    @property
    def role_probability(self) -> float:
        """The probability of `role`."""
        return self._level_roles.estimates[self._node].probability

    @property
    def spline(self) -> BSpline:
        """The axis g(t), a cubic B-spline over t from 0 to 1."""
        return create_spline(self.solid.control_points)

    @cached_property
    def axis(self) -> Array:
        """(S, 3) the axis at even steps of t."""
        return self._sample_axis(derivative_order=0)

    @cached_property
    def frames(self) -> Array:
        """(S, 3, 3) rotations whose columns are the axis's tangent and the section's y and z."""
        polyline = build_axis_polyline(self.solid)
        edge_count = len(polyline.y_directions)
        edge_indices = np.minimum((_SAMPLE_T * edge_count).astype(int), edge_count - 1)
        derivatives = self._sample_axis(derivative_order=1)
        # The polyline's tangent provides a direction where the spline's derivative is zero.
        x = _normalise_rows(derivatives + 1e-6 * polyline.length * polyline.tangents[edge_indices])
        z = _normalise_rows(np.cross(x, polyline.y_directions[edge_indices]))
        return np.stack((x, np.cross(z, x), z), axis=2)

    @cached_property
    def radii(self) -> Array:
        """(S, 2) the section's outer half-widths along y and z."""
        knot_t = np.linspace(0.0, 1.0, len(self.solid.radii))
        profile = np.interp(_SAMPLE_T, knot_t, self.solid.radii)
        return np.outer(profile, (1.0, self.solid.aspect)) + 0.5 * self.wall

    @property
    def exponent(self) -> float:
        """The e of |y / ry|^e + |z / rz|^e = 1: 2 is an ellipse, and 8 or more a rectangle."""
        return self.solid.exponent

    @property
    def wall(self) -> float:
        """The thickness of a hollow part's wall; 0 for a solid one."""
        return self.solid.wall

    @property
    def hollow(self) -> bool:
        """Whether the part is a vessel. It is open at the last axis sample."""
        return self.wall > 0.0

    def move_part(self, motion: Array) -> "Part":
        """Return the part after the rigid `motion` (4, 4)."""
        part = replace(self, solid=transform_solid(self.solid, motion))
        vars(part).update(
            frames=motion[:3, :3] @ self.frames, radii=self.radii.copy()
        )  # The cached properties.
        return part

    def sample_section(self, index: int | list[int], point_count: int) -> Array:
        """Return (..., point_count, 3) points on the outline of the section at each axis sample `index`."""
        angles = np.linspace(0.0, 2.0 * np.pi, point_count, endpoint=False)
        circle = np.stack((np.cos(angles), np.sin(angles)), axis=1)
        outline = circle / np.linalg.norm(circle, ord=self.exponent, axis=1, keepdims=True)
        offsets = (outline * self.radii[index, None]) @ self.frames[index, :, 1:].swapaxes(-1, -2)
        return np.asarray(self.axis[index, None] + offsets)

    def _sample_axis(self, derivative_order: int) -> Array:
        control_points = self.solid.control_points
        return (
            compute_sampling_matrix(len(control_points), AXIS_SAMPLE_COUNT, derivative_order) @ control_points
        )


@dataclass(frozen=True, eq=False)
class Joint:
    """Where two parts meet. The skeleton runs from one anchor through the position to the other."""

    parts: tuple[int, int]  # Their ids.
    position: Array  # (3,)
    anchors: Array  # (2, 3) a point on each part's axis.


def create_joint(first: Part, second: Part, position: Array) -> Joint:
    """Return the joint at `position` (3,), anchored at the nearest axis sample of `first` and `second`."""
    anchors = [part.axis[np.square(part.axis - position).sum(axis=1).argmin()] for part in (first, second)]
    return Joint((first.id, second.id), position, np.array(anchors))


def _normalise_rows(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

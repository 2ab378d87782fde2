"""A bounded or unbounded plane, which kernels accept without conversion."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import inlined
from bhg3d_ros.core.numerics.linear_algebra import dot, to_vector

_NO_BOUNDS = np.empty((4, 0))
_MIN_SIDE_LENGTH = 1e-6


class Plane(NamedTuple):
    """A plane with a convex outline. The height of a point x above it is direction . x + offset."""

    direction: Vector
    """The unit normal. It is zero in NO_PLANE."""
    offset: float
    """The height of the origin above the plane."""
    centre: Vector
    """A point on the plane: the centre of its measured region."""
    bounds: Array
    """(4, K) n and d of each side, in order, with n . x + d the distance inside it. K is 0 if unbounded."""

    @property
    def normal(self) -> Array:
        """(3,) the unit normal, towards the camera's side."""
        return np.array(self.direction)

    @property
    def point(self) -> Array:
        """(3,) the centre of the plane's measured region."""
        return np.array(self.centre)

    @property
    def outline(self) -> Array:
        """(K, 3) the corners of the convex outline, anticlockwise about the normal; none if unbounded."""
        sides = self.bounds.T
        equations = np.stack(
            np.broadcast_arrays(sides, np.roll(sides, -1, 0), (*self.direction, self.offset)), 1
        )
        corners = np.linalg.solve(equations[..., :3], -equations[..., 3:])[..., 0]
        is_distinct = np.linalg.norm(corners - np.roll(corners, 1, 0), axis=1) > _MIN_SIDE_LENGTH
        return np.asarray(corners[is_distinct])

    def measure_heights(self, points: Array) -> Array:
        """Return the height above the plane of each of (..., 3) `points`."""
        return np.asarray(points @ self.normal + self.offset)

    def measure_insets(self, points: Array) -> Array:
        """Return how far inside the outline each of (N, 3) `points` projects; negative outside."""
        return np.asarray((points @ self.bounds[:3] + self.bounds[3]).min(axis=1, initial=math.inf))

    def transform(self, pose: Array) -> Plane:
        """Return the plane in another frame, given the (4, 4) rigid transform `pose` into it."""
        rotation = pose[:3, :3]
        bounds = np.empty_like(self.bounds)
        bounds[:3] = rotation @ self.bounds[:3]
        bounds[3] = self.bounds[3] - pose[:3, 3] @ bounds[:3]
        return create_plane(rotation @ self.direction, rotation @ self.centre + pose[:3, 3], bounds)

    def normalise(self, origin: Vector, scale: float) -> Plane:
        """Return the unbounded plane in the coordinates (x - `origin`) / `scale`."""
        x, y, z = ((value - shift) / scale for value, shift in zip(self.centre, origin, strict=True))
        return Plane(
            self.direction, (dot(self.direction, origin) + self.offset) / scale, (x, y, z), _NO_BOUNDS
        )


NO_PLANE = Plane((0.0, 0.0, 0.0), 0.0, (0.0, 0.0, 0.0), _NO_BOUNDS)
"""Represents a missing plane in kernels, which do not accept None. Every height above it is 0."""


def create_plane(normal: ArrayLike, point: ArrayLike, bounds: Array = _NO_BOUNDS) -> Plane:
    """Return the plane through `point` (3,) with the unit `normal` (3,). See `Plane` for `bounds`."""
    direction = to_vector(np.asarray(normal, np.float64))
    centre = to_vector(np.asarray(point, np.float64))
    return Plane(direction, -dot(direction, centre), centre, bounds)


@inlined
def measure_height(plane: Plane, point: Vector) -> float:
    """Return the height of `point` above `plane`."""
    return dot(plane.direction, point) + plane.offset


@inlined
def measure_inset(plane: Plane, point: Vector) -> float:
    """Return how far inside the outline of `plane` the projection of `point` lies; negative outside."""
    x, y, z = point
    bounds = plane.bounds
    inset = math.inf
    for side in range(bounds.shape[1]):
        inset = min(inset, bounds[0, side] * x + bounds[1, side] * y + bounds[2, side] * z + bounds[3, side])
    return inset

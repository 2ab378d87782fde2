"""Swept solids, their surfaces computed in NumPy alone, and the package's projection onto them."""

import numba
import numpy as np

from bhg3d_ros.core.fitting.constraints import FitConstraints
from bhg3d_ros.core.geometry.plane import NO_PLANE
from bhg3d_ros.core.geometry.spline import create_spline, get_polyline_basis
from bhg3d_ros.core.geometry.surface_projection import (
    PROJECTION_COLUMN_COUNT,
    PROJECTION_ROW_COUNT,
    project_onto_surface,
)
from bhg3d_ros.core.geometry.swept_solid import Solid, build_axis_polyline
from bhg3d_ros.core.sensing.range_image import RangeImage

Y_DIRECTION = (0.0, 1.0, 0.0)  # Every axis lies in the plane y = 0, so this direction is constant along it.
STRAIGHT_AXIS = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.6))
BENT_AXIS = ((0.0, 0.0, 0.0), (0.12, 0.0, 0.2), (0.12, 0.0, 0.4), (0.0, 0.0, 0.6))


def create_solid(control_points=STRAIGHT_AXIS, radii=(0.1, 0.1), aspect=1.0, exponent=2.0, wall=0.0):
    """Return a solid whose axis lies in the plane y = 0. The default is a cylinder along z."""
    basis = get_polyline_basis(len(control_points))
    return Solid(np.array(control_points), basis, Y_DIRECTION, np.array(radii), aspect, exponent, wall)


SOLIDS = {
    "round": create_solid(),
    "boxy": create_solid(aspect=0.6, exponent=6.0),
    "tapered": create_solid(radii=(0.14, 0.06)),
    "profiled": create_solid(radii=(0.08, 0.14, 0.1, 0.06), aspect=0.8, exponent=3.0),
    "bent": create_solid(BENT_AXIS, radii=(0.06, 0.06)),
    "bent_boxy": create_solid(BENT_AXIS, radii=(0.07, 0.05), aspect=0.6, exponent=4.0),
    "hollow": create_solid(radii=(0.1, 0.14), wall=0.02),
}


def create_constraints(up=(0.0, 0.0, 0.0), origin_height=0.0, view=None):
    """Return a support plane with normal `up`, and the range image `view` or an empty one."""
    empty_image = RangeImage(np.zeros(3), np.eye(3), 1.0, 0.0, 0.0, np.zeros((1, 1), np.float32))
    support = NO_PLANE._replace(direction=up, offset=origin_height)
    return FitConstraints(view or empty_image, (0.0, 0.0, 0.0), 1.0, support, np.zeros((0, 1, 4)), True)


def evaluate_surface(solid, t, angle, radial_fraction=1.0):
    """Return points (N, 3) of the side at `t` (N,) and `angle` (N,), or of the interior of its sections."""
    spline = create_spline(solid.control_points)
    tangents = spline(t, 1) / np.linalg.norm(spline(t, 1), axis=1, keepdims=True)
    section_norm = np.linalg.norm([np.cos(angle), np.sin(angle)], solid.exponent, axis=0)
    radius = radial_fraction * np.interp(t, np.linspace(0, 1, len(solid.radii)), solid.radii) / section_norm
    y_offsets = np.outer(radius * np.cos(angle), Y_DIRECTION)
    z_offsets = (radius * solid.aspect * np.sin(angle))[:, None] * np.cross(tangents, Y_DIRECTION)
    return spline(t) + y_offsets + z_offsets


def evaluate_side(solid, t, angle, face=1.0):
    """Return points and outward normals, each (N, 3), of the outer (`face` 1) or inner (-1) side."""
    along_angle = evaluate_surface(solid, t, angle + 1e-6) - evaluate_surface(solid, t, angle - 1e-6)
    along_axis = evaluate_surface(solid, t + 1e-6, angle) - evaluate_surface(solid, t - 1e-6, angle)
    normals = np.cross(along_angle, along_axis)
    normals *= np.reshape(face, (-1, 1)) / np.linalg.norm(normals, axis=1, keepdims=True)
    return evaluate_surface(solid, t, angle) + 0.5 * solid.wall * normals, normals


def sample_side(solid, count=200):
    """Return `count` random points and normals of the side, away from its ends, on both faces of a vessel."""
    rng = np.random.default_rng(0)
    faces = rng.choice((-1.0, 1.0), count) if solid.wall else 1.0
    return evaluate_side(solid, rng.uniform(0.1, 0.9, count), rng.uniform(0, 2 * np.pi, count), faces)


@numba.njit
def _fill_projections(solid, polyline, points, normals, slack, projections):
    project_onto_surface(solid, polyline, points, normals, slack, projections)


def project_points(solid, points, normals, slack=0.0):
    """Return the table of `project_onto_surface`, whose first N columns are those of `points` (N, 3)."""
    projections = np.zeros((PROJECTION_ROW_COUNT, PROJECTION_COLUMN_COUNT))
    _fill_projections(solid, build_axis_polyline(solid), points, normals, slack, projections)
    return projections

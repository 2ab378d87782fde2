"""Generated shapes with known geometry, for the tests of one object. Lengths are in metres."""

from pathlib import Path

import numba
import numpy as np

from bhg3d_ros import Config
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.sources.household import make_object
from evaluation.shape_datasets import LabelledShape, sample_whole_shape

PAPER_CONFIG = Config.load(Path(__file__).parents[2] / "config" / "paper.yaml")


def generate_shape(kind, seed=0):
    """Return a household object of this `kind`, as an `ObjectModel` and as a `LabelledShape`."""
    model = make_object(kind, np.random.default_rng(seed))
    return model, LabelledShape(kind, "generated", model.vertices, model.faces, model.face_parts[None])


def generate_whole_cloud(kind, seed=0, count=4096):
    """Return a `LabelledCloud` of `count` points on all sides of a household object of this `kind`."""
    _, shape = generate_shape(kind, seed)
    return sample_whole_shape(shape, np.random.default_rng(seed), count)


def sample_mesh_cloud(mesh, count=3000):
    """Return points and normals, each (count, 3), sampled uniformly from `mesh`."""
    return sample_mesh_uniformly(mesh.vertices, mesh.faces, np.random.default_rng(0), count)[:2]


def sample_tube(evaluate_axis, evaluate_radius, count=3000, arc=2 * np.pi):
    """Return points and normals, each (count, 3), on `arc` radians of the side of an open tube.

    Both functions take t (N,), from 0 to 1. The axis must lie in the plane y = 0.
    """
    rng = np.random.default_rng(0)
    t = rng.random(count)
    angles = arc * (rng.random(count) - 0.5)
    velocities = _compute_derivative(evaluate_axis, t)
    speeds = np.linalg.norm(velocities, axis=1, keepdims=True)
    in_plane_directions = np.cross((0, 1, 0), velocities / speeds)
    rib_directions = np.cos(angles)[:, None] * in_plane_directions + np.outer(np.sin(angles), (0, 1, 0))
    points = evaluate_axis(t) + evaluate_radius(t)[:, None] * rib_directions
    normals = rib_directions - _compute_derivative(evaluate_radius, t)[:, None] * velocities / speeds**2
    return points, normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _compute_derivative(function, t):
    return (function(t + 1e-6) - function(t - 1e-6)) / 2e-6


def evaluate_straight_axis(t):
    """Return points (N, 3) at `t` (N,) on a line of length 0.2 along z."""
    return np.outer(t, (0.0, 0.0, 0.2))


def evaluate_bent_axis(t):
    """Return points (N, 3) at `t` (N,) on a circular arc of radius 0.1 and angle 2 rad."""
    return 0.1 * np.stack((np.cos(2.0 * t), 0.0 * t, np.sin(2.0 * t)), axis=1)


def compute_max_iou(labels, mask):
    """Return the highest intersection over union between any label of `labels` (N,) and `mask` (N,)."""
    return max(((labels == k) & mask).sum() / ((labels == k) | mask).sum() for k in np.unique(labels))


def compile_routine(routine):
    """Return `routine` compiled as kernels run it. Called directly, it would run as Python."""
    return numba.njit(lambda *arguments: routine(*arguments))

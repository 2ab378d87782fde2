"""Surfaces with part labels and without a support: whole shapes and single views.

Each `sample_*_surface` function returns None if too little of the shape was measured.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bhg3d_ros import Config
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import NO_PLANE
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface, sample_surface
from bhg3d_ros.sources.camera import create_look_at_pose
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.shape_datasets import LabelledCloud, LabelledShape, render_single_view, sample_whole_shape
from training.parts.generated_shapes import GENERATED_CATEGORY
from training.parts.sensor_views import render_view

MODEL_CONFIG = Config().model
_MIN_POINT_COUNT = 100
_MAX_NOISE_DISTANCE = 0.015  # metres from the shape, of a measured point that is kept


class LabelledSurface(NamedTuple):
    """A surface of M samples, with the part labels of A annotators."""

    name: str
    category: str
    surface: SampledSurface
    labels: Array  # (A, M)


def sample_whole_surface(shape: LabelledShape, rng: np.random.Generator) -> LabelledSurface | None:
    """Sample all of `shape`: with exact normals, or one time in five with noise and without normals."""
    point_count = rng.choice((1024, 2048, 4096, 8192), p=(0.08, 0.2, 0.57, 0.15))
    cloud = sample_whole_shape(shape, rng, point_count)
    noise_sigma = 0.0
    if rng.random() >= 0.8:
        cloud = cloud._replace(normals=None)
        neighbour_distances, _ = KDTree(cloud.points).query(cloud.points[:100], 2)
        noise_sigma = rng.uniform(0.0, 0.3) * neighbour_distances[:, 1].mean()
    cloud = cloud._replace(points=cloud.points + noise_sigma * rng.standard_normal(cloud.points.shape))
    return _create_labelled_surface(shape, cloud)


def sample_view_surface(shape: LabelledShape, rng: np.random.Generator) -> LabelledSurface | None:
    """Sample one view of `shape` by the simulated D435, or for half of the generated shapes by any sensor."""
    is_generated = shape.category == GENERATED_CATEGORY
    distance = rng.uniform(0.4, 0.65)
    if is_generated and rng.random() < 0.5:
        return _create_labelled_surface(shape, _render_with_random_sensor(shape, distance, rng))
    size = None if is_generated else rng.uniform(0.15, 0.28)
    return _create_labelled_surface(shape, render_single_view(shape, rng, size, distance))


def _render_with_random_sensor(
    shape: LabelledShape, distance: float, rng: np.random.Generator
) -> LabelledCloud:
    vertices = Rotation.from_quat(rng.standard_normal(4)).apply(shape.vertices - shape.vertices.mean(axis=0))
    view = render_view([Mesh(vertices, shape.faces)], create_look_at_pose((distance, 0, 0)), False, rng)
    points = view.points[view.points[..., 2] > 0].astype(float)
    distances, nearest_indices = KDTree(view.true_points).query(points)
    is_kept = distances < _MAX_NOISE_DISTANCE
    labels = shape.labels[:, view.face_indices[nearest_indices[is_kept]]]
    return LabelledCloud(points[is_kept], None, np.zeros(3), labels)


def _create_labelled_surface(shape: LabelledShape, cloud: LabelledCloud) -> LabelledSurface | None:
    if len(cloud.points) < _MIN_POINT_COUNT:
        return None
    surface = sample_surface(
        cloud.points,
        cloud.normals,
        cloud.viewpoint,
        NO_PLANE,
        MODEL_CONFIG.max_points,
        MODEL_CONFIG.neighbours,
    )
    _, nearest_indices = KDTree(cloud.points).query(surface.centre + surface.scale * surface.points)
    labels = cloud.labels[:, nearest_indices].astype(np.uint8)
    return LabelledSurface(shape.name, shape.category, surface, labels)

"""Simulated frames with ground-truth labels. In metres, in a world frame whose support is the plane z = 0."""

import numpy as np

from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulated import arrange_models
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh

CAMERA_POSE = orbit(0.6, 40, 0)
"""The camera is on the x axis, so that -x is behind the objects."""


def create_objects(*kinds, seed=0):
    """Return one household object of each of `kinds`, arranged on the support."""
    rng = np.random.default_rng(seed)
    return arrange_models([make_object(kind, rng) for kind in kinds], rng)


def create_slab(low, high):
    """Return the mesh of the axis-aligned box between the corners `low` and `high`."""
    return create_box_mesh(np.subtract(high, low)).transform_mesh(np.add(low, high) / 2)


def render_frame(objects, furniture=None, pose=CAMERA_POSE):
    """Return (H, W, 3) points in the frame of a camera at `pose`, and (H, W) indices into `objects`, or -1.

    If `furniture` is None, the objects stand on a wide support.
    """
    rng = np.random.default_rng(0)
    points, mesh_indices, _ = render([*objects, *(furniture or [])], pose, rng, table=furniture is None)
    return points, np.where(mesh_indices < len(objects), mesh_indices, -1)


def transform_to_world(points, pose=CAMERA_POSE):
    """Return the (..., 3) `points` of a camera at `pose` in the world frame."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def compute_iou(first_mask, second_mask):
    """Return the intersection over union of two masks."""
    return np.sum(first_mask & second_mask) / np.sum(first_mask | second_mask)


def assert_objects_found(scene, true_labels, min_iou=0.85):
    """Assert that `scene` has the objects of `true_labels`, each above `min_iou`, and no others."""
    labels = scene.object_labels
    true_indices = np.unique(true_labels[true_labels >= 0])
    assert labels.shape == true_labels.shape
    assert len(scene.objects) == len(true_indices)
    for index in true_indices:
        expected_mask = true_labels == index
        majority_id = np.bincount(labels[expected_mask & (labels > 0)]).argmax()
        assert compute_iou(expected_mask, labels == majority_id) > min_iou

"""Oriented bounding boxes of parts and of the tree's nodes."""

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.grouping.segment_tree import Grouping
from bhg3d_ros.core.parts.part import Part


class OrientedBoxes(NamedTuple):
    """B oriented boxes, in the input's unit and frame."""

    centres: Array  # (B, 3)
    rotations: Array  # (B, 3, 3) whose columns are the boxes' x, y and z.
    sizes: Array  # (B, 3) the edge lengths.


def compute_node_boxes(grouping: Grouping) -> OrientedBoxes:
    """Return a box around the samples of each node of `grouping`, by node index. No fit is needed.

    The x of a box is the principal axis of its samples.
    """
    surface = grouping.surface
    membership = _compute_membership(grouping)
    # The samples of all nodes are concatenated, so that `reduceat` processes every node in one call.
    node_indices, sample_indices = np.nonzero(membership)
    points = surface.points[sample_indices]
    sample_counts = membership.sum(axis=1)
    start_indices = np.cumsum(sample_counts) - sample_counts

    centroids = np.add.reduceat(points, start_indices) / sample_counts[:, None]
    offsets = points - centroids[node_indices]
    scatter_matrices = np.add.reduceat(offsets[:, :, None] * offsets[:, None], start_indices)
    rotations = np.linalg.eigh(scatter_matrices)[1][:, :, ::-1]
    rotations[:, :, 2] *= np.linalg.det(rotations)[:, None]  # Makes each frame right-handed.

    local_points = np.einsum("ij,ijk->ik", offsets, rotations[node_indices])
    low = np.minimum.reduceat(local_points, start_indices)
    high = np.maximum.reduceat(local_points, start_indices)
    centres = centroids + np.einsum("ijk,ik->ij", rotations, 0.5 * (low + high))
    return OrientedBoxes(surface.centre + surface.scale * centres, rotations, surface.scale * (high - low))


def compute_part_box(part: Part) -> tuple[Array, Array, Array]:
    """Return the centre (3,), rotation (3, 3) and size (3,) of the box around `part`, in its unit and frame.

    The rotation is the part's frame at the middle of its axis.
    """
    rotation = part.frames[len(part.frames) // 2]
    # A superellipse's extent along a direction is the dual norm of its half-widths' components along it.
    components = np.einsum("sjk,jd->sdk", part.frames[:, :, 1:], rotation) * part.radii[:, None]
    extents = np.linalg.norm(components, ord=part.exponent / (part.exponent - 1.0), axis=2)
    local_axis = part.axis @ rotation
    low = (local_axis - extents).min(axis=0)
    high = (local_axis + extents).max(axis=0)
    return rotation @ (0.5 * (low + high)), rotation, high - low


def _compute_membership(grouping: Grouping) -> Array:
    """Return a mask (node count, sample count) of the samples that belong to each node."""
    leaf_count = grouping.hierarchy.leaf_count
    membership = np.empty((2 * leaf_count - 1, len(grouping.sample_leaves)), bool)
    membership[:leaf_count] = grouping.sample_leaves == np.arange(leaf_count)[:, None]
    for node, (first_child, second_child) in enumerate(
        grouping.hierarchy.children.tolist(), start=leaf_count
    ):
        membership[node] = membership[first_child] | membership[second_child]
    return membership

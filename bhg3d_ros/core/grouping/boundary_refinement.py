"""Move the boundaries between parts, point by point, into the nearest crease."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.grouping.neighbour_graph import Graph
from bhg3d_ros.core.numerics.jit import kernel, routine

_MAX_HOP_COUNT = 3  # graph edges from a boundary within which a point can change part
_SWEEP_COUNT = 16  # Gauss-Seidel iterations of the diffusion
_INITIAL_LABEL_WEIGHT = 0.02  # relative to a mean edge weight of 1
_MASK_BIT_COUNT = 63  # the non-sign bits of an int64


@kernel
def refine_boundaries(graph: Graph, sample_segments: Array, segment_parts: Array) -> Array:
    """Return each sample's new segment (M,).

    Points near a boundary take the part that a random walk on the squared Eq. 1 weights reaches most often.
    A point that changes part joins a neighbouring segment of its new part, so the tree's levels stay nested.

    Args:
        graph: The neighbour graph of the M samples.
        sample_segments: (M,) each sample's segment.
        segment_parts: (K,) each segment's part, numbered from 0.
    """
    start, target, weight = graph
    beliefs = _diffuse_labels(graph, segment_parts[sample_segments], segment_parts.max() + 1).T
    best_parts, anchors = _select_parts(beliefs, sample_segments, segment_parts)
    # Per part, the points that stay minus the points that leave. If this is negative, the part is too small
    # for a boundary band of this width, and it keeps all its points.
    retention = np.zeros(beliefs.shape[1])
    for i in range(len(sample_segments)):
        part = segment_parts[sample_segments[i]]
        retention[part] += 1.0 if best_parts[i] == part else -1.0

    refined = sample_segments.copy()
    for _ in range(_MAX_HOP_COUNT + 1):
        for i in range(len(sample_segments)):
            segment = sample_segments[i]
            if (
                segment_parts[refined[i]] == best_parts[i]
                or anchors[segment] == i
                or retention[segment_parts[segment]] < 0.0
            ):
                continue
            max_weight = 0.0
            for edge in range(start[i], start[i + 1]):
                if segment_parts[refined[target[edge]]] == best_parts[i] and weight[edge] > max_weight:
                    refined[i] = refined[target[edge]]
                    max_weight = weight[edge]
    return refined


@routine
def _select_parts(beliefs: Array, sample_segments: Array, segment_parts: Array) -> tuple[Array, Array]:
    """Return each sample's most probable part (M,) by `beliefs` (M, P), and each segment's anchor (K,).

    The anchor is the sample with the highest belief in its current part. It stays, so no segment is emptied.
    """
    best_parts = np.empty(len(sample_segments), np.int32)
    anchors = np.full(len(segment_parts), -1, np.int32)
    for i in range(len(sample_segments)):
        segment = sample_segments[i]
        current_part = segment_parts[segment]
        best_parts[i] = current_part
        for part in range(beliefs.shape[1]):
            best_parts[i] = part if beliefs[i, part] > beliefs[i, best_parts[i]] else best_parts[i]
        if anchors[segment] < 0 or beliefs[i, current_part] > beliefs[anchors[segment], current_part]:
            anchors[segment] = i
    return best_parts, anchors


@routine
def _find_nearby_parts(graph: Graph, labels: Array) -> Array:
    """Return bit masks (M,) of the parts within _MAX_HOP_COUNT edges, modulo _MASK_BIT_COUNT."""
    start, target, _ = graph
    masks = np.empty(len(labels), np.int64)
    for i in range(len(labels)):
        masks[i] = 1 << (labels[i] % _MASK_BIT_COUNT)
    for _ in range(_MAX_HOP_COUNT):
        previous_masks = masks.copy()
        for i in range(len(labels)):
            for edge in range(start[i], start[i + 1]):
                masks[i] |= previous_masks[target[edge]]
    return masks


@routine
def _diffuse_labels(graph: Graph, labels: Array, part_count: int) -> Array:
    """Return each sample's belief (part_count, M) in each part, given its current part in `labels` (M,)."""
    start, target, weight = graph
    nearby_masks = _find_nearby_parts(graph, labels)
    beliefs = np.zeros((part_count, len(labels)))
    band = np.empty(len(labels), np.uint32)  # the samples that are near both this part and another
    for part in range(part_count):
        belief = beliefs[part]
        part_bit = 1 << (part % _MASK_BIT_COUNT)
        band_size = 0
        for i in range(len(labels)):
            belief[i] = labels[i] == part
            band[band_size] = i
            band_size += nearby_masks[i] & part_bit != 0 and nearby_masks[i] != part_bit
        for _ in range(_SWEEP_COUNT):
            for i in band[:band_size]:
                weighted_sum = _INITIAL_LABEL_WEIGHT * (labels[i] == part)
                degree = _INITIAL_LABEL_WEIGHT
                for edge in range(start[i], start[i + 1]):
                    squared_weight = weight[edge] * weight[edge]
                    weighted_sum += squared_weight * belief[target[edge]]
                    degree += squared_weight
                belief[i] = weighted_sum / degree
    return beliefs

"""Over-segmentation by normalized cuts.

The cut is minimised without eigenvectors: points are paired into ever larger patches, the patches are
joined greedily into segments, and then patches of each size in turn move wherever they lower the cut.

The volume of a set of nodes is the total weight of their edges, and its association is the weight of the
edges that stay inside it. Minimising the normalized cut maximises the sum of association / volume.
"""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.grouping.neighbour_graph import Graph
from bhg3d_ros.core.numerics.jit import kernel, routine

_MAX_PATCHES_PER_SEGMENT = 5  # in the coarsest graph
_MIN_PAIRING_COST_FRACTION = 0.4  # of a node's highest cut cost; this prevents pairs across a crease
_SWEEP_COUNT = 6
_MIN_MOVE_GAIN = 1e-9
_NO_INDEX = -1

# Columns of the result of `_sum_node_weights`.
_VOLUME = 0
_ASSOCIATION = 1


def partition_graph(graph: Graph, segment_count: int) -> Array:
    """Return each node's segment (N,), numbered from 0.

    There are `segment_count` segments, or more if `graph` has more connected components.
    """
    finer_levels = []
    node_weights = _sum_node_weights(graph)
    while len(node_weights) > _MAX_PATCHES_PER_SEGMENT * segment_count:
        patches, coarser_graph, coarser_weights = _coarsen_graph(graph, node_weights)
        if len(coarser_weights) == len(node_weights):
            break
        finer_levels.append((graph, node_weights, patches))
        graph = coarser_graph
        node_weights = coarser_weights
    segments = _join_nodes(graph, node_weights, segment_count)
    _refine_segments(graph, node_weights, segments)
    for finer_graph, finer_weights, patches in reversed(finer_levels):
        segments = segments[patches]
        _refine_segments(finer_graph, finer_weights, segments)
    return segments


@kernel
def _sum_node_weights(graph: Graph) -> Array:
    """Return (N, 2) each node's volume, and its association, which is the weight of its self-loop."""
    start, target, weight = graph
    node_weights = np.empty((len(start) - 1, 2))
    for i in range(len(node_weights)):
        volume = 0.0
        association = 0.0
        for edge in range(start[i], start[i + 1]):
            volume += weight[edge]
            association += weight[edge] if target[edge] == i else 0.0
        node_weights[i, _VOLUME] = volume
        node_weights[i, _ASSOCIATION] = association
    return node_weights


@kernel
def _coarsen_graph(graph: Graph, node_weights: Array) -> tuple[Array, Graph, Array]:
    """Return each node's patch (N,), the graph of the patches, and that graph's node weights."""
    patches, patch_count = _pair_nodes(graph, node_weights[:, _VOLUME])
    coarser_graph = _contract_graph(graph, patches, patch_count)
    return patches, coarser_graph, _sum_node_weights(coarser_graph)


@routine
def _pair_nodes(graph: Graph, volumes: Array) -> tuple[Array, int]:
    """Pair each node with the unpaired neighbour of highest cut cost. Return the patches and their count."""
    start, target, weight = graph
    patches = np.full(len(volumes), _NO_INDEX, np.int32)
    patch_count = 0
    for i in range(len(volumes)):
        if patches[i] != _NO_INDEX:
            continue
        partner = i
        partner_cost = 0.0
        max_cost = 0.0
        for edge in range(start[i], start[i + 1]):
            j = target[edge]
            cost = weight[edge] * (1.0 / volumes[i] + 1.0 / volumes[j]) if j != i else 0.0
            max_cost = max(max_cost, cost)
            cost = cost if patches[j] == _NO_INDEX else 0.0
            partner = j if cost > partner_cost else partner
            partner_cost = max(partner_cost, cost)
        patches[i] = patch_count
        if partner_cost >= _MIN_PAIRING_COST_FRACTION * max_cost:
            patches[partner] = patch_count
        patch_count += 1
    return patches, patch_count


@routine
def _contract_graph(graph: Graph, patches: Array, patch_count: int) -> Graph:
    """Return the graph with one node per patch. The edges inside a patch become its self-loop."""
    # A linked list of each patch's nodes.
    first_node = np.full(patch_count, _NO_INDEX, np.int32)
    next_node = np.empty(len(patches), np.int32)
    for i in range(len(patches)):
        next_node[i] = first_node[patches[i]]
        first_node[patches[i]] = i

    start = np.zeros(patch_count + 1, np.uint32)
    last_edge_end = np.zeros(patch_count, np.int32)  # one past the index of the latest edge to each patch
    target = np.empty(len(graph.target), np.uint32)
    weight = np.zeros(len(graph.target))
    edge_count = 0
    for patch in range(patch_count):
        i = first_node[patch]
        while i != _NO_INDEX:
            for edge in range(graph.start[i], graph.start[i + 1]):
                other = patches[graph.target[edge]]
                is_new = last_edge_end[other] <= start[patch]
                edge_count += is_new
                last_edge_end[other] = edge_count if is_new else last_edge_end[other]
                patch_edge = last_edge_end[other] - 1
                target[patch_edge] = other
                weight[patch_edge] += graph.weight[edge]
            i = next_node[i]
        start[patch + 1] = edge_count
    return Graph(start, target[:edge_count], weight[:edge_count])


@kernel
def _join_nodes(graph: Graph, node_weights: Array, segment_count: int) -> Array:
    """Return each node's segment (N,), joining the pair of highest gain until `segment_count` remain."""
    volumes = node_weights[:, _VOLUME].copy()
    associations = node_weights[:, _ASSOCIATION].copy()
    node_count = len(volumes)
    segments = np.empty(node_count, np.int32)
    cut_weights = np.zeros((node_count, node_count))
    edge_ends = np.empty((len(graph.target), 2), np.int32)
    gains = np.empty(len(edge_ends))
    edge_count = 0
    for i in range(node_count):
        segments[i] = i
        for edge in range(graph.start[i], graph.start[i + 1]):
            cut_weights[i, graph.target[edge]] = graph.weight[edge]
            edge_ends[edge_count, 0] = i
            edge_ends[edge_count, 1] = graph.target[edge]
            edge_count += graph.target[edge] > i

    kept = _NO_INDEX
    for _ in range(node_count - segment_count):
        changed = kept  # Only the gains of the previous union's edges are out of date.
        kept = _NO_INDEX
        removed = _NO_INDEX
        max_gain = -np.inf
        for edge in range(edge_count):
            a = segments[edge_ends[edge, 0]]
            b = segments[edge_ends[edge, 1]]
            if (changed < 0) | (a == changed) | (b == changed):
                union_association = associations[a] + associations[b] + 2.0 * cut_weights[a, b]
                union_ratio = union_association / (volumes[a] + volumes[b])
                gains[edge] = (
                    union_ratio - associations[a] / volumes[a] - associations[b] / volumes[b]
                    if a != b
                    else -np.inf
                )
            if gains[edge] > max_gain:
                kept = a
                removed = b
                max_gain = gains[edge]
        if kept < 0:
            break
        associations[kept] += associations[removed] + 2.0 * cut_weights[kept, removed]
        volumes[kept] += volumes[removed]
        for i in range(node_count):
            cut_weights[kept, i] += cut_weights[removed, i]
            cut_weights[i, kept] = cut_weights[kept, i]
            segments[i] = kept if segments[i] == removed else segments[i]
    return _renumber_labels(segments)


@routine
def _renumber_labels(labels: Array) -> Array:
    """Renumber `labels` (N,) in place from 0, in order of first occurrence, and return them."""
    new_labels = np.full(len(labels), _NO_INDEX, np.int32)
    label_count = 0
    for i in range(len(labels)):
        if new_labels[labels[i]] < 0:
            new_labels[labels[i]] = label_count
            label_count += 1
        labels[i] = new_labels[labels[i]]
    return labels


@routine
def _sum_segment_weights(
    graph: Graph, node_volumes: Array, segments: Array
) -> tuple[Array, Array, Array, Array]:
    """Return each segment's volume, association and node count, and which nodes are on a boundary (N,)."""
    start, target, weight = graph
    node_count = len(segments)
    volumes = np.zeros(node_count)
    associations = np.zeros(node_count)
    sizes = np.zeros(node_count, np.int32)
    boundary_mask = np.zeros(node_count, np.bool_)
    for i in range(node_count):
        volumes[segments[i]] += node_volumes[i]
        sizes[segments[i]] += 1
        internal_weight = 0.0
        is_on_boundary = False
        for edge in range(start[i], start[i + 1]):
            is_internal = segments[target[edge]] == segments[i]
            internal_weight += weight[edge] * is_internal
            is_on_boundary |= not is_internal
        associations[segments[i]] += internal_weight
        boundary_mask[i] = is_on_boundary
    return volumes, associations, sizes, boundary_mask


@kernel
def _refine_segments(graph: Graph, node_weights: Array, segments: Array) -> None:
    """Move single nodes to a neighbouring segment, in `segments` (N,), while that lowers the cut."""
    start, target, weight = graph
    node_volumes = node_weights[:, _VOLUME]
    loop_weights = node_weights[:, _ASSOCIATION]
    volumes, associations, sizes, is_pending = _sum_segment_weights(graph, node_volumes, segments)
    link_weights = np.zeros(len(segments))  # from node i to each segment; zero between nodes
    for _ in range(_SWEEP_COUNT):
        for i in range(len(segments)):
            source = segments[i]
            if not is_pending[i] or sizes[source] == 1:
                continue
            is_pending[i] = False
            for edge in range(start[i], start[i + 1]):
                link_weights[segments[target[edge]]] += weight[edge]
            source_association = associations[source] - 2.0 * link_weights[source] + loop_weights[i]
            source_volume = volumes[source] - node_volumes[i]
            loss = associations[source] / volumes[source] - source_association / source_volume

            destination = source
            destination_association = 0.0
            max_gain = _MIN_MOVE_GAIN
            for edge in range(start[i], start[i + 1]):
                other = segments[target[edge]]
                if other != source and link_weights[other] > 0.0:
                    new_association = associations[other] + 2.0 * link_weights[other] + loop_weights[i]
                    new_volume = volumes[other] + node_volumes[i]
                    gain = new_association / new_volume - associations[other] / volumes[other] - loss
                    if gain > max_gain:
                        destination = other
                        destination_association = new_association
                        max_gain = gain
                link_weights[other] = 0.0

            if destination != source:
                segments[i] = destination
                associations[source] = source_association
                associations[destination] = destination_association
                volumes[source] -= node_volumes[i]
                volumes[destination] += node_volumes[i]
                sizes[source] -= 1
                sizes[destination] += 1
                for edge in range(start[i], start[i + 1]):
                    is_pending[target[edge]] = True

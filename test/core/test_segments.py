"""Neighbours, normals, Eq. 1 and normalized cuts, each compared with an independent computation."""

import itertools

import numpy as np
import pytest
from generated_shapes import generate_whole_cloud
from scipy.sparse import csr_matrix
from scipy.spatial import KDTree

from bhg3d_ros import decompose
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_neighbours, subsample_by_radius
from bhg3d_ros.core.grouping.neighbour_graph import Graph, build_neighbour_graph
from bhg3d_ros.core.grouping.normalized_cuts import partition_graph


@pytest.mark.parametrize("spacing", [1e-4, 0.1, 50.0])
@pytest.mark.parametrize("neighbour_count", [1, 11])
def test_find_nearest_neighbours_matches_kd_tree_for_any_spacing(spacing, neighbour_count):
    points, queries = np.random.default_rng(0).standard_normal((2, 500, 3)) * (1.0, 0.3, 0.01)
    indices, squared_distances = find_nearest_neighbours(points, 3 * queries, neighbour_count, spacing)
    expected_distances, expected_indices = KDTree(points).query(3 * queries, range(1, neighbour_count + 1))
    assert np.sqrt(squared_distances) == pytest.approx(expected_distances)
    assert (indices == expected_indices).all()


def test_subsample_by_radius_separates_samples_and_covers_all_points():
    points = np.random.default_rng(0).random((2000, 3))
    selected_indices, nearest_samples = subsample_by_radius(points, 0.15)
    samples = points[selected_indices]
    tree = KDTree(samples)
    assert not tree.query_pairs(0.15)
    assert (nearest_samples == tree.query(points)[1]).all()
    assert np.linalg.norm(points - samples[nearest_samples], axis=1).max() <= 0.15


@pytest.mark.parametrize(("sign", "alpha"), [(-1, 12.0), (1, 0.3)])
def test_build_neighbour_graph_weights_match_equation_1(sign, alpha):
    """Four points one spacing apart, on the inside (`sign` -1) or the outside (1) of a ring."""
    normals = np.array([(1.0, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)])
    neighbours = np.array([(i, (i + 1) % 4) for i in range(4)], np.int32)
    graph = build_neighbour_graph(normals / np.sqrt(8), sign * normals, neighbours, 12.0, 0.3)
    assert graph.weight == pytest.approx(np.full(8, np.exp(alpha * sign * np.sqrt(0.5))), abs=1e-8)


def compute_normalized_cut(weights, is_inside):
    """Return the cost of dividing the graph with dense `weights` (N, N) by the mask `is_inside` (N,)."""
    cut_weight = weights[is_inside][:, ~is_inside].sum()
    return cut_weight / weights[is_inside].sum() + cut_weight / weights[~is_inside].sum()


@pytest.mark.parametrize("seed", range(4))
def test_partition_graph_finds_minimum_cut_of_small_graph(seed):
    rng = np.random.default_rng(seed)
    is_first_cluster = rng.permutation(12) < 5
    affinities = np.where(is_first_cluster[:, None] == is_first_cluster, 1.0, 0.3)
    weights = rng.uniform(0.5, 1.0, (12, 12)) * affinities * (1 - np.eye(12))
    weights += weights.T

    sparse_weights = csr_matrix(weights)
    labels = partition_graph(Graph(sparse_weights.indptr, sparse_weights.indices, sparse_weights.data), 2)
    min_cost = min(
        compute_normalized_cut(weights, np.array(is_inside))
        for is_inside in itertools.product((True, False), repeat=12)
        if 0 < sum(is_inside) < 12
    )
    assert compute_normalized_cut(weights, labels == 0) == pytest.approx(min_cost)


@pytest.mark.parametrize("kind", ["teddy", "box", "drill", "mug", "bowl"])
def test_decompose_estimates_outward_normals_for_whole_shape(kind):
    cloud = generate_whole_cloud(kind, count=12000)
    cosines = np.einsum("ij,ij->i", decompose(cloud.points).normals, cloud.normals)
    assert np.mean(cosines > 0.0) > 0.85

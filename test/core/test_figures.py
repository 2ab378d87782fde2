"""The results in the paper's figures, reproduced on generated shapes."""

import numpy as np
import pytest
from generated_shapes import (
    PAPER_CONFIG,
    compute_max_iou,
    evaluate_straight_axis,
    generate_shape,
    generate_whole_cloud,
    sample_tube,
)
from scipy.spatial import KDTree

from bhg3d_ros import Config, decompose
from evaluation.shape_datasets import compute_rand_distance

for_both_configs = pytest.mark.parametrize("config", [Config(), PAPER_CONFIG], ids=["defaults", "paper"])


@pytest.mark.parametrize("seed", range(3))
def test_fig_1_decompose_splits_teddy_into_head_body_and_limbs(seed):
    model, _ = generate_shape("teddy", seed)
    cloud = generate_whole_cloud("teddy", seed)
    labels = decompose(cloud.points, cloud.normals).labels
    assert len(model.part_names) >= 6
    assert all(compute_max_iou(labels, cloud.labels[0] == label) > 0.7 for label in np.unique(cloud.labels))


def test_fig_1_one_hypothesis_matches_teddy_parts_with_paper_config():
    cloud = generate_whole_cloud("teddy")
    hypotheses = decompose(cloud.points, cloud.normals, config=PAPER_CONFIG).hypotheses
    assert min(compute_rand_distance(hypothesis.labels, cloud.labels[0]) for hypothesis in hypotheses) < 0.05


@pytest.mark.parametrize("has_normals", [True, False])
def test_fig_4_labels_tolerate_noise_of_one_fifth_of_point_spacing(has_normals):
    cloud = generate_whole_cloud("teddy")
    neighbour_distances, _ = KDTree(cloud.points).query(cloud.points, 2)
    spacing = neighbour_distances[:, 1].mean()
    noisy_points = cloud.points + np.random.default_rng(0).normal(0, 0.2 * spacing, cloud.points.shape)
    labels = decompose(noisy_points, cloud.normals if has_normals else None).labels
    assert compute_rand_distance(labels, cloud.labels[0]) < 0.03


@for_both_configs
def test_fig_5_complete_reproduces_input_surface(config):
    points, normals = sample_tube(evaluate_straight_axis, lambda t: 0.04 - 0.02 * t, 6000)
    completion = decompose(points, normals, config=config).complete()
    is_probable = completion.probability > 0.5
    distances_to_input, nearest_indices = KDTree(points).query(completion.points[is_probable])
    distances_to_completion, _ = KDTree(completion.points).query(points)
    assert np.mean(distances_to_completion < 0.004) > 0.97
    assert np.mean(distances_to_input < 0.005) > 0.9
    assert np.einsum("ij,ij->i", completion.normals[is_probable], normals[nearest_indices]).mean() > 0.9


@for_both_configs
def test_fig_6_complete_fills_hole_in_surface(config):
    points, normals = sample_tube(evaluate_straight_axis, lambda t: 0.02 + 0.04 * t, 5000)
    is_removed = np.linalg.norm(points - (0.045, 0.0, 0.125), axis=1) < 0.025
    completion = decompose(points[~is_removed], normals[~is_removed], config=config).complete()
    distances, nearest_indices = KDTree(completion.points).query(points[is_removed])
    assert is_removed.sum() > 100
    assert np.mean(distances < 0.004) > 0.95
    assert completion.probability[nearest_indices].mean() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_fig_7_decompose_splits_stemmed_glass_into_three_parts(seed):
    cloud = generate_whole_cloud("glass", seed)
    decomposition = decompose(cloud.points, cloud.normals)
    assert len(decomposition.parts) == 3
    assert all(compute_max_iou(decomposition.labels, cloud.labels[0] == label) > 0.7 for label in range(3))

"""The contract of `decompose`: its result, its invariances, and its handling of degenerate input."""

from itertools import pairwise

import numpy as np
import pytest
from generated_shapes import PAPER_CONFIG, compute_max_iou, generate_shape, generate_whole_cloud
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bhg3d_ros import Config, decompose
from evaluation.shape_datasets import compute_contingency_table, compute_rand_distance, render_single_view

GRID = np.mgrid[:40, :30, :1].reshape(3, -1).T
DEGENERATE_SHAPES = {
    "line": np.outer(np.arange(300), (1.0, 2.0, 3.0)),
    "patch": GRID,
    "eight_points": GRID[[0, 1, 2, 3, 30, 31, 32, 33]],
}


@pytest.fixture(scope="module")
def teddy():
    return generate_whole_cloud("teddy")


@pytest.fixture(scope="module")
def teddy_result(teddy):
    return decompose(teddy.points, teddy.normals)


def test_hypotheses_are_nested_and_posteriors_sum_to_one(teddy_result):
    hypotheses = teddy_result.hypotheses
    part_counts = [len(np.unique(hypothesis.labels)) for hypothesis in hypotheses]
    assert part_counts == list(range(len(hypotheses), 0, -1))
    for fine, coarse in pairwise(hypotheses):
        assert ((compute_contingency_table(fine.labels, coarse.labels) > 0).sum(axis=1) == 1).all()
    assert sum(hypothesis.posterior for hypothesis in hypotheses) == pytest.approx(1.0)
    map_hypothesis = max(hypotheses, key=lambda hypothesis: hypothesis.posterior)
    assert (map_hypothesis.labels == teddy_result.labels).all()


def test_tree_is_binary_with_one_root_and_part_for_every_node(teddy_result):
    tree = teddy_result.tree
    child_ids = [child_id for node in tree for child_id in node.children]
    assert sorted([*child_ids, tree[-1].id]) == list(range(1, len(tree) + 1))
    assert [part.id for part in teddy_result.parts] == np.unique(teddy_result.labels).tolist()
    for node in tree:
        assert len(node.children) in (0, 2)
        assert 0.0 <= node.merge_probability <= 1.0
        assert node.part.id == node.id
        assert np.isfinite(node.part.frames).all()
        assert (node.part.radii > 0).all()


def test_joints_connect_axes_into_one_skeleton(teddy, teddy_result):
    parts_by_id = {part.id: part for part in teddy_result.parts}
    edges = np.searchsorted(list(parts_by_id), [joint.parts for joint in teddy_result.joints]).T
    adjacency = coo_matrix((np.ones(edges.shape[1]), edges), (len(parts_by_id),) * 2)
    component_count, _ = connected_components(adjacency)
    assert component_count == 1
    for joint in teddy_result.joints:
        for part_id, anchor in zip(joint.parts, joint.anchors, strict=True):
            part = parts_by_id[part_id]
            distance_to_points, _ = KDTree(teddy.points[teddy_result.labels == part_id]).query(joint.position)
            assert np.linalg.norm(part.axis - anchor, axis=1).min() == 0.0
            assert distance_to_points < part.radii.max()


@pytest.mark.parametrize("level_offset", [2, -2])
def test_level_parameter_changes_part_count_by_its_value(teddy, teddy_result, level_offset):
    result = decompose(teddy.points, teddy.normals, config=Config().updated({"model.level": level_offset}))
    assert len(result.parts) == len(teddy_result.parts) + level_offset


def test_decompose_is_deterministic_for_any_input_layout(teddy, teddy_result):
    result = decompose(np.asfortranarray(teddy.points), teddy.normals.tolist())
    assert (result.labels == teddy_result.labels).all()
    assert (result.complete().points == teddy_result.complete().points).all()


@pytest.mark.parametrize("optional_argument", ["normals", "none", "viewpoint"])
def test_labels_are_invariant_to_pose_and_unit(optional_argument):
    if optional_argument == "viewpoint":
        _, shape = generate_shape("drill")
        points, normals, viewpoint, _ = render_single_view(shape, np.random.default_rng(0), None)
    else:
        points, normals, viewpoint, _ = generate_whole_cloud("drill")
    if optional_argument != "normals":
        normals = None
    rotation = Rotation.from_rotvec((0.3, -1.1, 2.0))
    original_result = decompose(points, normals, viewpoint)
    transformed_result = decompose(
        1000 * rotation.apply(points) + 500,
        None if normals is None else rotation.apply(normals),
        None if viewpoint is None else 1000 * rotation.apply(viewpoint) + 500,
    )
    assert compute_rand_distance(original_result.labels, transformed_result.labels) <= 0.02


@pytest.mark.parametrize("point_count", [2048, 8192, 300_000])
def test_parts_are_invariant_to_point_density(teddy_result, point_count):
    cloud = generate_whole_cloud("teddy", count=min(point_count, 30_000))
    # Beyond 30,000 points, np.resize repeats the cloud, and the noise makes the copies distinct.
    points = np.resize(cloud.points, (point_count, 3))
    normals = np.resize(cloud.normals, (point_count, 3))
    true_labels = np.resize(cloud.labels[0], point_count)
    result = decompose(points + np.random.default_rng(0).normal(0, 1e-4, points.shape), normals)
    assert len(result.parts) == len(teddy_result.parts)
    assert compute_rand_distance(result.labels, true_labels) < 0.03


def test_non_finite_points_get_label_minus_one_and_leave_other_labels_unchanged(teddy, teddy_result):
    non_finite_rows = np.array([(np.nan, 0, 0), (0, np.inf, 0), (0, 0, -np.inf)])
    result = decompose(
        np.vstack((non_finite_rows, teddy.points)), np.vstack((non_finite_rows, teddy.normals))
    )
    assert result.labels.tolist() == [-1, -1, -1, *teddy_result.labels]


@pytest.mark.parametrize(
    "corrupt_normals",
    [np.zeros_like, np.negative, lambda normals: np.where(normals[:, :1] > 0.5, np.nan, 7 * normals)],
    ids=["zero", "inward", "nan_or_unnormalised"],
)
def test_decompose_corrects_zero_inward_or_missing_normals(teddy, corrupt_normals):
    labels = decompose(teddy.points, corrupt_normals(teddy.normals)).labels
    assert compute_rand_distance(labels, teddy.labels[0]) < 0.03


def test_duplicate_points_get_same_label(teddy):
    labels = decompose(np.tile(teddy.points, (3, 1)), np.tile(teddy.normals, (3, 1))).labels.reshape(3, -1)
    assert (labels == labels[0]).all()
    assert compute_rand_distance(labels[0], teddy.labels[0]) < 0.03


def test_labels_tolerate_distant_outlier(teddy):
    labels = decompose(np.vstack((teddy.points, (1e4, 0, 0))), np.vstack((teddy.normals, (1, 0, 0)))).labels
    assert compute_rand_distance(labels[:-1], teddy.labels[0]) < 0.03


def test_complete_limits_point_count_for_part_fitted_to_outliers():
    points = np.random.default_rng(88).standard_normal((29, 3))
    points[:2] *= 1e6
    assert len(decompose(points, np.tile((0.0, 0.0, 1.0), (29, 1))).complete().points) <= 300_000


def test_disconnected_components_are_separate_parts_under_one_root():
    can = generate_whole_cloud("can", count=1500)
    box = generate_whole_cloud("box", count=1500)
    result = decompose(np.vstack((can.points, box.points + 0.5)), np.vstack((can.normals, box.normals)))
    assert len(result.parts) == 2
    assert compute_max_iou(result.labels, np.arange(3000) < 1500) == 1.0
    assert len(result.hypotheses[-1].parts) == 1


@pytest.mark.parametrize("viewpoint", [None, (10, 10, 100), (0, 0, 0)])
@pytest.mark.parametrize("shape_name", DEGENERATE_SHAPES)
def test_line_or_planar_patch_is_one_finite_part(shape_name, viewpoint):
    points = DEGENERATE_SHAPES[shape_name]
    result = decompose(points, viewpoint=viewpoint)
    (part,) = result.parts
    size = np.ptp(points, axis=0).max()
    output_points = np.vstack((part.axis, result.complete().points))
    assert np.isfinite(part.frames).all()
    assert np.abs(output_points - points.mean(axis=0)).max() < 2 * size


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((np.empty((0, 3)),), "8 finite points; got 0"),
        ((np.eye(3),), "8 finite points; got 3"),
        ((np.full((50, 3), np.nan),), "got 0 among 50"),
        ((np.ones((50, 3)),), "all 50 points are equal"),
        ((np.tile(np.eye(3), (20, 1)),), "8 distinct points; got 3"),
        ((np.ones((50, 2)),), r"shape \(N, 3\); got \(50, 2\)"),
        (([["a", "b", "c"]],), "points must be an array of numbers"),
        ((GRID, GRID[1:]), "normals must have the points' shape"),
        ((GRID, None, (0, np.nan, 0)), "viewpoint must be three finite numbers"),
    ],
)
def test_decompose_rejects_invalid_input_and_states_cause(arguments, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        decompose(*arguments)


@pytest.mark.parametrize("seed", range(30))
def test_decompose_returns_finite_results_for_random_cloud(seed):
    rng = np.random.default_rng(seed)
    point_count = int(8 * 200 ** rng.random())
    # Up to three anisotropic, optionally heavy-tailed clusters, in a random unit.
    points = rng.standard_normal((point_count, 3)) ** rng.choice((1, 3)) * 10.0 ** rng.uniform(-4, 0, 3)
    points = (points + rng.integers(0, 3, (point_count, 1))) * 10.0 ** rng.uniform(-6, 6)
    normals = rng.standard_normal((point_count, 3)) if seed % 2 else None
    viewpoint = rng.standard_normal(3) if seed % 3 else None
    config = PAPER_CONFIG if seed % 5 == 0 else None
    result = decompose(points, normals, viewpoint, config)
    completion = result.complete()
    assert (result.labels > 0).all()
    assert all(np.isfinite(part.frames).all() and np.isfinite(part.radii).all() for part in result.parts)
    assert np.isfinite(completion.points).all()
    assert ((completion.probability >= 0) & (completion.probability <= 1)).all()

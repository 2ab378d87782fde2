"""The feature extractors of parts on simple shapes, and the schemas that tie them to the weights."""

import numba
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from swept_solids import SOLIDS, create_solid, evaluate_side

from bhg3d_ros.core.fitting.fit_features import FIT_FEATURE_NAMES
from bhg3d_ros.core.fitting.rest_height import REST_FEATURE_NAMES
from bhg3d_ros.core.fitting.tube import Tube
from bhg3d_ros.core.geometry.plane import NO_PLANE
from bhg3d_ros.core.geometry.sampled_surface import sample_surface
from bhg3d_ros.core.grouping.merge_features import (
    FIT_COLUMN_COUNT,
    MERGE_FEATURE_NAMES,
    summarise_fit,
    write_merge_features,
)
from bhg3d_ros.core.grouping.neighbour_graph import build_neighbour_graph
from bhg3d_ros.core.grouping.statistics_accumulation import accumulate_statistics
from bhg3d_ros.core.numerics import mlp
from bhg3d_ros.core.numerics.feature_schema import build_schema, find_group_offset
from bhg3d_ros.scene.segmentation.pair_features import PAIR_FEATURE_NAMES

SCHEMAS = {
    "shape": MERGE_FEATURE_NAMES,
    "tabletop": MERGE_FEATURE_NAMES,
    "rest_height": REST_FEATURE_NAMES,
    "fit_score": FIT_FEATURE_NAMES,
    "objects": PAIR_FEATURE_NAMES,
}


def assert_features(features, expected, tolerance=1e-4):
    for name, expected_value in expected.items():
        assert features[name] == pytest.approx(expected_value, abs=tolerance), name


def sample_cylinder(solid, count):
    rng = np.random.default_rng(0)
    return evaluate_side(solid, rng.random(count), rng.uniform(0, 2 * np.pi, count))


@pytest.mark.parametrize("name", SCHEMAS)
def test_load_network_accepts_schema_of_extractor(name):
    assert mlp.load_network(name, SCHEMAS[name]).layer_sizes[0] == len(SCHEMAS[name])


@pytest.mark.parametrize(
    ("feature_names", "expected_message"),
    [
        (("a", "new", "b", "c"), "column 1 is 'new' in the code and 'b' in the weights"),
        (("a", "c", "b"), "column 1 is 'c' in the code and 'b' in the weights"),
        (("a", "b"), "column 2 is no feature in the code and 'c' in the weights"),
        (("a", "b", "c", "d"), "column 3 is 'd' in the code and no feature in the weights"),
    ],
)
def test_load_network_refuses_changed_schema(tmp_path, monkeypatch, feature_names, expected_message):
    monkeypatch.setattr(mlp, "WEIGHTS_DIRECTORY", tmp_path)
    saved = mlp.Network(np.ones((2, 3), np.float32), np.arange(4, dtype=np.float32), np.array([3, 1]))
    saved.save(tmp_path / "objects.npz", ("a", "b", "c"))
    assert np.array_equal(mlp.load_network("objects", ("a", "b", "c")).weights, saved.weights)
    with pytest.raises(ValueError, match=f"{expected_message}.*python -m training.object_pairs"):
        mlp.load_network("objects", feature_names)


def test_save_refuses_wrong_name_count(tmp_path):
    with pytest.raises(ValueError, match="feature_names, got 1"):
        mlp.load_network("objects", PAIR_FEATURE_NAMES).save(tmp_path / "objects.npz", ("a",))


def test_schema_refuses_duplicate_names_and_split_groups():
    with pytest.raises(ValueError, match="duplicates"):
        build_schema(("a", "b"), ("b",))
    with pytest.raises(ValueError, match="consecutive"):
        find_group_offset(("a", "b", "c"), ("a", "c"))


@numba.njit
def fill_merge_features(statistics, tubes, first_index, second_index, point_count, features):
    fits = np.empty((len(tubes), FIT_COLUMN_COUNT))
    for index in range(len(tubes)):
        summarise_fit(tubes[index], 1.0, fits[index])
    write_merge_features(statistics, fits, fits[2], first_index, second_index, point_count, features)


def extract_merge_features(points, normals, is_small, order=(0, 1)):
    """Return the features by name of merging the points in `is_small` with the rest, and the surface."""
    surface = sample_surface(points, normals, None, NO_PLANE, len(points), 10)
    segments = np.ones(len(surface.points), np.int32)
    segments[surface.sample_indices[is_small]] = 0
    graph = build_neighbour_graph(
        surface.points, surface.normals, np.ascontiguousarray(surface.neighbours), 1.0, 1.0
    )
    tubes = tuple(
        Tube(np.eye(3)[:2].copy(), 0.0, 0.0, radius, 0.01, 1.0, 0.0, 1.0, 0.0) for radius in (0.1, 0.2, 0.3)
    )
    features = np.zeros(len(MERGE_FEATURE_NAMES) + 1)
    statistics, _ = accumulate_statistics(surface, graph, segments)
    fill_merge_features(statistics, tubes, *order, float(len(segments)), features)
    assert features[-1] == 0.0
    return dict(zip(MERGE_FEATURE_NAMES, features[:-1], strict=True)), surface


def test_merge_features_have_known_values_on_split_cylinder():
    points, normals = sample_cylinder(SOLIDS["round"], 800)
    is_small = points[:, 2] < 0.15
    features, surface = extract_merge_features(points, normals, is_small)
    variances = np.linalg.eigvalsh(np.cov(surface.points.T, bias=True))
    exact = {
        "small_log_area_fraction": np.log(is_small.mean()),
        "union_log_area_fraction": 0.0,
        "union_log_middle_to_major_extent": 0.5 * np.log(variances[1] / variances[2]),
        "union_mean_normal_length": np.linalg.norm(normals.mean(axis=0)),
        "union_minor_normal_rms": 0.0,
        "union_root_relative_perimeter": 0.0,
        "union_convex_probe_fraction": 1.0,
        "boundary_exists": 1.0,
        "boundary_crease_fraction": 0.0,
        "boundary_small_perimeter_fraction": 1.0,
        "relation_concave_probe_fraction": 0.0,
        "relation_root_gap": 0.0,
        "relation_has_viewpoint": 0.0,
        "relation_small_inverse_point_count": 20 / is_small.sum(),
        "small_tube_log_radius": np.log(0.102),
        "large_tube_log_radius": np.log(0.202),
        "union_tube_log_radius": np.log(0.302),
        "union_tube_log_sigma_to_radius": np.log(0.01 / 0.302),
    }
    assert_features(features, exact, 2e-3)
    sampled = {"union_middle_normal_rms": np.sqrt(0.5), "relation_large_major_axis_offset_alignment": 1.0}
    assert_features(features, sampled, 0.03)


def test_merge_features_of_boundary_are_zero_across_gap():
    points, normals = sample_cylinder(SOLIDS["round"], 800)
    is_small = points[:, 2] < 0.15
    points[is_small, 2] -= 0.3
    features, _ = extract_merge_features(points, normals, is_small)
    assert not any(value for name, value in features.items() if name.startswith("boundary_"))
    assert features["relation_root_gap"] > 0.5


def test_merge_features_count_ball_contacts_between_faces_of_wall():
    outer_points, outer_normals = sample_cylinder(create_solid(radii=(0.2, 0.2)), 800)
    points = np.vstack([outer_points, outer_points[:700] * (0.85, 0.85, 1)])
    normals = np.vstack([outer_normals, -outer_normals[:700]])
    features, _ = extract_merge_features(points, normals, np.arange(len(points)) >= len(outer_points))
    # The inner ball of nearly every point of either face touches the other face.
    assert features["relation_root_inner_contacts"] == pytest.approx(np.sqrt(1500 / 700), abs=0.05)
    assert features["relation_root_outer_contacts"] < 0.1
    assert features["relation_small_outward_flux"] < 0.0


def test_merge_features_are_invariant_to_unit_pose_and_order():
    points, normals = sample_cylinder(SOLIDS["profiled"], 800)
    is_small = points[:, 2] < 0.15
    rotation = Rotation.from_rotvec((0.3, -1.1, 0.7)).as_matrix()
    moved, _ = extract_merge_features(1000 * points @ rotation.T + 50, normals @ rotation.T, is_small, (1, 0))
    assert_features(moved, extract_merge_features(points, normals, is_small)[0])

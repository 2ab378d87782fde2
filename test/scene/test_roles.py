"""The roles of parts from `decompose`, `Pipeline` and `World`, and grasps by role."""

import pickle
from dataclasses import FrozenInstanceError
from unittest.mock import patch

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from three_object_scene import CAMERA_POSE, create_mug, render_objects

from bhg3d_ros import Pipeline, World, decompose, propose_grasps
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.core.parts import roles
from bhg3d_ros.core.parts.role_features import ROLE_FEATURE_NAMES, compute_role_features
from bhg3d_ros.core.parts.roles import ROLES, LevelRoles
from bhg3d_ros.sources.household import make_object
from evaluation.roles.handle_metrics import compute_iou, is_on_handle, observe_shape
from evaluation.roles.shapes import generate_household_shape

MUG_HANDLE_PART = 1


def get_parts(scene):
    return [part for item in scene.objects for part in item.decomposition.parts]


def sample_whole_object(kind):
    rng = np.random.default_rng(1)
    return sample_mesh_uniformly(*make_object(kind, rng)[:2], rng, 2000)[:2]


def compute_named_features(decomposition):
    """Return each feature's values for the parts, by ascending area."""
    _, evidence = LevelRoles(decomposition.part_tree, decomposition.hypothesis.level).collect_evidence()
    features = compute_role_features(*evidence)
    features = features[features[:, ROLE_FEATURE_NAMES.index("log_area")].argsort()]
    return dict(zip(ROLE_FEATURE_NAMES, features.T, strict=True))


@pytest.fixture(scope="module")
def rendering():
    return render_objects()


@pytest.fixture(scope="module")
def scene(rendering):
    return Pipeline().process(rendering.points, sensor_pose=CAMERA_POSE)


@pytest.mark.parametrize("is_fused", [False, True])
def test_scene_names_mug_handle_and_container_and_no_other_part(rendering, scene, is_fused):
    if is_fused:
        scene = World().integrate(rendering.points, CAMERA_POSE)
    parts = get_parts(scene)
    assert sorted(part.role for part in parts) == ["body", "body", "container", "handle"]
    (handle,) = [part for part in parts if part.role == "handle"]
    on_mug = rendering.objects == 0
    on_handle = on_mug & (create_mug().face_parts[rendering.faces * on_mug] == MUG_HANDLE_PART)
    assert compute_iou(scene.part_labels == handle.id, on_handle) > 0.5
    assert type(handle.role) is str and type(handle.role_probability) is float
    assert 0.8 < handle.role_probability <= 1


@pytest.mark.parametrize(
    ("kind", "expected_roles"),
    [
        ("hammer", {"handle", "tool"}),
        ("screwdriver", {"handle", "tool"}),
        ("pan", {"handle", "container"}),
        ("glass", {"container", "neck", "body"}),
        ("teddy", {"body"}),
    ],
)
def test_decompose_gives_expected_roles_of_whole_shape(kind, expected_roles):
    assert {part.role for part in decompose(*sample_whole_object(kind)).parts} == expected_roles


def test_role_features_of_shape_do_not_depend_on_pose_or_unit():
    points, normals = sample_whole_object("hammer")
    rotation = Rotation.from_rotvec((0.4, -1.1, 2.0))
    expected_features = compute_named_features(decompose(points, normals))
    features = compute_named_features(decompose(1000 * rotation.apply(points) + 70, rotation.apply(normals)))
    for name in ROLE_FEATURE_NAMES:
        assert features[name] == pytest.approx(expected_features[name], abs=0.02), name


def test_role_features_match_independent_formulas(scene):
    decomposition = next(item.decomposition for item in scene.objects if len(item.decomposition.parts) == 2)
    features = compute_named_features(decomposition)
    surface = decomposition.part_tree.grouping.surface
    expected_deviations = np.sqrt(np.linalg.eigvalsh(np.cov(surface.points.T, bias=True)))
    for axis, expected_deviation in zip(("minor", "middle", "major"), expected_deviations, strict=True):
        assert np.exp(features[f"object_log_{axis}_deviation"]) == pytest.approx(
            expected_deviation, abs=0.005
        )
    assert np.exp(features["log_area"]).sum() == pytest.approx(1)
    max_height = create_mug().vertices[:, 2].max()
    assert surface.scale * features["object_max_height"] == pytest.approx(max_height, abs=0.004)
    assert features["largest_log_area"] == pytest.approx(features["log_area"][::-1])
    assert features["largest_solid_is_hollow"].tolist() == [1, 0]


def test_every_hypothesis_and_tree_node_has_roles():
    decomposition = decompose(*sample_whole_object("hammer"))
    level_parts = [part for hypothesis in decomposition.hypotheses for part in hypothesis.parts]
    assert all(part.role in ROLES and 1 / len(ROLES) <= part.role_probability <= 1 for part in level_parts)
    estimates = {(part.id, part.role, part.role_probability) for part in level_parts}
    assert {(node.id, node.part.role, node.part.role_probability) for node in decomposition.tree} <= estimates
    assert sum(part.role == "handle" for part in decomposition.hypotheses[-4].parts) > 1


def test_roles_are_computed_once_per_object_when_first_read(rendering):
    with patch.object(roles, "compute_role_features", side_effect=compute_role_features) as feature_spy:
        scene = Pipeline().process(rendering.points)
        assert propose_grasps(scene)
        assert feature_spy.call_count == 0
        _ = [(part.role, part.role_probability) for part in get_parts(scene)]
    assert feature_spy.call_count == len(scene.objects)


def test_roles_are_read_only_and_survive_pickling(rendering):
    scene = Pipeline().process(rendering.points)
    copied_parts = get_parts(pickle.loads(pickle.dumps(scene)))
    for part, copied_part in zip(get_parts(scene), copied_parts, strict=True):
        for copy in (copied_part, pickle.loads(pickle.dumps(part))):
            assert (copy.role, copy.role_probability) == (part.role, part.role_probability)
    with pytest.raises(FrozenInstanceError):
        copied_parts[0].role = "neck"


@pytest.mark.parametrize("kind", ["hammer", "pan"])
def test_propose_grasps_with_role_grasps_true_handle(kind):
    rng = np.random.default_rng(3)
    view = observe_shape(generate_household_shape(kind, rng), rng)
    grasps = propose_grasps(view.scene, role="handle")
    handle_ids = {part.id for part in get_parts(view.scene) if part.role == "handle"}
    assert {grasp.part for grasp in grasps} <= handle_ids
    assert is_on_handle(view.shape, grasps[0].pose[:3, 3])


def test_propose_grasps_returns_empty_list_if_no_requested_part_has_role(scene):
    bodies = [part for part in get_parts(scene) if part.role == "body"]
    assert propose_grasps(scene, parts=bodies, role="body")
    for grasps in (propose_grasps(scene, role="tool"), propose_grasps(scene, parts=bodies, role="handle")):
        assert grasps == [] and grasps.rejections == ()


@pytest.mark.parametrize("role", ["grip", "", 1, ["handle"]])
def test_propose_grasps_rejects_unknown_role(scene, role):
    with pytest.raises(ValueError, match=r"unknown role .*body, handle, container, tool, neck"):
        propose_grasps(scene, role=role)

"""A tiny seeded run of the training of roles, its labels, and the measures of its benchmark."""

import numpy as np
import pytest

from bhg3d_ros.core.parts.role_features import ROLE_FEATURE_NAMES
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, create_box_mesh
from evaluation.roles.handle_metrics import observe_shape, score_handles
from evaluation.roles.scans import NO_HANDLE_CATEGORIES, load_role_scans
from evaluation.roles.shapes import (
    BODY,
    HANDLE,
    compute_face_moments,
    create_role_shape,
    draw_resting_rotation,
    generate_household_shape,
    get_fold,
    has_handle,
)
from training import roles
from training.mlp_training import concatenate_samples
from training.role_data.library import GENERATORS, ShapeGroup, create_difficult_groups, generate_role_shape

KINDS_WITHOUT_HANDLE = {"open vessel", "bottle", "animal", "figure", "vehicle", "shoe", "rod", "primitive"}


@pytest.mark.parametrize("kind", GENERATORS)
def test_generate_role_shape_gives_hand_sized_mesh_with_expected_handle(kind):
    rng = np.random.default_rng(0)
    for _ in range(5):
        shape = generate_role_shape(kind, rng)
        assert 0.02 < np.ptp(shape.vertices, axis=0).max() < 0.6
        assert has_handle(shape) == (kind not in KINDS_WITHOUT_HANDLE)


def test_create_difficult_groups_selects_only_concave_scans_without_handle():
    rng = np.random.default_rng(0)
    shapes = [generate_role_shape(kind, rng) for kind in ("animal", "mug")]
    shapes.append(create_role_shape("box", "", create_box_mesh((0.1, 0.1, 0.1)), BODY))
    scans = ShapeGroup([shape._replace(category=NO_HANDLE_CATEGORIES[0]) for shape in shapes], 1)
    concave_scans, toys, carafes = (group.shapes for group in create_difficult_groups([scans], rng, 5))
    assert [shape.name for shape in concave_scans] == ["animal"]
    assert [has_handle(shape) for shape in (*toys, *carafes)] == [False] * 10 + [True] * 5


def test_draw_resting_rotation_puts_box_on_a_face():
    size = (0.05, 0.08, 0.2)
    box = create_box_mesh(size)
    rng = np.random.default_rng(0)
    heights = {round(np.ptp(box.vertices @ draw_resting_rotation(box, rng)[2]), 2) for _ in range(12)}
    assert {0.05, 0.08} <= heights <= set(size)


def test_role_training_fits_examples_and_assigns_stored_shapes_to_folds():
    hammer = generate_household_shape("hammer", np.random.default_rng(0))
    examples = list(roles.collect_examples([ShapeGroup([hammer], 20)], range(3)))
    assert {frozenset(roles.get_example_folds(example)) for example in examples} == {
        frozenset(),
        frozenset({get_fold("hammer")}),
    }
    batches = [roles.create_samples(example) for example in examples]
    network = roles.train_role_network(batches, step_count=100)
    samples = concatenate_samples(batches)
    assert samples.features.shape[1] == len(ROLE_FEATURE_NAMES)
    assert np.isfinite(samples.features).all()
    is_correct = network(samples.features).argmax(axis=1) == samples.targets.argmax(axis=1)
    assert np.average(is_correct, weights=samples.weights) > 0.9


def test_score_handles_distinguishes_handle_from_head_and_counts_false_handle():
    rng = np.random.default_rng(3)
    view = observe_shape(generate_household_shape("hammer", rng), rng)
    labels = view.scene.part_labels
    handle_id, head_id = (
        int(np.bincount(labels[mask & (labels > 0)]).argmax()) for mask in (view.on_handle, ~view.on_handle)
    )
    assert score_handles(view, [handle_id])[:3] == (True, True, True)
    assert score_handles(view, [head_id])[:3] == (True, False, False)
    assert score_handles(view, [])[:3] == (True, False, False)
    view = observe_shape(generate_household_shape("can", rng), rng)
    assert score_handles(view, [view.scene.objects[0].decomposition.parts[0].id]).has_false_handle
    assert not score_handles(view, []).has_false_handle


def test_load_role_scans_selects_plausible_handle_area(data, tmp_path):
    (tmp_path / "ycb").symlink_to(data / "meshes" / "ycb")
    fractions = {}
    for shape in load_role_scans(tmp_path):
        _, areas = compute_face_moments(Mesh(shape.vertices, shape.faces))
        assert has_handle(shape) == (shape.category not in NO_HANDLE_CATEGORIES)
        fractions[shape.name] = np.average(shape.labels[0] == HANDLE, weights=areas)
    assert 0.03 < fractions["ycb/mug"] < 0.1
    assert 0.6 < fractions["ycb/hammer"] < 0.85
    assert fractions["banana"] == 0

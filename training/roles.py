"""Train the network of the parts' roles: python -m training.roles PRINCETON_DIRECTORY MESH_DIRECTORY."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from scipy.special import softmax
from tqdm import tqdm

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.mlp import WEIGHTS_DIRECTORY, Network
from bhg3d_ros.core.parts.role_features import ROLE_FEATURE_NAMES, compute_role_features
from bhg3d_ros.core.role_names import ROLES
from bhg3d_ros.scene.input_checks import ImplausibleCloudError
from evaluation.roles.shapes import BODY, CONTAINER, FOLD_COUNT, HANDLE, get_fold, get_fold_name
from training.mlp_training import TrainingSamples, concatenate_samples, fit_network
from training.role_data.library import (
    GENERATED_CATEGORY,
    ShapeGroup,
    create_difficult_groups,
    load_shape_groups,
)
from training.role_data.observations import RoleExample, observe_scene, observe_whole_shape

_SEED = 0
_SCENE_COUNT = 1900
_DIFFICULT_SCENE_COUNT = 800  # further scenes, of which nearly half is from `create_difficult_groups`
_SCENES_PER_WHOLE_SHAPE = 2
_HIDDEN_SIZES = (128, 64)
_STEP_COUNT = 5000
_WEIGHT_DECAY = 0.5
_INPUT_NOISE = 0.35
_UNSUPPORTED_WEIGHT = 0.15  # of the copy of a view without its support and scale, as `decompose` gets it
_FINER_LEVEL_WEIGHT = 0.5
_FULL_WEIGHT_FRACTION = 0.08  # of its object's samples. A smaller part has proportionally less weight.


def collect_examples(groups: Sequence[ShapeGroup], scene_indices: Iterable[int]) -> Iterator[RoleExample]:
    """Yield the examples of the random scenes with `scene_indices`, and of some whole shapes."""
    for index in scene_indices:
        rng = np.random.default_rng((_SEED, index))
        with suppress(ImplausibleCloudError):  # The input checks refuse a few of the roughest views.
            yield from observe_scene(groups, rng)
        if index % _SCENES_PER_WHOLE_SHAPE == 0:
            yield from observe_whole_shape(groups, rng)


def create_samples(example: RoleExample) -> TrainingSamples:
    """Return a row for each part of `example`, whose target is the role of most of its samples."""
    evidence = example.evidence
    variants = [(evidence, 1.0)]
    if evidence.support.any():
        variants.append((evidence._replace(support=np.zeros(4)), _UNSUPPORTED_WEIGHT))
    targets = np.eye(len(ROLES))[_select_target_roles(example)]
    weights = np.minimum(example.role_counts.sum(axis=1) / (_FULL_WEIGHT_FRACTION * len(evidence.points)), 1)
    weights *= 1.0 if example.is_chosen_level else _FINER_LEVEL_WEIGHT
    return concatenate_samples(
        TrainingSamples(compute_role_features(*variant), targets, factor * weights, np.zeros(len(weights)))
        for variant, factor in variants
    )


def _select_target_roles(example: RoleExample) -> Array:
    """Return the role (P,) of most samples of each part.

    A generated vessel that shows neither a cavity nor a handle cannot be told from a can, and is a body.
    """
    roles = example.role_counts.argmax(axis=1)
    if HANDLE not in roles and any(category == GENERATED_CATEGORY for _, category in example.families):
        is_hollow = compute_role_features(*example.evidence)[:, ROLE_FEATURE_NAMES.index("solid_is_hollow")]
        roles[(roles == CONTAINER) & (is_hollow == 0)] = BODY
    return roles


def get_example_folds(example: RoleExample) -> set[int]:
    """Return the cross-validation folds that must not train on `example`."""
    return {get_fold(name) for name, category in example.families if category != GENERATED_CATEGORY}


def train_role_network(batches: Iterable[TrainingSamples], step_count: int = _STEP_COUNT) -> Network:
    """Fit the logits of ROLES to `batches`, which come from `create_samples`."""
    samples = concatenate_samples(batches)
    return fit_network(
        samples, _HIDDEN_SIZES, step_count, _WEIGHT_DECAY, _SEED, _compute_softmax_gradient, _INPUT_NOISE
    )


def _compute_softmax_gradient(logits: Array, targets: Array) -> Array:
    return softmax(logits, axis=1) - targets


def save_networks(examples: Iterable[RoleExample], fold_directory: Path | None) -> None:
    """Train and save the shipped network, and in `fold_directory` one without each fold's families."""
    batches = [(create_samples(example), get_example_folds(example)) for example in examples]
    network = train_role_network(samples for samples, _ in batches)
    network.save(WEIGHTS_DIRECTORY / "roles.npz", ROLE_FEATURE_NAMES)
    if fold_directory is not None:
        fold_directory.mkdir(parents=True, exist_ok=True)
        for fold in range(FOLD_COUNT):
            network = train_role_network(samples for samples, folds in batches if fold not in folds)
            network.save(fold_directory / f"{get_fold_name(fold)}.npz", ROLE_FEATURE_NAMES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("princeton_directory", type=Path, help="holds off/ and seg/")
    parser.add_argument("mesh_directory", type=Path, help="holds gso/, ycb/ and vgn_train.tar.xz")
    parser.add_argument(
        "--folds", type=Path, metavar="DIRECTORY", help="save cross-validation networks there"
    )
    arguments = parser.parse_args()
    groups = load_shape_groups(
        arguments.princeton_directory, arguments.mesh_directory, np.random.default_rng(_SEED)
    )
    all_groups = groups + create_difficult_groups(groups, np.random.default_rng(_SEED))
    examples = chain(
        collect_examples(groups, range(_SCENE_COUNT)),
        collect_examples(all_groups, range(_SCENE_COUNT, _SCENE_COUNT + _DIFFICULT_SCENE_COUNT)),
    )
    save_networks(tqdm(examples, "observing objects", disable=None), arguments.folds)


if __name__ == "__main__":
    main()

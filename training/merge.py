"""Train the networks of the merge odds: python -m training.merge PRINCETON_DIRECTORY SCANS_DIRECTORY."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from bhg3d_ros.core.grouping.merge_features import MERGE_FEATURE_NAMES
from bhg3d_ros.core.numerics.mlp import WEIGHTS_DIRECTORY, Network
from evaluation.shape_datasets import list_princeton_files
from training.mlp_training import TrainingSamples, concatenate_samples, fit_network
from training.parts.datasets import SEED, collect_scene_objects, collect_shape_surfaces
from training.parts.generated_shapes import GENERATED_CATEGORY
from training.parts.labelled_surfaces import MODEL_CONFIG, LabelledSurface
from training.parts.merge_rollouts import record_merge_samples
from training.parts.observed_objects import ObservedObject

_MUG_WEIGHT = 2.5  # on a support. A handle has few points, but a robot needs it as a part.


class TrainingConfig(NamedTuple):
    """The size and the training of one network."""

    hidden_sizes: tuple[int, ...]
    # A merge's contribution to the Rand error is the product of its nodes' fractions of the points.
    # Its weight is that to this power, which favours small merges: early mistakes corrupt later merges.
    weight_exponent: float
    weight_decay: float
    # Multipliers of the weights of the merges of a view without a support.
    princeton_view_weight: float = 1.0
    generated_view_weight: float = 1.0
    step_counts: tuple[int, int, int] = (3000, 8000, 25_000)  # of the three rounds of training


TRAINING_CONFIGS = {
    "shape": TrainingConfig(
        hidden_sizes=(96,),
        weight_exponent=0.5,
        weight_decay=0.3,
        princeton_view_weight=1.3,
        generated_view_weight=0.35,
    ),
    "tabletop": TrainingConfig(
        hidden_sizes=(48,), weight_exponent=0.4, weight_decay=0.15, step_counts=(3000, 8000, 35_000)
    ),
}


def select_tabletop_surfaces(objects: Sequence[ObservedObject]) -> list[LabelledSurface]:
    """Return the surfaces of those `objects` whose parts are known."""
    return [item.example for item in objects if item.has_part_labels]


def train_network(surfaces: Sequence[LabelledSurface], config: TrainingConfig) -> Network:
    """Fit in three rounds, each of which adds the pairs that the previous round's network encounters.

    The merges of the first round follow the labels.
    """
    rng = np.random.default_rng(SEED)
    batches: list[TrainingSamples] = []
    network = None
    subsets = (surfaces[::7], surfaces[::2], surfaces[1::2])
    for subset, step_count in zip(subsets, config.step_counts, strict=True):
        for surface in tqdm(subset, "clustering", leave=False, disable=None):
            batch = record_merge_samples(surface, MODEL_CONFIG, network, rng)
            if batch is not None:
                weights = _get_surface_weight(surface, config) * batch.weights**config.weight_exponent
                batches.append(batch._replace(weights=weights))
        samples = concatenate_samples(batches)
        network = fit_network(samples, config.hidden_sizes, step_count, config.weight_decay, SEED)
    assert network is not None
    return network


def _get_surface_weight(example: LabelledSurface, config: TrainingConfig) -> float:
    if example.surface.viewpoint is None:
        return 1.0
    if example.surface.has_support:
        return _MUG_WEIGHT if "mug" in example.name else 1.0
    is_generated = example.category == GENERATED_CATEGORY
    return config.generated_view_weight if is_generated else config.princeton_view_weight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("princeton_directory", type=Path, help="holds off/ and seg/Benchmark/")
    parser.add_argument(
        "scans_directory", type=Path, nargs="?", help="holds Google Scanned Objects, as NAME.npz"
    )
    parser.add_argument("--only", choices=TRAINING_CONFIGS, help="train one network")
    arguments = parser.parse_args()
    princeton_paths = list_princeton_files(arguments.princeton_directory)
    names = [arguments.only] if arguments.only else list(TRAINING_CONFIGS)
    for name in names:
        if name == "shape":
            surfaces = collect_shape_surfaces(princeton_paths)
        else:
            objects = collect_scene_objects(princeton_paths, arguments.scans_directory)
            surfaces = select_tabletop_surfaces(objects)
        network = train_network(surfaces, TRAINING_CONFIGS[name])
        network.save(WEIGHTS_DIRECTORY / f"{name}.npz", MERGE_FEATURE_NAMES)


if __name__ == "__main__":
    main()

"""Train the network that merges groups of fragments: python -m training.object_pairs ASSETS MOSD.

It reads the outputs of the segmentation networks, so run it after `python -m training.objects`.
"""

import argparse
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from bhg3d_ros.core.numerics.mlp import WEIGHTS_DIRECTORY, Network
from bhg3d_ros.scene.segmentation.pair_features import PAIR_FEATURE_NAMES
from evaluation.recorded_frames import split_training_frames
from training.mlp_training import concatenate_samples, fit_network
from training.segmentation.pair_samples import LabelledFragments, find_labelled_fragments, record_pair_samples
from training.workcells.assets import load_assets
from training.workcells.labelled_clouds import (
    LabelledCloud,
    generate_clouds,
    load_real_cloud,
    simulate_close_up,
)

_HIDDEN_SIZES = (96, 32)
_STEP_COUNT = 20_000
_FRAMES_PER_CHUNK = 500
_CLOSE_UP_COUNT = 220  # of a chunk, besides those of `generate_clouds`
_SEED = 1000  # It differs from those of the segmentation networks, so the frames are new to them.


def simulate_examples(
    assets_path: Path, real_clouds: Sequence[LabelledCloud], seed: int
) -> list[LabelledFragments]:
    """Return the fragments of _FRAMES_PER_CHUNK clouds."""
    cv2.setNumThreads(0)
    assets = load_assets(assets_path)
    rng = np.random.default_rng([_SEED, seed])
    clouds = chain(
        islice(generate_clouds(assets, real_clouds, rng), _FRAMES_PER_CHUNK - _CLOSE_UP_COUNT),
        (simulate_close_up(assets, rng) for _ in range(_CLOSE_UP_COUNT)),
    )
    return [find_labelled_fragments(cloud) for cloud in clouds]


def train_pair_network(examples: Sequence[LabelledFragments], step_count: int) -> Network:
    """Fit to the pairs of merging by distance, and then also to those of the first fit's merging."""
    network = None
    batches = []
    for fraction in (0.25, 1):
        batches += [record_pair_samples(example, network) for example in examples]
        network = fit_network(
            concatenate_samples(batches), _HIDDEN_SIZES, round(fraction * step_count), weight_decay=0.1
        )
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path, help="the file that training.objects builds")
    parser.add_argument("mosd", type=Path, help="a directory of .npz frames with depth, K, label and table")
    parser.add_argument("--frames", type=int, default=6000, help="to simulate")
    arguments = parser.parse_args()
    real_clouds = [load_real_cloud(path) for path in split_training_frames(arguments.mosd)[0]]
    simulate = partial(simulate_examples, arguments.assets, real_clouds)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        chunks = pool.map(simulate, range(arguments.frames // _FRAMES_PER_CHUNK))
        examples = [example for chunk in chunks for example in chunk]
    network = train_pair_network(examples, _STEP_COUNT)
    network.save(WEIGHTS_DIRECTORY / "objects.npz", PAIR_FEATURE_NAMES)


if __name__ == "__main__":
    main()

"""Train the shape network, which completes objects: python -m training.completion PRINCETON SCANS.

It needs PyTorch, OpenCV and PyBullet: pip install ".[training]".
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bhg3d_ros.core.completion.shape_network import WEIGHTS_PATH
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.shape_datasets import load_scans
from training.shapes.network_training import create_parameters, train_network
from training.shapes.samples import Sample, add_scans, generate_samples
from training.workcells.assets import ASSETS_PATH, load_assets, prepare_assets

_SAMPLES_PER_CHUNK = 500


def simulate_samples(assets_path: Path, scans: list[Mesh], seed: int) -> list[Sample]:
    """Return _SAMPLES_PER_CHUNK samples."""
    cv2.setNumThreads(0)
    return list(
        islice(
            generate_samples(add_scans(load_assets(assets_path), scans), np.random.default_rng(seed)),
            _SAMPLES_PER_CHUNK,
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("princeton", type=Path, help="the directory that holds off/ and seg/")
    parser.add_argument("scans", type=Path, help="holds household scans as .ply, in metres, z up")
    parser.add_argument("--meshes", type=Path, default=Path(), help="holds gso/ and vgn_train.tar.xz")
    parser.add_argument("--assets", type=Path, default=ASSETS_PATH, help="built if it is missing")
    parser.add_argument("--samples", type=int, default=50_000, help="objects to simulate, of 0.13 MB each")
    parser.add_argument("--steps", type=int, default=14_000)
    parser.add_argument("--rate", type=float, default=0.0012, help="the initial learning rate")
    parser.add_argument("--resume", type=Path, help="weights to start from")
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    prepare_assets(arguments.assets, arguments.princeton, arguments.meshes)
    scans = [Mesh(*scan) for scan in load_scans(arguments.scans).values()]
    chunk_count = max(arguments.samples // _SAMPLES_PER_CHUNK, 1)
    seeds = np.random.default_rng(arguments.seed).integers(2**32, size=chunk_count)
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        chunks = pool.map(partial(simulate_samples, arguments.assets, scans), seeds)
        samples = [
            sample for chunk in tqdm(chunks, "simulating", chunk_count, disable=None) for sample in chunk
        ]
    parameters = create_parameters(arguments.seed)
    if arguments.resume:
        parameters.import_fixed_point(np.load(arguments.resume))
    steps = train_network(parameters, samples, arguments.steps, arguments.rate, arguments.seed)
    losses = list(tqdm(steps, "training", arguments.steps, disable=None))
    print("final losses of distance and probability:", np.mean(losses[-200:], axis=0).round(4))
    parameters.save(arguments.output)


if __name__ == "__main__":
    main()

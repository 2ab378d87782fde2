"""Train the networks that find objects and structure: python -m training.objects PRINCETON MOSD.

It needs PyTorch, OpenCV and PyBullet: pip install ".[training]".
"""

import argparse
from pathlib import Path

import numpy as np

from bhg3d_ros.scene.segmentation.prediction import WEIGHTS_PATH
from evaluation.recorded_frames import split_training_frames
from training.segmentation.network_training import Schedule, create_parameters, train_networks
from training.workcells.assets import ASSETS_PATH, load_assets, prepare_assets
from training.workcells.labelled_clouds import load_real_cloud


def parse_arguments() -> argparse.Namespace:
    """Return the command line's arguments."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("princeton", type=Path, help="the directory that holds off/ and seg/")
    parser.add_argument("mosd", type=Path, help="a directory of .npz frames with depth, K, label and table")
    parser.add_argument("--meshes", type=Path, default=Path(), help="holds gso/ and vgn_train.tar.xz")
    parser.add_argument(
        "--folds", type=int, default=3, help="one of these folds of mOSD is held out; 0 for none"
    )
    parser.add_argument("--assets", type=Path, default=ASSETS_PATH, help="built if it is missing")
    parser.add_argument("--minutes", type=float, default=80.0, help="of training")
    parser.add_argument("--rate", type=float, default=0.0015, help="the initial learning rate")
    parser.add_argument("--resume", type=Path, help="weights to start from")
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    prepare_assets(arguments.assets, arguments.princeton, arguments.meshes)
    training_paths, _ = split_training_frames(arguments.mosd, arguments.folds)
    real_clouds = [load_real_cloud(path) for path in training_paths]
    parameters = create_parameters(arguments.seed)
    if arguments.resume:
        parameters.import_fixed_point(np.load(arguments.resume))
    schedule = Schedule(60 * arguments.minutes, arguments.rate, arguments.seed)
    train_networks(parameters, load_assets(arguments.assets), real_clouds, schedule, arguments.output)


if __name__ == "__main__":
    main()

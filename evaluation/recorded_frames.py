"""Loads recorded frames, .npz files with `depth` in metres and the intrinsics `K`, and processes them."""

from pathlib import Path
from typing import Any

import numpy as np

from bhg3d_ros import Pipeline
from bhg3d_ros.array_types import Array
from bhg3d_ros.scene.result import Scene


def load_frame(path: Path) -> tuple[Array, dict[str, Array]]:
    """Return the (H, W, 3) float32 cloud in the camera's frame, with zeros in holes, and all arrays."""
    with np.load(path) as archive:
        arrays = dict(archive)
    rows, columns = np.indices(arrays["depth"].shape)
    rays = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(arrays["K"]).T
    return (rays * arrays["depth"][..., None]).astype(np.float32), arrays


def load_labelled_frame(path: Path) -> tuple[Array, Array]:
    """Return the cloud (H, W, 3) and its object labels (H, W), which are 0 for holes and the background."""
    cloud, arrays = load_frame(path)
    return cloud, (arrays.get("label", 0) * (arrays["depth"] > 0)).astype(int)


def shuffle_measured_pixels(cloud: Array) -> Array:
    """Return the flat indices of the pixels of `cloud` (H, W, 3) that are not holes, in a seeded order."""
    return np.random.default_rng(0).permutation(np.flatnonzero(cloud[..., 2] > 0))


def process_and_label(
    pipeline: Pipeline, cloud: Array, ordered: bool, **options: Any
) -> tuple[Scene, Array, Array]:
    """Return the scene in `cloud` (H, W, 3), and its object labels and part labels, both (H, W).

    Unless `ordered`, the pipeline gets the points shuffled and without holes. `options` go to its `process`.
    """
    if ordered:
        scene = pipeline.process(cloud, **options)
        return scene, scene.object_labels, scene.part_labels
    pixel_indices = shuffle_measured_pixels(cloud)
    scene = pipeline.process(cloud.reshape(-1, 3)[pixel_indices], **options)
    object_labels = np.full(cloud.shape[:2], -1)
    object_labels.flat[pixel_indices] = scene.object_labels
    part_labels = np.full(cloud.shape[:2], -1)
    part_labels.flat[pixel_indices] = scene.part_labels
    return scene, object_labels, part_labels


def split_training_frames(directory: Path, fold_count: int = 3) -> tuple[list[Path], list[Path]]:
    """Return the frames in `directory` that training uses, and the one in `fold_count` that it holds out."""
    paths = sorted(directory.glob("*.npz"))
    held_out_paths = paths[::fold_count] if fold_count else []
    return [path for path in paths if path not in held_out_paths], held_out_paths

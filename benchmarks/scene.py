"""Score how well the pipeline finds objects: python -m benchmarks.scene [DATA_DIRECTORY] [--peer]."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.camera import render
from bhg3d_ros.sources.household import OBJECT_KINDS, make_object
from evaluation.clutter_generation import render_scan_clutter
from evaluation.completion_metrics import compute_voxel_keys
from evaluation.pcl_baselines import build_driver, segment_with_pcl
from evaluation.recorded_frames import load_labelled_frame, split_training_frames
from evaluation.segmentation_metrics import (
    compute_overlap_f,
    compute_unordered_overlap_f,
    predict_object_labels,
)
from evaluation.shape_datasets import load_scans, sample_camera_pose

_VOXEL_SIZE = 0.005  # metres
_CLUSTER_TOLERANCE = 0.02  # metres
_MIN_LABELLED_FRACTION = 0.2  # an object with less of its area labelled is unannotated clutter

Baseline = Callable[[Array], Array]
"""Returns labels (N,) that count from 1 for points (N, 3) in metres."""


def cluster_by_distance(points: Array) -> Array:
    """Return the Euclidean cluster (N,), from 1, of each of `points` (N, 3), computed on voxels."""
    voxel_keys = compute_voxel_keys(points, _VOXEL_SIZE)
    _, first_indices, point_voxels = np.unique(voxel_keys, return_index=True, return_inverse=True)
    tree = KDTree(points[first_indices])
    adjacency = tree.sparse_distance_matrix(tree, _CLUSTER_TOLERANCE, output_type="coo_matrix")
    _, voxel_clusters = connected_components(adjacency)
    return voxel_clusters[point_voxels] + 1


def cluster_by_lccp(points: Array) -> Array:
    """Return PCL's LCCP label (N,) for each of `points` (N, 3)."""
    labels, _ = segment_with_pcl("lccp", points, voxel_size=_VOXEL_SIZE)
    return labels


def compare_methods(
    title: str, frames: Sequence[tuple[Array, Array]], baselines: Mapping[str, Baseline]
) -> None:
    """Print each method's mean overlap F on `frames` of points (H, W, 3) and true labels (H, W).

    The `baselines` get the points that the pipeline assigns to objects, so that only the splitting differs.
    """
    scores = defaultdict(list)
    for points, true_labels in frames:
        labels = predict_object_labels(points)
        scores["ours"].append(compute_overlap_f(labels, true_labels))
        scores["unordered"].append(compute_unordered_overlap_f(points, true_labels))
        for name, baseline in baselines.items():
            on_object = labels > 0
            labels[on_object] = baseline(points[on_object])
            scores[name].append(compute_overlap_f(labels, true_labels))
    means = ", ".join(f"{name} {np.mean(values):.3f}" for name, values in scores.items())
    print(f"{title}, overlap F on {len(frames)} frames: {means}")


def score_single_objects(
    title: str, named_meshes: Sequence[tuple[str, Sequence]], rng: np.random.Generator
) -> None:
    """Print how often a random view of each of `named_meshes` gives exactly one object."""
    scores = []
    failure_counts: Counter[str] = Counter()
    for name, mesh in named_meshes:
        rendering = render([mesh], sample_camera_pose(mesh[0], rng), rng)
        labels = predict_object_labels(rendering.points)
        scores.append(compute_overlap_f(labels, rendering.objects + 1))
        if labels.max() != 1:
            failure_counts[name] += 1
    print(
        f"{title}: one object in {len(scores) - failure_counts.total()} of {len(scores)} views, "
        f"overlap F {np.mean(scores):.3f}; failures {dict(failure_counts)}"
    )


def score_video(name: str, paths: Sequence[Path]) -> None:
    """Print the overlap F and the object counts of the YCB-Video frames at `paths`."""
    scores = []
    object_counts = []
    for points, true_labels in map(load_labelled_frame, paths):
        labels = predict_object_labels(points)
        annotated_ids = [
            object_id
            for object_id in range(1, labels.max() + 1)
            if np.mean(true_labels[labels == object_id] > 0) > _MIN_LABELLED_FRACTION
        ]
        scores.append(compute_overlap_f(labels * np.isin(labels, annotated_ids), true_labels))
        object_counts.append(len(annotated_ids))
    print(
        f"YCB-Video {name}: overlap F {np.mean(scores):.3f}, minimum {min(scores):.3f}; "
        f"{len(np.unique(true_labels)) - 1} objects found as {object_counts}"
    )


def score_datasets(data_directory: Path, baselines: Mapping[str, Baseline], rng: np.random.Generator) -> None:
    """Print the scores on the YCB scans, YCB-Video and mOSD in `data_directory`."""
    scans = load_scans(data_directory / "meshes" / "ycb")
    score_single_objects("YCB scans", list(scans.items()) * 10, rng)
    compare_methods("heaps of YCB scans", render_scan_clutter(scans, rng), baselines)
    video_paths = sorted((data_directory / "frames" / "ycbv").glob("*.npz"))
    for name in sorted({path.stem[:4] for path in video_paths}):
        score_video(name, [path for path in video_paths if path.stem.startswith(name)])
    _, mosd_paths = split_training_frames(data_directory / "frames" / "mosd")
    mosd_frames = [load_labelled_frame(path) for path in mosd_paths]
    compare_methods("the third of mOSD that training holds out", mosd_frames, baselines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="holds meshes/ycb, frames/mosd and frames/ycbv")
    parser.add_argument(
        "--peer", action="store_true", help="also score PCL's LCCP; needs libpcl-dev and cmake"
    )
    arguments = parser.parse_args()
    baselines: dict[str, Baseline] = {"clusters": cluster_by_distance}
    if arguments.peer:
        build_driver()
        baselines["lccp"] = cluster_by_lccp
    rng = np.random.default_rng(2015)
    score_single_objects("generated", [(kind, make_object(kind, rng)) for kind in OBJECT_KINDS * 20], rng)
    if arguments.data:
        score_datasets(arguments.data, baselines, rng)


if __name__ == "__main__":
    main()

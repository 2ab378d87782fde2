"""Draw good and bad cases of finding objects: python -m benchmarks.scene_picture DATA_DIRECTORY PICTURE."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from bhg3d_ros.array_types import Array
from evaluation.clutter_generation import render_scan_clutter
from evaluation.frame_sequences import find_window
from evaluation.segmentation_metrics import compute_overlap_f, predict_object_labels
from evaluation.shape_datasets import load_scans

_AMBIENT_LIGHT = 0.45
_DIFFUSE_LIGHT = 0.55
_CROP_MARGIN = 8  # pixels


def render_labels(points: Array, labels: Array) -> Array:
    """Return an RGB image of `labels` (H, W) on `points` (H, W, 3), lit from the camera and cropped."""
    normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
    diffuse_light = _DIFFUSE_LIGHT * abs(normals[..., 2]) / (np.linalg.norm(normals, axis=2) + 1e-12)
    brightness = np.nan_to_num(_AMBIENT_LIGHT + diffuse_light, nan=_AMBIENT_LIGHT)
    colours = brightness[..., None] * colormaps["tab10"]((labels - 1) % 10)[..., :3]
    on_object = labels > 0
    return np.where(on_object[..., None], colours, 1.0)[find_window(on_object, _CROP_MARGIN)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds meshes/ycb")
    parser.add_argument("picture", type=Path, help="the image file to write")
    arguments = parser.parse_args()
    scans = load_scans(arguments.data / "meshes" / "ycb")
    results = []
    for points, true_labels in render_scan_clutter(scans, np.random.default_rng(0)):
        labels = predict_object_labels(points)
        results.append((compute_overlap_f(labels, true_labels), points, labels))
    results.sort(key=lambda result: -result[0])

    figure = Figure(figsize=(11, 2.4), layout="constrained")
    ranks = {"Best": 0, "Upper quartile": len(results) // 4, "Median": len(results) // 2, "Worst": -1}
    for axes, (title, rank) in zip(figure.subplots(1, len(ranks)), ranks.items(), strict=True):
        overlap_f, points, labels = results[rank]
        axes.imshow(render_labels(points, labels))
        axes.set_title(f"{title}: F {overlap_f:.2f}")
        axes.axis("off")
    figure.savefig(arguments.picture, dpi=90)


if __name__ == "__main__":
    main()

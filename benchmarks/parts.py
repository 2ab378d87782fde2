"""Score parts on the Princeton Segmentation Benchmark: python -m benchmarks.parts PRINCETON_DIRECTORY."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import numpy as np
from tqdm import tqdm

from bhg3d_ros import Config, decompose
from bhg3d_ros.core.grouping import segment_tree
from evaluation.pcl_baselines import build_driver, segment_with_pcl
from evaluation.posterior_metrics import PosteriorEvaluation, evaluate_posterior, print_posterior_report
from evaluation.shape_datasets import (
    LabelledCloud,
    LabelledShape,
    compute_rand_distance,
    compute_rand_error,
    get_princeton_category,
    list_princeton_files,
    load_princeton_shape,
    render_single_view,
    sample_whole_shape,
)
from training.merge import TRAINING_CONFIGS, train_network
from training.parts.datasets import collect_shape_surfaces
from training.parts.labelled_surfaces import LabelledSurface

_PAPER_CONFIG_PATH = Path(__file__).parents[1] / "config" / "paper.yaml"
_VIEW_VOXEL_SIZE = 0.003  # metres; a view's pixels are finer than PCL's supervoxels can use
_MAX_AGREEMENT_POINT_COUNT = 2048

Method = Callable[[LabelledCloud], float]
"""Returns the Rand error of one method on a cloud."""


def sample_benchmark_clouds(shape: LabelledShape) -> dict[str, LabelledCloud]:
    """Return the "whole" and "one view" clouds of a Princeton `shape`, seeded by its number."""
    rng = np.random.default_rng((2015, int(shape.name)))
    return {"whole": sample_whole_shape(shape, rng), "one view": render_single_view(shape, rng)}


def score_decomposition(cloud: LabelledCloud, config: Config | None = None) -> float:
    """Return the Rand error of `decompose` on `cloud`."""
    labels = decompose(cloud.points, cloud.normals, cloud.viewpoint, config).labels
    return compute_rand_error(labels, cloud.labels)


def score_pcl(cloud: LabelledCloud, method: str) -> float:
    """Return the Rand error on `cloud` of PCL's `method`, "cpc" or "lccp"."""
    voxel_size = None if cloud.viewpoint is None else _VIEW_VOXEL_SIZE
    labels, _ = segment_with_pcl(method, cloud.points, cloud.normals, voxel_size)
    return compute_rand_error(labels, cloud.labels)


def score_annotators(cloud: LabelledCloud) -> float:
    """Return the mean Rand distance between two annotators of `cloud`, or NaN if it has only one."""
    annotations = cloud.labels[:, :: len(cloud.points) // _MAX_AGREEMENT_POINT_COUNT + 1]
    distances = [compute_rand_distance(first, second) for first, second in combinations(annotations, 2)]
    return float(np.mean(distances)) if distances else np.nan


class RandErrorTables:
    """Accumulates Rand errors, in a table for each kind of cloud and a column for each method."""

    def __init__(self) -> None:
        self._tables: dict[str, dict[str, list[tuple[str, float]]]] = defaultdict(lambda: defaultdict(list))

    def add_shape(self, shape: LabelledShape, methods: Mapping[str, Method]) -> None:
        """Score each of `methods`, by column title, on the clouds of `shape`."""
        for cloud_kind, cloud in sample_benchmark_clouds(shape).items():
            for title, method in methods.items():
                self._tables[cloud_kind][title].append((shape.category, method(cloud)))

    def print_markdown(self) -> None:
        """Print the mean of each column for each category, and for all."""
        for cloud_kind, columns in self._tables.items():
            categories = sorted({category for column in columns.values() for category, _ in column})
            print(f"\n| Rand error, {cloud_kind} | {' | '.join(columns)} |")
            print("|---" * (len(columns) + 1) + "|")
            for row_title in (*categories, "all"):
                means = [
                    np.nanmean([error for category, error in column if row_title in (category, "all")])
                    for column in columns.values()
                ]
                print(f"| {row_title} | {' | '.join(f'{mean:.3f}' for mean in means)} |", flush=True)


def iterate_held_out_shapes(
    paths: Sequence[Path], surfaces: Sequence[LabelledSurface], by_category: bool, fold_count: int
) -> Iterator[LabelledShape]:
    """Yield each shape while the package uses a network fitted without it, or without its whole category."""
    path_keys = [get_princeton_category(path) if by_category else path.stem for path in paths]
    unique_keys = list(dict.fromkeys(path_keys))
    for fold in range(min(fold_count, len(unique_keys))):
        held_out_keys = set(unique_keys[fold::fold_count])
        training_surfaces = [
            item for item in surfaces if (item.category if by_category else item.name) not in held_out_keys
        ]
        network = train_network(training_surfaces, TRAINING_CONFIGS["shape"])
        with patch.object(segment_tree, "load_network", return_value=network):
            for path, key in zip(paths, path_keys, strict=True):
                if key in held_out_keys:
                    yield load_princeton_shape(path)


def cross_validate(
    paths: Sequence[Path], tables: RandErrorTables, by_category: bool, fold_count: int
) -> list[PosteriorEvaluation]:
    """Add the defaults' column for new shapes or new categories, and evaluate the posterior on them."""
    title = "new categories" if by_category else "new shapes"
    shapes = iterate_held_out_shapes(paths, collect_shape_surfaces(paths), by_category, fold_count)
    evaluations = []
    for shape in tqdm(shapes, title, len(paths)):
        tables.add_shape(shape, {f"defaults, {title}": score_decomposition})
        evaluations.append(evaluate_posterior(shape))
    return evaluations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("princeton_directory", type=Path, help="holds off/ and seg/Benchmark/")
    parser.add_argument("--cross-validate", action="store_true", help="refit once for each fold")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--by-category", action="store_true", help="hold out whole categories")
    parser.add_argument("--no-pcl", action="store_true", help="omit the baselines that need libpcl-dev")
    arguments = parser.parse_args()
    paths = list_princeton_files(arguments.princeton_directory)
    methods: dict[str, Method] = {
        "people": score_annotators,
        "defaults": score_decomposition,
        "paper.yaml": partial(score_decomposition, config=Config.load(_PAPER_CONFIG_PATH)),
    }
    if not arguments.no_pcl:
        build_driver()
        methods["PCL CPC"] = partial(score_pcl, method="cpc")
        methods["PCL LCCP"] = partial(score_pcl, method="lccp")

    tables = RandErrorTables()
    if arguments.cross_validate:
        del methods["defaults"]
        evaluations = cross_validate(paths, tables, arguments.by_category, arguments.folds)
    else:
        print("The shipped weights were fitted to the odd-numbered shapes; --cross-validate holds them out.")
        evaluations = [evaluate_posterior(load_princeton_shape(path)) for path in tqdm(paths, "posterior")]
    for path in tqdm(paths, "scoring"):
        tables.add_shape(load_princeton_shape(path), methods)
    tables.print_markdown()
    print_posterior_report(evaluations)


if __name__ == "__main__":
    main()

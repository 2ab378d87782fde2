"""Turns the detail network's outputs into objects. In metres, in the sensor's frame."""

from itertools import pairwise

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.mlp import load_network
from bhg3d_ros.core.sensing.detections import Detections
from bhg3d_ros.core.sensing.ray_binning import Binning
from bhg3d_ros.scene.segmentation import group_statistics as column
from bhg3d_ros.scene.segmentation.fragment_merging import Groups, merge_fragments
from bhg3d_ros.scene.segmentation.fragments import Fragments, find_fragments
from bhg3d_ros.scene.segmentation.pair_features import PAIR_FEATURE_NAMES
from bhg3d_ros.scene.segmentation.prediction import Context, predict_cells
from bhg3d_ros.scene.segmentation.temporal_prior import TemporalPrior
from bhg3d_ros.scene.workspace import Workspace

_MIN_CELL_COUNT = 16  # of an object
_MIN_SOLID_ANGLE = 6e-4  # steradians, of an object: a 12 mm square at half a metre
_MIN_MEAN_LOG_ODDS = 1.8  # that an object's cells are on an object
_MERGE_LOG_ODDS = 0.5  # is added for each pair: the training scenes are more crowded than most workcells


def find_objects(
    binning: Binning,
    workspace: Workspace,
    context: Context,
    detections: Detections | None,
    previous_clouds: list[Array],
    config: Config,
) -> tuple[list[Array], Array]:
    """Return the flat cell indices of each object in `workspace`, largest first, and those that it excludes.

    `previous_clouds` are the (N, 3) objects of the previous frame, in the frame of the results.
    """
    range_image = binning.range_image
    prediction = predict_cells(binning, context, config.model.threads)
    fragments = find_fragments(prediction, binning, None if detections is None else detections.cell_indices)
    network = load_network("objects", PAIR_FEATURE_NAMES)
    prior = TemporalPrior(fragments.statistics, previous_clouds, workspace.pose) if previous_clouds else None

    def score_pairs(features: Array, pairs: Array, parents: Array) -> Array:
        prior_log_odds = prior.compute_log_odds(pairs, parents) if prior and len(pairs) else 0
        return network(features) + _MERGE_LOG_ODDS + prior_log_odds

    groups = merge_fragments(
        fragments, score_pairs, range_image, config.objects.gap, prior.labels if prior else None
    )
    counts = groups.statistics[:, column.COUNT]
    is_object = (counts >= _MIN_CELL_COUNT) & (
        groups.statistics[:, column.OBJECT_LOG_ODDS] > _MIN_MEAN_LOG_ODDS * counts
    )
    is_kept = workspace.contains_cells(binning, fragments.cells)
    cells, starts = _sort_cells_by_object(fragments, groups, is_object, is_kept)
    object_cells = [cells[start:end] for start, end in pairwise(starts.tolist())]
    is_excluded = ~is_kept & is_object[groups.parents].take(fragments.cell_fragments)
    return keep_large_objects(object_cells, range_image.cell_angle), fragments.cells[is_excluded].astype(
        np.int64
    )


def get_min_cell_count(cell_angle: float) -> float:
    """Return the number of cells, `cell_angle` radians wide, that an object needs for a fit."""
    return max(_MIN_CELL_COUNT, _MIN_SOLID_ANGLE / cell_angle**2)


def keep_large_objects(object_cells: list[Array], cell_angle: float) -> list[Array]:
    """Return those of `object_cells` that are large enough in the image for a fit, largest first."""
    min_cell_count = get_min_cell_count(cell_angle)
    return sorted((cells for cells in object_cells if len(cells) >= min_cell_count), key=len, reverse=True)


@kernel
def _sort_cells_by_object(
    fragments: Fragments, groups: Groups, is_object: Array, is_kept: Array
) -> tuple[Array, Array]:
    """Return the cells with `is_kept` (M,) of the roots with `is_object` (F,), and where each root starts."""
    roots = groups.parents
    object_indices = np.empty(len(roots), np.int64)
    object_count = 0
    for fragment in range(len(roots)):
        is_root = roots[fragment] == fragment and is_object[fragment]
        object_indices[fragment] = object_count if is_root else -1
        object_count += is_root
    labels = np.empty(len(is_kept), np.int64)
    for i in range(len(labels)):
        labels[i] = object_indices[roots[fragments.cell_fragments[i]]] if is_kept[i] else -1
    cells, starts = column.sort_by_group(labels, object_count)
    for i in range(len(cells)):
        cells[i] = fragments.cells[cells[i]]
    return cells, starts

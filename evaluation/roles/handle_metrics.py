"""Whether handles are named and grasped, and how often others get one, in simulated views of lone objects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from tqdm import tqdm

from bhg3d_ros import Gripper, Pipeline, propose_grasps
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.core.numerics.mlp import Network, load_network
from bhg3d_ros.core.parts.role_features import ROLE_FEATURE_NAMES
from bhg3d_ros.core.parts.roles import LevelRoles
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.sources.camera import render
from bhg3d_ros.sources.household import OBJECT_KINDS
from evaluation.roles.scans import TOY_CATEGORY, load_role_scans
from evaluation.roles.shapes import (
    HANDLE,
    generate_household_shape,
    get_fold,
    get_fold_name,
    has_handle,
)
from evaluation.shape_datasets import LabelledShape, sample_camera_pose

MIN_HANDLE_PIXEL_COUNT = 150
MIN_HANDLE_IOU = 0.5
_GRIPPER_PRESET = "franka_hand"
_SURFACE_POINT_COUNT = 4096
_SEED = 2015


class HandleScore(NamedTuple):
    """The result of one view. A field is NaN if it does not apply."""

    is_fitted: float = np.nan  # Whether any one part overlaps the handle by MIN_HANDLE_IOU.
    is_named: float = np.nan
    is_grasped: float = np.nan
    has_false_handle: float = np.nan


class ShapeView(NamedTuple):
    """A shape that rests on z = 0, and its scene in the same frame."""

    shape: LabelledShape
    scene: Scene
    on_handle: Array  # (H, W) True for each pixel that shows the true handle


def compute_iou(first_mask: Array, second_mask: Array) -> float:
    """Return the intersection over union of two masks; 0 if both are empty."""
    return (first_mask & second_mask).sum() / max((first_mask | second_mask).sum(), 1)


def observe_shape(shape: LabelledShape, rng: np.random.Generator) -> ShapeView:
    """Return a random view of the upright `shape`, alone on a table, through the simulated D435."""
    low = shape.vertices.min(axis=0)
    high = shape.vertices.max(axis=0)
    shape = shape._replace(vertices=shape.vertices - np.append((low + high)[:2] / 2, low[2]))
    pose = sample_camera_pose(shape.vertices, rng)
    rendering = render([(shape.vertices, shape.faces)], pose, rng)
    on_handle = (rendering.faces >= 0) & (shape.labels[0, rendering.faces] == HANDLE)
    return ShapeView(shape, Pipeline().process(rendering.points, sensor_pose=pose), on_handle)


def find_handle_ids(scene: Scene, network: Network) -> list[int]:
    """Return the ids of the parts of `scene` that `network` takes for handles."""
    handle_ids = []
    for item in scene.objects:
        part_tree = item.decomposition.part_tree
        estimates = LevelRoles(part_tree, part_tree.chosen_level).predict_roles(network)
        nodes = [node for node, estimate in estimates.items() if estimate.role == "handle"]
        handle_ids += item.decomposition.node_ids[nodes].tolist()
    return handle_ids


def score_handles(view: ShapeView, handle_ids: Sequence[int]) -> HandleScore:
    """Score the parts with `handle_ids` as the handle in `view`."""
    if not has_handle(view.shape):
        return HandleScore(has_false_handle=bool(handle_ids))
    if view.on_handle.sum() < MIN_HANDLE_PIXEL_COUNT:
        return HandleScore()
    labels = view.scene.part_labels
    part_ious = [compute_iou(labels == key, view.on_handle) for key in np.unique(labels[labels > 0])]
    grasps = propose_grasps(view.scene, Gripper.from_preset(_GRIPPER_PRESET), handle_ids)
    return HandleScore(
        is_fitted=max(part_ious, default=0.0) >= MIN_HANDLE_IOU,
        is_named=compute_iou(np.isin(labels, handle_ids), view.on_handle) >= MIN_HANDLE_IOU,
        is_grasped=bool(grasps) and is_on_handle(view.shape, grasps[0].pose[:3, 3]),
    )


def is_on_handle(shape: LabelledShape, position: Array) -> bool:
    """Return whether the point of `shape` that is nearest to the (3,) `position` belongs to its handle."""
    rng = np.random.default_rng(0)
    points, _, face_indices = sample_mesh_uniformly(shape.vertices, shape.faces, rng, _SURFACE_POINT_COUNT)
    return bool(shape.labels[0, face_indices[KDTree(points).query(position)[1]]] == HANDLE)


def iterate_benchmark_shapes(
    mesh_directory: Path, view_count: int, rng: np.random.Generator
) -> Iterator[LabelledShape]:
    """Yield scans with a handle `view_count` times, toys and shoes a third as often, and the others once.

    Then yield `view_count` new objects of each of the simulator's kinds.
    """
    for shape in load_role_scans(mesh_directory):
        no_handle_view_count = max(view_count // 3, 1) if shape.category == TOY_CATEGORY else 1
        yield from [shape] * (view_count if has_handle(shape) else no_handle_view_count)
    for kind in OBJECT_KINDS * view_count:
        yield generate_household_shape(kind, rng)


def print_handle_scores(mesh_directory: Path, fold_directory: Path | None, view_count: int) -> None:
    """Print the scores by category, and of each family that has a true or a false handle.

    Each shape is scored by the network in `fold_directory` that was trained without its family, or else by
    the shipped one, which was trained on all of them.
    """
    rng = np.random.default_rng(_SEED)
    category_scores = defaultdict(list)
    family_scores = defaultdict(list)
    for shape in tqdm(iterate_benchmark_shapes(mesh_directory, view_count, rng), "views", disable=None):
        name = fold_directory.resolve() / get_fold_name(get_fold(shape.name)) if fold_directory else "roles"
        view = observe_shape(shape, rng)
        score = score_handles(view, find_handle_ids(view.scene, load_network(str(name), ROLE_FEATURE_NAMES)))
        category_scores[shape.category].append(score)
        family_scores[shape.name].append(score)
    category_scores["all"] = [score for scores in category_scores.values() for score in scores]
    print("held out by family" if fold_directory else "not held out: the shipped network")
    print("| Objects | One part fits | Named | Grasped | False handles |")
    for title, scores in (*category_scores.items(), *family_scores.items()):
        if title in category_scores or any(score.has_false_handle != 0 for score in scores):
            print(f"| {title} | {' | '.join(map(_format_fraction, zip(*scores, strict=True)))} |")


def _format_fraction(values: Iterable[float]) -> str:
    applicable_values = [value for value in values if not np.isnan(value)]
    return f"{np.mean(applicable_values):.1%} of {len(applicable_values)}" if applicable_values else ""

"""Score household objects in simulated views: python -m benchmarks.household [SCANS_DIRECTORY]."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from bhg3d_ros import Config, Pipeline
from bhg3d_ros.core.geometry.swept_solid import transform_solid
from bhg3d_ros.core.parts.decomposer import build_part_tree
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.sources.camera import Rendering, render
from bhg3d_ros.sources.household import ObjectModel, make_object
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.fit_metrics import TrueSurface, compute_surface_f, sample_true_surface
from evaluation.roles.handle_metrics import compute_iou, print_handle_scores
from evaluation.shape_datasets import compute_rand_error, load_scan, sample_camera_pose
from training.parts.datasets import GENERATED_KINDS, collect_scene_objects

_SINGLE_PART_KINDS = ("box", "can", "cup", "fruit", "bowl", "plate")
_SINGLE_PART_SCANS = (
    "cracker_box",
    "rubiks_cube",
    "tomato_soup_can",
    "pear",
    "tennis_ball",
    "banana",
    "bowl",
    "plate",
)
_MIN_SINGLE_PART_FRACTION = 0.95  # of the object's pixels
_BODY_PART = 0
_HANDLE_PART = 1
_MIN_HANDLE_PIXEL_COUNT = 100  # a handle with fewer visible pixels need not be found
_MIN_HANDLE_IOU = 0.6
_MAX_AXIS_ERROR = 5.0  # degrees
_MAX_RADIUS_ERROR = 3.0  # millimetres
_SCENE_COUNT = 150
_MIN_RAISED_HEIGHT = 0.01  # metres


class MugResult(NamedTuple):
    """The errors in one view of a mug."""

    is_handle_correct: bool  # whether the handle is a part, or is hardly visible
    axis_error: float  # degrees between the body's axis and the support's normal
    radius_error: float  # millimetres


def _process_random_view(mesh: Sequence, rng: np.random.Generator) -> tuple[Rendering, Scene]:
    rendering = render([mesh], sample_camera_pose(mesh[0], rng), rng)
    return rendering, Pipeline().process(rendering.points)


def is_single_part(mesh: Sequence, rng: np.random.Generator) -> bool:
    """Return whether one part has nearly all pixels of `mesh` in a random view."""
    rendering, scene = _process_random_view(mesh, rng)
    labels = scene.part_labels[rendering.objects == 0]
    return np.bincount(labels[labels > 0], minlength=1).max() >= _MIN_SINGLE_PART_FRACTION * len(labels)


def evaluate_mug(mug: ObjectModel, rng: np.random.Generator) -> MugResult:
    """Compare the parts found in a random view of `mug` with its true handle, axis and radius."""
    rendering, scene = _process_random_view(mug, rng)
    assert scene.support is not None and mug.radius is not None
    true_parts = np.where(rendering.faces >= 0, mug.face_parts[rendering.faces], -1)
    on_body = true_parts == _BODY_PART
    on_handle = true_parts == _HANDLE_PART
    parts = [part for item in scene.objects for part in item.decomposition.parts]
    body = max(parts, key=lambda part: compute_iou(scene.part_labels == part.id, on_body))
    handle_iou = max(compute_iou(scene.part_labels == part.id, on_handle) for part in parts)
    chord = body.axis[-1] - body.axis[0]
    axis_cosine = min(abs(chord @ scene.support.normal) / np.linalg.norm(chord), 1.0)
    return MugResult(
        is_handle_correct=on_handle.sum() < _MIN_HANDLE_PIXEL_COUNT or handle_iou >= _MIN_HANDLE_IOU,
        axis_error=np.degrees(np.arccos(axis_cosine)),
        radius_error=1000 * abs(body.radii.mean() - mug.radius),
    )


def is_mug_correct(is_handle_correct: bool, axis_error: float, radius_error: float) -> bool:
    """Return whether all three fields of a MugResult are within their limits."""
    return is_handle_correct and axis_error <= _MAX_AXIS_ERROR and radius_error <= _MAX_RADIUS_ERROR


def _print_mug_results(results: list[MugResult]) -> None:
    is_handle_correct, axis_errors, radius_errors = np.array(results).T
    correct_fraction = np.mean([is_mug_correct(*result) for result in results])
    print(
        f"mugs: handle {is_handle_correct.mean():.1%}, axis {np.mean(axis_errors <= _MAX_AXIS_ERROR):.1%}, "
        f"radius {np.mean(radius_errors <= _MAX_RADIUS_ERROR):.1%}, all three {correct_fraction:.1%}; "
        f"median errors {np.median(axis_errors):.1f} degrees and {np.median(radius_errors):.1f} mm"
    )


def print_scene_scores(gso_directory: Path) -> None:
    """Print the scores of parts and solids in random scenes of held-out scans and new generated shapes."""
    config = Config()
    true_surfaces: dict[str, TrueSurface] = {}
    rows = defaultdict(list)
    for item in collect_scene_objects([], gso_directory, True, _SCENE_COUNT, GENERATED_KINDS * 3):
        surface = item.example.surface
        part_tree, _ = build_part_tree(surface, item.range_image, (), config, None)
        fits = part_tree.fit_chosen_level()
        grouping = part_tree.grouping
        labels = grouping.hierarchy.get_leaf_nodes(part_tree.chosen_level)[grouping.sample_leaves]
        rand_error = compute_rand_error(labels, item.example.labels) if item.has_part_labels else np.nan
        is_simple = item.has_part_labels and np.ptp(item.example.labels) == 0
        titles = ["all", "fused views"] if item.is_fused else ["all"]
        surface_f = np.nan
        if len(item.shapes) == 1:
            shape, pose = item.shapes[0]
            if shape.name not in true_surfaces:
                true_surfaces[shape.name] = sample_true_surface(Mesh(shape.vertices, shape.faces))
            to_shape = np.linalg.inv(pose) @ surface.input_transform
            solids = [transform_solid(scored_fit.fit.solid, to_shape) for scored_fit in fits.values()]
            surface_f = compute_surface_f(solids, true_surfaces[shape.name])
            if item.shapes[0].transform_mesh().vertices[:, 2].min() > _MIN_RAISED_HEIGHT:
                titles.append("lying on other objects")
        for title in titles:
            rows[title].append((rand_error, len(fits) == 1 if is_simple else np.nan, surface_f))
    print("| Objects | Count | Rand error | One-part shapes that stay whole | Surface F |")
    for title, values in rows.items():
        rand_error, whole_fraction, surface_f = np.nanmean(values, axis=0)
        print(f"| {title} | {len(values)} | {rand_error:.3f} | {whole_fraction:.0%} | {surface_f:.3f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans_directory", nargs="?", type=Path, help="holds YCB scans, as NAME.ply")
    parser.add_argument("--views", type=int, default=50, help="of each kind; mugs get four times as many")
    parser.add_argument("--gso", type=Path, help="holds Google Scanned Objects; adds random scenes")
    parser.add_argument(
        "--roles", type=Path, metavar="MESH_DIRECTORY", help="score only handles; it holds gso/ and ycb/"
    )
    parser.add_argument("--folds", type=Path, help="with --roles: the output of `training.roles --folds`")
    arguments = parser.parse_args()
    if arguments.roles:
        print_handle_scores(arguments.roles, arguments.folds, arguments.views)
        return
    rng = np.random.default_rng(2015)
    for kind in _SINGLE_PART_KINDS:
        fraction = np.mean([is_single_part(make_object(kind, rng), rng) for _ in range(arguments.views)])
        print(f"generated {kind}: one part in {fraction:.0%}")
    if arguments.scans_directory:
        for name in _SINGLE_PART_SCANS:
            scan = load_scan(arguments.scans_directory / f"{name}.ply")
            fraction = np.mean([is_single_part(scan, rng) for _ in range(arguments.views)])
            print(f"scanned {name}: one part in {fraction:.0%}")
    mug_views = tqdm(range(4 * arguments.views), "mugs", disable=None)
    _print_mug_results([evaluate_mug(make_object("mug", rng), rng) for _ in mug_views])
    if arguments.gso:
        print_scene_scores(arguments.gso)


if __name__ == "__main__":
    main()

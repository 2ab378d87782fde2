"""Draw the parts and completions in docs/images: python -m benchmarks.gallery SCANS_DIRECTORY."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.completion import simulate_case
from bhg3d_ros import Pipeline, decompose
from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.plotting.point_renderer import OrthographicView, render_points
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.messages.codecs.colours import assign_part_colours, compute_probability_colours, unpack_colours
from bhg3d_ros.scene.result import SceneObject
from bhg3d_ros.sources.household import make_object
from evaluation.completion_cases import match_object
from evaluation.completion_metrics import compute_f_score, score_hidden_surface
from evaluation.recorded_frames import load_frame
from evaluation.shape_datasets import load_scan

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
_PARTS_KINDS = ("teddy", "glass", "mug", "hammer", "pan", "bottle")
_PARTS_SCANS = (
    "power_drill",
    "a_toy_airplane",
    "extra_large_clamp",
    "scissors",
    "phillips_screwdriver",
    "spoon",
)
_COMPLETION_SCANS = (
    "mug",
    "pear",
    "tomato_soup_can",
    "bowl",
    "cracker_box",
    "power_drill",
    "mustard_bottle",
    "a_toy_airplane",
)
_FREE_FRAME_SETS = ("graspnet6dof", "cleargrasp", "pcl", "arc")  # Their licences allow pictures.
_COLUMN_COUNT = 4
_UP = np.array([0.0, 0.0, 1.0])


def _draw_points(
    axes: Axes, view: OrthographicView, points: Array, normals: Array, colours: Array, radius: float
) -> None:
    axes.imshow(render_points(view, points, view.shade_colours(colours, normals), radius))


def draw_parts(axes: Axes, name: str, mesh: Sequence, rng: np.random.Generator) -> None:
    """Draw the parts, their axes and their joints for the whole of `mesh`."""
    points, normals, _ = sample_mesh_uniformly(mesh[0], mesh[1], rng, 20_000)
    decomposition = decompose(points, normals)
    is_flat = np.ptp(points[:, 2]) < 0.5 * np.ptp(points, axis=0).max()
    view = OrthographicView.fit_to_points(points, np.array([0.35, 1.0, -1.6 if is_flat else -0.35]), _UP)
    part_colours = assign_part_colours(part.id for part in decomposition.parts)
    colours = unpack_colours(np.vectorize(part_colours.get)(decomposition.labels))
    _draw_points(axes, view, points, normals, 0.25 + 0.75 * colours, 7 / view.scale)
    axes.set_title(f"{name.replace('_', ' ')}, p = {decomposition.hypothesis.posterior:.2f}")
    for part in decomposition.parts:
        axes.plot(*view(part.axis).T[:2], "k", linewidth=2)
    for joint in decomposition.joints:
        polyline = np.insert(joint.anchors, 1, joint.position, axis=0)
        axes.plot(*view(polyline).T[:2], "k:", linewidth=1)


def draw_completion(axes: Axes, name: str, mesh: Sequence, rng: np.random.Generator) -> None:
    """Draw one view of `mesh` in grey, and its completion coloured by probability, from the side."""
    case = simulate_case(name, mesh, rng)
    truth = case.truths[name]
    scene = Pipeline().process(case.cloud)
    scene_object = match_object(scene, scene.object_labels, truth)
    if scene_object is None or scene.support is None:
        raise ValueError(f"the pipeline found no object on a support in the view of {name}")
    _draw_completed_objects(axes, [scene_object], scene.support.normal)
    precision, recall, _, _ = score_hidden_surface(scene_object.completion.points, truth, case.cloud)
    axes.set_title(f"{name.replace('_', ' ')}, F = {compute_f_score(precision, recall):.2f}")


def draw_real_frame(axes: Axes, name: str, cloud: Array, _: np.random.Generator) -> None:
    """Draw the objects of `cloud` (H, W, 3) and their completions, from the side."""
    scene = Pipeline().process(cloud)
    _draw_completed_objects(
        axes, scene.objects, scene.support.normal if scene.support else np.array([0.0, 0.0, -1.0])
    )
    axes.set_title(name)


def _draw_completed_objects(axes: Axes, objects: Sequence[SceneObject], up: Array) -> None:
    """Draw `objects`, which are in the optical frame: grey where seen, and else coloured by probability."""
    surfaces = [*(item.decomposition for item in objects), *(item.completion for item in objects)]
    points = np.vstack([surface.points for surface in surfaces])
    probabilities = np.concatenate([item.completion.probability for item in objects])
    colours = np.full(points.shape, 0.8)
    colours[len(points) - len(probabilities) :] = unpack_colours(compute_probability_colours(probabilities))
    view = OrthographicView.fit_to_points(points, np.array([1.0, 0.0, -0.6]) - 0.9 * up, up)
    _draw_points(axes, view, points, np.vstack([surface.normals for surface in surfaces]), colours, 0.0018)


def save_figure(path: Path, draw_panel: Callable, panel_inputs: Sequence[tuple[str, Any]]) -> None:
    """Write a grid with one panel, drawn by `draw_panel`, for each name and input of `panel_inputs`."""
    rng = np.random.default_rng(0)
    row_count = math.ceil(len(panel_inputs) / _COLUMN_COUNT)
    figure = Figure(figsize=(12, 2.7 * row_count), layout="constrained")
    panels = figure.subplots(row_count, _COLUMN_COUNT).ravel()
    for axes, (name, content) in zip(panels, panel_inputs, strict=False):
        draw_panel(axes, name, content, rng)
    for axes in panels:
        axes.axis("off")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans_directory", type=Path, help="holds YCB scans, as NAME.ply")
    parser.add_argument("--frames", type=Path, metavar="FRAMES_DIRECTORY", help="also draw real frames")
    arguments = parser.parse_args()
    scans_directory = arguments.scans_directory
    generated_objects = [(kind, make_object(kind, np.random.default_rng(0))) for kind in _PARTS_KINDS]
    parts_scans = [(name, load_scan(scans_directory / f"{name}.ply")) for name in _PARTS_SCANS]
    completion_scans = [(name, load_scan(scans_directory / f"{name}.ply")) for name in _COMPLETION_SCANS]
    save_figure(IMAGE_DIRECTORY / "parts.jpg", draw_parts, [*generated_objects, *parts_scans])
    save_figure(IMAGE_DIRECTORY / "completions.jpg", draw_completion, completion_scans)
    if arguments.frames:
        paths = [
            path for name in _FREE_FRAME_SETS for path in sorted((arguments.frames / name).glob("*.npz"))
        ]
        clouds = [(f"{path.parent.name}: {path.stem[:16]}", load_frame(path)[0]) for path in paths]
        save_figure(IMAGE_DIRECTORY / "real_completions.jpg", draw_real_frame, clouds)


if __name__ == "__main__":
    main()

"""The --picture output: structure, parts, skeleton and completion, above each object's dendrogram."""

from __future__ import annotations

import math
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.export.display_geometry import (
    ColouredCloud,
    create_generated_cloud,
    create_observed_cloud,
    create_part_cloud,
    generate_grasp_lines,
    generate_skeleton_lines,
    generate_structure_lines,
)
from bhg3d_ros.cli.export.results import FrameResult
from bhg3d_ros.cli.plotting.dendrogram import draw_dendrogram
from bhg3d_ros.cli.plotting.panels import (
    FIGURE_DPI,
    FOREGROUND_COLOUR,
    add_probability_colour_bar,
    draw_clouds,
    draw_polylines,
)
from bhg3d_ros.cli.plotting.point_renderer import OrthographicView
from bhg3d_ros.cli.plotting.structure_panel import draw_structure
from bhg3d_ros.core.role_names import DEFAULT_ROLE
from bhg3d_ros.messages.skeleton_markers import format_role_label
from bhg3d_ros.messages.structure_text import format_count

if TYPE_CHECKING:
    from bhg3d_ros.core.parts.decomposition import Decomposition

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
_EMPTY_TITLE = "No objects were found"
_MAX_DENDROGRAMS_PER_ROW = 4
_MAX_TITLE_LENGTH = 130
_MAX_DRAWN_POINTS = 60_000
_PANEL_SIZE = (600, 480)  # pixels
_LABEL_OFFSET = (0, -14)  # pixels from an object's topmost point
_SHADOW_DEPTH_FRACTION = 0.06  # Of the largest extent of the observed points.
_ROLE_TEXT_STYLE = {
    "ha": "center",
    "fontsize": 8,
    "color": FOREGROUND_COLOUR,
    "clip_on": True,
    "bbox": {"facecolor": "white", "edgecolor": "none", "alpha": 0.7, "pad": 1},
}

# In inches.
_FIGURE_WIDTH = 15
_SURFACE_ROW_HEIGHT = 4.2
_GRASP_ROW_HEIGHT = 5.0
_LEVEL_ROW_HEIGHT = 3.2
_DENDROGRAM_ROW_HEIGHT = 3.4

# A disc's radius is a fraction of the median distance to the k-th nearest point, itself included.
_DISC_RADIUS_FRACTION = 0.8
_DISC_NEIGHBOUR_COUNT = 5
_DISC_SAMPLE_COUNT = 500


def validate_picture_suffix(path: Path) -> None:
    """Raise ValueError unless the suffix of `path` is that of a supported image format."""
    if path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise ValueError(f"{path}: --picture must end in one of {', '.join(_PICTURE_SUFFIXES)}")


def save_result_figure(path: Path, result: FrameResult) -> None:
    """Draw `result`, and save it in the format that the suffix of `path` names."""
    figure = _create_figure(result) if result.objects else _create_empty_figure(result)
    # On a full disk the JPEG encoder truncates a file silently, and the PDF backend hides the OSError.
    encoded_image = BytesIO()
    figure.savefig(encoded_image, format=path.suffix[1:].lower(), dpi=FIGURE_DPI)
    path.write_bytes(encoded_image.getvalue())


def _create_empty_figure(result: FrameResult) -> Figure:
    figure = Figure(figsize=(_FIGURE_WIDTH, _SURFACE_ROW_HEIGHT), layout="constrained")
    panel = figure.add_subplot()
    panel.axis("off")
    if result.scene is not None and any(generate_structure_lines(result)):
        draw_structure(panel, result, result.scene, _PANEL_SIZE)
        figure.suptitle(_EMPTY_TITLE, fontsize=14, color=FOREGROUND_COLOUR)
    else:
        figure.text(0.5, 0.5, _EMPTY_TITLE, ha="center", fontsize=14, color=FOREGROUND_COLOUR)
    return figure


def _create_figure(result: FrameResult) -> Figure:
    """Return rows of surfaces, of any grasps, of tree levels if there is one object, and of dendrograms."""
    has_single_object = len(result.objects) == 1
    dendrogram_row_count = math.ceil(len(result.objects) / _MAX_DENDROGRAMS_PER_ROW)
    heights = [_SURFACE_ROW_HEIGHT]
    if result.grasps is not None:
        heights.append(_GRASP_ROW_HEIGHT)
    if has_single_object:
        heights.append(_LEVEL_ROW_HEIGHT)
    heights.append(_DENDROGRAM_ROW_HEIGHT * dendrogram_row_count)
    figure = Figure(figsize=(_FIGURE_WIDTH, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), height_ratios=heights)
    subfigures = [figure.add_subfigure(grid[row]) for row in range(len(heights))]
    front_view, disc_radius = _draw_surfaces(subfigures[0], result)
    if result.grasps is not None:
        _draw_grasps(subfigures[1], result, result.format_grasp_summary(), disc_radius)
    if has_single_object:
        _draw_levels(subfigures[-2], result.objects[0].decomposition, front_view, disc_radius)
    _draw_dendrograms(subfigures[-1], result, dendrogram_row_count)
    return figure


def _draw_surfaces(subfigure: Any, result: FrameResult) -> tuple[OrthographicView, float]:
    """Draw any structure, the parts, skeleton and completion. Return the front view and its disc radius."""
    has_outlines = any(generate_structure_lines(result))
    *structure_panels, parts_panel, skeleton_panel, completion_panel = subfigure.subplots(1, 3 + has_outlines)
    observed = _subsample_cloud(create_observed_cloud(result))
    generated = _subsample_cloud(create_generated_cloud(result))
    grey_cloud = observed.recolour_grey()
    front_view, rear_view = _create_views(result, observed.points, generated.points)
    disc_radius = _estimate_disc_radius(observed.points)

    draw_clouds(parts_panel, "Parts", front_view, observed, disc_radius=disc_radius)
    if result.scene is not None:
        _draw_object_ids(parts_panel, front_view, result)
        for panel in structure_panels:
            draw_structure(panel, result, result.scene, _PANEL_SIZE, observed)

    draw_clouds(skeleton_panel, "Skeleton", front_view, grey_cloud, alpha=0.55, disc_radius=disc_radius)
    draw_polylines(skeleton_panel, front_view, generate_skeleton_lines(result))
    _draw_roles(skeleton_panel, front_view, result)

    generated_radius = disc_radius
    if len(generated.points) >= _DISC_NEIGHBOUR_COUNT:
        generated_radius = _estimate_disc_radius(generated.points)
    if result.viewpoint is None and len(generated.points):
        title = "Completion: the surface that the parts generate"
        draw_clouds(completion_panel, title, front_view, generated, disc_radius=generated_radius)
    else:
        title = "Completion, from behind"
        draw_clouds(completion_panel, title, rear_view, grey_cloud, generated, disc_radius=generated_radius)
    add_probability_colour_bar(completion_panel)
    return front_view, disc_radius


def _draw_grasps(subfigure: Any, result: FrameResult, title: str, disc_radius: float) -> None:
    """Draw the gripper at each object's best grasp, from the front and from behind."""
    observed = _subsample_cloud(create_observed_cloud(result))
    lines = list(generate_grasp_lines(result))
    views = _create_views(
        result, observed.points, np.vstack([observed.points, *(line.points for line in lines)])
    )
    subfigure.suptitle(shorten(title, _MAX_TITLE_LENGTH), fontsize=14, color=FOREGROUND_COLOUR)
    for panel, view in zip(subfigure.subplots(1, 2), views, strict=True):
        draw_clouds(panel, "", view, observed, disc_radius=disc_radius)
        if lines:
            draw_polylines(panel, view, lines)


def _draw_object_ids(panel: Any, view: OrthographicView, result: FrameResult) -> None:
    for item in result.objects:
        pixels = view(item.decomposition.points)[:, :2]
        top_pixel = pixels[pixels[:, 1].argmin()]
        text = str(item.id) if item.detection is None else f"{item.id} (mask {item.detection})"
        panel.text(*(top_pixel + _LABEL_OFFSET), text, ha="center", color=FOREGROUND_COLOUR)


def _draw_roles(panel: Any, view: OrthographicView, result: FrameResult) -> None:
    """Label each part that is not a body, above the middle of its axis."""
    for item in result.objects:
        for part in item.decomposition.parts:
            if part.role != DEFAULT_ROLE:
                pixel = view(part.axis)[len(part.axis) // 2, :2] + _LABEL_OFFSET
                panel.text(*pixel, format_role_label(part), **_ROLE_TEXT_STYLE)


def _draw_levels(
    subfigure: Any, decomposition: Decomposition, view: OrthographicView, disc_radius: float
) -> None:
    """Draw up to four levels of the tree with their axes, from finer than the chosen one to the root."""
    part_counts = _select_part_counts(len(decomposition.parts), len(decomposition.hypotheses))
    panels = subfigure.subplots(1, len(part_counts), squeeze=False).flat
    for panel, part_count in zip(panels, part_counts, strict=True):
        hypothesis = decomposition.hypotheses[-part_count]
        title = f"{format_count(part_count, 'part')}, posterior {hypothesis.posterior:.2g}"
        cloud = _subsample_cloud(create_part_cloud(decomposition, hypothesis))
        draw_clouds(panel, title, view, cloud, alpha=0.7, disc_radius=disc_radius)
        axes = [view(part.axis)[:, :2] for part in hypothesis.parts]
        panel.add_collection(LineCollection(axes, colors=FOREGROUND_COLOUR, linewidths=1.5, capstyle="round"))


def _select_part_counts(chosen_count: int, leaf_count: int) -> list[int]:
    """Return the distinct part counts of the levels to draw, in descending order."""
    intermediate_count = max(chosen_count // 2, 2) if chosen_count > 2 else 3
    requested_counts = (4 * chosen_count + 4, 2 * chosen_count, intermediate_count, 1)
    return sorted({min(count, leaf_count) for count in requested_counts}, reverse=True)


def _draw_dendrograms(subfigure: Any, result: FrameResult, row_count: int) -> None:
    column_count = min(len(result.objects), _MAX_DENDROGRAMS_PER_ROW)
    grid = subfigure.add_gridspec(row_count, 2 * column_count, width_ratios=(6, 1) * column_count)
    for index, item in enumerate(result.objects):
        tree_panel = subfigure.add_subplot(grid[2 * index])
        posterior_panel = subfigure.add_subplot(grid[2 * index + 1], sharey=tree_panel)
        draw_dendrogram(tree_panel, posterior_panel, item.decomposition)
        part_count = len(item.decomposition.parts)
        posterior = item.decomposition.hypothesis.posterior
        title = f"Object {item.id}: {format_count(part_count, 'part')}, posterior {posterior:.2f}"
        tree_panel.set_title(title, fontsize=12, color=FOREGROUND_COLOUR)


def _subsample_cloud(cloud: ColouredCloud) -> ColouredCloud:
    """Return at most `_MAX_DRAWN_POINTS` points of `cloud`, in a reproducible random order."""
    return cloud.select_rows(np.random.default_rng(0).permutation(len(cloud.points))[:_MAX_DRAWN_POINTS])


def _estimate_disc_radius(points: Array) -> float:
    """Return a radius at which discs around the shuffled (N, 3) `points` leave no gaps."""
    distances, _ = KDTree(points).query(points[:_DISC_SAMPLE_COUNT], _DISC_NEIGHBOUR_COUNT)
    return _DISC_RADIUS_FRACTION * float(np.median(distances[:, -1]))


def _create_views(
    result: FrameResult, observed_points: Array, generated_points: Array
) -> tuple[OrthographicView, OrthographicView]:
    """Return the front view, and a view from above the far side. Both contain all (N, 3) points."""
    forward, up = _compute_front_directions(result, observed_points)
    rear_up = up if result.support is None else result.support.normal
    # The small multiple of `up` keeps `side` non-zero for a sensor that looks straight down.
    side = np.cross(rear_up, forward + 1e-3 * np.linalg.norm(forward) * up)
    side /= np.linalg.norm(side)
    rear_forward = 0.3 * side - np.cross(side, rear_up) - 0.7 * rear_up
    all_points = np.vstack([observed_points, generated_points])
    front_view = OrthographicView.fit_to_points(all_points, forward, up, _PANEL_SIZE)
    rear_view = OrthographicView.fit_to_points(all_points, rear_forward, rear_up, _PANEL_SIZE)
    shadow_depth = _SHADOW_DEPTH_FRACTION * float(np.ptp(observed_points, axis=0).max())
    return replace(front_view, shadow_depth=shadow_depth), replace(rear_view, shadow_depth=shadow_depth)


def _compute_front_directions(result: FrameResult, points: Array) -> tuple[Array, Array]:
    """Return the (3,) forward and up of the sensor's view, or of an oblique view of a shape's widest side."""
    if result.viewpoint is None:
        _, eigenvectors = np.linalg.eigh(np.cov(points.T))
        minor_axis, middle_axis, major_axis = eigenvectors.T
        return minor_axis + 0.3 * major_axis - 0.35 * middle_axis, middle_axis
    forward = points.mean(axis=0) - result.viewpoint
    return forward, result.compute_view_up(forward)

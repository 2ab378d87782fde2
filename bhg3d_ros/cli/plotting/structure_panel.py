"""The panel of --picture that shows a scene's supports and containers around its objects."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.export.display_geometry import LIGHT_GREY, ColouredCloud, generate_structure_lines
from bhg3d_ros.cli.export.results import FrameResult
from bhg3d_ros.cli.plotting.panels import draw_clouds, draw_polylines
from bhg3d_ros.cli.plotting.point_renderer import OrthographicView
from bhg3d_ros.messages.codecs.colours import unpack_colours
from bhg3d_ros.messages.containers import CONTAINER_COLOUR, compute_container_edges
from bhg3d_ros.messages.structure_text import format_container_label, format_structure_counts
from bhg3d_ros.messages.supports import SUPPORT_COLOUR

if TYPE_CHECKING:
    from bhg3d_ros.scene.result import Scene

# In metres.
_DISC_RADIUS = 0.006
_CROP_MARGIN = 0.05
_SHADOW_DEPTH = 0.05
_LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1.5}


def draw_structure(
    panel: Any, result: FrameResult, scene: Scene, size: tuple[int, int], *object_clouds: ColouredCloud
) -> None:
    """Draw the sensor's view of `scene` into `panel`, with `size` pixels. The scene must have structure."""
    lines = list(generate_structure_lines(result))
    points = np.vstack([line.points for line in lines] + [cloud.points for cloud in object_clouds])
    forward = points.mean(axis=0) - scene.viewpoint
    view = OrthographicView.fit_to_points(points, forward, result.compute_view_up(forward), size)
    view = replace(view, shadow_depth=_SHADOW_DEPTH)
    # The first corner keeps the cloud from being empty, and its outline covers it.
    obstacles = np.vstack([_crop_to_bounds(scene.obstacles, points), points[:1]])
    # Obstacles have no normals, so only their depth shades them.
    normals, colours, _ = np.broadcast_arrays(view.rotation[2], LIGHT_GREY, obstacles)
    clouds = (ColouredCloud(obstacles, normals, colours), *object_clouds)
    draw_clouds(panel, format_structure_counts(scene), view, *clouds, disc_radius=_DISC_RADIUS)
    draw_polylines(panel, view, lines)
    for index, support in enumerate(scene.supports):
        pixels = view(np.vstack([support.outline, support.point]))[:, :2]
        _draw_label(panel, pixels[pixels[:, 1].argmax()], f"support {index}", SUPPORT_COLOUR, "top")
    for index, container in enumerate(scene.containers):
        pixels = view(compute_container_edges(container).reshape(-1, 3))[:, :2]
        position = np.array([pixels[:, 0].mean(), pixels[:, 1].min()])
        _draw_label(panel, position, format_container_label(scene, index), CONTAINER_COLOUR, "bottom")


def _crop_to_bounds(points: Array, reference_points: Array) -> Array:
    """Return those of (N, 3) `points` that are near the bounding box of (M, 3) `reference_points`."""
    low = reference_points.min(axis=0) - _CROP_MARGIN
    high = reference_points.max(axis=0) + _CROP_MARGIN
    return np.asarray(points[((low <= points) & (points <= high)).all(axis=1)])


def _draw_label(panel: Any, pixel: Array, text: str, colour: int, vertical_alignment: str) -> None:
    panel.text(
        *pixel,
        text,
        ha="center",
        va=vertical_alignment,
        color=unpack_colours(colour),
        size=8,
        bbox=_LABEL_BOX,
    )

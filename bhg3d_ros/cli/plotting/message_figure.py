"""A figure of the messages of one frame, for the demo."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.export.display_geometry import ColouredCloud
from bhg3d_ros.cli.plotting.panels import FIGURE_DPI, add_probability_colour_bar, draw_clouds
from bhg3d_ros.cli.plotting.point_renderer import OrthographicView
from bhg3d_ros.messages.codecs.colours import unpack_colours
from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.codecs.point_cloud import (
    NORMAL_FIELDS,
    XYZ_FIELDS,
    read_points,
    read_records,
    stack_fields,
)
from bhg3d_ros.messages.skeleton_markers import LINE_LIST, LINE_STRIP, SPHERE_LIST

_CROP_MARGIN = 0.05  # metres of the camera's cloud that are shown around the objects
_MIN_SUPPORT_DISTANCE = _CROP_MARGIN / 3  # from the objects, for a point to count as support
_NORMAL_NEIGHBOUR_COUNT = 30
_MARKER_SCALE = 900  # typographic points per metre


def save_message_figure(path: Path, messages: Mapping[str, Message]) -> None:
    """Save four panels to `path`: the input, the parts, the skeleton and the completion.

    `messages` holds `points`, `segments`, `skeleton` and `completion`, in metres in an optical frame.
    """
    observed = _read_coloured_cloud(messages["segments"])
    generated = _read_coloured_cloud(messages["completion"])
    if not len(observed.points):
        raise ValueError("the segments cloud is empty, so there is no object to draw")
    camera_cloud = _crop_around_objects(read_points(messages["points"]).reshape(-1, 3), observed.points)
    front_view, rear_view = _create_views(observed.points, generated.points, camera_cloud.points)
    grey_cloud = observed.recolour_grey()

    figure = Figure(figsize=(11, 9), layout="constrained")
    camera_panel, parts_panel, skeleton_panel, completion_panel = figure.subplots(2, 2).ravel()
    draw_clouds(camera_panel, "What the camera sees", front_view, camera_cloud)
    draw_clouds(parts_panel, "Parts", front_view, observed)
    draw_clouds(skeleton_panel, "Axes, cross-sections and joints", front_view, grey_cloud, alpha=0.55)
    _draw_markers(skeleton_panel, front_view, messages["skeleton"].markers)
    draw_clouds(completion_panel, "From behind: the hidden side, completed", rear_view, grey_cloud, generated)
    add_probability_colour_bar(completion_panel)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=FIGURE_DPI)


def _read_coloured_cloud(cloud: Message) -> ColouredCloud:
    records = read_records(cloud)
    return ColouredCloud(
        stack_fields(records, XYZ_FIELDS),
        stack_fields(records, NORMAL_FIELDS),
        unpack_colours(records["rgb"].view(np.uint32)),
    )


def _crop_around_objects(camera_points: Array, object_points: Array) -> ColouredCloud:
    """Return the (N, 3) `camera_points` near (M, 3) `object_points`, in grey, with estimated normals."""
    finite_points = camera_points[np.isfinite(camera_points).all(axis=1)]
    distances, _ = KDTree(object_points).query(finite_points, distance_upper_bound=_CROP_MARGIN)
    points = finite_points[np.isfinite(distances)]
    _, neighbour_indices = KDTree(points).query(points, min(_NORMAL_NEIGHBOUR_COUNT, len(points)))
    normals = _fit_plane_normals(points[neighbour_indices])
    return ColouredCloud(points, normals, np.zeros_like(points)).recolour_grey()


def _fit_plane_normals(points: Array) -> Array:
    """Return the (..., 3) direction of minimum variance of each set of (..., K, 3) `points`."""
    centred = points - points.mean(axis=-2, keepdims=True)
    _, eigenvectors = np.linalg.eigh(centred.swapaxes(-1, -2) @ centred)
    return eigenvectors[..., 0]


def _create_views(
    observed_points: Array, generated_points: Array, camera_points: Array
) -> tuple[OrthographicView, OrthographicView]:
    """Return the camera's view of the objects, and a view from above their far side."""
    object_points = np.vstack([observed_points, generated_points])
    centre = object_points.mean(axis=0)
    object_distances, _ = KDTree(observed_points).query(camera_points)
    support_points = camera_points[object_distances > _MIN_SUPPORT_DISTANCE]
    up = _fit_plane_normals(support_points) if len(support_points) >= 3 else np.array([0.0, -1.0, -0.01])
    up *= -np.sign(up @ centre)  # Towards the camera's side of the support.
    horizontal_forward = centre - (centre @ up) * up
    horizontal_forward /= np.linalg.norm(horizontal_forward)
    rear_forward = 0.3 * np.cross(up, horizontal_forward) - horizontal_forward - 0.7 * up
    optical_up = np.array([0.0, -1.0, 0.0])
    return (
        OrthographicView.fit_to_points(object_points, centre, optical_up),
        OrthographicView.fit_to_points(object_points, rear_forward, up),
    )


def _draw_markers(panel: Any, view: OrthographicView, markers: list[Message]) -> None:
    for marker in markers:
        points = np.array([(point.x, point.y, point.z) for point in marker.points]).reshape(-1, 3)
        pixels = view(points)[:, :2]
        colour = (marker.color.r, marker.color.g, marker.color.b)
        size = _MARKER_SCALE * marker.scale.x
        if marker.type == SPHERE_LIST:
            panel.plot(*pixels.T, "o", color=colour, markersize=size)
        elif marker.type in (LINE_STRIP, LINE_LIST):
            lines = [pixels] if marker.type == LINE_STRIP else list(pixels.reshape(-1, 2, 2))
            panel.add_collection(LineCollection(lines, colors=[colour], linewidths=size, capstyle="round"))

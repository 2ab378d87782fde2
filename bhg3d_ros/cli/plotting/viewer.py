"""The --show output: an interactive view of a result, in an Open3D window."""

import os
import sys
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from bhg3d_ros.cli.export.display_geometry import (
    ColouredCloud,
    Polyline,
    create_generated_cloud,
    create_observed_cloud,
    generate_skeleton_lines,
    generate_structure_lines,
)
from bhg3d_ros.cli.export.results import FrameResult
from bhg3d_ros.cli.export.text_summary import log_message

_WINDOW_SIZE = (1280, 800)  # pixels
# The keys that show and hide the layers.
_PARTS_KEY = "1"
_SKELETON_KEY = "2"
_COMPLETION_KEY = "3"
_STRUCTURE_KEY = "4"
_LAYER_NAMES = {
    _PARTS_KEY: "parts",
    _SKELETON_KEY: "skeleton",
    _COMPLETION_KEY: "completion",
    _STRUCTURE_KEY: "supports and containers",
}


def validate_display() -> None:
    """Raise ImportError if Open3D is not installed, and OSError if there is no display."""
    if find_spec("open3d") is None:
        raise ImportError("--show uses open3d")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise OSError("--show needs a display, and DISPLAY is not set; --picture needs none")


def show_result(result: FrameResult, title: str) -> None:
    """Show `result` in a window with `title`, and block until the window is closed."""
    if not result.objects and not any(generate_structure_lines(result)):
        log_message("there is nothing to show")
        return
    import open3d  # It is optional, and slow to import.

    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    window = open3d.visualization.VisualizerWithKeyCallback()
    if not window.create_window(f"bhg3d: {title}", *_WINDOW_SIZE):
        raise OSError("--show could not open an OpenGL window on this display; --picture needs none")
    layers = _create_layers(open3d, result)
    # A whole shape's completion would cover its parts.
    hidden_keys = {_COMPLETION_KEY} if result.viewpoint is None else set()
    for key, layer in layers.items():
        if key not in hidden_keys:
            # The view fits the objects if there are any, since a support may be far larger.
            window.add_geometry(layer, reset_bounding_box=key != _STRUCTURE_KEY or not result.objects)
        window.register_key_callback(ord(key), partial(_toggle_layer, key, layer, hidden_keys))
    if result.viewpoint is not None:
        view_control = window.get_view_control()
        forward = next(iter(layers.values())).get_center() - result.viewpoint
        view_control.set_front(-forward)
        view_control.set_up(result.compute_view_up(forward))
    log_message("keys: " + "".join(f"{key} {_LAYER_NAMES[key]}, " for key in layers) + "q quit")
    window.run()
    window.destroy_window()


def _create_layers(open3d: Any, result: FrameResult) -> dict[str, Any]:
    """Return the geometry of each layer that `result` has, by key."""
    layers = {}
    if result.objects:
        layers[_PARTS_KEY] = _create_point_cloud(open3d, create_observed_cloud(result))
        layers[_SKELETON_KEY] = _create_line_set(open3d, list(generate_skeleton_lines(result)))
        layers[_COMPLETION_KEY] = _create_point_cloud(open3d, create_generated_cloud(result))
    structure_lines = list(generate_structure_lines(result))
    if structure_lines:
        layers[_STRUCTURE_KEY] = _create_line_set(open3d, structure_lines)
    return layers


def _toggle_layer(key: str, layer: Any, hidden_keys: set[str], window: Any) -> bool:
    """Show or hide `layer`, and update `hidden_keys`. Return True, which makes Open3D redraw."""
    if key in hidden_keys:
        window.add_geometry(layer, reset_bounding_box=False)
        hidden_keys.remove(key)
    else:
        window.remove_geometry(layer, reset_bounding_box=False)
        hidden_keys.add(key)
    return True


def _create_point_cloud(open3d: Any, cloud: ColouredCloud) -> Any:
    point_cloud = open3d.geometry.PointCloud()
    point_cloud.points = open3d.utility.Vector3dVector(cloud.points.astype(float))
    point_cloud.normals = open3d.utility.Vector3dVector(cloud.normals.astype(float))
    point_cloud.colors = open3d.utility.Vector3dVector(cloud.colours.astype(float))
    return point_cloud


def _create_line_set(open3d: Any, polylines: list[Polyline]) -> Any:
    endpoints = np.vstack([np.repeat(line.points, 2, axis=0)[1:-1] for line in polylines])
    colours = np.vstack([np.tile(line.colour, (len(line.points) - 1, 1)) for line in polylines])
    index_pairs = np.arange(len(endpoints), dtype=np.int32).reshape(-1, 2)
    line_set = open3d.geometry.LineSet(
        open3d.utility.Vector3dVector(endpoints), open3d.utility.Vector2iVector(index_pairs)
    )
    line_set.colors = open3d.utility.Vector3dVector(colours)
    return line_set

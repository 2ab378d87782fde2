"""The text that the command prints: progress, and a summary of the objects and their parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.export.results import FrameResult, ShapeObject
from bhg3d_ros.config import Config
from bhg3d_ros.messages.skeleton_markers import format_role_label
from bhg3d_ros.messages.structure_text import (
    describe_empty_containers,
    format_container_label,
    format_count,
    format_structure_counts,
)

if TYPE_CHECKING:
    from bhg3d_ros.core.parts.part import Part
    from bhg3d_ros.scene.result import Scene, SceneObject

_ROW_FORMAT = "  {:>6} {:>8} {:>9} {:>19}  {:<7} {:<15} {}"
_MAX_LOG_INTERVAL = 100  # frames
_NEAR_RANGE_QUANTILE = 0.05


def log_message(text: str) -> None:
    """Print `text` to stdout, above the progress bar if there is one."""
    tqdm.write(text)


@contextmanager
def report_progress(results: Iterable[FrameResult], frame_count: int) -> Iterator[Iterator[FrameResult]]:
    """Yield an iterator over `results` that logs changes of the objects, and draws a bar on a terminal."""
    with tqdm(results, total=frame_count, unit="frame", leave=False, disable=None) as progress_bar:
        yield _log_object_changes(progress_bar)


def format_summary(result: FrameResult, config: Config) -> str:
    """Return the supports, the containers and each object's parts, or why `config` gives no object."""
    lines = [] if result.frame.stamp is None else [f"at {result.frame.stamp:.3f} s:"]
    if result.scene is not None:
        lines += _format_structure(result.scene)
    if not result.objects:
        return "\n".join([*lines, f"no objects: {_explain_empty_result(result, config)}"])
    _, part_labels = result.compute_labels()
    part_labels = part_labels[part_labels >= 0]
    unit = "" if result.scene is None else " (m)"
    heading = _ROW_FORMAT.format(
        "part", "points", f"axis{unit}", f"section{unit}", "form", "role", "neighbours"
    )
    for item in result.objects:
        parts = item.decomposition.parts
        lines.append(_format_object_title(item, result))
        lines.append(heading)
        lines += [_format_part_row(part, int((part_labels == part.id).sum())) for part in parts]
    if result.grasps is not None:
        lines.append(result.format_grasp_summary())
        if result.grasps:
            lines += [f"  no grasp: {rejection}" for rejection in result.grasps.rejections]
    return "\n".join(lines)


def _format_structure(scene: Scene) -> Iterator[str]:
    """Yield a line for each support and each container."""
    for index, support in enumerate(scene.supports):
        normal = _format_vector(support.normal)
        yield f"support {index}: at {_format_vector(support.point)} m, normal {normal}"
    for index, container in enumerate(scene.containers):
        size = " x ".join(f"{length:.3f}" for length in container.size)
        yield f"{format_container_label(scene, index)}: {size} m at {_format_vector(container.pose[:3, 3])} m"


def _format_vector(vector: Array) -> str:
    return "({:.3f}, {:.3f}, {:.3f})".format(*(vector.round(3) + 0.0))


def _format_object_title(item: ShapeObject | SceneObject, result: FrameResult) -> str:
    support_index, container_index = result.get_structure_indices(item)
    values = {"on support": support_index, "in container": container_index, "detection": item.detection}
    details = "".join(f", {name} {value}" for name, value in values.items() if value is not None)
    part_count = format_count(len(item.decomposition.parts), "part")
    return f"object {item.id}: {part_count}, posterior {item.decomposition.hypothesis.posterior:.2f}{details}"


def _log_object_changes(results: Iterable[FrameResult]) -> Iterator[FrameResult]:
    """Yield `results`. Log their part counts and empty containers on a change, and periodically."""
    previous_text = None
    frame_number = 0
    for frame_number, result in enumerate(results, start=1):
        part_counts = sorted((item.id, len(item.decomposition.hypothesis.nodes)) for item in result.objects)
        description = ", ".join(
            f"object {object_id} has {format_count(count, 'part')}" for object_id, count in part_counts
        )
        empty_containers = [] if result.scene is None else describe_empty_containers(result.scene)
        text = "; ".join([description or "no objects", *empty_containers])
        if text != previous_text or frame_number % _MAX_LOG_INTERVAL == 0:
            log_message(f"frame {frame_number}: {text}")
        previous_text = text
        yield result
    log_message(f"{format_count(frame_number, 'frame')} done")


def _format_part_row(part: Part, point_count: int) -> str:
    axis_length = np.linalg.norm(np.diff(part.axis, axis=0), axis=1).sum()
    widest_section = " x ".join(f"{width:.3g}" for width in 2 * part.radii.max(axis=0))
    form = "hollow" if part.hollow else "solid"
    neighbours = " ".join(map(str, sorted(part.neighbours))) or "-"
    role = format_role_label(part)
    return _ROW_FORMAT.format(
        part.id, point_count, f"{axis_length:.3g}", widest_section, form, role, neighbours
    )


def _explain_empty_result(result: FrameResult, config: Config) -> str:
    """Return the most likely reason why the scene of `result` has no object."""
    ranges = np.linalg.norm(result.compute_points().astype(float) - result.viewpoint, axis=1)
    ranges = ranges[np.isfinite(ranges)]
    if not len(ranges):
        return "the cloud holds no measured point"
    near_range = np.quantile(ranges, _NEAR_RANGE_QUANTILE)
    max_range = config.crop.max_range
    if near_range > max_range:
        return f"nearly all points are over {near_range:.1f} m away, and crop.max_range is {max_range} m"
    warnings = result.get_warnings()
    if warnings:
        return "; ".join(warnings)
    region = f"between crop.min_range, {config.crop.min_range} m, and crop.max_range, {max_range} m"
    if config.crop.use_box:
        region += ", and between crop.box_min and crop.box_max"
    if result.poses is not None and result.poses.masks:
        region += ", and outside masks"
    if result.scene is None or not result.scene.has_structure:
        return f"no supporting plane was found {region}"
    if result.containers or len(result.supports) > 1:
        return f"only {format_structure_counts(result.scene)} can be seen {region}"
    return f"nothing stands on the supporting plane {region}"

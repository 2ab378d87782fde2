"""The --json output: parts, axes, trees and posteriors. docs/command.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bhg3d_ros.cli.export.results import FrameResult, ShapeObject
from bhg3d_ros.cli.export.run_report import RunReport
from bhg3d_ros.config import Config

if TYPE_CHECKING:
    from bhg3d_ros.core.parts.part import Part
    from bhg3d_ros.grasping.gripper import Gripper
    from bhg3d_ros.grasping.results import GraspList
    from bhg3d_ros.scene.result import Scene, SceneObject

FORMAT_VERSION = 1
_PART_ATTRIBUTES = ("id", "neighbours", "hollow", "wall", "exponent", "sigma", "axis", "radii", "frames")


@contextmanager
def open_json_writer(
    path: Path, input_name: str, kind: str, config: Config, gripper: Gripper | None, report: RunReport
) -> Iterator[Callable[[FrameResult], object]]:
    """Create a JSON document at `path`, and yield a function that appends a result to its `frames`.

    Each result is written at once on its own line, so memory does not grow with the number of frames.
    `input_name`, `kind`, `config` and any `gripper` precede the frames, and the totals of `report` follow.
    """
    settings = {parameter.name: parameter.value for parameter in config.iterate_parameters()}
    header = {"format_version": FORMAT_VERSION, "input": input_name, "kind": kind, "config": settings}
    if gripper is not None:
        header["gripper"] = asdict(gripper)
    separators = chain(["\n"], repeat(",\n"))
    with path.open("w", encoding="utf-8") as file:

        def write_result(result: FrameResult) -> None:
            file.write(next(separators) + _encode_json(_serialize_result(result)))

        file.write(_encode_json(header).removesuffix("}") + ',"frames":[')
        yield write_result
        footer = {"skipped_frames": report.skipped_frame_count, "warnings": report.warnings}
        file.write("\n]," + _encode_json(footer).removeprefix("{") + "\n")


def _encode_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False, default=lambda array: array.tolist())


def _get_attributes(instance: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in names}


def _serialize_result(result: FrameResult) -> dict[str, Any]:
    return {
        "stamp": result.frame.stamp,
        "frame_id": result.frame_id,
        "viewpoint": result.viewpoint,
        "warnings": result.get_warnings(),
        "support": None if result.support is None else _get_attributes(result.support, "point", "normal"),
        "supports": [_get_attributes(support, "point", "normal", "outline") for support in result.supports],
        "containers": [] if result.scene is None else _serialize_containers(result.scene),
        "objects": [_serialize_object(item, result) for item in result.objects],
        **({} if result.grasps is None else _serialize_grasps(result.grasps)),
    }


def _serialize_grasps(grasps: GraspList) -> dict[str, Any]:
    return {
        "grasps": [_get_attributes(grasp, "pose", "width", "score", "object", "part") for grasp in grasps],
        "rejections": [_get_attributes(item, "object", "part", "reason") for item in grasps.rejections],
    }


def _serialize_containers(scene: Scene) -> list[dict[str, Any]]:
    return [
        {**_get_attributes(container, "pose", "size", "object_ids"), "object_count": object_count}
        for container, object_count in zip(scene.containers, scene.container_object_counts, strict=True)
    ]


def _serialize_object(item: ShapeObject | SceneObject, result: FrameResult) -> dict[str, Any]:
    decomposition = item.decomposition
    support_index, container_index = result.get_structure_indices(item)
    return {
        "id": item.id,
        "support": support_index,
        "container": container_index,
        "detection": item.detection,
        "level": decomposition.hypothesis.level,
        "posterior": decomposition.hypothesis.posterior,
        "parts": [_serialize_part(part) for part in decomposition.parts],
        "joints": [_get_attributes(joint, "parts", "position", "anchors") for joint in decomposition.joints],
        "tree": [_get_attributes(node, "id", "children", "merge_probability") for node in decomposition.tree],
        "hypotheses": [
            {"posterior": hypothesis.posterior, "parts": decomposition.node_ids[hypothesis.nodes]}
            for hypothesis in decomposition.hypotheses
        ],
    }


def _serialize_part(part: Part) -> dict[str, Any]:
    spline = part.spline
    return {
        **_get_attributes(part, *_PART_ATTRIBUTES, "role", "role_probability"),
        "spline": {"degree": spline.k, "knots": spline.t, "control": spline.c},
    }

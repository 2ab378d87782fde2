"""`bhg3d run`: read the input, process each frame, print a summary and save the outputs."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.export.json_writer import open_json_writer
from bhg3d_ros.cli.export.output_paths import (
    ItemWriter,
    name_write_errors,
    open_writer,
    stage_outputs,
    validate_output_paths,
)
from bhg3d_ros.cli.export.ply_writer import save_ply
from bhg3d_ros.cli.export.results import FrameResult
from bhg3d_ros.cli.export.run_report import RunReport
from bhg3d_ros.cli.export.text_summary import format_summary, log_message, report_progress
from bhg3d_ros.cli.frame_names import is_world_enabled, load_frame_names
from bhg3d_ros.cli.grasp_options import load_gripper
from bhg3d_ros.cli.inputs import FrameSource, FramesWithPoses, open_input
from bhg3d_ros.cli.plotting.viewer import show_result, validate_display
from bhg3d_ros.cli.processing import FrameProcessor, create_frame_processor
from bhg3d_ros.config import Config
from bhg3d_ros.core.numerics.jit import report_compile_progress

_OUTPUT_OPTIONS = ("json", "ply", "picture", "bag")
_ResultSaver = Callable[[Path, FrameResult], None]


def run_command(arguments: Namespace) -> None:
    """Execute `bhg3d run` with the parsed `arguments`. Paths and options are validated before any work."""
    input_paths = [path for path in (arguments.input, arguments.config, arguments.instance_mask) if path]
    for path in input_paths:
        path.stat()  # Raises an OSError that names a missing input.
    output_paths = {name: getattr(arguments, name) for name in _OUTPUT_OPTIONS if getattr(arguments, name)}
    validate_output_paths(output_paths, input_paths, arguments.force)
    config = Config.load(arguments.config) if arguments.config else Config()
    savers = _load_single_frame_savers(output_paths)
    if arguments.show:
        validate_display()
    with (
        report_compile_progress(log_message),
        stage_outputs(output_paths, input_paths, arguments.force) as staged_paths,
    ):
        result = _process_input(arguments, config, staged_paths)
        log_message(format_summary(result, config))
        for name, save_result in savers.items():
            with name_write_errors(output_paths[name]):
                save_result(staged_paths[name], result)
    for path in output_paths.values():
        log_message(f"saved {path}")
    if arguments.show:
        show_result(result, str(arguments.input))


def _load_single_frame_savers(output_paths: Mapping[str, Path]) -> dict[str, _ResultSaver]:
    """Return the function that saves each requested output of a single frame, by option name."""
    savers: dict[str, _ResultSaver] = {}
    if "ply" in output_paths:
        savers["ply"] = save_ply
    if "picture" in output_paths:
        # matplotlib is slow to import.
        from bhg3d_ros.cli.plotting.result_figure import save_result_figure, validate_picture_suffix

        validate_picture_suffix(output_paths["picture"])
        savers["picture"] = save_result_figure
    return savers


def _process_input(arguments: Namespace, config: Config, staged_paths: Mapping[str, Path]) -> FrameResult:
    """Stream every frame's result to --json and --bag. Return the last with an object, or else the last."""
    input_name = str(arguments.input)
    report = RunReport()
    gripper = load_gripper(arguments)
    frame_names = load_frame_names(arguments, config)
    world_frame = frame_names.target_frame if is_world_enabled(arguments, config) else ""
    source = open_input(arguments, frame_names, report)
    kind = arguments.kind or ("scene" if source.is_camera_view else "shape")
    if "bag" in staged_paths and kind == "shape":
        raise ValueError(f"{input_name}: --bag needs a scene, and this is taken as a shape; see --as")
    if gripper is not None and kind == "shape":
        raise ValueError(f"{input_name}: --grasps needs a scene, and this is taken as a shape; see --as")
    instance_mask = _read_instance_mask(arguments, source, kind)
    log_message(f"{input_name}: {source.description}, taken as a {kind}")
    selected_result = None
    with ExitStack() as stack:
        writers: dict[str, ItemWriter] = {}
        if "json" in staged_paths:
            json_writer = open_json_writer(staged_paths["json"], input_name, kind, config, gripper, report)
            writers["json"] = stack.enter_context(open_writer(arguments.json, json_writer))
        if "bag" in staged_paths:
            from bhg3d_ros.cli.export.bag_writer import open_bag_writer  # rosbags is slow to import.

            bag_writer = open_bag_writer(staged_paths["bag"])
            writers["bag"] = stack.enter_context(open_writer(arguments.bag, bag_writer))
        frames = (
            (frame._replace(instance_mask=instance_mask), poses)
            for frame, poses in source.read_frames(writers.get("bag"))
        )
        process_frame = create_frame_processor(
            kind, config, source.is_camera_view, world_frame, gripper, arguments.role
        )
        results = _process_frames(frames, process_frame, report)
        if source.frame_count is not None:
            results = stack.enter_context(report_progress(results, source.frame_count))
        for result in results:
            for write_result in writers.values():
                write_result(result)
            if result.objects or selected_result is None or not selected_result.objects:
                selected_result = result
        if selected_result is None:
            raise ValueError(f"{input_name}: {report.get_main_cause() or 'the input contains no frames'}")
        report.add_skip_warnings(source.frame_count or 1)
    return selected_result


def _read_instance_mask(arguments: Namespace, source: FrameSource, kind: str) -> Array | None:
    """Return the values of any --instance-mask. Raises ValueError unless `source` is one scene."""
    if arguments.instance_mask is None:
        return None
    if kind == "shape":
        raise ValueError(
            f"{arguments.input}: --instance-mask needs a scene, and this is taken as a shape; see --as"
        )
    if (source.frame_count or 1) > 1:
        raise ValueError(
            f"{arguments.input}: --instance-mask is for one frame, and this has {source.frame_count}"
        )
    from bhg3d_ros.sources.instance_masks import read_mask_file  # Pillow is slow to import.

    return read_mask_file(arguments.instance_mask)


def _process_frames(
    frames: FramesWithPoses, process_frame: FrameProcessor, report: RunReport
) -> Iterator[FrameResult]:
    """Yield the result of each frame that is not rejected, and add the others to `report`."""
    for frame, poses in frames:
        try:
            result = process_frame(frame, poses)
        except ValueError as error:
            report.skip_frame(error)
            continue
        for warning in result.get_warnings():
            report.add_warning(warning)
        yield result

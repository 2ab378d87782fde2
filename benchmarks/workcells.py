"""Score objects in heaps, totes, shelves and steps: python -m benchmarks.workcells [DATA_DIRECTORY]."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from bhg3d_ros import Pipeline
from evaluation.segmentation_metrics import OBJECTS_ONLY_CONFIG, compute_overlap_f
from evaluation.workcells.contact_sheets import draw_tile, write_contact_sheets
from evaluation.workcells.furniture import WORKCELL_KINDS
from evaluation.workcells.generation import generate_frame, load_benchmark_bodies
from evaluation.workcells.metrics import Matches, count_false_objects, match_containers, match_supports
from evaluation.workcells.real_frames import MarkCounts, load_real_frame, score_real_frame
from evaluation.workcells.scans import RigidBody

_FRAMES_PER_EMPTY_FRAME = 3
_MAX_SEQUENCE_LENGTH = 8  # Of a longer sequence, the pictures show the first, middle and last frames.


def score_workcells(
    kind: str, bodies: Sequence[RigidBody], frame_count: int, picture_directory: Path | None
) -> tuple[float, float]:
    """Print the scores in workcells of `kind`. Frames with an even index come with `sensor_pose` and `up`.

    Return the false objects per frame, and the share of empty workcells that are reported empty.
    """
    scores = defaultdict(list)
    tiles = []
    for index in range(frame_count):
        frame = generate_frame(kind, bodies, index)
        scene = frame.process_points(Pipeline(OBJECTS_ONLY_CONFIG), is_pose_given=index % 2 == 0)
        scores["overlap"].append(compute_overlap_f(scene.object_labels, frame.labels))
        scores["false"].append(count_false_objects(scene.object_labels, frame.labels))
        scores["time"].append(scene.timings["support"] + scene.timings["objects"])
        scores["supports"].append(match_supports(scene, frame))
        scores["containers"].append(match_containers(scene, frame))
        if picture_directory:
            title = f"{kind} {index}: overlap F {scores['overlap'][-1]:.2f}"
            tiles.append(draw_tile(title, frame.points, scene.object_labels))
    for index in range(max(frame_count // _FRAMES_PER_EMPTY_FRAME, 1)):
        frame = generate_frame(kind, (), index)
        scene = frame.process_points(Pipeline(OBJECTS_ONLY_CONFIG), is_pose_given=index % 2 == 0)
        scores["empty"].append(not scene.objects)
        if picture_directory:
            tiles.append(draw_tile(f"empty {kind} {index}", frame.points, scene.object_labels))
    overlaps = np.array(scores["overlap"])
    print(
        f"{kind}: overlap F {overlaps.mean():.3f} (with pose {overlaps[::2].mean():.3f}, "
        f"without {overlaps[1::2].mean():.3f}); {np.mean(scores['false']):.2f} false objects a frame; "
        f"{sum(scores['empty'])} of {len(scores['empty'])} empty workcells empty; "
        f"stage {1000 * np.median(scores['time']):.1f} ms"
    )
    print(f"  supports: {format_matches(scores['supports'])}")
    print(f"  containers: {format_matches(scores['containers'])}", flush=True)
    if picture_directory:
        write_contact_sheets(picture_directory, kind, tiles)
    return float(np.mean(scores["false"])), float(np.mean(scores["empty"]))


def format_matches(frame_matches: Sequence[Matches]) -> str:
    """Return the counts and the median errors of all `frame_matches`."""
    expected_counts, unmatched_counts, frame_errors = zip(*frame_matches, strict=True)
    errors = np.concatenate(frame_errors)
    text = f"{len(errors)} of {sum(expected_counts)} found, {sum(unmatched_counts)} false"
    if len(errors):
        position_error, size_error = 1000 * np.median(errors, axis=0)
        text += f"; median error of position {position_error:.1f} mm, of size {size_error:.1f} mm"
    return text


def score_real_frames(paths: Sequence[Path], picture_directory: Path | None) -> None:
    """Print the scores of the frames at `paths`, by source. A workcell frame has structure marks."""
    workcell_counts = defaultdict(list)
    tabletop_counts = defaultdict(list)
    picture_paths = select_distinct_frames(paths) if picture_directory else []
    tiles = []
    for path in paths:
        frame = load_real_frame(path)
        is_scored = len(frame.structure_marks) > 0 or frame.labels is not None
        if not (is_scored or path in picture_paths):
            continue
        title = f"{path.parent.name}/{path.stem}"
        try:
            labels = frame.predict_labels(Pipeline(OBJECTS_ONLY_CONFIG))
        except ValueError as error:
            print(f"{title} is rejected, and scored as empty: {error}")
            labels = np.full(frame.points.shape[:-1], -1)
        if is_scored:
            counts = score_real_frame(frame, labels)
            (workcell_counts if counts.structure_mark_count else tabletop_counts)[path.parent.name].append(
                counts
            )
            title += f": {format_counts([counts])}"
        if path in picture_paths:
            tiles.append(draw_tile(title, frame.points, labels, frame.object_marks, frame.structure_marks))
    for source, source_counts in workcell_counts.items():
        print(f"{source}: {format_counts(source_counts)}")
    if workcell_counts:
        all_counts = [counts for source_counts in workcell_counts.values() for counts in source_counts]
        print(f"all {len(all_counts)} real workcell frames: {format_counts(all_counts)}")
    for source, source_counts in tabletop_counts.items():
        print(f"{source}, labelled tabletops outside that total: {format_counts(source_counts)}")
    if picture_directory:
        write_contact_sheets(picture_directory, "real", tiles)


def format_counts(frame_counts: Sequence[MarkCounts]) -> str:
    """Return the sums of `frame_counts`, with their shares."""
    found_count, object_count, covered_count, mark_count = np.sum(frame_counts, axis=0)
    text = f"{found_count} of {object_count} objects found ({found_count / max(object_count, 1):.0%})"
    if mark_count:
        text += (
            f"; {covered_count} of {mark_count} structure marks in objects ({covered_count / mark_count:.0%})"
        )
    return text


def select_distinct_frames(paths: Sequence[Path]) -> list[Path]:
    """Return the sorted `paths` without most frames of each long sequence, named NUMBER or PREFIX_NUMBER."""

    def get_sequence_name(path: Path) -> Path:
        prefix, _, number = path.stem.rpartition("_")
        return path.parent / prefix if number.isdigit() else path

    selected_paths = []
    for _, group in groupby(paths, get_sequence_name):
        sequence = list(group)
        if len(sequence) > _MAX_SEQUENCE_LENGTH:
            sequence = [sequence[0], sequence[len(sequence) // 2], sequence[-1]]
        selected_paths += sequence
    return selected_paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="holds meshes/gso and frames; without it, objects are generated"
    )
    parser.add_argument("--frames", type=int, default=30, help="views of each kind (default: %(default)s)")
    parser.add_argument(
        "--only", choices=(*WORKCELL_KINDS, "real"), help="score one kind, or the real frames"
    )
    parser.add_argument("--pictures", type=Path, metavar="DIRECTORY", help="write contact sheets there")
    arguments = parser.parse_args()
    if arguments.frames < 2:
        parser.error(f"--frames must be at least 2; got {arguments.frames}")
    real_paths = sorted(arguments.data.glob("frames/*/*.npz")) if arguments.data else []
    if arguments.only == "real" and not real_paths:
        parser.error("--only real requires a data directory with frames/SOURCE/NAME.npz")
    if arguments.only != "real":
        try:
            bodies = load_benchmark_bodies(arguments.data)
        except FileNotFoundError as error:
            parser.error(str(error))
        kinds = [arguments.only] if arguments.only else WORKCELL_KINDS
        scores = [score_workcells(kind, bodies, arguments.frames, arguments.pictures) for kind in kinds]
        false_count, empty_share = np.mean(scores, axis=0)
        print(f"mean: {false_count:.2f} false objects a frame; {empty_share:.0%} of empty workcells empty")
    if arguments.only in (None, "real"):
        score_real_frames(real_paths, arguments.pictures)


if __name__ == "__main__":
    main()

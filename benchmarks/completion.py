"""Score the hidden surface in simulated views and real frames: python -m benchmarks.completion DATA."""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import open3d
from tqdm import tqdm

from bhg3d_ros import Pipeline
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.sources.camera import INTRINSICS, orbit, render
from bhg3d_ros.sources.household import OBJECT_KINDS
from evaluation.completion_baselines import complete_by_convex_hull, complete_by_mirroring
from evaluation.completion_cases import (
    MIN_PIXEL_COUNT,
    CompletionCase,
    CompletionScores,
    create_ground_truth,
    match_object,
)
from evaluation.completion_metrics import GroundTruth
from evaluation.recorded_frames import load_frame, process_and_label
from evaluation.shape_datasets import load_scans, sample_camera_pose
from evaluation.wall_cases import fit_wall_case, generate_wall_cases, score_wall_case
from evaluation.workcells.frames import WorkcellFrame
from evaluation.workcells.generation import generate_frame, load_benchmark_bodies
from evaluation.workcells.scans import RigidBody

Baseline = Callable[[Array, Array, Array, Plane], Array]

BASELINES: dict[str, Baseline] = {"carved hull": complete_by_convex_hull, "mirroring": complete_by_mirroring}


def simulate_case(
    name: str, mesh: Sequence, rng: np.random.Generator, camera_pose: Array | None = None
) -> CompletionCase:
    """Render `mesh`, which rests on z = 0 and is in metres, from `camera_pose` (4, 4) or a random one."""
    camera_pose = sample_camera_pose(mesh[0], rng) if camera_pose is None else camera_pose
    rendering = render([mesh], camera_pose, rng)
    truth = create_ground_truth(mesh, rendering.objects == 0, camera_pose)
    return CompletionCase(rendering.points, INTRINSICS, {name: truth})


def generate_simulated_cases(
    data_directory: Path, view_count: int, seed: int = 2015
) -> Iterator[CompletionCase]:
    """Yield `view_count` views of each scan in meshes/ycb."""
    rng = np.random.default_rng(seed)
    for name, scan in load_scans(data_directory / "meshes" / "ycb").items():
        for _ in range(view_count):
            yield simulate_case(name, scan, rng)


def generate_unseen_cases(bodies: Sequence[RigidBody], view_count: int) -> Iterator[CompletionCase]:
    """Yield `view_count` views of each of `bodies`, which stands alone as it was scanned."""
    rng = np.random.default_rng(2015)
    for index, (vertices, faces) in enumerate(body.mesh for body in bodies):
        vertices = vertices - (*vertices[:, :2].mean(axis=0), vertices[:, 2].min())
        for _ in range(view_count):
            pose = orbit(
                *rng.uniform((0.45, 29, 0), (0.75, 86, 360)), target=(0, 0, vertices[:, 2].max() / 2)
            )
            yield simulate_case(str(index), (vertices, faces), rng, pose)


def create_workcell_case(frame: WorkcellFrame) -> CompletionCase:
    """Return the case of each object that shows at least MIN_PIXEL_COUNT pixels in `frame`."""
    floor_zs = np.array([region.centre[2] for region in frame.furniture.regions])
    truths = {}
    for index, mesh in enumerate(frame.objects):
        pixel_mask = frame.labels == index + 1
        if pixel_mask.sum() >= MIN_PIXEL_COUNT:
            floor_z = floor_zs[floor_zs < mesh.vertices[:, 2].mean()].max()
            truths[str(index)] = create_ground_truth(mesh, pixel_mask, frame.sensor_pose, floor_z)
    return CompletionCase(frame.points, INTRINSICS, truths)


def load_real_cases(data_directory: Path, stride: int) -> Iterator[CompletionCase]:
    """Yield one in `stride` of the frames in frames/ycbv, with their objects' posed meshes."""
    for path in sorted((data_directory / "frames" / "ycbv").glob("*.npz"))[::stride]:
        cloud, arrays = load_frame(path)
        truths = {}
        objects = zip(arrays["obj_ids"], arrays["obj_poses"], arrays["obj_meshes"], strict=True)
        for label, pose, mesh_path in objects:
            posed_mesh = open3d.io.read_triangle_mesh(str(data_directory / mesh_path)).transform(pose)
            mesh = (np.asarray(posed_mesh.vertices), np.asarray(posed_mesh.triangles))
            pixel_mask = (arrays["label"] == label) & (arrays["depth"] > 0)
            truths[Path(mesh_path).stem] = GroundTruth(mesh, pixel_mask, None)
        yield CompletionCase(cloud, arrays["K"], truths)


def score_cases(
    cases: Iterable[CompletionCase],
    baselines: Mapping[str, Baseline] = BASELINES,
    orderings: Sequence[bool] = (True, False),
) -> dict[str, CompletionScores]:
    """Return the scores by method. Each of `orderings` is a run on ordered (True) or unordered clouds.

    The `baselines` start from the objects and the support that the pipeline finds in the ordered cloud.
    """
    scores: dict[str, CompletionScores] = defaultdict(CompletionScores)
    for case in cases:
        for ordered in orderings:
            _score_case(case, ordered, baselines if ordered else {}, scores)
    return scores


def _score_case(
    case: CompletionCase,
    ordered: bool,
    baselines: Mapping[str, Baseline],
    scores: dict[str, CompletionScores],
) -> None:
    scene, object_labels, _ = process_and_label(Pipeline(), case.cloud, ordered)
    own_method = "ours" if ordered else "ours, unordered"
    for name, truth in case.truths.items():
        scene_object = match_object(scene, object_labels, truth)
        support = scene.support if truth.support is None else truth.support
        if scene_object is None or support is None:
            for method in (own_method, *baselines):
                scores[method].add_missed_object(name)
            continue
        completion = scene_object.completion
        scores[own_method].add_completion(
            case, name, scene_object, completion.points, completion.probability, support
        )
        for method, baseline in baselines.items():
            points = baseline(
                scene_object.decomposition.points,
                case.cloud,
                case.intrinsics,
                scene_object.support or support,
            )
            scores[method].add_completion(case, name, scene_object, points, None, support)


def print_scores(title: str, scores: dict[str, CompletionScores]) -> None:
    """Print a Markdown row for each method."""
    print(f"\n| {title} | F | Precision | Recall | Whole F | Impossible | Calibration error | Brier skill |")
    print("|---" * 8 + "|")
    for method, method_scores in scores.items():
        print(f"| {method} | {method_scores.format_cells()} |")


def print_wall_scores(view_count: int) -> None:
    """Print the scores of `view_count` objects of each kind against a tote's wall, and in its corner."""
    print("| Position | Walls given | F | Points behind a wall | In the worst view |")
    print("|---" * 5 + "|")
    for position, is_in_corner in (("Against a wall", False), ("In a corner", True)):
        cases = generate_wall_cases(OBJECT_KINDS, view_count, is_in_corner)
        for has_walls in (False, True):
            scores = [
                score_wall_case(case, fit_wall_case(case, case.walls if has_walls else ())) for case in cases
            ]
            f_scores, fractions = np.transpose(scores)
            cells = f"{f_scores.mean():.3f} | {fractions.mean():.2%} | {fractions.max():.1%}"
            print(f"| {position} | {'Yes' if has_walls else 'No'} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds meshes/gso, meshes/ycb, meshes/ycbv and frames/ycbv")
    parser.add_argument("--views", type=int, default=5, help="of each scan")
    parser.add_argument("--frames", type=int, default=20, help="of each kind of workcell")
    parser.add_argument("--walls", action="store_true", help="score objects at a tote's walls instead")
    arguments = parser.parse_args()
    if arguments.walls:
        print_wall_scores(view_count=6)
        return
    bodies = load_benchmark_bodies(arguments.data)
    case_sets = {
        "YCB scans": generate_simulated_cases(arguments.data, arguments.views),
        "Unseen scans": generate_unseen_cases(bodies, arguments.views),
        **{
            kind: map(
                create_workcell_case, map(partial(generate_frame, kind, bodies), range(arguments.frames))
            )
            for kind in ("heap", "tote", "shelf")
        },
        "YCB-Video": load_real_cases(arguments.data, stride=2),
    }
    for title, cases in case_sets.items():
        print_scores(title, score_cases(tqdm(cases, disable=None), orderings=(True,)))


if __name__ == "__main__":
    main()

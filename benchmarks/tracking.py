"""Measure how stable ids are, on real frames and through an orbit: python -m benchmarks.tracking DATA."""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from bhg3d_ros import Config, Pipeline
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.swept_solid import Solid, transform_solid
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.sources.camera import INTRINSICS, MeshRenderer, Rendering, orbit
from bhg3d_ros.sources.household import OBJECT_KINDS, make_object
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.completion_cases import CompletionCase, CompletionScores, create_ground_truth, match_object
from evaluation.completion_metrics import compute_support_plane
from evaluation.fit_metrics import compute_surface_f, sample_true_surface
from evaluation.recorded_frames import load_frame, process_and_label
from evaluation.shape_datasets import compute_rand_distance, load_scan

UNTRACKED_CONFIG = Config().updated({"tracking.enabled": False})
_AZIMUTH_STEP = 1.5  # degrees per frame
_QUARTER_ORBIT_FRAME_COUNT = 60
_FRAME_RATE = 30  # Hz
_SCORING_INTERVAL = 7  # frames
_GENERATED_OBJECT_COUNT = 3  # in each orbit
_SCAN_COUNT = 2  # in each orbit


def measure_id_retention(labellings: Iterable[Sequence[Array]]) -> float:
    """Return the fraction of the pixels labelled in consecutive frames that keep their object and part ids.

    `labellings` has each frame's object labels (H, W) and part labels (H, W).
    """
    retained_count = 0
    labelled_count = 0
    for (objects, parts), (next_objects, next_parts) in pairwise(labellings):
        is_labelled = (objects > 0) & (next_objects > 0)
        retained_count += (is_labelled & (objects == next_objects) & (parts == next_parts)).sum()
        labelled_count += is_labelled.sum()
    return retained_count / labelled_count


def arrange_in_ring(meshes: Sequence[Sequence], rng: np.random.Generator) -> list[Mesh]:
    """Return `meshes`, which rest on z = 0, at random yaws and spaced out in a ring around the origin."""
    footprint_radii = np.array([np.linalg.norm(mesh[0][:, :2], axis=1).max() + 0.015 for mesh in meshes])
    angles = 2 * np.pi * (np.cumsum(footprint_radii) - footprint_radii / 2) / footprint_radii.sum()
    ring_radius = 0.36 * footprint_radii.sum() * (len(meshes) > 1)
    arranged = []
    for mesh, angle in zip(meshes, angles, strict=True):
        position = (ring_radius * np.cos(angle), ring_radius * np.sin(angle), 0)
        arranged.append(Mesh(mesh[0], mesh[1]).transform_mesh(position, (0, 0, rng.uniform(0, 7))))
    return arranged


def render_orbit(
    meshes: Sequence[Sequence],
    rng: np.random.Generator,
    frame_count: int = _QUARTER_ORBIT_FRAME_COUNT,
    azimuth_step: float = _AZIMUTH_STEP,
) -> Iterator[tuple[Array, Rendering]]:
    """Yield the pose (4, 4) and rendering of a camera that orbits `meshes`, `azimuth_step` degrees apart."""
    renderer = MeshRenderer(meshes)
    start_azimuth = rng.uniform(0, 360)
    elevation = rng.uniform(38, 55)
    for frame_index in range(frame_count):
        camera_pose = orbit(0.6, elevation, start_azimuth + azimuth_step * frame_index, (0, 0, 0.03))
        yield camera_pose, renderer.render(camera_pose, rng)


def find_majority_ids(labels: Array, rendering: Rendering, object_count: int) -> list[int]:
    """Return the commonest of `labels` (H, W) on the pixels of each true object; 0 if that is no label."""
    return [
        int(np.bincount(np.maximum(labels[rendering.objects == index], 0), minlength=1).argmax())
        for index in range(object_count)
    ]


class OrbitScores:
    """Accumulates the completion scores and the Rand errors of the parts for one kind of pipeline."""

    def __init__(self) -> None:
        self.completion_scores = CompletionScores()
        self.rand_errors: list[float] = []
        self.orbit_index = 0

    def add_frame(
        self,
        result: tuple[Scene, Array, Array],
        camera_pose: Array,
        rendering: Rendering,
        meshes: Sequence[Mesh],
        face_parts: Sequence[Array | None],
    ) -> None:
        """Score a `result` of `process_and_label`. `face_parts` has each mesh's true parts (F,), if known."""
        scene, object_labels, part_labels = result
        support = compute_support_plane(camera_pose)
        for index, (mesh, true_face_parts) in enumerate(zip(meshes, face_parts, strict=True)):
            truth = create_ground_truth(mesh, rendering.objects == index, camera_pose)
            scene_object = match_object(scene, object_labels, truth)
            if scene_object is None:
                continue
            name = f"{self.orbit_index}.{index}"
            case = CompletionCase(rendering.points, INTRINSICS, {name: truth})
            completion = scene_object.completion
            self.completion_scores.add_completion(
                case, name, scene_object, completion.points, completion.probability, support
            )
            if true_face_parts is not None:
                true_parts = true_face_parts[rendering.faces[truth.pixel_mask]]
                self.rand_errors.append(compute_rand_distance(part_labels[truth.pixel_mask], true_parts))


def score_orbit(
    meshes: Sequence[Mesh],
    face_parts: Sequence[Array | None],
    ordered: bool,
    scores: dict[str, OrbitScores],
    rng: np.random.Generator,
) -> int:
    """Return how many `meshes` keep one id through a quarter orbit.

    Some frames are added to `scores`, from the tracking pipeline and from a new one.
    """
    pipeline = Pipeline()
    frame_ids = []
    for frame_index, (camera_pose, rendering) in enumerate(render_orbit(meshes, rng)):
        tracked = process_and_label(pipeline, rendering.points, ordered, stamp=frame_index / _FRAME_RATE)
        _, object_labels, _ = tracked
        frame_ids.append(find_majority_ids(object_labels, rendering, len(meshes)))
        if (frame_index + 1) % _SCORING_INTERVAL == 0:
            fresh = process_and_label(Pipeline(), rendering.points, ordered)
            scores["tracked"].add_frame(tracked, camera_pose, rendering, meshes, face_parts)
            scores["fresh"].add_frame(fresh, camera_pose, rendering, meshes, face_parts)
    for item in scores.values():
        item.orbit_index += 1
    return sum(len(set(object_ids) - {0}) == 1 for object_ids in np.transpose(frame_ids))


def compare_tracked_fits(
    meshes: Sequence[Mesh], rng: np.random.Generator, frame_count: int = _QUARTER_ORBIT_FRAME_COUNT
) -> Array:
    """Return the mean surface F (N, 2) of the tracked and the fresh solids of N `meshes` in an orbit."""
    true_surfaces = [sample_true_surface(mesh) for mesh in meshes]
    pipeline = Pipeline()
    scores: list[list[list[float]]] = [[] for _ in meshes]
    for frame_index, (camera_pose, rendering) in enumerate(render_orbit(meshes, rng, frame_count)):
        tracked = pipeline.process(rendering.points)
        if (frame_index + 1) % _SCORING_INTERVAL:
            continue
        scenes = (tracked, Pipeline().process(rendering.points))
        object_ids = [find_majority_ids(scene.object_labels, rendering, len(meshes)) for scene in scenes]
        for index, true_surface in enumerate(true_surfaces):
            if all(ids[index] > 0 and ids.count(ids[index]) == 1 for ids in object_ids):
                solid_sets = [
                    _get_solids(scene, ids[index], camera_pose)
                    for scene, ids in zip(scenes, object_ids, strict=True)
                ]
                scores[index].append([compute_surface_f(solids, true_surface) for solids in solid_sets])
    return np.array([np.mean(pairs, axis=0) if pairs else (np.nan, np.nan) for pairs in scores])


def _get_solids(scene: Scene, object_id: int, camera_pose: Array) -> list[Solid]:
    """Return the solids of one object of `scene`, in the world frame."""
    decomposition = next(item.decomposition for item in scene.objects if item.id == object_id)
    return [transform_solid(part.solid, camera_pose) for part in decomposition.parts]


def print_video_scores(frames_directory: Path) -> None:
    """Print the id retention on each YCB-Video sequence, VIDEO_FRAME.npz, in `frames_directory`."""
    variants = (("ours", None, True), ("unordered", None, False), ("no tracking", UNTRACKED_CONFIG, True))
    paths = sorted(frames_directory.glob("*.npz"))
    for name, video_paths in groupby(paths, lambda path: path.stem.split("_")[0]):
        clouds = [load_frame(path)[0] for path in video_paths]
        for title, config, ordered in variants:
            pipeline = Pipeline(config)
            labellings = [process_and_label(pipeline, cloud, ordered)[1:] for cloud in clouds]
            print(
                f"YCB-Video {name}, {title}: {measure_id_retention(labellings):.1%} of pixels keep both ids"
            )


def print_orbit_scores(scans_directory: Path, orbit_count: int) -> None:
    """Print the scores of `orbit_count` quarter orbits around generated objects and scans."""
    rng = np.random.default_rng(2015)
    scan_paths = sorted(scans_directory.glob("*.ply"))
    scores: dict[str, OrbitScores] = defaultdict(OrbitScores)
    retained_count = 0
    fit_scores = []
    for orbit_index in range(orbit_count):
        kinds = rng.choice(OBJECT_KINDS, _GENERATED_OBJECT_COUNT, replace=False)
        models = [make_object(kind, rng) for kind in kinds]
        scan_indices = rng.choice(len(scan_paths), _SCAN_COUNT, replace=False)
        scans = [load_scan(scan_paths[index]) for index in scan_indices]
        meshes = arrange_in_ring([*models, *scans], rng)
        face_parts = [*(model.face_parts for model in models), *[None] * _SCAN_COUNT]
        retained_count += score_orbit(meshes, face_parts, orbit_index % 2 == 0, scores, rng)
        fit_scores.append(compare_tracked_fits(meshes, np.random.default_rng(orbit_index)))
    object_count = (_GENERATED_OBJECT_COUNT + _SCAN_COUNT) * orbit_count
    print(
        f"Quarter orbits, every other one unordered: {retained_count} of {object_count} objects keep their id"
    )
    tracked_f, fresh_f = np.vstack(fit_scores).T
    print(
        f"Surface F of solids: tracked {np.nanmean(tracked_f):.3f}, fresh {np.nanmean(fresh_f):.3f}; "
        f"an object's is at most {np.nanmax(fresh_f - tracked_f):.3f} lower when tracked"
    )
    for name, item in scores.items():
        completion_cells = item.completion_scores.format_cells()
        print(f"| {name} | {completion_cells} | Rand error {np.mean(item.rand_errors):.3f} |")
    tracked, fresh = (scores[name].completion_scores.scores for name in ("tracked", "fresh"))
    gaps = [
        np.mean(fresh[name], axis=0)[1] - np.mean(tracked[name], axis=0)[1] for name in tracked.keys() & fresh
    ]
    print("Largest losses of an object's precision when tracked:", np.sort(gaps)[:-4:-1].round(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds frames/ycbv and meshes/ycb")
    parser.add_argument("--orbits", type=int, default=8)
    arguments = parser.parse_args()
    print_video_scores(arguments.data / "frames" / "ycbv")
    print_orbit_scores(arguments.data / "meshes" / "ycb", arguments.orbits)


if __name__ == "__main__":
    main()

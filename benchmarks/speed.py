"""Time the package and PCL in one run: python -m benchmarks.speed [DATA] [--princeton DIRECTORY]."""

import argparse
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from time import perf_counter, sleep

import numpy as np

from benchmarks.tracking import arrange_in_ring, render_orbit
from bhg3d_ros import Pipeline, decompose
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.pipeline import warm_up
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulated import SimulatedSource
from evaluation.frame_sequences import resize_cloud
from evaluation.pcl_baselines import build_driver, run_pcl, segment_with_pcl
from evaluation.recorded_frames import load_frame
from evaluation.shape_datasets import list_princeton_files, load_princeton_shape, sample_whole_shape

_KINDS = ("mug", "hammer", "bottle", "box", "can")
_PIPELINE_STAGES = ("view", "support", "objects", "parts")  # the keys of Scene.timings
_STAGES = (*_PIPELINE_STAGES, "labels", "fits", "completion")
_VIDEO_FRAME_COUNT = 31
_AZIMUTH_STEP = 0.5  # degrees per frame: 15 degrees a second at 30 Hz
_SETTLING_DURATION = 0.3  # seconds: after rendering, OpenBLAS's threads spin on a core for a while


def time_frame(pipeline: Pipeline, cloud: Array) -> list[float]:
    """Return the seconds in each of _STAGES, from `cloud` to labels, parts, roles and completions."""
    scene = pipeline.process(cloud.copy())  # PCL too starts from a frame that it has just written.
    times = [perf_counter()]
    _ = scene.object_labels, scene.part_labels
    times.append(perf_counter())
    for item in scene.objects:
        _ = [(part.axis, part.role) for part in item.decomposition.parts], item.decomposition.joints
    times.append(perf_counter())
    _ = [item.completion for item in scene.objects]
    times.append(perf_counter())
    return [*(scene.timings[stage] for stage in _PIPELINE_STAGES), *np.diff(times)]


def time_videos(title: str, videos: Iterable[Sequence[Array]]) -> None:
    """Print the mean times of a new pipeline, a tracking pipeline and PCL, which alternate on each video."""
    first_frame_times = []
    tracked_times = []
    pcl_times = []
    for clouds in videos:
        sleep(_SETTLING_DURATION)
        pipeline = Pipeline()
        tracked_times += [time_frame(pipeline, cloud) for cloud in clouds][1:]
        first_frame_times += [time_frame(Pipeline(), cloud) for cloud in clouds[::6]]
        pcl_times += [run_pcl("tabletop", cloud.reshape(-1, 3))[1] for cloud in clouds[::10]]
    for mode, stage_times in (("first sight", first_frame_times), ("tracked", tracked_times)):
        if stage_times:
            stage_ms = 1000 * np.mean(stage_times, axis=0)
            total_ms = stage_ms.sum()
            pcl_ms = 1000 * np.mean(pcl_times)
            cells = " | ".join(f"{ms:.1f}" for ms in (*stage_ms, total_ms))
            print(f"| {title}, {mode} | {cells} | {pcl_ms:.0f} | {pcl_ms / total_ms:.1f} |", flush=True)


def time_shapes(title: str, clouds: Iterable[tuple[Array, Array | None]], with_pcl: bool = True) -> None:
    """Print the mean times of `decompose`, and of PCL's CPC, on `clouds` of points and normals."""
    own_times = []
    pcl_times = []
    for points, normals in clouds:
        start_time = perf_counter()
        decomposition = decompose(points, normals)
        _ = decomposition.labels
        labels_time = perf_counter() - start_time
        _ = [part.axis for part in decomposition.parts], decomposition.joints
        own_times.append((labels_time, perf_counter() - start_time))
        if with_pcl:
            pcl_times.append(segment_with_pcl("cpc", points, normals)[1])
    labels_ms, parts_ms = 1000 * np.mean(own_times, axis=0)
    pcl_cells = "| |"
    if with_pcl:
        pcl_ms = 1000 * np.mean(pcl_times)
        pcl_cells = f"{pcl_ms:.0f} | {pcl_ms / parts_ms:.1f} |"
    print(f"| {title} | {labels_ms:.1f} | {parts_ms:.1f} | {pcl_cells}")


def render_video(kinds: Sequence[str], rng: np.random.Generator) -> list[Array]:
    """Return the clouds (H, W, 3) of a camera that orbits one object of each of `kinds`."""
    meshes = arrange_in_ring([make_object(kind, rng) for kind in kinds], rng)
    return [rendering.points for _, rendering in render_orbit(meshes, rng, _VIDEO_FRAME_COUNT, _AZIMUTH_STEP)]


def render_object_grid(object_count: int, rng: np.random.Generator) -> list[Array]:
    """Return the clouds (H, W, 3) of a camera that orbits `object_count` small objects, at most forty."""
    meshes = []
    for index in range(object_count):
        row, column = divmod(index, 5)
        model = make_object(("mug", "fruit", "cup")[index % 3], rng)
        meshes.append(model.transform_mesh((0.14 * column - 0.3, 0.15 * row - 0.52, 0)))
    return [render(meshes, orbit(0.9, 60, _AZIMUTH_STEP * index), rng).points for index in range(16)]


def print_frame_table(data_directory: Path | None, rng: np.random.Generator) -> None:
    """Time `Pipeline` on simulated frames, and on the real ones in `data_directory`."""
    print(f"| Frame, ms | {' | '.join(_STAGES)} | all | PCL | ratio |\n{'|---' * (len(_STAGES) + 4)}|")
    time_videos("One object", (render_video([kind], rng) for kind in _KINDS))
    videos = [render_video(_KINDS, rng) for _ in range(3)]
    time_videos("Five objects", videos)
    time_videos("Five, unordered", [[cloud[cloud[..., 2] > 0] for cloud in videos[0]]])
    time_videos("Five, 1280x720", [[resize_cloud(cloud, 720, 1280) for cloud in videos[0]]])
    time_videos("Five, 5 megapixels", [[resize_cloud(cloud, 1680, 2968) for cloud in videos[0][:16]]])
    time_videos("Forty objects", [render_object_grid(40, rng)])
    for workcell in ("tote", "shelf"):
        frames = islice(
            SimulatedSource(("mug", "can", "fruit", "cup"), workcell=workcell), _VIDEO_FRAME_COUNT
        )
        time_videos(f"Four in a {workcell}", [[frame.points for frame in frames]])
    if data_directory:
        video_paths = sorted((data_directory / "frames" / "ycbv").glob("0050*.npz"))
        time_videos("YCB-Video", [[load_frame(path)[0] for path in video_paths]])
        clutter_paths = (data_directory / "frames" / "uoc").glob("*.npz")
        time_videos("Real clutter (uoc)", [[load_frame(path)[0]] for path in clutter_paths])


def print_shape_table(princeton_directory: Path | None, rng: np.random.Generator) -> None:
    """Time `decompose` on the shapes in `princeton_directory`, and on a generated one at three sizes."""
    print("\n| Whole shape, ms | labels | with parts | CPC | ratio |\n|---|---|---|---|---|")
    if princeton_directory:
        shapes = map(load_princeton_shape, list_princeton_files(princeton_directory)[::5])
        time_shapes("Princeton, 4,096 points", [sample_whole_shape(shape, rng)[:2] for shape in shapes])
    teddy = make_object("teddy", rng)
    points, normals, _ = sample_mesh_uniformly(teddy.vertices, teddy.faces, rng, 50_000)
    for point_count in (4096, 40_960, 1_000_000):
        indices = np.arange(point_count)
        if point_count > len(points):
            indices = rng.permutation(indices % len(points))
        cloud = (points[indices] + rng.normal(0, 2e-4, (point_count, 3)), normals[indices])
        time_shapes(f"Teddy, {point_count:,} points", [cloud] * 3, with_pcl=point_count == 4096)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="holds frames/")
    parser.add_argument("--princeton", type=Path, help="holds off/ and seg/Benchmark/")
    arguments = parser.parse_args()
    build_driver()
    warm_up()
    rng = np.random.default_rng(2015)
    print_frame_table(arguments.data, rng)
    print_shape_table(arguments.princeton, rng)


if __name__ == "__main__":
    main()

"""Measure resident memory over many frames, with every output read: python -m benchmarks.memory."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice

import psutil

from bhg3d_ros.array_types import Array
from bhg3d_ros.pipeline import Pipeline, warm_up

_RENDERED_FRAME_COUNT = 8
_FRAME_RATE = 30  # Hz
_REPORT_COUNT = 10


def _render_clouds() -> list[Array]:
    """Return the points of each frame. This runs in a subprocess, to keep Open3D out of the measurement."""
    from bhg3d_ros.sources.simulated import SimulatedSource

    source = SimulatedSource(("mug", "hammer", "bottle"))
    return [frame.points for frame in islice(source, _RENDERED_FRAME_COUNT)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=10_000)
    frame_count = parser.parse_args().frames
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        clouds = executor.submit(_render_clouds).result()
    print(f"The looped frames hold {sum(points.nbytes for points in clouds) / 1e6:.0f} MB")
    warm_up()
    pipeline = Pipeline()
    report_interval = max(frame_count // _REPORT_COUNT, 1)
    forward_and_back = cycle(clouds + clouds[-2:0:-1])
    for frame_number, points in enumerate(islice(forward_and_back, frame_count), start=1):
        scene = pipeline.process(points, stamp=frame_number / _FRAME_RATE)
        _ = scene.part_labels, [(item.decomposition.joints, item.completion) for item in scene.objects]
        if frame_number % report_interval == 0:
            print(f"frame {frame_number}: {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()

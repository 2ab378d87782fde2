"""Measure the node's latency under a streaming camera, over DDS on loopback: python -m benchmarks.live.

This process publishes clouds that were rendered beforehand, and subscribes to the results. A delay runs from
just before a cloud is published until the last of its results has been received and deserialised.
"""

import argparse
import gc
from contextlib import ExitStack

import numpy as np
import psutil

from benchmarks.harness.robot_load import GraspRequester, PosedStream
from benchmarks.harness.streaming_fixture import (
    BEST_EFFORT,
    RELIABLE,
    SentCloud,
    StreamingFixture,
    create_cloud_cycle,
    restart_isolated,
    start_streaming_fixture,
)
from bhg3d_ros.ros.common.result_subscriber import RESULT_TOPICS
from bhg3d_ros.sources.simulated import WORKCELL_NAMES, SimulatedSource

_COUNTER_KEYS = ("received", "answered", "dropped")  # in the node's diagnostics
_WARM_UP_DURATION = 1.0  # seconds of clouds that are not scored
_DRAIN_DURATION = 1.2  # seconds for the last results, and the diagnostics that count them


def _stream_clouds(fixture: StreamingFixture, duration: float) -> tuple[list[SentCloud], dict]:
    """Stream for `duration` seconds. Return the sent clouds, and the diagnostics after their results."""
    fixture.camera.paused = False
    sent_clouds = fixture.receive_for(duration)
    fixture.camera.paused = True
    fixture.receive_for(_DRAIN_DURATION)
    return sent_clouds, fixture.reports[-1]


def measure_action(fixture: StreamingFixture, duration: float, role: str) -> None:
    """Print the delays from a frame to the action's result, for `duration` seconds of goals."""
    fixture.camera.paused = False
    requester = GraspRequester(fixture)
    requester.request_grasps(duration, role)
    median, percentile = np.percentile(requester.delays, (50, 95))
    print(
        f"{len(requester.delays)} goals, {requester.found_count} with grasps: "
        f"median {median:.0f} ms from the frame, 95th percentile {percentile:.0f} ms"
    )


def measure_latency(fixture: StreamingFixture, rate: float, duration: float) -> None:
    """Print the delays, the node's counters and its memory after `duration` seconds at `rate` Hz."""
    fixture.camera.rate = rate
    _, report_before = _stream_clouds(fixture, _WARM_UP_DURATION)
    sent_clouds, report_after = _stream_clouds(fixture, duration)
    delays = np.array([cloud.delay_ms for cloud in sent_clouds])
    actual_rate = (len(sent_clouds) - 1) / (sent_clouds[-1].send_time - sent_clouds[0].send_time)
    half_medians = " then ".join(f"{np.nanmedian(half):.1f}" for half in np.array_split(delays, 2))
    print(
        f"{len(sent_clouds)} clouds at {actual_rate:.1f} Hz: "
        f"{np.isfinite(delays).mean():.1%} answered; 95th-percentile delay "
        f"{np.nanpercentile(delays, 95):.1f} ms; median of each half {half_medians} ms"
    )
    counters = (f"{key} {int(report_after[key]) - int(report_before[key])}" for key in _COUNTER_KEYS)
    print("  the node's own counts:", ", ".join(counters))
    memory = psutil.Process(fixture.process.pid).memory_info()
    print(f"  resident {memory.rss / 1e6:.0f} MB, of which {memory.shared / 1e6:.0f} are shared")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=float, nargs="*", default=[30, 90], help="Hz; the second overloads")
    parser.add_argument("--seconds", type=float, default=10, help="at each rate")
    parser.add_argument("--topics", nargs="+", choices=RESULT_TOPICS, default=list(RESULT_TOPICS))
    parser.add_argument("--size", type=int, nargs=2, default=[848, 480], help="width and height")
    parser.add_argument("--unordered", action="store_true", help="omit the holes")
    parser.add_argument("--best-effort", action="store_true", help="the camera's QoS")
    parser.add_argument("--world", action="store_true", help="fuse the frames; it needs tf2_ros")
    parser.add_argument("--depth", action="store_true", help="publish depth images instead of clouds")
    parser.add_argument("--objects", nargs="+", default=["mug", "hammer", "bottle"], help="their kinds")
    parser.add_argument("--workcell", choices=WORKCELL_NAMES, default="table")
    parser.add_argument("--action", nargs="?", const="", metavar="ROLE", help="also time requests for grasps")
    parser.add_argument("--parameters", nargs="+", default=[], metavar="NAME:=VALUE", help="of the node")
    arguments = parser.parse_args()
    restart_isolated(__spec__.name)
    clouds = create_cloud_cycle(
        arguments.objects,
        arguments.size,
        not arguments.unordered,
        workcell=arguments.workcell,
        is_depth=arguments.depth,
    )
    topics = {topic: RESULT_TOPICS[topic] for topic in arguments.topics}
    ros_arguments = [argument for assignment in arguments.parameters for argument in ("-p", assignment)]
    gc.freeze()
    with ExitStack() as stack:
        fixture = stack.enter_context(
            start_streaming_fixture(clouds, 30, topics, ros_arguments=ros_arguments)
        )
        if arguments.world:
            source = SimulatedSource(arguments.objects, workcell=arguments.workcell)
            stack.enter_context(PosedStream(fixture, clouds, source).enable_world())
        fixture.camera.replace_publisher(BEST_EFFORT if arguments.best_effort else RELIABLE, arguments.depth)
        if arguments.action is not None:
            measure_action(fixture, arguments.seconds, arguments.action)
        for rate in arguments.rates:
            fixture.camera.paused = False
            fixture.wait_for_result()
            measure_latency(fixture, rate, arguments.seconds)


if __name__ == "__main__":
    main()

"""Run the node for a long time at 30 Hz while injecting faults: python -m benchmarks.soak.

The camera starts late. Faults then alternate with fault-free intervals, in which delay and memory are
measured as in `benchmarks.live`. The node has recovered once it publishes objects for a new cloud on all main
topics.
"""

import argparse
import gc
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, cycle
from typing import NamedTuple

import numpy as np

from benchmarks.harness.fault_injection import (
    FAILING_NODE,
    break_pipeline,
    override_camera,
    override_parameter,
    override_publisher,
    rewind_stamps,
    stall_subscriber,
    use_simulated_time,
)
from benchmarks.harness.robot_load import GraspRequester, PosedStream
from benchmarks.harness.streaming_fixture import (
    BEST_EFFORT,
    SentCloud,
    StreamingFixture,
    create_cloud_cycle,
    restart_isolated,
    start_streaming_fixture,
)
from bhg3d_ros.ros.common.rclpy_factory import is_interface_installed
from bhg3d_ros.ros.picking.action_server import ACTION_TYPE
from bhg3d_ros.sources.simulated import SimulatedSource

FRAME_RATE = 30.0  # Hz
# In seconds.
FAULT_DURATION = 3.0
MEASUREMENT_DURATION = 5.0
SETTLING_DURATION = 0.5
RECOVERY_TIMEOUT = 30.0
_TIMELINE_ROW_COUNT = 5

Fault = Callable[[], AbstractContextManager]


@dataclass
class FaultRecord:
    """The results of one kind of fault."""

    injection_count: int = 0
    recovery_times: list[float] = field(default_factory=list)  # seconds
    states: set[str] = field(default_factory=set)  # that the diagnostics reported during the fault


class Measurement(NamedTuple):
    """One fault-free interval."""

    sent_clouds: list[SentCloud]
    resident_megabytes: float


@contextmanager
def _rewind_simulated_time(fixture: StreamingFixture) -> Iterator[None]:
    with use_simulated_time(fixture):
        fixture.wait_for_result(RECOVERY_TIMEOUT)
        with rewind_stamps(fixture):
            yield


@contextmanager
def _override_model_parameters(fixture: StreamingFixture) -> Iterator[None]:
    with override_parameter(fixture, "model.level", 2, 0), override_parameter(fixture, "model.threads", 1, 2):
        yield


@contextmanager
def _request_grasps(requester: GraspRequester, load: Fault) -> Iterator[None]:
    with load():
        requester.request_grasps(FAULT_DURATION)
        yield


def _create_robot_loads(fixture: StreamingFixture) -> dict[str, Fault]:
    """Return a tote, and as far as their packages are installed, its world and requests for its grasps."""
    kinds = ("mug", "can", "fruit")
    tote_clouds = create_cloud_cycle(kinds, workcell="tote")
    title = "A tote"
    load: Fault = partial(override_camera, fixture, clouds=tote_clouds)
    if is_interface_installed("msg", "tf2_msgs/TFMessage"):
        title += " in a world"
        load = PosedStream(fixture, tote_clouds, SimulatedSource(kinds, workcell="tote")).enable_world
    if is_interface_installed("action", ACTION_TYPE):
        title += ", with goals"
        load = partial(_request_grasps, GraspRequester(fixture), load)
    return {title: load}


def create_faults(fixture: StreamingFixture) -> dict[str, Fault]:
    """Return each kind of fault, by its title in the report."""
    large_clouds = create_cloud_cycle(size=(1280, 720), rendered=4)
    empty_clouds = create_cloud_cycle((), rendered=1)
    malformed_clouds = create_cloud_cycle((), rendered=1)
    next(malformed_clouds).width += 1  # The cycle repeats this one message.
    return {
        **_create_robot_loads(fixture),
        "The camera stops": partial(override_camera, fixture, paused=True),
        "The camera goes away": partial(override_publisher, fixture, None),
        "1280x720": partial(override_camera, fixture, clouds=large_clouds),
        "Another frame id": partial(override_camera, fixture, frame_id="other"),
        "Best effort": partial(override_publisher, fixture, BEST_EFFORT),
        "A bag loops": partial(rewind_stamps, fixture),
        "A bag loops, with /clock": partial(_rewind_simulated_time, fixture),
        "Parameters change": partial(_override_model_parameters, fixture),
        "A transform is missing": partial(override_parameter, fixture, "target_frame", "nowhere", ""),
        "A subscriber stalls": partial(stall_subscriber, fixture),
        "The worker raises": partial(break_pipeline, fixture),
        "Malformed clouds": partial(override_camera, fixture, clouds=malformed_clouds),
        "An empty table": partial(override_camera, fixture, clouds=empty_clouds),
        "120 Hz": partial(override_camera, fixture, rate=120.0),
    }


def inject_fault(fixture: StreamingFixture, fault: Fault, record: FaultRecord) -> None:
    """Apply `fault` for FAULT_DURATION, wait for the node to recover, and update `record`."""
    record.injection_count += 1
    try:
        with fault():
            fixture.receive_for(FAULT_DURATION)
            record.states.add(fixture.reports[-1]["state"])
        start_time = time.monotonic()
        fixture.wait_for_result(RECOVERY_TIMEOUT)
        fixture.wait_until(
            lambda: fixture.received_messages["segments"][-1].width, "objects", RECOVERY_TIMEOUT
        )
        record.recovery_times.append(time.monotonic() - start_time)
    except TimeoutError as error:
        print(f"no recovery: {error}", file=sys.stderr)


def measure_interval(fixture: StreamingFixture) -> Measurement:
    """Stream without a fault for MEASUREMENT_DURATION."""
    fixture.receive_for(SETTLING_DURATION)
    sent_clouds = fixture.receive_for(MEASUREMENT_DURATION)
    fixture.receive_for(SETTLING_DURATION)
    return Measurement(sent_clouds, read_memory_megabytes(fixture.process, "VmRSS"))


def read_memory_megabytes(process: subprocess.Popen, key: str) -> float:
    """Return the entry `key` of /proc/PID/status, or NaN once `process` has ended."""
    if process.poll() is not None:
        return np.nan
    with open(f"/proc/{process.pid}/status") as status_file:
        return next((int(line.split()[1]) * 1024e-6 for line in status_file if line.startswith(key)), np.nan)


def run_soak(fixture: StreamingFixture, duration: float) -> tuple[dict[str, FaultRecord], list[Measurement]]:
    """Alternate faults and measurements for `duration` seconds, or until the node's process ends."""
    faults = create_faults(fixture)
    records: dict[str, FaultRecord] = defaultdict(FaultRecord)
    measurements = []
    gc.freeze()
    deadline = time.monotonic() + duration
    late_start: tuple[str, Fault] = ("The camera starts late", partial(override_publisher, fixture, None))
    for title, fault in chain([late_start], cycle(faults.items())):
        inject_fault(fixture, fault, records[title])
        measurements.append(measure_interval(fixture))
        if time.monotonic() > deadline or fixture.process.poll() is not None:
            break
    return records, measurements


def print_faults(records: dict[str, FaultRecord]) -> None:
    """Print a Markdown row for each kind of fault."""
    print("\n| Fault | Times | Recovered | Slowest recovery | State meanwhile |\n|---|---|---|---|---|")
    for title, record in records.items():
        max_recovery_time = max(record.recovery_times, default=np.nan)
        states = "`, `".join(sorted(record.states))
        print(
            f"| {title} | {record.injection_count} | {len(record.recovery_times)} "
            f"| {max_recovery_time:.2f} s | `{states}` |"
        )


def print_timeline(measurements: list[Measurement], start_time: float) -> None:
    """Print delay and memory for consecutive periods, in minutes since the monotonic `start_time`."""
    print("\n| Minutes | Answered | Median delay | 95th percentile | Resident memory |")
    print("|---|---|---|---|---|")
    row_count = min(_TIMELINE_ROW_COUNT, len(measurements))
    for indices in np.array_split(np.arange(len(measurements)), row_count):
        sent_clouds = [cloud for index in indices for cloud in measurements[index].sent_clouds]
        megabytes = [measurements[index].resident_megabytes for index in indices]
        delays = np.array([cloud.delay_ms for cloud in sent_clouds])
        first_minute = (sent_clouds[0].send_time - start_time) / 60
        last_minute = (sent_clouds[-1].send_time - start_time) / 60
        print(
            f"| {first_minute:.1f} to {last_minute:.1f} "
            f"| {np.isfinite(delays).mean():.1%} | {np.nanmedian(delays):.1f} ms "
            f"| {np.nanpercentile(delays, 95):.1f} ms | {min(megabytes):.0f} to {max(megabytes):.0f} MB |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="3 are enough to inject every fault once")
    minutes = parser.parse_args().minutes
    restart_isolated(__spec__.name)
    with start_streaming_fixture(create_cloud_cycle(), FRAME_RATE, program=FAILING_NODE) as fixture:
        start_time = time.monotonic()
        records, measurements = run_soak(fixture, 60 * minutes)
        has_crashed = fixture.process.poll() is not None
        peak_megabytes = read_memory_megabytes(fixture.process, "VmHWM")
        print(
            f"{(time.monotonic() - start_time) / 60:.1f} minutes, {len(fixture.camera.sent_clouds)} clouds. "
            f"Crashes: {int(has_crashed)}. Peak resident memory: {peak_megabytes:.0f} MB. "
            f"Stalled subscribers that received nothing once resumed: {fixture.lost_subscriber_count}."
        )
    print_faults(records)
    print_timeline(measurements, start_time)
    has_missed_recovery = any(len(item.recovery_times) < item.injection_count for item in records.values())
    sys.exit(has_crashed or has_missed_recovery)


if __name__ == "__main__":
    main()

"""Frames from the RealSense SDK: a live camera, or one of its recordings. The SDK is imported on use."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import numpy as np

from bhg3d_ros.core.sensing.frame import OPTICAL_FRAME, Frame
from bhg3d_ros.messages.codecs.point_cloud import validate_cloud_size
from bhg3d_ros.sources.exposure_clock import ExposureClock, FrameTiming

FILTER_NAMES = ("decimation", "spatial", "temporal", "hole_filling")
"""The SDK's depth filters, in the order in which they are applied."""
_POLL_TIMEOUT = 0.1  # Seconds.
_FRAME_TIMEOUT = 3.0  # Seconds without a frame after which a camera counts as disconnected.
_RECONNECT_INTERVAL = 0.5  # Seconds.
_MAX_DRAINED_FRAMES = 6  # Exceeds the number of frames that playback reads ahead.


class RealSenseSource:
    """An iterable of a live camera's ordered frames, each stamped with the system time of its exposure.

    `serial` selects the camera; if it is empty, the one with the lowest serial number is used.
    `profile` is WIDTHxHEIGHTxFPS, such as "848x480x30"; if it is empty, the device's default is used.
    `filters` are names from `FILTER_NAMES`.
    A disconnected camera is reported through `log_message`, and reopened when it is available.
    Iteration ends when `stop_event` is set.
    `query_devices` returns the SDK's current devices; by default, those that are physically connected.
    """

    def __init__(
        self,
        serial: str = "",
        profile: str = "",
        filters: Sequence[str] = (),
        log_message: Callable[[str], object] = print,
        stop_event: Event | None = None,
        query_devices: Callable[[], Iterable[Any]] | None = None,
    ) -> None:
        for name in filters:
            if name not in FILTER_NAMES:
                raise ValueError(f"unknown filter {name!r}; the filters are {', '.join(FILTER_NAMES)}")
        self._query_devices = query_devices or _import_sdk().context().query_devices
        self._profile_name = profile
        self._filter_names = filters
        self._log_message = log_message
        self._stop_event = stop_event or Event()
        try:
            device = _find_device(self._query_devices(), serial)
            _find_depth_stream(device, profile)
        except RuntimeError as error:
            raise OSError(f"cannot open the RealSense camera: {error}") from error
        self.serial = _get_serial(device)

    def __iter__(self) -> Iterator[Frame]:
        last_error_message = ""
        while not self._stop_event.is_set():
            try:
                for frame in self._stream_frames():
                    if last_error_message:
                        self._log_message(f"RealSense {self.serial} is reconnected")
                    last_error_message = ""
                    yield frame
            except (OSError, RuntimeError, ValueError) as error:
                if str(error) != last_error_message:
                    self._log_message(f"waiting for RealSense {self.serial}: {error}")
                last_error_message = str(error)
                self._stop_event.wait(_RECONNECT_INTERVAL)

    def _stream_frames(self) -> Iterator[Frame]:
        """Open the camera and yield its frames. Raise TimeoutError if they stop arriving."""
        converter = _DepthConverter(self._filter_names)
        exposure_clock = ExposureClock()
        idle_time = 0.0
        device = _find_device(self._query_devices(), self.serial)
        with _open_depth_stream(device, self._profile_name) as poll_frame:
            while not self._stop_event.is_set():
                depth_frame = poll_frame()
                if depth_frame is None:
                    idle_time += _POLL_TIMEOUT
                    if idle_time > _FRAME_TIMEOUT:
                        raise TimeoutError(f"no frame received for {_FRAME_TIMEOUT:g} s")
                    continue
                idle_time = 0.0
                stamp = exposure_clock.compute_stamp(_read_timing(depth_frame))
                yield converter.convert_frame(depth_frame)._replace(stamp=stamp / 10**9, nanoseconds=stamp)


def read_sdk_frames(path: Path) -> Iterator[Frame]:
    """Yield every depth frame of the SDK recording at `path`, on demand rather than in real time."""
    context = _import_sdk().context()
    converter = _DepthConverter(())
    with TemporaryDirectory() as link_directory:
        # The SDK selects the format by the suffix, which must be in lower case.
        link_path = Path(link_directory, f"recording{path.suffix.lower()}")
        link_path.symlink_to(path.resolve())
        playback = context.load_device(str(link_path))
        playback.set_real_time(False)
        with _open_depth_stream(playback, "") as poll_frame:
            try:
                yield from map(converter.convert_frame, _poll_until_stopped(playback, poll_frame))
            finally:
                _drain_playback(playback, poll_frame)


def _poll_until_stopped(playback: Any, poll_frame: Callable[[], Any]) -> Iterator[Any]:
    """Yield depth frames until `playback` has stopped and its queue is empty."""
    while True:
        has_stopped = playback.current_status() == _import_sdk().playback_status.stopped
        depth_frame = poll_frame()
        if depth_frame is not None:
            yield depth_frame
        elif has_stopped:
            return


def _drain_playback(playback: Any, poll_frame: Callable[[], Any]) -> None:
    """Discard pending frames, because `playback` cannot be stopped while it is blocked on a full queue."""
    playback.set_real_time(True)  # Real-time playback does not block.
    for _ in range(_MAX_DRAINED_FRAMES):
        if poll_frame() is None:
            return


class _DepthConverter:
    """Filters depth frames and deprojects them, with the device's own depth scale and lens model."""

    def __init__(self, filter_names: Sequence[str]) -> None:
        rs = _import_sdk()
        self._filters = [getattr(rs, f"{name}_filter")() for name in FILTER_NAMES if name in filter_names]
        self._deprojector = rs.pointcloud()

    def convert_frame(self, depth_frame: Any) -> Frame:
        """Return the (H, W, 3) points in metres in the optical frame, with the SDK's timestamp."""
        stamp = round(depth_frame.timestamp * 1e3) * 1000  # From milliseconds to nanoseconds.
        for depth_filter in self._filters:
            depth_frame = depth_filter.process(depth_frame)
        image = depth_frame.as_depth_frame()
        cloud = self._deprojector.calculate(depth_frame)
        points = np.asarray(cloud.get_vertices()).view(np.float32).reshape(image.height, image.width, 3)
        frame = Frame(points.copy(), stamp / 10**9, None, OPTICAL_FRAME, stamp)
        lens = image.profile.as_video_stream_profile().get_intrinsics()
        if any(lens.coeffs):
            return frame
        return frame._replace(
            camera_matrix=np.array([(lens.fx, 0, lens.ppx), (0, lens.fy, lens.ppy), (0, 0, 1)])
        )


def _read_timing(depth_frame: Any) -> FrameTiming:
    def read_metadata(name: str) -> int | None:
        key = getattr(_import_sdk().frame_metadata_value, name)
        return int(depth_frame.get_frame_metadata(key)) if depth_frame.supports_frame_metadata(key) else None

    arrival_milliseconds = read_metadata("time_of_arrival")
    return FrameTiming(
        domain=depth_frame.frame_timestamp_domain.name,
        timestamp=round(depth_frame.timestamp * 1e3),
        arrival_time=1000 * arrival_milliseconds if arrival_milliseconds else time.time_ns() // 1000,
        frame_period=10**6 // depth_frame.profile.fps(),
        readout_time=read_metadata("frame_timestamp"),
        exposure_time=read_metadata("sensor_timestamp"),
    )


def _import_sdk() -> Any:
    import pyrealsense2

    return pyrealsense2


def _get_serial(device: Any) -> str:
    return str(device.get_info(_import_sdk().camera_info.serial_number))


def _find_device(devices: Iterable[Any], serial: str) -> Any:
    """Return the device with `serial`, or the one with the lowest serial number if `serial` is empty.

    Starting the SDK's pipeline instead would block for 15 s if no camera is connected.
    """
    devices_by_serial = {_get_serial(device): device for device in devices}
    if not devices_by_serial:
        raise OSError("no RealSense camera is connected")
    if serial and serial not in devices_by_serial:
        raise OSError(f"no RealSense camera has serial {serial!r}; connected: {', '.join(devices_by_serial)}")
    return devices_by_serial[serial or min(devices_by_serial)]


def _find_depth_stream(device: Any, profile_name: str) -> tuple[Any, Any]:
    """Return the sensor and the stream profile for `profile_name`, or the default if it is empty."""
    rs = _import_sdk()
    streams = {
        _format_profile(profile.as_video_stream_profile()): (sensor, profile)
        for sensor in device.query_sensors()
        for profile in sensor.get_stream_profiles()
        if (profile.stream_type(), profile.format()) == (rs.stream.depth, rs.format.z16)
    }
    selected_name = profile_name.lower().replace(",", "x")
    if not selected_name:
        selected_name = max(streams, key=lambda name: streams[name][1].is_default(), default="")
    if selected_name not in streams:
        available_names = ", ".join(streams) or "none"
        raise ValueError(f"the camera has no depth profile {profile_name!r}; it has {available_names}")
    return streams[selected_name]


def _format_profile(video_profile: Any) -> str:
    return f"{video_profile.width()}x{video_profile.height()}x{video_profile.fps()}"


@contextmanager
def _open_depth_stream(device: Any, profile_name: str) -> Iterator[Callable[[], Any]]:
    """Start streaming. Yield a function that returns the next depth frame, or None after `_POLL_TIMEOUT`."""
    sensor, profile = _find_depth_stream(device, profile_name)
    video_profile = profile.as_video_stream_profile()
    queue = _import_sdk().frame_queue(1)
    validate_cloud_size(video_profile.width(), video_profile.height())

    def poll_frame() -> Any:
        has_frame, depth_frame = queue.try_wait_for_frame(round(1e3 * _POLL_TIMEOUT))
        return depth_frame if has_frame else None

    sensor.open(profile)
    try:
        # A positional argument would be treated as a Python callback, which deadlocks on the GIL.
        sensor.start(queue=queue)
        yield poll_frame
    finally:
        # These raise if the camera is disconnected or the recording has ended, which stops the sensor.
        with suppress(RuntimeError):
            sensor.stop()
        with suppress(RuntimeError):
            sensor.close()

"""TransformBuffer against closed-form poses, and frames that wait for their transforms."""

import numpy as np
import pytest

from bhg3d_ros.cli import recorded_poses
from bhg3d_ros.core.sensing.frame import Frame
from bhg3d_ros.ros.decomposition.pose_resolution import FrameNames
from bhg3d_ros.sources.bags import transform_buffer
from bhg3d_ros.sources.bags.transform_buffer import TransformBuffer
from bhg3d_ros.sources.bags.transform_sample import TransformSample

SECOND = 10**9


def create_sample(parent, child, seconds=None, x=0.0, yaw=0.0):
    """Return a transform along x and about z, which is static if `seconds` is None."""
    rotation = (0.0, 0.0, np.sin(yaw / 2), np.cos(yaw / 2))
    stamp = round((seconds or 0) * SECOND)
    return TransformSample(parent, child, stamp, (x, 0.0, 0.0), rotation, seconds is None)


def create_pose(x, yaw):
    cosine = np.cos(yaw)
    sine = np.sin(yaw)
    return np.array([[cosine, -sine, 0, x], [sine, cosine, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


def create_buffer(*samples):
    buffer = TransformBuffer()
    for sample in samples:
        buffer.add_transform(sample)
    return buffer


def test_lookup_pose_interpolates_through_common_ancestor():
    buffer = create_buffer(
        create_sample("map", "base", 1),  # Outdated, but not between the two frames.
        create_sample("base", "table", x=0.7, yaw=-0.4),
        create_sample("wrist", "camera", x=0.1, yaw=0.3),
        create_sample("base", "wrist", 11, x=2.0, yaw=-3.0),
        create_sample("base", "wrist", 10, x=1.0, yaw=3.0),
    )
    wrist_pose = create_pose(1.25, 3.0 + 0.25 * (2 * np.pi - 6.0))  # The shorter arc passes through pi.
    expected_pose = np.linalg.inv(create_pose(0.7, -0.4)) @ wrist_pose @ create_pose(0.1, 0.3)
    stamp = 10 * SECOND + SECOND // 4
    np.testing.assert_allclose(buffer.lookup_pose("table", "camera", stamp), expected_pose, atol=1e-12)
    np.testing.assert_allclose(
        buffer.lookup_pose("camera", "table", stamp) @ expected_pose, np.eye(4), atol=1e-12
    )
    np.testing.assert_allclose(
        buffer.lookup_pose("base", "wrist", 11 * SECOND), create_pose(2, -3), atol=1e-12
    )


@pytest.mark.parametrize(
    ("target_frame", "source_frame", "stamp", "expected_cause"),
    [
        ("base", "wrist", 10 * SECOND - 1, "extrapolation"),
        ("base", "wrist", 11 * SECOND + 1, "extrapolation"),
        ("base", "unknown", 10 * SECOND, "'unknown' is not in"),
        ("base", "not_finite", 10 * SECOND, "'not_finite' is not in"),
        ("base", "not_normalized", 10 * SECOND, "'not_normalized' is not in"),
        ("base", "shelf", 10 * SECOND, "separate trees, with roots 'room' and 'base'"),
        ("base", "a", 10 * SECOND, "cycle"),
    ],
)
def test_lookup_pose_names_cause_of_failure(target_frame, source_frame, stamp, expected_cause):
    buffer = create_buffer(
        create_sample("base", "wrist", 10),
        create_sample("base", "wrist", 11),
        create_sample("room", "shelf"),
        create_sample("a", "b"),
        create_sample("b", "a"),
        create_sample("base", "not_finite", x=np.nan),
        create_sample("base", "not_normalized")._replace(rotation=(0.0, 0.0, 0.0, 0.0)),
    )
    with pytest.raises(LookupError, match=expected_cause):
        buffer.lookup_pose(target_frame, source_frame, stamp)


def test_lookup_pose_does_not_interpolate_across_change_of_parent():
    buffer = create_buffer(
        create_sample("table", "gripper", x=10.0),
        create_sample("table", "mug", 1, x=1.0),
        create_sample("gripper", "mug", 3, x=2.0),
    )
    assert [buffer.lookup_pose("table", "mug", seconds * SECOND)[0, 3] for seconds in (2, 3)] == [1.0, 12.0]


@pytest.mark.parametrize(("period", "max_length"), [(1.0, 30_000), (0.001, 20)])
def test_add_transform_evicts_by_age_and_by_count(monkeypatch, period, max_length):
    monkeypatch.setattr(transform_buffer, "MAX_HISTORY_LENGTH", max_length)
    buffer = create_buffer(*(create_sample("base", "wrist", index * period, x=index) for index in range(100)))
    assert buffer.lookup_pose("base", "wrist", round(85 * period * SECOND))[0, 3] == 85
    with pytest.raises(LookupError, match="extrapolation"):
        buffer.lookup_pose("base", "wrist", round(60 * period * SECOND))


def create_frame(seconds):
    return Frame(np.ones((10, 3), np.float32), seconds, None, "wrist", round(seconds * SECOND))


def resolve_sensor_x(events):
    """Return the sensor's x for each frame whose pose is resolved, and the errors."""
    errors = []
    resolver = recorded_poses.RecordedPoseResolver(FrameNames(target_frame="base"), [], errors.append)
    return [poses.sensor_pose[0, 3] for _, poses in resolver.resolve_frames(events)], errors


def test_resolve_frames_keeps_transforms_across_gap_and_clock_reset():
    def create_transforms(start, stop, offset):
        return [create_sample("base", "wrist", seconds, x=seconds + offset) for seconds in range(start, stop)]

    events = [
        create_frame(1.5),
        *create_transforms(1, 100, 0),
        create_frame(99.5),
        *create_transforms(100, 101, 0),
        *create_transforms(1, 2, 1000),
        create_frame(1.5),
        *create_transforms(2, 3, 1000),
    ]
    assert resolve_sensor_x(events) == ([1.5, 99.5, 1001.5], [])


@pytest.mark.parametrize(("max_pending_bytes", "expected_pending_count"), [(2**28, 11), (500, 4)])
def test_resolve_frames_bounds_pending_frames(monkeypatch, max_pending_bytes, expected_pending_count):
    monkeypatch.setattr(recorded_poses, "MAX_PENDING_BYTES", max_pending_bytes)
    errors = []
    pending_counts = []

    def generate_frames():
        for index in range(50):
            pending_counts.append(index - len(errors))
            yield create_frame(1.0 + index)

    resolver = recorded_poses.RecordedPoseResolver(FrameNames(target_frame="base"), [], errors.append)
    assert list(resolver.resolve_frames(generate_frames())) == []
    assert (len(errors), max(pending_counts)) == (50, expected_pending_count)

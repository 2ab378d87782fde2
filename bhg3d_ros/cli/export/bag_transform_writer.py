"""A recording's TF, copied into the output bag."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import groupby

from rosbags.interfaces import (
    Connection,
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import Writer

from bhg3d_ros.messages.codecs.message_types import Message
from bhg3d_ros.messages.codecs.rosbags_factory import TYPESTORE, create_header, create_message
from bhg3d_ros.sources.bags.transform_sample import TransformSample

_INFINITE_DURATION = QosTime(sec=9223372036, nsec=854775807)
STATIC_TF_QOS = Qos(
    history=QosHistory.KEEP_LAST,
    depth=1,
    reliability=QosReliability.RELIABLE,
    durability=QosDurability.TRANSIENT_LOCAL,
    deadline=_INFINITE_DURATION,
    lifespan=_INFINITE_DURATION,
    liveliness=QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_INFINITE_DURATION,
    avoid_ros_namespace_conventions=False,
)
"""A player publishes with the recorded QoS, and tf2 subscribes to /tf_static as transient local."""
_MESSAGE_TYPE = "tf2_msgs/msg/TFMessage"
_MAX_PENDING_TRANSFORMS = 100_000  # Between two results; the oldest are dropped.


class TransformWriter:
    """Writes /tf and /tf_static between the results, so that the bag's log times never decrease."""

    def __init__(self, bag: Writer) -> None:
        self._bag = bag
        self._connections: dict[str, Connection] = {}
        self._pending_samples: deque[TransformSample] = deque(maxlen=_MAX_PENDING_TRANSFORMS)
        self._static_samples: dict[str, TransformSample] = {}
        self._has_new_static_sample = False
        self._last_log_time: int | None = None

    def add_transform(self, sample: TransformSample) -> None:
        """Queue `sample` for the next `write_pending`. An unchanged static transform is ignored."""
        if not sample.is_static:
            self._pending_samples.append(sample)
        elif self._static_samples.get(sample.child_frame) != sample:
            self._static_samples[sample.child_frame] = sample
            self._has_new_static_sample = True

    def write_pending(self, log_time: int) -> None:
        """Write the queued transforms that precede a result which is logged at `log_time`, in nanoseconds.

        Each is logged at its own stamp, clamped between the previous call's `log_time` and this one.
        """
        start_time = log_time if self._last_log_time is None else min(self._last_log_time, log_time)
        if self._has_new_static_sample:  # Only the last message is latched, so each holds every transform.
            self._write_message("/tf_static", start_time, self._static_samples.values(), [STATIC_TF_QOS])
        samples = sorted(self._pending_samples, key=lambda sample: sample.nanoseconds)
        for stamp, group in groupby(samples, key=lambda sample: sample.nanoseconds):
            self._write_message("/tf", min(max(stamp, start_time), log_time), group, [])
        self._pending_samples.clear()
        self._has_new_static_sample = False
        self._last_log_time = log_time

    def write_remaining(self) -> None:
        """Write the transforms that follow the last result."""
        if self._last_log_time is not None:
            self.write_pending(self._last_log_time)

    def _write_message(
        self, topic: str, log_time: int, samples: Iterable[TransformSample], qos_profiles: list[Qos]
    ) -> None:
        if topic not in self._connections:
            self._connections[topic] = self._bag.add_connection(
                topic, _MESSAGE_TYPE, typestore=TYPESTORE, offered_qos_profiles=qos_profiles
            )
        message = create_message(
            "tf2_msgs/TFMessage", transforms=[_encode_transform(sample) for sample in samples]
        )
        self._bag.write(self._connections[topic], log_time, TYPESTORE.serialize_cdr(message, _MESSAGE_TYPE))


def _encode_transform(sample: TransformSample) -> Message:
    transform = create_message(
        "geometry_msgs/Transform",
        translation=create_message(
            "geometry_msgs/Vector3", **dict(zip("xyz", sample.translation, strict=True))
        ),
        rotation=create_message(
            "geometry_msgs/Quaternion", **dict(zip("xyzw", sample.rotation, strict=True))
        ),
    )
    header = create_header(sample.nanoseconds, sample.parent_frame)
    return create_message(
        "geometry_msgs/TransformStamped",
        header=header,
        child_frame_id=sample.child_frame,
        transform=transform,
    )

"""Lookups over recorded transforms, with tf2's rules and without ROS."""

from __future__ import annotations

import math
from bisect import bisect_left
from operator import attrgetter

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import create_pose
from bhg3d_ros.sources.bags.transform_sample import TransformSample

HISTORY_NANOSECONDS = 30 * 10**9
"""How long before a frame's newest transform its older ones are retained."""
MAX_HISTORY_LENGTH = 30_000
"""Transforms retained for each frame, whatever their stamps."""
_MAX_REORDER_NANOSECONDS = 10**9
_QUATERNION_TOLERANCE = 0.01  # Of the squared norm, as in tf2.
_get_stamp = attrgetter("nanoseconds")


class TransformBuffer:
    """A tree of frames, each with one static transform or a bounded history of dynamic ones."""

    def __init__(self) -> None:
        self._histories: dict[str, list[TransformSample]] = {}  # By child frame, sorted by stamp.
        self._frame_ids: set[str] = set()

    def get_frame_ids(self) -> list[str]:
        """Return every parent and child frame added so far, sorted."""
        return sorted(self._frame_ids)

    def is_clock_reset(self, sample: TransformSample) -> bool:
        """Return whether `sample` is so much older than its frame's history that it replaces it."""
        history = self._histories.get(sample.child_frame)
        return bool(history and sample.nanoseconds < history[-1].nanoseconds - _MAX_REORDER_NANOSECONDS)

    def add_transform(self, sample: TransformSample) -> None:
        """Store `sample`. As in tf2, an invalid one is ignored, and so is a repeated stamp."""
        if not _is_valid(sample):
            return
        self._frame_ids.update((sample.parent_frame, sample.child_frame))
        history = self._histories.setdefault(sample.child_frame, [])
        if sample.is_static or (history and history[-1].is_static) or self.is_clock_reset(sample):
            history.clear()
        index = bisect_left(history, sample.nanoseconds, key=_get_stamp)
        if index < len(history) and history[index].nanoseconds == sample.nanoseconds:
            return
        history.insert(index, sample)
        # The last expired sample stays, as the lower bound for interpolation.
        expiry_stamp = history[-1].nanoseconds - HISTORY_NANOSECONDS
        while len(history) > MAX_HISTORY_LENGTH or (
            len(history) > 1 and history[1].nanoseconds < expiry_stamp
        ):
            del history[0]

    def lookup_pose(self, target_frame: str, source_frame: str, stamp: int) -> Array:
        """Return the (4, 4) pose of `source_frame` in `target_frame` at `stamp`, in nanoseconds.

        Raises LookupError if the frames are not connected, or if the pose would need extrapolation.
        """
        for frame_id in (target_frame, source_frame):
            if frame_id not in self._frame_ids:
                raise LookupError(f"frame {frame_id!r} is not in the recorded TF")
        target_path = self._find_path_to_root(target_frame, stamp)
        source_path = self._find_path_to_root(source_frame, stamp)
        ancestor = next((frame_id for frame_id in source_path if frame_id in target_path), None)
        if ancestor is None:
            raise LookupError(
                f"the frames are in separate trees, with roots {source_path[-1]!r} and {target_path[-1]!r}"
            )
        target_pose = self._compose_poses(target_path[: target_path.index(ancestor)], stamp)
        source_pose = self._compose_poses(source_path[: source_path.index(ancestor)], stamp)
        return np.linalg.solve(target_pose, source_pose)

    def _find_path_to_root(self, frame_id: str, stamp: int) -> list[str]:
        """Return `frame_id` and its ancestors at `stamp`, ending at the root."""
        path = [frame_id]
        while history := self._histories.get(path[-1]):
            index = max(bisect_left(history, stamp + 1, key=_get_stamp) - 1, 0)
            parent_frame = history[index].parent_frame
            if parent_frame in path:
                raise LookupError(f"the recorded TF has a cycle through frame {parent_frame!r}")
            path.append(parent_frame)
        return path

    def _compose_poses(self, path: list[str], stamp: int) -> Array:
        """Return the pose of the first frame of `path` in the parent of the last."""
        pose = np.eye(4)
        for frame_id in path:
            pose = _interpolate_history(self._histories[frame_id], stamp) @ pose
        return pose


def _is_valid(sample: TransformSample) -> bool:
    norm = math.hypot(*sample.rotation)
    return (
        sample.parent_frame != sample.child_frame
        and "" not in (sample.parent_frame, sample.child_frame)
        and all(map(math.isfinite, sample.translation))
        and abs(norm * norm - 1) < _QUATERNION_TOLERANCE
    )


def _interpolate_history(history: list[TransformSample], stamp: int) -> Array:
    """Return the (4, 4) pose at `stamp`: linear in translation, and spherical-linear in rotation."""
    oldest = history[0]
    newest = history[-1]
    if newest.is_static:
        return create_pose(Rotation.from_quat(newest.rotation), np.array(newest.translation))
    if not oldest.nanoseconds <= stamp <= newest.nanoseconds:
        nearest = oldest if stamp < oldest.nanoseconds else newest
        raise LookupError(
            f"it needs extrapolation; the nearest transform of frame {nearest.child_frame!r} "
            f"is at {nearest.nanoseconds / 1e9:.3f} s"
        )
    index = bisect_left(history, stamp + 1, key=_get_stamp)
    earlier = history[index - 1]
    rotation = Rotation.from_quat(earlier.rotation)
    translation = np.array(earlier.translation, float)
    if earlier.nanoseconds < stamp and history[index].parent_frame == earlier.parent_frame:
        later = history[index]
        fraction = (stamp - earlier.nanoseconds) / (later.nanoseconds - earlier.nanoseconds)
        rotation_vector = (rotation.inv() * Rotation.from_quat(later.rotation)).as_rotvec()
        rotation = rotation * Rotation.from_rotvec(fraction * rotation_vector)
        translation += fraction * (np.array(later.translation) - translation)
    return create_pose(rotation, translation)

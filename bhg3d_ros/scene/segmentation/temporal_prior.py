"""The previous frame's objects as evidence, so that an uncertain pair does not change in every frame."""

from collections.abc import Sequence

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, subtract
from bhg3d_ros.scene.segmentation import group_statistics as column
from bhg3d_ros.scene.segmentation.group_statistics import get_centroid

_JOINED_LOG_ODDS = 2.5  # added for a pair that was one object
_SEPARATE_LOG_ODDS = 10.0  # subtracted for one that was two: objects often come to overlap in the image
_MAX_DISTANCE = 0.025  # metres from a fragment to a previous point
_MAX_NEIGHBOUR_CELL_COUNT = 100  # of a fragment, that are expected within that distance of its centroid
_POINT_STRIDE = 23
_MIN_CELL_COUNT = 4  # of a fragment that votes


class TemporalPrior:
    """Assigns the fragments with `statistics` to the nearest of `previous_clouds`, in the sensor's frame."""

    def __init__(self, statistics: Array, previous_clouds: Sequence[Array], sensor_pose: Array) -> None:
        """The clouds are (N, 3) in the frame of the results, into which `sensor_pose` (4, 4) transforms."""
        samples = [cloud[::_POINT_STRIDE] for cloud in previous_clouds]
        points = (np.concatenate(samples) - sensor_pose[:3, 3]) @ sensor_pose[:3, :3]
        point_labels = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
        self._label_count = len(samples) + 1
        nearest_indices, neighbour_counts = _find_nearest_points(statistics, points)
        self.labels = np.append(point_labels + 1, 0)[nearest_indices]
        """(F,) the previous object of each fragment, from 1; 0 for none."""
        self._cell_counts = statistics[:, column.COUNT]
        # A few stray cells must not tie an object that comes into view to the one that hid it.
        seen_fractions = (
            _POINT_STRIDE * neighbour_counts / self._cell_counts.clip(1, _MAX_NEIGHBOUR_CELL_COUNT)
        )
        self._vote_counts = self._cell_counts * np.minimum(seen_fractions, 1.0)

    def compute_log_odds(self, pairs: Array, parents: Array) -> Array:
        """Return the evidence (P,) that each of `pairs` (P, 2) of roots among `parents` is one object."""
        keys = parents * self._label_count + self.labels
        votes = np.bincount(keys, self._vote_counts, len(parents) * self._label_count)
        votes = votes.reshape(-1, self._label_count)[pairs.T]
        large, small = votes[..., 1:] / np.bincount(parents, self._cell_counts)[pairs.T, None]
        joined_fractions = (large * small).sum(axis=1)
        separate_fractions = large.sum(axis=1) * small.sum(axis=1) - joined_fractions
        return np.asarray(_JOINED_LOG_ODDS * joined_fractions - _SEPARATE_LOG_ODDS * separate_fractions)


@kernel
def _find_nearest_points(statistics: Array, points: Array) -> tuple[Array, Array]:
    """Return per fragment the nearest of `points` (N, 3) within _MAX_DISTANCE, or -1, and their count."""
    counts = np.zeros(len(statistics))
    indices = np.full(len(statistics), -1)
    for fragment in range(len(statistics)):
        centroid = get_centroid(statistics, fragment)
        min_squared_distance = _MAX_DISTANCE**2
        for index in range(len(points) * (statistics[fragment, column.COUNT] >= _MIN_CELL_COUNT)):
            offset = subtract(get_row(points, index), centroid)
            counts[fragment] += dot(offset, offset) < _MAX_DISTANCE**2
            if dot(offset, offset) < min_squared_distance:
                min_squared_distance = dot(offset, offset)
                indices[fragment] = index
    return indices, counts

"""The world's free space and obstacles, from earlier frames. In metres, in the world's frame."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import measure_clearances
from bhg3d_ros.scene.obstacles import VOXEL_SIZE, find_obstacles
from bhg3d_ros.world.view import View, find_free_points

MAX_KEYFRAME_COUNT = 8
MAX_OBSTACLE_COUNT = 100_000
_MIN_KEYFRAME_DISTANCE = 0.08
_MAX_KEYFRAME_COSINE = np.cos(np.radians(12))
_MAX_OBJECT_CONFLICT_FRACTION = 0.15  # of a segment's cells in a keyframe's free space
_MAX_STRUCTURE_CONFLICT_COUNT = 40  # blocks, likewise


class KnownSpace(NamedTuple):
    """What earlier frames have measured. The default is nothing."""

    keyframes: tuple[RangeImage, ...] = ()
    """Newest first."""
    obstacles: Array = np.empty((0, 3))
    """(M, 3), newest first."""

    def is_keyframe_due(self, view: View) -> bool:
        """Return whether the camera of `view` has moved away from that of the latest keyframe."""
        return not (self.keyframes and _is_same_pose(self.keyframes[0], view.range_image))

    def transform_space(self, motion: Array) -> KnownSpace:
        """Return the space after the rigid `motion` (4, 4)."""
        keyframes = tuple(keyframe.transform(motion) for keyframe in self.keyframes)
        return KnownSpace(keyframes, transform_points(self.obstacles, motion))

    def drop_outdated_keyframes(self, view: View) -> KnownSpace:
        """Return the space without the keyframes that saw through something that `view` shows."""
        patches = view.frame.surfaces.patches
        workspace = view.frame.surfaces.workspace
        is_flat = (patches.labels >= 0) & (patches.ranges < workspace.crop.max_range)
        block_points = workspace.transform_to_results(patches.points[is_flat])
        samples = [cloud[:: len(cloud) // 64 + 1].copy() for cloud in view.clouds]
        keyframes = tuple(
            keyframe
            for keyframe in self.keyframes
            if find_free_points(keyframe, block_points).sum() <= _MAX_STRUCTURE_CONFLICT_COUNT
            and all(
                find_free_points(keyframe, rows).mean() <= _MAX_OBJECT_CONFLICT_FRACTION for rows in samples
            )
        )
        return self._replace(keyframes=keyframes)

    def add_keyframe(self, view: View) -> KnownSpace:
        """Return the space with `view`, which replaces a keyframe of about the same pose."""
        others = [keyframe for keyframe in self.keyframes if not _is_same_pose(keyframe, view.range_image)]
        surfaces = view.frame.surfaces
        seen_obstacles = find_obstacles(surfaces.binning, view.frame.object_cells, surfaces.workspace)
        obstacles = self.merge_obstacles(seen_obstacles, view.range_image, surfaces.workspace.crop.max_range)
        return KnownSpace((view.range_image, *others)[:MAX_KEYFRAME_COUNT], obstacles)

    def merge_obstacles(self, seen_obstacles: Array, range_image: RangeImage, max_range: float) -> Array:
        """Return `seen_obstacles` (N, 3), and the known ones that `range_image` does not show."""
        is_visible = measure_clearances(range_image, self.obstacles) > -VOXEL_SIZE
        offsets = self.obstacles - range_image.position
        is_visible &= np.einsum("ij,ij->i", offsets, offsets) < max_range**2
        kept_obstacles = self.obstacles[~is_visible]
        is_repeated = np.isin(compute_voxel_keys(kept_obstacles), compute_voxel_keys(seen_obstacles))
        return np.vstack([seen_obstacles, kept_obstacles[~is_repeated]])[
            : max(MAX_OBSTACLE_COUNT, len(seen_obstacles))
        ]


def compute_voxel_keys(points: Array) -> Array:
    """Return an integer (N,) for the obstacle voxel of each of `points` (N, 3)."""
    x, y, z = np.floor(points / VOXEL_SIZE).astype(np.int64).T
    return np.asarray(x + (y << 21) + (z << 42))


def _is_same_pose(first: RangeImage, second: RangeImage) -> bool:
    is_near = np.linalg.norm(first.position - second.position) < _MIN_KEYFRAME_DISTANCE
    return bool(is_near and first.axes[2] @ second.axes[2] > _MAX_KEYFRAME_COSINE)

"""Scores camera poses by how much uncertain surface and unknown space they would show. In metres."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from scipy.special import entr

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel
from bhg3d_ros.core.numerics.linear_algebra import dot, get_row, subtract
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.space import locate_point
from bhg3d_ros.scene.obstacles import VOXEL_SIZE
from bhg3d_ros.scene.result import Scene, SceneObject
from bhg3d_ros.scene.workspace import validate_pose

_CELL_ANGLE = 0.012  # radians, of the depth buffer
_STRIDE = 6  # One generated or observed point in this many is used.
_MIN_FACING_COSINE = 0.2
_MAX_VISIBLE_DEPTH = 0.015  # behind the depth buffer
_UNKNOWN_SPACING = 0.025  # of the samples of unknown space
_UNKNOWN_OFFSETS = _UNKNOWN_SPACING * (np.argwhere(np.ones((9, 9, 9))) - 4)  # around each object's centre
_UNKNOWN_ENTROPY = 0.15  # bits for each cross-section of such a sample: most unknown space is empty
_AZIMUTHS = np.radians([0, 40, -40, 80, -80, 130, -130, 180])  # of a suggested view, from the present one
_TILTS = np.radians([0, 25, -25])
_ELEVATION_RANGE = np.radians([8, 89])


class _Targets(NamedTuple):
    """N uncertain points."""

    points: Array
    normals: Array  # zero for a sample of space
    gains: Array  # bits times square centimetres


def validate_poses(poses: ArrayLike) -> list[Array]:
    """Return each of the rigid transforms `poses` (N, 4, 4), or raise ValueError."""
    camera_poses = np.asarray(poses, np.float64)
    if camera_poses.ndim != 3:
        raise ValueError(f"poses must have shape (N, 4, 4); got {camera_poses.shape}")
    return [validate_pose(pose, f"poses[{index}]") for index, pose in enumerate(camera_poses)]


def suggest_view(scene: Scene, objects: Sequence[SceneObject]) -> Array | None:
    """Return the sensor pose (4, 4) with the most gain about `objects` of `scene`, or None without any."""
    if not objects:
        return None
    poses = list(_propose_views(scene, objects))
    return poses[compute_view_gains(scene, objects, poses).argmax()]


def compute_view_gains(scene: Scene, objects: Sequence[SceneObject], camera_poses: Sequence[Array]) -> Array:
    """Return the expected gain (N,) about `objects` of `scene` for N `camera_poses`."""
    if not objects:
        return np.zeros(len(camera_poses))
    field_of_view = scene.field_of_view
    crop = objects[0].decomposition.part_tree.config.crop
    targets = _collect_targets(scene, objects)
    occluders = [scene.obstacles]
    for item in scene.objects:
        occluders += [
            item.points[::_STRIDE],
            item.completion.points[item.completion.probability > 0.5][::_STRIDE],
        ]
    occluder_points = np.vstack(occluders)
    scale = field_of_view.cell_angle / _CELL_ANGLE
    depth_buffer = field_of_view._replace(
        cell_angle=_CELL_ANGLE,
        centre_column=scale * field_of_view.centre_column,
        centre_row=scale * field_of_view.centre_row,
        ranges=np.empty(np.ceil(np.multiply(scale, field_of_view.ranges.shape)).astype(int), np.float32),
    )
    gains = np.empty(len(camera_poses))
    for index, pose in enumerate(camera_poses):
        open_targets = targets._replace(
            gains=targets.gains * ~_is_behind_support(scene, targets.points, pose[:3, 3])
        )
        gains[index] = _sum_visible_gains(
            depth_buffer.transform(pose), occluder_points, open_targets, crop.min_range, crop.max_range
        )
    return gains


def _propose_views(scene: Scene, objects: Sequence[SceneObject]) -> Array:
    """Return poses (N, 4, 4) around `objects` of `scene`, at the camera's present distance from them."""
    centre = np.mean([item.points.mean(axis=0) for item in objects], axis=0)
    range_image = scene.range_image
    up = scene.up if scene.up is not None else scene.support.normal if scene.support else np.eye(3)[2]
    distance = np.linalg.norm(centre - range_image.position)
    forward = (centre - range_image.position) / distance
    aim, _ = Rotation.align_vectors([forward], [range_image.axes[2]])
    side = np.cross(up, forward) + 1e-6 * range_image.axes[0]
    side /= np.linalg.norm(side)
    elevation = np.arcsin(np.clip(-forward @ up, -1, 1))
    poses = []
    for tilt in np.unique(np.clip(elevation + _TILTS, *_ELEVATION_RANGE) - elevation):
        for azimuth in _AZIMUTHS:
            turn = Rotation.from_rotvec(azimuth * up) * Rotation.from_rotvec(tilt * side)
            pose = np.eye(4)
            pose[:3, :3] = (turn * aim).as_matrix() @ scene.sensor_pose[:3, :3]
            pose[:3, 3] = centre - distance * turn.apply(forward)
            poses.append(pose)
    return np.array(poses)


def _collect_targets(scene: Scene, objects: Sequence[SceneObject]) -> _Targets:
    """Return the generated points of `objects`, and samples of the unknown space around them."""
    parts = []
    for item in objects:
        spacing = item.decomposition.part_tree.config.completion.spacing
        probability = item.completion.probability[::_STRIDE]
        gains = (entr(probability) + entr(1 - probability)) / np.log(2) * _STRIDE * (100 * spacing) ** 2
        parts.append((item.completion.points[::_STRIDE], item.completion.normals[::_STRIDE], gains))
    samples = []
    for item in objects:
        points = _UNKNOWN_SPACING * np.round(item.points.mean(axis=0) / _UNKNOWN_SPACING) + _UNKNOWN_OFFSETS
        samples.append(points[item.support.measure_heights(points) > VOXEL_SIZE] if item.support else points)
    points = np.unique(np.vstack(samples).round(6), axis=0)
    points = points[~(scene.clearances(points) > -VOXEL_SIZE)]
    gains = np.full(len(points), _UNKNOWN_ENTROPY * (100 * _UNKNOWN_SPACING) ** 2)
    parts.append((points, np.zeros_like(points), gains))
    return _Targets(*map(np.concatenate, zip(*parts, strict=True)))


def _is_behind_support(scene: Scene, points: Array, position: Array) -> Array:
    """Return a mask (N,) of the `points` (N, 3) that a support, measured or not, hides from `position`."""
    is_hidden = np.zeros(len(points), bool)
    for support in scene.supports:
        if (camera_height := support.measure_heights(position)) < 0:
            heights = support.measure_heights(points)
            fractions = camera_height / (camera_height - np.maximum(heights, 0))
            crossings = position + fractions[:, None] * (points - position)
            is_hidden |= (heights > -VOXEL_SIZE) & (support.measure_insets(crossings) > 0)
    return is_hidden


@kernel
def _sum_visible_gains(
    depth_buffer: RangeImage, occluders: Array, targets: _Targets, min_range: float, max_range: float
) -> float:
    """Draw `occluders` (M, 3) into `depth_buffer`, and return the gain of the `targets` that it shows."""
    ranges = depth_buffer.ranges
    row_count, column_count = ranges.shape
    ranges[:] = max_range
    for x, y, z in occluders:
        row, column, point_range = locate_point(depth_buffer, x, y, z)
        if 0 < row < row_count - 1 and 0 < column < column_count - 1:
            radius = int(0.5 * VOXEL_SIZE / (_CELL_ANGLE * max(point_range, VOXEL_SIZE)) + 0.3)
            for i in range(max(row - radius, 0), min(row + radius + 1, row_count)):
                for j in range(max(column - radius, 0), min(column + radius + 1, column_count)):
                    ranges[i, j] = min(ranges[i, j], point_range)
    total = 0.0
    for i in range(len(targets.points)):
        point = get_row(targets.points, i)
        normal = get_row(targets.normals, i)
        row, column, point_range = locate_point(depth_buffer, point[0], point[1], point[2])
        cosine = dot(normal, subtract(get_row(depth_buffer.position[None], 0), point)) / point_range
        if (
            0 < row < row_count - 1
            and 0 < column < column_count - 1
            and min_range < point_range < ranges[row, column] + _MAX_VISIBLE_DEPTH
            and cosine >= _MIN_FACING_COSINE * dot(normal, normal)
        ):
            total += targets.gains[i]
    return total

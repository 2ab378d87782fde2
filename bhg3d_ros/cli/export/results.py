"""The result of a shape or a scene, in the one form that every output reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.role_names import describe_missing_role
from bhg3d_ros.core.sensing.frame import Frame, find_zero_points

if TYPE_CHECKING:
    from bhg3d_ros.core.completion.surface_completion import Completion
    from bhg3d_ros.core.geometry.plane import Plane
    from bhg3d_ros.core.parts.decomposition import Decomposition
    from bhg3d_ros.grasping.gripper import Gripper
    from bhg3d_ros.grasping.results import GraspList
    from bhg3d_ros.ros.decomposition.pose_resolution import FramePoses
    from bhg3d_ros.scene.result import Scene, SceneObject
    from bhg3d_ros.scene.supports.structure import Container


@dataclass(frozen=True, eq=False)
class ShapeObject:
    """A single shape, with the attributes of a `SceneObject`."""

    decomposition: Decomposition
    id: int = 1
    detection: None = None

    @cached_property
    def completion(self) -> Completion:
        """The generated surface, with the default spacing and tolerance."""
        return self.decomposition.complete()


class FrameResult(NamedTuple):
    """One input frame and its objects. Lengths are in the input's unit."""

    frame: Frame
    """As it was read: `poses` have not been applied."""
    poses: FramePoses | None
    """From the recorded TF. If None, the results are in the frame of the input points."""
    objects: Sequence[ShapeObject | SceneObject]
    viewpoint: Array | None
    """(3,) the sensor's position in the frame of the results; None for a whole shape."""
    zeros_are_holes: bool
    """Whether every input row of zeros is a hole, as in a camera's view. Otherwise only repeated ones are."""
    scene: Scene | None = None
    """None for a shape."""
    gripper: Gripper | None = None
    grasps: GraspList | None = None
    """For `gripper`. Both are None without --grasps."""
    grasp_role: str | None = None
    """The value of --role."""

    @property
    def frame_id(self) -> str | None:
        """The TF frame of the results; None for a file."""
        if self.poses is not None:
            return self.poses.frame
        return None if self.frame.stamp is None else self.frame.frame_id

    @property
    def sensor_frame_id(self) -> str:
        """The TF frame of the label images; empty for a file."""
        return self.frame.frame_id if self.poses is None else self.poses.sensor_frame

    @property
    def support(self) -> Plane | None:
        """The support that holds most objects; None for a shape, or if none was found."""
        return None if self.scene is None else self.scene.support

    @property
    def supports(self) -> tuple[Plane, ...]:
        """The scene's supports. A shape has none."""
        return () if self.scene is None else self.scene.supports

    @property
    def containers(self) -> tuple[Container, ...]:
        """The scene's containers. A shape has none."""
        return () if self.scene is None else self.scene.containers

    def get_structure_indices(self, item: ShapeObject | SceneObject) -> tuple[int | None, int | None]:
        """Return the indices of the support and of the container of `item`. Either may be None."""
        if self.scene is None or isinstance(item, ShapeObject):
            return None, None
        return self.scene.get_support_index(item), self.scene.get_container_index(item)

    def compute_points(self) -> Array:
        """Return the (N, 3) input points in the frame of the results, with NaN for holes."""
        points = transform_frame_points(self.frame, self.poses, self.zeros_are_holes)
        if self.zeros_are_holes:
            return points
        object_labels, _ = self.compute_labels()
        is_hole = find_zero_points(points) & (object_labels < 0)  # `decompose` labels repeated zeros -1.
        return np.where(is_hole[:, None], np.nan, points)

    def compute_labels(self) -> tuple[Array, Array]:
        """Return the (N,) object ids and the (N,) part ids of the input points; -1 is no label."""
        if self.scene is not None:
            return self.scene.object_labels.ravel(), self.scene.part_labels.ravel()
        (shape,) = self.objects
        part_labels = shape.decomposition.labels
        return np.where(part_labels < 0, -1, shape.id), part_labels

    def format_grasp_summary(self) -> str:
        """Return one line on `grasps`, which must not be None, or that no part has `grasp_role`."""
        assert self.grasps is not None
        roles = [part.role for item in self.objects for part in item.decomposition.parts]
        if self.grasp_role is not None and self.grasp_role not in roles:
            return describe_missing_role(self.grasp_role, roles)
        return self.grasps.format_summary()

    def get_warnings(self) -> tuple[str, ...]:
        """Return the warnings of the scene and of its poses. A shape has none."""
        if self.scene is None:
            return ()
        if self.poses is None:
            return self.scene.warnings
        return self.scene.warnings + self.poses.get_warnings(self.scene.has_structure)

    def compute_view_up(self, forward: Array) -> Array:
        """Return the up vector of the sensor's view along `forward`. Both are (3,), in the results' frame."""
        rotation = np.eye(3) if self.poses is None else self.poses.sensor_pose[:3, :3]
        direction = forward @ rotation
        if np.abs(direction).argmax() != 2:
            return rotation[:, 2]  # A sensor that looks along x or y has z up.
        # An optical frame looks along z with y down; the RealSense Viewer's export, along -z with y up.
        return -np.sign(direction[2]) * rotation[:, 1]


def transform_frame_points(frame: Frame, poses: FramePoses | None, zeros_are_holes: bool) -> Array:
    """Return `frame.points` as (N, 3), in the frame of the results that `poses` define.

    If `zeros_are_holes`, rows of zeros become NaN.
    """
    points = frame.points.reshape(-1, 3)
    if zeros_are_holes:
        points = np.where(find_zero_points(points)[:, None], np.nan, points)
    if poses is None:
        return points
    pose = (poses.sensor_pose @ poses.cloud_pose).astype(points.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        return transform_points(points, pose)

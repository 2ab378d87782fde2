"""Renders a workcell with the simulated D435, together with its ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros import Pipeline
from bhg3d_ros.array_types import Array
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.sources.camera import render
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.workcells.furniture import Furniture


class WorkcellFrame(NamedTuple):
    """One view of a workcell. In metres."""

    points: Array
    """(H, W, 3) float32 in the optical frame; NaN in holes."""
    labels: Array
    """(H, W) 1 + the index into `objects`; 0 for structure and for holes."""
    sensor_pose: Array
    """(4, 4) from the optical frame to the world frame, which has z up."""
    objects: tuple[Mesh, ...]
    """In the world frame."""
    furniture: Furniture
    """Has the true supports and containers, in the world frame."""

    def process_points(self, pipeline: Pipeline, is_pose_given: bool) -> Scene:
        """Return the scene that `pipeline` finds, given both `sensor_pose` and `up`, or neither."""
        if is_pose_given:
            return pipeline.process(self.points, sensor_pose=self.sensor_pose, up=(0, 0, 1))
        return pipeline.process(self.points)


def render_workcell(furniture: Furniture, objects: Sequence[Mesh], rng: np.random.Generator) -> WorkcellFrame:
    """Return a view of `objects` and `furniture` from a random pose in its `camera_range`."""
    sensor_pose = furniture.camera_range.sample_pose(rng)
    points, mesh_indices, _ = render([*objects, *furniture.meshes], sensor_pose, rng)
    labels = np.where(mesh_indices < len(objects), mesh_indices + 1, 0)
    return WorkcellFrame(points, labels, sensor_pose, tuple(objects), furniture)

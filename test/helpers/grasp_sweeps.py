"""Collisions of a gripper along its approach."""

from bhg3d_ros import Gripper


def count_swept_points(grasp, points, gripper=None):
    """Return how many of `points` (N, 3) the open gripper hits on its approach, counted once per box."""
    gripper = gripper or Gripper()
    local_points = (points - grasp.pose[:3, 3]) @ grasp.pose[:3, :3]
    boxes = gripper.compute_boxes(grasp.width)
    boxes[:, 0, 0] -= gripper.approach
    return sum(((low < local_points) & (local_points < high)).all(axis=1).sum() for low, high in boxes)

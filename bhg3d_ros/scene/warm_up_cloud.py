"""A small synthetic cloud that exercises every kernel of the pipeline, so that all are compiled."""

import numpy as np

from bhg3d_ros.array_types import Array


def create_warm_up_cloud() -> Array:
    """Return (N, 3) points of a mug, a ball and a box in a tote, in metres in an optical frame.

    Occluded points are included; binning discards them.
    """
    u, v = (grid.ravel() for grid in np.mgrid[0:1:200j, 0:1:200j])
    cosine = np.cos(2 * np.pi * u)
    sine = np.sin(2 * np.pi * u)
    polar_angle = np.pi * v
    ones = np.ones_like(u)

    support = (0.5 * u - 0.25, 0.4 * v - 0.2, 0 * u)
    wall = (0.5 * u - 0.25, 0.2 * ones, 0.15 * v)
    side_walls = (np.repeat((-0.25, 0.25), len(u)), np.tile(0.4 * u - 0.2, 2), np.tile(0.15 * v, 2))
    mug_body = (0.04 * cosine, 0.04 * sine, 0.1 * v)
    handle_radius = 0.028 + 0.006 * cosine
    mug_handle = (
        0.04 + handle_radius * np.sin(polar_angle),
        0.006 * sine,
        0.05 + handle_radius * np.cos(polar_angle),
    )
    ring_radius = 0.03 * np.sin(polar_angle)
    ball = (ring_radius * cosine - 0.11, ring_radius * sine, 0.03 + 0.03 * np.cos(polar_angle))
    box_top = (0.12 + 0.08 * u, 0.06 * v, 0.05 * ones)
    box_front = (0.12 + 0.08 * u, 0 * u, 0.05 * v)
    box_side = (0.12 * ones, 0.06 * u, 0.05 * v)

    points = np.hstack(
        [support, wall, side_walls, mug_body, mug_handle, ball, box_top, box_front, box_side]
    ).T
    optical_rotation = np.array([(1, 0, 0), (0, -0.6, -0.8), (0, 0.8, -0.6)])
    return points @ optical_rotation.T + (0, 0, 0.5)

"""Compiles the world's kernels before its first frame."""

import numpy as np

from bhg3d_ros.config import Config
from bhg3d_ros.scene.warm_up_cloud import create_warm_up_cloud
from bhg3d_ros.world.world_model import World


def warm_up_world(config: Config) -> None:
    """Compile, or load from the cache, the kernels that `World` needs besides those of `Pipeline`."""
    world = World(Config(model=config.model).updated({"tracking.recluster_every": 1}))
    points = create_warm_up_cloud()
    for shift in (0.0, 0.003):  # The second pose needs refinement.
        pose = np.eye(4)
        pose[0, 3] = shift
        scene = world.integrate(points, pose, up=None)
    _ = scene.part_labels, scene.suggest_view()

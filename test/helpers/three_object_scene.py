"""A simulated mug, can and box on a support. Lengths are in metres, in a world frame with z up."""

import numpy as np

from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.mesh_primitives import create_box_mesh, revolve_profile

CAMERA_POSE = orbit(0.55, 45, 0)
CAN_BASE = (0.2, -0.15, 0)
BOX_SIZE = (0.05, 0.07, 0.12)
BOX_CENTRE = (-0.05, 0.22, 0.06)


def create_mug():
    """Return the mug, at the origin."""
    return make_object("mug", np.random.default_rng(0)).transform_mesh((0, 0, 0), (0, 0, 1.5))


def create_can(base=CAN_BASE):
    """Return an upright cylinder whose bottom is centred on (3,) `base`."""
    return revolve_profile([(0.03, 0.0), (0.03, 0.1)]).transform_mesh(base)


def render_objects(meshes=None):
    """Render `meshes` from CAMERA_POSE; by default the mug, the can and the box, in that order."""
    if meshes is None:
        meshes = [create_mug(), create_can(), create_box_mesh(BOX_SIZE).transform_mesh(BOX_CENTRE)]
    return render(meshes, CAMERA_POSE, np.random.default_rng(0))

"""Frames of a tote, a shelf and steps with generated objects that do not touch. They need no physics."""

from functools import cache

import numpy as np

from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulated import arrange_row
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.workcells.frames import render_workcell
from evaluation.workcells.furniture import create_furniture

DEFAULT_KINDS = {
    "tote": ("mug", "can", "fruit"),
    "shelf": ("mug", "can", "fruit", "cup"),
    "steps": ("mug", "can", "fruit", "cup"),
}


@cache
def render_workcell_frame(kind, object_kinds=None, seed=0):
    """Return a read-only `WorkcellFrame` of `kind`, with the benchmark's random dimensions and camera pose.

    `object_kinds` is a tuple, which is divided in order between the levels, lowest first. () gives none.
    In `labels`, object i is i + 1 and structure is 0; `assert_objects_found` takes `labels - 1`.
    """
    rng = np.random.default_rng(seed)
    furniture = create_furniture(kind, rng)
    object_kinds = DEFAULT_KINDS[kind] if object_kinds is None else object_kinds
    objects = []
    for region, names in zip(
        furniture.regions, np.array_split(object_kinds, len(furniture.regions)), strict=True
    ):
        # A row runs along y, and is rotated to the longer side of a tote.
        rotation = (0, 0, np.pi / 2 if region.size[0] > region.size[1] else 0)
        for model in arrange_row([make_object(str(name), rng) for name in names]):
            mesh = Mesh(model.vertices, model.faces).transform_mesh(region.centre, rotation)
            fits_region = np.all(abs(mesh.vertices - region.centre)[:, :2] < region.size / 2)
            assert fits_region, f"{names} do not fit in a {kind} of size {region.size}"
            objects.append(mesh)
    frame = render_workcell(furniture, objects, rng)
    for array in (frame.points, frame.labels, frame.sensor_pose):
        array.flags.writeable = False
    return frame

"""A scene with several supports and containers, whose structure is set by hand. The frame has z up."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation
from three_object_scene import CAMERA_POSE, render_objects

from bhg3d_ros import Pipeline
from bhg3d_ros.core.geometry.plane import NO_PLANE, create_plane
from bhg3d_ros.scene.supports.structure import Container, Placement, Structure

DETECTIONS = (-7, 70000, None)


def create_pose(position, rotation_vector=(0, 0, 0)):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    pose[:3, 3] = position
    return pose


def create_rectangle(pose, length, width):
    """Return the support that is centred in the xy plane of `pose`."""
    sides = [(1, 0, 0, length / 2), (0, 1, 0, width / 2), (-1, 0, 0, length / 2), (0, -1, 0, width / 2)]
    return create_plane((0, 0, 1), (0, 0, 0), np.array(sides).T.copy()).transform(pose)


SUPPORTS = (
    create_rectangle(create_pose((0, 0, 0)), 0.7, 0.9),
    create_rectangle(create_pose((-0.3, 0.3, 0.15), (0.1, 0, 0.3)), 0.2, 0.25),
)
CONTAINERS = (
    Container(create_pose((-0.2, -0.3, 0.05), (0, 0, 0.4)), np.array([0.2, 0.15, 0.1])),
    Container(create_pose((0, 0.1, 0.07), (0, 0, 1.6)), np.array([0.4, 0.25, 0.14])),
)
PLACEMENTS = (Placement(SUPPORTS[1], 1, ()), Placement(SUPPORTS[0], 1, ()), Placement(NO_PLANE, -1, ()))


def create_tote_scene():
    """Return three objects with DETECTIONS and PLACEMENTS. Container 0 is empty."""
    scene = Pipeline().process(render_objects().points, sensor_pose=CAMERA_POSE)
    objects = tuple(
        replace(item, support=support, detection=detection)
        for item, support, detection in zip(scene.objects, (*SUPPORTS[::-1], None), DETECTIONS, strict=True)
    )
    placements = tuple(PLACEMENTS[index] for index in np.argsort(scene._group_indices))
    return replace(scene, objects=objects, _structure=Structure(SUPPORTS, CONTAINERS, placements))


def remove_objects(scene, supports=(), containers=()):
    """Return `scene` with no object, and with only `supports` and `containers`."""
    return replace(scene, objects=(), _group_indices=(), _structure=Structure(supports, containers, ()))

"""Samples for the shape network: objects that the product finds in random scenes, with true shapes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bhg3d_ros import Config, Pipeline, World, decompose
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.surface_completion import CompletionInput
from bhg3d_ros.core.parts.decomposition import RELATIVE_TOLERANCE
from bhg3d_ros.core.parts.shape_model import COMPLETION_TOLERANCE
from bhg3d_ros.scene.result import Scene, SceneObject
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh, concatenate_meshes
from evaluation.workcells.fusion import perturb_pose, turn_pose
from training.networks.quantisation import quantise_features
from training.shapes.distance_field import compute_distance_field
from training.workcells.assets import Assets
from training.workcells.labelled_clouds import (
    LabelledCloud,
    Shot,
    draw_close_up,
    draw_workcell_shots,
    filter_cloud,
    measure_cloud,
)
from training.workcells.labelled_scene import FIRST_OBJECT

DISTANCE_STEP = 1 / 64
"""A stored distance times this is in voxels."""
_CONFIG = Config().updated({"model.threads": 1})
_CLOSE_UPS_PER_WORKCELL = 20
_KIND_PROBABILITIES = (0.55, 0.25, 0.2)  # of one object, a group and a pile
_FUSION_PROBABILITY = 0.13  # of a close-up
_ISOLATION_PROBABILITY = 0.12  # that one object of a view is also given to `decompose` alone
_FAR_PROBABILITY = 0.25  # of a close-up
_BIAS_PROBABILITY = 0.6  # that a sensor's calibration is off
_DISPARITY_BIAS = 0.008  # the deviation of that error, in 1/m: 8 mm at a metre
_SCAN_WEIGHT = 0.18  # of all added scans, against 1 for the other meshes
_MIN_POINT_COUNT = 200
_MIN_OBJECT_FRACTION = 0.6  # of a found object's points, on any true objects
_MIN_MEMBER_FRACTION = 0.25  # likewise, on a true object that counts as a part of it


class Sample(NamedTuple):
    """One object. Each field is int8."""

    voxels: Array
    context: Array
    distances: Array  # (GRID_SIZE,) * 3


def add_scans(assets: Assets, scans: Sequence[Mesh]) -> Assets:
    """Return `assets` with `scans`, which are then drawn outside of piles."""
    weights = np.append(assets.weights, [_SCAN_WEIGHT / len(scans) for _ in scans])
    return Assets([*assets.meshes, *scans], weights / weights.sum(), assets.piles)


def generate_samples(assets: Assets, rng: np.random.Generator) -> Iterator[Sample]:
    """Yield the objects of single views and of fused ones, without end."""
    while True:
        close_ups = [
            _vary_distance(draw_close_up(assets, rng, _KIND_PROBABILITIES), rng)
            for _ in range(_CLOSE_UPS_PER_WORKCELL)
        ]
        for index, shot in enumerate([*close_ups, *draw_workcell_shots(assets, rng)]):
            is_fused = index < len(close_ups) and rng.random() < _FUSION_PROBABILITY
            with suppress(ValueError):  # The product refuses a few of the random views as implausible.
                yield from _fuse_views(shot, rng) if is_fused else _process_view(shot, rng)


def _vary_distance(shot: Shot, rng: np.random.Generator) -> Shot:
    """Return `shot`, or the same scene from farther away through a longer lens."""
    if rng.random() > _FAR_PROBABILITY:
        return shot
    pose = shot.pose.copy()
    pose[:3, 3] -= rng.uniform(0.2, 0.5) * pose[:3, 2]
    return Shot(shot.scene, shot.camera._replace(focal_length=1.35 * shot.camera.focal_length), pose)


def _process_view(shot: Shot, rng: np.random.Generator) -> Iterator[Sample]:
    cloud = filter_cloud(measure_cloud(shot, rng), shot.pose, rng)
    if rng.random() < _BIAS_PROBABILITY:
        points = cloud.points / (1 + np.float32(rng.normal(0, _DISPARITY_BIAS)) * cloud.points[:, 2:])
        cloud = cloud._replace(points=points)
    up = (0, 0, 1) if rng.random() < 0.5 else None
    scene = Pipeline(_CONFIG).process(cloud.points, sensor_pose=shot.pose, up=up)
    matches = list(_match_objects(scene, cloud, shot.scene.get_objects()))
    for item, mesh in matches:
        yield _create_sample(item.build_completion_input(), mesh, COMPLETION_TOLERANCE)
    if matches and rng.random() < _ISOLATION_PROBABILITY:
        item, mesh = matches[rng.integers(len(matches))]
        alone = decompose(item.points, viewpoint=scene.viewpoint, config=_CONFIG).build_completion_input()
        yield _create_sample(alone, mesh, RELATIVE_TOLERANCE * alone.surface.scale)


def _fuse_views(shot: Shot, rng: np.random.Generator) -> Iterator[Sample]:
    world = World(_CONFIG)
    for azimuth in np.cumsum(rng.uniform(25, 180, rng.integers(2, 5))):
        pose = turn_pose(shot.pose, azimuth)
        cloud = measure_cloud(shot._replace(pose=pose), rng)
        scene = world.integrate(cloud.points, perturb_pose(pose, rng))
        drift = scene.sensor_pose @ np.linalg.inv(pose)
        for item, (vertices, faces) in _match_objects(scene, cloud, shot.scene.get_objects()):
            mesh = Mesh(vertices @ drift[:3, :3].T + drift[:3, 3], faces)
            yield _create_sample(item.build_completion_input(), mesh, COMPLETION_TOLERANCE)


def _match_objects(
    scene: Scene, cloud: LabelledCloud, meshes: Sequence[Mesh]
) -> Iterator[tuple[SceneObject, Mesh]]:
    """Yield each object of `scene` that `cloud` shows well, with those of `meshes` that it consists of."""
    for item in scene.objects:
        labels = cloud.labels[scene.object_labels == item.id]
        fractions = np.bincount(labels, minlength=FIRST_OBJECT + 1)[FIRST_OBJECT:] / max(len(labels), 1)
        if len(labels) >= _MIN_POINT_COUNT and fractions.sum() >= _MIN_OBJECT_FRACTION:
            members = np.flatnonzero(fractions >= min(_MIN_MEMBER_FRACTION, fractions.max()))
            yield item, concatenate_meshes([meshes[index] for index in members])


def _create_sample(completion_input: CompletionInput, mesh: Mesh, tolerance: float) -> Sample:
    grid, features = completion_input.compute_features(tolerance)
    surface = completion_input.surface
    vertices = grid.convert_points((mesh.vertices - surface.centre) / surface.scale)
    distances = np.rint(compute_distance_field(vertices, mesh.faces) / DISTANCE_STEP)
    return Sample(
        quantise_features(features.voxels), quantise_features(features.context), distances.astype(np.int8)
    )

"""The parts that `Pipeline`, `World` and `decompose` find in shapes with roles. Lengths are in metres."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from bhg3d_ros import Config, Pipeline, World, decompose
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.parts.role_features import RoleEvidence
from bhg3d_ros.core.parts.roles import LevelRoles
from bhg3d_ros.core.role_names import ROLES
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.roles.shapes import BODY
from evaluation.shape_datasets import LabelledShape, sample_whole_shape
from evaluation.workcells.physics import drop_bodies
from training.parts.observed_objects import PosedShape, arrange_shapes, perturb_pose
from training.parts.sensor_views import SensorView, render_view
from training.parts.shape_library import add_convex_body
from training.role_data.library import ShapeGroup, draw_oriented_shape

_CONFIG = Config().updated({"model.threads": 1})
_VIEWS_PER_SCENE = 2
_HEAP_PROBABILITY = 0.04
_FUSED_PROBABILITY = 0.04
_D435_PROBABILITY = 0.65  # for each view; the others have a random sensor
_FINER_LEVEL_PROBABILITY = 0.15
_MAX_MATCH_DISTANCE = 0.012  # A sample farther from every true point has the role "body".
_MIN_SHAPE_FRACTION = 0.1  # of an object's samples, for a shape to count among its families


class RoleExample(NamedTuple):
    """One level of one found object."""

    evidence: RoleEvidence
    role_counts: Array  # (P, len(ROLES)) the number of samples of each part that have each true role
    families: tuple[tuple[str, str], ...]  # the name and category of each true shape, most samples first
    is_chosen_level: bool


def observe_scene(groups: Sequence[ShapeGroup], rng: Generator) -> Iterator[RoleExample]:
    """Yield the objects in a few views of a random group or heap of shapes."""
    shapes = _create_scene(groups, rng)
    meshes = [item.transform_mesh() for item in shapes]
    face_starts = np.cumsum([0, *(len(mesh.faces) for mesh in meshes)])
    face_roles = np.concatenate([item.shape.labels[0] for item in shapes])
    config = _CONFIG.updated({"objects.max_points": int(rng.choice((512, 2048, *(1024,) * 14)))})
    world = World(config) if rng.random() < _FUSED_PROBABILITY else None
    views: list[SensorView] = []
    for _ in range(_VIEWS_PER_SCENE):
        distance = 0.38 + 0.55 * rng.beta(2, 3.2)
        pose = orbit(distance, 20 + 68 * rng.beta(2, 2.4), rng.uniform(0, 360), (0, 0, 0.03))
        view = _render_random_view(meshes, pose, rng)
        view = view._replace(true_points=view.true_points @ pose[:3, :3].T + pose[:3, 3])
        if world is None:
            views = [view]
            scene = Pipeline(config).process(view.points, sensor_pose=pose)
        else:
            views.append(view)
            scene = world.integrate(view.points, perturb_pose(pose, rng))
        true_points, mesh_indices, face_indices = map(
            np.concatenate, zip(*(view[1:] for view in views), strict=True)
        )
        tree = KDTree(true_points, balanced_tree=False, compact_nodes=False)
        for item in scene.objects:
            part_tree = item.decomposition.part_tree
            distances, nearest = tree.query(_get_samples(part_tree), distance_upper_bound=_MAX_MATCH_DISTANCE)
            is_matched = np.isfinite(distances)
            matches = nearest[is_matched]
            sample_roles = np.full(len(nearest), BODY)
            sample_roles[is_matched] = face_roles[face_starts[mesh_indices[matches]] + face_indices[matches]]
            sample_counts = np.bincount(mesh_indices[matches], minlength=len(shapes))
            true_shapes = [
                shapes[index].shape
                for index in np.argsort(-sample_counts)
                if sample_counts[index] >= _MIN_SHAPE_FRACTION * len(nearest)
            ]
            yield from _create_examples(part_tree, sample_roles, true_shapes, rng)


def observe_whole_shape(groups: Sequence[ShapeGroup], rng: Generator) -> Iterator[RoleExample]:
    """Yield the result of `decompose` for the entire surface of a random shape."""
    shape, _ = draw_oriented_shape(groups, rng)
    cloud = sample_whole_shape(shape, rng, int(rng.choice((1024, 2048, 4096))))
    part_tree = decompose(cloud.points, cloud.normals, config=_CONFIG).part_tree
    sample_roles = np.full(len(part_tree.grouping.surface.points), BODY)
    sample_roles[part_tree.grouping.surface.sample_indices] = cloud.labels[0]
    yield from _create_examples(part_tree, sample_roles, [shape], rng)


def _create_scene(groups: Sequence[ShapeGroup], rng: Generator) -> list[PosedShape]:
    oriented_shapes = [draw_oriented_shape(groups, rng) for _ in range(rng.integers(4, 10))]
    if rng.random() >= _HEAP_PROBABILITY:
        return arrange_shapes(oriented_shapes, rng)
    bodies = [add_convex_body(shape, rng).body for shape, _ in oriented_shapes]
    poses = drop_bodies(bodies, np.full(2, 0.4), True, rng)
    return [PosedShape(shape, pose) for (shape, _), pose in zip(oriented_shapes, poses, strict=True)]


def _render_random_view(meshes: Sequence[Mesh], pose: Array, rng: Generator) -> SensorView:
    if rng.random() >= _D435_PROBABILITY:
        return render_view(meshes, pose, True, rng)
    points, objects, faces = render(meshes, pose, rng)
    on_mesh = (objects >= 0) & np.isfinite(points[..., 2])
    return SensorView(points, points[on_mesh], objects[on_mesh], faces[on_mesh])


def _get_samples(part_tree: PartTree) -> Array:
    surface = part_tree.grouping.surface
    return surface.centre + surface.scale * surface.points


def _create_examples(
    part_tree: PartTree, sample_roles: Array, shapes: Sequence[LabelledShape], rng: Generator
) -> Iterator[RoleExample]:
    """Yield the chosen level of `part_tree`, and sometimes a finer one."""
    levels = [part_tree.chosen_level]
    if rng.random() < _FINER_LEVEL_PROBABILITY and levels[0] > 0:
        levels.append(max(levels[0] - int(rng.integers(1, 4)), 0))
    families = tuple((shape.name, shape.category) for shape in shapes)
    for level in levels:
        nodes, evidence = LevelRoles(part_tree, level).collect_evidence()
        role_counts = np.zeros((len(nodes), len(ROLES)))
        np.add.at(role_counts, (evidence.sample_parts, sample_roles), 1)
        yield RoleExample(evidence, role_counts, families, level == levels[0])

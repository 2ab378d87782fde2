"""Objects as `Pipeline` and `World` find them in random scenes, with their true shapes. In metres.

Surfaces are in the world frame, whose support is the plane z = 0.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from bhg3d_ros import Pipeline, World
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.sources.camera import orbit
from bhg3d_ros.sources.simulation.container_generators import create_cuboid
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.segmentation_metrics import OBJECTS_ONLY_CONFIG
from evaluation.shape_datasets import LabelledShape
from evaluation.workcells.physics import drop_bodies
from training.parts.generated_shapes import GENERATED_CATEGORY
from training.parts.labelled_surfaces import LabelledSurface
from training.parts.sensor_views import SensorView, render_view
from training.parts.shape_library import UNLABELLED_CATEGORY, LibraryShape

# It loads none of the weights that are trained on these objects.
_CONFIG = OBJECTS_ONLY_CONFIG.updated({"model.threads": 1, "model.parts": "round"})
_VIEWS_PER_SCENE = 3
_FUSED_PROBABILITY = 0.15  # for each scene
_POSE_NOISE = (0.002, np.radians(0.3))  # of a fused view
_ANNOTATION_COUNT = 4  # drawn from each shape's annotators
_MIN_SAMPLE_COUNT = 60
_MAX_MATCH_DISTANCE = 0.012  # the median from an object's samples to the true points
_MIN_SHAPE_FRACTION = 0.12  # A shape with fewer of an object's samples is treated as noise.
_MIN_GAP = 0.005  # between the bounding circles of standing shapes


class PosedShape(NamedTuple):
    """A shape, and the (4, 4) rigid transform from its frame to the world frame."""

    shape: LabelledShape
    pose: Array

    def transform_mesh(self) -> Mesh:
        """Return the shape's mesh in the world frame."""
        return Mesh(self.shape.vertices @ self.pose[:3, :3].T + self.pose[:3, 3], self.shape.faces)


class ObservedObject(NamedTuple):
    """One found object. Samples of the support and flying pixels have the nearest part's label."""

    example: LabelledSurface
    range_image: RangeImage
    shapes: tuple[PosedShape, ...]  # usually one; several if the scene stage joined them
    is_fused: bool

    @property
    def has_part_labels(self) -> bool:
        """Whether the parts of all of `shapes` are known."""
        return all(item.shape.category != UNLABELLED_CATEGORY for item in self.shapes)


def observe_random_scene(library: Sequence[LibraryShape], rng: np.random.Generator) -> list[ObservedObject]:
    """Return the objects in a few views of a heap or a standing group of shapes from `library`."""
    is_heap = rng.random() < 0.3
    shape_count = rng.integers(4, 9) if is_heap else rng.integers(1, 5)
    items = [library[index] for index in rng.integers(len(library), size=shape_count)]
    shapes = _drop_shapes(items, rng) if is_heap else _stand_shapes(items, rng)
    return list(observe_shapes(shapes, rng.random() < _FUSED_PROBABILITY, rng))


def observe_random_pile(library: Sequence[LibraryShape], rng: np.random.Generator) -> list[ObservedObject]:
    """Return the objects in a few views of a heap in which many shapes from `library` lie on others."""
    items = [library[index] for index in rng.integers(len(library), size=rng.integers(9, 15))]
    poses = drop_bodies([item.body for item in items], np.full(2, rng.uniform(0.3, 0.4)), False, rng)
    shapes = [PosedShape(item.shape, pose) for item, pose in zip(items, poses, strict=True)]
    return list(observe_shapes(shapes, False, rng))


def observe_random_stack(library: Sequence[LibraryShape], rng: np.random.Generator) -> list[ObservedObject]:
    """Return the objects in a few views of a box, or a shape from `library`, on a row of boxes."""
    height, length, width = rng.uniform((0.03, 0.1, 0.08), (0.15, 0.28, 0.26))
    box_count = rng.integers(1, 4)
    shapes = []
    for index in range(box_count):
        size = np.array([length, width / box_count, height]) * rng.uniform(0.85, 1, 3)
        size[2] = height if index == box_count // 2 else size[2]
        pose = np.eye(4)
        pose[1, 3] = width * ((index + 0.5) / box_count - 0.5)
        shapes.append(PosedShape(_create_box_shape(size), pose))
    item = library[rng.integers(len(library))]
    if rng.random() < 0.5:
        item = item._replace(shape=_create_box_shape(rng.uniform((0.05, 0.04, 0.012), (0.18, 0.12, 0.05))))
    (top_shape,) = _stand_shapes([item], rng)
    top_shape.pose[:3, 3] += (*rng.normal(0, 0.015, 2), height)
    return list(observe_shapes([*shapes, top_shape], False, rng))


def _create_box_shape(size: Array) -> LabelledShape:
    vertices, faces = create_cuboid(size * (-0.5, -0.5, 0), size * (0.5, 0.5, 1))
    return LabelledShape("box", GENERATED_CATEGORY, vertices, faces, np.zeros((1, len(faces)), int))


def observe_shapes(
    shapes: Sequence[PosedShape], is_fused: bool, rng: np.random.Generator
) -> Iterator[ObservedObject]:
    """Yield the objects of a few random views of `shapes`, or if `is_fused`, of the views so far."""
    meshes = [item.transform_mesh() for item in shapes]
    sample_count = int(rng.choice((512, 1024, 1024, 1024, 1024, 2048)))
    config = _CONFIG.updated({"objects.max_points": sample_count})
    world = World(config)
    views: list[SensorView] = []
    for _ in range(_VIEWS_PER_SCENE):
        distance = 0.35 + (0.35 if is_fused else 0.8) * rng.beta(1.6, 2.4)
        target = rng.normal((0, 0, 0.03), (0.03, 0.03, 0.01))
        pose = orbit(distance, 15 + 74 * rng.beta(1.6, 2.0), rng.uniform(0, 360), target)
        view = render_view(meshes, pose, True, rng)
        view = view._replace(true_points=view.true_points @ pose[:3, :3].T + pose[:3, 3])
        if is_fused:
            views.append(view)
            scene = world.integrate(view.points, perturb_pose(pose, rng))
        else:
            views = [view]
            scene = Pipeline(config).process(view.points, sensor_pose=pose, up=(0, 0, 1))
        for item in scene.objects:
            observed = _label_object(item.decomposition.part_tree, shapes, views, rng)
            if observed is not None:
                yield observed


def _drop_shapes(items: Sequence[LibraryShape], rng: np.random.Generator) -> list[PosedShape]:
    frame_size = np.full(2, rng.uniform(0.24, 0.34))
    poses = drop_bodies([item.body for item in items], frame_size, rng.random() < 0.5, rng)
    return [PosedShape(item.shape, pose) for item, pose in zip(items, poses, strict=True)]


def _stand_shapes(items: Sequence[LibraryShape], rng: np.random.Generator) -> list[PosedShape]:
    """Return the shapes close together, so that they occlude each other: upright, upturned or on a side."""
    return arrange_shapes(((item.shape, _draw_standing_rotation(rng)) for item in items), rng)


def _draw_standing_rotation(rng: np.random.Generator) -> Array:
    tilt = np.pi * rng.choice((0, 1, 0.5), p=(0.7, 0.15, 0.15))
    angles = (np.pi / 2 * rng.integers(4), tilt, rng.uniform(0, 2 * np.pi))
    return Rotation.from_euler("zxz", angles).as_matrix()


def arrange_shapes(
    rotated_shapes: Iterable[tuple[LabelledShape, Array]], rng: np.random.Generator
) -> list[PosedShape]:
    """Return each shape in its (3, 3) rotation, on z = 0 and close to the others, around the origin."""
    shapes = []
    circles = np.empty((0, 3))  # x, y and radius
    for labelled_shape, rotation in rotated_shapes:
        pose = np.eye(4)
        pose[:3, :3] = rotation
        vertices = labelled_shape.vertices @ rotation.T
        centre = (vertices.min(axis=0) + vertices.max(axis=0))[:2] / 2
        radius = np.linalg.norm(vertices[:, :2] - centre, axis=1).max()
        position = np.zeros(2)
        heading = rng.uniform(0, 2 * np.pi)
        while (np.linalg.norm(circles[:, :2] - position, axis=1) < circles[:, 2] + radius + _MIN_GAP).any():
            position += 0.01 * np.array([np.cos(heading), np.sin(heading)])
        circles = np.vstack([circles, (*position, radius)])
        pose[:3, 3] = (*position - centre, -vertices[:, 2].min())
        shapes.append(PosedShape(labelled_shape, pose))
    for shape in shapes:
        shape.pose[:2, 3] -= circles[:, :2].mean(axis=0)
    return shapes


def perturb_pose(pose: Array, rng: np.random.Generator) -> Array:
    """Return the (4, 4) `pose` with the error of a fused view."""
    translation, rotation_vector = rng.standard_normal((2, 3)) * np.array(_POSE_NOISE)[:, None] / np.sqrt(3)
    error = np.eye(4)
    error[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    error[:3, 3] = translation
    return pose @ error


def _label_object(
    part_tree: PartTree, shapes: Sequence[PosedShape], views: Sequence[SensorView], rng: np.random.Generator
) -> ObservedObject | None:
    """Match the surface of `part_tree` to the true points of `views`. Return None for a false object."""
    surface = part_tree.grouping.surface
    true_points, mesh_indices, face_indices = map(
        np.concatenate, zip(*(view[1:] for view in views), strict=True)
    )
    if len(surface.points) < _MIN_SAMPLE_COUNT or not surface.has_support or not len(true_points):
        return None
    points = surface.centre + surface.scale * surface.points
    margin = 2 * _MAX_MATCH_DISTANCE
    is_near = ((true_points > points.min(axis=0) - margin) & (true_points < points.max(axis=0) + margin)).all(
        1
    )
    candidates = np.flatnonzero(is_near)
    distances, nearest = KDTree(true_points[candidates], balanced_tree=False).query(points)
    if np.median(distances) > _MAX_MATCH_DISTANCE:
        return None

    sample_counts = np.bincount(mesh_indices[candidates[nearest[np.isfinite(distances)]]])
    shape_indices = np.flatnonzero(
        sample_counts >= min(_MIN_SHAPE_FRACTION * len(points), sample_counts.max())
    )
    candidates = candidates[np.isin(mesh_indices[candidates], shape_indices)]
    matches = candidates[KDTree(true_points[candidates], balanced_tree=False).query(points)[1]]
    labels = np.zeros((_ANNOTATION_COUNT, len(points)), np.uint8)
    first_label = 0
    for index in shape_indices:
        annotations = shapes[index].shape.labels
        annotations = annotations[rng.integers(len(annotations), size=_ANNOTATION_COUNT)]
        on_shape = mesh_indices[matches] == index
        labels[:, on_shape] = first_label + annotations[:, face_indices[matches[on_shape]]]
        first_label += annotations.max() + 1
    main_shape = shapes[sample_counts.argmax()].shape
    return ObservedObject(
        LabelledSurface(main_shape.name, main_shape.category, surface, labels),
        part_tree.constraints.range_image,
        tuple(shapes[index] for index in shape_indices),
        len(views) > 1,
    )

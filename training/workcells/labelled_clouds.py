"""Labelled clouds: random views of random workcells, and variations of real frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.camera import orbit
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.recorded_frames import load_frame
from training.workcells.arrangements import add_pile, arrange_group, draw_object
from training.workcells.assets import Assets
from training.workcells.depth_sensor import TrueImage, measure_depth
from training.workcells.labelled_scene import FIRST_OBJECT, NOISE, SUPPORT, LabelledScene
from training.workcells.layouts import ViewRange, generate_workcell
from training.workcells.mesh_generators import draw_log_uniform
from training.workcells.rasteriser import Camera, rasterise_faces
from training.workcells.robots import add_robot_on_ray, create_wrist_fingers

_VIEWS_PER_WORKCELL = 3
_CLOSE_UPS_PER_WORKCELL = 2
_REAL_CLOUD_PROBABILITY = 0.2  # for each workcell
_MIN_POINT_COUNT = 300
_MIN_SUPPORT_COSINE = 0.95


class LabelledCloud(NamedTuple):
    """Points in metres, in the optical frame."""

    points: Array  # (N, 3) float32; zero for a hole
    labels: Array  # (N,) uint8, as in `labelled_scene`
    up: Array  # (3,)


class Shot(NamedTuple):
    """A scene and a camera that looks at it."""

    scene: LabelledScene
    camera: Camera
    pose: Array  # (4, 4) from the optical frame to the scene's


def generate_clouds(
    assets: Assets, real_clouds: Sequence[LabelledCloud], rng: np.random.Generator
) -> Iterator[LabelledCloud]:
    """Yield views of random workcells, close-ups, and now and then a variation of one of `real_clouds`."""
    while True:
        yield from simulate_clouds(assets, rng)
        yield from (simulate_close_up(assets, rng) for _ in range(_CLOSE_UPS_PER_WORKCELL))
        if real_clouds and rng.random() < _REAL_CLOUD_PROBABILITY:
            yield augment_cloud(real_clouds[rng.integers(len(real_clouds))], rng)


def simulate_clouds(assets: Assets, rng: np.random.Generator) -> Iterator[LabelledCloud]:
    """Yield a few views of one random workcell."""
    for shot in draw_workcell_shots(assets, rng):
        cloud = filter_cloud(measure_cloud(shot, rng), shot.pose, rng)
        if np.count_nonzero(cloud.points[:, 2]) >= _MIN_POINT_COUNT:
            yield cloud


def draw_workcell_shots(assets: Assets, rng: np.random.Generator) -> Iterator[Shot]:
    """Yield a few cameras around one random workcell, some with a robot in view."""
    scene, view_range = generate_workcell(assets, rng)
    for _ in range(_VIEWS_PER_WORKCELL):
        camera = _draw_camera(rng)
        pose = _draw_pose(view_range, camera, rng)
        viewed_scene = scene.copy()
        for _ in range(rng.choice((0, 1, 2), p=(0.8, 0.15, 0.05))):
            add_robot_on_ray(viewed_scene, pose, _draw_border_ray(camera, rng), rng)
        yield Shot(viewed_scene, camera, pose)


def simulate_close_up(assets: Assets, rng: np.random.Generator) -> LabelledCloud:
    """Return the view of `draw_close_up`."""
    return measure_cloud(draw_close_up(assets, rng), rng)


def draw_close_up(
    assets: Assets,
    rng: np.random.Generator,
    kind_probabilities: tuple[float, float, float] = (0.33, 0.4, 0.27),
) -> Shot:
    """Return one object, a group or a pile on a plane, in a small image, which is quick to make."""
    scene = LabelledScene()
    kind = rng.choice(("single", "group", "pile"), p=kind_probabilities)
    if kind == "single":
        scene.add_object(draw_object(assets, np.full(3, 0.32), rng, primitive_fraction=0.2))
    elif kind == "group":
        for mesh in arrange_group(assets, rng):
            scene.add_object(mesh)
    else:
        add_pile(
            scene, assets.piles[rng.integers(len(assets.piles))], rng.uniform(0.85, 1.15), 0, assets, rng
        )
    extents = abs(np.vstack([mesh.vertices for mesh in scene.meshes] or [np.ones(3)])).max(axis=0)
    scene.add_cuboid((-2, -2, -0.02), (2, 2, 0))
    distance = rng.uniform(0.42, 0.8) + 0.08 * (kind != "single")
    width = min(round(2 * 425 * (np.linalg.norm(extents * (1, 1, 0.5)) / distance + 0.14)), 560)
    pose = orbit(
        distance, 20 + 68 * rng.beta(1.2, 1.6), rng.uniform(0, 360), (0, 0, min(extents[2] / 2, 0.08))
    )
    return Shot(scene, Camera(width, min(width, 420), 425.0), _roll_pose(pose, rng))


def measure_cloud(shot: Shot, rng: np.random.Generator) -> LabelledCloud:
    """Return what a random sensor measures in `shot`."""
    scene, camera, pose = shot
    rays = camera.compute_rays()
    depth, labels = measure_depth(_render_scene(scene, camera, pose, rays, rng), camera.focal_length, rng)
    rays *= depth[..., None]
    return LabelledCloud(rays.reshape(-1, 3), labels.ravel(), pose[2, :3])


def load_real_cloud(path: Path) -> LabelledCloud:
    """Return the measured points of a frame with `label` and `table` images."""
    points, arrays = load_frame(path)
    is_measured = arrays["depth"] > 0
    _, labels = np.unique(arrays["label"], return_inverse=True)
    labels = labels.reshape(is_measured.shape)
    is_support = is_measured & (arrays["table"] > 0) & (labels == 0)
    labels = np.where(labels > 0, labels + FIRST_OBJECT - 1, SUPPORT * is_support)
    up = np.linalg.lstsq(points[is_support].astype(float), -np.ones(is_support.sum()), rcond=None)[0]
    return LabelledCloud(points[is_measured], labels[is_measured].astype(np.uint8), up / np.linalg.norm(up))


def augment_cloud(cloud: LabelledCloud, rng: np.random.Generator) -> LabelledCloud:
    """Return `cloud` scaled, stretched, rolled about the optical axis, and perhaps mirrored."""
    roll = Rotation.from_rotvec((0, 0, rng.normal(0, 0.35))).as_matrix()
    stretch = np.append(rng.uniform(0.75, 1.15) * np.exp(0.08 * rng.standard_normal(2)), 1)
    transform = (stretch * (rng.choice((-1, 1)), 1, 1))[:, None] * roll * rng.uniform(0.65, 1.15)
    up = np.linalg.solve(transform, cloud.up)
    return LabelledCloud(cloud.points @ transform.astype(np.float32), cloud.labels, up / np.linalg.norm(up))


def _draw_camera(rng: np.random.Generator) -> Camera:
    kind = rng.choice(("wide", "normal", "narrow", "coarse"), p=(0.42, 0.45, 0.06, 0.07))
    if kind == "wide":
        return Camera(720, 480, rng.uniform(400, 450))
    if kind == "normal":
        return Camera(640, 440, rng.uniform(480, 620))
    focal_length = rng.uniform(520, 700) if kind == "narrow" else draw_log_uniform(60, 300, rng)
    width = round(focal_length * (rng.uniform(0.55, 0.9) if kind == "narrow" else rng.uniform(1, 2)))
    return Camera(width, round(0.7 * width), focal_length)


def _draw_border_ray(camera: Camera, rng: np.random.Generator) -> Array:
    """Return a direction (3,) near the border of the image, with a z of 1."""
    position = rng.uniform(-1, 1, 2)
    position *= rng.uniform(0.7, 1.15) / abs(position).max()
    return np.append(position * (camera.width, camera.height) / (2 * camera.focal_length), 1)


def _draw_pose(view_range: ViewRange, camera: Camera, rng: np.random.Generator) -> Array:
    """Return a pose (4, 4) from the optical frame to the scene's."""
    distance = draw_log_uniform(*view_range.distances, rng) * rng.choice((1, 0.55, 1.7), p=(0.85, 0.08, 0.07))
    distance *= max(camera.focal_length / camera.width / 0.75, 1) ** 0.5
    low, high = view_range.elevations
    elevation = low + (high - low) * rng.beta(1.4, 1.2)
    target = view_range.target + distance * rng.normal(0, (0.08, 0.08, 0.02)) * rng.choice((1, 1, 1, 2.5))
    pose = orbit(distance, min(elevation, 89.9), view_range.max_azimuth * rng.uniform(-1, 1), target)
    return _roll_pose(pose, rng)


def _roll_pose(pose: Array, rng: np.random.Generator) -> Array:
    roll = rng.choice((0, rng.normal(0, 0.15), rng.uniform(0, 2 * np.pi)), p=(0.38, 0.3, 0.32))
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_rotvec((0, 0, roll)).as_matrix()
    return pose


def _render_scene(
    scene: LabelledScene, camera: Camera, pose: Array, rays: Array, rng: np.random.Generator
) -> TrueImage:
    meshes = [Mesh((vertices - pose[:3, 3]) @ pose[:3, :3], faces) for vertices, faces in scene.meshes]
    face_labels = list(scene.face_labels)
    if rng.random() < 0.09:  # The fingers beside a wrist camera.
        meshes.append(create_wrist_fingers(rng))
        face_labels.append(np.zeros(len(meshes[-1].faces), int))
    vertex_starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    faces = np.vstack([mesh.faces + start for mesh, start in zip(meshes, vertex_starts, strict=False)])
    disparity, face_indices, normals = rasterise_faces(
        np.vstack([mesh.vertices for mesh in meshes]), faces, camera
    )
    labels = np.concatenate([*face_labels, [0]]).astype(np.uint8)
    labels[(labels < NOISE) & (normals @ pose[2, :3] < _MIN_SUPPORT_COSINE)] &= ~np.uint8(SUPPORT)
    mesh_indices = np.repeat(np.arange(len(meshes) + 1, dtype=np.int16), [*map(len, face_labels), 1])
    cosines = -np.einsum("ijk,ijk->ij", normals.take(face_indices, axis=0), rays)
    cosines /= np.sqrt(rays[:1, :, 0] ** 2 + rays[:, :1, 1] ** 2 + 1)
    return TrueImage(disparity, labels.take(face_indices), cosines, mesh_indices.take(face_indices))


def filter_cloud(cloud: LabelledCloud, pose: Array, rng: np.random.Generator) -> LabelledCloud:
    """Apply what users do before they publish a cloud: crop it, remove the structure, or thin it."""
    points, labels, up = cloud
    filters = ("none", "range", "box", "plane", "structure", "mask")
    name = rng.choice(filters, p=(0.8, 0.07, 0.04, 0.03, 0.03, 0.03))
    is_thinned = rng.random() < 0.07
    if name == "none" and not is_thinned:
        return cloud
    is_kept = points[:, 2] > 0
    world_points = points @ pose[:3, :3].T.astype(np.float32) + pose[:3, 3].astype(np.float32)
    if name == "range":
        is_kept &= points[:, 2] < np.linalg.norm(pose[:3, 3]) * rng.uniform(1.0, 1.8)
    elif name in ("box", "plane"):
        is_kept &= (abs(world_points[:, :2]) < rng.uniform(0.15, 0.5, 2)).all(axis=1)
        is_kept &= world_points[:, 2] > (rng.uniform(0.003, 0.015) if name == "plane" else -0.1)
    elif name == "structure":
        is_kept &= labels >= FIRST_OBJECT
    elif name == "mask":
        is_kept &= labels == rng.choice(
            labels[labels >= FIRST_OBJECT] if labels.max() >= FIRST_OBJECT else [0]
        )
    points = points[is_kept]
    labels = labels[is_kept]
    if is_thinned and rng.random() < 0.3:
        indices = rng.permutation(len(points))[: round(len(points) * draw_log_uniform(0.03, 0.5, rng))]
        return LabelledCloud(points[indices], labels[indices], up)
    if is_thinned:
        keys = np.floor(points / draw_log_uniform(0.003, 0.011, rng)).astype(np.int64) @ (1, 2**20, 2**40)
        _, first_indices, voxels, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        points = np.column_stack([np.bincount(voxels, axis) / counts for axis in points.T]).astype(np.float32)
        labels = labels[first_indices]
    return LabelledCloud(points, labels, up)

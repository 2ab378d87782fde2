"""Loads, samples and scores labelled shapes: the Princeton Segmentation Benchmark, and scans."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import open3d
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.mesh_sampling import sample_mesh_uniformly
from bhg3d_ros.sources.camera import create_look_at_pose, orbit, render
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh

# In the order of the shapes' numbers. The benchmark omits 261 to 280.
_CATEGORIES = (
    "human", "cup", "glasses", "airplane", "ant", "chair", "octopus", "table", "teddy", "hand",
    "plier", "fish", "bird", "spring", "armadillo", "bust", "mech", "bearing", "vase", "fourleg",
)  # fmt: skip
_SHAPES_PER_CATEGORY = 20
_OFF_HEADER_LENGTH = 4  # tokens: "OFF" and the vertex, face and edge counts


class LabelledShape(NamedTuple):
    """A mesh whose faces A annotators have each assigned to parts."""

    name: str
    category: str
    vertices: Array  # (V, 3)
    faces: Array  # (F, 3)
    labels: Array  # (A, F)


class LabelledCloud(NamedTuple):
    """The arguments of `decompose`, and the part labels of A annotators."""

    points: Array  # (N, 3)
    normals: Array | None  # (N, 3)
    viewpoint: Array | None  # (3,)
    labels: Array  # (A, N)


def list_princeton_files(directory: Path) -> list[Path]:
    """Return the meshes, by number, of a `directory` that holds off/N.off and seg/Benchmark/N/N_K.seg."""
    paths = sorted((directory / "off").glob("*.off"), key=lambda path: int(path.stem))
    if not paths:
        raise ValueError(f"{directory} holds no off/*.off; unpack the Princeton Segmentation Benchmark there")
    return paths


def get_princeton_category(path: Path) -> str:
    """Return the category of the mesh N.off at `path`."""
    return _CATEGORIES[(int(path.stem) - 1) // _SHAPES_PER_CATEGORY]


def load_princeton_shape(path: Path) -> LabelledShape:
    """Load the mesh at `path` and its labels. Faces keep the file's order, which the labels follow."""
    tokens = path.read_text().split()
    face_start = _OFF_HEADER_LENGTH + 3 * int(tokens[1])
    vertices = np.array(tokens[_OFF_HEADER_LENGTH:face_start], float).reshape(-1, 3)
    faces = np.array(tokens[face_start:], int).reshape(-1, 4)[:, 1:]
    label_paths = sorted((path.parents[1] / "seg" / "Benchmark" / path.stem).glob("*.seg"))
    if not label_paths:
        raise ValueError(f"{path} has no segmentations in seg/Benchmark/{path.stem}")
    labels = np.array([np.fromfile(label_path, np.int32, sep=" ") for label_path in label_paths])
    return LabelledShape(path.stem, get_princeton_category(path), vertices, faces, labels)


def load_scan(path: Path) -> Mesh:
    """Load a z-up mesh, and translate it to rest on z = 0 over the origin."""
    mesh = open3d.io.read_triangle_mesh(str(path))
    vertices = np.asarray(mesh.vertices)
    low = vertices.min(axis=0)
    high = vertices.max(axis=0)
    base_centre = np.append((low + high)[:2] / 2, low[2])
    return Mesh(vertices - base_centre, np.asarray(mesh.triangles))


def load_scans(directory: Path) -> dict[str, Mesh]:
    """Return `load_scan` of each NAME.ply in `directory`, by name, in alphabetical order."""
    return {path.stem: load_scan(path) for path in sorted(directory.glob("*.ply"))}


def sample_camera_pose(vertices: Array, rng: np.random.Generator) -> Array:
    """Return a pose (4, 4) 0.45 to 0.65 m from the middle of `vertices` (V, 3), 30 to 57 degrees above it."""
    distance, elevation, azimuth = rng.uniform((0.45, 30, 0), (0.65, 57, 360))
    return orbit(distance, elevation, azimuth, target=(0, 0, vertices[:, 2].max() / 2))


def sample_whole_shape(
    shape: LabelledShape, rng: np.random.Generator, point_count: int = 4096
) -> LabelledCloud:
    """Return `point_count` evenly spread points of `shape`, with normals."""
    points, normals, face_indices = sample_mesh_uniformly(shape.vertices, shape.faces, rng, point_count)
    return LabelledCloud(points, normals, None, shape.labels[:, face_indices])


def render_single_view(
    shape: LabelledShape,
    rng: np.random.Generator,
    size: float | None = 0.25,
    distance: float = 0.5,
    add_noise: Callable[[Array, Array, np.random.Generator], Array] | None = None,
) -> LabelledCloud:
    """Render `shape` in a random orientation with the simulated D435. The points are in the camera's frame.

    Args:
        shape: The mesh and its labels.
        rng: The source of the orientation and the noise.
        size: The length in metres to which the longest side is scaled; None keeps the scale.
        distance: From the camera to the shape's centre, in metres.
        add_noise: Maps the points (H, W, 3), the shape's pixel mask (H, W) and `rng` to noisier points.
    """
    low = shape.vertices.min(axis=0)
    high = shape.vertices.max(axis=0)
    scale = 1.0 if size is None else size / (high - low).max()
    rotation = Rotation.from_quat(rng.standard_normal(4))
    vertices = rotation.apply((shape.vertices - (low + high) / 2) * scale)
    rendering = render([(vertices, shape.faces)], create_look_at_pose((distance, 0, 0)), rng, table=False)
    on_shape = rendering.faces >= 0
    points = rendering.points if add_noise is None else add_noise(rendering.points, on_shape, rng)
    is_measured = on_shape & np.isfinite(points[..., 0])
    labels = shape.labels[:, rendering.faces[is_measured]]
    return LabelledCloud(points[is_measured].astype(float), None, np.zeros(3), labels)


def compute_contingency_table(row_labels: Array, column_labels: Array) -> Array:
    """Count the points with each pair of `row_labels` (N,) and `column_labels` (N,), both ascending."""
    _, rows = np.unique(row_labels, return_inverse=True)
    _, columns = np.unique(column_labels, return_inverse=True)
    row_count = rows.max() + 1
    column_count = columns.max() + 1
    counts = np.bincount(rows * column_count + columns, minlength=row_count * column_count)
    return counts.reshape(row_count, column_count)


def compute_rand_distance(first_labels: Array, second_labels: Array) -> float:
    """Return the fraction of point pairs that one labelling (N,) joins and the other separates."""
    counts = compute_contingency_table(first_labels, second_labels).astype(float)
    differing_count = (
        (counts.sum(axis=0) ** 2).sum() + (counts.sum(axis=1) ** 2).sum() - 2 * (counts**2).sum()
    )
    point_count = len(first_labels)
    return float(differing_count / (point_count * (point_count - 1)))


def compute_rand_error(labels: Array, annotations: Array) -> float:
    """Return the mean Rand distance from `labels` (N,) to each row of `annotations` (A, N)."""
    return float(np.mean([compute_rand_distance(labels, annotation) for annotation in annotations]))

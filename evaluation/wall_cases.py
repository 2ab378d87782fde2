"""Generated objects that touch a tote's walls, fitted with their true pixels, support and walls.

Lengths are in metres. The world frame has its origin in the corner of the tote's floor, and z up.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros import Config
from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane, create_plane
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.sensing.ray_binning import bin_rays
from bhg3d_ros.scene.supports.structure import Placement
from bhg3d_ros.scene.tracking.model_update import FrameObservation
from bhg3d_ros.scene.tracking.tracker import Tracker
from bhg3d_ros.sources.camera import orbit, render
from bhg3d_ros.sources.household import make_object
from bhg3d_ros.sources.simulation.container_generators import create_tote
from bhg3d_ros.sources.simulation.mesh_primitives import Mesh
from evaluation.completion_cases import create_ground_truth
from evaluation.completion_metrics import (
    DISTANCE_TOLERANCE,
    SAMPLE_SPACING,
    GroundTruth,
    compute_f_score,
    compute_support_plane,
    measure_mesh_distances,
    score_hidden_surface,
)

_TOTE_LENGTH = 0.8
_TOTE_HEIGHT = 0.2
_MAX_PENETRATION = 0.002  # of a point that does not count as being through a wall


class WallCase(NamedTuple):
    """One object in a tote, in the camera's frame."""

    cloud: Array  # (H, W, 3)
    truth: GroundTruth
    support: Plane
    walls: tuple[Plane, ...]


def create_rectangle(low: ArrayLike, high: ArrayLike, normal: ArrayLike = (0, 0, 1)) -> Plane:
    """Return the axis-aligned rectangle with the corners `low` and `high`, which are equal along `normal`."""
    centre = np.add(low, high) / 2
    first_axis = np.roll(np.abs(normal), 1)
    second_axis = np.cross(np.asarray(normal), first_axis)
    side_normals = np.array([first_axis, second_axis, -first_axis, -second_axis], float)
    offsets = np.abs(side_normals) @ (high - centre) - side_normals @ centre
    return create_plane(normal, centre, np.ascontiguousarray(np.vstack([side_normals.T, offsets])))


def render_wall_case(
    mesh: Mesh, camera_pose: Array, rng: np.random.Generator, tote_height: float = _TOTE_HEIGHT
) -> WallCase:
    """Return the view of `mesh` in a tote whose walls x = 0 and y = 0 face the positive quadrant."""
    size = (_TOTE_LENGTH, _TOTE_LENGTH, tote_height)
    tote = create_tote(size).transform_mesh((_TOTE_LENGTH / 2, _TOTE_LENGTH / 2, 0))
    rendering = render([mesh, tote], camera_pose, rng, table=False)
    walls = tuple(
        create_rectangle((0, 0, 0), size * (1 - normal), normal).transform(np.linalg.inv(camera_pose))
        for normal in np.eye(3)[:2]
    )
    truth = create_ground_truth(mesh, rendering.objects == 0, camera_pose)
    return WallCase(rendering.points, truth, compute_support_plane(camera_pose), walls)


def generate_wall_cases(kinds: Sequence[str], view_count: int, is_in_corner: bool) -> list[WallCase]:
    """Return `view_count` objects of each of `kinds` against one wall or two; half are turned at random."""
    rng = np.random.default_rng(0)
    cases = []
    for kind, index in product(kinds, range(view_count)):
        angle = rng.uniform(0, 2 * np.pi) if index % 2 else np.pi / 2 * rng.integers(4)
        mesh = Mesh(*make_object(kind, rng)[:2]).transform_mesh(rotation_vector=(0, 0, angle))
        mesh = mesh.transform_mesh((0, 0 if is_in_corner else 0.25, 0) - mesh.vertices.min(axis=0))
        azimuth = rng.uniform(0, 90) if is_in_corner else rng.uniform(-30, 30)
        pose = orbit(rng.uniform(0.5, 0.8), rng.uniform(20, 60), azimuth, mesh.vertices.mean(axis=0))
        cases.append(render_wall_case(mesh, pose, rng))
    return cases


def fit_wall_case(case: WallCase, walls: tuple[Plane, ...], tracker: Tracker | None = None) -> Decomposition:
    """Return the parts of the object of `case`, given its support and `walls`. `tracker` has its history."""
    binning = bin_rays(case.cloud)
    points = case.cloud[case.truth.pixel_mask].astype(float)
    points = points[measure_mesh_distances(case.truth.mesh, points) < DISTANCE_TOLERANCE]  # no flying pixels
    placements = (Placement(case.support, -1, walls),)
    observation = FrameObservation([points], binning.range_image, placements, binning.projection, None)
    return (tracker or Tracker()).track_objects(observation, Config())[0].shape_model.decomposition


def score_wall_case(case: WallCase, decomposition: Decomposition) -> tuple[float, float]:
    """Return the hidden surface's F, and the fraction of the generated points that are behind a wall."""
    points = decomposition.complete(SAMPLE_SPACING, DISTANCE_TOLERANCE).points
    precision, recall, _, _ = score_hidden_surface(points, case.truth, case.cloud)
    is_behind = np.zeros(len(points), bool)
    for wall in case.walls:
        is_behind |= (wall.measure_heights(points) < -_MAX_PENETRATION) & (wall.measure_insets(points) > 0)
    return compute_f_score(precision, recall), is_behind.sum() / max(len(points), 1)

"""Moves a camera around a workcell, and scores what `World` makes of its views. Lengths are in metres."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from bhg3d_ros import World
from bhg3d_ros.array_types import Array
from bhg3d_ros.scene.result import Scene
from bhg3d_ros.sources.camera import MeshRenderer, create_look_at_pose
from evaluation.completion_cases import MIN_PIXEL_COUNT, create_ground_truth
from evaluation.completion_metrics import compute_f_score, score_hidden_surface
from evaluation.workcells.frames import WorkcellFrame

_TRANSLATION_ERROR = 0.002 / np.sqrt(3)  # the deviation along each axis, for 2 mm in all
_ROTATION_ERROR = np.radians(0.3) / np.sqrt(3)  # likewise
_AWAY_FRAME_COUNT = 20


class MovingCamera:
    """Renders the workcell of `frame` from any pose, and reports each pose with an error."""

    def __init__(self, frame: WorkcellFrame, rng: np.random.Generator) -> None:
        self.frame = frame
        self._rng = rng
        self._renderer = MeshRenderer([*frame.objects, *frame.furniture.meshes])

    def capture_view(self, pose: Array) -> tuple[Array, Array]:
        """Return the points (H, W, 3) seen from `pose` (4, 4), and the reported pose."""
        reported_pose = perturb_pose(pose, self._rng)
        return self._renderer.render(pose, self._rng).points, reported_pose

    def remove_objects(self) -> None:
        """Take every object away."""
        self._renderer = MeshRenderer(self.frame.furniture.meshes)


class FusionScores(NamedTuple):
    """The results of one sequence. Each array has a row for each scored object."""

    first_scores: Array
    """(N, 3) hidden-surface F, precision and recall after the first view."""
    fused_scores: Array
    """(N, 3) after three views and the first again."""
    keeps_id: Array
    """(N,) after looking away and back."""
    added_count: int
    """The objects that looking away and back added to the world."""
    remaining_count: int
    """The objects that are left after two views of the emptied workcell."""
    first_labels: Array
    fused_labels: Array
    """(H, W) object ids in the first view, at first and after fusion."""


def perturb_pose(pose: Array, rng: np.random.Generator) -> Array:
    """Return `pose` (4, 4) with the error of a calibrated arm."""
    error = np.eye(4)
    error[:3, :3] = Rotation.from_rotvec(rng.normal(0, _ROTATION_ERROR, 3)).as_matrix()
    error[:3, 3] = rng.normal(0, _TRANSLATION_ERROR, 3)
    return pose @ error


def turn_pose(pose: Array, degrees: float) -> Array:
    """Return `pose` (4, 4) turned about the world's z axis."""
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return turn @ pose


def find_object_ids(object_labels: Array, frame: WorkcellFrame) -> dict[int, int]:
    """Return the commonest of `object_labels` (H, W), or 0, by the index of each scored object of `frame`."""
    masks = {index: frame.labels == index + 1 for index in range(len(frame.objects))}
    return {
        index: int(np.bincount(object_labels[mask & (object_labels > 0)], minlength=1).argmax())
        for index, mask in masks.items()
        if mask.sum() >= MIN_PIXEL_COUNT
    }


def score_surfaces(scene: Scene, object_ids: dict[int, int], frame: WorkcellFrame) -> Array:
    """Return F, precision and recall (N, 3) of the surface that `frame` hides of each of `object_ids`."""
    objects = {item.id: item for item in scene.objects}
    scores = np.zeros((len(object_ids), 3))
    for row, (index, object_id) in zip(scores, object_ids.items(), strict=True):
        if object_id in objects:
            points = np.vstack([objects[object_id].points, objects[object_id].completion.points])
            truth = create_ground_truth(frame.objects[index], frame.labels == index + 1, frame.sensor_pose)
            camera_points = (points - frame.sensor_pose[:3, 3]) @ frame.sensor_pose[:3, :3]
            precision, recall, _, _ = score_hidden_surface(camera_points, truth, frame.points)
            row[:] = compute_f_score(precision, recall), precision, recall
    return scores


def run_sequence(frame: WorkcellFrame, rng: np.random.Generator) -> FusionScores:
    """Fuse views 120 degrees apart and the first again, look away and back, and then empty the workcell."""
    camera = MovingCamera(frame, rng)
    world = World()
    poses = [turn_pose(frame.sensor_pose, degrees) for degrees in (0, 120, 240, 0)]
    views = [camera.capture_view(pose) for pose in poses]
    first_scene, *_, scene = [world.integrate(*view) for view in views]
    first_ids = find_object_ids(first_scene.object_labels, frame)
    fused_ids = find_object_ids(scene.object_labels, frame)

    position = frame.sensor_pose[:3, 3]
    away_pose = create_look_at_pose(position, position * (1.7, 1.7, 0))
    for _ in range(_AWAY_FRAME_COUNT):
        world.integrate(*camera.capture_view(away_pose))
    last_scene = world.integrate(*camera.capture_view(poses[0]))
    last_ids = find_object_ids(last_scene.object_labels, frame)

    camera.remove_objects()
    *_, emptied_scene = [world.integrate(*camera.capture_view(pose)) for pose in poses[:2]]
    return FusionScores(
        score_surfaces(first_scene, first_ids, frame),
        score_surfaces(scene, fused_ids, frame),
        np.array([last_ids[index] == object_id for index, object_id in fused_ids.items() if object_id]),
        len({item.id for item in last_scene.objects} - {item.id for item in scene.objects}),
        len(emptied_scene.objects),
        first_scene.object_labels,
        scene.object_labels,
    )


def score_second_views(
    frame: WorkcellFrame, poses: Sequence[Array], rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the gain (N,) that `World.rank_views` expects of each of `poses`, and the mean F after each."""
    first_view = MovingCamera(frame, rng).capture_view(frame.sensor_pose)
    seed = rng.integers(2**32)  # Every candidate gets the same pose error.
    f_scores = []
    for pose in poses:
        world = World()
        world.integrate(*first_view)
        world.integrate(*MovingCamera(frame, np.random.default_rng(seed)).capture_view(pose))
        scene = world.integrate(*first_view)
        f_scores.append(
            score_surfaces(scene, find_object_ids(scene.object_labels, frame), frame)[:, 0].mean()
        )
    world = World()
    world.integrate(*first_view)
    return world.rank_views(poses), np.array(f_scores)

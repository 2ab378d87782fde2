"""All state between frames, so that objects and parts keep their ids. Lengths are in metres."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.config import Config
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.numerics.linear_algebra import add_scaled, to_vector
from bhg3d_ros.core.numerics.parallel import map_parallel
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.parts.shape_model import ShapeModel
from bhg3d_ros.core.sensing.ray_binning import ProjectionParameters
from bhg3d_ros.limits import MAX_OBJECTS, check_limit
from bhg3d_ros.scene.segmentation.object_selection import select_objects
from bhg3d_ros.scene.tracking.id_allocation import IdAllocator
from bhg3d_ros.scene.tracking.matching import NO_SHIFT, match_snapshots
from bhg3d_ros.scene.tracking.model_update import (
    FrameObservation,
    NewFit,
    ObjectSamples,
    Predecessor,
    fit_objects,
    move_models,
    sample_object,
)
from bhg3d_ros.scene.tracking.track import Track, create_track


class TrackedObject(NamedTuple):
    """One selected object of a frame."""

    id: int
    shape_model: ShapeModel
    cloud_index: int
    """Its index in `FrameObservation.clouds`."""
    is_deferred: bool
    """Whether it needs a new fit, which was put off."""


class Tracker:
    """Matches each frame's objects to earlier ones, and starts their parts from the earlier fits."""

    def __init__(self) -> None:
        self._stamp = -math.inf
        self._projection: ProjectionParameters | None = None
        self._target: Array | None = None
        self._clouds: list[Array] = []
        self._tracks_by_cloud: dict[int, Track] = {}  # of the last frame
        self._clear_tracks()

    def set_target(self, point: Array) -> None:
        """Under `objects.select: clicked`, follow the object at `point` (3,)."""
        self._target = point
        self._target_id: int | None = None

    def get_projection(self, stamp: float | None, config: Config) -> ProjectionParameters | None:
        """Return the last frame's projection, if a frame at `stamp` continues the sequence."""
        return self._projection if self._is_continuous(stamp, config) else None

    def get_clouds(self, stamp: float | None, config: Config) -> list[Array]:
        """Return the points of each object of the last frame, if a frame at `stamp` continues it."""
        return self._clouds if self._is_continuous(stamp, config) else []

    def track_objects(
        self, observation: FrameObservation, config: Config, max_refit_count: int | None = None
    ) -> list[TrackedObject]:
        """Return the objects that `objects.select` asks for, with their ids and fitted parts.

        Of the objects that have changed only a little, at most `max_refit_count` are fitted again now.
        """
        cloud_indices = select_objects(
            observation.clouds, observation.range_image, config.objects.select, self._target
        )
        check_limit(len(cloud_indices), MAX_OBJECTS, "objects")
        if not self._is_continuous(observation.stamp, config):
            self._clear_tracks()
        clouds = [observation.clouds[index] for index in cloud_indices]
        placements = tuple(observation.placements[index] for index in cloud_indices)
        predecessors = self._get_known_predecessors(observation, cloud_indices)
        selection = observation._replace(clouds=clouds, placements=placements)
        tracks = self._update_tracks(selection, predecessors, config, max_refit_count)
        self._tracks_by_cloud = dict(zip(cloud_indices, tracks, strict=True))
        self._stamp = self._stamp if observation.stamp is None else observation.stamp
        self._projection = observation.projection
        self._clouds = observation.clouds
        if config.objects.select == "clicked" and tracks and not self._follow_target(tracks[0].id, clouds[0]):
            return []
        return [
            TrackedObject(track.id, track.shape_model, cloud_index, track.is_deferred)
            for track, cloud_index in zip(tracks, cloud_indices, strict=True)
        ]

    def _is_continuous(self, stamp: float | None, config: Config) -> bool:
        return config.tracking.enabled and (stamp is None or stamp >= self._stamp)

    def _clear_tracks(self) -> None:
        """Discard all tracks and restart the ids. The target point stays, and selects an object again."""
        self._tracks: list[Track] = []
        self._tracks_by_cloud = {}
        self._clouds = []
        self._object_ids = IdAllocator()
        self._part_ids = IdAllocator()
        self._target_id = None

    def _follow_target(self, object_id: int, cloud: Array) -> bool:
        """Move the target point onto `cloud` and return True, unless it is not the clicked object."""
        if self._target_id not in (None, object_id):
            return False
        self._target_id = object_id
        self._target = cloud[np.linalg.norm(cloud - cloud.mean(axis=0), axis=1).argmin()].copy()
        return True

    def _get_known_predecessors(
        self, observation: FrameObservation, cloud_indices: list[int]
    ) -> dict[int, Predecessor] | None:
        """Return that of each of `cloud_indices`, by position, if a reused segmentation gives all."""
        if observation.previous_indices is None or observation.scene_motion is None:
            return None
        predecessors = {}
        for position, cloud_index in enumerate(cloud_indices):
            track = self._tracks_by_cloud.get(observation.previous_indices[cloud_index])
            if track is None:
                return None
            predecessors[position] = Predecessor(track, observation.scene_motion)
        return predecessors

    def _update_tracks(
        self,
        observation: FrameObservation,
        predecessors: dict[int, Predecessor] | None,
        config: Config,
        max_refit_count: int | None,
    ) -> list[Track]:
        """Return the track of each observed cloud, and age the tracks of the objects that are missing."""
        indices = range(len(observation.clouds))
        samples: dict[int, ObjectSamples] = {}
        if predecessors is None:
            sample_cloud = partial(sample_object, observation, config)
            samples = dict(enumerate(map_parallel(sample_cloud, indices, config.model.threads)))
            matches, common_shift = match_snapshots(
                [track.snapshot for track in self._tracks],
                [track.drift for track in self._tracks],
                [item.snapshot for item in samples.values()],
                config.tracking.max_step,
            )
            predecessors = {index: Predecessor(self._tracks[i], step) for index, (i, step) in matches.items()}
        else:
            common_shift = _measure_shift(predecessors[0]) if predecessors else NO_SHIFT
        tracks = move_models(observation, predecessors, samples, config, max_refit_count)
        if fitted_indices := [index for index in indices if index not in tracks]:
            fits = fit_objects(observation, fitted_indices, predecessors, samples, config)
            tracks |= self._create_tracks(observation, fits, predecessors, config)

        visible_ids = {track.id for track in tracks.values()}
        missing_tracks = [track for track in self._tracks if track.id not in visible_ids]
        for track in missing_tracks:
            track.missed_count += 1
            track.drift = add_scaled(track.drift, common_shift, 1.0) if predecessors else track.drift
        visible_tracks = [tracks[index] for index in indices]
        max_missed = config.tracking.max_missed
        self._tracks = visible_tracks + [
            track for track in missing_tracks if track.missed_count <= max_missed
        ]
        return visible_tracks

    def _create_tracks(
        self,
        observation: FrameObservation,
        fits: dict[int, NewFit],
        predecessors: dict[int, Predecessor],
        config: Config,
    ) -> dict[int, Track]:
        """Return the track of each of `fits`, with new ids where it inherits none."""
        used_object_ids = {track.id for track in self._tracks}
        used_part_ids = {key for track in self._tracks for key in track.model.node_ids.tolist()}
        tracks = {}
        for index in sorted(fits):
            snapshot, part_tree, inherited_ids, warm_start = fits[index]
            node_ids = self._part_ids.fill_ids(inherited_ids, used_part_ids)
            decomposition = Decomposition(observation.clouds[index], part_tree, node_ids)
            placement = observation.placements[index]
            if warm_start:
                tracks[index] = predecessors[index].track.replace_model(
                    decomposition, snapshot, placement, warm_start
                )
            else:
                (object_id,) = self._object_ids.allocate_ids(1, used_object_ids)
                # New objects start at different ages, so that they are not all reassessed in one frame.
                age = (2 * index + 1) % config.tracking.recluster_every
                tracks[index] = create_track(object_id, decomposition, snapshot, placement, age)
        return tracks


def _measure_shift(predecessor: Predecessor) -> Vector:
    centre = predecessor.track.snapshot.centre
    return to_vector(transform_points(centre, predecessor.step) - centre)

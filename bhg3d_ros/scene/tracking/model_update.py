"""Brings each object's model up to date: the last fit is moved, or a new one is made. In metres."""

from __future__ import annotations

from typing import NamedTuple

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface, sample_surface
from bhg3d_ros.core.numerics.parallel import map_parallel
from bhg3d_ros.core.parts.decomposer import build_part_tree
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.parts.warm_start import WarmStart
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.ray_binning import ProjectionParameters
from bhg3d_ros.scene.supports.structure import Placement
from bhg3d_ros.scene.tracking.matching import create_snapshot
from bhg3d_ros.scene.tracking.model_alignment import AlignedModel, align_model
from bhg3d_ros.scene.tracking.registration import ObjectSnapshot
from bhg3d_ros.scene.tracking.track import Track

_MAX_STATIC_CHANGE = 0.6  # of the surface of an object that is taken to move with the scene
_OVERLOAD_DELAY_FACTOR = 2.0  # on the age and the change of view that a fit may reach under overload
_MAX_DEFERRED_CHANGE = 4.0  # of an object whose new fit can wait for a later frame


class FrameObservation(NamedTuple):
    """The tracker's input for one frame, in the frame of the results."""

    clouds: list[Array]
    """(N, 3) points of each object that was found."""
    range_image: RangeImage
    placements: tuple[Placement, ...]
    """One for each of `clouds`."""
    projection: ProjectionParameters
    stamp: float | None
    scene_motion: Array | None = None
    """(4, 4) of most of the scene since the last frame."""
    previous_indices: list[int] | None = None
    """If the segmentation is reused, the index of each of `clouds` in the last frame."""


class ObjectSamples(NamedTuple):
    """One object's surface in the current frame."""

    surface: SampledSurface
    snapshot: ObjectSnapshot


class Predecessor(NamedTuple):
    """An object's track, and its estimated motion (4, 4) since."""

    track: Track
    step: Array


class NewFit(NamedTuple):
    """A fitted tree, and the id that each of its nodes inherits from `warm_start`, or 0."""

    snapshot: ObjectSnapshot
    part_tree: PartTree
    inherited_ids: Array
    warm_start: WarmStart | None


def sample_object(observation: FrameObservation, config: Config, index: int) -> ObjectSamples:
    """Return the samples of the cloud `index` of `observation`."""
    support = observation.placements[index].support
    surface = sample_surface(
        observation.clouds[index],
        None,
        observation.range_image.position,
        support,
        config.objects.max_points,
        config.model.neighbours,
    )
    return ObjectSamples(surface, create_snapshot(surface, observation.range_image, support))


def move_models(
    observation: FrameObservation,
    predecessors: dict[int, Predecessor],
    samples: dict[int, ObjectSamples],
    config: Config,
    max_refit_count: int | None,
) -> dict[int, Track]:
    """Return the next track of each object that keeps its last fit, by cloud index.

    Of those that need a new fit, up to `max_refit_count` urgent ones are left out, and the rest deferred.
    """
    indices = [index for index, (track, _) in predecessors.items() if not track.is_outdated(config)]
    aligned_models = map_parallel(
        lambda index: _align_object(observation, index, predecessors[index]), indices, config.model.threads
    )
    models = {
        index: model
        for index, model in zip(indices, aligned_models, strict=True)
        # A reused segmentation brings no new structure.
        if not samples
        or predecessors[index].track.model.has_same_structure(
            observation.placements[index], model.alignment.motion
        )
    }
    for index, model in models.items():
        predecessors[index].track.has_new_view = model.view_change > 1
    due_indices = {
        index
        for index, model in models.items()
        if model.change > 1 or predecessors[index].track.needs_reassessment(model.view_change, config)
    }
    refitted_indices = due_indices
    if max_refit_count is not None:
        urgencies = {
            index: _measure_urgency(models[index], predecessors[index].track, config) for index in due_indices
        }
        urgent_indices = [index for index in sorted(due_indices) if urgencies[index] >= 1]
        refitted_indices = set(
            sorted(urgent_indices, key=urgencies.__getitem__, reverse=True)[:max_refit_count]
        )
    return {
        index: predecessors[index].track.move_model(
            observation.clouds[index],
            model.alignment,
            samples[index].snapshot if samples else model.snapshot,
            is_deferred=index in due_indices,
        )
        for index, model in models.items()
        if index not in refitted_indices and model.change <= _MAX_DEFERRED_CHANGE
    }


def fit_objects(
    observation: FrameObservation,
    indices: list[int],
    predecessors: dict[int, Predecessor],
    samples: dict[int, ObjectSamples],
    config: Config,
) -> dict[int, NewFit]:
    """Return a new fit of each of the clouds `indices`, started from its predecessor if it has one."""
    warm_starts = {
        index: track.create_warm_start(step, config)
        for index, (track, step) in predecessors.items()
        if index in indices
    }

    def fit_object(index: int) -> NewFit:
        surface, snapshot = samples.get(index) or sample_object(observation, config, index)
        walls = observation.placements[index].walls
        warm_start = warm_starts.get(index)
        part_tree, node_ids = build_part_tree(surface, observation.range_image, walls, config, warm_start)
        part_tree.fit_chosen_level()
        return NewFit(snapshot, part_tree, node_ids, warm_start)

    # Objects that must be clustered take longest, and so start first.
    order = sorted(
        indices, key=lambda index: index in warm_starts and not warm_starts[index].is_reclustering_due
    )
    return dict(zip(order, map_parallel(fit_object, order, config.model.threads), strict=True))


def _measure_urgency(model: AlignedModel, track: Track, config: Config) -> float:
    """Return how much an object needs a new fit under overload. Below 1 it can wait."""
    staleness = max(model.view_change, (track.age + 1) / config.tracking.recluster_every)
    return max(model.surface_change, staleness / _OVERLOAD_DELAY_FACTOR)


def _align_object(observation: FrameObservation, index: int, predecessor: Predecessor) -> AlignedModel:
    track, own_step = predecessor

    def align_after(step: Array) -> AlignedModel:
        return align_model(
            track.model.shape_model.decomposition,
            track.model.snapshot,
            track.model.centroid,
            step @ track.motion,
            observation.clouds[index],
            observation.range_image,
            observation.placements[index].support,
        )

    if observation.scene_motion is None or observation.scene_motion is own_step:
        return align_after(own_step)
    # The whole scene gives a more exact motion than one object, unless that object has moved.
    model = align_after(observation.scene_motion)
    if model.surface_change < _MAX_STATIC_CHANGE:
        return model
    return min(model, align_after(own_step), key=lambda candidate: candidate.surface_change)

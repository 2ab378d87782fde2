"""The world's objects, and how a view adds, moves, splits, joins and removes them. In metres."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.geometry.plane import NO_PLANE
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface, sample_surface
from bhg3d_ros.limits import MAX_OBJECTS
from bhg3d_ros.scene.tracking.id_allocation import IdAllocator
from bhg3d_ros.scene.tracking.matching import NO_SHIFT, create_snapshot, match_snapshots
from bhg3d_ros.world.association import Sighting, Verdict, is_in_former_free_space, observe_surface
from bhg3d_ros.world.fused_surface import FusedSurface, concatenate_surfaces, create_surface
from bhg3d_ros.world.object_model import ObjectModel, sample_fused_surface
from bhg3d_ros.world.partition_votes import MIN_SURFEL_COUNT, split_surface, sum_votes
from bhg3d_ros.world.view import UNKNOWN, View

_MAX_CONFIDENCE = 2.0  # views that found the object, less those that took it for structure
_REPEATED_VIEW_WEIGHT = 0.2
_MAX_KNOWN_NEW_FRACTION = 0.2  # of a segment's cells that no surfel is near; with more, it is fused
_MAX_COMPLETION_DISTANCE = 0.008  # of a point on an object's predicted surface
_MAX_CENTRE_DISTANCE = 0.2  # between two sides of one object


@dataclass(eq=False)
class WorldObject:
    """The state of one object."""

    id: int
    surface: FusedSurface
    confidence: float = 1.0
    detection: int | None = None
    model: ObjectModel | None = None
    """The latest fit, whose surface may be an earlier one."""
    motion: Array | None = None
    """(4, 4) since `model` was fitted, if the object has moved."""


class ObjectMemory:
    """Every known object, oldest first."""

    def __init__(self) -> None:
        self.objects: list[WorldObject] = []
        self.has_missed_object = False
        """Whether the last view took an object for structure, so that the next may remove it."""
        self._ids = IdAllocator()

    def find_objects_in_view(self, view: View) -> list[WorldObject]:
        """Return the objects along whose rays `view` has measured something."""
        samples = [item.surface.coarse_samples for item in self.objects]
        states = view.classify_samples(np.vstack([np.empty((0, 6)), *samples])).states
        owners = np.repeat(np.arange(len(samples)), [len(rows) for rows in samples])
        return [self.objects[index] for index in np.unique(owners[states != UNKNOWN])]

    def update_objects(
        self, view: View, objects: list[WorldObject], config: Config
    ) -> dict[WorldObject, Array]:
        """Apply `view` to the `objects` in it. Return the flat cell indices at which it shows each object."""
        segments = _Segments(view, config)
        sightings = {item: observe_surface(item.surface, view) for item in objects}
        self.has_missed_object = any(sighting.verdict is Verdict.MISSED for sighting in sightings.values())
        links = {
            item: sighting.segments
            for item, sighting in sightings.items()
            if sighting.verdict is Verdict.PRESENT
        }
        placed = self._follow_changes(sightings, links, segments)
        for segment in segments.find_unlinked(links | placed):
            item = self._find_by_completion(view.clouds[segment], sightings, links)
            if item:
                links.setdefault(item, []).append(segment)
            else:
                placed[self._add_object(segments.get_surface(segment))] = [segment]
        if _is_fusion_due(view, links, sightings):
            links = self._fuse_view(links, sightings, segments)
        del self.objects[:-MAX_OBJECTS]
        return _divide_cells(view, links | placed)

    def _add_object(self, surface: FusedSurface) -> WorldObject:
        (object_id,) = self._ids.allocate_ids(1, {item.id for item in self.objects})
        self.objects.append(WorldObject(object_id, surface))
        return self.objects[-1]

    def _follow_changes(
        self, sightings: dict[WorldObject, Sighting], links: dict[WorldObject, list[int]], segments: _Segments
    ) -> dict[WorldObject, list[int]]:
        """Move, replace or remove the objects that have changed. Return the segment of each that stays."""
        view = segments.view
        loose_verdicts = (Verdict.GONE, Verdict.CHANGED, Verdict.COVERED)
        loose = [item for item, sighting in sightings.items() if sighting.verdict in loose_verdicts]
        motions = segments.match_objects(loose, segments.find_unlinked(links))
        placed = {item: [segment] for item, (segment, _) in motions.items()}
        for item, (verdict, own_segments, _) in sightings.items():
            if verdict is Verdict.CHANGED and item not in placed:
                unlinked = segments.find_unlinked(links | placed)
                if free_segments := [segment for segment in own_segments if segment in unlinked]:
                    placed[item] = free_segments[:1]
            if item in placed:
                item.surface = segments.get_surface(placed[item][0])
                item.model, item.motion = (item.model, motions[item][1]) if item in motions else (None, None)
            elif verdict is Verdict.CHANGED:  # It shares its segment with an object that has not moved.
                links[item] = own_segments
            elif verdict is Verdict.MISSED:
                is_novel = item.surface.is_novel_view(view.range_image.position)
                item.confidence -= 1 if is_novel else _REPEATED_VIEW_WEIGHT
            elif verdict is Verdict.PRESENT:
                item.confidence = min(item.confidence + _REPEATED_VIEW_WEIGHT, _MAX_CONFIDENCE)
            if item not in placed and (verdict is Verdict.GONE or item.confidence < 0):
                self.objects.remove(item)
        return placed

    def _find_by_completion(
        self, cloud: Array, sightings: dict[WorldObject, Sighting], links: dict[WorldObject, list[int]]
    ) -> WorldObject | None:
        """Return the object on whose predicted far side most of `cloud` (N, 3) lies, if there is one."""
        best_item = None
        best_fraction = 0.5
        for item, sighting in sightings.items():
            if item in links or not item.model or sighting.verdict not in (Verdict.UNSEEN, Verdict.COVERED):
                continue
            is_near = np.linalg.norm(item.surface.centre - cloud.mean(axis=0)) < _MAX_CENTRE_DISTANCE
            if is_near and item.motion is None and not is_in_former_free_space(item.surface, cloud):
                tree = KDTree(
                    np.vstack([item.surface.points, item.model.shape_model.predict_shape().completion.points])
                )
                fraction = np.isfinite(
                    tree.query(cloud, distance_upper_bound=_MAX_COMPLETION_DISTANCE)[0]
                ).mean()
                if fraction > best_fraction:
                    best_item, best_fraction = item, fraction
        return best_item

    def _fuse_view(
        self, links: dict[WorldObject, list[int]], sightings: dict[WorldObject, Sighting], segments: _Segments
    ) -> dict[WorldObject, list[int]]:
        """Add the view to the objects in `links`, split and join them, and return the new links."""
        view = segments.view
        is_known = _find_known_cells(view, links, sightings)
        new_surfels: dict[WorldObject, list[FusedSurface]] = {item: [] for item in links}
        for item, segment, mask in _share_segments(view, links):
            is_added = mask & ~is_known[view.frame.object_cells[segment]]
            new_surfels[item].append(segments.get_surface(segment).select_surfels(is_added))
        new_links = {}
        for item, own_segments in links.items():
            surface = item.surface.fuse_view(
                view, sightings[item].observation, concatenate_surfaces(new_surfels[item])
            )
            item.confidence = min(item.confidence + 1, _MAX_CONFIDENCE)
            item.surface, *pieces = split_surface(surface, own_segments)
            if len(item.surface.points) < MIN_SURFEL_COUNT:
                self.objects.remove(item)
                continue
            for piece_item in (item, *map(self._add_object, pieces)):
                seen_segments = piece_item.surface.views[-1].segments
                seen_counts = [np.count_nonzero(seen_segments == segment) for segment in own_segments]
                new_links[piece_item] = [
                    segment for segment, count in zip(own_segments, seen_counts, strict=True) if count
                ]
            item.model = None if pieces else item.model
        self._join_objects(new_links)
        return new_links

    def _join_objects(self, links: dict[WorldObject, list[int]]) -> None:
        """Join the objects in `links` that share a segment, if the votes agree. The older keeps its id."""
        for first, second in combinations([item for item in self.objects if item in links], 2):
            is_shared = not set(links.get(first, ())).isdisjoint(links.get(second, ()))
            if is_shared and sum_votes(first.surface, second.surface) > 0:
                first.surface = concatenate_surfaces([first.surface, second.surface])
                first.model = None
                links[first] = list({*links[first], *links.pop(second)})
                self.objects.remove(second)


class _Segments:
    """The segments of a view. Each is sampled when that is first needed."""

    def __init__(self, view: View, config: Config) -> None:
        self.view = view
        self._config = config
        self._samples: dict[int, SampledSurface] = {}

    def find_unlinked(self, links: dict[WorldObject, list[int]]) -> list[int]:
        """Return the segments that show none of the objects in `links`."""
        return sorted(set(range(len(self.view.clouds))).difference(*links.values()))

    def get_surface(self, segment: int) -> FusedSurface:
        """Return the surfels of `segment`."""
        samples = self._get_samples(segment)
        return create_surface(self.view, segment, samples.normals[samples.sample_indices])

    def match_objects(
        self, objects: list[WorldObject], segments: list[int]
    ) -> dict[WorldObject, tuple[int, Array]]:
        """Return the one of `segments` to which each of `objects` has moved, and the motion (4, 4)."""
        if not (objects and segments):
            return {}
        previous = [
            create_snapshot(
                sample_fused_surface(item.surface, NO_PLANE, self._config),
                item.surface.get_main_view().range_image,
                NO_PLANE,
            )
            for item in objects
        ]
        current = [create_snapshot(self._get_samples(i), self.view.range_image, NO_PLANE) for i in segments]
        matches, _ = match_snapshots(
            previous, [NO_SHIFT] * len(previous), current, self._config.tracking.max_step
        )
        return {objects[match.previous_index]: (segments[i], match.motion) for i, match in matches.items()}

    def _get_samples(self, segment: int) -> SampledSurface:
        if segment not in self._samples:
            config = self._config
            viewpoint = self.view.range_image.position
            self._samples[segment] = sample_surface(
                self.view.clouds[segment],
                None,
                viewpoint,
                NO_PLANE,
                config.objects.max_points,
                config.model.neighbours,
            )
        return self._samples[segment]


def _find_known_cells(
    view: View, links: dict[WorldObject, list[int]], sightings: dict[WorldObject, Sighting]
) -> Array:
    """Return a mask (C,) of the cells of `view` that show a surfel of an object in `links`."""
    is_known = np.zeros(len(view.cell_states), bool)
    for item in links:
        states, cells, _ = sightings[item].observation
        is_known[cells[states >= 0]] = True
    return is_known


def _is_fusion_due(
    view: View, links: dict[WorldObject, list[int]], sightings: dict[WorldObject, Sighting]
) -> bool:
    """Return whether `view` shows something new. All its objects are then fused, to vote on each pair."""
    if any(
        sightings[item].verdict is not Verdict.PRESENT
        or item.surface.is_novel_view(view.range_image.position)
        for item in links
    ):
        return True
    linked_segments = [segment for segments in links.values() for segment in segments]
    is_disputed = max(len(linked_segments) - len(links), len(linked_segments) - len(set(linked_segments))) > 0
    if is_disputed and view.frame.detections is not None:
        return True
    is_known = _find_known_cells(view, links, sightings)
    offsets = np.array([0, 1, -1, *np.multiply((1, -1), view.range_image.ranges.shape[1])])[:, None]
    return any(
        is_known[view.frame.object_cells[segment][::4] + offsets].any(axis=0).mean()
        < 1 - _MAX_KNOWN_NEW_FRACTION
        for segment in set(linked_segments)
    )


def _share_segments(view: View, links: dict[WorldObject, list[int]]) -> list[tuple[WorldObject, int, Array]]:
    """Return each object, each of its segments, and a mask of that segment's cells that are nearest to it."""
    owners: dict[int, list[WorldObject]] = {}
    for item, segments in links.items():
        for segment in segments:
            owners.setdefault(segment, []).append(item)
    shares = []
    for segment, items in owners.items():
        cloud = view.clouds[segment]
        nearest = np.zeros(len(cloud), int)
        if len(items) > 1:
            nearest = np.argmin([KDTree(item.surface.points[::2]).query(cloud)[0] for item in items], axis=0)
        shares += [(item, segment, nearest == index) for index, item in enumerate(items)]
    return shares


def _divide_cells(view: View, links: dict[WorldObject, list[int]]) -> dict[WorldObject, Array]:
    object_cells: dict[WorldObject, list[Array]] = {}
    for item, segment, mask in _share_segments(view, links):
        object_cells.setdefault(item, []).append(view.frame.object_cells[segment][mask])
    return {item: np.concatenate(cells) for item, cells in object_cells.items()}

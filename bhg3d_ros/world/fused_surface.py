"""One object's surfels, and the views that they come from. In metres, in the world's frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.sensing.range_image import IMAGE_MARGIN, RangeImage
from bhg3d_ros.world.view import FREE, PointStates, View

MAX_VIEW_COUNT = 8
MAX_SURFEL_COUNT = 20_000
_COARSE_SAMPLE_COUNT = 48
_MAX_WEIGHT = 4.0  # views: later ones can still move or remove a surfel
_WINDOW_MARGIN = 40  # cells around an object, in which its free space is kept
_MIN_SAME_VIEW_COSINE = np.cos(np.radians(7))
_MIN_KNOWN_VIEW_COSINE = np.cos(np.radians(15))
_MIN_KNOWN_DISTANCE_RATIO = 0.75


class ObjectView(NamedTuple):
    """What one frame showed of an object with N surfels."""

    frame_index: int
    range_image: RangeImage
    """A window around the object."""
    segments: Array
    """(N,) int16: the segment of that frame in which each surfel was seen, or -1."""
    has_detections: bool
    """Whether an instance mask informed those segments."""


@dataclass(frozen=True, eq=False)
class FusedSurface:
    """N surfels: points with normals, each a mean over the views that saw it."""

    points: Array
    normals: Array
    weights: Array
    """(N,) how many views saw each, less those that saw through it."""
    views: tuple[ObjectView, ...]
    """Oldest first."""

    @cached_property
    def centre(self) -> Array:
        """(3,) the mean of `points`."""
        return np.asarray(self.points.mean(axis=0))

    @cached_property
    def coarse_samples(self) -> Array:
        """A few rows of `sample_surfels`, which tell whether the object is in a view."""
        return self.sample_surfels(_COARSE_SAMPLE_COUNT)

    def sample_surfels(self, count: int) -> Array:
        """Return up to `count` rows of a point and its normal, spread over the surface."""
        step = len(self.points) // count + 1
        return np.hstack([self.points[::step], self.normals[::step]])

    def get_main_view(self) -> ObjectView:
        """Return the view that saw most surfels."""
        return max(self.views, key=lambda view: np.count_nonzero(view.segments >= 0))

    def is_novel_view(self, position: Array) -> bool:
        """Return whether a camera at `position` (3,) looks from a new direction, or from much nearer."""
        cosines, distance_ratios = self._compare_views(position)
        return not ((cosines > _MIN_KNOWN_VIEW_COSINE) & (distance_ratios > _MIN_KNOWN_DISTANCE_RATIO)).any()

    def transform_surface(self, motion: Array) -> FusedSurface:
        """Return the surface and its views after the rigid `motion` (4, 4)."""
        views = tuple(view._replace(range_image=view.range_image.transform(motion)) for view in self.views)
        return FusedSurface(
            transform_points(self.points, motion), self.normals @ motion[:3, :3].T, self.weights, views
        )

    def select_surfels(self, mask: Array) -> FusedSurface:
        """Return the surfels in `mask` (N,)."""
        views = tuple(view._replace(segments=view.segments[mask]) for view in self.views)
        return FusedSurface(self.points[mask], self.normals[mask], self.weights[mask], views)

    def fuse_view(self, view: View, observation: PointStates, new_surfels: FusedSurface) -> FusedSurface:
        """Return the surface after `view`, which gives `observation` of the surfels, and `new_surfels`."""
        is_seen = observation.states >= 0
        steps = np.where(is_seen, observation.offsets, 0) / (self.weights + 1)
        weights = np.minimum(self.weights + is_seen - (observation.states == FREE), _MAX_WEIGHT)
        cosines, _ = self._compare_views(view.range_image.position)
        kept_views = [
            old for old, cosine in zip(self.views, cosines, strict=True) if cosine < _MIN_SAME_VIEW_COSINE
        ]
        (new_view,) = new_surfels.views
        new_view = new_view._replace(segments=np.maximum(observation.states, -1).astype(np.int16))
        updated = FusedSurface(
            self.points + steps[:, None] * self.normals, self.normals, weights, (*kept_views, new_view)
        )
        return concatenate_surfaces([updated.select_surfels(weights > 0), new_surfels])

    def _compare_views(self, position: Array) -> tuple[Array, Array]:
        """Return for each view the cosine with the direction to `position`, and the ratio of distances."""
        offset = position - self.centre
        view_offsets = np.array([view.range_image.position for view in self.views]) - self.centre
        distance = np.linalg.norm(offset)
        view_distances = np.linalg.norm(view_offsets, axis=1)
        return view_offsets @ offset / (distance * view_distances), distance / view_distances


def create_surface(view: View, segment: int, normals: Array) -> FusedSurface:
    """Return a surfel for each of the N cells of `segment` of `view`, with `normals` (N, 3)."""
    window = _crop_range_image(view.range_image, view.frame.object_cells[segment])
    segments = np.full(len(normals), segment, np.int16)
    object_view = ObjectView(view.index, window, segments, view.frame.detections is not None)
    return FusedSurface(view.clouds[segment], normals, np.ones(len(normals)), (object_view,))


def concatenate_surfaces(surfaces: Sequence[FusedSurface]) -> FusedSurface:
    """Return the surfels of all `surfaces`, with their latest views. The largest gives a frame's window."""
    surfaces = sorted(surfaces, key=lambda surface: -len(surface.points))
    views_by_frame = [{view.frame_index: view for view in surface.views} for surface in surfaces]
    views = []
    for index in sorted(set().union(*views_by_frame))[-MAX_VIEW_COUNT:]:
        segments = [
            own_views[index].segments if index in own_views else np.full(len(surface.points), -1, np.int16)
            for surface, own_views in zip(surfaces, views_by_frame, strict=True)
        ]
        view = next(own_views[index] for own_views in views_by_frame if index in own_views)
        views.append(view._replace(segments=np.concatenate(segments)))
    fields = zip(*((surface.points, surface.normals, surface.weights) for surface in surfaces), strict=True)
    points, normals, weights = map(np.concatenate, fields)
    union = FusedSurface(points, normals, weights, tuple(views))
    if len(points) > MAX_SURFEL_COUNT:
        return union.select_surfels(np.arange(MAX_SURFEL_COUNT) * len(points) // MAX_SURFEL_COUNT)
    return union


def _crop_range_image(range_image: RangeImage, cells: Array) -> RangeImage:
    """Return the window of `range_image` around the flat cell indices `cells`, with an empty margin."""
    rows, columns = np.divmod(cells, range_image.ranges.shape[1])
    top = max(int(rows.min()) - _WINDOW_MARGIN, 0)
    left = max(int(columns.min()) - _WINDOW_MARGIN, 0)
    window = range_image.ranges[top : rows.max() + _WINDOW_MARGIN, left : columns.max() + _WINDOW_MARGIN]
    return range_image._replace(
        centre_row=range_image.centre_row - top + IMAGE_MARGIN,
        centre_column=range_image.centre_column - left + IMAGE_MARGIN,
        ranges=np.pad(window, IMAGE_MARGIN),
    )

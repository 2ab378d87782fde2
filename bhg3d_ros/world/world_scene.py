"""The world after one frame: an immutable value, in metres in the world's frame."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.nearest_neighbours import find_nearest_neighbours
from bhg3d_ros.core.geometry.polytopes import find_enclosed_points
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.scene.obstacles import find_obstacles
from bhg3d_ros.scene.result import Scene, SceneObject
from bhg3d_ros.world.space_memory import KnownSpace, compute_voxel_keys
from bhg3d_ros.world.view_planning import compute_view_gains, suggest_view, validate_poses


@dataclass(frozen=True, eq=False)
class WorldScene(Scene):
    """Every known object, support and container. The labels and the sensor's pose are of the last frame."""

    _widest_image: RangeImage = field(repr=False)
    _space: KnownSpace = field(repr=False)
    _omitted_points: Mapping[int, Array] = field(repr=False)  # by id, of the known objects not in `objects`

    def rank_views(self, poses: ArrayLike, object_ids: Collection[int] | None = None) -> Array:
        """Return the expected gain (N,) of the sensor `poses` (N, 4, 4), for all objects or `object_ids`."""
        objects = [item for item in self.objects if object_ids is None or item.id in object_ids]
        return compute_view_gains(self, objects, validate_poses(poses))

    def suggest_view(self) -> Array | None:
        """Return the sensor pose (4, 4) near the objects with the most gain, or None without objects."""
        return suggest_view(self, self.objects)

    @property
    def field_of_view(self) -> RangeImage:
        """The widest range image so far, in the sensor's frame."""
        return self._widest_image

    def is_object_gone(self, object_id: int, samples: Array) -> bool:
        """Return True unless the object is known and not in `objects`. The world judges the rest."""
        return object_id not in self._omitted_points

    @property
    def range_images(self) -> tuple[RangeImage, ...]:
        """The last frame, and earlier ones that nothing has contradicted."""
        range_image = self.range_image
        return (
            range_image,
            *(image for image in self._space.keyframes if image.ranges is not range_image.ranges),
        )

    @cached_property
    def part_labels(self) -> Array:
        """Like `object_labels`, with part ids, which are unique in the scene."""
        pairs = zip(self.objects, self._group_indices, strict=True)
        return self._label_points(
            [self._label_cells(item, self._cell_groups[index]) for item, index in pairs]
        )

    @cached_property
    def obstacles(self) -> Array:
        """(M, 3) every other surface that any view has measured, about 1 cm apart."""
        workspace = self._surfaces.workspace
        seen_obstacles = find_obstacles(
            self._surfaces.binning, list(self._get_object_cells().values()), workspace
        )
        obstacles = self._space.merge_obstacles(seen_obstacles, self.range_image, workspace.crop.max_range)
        obstacles = np.vstack([obstacles, *self._omitted_points.values()])
        obstacles = obstacles[~find_enclosed_points(workspace.masks, obstacles)]
        # A view may have taken a part of an object for structure.
        object_points = np.vstack([np.empty((0, 3)), *(item.points[::2] for item in self.objects)])
        keys, first_indices = np.unique(compute_voxel_keys(obstacles), return_index=True)
        return np.asarray(obstacles[first_indices[~np.isin(keys, compute_voxel_keys(object_points))]])

    def _label_cells(self, item: SceneObject, cells: Array) -> int | Array:
        """Return the id of the part of `item` that is nearest to each of `cells`."""
        if not len(cells):
            return -1
        points = self._surfaces.workspace.transform_to_results(self._surfaces.binning.get_cell_points(cells))
        surface = item.decomposition.part_tree.grouping.surface
        sample_labels = item.decomposition.hypothesis.sample_labels
        queries = (points - surface.centre) / surface.scale
        return np.asarray(
            sample_labels[find_nearest_neighbours(surface.points, queries, 1, surface.spacing)[0][:, 0]]
        )

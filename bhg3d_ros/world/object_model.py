"""The parts and the completion of a fused surface. In metres, in the world's frame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface, sample_surface
from bhg3d_ros.core.parts.decomposer import build_part_tree
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.parts.shape_model import ShapeModel
from bhg3d_ros.core.parts.warm_start import WarmStart
from bhg3d_ros.scene.supports.structure import Placement
from bhg3d_ros.world.fused_surface import FusedSurface


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """A decomposition, and the surface that it was fitted to."""

    surface: FusedSurface
    decomposition: Decomposition

    @property
    def points(self) -> Array:
        """(N, 3) the observed surface."""
        return self.surface.points

    @cached_property
    def shape_model(self) -> ShapeModel:
        """The decomposition with every view of the surface."""
        return ShapeModel(self.decomposition, tuple(view.range_image for view in self.surface.views))

    def create_warm_start(self, motion: Array | None) -> WarmStart:
        """Return the next fit's initial state, after the object's `motion` (4, 4).

        Without a motion the surface has grown, so the parts keep their ids and are fitted afresh.
        """
        part_tree = self.decomposition.part_tree
        node_ids = self.decomposition.node_ids
        node_fits = {} if motion is None else part_tree.fit_chosen_level()
        fits = {int(node_ids[node]): fit for node, fit in node_fits.items()}
        motion = np.eye(4) if motion is None else motion
        return WarmStart(part_tree.grouping, node_ids, motion, fits, part_tree.grouping.surface, motion, True)


def sample_fused_surface(surface: FusedSurface, support: Plane, config: Config) -> SampledSurface:
    """Return the part model's input for `surface`, which stands on `support`."""
    viewpoint = surface.get_main_view().range_image.position
    max_count = config.objects.max_points
    normals = surface.normals if len(surface.views) > 1 else None
    return sample_surface(
        surface.points, normals, viewpoint, support, max_count, config.model.neighbours, is_fused=True
    )


def fit_part_tree(
    surface: FusedSurface, placement: Placement, warm_start: WarmStart | None, config: Config
) -> tuple[PartTree, Array]:
    """Return the fitted tree of `surface`, and the id that each node inherits from `warm_start`, or 0."""
    samples = sample_fused_surface(surface, placement.support, config)
    range_image = surface.get_main_view().range_image
    part_tree, node_ids = build_part_tree(samples, range_image, placement.walls, config, warm_start)
    part_tree.fit_chosen_level()
    return part_tree, node_ids

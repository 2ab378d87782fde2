"""The entry points of the part model: one shape from a caller, or an object of a scene."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.fitting.constraints import FitConstraints
from bhg3d_ros.core.fitting.rest_height import predict_rest_height
from bhg3d_ros.core.geometry.plane import NO_PLANE, Plane
from bhg3d_ros.core.geometry.sampled_surface import SampledSurface, sample_surface
from bhg3d_ros.core.geometry.walls import pack_walls
from bhg3d_ros.core.grouping.segment_tree import group_surface
from bhg3d_ros.core.numerics.linear_algebra import to_vector
from bhg3d_ros.core.parts.decomposition import Decomposition
from bhg3d_ros.core.parts.input_validation import validate_inputs
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.parts.warm_start import WarmStart, transform_previous_fits, update_grouping
from bhg3d_ros.core.sensing.range_image import RangeImage
from bhg3d_ros.core.sensing.ray_binning import create_range_image

# The range image of a whole shape, which has no free-space constraint.
_EMPTY_RANGE_IMAGE = RangeImage(np.zeros(3), np.eye(3), 1.0, 0.0, 0.0, np.zeros((1, 1), np.float32))


def decompose(
    points: ArrayLike,
    normals: ArrayLike | None = None,
    viewpoint: ArrayLike | None = None,
    config: Config | None = None,
) -> Decomposition:
    """Split one object, (N, 3) `points` in any unit, into parts.

    `normals` (N, 3) are estimated where missing, zero or not finite. With a `viewpoint` (3,), in the frame
    of `points`, only the side that faces it was observed; without, the shape is whole. Holes get the label
    -1. Raises ValueError if an argument has the wrong shape, or there are too few distinct finite points.
    """
    config = config or Config()
    cloud, is_valid, valid_normals, camera_position = validate_inputs(points, normals, viewpoint)
    valid_points = cloud if is_valid.all() else cloud[is_valid]
    surface = sample_surface(
        valid_points,
        valid_normals,
        camera_position,
        NO_PLANE,
        config.model.max_points,
        config.model.neighbours,
    )
    range_image = (
        _EMPTY_RANGE_IMAGE if camera_position is None else create_range_image(valid_points, camera_position)
    )
    part_tree, node_ids = build_part_tree(surface, range_image, (), config, None)
    return Decomposition(cloud, part_tree, np.arange(1, len(node_ids) + 1, dtype=np.int32), is_valid)


def create_constraints(
    surface: SampledSurface, range_image: RangeImage, walls: Sequence[Plane]
) -> FitConstraints:
    """Return the constraints on the parts of `surface`, with a rest height of 0."""
    return FitConstraints(
        range_image,
        to_vector(surface.centre),
        surface.scale,
        surface.support,
        pack_walls(walls, surface),
        rests_on_support=False,
    )


def build_part_tree(
    surface: SampledSurface,
    range_image: RangeImage,
    walls: Sequence[Plane],
    config: Config,
    warm_start: WarmStart | None,
) -> tuple[PartTree, Array]:
    """Return the tree of `surface`, and the id that each node inherits from `warm_start`, or 0.

    `range_image` and `walls` are in the frame of the points that `surface` was sampled from.
    """
    constraints = create_constraints(surface, range_image, walls)
    if config.model.parts == "general":
        constraints = constraints._replace(rest_height=predict_rest_height(surface, constraints))
    if warm_start is None:
        grouping = group_surface(surface, config.model)
        node_ids = np.zeros(2 * grouping.hierarchy.leaf_count - 1, np.int32)
        return PartTree(grouping, constraints, config), node_ids
    grouping, node_ids = update_grouping(surface, warm_start, config.model)
    fits_by_id = transform_previous_fits(warm_start, surface)
    previous_fits = {
        node: fits_by_id[part_id] for node, part_id in enumerate(node_ids.tolist()) if part_id in fits_by_id
    }
    return PartTree(grouping, constraints, config, previous_fits, warm_start.is_reassessed), node_ids

"""Fits supports, walls and containers to the blocks that the context network marks as structure.

Lengths are in metres, in the sensor's frame.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.plane import Plane
from bhg3d_ros.core.numerics.linear_algebra import to_vector
from bhg3d_ros.core.sensing.ray_binning import Binning
from bhg3d_ros.scene.supports.containers import find_containers
from bhg3d_ros.scene.supports.planar_patches import (
    Patches,
    average_by_patch,
    compute_plane_tolerance,
)
from bhg3d_ros.scene.supports.planar_regions import (
    MIN_PARALLEL_COSINE,
    PlanarRegion,
    create_bounded_plane,
    group_coplanar_patches,
)
from bhg3d_ros.scene.supports.structure import Container
from bhg3d_ros.scene.supports.structure_map import StructureMap
from bhg3d_ros.scene.workspace import Workspace

_MIN_TILT_COSINE = math.cos(math.radians(30))  # between a support's normal and `up`
_MAX_STRUCTURE_LOG_ODDS = -1.5  # of being an object
_MIN_REGION_SIZE = 0.08
_MIN_SCATTERED_BLOCK_COUNT = 16  # of a support that has no patch
_MIN_SCATTERED_LOG_ODDS = 1.0


@dataclass(frozen=True, eq=False)
class SceneSurfaces:
    """A binned frame with its planar patches and its structure."""

    binning: Binning
    workspace: Workspace
    patches: Patches
    """If the segmentation is reused, these and each region's `block_mask` are the key frame's."""
    supports: tuple[PlanarRegion, ...]
    """The largest in the image is first."""
    walls: tuple[Plane, ...]
    """The other planar structure: walls, and the undersides of boards."""
    containers: tuple[Container, ...]


def find_surfaces(
    binning: Binning, workspace: Workspace, patches: Patches, structure_map: StructureMap
) -> SceneSurfaces:
    """Return the supports, walls and containers that reach into `crop.max_range`."""
    is_in_range = (patches.ranges > 0) & (patches.ranges < workspace.crop.max_range)
    is_structure = average_by_patch(patches, structure_map.object_log_odds) < _MAX_STRUCTURE_LOG_ODDS
    is_support = average_by_patch(patches, structure_map.support_log_odds) > 0
    if workspace.up is not None:
        up_cosines = patches.planes[:, :3] @ workspace.up
        is_support = (is_support | is_structure & (up_cosines > MIN_PARALLEL_COSINE)) & (
            up_cosines > _MIN_TILT_COSINE
        )
    is_usable = (patches.sizes > _MIN_REGION_SIZE) & (
        average_by_patch(patches, is_in_range.astype(np.float32)) > 0
    )
    supports = group_coplanar_patches(patches, is_support & is_usable)
    up = supports[0].plane.normal if supports else structure_map.up
    supports = [region for region in supports if region.plane.normal @ up > _MIN_TILT_COSINE]
    supports += _find_scattered_supports(
        patches, is_in_range & (structure_map.support_log_odds > _MIN_SCATTERED_LOG_ODDS), supports, up
    )
    walls = group_coplanar_patches(
        patches, is_structure & is_usable & (patches.planes[:, :3] @ up < _MIN_TILT_COSINE)
    )
    is_container = (structure_map.container_log_odds > 0) & (
        structure_map.object_log_odds < _MAX_STRUCTURE_LOG_ODDS
    )
    containers = find_containers(patches, is_in_range & is_container, up)
    return SceneSurfaces(
        binning, workspace, patches, tuple(supports), tuple(wall.plane for wall in walls), tuple(containers)
    )


def _find_scattered_supports(
    patches: Patches, block_mask: Array, supports: list[PlanarRegion], up: Array
) -> list[PlanarRegion]:
    """Return the supports in `block_mask` (B,) that are too small for a patch, as in a crowded tote."""
    is_free = block_mask.copy()
    for region in supports:
        is_free &= ~region.block_mask
    blocks = np.flatnonzero(is_free)
    blocks = blocks[patches.normals[blocks] @ up > MIN_PARALLEL_COSINE]
    for region in supports if len(blocks) >= _MIN_SCATTERED_BLOCK_COUNT else ():
        tolerances = compute_plane_tolerance(patches.ranges[blocks])
        blocks = blocks[abs(region.plane.measure_heights(patches.points[blocks])) > 2.5 * tolerances]
    regions = []
    while len(blocks) >= _MIN_SCATTERED_BLOCK_COUNT:
        heights = patches.points[blocks] @ up
        tolerance = compute_plane_tolerance(patches.ranges[blocks].mean())
        ascending = np.sort(heights)
        counts = np.searchsorted(ascending, ascending + tolerance) - np.arange(len(blocks))
        if counts.max() < _MIN_SCATTERED_BLOCK_COUNT:
            break
        height = ascending[counts.argmax() + counts.max() // 2]
        is_member = np.zeros_like(is_free)
        is_member[blocks[abs(heights - height) <= tolerance]] = True
        regions.append(
            PlanarRegion(create_bounded_plane(patches, is_member, to_vector(up), -height), is_member)
        )
        blocks = blocks[abs(heights - height) > 3 * tolerance]
    return regions

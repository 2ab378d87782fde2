"""Applies the settings `objects.min_height` and `objects.max_size`. In metres, in the sensor's frame."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import ObjectsConfig
from bhg3d_ros.scene.segmentation.object_extraction import keep_large_objects
from bhg3d_ros.scene.supports.planar_patches import BLOCK_SIZE, average_by_patch
from bhg3d_ros.scene.supports.structure_detection import SceneSurfaces
from bhg3d_ros.scene.supports.structure_map import StructureMap
from bhg3d_ros.scene.supports.support_assignment import find_support_below

_MAX_NOISE_HEIGHT = 0.003  # A fitted plane is no more accurate, so below this the network alone decides.


def apply_size_limits(
    object_cells: list[Array], surfaces: SceneSurfaces, structure_map: StructureMap, config: ObjectsConfig
) -> list[Array]:
    """Return the objects that are neither too tall nor too wide, without their cells below `min_height`."""
    patches = surfaces.patches
    range_image = surfaces.binning.range_image
    is_wide_face = (patches.sizes > config.max_size) & (
        average_by_patch(patches, structure_map.object_log_odds) > 0
    )
    is_wide_block = (
        np.append(is_wide_face, False)[patches.labels].reshape(patches.shape) if is_wide_face.any() else None
    )
    objects = []
    for cells in object_cells:
        points = surfaces.binning.get_cell_points(cells)
        if np.ptp(points @ structure_map.up) > config.max_size:
            continue
        if is_wide_block is not None:
            rows, columns = np.divmod(cells, range_image.ranges.shape[1])
            if is_wide_block[rows // BLOCK_SIZE, columns // BLOCK_SIZE].mean() > 0.5:
                continue
        if config.min_height > _MAX_NOISE_HEIGHT:
            support = find_support_below((region.plane for region in surfaces.supports), points)
            cells = (
                cells[support.measure_heights(points) > config.min_height]
                if any(support.direction)
                else cells
            )
        objects.append(cells)
    return keep_large_objects(objects, range_image.cell_angle)

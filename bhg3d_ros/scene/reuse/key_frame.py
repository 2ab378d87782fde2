"""A frame that the networks have segmented, and the reuse of its result for later frames. In metres."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.numerics.parallel import run_pair_parallel
from bhg3d_ros.core.sensing.ray_binning import Binning
from bhg3d_ros.scene.reuse.image_comparison import (
    NOVEL_RESIDUAL,
    CellImage,
    compare_cells,
    estimate_motion,
    measure_max_bias,
    transfer_label,
)
from bhg3d_ros.scene.segmentation.object_extraction import get_min_cell_count
from bhg3d_ros.scene.supports.planar_patches import BLOCK_SIZE
from bhg3d_ros.scene.supports.structure_detection import SceneSurfaces
from bhg3d_ros.scene.tracking.registration import invert_motion
from bhg3d_ros.scene.workspace import Workspace

_STRIDE = 2  # cells between those that are searched for a new surface
_REMOVAL_STRIDE = 4  # likewise for a surface that has gone. The objects' cell counts show smaller ones.
_MIN_CELL_COUNT_RATIO = 0.75  # of an object, to that in the key frame
_MAX_BIAS = 0.7  # plane tolerances, of the mean residual in any window of an unchanged scene
_MAX_OBJECT_SAMPLE_COUNT = 500  # that the camera's motion is estimated from
_MAX_STRUCTURE_SAMPLE_COUNT = 250
_MAX_ADMITTED_FRACTION = 0.05  # of the cells that the crop or a mask excluded, and now do not
_MIN_UP_COSINE = 0.999
_NO_NORMALS = np.empty((0, 3))


class Reuse(NamedTuple):
    """How a frame relates to the key frame whose segmentation it has."""

    motion: Array
    """(4, 4) from the key frame's sensor to this frame's."""
    object_indices: list[int]
    """For each of this frame's objects, its index among the key frame's."""
    age: int
    """Frames since the key frame."""


class ReusedSegmentation(NamedTuple):
    """The objects and the structure of a key frame, in a later frame."""

    surfaces: SceneSurfaces
    object_cells: list[Array]
    reuse: Reuse


@dataclass(frozen=True, eq=False)
class KeyFrame:
    """A segmented frame. `excluded_cells` are on objects, but outside the crop or in a mask."""

    surfaces: SceneSurfaces
    object_cells: Sequence[Array]
    excluded_cells: Array
    config: Config
    max_pose_error: float = math.inf
    """At the objects, between the camera's estimated motion and the one that the given poses imply."""

    def estimate_motion(self, binning: Binning, initial_motion: Array) -> Array:
        """Return the motion (4, 4) from this frame's sensor to that of `binning`, given a guess of it."""
        motion = initial_motion.copy()
        if len(self._samples[0]):
            estimate_motion(*self._samples, _create_cell_image(binning), motion)
        return motion

    def reuse_segmentation(
        self, binning: Binning, workspace: Workspace, motion: Array, age: int
    ) -> ReusedSegmentation | None:
        """Return the segmentation of the frame `binning`, or None if more than the camera has moved."""
        if not len(self._samples[0]):
            return None
        image = _create_cell_image(binning)
        inverse_motion = invert_motion(motion)
        planes = self._planes @ inverse_motion
        if not self._agrees_with_poses(workspace, motion):
            return None

        def transfer_labels() -> list[Array]:
            cell_groups = [
                transfer_label(self._image, self._labels, label, cells, image, motion, inverse_motion, planes)
                for label, cells in enumerate((*self.object_cells, self.excluded_cells))
            ]
            return [cells[workspace.contains_cells(binning, cells)] for cells in cell_groups]

        has_changed, cell_groups = run_pair_parallel(
            lambda: self._has_changed(image, workspace, motion, planes),
            transfer_labels,
            self.config.model.threads,
        )
        if has_changed:
            return None
        *object_cells, admitted_cells = cell_groups
        min_count = get_min_cell_count(binning.range_image.cell_angle)
        if len(admitted_cells) >= min_count + _MAX_ADMITTED_FRACTION * len(self.excluded_cells):
            return None
        pairs = zip(object_cells, self.object_cells, strict=True)
        if any(
            len(cells) < max(min(min_count, len(key_cells)), _MIN_CELL_COUNT_RATIO * len(key_cells))
            for cells, key_cells in pairs
        ):
            return None
        order = sorted(range(len(object_cells)), key=lambda index: -len(object_cells[index]))
        key = self.surfaces
        surfaces = replace(
            key,
            binning=binning,
            workspace=workspace,
            supports=tuple(region._replace(plane=region.plane.transform(motion)) for region in key.supports),
            walls=tuple(wall.transform(motion) for wall in key.walls),
            containers=tuple(
                container._replace(pose=motion @ container.pose) for container in key.containers
            ),
        )
        return ReusedSegmentation(
            surfaces, [object_cells[index] for index in order], Reuse(motion, order, age)
        )

    def _agrees_with_poses(self, workspace: Workspace, motion: Array) -> bool:
        """Return whether `motion` agrees with the poses and the `up` that were given for both frames."""
        if self.max_pose_error < math.inf:
            errors = (workspace.pose @ motion - self.surfaces.workspace.pose) @ self._landmarks
            if (np.linalg.norm(errors, axis=0) > self.max_pose_error).any():
                return False
        key_up = self.surfaces.workspace.up
        if key_up is None or workspace.up is None:
            return key_up is workspace.up
        return bool(workspace.up @ motion[:3, :3] @ key_up > _MIN_UP_COSINE)

    def _has_changed(self, image: CellImage, workspace: Workspace, motion: Array, planes: Array) -> bool:
        """Return whether either image has a surface that the other sees through, or `image` a new one."""
        max_range = workspace.crop.max_range
        normals = self.surfaces.patches.normals
        residuals = compare_cells(
            image, self._image, invert_motion(motion), normals, planes, max_range, _STRIDE
        )
        if _is_biased(residuals, _STRIDE, image, workspace):
            return True
        residuals = compare_cells(self._image, image, motion, _NO_NORMALS, planes, max_range, _REMOVAL_STRIDE)
        return _is_biased(residuals, _REMOVAL_STRIDE, self._image, self.surfaces.workspace)

    @cached_property
    def _image(self) -> CellImage:
        return _create_cell_image(self.surfaces.binning)

    @cached_property
    def _labels(self) -> Array:
        """(C,) the index of each cell's object; the object count if it is excluded, and otherwise -1."""
        labels = np.full(len(self._image.means), -1, np.int16)
        for label, cells in enumerate((*self.object_cells, self.excluded_cells)):
            labels[cells] = label
        return labels

    @cached_property
    def _landmarks(self) -> Array:
        """(4, K) homogeneous points: each object's first and last cell, and the samples' centroid."""
        cells = np.array(
            [cells[index] for cells in self.object_cells if len(cells) for index in (0, -1)], int
        )
        points = np.vstack([self.surfaces.binning.get_cell_points(cells), self._samples[0].mean(axis=0)])
        return np.vstack([points.T, np.ones(len(points))])

    @cached_property
    def _planes(self) -> Array:
        """(P, 4) the supports and the walls."""
        planes = [*(region.plane for region in self.surfaces.supports), *self.surfaces.walls]
        return np.reshape([(*plane.direction, plane.offset) for plane in planes], (-1, 4))

    @cached_property
    def _samples(self) -> tuple[Array, Array]:
        """The points (N, 3) and normals (N, 3) from which the camera's motion is estimated."""
        patches = self.surfaces.patches
        workspace = self.surfaces.workspace
        blocks = np.flatnonzero((patches.ranges > 0) & (patches.ranges < workspace.crop.max_range))
        rows, columns = np.multiply(np.divmod(blocks, patches.shape[1]), BLOCK_SIZE) + BLOCK_SIZE // 2
        cells = rows * self._image.range_image.ranges.shape[1] + columns
        is_usable = np.isfinite(patches.normals[blocks, 0]) & (self._image.range_image.ranges.take(cells) > 0)
        labels = self._labels[cells]
        object_indices = np.flatnonzero(is_usable & (labels >= 0) & (labels < len(self.object_cells)))
        structure_indices = np.flatnonzero(is_usable & (labels < 0))
        indices = np.append(
            object_indices[:: len(object_indices) // _MAX_OBJECT_SAMPLE_COUNT + 1],
            structure_indices[:: len(structure_indices) // _MAX_STRUCTURE_SAMPLE_COUNT + 1],
        )
        points = self.surfaces.binning.get_cell_points(cells[indices]).astype(np.float64)
        is_unmasked = workspace.is_unmasked(points)
        return points[is_unmasked], patches.normals[blocks[indices[is_unmasked]]]


def _create_cell_image(binning: Binning) -> CellImage:
    return CellImage(binning.range_image, binning.cell_means.reshape(-1, 4))


def _is_biased(residuals: Array, stride: int, image: CellImage, workspace: Workspace) -> bool:
    """Return whether `residuals` of `image` show a change outside the masks, in which a robot may move."""
    if workspace.masks:
        rows, columns = np.nonzero(residuals >= NOVEL_RESIDUAL)
        cells = stride * (rows * image.range_image.ranges.shape[1] + columns)
        residuals[rows, columns] *= workspace.is_unmasked(image.means[cells, :3])
    return measure_max_bias(residuals) > _MAX_BIAS

"""An earlier frame's decomposition, moved rigidly onto the current points of the same object."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.surface_completion import Completion
from bhg3d_ros.core.geometry.transforms import transform_points
from bhg3d_ros.core.parts.bounding_boxes import OrientedBoxes
from bhg3d_ros.core.parts.decomposition import Decomposition, Hypothesis
from bhg3d_ros.core.parts.part import Joint, Part


class Alignment(NamedTuple):
    """How N current points relate to the fitted surface."""

    motion: Array
    """(4, 4) from the frame of the fit to the current one."""
    sample_indices: Array
    """(N,) the nearest sample to each point."""


@dataclass(frozen=True, eq=False, repr=False)
class AlignedDecomposition(Decomposition):
    """`part_tree` and `build_completion_input` are those of `source`, and stay in the frame of its fit."""

    source: Decomposition = field(kw_only=True)
    alignment: Alignment = field(kw_only=True)

    @cached_property
    def normals(self) -> Array:
        """(N, 3) the unit normal of the nearest sample to each point."""
        motion, sample_indices = self.alignment
        return (self.part_tree.grouping.surface.normals @ motion[:3, :3].T).take(sample_indices, axis=0)

    def complete(self, spacing: float | None = None, tolerance: float | None = None) -> Completion:
        """See `Decomposition.complete`."""
        return self.source.complete(spacing, tolerance).transform(self.alignment.motion)

    @cached_property
    def boxes(self) -> OrientedBoxes:
        """See `Decomposition.boxes`."""
        centres, rotations, sizes = self.source.boxes
        motion = self.alignment.motion
        return OrientedBoxes(transform_points(centres, motion), motion[:3, :3] @ rotations, sizes.copy())

    def _create_hypothesis(self, level: int) -> Hypothesis:
        return _AlignedHypothesis(
            level, self.part_tree, self.node_ids, None, self.source.hypothesis, self.alignment
        )


@dataclass(frozen=True, eq=False)
class _AlignedHypothesis(Hypothesis):
    _chosen_source: Hypothesis = field(repr=False)
    _alignment: Alignment = field(repr=False)

    @cached_property
    def labels(self) -> Array:
        return self.sample_labels.take(self._alignment.sample_indices)

    @cached_property
    def joints(self) -> list[Joint]:
        motion = self._alignment.motion
        return [
            Joint(
                joint.parts, transform_points(joint.position, motion), transform_points(joint.anchors, motion)
            )
            for joint in self._source.joints
        ]

    def build_parts(self, nodes: list[int]) -> list[Part]:
        parts = self._source.parts if nodes == self._source.nodes else self._source.build_parts(nodes)
        return [part.move_part(self._alignment.motion) for part in parts]

    @cached_property
    def _source(self) -> Hypothesis:
        source = self._chosen_source
        return source if source.level == self.level else replace(source, level=self.level)

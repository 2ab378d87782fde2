"""The result for one object: its tree, every level's hypothesis, and their parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.completion.surface_completion import Completion, CompletionInput, complete_surface
from bhg3d_ros.core.geometry.swept_solid import transform_solid
from bhg3d_ros.core.parts.bounding_boxes import OrientedBoxes, compute_node_boxes, compute_part_box
from bhg3d_ros.core.parts.part import Joint, Part, create_joint
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.parts.roles import LevelRoles
from bhg3d_ros.core.sensing.range_image import RangeImage

# The defaults of a completion, as fractions of the square root of the observed area.
RELATIVE_SPACING = 0.015
RELATIVE_TOLERANCE = 0.025


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """One object's parts, in the input's unit and frame. Each attribute is computed when first read."""

    points: Array
    """(N, 3) the input."""
    part_tree: PartTree
    node_ids: Array
    """The id of each node of the tree, by node index."""
    _is_valid: Array | None = None  # (N,) False for each hole; None if there are no holes.

    def __repr__(self) -> str:
        return f"<Decomposition of {len(self.points)} points into {len(self.hypothesis.nodes)} parts>"

    @cached_property
    def hypothesis(self) -> Hypothesis:
        """The MAP level, or the one that `model.level` selects."""
        return self._create_hypothesis(self.part_tree.chosen_level)

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """Every level of the tree, fine to coarse."""
        chosen = self.hypothesis
        levels = range(self.part_tree.grouping.hierarchy.leaf_count)
        return [chosen if level == chosen.level else self._create_hypothesis(level) for level in levels]

    @cached_property
    def tree(self) -> list[Node]:
        """Every node, children before their parents; the last is the root."""
        return [Node(self.hypothesis, index) for index in range(len(self.node_ids))]

    @property
    def labels(self) -> Array:
        """(N,) the part id of every input point; -1 for a hole."""
        return self.hypothesis.labels

    @property
    def parts(self) -> list[Part]:
        """The parts of `hypothesis`."""
        return self.hypothesis.parts

    @property
    def joints(self) -> list[Joint]:
        """The joints of `hypothesis`."""
        return self.hypothesis.joints

    @cached_property
    def normals(self) -> Array:
        """(N, 3) the unit normal that the model used at every input point; NaN for a hole."""
        return _expand_to_points(
            self.part_tree.grouping.surface.normals, self.part_tree, self._is_valid, np.nan
        )

    @property
    def parent_ids(self) -> Array:
        """The id of each node's parent, by node index; -1 for the root."""
        hierarchy = self.part_tree.grouping.hierarchy
        parent_ids = np.full(len(self.node_ids), -1)
        parent_ids[hierarchy.children] = self.node_ids[hierarchy.leaf_count :, None]
        return parent_ids

    @property
    def merge_probabilities(self) -> Array:
        """The merge probability of each node, by node index."""
        return np.exp(self.part_tree.grouping.hierarchy.log_merge_probability)

    def complete(self, spacing: float | None = None, tolerance: float | None = None) -> Completion:
        """Sample the parts: a whole shape's entire surface, or the surface that a view does not show.

        Points are at most `spacing` apart, and their probability is that of lying within `tolerance` of the
        true surface. Both are in the input's unit, and default to fractions of the shape's size.
        """
        scale = self.part_tree.grouping.surface.scale
        lengths = (
            RELATIVE_SPACING * scale if spacing is None else spacing,
            RELATIVE_TOLERANCE * scale if tolerance is None else tolerance,
        )
        if not all(0.0 < length < np.inf for length in lengths):
            raise ValueError(f"spacing and tolerance must be above 0; got {spacing} and {tolerance}")
        completion_input = self.build_completion_input()
        config = self.part_tree.config
        return complete_surface(completion_input, float(lengths[0]), float(lengths[1]), config).completion

    def build_completion_input(self, range_images: Sequence[RangeImage] = ()) -> CompletionInput:
        """Return the chosen parts and their evidence. `range_images` replace the one of their fit."""
        tree = self.part_tree
        scored_fits = tree.fit_chosen_level()
        nodes = list(scored_fits)
        leaf_parts = np.searchsorted(nodes, tree.grouping.hierarchy.get_leaf_nodes(tree.chosen_level))
        return CompletionInput(
            tree.grouping.surface,
            [tree.constraints._replace(range_image=image) for image in range_images] or [tree.constraints],
            [scored_fit.fit for scored_fit in scored_fits.values()],
            self.node_ids[nodes],
            leaf_parts.take(tree.grouping.sample_leaves),
        )

    @cached_property
    def boxes(self) -> OrientedBoxes:
        """A box for each node: around the fitted part if it is chosen, else around its points."""
        boxes = compute_node_boxes(self.part_tree.grouping)
        for node, part in zip(self.hypothesis.nodes, self.parts, strict=True):
            boxes.centres[node], boxes.rotations[node], boxes.sizes[node] = compute_part_box(part)
        return boxes

    def _create_hypothesis(self, level: int) -> Hypothesis:
        # It has no reference to `self`: a cycle would keep each frame in memory until a full collection.
        return Hypothesis(level, self.part_tree, self.node_ids, self._is_valid)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """One level of the tree."""

    level: int
    """The number of merges that lead to it."""
    part_tree: PartTree = field(repr=False)
    node_ids: Array = field(repr=False)
    _is_valid: Array | None = field(repr=False)

    @property
    def posterior(self) -> float:
        """Eq. 4, normalised over the levels."""
        return float(self.part_tree.grouping.hierarchy.posteriors[self.level])

    @cached_property
    def labels(self) -> Array:
        """(N,) the part id of every input point; -1 for a hole."""
        return _expand_to_points(self.sample_labels, self.part_tree, self._is_valid, -1)

    @property
    def sample_labels(self) -> Array:
        """(M,) the part id of each sample of the surface."""
        return self.node_ids[self.leaf_nodes].take(self.part_tree.grouping.sample_leaves)

    @cached_property
    def nodes(self) -> list[int]:
        """The node index of each part, in order of id."""
        return sorted(set(self.leaf_nodes.tolist()), key=self.node_ids.__getitem__)

    @cached_property
    def parts(self) -> list[Part]:
        """The parts, in order of id."""
        return self.build_parts(self.nodes)

    @cached_property
    def joints(self) -> list[Joint]:
        """One for each pair of adjacent parts. With the axes, they make one connected skeleton."""
        parts = dict(zip(self.nodes, self.parts, strict=True))
        surface = self.part_tree.grouping.surface
        return [
            create_joint(parts[first], parts[second], surface.centre + surface.scale * position)
            for (first, second), position in self._contacts.items()
        ]

    def build_parts(self, nodes: list[int]) -> list[Part]:
        """Return the part of each of `nodes`, which are node indices of this level."""
        surface = self.part_tree.grouping.surface
        level_roles = LevelRoles(self.part_tree, self.level)
        parts = []
        for node, scored_fit in self.part_tree.fit_nodes(nodes).items():
            neighbours = [
                second if first == node else first
                for first, second in self._contacts
                if node in (first, second)
            ]
            solid = transform_solid(scored_fit.fit.solid, surface.input_transform)
            sigma = surface.scale * scored_fit.fit.sigma
            neighbour_ids = tuple(self.node_ids[neighbours].tolist())
            parts.append(Part(int(self.node_ids[node]), solid, sigma, neighbour_ids, level_roles, node))
        return parts

    @cached_property
    def leaf_nodes(self) -> Array:
        """The node index of the part of each leaf."""
        return self.part_tree.grouping.hierarchy.get_leaf_nodes(self.level)

    @cached_property
    def _contacts(self) -> dict[tuple[int, int], Array]:
        return self.part_tree.grouping.find_contacts(self.leaf_nodes)


@dataclass(frozen=True, eq=False)
class Node:
    """A segment, or the union of two nodes."""

    _chosen: Hypothesis = field(repr=False)
    index: int

    @property
    def id(self) -> int:
        """The id, which is also that of its part."""
        return int(self._chosen.node_ids[self.index])

    @property
    def children(self) -> tuple[int, ...]:
        """Two ids, or none for a leaf."""
        if self._level == 0:
            return ()
        child_nodes = self._chosen.part_tree.grouping.hierarchy.children[self._level - 1]
        return tuple(self._chosen.node_ids[child_nodes].tolist())

    @property
    def merge_probability(self) -> float:
        """The paper's r: that these points are one part, rather than any split that the subtree allows."""
        return float(np.exp(self._chosen.part_tree.grouping.hierarchy.log_merge_probability[self.index]))

    @cached_property
    def part(self) -> Part:
        """Its neighbours and role are those of the chosen level if it is in it, else of its first level."""
        if self.index in self._chosen.nodes:
            return self._chosen.parts[self._chosen.nodes.index(self.index)]
        return replace(self._chosen, level=self._level).build_parts([self.index])[0]

    @property
    def _level(self) -> int:
        return max(self.index - self._chosen.part_tree.grouping.hierarchy.leaf_count + 1, 0)


def _expand_to_points(
    sample_values: Array, part_tree: PartTree, is_valid: Array | None, hole_value: float
) -> Array:
    """Return the value of the nearest sample for each input point, and `hole_value` for holes."""
    values = sample_values.take(part_tree.grouping.surface.sample_indices, axis=0)
    if is_valid is None or len(values) == len(is_valid):
        return values
    point_values = np.full((len(is_valid), *values.shape[1:]), hole_value, values.dtype)
    point_values[is_valid] = values
    return point_values

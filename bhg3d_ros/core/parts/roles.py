"""The role of each part of one level of an object's tree, predicted by a small network."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhg3d_ros.core.numerics.mlp import Network, load_network
from bhg3d_ros.core.parts.part_tree import PartTree
from bhg3d_ros.core.parts.role_features import (
    ROLE_FEATURE_NAMES,
    SOLID_COLUMN_COUNT,
    RoleEvidence,
    compute_role_features,
    summarise_solid,
)
from bhg3d_ros.core.role_names import ROLES


class RoleEstimate(NamedTuple):
    """The most probable role of a part."""

    role: str
    probability: float


@dataclass(frozen=True, eq=False, repr=False)
class LevelRoles:
    """The roles of the parts at `level` of `part_tree`. They are computed together, when first read."""

    part_tree: PartTree
    level: int

    @cached_property
    def estimates(self) -> dict[int, RoleEstimate]:
        """By node index."""
        return self.predict_roles(load_network("roles", ROLE_FEATURE_NAMES))

    def predict_roles(self, network: Network) -> dict[int, RoleEstimate]:
        """Return the estimate of `network` for each part, by node index."""
        nodes, evidence = self.collect_evidence()
        logits = network(compute_role_features(*evidence))
        probabilities = 1.0 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        rows = zip(nodes, logits.argmax(axis=1).tolist(), probabilities.tolist(), strict=True)
        return {node: RoleEstimate(ROLES[index], probability) for node, index, probability in rows}

    def collect_evidence(self) -> tuple[list[int], RoleEvidence]:
        """Return the ascending node indices of the parts, and the input of their features in that order."""
        grouping = self.part_tree.grouping
        surface = grouping.surface
        leaf_nodes = grouping.hierarchy.get_leaf_nodes(self.level)
        nodes = sorted(set(leaf_nodes.tolist()))
        solids = np.empty((len(nodes), SOLID_COLUMN_COUNT))
        for row, scored_fit in zip(solids, self.part_tree.fit_nodes(nodes).values(), strict=True):
            solid = scored_fit.fit.solid
            scalars = (solid.aspect, solid.exponent, solid.wall, scored_fit.fit.sigma)
            summarise_solid(solid.control_points, solid.basis, solid.radii, scalars, row)
        return nodes, RoleEvidence(
            surface.points,
            surface.normals,
            np.ascontiguousarray(surface.neighbours),
            np.searchsorted(nodes, leaf_nodes).take(grouping.sample_leaves),
            solids,
            np.array((*surface.support.direction, surface.support.offset)),
            surface.scale,
        )

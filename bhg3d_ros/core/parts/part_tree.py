"""One object's tree of segments, with the fit of any node on request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import Config
from bhg3d_ros.core.fitting.constraints import FitConstraints
from bhg3d_ros.core.fitting.fit_features import FIT_FEATURE_NAMES
from bhg3d_ros.core.fitting.fit_scoring import PartSamples, ScoredFit
from bhg3d_ros.core.fitting.part_fitting import fit_part
from bhg3d_ros.core.grouping.segment_tree import Grouping
from bhg3d_ros.core.numerics.mlp import Network, create_zero_network, load_network
from bhg3d_ros.core.numerics.parallel import map_parallel


@dataclass(frozen=True, eq=False, repr=False)
class PartTree:
    """A grouping and its cached fits. A fit depends only on the fields, not on the order of requests."""

    grouping: Grouping
    constraints: FitConstraints
    config: Config
    previous_fits: Mapping[int, ScoredFit] = field(default_factory=dict)
    """By node index: the fit of the same part in the previous frame, transformed onto this surface."""
    is_reassessed: bool = False
    """Whether `previous_fits` compete with fresh fits on nearly equal terms."""
    _fits: dict[int, ScoredFit] = field(default_factory=dict, init=False)

    @property
    def is_clustered(self) -> bool:
        """Whether the tree was built from this surface, and not carried over from an earlier frame's."""
        return self.grouping.segment_transform is None

    @cached_property
    def chosen_level(self) -> int:
        """The MAP level, or the one that `model.level` selects."""
        return self.grouping.select_level(self.config.model.level)

    def fit_chosen_level(self) -> dict[int, ScoredFit]:
        """Return the fit of each node of the chosen level, by ascending node index."""
        return self.fit_nodes(sorted(set(self._get_chosen_leaf_nodes().tolist())))

    def fit_nodes(self, nodes: list[int]) -> dict[int, ScoredFit]:
        """Return the fit of each of `nodes`, by node index. Missing ones are computed in parallel."""
        missing_nodes = [node for node in nodes if node not in self._fits]
        fits = map_parallel(self._fit_node, missing_nodes, self.config.model.threads)
        self._fits.update(zip(missing_nodes, fits, strict=True))
        return {node: self._fits[node] for node in nodes}

    def get_part_samples(self, node: int, score_network: Network | None = None) -> PartSamples:
        """Return the input of the fit of `node`. `score_network` replaces the shipped one."""
        surface = self.grouping.surface
        if self.config.model.parts == "round":  # As in the paper, every sample is fitted, with no network.
            component_sizes = np.ones(len(surface.points), np.int32)
            score_network = create_zero_network(len(FIT_FEATURE_NAMES))
        else:
            component_sizes = surface.component_sizes
        return PartSamples(
            surface.points,
            surface.normals,
            component_sizes,
            self.grouping.sample_leaves,
            self.grouping.get_leaf_mask(node),
            self.constraints,
            surface.viewpoint_vector,
            surface.viewpoint is None,
            score_network or load_network("fit_score", FIT_FEATURE_NAMES),
        )

    def _get_chosen_leaf_nodes(self) -> Array:
        return self.grouping.hierarchy.get_leaf_nodes(self.chosen_level)

    def _fit_node(self, node: int) -> ScoredFit:
        samples = self.get_part_samples(node)
        previous_fit = self.previous_fits.get(node)
        return fit_part(samples, self.config.model, previous_fit, self.is_clustered, self.is_reassessed)

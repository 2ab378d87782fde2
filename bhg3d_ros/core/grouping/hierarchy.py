"""Bayesian hierarchical clustering of adjacent segments."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import kernel


@dataclass(frozen=True)
class Hierarchy:
    """A binary tree over K leaves. Merge m creates node K + m; level m is the state after m merges."""

    children: Array  # (K - 1, 2) the two nodes of each merge
    log_odds: Array  # (K - 1,) of each merge
    log_merge_probability: Array  # (2 K - 1,) the log of the paper's r, which is 1 for a leaf

    @property
    def leaf_count(self) -> int:
        """K, which is also the number of levels."""
        return len(self.children) + 1

    @cached_property
    def posteriors(self) -> Array:
        """(K,) Eq. 4 for each level, fine to coarse. A merge multiplies the posterior by its odds."""
        log_posterior = np.concatenate(([0.0], self.log_odds.cumsum()))
        posterior = np.exp(log_posterior - log_posterior.max())
        return posterior / posterior.sum()

    @cached_property
    def map_level(self) -> int:
        """The level with the maximum posterior."""
        return int(self.posteriors.argmax())

    def get_leaf_nodes(self, level: int) -> Array:
        """Return the node (K,) that contains each leaf at `level`."""
        return _find_leaf_nodes(self.children, level)


class ClusteringState(NamedTuple):
    """A clustering of K leaves in progress. The caller writes `log_odds` for new pairs between merges."""

    adjacent: Array  # (2 K - 1, 2 K - 1)
    is_root: Array  # (2 K - 1,) True for a node that has been created and not yet merged
    pairs: Array  # (K * K, 2) the nodes of each candidate merge; only the first rows are in use
    log_odds: Array  # (K * K,) for each candidate, of one part against two
    merged_pairs: Array  # (K - 1,) each merge's row of `pairs`
    log_merge_probability: Array  # (2 K - 1,) the log of the paper's r

    def build_hierarchy(self) -> Hierarchy:
        """Return the tree. All K - 1 merges must have been made."""
        merged = self.merged_pairs
        return Hierarchy(self.pairs[merged], self.log_odds[merged], self.log_merge_probability)


def create_clustering_state(adjacent: Array) -> tuple[ClusteringState, int]:
    """Return the initial state for the leaves that `adjacent` (K, K) connects, and its number of pairs."""
    leaf_count = len(adjacent)
    node_count = 2 * leaf_count - 1
    pair_capacity = leaf_count * leaf_count
    state = ClusteringState(
        adjacent=np.zeros((node_count, node_count), bool),
        is_root=np.zeros(node_count, bool),
        pairs=np.empty((pair_capacity, 2), np.int64),
        log_odds=np.empty(pair_capacity),
        merged_pairs=np.empty(leaf_count - 1, np.int64),
        log_merge_probability=np.zeros(node_count),
    )
    state.adjacent[:leaf_count, :leaf_count] = adjacent
    state.is_root[:leaf_count] = True
    return state, _write_leaf_pairs(state)


@kernel
def _write_leaf_pairs(state: ClusteringState) -> int:
    """Write the pairs of adjacent leaves to `state.pairs`, and return their count."""
    leaf_count = len(state.merged_pairs) + 1
    pair_count = 0
    for a in range(leaf_count):
        for b in range(a + 1, leaf_count):
            state.pairs[pair_count, 0] = a
            state.pairs[pair_count, 1] = b
            pair_count += state.adjacent[a, b]
    return pair_count


@kernel
def merge_best_pair(state: ClusteringState, merge_index: int, pair_count: int) -> int:
    """Merge the pair with the highest r among the first `pair_count`, as merge number `merge_index`.

    Append the pairs of the union with its neighbours, and return the new pair count.

    With Z = d p(D|T) and u = alpha Gamma(n) p(D|merge), the paper's recursion is Z = u + Zi Zj, and
    r = u / Z. So the odds of r are the odds of the merge, u / (ui uj), times ri rj.
    """
    adjacent, is_root, pairs, log_odds, merged_pairs, log_r = state
    union = len(merged_pairs) + 1 + merge_index
    best_pair = -1
    max_logit = 0.0  # log(r / (1 - r)) of best_pair
    for pair in range(pair_count):
        a = pairs[pair, 0]
        b = pairs[pair, 1]
        if is_root[a] & is_root[b] and (best_pair < 0 or log_odds[pair] + log_r[a] + log_r[b] > max_logit):
            best_pair = pair
            max_logit = log_odds[pair] + log_r[a] + log_r[b]
    merged_pairs[merge_index] = best_pair
    log_r[union] = min(max_logit, 0.0) - math.log1p(math.exp(-abs(max_logit)))

    a = pairs[best_pair, 0]
    b = pairs[best_pair, 1]
    is_root[a] = False
    is_root[b] = False
    is_root[union] = True
    for other in range(union):
        if is_root[other] and (adjacent[a, other] or adjacent[b, other]):
            adjacent[union, other] = True
            adjacent[other, union] = True
            pairs[pair_count, 0] = other
            pairs[pair_count, 1] = union
            pair_count += 1
    return pair_count


@kernel
def _find_leaf_nodes(children: Array, level: int) -> Array:
    leaf_count = len(children) + 1
    roots = np.empty(leaf_count + level, np.int64)
    for node in range(len(roots)):
        roots[node] = node
    for merge_index in range(level - 1, -1, -1):
        root = roots[leaf_count + merge_index]
        roots[children[merge_index, 0]] = root
        roots[children[merge_index, 1]] = root
    return roots[:leaf_count]

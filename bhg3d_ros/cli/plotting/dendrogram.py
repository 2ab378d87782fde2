"""An object's tree, as in the paper's Fig. 1, beside the posterior of each level."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from matplotlib.collections import LineCollection

from bhg3d_ros.array_types import Array
from bhg3d_ros.cli.export.display_geometry import DARK_GREY, create_palette
from bhg3d_ros.cli.plotting.panels import FOREGROUND_COLOUR

if TYPE_CHECKING:
    from bhg3d_ros.core.parts.decomposition import Decomposition

# A level of n parts is drawn at y = -n ** _HEIGHT_EXPONENT, which spaces the last merges farthest apart.
_HEIGHT_EXPONENT = 0.5
_PART_COUNT_TICKS = (1, 2, 5, 10, 20, 40, 70, 120, 200)
_BAR_COLOUR = "#aab0b9"


def draw_dendrogram(tree_panel: Any, posterior_panel: Any, decomposition: Decomposition) -> None:
    """Draw the tree and the posteriors of `decomposition` into two matplotlib Axes with a common y axis."""
    leaf_count = len(decomposition.hypotheses)
    level_heights = [_compute_level_height(leaf_count - level) for level in range(leaf_count)]
    _draw_tree(tree_panel, decomposition, level_heights)
    _draw_posteriors(posterior_panel, decomposition, level_heights)
    for panel in (tree_panel, posterior_panel):
        panel.spines[["top", "right"]].set_visible(False)


def _draw_tree(panel: Any, decomposition: Decomposition, level_heights: list[float]) -> None:
    """Draw the branches, a dot on each chosen part, and a dashed line that cuts the chosen level."""
    positions = _compute_node_positions(decomposition, level_heights)
    panel.add_collection(_create_branches(decomposition, positions))
    for part_id, colour in create_palette(decomposition.hypothesis).items():
        position = positions[part_id]
        panel.plot(*position, "o", color=colour, markersize=7)
        panel.annotate(
            str(part_id), position, (4, 4), textcoords="offset points", fontsize=8, color=FOREGROUND_COLOUR
        )
    cut_height = _compute_level_height(len(decomposition.parts) - 0.5)
    panel.axhline(cut_height, color=FOREGROUND_COLOUR, linestyle="--", linewidth=0.8)
    leaf_count = len(level_heights)
    ticks = [part_count for part_count in _PART_COUNT_TICKS if part_count <= leaf_count]
    panel.set_yticks([_compute_level_height(part_count) for part_count in ticks], ticks)
    panel.set(xlim=(-1, leaf_count), xticks=[], xlabel="segments")
    panel.set(ylim=(level_heights[0] - 0.1, -0.6), ylabel="parts")


def _draw_posteriors(panel: Any, decomposition: Decomposition, level_heights: list[float]) -> None:
    posteriors = [hypothesis.posterior for hypothesis in decomposition.hypotheses]
    chosen_level = decomposition.hypothesis.level
    panel.hlines(level_heights, 0, posteriors, color=_BAR_COLOUR, linewidth=3)
    panel.hlines(
        level_heights[chosen_level], 0, posteriors[chosen_level], color=FOREGROUND_COLOUR, linewidth=3
    )
    panel.set(xlim=(0, 1), xticks=(0, 1), xlabel="posterior")
    panel.tick_params(left=False, labelleft=False)


def _create_branches(
    decomposition: Decomposition, positions: dict[int, tuple[float, float]]
) -> LineCollection:
    """Return a right-angled line from each node to its parent. A chosen part's subtree has its colour."""
    subtree_colours = _assign_subtree_colours(decomposition)
    lines = []
    line_colours = []
    for node in decomposition.tree:
        x, y = positions[node.id]
        for child_id in node.children:
            child_x, child_y = positions[child_id]
            lines.append([(child_x, child_y), (child_x, y), (x, y)])
            line_colours.append(subtree_colours.get(node.id, DARK_GREY))
    return LineCollection(lines, colors=line_colours, linewidths=1.3)


def _compute_level_height(part_count: float) -> float:
    return -(part_count**_HEIGHT_EXPONENT)


def _compute_node_positions(
    decomposition: Decomposition, level_heights: list[float]
) -> dict[int, tuple[float, float]]:
    """Return each node's (x, y), by id. No branches cross, and a merge is centred over its children."""
    tree = decomposition.tree
    leaf_order = [tree[-1].id]
    for node in reversed(tree):
        index = leaf_order.index(node.id)
        leaf_order[index : index + 1] = node.children or [node.id]
    positions = {leaf_id: (float(x), level_heights[0]) for x, leaf_id in enumerate(leaf_order)}
    for node, height in zip(tree[len(leaf_order) :], level_heights[1:], strict=True):
        positions[node.id] = (sum(positions[child_id][0] for child_id in node.children) / 2, height)
    return positions


def _assign_subtree_colours(decomposition: Decomposition) -> dict[int, Array]:
    """Return the colour of each chosen part and of all its descendants, by node id."""
    colours = create_palette(decomposition.hypothesis)
    for node in reversed(decomposition.tree):
        if node.id in colours:
            colours.update(dict.fromkeys(node.children, colours[node.id]))
    return colours

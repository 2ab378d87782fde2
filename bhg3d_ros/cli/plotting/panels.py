"""Drawing functions that all figures use. A panel is a matplotlib Axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap

from bhg3d_ros.cli.export.display_geometry import ColouredCloud, Polyline, concatenate_clouds
from bhg3d_ros.cli.plotting.point_renderer import OrthographicView, render_points
from bhg3d_ros.messages.codecs.colours import compute_probability_colours, unpack_colours

FOREGROUND_COLOUR = "#30343b"
FIGURE_DPI = 110


def draw_clouds(
    panel: Any,
    title: str,
    view: OrthographicView,
    *clouds: ColouredCloud,
    alpha: float = 1.0,
    disc_radius: float = 0.0021,
) -> None:
    """Draw `clouds` into `panel` as shaded discs with opacity `alpha`. `disc_radius` is in their unit."""
    points, normals, colours = concatenate_clouds(clouds)
    image = render_points(view, points, view.shade_colours(colours, normals), disc_radius)
    panel.imshow(image * (1, 1, 1, alpha))
    width, height = view.size
    panel.set(xlim=(0, width), ylim=(height, 0))
    panel.set_title(title, fontsize=14, color=FOREGROUND_COLOUR)
    panel.axis("off")


def draw_polylines(panel: Any, view: OrthographicView, polylines: Iterable[Polyline]) -> None:
    """Draw `polylines`, of which there must be at least one, into `panel`."""
    lines, colours, widths = zip(*polylines, strict=True)
    projected_lines = [view(line)[:, :2] for line in lines]
    panel.add_collection(LineCollection(projected_lines, colors=colours, linewidths=widths, capstyle="round"))


def add_probability_colour_bar(panel: Any) -> None:
    """Add the legend of the completion's colours beside `panel`."""
    colours = unpack_colours(compute_probability_colours(np.linspace(0, 1, 64)))
    mappable = ScalarMappable(cmap=ListedColormap(colours))
    colour_bar = panel.figure.colorbar(mappable, ax=panel, shrink=0.5, pad=0, label="probability")
    colour_bar.outline.set_linewidth(0)

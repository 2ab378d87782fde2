"""Resizes and crops ordered frames."""

import numpy as np

from bhg3d_ros.array_types import Array


def resize_cloud(cloud: Array, row_count: int, column_count: int) -> Array:
    """Return `cloud` (H, W, 3) at another resolution, by repeating or skipping pixels."""
    rows = np.arange(row_count) * cloud.shape[0] // row_count
    columns = np.arange(column_count) * cloud.shape[1] // column_count
    return cloud[np.ix_(rows, columns)]


def find_window(mask: Array, margin: int) -> tuple[slice, ...]:
    """Return the row and column slices that cover `mask` (H, W) and `margin` pixels around it."""
    return tuple(
        slice(max(indices.min() - margin, 0), indices.max() + margin) for indices in np.nonzero(mask)
    )

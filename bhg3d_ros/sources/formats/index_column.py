"""Detection of an index column in a table without a heading."""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.sources.formats.cloud_file import are_unit_vectors

_INDEX_RANGE_RATIO = 10  # Minimum ratio of an index column's range to the range of each coordinate.
_MAX_LABEL_COUNT = 8  # Maximum number of distinct values in a column of labels.
_MIN_ROW_COUNT = 3


def has_index_column(values: Array) -> bool:
    """Return whether the first column of the (N, C) `values` is an index rather than x.

    Raise ValueError if it could be either.
    """
    if values.shape[1] < 4 or not _are_integers(values[:, 0]):
        return False
    if values.shape[1] == 6 and are_unit_vectors(values[:, 3:]):
        return False
    values = values[np.isfinite(values[:, :4]).all(axis=1), :5]
    if len(values) < _MIN_ROW_COUNT:
        return False
    first_column = values[:, 0]
    is_fractional = [not _are_integers(column) for column in values.T]
    is_increasing = (np.diff(first_column) > 0).all()
    has_index_range = np.ptp(first_column) > _INDEX_RANGE_RATIO * np.ptp(values[:, 1:4], axis=0).max()
    if is_increasing and has_index_range:
        return True
    distinct_count = len(np.unique(first_column))
    could_be_id = distinct_count == len(values) and (has_index_range or all(is_fractional[1:3]))
    could_be_label = all(is_fractional[1:4]) and (has_index_range or distinct_count <= _MAX_LABEL_COUNT)
    could_be_pixel = is_fractional == [False, False, True, True, True]
    if is_increasing or could_be_id or could_be_label or could_be_pixel:
        raise ValueError(
            f"the first column of numbers ({first_column[0]:g}, {first_column[1]:g}, ...) could be an index "
            "or x: add a heading that names every column, such as 'id x y z' or 'x y z intensity'"
        )
    return False


def _are_integers(column: Array) -> bool:
    return np.array_equal(column, np.rint(column), equal_nan=True)

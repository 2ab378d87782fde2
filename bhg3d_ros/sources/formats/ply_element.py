"""An element of a PLY header."""

from itertools import takewhile
from typing import NamedTuple

import numpy as np

_CORNER_PROPERTIES = ("vertex_indices", "vertex_index")


class Element(NamedTuple):
    """The row count and the properties of an element, such as vertex or face."""

    row_count: int
    properties: dict[str, list[np.dtype]]
    """By name: a scalar's type, or the types of a list's length and of its items."""

    def get_leading_dtype(self) -> np.dtype:
        """Return the structured dtype of the scalar properties before the first list."""
        scalars = takewhile(lambda item: len(item[1]) == 1, self.properties.items())
        return np.dtype([(name, dtype) for name, (dtype,) in scalars])

    def find_corner_property(self) -> int | None:
        """Return the index of the property that lists a face's vertex indices, or None."""
        for index, (name, dtypes) in enumerate(self.properties.items()):
            if name in _CORNER_PROPERTIES and len(dtypes) == 2:
                return index
        return None

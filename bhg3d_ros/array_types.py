"""Type aliases for arrays. Importing them does not import numba."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Vector = tuple[float, float, float]
"""A point or a direction as kernels take it: a tuple needs no allocation."""

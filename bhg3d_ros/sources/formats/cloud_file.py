"""The result type of the file readers, and the validation that they have in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bhg3d_ros.array_types import Array


class CloudFile(NamedTuple):
    """Points in the file's own unit and frame."""

    points: Array
    """(N, 3), or (H, W, 3) for an ordered cloud. Holes keep their stored values."""
    normals: Array | None = None
    """Shaped like `points`."""
    colours: Array | None = None
    """Shaped like `points`: uint8 red, green and blue."""
    viewpoint: Array | None = None
    """(3,) the sensor's position. None if the file has none, or has the origin, which writers default to."""
    is_camera_view: bool = False
    """Whether the file is known to be one camera's view, with the sensor at `viewpoint` or the origin."""


def stack_fields(records: Array, names: Sequence[str]) -> Array | None:
    """Return the fields `names` of `records` along a new last axis, or None unless all are scalar fields."""
    field_names = records.dtype.names or ()
    if not all(name in field_names and not records.dtype[name].shape for name in names):
        return None
    return np.stack([records[name] for name in names], axis=-1)


def are_unit_vectors(vectors: Array) -> bool:
    """Return whether `vectors` is (..., 3) and has unit length, apart from holes of zeros or NaN."""
    if vectors.shape[-1] != 3:
        return False
    lengths = np.linalg.norm(vectors, axis=-1)
    lengths = lengths[lengths > 0]
    return lengths.size > 0 and np.allclose(lengths, 1.0, atol=0.01)


def create_cloud(points: Array, extra_columns: Array) -> CloudFile:
    """Return a cloud whose normals are `extra_columns` if those are unit vectors; they could be colours."""
    return CloudFile(points, extra_columns if are_unit_vectors(extra_columns) else None)


def validate_item_count(actual_count: int, expected_count: int, item_name: str) -> None:
    """Raise ValueError if `actual_count` differs from the file header's `expected_count`."""
    if actual_count != expected_count:
        raise ValueError(
            f"truncated or corrupt: the header declares {expected_count} {item_name}; got {actual_count}"
        )

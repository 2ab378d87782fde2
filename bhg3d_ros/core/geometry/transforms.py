"""Rigid transforms, as (4, 4) matrices."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from bhg3d_ros.array_types import Array


def create_pose(rotation: Rotation, translation: ArrayLike) -> Array:
    """Return the transform that applies `rotation`, and then `translation` (3,)."""
    pose = np.eye(4)
    pose[:3, :3] = rotation.as_matrix()
    pose[:3, 3] = translation
    return pose


def compute_quaternion(rotation: Array) -> tuple[float, float, float, float]:
    """Return x, y, z and w of `rotation` (3, 3). SciPy's conversion takes 0.3 ms, too long for messages."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
    # Each row is a multiple of the quaternion. That with the largest diagonal element is best conditioned.
    rows = (
        (1 + xx - yy - zz, xy + yx, xz + zx, zy - yz),
        (xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx),
        (xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy),
        (zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz),
    )
    x, y, z, w = rows[max(range(4), key=lambda index: rows[index][index])]
    length = math.hypot(x, y, z, w)
    return x / length, y / length, z / length, w / length


def rotate_vectors(vectors: ArrayLike, pose: Array) -> Array:
    """Return `vectors` (..., 3) under the rotation of `pose`."""
    return np.asarray(np.matmul(vectors, pose[:3, :3].T.copy()))  # BLAS is slower on a strided matrix.


def transform_points(points: ArrayLike, pose: Array) -> Array:
    """Return `points` (..., 3) in another frame, given the transform `pose` into it."""
    return rotate_vectors(points, pose) + pose[:3, 3]

"""Planar patches of a frame, by region growing over blocks of cells. In metres, in the sensor's frame."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.jit import inlined, kernel
from bhg3d_ros.core.numerics.linear_algebra import get_row, set_row
from bhg3d_ros.core.sensing.ray_binning import Binning

BLOCK_SIZE = 4
"""Cells along a block's side. IMAGE_MARGIN is as wide, so the outermost blocks are empty."""

_MIN_BLOCK_COUNT = 24  # of a patch
_MIN_SEED_COSINE = 0.97  # between the normals of a seed block and of its neighbours
MIN_MEMBER_COSINE = 0.9  # between the normals of a block and of its patch
_Distance = TypeVar("_Distance", float, Array)


class Patches(NamedTuple):
    """B blocks of cells in row-major order, and the P connected planar patches among them."""

    shape: tuple[int, int]
    """The number of rows and of columns of blocks."""
    block_angle: float
    """The angle across a block, in radians."""
    points: Array
    """(B, 3) the mean point of each block."""
    normals: Array
    """(B, 3) unit normals towards the camera; zero or NaN where unknown."""
    ranges: Array
    """(B,) the norm of `points`; 0 for a block with too few measured cells."""
    labels: Array
    """(B,) the patch index of each block, or -1."""
    planes: Array
    """(P, 4) n and d, where n . x + d is the height of x on the camera's side."""
    centres: Array
    """(P, 3) the mean of each patch's points."""
    sizes: Array
    """(P,) the diagonal of a rectangle with the patch's variance."""
    block_counts: Array
    """(P,)."""


def find_patches(binning: Binning) -> Patches:
    """Return the planar patches of the cell means in `binning`."""
    cell_means = binning.cell_means
    row_count = cell_means.shape[0] // BLOCK_SIZE + 1
    column_count = cell_means.shape[1] // BLOCK_SIZE + 1
    block_count = row_count * column_count
    points, normals = np.zeros((2, block_count, 3))
    ranges = np.zeros(block_count)
    _average_blocks(cell_means, column_count, points, ranges)
    _estimate_block_normals(points, ranges, column_count, normals)

    labels = np.full(block_count, -1)
    patch_fits = np.zeros((block_count // _MIN_BLOCK_COUNT + 1, 8))
    patch_count = _grow_patches(points, ranges, normals, column_count, labels, patch_fits)
    return Patches(
        shape=(row_count, column_count),
        block_angle=BLOCK_SIZE * binning.range_image.cell_angle,
        points=points,
        normals=normals,
        ranges=ranges,
        labels=labels,
        planes=patch_fits[:patch_count, :4].copy(),
        centres=patch_fits[:patch_count, 4:7].copy(),
        sizes=patch_fits[:patch_count, 7].copy(),
        block_counts=np.bincount(labels + 1, minlength=patch_count + 1)[1:],
    )


@kernel
def average_by_patch(patches: Patches, values: Array) -> Array:
    """Return (P,) means of the float32 `values` (B,) over the blocks of each patch."""
    labels = patches.labels
    sums = np.zeros(len(patches.sizes) + 1)  # The first is for label -1.
    run_sum = 0.0  # Equal labels come in long runs, which are summed first.
    for block in range(len(labels)):
        run_sum += values[block]
        if block + 1 == len(labels) or labels[block + 1] != labels[block]:
            sums[labels[block] + 1] += run_sum
            run_sum = 0.0
    for patch in range(len(patches.sizes)):
        sums[patch + 1] /= patches.block_counts[patch]
    return sums[1:]


@inlined
def compute_plane_tolerance(distance: _Distance) -> _Distance:
    """Return how far depth errors can displace a plane at `distance` from the sensor, both in metres."""
    return 0.003 + 0.006 * distance * distance


@inlined
def evaluate_plane(plane: Array, points: Array, index: int) -> float:
    """Return the height of row `index` of `points` (N, 3 or more) above `plane` (4,), given as n and d."""
    return plane[0] * points[index, 0] + plane[1] * points[index, 1] + plane[2] * points[index, 2] + plane[3]


@kernel
def _average_blocks(cell_means: Array, column_count: int, points: Array, ranges: Array) -> None:
    """Fill `points` (B, 3) and `ranges` (B,) for the blocks with more than BLOCK_SIZE measured cells."""
    assert cell_means.shape[2] == 4
    for block_row in range(cell_means.shape[0] // BLOCK_SIZE):
        for block_column in range(cell_means.shape[1] // BLOCK_SIZE):
            x = np.float32(0)
            y = np.float32(0)
            z = np.float32(0)
            cell_count = np.float32(0)
            for i in range(BLOCK_SIZE):
                for j in range(BLOCK_SIZE):
                    row = BLOCK_SIZE * block_row + i
                    column = BLOCK_SIZE * block_column + j
                    x += cell_means[row, column, 0]
                    y += cell_means[row, column, 1]
                    z += cell_means[row, column, 2]
                    cell_count += min(cell_means[row, column, 3], np.float32(1))
            if cell_count > BLOCK_SIZE:
                block = block_row * column_count + block_column
                points[block, 0] = x / cell_count
                points[block, 1] = y / cell_count
                points[block, 2] = z / cell_count
                ranges[block] = math.sqrt(x * x + y * y + z * z) / cell_count


@inlined
def _compute_tangent(points: Array, ranges: Array, block: int, offset: int) -> Vector:
    """Return the central difference of `points` along `offset`. `block` replaces an empty neighbour."""
    i = block + offset if ranges[block + offset] > 0 else block
    j = block - offset if ranges[block - offset] > 0 else block
    return points[i, 0] - points[j, 0], points[i, 1] - points[j, 1], points[i, 2] - points[j, 2]


@kernel
def _estimate_block_normals(points: Array, ranges: Array, column_count: int, normals: Array) -> None:
    """Fill `normals` (B, 3) with unit normals towards the camera; NaN for a block without neighbours."""
    for block in range(len(ranges)):
        if ranges[block] > 0:
            ax, ay, az = _compute_tangent(points, ranges, block, column_count)
            bx, by, bz = _compute_tangent(points, ranges, block, 1)
            x = ay * bz - az * by
            y = az * bx - ax * bz
            z = ax * by - ay * bx
            scale = 1 / math.sqrt(x * x + y * y + z * z)
            set_row(normals, block, (x * scale, y * scale, z * scale))


@inlined
def _dot_rows(a: Array, i: int, b: Array, j: int) -> float:
    return a[i, 0] * b[j, 0] + a[i, 1] * b[j, 1] + a[i, 2] * b[j, 2]


@kernel
def _grow_patches(
    points: Array, ranges: Array, normals: Array, column_count: int, labels: Array, patch_fits: Array
) -> int:
    """Fill `labels` (B,) and a row of `patch_fits` per patch (see `_fit_patch`). Return the patch count."""
    members = np.empty(len(ranges), np.int64)
    is_rejected = np.zeros(len(ranges), np.int64)  # A block of a region that was too small is not a seed.
    patch = 0
    for seed in range(column_count, len(ranges) - column_count):
        if labels[seed] >= 0 or is_rejected[seed] or not _is_smooth(normals, seed, column_count):
            continue
        members[0] = seed
        labels[seed] = patch
        set_row(patch_fits, patch, get_row(normals, seed))
        patch_fits[patch, 3] = -_dot_rows(normals, seed, points, seed)
        member_count = _grow_patch(points, ranges, normals, column_count, labels, members, patch_fits, patch)
        if member_count >= _MIN_BLOCK_COUNT:
            _fit_patch(points, ranges, members[:member_count], patch_fits[patch])
            patch += 1
        else:
            for i in range(member_count):
                labels[members[i]] = -1
                is_rejected[members[i]] = 1
    return patch


@inlined
def _is_smooth(normals: Array, block: int, column_count: int) -> bool:
    for offset in (1, -1, column_count, -column_count):
        if not _dot_rows(normals, block, normals, block + offset) > _MIN_SEED_COSINE:
            return False
    return True


@inlined
def _grow_patch(
    points: Array,
    ranges: Array,
    normals: Array,
    column_count: int,
    labels: Array,
    members: Array,
    patch_fits: Array,
    patch: int,
) -> int:
    """Flood fill from `members[0]` and return the member count. The plane is refitted when that doubles."""
    visited_count = 0
    member_count = 1
    fitted_count = 6
    plane = patch_fits[patch]
    while visited_count < member_count:
        for offset in (1, -1, column_count, -column_count):
            block = members[visited_count] + offset
            if (
                labels[block] < 0
                and _dot_rows(normals, block, patch_fits, patch) > MIN_MEMBER_COSINE
                and abs(evaluate_plane(plane, points, block)) < compute_plane_tolerance(ranges[block])
            ):
                members[member_count] = block
                labels[block] = patch
                member_count += 1
        visited_count += 1
        if member_count >= 2 * fitted_count:
            _fit_patch(points, ranges, members[:member_count], plane)
            fitted_count = member_count
    return member_count


@inlined
def _fit_patch(points: Array, ranges: Array, members: Array, patch_fit: Array) -> None:
    """Write the plane (4), centre (3) and size of the blocks `members` to `patch_fit` (8,).

    The plane is a least-squares fit of inverse range, which a camera measures and which is linear in the ray.
    """
    xx = 0.0
    xy = 0.0
    xz = 0.0
    yy = 0.0
    yz = 0.0
    zz = 0.0
    rhs_x = 0.0
    rhs_y = 0.0
    rhs_z = 0.0
    sum_x = 0.0
    sum_y = 0.0
    sum_z = 0.0
    squared_range_sum = 0.0
    for block in members:
        x, y, z = get_row(points, block)
        weight = ranges[block] ** -2
        xx += weight * x * x
        xy += weight * x * y
        xz += weight * x * z
        yy += weight * y * y
        yz += weight * y * z
        zz += weight * z * z
        rhs_x += weight * x
        rhs_y += weight * y
        rhs_z += weight * z
        sum_x += x
        sum_y += y
        sum_z += z
        squared_range_sum += ranges[block] ** 2

    # Solve the normal equations by the adjugate matrix.
    adjugate_xx = yy * zz - yz * yz
    adjugate_xy = xz * yz - xy * zz
    adjugate_xz = xy * yz - xz * yy
    adjugate_yy = xx * zz - xz * xz
    adjugate_yz = xy * xz - xx * yz
    adjugate_zz = xx * yy - xy * xy
    x = adjugate_xx * rhs_x + adjugate_xy * rhs_y + adjugate_xz * rhs_z
    y = adjugate_xy * rhs_x + adjugate_yy * rhs_y + adjugate_yz * rhs_z
    z = adjugate_xz * rhs_x + adjugate_yz * rhs_y + adjugate_zz * rhs_z
    scale = 1 / math.sqrt(x * x + y * y + z * z)
    count = len(members)
    patch_fit[0] = -x * scale
    patch_fit[1] = -y * scale
    patch_fit[2] = -z * scale
    patch_fit[3] = (xx * adjugate_xx + xy * adjugate_xy + xz * adjugate_xz) * scale
    patch_fit[4] = sum_x / count
    patch_fit[5] = sum_y / count
    patch_fit[6] = sum_z / count
    variance = squared_range_sum / count - (sum_x * sum_x + sum_y * sum_y + sum_z * sum_z) / (count * count)
    patch_fit[7] = math.sqrt(12 * abs(variance))

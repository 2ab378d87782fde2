"""Small linear algebra for kernels. Vectors are 3-tuples, which need no allocation."""

import math

import numpy as np

from bhg3d_ros.array_types import Array, Vector
from bhg3d_ros.core.numerics.fast_math import compute_third_angle_cosine
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined

SymmetricMatrix = tuple[float, float, float, float, float, float]
"""The upper triangle of a symmetric (3, 3) matrix: xx, xy, xz, yy, yz, zz."""
PACKED_INDEX_COUNT = 2**24
"""The number of distinct indices that `pack_sort_key` can store."""
_MIN_VECTOR_LENGTH = 1e-30  # A shorter vector has no direction.
_MIN_CHOLESKY_PIVOT = 1e-14


def to_vector(array: Array) -> Vector:
    """Return `array` (3,) as a tuple. Kernels cannot call this."""
    x, y, z = array.tolist()
    return x, y, z


@inlined
def get_row(array: Array, index: int) -> Vector:
    """Return `array[index, :3]`, for a non-negative `index`."""
    row = np.uintp(index)  # numba tests a signed index for wraparound, which prevents vectorisation.
    return array[row, 0], array[row, 1], array[row, 2]


@inlined
def set_row(array: Array, index: int, vector: Vector) -> None:
    """Write `vector` to `array[index, :3]`, for a non-negative `index`."""
    row = np.uintp(index)
    array[row, 0], array[row, 1], array[row, 2] = vector


@inlined
def get_column(table: Array, first_row: int, index: int) -> Vector:
    """Return `table[first_row : first_row + 3, index]`, for a non-negative `index`."""
    column = np.uintp(index)
    return table[first_row, column], table[first_row + 1, column], table[first_row + 2, column]


@inlined
def set_column(table: Array, first_row: int, index: int, vector: Vector) -> None:
    """Write `vector` to `table[first_row : first_row + 3, index]`, for a non-negative `index`."""
    column = np.uintp(index)
    table[first_row, column], table[first_row + 1, column], table[first_row + 2, column] = vector


@inlined
def dot(a: Vector, b: Vector) -> float:
    """Return the dot product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product of `a` and `b`."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def subtract(a: Vector, b: Vector) -> Vector:
    """Return `a` - `b`."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def scale_vector(vector: Vector, factor: float) -> Vector:
    """Return `factor` * `vector`."""
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@inlined
def add_scaled(a: Vector, b: Vector, factor: float) -> Vector:
    """Return `a` + `factor` * `b`."""
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@inlined
def rotate_vector(matrix: Array, vector: Vector) -> Vector:
    """Return `matrix[:3, :3] @ vector`."""
    return dot(get_row(matrix, 0), vector), dot(get_row(matrix, 1), vector), dot(get_row(matrix, 2), vector)


@inlined
def transform_point(matrix: Array, point: Vector) -> Vector:
    """Apply the affine transform `matrix` (4, 4) to `point`."""
    return add_scaled(rotate_vector(matrix, point), get_column(matrix, 0, 3), 1.0)


@inlined
def norm(vector: Vector) -> float:
    """Return the Euclidean length of `vector`."""
    return math.sqrt(dot(vector, vector))


@inlined
def normalise_vector(vector: Vector) -> Vector:
    """Return `vector` scaled to unit length, or the x axis if its length is zero."""
    length = norm(vector)
    return scale_vector(vector, 1.0 / length) if length > _MIN_VECTOR_LENGTH else (1.0, 0.0, 0.0)


@inlined
def remove_component(vector: Vector, direction: Vector) -> Vector:
    """Return `vector` without its component along the unit vector `direction`."""
    return add_scaled(vector, direction, -dot(vector, direction))


@inlined
def find_perpendicular(direction: Vector, hint: Vector) -> Vector:
    """Return the unit vector perpendicular to the unit vector `direction` that is nearest to `hint`.

    If `hint` is zero or parallel to `direction`, a coordinate axis replaces it.
    """
    perpendicular = remove_component(hint, direction)
    if dot(perpendicular, perpendicular) <= 1e-12 * dot(hint, hint):
        coordinate_axis = (1.0, 0.0, 0.0) if abs(direction[0]) < 0.7 else (0.0, 1.0, 0.0)
        perpendicular = remove_component(coordinate_axis, direction)
    return normalise_vector(perpendicular)


@inlined
def clamp(value: float, low: float, high: float) -> float:
    """Limit `value` to [`low`, `high`]. NaN gives `low`, so an index made from the result is in range."""
    return min(value, high) if value > low else low


@inlined
def add_outer_product(matrix: SymmetricMatrix, vector: Vector, weight: float) -> SymmetricMatrix:
    """Return `matrix` + `weight` * outer(`vector`, `vector`)."""
    x, y, z = scale_vector(vector, weight)
    return (
        matrix[0] + x * vector[0],
        matrix[1] + x * vector[1],
        matrix[2] + x * vector[2],
        matrix[3] + y * vector[1],
        matrix[4] + y * vector[2],
        matrix[5] + z * vector[2],
    )


@inlined
def compute_moments(vectors: Array, centred: bool) -> tuple[Vector, SymmetricMatrix]:
    """Return the mean of `vectors` (N, 3), and their second moment: about it if `centred`, else about 0."""
    assume_column_count(vectors, 3)
    weight = 1.0 / len(vectors)
    mean = (0.0, 0.0, 0.0)
    moment = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    for i in range(len(vectors)):
        mean = add_scaled(mean, get_row(vectors, i), weight)
        moment = add_outer_product(moment, get_row(vectors, i), weight)
    return mean, add_outer_product(moment, mean, -1.0 if centred else 0.0)


@inlined
def compute_eigenvalues(matrix: SymmetricMatrix) -> Vector:
    """Return the eigenvalues of `matrix` in ascending order, by the trigonometric solution of the cubic."""
    xx, xy, xz, yy, yz, zz = matrix
    mean = (xx + yy + zz) / 3.0
    # The diagonal of the traceless matrix, matrix - mean * identity.
    dx = xx - mean
    dy = yy - mean
    dz = zz - mean
    spread = math.sqrt((dx * dx + dy * dy + dz * dz + 2.0 * (xy * xy + xz * xz + yz * yz)) / 6.0)
    determinant = dot((dx, xy, xz), cross((xy, dy, yz), (xz, yz, dz)))
    cosine = clamp(determinant / (2.0 * spread * spread * spread + 1e-300), -1.0, 1.0)
    smallest = mean - 2.0 * spread * compute_third_angle_cosine(-cosine)
    largest = mean + 2.0 * spread * compute_third_angle_cosine(cosine)
    return smallest, 3.0 * mean - smallest - largest, largest


@inlined
def _select_longer(a: Vector, b: Vector) -> Vector:
    return b if dot(b, b) > dot(a, a) else a


@inlined
def compute_eigenvector(matrix: SymmetricMatrix, eigenvalue: float) -> Vector:
    """Return a unit eigenvector of `matrix` for `eigenvalue`. Its sign is arbitrary."""
    # It is perpendicular to each row of matrix - eigenvalue * identity.
    xx, xy, xz, yy, yz, zz = matrix
    row_x = (xx - eigenvalue, xy, xz)
    row_y = (xy, yy - eigenvalue, yz)
    row_z = (xz, yz, zz - eigenvalue)
    longest = _select_longer(_select_longer(cross(row_x, row_y), cross(row_x, row_z)), cross(row_y, row_z))
    return normalise_vector(longest)


@inlined
def compute_principal_axes(matrix: SymmetricMatrix) -> tuple[Vector, Vector, Vector]:
    """Return the ascending eigenvalues of `matrix`, and the eigenvectors of the smallest and the largest."""
    eigenvalues = compute_eigenvalues(matrix)
    minor_axis = compute_eigenvector(matrix, eigenvalues[0])
    major_axis = compute_eigenvector(matrix, eigenvalues[2])
    return eigenvalues, minor_axis, major_axis


@inlined
def pack_sort_key(value: float, index: int) -> int:
    """Return an integer that sorts like the non-negative `value`, and has `index` in its lowest bits.

    `index` must be below PACKED_INDEX_COUNT. A minimum over such keys finds both the value and its index, and
    is vectorised, unlike a minimum over floats.
    """
    return int(np.float64(value).view(np.int64)) & -PACKED_INDEX_COUNT | index


@inlined
def select_by_rank(values: Array, rank: int) -> float:
    """Return `sorted(values)[rank]`, by Hoare's selection algorithm. It reorders `values` (N,)."""
    low = 0
    high = len(values) - 1
    while low < high:
        pivot = values[rank]
        i = low
        j = high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        low = i if j < rank else low
        high = j if rank < i else high
    return float(values[rank])


@inlined
def dot_rows(table: Array, first_row: int, second_row: int, column_count: int) -> float:
    """Return the dot product of two rows of `table`, over its first `column_count` columns."""
    total = table[first_row, 0] - table[first_row, 0]  # Zero, in the dtype of `table`.
    for i in range(column_count):
        total += table[first_row, i] * table[second_row, i]
    return total


@inlined
def factorise_cholesky(matrix: Array, size: int) -> None:
    """Replace the lower triangle of the positive definite `matrix[:size, :size]` by its Cholesky factor L.

    The diagonal receives the reciprocals of L's diagonal, so that the substitutions need no division.
    """
    for j in range(size):
        for i in range(j, size):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = total * matrix[j, j] if j < i else 1.0 / math.sqrt(max(total, _MIN_CHOLESKY_PIVOT))


@inlined
def substitute_forward(factor: Array, vector: Array, size: int) -> None:
    """Solve L x = `vector[:size]` in place. `factor` holds L, as `factorise_cholesky` writes it."""
    for i in range(size):
        total = vector[i]
        for k in range(i):
            total -= factor[i, k] * vector[k]
        vector[i] = total * factor[i, i]


@inlined
def substitute_backward(factor: Array, vector: Array, size: int) -> None:
    """Solve transpose(L) x = `vector[:size]` in place. `factor` is as for `substitute_forward`."""
    for step in range(size):
        i = size - 1 - step
        vector[i] *= factor[i, i]
        for k in range(i):
            vector[k] -= factor[i, k] * vector[i]


@inlined
def solve_positive_definite(matrix: Array, vector: Array) -> None:
    """Solve `matrix` x = `vector` (N,) in place. Only the lower triangle is read, and it is overwritten."""
    factorise_cholesky(matrix, len(vector))
    substitute_forward(matrix, vector, len(vector))
    substitute_backward(matrix, vector, len(vector))

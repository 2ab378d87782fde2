"""The linear least-squares solution for a tube's control points, with the footpoints fixed.

In names, p is a point, n its outward normal, and t its footpoint minus 0.5. As a factor in the name of a sum,
t is the vector t n: `sum_pt` is the sum of p . t n.
"""

import numpy as np

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.geometry.spline import MAX_CONTROL_POINT_COUNT, compute_bend_weights, evaluate_basis
from bhg3d_ros.core.numerics.jit import assume_column_count, inlined
from bhg3d_ros.core.numerics.linear_algebra import (
    add_scaled,
    dot,
    dot_rows,
    factorise_cholesky,
    get_column,
    get_row,
    scale_vector,
    set_column,
    set_row,
    substitute_backward,
    substitute_forward,
)
from bhg3d_ros.core.numerics.simd import BATCH_SIZE, PADDED_BATCH_SIZE, allocate_stack_array

_BENDING_WEIGHT = 0.002  # Per point.
_RADIUS_RIDGE_WEIGHT = 0.01  # Per point. It keeps the radius finite on a flat patch.

# The first rows of p, n and t (or t n) in the tables of samples and of sums.
_P_ROW = 0
_N_ROW = 3
_T_ROW = 6
_SAMPLE_ROW_COUNT = 7
_SUM_ROW_COUNT = 9


@inlined
def solve_control_points(
    points: Array, normals: Array, footpoints: Array, normal_signs: Array, basis: Array, control_points: Array
) -> float:
    """Write the `control_points` (K, 3) that best fit p = g(t) + (a t + b) n. Return the mean squared error.

    `points` and `normals` are (N, 3), with N at most BATCH_SIZE. `footpoints` (N,) are from 0 to 1, and
    `normal_signs` (N,) is -1 where a normal faces the axis, else 1. `basis` (V, K) is the polyline basis.
    The three coordinates have the same matrix, so the control points are eliminated first, leaving a and b.
    """
    point_count = len(points)
    control_count = basis.shape[1]
    matrix = allocate_stack_array(np.float64, MAX_CONTROL_POINT_COUNT, MAX_CONTROL_POINT_COUNT)
    sums = allocate_stack_array(np.float64, _SUM_ROW_COUNT, MAX_CONTROL_POINT_COUNT)
    sum_pp, sum_pn, sum_pt, sum_nt, sum_tt = _accumulate_products(
        points, normals, footpoints, normal_signs, basis, matrix, sums
    )
    _add_bending_penalty(matrix, control_count, _BENDING_WEIGHT * point_count)

    # Eliminate the control points.
    factorise_cholesky(matrix, control_count)
    for row in range(_SUM_ROW_COUNT):
        substitute_forward(matrix, sums[row], control_count)
    sum_nn = (1.0 + _RADIUS_RIDGE_WEIGHT) * point_count
    sum_tt += _RADIUS_RIDGE_WEIGHT * point_count
    for k in range(control_count):
        p = get_column(sums, _P_ROW, k)
        n = get_column(sums, _N_ROW, k)
        t = get_column(sums, _T_ROW, k)
        sum_pp -= dot(p, p)
        sum_pn -= dot(p, n)
        sum_pt -= dot(p, t)
        sum_nn -= dot(n, n)
        sum_nt -= dot(n, t)
        sum_tt -= dot(t, t)

    # Solve the remaining 2 x 2 system, and substitute its solution back.
    b = (sum_tt * sum_pn - sum_nt * sum_pt) / (sum_nn * sum_tt - sum_nt * sum_nt)
    a = (sum_nn * sum_pt - sum_nt * sum_pn) / (sum_nn * sum_tt - sum_nt * sum_nt)
    for d in range(3):
        for k in range(control_count):
            sums[d, k] -= b * sums[_N_ROW + d, k] + a * sums[_T_ROW + d, k]
        substitute_backward(matrix, sums[d], control_count)
    for k in range(control_count):
        set_row(control_points, k, get_column(sums, _P_ROW, k))
    return (sum_pp - b * sum_pn - a * sum_pt) / point_count


@inlined
def _accumulate_products(
    points: Array,
    normals: Array,
    footpoints: Array,
    normal_signs: Array,
    basis: Array,
    matrix: Array,
    sums: Array,
) -> tuple[float, float, float, float, float]:
    """Sum the products that the normal equations need, over the points.

    Write those of each control point's basis weight with the other weights to `matrix` (lower triangle),
    and with p, n and t n to a column of `sums`. Return the sums of p . p, p . n, p . t n, t and t t.
    """
    point_count = len(points)
    control_count = basis.shape[1]
    assume_column_count(points, 3)
    assume_column_count(normals, 3)
    assert point_count <= BATCH_SIZE and control_count <= MAX_CONTROL_POINT_COUNT
    samples = allocate_stack_array(np.float64, _SAMPLE_ROW_COUNT, PADDED_BATCH_SIZE)
    basis_weights = allocate_stack_array(np.float64, MAX_CONTROL_POINT_COUNT, PADDED_BATCH_SIZE)

    sum_pp = 0.0
    sum_pn = 0.0
    sum_pt = 0.0
    sum_nt = 0.0
    sum_tt = 0.0
    for i in range(point_count):
        p = get_row(points, i)
        n = scale_vector(get_row(normals, i), normal_signs[i])
        t = footpoints[i] - 0.5
        sum_pp += dot(p, p)
        sum_pn += dot(p, n)
        sum_pt += t * dot(p, n)
        sum_nt += t
        sum_tt += t * t
        set_column(samples, _P_ROW, i, p)
        set_column(samples, _N_ROW, i, n)
        samples[_T_ROW, i] = t

    for k in range(control_count):
        for i in range(point_count):
            basis_weights[k, i] = evaluate_basis(basis, k, footpoints[i])[0]
        weighted_p = (0.0, 0.0, 0.0)
        weighted_n = (0.0, 0.0, 0.0)
        weighted_t = (0.0, 0.0, 0.0)
        for i in range(point_count):
            weight = basis_weights[k, i]
            n = get_column(samples, _N_ROW, i)
            weighted_p = add_scaled(weighted_p, get_column(samples, _P_ROW, i), weight)
            weighted_n = add_scaled(weighted_n, n, weight)
            weighted_t = add_scaled(weighted_t, n, weight * samples[_T_ROW, i])
        set_column(sums, _P_ROW, k, weighted_p)
        set_column(sums, _N_ROW, k, weighted_n)
        set_column(sums, _T_ROW, k, weighted_t)
        for j in range(k + 1):
            matrix[k, j] = dot_rows(basis_weights, k, j, point_count)
    return sum_pp, sum_pn, sum_pt, sum_nt, sum_tt


@inlined
def _add_bending_penalty(matrix: Array, control_count: int, weight: float) -> None:
    """Add `weight` times the control points' squared second differences to the lower triangle of `matrix`."""
    for k in range(control_count - 2):
        bend_weights = compute_bend_weights(k, control_count)
        for a in range(3):
            for b in range(a + 1):
                matrix[k + a, k + b] += weight * bend_weights[a] * bend_weights[b]
    for k in range(control_count):
        matrix[k, k] += 1e-12

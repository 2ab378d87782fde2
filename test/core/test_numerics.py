"""Selection, elementary functions and eigendecomposition, each compared with Python's or NumPy's."""

import numpy as np
import pytest
from generated_shapes import compile_routine
from scipy.spatial.transform import Rotation

from bhg3d_ros.core.geometry.transforms import compute_quaternion
from bhg3d_ros.core.numerics.fast_math import compute_third_angle_cosine, exp, log
from bhg3d_ros.core.numerics.linear_algebra import (
    compute_eigenvalues,
    compute_eigenvector,
    compute_moments,
    select_by_rank,
)


@pytest.mark.parametrize("value_count", [1, 2, 7, 200])
def test_select_by_rank_matches_sorted_values(value_count):
    values = np.random.default_rng(value_count).integers(0, 50, value_count).astype(float)
    assert [select_by_rank(values.copy(), rank) for rank in range(value_count)] == sorted(values)


@pytest.mark.parametrize(
    ("function", "reference_function", "arguments"),
    [
        (exp, np.exp, np.linspace(-700, 700, 999)),
        (log, np.log, np.geomspace(1e-300, 1e300, 999)),
        (log, np.log, np.linspace(0.5, 2.0, 999)),
        (compute_third_angle_cosine, lambda x: np.cos(np.arccos(x) / 3), np.linspace(-1, 1, 999)),
    ],
)
def test_fast_math_function_matches_numpy(function, reference_function, arguments):
    results = list(map(compile_routine(function), arguments))
    assert results == pytest.approx(reference_function(arguments), rel=1e-10, abs=1e-11)


def test_eigendecomposition_of_covariance_matches_lapack():
    points = np.random.default_rng(0).standard_normal((50, 3)) @ np.random.default_rng(1).random((3, 3))
    expected_eigenvalues, expected_eigenvectors = np.linalg.eigh(np.cov(points.T, bias=True))
    _, covariance = compile_routine(compute_moments)(points, True)
    assert compute_eigenvalues(covariance) == pytest.approx(expected_eigenvalues)
    eigenvectors = [compute_eigenvector(covariance, eigenvalue) for eigenvalue in expected_eigenvalues]
    assert np.abs(eigenvectors @ expected_eigenvectors) == pytest.approx(np.eye(3), abs=1e-6)


def test_quaternion_equals_scipys():
    half_turns = Rotation.from_rotvec(np.pi * np.eye(3))
    for rotation in Rotation.concatenate([Rotation.random(200, 0), half_turns, Rotation.identity()]):
        quaternion = compute_quaternion(rotation.as_matrix())
        assert abs(rotation.as_quat() @ quaternion) == pytest.approx(1, abs=1e-12)

"""Polynomial approximations of elementary functions, accurate to about 1e-11.

Kernels use these because a loop that calls libm is not vectorised.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from bhg3d_ros.array_types import Array
from bhg3d_ros.core.numerics.jit import inlined

_LOG_2 = math.log(2.0)
_MAX_EXP_ARGUMENT = 700.0  # exp of this value and of its negative are normal float64 numbers.
# The layout of a float64.
_MANTISSA_BIT_COUNT = 52
_EXPONENT_BIAS = 1023
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _fit_polynomial(
    function: Callable[[Array], Array], degree: int, low: float, high: float
) -> tuple[float, ...]:
    """Return the Chebyshev interpolant of `function` on [`low`, `high`], as coefficients, highest first."""
    polynomial = Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial)
    return tuple(polynomial.coef[::-1].tolist())


# exp(x) for |x| <= log(2) / 2.
_EXP_COEFFICIENTS = _fit_polynomial(np.exp, 8, -0.35, 0.35)
# 2 atanh(x) / x, as a polynomial in x^2.
_ATANH_COEFFICIENTS = _fit_polynomial(
    lambda square: 2.0 * np.arctanh(np.sqrt(square)) / np.sqrt(square), 4, 0.0, 0.03
)
# cos(angle / 3), as a polynomial in cos(angle / 2).
_THIRD_ANGLE_COEFFICIENTS = _fit_polynomial(
    lambda half_angle_cosine: np.cos(np.arccos(half_angle_cosine) * 2.0 / 3.0), 14, 0.0, 1.0
)


@inlined
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate by Horner's method. `coefficients` start with the highest power."""
    total = 0.0
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


@inlined
def exp(x: float) -> float:
    """Return e to the power of `x`, which is first clamped to [-700, 700]."""
    x = min(max(x, -_MAX_EXP_ARGUMENT), _MAX_EXP_ARGUMENT)
    exponent = np.floor(x / _LOG_2 + 0.5)
    biased_exponent = np.int64(np.int32(exponent)) + _EXPONENT_BIAS
    power_of_two = np.int64(biased_exponent << _MANTISSA_BIT_COUNT).view(np.float64)
    return float(power_of_two * _evaluate_polynomial(_EXP_COEFFICIENTS, x - exponent * _LOG_2))


@inlined
def log(x: float) -> float:
    """Return the natural logarithm of a positive `x`, or NaN if `x` is NaN or infinite."""
    # x = mantissa * 2^exponent, with the mantissa in [sqrt(1/2), sqrt(2)).
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BIT_COUNT
    mantissa = np.int64(bits - (exponent << _MANTISSA_BIT_COUNT)).view(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)  # log(mantissa) = 2 atanh(ratio)
    result = np.int32(exponent) * _LOG_2 + ratio * _evaluate_polynomial(_ATANH_COEFFICIENTS, ratio * ratio)
    return float(result + 0.0 * x)  # The second term is NaN unless x is finite.


@inlined
def compute_third_angle_cosine(cosine: float) -> float:
    """Return cos(acos(`cosine`) / 3), for `cosine` in [-1, 1]."""
    return _evaluate_polynomial(_THIRD_ANGLE_COEFFICIENTS, math.sqrt(0.5 + 0.5 * cosine))

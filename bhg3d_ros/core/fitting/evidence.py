"""Eq. 3: the evidence for a part, with slope, intercept and variance integrated out."""

import math
from typing import NamedTuple

from bhg3d_ros.array_types import Array
from bhg3d_ros.config import ModelConfig
from bhg3d_ros.core.numerics.jit import inlined


class Priors(NamedTuple):
    """The hyperparameters, which the paper calls beta. `ModelConfig` describes each field."""

    mu0: float
    kappa0: float
    sigma0: float
    nu0: float
    lambda1: float
    lambda2: float


def create_priors(model_config: ModelConfig) -> Priors:
    """Return the hyperparameters of `model_config` as a tuple of floats, which kernels can take."""
    return Priors(*(float(getattr(model_config, name)) for name in Priors._fields))


@inlined
def compute_rib_evidence(
    footpoints: Array, rib_lengths: Array, effective_count: float, priors: Priors
) -> tuple[float, float, float, float]:
    """Return the log marginal likelihood of Eq. 3, and the posterior's slope a, intercept b and sigma.

    The model is `rib_lengths` (N,) ~ N(a t + b, sigma^2), where `footpoints` (N,) holds each t, from 0 to 1.
    The N ribs represent `effective_count` points. The prior is sigma^2 ~ scaled-inverse-chi^2(nu0, sigma0^2),
    a ~ N(0, sigma^2 / kappa0) and b ~ N(mu0, sigma^2 / kappa0).
    """
    sum_t = 0.0
    sum_tt = 0.0
    sum_d = 0.0
    sum_dd = 0.0
    sum_td = 0.0
    for i in range(len(footpoints)):
        t = footpoints[i]
        d = rib_lengths[i] - priors.mu0
        sum_t += t
        sum_tt += t * t
        sum_d += d
        sum_dd += d * d
        sum_td += t * d

    # The posterior's 2 x 2 precision matrix over (a, b), in units of 1 / sigma^2.
    weight = effective_count / len(footpoints)
    precision_aa = weight * sum_tt + priors.kappa0
    precision_ab = weight * sum_t
    precision_bb = effective_count + priors.kappa0
    determinant = precision_aa * precision_bb - precision_ab * precision_ab
    slope = weight * (precision_bb * sum_td - precision_ab * sum_d) / determinant
    intercept_offset = weight * (precision_aa * sum_d - precision_ab * sum_td) / determinant  # b - mu0

    prior_squares = priors.nu0 * priors.sigma0 * priors.sigma0
    posterior_squares = prior_squares + max(
        weight * (sum_dd - slope * sum_td - intercept_offset * sum_d), 0.0
    )
    nu = priors.nu0 + effective_count
    log_gamma_ratio = math.lgamma(0.5 * nu) - math.lgamma(0.5 * priors.nu0)
    log_squares_ratio = priors.nu0 * math.log(prior_squares) - nu * math.log(posterior_squares)
    log_evidence = (
        log_gamma_ratio
        + 0.5 * (log_squares_ratio - effective_count * math.log(math.pi))
        + math.log(priors.kappa0)
        - 0.5 * math.log(determinant)
    )
    return log_evidence, slope, intercept_offset + priors.mu0, math.sqrt(posterior_squares / nu)


@inlined
def compute_axis_log_prior(arc_length: float, total_curvature: float, priors: Priors) -> float:
    """Return the log of the exponential priors on the squares of `arc_length` and `total_curvature` (rad)."""
    log_rates = math.log(priors.lambda1 * priors.lambda2)
    length_penalty = priors.lambda1 * arc_length * arc_length
    return log_rates - length_penalty - priors.lambda2 * total_curvature * total_curvature

"""Eq. 3 in closed form, against numerical integration."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from bhg3d_ros.core.fitting.evidence import Priors, compute_axis_log_prior, compute_rib_evidence

PRIORS = Priors(mu0=0.5, kappa0=0.8, sigma0=0.2, nu0=4.0, lambda1=2.0, lambda2=0.3)
FOOTPOINTS = np.array([0.0, 0.2, 0.45, 0.6, 0.8, 1.0])
RIB_LENGTHS = np.array([0.42, 0.61, 0.55, 0.78, 0.70, 0.93])


def integrate_evidence(footpoints, rib_lengths, priors):
    """Return the log evidence and the posterior means of slope and intercept, by summing over a grid."""
    grid_axes = (np.linspace(-3, 3, 161), np.linspace(-2, 3, 161), np.linspace(-7, 2, 61))
    slope, intercept, log_variance = np.meshgrid(*grid_axes, indexing="ij", sparse=True)
    sigma = np.exp(log_variance / 2)
    log_prior = (
        stats.invgamma.logpdf(sigma**2, priors.nu0 / 2, scale=priors.nu0 * priors.sigma0**2 / 2)
        + log_variance  # The Jacobian of the change from variance to log variance.
        + stats.norm.logpdf(slope, 0.0, sigma / np.sqrt(priors.kappa0))
        + stats.norm.logpdf(intercept, priors.mu0, sigma / np.sqrt(priors.kappa0))
    )
    log_likelihood = sum(
        stats.norm.logpdf(rib_length, slope * t + intercept, sigma)
        for t, rib_length in zip(footpoints, rib_lengths, strict=True)
    )
    log_density = log_prior + log_likelihood
    log_total = logsumexp(log_density)
    posterior = np.exp(log_density - log_total)
    log_cell_volume = sum(np.log(axis[1] - axis[0]) for axis in grid_axes)
    return log_total + log_cell_volume, (posterior * slope).sum(), (posterior * intercept).sum()


@pytest.mark.parametrize("priors", [PRIORS, PRIORS._replace(mu0=0.0, kappa0=3.0, nu0=1.5, sigma0=0.4)])
def test_compute_rib_evidence_matches_numerical_integration(priors):
    closed_form = compute_rib_evidence(FOOTPOINTS, RIB_LENGTHS, float(len(RIB_LENGTHS)), priors)
    assert closed_form[:3] == pytest.approx(integrate_evidence(FOOTPOINTS, RIB_LENGTHS, priors), abs=1e-3)


def test_compute_rib_evidence_of_weighted_subsample_equals_that_of_repeated_samples():
    expected = compute_rib_evidence(np.tile(FOOTPOINTS, 5), np.tile(RIB_LENGTHS, 5), 30.0, PRIORS)
    assert compute_rib_evidence(FOOTPOINTS, RIB_LENGTHS, 30.0, PRIORS) == pytest.approx(expected)


def test_compute_axis_log_prior_is_exponential_in_squared_length_and_curvature():
    expected = stats.expon.logpdf(0.7**2, scale=1 / 2.0) + stats.expon.logpdf(1.2**2, scale=1 / 0.3)
    assert compute_axis_log_prior(0.7, 1.2, PRIORS) == pytest.approx(expected)

"""The maps of reduced chi-square and R-squared, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import xlogy

from fastada import curve_fit_many
from tests.fitting.hidden import hidden

T = np.linspace(0, 4, 30)
RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.uniform(20, 60, (6, 1)) * np.exp(-T)).astype(float)


def decay(t, a, k):
    return a * np.exp(-k * t)


@pytest.mark.parametrize(
    ("model", "options", "free"),
    [(decay, {}, 2), (hidden(decay), {}, 2), (decay, {"shared": ["k"]}, 1)],
)
def test_weighted_series_with_gaps(model, options, free):
    y, sigma = COUNTS.copy(), np.sqrt(COUNTS + 1)
    y[0, :5] = y[5] = np.nan
    result = curve_fit_many(model, T, y, [30, 1], sigma=sigma, nan_policy="omit", **options)
    for row in range(5):
        kept = np.isfinite(y[row])
        values, weights = y[row, kept], sigma[row, kept] ** -2
        chi2 = weights @ (values - decay(T[kept], *result.x[row])) ** 2
        total = weights @ (values - np.average(values, weights=weights)) ** 2
        assert_allclose(result.reduced_chi2[row], chi2 / (kept.sum() - free), rtol=1e-6)
        assert_allclose(result.r_squared[row], 1 - chi2 / total, rtol=1e-6)
    assert np.isnan([result.reduced_chi2[5], result.r_squared[5]]).all()


def test_counts_have_deviances():
    def deviance(mean):
        return 2 * np.sum(xlogy(COUNTS, COUNTS / mean) - COUNTS + mean, axis=1)

    result = curve_fit_many(decay, T, COUNTS, [30, 1], loss="poisson", dtype=np.float32)
    own = deviance(decay(T, *result.x.T[..., None].astype(float)))
    assert_allclose(result.reduced_chi2, own / 28, rtol=1e-4)
    assert_allclose(result.r_squared, 1 - own / deviance(COUNTS.mean(1)[:, None]), rtol=1e-4)


def test_a_complex_series_has_a_complex_mean():
    def rotating(t, a, k):
        return a * np.exp(-k * t) + 1j * (a + t)

    y = rotating(T, 40, 1) + RNG.normal(size=(3, 60)).view(complex)
    result = curve_fit_many(rotating, T, y, [30, 1])
    chi2 = np.sum(abs(y - rotating(T, *result.x.T[..., None])) ** 2, axis=1)
    assert_allclose(result.reduced_chi2, chi2 / 58, rtol=1e-6)
    assert_allclose(result.r_squared, 1 - chi2 / (30 * y.var(axis=1)), rtol=1e-6)

"""Profile intervals and bands: against other libraries, and by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from asv_bench.problems.curves import (
    Z_BOUNDS,
    Z_START,
    decay,
    gaussian,
    log_normal,
    z_peak,
    z_peak_events,
)
from fastada import fit, fit_likelihood
from tests.fitting.hidden import hidden

X = np.linspace(0, 3, 12)
TRUTH = np.array([3, 1.3, 0.5])
Y = np.random.default_rng(0).normal(decay(X, *TRUTH), 0.2)
both_paths = pytest.mark.parametrize("wrap", [lambda f: f, hidden], ids=["traced", "differenced"])


def line(x, a, b):
    return a * x + b


def assert_is_minos(result, cost, level=None):
    minuit = pytest.importorskip("iminuit").Minuit(cost, result.x)
    minuit.limits, minuit.tol = list(zip(*result.bounds, strict=True)), 1e-3
    minuit.errors = result.stderr
    minuit.migrad().minos(cl=level)
    for i, limits in enumerate(minuit.merrors.values()):
        ours = result.interval(i, level) if level else result.interval(i)
        expected = minuit.values[i] + np.array([limits.lower, limits.upper])
        expected = expected.clip(*minuit.limits[i])  # At a bound, Minos may report beyond it.
        assert_allclose(ours, expected, 0, 0.01 * result.stderr[i])


@both_paths
@pytest.mark.parametrize("level", [None, 0.95])
def test_a_likelihood_has_the_intervals_of_minos(wrap, level):
    events = z_peak_events(60)
    result = fit_likelihood(wrap(z_peak), events, Z_START, Z_BOUNDS)
    assert_is_minos(result, lambda p: -2 * z_peak(events, *p).sum(), level)


def smoothed(x, a, k, base):
    return np.convolve(decay(x, a, k, base), [0.25, 0.5, 0.25], "same")


@pytest.mark.parametrize("model", [decay, hidden(decay), smoothed])
@pytest.mark.parametrize("lowest", [-np.inf, 0.45, 0.8])
def test_a_curve_has_the_intervals_of_minos(model, lowest):
    y, bounds = Y + model(X, *TRUTH) - decay(X, *TRUTH), ([0, 0, lowest], np.inf)
    result = fit(model, X, y, [2, 1, 1], 0.2, True, bounds=bounds)
    assert_is_minos(result, lambda p: np.sum((model(X, *p) - y) ** 2) / 0.04)


def test_an_estimated_scatter_gives_the_intervals_of_the_f_test():
    lmfit = pytest.importorskip("lmfit")
    theirs = lmfit.Model(decay).fit(Y, x=X, a=2, k=1, base=0).conf_interval(sigmas=[0.95])
    ours = fit(decay, X, Y, [2, 1, 0])
    for name, limits in theirs.items():
        assert_allclose(ours.interval(name, 0.95), [limits[0][1], limits[2][1]], 2e-3)


def test_intervals_that_are_open_or_end_at_a_jump():
    redundant = fit(lambda x, a, b, c: (a + b) * x + c, X, Y, [1, 1, 1])
    assert redundant.interval("a") == (-np.inf, np.inf)
    assert_allclose(redundant.interval("c"), fit(line, X, Y, [1, 1]).interval("b"), 1e-6)
    fast = fit(lambda x, k: np.exp(-k * x), [0, 1, 2], [1, 0.08, 0], [1], 0.1, True)
    lower, upper = fast.interval("k")
    rise = np.sum((np.exp(-lower * np.arange(3)) - [1, 0.08, 0]) ** 2) / 0.01 - fast.chi2
    assert (rise, upper) == (pytest.approx(1, abs=1e-3), np.inf)
    step = fit(lambda x, at, top: np.where(x < at, 0, top), X, X > 1.5, [1.4, 2], 0.1, True)
    assert_allclose(step.interval("at"), X[5:7], 1e-4)
    exact = fit(line, [0, 1], [1, 4], [1, 1])
    assert exact.interval("a") == exact.band(0.5) == (-np.inf, np.inf)


def test_a_better_fit_along_the_profile_is_reported():
    result = fit(
        lambda x, a: (a**3 - a) * (1 - x) + 0.1 * a * x, [0, 1], [0, 0.1], [-1], [1, 0.3], True
    )
    with pytest.warns(optimize.OptimizeWarning, match="better fit"):
        assert result.interval("a")[1] > 1


def test_mistakes_are_named():
    result = fit(decay, X, Y, TRUTH, 0.1 + X, fixed=["a"])
    for error, message, ask in [
        (KeyError, "not among", lambda: result.interval("rate")),
        (ValueError, "is fixed", lambda: result.interval("a")),
        (ValueError, "probability", lambda: result.interval("k", 95)),
        (ValueError, "needs sigma", lambda: result.band([1], prediction=True)),
        (ValueError, "for a prediction", lambda: result.band([1], sigma=1)),
    ]:
        with pytest.raises(error, match=message):
            ask()


@pytest.mark.parametrize("path", ["traced", "differenced", "jac"])
def test_a_band_comes_from_the_jacobian(path):
    def jac(x, a, k, base):
        return np.c_[np.exp(-k * x), -a * x * np.exp(-k * x), x**0]

    model, given = decay if path == "traced" else hidden(decay), jac if path == "jac" else None
    result, x = fit(model, X, Y, TRUTH, 0.2, True, jac=given, fixed=[2]), np.linspace(-1, 6, 5)
    lower, upper = result.band(x)
    rows = jac(x, *result.x)
    expected = np.sqrt(np.diag(rows @ result.cov @ rows.T))
    assert_allclose((upper - lower) / 2, expected, 1e-5 if path == "differenced" else 1e-11)
    assert_allclose(result.band(6), [lower[-1], upper[-1]])


@both_paths
def test_a_band_survives_timestamps_and_redundant_parameters(wrap):
    expected = fit(line, X, Y, [1, 1]).band(X, prediction=True)
    assert_allclose(fit(line, X + 1.7e9, Y, [1, 1]).band(prediction=True), expected, 0, 1e-5)
    redundant = fit(wrap(lambda x, a, b, c: a * b * x + c), X, Y, [1, 1, 1])
    assert_allclose(redundant.band(X, prediction=True), expected, 0, 1e-5)
    hinge = fit(wrap(lambda x, a, b, c: a * x + b + c * np.maximum(x - 4, 0)), X, Y, [1, 1, 1])
    assert np.isinf(hinge.band([1, 5])[1]).tolist() == [False, True]


def test_the_band_of_a_density():
    result = fit_likelihood(log_normal, np.random.default_rng(0).normal(0, 1, 200), [1, 1])
    height = stats.norm.pdf(0, 0, result.values["width"])
    assert_allclose(result.band(result.values["mean"]), height * np.array([0.95, 1.05]), 1e-6)


def share(limits, truth):
    lower, upper = np.moveaxis(np.array(limits), 1, 0)
    return np.mean((lower <= truth) & (truth <= upper), axis=0)


def test_intervals_and_bands_of_a_curve_cover():
    rng, x = np.random.default_rng(1), np.array([0.1, 1, 3.5])
    fits = [fit(decay, X, rng.normal(decay(X, *TRUTH), 0.15), TRUTH) for _ in range(600)]
    curve = decay(x, *TRUTH)
    assert_allclose(share([r.interval("k", 0.9) for r in fits], TRUTH[1]), 0.9, atol=0.03)
    assert_allclose(share([r.band(x, 0.9) for r in fits], curve), 0.9, atol=0.035)
    bands = [r.band(x, 0.9, prediction=True) for r in fits]
    assert_allclose(share(bands, rng.normal(curve, 0.15, (600, 3))), 0.9, atol=0.035)


def test_a_prediction_band_of_counts_covers():
    rng, x, truth = np.random.default_rng(1), np.linspace(-4, 4, 15), [60, 0, 1, 20]
    mean = gaussian(x, *truth)
    fits = [fit(gaussian, x, rng.poisson(mean), truth, loss="poisson") for _ in range(100)]
    held = share([r.band(level=0.9, prediction=True) for r in fits], rng.poisson(mean, (100, 15)))
    assert 0.89 < held.mean() < 0.94  # Whole numbers err on the wide side.


@pytest.mark.parametrize(
    ("loss", "f_scale"), [("huber", 0.3), ("soft_l1", 1), ("cauchy", 1), ("arctan", 1)]
)
def test_robust_intervals_cover_on_ten_points(loss, f_scale):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 10)
    draws = 2 * x + rng.normal(size=(800, 10)) * np.where(rng.random((800, 10)) < 0.1, 8, 1)
    fits = [fit(line, x, y, [2, 0], loss=loss, f_scale=f_scale) for y in draws]
    assert 0.92 < share([r.interval("a", 0.95) for r in fits], 2) < 0.99

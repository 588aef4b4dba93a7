import math
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from asv_bench.problems.curves import Z_BOUNDS, Z_START, z_peak, z_peak_events
from fastada import fit_likelihood

EVENTS = np.random.default_rng(0).normal(3, 2, 500)


def normal(x, mean, width):
    return -0.5 * ((x - mean) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))


def library_normal(x, mean, width):
    return stats.norm.logpdf(x[::1], mean, width)  # The slice is not traced.


both_paths = pytest.mark.parametrize("logpdf", [normal, library_normal])


@both_paths
@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1.7e9, 1), (0, 1e-9)])
@pytest.mark.parametrize("start", [(0, 1), (40, 0.5), (-3, 100)])
def test_the_normal_distribution(logpdf, shift, unit, start):
    events = shift + unit * EVENTS
    result = fit_likelihood(logpdf, events, [shift + unit * start[0], unit * start[1]])
    errors = events.std() / np.sqrt([500, 1000])
    assert result.success
    assert result.derivatives == ("traced" if logpdf is normal else "differences")
    np.testing.assert_allclose((result.x - [events.mean(), events.std()]) / errors, 0, atol=1e-3)
    np.testing.assert_allclose(result.stderr, errors, 1e-3)
    assert result.fun == pytest.approx(-normal(events, *result.x).sum())


@pytest.mark.parametrize("traced", [True, False])
def test_the_z_peak_agrees_with_iminuit(traced):
    iminuit = pytest.importorskip("iminuit")
    if "FASTADA_DATA" not in os.environ:
        pytest.skip("FASTADA_DATA is unset")
    path = Path(os.environ["FASTADA_DATA"], "Zmumu_Run2011A_masses.csv")
    mass = np.genfromtxt(path, delimiter=",", names=True)["M"]
    mass = mass[(mass > 60) & (mass < 120)]
    minuit = iminuit.Minuit(lambda p: -2 * z_peak(mass, *p).sum(), Z_START)
    minuit.limits, minuit.tol = list(zip(*Z_BOUNDS, strict=True)), 1e-5
    minuit.migrad().hesse()
    logpdf = z_peak if traced else lambda x, *p: z_peak(x + 0 * len(x), *p)
    result = fit_likelihood(logpdf, mass, Z_START, Z_BOUNDS)
    np.testing.assert_allclose((result.x - minuit.values) / minuit.errors, 0, atol=0.01)
    np.testing.assert_allclose(result.stderr, minuit.errors, 5e-3)
    assert result.curvature == "hessian"


def test_many_events_take_few_passes():
    events = z_peak_events(1_000_000)
    result = fit_likelihood(z_peak, events, Z_START, Z_BOUNDS)
    assert result.nfev <= 3
    for step in 0.04 * result.cov / result.stderr[:, None]:
        for moved in result.x + step, result.x - step:
            assert -z_peak(events, *moved).sum() > -z_peak(events, *result.x).sum()


@both_paths
def test_bounds_and_fixed_parameters(logpdf):
    width = np.sqrt(np.mean(EVENTS**2))
    bounded = fit_likelihood(logpdf, EVENTS, [-1, 1], ([-9, 0], [0, 9]))
    np.testing.assert_allclose(bounded.x, [0, width], 1e-5)
    assert bounded.at_bound.tolist() == [True, False]
    fixed = fit_likelihood(logpdf, EVENTS, [0, 1], fixed=["mean"])
    np.testing.assert_allclose(fixed.stderr, [0, width / np.sqrt(1000)], 1e-4)


def test_a_redundant_parameter_leaves_the_others_their_errors():
    result = fit_likelihood(lambda x, a, b, width: normal(x, a * b, width), EVENTS)
    assert result.success
    assert np.isinf(result.stderr).tolist() == [True, True, False]
    assert result.stderr[2] == pytest.approx(EVENTS.std() / np.sqrt(1000), rel=0.15)


def test_a_density_with_a_kink():
    result = fit_likelihood(lambda x, a, b: -abs(x - a) / b - np.log(2 * b), EVENTS[1:])
    assert result.success
    assert result.x[0] == pytest.approx(np.median(EVENTS[1:]), abs=0.1 * result.stderr[0])


def test_counts_in_rows_with_masked_events():
    def logpmf(data, a, b):
        x, count = data
        return count * (a + b * x) - np.exp(a + b * x) - special.gammaln(count + 1)

    x = np.arange(400) % 2
    data = np.ma.masked_greater([x, np.random.default_rng(0).poisson(3 + 4 * x)], 12)
    low, high = data[1, ::2].mean(), data[1, 1::2].mean()
    np.testing.assert_allclose(fit_likelihood(logpmf, data).x, np.log([low, high / low]), 1e-7)


@both_paths
def test_failure_is_reported(logpdf):
    for result in fit_likelihood(logpdf, EVENTS, maxfev=2), fit_likelihood(logpdf, [1.0] * 9):
        assert not result.success
        assert np.isnan(result.stderr).all()
    with pytest.raises(ValueError, match="data must not contain"):
        fit_likelihood(logpdf, [1, np.nan, 2])
    with pytest.raises(ValueError, match="not finite at p0"):
        fit_likelihood(logpdf, EVENTS, [0, -1])


def test_intervals_hold_the_truth_68_times_in_100():
    fits = [fit_likelihood(z_peak, z_peak_events(3000, k), Z_START, Z_BOUNDS) for k in range(600)]
    held = np.mean([abs(fit.x - [0.85, 91, 4, 0.04]) < fit.stderr for fit in fits], axis=0)
    np.testing.assert_allclose(held, 0.683, atol=0.06)


def hidden(logpdf):
    return lambda x, *p: logpdf(x + 0 * len(x), *p)


@pytest.mark.parametrize("wrap", [lambda f: f, hidden])
def test_a_hessian_that_misses_a_cusp_does_not_give_the_errors(wrap):
    def logpdf(x, centre, share):
        cusp = np.exp(-abs(x - centre)) / 2
        return np.log(share * cusp + (1 - share) * np.exp(normal(x, centre, 1.5)))

    rng = np.random.default_rng(0)
    draws = (np.r_[rng.laplace(0, 1, 1600), rng.normal(0, 1.5, 400)] for _ in range(30))
    fits = [fit_likelihood(wrap(logpdf), x, [0.3, 0.6], ([-9, 0], [9, 1])) for x in draws]
    grid = np.linspace(-20, 20, 400_000)
    information = np.trapezoid(np.gradient(np.exp(logpdf(grid, 0, 0.8) / 2), grid) ** 2, grid) * 4
    np.testing.assert_allclose([fit.stderr[0] for fit in fits], (2000 * information) ** -0.5, 0.2)


def test_a_kink_between_unequal_tails():
    def logpdf(x, peak, left, right):
        return np.where(x < peak, (x - peak) / left, (peak - x) / right) - np.log(left + right)

    rng = np.random.default_rng(0)
    result = fit_likelihood(logpdf, rng.exponential(3, 2000) - rng.exponential(1, 2000))
    np.testing.assert_allclose((result.x - [0, 1, 3]) / result.stderr, 0, atol=3)


def test_timestamps_from_the_default_start():
    events = 1.7e9 + 30 * EVENTS
    result = fit_likelihood(normal, events)
    np.testing.assert_allclose(result.x, [events.mean(), events.std()], rtol=0, atol=0.01)


def test_a_mixture_with_an_empty_component():
    def logpdf(x, share, centre, mean, width):
        return np.log(
            share * np.exp(normal(x, centre, 0.1)) + (1 - share) * np.exp(normal(x, mean, width))
        )

    events = EVENTS[EVENTS < 6]
    result = fit_likelihood(logpdf, events, [0.1, 6.4, 1, 1], ([0, 6.3, -9, 0.1], [1, 6.5, 9, 9]))
    assert result.success
    np.testing.assert_allclose(result.x[[0, 2, 3]], [0, events.mean(), events.std()], atol=1e-5)


def test_a_maximum_at_infinity_is_no_success():
    x = np.random.default_rng(0).normal(size=200)

    def logistic(data, slope, offset):
        z = slope * data[0] + offset
        return data[1] * z - np.logaddexp(0, z)

    separable = fit_likelihood(logistic, np.array([x, x > 0.1]), [1, 0])
    no_counts = fit_likelihood(lambda k, log_mean: k * log_mean - np.exp(log_mean), 0 * x, [0])
    assert separable.status == no_counts.status == 6
    assert not fit_likelihood(logistic, np.array([x, x > 0.1]), separable.x).success


def test_a_negated_density_is_no_success():
    for logpdf in normal, stats.norm.logpdf, library_normal:
        assert not fit_likelihood(lambda x, m, s, f=logpdf: -f(x, m, s), EVENTS, [4, 1]).success


@pytest.mark.parametrize("wrap", [lambda f: f, hidden])
@pytest.mark.parametrize("unit", [1e-5, 900, 3e9])
def test_a_start_at_which_the_cost_is_huge(wrap, unit):
    def weibull(t, scale, shape):
        return np.log(shape / scale) + (shape - 1) * np.log(t / scale) - (t / scale) ** shape

    hours = unit * np.random.default_rng(1).weibull(2.0, 400)
    shape, _, scale = stats.weibull_min.fit(hours / unit, floc=0)
    np.testing.assert_allclose(
        fit_likelihood(wrap(weibull), hours, [1, 4]).x, [unit * scale, shape], 1e-3
    )
    result = fit_likelihood(wrap(normal), unit * EVENTS, [1, 1])
    np.testing.assert_allclose(result.x / unit, [EVENTS.mean(), EVENTS.std()], 1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, hidden])
def test_a_poisson_regression_on_raw_predictors(wrap):
    rng = np.random.default_rng(1)
    age = rng.uniform(18, 90, 300)
    counts = rng.poisson(np.exp(0.4 + 0.03 * age))
    logpmf = wrap(lambda d, a, b: d[1] * (a + b * d[0]) - np.exp(a + b * d[0]))
    result = fit_likelihood(logpmf, np.array([age, counts]), [1, 1])
    design = np.array([age**0, age])
    mean = np.exp(result.x @ design)
    covariance = np.linalg.inv(design * mean @ design.T)
    np.testing.assert_allclose(covariance @ design @ (counts - mean) / result.stderr, 0, atol=1e-3)
    np.testing.assert_allclose(result.cov, covariance, 1e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, hidden])
def test_yields_have_the_errors_of_iminuit(wrap):
    iminuit, rng = pytest.importorskip("iminuit"), np.random.default_rng(3)
    events = np.r_[rng.normal(4, 0.4, 150), rng.uniform(0, 10, 600)]

    def extended(x, signal, background, mean, width):
        density = signal * np.exp(normal(x, mean, width)) + background / 10
        return np.log(density) - (signal + background) / 750

    result = fit_likelihood(wrap(extended), events, [100, 650, 4.2, 0.5])
    minuit = iminuit.Minuit(lambda p: -2 * extended(events, *p).sum(), result.x)
    assert result.curvature == "hessian"
    np.testing.assert_allclose(result.stderr, minuit.migrad().hesse().errors, 5e-3)


@pytest.mark.parametrize("start", [[5, 0, 1], [100, 5, 2]])
@pytest.mark.parametrize("seed", range(7))
def test_students_t_succeeds_only_on_heavy_tails(seed, start):
    def logpdf(x, n, mean, width):
        scale = special.betaln(n / 2, 0.5) + np.log(width * np.sqrt(n))
        return -scale - (n + 1) / 2 * np.log1p(((x - mean) / width) ** 2 / n)

    events = np.random.default_rng(seed).normal(5, 2, 1000)
    for density in logpdf, stats.t.logpdf:
        assert fit_likelihood(density, events, start).success == (stats.kurtosis(events) > 0)


@pytest.mark.parametrize(
    "logpdf",
    [
        lambda x, m, s: library_normal(x, m, s).sum(),
        lambda x, m, s: normal(x, m, s).mean(),
        lambda x, m, s: normal(x, m, s) @ np.ones(500),
        lambda x, m, s: normal(EVENTS, m, s).sum(),
        lambda x, m, s: -500 * (np.log(s) + (4 + (m - 3) ** 2) / (2 * s * s)),
    ],
)
def test_one_number_for_all_the_events_is_refused(logpdf):
    with pytest.raises(ValueError, match="one number for all"):
        fit_likelihood(logpdf, EVENTS, [0, 1])


@pytest.mark.parametrize("log", [np.log, math.log])
def test_a_uniform_density_need_not_look_at_the_events(log):
    result = fit_likelihood(lambda x, w: -log(w), abs(EVENTS), [20], (abs(EVENTS).max(), 30))
    assert result.x[0] == abs(EVENTS).max()
    assert result.fun == pytest.approx(500 * np.log(result.x[0]))


@both_paths
def test_events_in_rows(logpdf):
    frame = pytest.importorskip("pandas").DataFrame({"x": np.arange(500) % 2, "y": EVENTS})
    result = fit_likelihood(lambda d, a, b, s: logpdf(d["y"], a + b * d.x, s), frame)
    np.testing.assert_allclose(result.x[:2], np.polyfit(frame.x, frame.y, 1)[::-1], atol=1e-5)
    assert result.derivatives == ("traced" if logpdf is normal else "differences")
    for rows in frame.to_numpy(), frame.to_numpy().tolist():
        with pytest.raises(ValueError, match="transpose"):
            fit_likelihood(lambda d, a, s: logpdf(d[1], a * d[0], s), rows)


@pytest.mark.parametrize("wrap", [lambda f: f, hidden])
def test_a_maximum_at_the_edge_of_the_support_needs_no_bound(wrap):
    events = 3 + np.random.default_rng(0).exponential(2, 100)
    first, scale = events.min(), events.mean() - events.min()
    result = fit_likelihood(wrap(stats.expon.logpdf), events, [1, 1])
    np.testing.assert_allclose(result.x, [first, scale], 1e-7)
    assert result.at_bound.tolist() == [True, False]
    assert result.stderr[1] == pytest.approx(scale / 10, rel=1e-3)
    np.testing.assert_allclose(result.interval(0), [first - scale * np.expm1(0.005), first], 1e-5)
    box = wrap(lambda x, low, high: np.log(((low < x) & (x < high)) / (high - low)))
    np.testing.assert_allclose(fit_likelihood(box, events, [0, 30]).x, [first, events.max()], 1e-12)


def test_an_edge_that_is_a_pole_or_has_two_parameters_is_no_success():
    events = 2 + np.random.default_rng(0).gamma(0.6, 2, 100)
    assert not fit_likelihood(stats.gamma.logpdf, events, [0.8, 1, 1]).success
    assert not fit_likelihood(stats.uniform.logpdf, events, [0, 30]).success

"""Fits with no start, or with one that fails."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from asv_bench.problems.curves import decay, gaussian, log_normal, oscillation, spot
from asv_bench.problems.families import FAMILIES, case, two_gaussians
from asv_bench.problems.nist import nist_datasets
from fastada import curve_fit, curve_fit_many, fit, fit_likelihood
from fastada.backends.devices import on_host
from fastada.fitting.data.parameters import read_parameters
from fastada.fitting.starts import guard, search
from fastada.fitting.starts.formula import Formula
from fastada.fitting.starts.sample import CERTAIN, LIKELY, Abscissae
from fastada.tracing.elementwise.model import record
from tests.fitting.hidden import hidden

X = np.linspace(7000, 9000, 120)
PEAK = np.array([4e-6, 8300, 40, 1e-6])
NOISE = np.random.default_rng(0).normal(size=len(X))
Y = gaussian(X, *PEAK) + 1e-7 * NOISE


def sine(x, a, w, phase, c):
    return a * np.sin(w * x + phase) + c


def called_gaussian(x, a, m, s, c):
    return hidden(gaussian)(x, a, m, s, c)


def assert_as_from(truth, model, x, y, **options):
    """With no start, the answer is that from the true parameters."""
    expected, covariance = curve_fit(model, x, y, truth, **options)
    popt, pcov = curve_fit(model, x, y, **options)
    errors = np.sqrt(covariance.diagonal())
    assert np.all(abs(popt - expected) <= 0.01 * errors), (popt, expected)
    assert_allclose(np.sqrt(pcov.diagonal()), errors, 0.01)


@pytest.mark.filterwarnings("ignore:Covariance")
def test_99_in_100_are_right_in_random_units():
    cases = {(name, seed): case(FAMILIES[name], seed) for name in FAMILIES for seed in range(3)}
    wrong = [key for key, c in cases.items() if not c.is_right(curve_fit(c.model, c.x, c.y)[0])]
    assert len(wrong) <= 0.01 * len(cases), wrong


@pytest.mark.parametrize("data", nist_datasets(), ids=lambda data: data.name)
def test_nist_with_no_start(data):
    total = np.sum(data.residuals(curve_fit(data.model, data.x, data.y)[0]) ** 2)
    assert total == pytest.approx(data.certified_sum_of_squares, rel=1e-6, abs=1e-24)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bounds": (0, np.inf)},
        {"bounds": ([0, 0, 1, -1], [1, 1e5, 1e4, 1])},
        {"sigma": 1e-7 * (1 + np.arange(120) % 3), "absolute_sigma": True},
        {"sigma": 1e-14 * 0.5 ** abs(np.subtract.outer(np.arange(120), np.arange(120)))},
        {"loss": "cauchy", "f_scale": 2e-7},
    ],
)
@pytest.mark.parametrize("model", [gaussian, called_gaussian])
def test_options_are_kept(model, options):
    assert_as_from(PEAK, model, X, Y, **options)


def test_other_data_and_models():
    rng = np.random.default_rng(1)
    counts = [300, 8300, 40, 0.05]
    assert_as_from(counts, gaussian, X, rng.poisson(gaussian(X, *counts)), loss="poisson")
    order = rng.permutation(len(X))
    gaps = np.where(order % 7, Y[order], np.nan)
    assert_as_from(PEAK, gaussian, X[order], gaps, nan_policy="omit")
    xy, star = rng.uniform(0, 1e-6, (2, 400)), [50, 3e-7, 6e-7, 5e-8, 9e-8, 10]
    assert_as_from(star, spot, xy, rng.normal(spot(xy, *star), 1))

    def blurred(t, a, tau, c):
        return a * np.convolve(np.hanning(9), np.exp(-t / tau))[: len(t)] + c

    t = np.linspace(0, 5e-8, 120)
    assert_as_from([900, 7e-9, 30], blurred, t, blurred(t, 900, 7e-9, 30) + 9 * NOISE)


def test_a_model_is_never_called_outside_its_bounds():
    seen = []

    def model(x, a, m, s, c):
        seen.append(np.frombuffer(np.array([a, m, s, c], float).tobytes()))
        return gaussian(x, *seen[-1])

    lower, upper = [1e-7, 7500, 5, -1], [1, 9500, 900, -1e-7]
    popt = curve_fit(model, X, Y - 2e-6, bounds=(lower, upper))[0]
    assert popt[1] == pytest.approx(8300, abs=3)
    assert np.all((lower <= np.array(seen)) & (np.array(seen) <= upper))


def test_a_model_that_grows_stiff_is_not_called_far_out(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(guard, "thread_time", lambda: clock[0])

    def model(t, a, rate):
        a, rate = np.frombuffer(np.array([a, rate], float).tobytes())
        clock[0] += 1e-3 + 1e-5 * abs(rate) * t[-1]  # The steps of an explicit solver.
        return a * np.exp(-rate * t)

    t = np.linspace(0, 1e6, 120)
    y = decay(t, 5, 4e-6, 0) + 0.05 * NOISE
    assert_allclose(
        curve_fit(model, t, y, [0, -3e-4], bounds=([0, -np.inf], np.inf))[0], [5, 4e-6], 0.02
    )
    assert clock[0] < 60


def test_device_and_dask_data(gpu):
    expected = curve_fit(gaussian, X, Y, PEAK)[0]
    given = {"p0": {"base": expected[3]}, "fixed": "base"}
    assert_allclose(curve_fit(gaussian, gpu.array(X), gpu.array(Y), **given)[0], expected, 1e-6)
    stack = curve_fit_many(gaussian, X, gpu.array(np.array([Y, Y[::-1]])))
    assert_allclose(on_host("x", stack.x)[:, 1], [expected[1], 16000 - expected[1]], 1e-6)
    da = pytest.importorskip("dask.array")
    for model in gaussian, called_gaussian:
        assert_allclose(curve_fit(model, X, da.from_array(Y, 50))[0], expected, 1e-4)


def test_fixed_and_named_values_hold():
    y = two_gaussians(X, 5, 7400, 50, 2, 8600, 50, 0) + 0.05 * NOISE
    assert curve_fit(gaussian, X, y)[0][1] == pytest.approx(7400, abs=5)
    assert curve_fit(gaussian, X, y, {"centre": 8620})[0][1] == pytest.approx(8600, abs=5)
    popt = curve_fit(gaussian, X, y, {"base": 0.01}, fixed="base")[0]
    assert popt[3] == 0.01 and popt[1] == pytest.approx(7400, abs=5)


def test_large_data_with_a_feature_that_a_sample_misses():
    x = np.linspace(0, 1000, 20_000)
    for seed in range(4):
        truth = [1, 200 + 190 * seed, 0.1, 5]
        y = np.random.default_rng(seed).normal(gaussian(x, *truth), 0.1)
        assert_as_from(truth, gaussian, x, y)


def test_a_fault_in_large_data_is_named():
    x = np.linspace(0, 1000, 40_000)
    with pytest.raises(ValueError, match=r"xdata must not .* point 30000 is nan"):
        curve_fit(decay, np.where(np.arange(len(x)) < 30_000, x, np.nan), x)


def test_the_output_says_whether_a_search_ran_and_it_repeats():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (curve_fit(gaussian, X, Y, full_output=True) for _ in range(2))
    assert first[2]["searched"] and fit(gaussian, X, Y).searched
    assert_array_equal(first[0], second[0])
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert not curve_fit(gaussian, X, Y, PEAK, full_output=True)[2]["searched"]


def test_where_ones_suffice_the_answer_is_theirs():
    x = np.linspace(0, 4, 120)
    y = decay(x, 2.5, 1.3, -0.5) + 0.02 * NOISE
    popt, _, info, *_ = curve_fit(decay, x, y, full_output=True)
    assert not info["searched"]
    assert_array_equal(popt, curve_fit(decay, x, y, np.ones(3))[0])


def test_a_minimum_near_p0_is_kept_though_another_is_lower():
    y = two_gaussians(X, 5, 7400, 50, 2, 8600, 50, 0) + 0.05 * NOISE
    assert curve_fit(gaussian, X, y, [1, 8620, 70, 0])[0][1] == pytest.approx(8600, abs=5)


@pytest.mark.parametrize("wrap", [lambda model: model, hidden])
def test_a_start_that_leads_to_a_constant(wrap):
    def model(x, onset, power):
        return np.exp(-((x - onset) ** power))

    for size, shift, start in (6, 0, -80), (8, 0, -30), (8, 0.5, -60), (50, 0, -1000):
        x = np.linspace(0.5, 0.9, size) + shift
        y = np.random.default_rng(0).normal(model(x, 0.45 + shift, 0.7), 0.02)
        expected = optimize.curve_fit(model, x, y, [0.45 + shift, 0.7])[0]
        assert_allclose(curve_fit(wrap(model), x, y, [start, start])[0], expected, 1e-3)
        assert_allclose(curve_fit_many(wrap(model), x, y, [start, start]).x, expected, 1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1, 37.7, 1e6])
def test_a_sine_is_the_slowest_one_with_a_positive_amplitude(unit):
    for seed in range(12):
        rng, x = np.random.default_rng(seed), unit * np.arange(12.0 + 3 * seed)
        truth = [2, rng.uniform(0.5, 2.5) / unit, rng.uniform(-2.8, 2.8), -1]
        popt = curve_fit(sine, x, rng.normal(sine(x, *truth), 0.05))[0]
        assert_allclose(popt[:2], truth[:2], 0.05)


def test_widths_are_positive_and_peaks_in_order():
    for seed in range(12):
        _, x, y, truth = case(FAMILIES["two gaussians"], seed, 100)
        popt = curve_fit(two_gaussians, x, y)[0]
        assert_allclose(popt[[0, 2, 3, 5]], truth[[0, 2, 3, 5]], 0.3)


def test_a_rescue_keeps_the_order_and_the_signs_of_p0():
    y = two_gaussians(X, 5, 7400, 50, 2, 8600, 50, 0) + 0.05 * NOISE
    popt = curve_fit(two_gaussians, X, y, [1, 30_000, -9, 1, 2000, 9, 0])[0]
    assert_allclose(popt[:6], [2, 8600, -50, 5, 7400, 50], 0.05)


@pytest.mark.parametrize(
    ("model", "linear"),
    [
        (gaussian, [0, 3]),
        (lambda x, a, b, k: (a - b) * np.exp(-x / k) / 2 + b, [0, 1]),
        (lambda x, a, b, c: a * b * x + c, [0, 2]),
        (lambda x, at, a, b: np.where(x < at, a, b * x), [1, 2]),
        (lambda x, a, b, c: (a + b * x) / (1 + c * x), [0, 1]),
    ],
)
def test_linear_parameters_are_found(model, linear):
    parameters = read_parameters(model, None, (-np.inf, np.inf), None)
    assert Formula(record(model, (), len(parameters.start)), parameters).linear == linear


def test_noise_is_told_from_patterns():
    rng, x = np.random.default_rng(0), np.arange(100.0)
    points, noise = Abscissae(x[None], 100), rng.normal(size=(300, 100))
    assert 0.85 < np.mean([points.is_white(row, LIKELY) for row in noise]) < 0.98
    assert all(points.is_white(row, CERTAIN) for row in noise[:100])
    for pattern in gaussian(x, 4, 30, 4, 0), 2 * np.sin(1.7 * x):
        assert not any(points.is_white(row + pattern, CERTAIN) for row in noise)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, np.zeros(120)),
        (X, np.full(120, 3.0)),
        (np.full(120, 5.0), Y),
        (X[:4], Y[:4]),
        (X, NOISE),
        (1e60 * X, 1e60 * Y),
    ],
)
@pytest.mark.parametrize("model", [gaussian, called_gaussian, sine])
def test_data_with_nothing_to_find_fit_no_worse_than_a_constant(model, x, y):
    with warnings.catch_warnings(action="ignore"):
        result = fit(model, x, y)
    assert result.chi2 <= np.sum((y - y.mean()) ** 2) * (1 + 1e-6) + 1e-20


@pytest.mark.parametrize("size", [14, 120])
def test_a_batch_whose_series_differ(size):
    rng, x = np.random.default_rng(0), np.linspace(7000, 9000, size)
    truth = rng.uniform([1e-6, 7300, 3000 / size, 0], [5e-6, 8700, 4000 / size, 1e-6], (200, 4))
    y = rng.normal(gaussian(x, *truth.T[..., None]), 3e-8)
    y[0], y[1, 3] = 1.0, np.nan
    expected = curve_fit_many(gaussian, x, y, truth, nan_policy="omit", covariance=True)
    result = curve_fit_many(gaussian, x, y, nan_policy="omit", covariance=True)
    assert_array_equal(result.status, expected.status)
    assert np.all(abs(result.x - expected.x)[1:] < 0.01 * expected.stderr[1:])
    scales = expected.stderr[:, None] * expected.stderr[..., None]
    assert_allclose(result.cov / scales, expected.cov / scales, atol=0.01)


def test_batches_with_their_own_x_a_called_model_or_a_shared_parameter():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 60) * 10 ** rng.uniform(-6, 6, (8, 1))
    truth = np.c_[np.full(8, 3), 2 / x[:, -1], 40 / x[:, -1], np.zeros(8), np.ones(8)]
    y = rng.normal(oscillation(x, *truth.T[..., None]), 0.05)
    assert_allclose(curve_fit_many(oscillation, x, y).x[:, 1:3], truth[:, 1:3], 0.1)
    centres = np.array([7400, 7420, 8500, 8510])
    y = rng.normal(gaussian(X, 4, centres[:, None], 40, 1), 0.1)
    assert_allclose(curve_fit_many(called_gaussian, X, y).x[:, 1], centres, atol=3)
    assert_allclose(curve_fit_many(gaussian, X, y, shared="width").x[:, 1], centres, atol=3)


def test_likelihoods():
    def bell(x, mean, width):
        return np.exp(log_normal(x, mean, width))

    def mixture(x, share, a, s, b, t):
        return np.log(share * bell(x, a, s) + (1 - share) * bell(x, b, t))

    def yields(x, first, second, a, b, s):
        return first + second, np.log(first * bell(x, a, s) + second * bell(x, b, s))

    rng = np.random.default_rng(0)
    events = np.r_[rng.normal(5000, 10, 150), rng.normal(5060, 10, 350)]
    result = fit_likelihood(log_normal, 1e-9 * events)
    assert result.searched
    assert_allclose(result.x, [1e-9 * events.mean(), 1e-9 * events.std()])
    for logpdf, truth, options in (
        (mixture, [0.3, 5000, 10, 5060, 10], {"bounds": (0, [1, *[np.inf] * 4])}),
        (yields, [150, 350, 5000, 5060, 10], {"extended": True}),
    ):
        expected = fit_likelihood(logpdf, events, truth, **options)
        assert not expected.searched
        assert fit_likelihood(logpdf, events, **options).fun == pytest.approx(expected.fun)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy"])
def test_a_robust_fit_finds_the_peak_and_not_an_outlier(loss):
    y = Y.copy()
    y[[17, 40, 101]] += [1e-4, 3e-5, 2e-4]
    assert_as_from(PEAK, gaussian, X, y, loss=loss, f_scale=2e-7)


def test_a_robust_batch_follows_a_peak_among_outliers():
    rng, centres = np.random.default_rng(0), np.linspace(7200, 8800, 20)
    y = rng.normal(gaussian(X, 4e-6, centres[:, None], 40, 1e-6), 1e-7)
    y[np.arange(20), rng.integers(len(X), size=20)] += 1e-4
    result = curve_fit_many(gaussian, X, y, loss="soft_l1", f_scale=2e-7)
    assert_allclose(result.x[:, 1], centres, atol=5)


def test_shallow_dips_within_a_common_factor():
    def dips(x, level, a1, m1, a2, m2, a3, m3, width):
        terms = (a / (1 + ((x - m) / width) ** 2) for a, m in [(a1, m1), (a2, m2), (a3, m3)])
        return level * (1 - sum(terms))

    truth = [1e5, 0.01, 7700, 0.012, 7950, 0.009, 8200, 40]
    assert_as_from(truth, dips, X, dips(X, *truth) + 20 * NOISE)
    assert_as_from(truth, dips, X, dips(X, *truth) + 20 * NOISE, bounds=(0, np.inf))


def test_a_width_is_positive_before_a_shift_is():
    def fano(x, centre, width, q, height):
        e = (x - centre) / width
        return height * (q + e) ** 2 / (1 + e * e)

    truth = [8300, 40, -2.7, 1]
    assert_as_from(truth, fano, X, fano(X, *truth) + 0.1 * NOISE)


def test_a_search_ends_when_every_descent_confirms_the_answer_from_ones(monkeypatch):
    rounds, draw = [], search._draw
    monkeypatch.setattr(search, "_draw", lambda *given: rounds.append(1) or draw(*given))
    x = np.linspace(0, 4, 8)
    assert_as_from([2.5, 1.3, 0.5], decay, x, decay(x, 2.5, 1.3, 0.5) + 0.05 * NOISE[:8])
    assert len(rounds) == 1

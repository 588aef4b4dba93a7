"""Valleys, plateaus, edges and degenerate minima, through each way of fitting."""

import contextlib
import warnings

import numpy as np
import pytest
from scipy import optimize, special

from fastada import curve_fit, curve_fit_many
from fastada.tracing.elementwise.jumps import jumping
from fastada.tracing.elementwise.model import record
from tests.fitting.hidden import hidden


def traced(model, x, y, p0, **options):
    with warnings.catch_warnings(action="ignore", category=optimize.OptimizeWarning):
        popt, pcov = curve_fit(model, x, y, p0, **options)
    return popt, np.sqrt(pcov.diagonal())


def differenced(model, x, y, p0, **options):
    return traced(hidden(model), x, y, p0, **options)


def batched(model, x, y, p0, **options):
    result = curve_fit_many(model, x, [y], p0, **options)
    if not result.success[0]:
        raise RuntimeError(result.message)
    return result.x[0], result.stderr[0]


each_way = pytest.mark.parametrize("fit", [traced, differenced, batched])


def cost(model, x, y, p):
    return np.sum((model(x, *p) - y) ** 2)


def decay(x, a, rate, base):
    return a * np.exp(-rate * x) + base


@each_way
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (decay, [-1, -0.03, 1]),
        (decay, [2, -0.02, 0.1]),
        (lambda x, a, tau, c: a * np.exp(-x / tau) + c, [400, 15, 30]),
        (lambda x, a, power, c: a * x**power + c, [1.5, -0.7, -1]),
        (lambda x, a, rate: a * (1 - np.exp(-rate * x)), [-1, -0.04]),
    ],
)
def test_a_valley_is_followed_through_infinity(fit, model, truth):
    for seed in range(8):
        rng, x = np.random.default_rng(seed), np.linspace(2, 60, 8 + 5 * seed)
        y = rng.normal(model(x, *truth), 0.01 * np.ptp(model(x, *truth)))
        expected = optimize.curve_fit(model, x, y, truth)[0]
        popt, errors = fit(model, x, y, np.ones(len(truth)))
        np.testing.assert_allclose((popt - expected) / errors, 0, atol=0.01)


@each_way
def test_a_least_cost_at_infinity_is_no_minimum(fit):
    """A Gaussian can only approach a parabola, and a flatter top is further from it still."""
    x = np.linspace(-1, 1, 40)
    y = 1 - x**4 + np.random.default_rng(0).normal(0, 0.01, 40)
    with pytest.raises(RuntimeError):
        fit(lambda x, a, width, c: a * np.exp(-((x / width) ** 2)) + c, x, y, [1, 1, 0])


@each_way
def test_a_sigmoid_may_sharpen_into_a_step(fit):
    def sigmoid(x, a, steepness, centre):
        return a * special.expit(steepness * (x - centre))

    x = np.arange(30.0)
    for seed in range(20):
        y = np.random.default_rng(seed).normal(2.0 * (x > 12.5), 0.1)
        assert cost(sigmoid, x, y, fit(sigmoid, x, y, [1, 1, 10])[0]) <= cost(
            sigmoid, x, y, [2, 99, 12.5]
        )


@each_way
@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, t, tau: a * (x > t) * np.exp(-(x - t) / tau),
        lambda x, a, t, width: np.where(x > t, a * np.exp(-(((x - t) / width) ** 2)), 0),
    ],
)
def test_an_onset_is_put_between_the_right_points(fit, model):
    x = np.linspace(0, 10, 150)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        onset = rng.uniform(2.5, 3.5)
        y = rng.normal(model(x, 4, onset, 1.5), 0.05)
        popt, errors = fit(model, x, y, [3, rng.uniform(2, 4), 2])
        assert np.searchsorted(x, popt[1]) == np.searchsorted(x, onset)
        assert abs(popt[1] - onset) < 4 * errors[1]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda x, a, t: a * (x > t), {1}),
        (lambda x, a, t: np.where(x < t, a, 1.0), {1}),  # Both sides start equal.
        (lambda x, a, t: a * (x > t + 50), {1}),
        (lambda x, a, t: a * np.floor(x / t), {1}),
        (lambda x, a, t: np.where(x < t, 0, a * (x - t)), set()),
        (lambda x, a, t: a * special.expit(x - t) + np.maximum(x, t), set()),
        (lambda x, a, t: a * (x > 3) + t, set()),
        (lambda x, a, t: a * np.sqrt(np.maximum(x - t, 0)), {1}),
        (lambda x, a, t: a * abs(x - t) ** 0.3, {1}),
        (lambda x, a, t: a * abs(x - t) ** 1.5, set()),
        (lambda x, a, t: a * np.sqrt(np.maximum(x, t)), set()),
    ],
)
def test_jumps_are_told_from_kinks(model, expected):
    rows = np.linspace(0, 10, 30)[None]
    assert jumping(record(model, (), 2), (0, 1), rows, np.array([1.0, 4.1])) == expected


@each_way
@pytest.mark.parametrize("seed", range(3))
def test_an_oscillation_of_no_frequency(fit, seed):
    def ringing(t, a, rate, frequency, phase):
        return a * np.exp(-rate * t) * np.cos(frequency * t + phase)

    t = np.linspace(0, 6, 120)
    y = np.random.default_rng(seed).normal(decay(t, 30, 0.6, 2), 1)
    plain = optimize.curve_fit(lambda t, a, rate: decay(t, a, rate, 0), t, y)[0]
    popt, errors = fit(ringing, t, y, [35, 0.5, 0.4, 0.2])
    assert cost(ringing, t, y, popt) <= cost(decay, t, y, [*plain, 0]) * (1 + 1e-5)
    assert np.isinf(errors[[0, 3]]).all()


@each_way
def test_a_poisson_model_that_touches_zero(fit):
    def deviance(p):
        return np.sum(special.kl_div(counts, decay(t, *p)))

    t = np.linspace(0, 25, 600)
    for seed in range(12):
        counts = np.random.default_rng(seed).poisson(decay(t, 6, 0.45, 1e-4))
        popt, errors = fit(decay, t, counts, [6, 0.45, 3e-3], loss="poisson")
        # The least mean is a parameter here, so that its limit is a plain bound.
        reference = optimize.minimize(
            lambda q: deviance([q[0], q[1], q[2] - q[0] * np.exp(-25 * q[1])]),
            [6, 0.45, 1e-3],
            method="Nelder-Mead",
            bounds=[(0, 99), (0, 9), (1e-12, 1)],
        )
        assert deviance([*popt[:2], popt[2] + 1e-9]) < reference.fun + 2e-3
        assert np.isfinite(errors).all()


@each_way
def test_a_poisson_parabola_that_touches_zero_midway(fit):
    def parabola(x, a, b, c):
        return a + b * x + c * x * x

    def deviance(mean):
        return np.sum(special.kl_div(counts, np.maximum(mean, 0)))

    x = np.linspace(0, 5, 60)
    design = np.vander(x, 3, increasing=True)
    for seed in range(10):
        counts = np.random.default_rng(seed).poisson(parabola(x, 2.5, -2, 0.401))
        popt = fit(parabola, x, counts, [2.75, -2.2, 0.4411], loss="poisson")[0]
        reference = optimize.minimize(
            lambda p: deviance(np.maximum(design @ p, 1e-12)),
            [2.5, -2, 0.45],
            method="SLSQP",
            constraints=optimize.LinearConstraint(design, 0),
        )
        assert deviance(design @ popt) < reference.fun + 2e-3


@each_way
def test_an_onset_of_infinite_slope_is_put_in_the_best_gap(fit):
    def onset(x, a, t, base):
        return base + a * np.sqrt(np.maximum(x - t, 0))

    x = np.arange(0, 100, 1.25)
    for seed in range(16):
        rng = np.random.default_rng(seed)
        t = rng.uniform(30, 60)
        y = rng.normal(onset(x, 0.4, t, 1), 0.08)
        scanned = min(
            np.linalg.lstsq(np.c_[onset(x, 1, at, 0), x**0], y)[1][0]
            for at in t + np.linspace(-3, 3, 61)
        )
        p0 = [0.4, t, 1] * np.exp(rng.normal(0, 0.2, 3))
        assert cost(onset, x, y, fit(onset, x, y, p0)[0]) < scanned + 0.05 * 0.08**2


@each_way
@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (lambda x, a, m, s, c: a * np.exp(-0.5 * ((x - m) / s) ** 2) + c, [2, 0.4, 0.1, 0.5]),
        (lambda x, a, m, s, c: a * special.erf((x - m) / s) + c, [1, 0.6, 0.1, -0.5]),
        (lambda x, a, b, c: a * np.exp(-b * np.exp(-x / c)), [2, 4, 0.2]),
    ],
)
def test_parameters_that_run_away_are_no_answer(fit, model, truth):
    """The start is far off. A constant or a line, from parameters of 1e100, is not a minimum."""
    solved = 0
    for seed in range(40):
        rng, x = np.random.default_rng(seed), np.linspace(0.02, 1, 30)
        across, up = 10 ** rng.uniform([-2, -3], [3, 4])
        y = up * rng.normal(model(x, *truth), 0.04)
        with contextlib.suppress(RuntimeError):
            popt = fit(model, across * x, y, np.ones(len(truth)))[0]
            assert np.ptp(np.diff(model(across * x, *popt))) > 1e-4 * up
            solved += cost(model, across * x, y, popt) <= np.sum((up * model(x, *truth) - y) ** 2)
    assert solved >= 24


@pytest.mark.parametrize("fit", [traced, batched])
def test_a_constant_from_far_along_a_valley_is_no_answer(fit):
    def model(x, onset, power):
        return np.exp(-((x - onset) ** power))

    solved = 0
    for size, shift, start in (6, 0, -80), (8, 0, -80), (8, 0, -30), (8, 0.5, -60):
        x = np.linspace(0.5, 0.9, size)
        y = np.random.default_rng(0).normal(model(x, 0.45, 0.7), 0.02)
        with contextlib.suppress(RuntimeError):
            popt = fit(model, x + shift, y, [start, start])[0]
            assert cost(model, x + shift, y, popt) <= cost(model, x, y, [0.45, 0.7])
            solved += 1
    assert solved


@each_way
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_redundant_parameters_may_end_far_from_their_start(fit, unit):
    x = np.linspace(0, 5, 40)
    y = np.random.default_rng(0).normal(3 * np.exp(-0.7 * x), 0.05)
    (_, rate), covariance = optimize.curve_fit(lambda x, a, k: decay(x, a, k, 0), x, y)
    popt, errors = fit(lambda x, a, b, k: decay(x, a * b, k, 0), x, unit * y, [1, 1, 1])
    assert popt[2] == pytest.approx(rate, rel=1e-4)
    np.testing.assert_allclose(errors, [np.inf, np.inf, covariance[1, 1] ** 0.5], 1e-3)


@each_way
def test_a_line_through_a_minute_of_timestamps(fit):
    t = np.arange(60.0)
    y = np.random.default_rng(1).normal(20 + t / 10, 0.3)
    (slope, _), covariance = np.polyfit(t, y, 1, cov=True)
    popt, errors = fit(lambda t, a, b: a + b * t, 1.7e9 + t, y, [1, 1])
    assert popt[1] == pytest.approx(slope, abs=0.05 * errors[1])
    assert errors[1] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.05)


def test_coefficients_that_come_to_zero_need_no_second_attempt():
    def series(x, *heights):
        return sum(height * np.cos(k * np.pi * x) for k, height in enumerate(heights))

    x = np.linspace(0, 1, 300)
    assert curve_fit(series, x, x, np.ones(30), full_output=True)[2]["nfev"] < 8

"""Models with noise of their own."""

import numpy as np
import pytest
from scipy import optimize
from scipy.integrate import solve_ivp

from fastada import curve_fit, curve_fit_many, fit_likelihood, least_squares
from tests.fitting.hidden import hidden

T = np.linspace(0, 15, 40)
TRUTH, P0 = [1.1, 0.4, 0.4, 0.1], [1, 0.35, 0.45, 0.12]


def populations(t, a, b, c, d, rtol=1e-3):
    def rates(_, u):
        return [a * u[0] - b * u[0] * u[1], d * u[0] * u[1] - c * u[1]]

    return solve_ivp(rates, (0, 15), [10, 5], t_eval=t, rtol=rtol).y.ravel()


def accurate(t, *p):
    return populations(t, *p, rtol=1e-7)


@pytest.mark.parametrize("seed", [1, 7, 12])
def test_an_ode_solved_at_default_tolerances(seed):
    y = accurate(T, *TRUTH) + np.random.default_rng(seed).normal(0, 0.3, 80)
    expected, covariance = optimize.curve_fit(accurate, T, y, TRUTH)
    errors, calls = np.sqrt(covariance.diagonal()), []
    popt, pcov = curve_fit(lambda t, *p: calls.append(p) or populations(t, *p), T, y, P0)
    # The solver's own error is about three times the noise of one point, and moves the minimum.
    np.testing.assert_allclose((popt - expected) / errors, 0, atol=1.5)
    np.testing.assert_allclose(np.sqrt(pcov.diagonal()), errors, 0.2)
    assert len(calls) < 500


def jittery(size):
    def model(t, a, k):
        seed = np.array([a, k], float).view(np.uint64)
        return a * np.exp(-k * t) + np.random.default_rng(seed).normal(0, size, len(t))

    return model


@pytest.mark.parametrize("size", [1e-7, 1e-5, 1e-3])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, [4.9, 1])])
def test_white_noise_in_a_model(size, bounds):
    y = 5 * np.exp(-0.3 * T) + np.random.default_rng(0).normal(0, 0.1, (3, 40))
    expected = curve_fit_many(jittery(0), T, y, [3, 0.5], bounds=bounds)
    result = curve_fit_many(jittery(size), T, y, [3, 0.5], bounds=bounds)
    np.testing.assert_allclose((result.x - expected.x) / expected.stderr, 0, atol=0.5)
    np.testing.assert_allclose(result.stderr, expected.stderr, 0.1)


def test_noise_that_no_step_clears_is_named():
    with pytest.raises(RuntimeError, match=r"own noise.*tighten its tolerances"):
        curve_fit(jittery(3), T, 5 * np.exp(-0.3 * T), [3, 0.5])


def test_a_faint_fast_oscillation_is_not_noise():
    t = np.linspace(0, 100, 1000)

    def wave(t, height, rate, phase):
        return height * np.sin(rate * t + phase)

    for seed in range(20):
        y = wave(t, 0.5, 10, 1) + np.random.default_rng(seed).normal(size=1000)
        popt, pcov = curve_fit(hidden(wave), t, y, [0.01, 10.03, 0])
        expected, covariance = optimize.curve_fit(wave, t, y, popt)
        np.testing.assert_allclose((popt - expected) / np.sqrt(pcov.diagonal()), 0, atol=0.02)
        np.testing.assert_allclose(pcov.diagonal(), covariance.diagonal(), 0.02)


@pytest.mark.parametrize("height", [1, 4, 6])
def test_a_peak_at_a_timestamp_is_not_noise(height):
    t = np.linspace(0, 100, 1000)

    def peak(t, height, centre, width):
        return height * np.exp(-0.5 * ((t - centre) / width) ** 2) + (t - t.min())

    for seed in range(20):
        y = peak(t, height, 50, 15) + np.random.default_rng(seed).normal(size=1000)
        popt, pcov = curve_fit(hidden(peak), t + 1.7e9, y, [0.1, 1.7e9 + 20, 4])
        covariance = optimize.curve_fit(peak, t, y, popt - [0, 1.7e9, 0])[1]
        np.testing.assert_allclose(pcov.diagonal(), covariance.diagonal(), 0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_ripple_of_the_noise_is_not_taken_for_the_minimum(seed):
    """Like a loose ODE solve, this is smooth from near, but does not depend on any rounding."""
    rng = np.random.default_rng(seed)
    model = rippled(0.02, rng)
    y = 5 * np.exp(-0.3 * T) + rng.normal(0, 0.1, 40)
    expected, covariance = optimize.curve_fit(jittery(0), T, y, [3, 0.5])
    popt, pcov = curve_fit(model, T, y, [3, 0.5])
    np.testing.assert_allclose((popt - expected) / np.sqrt(covariance.diagonal()), 0, atol=1)
    np.testing.assert_allclose(pcov.diagonal(), covariance.diagonal(), 0.4)


def rippled(size, seed):
    rng = np.random.default_rng(seed)
    waves, phases = rng.normal(0, [[1e3], [1e4]], (2, 40)), rng.uniform(0, 7, 40)
    return hidden(
        lambda t, a, k: a * np.exp(-k * t) + size * np.sin(np.array([a, k]) @ waves + phases)
    )


@pytest.mark.parametrize("size", [1e-3, 0.01])
def test_a_start_within_a_ripple_gives_the_true_errors(size):
    """From there a descent converges at once, with no sign of trouble."""
    for seed in range(5):
        model = rippled(size, seed)
        y = 5 * np.exp(-0.3 * T) + np.random.default_rng(seed).normal(0, 0.1, 40)
        expected, covariance = optimize.curve_fit(jittery(0), T, y, [3, 0.5])
        pcov = curve_fit(model, T, y, optimize.curve_fit(model, T, y, expected)[0])[1]
        np.testing.assert_allclose(np.sqrt(pcov.diagonal() / covariance.diagonal()), 1, 0.25)


@pytest.mark.slow
def test_an_ode_solved_too_loosely_is_refused():
    """Its steps are chaotic, so rounding decides which quarter of the fits end on a smooth patch.

    Those have the errors of the loose solution. A ripple's would be a third of the true ones.
    """
    refused = 0
    for seed in range(12):
        y = accurate(T, *TRUTH) + np.random.default_rng(seed).normal(0, 0.3, 80)
        try:
            pcov = curve_fit(lambda t, *p: populations(t, *p, rtol=1e-2), T, y, P0)[1]
        except RuntimeError as error:
            refused += "own noise" in str(error)
        else:
            expected = optimize.curve_fit(accurate, T, y, TRUTH)[1]
            assert np.all(np.sqrt(pcov.diagonal() / expected.diagonal()) > 0.4)
    assert refused >= 4


def jitter(size, values, *parameters):
    """Add noise that depends only on the parameters and on each value, whatever its chunk."""
    bits = (values + sum(parameters)).view(np.uint64) % np.uint64(1_000_003)
    return values + size * np.sin(bits * bits)


EVENTS = np.random.default_rng(0).normal(5, 2, 2000)


@pytest.mark.parametrize("size", [1e-6, 1e-3])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_likelihood_with_noise(size, chunked):
    def logpdf(x, mean, width):
        return jitter(size, -0.5 * ((x - mean) / width) ** 2 - np.log(width), mean, width)

    data = pytest.importorskip("dask.array").from_array(EVENTS, 700) if chunked else EVENTS
    result, errors = fit_likelihood(logpdf, data, [4, 1]), EVENTS.std() / np.sqrt([2000, 4000])
    assert (result.success, result.derivatives) == (True, "differences")
    np.testing.assert_allclose((result.x - [EVENTS.mean(), EVENTS.std()]) / errors, 0, atol=0.7)
    np.testing.assert_allclose(result.stderr, errors, 0.2)


@pytest.mark.parametrize("seed", range(6))
def test_a_normalisation_by_too_few_draws_fails(seed):
    rng = np.random.default_rng(seed)

    def logpdf(x, mean, width):
        draws = rng.uniform(-10, 20, 1000)
        area = 30 * np.mean(np.exp(-0.5 * ((draws - mean) / width) ** 2))
        return -0.5 * ((x - mean) / width) ** 2 - np.log(area)

    result = fit_likelihood(logpdf, EVENTS[:500], [4, 1])
    assert not result.success
    assert np.isnan(result.stderr).all()


@pytest.mark.parametrize("size", [1e-6, 1e-3])
def test_noise_over_chunks(size):
    dask = pytest.importorskip("dask.array")
    t = np.linspace(0, 15, 900)
    y = 5 * np.exp(-0.3 * t) + np.random.default_rng(0).normal(0, 0.1, 900)

    def model(t, a, k):
        return jitter(size, a * np.exp(-k * t), a, k)

    expected, covariance = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), t, y)
    popt, pcov = curve_fit(model, dask.from_array(t, 300), dask.from_array(y, 300), [3, 0.5])
    np.testing.assert_allclose((popt - expected) / np.sqrt(covariance.diagonal()), 0, atol=0.5)
    np.testing.assert_allclose(pcov.diagonal(), covariance.diagonal(), 0.2)


@pytest.mark.parametrize("offset", [0.0, 1.0])
def test_a_simulation_that_draws_random_numbers_is_solved_or_refused(offset):
    def decay(t, height, rate, level):
        return height * np.exp(-rate * t) + level

    def residuals(p):
        return decay(T, *p) - y + rng.normal(0, 1e-3, 40)

    rng = np.random.default_rng(0)
    y = decay(T, 3, 0.3, 0.5) + rng.normal(0, 0.02, 40)
    expected, covariance = optimize.curve_fit(decay, T, y, [3, 0.3, 0.5])
    results = [least_squares(residuals, [1, 1, offset]) for _ in range(12)]
    solved = np.array([result.x for result in results if result.success])
    assert len(solved) >= 3
    np.testing.assert_allclose((solved - expected) / np.sqrt(covariance.diagonal()), 0, atol=0.5)
    assert all(result.success or "own noise" in result.message for result in results)


def test_a_trial_at_which_a_solver_gives_up_is_stepped_back_from():
    trials = []

    def model(t, height, rate):
        trials.append(rate)
        return (height * np.exp(-rate * t))[: len(t) if rate > 0.1 else 30]

    popt = curve_fit(model, T, 5 * np.exp(-0.3 * T), [1, 1.5], epsfcn=1e-16)[0]
    assert min(trials) <= 0.1
    np.testing.assert_allclose(popt, [5, 0.3], 1e-6)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_likelihood_on_an_ode_whose_valley_is_curved(seed):
    def logpdf(data, *p):
        return -0.5 * ((data[1] - prey(data[0], *p, rtol=1e-4)) / 0.3) ** 2

    def prey(t, *p, rtol=1e-8):
        return populations(t, *p, rtol=rtol)[: len(t)]

    t = np.linspace(0, 15, 80)
    y = prey(t, *TRUTH) + np.random.default_rng(seed).normal(0, 0.3, 80)
    expected, covariance = optimize.curve_fit(prey, t, y, TRUTH, 0.3, True, epsfcn=1e-10)
    result, errors = fit_likelihood(logpdf, np.array([t, y]), P0), np.sqrt(covariance.diagonal())
    np.testing.assert_allclose((result.x - expected) / errors, 0, atol=0.5)
    np.testing.assert_allclose(result.stderr, errors, 0.2)

"""Models that are not elementwise, fitted in the kernel from their records."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, optimize, special

from asv_bench.problems.array_models import MODELS, T, lifetime
from fastada import curve_fit, curve_fit_many
from tests.fitting.hidden import hidden


@pytest.mark.parametrize("name", MODELS)
def test_answers_and_errors_are_scipys(name):
    case = MODELS[name]
    y = case.stack(6)
    result = curve_fit_many(case.model, case.x, y, case.p0)
    assert result.reason is None and result.success.all()
    for row in 0, 5:
        popt, pcov = optimize.curve_fit(case.model, case.x, y[row], result.x[row])
        errors = np.sqrt(pcov.diagonal())
        assert_allclose((result.x[row] - popt) / errors, 0, atol=1e-2)
        assert_allclose(result.stderr[row], errors, 0.03)


def test_gaps_weights_and_fixed_parameters_leave_the_grid_whole():
    y, sigma = MODELS["lifetime"].stack(200), np.linspace(1, 2, len(T))
    y[::3, 10:14], y[7] = np.nan, np.nan
    options = {"sigma": sigma, "nan_policy": "omit", "fixed": ["background"], "loss": "soft_l1"}
    result = curve_fit_many(lifetime, T, y, [90, 1.5, 3], **options)
    assert result.reason is None and result.success.sum() == 199
    for row in 0, 1, 198:
        popt, pcov = curve_fit(lifetime, T, y[row], [90, 1.5, 3], **options)
        assert_allclose(result.x[row], popt, 1e-5)
        assert_allclose(result.stderr[row], np.sqrt(pcov.diagonal()), 1e-3)


@pytest.mark.parametrize("part", [np.s_[:100], np.s_[37:137], np.s_[:-101:-1], np.s_[20:220:2]])
def test_any_part_of_a_convolution_and_a_transform_of_any_length(part):
    def model(t, height, tau):
        blurred = np.convolve(np.exp(-T / tau), np.convolve(T * np.exp(-tau * T), T[:9])[3:131])
        return np.fft.irfft(np.fft.rfft(blurred[part]) * np.exp(-t[:51])) * height + blurred[140]

    result = curve_fit_many(
        model, T[:100], [model(T, 2, 3), model(T, 1, 2)], np.array([[2.1, 2.9], [1.1, 2.1]])
    )
    assert result.reason is None
    assert_allclose(result.x, [[2, 3], [1, 2]], 1e-6)


def test_a_series_in_another_branch_is_fitted_by_the_model_itself():
    def model(t, rate):
        return np.cumsum(np.exp(-rate * t)) if rate > 0 else np.cumsum(1 - rate * t)

    rates = np.where(np.arange(40) % 9 == 4, -0.3, 0.5)
    result = curve_fit_many(model, T, [model(T, rate) for rate in rates], [0.4])
    assert result.success.all()
    assert_allclose(result.x[:, 0], rates, 1e-6)


def test_a_mask_that_moves_in_most_fits_is_reported():
    def model(t, onset):
        y = np.zeros(len(t))
        y[t > onset] = t[t > onset] - onset
        return np.cumsum(y)

    result = curve_fit_many(model, T, [model(T, 4)] * 40, [3])
    assert "changes during the fit" in result.reason
    assert_allclose(result.x, 4)


def test_an_edge_is_left_to_the_search_of_single_fits():
    def model(t, place, height):
        return np.where(t > place, height, 0.0) + np.zeros(len(t))

    y = model(T, 6, 2) + np.random.default_rng(0).normal(0, 0.05, (5, len(T)))
    assert_allclose(curve_fit_many(model, T, y, [4, 1]).x, [[6, 2]] * 5, atol=0.08)


def test_a_filter_that_leaves_most_series_as_they_are():
    def model(t, height, centre):
        return ndimage.median_filter(height / (1 + (4 * (t - centre)) ** 2), 3)

    centres = np.where(np.arange(40) == 7, T[60], -0.5)
    y = [model(T, 2, centre) for centre in centres]
    result = curve_fit_many(model, T, y, [1.8, centres + 0.01])
    assert_allclose(result.x[:, 0], 2, 1e-6)


def test_a_large_batch_in_the_loop_warns_at_once_and_names_the_line():
    def model(t, width):
        return ndimage.maximum_filter1d(t * width, 3)

    line = model.__code__.co_firstlineno + 1
    with pytest.raises(optimize.OptimizeWarning, match=f"Python loop.*line {line}"):  # noqa: SIM117
        with warnings.catch_warnings(action="error"):
            curve_fit_many(model, T, np.tile(T, (5000, 1)))


def test_chunks_with_their_own_x_are_said_to_be_traced():
    da, x = pytest.importorskip("dask.array"), np.array([T, 2 * T])
    y = da.from_array(np.array([lifetime(t, 100, 2, 3) for t in x]), (1, -1))
    result = curve_fit_many(lifetime, x, y, [90, 1.5, 2]).compute()
    assert result.reason is None
    assert_allclose(result.x, [[100, 2, 3]] * 2)


@pytest.mark.parametrize("shared", [None, [1]])
def test_each_series_may_have_its_own_x(shared):
    rng = np.random.default_rng(0)
    x = T * rng.uniform(0.5, 2, (30, 1))
    y = np.array([lifetime(t, 100, 2, 3) for t in x]) + rng.normal(0, 1, x.shape)
    x[0, -1], y[1, 5] = np.nan, np.nan
    options = {"nan_policy": "omit", "shared": shared}
    result = curve_fit_many(lifetime, x, y, [90, 1.5, 2], **options)
    expected = curve_fit_many(hidden(lifetime), x, y, [90, 1.5, 2], **options)
    assert result.reason is None and result.success.all()
    assert_allclose((result.x - expected.x) / expected.stderr, 0, atol=1e-2)
    assert_allclose(result.stderr, expected.stderr, 1e-3)


def test_faults_in_one_series_own_x():
    x = T * np.linspace(1, 2, 5)[:, None]
    y, p0 = np.array([lifetime(t, 100, 2, 3) for t in x]), np.tile([90, 1.5, 2], (5, 1))
    x[0, -1], x[1, 3], x[2, -1], p0[2, 0] = np.nan, np.inf, np.nan, -1
    for policy, statuses in (None, [12, 12, 12, 0, 0]), ("omit", [0, 12, 8, 0, 0]):
        result = curve_fit_many(lifetime, x, y, p0, bounds=(0, np.inf), nan_policy=policy)
        assert result.status.tolist() == statuses and result.reason is None


def test_shared_parameters_of_a_convolution_on_dask_chunks():
    da = pytest.importorskip("dask.array")
    y = lifetime(T, 100, 2, 3) + np.random.default_rng(0).normal(0, 1, (40, len(T)))
    expected = curve_fit_many(lifetime, T, y, [90, 1.5, 2], shared=["tau"])
    result = curve_fit_many(lifetime, T, da.from_array(y, (15, -1)), [90, 1.5, 2], shared=["tau"])
    assert result.reason is None and result.shared.success
    assert_allclose((result.x.compute() - expected.x) / expected.stderr, 0, atol=1e-2)
    assert_allclose(result.stderr.compute(), expected.stderr, 1e-4)


def test_the_loop_gives_up_a_runaway_where_scipy_would():
    def peak(t, height, centre, width):
        return height * np.exp(-0.5 * ((t - centre) / width) ** 2)

    y = [np.exp(0.05 * T**1.2), peak(T, 2, 4, 1)]
    result = curve_fit_many(hidden(peak), T, y, [1, 5, 2])
    assert result.status.tolist() == [1, 0]
    assert result.nfev[0] <= 200


def test_special_functions_run_in_the_kernel():
    def model(t, height, order):
        shape = special.gammainc(order, t) * special.jv(1, t * order)
        shape += special.lambertw(t * height).real
        return np.cumsum(shape * special.i0(t / order / 9) + special.kv(order, 1 + t))

    result = curve_fit_many(model, T[1:], [model(T[1:], 2, 3), model(T[1:], 1, 2.8)], [1.5, 2.9])
    assert result.reason is None
    assert_allclose(result.x, [[2, 3], [1, 2.8]], 1e-6)

"""`curve_fit_many` on the CPU, against `curve_fit`, SciPy and the truth."""

import _thread
import threading
import time
import tracemalloc
import warnings

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from asv_bench.problems.curves import CURVES, gaussian
from asv_bench.problems.nist import nist_datasets
from fastada import curve_fit, curve_fit_many
from fastada.fitting.many import cpu
from fastada.fitting.objectives import traced
from fastada.tracing.arrays.scalar import Scalar
from fastada.tracing.elementwise.proxy import Proxy
from tests.fitting.many.cases import (
    CASES,
    P0,
    PEAK,
    SPOT,
    X,
    Y,
    arguments,
    assert_agrees_with_curve_fit,
    troubled,
)

FIELDS = "x", "stderr", "fun", "status", "success", "nit", "nfev", "reduced_chi2", "r_squared"


def opaque(x, *p):
    return gaussian(np.asarray(x), *p)


def assert_same(result, expected, rows=...):
    for name in FIELDS:
        assert_array_equal(result[name][rows].reshape(expected[name].shape), expected[name])


@pytest.mark.parametrize("case", CASES)
def test_rows_agree_with_curve_fit(case):
    result = curve_fit_many(**arguments(case), covariance=True)
    assert result.success.all()
    assert (result.reason is not None) == (case == "not traceable")
    assert_agrees_with_curve_fit(case, result.x, result.stderr, result.cov)


@pytest.mark.parametrize("name", CURVES)
def test_rows_agree_with_scipy(name):
    curve = CURVES[name]
    x, y = curve.stack(20, 100)
    result = curve_fit_many(curve.model, x, y, curve.truth)
    for row, series in enumerate(y):
        popt, pcov = optimize.curve_fit(curve.model, x, series, curve.truth, ftol=1e-14)
        assert np.all(abs(result.x[row] - popt) < 1e-3 * result.stderr[row])
        assert_allclose(result.stderr[row], np.sqrt(pcov.diagonal()), 2e-3)
        assert_allclose(result.fun[row], np.sum((curve.model(x, *popt) - series) ** 2) / 2, 1e-6)


def test_nist_from_both_starts():
    for data in nist_datasets() or pytest.skip("FASTADA_DATA is unset"):
        result = curve_fit_many(data.model, data.x, [data.y] * 2, np.array(data.starts))
        assert result.success.all(), data.name
        limit = 1e-2 * data.certified_errors + 1e-9 * abs(data.certified_values)
        assert np.all(abs(result.x - data.certified_values) <= limit), data.name


def test_error_bars_cover_the_truth():
    counts = np.random.default_rng(0).poisson(10 * gaussian(X, *P0), (4000, len(X)))
    truth = P0 * [10, 1, 1, 10]
    result = curve_fit_many(gaussian, X, counts, 1.1 * truth, loss="poisson")
    assert_allclose(np.mean(abs(result.x - truth) < result.stderr, axis=0), 0.683, atol=0.03)


def test_noise_alone_ends_quickly_and_as_for_curve_fit():
    y = np.random.default_rng(0).normal(0.5, 0.1, (150, len(X)))
    result = curve_fit_many(gaussian, X, y, P0)
    assert result.nfev.mean() < 150
    for row, series in enumerate(y):
        try:
            with warnings.catch_warnings(action="ignore"):
                info = curve_fit(gaussian, X, series, P0, full_output=True, ftol=1.49012e-8)[2]
        except RuntimeError:
            assert not result.success[row]
        else:
            assert result.success[row]
            assert_allclose(result.fun[row], info["cost"], 1e-6)


@pytest.mark.parametrize("model", [gaussian, opaque])
def test_a_bad_series_has_its_own_status_and_alters_no_other(model):
    y, p0, mask, statuses = troubled()
    result = curve_fit_many(model, X, y, p0, mask=mask, nan_policy="omit", covariance=True)
    assert result.status[1::2].tolist() == statuses
    assert all(np.isnan(result[name][1::2]).all() for name in ("x", "stderr", "cov", "fun"))
    assert_same(result, curve_fit_many(model, X, Y, P0), slice(0, None, 2))
    assert "1 of 12: The series is flat" in result.message


def test_other_bad_data():
    y = np.ma.array(Y.copy(), mask=np.arange(Y.size).reshape(Y.shape) == 1)
    y[1, 0] = np.nan
    sigma = np.array([[1], [1], [0], [np.nan], [-1], [1]])
    assert curve_fit_many(gaussian, X, y, P0, sigma).status.tolist() == [0, 12, 12, 12, 12, 0]
    assert curve_fit_many(gaussian, X, [abs(Y[0]), -Y[0]], P0, loss="poisson").status[1] == 12
    outside = curve_fit_many(gaussian, X, Y[:2], [P0, -P0], bounds=(0, 9))
    assert outside.status.tolist() == [0, 8]


def test_a_diverging_series_is_no_success():
    x = np.arange(10.0)
    result = curve_fit_many(lambda x, a: np.exp(a * x), x, [np.exp(-x), np.exp(x)], -1, maxfev=3)
    assert result.status.tolist() == [0, 1]
    assert np.isfinite(result.x).all() and np.isnan(result.stderr[1])


def test_a_model_that_raises():
    def picky(x, a, *rest):
        if a > 50:
            raise OverflowError("too high")
        return gaussian(x, a, *rest)

    assert curve_fit_many(picky, X, Y[:2], [P0, 99 * P0]).status.tolist() == [0, 9]
    with pytest.raises(OverflowError, match="too high"):
        curve_fit_many(picky, X, Y, 99 * P0)


def test_a_mistake_in_the_model_is_raised_without_trying_every_series():
    calls = []

    def misspelt(x, a, k):
        calls.append(x)
        return a * np.exponential(-k * x)

    with pytest.raises(AttributeError, match="exponential"):
        curve_fit_many(misspelt, X, np.tile(Y[0], (1000, 1)))
    assert len(calls) < 10


def test_a_graph_that_is_not_the_model_is_dropped():
    def sly(x, a, b):
        return a * x + (2 * b if isinstance(a, (Proxy, Scalar)) else b)

    result = curve_fit_many(sly, X, Y, [1, 0])
    assert "other values" in result.reason
    assert_allclose(result.x, np.polyfit(X, Y.T, 1).T, 1e-5)


def test_chunks_threads_and_compiling_change_nothing(monkeypatch):
    x, y = PEAK.stack(500, 40)
    y[::7] = np.random.default_rng(0).normal(size=y[::7].shape)
    expected = curve_fit_many(gaussian, x, y, P0)
    assert_same(expected, curve_fit_many(gaussian, x, y[123:321], P0), slice(123, 321))
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    monkeypatch.setattr(cpu, "_WORK_PER_CALL", 1)
    assert_same(curve_fit_many(gaussian, x, y, P0), expected)
    monkeypatch.setattr(cpu, "_FEWEST_COMPILED", 0)
    monkeypatch.setattr(traced, "OPERATIONS_BEFORE_COMPILING", 0)
    assert_same(curve_fit_many(gaussian, x, y, P0), expected)


def test_data_as_users_hold_them():
    counts = np.rint(100 * Y).reshape(2, 3, -1)
    p0 = P0 * [100, 1, 1, 100]
    expected = curve_fit_many(gaussian, X, counts.reshape(6, -1), p0)
    padded = np.pad(counts, 1)[1:-1, 1:-1, 1:-1]
    frames = np.moveaxis(np.moveaxis(counts, -1, 0).copy(), 0, -1)
    frozen = np.broadcast_to(counts, counts.shape)
    typed = [counts.astype(dtype) for dtype in ("i2", ">f4", "f2", object)]
    for y in [counts.tolist(), np.asfortranarray(counts), padded, frames, frozen, *typed]:
        result = curve_fit_many(gaussian, list(X), y, np.tile(p0, (3, 1)), np.ones((2, 1, 1)))
        assert result.x.shape == (2, 3, 4) and "cov" not in result
        assert_same(result, expected)
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(counts.reshape(6, -1))
    assert_same(curve_fit_many(gaussian, pandas.Series(X), frame, p0), expected)


def test_one_series_no_series_and_float32_results():
    all_six = curve_fit_many(gaussian, X, Y, P0)
    assert_same(all_six, curve_fit_many(gaussian, X, Y[2], P0), 2)
    assert curve_fit_many(gaussian, X, np.empty((3, 0, 40)), P0).x.shape == (3, 0, 4)
    single = curve_fit_many(gaussian, X, Y, P0, dtype="float32")
    assert single.x.dtype == single.stderr.dtype == np.float32
    assert np.all(abs(single.x - all_six.x) < 0.01 * all_six.stderr)


def test_as_many_fits_as_variables():
    xy, y = SPOT.stack(3, 40)
    expected = curve_fit_many(SPOT.model, xy, y, SPOT.truth)
    assert_same(expected, curve_fit_many(SPOT.model, xy, y[:2], SPOT.truth), slice(2))
    each = tuple(np.tile(row, (3, 1)) for row in xy)
    assert_same(expected, curve_fit_many(SPOT.model, each, y, SPOT.truth))
    expected = curve_fit_many(gaussian, X, Y[:2], P0)
    assert_same(expected, curve_fit_many(gaussian, [X, X], Y[:2], P0))


def test_equal_bounds_in_a_single_row_fix_a_parameter_of_a_called_model():
    model, span = CASES["not traceable"][0]["f"], np.array([[9, 9, 9, 0]])
    result = curve_fit_many(model, X, Y[:1], P0, bounds=(P0 - span, P0 + span))
    assert (result.x[0, 3], result.stderr[0, 3]) == (P0[3], 0)
    assert_same(result, curve_fit_many(model, X, Y[:1], P0, bounds=(P0 - 9, P0 + 9), fixed=[3]))


def test_a_start_and_bounds_of_maps_and_numbers():
    y, maps = Y.reshape(2, 3, -1), P0[:, None, None] + np.linspace(0, 0.1, 6).reshape(2, 3)
    rows = np.stack(np.broadcast_arrays(maps[0], 1, maps[2], 0), axis=-1)
    expected = curve_fit_many(gaussian, X, y, rows, fixed=["height"], bounds=(0, rows + 1))
    p0, upper = [maps[0], 1, maps[2].tolist(), 0], (maps[0] + 1, 2, maps[2] + 1, 1)
    assert_same(curve_fit_many(gaussian, X, y, p0, fixed=["height"], bounds=(0, upper)), expected)
    expected = curve_fit_many(gaussian, X, y, np.moveaxis(maps, 0, -1))
    assert_same(curve_fit_many(gaussian, X, y, list(maps)), expected)
    hidden = np.ma.masked_greater(maps[0], 3.09)
    assert curve_fit_many(gaussian, X, y, [hidden, 1, 1, 0]).status.tolist() == [[0] * 3, [0, 0, 8]]


def test_any_xdata_and_long_series():
    result = curve_fit_many(lambda given, *p: gaussian(given["x"], *p), {"x": X}, Y, P0)
    assert_allclose(result.x, curve_fit_many(gaussian, X, Y, P0).x, 1e-4)
    x, y = PEAK.stack(2, 40_000)
    assert_allclose(
        curve_fit_many(gaussian, x, y, P0).x[1], curve_fit(gaussian, x, y[1], P0)[0], 1e-4
    )


def test_integers_are_not_converted_whole():
    x, y = PEAK.stack(1000, 64)
    y = np.tile((100 * y).astype("i2"), (200, 1))
    curve_fit_many(gaussian, x, y[:1], P0)
    tracemalloc.start()
    result = curve_fit_many(gaussian, x, y, P0 * [100, 1, 1, 100])
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.success.all()
    assert peak - kept < 2e6 * (1 + numba.config.NUMBA_NUM_THREADS)


def test_progress(capsys):
    curve_fit_many(gaussian, X, Y, P0, progress=True)
    assert "100%" in capsys.readouterr().err


def test_ctrl_c_stops_every_thread():
    noise = np.broadcast_to(np.random.default_rng(0).normal(size=(100, 40)), (10**5, 100, 40))
    curve_fit_many(gaussian, X, Y, P0)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        curve_fit_many(gaussian, X, noise, P0)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.1


@pytest.mark.parametrize(
    ("change", "error", "match"),
    [
        ({"ydata": 1.0}, ValueError, "last axis"),
        ({"sigma": Y + 0j}, TypeError, "must be real"),
        ({"ydata": Y.T}, ValueError, "matching lengths"),
        ({"xdata": np.tile(X, (5, 1))}, ValueError, "matching lengths"),
        ({"p0": np.ones((5, 4))}, ValueError, r"p0 must have shape \(4,\), or \(6, 4\)"),
        ({"p0": [1, 1, np.nan, 1]}, ValueError, "p0 must be finite"),
        ({"p0": [np.ones(5), 1, 1, 1]}, ValueError, r"each entry of p0 .* \(6,\); got \(5,\)"),
        ({"p0": [1, 1, 1]}, TypeError, "missing 1 required"),
        ({"sigma": np.ones(6)}, ValueError, "sigma must have shape"),
        ({"sigma": 0}, ValueError, "sigma must be positive"),
        ({"sigma": 1, "loss": "poisson"}, ValueError, "leave sigma out"),
        ({"bounds": (5, 9)}, ValueError, "outside of provided bounds"),
        ({"bounds": (np.zeros((6, 3)), 9)}, ValueError, "bounds must have shape"),
        ({"mask": Y > 0}, ValueError, "one flag for each fit"),
        ({"nan_policy": "drop"}, ValueError, "nan_policy"),
        ({"dtype": int}, ValueError, "dtype"),
        ({"device": "gpu"}, ValueError, "device must be"),
    ],
)
def test_bad_input_is_named(change, error, match):
    with pytest.raises(error, match=match):
        curve_fit_many(**arguments("plain") | change)

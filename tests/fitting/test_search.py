"""Hard fits: success must mean a minimum, on any amount of data."""

import os
import tracemalloc
import warnings
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy import integrate, ndimage, optimize, special

from asv_bench.problems.curves import CURVES, gaussian
from asv_bench.problems.nist import NIST_NAMES, nist_datasets
from fastada import curve_fit
from fastada.fitting.objectives import traced
from fastada.tracing.arrays.scalar import Scalar
from fastada.tracing.elementwise.proxy import Proxy
from tests.fitting.hidden import hidden

X = np.linspace(0, 10, 200)
NOISE = np.random.default_rng(0).normal(0, 0.05, 200)
needs_data = pytest.mark.skipif("FASTADA_DATA" not in os.environ, reason="FASTADA_DATA is unset")


both_paths = pytest.mark.parametrize("wrap", [lambda f: f, hidden], ids=["traced", "differences"])


def assert_within(errors, fit, expected):
    np.testing.assert_allclose((fit[0] - expected) / np.sqrt(np.diag(fit[1])), 0, atol=errors)


@needs_data
@pytest.mark.parametrize("name", NIST_NAMES)
def test_nist_certified_values(name):
    data = nist_datasets()[NIST_NAMES.index(name)]
    for start in data.starts:
        popt, pcov = curve_fit(data.model, data.x, data.y, start)
        np.testing.assert_allclose(popt, data.certified_values, 1e-6)
        np.testing.assert_allclose(np.sqrt(np.diag(pcov)), data.certified_errors, 1e-3)
        differenced = curve_fit(hidden(data.model), data.x, data.y, start)[0]
        np.testing.assert_allclose(differenced, data.certified_values, 1e-3)


@needs_data
def test_co2_with_gaps_and_timestamps():
    path = Path(os.environ["FASTADA_DATA"], "co2.csv")
    y = np.genfromtxt(path, delimiter=",", skip_header=1)[:, -1]
    t, angle = 1.7e9 + 604_800.0 * np.arange(len(y)), 2 * np.pi / 31_557_600

    def model(t, a, b, c, d, e):
        return a + b * t + c * t**2 + d * np.sin(angle * t) + e * np.cos(angle * t)

    design, known = np.array([model(t, *unit) for unit in np.eye(5)]).T, ~np.isnan(y)
    size = abs(design).max(axis=0)
    expected = np.linalg.lstsq(design[known] / size, y[known])[0] / size
    assert_within(1e-6, curve_fit(model, t, y, nan_policy="omit"), expected)


@both_paths
def test_a_line_and_a_peak_against_timestamps(wrap):
    fit = curve_fit(wrap(lambda t, a, b: a * t + b), 1.7e9 + 30 * X, 2 * X + NOISE, [1, 1])
    (slope, offset), covariance = np.polyfit(30 * X, 2 * X + NOISE, 1, cov=True)
    assert_within(0.02, fit, [slope, offset - 1.7e9 * slope])
    assert fit[1][0, 0] == pytest.approx(covariance[0, 0], rel=0.02)
    y, shift = gaussian(X, 3, 5, 1, 0.5) + NOISE, np.array([0, 1.7e9, 0, 0])
    expected = optimize.curve_fit(gaussian, X, y, [2, 4, 2, 0.1])[0] + shift
    assert_within(
        0.01, curve_fit(wrap(gaussian), X + 1.7e9, y, shift + np.r_[2, 4, 2, 0]), expected
    )


@both_paths
@pytest.mark.parametrize(("across", "up"), [(1e-9, 1e-20), (1e12, 1e30), (1e-30, 1e9)])
def test_units_do_not_matter(wrap, across, up):
    y, p0, units = gaussian(X, 3, 5, 1, 0.5) + NOISE, np.r_[2, 4, 2, 0], [up, across, across, up]
    expected = curve_fit(gaussian, X, y, p0)[0] * units
    assert_within(1e-3, curve_fit(wrap(gaussian), X * across, y * up, p0 * units), expected)


@both_paths
def test_exact_data_give_the_exact_answer(wrap):
    for truth in [3, 5, 1, 0], [3, 5, 1, 1e3]:
        popt = curve_fit(wrap(gaussian), X, gaussian(X, *truth), [2, 4, 2, truth[3] + 1])[0]
        np.testing.assert_allclose(popt, truth, atol=1e-10)


@both_paths
def test_a_minimum_on_a_kink(wrap):
    def hinge(x, a, b, knee):
        return a + b * np.maximum(x - knee, 0)

    for seed in range(30):
        x = X[::8]
        y = hinge(x, 1, 2, x[12]) + np.random.default_rng(seed).normal(0, 0.3, len(x))
        popt, _, info, *_ = curve_fit(wrap(hinge), x, y, [0, 1, 4], full_output=True)
        simplex = popt + 1e-4 * np.eye(4, 3)
        lowest = optimize.minimize(
            lambda p, x=x, y=y: np.sum((hinge(x, *p) - y) ** 2),
            popt,
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "xatol": 1e-9},
        ).fun
        assert np.sum(info["fvec"] ** 2) <= lowest * (1 + 1e-4)


@both_paths
def test_the_start_is_not_passed_off_as_an_answer(wrap):
    with pytest.raises(RuntimeError, match="does not respond"):
        peak, beyond = wrap(lambda x, a, b: a * np.exp(-((x - b) ** 2))), ([-9, 1e6], np.inf)
        curve_fit(peak, X + 500, 1 + NOISE, [1, 1e9], bounds=beyond)
    saturating = wrap(lambda x, a, k: a * (1 - np.exp(-k * x)))
    y = saturating(X, 2, 0.5) + NOISE
    assert_within(4, curve_fit(saturating, X[20:], y[20:], [1, 900]), [2, 0.5])
    assert_within(4, curve_fit(wrap(lambda x, a: np.sqrt(a) * x), X, 2 * X + NOISE, 0), 4)


def test_a_wrong_jac_is_not_a_success():
    with pytest.raises(RuntimeError):
        curve_fit(lambda x, a, b: a * x + b, X, 3 * X + NOISE, jac=lambda x, *p: -np.c_[x, x**0])


def test_models_that_cannot_be_traced():
    def solved(t, start, rate):
        return integrate.solve_ivp(lambda t, u: -rate * u, (0, 10), [start], t_eval=t, rtol=1e-6).y[
            0
        ]

    def single(t, start, rate):
        return np.float32(start) * np.exp(-np.float32(rate) * t.astype("f4"))

    y = 3 * np.exp(-0.4 * X) + NOISE
    expected = curve_fit(lambda t, a, k: a * np.exp(-k * t), X, y)[0]
    for model in solved, single:
        fit = curve_fit(model, X, y, full_output=True)
        assert_within(0.02, fit, expected)
        assert fit[2]["reason"].startswith(f"{__file__}, line")


@pytest.mark.parametrize("size", [200, 40_000])
def test_the_graph_is_confirmed_at_the_solution(size):
    def two_faced(x, a):
        return (2 if not isinstance(a, (Proxy, Scalar)) and a > 2 else 1) * a * x

    x = np.linspace(0, 1, size)
    popt, _, info, *_ = curve_fit(two_faced, x, 8 * x, [1], full_output=True)
    assert popt == pytest.approx(4)
    assert info["derivatives"] == "differences"


def test_large_data_need_few_passes_and_little_memory(tmp_path, monkeypatch):
    curve = CURVES["oscillation"]
    x, y = curve.data(3_000_000)
    y.astype(">f4").tofile(tmp_path / "y")
    mapped = np.memmap(tmp_path / "y", ">f4", "r")
    curve_fit(curve.model, x[::9999], y[::9999], curve.truth)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    monkeypatch.setattr(traced, "OPERATIONS_BEFORE_COMPILING", np.inf)
    tracemalloc.start()
    popt = curve_fit(curve.model, x, mapped, curve.start())[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    fit = curve_fit(curve.model, x, mapped, curve.start(), full_output=True)
    assert fit[2]["nfev"] <= 3
    np.testing.assert_array_equal(fit[0], popt)
    assert_within(0.02, fit, optimize.curve_fit(curve.model, x, mapped, popt)[0])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("height", "width"), [(3, 2e-4), (0.004, 0.3), (0.2, 3e-3), (0.03, 0.02)])
def test_a_feature_that_minibatches_miss(height, width, seed):
    x = np.linspace(0, 10, 400_000)
    y = gaussian(x, height, 5, width, 1) + np.random.default_rng(seed).normal(0, 0.05, len(x))
    p0 = [0.7 * height, 5 + width / 2, 1.3 * width, 0.9]
    expected = optimize.curve_fit(gaussian, x, y, [height, 5, width, 1], xtol=1e-14, ftol=1e-14)[0]
    assert_within(0.02, curve_fit(gaussian, x, y, p0), expected)


def test_a_wrong_model_is_still_fitted_to_its_optimum():
    x, y = CURVES["two lorentzians"].data(300_000)
    fit = curve_fit(gaussian, x, y, [4, -2, 1, 1])
    tight = {"method": "trf", "jac": "3-point", "xtol": 1e-14, "ftol": 1e-15, "gtol": None}
    assert_within(0.02, fit, optimize.curve_fit(gaussian, x, y, fit[0], **tight)[0])


def test_compiled_and_interpreted_models_agree(monkeypatch):
    curve = CURVES["2-D spot"]
    arguments = curve.model, *curve.data(40_000), curve.start()
    interpreted = curve_fit(*arguments)
    monkeypatch.setattr(traced, "OPERATIONS_BEFORE_COMPILING", 0)
    for ours, theirs in zip(curve_fit(*arguments), interpreted, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9)


@both_paths
@pytest.mark.parametrize(
    ("model", "truth", "p0"),
    [
        (lambda x, a, t, b: a * (x > t) + b, [2, 3.1, 1], [1, 5, 0]),
        (lambda x, a, t, b: a * np.heaviside(x - 5 - t, 0.5) + b, [2, 3.1, 1], [1, 0, 0]),
        (lambda x, a, t, w: 1 - a * (abs(x - t) < w), [0.5, 5, 1], [0.3, 4.8, 0.8]),
        (lambda x, a, t, w: 1 - a * (abs(x - t) < w / 2), [0.5, 5, 2], [0.3, 5.3, 1.4]),
        (lambda x, a, w: a * np.cos(w * x), [2, 0.2], [1, 0]),
        (lambda x, a, w, b: a * np.tanh(w * x) + b, [2, 0.2, 1], [0, 0, 0]),
        (lambda x, a, k, t: a * special.expit(k * (7 * x + 1950 - t)), [9, 0.1, 1990], [1, 1, 1]),
    ],
)
def test_parameters_with_no_slope_are_still_fitted(wrap, model, truth, p0):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optimize.OptimizeWarning)
        info = curve_fit(wrap(model), X, model(X, *truth) + NOISE, p0, full_output=True)[2]
    assert info["cost"] <= NOISE @ NOISE / 2


def test_a_peak_pressed_to_no_height_moves_to_where_it_fits():
    y = gaussian(X, 3, 4, 0.5, 1) + NOISE
    assert_within(4, curve_fit(gaussian, X, y, [1, 8, 0.3, 1], bounds=(0, np.inf)), [3, 4, 0.5, 1])


def test_exact_derivatives_reach_the_exact_minimum():
    """SciPy's tests hold this fit's covariance to 2e-7 of a value that is itself 2e-6 out."""
    x = np.linspace(0, 4, 50)
    y = (
        2.5 * np.exp(-1.3 * x)
        + 0.5
        + 0.2 * np.random.default_rng(408113519974467917).normal(size=50)
    )
    (a, k, base), pcov = curve_fit(lambda x, a, k, base: a * np.exp(-k * x) + base, x, y)
    residuals, jacobian = (
        y - a * np.exp(-k * x) - base,
        np.c_[np.exp(-k * x), -a * x * np.exp(-k * x), x**0],
    )
    np.testing.assert_allclose(np.linalg.lstsq(jacobian, residuals)[0], 0, atol=1e-8)
    expected = np.linalg.inv(jacobian.T @ jacobian) * (residuals @ residuals) / 47
    np.testing.assert_allclose(pcov, expected, 2e-7)


def _add_line(total, x, height):
    total += height * (abs(x - 5.02) < 0.01)


def _changed_in_place(x, a, height):
    total = a * x
    _add_line(total, x, height)
    return total


@pytest.mark.parametrize(
    ("model", "path"),
    [
        (_changed_in_place, "traced"),
        (lambda x, a, b: a * ((x < 5.03) + (x > 5.015)) * x + b, "traced"),
        (lambda x, a, b: a * (x % 0.1) + b, "traced"),
        (lambda x, a, b: a * (x // 0.1) + b, "traced"),
    ],
)
def test_a_trace_is_right_between_the_points_that_are_checked(model, path):
    x = np.arange(25_600) / 2560
    y = model(x, 2.0, 1.0) + np.random.default_rng(0).normal(0, 1e-3, len(x))
    x, y = np.roll(x, 1), np.roll(y, 1)
    fit = curve_fit(model, x, y, [1, 0.5], full_output=True)
    assert_within(1e-3, fit, np.linalg.lstsq(np.c_[model(x, 1.0, 0.0), model(x, 0.0, 1.0)], y)[0])
    assert fit[2]["derivatives"] == path


def test_sums_in_place_are_traced():
    def model(x, a, b):
        total, twice = np.zeros_like(x), a
        twice *= 2
        shifted = x.copy()
        shifted -= b
        total += twice * shifted
        total += a * x
        return total

    fit = curve_fit(model, X, model(X, 2, 1) + NOISE, full_output=True)
    assert_within(4, fit, [2, 1])
    assert fit[2]["derivatives"] == "traced"


def test_a_missing_time_is_not_a_number():
    times = np.arange(200).astype("timedelta64[s]")
    times[7] = np.timedelta64("NaT")
    with pytest.raises(ValueError, match="point 7"):
        curve_fit(lambda t, a: a * t, times, X)
    assert curve_fit(lambda t, a: a * t, times, X, nan_policy="omit")[0] == pytest.approx(X[1])


def test_a_model_may_refuse_a_probe():
    def blurred(x, height, width, base):
        return height * ndimage.gaussian_filter1d(1.0 * (abs(x - 5) < 1), width) + base

    y = 1 - 0.1 * (abs(X - 5) < 3) + NOISE
    with pytest.warns(optimize.OptimizeWarning):
        popt = curve_fit(blurred, X, y, [1, 3, 1], bounds=([0, 0, 0], [9, 5, 9]))[0]
    np.testing.assert_allclose(popt[[0, 2]], [0, y.mean()], atol=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, t, n: a * x**n / (t**n + x**n),
        lambda x, a, t, n: a * np.exp(-((x / t) ** n)),
        lambda x, a, t, n: np.where(x < 2 * t, a * (1 - x / (2 * t)) ** n, 0),
    ],
)
@np.errstate(invalid="ignore")
def test_free_exponents_with_a_base_of_zero_or_less(model):
    x = np.linspace(0, 10, 2000)
    y = model(x, 2, 3, 1.7) + np.random.default_rng(0).normal(0, 0.05, len(x))
    fit = curve_fit(model, x, y, [1, 4, 1], full_output=True)
    popt, pcov = optimize.curve_fit(model, x, y, [2, 3, 1.7], xtol=1e-14, ftol=1e-14)
    assert_within(1e-3, fit, popt)
    np.testing.assert_allclose(fit[1], pcov, 1e-3)
    assert fit[2]["derivatives"] == "traced"

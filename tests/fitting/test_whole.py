"""One fit of a model that is not elementwise."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage, optimize

from asv_bench.problems.array_models import MODELS, RESPONSE, T, lifetime
from fastada import curve_fit
from fastada.tracing.vector import TracedVector

NOISE = np.random.default_rng(0).normal(0, 0.05, len(T))


@pytest.fixture
def traces(monkeypatch):
    """A list that grows with each trace of an array model."""
    made, record = [], TracedVector.record
    monkeypatch.setattr("fastada.fitting.objectives.kept._KEPT", {})
    monkeypatch.setattr("fastada.fitting.objectives.kept._WASTED", {})
    monkeypatch.setattr(TracedVector, "record", lambda *args: made.append(1) or record(*args))
    return made


def assert_scipys(model, x, y, p0, derivatives="traced", **options):
    popt, pcov, info = curve_fit(model, x, y, p0, full_output=True, **options)[:3]
    assert info["derivatives"] == derivatives, info["reason"]
    expected, covariance = optimize.curve_fit(model, x, y, p0, **options)
    errors = np.sqrt(covariance.diagonal())
    assert_allclose((popt - expected) / errors, 0, atol=1e-2)
    assert_allclose(np.sqrt(pcov.diagonal()), errors, 0.03)
    return info


@pytest.mark.parametrize("name", MODELS)
def test_answers_and_errors_are_scipys(name):
    case = MODELS[name]
    for y in case.stack(2):
        assert_scipys(case.model, case.x, y, case.p0)


def test_a_covariance_matrix():
    sigma = linalg.toeplitz(0.6 ** np.arange(len(T)))
    assert_scipys(lifetime, T, MODELS["lifetime"].stack(1)[0], [90, 1.5, 2], sigma=sigma)


def test_a_large_model_is_traced_and_a_factorisation_is_not():
    def solved(t, k, height):
        return linalg.solve(np.eye(len(t)) - k * np.eye(len(t), k=-1), height * np.exp(-t))

    assert_scipys(solved, T[:9], solved(T[:9], 0.5, 3) + NOISE[:9], [0.4, 2], "differences")
    t, noise = np.linspace(0, 10, 300_000), np.resize(NOISE, 300_000)
    model = lambda t, a, k: a * np.cumsum(np.exp(-k * t)) * t[1]  # noqa: E731
    assert_scipys(model, t, model(t, 3, 0.5) + noise, [2, 1])


@pytest.mark.parametrize(("side", "derivatives"), [(12, "traced"), (64, "differences")])
def test_a_blurred_image(side, derivatives):
    def model(xy, height, k):
        return ndimage.gaussian_filter(height * np.exp(-k * (xy[0] + xy[1] ** 2)), 1.5).ravel()

    grid = np.indices((side, side)) / side
    y = model(grid, 3, 2) + np.resize(NOISE, side**2)
    assert_scipys(model, grid, y, [2, 1], derivatives)


def test_a_loop_is_traced_once_and_repeats_its_results(traces):
    y = MODELS["lifetime"].stack(4)
    fits = [curve_fit(lifetime, T.copy(), row, [90, 1.5, 2])[0] for row in (*y, y[0])]
    assert len(traces) == 1
    assert_array_equal(fits[0], fits[-1])
    with ThreadPoolExecutor(4) as pool:
        again = pool.map(lambda row: curve_fit(lifetime, T, row, [90, 1.5, 2])[0], [*y] * 20)
        assert_array_equal(list(again), fits[:4] * 20)


def test_a_kept_record_misses_no_change(traces):
    """The offset hides each change from any test within a tolerance."""
    x, response, settings = T.copy(), RESPONSE.copy(), {"gain": 1.0}

    def model(t, height, tau):
        return 1e11 + settings["gain"] * np.convolve(height * np.exp(-t / tau), response)[: len(t)]

    for change in lambda: None, lambda: response.fill(0.1), lambda: settings.update(gain=2.0):
        change()
        assert_allclose(curve_fit(model, x, model(x, 10, 2), [9, 1.5])[0], [10, 2], 1e-4)
    x *= 0.5
    assert_allclose(curve_fit(model, x, model(x, 10, 2), [9, 1.5])[0], [10, 2], 1e-4)
    assert len(traces) == 4


@pytest.mark.parametrize("start", [1, 0])
def test_a_kept_record_misses_no_change_to_a_part_that_is_absent(start):
    basis = np.ones((len(T), 2))

    def model(t, offset, height):
        return basis @ np.array([offset, height])

    for centre in 2, 5, 8:
        basis[:, 1] = centre * np.exp(-((T - centre) ** 2))
        popt, pcov = curve_fit(model, T, model(T, 2, 0), [1, start], 1.0, absolute_sigma=True)
        assert_allclose(popt, [2, 0], atol=1e-12)
        assert_allclose(pcov, np.linalg.inv(basis.T @ basis))


def test_a_kept_record_has_its_own_copy_of_a_large_array(traces):
    table = np.random.default_rng(0).normal(size=(len(T), 100))

    def model(t, rate):
        return table @ np.exp(-rate * t[:100])

    for rate in 1, 2, 3:
        table[5, 1] += rate == 3
        assert_allclose(curve_fit(model, T, model(T, rate), [1.5])[0], rate)
    assert len(traces) == 2


def test_a_tiny_model_that_never_repeats_is_seldom_traced(traces):
    for x in T * np.linspace(1, 2, 100)[:, None]:
        assert_allclose(curve_fit(lifetime, x, lifetime(x, 9, 2, 3), [8, 1, 2])[0], [9, 2, 3])
    assert len(traces) < 25
    for _ in range(40):
        info = curve_fit(lifetime, x, lifetime(x, 9, 2, 3), [8, 1, 2], full_output=True)[2]
    assert info["derivatives"] == "traced"


def test_a_kept_record_serves_other_fixed_values_and_bounds(traces):
    def model(t, height, tau, background):
        assert height <= most
        return lifetime(t, height, tau, background)

    most = 200
    for background in 1, 3:
        y = lifetime(T, 100, 2, background)
        popt = curve_fit(model, T, y, [90, 1, background], fixed=[2])[0]
        assert_allclose(popt, [100, 2, background])
    assert len(traces) == 1
    assert_allclose(curve_fit(model, T, y, [90, 1, 1])[0], [100, 2, 3])
    most = 95
    assert curve_fit(model, T, y, [90, 1, 1], bounds=(0, 95))[0][0] == 95


def test_nothing_keeps_the_users_large_arrays_alive():
    def fit():
        table = np.random.default_rng(0).normal(size=(len(T), 40))
        curve_fit(lambda t, a: table @ np.exp(-a * t[:40]), T, table @ np.exp(-T[:40]), [0.9])
        return weakref.ref(table)

    reference = fit()
    gc.collect()
    assert reference() is None


def test_a_mask_that_moves_is_differenced():
    def model(t, height, onset):
        y = np.zeros(len(t))
        y[t > onset] = height * (t[t > onset] - onset)
        return np.cumsum(y) * t[1]

    for _ in range(2):
        info = assert_scipys(model, T, model(T, 2, 4) + NOISE, [1, 3], "differences")
        assert "changes during the fit" in info["reason"]


def test_side_effects_happen_at_every_evaluation():
    calls = []

    def model(t, *p):
        calls.append(p)
        return lifetime(t, *p)

    info = assert_scipys(model, T, lifetime(T, 100, 2, 3) + NOISE, [90, 1.5, 2], "differences")
    assert "side effects" in info["reason"]

"""A point that is left out gets no weight, and stays in the grid that the model sees."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.interpolate import interp1d

from fastada import curve_fit, curve_fit_many, fit_likelihood

T, P0 = np.linspace(0.0, 6.0, 60), [90.0, 1.5]
RESPONSE = np.exp(-8 * (T - 1) ** 2)
GAPS = np.isin(np.arange(60), [0, 7, 8, 30])
NOISE = np.random.default_rng(0).normal(0.0, 1.0, 60)


def decay(t, a, tau):
    return a * np.exp(-t / tau)


def blurred(t, a, tau):
    return np.convolve(decay(t, a, tau), RESPONSE)[: len(t)]


def blurred_jac(t, a, tau):
    by_tau = np.convolve(decay(t, a, tau) * t / tau**2, RESPONSE)[: len(t)]
    return np.c_[blurred(t, 1.0, tau), by_tau]


def running(t, a, tau):
    return np.cumsum(decay(t - t[0], a, tau))


def reference(model, y, **given):
    def kept(_, *p):
        return model(T, *p)[~GAPS]

    return scipy.optimize.curve_fit(kept, None, y[~GAPS], P0, ftol=1e-13, **given)


def hidden(array, gaps=GAPS):
    return np.ma.array(np.where(gaps, -999.0, array), mask=gaps)


def chunked(array):
    return pytest.importorskip("dask.array").from_array(array, 25, asarray=False)


def by_xarray(model, y, **given):
    labelled = pytest.importorskip("xarray").DataArray(np.ma.filled(y, np.nan), {"t": T}, "t")
    return curve_fit_many(model, "t", labelled, P0, **given | {"nan_policy": "omit"}).x


FITS = {
    "one": lambda f, y, **given: curve_fit(f, T, y, P0, **given)[0],
    "a list": lambda f, y, **given: curve_fit(f, list(T), list(y), P0, **given)[0],
    "many": lambda f, y, **given: curve_fit_many(f, T, [[y, y]], P0, **given).x[0, 1],
    "dask": lambda f, y, **given: curve_fit(f, chunked(T), chunked(y), P0, **given)[0],
    "lazy": lambda f, y, **given: curve_fit_many(f, T, chunked(y), P0, **given).x.compute(),
    "xarray": by_xarray,
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
@pytest.mark.parametrize("model", [blurred, running])
def test_the_grid_stays_whole(fit, model):
    y = model(T, 100, 2) + NOISE
    expected = reference(model, y)[0]
    assert_allclose(fit(model, hidden(y)), expected, rtol=1e-6)
    assert_allclose(fit(model, np.where(GAPS, np.nan, y), nan_policy="omit"), expected, rtol=1e-6)
    assert_allclose(fit(model, y, sigma=hidden(np.ones(60))), expected, rtol=1e-6)


@pytest.mark.parametrize("jac", [None, blurred_jac])
def test_with_a_covariance_matrix(jac):
    y, matrix = blurred(T, 100, 2) + NOISE, 0.5 ** abs(np.subtract.outer(T, T) * 10)
    expected = reference(blurred, y, sigma=matrix[np.ix_(~GAPS, ~GAPS)])
    for ydata, sigma in (hidden(y), matrix), (y, hidden(matrix, GAPS | GAPS[:, None])):
        popt, pcov, info, *_ = curve_fit(blurred, T, ydata, P0, sigma, jac=jac, full_output=True)
        assert_allclose(popt, expected[0], rtol=1e-6)
        assert_allclose(pcov, expected[1], rtol=1e-4)
        assert info["fvec"].shape == (56,)
    with pytest.raises(ValueError, match="masked covariance"):
        curve_fit(blurred, T, y, P0, np.ma.masked_less(matrix, 1e-3), jac=jac)


def test_the_model_never_sees_an_invalid_x():
    t = np.ma.array([-999.0, np.inf, np.nan, *T], mask=np.arange(63) == 0)
    y = running(T, 100, 2) + NOISE
    given = hidden(np.r_[1, 1, 1, y], np.r_[False, True, True, GAPS])
    assert_allclose(curve_fit(running, t, given, P0)[0], reference(running, y)[0], rtol=1e-6)
    assert_allclose(curve_fit_many(running, t, given, P0).x, reference(running, y)[0], rtol=1e-6)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_pointwise_model_need_not_be_defined_where_points_are_left_out(fit, monkeypatch):
    pytest.importorskip("dask.array")
    monkeypatch.setattr("fastada.interop.dask.chunks.MAX_GATHERED_BYTES", 0)
    table, y = interp1d(T[1:], T[1:]), decay(T, 100, 2) + NOISE
    actual = fit(lambda t, a, tau: decay(table(t), a, tau), hidden(y))
    assert_allclose(actual, reference(decay, y)[0], rtol=1e-5)


def test_any_other_must_be():
    table = interp1d(T[1:], T[1:])
    with pytest.raises(ValueError, match="interpolation range"):
        curve_fit(lambda t, a, tau: running(table(t), a, tau), T, hidden(running(T, 9, 2)), P0)


LAYOUTS = {
    "columns": (lambda t: np.ma.column_stack([t, T]), lambda x: x[:, 0]),
    "listed columns": (lambda t: list(np.ma.column_stack([t, T])), lambda x: x[:, 0]),
    "a tuple": (lambda t: (T, t), lambda x: x[1]),
    "an image": (lambda t: t.reshape(6, 10), np.ravel),
    "images": (lambda t: (t.reshape(6, 10), np.ones((6, 10))), lambda x: x[0].ravel()),
    "a column": (lambda t: t[:, None], np.ravel),
}


@pytest.mark.parametrize(("pack", "unpack"), LAYOUTS.values(), ids=LAYOUTS)
def test_masks_in_any_layout_of_x(pack, unpack):
    def model(x, a, tau):
        return decay(unpack(x), a, tau)

    y = decay(T, 100, 2) + NOISE
    expected, x = reference(decay, y)[0], pack(hidden(T))
    assert_allclose(curve_fit(model, x, y, P0)[0], expected, rtol=1e-6)
    assert_allclose(curve_fit_many(model, x, [y, y, y], P0).x[1], expected, rtol=1e-5)
    assert_allclose(curve_fit(model, x, chunked(y), P0)[0], expected, rtol=1e-5)
    omitted = curve_fit(model, pack(np.where(GAPS, np.nan, T)), y, P0, nan_policy="omit")
    assert_allclose(omitted[0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"xdata": np.ma.masked_equal(np.arange(61.0), 3)},
        {"sigma": np.ma.masked_all(1)},
        {"p0": np.ma.masked_equal(P0, 90)},
        {"bounds": (np.ma.masked_equal([0, 1], 1), 999)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_mask_that_has_no_meaning_is_named(change):
    given = {"xdata": T, "ydata": decay(T, 100, 2), "p0": P0} | change
    with pytest.raises(ValueError, match="masked"):
        curve_fit(lambda t, a, tau: decay(t[:60], a, tau), **given)


def test_masks_among_the_arguments_of_many_fits():
    y = decay(T, 100, 2) + NOISE
    upper = np.ma.masked_equal([[999, 9], [999, 1]], 1)
    assert curve_fit_many(decay, T, [y, y], P0, bounds=(0, upper)).status.tolist() == [0, 8]
    sigma = [np.ones(60), hidden(np.ones(60))]
    lazy = curve_fit_many(decay, T, chunked(np.array([y, y])), P0, sigma)
    assert_allclose(lazy.x[1].compute(), reference(decay, y)[0], rtol=1e-5)
    labelled = pytest.importorskip("xarray").DataArray([y, y], {"t": T}, ("row", "t"))
    for first in "t", labelled[0].chunk():
        result = curve_fit_many(lambda x, *p: decay(x[1], *p), (first, hidden(T)), labelled, P0)
        assert_allclose(result.x[1], reference(decay, y)[0], rtol=1e-5)


def test_masked_events_in_lists():
    def normal(x, mean, width):
        return -0.5 * ((x[0] - mean) / width) ** 2 - np.log(width)

    kept = NOISE[~GAPS]
    for data in [list(hidden(NOISE)), T], (hidden(NOISE), chunked(T)):
        assert_allclose(fit_likelihood(normal, data, [0, 1]).x, [kept.mean(), kept.std()], 1e-4)

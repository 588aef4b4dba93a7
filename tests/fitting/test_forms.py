"""Complex data and grids give the fits of their stacked and ravelled forms."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from scipy.ndimage import uniform_filter

from fastada import curve_fit, curve_fit_many

W = np.geomspace(0.02, 50, 15)
P0 = [1.0, 8.0, 0.3]
GRID = np.meshgrid(np.linspace(-3, 3, 20), np.linspace(-2, 2, 15))


def circuit(w, r0, r1, tau):
    return r0 + r1 / (1 + 1j * w * tau)


def spot(xy, a, x0, y0):
    x, y = xy
    return a * np.exp(-((x - x0) ** 2) - (y - y0) ** 2)


def blurred_spot(xy, a, x0, y0):
    return uniform_filter(spot(xy, a, x0, y0), 3)


def spectra(count=5):
    return circuit(W, 2, 10, 0.5) + np.random.default_rng(0).normal(0, 0.1, (count, 15, 2)) @ [
        1,
        1j,
    ]


def images(count, model=spot):
    return np.random.default_rng(0).normal(model(GRID, 5, 0.7, 0.3), 0.1, (count, 15, 20))


def parts(z):
    return np.hstack([z.real, z.imag])


def stacked_fit(w, z, sigma):
    model = lambda w, *p: parts(circuit(w, *p))  # noqa: E731
    return scipy.optimize.curve_fit(model, w, parts(z), P0, parts(sigma), ftol=1e-13)


def assert_fit(found, expected):
    assert_allclose(found[0], expected[0], rtol=1e-5)
    assert_allclose(found[1].diagonal(), expected[1].diagonal(), rtol=1e-3)


@pytest.mark.parametrize("sigma", [None, 2.0, 1 + 3j, 1 + W, W + 1j])
def test_complex_data_are_their_two_parts(sigma):
    z, both = spectra(), np.ones(15) * (1 if sigma is None else sigma)
    expected = stacked_fit(W, z[1], both if np.iscomplexobj(both) else both * (1 + 1j))
    assert_fit(curve_fit(circuit, list(W), list(z[1]), P0, sigma), expected)
    for x in W, np.tile(W, (5, 1)):
        result = curve_fit_many(circuit, x, z, P0, sigma, covariance=True)
        assert_fit((result.x[1], result.cov[1]), expected)
        assert result.reason is None or x.ndim == 2


@pytest.mark.parametrize("gap", ["nan", "mask", "x"])
def test_a_complex_point_is_left_out_whole(gap):
    z, w, is_gap = spectra(), W.copy(), np.arange(15) == 7
    expected = stacked_fit(W[~is_gap], z[1, ~is_gap], np.full(14, 1 + 1j))
    (w if gap == "x" else z)[..., 7] = 1e3 if gap == "mask" else np.nan
    z = np.ma.array(z, mask=np.tile(is_gap, (5, 1))) if gap == "mask" else z
    assert_fit(curve_fit(circuit, w, z[1], P0, nan_policy="omit"), expected)
    result = curve_fit_many(circuit, w, z, P0, nan_policy="omit", covariance=True)
    assert_fit((result.x[1], result.cov[1]), expected)


def test_complex_chunks_and_labels_with_named_parameters():
    da, xr = pytest.importorskip("dask.array"), pytest.importorskip("xarray")
    z, options = spectra(8), {"p0": [2, 5, 1], "fixed": "r0", "shared": "tau"}
    expected = curve_fit_many(
        lambda w, r0, r1, tau: parts(circuit(w, r0, r1, tau)), W, parts(z), **options
    )
    labelled = xr.DataArray(da.from_array(z, (4, -1)), {"w": W}, ("cell", "w"))
    assert_allclose(curve_fit_many(circuit, "w", labelled, **options).x, expected.x, rtol=1e-6)
    assert_fit(curve_fit(circuit, W, labelled.data[0], P0), curve_fit(circuit, W, z[0], P0))


@pytest.mark.parametrize("model", [spot, blurred_spot, lambda xy, *p: spot(xy, *p).ravel()])
@pytest.mark.parametrize("grid", [tuple(GRID), np.array(GRID), (GRID[0][:1], GRID[1][:, :1])])
def test_images_are_fitted_on_their_grid(model, grid):
    y, sigma, start = images(2), np.linspace(1, 2, 15)[:, None], [4, 0.5, 0.5]  # As many as x has.
    ravelled = lambda _, *p: model(GRID, *p).ravel()  # noqa: E731
    expected = scipy.optimize.curve_fit(ravelled, None, y[1].ravel(), start, sigma.repeat(20))
    assert_fit(curve_fit(model, grid, y[1], start, sigma), expected)
    result = curve_fit_many(model, grid, y, start, sigma, covariance=True)
    assert_fit((result.x[1], result.cov[1]), expected)
    assert result.reason is None or model is blurred_spot


def test_masked_and_chunked_images():
    da, y = pytest.importorskip("dask.array"), np.ma.masked_greater(images(6), 4.5)
    kept = ~y.mask[5]
    expected = curve_fit(spot, np.array(GRID)[:, kept], y.data[5][kept])[0]
    stack = y.reshape(2, 3, 15, 20)
    assert_allclose(curve_fit_many(spot, GRID, stack).x[1, 2], expected, rtol=1e-5)
    lazy = curve_fit_many(spot, GRID, da.from_array(stack, (1, 2, 15, 10)))
    assert_allclose(lazy.x[1, 2].compute(), expected, rtol=1e-5)


def test_ravelled_images_in_chunks():
    da, y = pytest.importorskip("dask.array"), images(4).reshape(4, -1)
    given = lambda xy, *p: spot(xy, *p).ravel(), tuple(GRID)
    lazy = curve_fit_many(*given, da.from_array(y, (2, -1)), [4, 0.5, 0.5])
    assert_allclose(lazy.x.compute(), curve_fit_many(*given, y, [4, 0.5, 0.5]).x, rtol=1e-5)


def test_an_x_for_each_series_is_no_grid():
    x = np.broadcast_to(W, (2, 3, 15))
    assert_allclose(curve_fit_many(lambda w, a: a * w, x, 2 * x).x, np.full((2, 3, 1), 2))


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        ((circuit, W, spectra()[0]), {"loss": "poisson"}, "ydata is complex"),
        ((circuit, W, spectra()[0]), {"sigma": np.eye(15)}, "no covariance matrix"),
        ((circuit, W, spectra()[0]), {"sigma": np.ones(30)}, "a series has 15 points"),
        ((circuit, W, spectra()[0]), {"jac": circuit}, "with jac"),
        ((spot, GRID, images(1)[0]), {"sigma": np.ones(15)}, "broadcast to the grid"),
        ((spot, (GRID[0], GRID[1] * np.nan), images(1)[0]), {}, "must be finite"),
        ((lambda xy, a: a * xy[0].T, GRID, images(1)[0]), {}, "for a grid of shape"),
    ],
)
def test_bad_arguments(given, options, cause):
    with pytest.raises(ValueError, match=cause):
        curve_fit(*given, **options)

"""Fits by sums over chunks give the answers and the errors of fits in memory."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from numpy.testing import assert_allclose

import fastada

da = pytest.importorskip("dask.array")

# Dask gives this warning when NumPy makes it gather an array.
pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

START = [1.0, 1.0, 0.1]


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def opaque(x, a, k, c):
    return decay(np.asarray(x), a, k, c)


def decay_jac(x, a, k, c):
    return np.stack([np.exp(-k * x), -a * x * np.exp(-k * x), np.ones_like(x)], axis=1)


def normal(x, mean, width):
    return -0.5 * ((x - mean) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))


def series(size=3000):
    rng, x = np.random.default_rng(0), np.linspace(0, 4, size)
    sigma = rng.uniform(0.5, 2.0, size)
    return x, rng.poisson(decay(x, 50, 1.3, 5)).astype(float), sigma


def lazy(array, chunks=700):
    return da.from_array(array, chunks, asarray=False)


def assert_same_fit(actual, expected):
    errors = np.sqrt(expected[1].diagonal())
    assert np.all(abs(actual[0] - expected[0]) <= 3e-3 * errors)
    assert_allclose(actual[1], expected[1], rtol=1e-3)


@pytest.fixture
def no_gathering(monkeypatch):
    monkeypatch.setattr("fastada.interop.dask.chunks.MAX_GATHERED_BYTES", 0)


@pytest.mark.parametrize(
    ("model", "jac", "size"),
    [(decay, None, 3000), (decay, None, 200_000), (opaque, None, 3000), (decay, decay_jac, 3000)],
)
def test_a_cluster_agrees_with_scipy(client, no_gathering, model, jac, size):
    x, y, sigma = series(size)
    chunked = lazy(x, size // 3), lazy(y, size // 4).persist()
    actual = fastada.curve_fit(model, *chunked, START, sigma, jac=jac)
    assert_same_fit(actual, scipy.optimize.curve_fit(decay, x, y, START, sigma, ftol=1e-14))


@pytest.mark.parametrize("model", [decay, opaque])
@pytest.mark.parametrize(
    "options",
    [
        {"loss": "poisson"},
        {"loss": "soft_l1", "f_scale": 3.0},
        {"sigma": 2.0, "absolute_sigma": True},
        {"bounds": (0, [45, 9, 9]), "fixed": "c"},
    ],
)
def test_options(no_gathering, model, options):
    x, y, _ = series()
    actual = fastada.curve_fit(model, x, lazy(y), START, **options)
    assert_same_fit(actual, fastada.curve_fit(model, x, y, START, **options))


FORMS = {
    "only x": lambda x, y, s: (lazy(x), y.tolist(), s),
    "only sigma": lambda x, y, s: (x, y, lazy(s)),
    "ragged": lambda x, y, s: (lazy(x, ((1, 0, 2998, 1),)), lazy(y, 1000), lazy(s, -1)),
    "integers": lambda x, y, s: (lazy(x.astype(">f8")), lazy(y.astype(np.uint8)), s),
    "unknown": lambda x, y, s: (lazy(x)[lazy(s) > 0], lazy(y, 999)[lazy(s, 999) > 0], s),
    "xarray": lambda *arrays: [pytest.importorskip("xarray").DataArray(lazy(a)) for a in arrays],
    "pandas": lambda x, y, s: (pytest.importorskip("pandas").Series(x), lazy(y), s),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_data(no_gathering, form):
    x, y, sigma = FORMS[form](*series())
    actual = fastada.curve_fit(decay, x, y, START, sigma)
    assert_same_fit(actual, fastada.curve_fit(decay, *series()[:2], START, series()[2]))
    assert form != "unknown" or np.isnan(y.size)


@pytest.mark.parametrize("model", [decay, opaque])
@pytest.mark.parametrize("masked", [False, True])
def test_points_left_out_even_a_whole_chunk(no_gathering, model, masked):
    x, y, sigma = series()
    y[650:1450] = y[::7] = np.nan
    kept = ~np.isnan(y)
    given, policy = (np.ma.masked_invalid(y), None) if masked else (y, "omit")
    actual = fastada.curve_fit(
        model, x, lazy(given), START, sigma, nan_policy=policy, full_output=True
    )
    assert_same_fit(actual, scipy.optimize.curve_fit(decay, x[kept], y[kept], START, sigma[kept]))
    assert isinstance(actual[2]["fvec"], da.Array)
    assert_allclose(actual[2]["fvec"], ((decay(x, *actual[0]) - y) / sigma)[kept], atol=1e-12)


def test_several_predictors(no_gathering):
    x, y, z = series()

    def plane(xz, a, b):
        return a * xz[0] + b * xz[1]

    expected = scipy.optimize.curve_fit(plane, (x, z), y)
    assert_same_fit(fastada.curve_fit(plane, (lazy(x), z), y), expected)
    assert_same_fit(fastada.curve_fit(plane, lazy(np.stack([x, z]), (1, 800)), y), expected)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, k, c: decay(x - x.mean(), a, k, c),
        lambda x, a, k, c: np.convolve(decay(x, a, k, c), [0.25, 0.5, 0.25], "same"),
        lambda x, a, k, c: decay(x, a, k, c * np.linspace(1, 2, 3000)),
        lambda x, a, k, c: decay(x - (x[0] if a > 10 else 0), a, k, c),
    ],
)
def test_a_model_that_needs_all_its_points_is_not_split(model, monkeypatch):
    x, y, _ = series()
    actual = fastada.curve_fit(model, lazy(x), lazy(y), START, full_output=True)
    assert_same_fit(actual, fastada.curve_fit(model, x, y, START))
    assert_allclose(actual[2]["fvec"], model(x, *actual[0]) - y, atol=1e-12)
    monkeypatch.setattr("fastada.interop.dask.chunks.MAX_GATHERED_BYTES", 1000)
    with pytest.raises(ValueError, match="depends on more than that point"):
        fastada.curve_fit(model, lazy(x), lazy(y), START)


def test_a_covariance_matrix():
    x, y, _ = series(40)
    matrix = 0.5 ** abs(np.subtract.outer(np.arange(40), np.arange(40)))
    actual = fastada.curve_fit(decay, x, lazy(y, 9), START, matrix)
    assert_same_fit(actual, scipy.optimize.curve_fit(decay, x, y, START, matrix))


def spoilt(array, value):
    array = array.copy()
    array[[1500, 2900]] = value
    return array


FAULTS = {
    "nan": lambda x, y: {"ydata": spoilt(y, np.nan)},
    "infinite x": lambda x, y: {"xdata": spoilt(x, np.inf)},
    "sigma": lambda x, y: {"sigma": spoilt(y + 1, 0)},
    "sigma's length": lambda x, y: {"sigma": y[1:]},
    "counts": lambda x, y: {"ydata": spoilt(y, -1), "loss": "poisson"},
    "negative mean": lambda x, y: {"p0": [1, 1, -0.5], "loss": "poisson"},
    "model": lambda x, y: {"f": lambda x, a, k, c: a * np.sqrt(3 * k - x) + c},
    "lengths": lambda x, y: {"xdata": x[1:]},
    "no points": lambda x, y: {"ydata": y * np.nan, "nan_policy": "omit"},
    "policy": lambda x, y: {"nan_policy": "propagate"},
    "complex": lambda x, y: {"ydata": y + 0j},
    "matrix": lambda x, y: {"ydata": y.reshape(2, -1)},
    "too few": lambda x, y: {"xdata": x[:2], "ydata": y[:2]},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_errors_are_those_in_memory(fault):
    x, y, _ = series()
    given = {"f": decay, "xdata": x, "ydata": y, "p0": START} | FAULTS[fault](x, y)
    with pytest.raises((ValueError, TypeError)) as expected:
        fastada.curve_fit(**given)
    with pytest.raises(expected.type) as actual:
        fastada.curve_fit(**given | {"ydata": lazy(given["ydata"])})
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("logpdf", [normal, lambda x, *p: scipy.stats.norm.logpdf(x.T, *p)])
def test_likelihood_on_a_cluster(client, no_gathering, logpdf):
    events = np.sort(np.random.default_rng(1).normal(3, 0.1, 3000))
    data = lazy(np.r_[events, np.nan], 1000)
    result = fastada.fit_likelihood(logpdf, data, [2.9, 0.2], nan_policy="omit")
    errors = events.std() / np.sqrt([3000, 6000])
    assert result.success
    assert np.all(abs(result.x - [events.mean(), events.std()]) < 1e-3 * errors)
    assert_allclose(result.stderr, errors, rtol=1e-4)
    with pytest.raises(ValueError, match=r"data must not contain .* point 3000"):
        fastada.fit_likelihood(logpdf, data, [2.9, 0.2])


def test_a_likelihood_that_needs_all_its_events():
    events = np.sort(np.random.default_rng(1).exponential(2.0, 3000)) + 5

    def shifted(x, scale):
        return -(x - x.min()) / scale - np.log(scale)

    result = fastada.fit_likelihood(shifted, lazy(events), [1.0])
    assert_allclose(result.x, events.mean() - events.min(), rtol=1e-5)

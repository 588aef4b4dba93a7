"""No model is fitted chunk by chunk unless that gives the values of the whole data."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import fastada

da = pytest.importorskip("dask.array")

DAY = np.repeat(np.arange(8.0), 500)
RARE = np.where(np.arange(4000) == 1234, -1.0, np.tile(np.arange(8.0), 500))
NOISE = np.random.default_rng(0).normal(0, 0.05, 4000)
ORIGINS = {
    "min": (DAY, np.min),
    "max": (DAY, lambda t: t.max() - 7),
    "median": (DAY, np.median),
    "first": (DAY, lambda t: t[0]),
    "length": (DAY, lambda t: len(t) / 4000),
    "one low point": (RARE, np.min),
    "on one point": (RARE, lambda t: np.where(t < 0, np.mean(np.asarray(t) > 3), 0)),
    "hidden from the trace": (RARE, lambda t: t.min() if isinstance(t, np.ndarray) else 0),
}


def decay(t, a, k):
    return a * np.exp(-k * t)


def refuse_to_gather(monkeypatch):
    monkeypatch.setattr("fastada.interop.dask.chunks.MAX_GATHERED_BYTES", 0)
    return pytest.raises(ValueError, match="depends on more than that point")


@pytest.mark.parametrize(("t", "origin"), ORIGINS.values(), ids=ORIGINS)
def test_a_statistic_is_that_of_all_the_points(monkeypatch, t, origin):
    def model(t, a, k):
        return decay(t - origin(t), a, k)

    y = model(t, 3, 0.3) + NOISE
    chunks = da.from_array(t, 1000), da.from_array(y, 1000)
    expected = scipy.optimize.curve_fit(model, t, y, ftol=1e-13)[0]
    assert_allclose(fastada.curve_fit(model, *chunks)[0], expected, rtol=1e-6)
    with refuse_to_gather(monkeypatch):
        fastada.curve_fit(model, *chunks)


def test_points_that_are_left_out_count_in_a_statistic(monkeypatch):
    y = np.ma.array(decay(DAY, 3, 0.3) + NOISE, mask=DAY < 7)
    given = lambda t, a: decay(t - t.min(), a, 0.3), DAY, da.from_array(y, 500, asarray=False)
    assert fastada.curve_fit(*given)[0] == pytest.approx(3, abs=0.1)
    with refuse_to_gather(monkeypatch):
        fastada.curve_fit(*given)


def test_each_column_of_jac_is_checked(monkeypatch):
    def jac(t, a, b):
        return np.c_[t + t.min(), 1 - t.min() + 0 * t]  # Their sum is pointwise.

    with refuse_to_gather(monkeypatch):
        fastada.curve_fit(lambda t, a, b: a * t + b, DAY, da.from_array(DAY + NOISE, 1000), jac=jac)


def test_a_likelihood(monkeypatch):
    def geometric(n, p):
        return (n - n.min()) * np.log1p(-p) + np.log(p)

    n = np.sort(np.random.default_rng(0).geometric(0.3, 2000))
    result = fastada.fit_likelihood(geometric, da.from_array(n, 500), [0.5])
    assert result.x == pytest.approx(1 / n.mean(), rel=1e-5)
    with refuse_to_gather(monkeypatch):
        fastada.fit_likelihood(geometric, da.from_array(n, 500), [0.5])


def test_a_pointwise_model_is_never_gathered(monkeypatch):
    refuse_to_gather(monkeypatch)
    x, y = np.array([DAY, RARE]), 2 * DAY - RARE + NOISE
    actual = fastada.curve_fit(lambda x, *p: np.dot(p, x), da.from_array(x, 999), y, [0, 0])[0]
    assert_allclose(actual, np.linalg.lstsq(x.T, y)[0], rtol=1e-5)

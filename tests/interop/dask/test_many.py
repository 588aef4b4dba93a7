"""Lazy fits equal those in memory, bit for bit, whatever the chunks."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastada

da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.filterwarnings("error::FutureWarning")  # Dask's, on gathering an array.

T, START = np.linspace(0, 4, 12), [90.0, 1.0]


def decay(t, a, k):
    return a * np.exp(-k * t)


def drift(tz, a, k):
    return decay(tz[0], a, k) + tz[1]


def stack(*shape):
    rng = np.random.default_rng(0)
    return rng.poisson(decay(T, 100, rng.uniform(0.3, 1, (*shape, 1)))).astype(np.uint16)


def assert_same(lazy, expected):
    assert isinstance(lazy.x, da.Array)
    actual = lazy.compute()
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert_array_equal(actual[name], value, strict=True)
        if isinstance(value, np.ndarray):
            assert (lazy[name].shape, lazy[name].dtype) == (value.shape, value.dtype)


def test_on_a_cluster(client):
    y = stack(30, 20).astype(float)
    y[0, 0, 3], y[1, 1] = np.nan, 7
    lazy = fastada.curve_fit_many(decay, T, da.from_array(y, (8, 9, -1)), START, covariance=True)
    assert lazy.cov.chunks == ((8, 8, 8, 6), (9, 9, 2), (2,), (2,))
    assert_same(lazy.persist(), fastada.curve_fit_many(decay, T, y, START, covariance=True))


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((), 5), ((0,), -1), ((7,), (1, -1)), ((7,), ((3, 0, 4), -1)), ((4, 1, 5), (-1, -1, -1, 1))],
)
def test_shapes_and_chunks(shape, chunks):
    y = stack(*shape)
    lazy = fastada.curve_fit_many(decay, T, da.from_array(y, chunks), loss="poisson")
    assert_same(lazy, fastada.curve_fit_many(decay, T, y, loss="poisson"))


def spread(*shape):
    return np.random.default_rng(1).uniform(0.9, 1.1, shape)


ARGUMENTS = {
    "shared": {"xdata": T, "sigma": spread(12), "p0": np.array(START)},
    "own": {"xdata": T * spread(6, 5, 1), "sigma": spread(6, 5, 12), "p0": spread(6, 5, 2)},
    "broadcast": {"xdata": T * spread(5, 1), "sigma": spread(6, 1, 1), "p0": spread(5, 2)},
    "mask": {"mask": spread(6, 5) > 1, "fixed": "a", "dtype": np.float32},
    "masked sigma": {"sigma": np.ma.masked_greater(spread(6, 5, 12), 1.05)},
    "bounds": {"bounds": (0, 110 * spread(6, 5, 2))},
    "maps": {"p0": (90, spread(6, 5)), "bounds": (0, (110 * spread(6, 5), 9))},
    "variables": {"f": drift, "xdata": np.stack([T, spread(12)])},
    "own variables": {"f": drift, "xdata": (T * spread(6, 5, 1), spread(6, 5, 12))},
    "an object": {"f": lambda x, a, k: decay(x["t"], a, k), "xdata": {"t": T}},
    "untraced": {"f": lambda t, a, k: decay(t - t.mean(), a, k)},
}


def chunked(value):
    if isinstance(value, tuple):
        return tuple(map(chunked, value))
    return da.from_array(value, 4, asarray=False) if isinstance(value, np.ndarray) else value


@pytest.mark.parametrize("wrap", [lambda value: value, chunked])
@pytest.mark.parametrize("case", ARGUMENTS)
def test_arguments_follow_their_series(case, wrap):
    y, given = stack(6, 5), {"f": decay, "xdata": T, "p0": START} | ARGUMENTS[case]
    wrapped = {name: wrap(value) for name, value in given.items()}
    lazy = fastada.curve_fit_many(**wrapped, ydata=da.from_array(y, (2, 3, -1)))
    assert_same(lazy, fastada.curve_fit_many(**given, ydata=y))


def test_as_many_variables_as_series_in_a_chunk():
    y, x = stack(4), np.stack([T, spread(12)])
    lazy = fastada.curve_fit_many(drift, x, da.from_array(y, (2, -1)), START)
    assert_same(lazy, fastada.curve_fit_many(drift, x, y, START))


def test_unknown_chunks():
    y = stack(20)
    chosen = da.from_array(y, (6, -1))[da.from_array(y[:, 0] > 100, 6)]
    lazy = fastada.curve_fit_many(decay, T, chosen, START)
    assert_same(lazy, fastada.curve_fit_many(decay, T, y[y[:, 0] > 100], START))


@pytest.mark.parametrize("labelled", [False, True])
def test_each_chunk_is_fitted_once_when_asked_and_on_one_thread(monkeypatch, labelled):
    from fastada.fitting.many import stack as module

    chunk, reads = module.Stack.host_chunk, []

    def watched(self, first, stop):
        reads.append((stop - first, threading.current_thread().name))
        return chunk(self, first, stop)

    monkeypatch.setattr(module.Stack, "host_chunk", watched)
    y = da.from_array(stack(6000), (2000, -1))
    y = pytest.importorskip("xarray").DataArray(y) if labelled else y
    lazy = fastada.curve_fit_many(decay, T, y, START)
    assert not reads
    lazy.compute()
    assert sum(count for count, _ in reads if count > 1) == 6000
    assert "fastada" not in {thread for _, thread in reads}


@pytest.mark.parametrize(
    "fault",
    [
        {"loss": "cubic"},
        {"loss": "poisson", "sigma": 1.0},
        {"p0": np.ones((4, 2))},
        {"sigma": np.ones(5)},
        {"mask": np.ones((6, 12), bool)},
        {"bounds": (0, 1)},
        {"fixed": "b"},
        {"device": "abacus"},
        {"dim": "time"},
    ],
)
def test_bad_arguments_are_refused_at_once(fault):
    y, given = stack(6), {"p0": START} | fault
    with pytest.raises(ValueError) as expected:
        fastada.curve_fit_many(decay, T, y, **given)
    with pytest.raises(ValueError) as actual:
        fastada.curve_fit_many(decay, T, da.from_array(y, (2, -1)), **given)
    assert str(actual.value) == str(expected.value)


def picky(t, a, k):
    if a < 0:
        raise ArithmeticError("negative height")
    return decay(t, a, k)


@pytest.mark.parametrize("length", [1, 3, 6])
def test_a_chunk_whose_fits_all_raise_stops_no_other(length):
    y, p0 = stack(6), np.array([[-1, 1]] * 3 + [START] * 3)
    expected = fastada.curve_fit_many(picky, T, y, p0)
    assert expected.status.tolist() == [9, 9, 9, 0, 0, 0]
    assert_same(fastada.curve_fit_many(picky, T, da.from_array(y, (length, -1)), p0), expected)


def test_a_model_that_raises_in_every_fit_raises(client):
    y = da.from_array(stack(6), (2, -1))
    with pytest.raises(ArithmeticError, match="negative height"):
        fastada.curve_fit_many(picky, T, y, [-1, 1])
    with pytest.raises(ArithmeticError, match="negative height"):
        fastada.curve_fit_many(picky, T, y, [[-1, 1]] * 6).persist().compute()


def test_a_result_is_a_dask_collection():
    import dask

    y = stack(4, 5)
    lazy = fastada.curve_fit_many(decay, T, da.from_array(y, (2, 3, -1)), START)
    expected = fastada.curve_fit_many(decay, T, y, START)
    actual, total = dask.compute(lazy, lazy.nfev.sum())
    assert (actual.message, total) == (expected.message, expected.nfev.sum())
    assert_array_equal(actual.x, expected.x, strict=True)
    assert_same(dask.persist(lazy)[0], expected)
    for options in ({"scheduler": "sync", "optimize_graph": False}, {"num_workers": 1}):
        assert_array_equal(lazy.compute(**options).x, expected.x, strict=True)

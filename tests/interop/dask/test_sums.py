"""`minimize_sum` over chunks, against least squares and against the run in memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastada

da = pytest.importorskip("dask.array")


def squares(x, a, y):
    residuals = a @ x - y
    return residuals @ residuals / len(y), 2 * (a.T @ residuals) / len(y)


def regression(rows, columns=4):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(rows, columns)) * np.geomspace(1, 30, columns)
    y = a.sum(axis=1) + rng.normal(size=rows)
    order = np.argsort(y)  # Sorted, so that no chunk resembles the whole.
    return a[order], y[order]


def assert_solves(result, a, y):
    offset = a @ (result.x - np.linalg.lstsq(a, y)[0])
    assert result.success
    assert np.linalg.norm(offset) < 0.1  # In standard errors, as the noise is 1.
    assert_allclose(result.fun, squares(result.x, a, y)[0], rtol=1e-12)


def test_a_cluster_takes_as_few_passes_as_memory(client):
    a, y = regression(100_000)
    data = da.from_array(a, (30_000, 3)), da.from_array(y, 45_000)
    result = fastada.minimize_sum(
        squares, np.zeros(4), tuple(client.persist(data)), jac=True, rng=0
    )
    assert_solves(result, a, y)
    in_memory = fastada.minimize_sum(squares, np.zeros(4), (a, y), jac=True, rng=0)
    assert result.passes <= in_memory.passes + 1


@pytest.mark.parametrize("columns", [4, 40])
def test_samples_too_large_to_fetch(monkeypatch, columns):
    monkeypatch.setattr("fastada.interop.dask.sums._MAX_FETCHED_BYTES", 0)
    a, y = regression(80_000, columns)
    data = da.from_array(a, ((1, 0, 29_999, 50_000), -1)), y
    assert_solves(fastada.minimize_sum(squares, np.zeros(columns), data, jac=True, rng=0), a, y)


def test_differences_and_unknown_chunks():
    a, y = regression(9000, 2)
    lazy_a, lazy_y = da.from_array(a, (4000, -1)), da.from_array(y, 4000)
    data = lazy_a[lazy_y > 0].persist(), lazy_y[lazy_y > 0].persist()
    result = fastada.minimize_sum(lambda *given: squares(*given)[0], np.zeros(2), data, rng=0)
    assert_solves(result, a[y > 0], y[y > 0])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_minibatch_steps_are_those_in_memory(form):
    a, y = regression(5000)
    settings = {"jac": True, "rng": 0, "batch_size": 64, "options": {"lr": 1.0, "maxiter": 300}}
    actual = fastada.minimize_sum(
        squares, np.zeros(4), (form(a), da.from_array(y, 1200)), **settings
    )
    expected = fastada.minimize_sum(squares, np.zeros(4), (form(a), y), **settings)
    assert_array_equal(actual.x, expected.x)
    assert_allclose(actual.fun, expected.fun, rtol=1e-12)


def test_a_checkpoint_resumes_and_knows_its_data(tmp_path):
    a, y = regression(20_000)

    def run(y, **given):
        data = da.from_array(a, (7000, -1)), y
        return fastada.minimize_sum(squares, np.zeros(4), data, jac=True, rng=0, **given)

    path = tmp_path / "run.npz"
    assert not run(y, checkpoint=path, options={"maxiter": 3}).success
    assert_array_equal(run(y, checkpoint=path).x, run(y).x)
    with pytest.raises(ValueError, match="different data"):
        run(np.r_[y[:-1], 0], checkpoint=path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y[1:], "equal, nonzero row counts"),
        (lambda y: y.sum(), "has no rows"),
        (lambda y: da.where(y == y.max(), np.nan, y), "NaN"),
        (lambda y: da.ma.masked_greater(y, 0), "masked"),
    ],
)
def test_bad_data(spoil, message):
    a, y = regression(20_000)
    with pytest.raises(ValueError, match=message):
        fastada.minimize_sum(squares, np.zeros(4), (a, spoil(da.from_array(y, 7000))), jac=True)

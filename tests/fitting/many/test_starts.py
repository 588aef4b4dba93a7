"""How the starts and bounds of many fits are laid out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastada import curve_fit_many

T = np.linspace(0, 4, 30)


def decay(t, a, k):
    return a * np.exp(-k * t)


def series(*shape):
    rng = np.random.default_rng(0)
    a, k = rng.uniform(2, 9, shape), rng.uniform(0.5, 2, shape)
    return a, k, decay(T, a[..., None], k[..., None]) + rng.normal(0, 1e-3, (*shape, 30))


@pytest.mark.parametrize("shape", [(2,), (2, 2)])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
def test_a_list_that_reads_both_ways_is_refused(shape, form):
    a, k, y = series(*shape)
    for given in {"p0": [form(a), form(k)]}, {"p0": [1, 0], "bounds": (0, (form(a), form(k)))}:
        with pytest.raises(ValueError, match=r"could list a map.*np\.stack"):
            curve_fit_many(decay, T, y, **given)
    assert curve_fit_many(decay, T, y, [form(a * 0 + 1)] * 2).success.all()


@pytest.mark.parametrize("shape", [(1,), (3,), (2, 3), (3, 2), (1, 2)])
def test_the_models_signature_settles_the_others(shape):
    a, k, y = series(*shape)
    for p0 in [a, k], list(np.stack([a, k], axis=-1)):
        result = curve_fit_many(decay, T, y, p0, fixed="a")
        assert_array_equal(result.x[..., 0], a)
        assert_allclose(result.x[..., 1], k, rtol=1e-2)
    alone = curve_fit_many(lambda t, k: decay(t, 1, k), T, y / a[..., None], [k])
    assert_allclose(alone.x[..., 0], k, rtol=1e-2)


@pytest.mark.parametrize("model", [decay, lambda t, a, k: decay(np.asarray(t), a, k)])
@pytest.mark.parametrize(("shape", "starts"), [((), (7,)), ((3,), (4, 1)), ((3, 1), (1, 4))])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_starts_and_series_broadcast(model, shape, starts, is_lazy):
    y, a = np.ma.masked_less(series(*shape)[2], 0.05), series(*starts)[0]
    fits = np.broadcast_shapes(shape, starts)
    repeated = np.ma.masked_less(np.broadcast_to(y.data, (*fits, 30)), 0.05)
    expected = curve_fit_many(model, T, repeated, [np.broadcast_to(a, fits), 1], fixed="a")
    given = pytest.importorskip("dask.array").from_array(y, 2, asarray=False) if is_lazy else y
    for p0 in [a, 1], np.stack([a, a * 0 + 1], axis=-1):
        result = curve_fit_many(model, T, given, p0, fixed="a")
        assert result.x.shape == (*fits, 2)
        assert_array_equal(result.x, expected.x)


def test_parameters_along_the_first_axis_or_by_name():
    a, k, y = series(3)
    with pytest.raises(ValueError, match="along its first axis"):
        curve_fit_many(decay, T, y, np.array([a, k]))
    p0 = pytest.importorskip("pandas").DataFrame({"k": k, "a": a})
    assert_array_equal(curve_fit_many(decay, T, y, p0, fixed="a").x[:, 0], a)


@pytest.mark.slow_to_compile
def test_on_a_gpu_one_series_takes_many_starts(gpu):
    y, p0 = series()[2], np.linspace([3, 1], [6, 2], 5)
    actual = gpu.host(curve_fit_many(decay, T, gpu.array(y), p0, fixed="a").x)
    assert_allclose(actual, curve_fit_many(decay, T, y, p0, fixed="a").x, rtol=1e-4)

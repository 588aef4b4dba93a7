"""`curve_fit_many` on a GPU, against `curve_fit` and the CPU."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from asv_bench.problems.curves import gaussian
from fastada import curve_fit_many
from tests.emulation import PACKAGE
from tests.fitting.many.cases import (
    CASES,
    FAINT,
    P0,
    PEAK,
    X,
    Y,
    arguments,
    assert_agrees_with_curve_fit,
    faint_spots,
    spot,
    troubled,
)

QUICK = "plain", "own bounds, some equal", "not traceable"
SLOW = pytest.mark.slow_to_compile


def assert_near(x, expected, tolerance=1e-3):
    assert np.all(abs(x - expected.x) <= tolerance * expected.stderr)


@pytest.mark.parametrize("case", [c if c in QUICK else pytest.param(c, marks=SLOW) for c in CASES])
def test_resident_rows_agree_with_curve_fit(gpu, case):
    given = arguments(case)
    plain = {k: v for k, v in given.items() if type(v) is np.ndarray}
    given |= {name: gpu.array(value) for name, value in plain.items()}
    result = curve_fit_many(**given, covariance=True)
    fetch = gpu.host if "ydata" in plain else np.asarray
    assert fetch(result.success).all()
    assert_agrees_with_curve_fit(case, *map(fetch, (result.x, result.stderr, result.cov)))
    on_cpu = curve_fit_many(**arguments(case))
    for name in "reduced_chi2", "r_squared":
        assert_allclose(fetch(result[name]), on_cpu[name], rtol=1e-6)


def test_host_data_stream_through_in_chunks(gpu, monkeypatch):
    from fastada.fitting.many import cuda

    x, y = PEAK.stack(21, 16)
    y = np.asfortranarray(y.reshape(3, 7, 16), ">f8")
    whole = curve_fit_many(gaussian, x, y, P0, device="cuda")
    assert_near(whole.x, curve_fit_many(gaussian, x, y, P0))
    monkeypatch.setattr(cuda, "STREAMED_POINTS", 2 * 16)
    assert_array_equal(curve_fit_many(gaussian, x, y, P0, device="cuda").x, whole.x)


def test_a_stack_of_frames_on_another_stream(gpu, monkeypatch):
    from fastada.fitting.many import cuda

    monkeypatch.setattr(cuda, "RESIDENT_POINTS", 2 * 40)
    y, mask = Y.reshape(2, 3, 40), np.ones((2, 3), bool)
    source, frames = gpu.array(np.asfortranarray(y)), gpu.array(np.zeros(y.shape, order="F"))
    with gpu.stream():
        gpu.assign(frames, source)
        x = gpu.host(curve_fit_many(gaussian, X, frames, P0, mask=mask).x)
    assert_near(x, curve_fit_many(gaussian, X, y, P0))


@SLOW
def test_a_bad_series_has_its_own_status(gpu):
    y, p0, mask, statuses = troubled()
    how = {"mask": gpu.array(mask), "nan_policy": "omit"}
    result = curve_fit_many(gaussian, X, y, p0, **how)
    assert result.status[1::2].tolist() == statuses and np.isnan(result.x[1::2]).all()
    assert_near(result.x[::2], curve_fit_many(gaussian, X, Y, P0))


@pytest.mark.parametrize("is_resident", [True, False])
def test_second_attempts_are_made_on_the_cpu(gpu, monkeypatch, is_resident):
    from fastada.fitting.many import cuda

    expected = curve_fit_many(gaussian, X, Y, P0, covariance=True)
    monkeypatch.setattr(cuda, "PATIENCE", expected.nfev.max() - 1)
    y, fetch = (gpu.array(Y), gpu.host) if is_resident else (Y, np.asarray)
    result = curve_fit_many(gaussian, X, y, P0, covariance=True, device="cuda")
    assert result.message == expected.message and fetch(result.success).all()
    assert_near(fetch(result.x), expected)
    assert_allclose(fetch(result.cov), expected.cov, 1e-4)


def test_float32_is_accurate(gpu):
    result = curve_fit_many(gaussian, X, Y.astype("f4"), P0, dtype="f4", device="cuda")
    expected = curve_fit_many(gaussian, X, Y, P0)
    assert result.x.dtype == np.float32
    assert_near(result.x, expected, 0.01)
    assert_allclose(result.stderr, expected.stderr, 0.01)


@SLOW
@pytest.mark.parametrize("loss", ["linear", "poisson", "cauchy"])
def test_float32_kernels_hold_no_float64_arithmetic(ptx, loss):
    before, y = len(ptx), abs(10 * Y[:2]).astype("u2")
    how = {"loss": loss, "f_scale": 3, "dtype": "f4", "device": "cuda"}
    model = lambda x, a, b: a * np.exp(-((x - 1.2) ** 2)) + b  # noqa: E731
    assert curve_fit_many(model, X, y, [30, 5], **how).success.all()
    assert len(ptx) == before + 1
    for kernel in ptx[before:]:
        assert not re.findall(r"\w\.f64", kernel)


@SLOW
@pytest.mark.skipif(not PACKAGE, reason="the simulator raises on a negative mean")
def test_poisson_errors_at_the_edge(gpu):
    given = spot, *faint_spots(6), FAINT
    result = curve_fit_many(*given, loss="poisson", device="cuda")
    assert_allclose(result.stderr, curve_fit_many(*given, loss="poisson").stderr, 0.01)


def test_tensors_give_tensors(tensors):
    result = curve_fit_many(gaussian, X, tensors.new(Y), P0)
    assert_near(tensors.host(result.x), curve_fit_many(gaussian, X, Y, P0))


@pytest.mark.slow
@pytest.mark.parametrize("is_resident", [True, False])
def test_fits_too_large_for_a_thread_are_made_on_the_cpu(gpu, monkeypatch, is_resident):
    from fastada.fitting.many import cuda

    def waves(x, *p):
        return sum(a * np.cos(k * x) for k, a in enumerate(p))

    x, p0 = np.linspace(0, np.pi, 40), np.ones(12)
    monkeypatch.setattr(cuda._Lane, "_input", None)  # No data may be sent to a kernel.
    y, fetch = (gpu.array(Y), gpu.host) if is_resident else (Y, np.asarray)
    result = curve_fit_many(waves, x, y, p0, device="cuda")
    expected = np.linalg.lstsq(np.cos(np.outer(x, range(12))), Y.T)[0].T
    assert fetch(result.success).all()
    assert_allclose(fetch(result.x), expected, atol=1e-7)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_millions_of_fits_with_noise_among_them(dtype):
    cupy = pytest.importorskip("cupy")
    x, y = PEAK.stack(3_000_000, 64)
    y[::1000] = np.random.default_rng(0).normal(0.5, 0.1, y[::1000].shape)
    y, peaks = y.astype(dtype), np.arange(len(y)) % 1000 > 0
    expected = curve_fit_many(gaussian, x, y, P0)
    streamed = curve_fit_many(gaussian, x, y, P0, dtype=dtype, device="cuda")
    resident = curve_fit_many(gaussian, x, cupy.asarray(y), P0, dtype=dtype)
    assert_array_equal(resident.x.get(), streamed.x)
    assert streamed.success[peaks].all() and streamed.success[~peaks].mean() > 0.9
    assert np.all(abs(streamed.x - expected.x)[peaks] < 0.02 * expected.stderr[peaks])

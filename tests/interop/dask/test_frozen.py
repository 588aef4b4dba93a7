"""A lazy result is that of the arguments as they were at the call."""

import threading
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds

import fastada

da = pytest.importorskip("dask.array")

T = np.linspace(0, 4, 12)
Y = 3 * np.exp(-T) + np.random.default_rng(0).normal(0, 0.1, (4, 12))
GAIN, LOCK = 2.0, threading.Lock()


def decay(t, a, k):
    return a * np.exp(-k * t)


@pytest.mark.parametrize("shape", [(), (4,)])
def test_arrays_and_lists(shape):
    x, sigma, p0, upper = (np.tile(a, (*shape, 1)) for a in (T, 1 + T, [2.0, 1.1], [2.9, 9.0]))
    mask, fixed, bounds = np.ones(4, bool), ["k"], Bounds(0, upper)
    given = {"p0": p0, "sigma": sigma, "bounds": bounds, "mask": mask, "fixed": fixed}
    expected = fastada.curve_fit_many(decay, x, Y, **given)
    lazy = fastada.curve_fit_many(decay, x, da.from_array(Y, (2, -1)), **given)
    for array in x, sigma, p0, bounds.ub, mask:
        array[...] = 0
    fixed.clear()
    assert_array_equal(lazy.x, expected.x)
    assert_array_equal(lazy.stderr, expected.stderr)


def gained(t, a):
    with LOCK:
        return GAIN * decay(t, a, 1)


@dataclass(slots=True)
class Instrument:
    gain: np.ndarray

    def __call__(self, t, a):
        return self.gain[0] * decay(t, a, 1)


def test_what_a_model_reads(monkeypatch):
    gain, array = 2.0, np.array([2.0])
    models = [
        lambda t, a: gain * decay(t, a, 1),
        lambda t, a, gain=array: gain[0] * decay(np.asarray(t), a, 1),
        lambda t, a: gained(t, a),
        partial(lambda t, a, given: given["gain"][0] * decay(t, a, 1), given={"gain": array}),
        Instrument(array),
        Instrument(array).__call__,
    ]
    expected = fastada.curve_fit_many(gained, T, Y, [1]).x
    results = [fastada.curve_fit_many(f, T, da.from_array(Y, (2, -1)), [1]) for f in models]
    fvec = fastada.curve_fit(models[0], T, da.from_array(Y[0], 6), full_output=True)[2]["fvec"]
    gain = array[0] = 5.0
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    for result in results:
        assert_allclose(result.x, expected, rtol=1e-5)
    assert_allclose(fvec, decay(T, 2 * expected[0], 1) - Y[0], atol=1e-5)


def test_a_result_can_be_delayed():
    import dask

    lazy = fastada.curve_fit_many(decay, T, da.from_array(Y, (2, -1)))
    assert set(lazy.__dask_layers__()) <= set(lazy.__dask_graph__().layers)
    assert dask.delayed(lambda result: result.success.sum())(lazy).compute() == 4


def test_chunks_on_a_gpu_are_counted_on_the_host(gpu):
    from fastada.interop.dask.many import _computed

    finishers = [(lambda block: block, ())] * 2
    result = _computed(finishers, ["status"], {}, [[None], gpu.array(np.int8([0, 0, 13]))])
    assert result.message.startswith("2 of 3")

"""Gradients and states at the edges of floating point."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from fastada import AdaDelta, AdaGrad, RMSProp
from tests.optimizers.cases import BASIC, case_id, draw, run, snapshot


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, "overflows when squared"])
@pytest.mark.parametrize(("rule", "options"), BASIC, ids=case_id)
def test_bad_elements_miss_the_step_and_the_rest_take_it(rule, options, bad, dtype):
    start, grads = draw(70, dtype), draw((3, 70), dtype, seed=1)
    where = [5, 69]
    spoiled = grads[1].copy()
    spoiled[where] = 1.01 * np.sqrt(np.finfo(dtype).max) if isinstance(bad, str) else bad
    x = start.copy()
    optimizer = rule(x, **options)

    optimizer.step(grads[0])
    with pytest.raises(FloatingPointError, match=r"step 2: .* params at index \(5,\)"):
        optimizer.step(spoiled)
    optimizer.step(grads[2])

    missing = rule(start.copy(), **options)
    missing.step(grads[0])
    missing.load_state_dict(missing.state_dict() | {"step": 2})  # Adam depends on the count.
    missing.step(grads[2])
    expected = run(rule, options, start, grads)
    expected[where] = missing.params[where]
    assert_array_equal(x, expected)
    assert optimizer.t == 3


@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (30, 40, 500)])
def test_the_error_names_the_array_and_index(shape, dtype):
    x = np.zeros(shape, dtype).transpose(2, 0, 1)
    g = np.ones(x.shape, dtype)
    g[3, 2, 1] = np.nan
    optimizer = AdaDelta({"b": np.zeros(7, dtype), "w": x})
    with pytest.raises(FloatingPointError, match=r"params\['w'\] at index \(3, 2, 1\)"):
        optimizer.step({"b": np.ones(7), "w": g})


def test_a_gradient_too_large_for_the_parameters_dtype_is_reported():
    with pytest.raises(FloatingPointError, match=r"\(1,\)"):
        AdaDelta(np.zeros(2, "float32")).step([1.0, 1e300])


def test_the_same_holds_for_one_that_is_converted_as_it_is_read():
    x, g = np.zeros(5000, "float32"), np.ones(5000)
    g[[2500, 4999]] = 1e300
    with pytest.raises(FloatingPointError, match=r"\(2500,\)"):
        AdaDelta(x).step(g)
    assert_array_equal(np.flatnonzero(x == 0), [2500, 4999])


def test_a_sum_that_would_overflow_is_kept():
    optimizer = AdaGrad(np.zeros(1, "float32"))
    optimizer.step([1.5e19])
    x, state = snapshot(optimizer)
    with pytest.raises(FloatingPointError):
        optimizer.step([1.5e19])
    assert_equal(snapshot(optimizer), (x, state | {"step": 2}))


def test_a_step_that_would_overflow_is_not_taken():
    x = np.zeros(1, "float32")
    with pytest.raises(FloatingPointError):
        RMSProp(x, lr=1e38).step([1.0])
    assert x == 0


def test_infinite_parameters_stay_so():
    assert run(AdaDelta, {}, np.array([-np.inf]), [[0.0]]) == -np.inf


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_centered_rmsprop_stays_finite_on_constant_gradients(dtype):
    grads = [draw(50, dtype)] * 3000
    x = run(RMSProp, {"centered": True, "rho": 0.9}, np.zeros(50, dtype), grads)
    assert np.isfinite(x).all()


@pytest.mark.parametrize("rule", [AdaDelta, RMSProp])
def test_idle_averages_reach_zero_instead_of_staying_denormal(rule):
    optimizer = rule(np.zeros(3, "float32"), rho=0.9)
    for g in [np.ones(3, "float32")] + [np.zeros(3, "float32")] * 1000:
        optimizer.step(g)
    assert not np.any(list(optimizer.state_dict()["state"]["params"].values()))

"""The update inside a user's own compiled loop."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastada import AdaDelta, JitRule, RMSProp, schedules
from tests.optimizers.cases import draw, run


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_compiled_loop_equals_the_object(dtype):
    options = {"lr": schedules.InverseSqrt(0.1), "momentum": 0.5, "weight_decay": 0.1}
    x, grads = draw(70, dtype), draw((20, 70), dtype, seed=1)
    expected = run(RMSProp, options, x, grads, centered=True, bounds=(-0.7, 0.9))
    rule = JitRule("Centered-RMSProp", **options)
    step = rule.step

    @numba.njit
    def descend(x, state, coefficients):
        for t in range(len(coefficients)):
            step(x, grads[t], state, coefficients[t], -0.7, 0.9)

    descend(x, rule.initial_state(x), np.array([rule.coefficients(x, t) for t in range(1, 21)]))
    assert_array_equal(x, expected)


def test_bad_gradients_are_reported_from_compiled_code():
    rule, x = JitRule("adadelta"), np.zeros(2)
    state, coefficients, step = rule.initial_state(x), rule.coefficients(x), rule.step
    call = numba.njit(lambda x, g, state, c: step(x, g, state, c))
    with pytest.raises(ValueError, match="length"):
        call(x, np.ones(3), state, coefficients)
    with pytest.raises(ValueError, match="initial_state"):
        call(x, np.ones(2), state[:1], coefficients)
    with pytest.raises(ValueError, match="coefficients"):
        call(x, np.ones(2), state, coefficients[:3])
    with pytest.raises(FloatingPointError):
        call(x, np.array([np.nan, 1]), state, coefficients)
    assert_array_equal(x, run(AdaDelta, {}, np.zeros(2), [[0, 1]]))


def test_bad_set_up_is_refused():
    with pytest.raises(ValueError, match="method must be one of"):
        JitRule("sgd")
    with pytest.raises(ValueError, match="1-D"):
        JitRule("adagrad").initial_state(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="pass t"):
        JitRule("adagrad", lr_decay=0.1).coefficients(np.zeros(2))


@pytest.mark.parametrize(
    ("dtype", "gradient"), [("float32", "float64"), ("float64", "float32"), ("float64", "int64")]
)
def test_strided_arrays_and_other_gradients_step_as_contiguous_ones_do(dtype, gradient):
    rule = JitRule("adam", amsgrad=True, weight_decay=0.1)
    g = (9 * draw(37, "float64", seed=1)).astype(gradient)
    dense, strided = draw(37, dtype), draw(37, dtype).repeat(2)[::2]
    for x in dense, strided:
        rule.step(x, g, rule.initial_state(x), rule.coefficients(x, 1))
    assert_array_equal(dense, strided)
    assert_allclose(dense, draw(37, dtype) - 0.001 * np.sign(g + 0.1 * dense), atol=1e-6)

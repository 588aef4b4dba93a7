"""Adam through the solver: its coefficients change at each step; its decay may be no penalty."""

import numba
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import fastada

TARGET = np.array([3.0, -0.5])
ADAMW = {"lr": 0.05, "weight_decay": 0.5, "decoupled_weight_decay": True}


def bowl(x):
    return np.sum((x - TARGET) ** 2), 2 * (x - TARGET)


def stepped(x, steps, **options):
    x = np.array(x, float)
    optimizer = fastada.Adam(x, **options)
    for _ in range(steps):
        optimizer.step(bowl(x)[1])
    return x


def test_scipy_takes_it_as_a_method():
    result = scipy.optimize.minimize(scipy.optimize.rosen, [-1.2, 1], method=fastada.methods.adam)
    assert (result.success, result.control) == (True, "secant")
    assert_allclose(result.x, 1, atol=1e-5)


def test_noise_is_annealed():
    rng = np.random.default_rng(0)
    result = fastada.minimize(
        lambda x: (0.0, bowl(x)[1] + rng.normal(size=2)), [0, 0], method="adam", jac=True
    )
    assert (result.success, result.control) == (True, "anneal")
    assert_allclose(result.x, TARGET, atol=0.03)


def test_coupled_decay_is_part_of_the_objective():
    options = {"lr": 0.05, "weight_decay": 2.0}
    result = fastada.minimize(bowl, [0, 0], method="adam", jac=True, options=options)
    assert (result.success, result.control) == (True, "fixed")
    assert_allclose(result.x, TARGET / 2, atol=1e-4)
    assert result.fun == pytest.approx(bowl(result.x)[0] + result.x @ result.x)


def test_decoupled_decay_is_no_success_where_it_holds_x_from_the_minimum():
    options = ADAMW | {"maxiter": 3000}
    result = fastada.minimize(bowl, [0, 0], method="adam", jac=True, options=options)
    assert not result.success
    assert result.x[0] < 2.1  # A step of about 1 balances the decay at 1 / weight_decay.
    assert result.fun == bowl(result.x)[0]
    assert_array_equal(result.jac, bowl(result.x)[1])


@pytest.mark.parametrize("control", ["secant", "anneal"])
def test_only_the_published_steps_take_decoupled_decay(control):
    options = {"control": control, "weight_decay": 0.5, "decoupled_weight_decay": True}
    with pytest.raises(ValueError, match="would ignore decoupled_weight_decay"):
        fastada.minimize(bowl, [0, 0], method="adam", jac=True, options=options)


def test_a_batch_takes_the_objects_steps():
    starts, options = [[0.0, 2.0], [-1.0, -3.0]], ADAMW | {"maxiter": 20}
    result = fastada.minimize_many(
        numba.njit(bowl), starts, method="adam", jac=True, options=options
    )
    assert_array_equal(result.x, [stepped(x, 20, **ADAMW) for x in starts])


def test_a_batch_on_a_gpu_takes_the_objects_steps(gpu):
    def scalar_bowl(x):
        a, b = x[0] - 3.0, x[1] + 0.5
        return a * a + b * b, (2 * a, 2 * b)

    starts, options = [[0.0, 2.0], [-1.0, -3.0]], ADAMW | {"maxiter": 20}
    result = fastada.minimize_many(
        scalar_bowl, starts, method="adam", jac=True, options=options, device="cuda"
    )
    assert_allclose(result.x, [stepped(x, 20, **ADAMW) for x in starts], rtol=1e-12)


def test_a_compiled_loop_takes_the_objects_steps():
    rule, x = fastada.JitRule("adam", **ADAMW), np.zeros(2)
    state = rule.initial_state(x)
    for t in range(1, 21):
        rule.step(x, bowl(x)[1], state, rule.coefficients(x, t))
    assert_array_equal(x, stepped([0, 0], 20, **ADAMW))


def test_minibatch_steps_are_the_objects_and_the_value_has_no_penalty():
    def mean(x, rows):
        return bowl(x)

    options, data = ADAMW | {"maxiter": 20}, (np.zeros(64),)
    result = fastada.minimize_sum(mean, [0, 0], data, "adam", True, batch_size=8, options=options)
    assert_array_equal(result.x, stepped([0, 0], 20, **ADAMW))
    assert result.fun == pytest.approx(bowl(result.x)[0])

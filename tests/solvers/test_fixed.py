import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import fastada
from fastada.rules.schedules import InverseSqrt, OneMinusInverse

CASES = [
    ("adadelta", fastada.AdaDelta, {"lr": 1.0}),
    ("adadelta", fastada.AdaDelta, {"eps": 1e-4, "weight_decay": 0.1}),
    ("adadelta", fastada.AdaDelta, {"lr": 1e-3, "maximize": True}),
    ("rmsprop", fastada.RMSProp, {"lr": InverseSqrt(0.01), "rho": OneMinusInverse(0.5)}),
    ("rmsprop", fastada.RMSProp, {"momentum": 0.5, "centered": True}),
    ("adagrad", fastada.AdaGrad, {"lr_decay": 0.01, "initial_accumulator_value": 1.0}),
    ("adam", fastada.Adam, {"lr": 0.01, "weight_decay": 0.1}),
    ("adam", fastada.Adam, {"weight_decay": 0.1, "decoupled_weight_decay": True}),
]


@pytest.mark.parametrize(("method", "optimizer", "options"), CASES)
def test_iterates_equal_the_optimizer_objects(method, optimizer, options):
    x, expected = np.array([-1.2, 1.0, 0.3]), []
    limits = options | {"maxiter": 100, "history": True}
    result = fastada.minimize(
        rosen, x, (), method, rosen_der, bounds=[(-2, 1.02)] * 3, options=limits
    )
    stepper = optimizer(x, bounds=(-2, 1.02), **options)
    for _ in range(100):
        stepper.step(rosen_der(x))
        expected.append(x.copy())
    assert (result.control, result.nit, result.nfev, result.success) == ("fixed", 100, 101, False)
    np.testing.assert_array_equal(result.history.x, expected)


def test_the_answer_is_the_best_point_seen():
    result = fastada.minimize(
        rosen,
        [-1.2, 1],
        (),
        "rmsprop",
        rosen_der,
        options={"lr": 0.1, "history": True, "maxiter": 300},
    )
    assert result.fun == result.history.fun.min() == rosen(result.x)
    np.testing.assert_array_equal(result.jac, rosen_der(result.x))


@pytest.mark.parametrize("jac", [None, lambda x: 2 * (x - 1)])
def test_succeeds_at_a_minimum(jac):
    result = fastada.minimize(
        lambda x: np.sum((x - 1) ** 2), [3, 0], (), "adagrad", jac, options={"lr": 0.5}
    )
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-6)


def test_tiny_steps_are_no_success():
    assert not fastada.minimize(rosen, [-1.2, 1], jac=rosen_der, options={"lr": 1e-15}).success


def test_a_saddle_is_no_success():
    def fun(x):
        return x[0] ** 2 - x[1] ** 2 + x[1] ** 4, [2 * x[0], 4 * x[1] ** 3 - 2 * x[1]]

    assert not fastada.minimize(fun, [1, 0], (), "adagrad", True, options={"lr": 0.5}).success


def test_stops_at_nan():
    def fun(x):
        return (x[0] if x[0] > 0 else np.nan), [1.0]

    result = fastada.minimize(fun, [1.0], (), "rmsprop", True, options={"lr": 0.01})
    assert not result.success
    assert "NaN" in result.message
    assert result.fun == result.x[0] > 0

"""Input as users hold it, and input that cannot be used."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, rosen, rosen_der

from fastada import minimize


def read_only(values):
    array = np.array(values)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "x0",
    [
        [-1, 2],
        (-1.0, 2.0),
        np.array([-1, 2], np.int8),
        np.array([-1, 2], np.float32),
        np.array([-1, 2], ">f8"),
        np.array([2.0, 0, -1])[::-2],
        read_only([-1.0, 2.0]),
        np.ma.array([-1.0, 2.0]),
        pd.Series([-1.0, 2.0], index=["a", "b"]),
        pd.Series([-1, 2], dtype="Int64"),
    ],
)
def test_any_x0_gives_the_same_result_and_is_untouched(x0):
    np.testing.assert_array_equal(minimize(rosen, x0).x, minimize(rosen, np.array([-1.0, 2.0])).x)
    assert list(x0) == [-1, 2]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("flat", [False, True])
def test_x_keeps_its_shape(order, flat):
    target = np.arange(12.0).reshape(4, 3)

    def jac(x):
        return (2 * (x - target)).ravel() if flat else np.asarray(2 * (x - target), order=order)

    x0, bounds = np.zeros((4, 3), order=order), Bounds(0, [20, 20, 4])
    result = minimize(lambda x: np.sum((x - target) ** 2), x0, jac=jac, bounds=bounds)
    np.testing.assert_allclose(result.x, target.clip(0, [20, 20, 4]), atol=1e-8)
    assert result.jac.shape == (4, 3)


def test_a_scalar_becomes_length_one_and_the_value_may_be_an_array():
    result = minimize(lambda x: (x - 3) ** 2, 0)
    assert result.x.shape == (1,)
    assert type(result.fun) is float
    assert result.x[0] == pytest.approx(3)


@pytest.mark.parametrize("jac", [None, lambda z: 2 * (z - (1 + 2j))])
def test_complex(jac):
    result = minimize(lambda z: abs(z[0] - (1 + 2j)) ** 2, 0j, jac=jac)
    assert result.success
    assert result.x[0] == pytest.approx(1 + 2j)


def test_functions_may_change_their_argument_keep_it_and_reuse_a_buffer():
    buffer, kept = np.empty(2), []

    def fun(x):
        kept.append((x, x.copy()))
        return rosen(x)

    def jac(x):
        buffer[:], x[:] = rosen_der(x), np.nan
        return buffer

    def destructive(x):
        value, x[:] = rosen(x), np.nan
        return value

    clean = minimize(rosen, [-1.2, 1], jac=rosen_der)
    for objective in (fun, destructive):
        np.testing.assert_array_equal(minimize(objective, [-1.2, 1], jac=jac).x, clean.x)
    assert all((given == copy).all() for given, copy in kept)


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt(), StopIteration()])
def test_an_exception_propagates_unchanged(error):
    def fun(x):
        if x[0] > 0:
            raise error
        return rosen(x)

    with pytest.raises(type(error)) as raised:
        minimize(fun, [-1.2, 1], callback=lambda x: None)
    assert raised.value is error


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"fun": lambda x: np.nan}, "NaN or infinite at x0"),
        ({"fun": lambda x: np.inf}, "NaN or infinite at x0"),
        ({"jac": lambda x: x * np.nan}, "NaN or infinite at x0"),
        ({"x0": [np.nan, 1]}, "x0 must be finite"),
        ({"x0": []}, "not empty"),
        ({"x0": ["a", "b"]}, "x0 must hold numbers"),
        ({"x0": np.ma.array([1, 2], mask=[0, 1])}, "masked"),
        ({"x0": np.broadcast_to(0.0, 2**31)}, "limit"),
        ({"x0": np.zeros(10**6 + 1), "jac": "2-point"}, "pass jac"),
        ({"fun": 3}, "callable"),
        ({"fun": lambda x: x}, "one number"),
        ({"fun": lambda x: None}, "must hold numbers"),
        ({"fun": lambda x: 1 + 1j}, "real"),
        ({"fun": lambda x: (1.0, x)}, "jac=True"),
        ({"jac": True}, "value, gradient"),
        ({"jac": lambda x: 1.0}, "shape"),
        ({"jac": lambda x: np.ones(1)}, "shape"),
        ({"jac": lambda x: x * 1j}, "complex"),
        ({"x0": np.ones((2, 3)), "fun": np.sum, "jac": np.transpose}, "shape"),
        ({"jac": "4-point"}, "jac must be"),
        ({"bounds": [(1, 0), (0, 1)]}, "variable 0"),
        ({"bounds": [(0, 1), (np.nan, 1)]}, "variable 1"),
        ({"bounds": [(0, 1)] * 3}, "do not fit"),
        ({"bounds": [(0, 1, 2)] * 2}, "pair"),
        ({"x0": [1j, 0], "bounds": [(0, 1)] * 2}, "real x0"),
        ({"method": "newton"}, "method must be"),
        ({"callback": 3}, "callback"),
        ({"tol": -1}, "tol"),
        ({"options": {"maxiter": -2.5}}, "maxiter"),
        ({"options": {"maxfun": 0}}, "maxfun"),
        ({"options": {"memory": 99}}, "memory"),
        ({"options": {"rho": 2}}, "rho"),
        ({"options": {"control": "newton"}}, "control"),
        ({"options": {"control": "secant", "lr": 0.1}}, "would ignore lr"),
        ({"options": {"control": "anneal", "eps": 0.1}}, "would ignore eps"),
        ({"options": {"lr": 1, "memory": 5}}, "would ignore memory"),
        ({"options": {"resume": 3}}, "resume"),
    ],
)
def test_bad_input_names_its_cause(keywords, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        minimize(**{"fun": rosen, "x0": [-1.2, 1.0]} | keywords)

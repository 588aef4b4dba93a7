"""An exception that only shows that a trial went too far counts as NaN."""

import math

import numba
import numpy as np
import pytest

from fastada import minimize, minimize_many, minimize_sum

UNDEFINED = {
    "overflow": lambda: math.exp(1e4),
    "logarithm": lambda: math.log(-1.0),
    "root": lambda: math.sqrt(-1.0),
    "factorisation": lambda: np.linalg.cholesky(-np.eye(2)),
}


def fenced(fail, tried):
    def fun(x, *data):
        if x[0] < 0.5:
            tried.append(x[0])
            fail()
        return (x[0] - 1) ** 2 / (1 + x[0])

    return fun


@pytest.mark.parametrize("name", UNDEFINED)
def test_at_a_trial_it_shortens_the_step(name):
    tried = []
    result = minimize(fenced(UNDEFINED[name], tried), [30.0])
    assert result.success and tried
    assert result.x[0] == pytest.approx(1)


def test_in_a_sum_too():
    tried = []
    result = minimize_sum(fenced(UNDEFINED["root"], tried), [30.0], np.zeros(10))
    assert tried and result.x[0] == pytest.approx(1)


@pytest.mark.parametrize("name", UNDEFINED)
def test_at_the_start_it_propagates(name):
    with pytest.raises((OverflowError, ValueError)):
        minimize(fenced(UNDEFINED[name], []), [0.0])


@pytest.mark.parametrize("fail", [lambda: int("x"), lambda: 1 / 0, lambda: {}[0]])
def test_any_other_exception_propagates(fail):
    with pytest.raises((ValueError, ZeroDivisionError, KeyError)):
        minimize(fenced(fail, []), [30.0])


@numba.njit
def compiled(x):
    if x[0] < 0.5:
        raise np.linalg.LinAlgError("not positive definite")
    return (x[0] - 1) ** 2 / (1 + x[0])


def test_from_a_compiled_objective():
    one, many = minimize(compiled, [30.0]), minimize_many(compiled, [30.0, 0.0, 30.0])
    assert one.success and one.nfev == minimize(compiled.py_func, [30.0], jac="2-point").nfev
    assert many.status.tolist() == [0, 9, 0]
    assert many.x[0] == many.x[2] == one.x and many.nfev[2] == one.nfev

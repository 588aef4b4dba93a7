"""The plain-Python back end, against compiled code."""

import json
import math
import os
import subprocess
import sys
from math import exp, log, sqrt

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der

import fastada
from fastada.backends.cpu import compiler
from fastada.backends.python import kernels

ZERO = 0.0
X = np.linspace(0.0, 4.0, 30)
Y = 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.05, 30)


def awkward(a, n):
    zero = 0.0
    quotients = 1.0 / zero, 1 / ZERO, 1 / float(n), 1 / a, 1 / math.fabs(a), 1 / (1 / math.inf)
    return (*quotients, sqrt(a), log(a), exp(1e3 * a), a**0.5, math.atanh(a), math.erf(a))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("a", [0.0, -1.0, 2.0, math.inf, math.nan])
def test_arithmetic_gives_what_compiled_code_does(a):
    plain = kernels.kernel(awkward)(a, 0)
    assert_allclose(plain, compiler.kernel(awkward)(a, 0), rtol=1e-14)
    assert {type(value) for value in plain} == {float}


def shuffle(pair):
    runs, amount = pair
    runs[0].inner.size += amount
    runs[0].row[1] = runs[0].inner.size
    runs[1:][0] = runs[0]
    runs[2].inner = runs[0].inner
    return len(runs)


def test_records_are_written_in_place():
    runs = np.zeros(3, [("inner", [("size", float)]), ("row", float, 2)])
    assert kernels.kernel(shuffle)((runs, 2.0)) == 3
    assert_array_equal(runs["inner"]["size"], [2, 2, 2])
    assert_array_equal(runs["row"], [[0, 2], [0, 2], [0, 0]])


def decay(x, height, rate):
    return height * np.exp(-rate * x)


def steps():
    results = []
    for optimizer, dtype, bounds in [
        (fastada.AdaDelta, np.float32, None),
        (fastada.Adam, np.float64, None),
        (fastada.AdaGrad, np.float64, (0.0, 3.0)),
        (fastada.RMSProp, np.float64, (X - 0.01, X + 1)),
    ]:
        x = X.astype(dtype)
        stepper = optimizer(x, bounds=bounds)
        for gradient in Y, Y.astype(np.float32), -Y:
            stepper.step(gradient)
        results += x.tolist()
    return results


def solutions():
    untraceable = lambda x, a, k: np.array([a * exp(-k * t) for t in x])  # noqa: E731
    square = numba.njit(lambda x, target: (x[0] - target) ** 2)
    results = [
        fastada.minimize(rosen, [-1.2, 1.0]).x,
        fastada.minimize(rosen, [0.0, 0.0], jac=rosen_der, bounds=[(-1, 0.5)] * 2).x,
        fastada.minimize_many(square, np.zeros((2, 1)), batched_args=(Y[:2],)).x,
        fastada.minimize_sum(lambda x, y: np.mean((x - y) ** 2), [0.0], Y, rng=0).x,
        *fastada.curve_fit(decay, X, Y),
        *fastada.curve_fit(untraceable, X, Y),
        fastada.curve_fit_many(decay, X, [Y, 2 * Y], [1.0, 1.0]).x,
        fastada.fit_likelihood(lambda x, k: np.log(k) - k * x, X, [1.0]).x,
    ]
    return np.concatenate(results, axis=None).tolist()


SCRIPT = """
import json
from numba.core import event
from tests.backends.test_python import solutions, steps
with event.install_recorder("numba:run_pass") as compiled:
    print(json.dumps([steps(), solutions(), len(compiled.buffer)]))
"""


def test_every_entry_point_runs_with_the_compiler_disabled(pytestconfig):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", SCRIPT]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, env=environment)
    stepped, solved, compiled = json.loads(printed)
    assert compiled == 0
    assert stepped == steps()
    assert_allclose(solved, solutions(), rtol=1e-4)

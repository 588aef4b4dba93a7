"""The control as a batch uses it: whole fits in one kernel, for a set number of variables."""

import math
import re

import numpy as np
import pytest
from scipy import optimize

from fastada.backends.cpu.compiler import kernel
from fastada.fitting.errors.covariance import invert_curvature
from fastada.fitting.objectives.losses import LINEAR
from fastada.fitting.objectives.sums import add_costs, add_products, sums_size
from fastada.rules import RULES
from fastada.solvers.levenberg.control import advance_fit
from fastada.solvers.levenberg.state import (
    LOWER,
    TRIAL,
    UPPER,
    X,
    constant_variables,
    fit_record,
    work_rows,
)
from fastada.solvers.status import CONVERGED, EVALUATE

T = np.linspace(0, 4, 30)
Y = 3 * np.exp(-1.2 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.02, 30)


def fit_decay(runs, w, sums, block, weight, t, y, inverse, out):
    status = EVALUATE
    while status == EVALUATE:
        for k in range(len(sums)):
            sums[k] = 0
        for i in range(len(t)):
            decay = math.exp(-w[TRIAL, 1] * t[i])
            block[0, 0], block[1, 0] = w[TRIAL, 0] * decay + w[TRIAL, 2], decay
            block[2, 0], block[3, 0] = -w[TRIAL, 0] * t[i] * decay, 1
            add_costs(sums, w, LINEAR, weight[0], block, y[i:], weight, 1)
            add_products(sums, w, runs[0].reorthogonalised != 0, block, 1)
        status = advance_fit(runs, w, sums)
    out[0], out[1] = status, invert_curvature(runs[0], w, inverse)


fit_decay.__module__ = "fastada.tests"  # The linker follows only its own package.


def prepared(dtype, method):
    rule, runs, eps = RULES[method](), np.zeros(1, fit_record(dtype)), np.finfo(dtype).eps
    settings = {"tol": 1e-3, "freedom": 27, "max_variance": np.inf, "maxfun": 200, "held": -1}
    settings |= {"precision": eps, "resolution": 100 * eps, "may_reorthogonalise": True}
    for name, value in (settings | {"coefficients": rule.coefficients(1)}).items():
        runs[name] = value
    w = np.full((work_rows(3), 3), np.nan, dtype)
    w[TRIAL], w[LOWER], w[UPPER] = [1, 4, 0], -np.inf, np.inf
    space = np.empty(sums_size(3, 4), dtype), np.empty((4, 1), dtype), np.ones(1, dtype)
    results = np.empty((3, 3), dtype), np.empty(2, np.int64)
    bindings = rule.bindings | {"real": dtype, "variables": constant_variables(3)}
    return bindings, [runs, w, *space, T.astype(dtype), Y.astype(dtype), *results]


def check(w, inverse, out):
    model = lambda t, a, k, b: a * np.exp(-k * t) + b  # noqa: E731
    popt, pcov = optimize.curve_fit(model, T, Y, absolute_sigma=True, ftol=1e-14)
    assert out.tolist() == [CONVERGED, 3]
    np.testing.assert_allclose(w[X], popt, 1e-4)
    np.testing.assert_allclose(inverse, pcov, 1e-3)


@pytest.mark.parametrize(("dtype", "method"), [(np.float32, "adadelta"), (np.float64, "rmsprop")])
@pytest.mark.slow
def test_a_whole_fit_in_one_cpu_kernel(dtype, method):
    bindings, arguments = prepared(dtype, method)
    kernel(fit_decay, **bindings)(*arguments)
    check(arguments[1], *arguments[-2:])


def test_a_whole_float32_fit_in_one_gpu_thread(gpu):
    from fastada.backends.cuda.driver import device_named
    from fastada.backends.cuda.kernels import Kernel
    from fastada.backends.cuda.memory import to_device

    bindings, arguments = prepared(np.float32, "adadelta")
    device = device_named()
    arguments = [to_device(device, array) for array in arguments]
    Kernel(fit_decay, **bindings).bind(device, *arguments)(1, 1, arguments[0].stream)
    check(arguments[1].read(), *(array.read() for array in arguments[-2:]))
    for ptx in getattr(gpu.driver, "ptx", [])[-1:]:
        assert not re.findall(r"(?:add|sub|mul|fma|div|sqrt)[.\w]*\.f64", ptx)

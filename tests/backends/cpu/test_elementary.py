from functools import cache
from math import cos, cosh, erf, erfc, exp, expm1, log, log1p, pow, sin, tanh

import mpmath
import numpy as np
import pytest
from scipy import special

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.elementary import vectorised

NAMES = ["exp", "log", "sin", "cos", "pow"]
DTYPES = [np.float64, np.float32]


def sweep(x, y, exps, logs, sines, cosines, powers):
    for i in range(x.size):
        exps[i] = exp(x[i])
    for i in range(x.size):
        logs[i] = log(x[i])
    for i in range(x.size):
        sines[i] = sin(x[i])
    for i in range(x.size):
        cosines[i] = cos(x[i])
    for i in range(x.size):
        powers[i] = pow(x[i], y[i])


@cache
def compiled(dtype):
    return kernel(sweep, **vectorised(dtype))


def computed(name, dtype, x, y):
    out = np.empty((len(NAMES), x.size), dtype)
    compiled(dtype)(x, y, *out)
    return out[NAMES.index(name)]


def arguments(name, dtype, n=500):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = rng.uniform(np.log(info.smallest_subnormal), np.log(info.max) - 0.01, 4 * n)
    positive = np.r_[np.exp(exponents[:n]), rng.uniform(0.5, 2, 2 * n), rng.normal(1, 1e-3, n)]
    angles = np.r_[positive[:n], rng.uniform(-9, 9, n), rng.normal(0, 1e10, n)]
    angles = np.r_[angles, np.arange(n) * np.pi / 2]
    x = {"exp": exponents, "sin": angles, "cos": angles}.get(name, positive).astype(dtype)
    return x, (exponents / np.log(positive.astype(dtype), dtype=float)).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_error_is_about_one_ulp(name, dtype):
    x, y = arguments(name, dtype)
    errors = []
    with mpmath.workprec(120):
        for a, b, result in zip(x, y, computed(name, dtype, x, y), strict=True):
            a, b = mpmath.mpf(float(a)), mpmath.mpf(float(b))
            true = a**b if name == "pow" else getattr(mpmath, name)(a)
            errors.append(float(abs(float(result) - true) / float(np.spacing(abs(result)))))
    assert np.max(errors) < 1.3


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_special_values_match_the_c_library(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 0.5, 1, 2, 3, 89, 104, 710, 746, 2.0**53, info.max, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    x, y = np.repeat(values, values.size), np.tile(values, values.size)
    with np.errstate(all="ignore"):
        expected = np.pow(x, y) if name == "pow" else getattr(np, name)(x)
    result = computed(name, dtype, x, y)
    np.testing.assert_allclose(result, expected, rtol=4 * info.eps)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


def sweep_sigmoids(x, out):
    for i in range(x.size):
        out[0, i], out[1, i], out[2, i] = expm1(x[i]), log1p(x[i]), tanh(x[i])
        out[3, i], out[4, i], out[5, i] = cosh(x[i]), erf(x[i]), erfc(x[i])


def test_sigmoids_are_good_to_a_few_ulps():
    rng = np.random.default_rng(0)
    sizes = np.r_[np.exp(rng.uniform(-40, 3.2, 200)), rng.uniform(0, 3, 300), 1e-300]
    edges = np.array([0, 1, 30, 710, 711, 1e308, np.inf, np.nan])
    x = np.r_[sizes, -sizes[sizes < 1], edges, -edges]
    out = np.empty((6, x.size))
    kernel(sweep_sigmoids, **vectorised(np.float64))(x, out)
    for name, results in zip(["expm1", "log1p", "tanh", "cosh", "erf", "erfc"], out, strict=True):
        with mpmath.workprec(120), np.errstate(all="ignore"):
            expected = [float(getattr(mpmath, name)(a)) for a in x[:-16]]
            expected += list((getattr(np, name, None) or getattr(special, name))(x[-16:]))
        np.testing.assert_allclose(results, expected, 1e-15, err_msg=name)

from functools import cache
from math import cos, exp, log, pow, sin

import mpmath
import numpy as np
import pytest
from scipy import special

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.elementary import VECTORISED
from fastada.tracing.elementwise.model import record

NAMES = ["exp", "log", "sin", "cos", "pow"]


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
def compiled():
    return kernel(sweep, **VECTORISED)


def computed(name, x, y):
    out = np.empty((len(NAMES), x.size))
    compiled()(x, y, *out)
    return out[NAMES.index(name)]


def arguments(name, n=500):
    rng, info = np.random.default_rng(0), np.finfo(float)
    exponents = rng.uniform(np.log(info.smallest_subnormal), np.log(info.max) - 0.01, 4 * n)
    positive = np.r_[np.exp(exponents[:n]), rng.uniform(0.5, 2, 2 * n), rng.normal(1, 1e-3, n)]
    angles = np.r_[positive[:n], rng.uniform(-9, 9, n), rng.normal(0, 1e10, n)]
    angles = np.r_[angles, np.arange(n) * np.pi / 2]
    x = {"exp": exponents, "sin": angles, "cos": angles}.get(name, positive)
    return x, exponents / np.log(positive)


@pytest.mark.parametrize("name", NAMES)
def test_error_is_about_one_ulp(name):
    x, y = arguments(name)
    errors = []
    with mpmath.workprec(120):
        for a, b, result in zip(x, y, computed(name, x, y), strict=True):
            a, b = mpmath.mpf(float(a)), mpmath.mpf(float(b))
            true = a**b if name == "pow" else getattr(mpmath, name)(a)
            errors.append(float(abs(float(result) - true) / float(np.spacing(abs(result)))))
    assert np.max(errors) < 1.3


@pytest.mark.parametrize("name", NAMES)
def test_special_values_match_the_c_library(name):
    info = np.finfo(float)
    sizes = [0, info.smallest_subnormal, 0.5, 1, 2, 3, 89, 104, 710, 746, 2.0**53, info.max, np.inf]
    values = np.array([*sizes, *np.negative(sizes), np.nan])
    x, y = np.repeat(values, values.size), np.tile(values, values.size)
    with np.errstate(all="ignore"):
        expected = np.pow(x, y) if name == "pow" else getattr(np, name)(x)
    result = computed(name, x, y)
    np.testing.assert_allclose(result, expected, rtol=4 * info.eps)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(result[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize(
    "name",
    "expm1 log1p sinh cosh tanh asinh acosh atanh erf erfc tan asin acos atan".split(),  # noqa: SIM905
)
def test_the_rest_are_good_to_a_few_ulps(name):
    rng = np.random.default_rng(0)
    sizes = np.r_[np.exp(rng.uniform(-40, 3.2, 200)), rng.uniform(0, 3, 300), 1e-300]
    sizes = np.r_[sizes, 1 + np.geomspace(1e-15, 1, 20), 1 - np.geomspace(1e-15, 1, 20)]
    edges = np.array([0, 1, 30, 710, 711, 1e19, 1e308, np.inf, np.nan])
    x, function = (
        np.r_[sizes, -sizes, edges, -edges],
        getattr(np, name, None) or getattr(special, name),
    )
    results = record(lambda x: function(x), (), 0).evaluator(x)([])[0]
    with mpmath.workprec(120), np.errstate(all="ignore"):
        expected = function(x)
        inside = np.isfinite(expected) & (x != 0) & (abs(x) < 30)
        expected[inside] = [float(getattr(mpmath, name)(a)) for a in x[inside]]
    np.testing.assert_allclose(results, expected, 1e-15)
    np.testing.assert_array_equal(
        np.signbit(results[expected == 0]), np.signbit(expected[expected == 0])
    )

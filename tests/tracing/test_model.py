import math

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import special

from fastada import curve_fit
from fastada.tracing import Untraceable
from fastada.tracing.elementwise.proxy import Proxy
from tests.tracing.checked import trace

X, P = np.linspace(0.5, 3, 7), (1.5, 0.7)
RNG = np.random.default_rng(0)


@numba.njit
def jitted_decay(x, rate):
    return np.exp(-rate * x)


@numba.njit
def jitted_model(x, a, b):
    return a * jitted_decay(x, b) / math.sqrt(b)


@numba.vectorize
def vectorized_model(x, a, b):
    return a * math.erf(b * x)


def in_place(x, *p):
    total = np.zeros_like(x)
    for n, coefficient in enumerate(p):
        total += coefficient * x**n
    return total


def assigns(x, a, b):
    y, late = np.zeros(len(x)), x > b
    alias, before = y.ravel(), y.copy()
    y[late] = a * np.log(x[late] - b)
    y[~late] += b
    y[np.where(y > 1)] = 1
    return alias + before


def branches(x, a, b):
    if a <= 0 or not 0 < b < 9:
        return np.full(x.shape, 1e10)
    return a * x if a > b else b * x**2


def values(model, x, parameters=P):
    return trace(model, x, parameters).evaluator(x)(parameters)[0]


@pytest.mark.parametrize(
    "model",
    [
        jitted_model,
        vectorized_model,
        in_place,
        assigns,
        branches,
        lambda x, a, b: np.piecewise(x, [x < 2, x < b], [lambda t: a * t, b, np.exp]),
        lambda x, a, b: np.poly1d([a, b, 1])(x) + np.poly1d([2.0, 1.0])(x * a),
        lambda x, a, b: np.nan_to_num(
            np.where(x < 1, np.nan, np.where(x > 2, np.inf, a)), posinf=b
        ),
        lambda x, a, b: np.divide(a, x - 3, out=np.ones(x.size), where=x != 3).reshape(-1),
        lambda x, a, b: abs(a / (1 + 1j * b * x)) + np.exp(1j * x).real + ((a + 1j) ** x).imag,
        lambda x, a, b: special.wofz(x + 1j * (b - 1)).real,
        lambda x, a, b: sum(jitted_decay(x, rate) for rate in (a, b)),
        lambda x, a, b: math.exp(a) * x + math.lgamma(b),
        lambda x, a, b: a * np.exp(-b * np.asarray(x)),
        lambda x, a, b: np.polynomial.polynomial.polyval(x, [a, b, 2]),
        lambda x, a, b: np.polyval(np.array([1.0, 2.0]), a * x),
        lambda x, a, b: np.select([x < 1, x < 2], [a, b * x], 3),
        lambda x, a, b: ((x > 1) & ~(x >= 2) | (x == 3)) * a + ((x != 3) ^ (x <= b)),
        lambda x, a, b: np.clip(x, None, a) + np.clip(x, b, None) + x.clip(b, a),
        lambda x, a, b: np.heaviside(x - 3, a) + x // b + 2**x,
        lambda x, a, b: (np.float32(2) * x.astype(float) * np.array(3)).ravel(),
        lambda x, a, b: np.where(np.array(x, dtype=float) > 1, a, np.atleast_1d(x)),
        lambda x, a, b: x / max(1e-15, a) + min(a, b, 3) * max([1, 2]),
        lambda x, a, b: np.exp(np.array([a, b])).sum() * x,
        lambda x, a, b: float(a) * x,
        lambda x, a, b: a * x if isinstance(b * x, np.ndarray) and np.isscalar(a + b) else x,
        lambda x, a, b: a,
        lambda x, a, b: 4,
    ],
)
def test_ways_of_writing_a_model(model):
    np.testing.assert_allclose(values(model, X), model(X, *P), rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.heaviside, special.xlogy],
)
def test_non_finite_operands(function):
    edges = [-np.inf, -1, 0, 2, np.nan]
    x = np.array([np.repeat(edges, 5), np.tile(edges, 5)])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(values(lambda x: function(*x), x, ()), function(*x))


def swallows_errors(x, a, b):
    try:
        return a * x / x.max()
    except Exception:
        return a * x


def endless(x, a, b):
    while True:
        x = x * a


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x, a, b: a * x.mean(), "uses .mean"),
        (lambda x, a, b: a * np.sum(x), "calls sum"),
        (lambda x, a, b: np.add.accumulate(a * x), "add.accumulate"),
        (lambda x, a, b: np.convolve(x, [a, b], "same"), "calls convolve"),
        (lambda x, a, b: special.ellipk(a / x), "calls ellipk"),
        (lambda x, a, b: x if a == 0 else -x, "branches"),
        (lambda x, a, b: x if x > 0 else -x, "branches"),
        (lambda x, a, b: x + next(n for n in range(99) if a < n), "more than 12 branches"),
        (lambda x, a, b: a * x / len(x), "number of points"),
        (lambda x, a, b: a * x / np.zeros_like(x).size, "number of points"),
        (lambda x, a, b: a * x if len(x) == 7 else x, "number of points"),
        (lambda x, a, b: np.full(len(x), 0) + a, "converts values to int"),
        (lambda x, a, b: a * x[x > 1], "one real number for each point"),
        (lambda x, a, b: a * np.where(x > 0)[0], "computes with indices"),
        (lambda x, a, b: a * X, "array that is not a row"),
        (lambda x, a, b: int(a) * x, "plain number"),
        (lambda x, a, b: np.asarray(x, np.float32), "plain number"),
        (lambda x, a, b: a * max(x), "loops"),
        (lambda x, a, b: [a * t for t in x], "loops"),
        (lambda x, a, b: np.exp(1j * x), "type Complex"),
        (lambda x, a, b: x - x[0], "other than by a mask"),
        (lambda x, a, b: np.exp(x, where=x > 1), "passes where"),
        (lambda x, a, b: None, "NoneType"),
        (endless, "more than 2000 operations"),
        (swallows_errors, "the model (branches|uses|converts)"),
        (lambda x, a, b: a * x if isinstance(x, Proxy) else b * x, "other values"),
        (lambda x, a, b: a * x if type(x) is np.ndarray else b * x, "tell a stand-in"),
        (lambda x, a, b: x + RNG.normal(), "random numbers"),
        (lambda x, a, b: x + (a - 1.5) * isinstance(x, Proxy), "other values"),
        (numba.njit(lambda x, a, b: a * x / np.max(x)), "calls max"),
    ],
)
def test_refusals_give_the_reason(model, reason):
    with pytest.raises(Untraceable, match=reason):
        trace(model, X, P)


def test_every_branch_is_in_the_graph():
    outputs = trace(branches, X, P).evaluator(X)
    for point in (-1, 1), (1, -1), (1, 10), (2, 1), (1, 2):
        np.testing.assert_array_equal(outputs(point)[0], branches(X, *point))


def test_points_that_move_between_masks_are_refused():
    def mirrored(x, a):
        y = a * x
        y[x < 1.7] = y[x > 1.8]
        return y

    with pytest.raises(Untraceable, match="from one mask to another"):
        trace(mirrored, X, [1])


def test_one_huge_value_does_not_hide_a_difference():
    def model(x, a):
        return np.exp(a * x) + isinstance(x, Proxy)

    with pytest.raises(Untraceable, match="other values"):
        trace(model, [0, 1, 2, 3, 100], [1])


@pytest.mark.parametrize("x", [{"t": X}, np.ones((2, 2, 2)), []])
def test_other_xdata_reaches_the_model_as_it_is(x):
    def model(given, a):
        return a * X * (len(given) == len(x))

    assert curve_fit(model, x, 2 * X)[0] == pytest.approx(2)


@pytest.mark.parametrize(
    "x", [np.arange(9), X.astype(">f4"), X[::-2], pd.Series(X), np.broadcast_to(X, X.shape)]
)
def test_kinds_of_xdata(x):
    popt, _, info, *_ = curve_fit(
        lambda x, a: a * x, x, 1.5 * np.asarray(x, float), full_output=True
    )
    assert info["derivatives"] == "traced"
    assert popt == pytest.approx(1.5, rel=1e-14)


def test_rows_of_xdata():
    def model(xyz, a, b):
        x, y = xyz[:2]
        return a * x + b * y * xyz[-1] + xyz[1, :]

    x = np.random.default_rng(0).normal(size=(3, 300))
    np.testing.assert_array_equal(values(model, x), model(x, *P))
    with pytest.raises(Untraceable, match="other than by row"):
        trace(lambda x, a: x[:, 0], x, [1])


@pytest.mark.parametrize("size", [1, 127, 2048, 2049, 5000])
def test_arithmetic_keeps_its_order(size):
    def model(x, a, b):
        return (x - 1.7e9) * a / b + (x + 1e20 - 1e20)

    x = 1.7e9 + np.arange(size)
    np.testing.assert_array_equal(values(model, x), model(x, *P))


def test_repeated_expressions_are_shared():
    traced = trace(lambda x, a, b: np.exp(2.5 * x) * a + np.exp(2.5 * x), X, P)
    assert [node[0] for node in traced.expression.nodes].count("exp") == 1


def test_captured_numbers_are_not_part_of_the_graph():
    scales = [np.float64(2.5), np.float64(4)]
    first, second = (trace(lambda x, a, b, s=s: s * x + 2.5, X, P) for s in scales)
    assert first.expression == second.expression
    assert second.constants.tolist() == [4, 2.5]


def test_the_check_reads_a_bounded_sample():
    sizes = []

    def model(x, a, b):
        sizes.append(0 if isinstance(x, Proxy) else len(x))
        return a * x + b

    curve_fit(model, np.arange(10**5), np.arange(10**5) % 7)
    assert 0 < max(sizes) <= 256


def test_wrong_shapes_never_reach_the_kernel():
    traced = trace(lambda x, a, b: a * x[1] + b, [X, X], P)
    with pytest.raises(ValueError, match="2 rows"):
        traced.evaluator(X)
    with pytest.raises(ValueError, match="2 parameters"):
        traced.evaluator([X, X])([1.0])
    with pytest.raises(ValueError, match="free"):
        traced.differentiated([2])


def test_a_saturating_model_is_not_traced_as_its_scalar_form():
    def clipped(x, a):
        y = a * np.exp(-(((x - 5.02) / 0.008) ** 2))
        if isinstance(y, np.ndarray):
            y[y > 100] = 100
        return y

    x = np.linspace(0, 10, 5000)
    np.testing.assert_allclose(curve_fit(clipped, x, clipped(x, 200.0), [120])[0], [200], 1e-6)


def test_a_handler_for_a_domain_error_is_followed():
    def model(x, a):
        try:
            return x * math.sqrt(a)
        except ValueError:
            return -x * math.sqrt(-a)

    np.testing.assert_allclose(curve_fit(model, X, -2 * X, [-1])[0], [-4], 1e-6)
    np.testing.assert_allclose(curve_fit(model, X, -2 * X, [1])[0], [-4], 1e-6)
    with pytest.raises(Untraceable, match=r"math\.sqrt"):
        trace(model, X, [1])


def test_a_model_that_caches_keeps_only_real_values_of_all_the_points():
    class Basis:
        shape = None

        def __call__(self, x, a):
            if self.shape is None:
                self.shape = np.exp(-x)
            return a * self.shape

    x, model = np.linspace(0, 4, 1000), Basis()
    np.testing.assert_allclose(curve_fit(model, x, 3 * np.exp(-x), [1])[0], [3], 1e-6)
    np.testing.assert_array_equal(model.shape, np.exp(-x))

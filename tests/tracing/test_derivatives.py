"""Values and derivatives against mpmath, which differentiates numerically at high precision."""

import operator
import random

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from fastada.tracing.elementwise.operations import OPERATIONS
from tests.tracing.checked import trace


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def voigt(x, sigma, gamma):
    return faddeeva((x + 1j * gamma) / sigma / mp.sqrt(2)).real / sigma / mp.sqrt(2 * mp.pi)


ANY, POSITIVE, UNIT = [-2.3, -0.4, 0.1, 1.7], [0.03, 0.8, 2.6, 19.0], [0.02, 0.4, 0.9]
TAILS = [-30.0, -1.0, 0.0, 2.0, 30.0]


def namesakes(library, names, points):
    return [(getattr(library, name), getattr(mp, name), points) for name in names.split()]


UNARY = [
    *namesakes(np, "exp expm1 sin cos tan sinh cosh asinh atan", ANY),
    *namesakes(np, "fabs floor ceil sign radians degrees", ANY),
    *namesakes(np, "log log1p log10 sqrt", POSITIVE),
    *namesakes(np, "asin acos atanh", UNIT),
    *namesakes(special, "erf erfc gamma", ANY),
    (np.acosh, mp.acosh, [1.01, 3.0, 1e9]),
    (np.tanh, mp.tanh, [-30.0, 0.0, 0.3, 30.0]),
    (np.square, lambda a: a * a, ANY),
    (np.reciprocal, lambda a: 1 / a, ANY),
    (np.negative, operator.neg, ANY),
    (np.cbrt, lambda a: mp.sign(a) * mp.cbrt(abs(a)), ANY),
    (np.exp2, lambda a: 2**a, ANY),
    (np.log2, lambda a: mp.log(a, 2), POSITIVE),
    (np.sinc, mp.sincpi, [0.0, 1e-9, 0.15, 0.17, -3.3]),
    (special.exp10, lambda a: 10**a, ANY),
    (special.expit, mp.sigmoid, TAILS),
    (special.log_expit, lambda a: -mp.log1p(mp.exp(-a)), TAILS),
    (special.logit, lambda a: mp.log(a / (1 - a)), UNIT),
    (special.ndtr, mp.ncdf, [-30.0, *ANY]),
    (special.log_ndtr, lambda a: mp.log(mp.ncdf(a)), [-300.0, -8.0, 0.0, *ANY, 6.0]),
    (special.erfcx, lambda a: faddeeva(1j * a).real, [*ANY, 0.0, 7.9, 8.1, 1e5]),
    (special.dawsn, lambda a: faddeeva(a).imag * mp.sqrt(mp.pi) / 2, [*ANY, 0.0, 9.0, 40.0]),
    (special.gammaln, lambda a: mp.log(abs(mp.gamma(a))), [*ANY, 1e4]),
    (special.digamma, mp.digamma, [*ANY, 40.0]),
    (special.j0, mp.j0, [*ANY, 0.0, 1e-9, 0.009, 0.011, 7.9, -8.1, 24.9, -25.1, 300.0]),
    (special.j1, mp.j1, [*ANY, 0.0, 1e-7, 0.009, 0.011, 7.9, -8.1, 24.9, -25.1, 300.0]),
    (special.i0, lambda a: mp.besseli(0, a), [*ANY, 0.0, 30.0]),
    (special.i1, lambda a: mp.besseli(1, a), [*ANY, 0.0, 0.009, 0.011, 30.0]),
    (special.i0e, lambda a: mp.besseli(0, a) / mp.exp(abs(a)), ANY),
    (special.i1e, lambda a: mp.besseli(1, a) / mp.exp(abs(a)), [*ANY, -0.009]),
    (special.k0, lambda a: mp.besselk(0, a), [0.8]),
    (special.k1, lambda a: mp.besselk(1, a), [0.8]),
    (special.exp1, mp.e1, POSITIVE),
    (special.erfinv, mp.erfinv, UNIT),
    (special.ndtri, lambda a: mp.sqrt(2) * mp.erfinv(2 * a - 1), UNIT),
    (lambda a: special.jv(2, a), lambda a: mp.besselj(2, a), [*ANY, 0.0]),
    (lambda a: special.iv(1.5, a), lambda a: mp.besseli(1.5, a), POSITIVE),
    (lambda a: special.kv(-1.5, a), lambda a: mp.besselk(1.5, a), POSITIVE),
    (lambda a: special.gammainc(2.5, a), lambda a: mp.gammainc(2.5, 0, a, True), POSITIVE),
    (lambda a: special.gammaincc(0.5, a), lambda a: mp.erfc(mp.sqrt(a)), POSITIVE),
    (lambda a: special.gammaincinv(0.5, a), lambda a: mp.erfinv(a) ** 2, UNIT),
    (lambda a: special.lambertw(a).real, mp.lambertw, [-0.36, -0.24, 0.0, *POSITIVE, 1e15]),
    (lambda a: special.lambertw(a, -1).real, lambda a: mp.lambertw(a, -1), [-0.36, -0.24, -1e-9]),
    *[(lambda a, n=n: a**n, lambda a, n=n: a**n, ANY) for n in (-5, -4, -1, 0, 1, 3, 7, 9)],
    *[(lambda a, n=n: a**n, lambda a, n=n: a**n, POSITIVE) for n in (-0.5, 0.5, 1.3)],
]
PAIRS = [(0.7, 1.9), (2.5, 0.3)]
SIGNED = [*PAIRS, (-1.2, 0.5), (0.4, -3.0)]
SEVERAL = [
    (np.power, operator.pow, PAIRS),
    (np.hypot, mp.hypot, SIGNED),
    (np.arctan2, mp.atan2, SIGNED),
    (np.maximum, max, SIGNED),
    (np.minimum, min, SIGNED),
    (np.fmax, max, SIGNED),
    (np.fmin, min, SIGNED),
    (np.remainder, operator.mod, SIGNED),
    (np.logaddexp, lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), [*SIGNED, (1, 1), (900, 899)]),
    (special.xlogy, lambda a, b: a * mp.log(b), [*PAIRS, (0, 2)]),
    (special.xlog1py, lambda a, b: a * mp.log1p(b), PAIRS),
    (special.beta, mp.beta, PAIRS),
    (special.betaln, lambda a, b: mp.log(mp.beta(a, b)), PAIRS),
    (np.clip, lambda a, b, c: min(max(a, b), c), [(0, 1, 3), (2, 1, 3), (4, 1, 3)]),
    (lambda *p: np.polyval(p[1:], p[0]), lambda *p: mp.polyval(p[1:], p[0]), [(2, 3, -1, 5)]),
    (lambda x, y: special.wofz(x + 1j * y).real, lambda x, y: faddeeva(x + 1j * y).real, SIGNED),
    (lambda x, y: special.wofz(x + 1j * y).imag, lambda x, y: faddeeva(x + 1j * y).imag, SIGNED),
    (special.voigt_profile, voigt, [(0, 1, 1), (-2, 1.5, 0.01), (9, 1, 0.5), (60, 2, 1.2)]),
    (special.voigt_profile, voigt, [(8.4, 1, 1e-6), (1, 1, 8.8), (1, 1, 9), (3, 0.1, 1)]),
]
CASES = [(f, reference, [(a,) for a in points]) for f, reference, points in UNARY] + SEVERAL


def exact_outputs(function, point, order):
    identity = np.eye(len(point), dtype=int)
    second = [identity[i] + identity[j] for i, j in np.transpose(np.tril_indices(len(point)))]
    orders = [0 * identity[0], *identity, *(second if order == 2 else [])]
    with mp.workdps(60):
        return [float(mp.diff(function, list(map(mp.mpf, point)), n.tolist())) for n in orders]


def outputs(model, x, parameters, order=1):
    return trace(model, x, parameters).differentiated(order=order).evaluator(x)(parameters)


@pytest.mark.parametrize(("function", "reference", "points"), CASES)
def test_every_function_to_second_order(function, reference, points):
    for point in points:
        result = outputs(lambda x, *p: function(*p), [0.0], point, order=2)[:, 0]
        expected = exact_outputs(reference, point, order=2)
        first = 1 + len(point)
        np.testing.assert_allclose(result[:first], expected[:first], rtol=1e-11, atol=1e-40)
        np.testing.assert_allclose(result[first:], expected[first:], rtol=1e-8, atol=1e-15)


WIDE = np.r_[np.linspace(0, 30, 4801), np.geomspace(1e-300, 1e300, 601), np.inf, np.nan]


@pytest.mark.parametrize(
    ("function", "slack"),
    [
        (special.erfcx, 0),
        (special.dawsn, 0),
        (lambda x: special.lambertw(np.maximum(x, -0.3678), tol=1e-14).real, 0),
        (lambda x: special.lambertw(np.clip(x / 80, -0.3678, -1e-300), -1, 1e-14).real, 0),
        (lambda x: special.j0(np.clip(x, -1e3, 1e3)), 4e-15),
        (lambda x: special.j1(np.clip(x, -1e3, 1e3)), 4e-15),
        *[(lambda x, g=g: special.voigt_profile(x, 0.5**0.5, g), 0) for g in (0, 1e-9, 1, 6, 1e99)],
    ],
)
def test_special_functions_across_their_range(function, slack):
    x = np.r_[WIDE, -WIDE]
    result = outputs(lambda x: function(x), x, [], order=0)[0]
    np.testing.assert_allclose(result, function(x), rtol=5e-13, atol=max(slack, 1e-300))


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (special.jv, mp.besselj),
        (special.iv, mp.besseli),
        (special.kv, mp.besselk),
        (special.gammainc, lambda a, x: mp.gammainc(a, 0, x, True)),
    ],
)
def test_the_slope_by_an_order(function, reference):
    for order, x in (0.05, 0.01), (0.7, 1.9), (4.5, 0.3), (40.5, 38.0):
        slope = outputs(lambda x, n: function(n, x), [x], [order])[1, 0]
        expected = exact_outputs(lambda n, x=x: reference(n, x), [order], 1)[1]
        assert slope == pytest.approx(expected, rel=1e-9)


def test_the_table_reaches_every_differentiable_operation():
    reached = set()
    for function, _, points in CASES:
        traced = trace(lambda x, *p, f=function: f(*p), [0.0], points[0]).differentiated(order=2)
        reached |= {node[0] for node in traced.expression.nodes}
    reached |= {node[0] for node in trace(lambda x, a: x <= a, [0.0], [1.0]).expression.nodes}
    assert reached >= OPERATIONS.keys()


STEPS = [
    lambda m, a, b: a + b,
    lambda m, a, b: a - b,
    lambda m, a, b: a * b,
    lambda m, a, b: a / (1.5 + b * b),
    lambda m, a, b: (0.5 + abs(a)) ** m.sin(b),
    lambda m, a, b: m.exp(-(a**2)) * b,
    lambda m, a, b: m.log(2 + m.cos(a)),
    lambda m, a, b: m.sqrt(1 + a**4),
    lambda m, a, b: m.tanh(a) - m.atan(b),
    lambda m, a, b: m.hypot(a, 0.3) * 0.7,
    lambda m, a, b: np.where(a < 0.123, b, a * b) if m is np else (b if a < 0.123 else a * b),
]


def random_model(seed, library):
    def model(*values):
        choose, values = random.Random(seed).choice, list(values)
        for _ in range(12):
            values.append(choose(STEPS)(library, choose(values[-4:]), choose(values)))
        return values[-1] + values[-2] * values[-3]

    return model


@pytest.mark.parametrize("seed", range(100))
def test_random_expressions(seed):
    x, parameters = np.random.default_rng(seed).uniform(-2, 2, (2, 3))
    result, reference = outputs(random_model(seed, np), x, parameters, 2), random_model(seed, mp)
    expected = [exact_outputs(lambda *p, t=t: reference(mp.mpf(t), *p), parameters, 2) for t in x]
    np.testing.assert_allclose(result.T, expected, rtol=1e-10, atol=1e-12)


def sigmoid(x, a, b):
    return a / (1 + np.exp(-b * x))


@pytest.mark.parametrize(
    ("model", "x", "expected"),
    [
        (sigmoid, -1600, [0, 0, 0]),
        (sigmoid, -1418, [0, 0, 0]),
        (sigmoid, 1600, [2, 1, 0]),
        (lambda x, a, b: a * x**b, 0, [0, 0, 0]),
        (lambda x, a, b: (x / a) ** b, 0, [0, 0, 0]),
        (lambda x, a, b: 1 / (1 + (a / x) ** b), 0, [0, 0, 0]),
        (lambda x, a, b: a * np.exp(-b / x), 0, [0, 0, 0]),
        (lambda x, a, b: a * np.exp(-np.exp(b * x)), 2000, [0, 0, 0]),
        (lambda x, a, b: a / np.cosh(b * x) ** 2, 2000, [0, 0, 0]),
        (lambda x, a, b: a * np.tanh(b * x), 2000, [2, 1, 0]),
        (lambda x, a, b: np.sqrt(a * x) + b, 0, [0.5, 0, 1]),
        (lambda x, a, b: np.hypot(x - a, b - 0.5), 2, [0, 0, 0]),
        (lambda x, a, b: np.where(x > a, np.sqrt(x - a) * np.log(b * x), b), -1, [0.5, 0, 1]),
        (lambda x, a, b: np.maximum(x - a, 0) ** b, 1, [0, 0, 0]),
        (lambda x, a, b: np.logaddexp(a * x, b), 900, [1800, 900, 0]),
        (lambda x, a, b: np.log(sigmoid(x, a, b)), -800, [np.log(2) - 400, 0.5, -800]),
    ],
)
def test_far_tails_and_edges(model, x, expected):
    result = outputs(model, [x], [2.0, 0.5])[:, 0]
    np.testing.assert_allclose(result, expected, rtol=1e-14, atol=1e-300)


def test_a_derivative_that_does_not_exist_is_nan():
    assert np.isnan(outputs(lambda x, b: x**b, [-2.0], [2.0])[1, 0])


def test_only_free_parameters_are_differentiated():
    traced = trace(lambda x, a, b, c: a * x + b * b, [5.0], [1, 2, 3])
    assert traced.differentiated([2, 1]).evaluator([5.0])([1, 2, 3]).tolist() == [[9], [0], [4]]

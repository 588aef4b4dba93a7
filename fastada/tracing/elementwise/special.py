"""Special functions in scalar float64, from `math` alone so that a GPU can run them.

Those marked inline only ever choose between values already computed, so their loops vectorise,
and plain Python can run them on arrays.
"""

import math
from collections.abc import Callable
from math import cos, erfc, exp, log, log1p, sin
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import cheb2poly, chebinterpolate
from scipy import special

from fastada.backends.linking import Function, marked
from fastada.tracing.elementwise.scalar import where

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
# W about its branch point, in powers of p = sqrt(2 (e x + 1)).
_LAMBERT_SERIES = (-1.0, 1.0, -1 / 3, 11 / 72, -43 / 540, 769 / 17280)
_ROOT_PI = math.sqrt(math.pi)
_ROUNDER = 1.5 * 2.0**52  # Adding this rounds a small number to an integer.
_FAR = 8.0  # Where asymptotic forms take over.
# sqrt(pi) x erfcx(x) = 1 + t (-1/2 + 3t/4 - ...), for t = 1/x^2.
_ERFCX_SERIES = tuple(math.prod(-(j + 0.5) for j in range(k)) for k in range(1, 20))


@marked(inline=True)
def horner(x: float, coefficients: tuple[float, ...]) -> float:
    """Evaluate a polynomial, from a tuple that starts at the constant term."""
    total = 0.0
    for k in range(len(coefficients)):
        total = total * x + coefficients[len(coefficients) - 1 - k]
    return total


def from_scipy(name: str, arguments: tuple[float, ...]) -> float:
    """The CPU's compiler binds a call of the same function's machine code."""
    return getattr(special, name)(*arguments)


@marked(inline=True)
def lambertw(argument: float, branch: float) -> float:
    """Return W on the branch 0 or -1 where it is real, and elsewhere NaN."""
    x = np.float64(argument)
    p = where(branch == 0, 1.0, -1.0) * math.sqrt(2.0 * (math.e * x + 1.0))
    near = horner(p, _LAMBERT_SERIES)
    rise, fall = log1p(x), log(-x)
    upper = rise * (1.0 - log1p(rise) / (2.0 + rise))  # Winitzki's approximation.
    lower = fall - log(-fall) * (1.0 - 1.0 / fall)
    w = _fritsch_step(x, _fritsch_step(x, where(x < -0.25, near, where(branch == 0, upper, lower))))
    is_limit = (branch == 0) & ((x == 0) | (x == math.inf))
    return where(is_limit, x, where(abs(p) < 0.005, near, w))


@marked(inline=True)
def _fritsch_step(x: float, w: float) -> float:
    """Each step of Fritsch, Shafer and Crowley's iteration gives four times the digits."""
    z = log(x / w) - w
    q = 2.0 * (1.0 + w) * (1.0 + w + 2.0 / 3.0 * z)
    return w + w * z * (q - z) / ((1.0 + w) * (q - 2.0 * z))


def polygamma(argument: float, order: float) -> float:
    """Return digamma (order 0) or its first or second derivative."""
    x, n = np.float64(argument), np.float64(order)
    if x > 0:
        return _polygamma_right(x, n)
    # Reflection: digamma(x) = digamma(1 - x) - pi cot(pi x).
    cot = math.pi / math.tan(math.pi * (x - math.floor(x + 0.5))) if x > -(2.0**52) else math.nan
    mirrored, slope = _polygamma_right(1 - x, n), math.pi**2 + cot * cot
    if n == 1:
        return slope - mirrored
    return mirrored - (cot if n == 0 else 2 * cot * slope)


def _polygamma_right(x: float, n: float) -> float:
    """Step up to x >= 15 by the recurrence, and there use Stirling's series."""
    total = 0.0
    while x < 15:
        total += _inverse_power(x, n)
        x += 1
    power = _inverse_power(x, n)
    total += 0.5 * power + (-math.log(x) if n == 0 else power * x / n)
    term = power * (n + 1) / (2 * x)
    for k in range(len(BERNOULLI)):
        total += BERNOULLI[k] * term
        term *= (2 * k + n + 2) * (2 * k + n + 3) / ((2 * k + 3) * (2 * k + 4) * x * x)
    return total if n == 1 else -total


def _inverse_power(x: float, n: float) -> float:
    """Return n!/x^(n + 1)."""
    result = 1 / x
    for k in range(int(n)):
        result *= (k + 1) / x
    return result


@marked(inline=True)
def erfcx(argument: float) -> float:
    x = np.float64(argument)
    near, far = exp(x * x) * erfc(x), (1.0 + _erfcx_excess(x)) / (_ROOT_PI * x)
    return where(x < _FAR, near, far)


@marked(inline=True)
def erfcx_slope(argument: float, value: float) -> float:
    x = np.float64(argument)
    near, far = 2.0 * x * np.float64(value) - 2.0 / _ROOT_PI, 2.0 / _ROOT_PI * _erfcx_excess(x)
    return where(x < _FAR, near, far)


@marked(inline=True)
def _erfcx_excess(x: float) -> float:
    t = 1.0 / (x * x)
    return t * horner(t, _ERFCX_SERIES)


def _interpolant(function: Callable[[Any], Any], degree: int) -> tuple[float, ...]:
    """Return `function(s)`, for s from 0 to 1, as a polynomial in 2s^2 - 1."""
    series = chebinterpolate(lambda t: function(np.sqrt((t + 1) / 2)), degree)
    return tuple(cheb2poly(series).tolist())


def _bessel(n: int) -> Function:
    """Return J_n, for n of 0 or 1. Far out it is the real part of (P + iQ) exp(ix)/sqrt(x)."""
    phase = np.exp(-0.5j * math.pi * (n + 0.5))

    def envelope(s: Any) -> Any:
        return special.hankel1e(n, _FAR / s) * np.sqrt(_FAR / s) / phase

    near_series = _interpolant(lambda s: special.jv(n, _FAR * s) / (_FAR * s) ** n, 16)
    p_series = _interpolant(lambda s: envelope(s).real, 11)
    q_series = _interpolant(lambda s: envelope(s).imag / s, 11)
    along, across = float(phase.real), float(phase.imag)

    @marked(inline=True)
    def bessel(argument: float) -> float:
        x = np.float64(argument)
        size, s = abs(x), _FAR / abs(x)
        near = horner(x * x * (2 / _FAR**2) - 1.0, near_series) * (x if n else 1.0)
        p, q = horner(2.0 * s * s - 1.0, p_series), s * horner(2.0 * s * s - 1.0, q_series)
        wave = (p * along - q * across) * cos(size) - (p * across + q * along) * sin(size)
        far = wave / math.copysign(math.sqrt(size), x if n else 1.0)
        return where(size < _FAR, near, far)

    return bessel


j0, j1 = _bessel(0), _bessel(1)


@marked(inline=True)
def faddeeva(real_part: float, imaginary_part: float, order: int, quarter_turns: float) -> float:
    """Return the real part of the derivative of w of this order, times i for each quarter turn.

    w(z) = exp(-z^2) erfc(-iz), in the upper half plane, is i/pi times the integral of
    exp(-t^2)/(z - t). This differentiates the trapezoidal rule for that, with a term for the
    pole. The nodes are 1/2 apart, from 0 or from 1/4, whichever keeps them further from z.
    The rule keeps the symmetry w(-z) = 2 exp(-z^2) - w(z), so it holds below the axis too.
    """
    x, y = np.float64(real_part), np.float64(imaginary_part)
    # Far out w is i/(sqrt(pi) z), so z can be drawn in before its powers overflow.
    size = abs(x) + abs(y)
    shrink = where(size > 1e9, 1e9 / size, 1.0)
    z = complex(x * shrink, y * shrink)
    quarters = (4.0 * z.real + _ROUNDER) - _ROUNDER
    from_zero = (0.5 * quarters + _ROUNDER) - _ROUNDER != 0.5 * quarters
    nodes, pole = _node_terms(z, from_zero), _pole_terms(z, math.pi * (4.0 * z.real - quarters))
    value, slope, bend = nodes[0] + pole[0], nodes[1] + pole[1], nodes[2] + pole[2]
    slope, bend = _times(shrink, slope), _times(shrink * shrink, bend)
    turns = np.float64(quarter_turns) - where(quarter_turns < 4, 0.0, 4.0)
    result = _times(shrink, where(order == 0, value, where(order == 1, slope, bend)))
    part = where((turns == 0) | (turns == 2), result.real, -result.imag)
    return where(size == math.inf, 0.0, where(turns < 2, part, -part))


@marked(inline=True)
def _node_terms(z: complex, from_zero: bool) -> tuple[complex, complex, complex]:
    """Sum over the pairs of nodes at t and -t, each of which gives 2z/(z^2 - t^2)."""
    square, zero = z * z, 0j
    weight = where(from_zero, 1.0, math.exp(-1 / 16))
    ratio = where(from_zero, math.exp(-1 / 4), math.exp(-1 / 2))
    state = square, where(from_zero, 0.0, 0.25), weight, ratio, zero, zero, zero
    first, second, third = _add_four_nodes(_add_four_nodes(_add_four_nodes(state)))[4:]
    slope = first - _times(2.0, square * second)
    bend = z * (_times(8.0, square * third) - _times(6.0, second))
    factor = complex(0.0, 1 / math.pi)
    return factor * z * first, factor * slope, factor * bend


@marked(inline=True)
def _add_four_nodes(state: Any) -> Any:
    """A loop here would not be unrolled, and the one around it would stay scalar."""
    return _add_node(_add_node(_add_node(_add_node(state))))


@marked(inline=True)
def _add_node(state: Any) -> Any:
    """Add exp(-t^2) times three powers of 1/(z^2 - t^2), and move to the next t."""
    square, t, weight, ratio, first, second, third = state
    q = _inverse(complex(square.real - t * t, square.imag))
    term = _times(where(t != 0.0, weight, 0.5), q)
    sums = first + term, second + term * q, third + term * q * q
    return square, t + 0.5, weight * ratio, ratio * math.exp(-0.5), sums[0], sums[1], sums[2]


@marked(inline=True)
def _pole_terms(z: complex, angle: float) -> tuple[complex, complex, complex]:
    """Return 2 exp(-z^2)/(1 + exp(4 pi y - i angle)), and two derivatives."""
    # Beyond 2 pi, the pole does not count.
    x, y = z.real, where(z.imag > 2 * math.pi, 2 * math.pi, z.imag)
    size, rise = 2.0 * exp(y * y - x * x), exp(4 * math.pi * y)
    share = _inverse(complex(1.0 + rise * cos(angle), -rise * sin(angle)))
    value = _times(where(y == z.imag, size, 0.0), complex(cos(2 * x * y), -sin(2 * x * y)))
    value, rest = value * share, complex(1.0 - share.real, -share.imag)
    rate = complex(0.0, 4 * math.pi) * rest - _times(2.0, z)
    bend = rate * rate + _times(16 * math.pi**2, share * rest) - complex(2.0, 0.0)
    return value, value * rate, value * bend


@marked(inline=True)
def _inverse(z: complex) -> complex:
    scale = 1.0 / (z.real * z.real + z.imag * z.imag)
    return complex(z.real * scale, -z.imag * scale)


@marked(inline=True)
def _times(factor: float, z: complex) -> complex:
    return complex(factor * z.real, factor * z.imag)

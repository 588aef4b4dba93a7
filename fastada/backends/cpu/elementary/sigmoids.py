"""Functions built on exp and log, good to a few units in the last place."""

import math

from fastada.backends.cpu.elementary.exact import LN2, exact_product
from fastada.backends.cpu.elementary.exponential import exp64, exp_of_sum64, expm1_64
from fastada.backends.cpu.elementary.instructions import horner, muladd
from fastada.backends.cpu.elementary.logarithm import log64
from fastada.backends.linking import marked

_ERF = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)
)
# (1 + 2x) exp(x^2) erfc(x) in powers of (x - 4)/(x + 4): mpmath.chebyfit over x from 0 to 28.
# fmt: off
_ERFC = (
    1.2329951186255526, -0.1396211168405629, 0.01537965210262074,
    0.06809705425473732, -0.10103906603635213, 0.09373283499679412,
    -0.06633036581152939, 0.03716751556249286, -0.016197734059115006,
    0.005031969755895426, -0.00075777334141333, -0.00019925550755614952,
    0.000150622243948303, -2.4403169244974074e-05, -1.1224789135154701e-05,
    5.7178872846321855e-06, 3.0135049944875397e-07, -8.351619688696847e-07,
    6.270727157198311e-08, 1.1534943745754157e-07, -7.71541861441783e-09,
    -1.3670989863347383e-08, -1.8206098680308682e-09,
)
# fmt: on


@marked(inline=True)
def log1p64(x: float) -> float:
    rounded = 1.0 + x
    result, correction = log64(rounded), (x - (rounded - 1.0)) / rounded
    return math.copysign(result + correction, x) if abs(result) < math.inf else result


@marked(inline=True)
def tanh64(x: float) -> float:
    fall = expm1_64(-2.0 * abs(x))
    return math.copysign(fall / (fall + 2.0), x)


@marked(inline=True)
def cosh64(x: float) -> float:
    root = exp64(0.5 * abs(x))  # exp(x) itself overflows before cosh does.
    half = 0.5 * root * root
    return half + 0.25 / half


@marked(inline=True)
def sinh64(x: float) -> float:
    rise = expm1_64(0.5 * abs(x))
    root = rise + 1.0
    inverse = 1.0 / root
    return math.copysign(0.5 * (root + inverse) * (1.0 + inverse) * rise, x)


@marked(inline=True)
def asinh64(x: float) -> float:
    size = abs(x)
    rise = size + size * size / (1.0 + math.sqrt(muladd(size, size, 1.0)))
    return math.copysign(_log1p_or_doubled(rise, size), x)


@marked(inline=True)
def acosh64(x: float) -> float:
    excess = x - 1.0
    rise = excess + math.sqrt(excess * (x + 1.0))
    return math.nan if x < 1.0 else _log1p_or_doubled(rise, x)


@marked(inline=True)
def _log1p_or_doubled(rise: float, x: float) -> float:
    """Return log(1 + rise), where for a huge x that is log(2x), and `rise` may have overflowed."""
    is_huge = x > 2.0**60
    return log1p64(x if is_huge else rise) + (LN2 if is_huge else 0.0)


@marked(inline=True)
def atanh64(x: float) -> float:
    return math.copysign(0.5 * log1p64(2.0 * abs(x) / (1.0 - abs(x))), x)


@marked(inline=True)
def erfc64(x: float) -> float:
    size = 28.0 if abs(x) > 28.0 else abs(x)
    square, tail = exact_product(size, size)
    scaled = horner((size - 4.0) / (size + 4.0), _ERFC) / (1.0 + 2.0 * size)
    right = scaled * exp_of_sum64(-square, -tail)
    return 2.0 - right if x < 0 else right


@marked(inline=True)
def erf64(x: float) -> float:
    near, far = x * horner(x * x, _ERF), math.copysign(1.0 - erfc64(abs(x)), x)
    return near if abs(x) < 0.5 else far

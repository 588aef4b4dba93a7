"""The logarithm, and the power that is built on it."""

import math

from fastada.backends.cpu.elementary.exact import (
    LN2_HEAD,
    LN2_TAIL,
    ROUNDER,
    exact_product,
    exact_sum,
    nearest_integer,
    residual,
)
from fastada.backends.cpu.elementary.exponential import exp_of_sum64
from fastada.backends.cpu.elementary.instructions import from_bits, horner, muladd, to_bits
from fastada.backends.linking import marked

_SMALLEST_NORMAL = 2.0**-1022
_TWO_THIRDS, _TWO_THIRDS_TAIL = 2 / 3, 2.0**-53 / 3
_SERIES = tuple(2 / n for n in range(5, 27, 2))
_FROM_CUBE = (_TWO_THIRDS, *_SERIES[:9])


@marked(inline=True)
def log64(x: float) -> float:
    """With f = m - 1 and s = f/(m + 1), log(m) = 2s + 2s^3/3 + ..., and 2s = f - f s."""
    mantissa, exponent = _split_near_one(x)
    f = mantissa - 1.0
    s = f / (mantissa + 1.0)
    square, half = s * s, 0.5 * f * f
    small = muladd(s, muladd(square, horner(square, _FROM_CUBE), half), exponent * LN2_TAIL)
    result = muladd(exponent, LN2_HEAD, f + (small - half))
    edge = -math.inf if x == 0 else math.nan if x < 0 else x
    return result if (x > 0) & (x < math.inf) else edge


@marked(inline=True)
def pow64(x: float, y: float) -> float:
    """Return exp(y log|x|), with the signs and special cases of C's pow."""
    logarithm, logarithm_tail = _log_with_tail(abs(x))
    product, error = exact_product(y, logarithm)
    tail = muladd(y, logarithm_tail, error)
    result = exp_of_sum64(product, tail if abs(product) < 1e3 else 0.0)
    whole = nearest_integer(y) == y
    odd = whole & (nearest_integer(0.5 * y) != 0.5 * y)
    result = 1.0 if (y == 0) | (x == 1) | ((x == -1) & whole) else result
    result = -result if odd & (to_bits(x) < 0) else result
    return math.nan if (x < 0) & (x > -math.inf) & (not whole) else result


@marked(inline=True)
def _log_with_tail(x: float) -> tuple[float, float]:
    """Return log(x) for x >= 0, to the 64 bits that a power near overflow needs."""
    mantissa, exponent = _split_near_one(x)
    fraction, fraction_tail = _log_near_one(mantissa)
    total, error = exact_sum(exponent * LN2_HEAD, fraction)
    tail = muladd(exponent, LN2_TAIL, error + fraction_tail)
    result = total + tail
    tail -= result - total
    result = result if x < math.inf else x
    return -math.inf if x == 0 else result, tail


@marked(inline=True)
def _split_near_one(x: float) -> tuple[float, float]:
    """Return m and k with x = m 2^k and m between sqrt(1/2) and sqrt(2)."""
    subnormal = x < _SMALLEST_NORMAL
    bits = to_bits(x * (2.0**54 if subnormal else 1.0))
    exponent = (bits - to_bits(math.sqrt(0.5))) >> 52
    # AVX2 cannot convert 64-bit integers to floats.
    as_float = from_bits(to_bits(ROUNDER) + exponent) - ROUNDER
    return from_bits(bits - (exponent << 52)), as_float - (54.0 if subnormal else 0.0)


@marked(inline=True)
def _log_near_one(m: float) -> tuple[float, float]:
    """Sum log(m) = 2s + 2s^3/3 + 2s^5/5 + ..., where s = (m - 1)/(m + 1)."""
    offset, inverse = m - 1.0, 1.0 / (m + 1.0)
    s = offset * inverse
    s_tail = residual(offset - 2.0 * s, s, offset) * inverse
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    cubic, cubic_tail = exact_product(cube, _TWO_THIRDS)
    total, error = exact_sum(2.0 * s, cubic)
    tail = muladd(square_tail, s, cube_tail) * _TWO_THIRDS
    tail += muladd(cube, _TWO_THIRDS_TAIL, cubic_tail)
    tail += 2.0 * s_tail * horner(square, (1.0, 1.0, 1.0))
    return total, muladd(cube * square, horner(square, _SERIES), tail + error)

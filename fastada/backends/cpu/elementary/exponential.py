"""exp(x) = 2^k exp(r), with |r| <= ln(2)/2 and a Taylor series for exp(r)."""

import math

from fastada.backends.cpu.elementary.exact import LN2, LN2_HEAD, LN2_TAIL, ROUNDER
from fastada.backends.cpu.elementary.instructions import from_bits, horner, muladd, to_bits
from fastada.backends.linking import marked

_SERIES = tuple(1 / math.factorial(n) for n in range(14))
_FROM_SQUARE = _SERIES[2:]
# Beyond these, exp is zero, expm1 is -1, and both are infinite.
_VANISHED, _SATURATED, _OVERFLOWED = -1075 * LN2, -104 * LN2, 1025 * LN2


@marked(inline=True)
def exp64(x: float) -> float:
    return exp_of_sum64(x, -0.0)


@marked(inline=True)
def exp_of_sum64(x: float, tail: float) -> float:
    """Return exp(x + tail), for a tail below the rounding of x."""
    # Computing a result that underflows is slow on some processors, and tails are common.
    vanishes = x < _VANISHED
    r, half, rest = _reduced(0.0 if vanishes else x, tail)
    result = horner(r, _SERIES) * _two_to(half) * _two_to(rest)
    return 0.0 if vanishes else result


@marked(inline=True)
def expm1_64(x: float) -> float:
    r, half, rest = _reduced(_SATURATED if x < _SATURATED else x, -0.0)
    rise, scale = muladd(r * r, horner(r, _FROM_SQUARE), r), _two_to(half)
    return math.copysign(muladd(rise, scale, scale - _two_to(-rest)) * _two_to(rest), x)


@marked(inline=True)
def _reduced(x: float, tail: float) -> tuple[float, int, int]:
    """Return r, and k in two halves, since 2^k itself may be out of range."""
    x = _OVERFLOWED if x > _OVERFLOWED else x
    shifted = muladd(x, 1 / LN2, ROUNDER)
    k, exponent = shifted - ROUNDER, to_bits(shifted) - to_bits(ROUNDER)
    half = exponent >> 1
    return muladd(-k, LN2_HEAD, x) + muladd(-k, LN2_TAIL, tail), half, exponent - half


@marked(inline=True)
def _two_to(exponent: int) -> float:
    return from_bits((exponent + 1023) << 52)

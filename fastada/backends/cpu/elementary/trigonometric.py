"""The circular functions of any float64, and their inverses.

A loop cannot vectorise around a separate path for large angles, so every angle is reduced
by Payne and Hanek's method: a table holds the bits of 2/pi that matter at each exponent.
The reduced angle is within about 2^-106 of the truth.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.elementary.exact import (
    ROUNDER,
    exact_product,
    exact_sum,
    nearest_integer,
    residual,
)
from fastada.backends.cpu.elementary.instructions import from_bits, horner, muladd, to_bits
from fastada.backends.linking import marked

_HALF_PI, _HALF_PI_TAIL = math.pi / 2, 6.123233995736766e-17
_SINE_SERIES = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9))
_COSINE_SERIES = tuple((-1) ** n / math.factorial(2 * n) for n in range(2, 10))
_ARCTAN_SERIES = tuple((-1) ** n / (2 * n + 1) for n in range(1, 20))
_TAN_EIGHTH = math.tan(math.pi / 8)
_INTEGER_EXPONENT = 1075  # From this biased exponent on, a float's last bit is worth 1 or more.


def _scaled_pi(bits: int) -> int:
    """Return about pi 2^bits, from pi = 2 (1 + 1/3 + 1/3 2/5 + ...)."""
    total, term = 0, 2 << bits
    for n in range(1, bits):
        total += term
        term = term * n // (2 * n + 1)
    return total


def _quarter_turns_table() -> NDArray[np.float64]:
    """Tabulate 2^e 2/pi modulo 4, as a sum of three floats, for each exponent e."""
    bits, kept = 1280, 200
    two_over_pi = (2 << 2 * bits) // _scaled_pi(bits)
    pieces = []
    for exponent in range(2048 - _INTEGER_EXPONENT):
        rest = ((two_over_pi >> bits - kept - exponent) + (2 << kept)) % (4 << kept) - (2 << kept)
        for _ in range(3):
            pieces.append(float(rest))
            rest -= int(pieces[-1])
    return np.ldexp(pieces, -kept)


_QUARTER_TURNS = _quarter_turns_table()


@marked(inline=True)
def sin64(x: float) -> float:
    result = _shifted_sine(x, 0)
    return x if abs(x) < 2.0**-27 else result


@marked(inline=True)
def cos64(x: float) -> float:
    return _shifted_sine(x, 1)


@marked(inline=True)
def tan64(x: float) -> float:
    return sin64(x) / cos64(x)


@marked(inline=True)
def atan64(x: float) -> float:
    return math.copysign(_angle(abs(x), 1.0), x)


@marked(inline=True)
def asin64(x: float) -> float:
    return math.copysign(_angle(abs(x), math.sqrt(residual(1.0, x, x))), x)


@marked(inline=True)
def acos64(x: float) -> float:
    return 2.0 * _angle(math.sqrt(1.0 - x), math.sqrt(1.0 + x))


@marked(inline=True)
def _angle(y: float, x: float) -> float:
    """Return the angle in the first quadrant, measured from the nearest multiple of pi/4."""
    is_flat, is_steep = y < _TAN_EIGHTH * x, x < _TAN_EIGHTH * y
    above, below = y - x, y + x
    t = (y if is_flat else -x if is_steep else above) / (x if is_flat else y if is_steep else below)
    share, square = 0.0 if is_flat else 1.0 if is_steep else 0.5, t * t
    small = muladd(t * square, horner(square, _ARCTAN_SERIES), share * _HALF_PI_TAIL)
    return muladd(share, _HALF_PI, t + small)


@marked(inline=True)
def _shifted_sine(x: float, quarter_turns: int) -> float:
    quadrant, turns, turns_tail = _in_quarter_turns(x)
    r, tail = exact_product(turns, _HALF_PI)
    tail += muladd(turns, _HALF_PI_TAIL, turns_tail * _HALF_PI)
    square = r * r
    leading = muladd(square, -0.5, 1.0)
    sine = r + muladd(r * square, horner(square, _SINE_SERIES), tail * leading)
    lost = residual(1.0 - leading, 0.5 * r, r) - r * tail
    cosine = leading + muladd(square * square, horner(square, _COSINE_SERIES), lost)
    quadrant += quarter_turns
    result = cosine if quadrant & 1 else sine
    return -result if quadrant & 2 else result


@marked(inline=True)
def _in_quarter_turns(x: float) -> tuple[int, float, float]:
    """Split x 2/pi into an integer that is right modulo 4, a remainder and its tail."""
    bits = to_bits(x)
    excess = max(((bits >> 52) & 2047) - _INTEGER_EXPONENT, 0)
    scaled = from_bits(bits - (excess << 52)) + 0.0 * x  # The sum keeps NaN, and makes inf NaN.
    first, first_tail = exact_product(scaled, _QUARTER_TURNS[3 * excess])
    second, second_tail = exact_product(scaled, _QUARTER_TURNS[3 * excess + 1])
    first -= 4.0 * nearest_integer(0.25 * first)
    middle, middle_tail = exact_sum(first_tail, second)
    shifted = (first + middle) + ROUNDER
    remainder, tail = exact_sum(first - (shifted - ROUNDER), middle)
    tail += middle_tail + muladd(scaled, _QUARTER_TURNS[3 * excess + 2], second_tail)
    return to_bits(shifted), remainder, tail

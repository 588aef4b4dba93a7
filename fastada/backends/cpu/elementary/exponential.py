"""exp(x) = 2^k exp(r), with |r| <= ln(2)/2 and a Taylor series for exp(r)."""

import math
from typing import Any

import numpy as np

from fastada.backends.cpu.elementary.exact import LN2, LN2_TAIL, ROUNDER
from fastada.backends.cpu.elementary.instructions import fma, from_bits, horner, to_bits
from fastada.backends.linking import Function, marked


def _exponentials(real: Any, terms: int) -> tuple[Function, Function]:
    """Return `exp(x + tail)`, for a tail below the rounding of x, and `expm1`, in `real`."""
    info = np.finfo(real)
    fraction_bits, bias = info.nmant, info.maxexp - 1
    lowest, highest = real((info.minexp - fraction_bits - 1) * LN2), real((bias + 2) * LN2)
    rounder = real(ROUNDER * 2.0 ** (fraction_bits - 52))
    ln2, log2e, zero = real(LN2), real(1 / LN2), real(0)
    ln2_tail = real(LN2 - float(ln2) + LN2_TAIL)
    series = tuple(1 / math.factorial(n) for n in range(terms))
    from_square, saturated = series[2:], real(-2 * fraction_bits * LN2)

    @marked(inline=True)
    def reduced(x: float, tail: float) -> tuple[float, int, int]:
        """Return r, and k in two halves, since 2^k itself may be out of range."""
        x = highest if x > highest else x
        shifted = fma(x, log2e, rounder)
        k, exponent = shifted - rounder, to_bits(shifted) - to_bits(rounder)
        half = exponent >> 1
        return fma(-k, ln2, x) + fma(-k, ln2_tail, tail), half, exponent - half

    @marked(inline=True)
    def two_to(exponent: int) -> float:
        return from_bits((exponent + bias) << fraction_bits, zero)

    @marked(inline=True)
    def exp_of_sum(x: float, tail: float) -> float:
        # Computing a result that underflows is slow on some processors, and tails are common.
        vanishes = x < lowest
        r, half, rest = reduced(zero if vanishes else x, tail)
        result = horner(r, series) * two_to(half) * two_to(rest)
        return zero if vanishes else result

    @marked(inline=True)
    def expm1(x: float) -> float:
        r, half, rest = reduced(saturated if x < saturated else x, -zero)
        rise = fma(r * r, horner(r, from_square), r)
        return math.copysign(
            fma(rise, two_to(half), two_to(half) - two_to(-rest)) * two_to(rest), x
        )

    return exp_of_sum, expm1


exp_of_sum64, expm1_64 = _exponentials(np.float64, terms=14)
_exp_of_sum32 = _exponentials(np.float32, terms=8)[0]


@marked(inline=True)
def exp64(x: float) -> float:
    return exp_of_sum64(x, -0.0)


@marked(inline=True)
def exp32(x: float) -> float:
    return _exp_of_sum32(x, np.float32(-0.0))

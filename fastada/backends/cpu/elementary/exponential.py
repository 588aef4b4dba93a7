"""exp(x) = 2^k exp(r), with |r| <= ln(2)/2 and a Taylor series for exp(r)."""

import math
from typing import Any

import numpy as np

from fastada.backends.cpu.elementary.exact import LN2, LN2_TAIL, ROUNDER
from fastada.backends.cpu.elementary.instructions import fma, from_bits, horner, to_bits
from fastada.backends.linking import Function, marked


def _exponential(real: Any, terms: int) -> Function:
    """Return `exp(x + tail)` in the precision `real`, for a tail below the rounding of x."""
    info = np.finfo(real)
    fraction_bits, bias = info.nmant, info.maxexp - 1
    lowest, highest = real((info.minexp - fraction_bits - 1) * LN2), real((bias + 2) * LN2)
    rounder = real(ROUNDER * 2.0 ** (fraction_bits - 52))
    ln2, log2e, zero = real(LN2), real(1 / LN2), real(0)
    ln2_tail = real(LN2 - float(ln2) + LN2_TAIL)
    series = tuple(1 / math.factorial(n) for n in range(terms))

    @marked(inline=True)
    def exp_of_sum(x: float, tail: float) -> float:
        # Computing a result that underflows is slow on some processors, and tails are common.
        vanishes = x < lowest
        x = zero if vanishes else x
        x = highest if x > highest else x
        shifted = fma(x, log2e, rounder)
        k = shifted - rounder
        r = fma(-k, ln2, x) + fma(-k, ln2_tail, tail)
        # 2^k itself may be out of range, so it is applied as two factors.
        exponent = to_bits(shifted) - to_bits(rounder)
        half = exponent >> 1
        result = horner(r, series) * from_bits((half + bias) << fraction_bits, x)
        result *= from_bits((exponent - half + bias) << fraction_bits, x)
        return zero if vanishes else result

    return exp_of_sum


exp_of_sum64 = _exponential(np.float64, terms=14)
_exp_of_sum32 = _exponential(np.float32, terms=8)


@marked(inline=True)
def exp64(x: float) -> float:
    return exp_of_sum64(x, -0.0)


@marked(inline=True)
def exp32(x: float) -> float:
    return _exp_of_sum32(x, np.float32(-0.0))

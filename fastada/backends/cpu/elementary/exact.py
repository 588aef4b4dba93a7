"""Sums and products that keep their rounding error, and constants that go with them."""

import math

import numpy as np

from fastada.backends.cpu.elementary.instructions import from_bits, is_native, muladd, to_bits
from fastada.backends.linking import marked

LN2 = 0.6931471805599453
# The head has 42 bits, so that its product with any exponent is exact (Cody and Waite).
LN2_HEAD = round(LN2 * 2**42) / 2**42
LN2_TAIL = (LN2 - LN2_HEAD) + 2.3190468138462996e-17
# Adding this rounds a small float64 to an integer, and leaves that integer in the low bits.
ROUNDER = 1.5 * 2.0**52


@marked(inline=True)
def exact_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    b_rounded = total - a
    return total, (a - (total - b_rounded)) + (b - b_rounded)


@marked(inline=True)
def exact_product(a: float, b: float) -> tuple[float, float]:
    product = a * b
    if is_native("fma"):
        return product, muladd(a, b, -product)
    # Dekker's product: those of the halves are exact.
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


@marked(inline=True)
def residual(c: float, a: float, b: float) -> float:
    """Return `c - a*b` to full precision, however much of it cancels."""
    if is_native("fma"):
        return muladd(-a, b, c)
    product, error = exact_product(a, b)
    return (c - product) - error


@marked(inline=True)
def nearest_integer(x: float) -> float:
    if is_native("rint"):
        return np.rint(x)
    shift = math.copysign(2.0**52, x)
    return (x + shift) - shift if abs(x) < 2.0**52 else x


@marked(inline=True)
def _halves(x: float) -> tuple[float, float]:
    """Split `x` into two numbers of 26 bits."""
    high = from_bits((to_bits(x) + 2**26) & -(2**27))
    return high, x - high

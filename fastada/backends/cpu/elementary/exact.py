"""Sums and products that keep their rounding error, and constants that go with them."""

from fastada.backends.cpu.elementary.instructions import fma
from fastada.backends.linking import marked

LN2, LN2_TAIL = 0.6931471805599453, 2.3190468138462996e-17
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
    return product, fma(a, b, -product)

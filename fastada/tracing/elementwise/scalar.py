"""Small functions that generated code calls, the same on every back end."""

import math
from math import exp
from typing import Any, TypeVar

import numpy as np

from fastada.backends.linking import marked

T = TypeVar("T")

real: Any = np.float64  # Bound to the working precision when the code is linked.


@marked(inline=True)
def where(condition: bool | np.bool_, if_true: T, if_false: T) -> T:
    """Choose between values already computed. Plain Python binds NumPy's, and passes arrays."""
    return if_true if condition else if_false


@marked(inline=True)
def chain(a: float, b: float) -> float:
    """Multiply two links of the chain rule. A zero link cuts the chain, whatever the other is."""
    product, zero = a * b, real(0)
    return where((a == zero) | (b == zero), zero, product)


@marked(inline=True)
def select(condition: float, if_true: float, if_false: float) -> float:
    return where(condition != real(0), if_true, if_false)


@marked(inline=True)
def indicator(condition: bool) -> float:
    return where(condition, real(1), real(0))


@marked(inline=True)
def round_down(a: float) -> float:
    # On the CPU, math.floor returns an integer, which cannot hold large or non-finite values.
    return real(math.floor(a)) if abs(a) < real(2.0**52) else a


@marked(inline=True)
def sech_squared(a: float) -> float:
    """Return the slope of tanh, which 1 - tanh^2 would lose in the tails."""
    fall = exp(real(-2) * abs(a))
    return real(4) * fall / ((real(1) + fall) * (real(1) + fall))

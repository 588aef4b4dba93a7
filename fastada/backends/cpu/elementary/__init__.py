"""Elementary functions that vectorise, good to a few units in the last place at worst.

A call to the C library makes its whole loop scalar. These are straight-line arithmetic,
with every branch a choice between two values that are already computed.
"""

import numpy as np
from numpy.typing import DTypeLike

from fastada.backends.cpu.elementary.exponential import exp32, exp64
from fastada.backends.cpu.elementary.logarithm import log64, pow64
from fastada.backends.cpu.elementary.sigmoids import (
    cosh64,
    erf64,
    erfc64,
    expm1_64,
    log1p64,
    tanh64,
)
from fastada.backends.cpu.elementary.trigonometric import cos64, sin64
from fastada.backends.linking import Function, marked


def vectorised(dtype: DTypeLike) -> dict[str, Function]:
    """Return `kernel` bindings for code that imports functions from `math` by name."""
    return _SINGLE if np.dtype(dtype) == np.float32 else _DOUBLE


def _in_single(double: Function) -> Function:
    @marked(inline=True)
    def single(x: float) -> np.float32:
        return np.float32(double(np.float64(x)))

    return single


@marked(inline=True)
def _pow32(x: float, y: float) -> np.float32:
    return np.float32(pow64(np.float64(x), np.float64(y)))


_UNARY: dict[str, Function] = {
    "log": log64,
    "sin": sin64,
    "cos": cos64,
    "expm1": expm1_64,
    "log1p": log1p64,
}
_UNARY |= {"tanh": tanh64, "cosh": cosh64, "erf": erf64, "erfc": erfc64}
_DOUBLE: dict[str, Function] = _UNARY | {"exp": exp64, "pow": pow64}
_SINGLE: dict[str, Function] = {name: _in_single(double) for name, double in _UNARY.items()}
_SINGLE |= {"exp": exp32, "pow": _pow32}

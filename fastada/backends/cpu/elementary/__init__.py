"""Elementary functions that vectorise, good to about one unit in the last place.

A call to the C library makes its whole loop scalar. These are straight-line arithmetic,
with every branch a choice between two values that are already computed.
"""

import numpy as np
from numpy.typing import DTypeLike

from fastada.backends.cpu.elementary.exponential import exp32, exp64
from fastada.backends.cpu.elementary.logarithm import log64, pow64
from fastada.backends.cpu.elementary.trigonometric import cos64, sin64
from fastada.backends.linking import Function, marked


def vectorised(dtype: DTypeLike) -> dict[str, Function]:
    """Return `kernel` bindings for code that has `from math import cos, exp, log, pow, sin`."""
    if np.dtype(dtype) == np.float32:
        return {"exp": exp32, "log": _log32, "pow": _pow32, "sin": _sin32, "cos": _cos32}
    return {"exp": exp64, "log": log64, "pow": pow64, "sin": sin64, "cos": cos64}


@marked(inline=True)
def _log32(x: float) -> np.float32:
    return np.float32(log64(np.float64(x)))


@marked(inline=True)
def _pow32(x: float, y: float) -> np.float32:
    return np.float32(pow64(np.float64(x), np.float64(y)))


@marked(inline=True)
def _sin32(x: float) -> np.float32:
    return np.float32(sin64(np.float64(x)))


@marked(inline=True)
def _cos32(x: float) -> np.float32:
    return np.float32(cos64(np.float64(x)))

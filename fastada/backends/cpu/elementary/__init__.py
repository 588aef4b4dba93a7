"""Elementary functions that vectorise, good to a few units in the last place at worst.

A call to the C library makes its whole loop scalar. These are straight-line arithmetic,
with every branch a choice between two values that are already computed.
"""

import numpy as np
from numpy.typing import DTypeLike

from fastada.backends.cpu.elementary import sigmoids, trigonometric
from fastada.backends.cpu.elementary.exponential import exp32, exp64, expm1_64
from fastada.backends.cpu.elementary.instructions import horner
from fastada.backends.cpu.elementary.logarithm import log64, pow64
from fastada.backends.linking import Function, marked


def vectorised(dtype: DTypeLike) -> dict[str, Function]:
    """Return `kernel` bindings for code that imports functions from `math` by name.

    Imported as `exp64` and so on, they stay in float64 whatever `dtype` is.
    """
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
    "exp": exp64,
    "log": log64,
    "expm1": expm1_64,
    "log1p": sigmoids.log1p64,
    "sinh": sigmoids.sinh64,
    "cosh": sigmoids.cosh64,
    "tanh": sigmoids.tanh64,
    "asinh": sigmoids.asinh64,
    "acosh": sigmoids.acosh64,
    "atanh": sigmoids.atanh64,
    "erf": sigmoids.erf64,
    "erfc": sigmoids.erfc64,
    "sin": trigonometric.sin64,
    "cos": trigonometric.cos64,
    "tan": trigonometric.tan64,
    "asin": trigonometric.asin64,
    "acos": trigonometric.acos64,
    "atan": trigonometric.atan64,
}
_ALWAYS = {f"{name}64": double for name, double in _UNARY.items()} | {"horner": horner}
_DOUBLE = _ALWAYS | _UNARY | {"pow": pow64}
_SINGLE = _ALWAYS | {name: _in_single(double) for name, double in _UNARY.items()}
_SINGLE |= {"exp": exp32, "pow": _pow32}

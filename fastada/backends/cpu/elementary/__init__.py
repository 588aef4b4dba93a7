"""Elementary functions that vectorise, good to a few units in the last place at worst.

A call to the C library makes its whole loop scalar. These are straight-line arithmetic,
with every branch a choice between two values that are already computed.
"""

from fastada.backends.cpu.elementary import exponential, logarithm, sigmoids, trigonometric
from fastada.backends.cpu.elementary.instructions import horner
from fastada.backends.cpu.elementary.scipys import from_scipy
from fastada.backends.linking import Function

#: Bindings for a float64 `kernel` whose code imports these from `math` by name.
VECTORISED: dict[str, Function] = {
    "exp": exponential.exp64,
    "expm1": exponential.expm1_64,
    "log": logarithm.log64,
    "pow": logarithm.pow64,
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
    "horner": horner,  # Not from `math`, but a plain loop would not be unrolled.
    "from_scipy": from_scipy,
}

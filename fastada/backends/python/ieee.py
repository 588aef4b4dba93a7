"""`math` as compiled code has it: NaN and infinity where Python would raise.

Results are NumPy's scalars, so that dividing by them does not raise either.
"""

import math
from types import ModuleType

import numpy as np
from scipy import special

_SAME_NAME = """sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh
    copysign fabs hypot nextafter"""


def _floor(x: float) -> int:
    return math.floor(x) if abs(x) < 2.0**63 else -(2**63)


def _ceil(x: float) -> int:
    return math.ceil(x) if abs(x) < 2.0**63 else -(2**63)


MATH = ModuleType("math")
vars(MATH).update(
    vars(math)
    | {name: np.float64(getattr(math, name)) for name in ("e", "inf", "nan", "pi")}
    | {name: getattr(np, name) for name in _SAME_NAME.split()}
    | {f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")}
    | {f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")}
    | {"erf": special.erf, "erfc": special.erfc, "gamma": special.gamma, "lgamma": special.gammaln}
    | {"pow": np.float_power, "floor": _floor, "ceil": _ceil}
)

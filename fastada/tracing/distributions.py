"""Formulas for the distributions of `scipy.stats`.

Their public methods sort real arrays by validity, which no stand-in survives. Beneath those lie
plain formulas for the standard form, such as ``_logpdf``, and many of them can be traced.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from fastada.backends.linking import Function

# Each method's value below the support, and above it.
_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-math.inf, -math.inf),
    "pmf": (0.0, 0.0),
    "logpmf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-math.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -math.inf),
}
_COMPILED_PDF = ("beta",)


class Distribution:
    """A distribution that `arguments` freeze. `evaluate` is `formula`, given its family."""

    def __init__(self, evaluate: Function, *arguments: Any, **named: Any) -> None:
        self._evaluate, self._arguments, self._named = evaluate, arguments, named

    def __call__(self, *arguments: Any, **named: Any) -> "Distribution":
        return Distribution(self._evaluate, *arguments, **named)

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any, **named: Any) -> Any:
        if name == "nnlf":
            return -self._evaluate("logpdf", arguments[1], *arguments[0]).sum()
        return self._evaluate(name, *arguments, *self._arguments, **named, **self._named)


def formula(family: Any, name: str, x: Any, *arguments: Any, **named: Any) -> Any:
    """Return ``family.name(x, ...)``, where the family's own methods accept stand-ins."""
    if name == "ppf":
        shapes, loc, scale = family._parse_args(*arguments, **named)
        return np.where(scale > 0, loc + scale * family._ppf(np.asarray(x), *shapes), math.nan)
    if name not in _OUTSIDE:
        raise NotImplementedError(f"scipy.stats.{family.name}.{name} has no formula here")
    below, above = _OUTSIDE[name]
    shapes, loc, scale = family._parse_args(*arguments, **named)
    is_standard = type(loc) is int and type(scale) is int and (loc, scale) == (0, 1)
    z = np.asarray(x) if is_standard else np.subtract(x, loc) / scale
    if name.endswith("pmf"):
        value = family._logpmf(z, *shapes)  # Many a `_pmf` is compiled.
        value = np.where(np.floor(z) == z, value, -math.inf)
        value = np.exp(value) if name == "pmf" else value
    elif name == "pdf" and family.name in _COMPILED_PDF:
        value = np.exp(family._logpdf(z, *shapes))
    else:
        value = getattr(family, f"_{name}")(z, *shapes)
    if name.endswith("pdf") and not is_standard:
        value = value / scale if name == "pdf" else value - np.log(scale)
    low, high = family._get_support(*shapes)
    if not (type(low) is float and type(high) is float and -low == high == math.inf):
        is_discrete = name.endswith("pmf")
        inside = (z >= low) & (z <= high) if is_discrete else family._support_mask(z, *shapes)
        value = np.where(inside, value, np.where(z <= low, below, above))
    is_valid = np.logical_and(family._argcheck(*shapes), scale > 0) if shapes else scale > 0
    return value if is_valid is True else np.where(is_valid, value, math.nan)


def apply_where(condition: Any, args: Any, f: Any, other: Any = None, fill_value: Any = 0) -> Any:
    """Stand in for the helper through which SciPy's formulas choose between branches."""
    args = args if isinstance(args, tuple) else (args,)
    return np.where(condition, f(*args), other(*args) if other else fill_value)


def lazywhere(condition: Any, args: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    """Stand in for the same helper of SciPy 1.15."""
    return np.where(condition, f(*args), f2(*args) if f2 else fillvalue)

"""Stand-ins for the distributions of `scipy.stats`.

Their public methods sort real arrays by validity, which no proxy survives. Beneath those lie
plain formulas for the standard form, such as ``_logpdf``, and many of them can be traced.
"""

import math
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from fastada.tracing.graph import Untraceable
from fastada.tracing.proxy import Proxy

# Each method's value below the support, and above it.
_OUTSIDE = {
    "pdf": (0.0, 0.0),
    "logpdf": (-math.inf, -math.inf),
    "cdf": (0.0, 1.0),
    "logcdf": (-math.inf, 0.0),
    "sf": (1.0, 0.0),
    "logsf": (0.0, -math.inf),
}


class Distribution:
    """A continuous distribution, which `arguments` freeze. `rebuild` readies a function."""

    def __init__(
        self, family: Any, rebuild: Callable[[Any], Any], *arguments: Any, **named: Any
    ) -> None:
        self._family, self._rebuild = family, rebuild
        self._arguments, self._named = arguments, named

    def __call__(self, *arguments: Any, **named: Any) -> "Distribution":
        return Distribution(self._family, self._rebuild, *arguments, **named)

    def __getattr__(self, name: str) -> Any:
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any, **named: Any) -> Any:
        arguments, named = (*arguments, *self._arguments), named | self._named
        if not any(isinstance(value, Proxy) for value in (*arguments, *named.values())):
            return getattr(self._family, name)(*arguments, **named)
        try:
            return self._formula(name, *arguments, **named)
        except Exception:
            reason = f"the model calls scipy.stats.{self._family.name}.{name}, which is not traced"
            raise Untraceable(reason) from None

    def _formula(self, name: str, x: Any, *arguments: Any, **named: Any) -> Any:
        (below, above), family = _OUTSIDE[name], _Rebuilt(self._family, self._rebuild)
        shapes, loc, scale = self._family._parse_args(*arguments, **named)
        z = (x - loc) / scale
        value = getattr(family, f"_{name}")(z, *shapes)
        if name.endswith("pdf"):
            value = value / scale if name == "pdf" else value - np.log(scale)
        low, high = family._get_support(*shapes)
        if not (isinstance(low, float) and isinstance(high, float) and -low == high == math.inf):
            inside = family._support_mask(z, *shapes)
            value = np.where(inside, value, np.where(z <= low, below, above))
        return np.where(np.logical_and(family._argcheck(*shapes), scale > 0), value, math.nan)


class _Rebuilt:
    """An object whose methods, and those that they call, are rebuilt around stand-ins."""

    def __init__(self, original: Any, rebuild: Callable[[Any], Any]) -> None:
        self._original, self._rebuild = original, rebuild

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._original, name)
        return partial(self._rebuild(value.__func__), self) if type(value) is MethodType else value


def apply_where(condition: Any, args: Any, f: Any, other: Any = None, fill_value: Any = 0) -> Any:
    """Stand in for the helper through which SciPy's formulas choose between branches."""
    args = args if isinstance(args, tuple) else (args,)
    return np.where(condition, f(*args), other(*args) if other else fill_value)


def lazywhere(condition: Any, args: Any, f: Any, fillvalue: Any = None, f2: Any = None) -> Any:
    """Stand in for the same helper of SciPy 1.15."""
    return apply_where(condition, tuple(args), f, f2, fillvalue)

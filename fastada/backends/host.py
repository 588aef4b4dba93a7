"""Run a large problem's scalar logic as plain Python, and its vector operations elsewhere."""

import math
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from fastada.backends.linking import Function, link

# Takes a vector operation and the bindings, and returns a function that runs it.
Launcher = Callable[[Function, dict[str, Any]], Function]


class Record:
    """A record whose fields are attributes, as in compiled code. NumPy's own hide some names."""

    def __init__(self, record: np.void) -> None:
        vars(self)["_record"] = record

    def __getattr__(self, name: str) -> Any:
        return self._record[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self._record[name] = value


def link_on_host(function: Function, launcher: Launcher, bindings: dict[str, Any]) -> Function:
    """Return `function` with each vector operation replaced. For `bindings`, see `link`."""

    def decorate(linked: Any) -> Function:
        if not getattr(linked, "vector_op", False):
            return linked
        return launcher(linked.__globals__[linked.__code__.co_name], bindings)

    return np.errstate(all="ignore")(link(function, decorate, bindings | {"math": _ieee_math()}))


def operation(w: Any, *args: Any) -> Any:
    """Stand in for a vector operation, in a launcher's kernel."""
    raise NotImplementedError("compile with a binding")


@cache
def _ieee_math() -> ModuleType:
    """Return `math`, but giving NaN and infinity where it would raise, as compiled code does."""
    module = ModuleType("ieee_math")
    names = "sqrt exp expm1 log log1p log2 log10 copysign fabs hypot".split()  # noqa: SIM905
    vars(module).update(vars(math) | {name: getattr(np, name) for name in names})
    return module

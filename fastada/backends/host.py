"""Run a large problem's scalar logic as plain Python, and its vector operations elsewhere."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastada.backends.linking import Function, link
from fastada.backends.python.ieee import MATH

# Takes a vector operation and the bindings, and returns a function that runs it.
Launcher = Callable[[Function, dict[str, Any]], Function]


def link_on_host(function: Function, launcher: Launcher, bindings: dict[str, Any]) -> Function:
    """Return `function` with each vector operation replaced. For `bindings`, see `link`."""

    def decorate(linked: Any) -> Function:
        if not getattr(linked, "vector_op", False):
            return linked
        return launcher(linked.__globals__[linked.__code__.co_name], bindings)

    return np.errstate(all="ignore")(link(function, decorate, bindings | {"math": MATH}))


def operation(w: Any, *args: Any) -> Any:
    """Stand in for a vector operation, in a launcher's kernel."""
    raise NotImplementedError("compile with a binding")

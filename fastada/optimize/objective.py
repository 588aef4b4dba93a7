"""Read `fun`, `jac` and `args` in the forms that SciPy takes."""

from typing import Any

import numpy as np

MAX_DIFFERENCED = 10**6


def read_objective(fun: Any, jac: Any, size: int) -> tuple[Any, Any]:
    """Return `fun`, and `jac` as a callable, True, "3-point", or None for differences."""
    if not callable(fun):
        raise TypeError(f"fun must be callable, got {fun!r}")
    if type(fun).__name__ == "MemoizeJac":
        # SciPy's wrapper for jac=True repeats its last answer, which would hide noise.
        return fun.fun, True
    if callable(jac):
        return fun, jac
    if not isinstance(jac, str | bool | np.bool_ | None) or jac not in _JAC_FORMS:
        raise ValueError(f"jac must be callable or one of {tuple(_JAC_FORMS)}, got {jac!r}")
    jac = _JAC_FORMS[jac]
    if jac is not True and size > MAX_DIFFERENCED:
        raise ValueError(f"pass jac: finite differences are limited to {MAX_DIFFERENCED} variables")
    return fun, jac


_JAC_FORMS: dict[Any, Any] = {
    None: None,
    False: None,
    True: True,
    "2-point": None,
    "3-point": "3-point",
}


def as_arguments(args: Any) -> tuple[Any, ...]:
    """As in SciPy, anything but a tuple is one argument."""
    return args if isinstance(args, tuple) else (args,)

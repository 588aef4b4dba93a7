"""Calls in a sandbox that are given a fit's proxies. Most reach them by NumPy's own protocols."""

import sys
from functools import partial
from traceback import walk_stack
from typing import Any

import numpy as np
from scipy import special

from fastada.backends.linking import Function
from fastada.tracing.arrays.base import COMPLEX, CONTENTS, HANDLERS, PROXY, TRACED, contents
from fastada.tracing.arrays.complexes import Complex
from fastada.tracing.elementwise.proxy import (
    Flags,
    Length,
    Parameter,
    Places,
    Proxy,
    Rows,
    apply_formula,
    refusal,
)
from fastada.tracing.sandbox.library import unwrap
from fastada.tracing.sandbox.python import BUILTINS, RAISING, UFUNCS
from fastada.tracing.sandbox.sandbox import Scope
from fastada.tracing.sandbox.sources import by_source


def _apply(function: Any, args: tuple, options: dict[str, Any]) -> Any:
    if contents(args) & COMPLEX:
        return HANDLERS[COMPLEX](function, args, options)
    if type(function) is np.ufunc:
        return function(*args, **options)
    if function in UFUNCS:
        if function.__name__ in RAISING and _may_catch():
            raise refusal(f"the model may catch an error from math.{function.__name__}")
        return UFUNCS[function](*args)
    owner = getattr(function, "__self__", function)
    module = getattr(owner, "__module__", None) or ""
    if module.startswith(("scipy.stats", "scipy._")):
        return by_source(function, args, options)
    if module.startswith("scipy.ndimage"):  # It would take a proxy for an image with no axes.
        raise refusal("the model calls scipy.ndimage, which is not elementwise")
    args, options = unwrap(args), {name: unwrap(value) for name, value in options.items()}
    if function in _RULES:
        return _RULES[function](*args, **options)
    return function(*args, **options)


def _convert(original: Function, value: Any, dtype: Any = None, **options: Any) -> Any:
    if not isinstance(value, Proxy | Rows) or np.dtype(dtype) != np.float64:
        return original(value, dtype, **options)
    if isinstance(value, Proxy) and original is np.array:
        value = value.copy()
    return value.astype(dtype) if isinstance(value, Flags) and dtype else value


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    (size,) = shape if type(shape) is tuple else [shape]
    if type(size) is not Length:
        raise refusal("the model makes an array that does not have a value for each point")
    # Integers would round whatever is assigned to them.
    dtype = dtype or (int if isinstance(fill_value, int | np.integer) else float)
    return np.full_like(size, fill_value, dtype)


def _lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Complex:
    if k not in (0, -1) or tol > 1e-8:
        raise refusal("the model calls lambertw on a complex branch")
    real = apply_formula("lambertw", z, k)
    return Complex(real, 0 * real)


_RULES: dict[object, Function] = {
    **{f: partial(_convert, f) for f in (np.array, np.asarray, np.asanyarray)},
    np.float64: lambda value: value,
    np.full: _full,
    **dict.fromkeys([np.zeros, np.empty], lambda shape, dtype=None: _full(shape, 0.0, dtype)),
    np.ones: lambda shape, dtype=None: _full(shape, 1.0, dtype),
    special.lambertw: _lambertw,
    np.poly1d: lambda coefficients: partial(np.polyval, list(coefficients)),
}


def _len(value: Any) -> Any:
    return value.size if type(value) in (Proxy, Flags) else len(value)


def _may_catch() -> bool:
    """Whether any function of the model's that is running has an exception handler."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if type(frame.f_globals) is Scope)
    return any(
        frame.f_code.co_exceptiontable and frame.f_code.co_name != "<genexpr>" for frame in frames
    )


def register() -> None:
    CONTENTS.update(dict.fromkeys([Proxy, Parameter, Flags, Length, Places, Rows], TRACED | PROXY))
    BUILTINS["len"] = _len
    HANDLERS[PROXY] = _apply

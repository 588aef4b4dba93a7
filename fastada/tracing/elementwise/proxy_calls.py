"""Calls in a sandbox that are given a fit's proxies. Most reach them by NumPy's own protocols."""

import sys
from traceback import walk_stack
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.base import CONTENTS, HANDLERS, PROXY, TRACED
from fastada.tracing.elementwise.proxy import Flags, Parameter, Proxy, Rows, refusal
from fastada.tracing.sandbox.library import unwrap
from fastada.tracing.sandbox.python import RAISING, UFUNCS
from fastada.tracing.sandbox.sandbox import Scope
from fastada.tracing.sandbox.sources import by_source

_CONVERTERS = np.array, np.asarray, np.asanyarray


def _apply(function: Any, args: tuple, options: dict[str, Any]) -> Any:
    if type(function) is np.ufunc:
        return function(*args, **options)
    if function in UFUNCS:
        if function.__name__ in RAISING and _may_catch():
            raise refusal(f"the model may catch an error from math.{function.__name__}")
        return UFUNCS[function](*args)
    owner = getattr(function, "__self__", function)
    if (getattr(owner, "__module__", None) or "").startswith(("scipy.stats", "scipy._")):
        return by_source(function, args, options)
    args, options = unwrap(args), {name: unwrap(value) for name, value in options.items()}
    return (
        _convert(function, *args, **options)
        if function in _CONVERTERS
        else function(*args, **options)
    )


def _convert(original: Function, value: Any, dtype: Any = None, **options: Any) -> Any:
    if not isinstance(value, Proxy | Rows) or np.dtype(dtype) != np.float64:
        return original(value, dtype, **options)
    if isinstance(value, Proxy) and original is np.array:
        value = value.copy()
    return value.astype(dtype) if isinstance(value, Flags) and dtype else value


def _may_catch() -> bool:
    """Whether any function of the model's that is running has an exception handler."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if type(frame.f_globals) is Scope)
    return any(
        frame.f_code.co_exceptiontable and frame.f_code.co_name != "<genexpr>" for frame in frames
    )


def register() -> None:
    CONTENTS.update(dict.fromkeys([Proxy, Parameter, Flags, Rows], TRACED | PROXY))
    HANDLERS[PROXY] = _apply

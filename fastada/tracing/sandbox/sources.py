"""Calls that have no rule: most are traced through the library's own source."""

import inspect
from itertools import takewhile
from types import FunctionType
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import Array
from fastada.tracing.arrays.base import (
    HANDLERS,
    RULES,
    TRACED,
    WRAPPED,
    Unknown,
    call,
    contents,
)
from fastada.tracing.arrays.tables import labelled
from fastada.tracing.primitives import scipy_objects
from fastada.tracing.primitives.filters import find_filter
from fastada.tracing.primitives.products import outer
from fastada.tracing.primitives.signals import FOURIER
from fastada.tracing.record.record import CURRENT
from fastada.tracing.record.regions import ACTIVE, CONSTANT
from fastada.tracing.sandbox.library import adopt, unwrap
from fastada.tracing.sandbox.objects import ClassShadow

# Tracing an iterative solver would give the slope of its steps, not that of its solution.
_ITERATIVE = (
    *("scipy.optimize", "scipy.sparse", "pandas"),
    *("scipy.integrate._ivp", "scipy.integrate._ode", "scipy.integrate._quadpack"),
)


def _with_wrappers(function: Function, args: tuple, options: dict[str, Any]) -> Any:
    if function not in RULES:
        return by_source(function, args, options)
    args, options = unwrap(args), {name: unwrap(value) for name, value in options.items()}
    if function in (np.matmul, np.multiply) and scipy_objects.is_sparse(args[1]):
        return call(args[1].__rmatmul__ if function is np.matmul else args[1].__rmul__, args[0])
    return call(function, *args, **options)


def by_source(function: Any, args: tuple, options: dict[str, Any]) -> Any:
    name, owner, sandbox = (
        getattr(function, "__name__", ""),
        getattr(function, "__self__", None),
        CURRENT.get().sandbox,
    )
    module = getattr(function, "__module__", None) or (
        type(owner).__module__ if owner is not None else "scipy.special"
    )
    if isinstance(owner, np.ufunc) and name == "outer":
        return outer(owner, *args)
    if module.startswith("pandas") and name in ("Series", "DataFrame") and args:
        return labelled(function, *args, **{k: unwrap(v) for k, v in options.items()})
    if module.startswith("scipy.spatial") and name in scipy_objects.DISTANCES:
        return scipy_objects.DISTANCES[name](*args, **options)
    if module.startswith("scipy.fft") and name in FOURIER:
        return FOURIER[name](*args, **options)
    if special := scipy_objects.find_rule(owner, name, sandbox):
        return special(*args, **options)
    source = inspect.unwrap(getattr(function, "__func__", function))
    is_readable = not module.startswith(_ITERATIVE) or name.startswith("rosen")
    record, title = CURRENT.get(), type(owner).__name__ if name == "__call__" else name
    level = max(map(_level, (*args, *options.values())))
    if level == ACTIVE and (special := find_filter(module, name, sandbox.convert)):
        return special(*args, **options)
    is_readable &= level > CONSTANT
    if is_readable and not record.refusal and sandbox.reading.count(source) < 2:
        sandbox.reading.append(source)
        misses = sandbox.misses
        try:
            if isinstance(source, type):
                return ClassShadow(source, sandbox)(*args, **options)
            if type(source) is FunctionType:
                bound = () if owner is None else (sandbox.shadow(owner),)
                result = sandbox.rebuilt(source)(*bound, *args, **options)
                # A call that was not made may have been meant to fill an array in place.
                if type(result) is not Unknown and not record.refusal and sandbox.misses == misses:
                    return result
        except Exception:
            if record.holds_here_only:
                raise
        finally:
            sandbox.reading.pop()
        record.refusal = None
    if level == ACTIVE:
        sandbox.misses += 1
        return Unknown(f"calls {_public(module)}.{title}, which is not traced")
    # No slope is lost by the real call. Guards check that its operands stay the same.
    named = {name: _present(value) for name, value in options.items()}
    return adopt(function(*map(_present, args), **named))


def _public(module: str) -> str:
    return ".".join(takewhile(lambda part: not part.startswith("_"), module.split("."))) or module


def _level(value: Any) -> int:
    if type(value) is list or type(value) is tuple:
        return max(map(_level, value), default=CONSTANT)
    if type(value) is Array:
        return value.buffer.level
    return ACTIVE if contents((value,)) & TRACED else CONSTANT


def _present(value: Any) -> Any:
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_present, value))
    return np.asarray(value) if type(value) is Array else unwrap(value)


HANDLERS[WRAPPED], HANDLERS[TRACED] = _with_wrappers, by_source

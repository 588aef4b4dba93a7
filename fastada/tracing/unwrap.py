"""Rebuild a model around stand-ins for the calls that would not accept a proxy."""

import math
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import scipy
from scipy import special

from fastada.backends.jitted import python_original
from fastada.tracing.distributions import Distribution, apply_where, formula, lazywhere
from fastada.tracing.graph import Untraceable
from fastada.tracing.proxy import Flags, Proxy, Rows


def _converter(original: Callable[..., Any]) -> Callable[..., Any]:
    def convert(value: Any, dtype: Any = None, **options: Any) -> Any:
        if isinstance(value, Proxy | Rows) and np.dtype(dtype) == np.float64:
            if isinstance(value, Proxy) and original is np.array:
                value = value.copy()
            return value.astype(dtype) if isinstance(value, Flags) and dtype else value
        return original(value, dtype, **options)

    return convert


def _extremum(original: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def extremum(*values: Any, **options: Any) -> Any:
        if len(values) > 1 and not options and any(isinstance(value, Proxy) for value in values):
            return reduce(ufunc, values)
        return original(*values, **options)

    return extremum


class _NumPy(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


_CONVERTERS = {name: _converter(getattr(np, name)) for name in ("array", "asarray", "asanyarray")}
_BUILTINS = {"max": _extremum(max, np.maximum), "min": _extremum(min, np.minimum)}
# The functions of `math` would turn a proxy into a float; the ufuncs of the same name do not.
_UFUNCS = {
    name: ufunc
    for name in vars(math).keys() - {"remainder"}  # NumPy's remainder is another function.
    for library in (special, np)
    if isinstance(ufunc := getattr(library, name, None), np.ufunc)
} | {"lgamma": special.gammaln}
_STAND_INS = {
    **{id(getattr(math, name)): ufunc for name, ufunc in _UFUNCS.items()},
    **{id(getattr(np, name)): converter for name, converter in _CONVERTERS.items()},
    id(math): SimpleNamespace(**(vars(math) | _UFUNCS)),
    id(np): _NumPy(**_CONVERTERS),
}


def unwrapped(value: Any, callers: tuple[Any, ...] = ()) -> Any:
    """Return `value` or its stand-in. That of a jitted function is its Python original."""
    if type(value) is FunctionType:
        if value.__name__ == "_lazywhere" and value.__module__ == "scipy._lib._util":
            return lazywhere
        # Following functions into other modules could walk a whole library.
        if callers and value.__globals__ is not callers[-1].__globals__:
            return value
    elif callable(value) and (original := python_original(value)):
        value = original
    else:
        return _STAND_INS.get(id(value)) or _from_scipy_stats(value)
    return value if value in callers else _rebuilt(value, (*callers, value))


def _from_scipy_stats(value: Any) -> Any:
    """Return the stand-in for a distribution, its method or a module that holds it; or `value`."""
    stats = sys.modules.get("scipy.stats")  # Slow to import, and no model can use it without.
    if stats is None:
        return value
    if value is stats or value is scipy:
        return _Module(value)
    if type(value) is ModuleType and value.__name__.endswith(".array_api_extra"):
        return SimpleNamespace(**vars(value) | {"apply_where": apply_where})
    if isinstance(value, stats.rv_continuous):
        return Distribution(partial(_evaluate, value))
    if type(value) is MethodType and isinstance(value.__self__, stats.rv_continuous):
        return getattr(Distribution(partial(_evaluate, value.__self__)), value.__name__)
    return value


def _evaluate(family: Any, name: str, *arguments: Any, **named: Any) -> Any:
    if not any(isinstance(value, Proxy) for value in (*arguments, *named.values())):
        return getattr(family, name)(*arguments, **named)
    try:
        return unwrapped(formula)(_Rebuilt(family), name, *arguments, **named)
    except Exception:
        reason = f"the model calls scipy.stats.{family.name}.{name}, which is not traced"
        raise Untraceable(reason) from None


class _Rebuilt:
    """An object whose methods, and those that they call, are rebuilt around stand-ins."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._original, name)
        return partial(unwrapped(value.__func__), self) if type(value) is MethodType else value


class _Module:
    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _from_scipy_stats(getattr(self._module, name))


def _rebuilt(function: FunctionType, callers: tuple[Any, ...]) -> FunctionType:
    scope, names, changed = function.__globals__, _names(function.__code__), {}
    # Leaving NumPy alone if it can be spares most models the cost of being rebuilt.
    kept = np if _CONVERTERS.keys().isdisjoint(names) else None
    for name in names:
        if name not in scope:
            if name in _BUILTINS:
                changed[name] = _BUILTINS[name]
        elif (old := scope[name]) is not kept and (new := unwrapped(old, callers)) is not old:
            changed[name] = new
    closure = function.__closure__
    for k, cell in enumerate(closure or ()):
        if (old := cell.cell_contents) is not kept and (new := unwrapped(old, callers)) is not old:
            closure = (*closure[:k], CellType(new), *closure[k + 1 :])  # type: ignore[index]
    if not changed and closure is function.__closure__:
        return function
    copy = FunctionType(function.__code__, scope | changed, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _names(code: CodeType) -> tuple[str, ...]:
    """List the names that `code` uses, with those of its comprehensions and inner functions."""
    names = code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names += _names(constant)
    return names

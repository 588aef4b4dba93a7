"""Python's own functions, where they would turn a stand-in into a float or loop over it."""

import builtins
import cmath
import math
import sys
from functools import reduce
from types import MethodType
from typing import Any

import numpy as np
from scipy import special

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import Array
from fastada.tracing.arrays.base import (
    CONTENTS,
    NUMBERS,
    RULES,
    TRACED,
    StandIn,
    Unknown,
    call,
    contents,
)
from fastada.tracing.arrays.complexes import Complex, join
from fastada.tracing.arrays.elementwise import apply
from fastada.tracing.arrays.scalar import Flag, Scalar, unary
from fastada.tracing.elementwise.operations import COMMON
from fastada.tracing.record.record import CURRENT
from fastada.tracing.record.steps import FINITE
from fastada.tracing.sandbox.library import Routine, share, unwrap

#: Code that names one of these can tell a stand-in from an array.
TESTS_IDENTITY = {"type", "id", "dir", "vars", "globals", "eval", "exec"}
#: The ufunc for each function of `math`. NumPy's remainder is another function.
UFUNCS: dict[Function, np.ufunc] = {
    getattr(math, name): ufunc
    for name in vars(math).keys() - {"remainder"}
    for library in (special, np)
    if isinstance(ufunc := getattr(library, name, None), np.ufunc)
} | {math.lgamma: special.gammaln}
# These raise rather than return infinity or NaN.
RAISING = {"sqrt", "log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "pow", "sinh", "cosh"}
RAISING |= {"acos", "asin", "acosh", "atanh", "gamma", "lgamma"}


def _single(value: Any) -> Any:
    return value.item() if isinstance(value, StandIn) and value.shape else value


def _float(value: Any) -> Any:
    value = _single(value)
    return value * 1.0 if type(value) is Flag else value.real


def _math(name: str, ufunc: np.ufunc) -> Function:
    code, raises = COMMON.get(ufunc.__name__), name in RAISING

    def function(*args: Any) -> Any:
        if name == "log" and len(args) == 2:
            return call(math.log, args[0]) / call(math.log, args[1])
        if len(args) == 1 and code is not None and type(args[0]) is Scalar:
            result = unary(code, args[0])
        else:
            result = call(ufunc, *map(_single, args))
        if raises and type(result) is Scalar:
            record = result.record
            if record.careful and not math.isfinite(record.value(result.address, 1)[0]):
                record.holds_here_only = True
                getattr(math, name)(*map(_present_value, args))
            else:
                record.add(FINITE, result.address)
        return result

    return function


def _present_value(value: Any) -> float:
    value = _single(value)
    return value.record.value(value.address, 1).item() if isinstance(value, Scalar) else value


def _extreme(original: Function, of_two: np.ufunc, of_array: Function) -> Function:
    def better(best: Any, other: Any) -> Any:
        found = contents((best, other))
        if found == TRACED:  # A NaN wins only if it comes first.
            return apply(
                "select", best < other if of_two is np.maximum else other < best, other, best
            )
        return call(of_two, best, other) if found else original(best, other)

    def extreme(*args: Any, **options: Any) -> Any:
        if len(args) == 1 and type(args[0]) is Array and args[0].ndim == 1 and not options:
            return call(of_array, args[0])
        items = args if len(args) != 1 else list(args[0])
        is_flat = all(type(item) in CONTENTS for item in items)
        if options or not is_flat or not contents(items) & TRACED:
            return original(items, **options)
        return reduce(better, items)

    return extreme


def _sum(values: Any, /, start: Any = 0) -> Any:
    if type(values) is Array or type(values) is Complex:
        return values.sum(0) if type(start) is int and not start else start + values.sum(0)
    return sum(values, start)


def _sorted(values: Any, /, key: Any = None, reverse: bool = False) -> list[Any]:
    items = values if type(values) is Array else list(values)
    is_vector = items.ndim == 1 if type(items) is Array else set(map(type, items)) == {Scalar}
    if key or not is_vector:
        return sorted(items, key=key, reverse=reverse)
    return list(call(np.sort, items)[:: -1 if reverse else 1])


def _hasattr(value: Any, name: str) -> bool:
    is_stand_in = CONTENTS.get(type(value), 0) & TRACED
    return hasattr(value.__class__ if is_stand_in else value, name)


RULES.update(
    {
        **{function: _math(function.__name__, ufunc) for function, ufunc in UFUNCS.items()},
        **{
            getattr(cmath, function.__name__): lambda z, ufunc=ufunc: call(ufunc, z + 0j)
            for function, ufunc in UFUNCS.items()
            if hasattr(cmath, function.__name__)
        },
        **dict.fromkeys(
            [float, np.float64], lambda v: v.astype(float) if v.size > 1 else _float(v)
        ),
        **dict.fromkeys([complex, np.complex128], lambda real, imag=0.0: real + join(0.0, imag)),
        math.fsum: _sum,
        math.prod: lambda values, start=1: start * call(np.prod, values, 0),
        math.hypot: lambda *sides: reduce(lambda a, b: call(np.hypot, a, b), sides, 0.0),
        math.dist: lambda p, q: call(np.linalg.norm, call(np.subtract, p, q)),
        cmath.phase: lambda z: call(np.angle, z),
        cmath.rect: lambda r, phi: r * call(np.exp, 1j * phi),
    }
)


class _Float(Routine):
    def __call__(self, value: Any = 0.0, /) -> Any:
        kind = type(value)
        return (
            value
            if kind is Scalar
            else _float(value)
            if isinstance(value, StandIn)
            else (value if CONTENTS.get(kind, 0) & TRACED else float(value))
        )


class _Type(Routine):
    def __call__(self, *args: Any) -> Any:
        return CURRENT.get().sandbox.convert(args[0].__class__) if len(args) == 1 else type(*args)


class _Iterating(Routine):
    """A function that may be given a generator of stand-ins."""

    def __call__(self, values: Any, /, **options: Any) -> Any:
        return super().__call__(values if hasattr(values, "__len__") else list(values), **options)


class _Math(Routine):
    """Loops call these often, so one number takes a short cut past the general dispatch."""

    def __call__(self, *args: Any) -> Any:
        kind = type(args[0]) if len(args) == 1 else None
        if kind is Scalar:
            return RULES[self.wrapped](*args)
        return self.wrapped(*args) if kind in NUMBERS else super().__call__(*args)


class _Super:
    """Stands in for `super`, so that a parent's methods run in the sandbox too."""

    def __init__(self, *args: Any) -> None:
        frame = sys._getframe(1)
        names = frame.f_locals
        cls, instance = args or (names["__class__"], names[frame.f_code.co_varnames[0]])
        self._instance, self._parent = instance, super(unwrap(cls), instance)

    def __getattribute__(self, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        value = getattr(own["_parent"], name)
        if type(value) is not MethodType or value.__self__ is not own["_instance"]:
            return value
        return MethodType(CURRENT.get().sandbox.convert(value.__func__), own["_instance"])


def _import(
    name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
) -> Any:
    if not hasattr(scope, "sandbox"):  # Compiled code imports through its caller's builtins.
        return __import__(name, scope, local, names, level)
    module = __import__(name, scope.original, None, names, level)
    return module if names == [] else scope.sandbox.convert(module)


def _acts(name: str) -> Function:
    return lambda *args, **options: Unknown(f"uses the result of {name}()")


for _function in UFUNCS:
    share(_function, _Math(_function))
share(math.fsum, _Iterating(math.fsum))
share(math.prod, _Iterating(math.prod))
BUILTINS: dict[str, Any] = vars(builtins) | {
    **{name: _acts(name) for name in ("print", "open", "input", "breakpoint")},
    "__import__": _import,
    "super": _Super,
    "float": share(float, _Float(float)),
    "complex": share(complex, Routine(complex)),
    "max": _extreme(max, np.maximum, np.max),
    "min": _extreme(min, np.minimum, np.min),
    "sum": _sum,
    "sorted": _sorted,
    "type": _Type(type),
    "hasattr": _hasattr,
}
for _kind in _Float, _Iterating, _Math, _Type:
    CONTENTS[_kind] = CONTENTS[Routine]

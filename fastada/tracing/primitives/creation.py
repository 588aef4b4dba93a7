"""Making and converting arrays, and choosing between their elements."""

from math import prod
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import ZERO, Array, Buffer, as_array, is_single
from fastada.tracing.arrays.base import COMPLEX, RULES, TRACED, call, contents, refuse, rule
from fastada.tracing.arrays.complexes import Complex, join, shape_of, split
from fastada.tracing.arrays.elementwise import apply, store
from fastada.tracing.arrays.scalar import Scalar
from fastada.tracing.record.record import CURRENT
from fastada.tracing.record.regions import CONSTANT

_FLOAT = np.dtype(float)


@rule(np.array)
def array(value: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0, **_: Any) -> Any:
    is_new = type(value) is list or isinstance(value, tuple)
    if type(value) is not Complex and not is_single(value):
        value = join(*split(value)) if contents((value,)) & COMPLEX else as_array(value)
    result = value if dtype is None else _cast(value, np.dtype(dtype))
    if copy and result is value and not is_new:
        result = _copy(value)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@rule(np.asarray, np.asanyarray, np.ascontiguousarray, np.asarray_chkfinite)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **_: Any) -> Any:
    return array(a, dtype, copy=copy)


def _cast(value: Any, dtype: np.dtype) -> Any:
    if dtype == value.dtype or dtype.kind == "O":
        return value
    if dtype == np.complex128:
        return join(value, 0.0)
    if type(value) is Complex:
        return _cast(value.real, dtype)
    if dtype.kind == "b":
        return apply("not_equal", value, 0)
    if dtype.kind == "i" and dtype.itemsize >= 4:
        result, kind = apply("trunc", value) if value.kind == "f" else value * 1, "i"
    elif dtype == _FLOAT:
        result, kind = value * 1.0 if is_single(value) else value.copy(), "f"
    else:
        refuse(f"converts a variable to {dtype}")
    if type(result) is Array:
        result.kind = kind
    return result


@rule(np.copy)
def _copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    if type(a) is Complex:
        return join(a.real, a.imag)
    return a if issubclass(type(a), Scalar) else as_array(a).copy(order)


def zeros(shape: Any, dtype: Any = None, order: str = "C", **_: Any) -> Any:
    """Return a stand-in even if given none, as this is how buffers for variables are made."""
    shape = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
    dtype = np.dtype(dtype)
    if dtype == np.complex128 and shape:
        return Complex(zeros(shape), zeros(shape))
    if not (dtype == _FLOAT or dtype.kind == "O") or not shape or min(shape) <= 0:
        return np.zeros(shape, dtype)
    record = CURRENT.get()
    record.allocate(0 if prod(shape) < 2**30 else prod(shape))
    return Array(record, Buffer(ZERO, CONSTANT, step=0), shape)


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None, **_: Any) -> Any:
    a = call(np.asarray, a)
    return zeros(a.shape if shape is None else shape, dtype or a.dtype)


#: These apply whether or not they are given stand-ins.
BUFFERS: dict[object, Function] = {
    **{np.zeros: zeros, np.empty: zeros, np.zeros_like: zeros_like, np.empty_like: zeros_like}
}
RULES.update(BUFFERS)


@rule(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, **_: Any) -> Any:
    return zeros(shape, dtype) + fill_value


@rule(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    return zeros_like(a, dtype, **options) + fill_value


@rule(np.ones_like)
def _ones_like(a: Any, dtype: Any = None, **options: Any) -> Any:
    result = zeros_like(a, dtype, **options)
    return ~result if result.dtype.kind == "b" else result + 1


@rule(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    share = np.linspace(0, 1, num, endpoint).reshape(-1, *[1] * len(shape_of(stop - start)))
    return start + share * (stop - start)


@rule(np.where)
def where(condition: Any, *choices: Any) -> Any:
    return apply("select", condition, *choices) if choices else _nonzero(condition)


@rule(np.nonzero)
def _nonzero(a: Any) -> Any:
    return np.nonzero(np.asarray(asarray(a, bool)))


@rule(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = call(np.where, condition, choice, default)
    return default


@rule(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **named: Any) -> Any:
    """Each piece is computed everywhere, so that no mask needs a guard."""
    x, conditions = call(np.asarray, x), condlist if type(condlist) in (list, tuple) else [condlist]
    pieces = [f(x, *args, **named) if callable(f) else f for f in funclist]
    result = zeros(x.shape) + (pieces.pop() if len(pieces) > len(conditions) else 0.0)
    for condition, piece in zip(conditions, pieces, strict=True):
        result = call(np.where, condition, piece, result)
    return result


@rule(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **named: Any) -> Any:
    low, high = named.get("min", a_min), named.get("max", a_max)
    a = a if low is None else call(np.maximum, a, low)
    return store(a if high is None else call(np.minimum, a, high), out)


@rule(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x, most = asarray(x), np.finfo(float).max
    result = where(apply("isnan", x), nan, x)
    for sign, value in (1, posinf), (-1, neginf):
        result = where(sign * x > most, sign * most if value is None else value, result)
    return store(result, None if copy or not x.shape else x)


@rule(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return call(np.absolute, call(np.subtract, a, b)) <= atol + rtol * call(np.absolute, b)


@rule(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = asarray(z)
    return call(np.arctan2, z.imag, z.real) * (180 / np.pi if deg else 1.0)


@rule(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x, total = call(np.asarray, x), 0.0
    for coefficient in p:
        total = total * x + coefficient
    return total


def _type_of(value: Any) -> Any:
    return asarray(value).dtype if contents((value,)) & TRACED else value


RULES.update(
    {
        np.putmask: lambda a, mask, values: store(call(np.resize, values, a.shape), a, mask),
        np.place: lambda a, mask, values: a.__setitem__(
            mask, call(np.resize, values, int(mask.sum()))
        ),
        **dict.fromkeys([np.round, np.around, np.rint], lambda a, *_, **__: round(asarray(a))),
        np.real: lambda val: asarray(val).real,
        np.imag: lambda val: asarray(val).imag,
        np.shape: lambda a: asarray(a).shape,
        np.ndim: lambda a: asarray(a).ndim,
        np.size: lambda a, axis=None: asarray(a).size if axis is None else asarray(a).shape[axis],
        np.isscalar: lambda a: isinstance(a, np.generic),
        np.iterable: lambda a: not isinstance(a, np.generic),
        np.iscomplexobj: lambda a: type(asarray(a)) is Complex,
        np.isrealobj: lambda a: type(asarray(a)) is not Complex,
        np.result_type: lambda *values: np.result_type(*map(_type_of, values)),
        np.flatnonzero: lambda a: _nonzero(call(np.ravel, a))[0],
        np.allclose: lambda *args, **options: call(np.all, _isclose(*args, **options)),
        np.array_equal: lambda a, b: shape_of(a) == shape_of(b) and call(np.equal, a, b).all(),
        np.copyto: lambda dst, src, where=True: store(src, dst, where),
    }
)

"""Sums, extremes and order statistics, along any axes."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import Array, as_array, c_strides, contiguous, fresh, strided
from fastada.tracing.arrays.base import LINEAR, RULES, call, rule
from fastada.tracing.arrays.complexes import shape_of
from fastada.tracing.arrays.elementwise import apply, store
from fastada.tracing.primitives.calls import step
from fastada.tracing.primitives.creation import asarray, where
from fastada.tracing.primitives.moving import look_up, ravel, reshape
from fastada.tracing.record import program
from fastada.tracing.record.program import Shape
from fastada.tracing.record.regions import DATA
from fastada.tracing.record.steps import LARGEST, RUNNING_SUM, SCATTER, VALUES, Walk

Axis = int | tuple[int, ...] | None


def _axes(ndim: int, axis: Axis) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None or not ndim else normalize_axis_tuple(axis, ndim)


def _reduced(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    return tuple(1 if k in axes else n for k, n in enumerate(shape) if keepdims or k not in axes)


def _count(shape: Shape, axis: Axis) -> int:
    return prod(shape if axis is None else (shape[k] for k in _axes(len(shape), axis)))


def _as_rows(a: Any, axis: Axis, keepdims: bool) -> tuple[Array, Shape]:
    """Return a matrix with a row for each result, and the results' shape."""
    a = as_array(a)
    axes = _axes(a.ndim, axis)
    order = [k for k in range(a.ndim) if k not in axes] + [*axes]
    moved = a if order == sorted(order) else a.transpose(order)
    return reshape(moved, (-1, _count(a.shape, axis))), _reduced(a.shape, axes, keepdims)


def _scatter(a: Array, targets: Walk, out: int, shape: Shape) -> Any:
    record = a.record
    record.add(SCATTER, out, record.describe(a.walk(a.shape) + targets), a.size, prod(shape))
    return fresh(record, out, shape, a.buffer.level, "f" if a.kind == "f" else "i")


@rule(np.sum, kind=LINEAR)
def total(
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    a = as_array(a if where is True else call(np.where, where, a, 0.0))
    if axis is None and not keepdims and out is None:
        return apply("positive", a, summed=True)
    axes = _axes(a.ndim, axis)
    shape, kept = _reduced(a.shape, axes, keepdims), _reduced(a.shape, axes, True)
    if prod(shape) == 1:
        return store(reshape(apply("positive", a, summed=True), shape), out)
    start = a.record.allocate(prod(shape))
    walk = strided(VALUES, start, kept, c_strides(kept), a.shape)
    targets = walk or fresh(a.record, start, kept, DATA).walk(a.shape)
    return store(_scatter(a, targets, start, shape), out)


def _add_into(size: int, indices: np.ndarray, terms: Any) -> Any:
    terms = as_array(terms)
    if terms.shape != indices.shape:
        terms = as_array(call(np.broadcast_to, terms, indices.shape))
    start = terms.record.allocate(size)
    return _scatter(terms, terms.record.listed(start + indices), start, (size,))


@rule(np.add.at)
def _add_at(a: Any, indices: Any, b: Any) -> None:
    places = np.arange(a.size).reshape(a.shape)[indices]
    if places.size:
        a[...] = a + reshape(_add_into(a.size, np.asarray(places), b), a.shape)


@rule(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = np.asarray(x)
    counts = np.bincount(x, minlength=minlength)
    return counts if weights is None else _add_into(len(counts), x, weights)


@rule(np.mean, kind=LINEAR)
def mean(
    a: Any, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    a = as_array(a)
    return store(total(a, axis, keepdims=keepdims) / _count(a.shape, axis), out)


@rule(np.average)
def _average(a: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return call(np.mean, a, axis)
    a, weights = call(np.asarray, a), call(np.asarray, weights)
    if weights.shape != a.shape and axis is not None:
        a, axis = call(np.moveaxis, a, axis, -1), -1
    return (a * weights).sum(axis) / weights.sum(axis)


@rule(np.var)
def _var(a: Any, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    a = asarray(a)
    squares = abs(a - a.mean(axis, keepdims=axis is not None)) ** 2
    return total(squares, axis, keepdims=keepdims) / (_count(a.shape, axis) - ddof)


@rule(np.prod)
def _prod(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    rows, shape = _as_rows(a, axis, keepdims)
    while (length := rows.shape[1]) > 1:
        halves = rows[:, : length // 2] * rows[:, length - length // 2 :]
        rows = call(np.hstack, [halves, rows[:, length // 2, None]]) if length % 2 else halves
    return reshape(rows, shape).copy()


def _largest(a: Any, axis: Axis, keepdims: bool) -> tuple[Any, Any]:
    """Return the largest values, and their places."""
    rows, shape = _as_rows(a, axis, keepdims)
    record, count, level = rows.record, rows.shape[0], rows.buffer.level
    start, out = contiguous(rows), record.allocate(2 * count)
    record.add(LARGEST, out, start, *rows.shape)
    places = fresh(record, out + count, shape, min(level, DATA), "i")
    return fresh(record, out, shape, level, rows.kind), places


@rule(np.max, np.amax)
def largest(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    result = _largest(a, axis, keepdims)[0]
    return result if initial is None else apply("maximum", result, initial)


@rule(np.min, np.amin)
def smallest(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    return -largest(-as_array(a), axis, keepdims=keepdims, initial=initial and -initial)


def _along_last(function: Function) -> Function:
    """Make a function of a matrix's rows work along any axis."""

    def along(a: Any, axis: int | None = None, **_: Any) -> Any:
        a = as_array(a)
        if axis is None or a.ndim == 1:
            return ravel(function(reshape(a, (1, -1))))
        moved = call(np.moveaxis, a, axis, -1)
        result = reshape(function(reshape(moved, (-1, a.shape[axis]))), moved.shape)
        return call(np.moveaxis, result, -1, axis)

    return along


def _running_sums(rows: Array) -> Any:
    start, out = contiguous(rows), rows.record.allocate(rows.size)
    rows.record.add(RUNNING_SUM, out, start, *rows.shape)
    return fresh(rows.record, out, rows.shape, rows.buffer.level, rows.kind.replace("b", "i"))


def _scan(ufunc: np.ufunc) -> Function:
    """Accumulate in log2(n) passes (Hillis and Steele)."""

    def scan(rows: Array) -> Any:
        rows, shift = rows.copy(), 1
        while shift < rows.shape[1]:
            rows[:, shift:] = call(ufunc, rows[:, :-shift], rows[:, shift:])
            shift *= 2
        return rows

    return _along_last(scan)


def _order(rows: Array) -> Any:
    def argsort(a: np.ndarray) -> tuple:
        return np.argsort(a), lambda g: (None,)

    order = step(argsort, rows, shapes=[rows.shape], level=DATA, structure=program.DIAGONAL)
    order.kind = "i"
    return order


def _sorted(rows: Array) -> Any:
    return look_up(rows, _order(rows) + np.arange(0, rows.size, rows.shape[1])[:, None])


@rule(np.quantile)
def _quantile(a: Any, q: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    rows, shape = _as_rows(a, axis, keepdims)
    ordered, place = _sorted(rows).T, np.ravel(q) * (rows.shape[1] - 1)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    between = low + (high - low) * (place % 1)[:, None]
    return reshape(where(apply("isnan", ordered[-1]), np.nan, between), np.shape(q) + shape)


def _peak(a: Any, axis: Axis) -> Any:
    """Return what to take from `a` so that its exponentials cannot overflow."""
    peak = call(np.max, a, axis, keepdims=axis is not None)
    return call(np.where, call(np.isfinite, peak), peak, 0.0)


@rule(special.logsumexp)
def _logsumexp(a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False) -> Any:
    a = call(np.asarray, a)
    peak = _peak(a, axis)
    terms = call(np.exp, a - peak)
    sums = total(terms if b is None else terms * b, axis, keepdims=keepdims)
    return apply("log", sums) + (peak if axis is None else call(np.reshape, peak, sums.shape))


@rule(special.softmax)
def _softmax(x: Any, axis: Axis = None) -> Any:
    terms = apply("exp", apply("subtract", x, _peak(x, axis)))
    return terms / total(terms, axis, keepdims=axis is not None)


@rule(special.log_softmax)
def _log_softmax(x: Any, axis: Axis = None) -> Any:
    return apply("subtract", x, _logsumexp(x, axis, keepdims=axis is not None))


def _skipping(function: Function, neutral: float) -> Function:
    return lambda a, *args, **named: function(where(apply("isnan", a), neutral, a), *args, **named)


def _present(a: Any, axis: Axis, keepdims: bool) -> Any:
    return total(~apply("isnan", a), axis, keepdims=keepdims)


@rule(np.nanmean)
def _nanmean(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return call(np.nansum, a, axis, keepdims=keepdims) / _present(a, axis, keepdims)


@rule(np.nanvar)
def _nanvar(a: Any, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = apply("subtract", a, _nanmean(a, axis, keepdims=True)) ** 2
    return call(np.nansum, squares, axis, keepdims=keepdims) / (_present(a, axis, keepdims) - ddof)


@rule(np.count_nonzero)
def _count_nonzero(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return total(asarray(a, bool), axis, keepdims=keepdims)


@rule(np.all)
def _all(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    return _count_nonzero(a, axis, keepdims=keepdims) >= _count(shape_of(a), axis)


def _first_axis(function: Function) -> Function:
    return lambda a, axis=0, **options: call(function, a, axis, **options)


def _last_axis(function: Function) -> Function:
    return lambda a, axis=-1, *args, **options: function(a, axis)


_MORE: dict[object, Function] = {
    np.std: lambda *args, **options: _var(*args, **options) ** 0.5,
    np.nanstd: lambda *args, **options: _nanvar(*args, **options) ** 0.5,
    np.ptp: lambda *args, **options: largest(*args, **options) - smallest(*args, **options),
    np.any: lambda *args, **options: _count_nonzero(*args, **options) > 0,
    np.argmax: lambda a, axis=None, keepdims=False: _largest(a, axis, keepdims)[1],
    np.argmin: lambda a, axis=None, keepdims=False: _largest(-as_array(a), axis, keepdims)[1],
    np.nansum: _skipping(total, 0.0),
    np.nanprod: _skipping(_prod, 1.0),
    np.nanmax: _skipping(largest, -np.inf),
    np.nanmin: _skipping(smallest, np.inf),
    np.cumsum: _along_last(_running_sums),
    np.cumprod: _scan(np.multiply),
    np.sort: _last_axis(_along_last(_sorted)),
    np.argsort: _last_axis(_along_last(_order)),
    np.percentile: lambda a, q, *args, **named: _quantile(a, np.divide(q, 100), *args, **named),
    np.median: lambda a, *args, **options: _quantile(a, 0.5, *args, **options),
    np.trace: lambda a, *args, **options: call(np.diagonal, a, *args, **options).sum(-1),
    np.add.reduce: _first_axis(np.sum),
    np.multiply.reduce: _first_axis(np.prod),
    np.maximum.reduce: _first_axis(np.max),
    np.minimum.reduce: _first_axis(np.min),
    np.logical_and.reduce: _first_axis(np.all),
    np.logical_or.reduce: _first_axis(np.any),
    np.logaddexp.reduce: _first_axis(special.logsumexp),
    np.add.accumulate: _first_axis(np.cumsum),
}
RULES.update(_MORE)
for _ufunc in np.multiply, np.maximum, np.minimum, np.logaddexp:
    RULES[_ufunc.accumulate] = partial(_scan(_ufunc), axis=0)
LINEAR.add(np.cumsum)

"""The stand-in for a pandas object or a masked array: an array whose reductions skip NaN."""

import sys
from functools import partial
from typing import Any

import numpy as np

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import as_array, from_addresses
from fastada.tracing.arrays.base import (
    BINARY,
    CONTENTS,
    HANDLERS,
    RULES,
    TABLE,
    TRACED,
    StandIn,
    Unknown,
    call,
    contents,
)
from fastada.tracing.arrays.complexes import shape_of

_SKIPPING = {
    getattr(np, name): getattr(np, f"nan{name}")
    for name in ("sum", "mean", "prod", "var", "std", "max", "min")
} | {np.amax: np.nanmax, np.amin: np.nanmin}
_REDUCTIONS = {"sum", "mean", "prod", "var", "std", "max", "min"}
# Methods of pandas that only move numbers about.
_MOVING = {"shift", "head", "tail", "reset_index", "reindex", "sort_index", "squeeze", "transpose"}
_OPERATORS = BINARY | {"div": np.divide, "divide": np.divide, "multiply": np.multiply}


class Table(StandIn):
    """`labels` is a pandas object with the same index and columns, or None for a masked array."""

    __slots__ = ("labels", "values")

    def __init__(self, values: Any, labels: Any) -> None:
        self.values, self.labels = values, labels

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ma.MaskedArray if self.labels is None else type(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.values.shape

    def as_real_array(self) -> Any:
        return self.values

    def to_numpy(self, *args: object, **options: object) -> Any:
        return self.values

    def filled(self, value: Any) -> Any:
        return call(np.where, call(np.isnan, self.values), value, self.values)

    def fillna(self, value: Any) -> "Table":
        return Table(self.filled(value), self.labels)

    def compressed(self) -> Any:
        return self.values[~call(np.isnan, self.values)]

    def dropna(self) -> Any:
        missing = call(np.isnan, self.values)
        return self[~np.asarray(missing if self.ndim == 1 else missing.any(1))]

    def diff(self, periods: int = 1) -> Any:
        return self - self.shift(periods)

    def abs(self) -> Any:
        return call(np.absolute, self)

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        return call(np.clip, self, lower, upper)

    def __getattr__(self, name: str) -> Any:
        if self.labels is None:
            return StandIn.__getattr__(self, name)
        if name in _REDUCTIONS:
            degrees = {"ddof": 1} if name in ("var", "std") else {}
            function = getattr(np, name)
            return lambda axis=0, **options: call(function, self, axis=axis, **degrees | options)
        if name in ("iloc", "loc"):
            return _Indexer(self, name)
        if name in _MOVING:
            return lambda *args, **named: self._moved(lambda t: getattr(t, name)(*args, **named))
        if name in _OPERATORS:
            return lambda other, axis=1: self._along(_OPERATORS[name], other, axis)
        if name in ("index", "columns"):
            return getattr(self.labels, name)
        if name == "dot":
            return self.__matmul__
        if name in ("cumsum", "cumprod", "any", "all") or name.startswith("_"):
            return StandIn.__getattr__(self, name)
        return Unknown(f"uses pandas' .{name} on a variable, which is not traced")

    def __getitem__(self, key: Any) -> Any:
        key = np.asarray(strip(key)) if contents((key,)) & TABLE else key
        if self.labels is None:
            return _like(self.values[key], None)
        return self._moved(lambda table: table[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.values = as_array(self.values)
        if self.labels is not None and not (key is ... or contents((key,))):
            key = np.unravel_index(self._labelled(np.arange(self.size))[key], self.shape)
        self.values[strip(key)] = strip(value)

    def __iter__(self) -> Any:
        return iter(self.values if self.labels is None or self.ndim == 1 else self.labels)

    def _along(self, ufunc: np.ufunc, other: Any, axis: int | str) -> Any:
        by_rows = axis in (0, "index") and self.ndim > len(shape_of(other))
        return call(ufunc, self, call(np.asarray, other)[:, None] if by_rows else other)

    def _labelled(self, array: np.ndarray) -> Any:
        return type(self.labels)(array.reshape(self.shape), *self.labels.axes)

    def _moved(self, move: Function) -> Any:
        array = as_array(self.values)
        moved = move(self._labelled(array.addresses))
        addresses = np.nan_to_num(np.asarray(moved, float), nan=array.record.number(np.nan))
        level, kind = array.buffer.level, array.kind
        return _like(from_addresses(array.record, addresses.astype(np.int32), level, kind), moved)


class _Indexer:
    def __init__(self, table: Table, name: str) -> None:
        self._table, self._name = table, name

    def __getitem__(self, key: Any) -> Any:
        key = np.asarray(strip(key)) if contents((key,)) & TABLE else key
        return self._table._moved(lambda table: getattr(table, self._name)[key])


CONTENTS[Table] = TRACED | TABLE


def _like(values: Any, labels: Any) -> Any:
    return Table(values, labels) if type(values) is not Unknown and shape_of(values) else values


def as_table(real: Any) -> Table:
    """Return a pandas object or a masked array as a `Table` of constants."""
    if isinstance(real, np.ndarray):
        return Table(np.ma.filled(real.astype(float) if real.mask.any() else real, np.nan), None)  # type: ignore[attr-defined]
    values = real.to_numpy()
    return Table(real.to_numpy(float, na_value=np.nan) if values.dtype == object else values, real)


def _table(value: Any) -> Table:
    return value if type(value) is Table else as_table(value.wrapped)


def strip(value: Any) -> Any:
    """Replace each table in `value` by its numbers."""
    if not contents((value,)) & TABLE:
        return value
    return list(map(strip, value)) if type(value) in (list, tuple) else _table(value).values


def _aligned(ufunc: np.ufunc, a: Table, b: Table) -> list[Table]:
    """Match two operands by their labels, as pandas does."""
    if a.labels is None or b.labels is None:
        return [a, b]
    if ufunc is np.matmul:
        inner = a.labels.axes[-1]
        return [a, b if b.labels.index.equals(inner) else b.reindex(inner)]
    if all(map(lambda u, v: u.equals(v), a.labels.axes[::-1], b.labels.axes[::-1])):
        return [a, b]
    if a.ndim < b.ndim:
        return _aligned(ufunc, b, a)[::-1]
    goals = a.labels.align(b.labels, axis=1 if a.ndim > b.ndim else None)
    return [
        t._moved(lambda own, g=goal: own.reindex_like(g))
        for t, goal in zip((a, b), goals, strict=True)
    ]


def labelled(kind: type, data: Any, *args: Any, **options: Any) -> Table:
    """Stand in for the constructor of a Series or a DataFrame."""
    values = as_array(data)
    return Table(values.copy(), kind(np.zeros(values.shape), *args, **options))


def _masked(data: Any, mask: Any = False) -> Table:
    return Table(call(np.where, mask, np.nan, data), None)


def _apply(function: Function, args: tuple, options: dict[str, Any]) -> Any:
    direct = [a for a in args if type(a) not in (list, tuple) and contents((a,)) & TABLE]
    tables = list(map(_table, direct))
    if len(direct) == len(args) == 2 and isinstance(function, np.ufunc):
        args = tuple(tables := _aligned(function, *tables))
    args, options = tuple(map(strip, args)), {k: strip(v) for k, v in options.items()}
    result = call(_SKIPPING.get(function, function) if tables else function, *args, **options)
    if not tables or not isinstance(result, StandIn):
        return result
    labels = max(tables, key=lambda table: table.ndim).labels
    if isinstance(function, np.ufunc) or function in _SKIPPING or function in _KEEPING:
        if labels is not None and result.shape and result.shape != labels.shape:
            axes = [axis for axis in labels.axes if (len(axis),) == result.shape]
            if not axes:
                return result
            reduced_rows = options.get("axis") in (0, "index")
            labels = sys.modules["pandas"].Series(0.0, axes[-1 if reduced_rows else 0])
        return _like(result, labels)
    return result


_KEEPING = {np.clip, np.cumsum, np.cumprod, np.copy}
HANDLERS[TABLE] = _apply
RULES[np.ma.array] = RULES[np.ma.masked_array] = _masked
RULES[np.ma.masked_where] = lambda condition, a: _masked(a, condition)
RULES[np.ma.masked_invalid] = lambda a: _masked(a, ~call(np.isfinite, a))
for _name in "sum", "mean", "std", "var":  # In older NumPy these are objects that hide their code.
    RULES[getattr(np.ma, _name)] = partial(call, getattr(np, _name))
    _SKIPPING[getattr(np.ma, _name)] = _SKIPPING[getattr(np, _name)]

"""Functions that only move numbers. Each is NumPy's own, applied to addresses."""

from math import prod
from typing import Any

import numpy as np
from scipy import linalg

from fastada.backends.linking import Function
from fastada.tracing.arrays.array import (
    Array,
    as_array,
    common_kind,
    contiguous,
    fresh,
    from_addresses,
)
from fastada.tracing.arrays.base import LINEAR, RULES, TRACED, Unknown, call, contents, rule
from fastada.tracing.record.regions import ACTIVE
from fastada.tracing.record.steps import TAKE

# Those that take one array, and those that take a sequence of them.
_OF_ONE = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.matrix_transpose),
    *(np.flip, np.fliplr, np.flipud, np.roll, np.rot90, np.tile, np.repeat, np.resize, np.delete),
    *(np.diagonal, np.diag, np.diagflat, np.tril, np.triu, np.broadcast_to, np.take_along_axis),
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.split, np.array_split, np.hsplit, np.vsplit),
    *(np.fft.fftshift, np.fft.ifftshift, np.lib.stride_tricks.sliding_window_view),
    linalg.circulant,
)
_OF_SEQUENCE = np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack, np.block


def _of_one(function: Function) -> Function:
    def move(a: Any, *args: Any, **options: Any) -> Any:
        a = as_array(a)
        moved = function(a.addresses, *args, **options)
        return list(map(a.derived, moved)) if isinstance(moved, list | tuple) else a.derived(moved)

    return move


def combine(function: Function, values: Any) -> Any:
    """Return the new array or arrays that `function` makes from a list of addresses."""
    arrays = [as_array(value) for value in values]
    level, kind = max(a.buffer.level for a in arrays), common_kind({a.kind for a in arrays})
    moved = function([a.addresses for a in arrays])
    if isinstance(moved, list | tuple):
        return tuple(from_addresses(arrays[0].record, m.copy(), level, kind) for m in moved)
    return from_addresses(arrays[0].record, moved.astype(np.int32, copy=False), level, kind)


def _of_sequence(function: Function) -> Function:
    def move(values: Any, *args: Any, dtype: Any = None, **options: Any) -> Any:
        return combine(lambda addresses: function(addresses, *args, **options), values)

    return move


def _of_each(function: Function) -> Function:
    return lambda *values, **options: combine(lambda a: function(*a, **options), values)


RULES.update({function: _of_one(function) for function in _OF_ONE})
RULES.update({function: _of_sequence(function) for function in _OF_SEQUENCE})
RULES.update(
    {f: _of_each(f) for f in (np.meshgrid, np.broadcast_arrays, linalg.block_diag, linalg.toeplitz)}
)
LINEAR.update(_OF_ONE, _OF_SEQUENCE)


@rule(np.block)
def _block(arrays: Any) -> Any:
    if type(arrays[0]) is list:
        return call(
            np.vstack, [call(np.hstack, [call(np.atleast_2d, a) for a in row]) for row in arrays]
        )
    return call(np.hstack, arrays)


@rule(np.reshape, kind=LINEAR)
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    a = as_array(a)
    if a.listing is None and order == "C" and a.size:
        shape = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
        if shape.count(-1) == 1 and all(shape):
            shape = tuple(a.size // -prod(shape) if n == -1 else n for n in shape)
        if shape and prod(shape) == a.size and min(shape) > 0:
            return Array(a.record, a.buffer, shape, a.kind)
    return a.derived(a.addresses.reshape(shape, order=order))


@rule(np.ravel, kind=LINEAR)
def ravel(a: Any, order: str = "C") -> Any:
    a = as_array(a)
    if order in "AK" and a.ndim > 1:
        return Unknown("reads a variable in the order of its memory")
    return (
        reshape(a, -1)
        if a.listing is None and order == "C"
        else a.derived(a.addresses.ravel(order))
    )


@rule(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return call(np.concatenate, [arr, values], axis=axis)


@rule(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    return combine(lambda a: np.insert(a[0], obj, a[1], axis), (arr, values))


@rule(np.pad, kind=LINEAR)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Any:
    if mode == "constant":
        values = array, constant_values
        return combine(lambda a: np.pad(a[0], pad_width, constant_values=a[1]), values)
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        return Unknown(f"pads a variable in the mode {mode!r}, which is not traced")
    return combine(lambda a: np.pad(a[0], pad_width, mode), (array,))


@rule(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    count = min(a.shape)
    a[(np.arange(count),) * a.ndim] = call(np.resize, val, count)


@rule(np.put)
def _put(a: Any, ind: Any, v: Any) -> None:
    a[np.unravel_index(np.asarray(ind) % a.size, a.shape)] = call(np.resize, v, np.shape(ind))


@rule(np.take, kind=LINEAR)
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    a = as_array(a)
    if not contents((indices,)) & TRACED:
        return a.derived(a.addresses.take(indices, axis))
    if axis is None or a.ndim == 1:
        return look_up(a, indices)
    indices, axis = as_array(indices), axis % a.ndim
    rows = call(np.moveaxis, a, axis, 0) if axis else a
    width = prod(rows.shape[1:])
    found = look_up(rows, reshape(indices, (-1, 1)) * width + np.arange(width))
    found = reshape(found, indices.shape + rows.shape[1:])
    own = range(indices.ndim)
    return call(np.moveaxis, found, own, [axis + k for k in own]) if axis else found


def look_up(table: Array, indices: Any) -> Any:
    """Index the flattened table, with indices that may differ in each replay."""
    indices, record = as_array(indices), table.record
    places, details = (
        contiguous(indices),
        (contiguous(table), table.size, table.buffer.level == ACTIVE),
    )
    out = record.allocate(indices.size)
    record.add(TAKE, out, record.describe(details), indices.size, places)
    level = max(table.buffer.level, indices.buffer.level)
    return fresh(
        record, out, indices.shape, level if table.buffer.level else min(level, 1), table.kind
    )

"""The stand-in for a real array: an array of addresses.

Whatever only moves numbers is NumPy's own function applied to the addresses, so it needs no
derivative, and views alias exactly as NumPy's do. A fresh result's addresses are consecutive, and
are written out only when something needs them.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.tracing.arrays.base import (
    CONTENTS,
    NUMBERS,
    TRACED,
    StandIn,
    Unknown,
    call,
    contents,
    refuse,
)
from fastada.tracing.arrays.scalar import Scalar, scalar
from fastada.tracing.record.program import Shape
from fastada.tracing.record.record import CURRENT, Record
from fastada.tracing.record.regions import ACTIVE, CONSTANT, DATA, Region
from fastada.tracing.record.steps import SAME, VALUES, Walk

Addresses = NDArray[np.int32]
DTYPES = {"f": np.dtype(float), "i": np.dtype(int), "b": np.dtype(bool)}
_KINDS = {float: "f", int: "i", bool: "b"}
#: Holds zero in every record, so that NumPy's own padding with zeros is right for addresses too.
ZERO = 0


class Buffer:
    """What an array shares with its views.

    Unless `irregular`, its addresses run from `start` in steps of `step`, which is 1 or 0.
    """

    __slots__ = (
        "addresses",
        "irregular",
        "is_callers",
        "level",
        "region",
        "start",
        "step",
        "values",
    )

    def __init__(self, start: int, level: int, region: Region | None = None, step: int = 1) -> None:
        self.start, self.level, self.region, self.step = start, level, region, step
        self.addresses: Addresses | None = None
        self.irregular = self.is_callers = False
        #: Its numbers, while they are the constants that it was made from.
        self.values: NDArray[np.float64] | None = None

    def expose(self) -> int:
        """Have the numbers stored, though their region may be fused. Return the first address."""
        if self.region:
            self.region.exposed = True
        return self.start


class Array(StandIn):
    """`whole` if it is all of its buffer, in C order. `kind` is that of its dtype."""

    __slots__ = ("buffer", "kind", "listing", "record", "shape", "whole")

    def __init__(
        self,
        record: Record,
        buffer: Buffer,
        shape: Shape,
        kind: str = "f",
        listing: Addresses | None = None,
    ) -> None:
        self.record, self.buffer, self.shape, self.kind = record, buffer, shape, kind
        self.listing, self.whole = listing, listing is None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[self.kind]

    @property
    def real(self) -> "Array":
        return self

    @property
    def imag(self) -> NDArray[np.float64]:
        return np.zeros(self.shape)

    @property
    def addresses(self) -> Addresses:
        if self.listing is None:
            buffer = self.buffer
            if buffer.addresses is None:
                start, size = buffer.expose(), prod(self.shape)
                if buffer.step:
                    buffer.addresses = np.arange(start, start + size, dtype=np.int32)
                else:
                    buffer.addresses, buffer.irregular = np.full(size, start, np.int32), True
            self.listing = buffer.addresses.reshape(self.shape)
        return self.listing

    def layout(self) -> tuple[int, Sequence[int]] | None:
        """Return the first address and the strides, if there are such."""
        buffer = self.buffer
        if buffer.irregular:
            return None
        if self.listing is None:
            return buffer.expose(), c_strides(self.shape, buffer.step)
        return self.listing.item(0), [stride >> 2 for stride in self.listing.strides]

    def walk(self, shape: Shape) -> Walk:
        """Return how to read the array, broadcast to `shape`."""
        layout = self.layout()
        if layout and (walk := strided(VALUES, layout[0], self.shape, layout[1], shape)):
            return walk
        addresses = self.addresses
        return self.record.listed(addresses if shape == self.shape else spread(addresses, shape))

    def derived(self, addresses: Any) -> Any:
        """Return the stand-in for what NumPy made from this array's addresses."""
        is_view = type(addresses) is np.ndarray and addresses.base is self.buffer.addresses
        if is_view and addresses.size and addresses.ndim:
            return Array(self.record, self.buffer, addresses.shape, self.kind, addresses)
        return from_addresses(self.record, addresses, self.buffer.level, self.kind)

    def __getitem__(self, key: Any) -> Any:
        buffer, kind = self.buffer, type(key)
        if kind is np.int64:
            key, kind = int(key), int
        if kind is int and len(self.shape) == 1 and buffer.level:
            if self.listing is None and buffer.addresses is None and 0 <= key < self.shape[0]:
                return scalar(self.record, buffer.expose() + key * buffer.step, self.kind)
            return scalar(self.record, self.addresses.item(key), self.kind)
        if buffer.values is not None and self.whole and kind in NUMBERS and len(self.shape) == 1:
            return self.dtype.type(buffer.values[key])
        if kind is Array and key.kind == "i" and key.buffer.level:
            return call(np.take, self, key, axis=0)
        return self.derived(self.addresses[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        buffer, kind = self.buffer, type(value)
        self.record.has_effects |= buffer.is_callers
        buffer.values = None
        if type(key) is Array and key.kind == "b" and key.shape == self.shape and is_single(value):
            key, value, kind = ..., call(np.where, key, value, self), Array
        if kind is Scalar and self.kind == "f":
            source, level = value.address, ACTIVE
        else:
            value = as_array(value if self.kind == "f" else call(np.asarray, value, self.dtype))
            if (
                self.whole
                and value.shape == self.shape
                and _is_everything(key)
                and self._adopt(value)
            ):
                return
            source, level = value.addresses, value.buffer.level
        self.addresses[key] = source
        buffer.irregular = True
        if level > buffer.level:
            buffer.level = level

    def _adopt(self, value: "Array") -> bool:
        """Take the numbers of a fresh result without listing them, if there are no views."""
        mine, its = self.buffer, value.buffer
        if mine.addresses is not None or not value.whole or its.irregular:
            return False
        mine.start, mine.level, mine.region, mine.step = its.start, its.level, its.region, its.step
        return True

    def copy(self, order: str = "C") -> "Array":
        buffer = self.buffer
        if self.whole and not buffer.irregular:
            own = Buffer(buffer.start, buffer.level, buffer.region, buffer.step)
            return Array(self.record, own, self.shape, self.kind)
        return from_addresses(self.record, self.addresses.copy(order), buffer.level, self.kind)  # type: ignore[arg-type]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Return the present values, if no slope is lost by it. A guard checks them in replays."""
        record, level = self.record, self.buffer.level
        if level == ACTIVE:
            return StandIn.__array__(self)
        start = contiguous(self)
        values = record.value(start, self.size).reshape(self.shape)
        if level == DATA:
            record.has_guards = True
            record.add(SAME, start, record.block(values), self.size)
        return values.astype(dtype or self.dtype)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError("the truth value of an array with more than one element is ambiguous")
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())


CONTENTS[Array] = TRACED


class Empty(np.ndarray):
    """An array with no elements, such as a mask can select. Any stand-in can be put into it."""

    def _unchanged(self, *operands: object) -> "Empty":
        return self

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __setitem__ = _unchanged  # type: ignore[assignment]


def _is_everything(key: Any) -> bool:
    return key is ... or (type(key) is slice and key == slice(None))


def is_single(value: Any) -> bool:
    return type(value) in NUMBERS or issubclass(type(value), Scalar)


def c_strides(shape: Shape, step: int = 1) -> list[int]:
    strides = []
    for length in reversed(shape):
        strides.append(step)
        step *= length
    return strides[::-1]


def spread(addresses: Addresses, shape: Shape) -> Addresses:
    """Broadcast into a new array, faster than `np.broadcast_to` makes its view."""
    result = np.empty(shape, np.int32)
    result[...] = addresses
    return result


def strided(
    source: int, offset: int, own: Shape, strides: Sequence[int], shape: Shape
) -> Walk | None:
    """Return the walk over an array of shape `own`, broadcast to `shape`, if two loops make it."""
    loops: list[tuple[int, int]] = []
    for axis, length in enumerate(shape, len(own) - len(shape)):
        stride = strides[axis] if axis >= 0 and own[axis] > 1 else 0
        if length == 1:
            continue
        if loops and loops[-1][1] == length * stride:
            loops[-1] = loops[-1][0] * length, stride
        else:
            loops.append((length, stride))
    if len(loops) > 2:
        return None
    (_, down), (columns, across) = ([(1, 0), (1, 0), *loops])[-2:]
    return source, offset, columns, down, across


def fresh(record: Record, start: int, shape: Shape, level: int, kind: str = "f") -> Any:
    """Return the stand-in for the consecutive numbers that a step has written."""
    return (
        Array(record, Buffer(start, level), shape, kind) if shape else scalar(record, start, kind)
    )


def from_addresses(record: Record, addresses: Any, level: int, kind: str) -> Any:
    """Return the stand-in for a new array of addresses, or for one address."""
    if addresses.ndim == 0:
        if level == CONSTANT:
            return DTYPES[kind].type(record.value(int(addresses), 1)[0])
        return scalar(record, int(addresses), kind)
    if addresses.size == 0:
        return Empty(addresses.shape, DTYPES[kind])
    return _listed_array(record, addresses, level, kind)


def _listed_array(record: Record, addresses: Addresses, level: int, kind: str) -> Array:
    buffer = Buffer(ZERO, level)
    buffer.irregular = True
    buffer.addresses = addresses if addresses.base is None else addresses.base
    return Array(record, buffer, addresses.shape, kind, addresses)


def as_array(value: Any) -> Array:
    """Return anything real as an `Array`, even if it is constant or has no axes."""
    kind = type(value)
    if kind is Array:
        return value
    record = CURRENT.get()
    if issubclass(kind, Scalar):
        return Array(record, Buffer(value.address, ACTIVE), (), value.kind)
    if kind is Unknown:
        value.refuse()
    if (kind is list or isinstance(value, tuple)) and contents(value) & TRACED:
        levels, kinds = {CONSTANT}, set[str]()
        addresses = np.array(_nested_addresses(record, value, levels, kinds), np.int32)
        return _listed_array(record, addresses, max(levels), common_kind(kinds))
    if hasattr(kind, "as_real_array"):
        return as_array(value.as_real_array())
    values = np.asarray(value)
    if values.dtype.kind not in "biuf":
        refuse(f"computes with an array of type {values.dtype}")
    buffer = Buffer(record.block(values), CONSTANT)
    buffer.values = record.blocks[-1][1]
    return Array(record, buffer, values.shape, kind_of(values))


def _nested_addresses(record: Record, items: Any, levels: set[int], kinds: set[str]) -> list[Any]:
    addresses: list[Any] = []
    for item in items:
        kind = type(item)
        if kind is Scalar:
            addresses.append(item.address)
            levels.add(ACTIVE)
            kinds.add("f")
        elif kind in NUMBERS:
            addresses.append(record.number(item))
            kinds.add(kind_of(item))
        elif kind is list or kind is tuple:
            addresses.append(_nested_addresses(record, item, levels, kinds))
        else:
            array = as_array(item)
            addresses.append(array.addresses)
            levels.add(array.buffer.level)
            kinds.add(array.kind)
    return addresses


def kind_of(value: Any) -> str:
    """Return "f", "i" or "b"."""
    kind = _KINDS.get(type(value)) or value.dtype.kind
    return "i" if kind == "u" else kind


def common_kind(kinds: set[str]) -> str:
    return "f" if "f" in kinds else "i" if "i" in kinds else "b"


def contiguous(array: Array) -> int:
    """Return the address of the array's numbers in C order, copying them there if need be."""
    buffer = array.buffer
    if array.whole and not buffer.irregular and buffer.step:
        return buffer.expose()
    if array.size == 1:
        return array.addresses.item()
    if array.listing is not None and not buffer.irregular and array.listing.flags.c_contiguous:
        return array.listing.item(0)
    return call(np.positive, array).buffer.expose()

"""Values as compiled code sees them: records with attributes, and floats that never raise."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np


class Record:
    """A record whose fields are attributes, as in compiled code. NumPy's own hide some names."""

    __slots__ = ("_record",)
    _record: np.void

    def __new__(cls, record: np.void) -> "Record":
        self = object.__new__(_class_for(record.dtype))
        self._record = record
        return self

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self, name, value)


@cache
def _class_for(dtype: np.dtype[np.void]) -> type[Record]:
    # Properties take half as long as `__getattr__`, and the solver does little but read fields.
    fields = {name: _field(name, dtype[name]) for name in dtype.names or ()}
    return type("Record", (Record,), {"__slots__": (), **fields})


def _field(name: str, dtype: np.dtype[Any]) -> property:
    def write(self: Record, value: Any) -> None:
        self._record[name] = value._record if dtype.names else value

    if dtype.names:
        return property(lambda self: Record(self._record[name]), write)
    return property(lambda self: self._record[name], write)


class Records:
    """An array whose elements are `Record`s."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: int | slice) -> Any:
        return for_kernel(self._array[index])

    def __setitem__(self, index: int, record: Record) -> None:
        self._array[index] = record._record


def for_kernel(value: Any) -> Any:
    """Convert an argument or a constant. Arrays and records still share their memory."""
    if type(value) is float:
        return np.float64(value)
    if isinstance(value, np.ndarray):
        return Records(value) if value.dtype.names else value
    if isinstance(value, np.void):
        return Record(value)
    return _map_tuple(for_kernel, value)


def for_caller(value: Any) -> Any:
    """Convert a result to Python's own numbers, as Numba does."""
    if isinstance(value, Record):
        return value._record
    return value.item() if isinstance(value, np.generic) else _map_tuple(for_caller, value)


def _map_tuple(convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    return getattr(type(value), "_make", tuple)(map(convert, value))

"""Values as compiled code sees them: records with attributes, and floats that never raise."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Record:
    """A record whose fields are attributes, as in compiled code. NumPy's own hide some names."""

    def __init__(self, record: np.void) -> None:
        vars(self)["_record"] = record

    def __getattr__(self, name: str) -> Any:
        field = self._record[name]
        return Record(field) if type(field) is np.void else field

    def __setattr__(self, name: str, value: Any) -> None:
        self._record[name] = value._record if type(value) is Record else value

    __getitem__, __setitem__ = __getattr__, __setattr__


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

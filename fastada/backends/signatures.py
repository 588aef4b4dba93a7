"""The types of a kernel's arguments, and its two ways in, described without importing Numba."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastada.backends.linking import Function


class Array(NamedTuple):
    """The type of a C-order array."""

    dtype: DTypeLike
    ndim: int


VECTOR, MATRIX = Array(np.float64, 1), Array(np.float64, 2)
#: Each argument is `int`, `float`, `bool`, an `Array`, or a tuple of those.
Signature = tuple[object, ...]


class Entry(NamedTuple):
    #: For Python. It does not check its arguments' types, and takes read-only arrays too.
    call: Function
    #: For `call_at`. A kernel that is called so is compiled once, however many kernels call it.
    address: int


def type_of(value: object) -> object:
    """Return the type, for a signature, of a number, a C-order array or a tuple of those."""
    if isinstance(value, np.ndarray):
        return Array(value.dtype, value.ndim)
    return tuple(map(type_of, value)) if isinstance(value, tuple) else type(value)

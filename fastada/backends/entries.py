"""Kernels of one signature, in the current call's tier, described without importing Numba."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastada.backends.cpu.interrupts import holding_interrupts
from fastada.backends.linking import Function
from fastada.backends.python import entries as plain
from fastada.backends.python.kernels import kernel
from fastada.backends.tiers import is_plain, timed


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


def entry(
    function: Function, signature: Signature, *, vectorised: bool = False, **bindings: Any
) -> Entry:
    """Link `function` with `bindings`, and unless the call is plain, compile or load it.

    If `vectorised`, what it imports from `math` by name is compiled from `cpu.elementary`.
    """
    if is_plain():
        linked = kernel(function, **bindings)
        return Entry(timed(linked), plain.address_of(linked))
    with holding_interrupts():  # An interrupted import could leave Numba half loaded.
        from fastada.backends.cpu.entries import compile_entry

    return compile_entry(function, signature, vectorised, bindings)


def type_of(value: object) -> object:
    """Return the type, for a signature, of a number, a C-order array or a tuple of those."""
    if isinstance(value, np.ndarray):
        return Array(value.dtype, value.ndim)
    return tuple(map(type_of, value)) if isinstance(value, tuple) else type(value)

"""Kernels of one signature, in the current call's tier. Only the compiled one needs Numba."""

from typing import Any

from fastada.backends.cpu.interrupts import holding_interrupts
from fastada.backends.linking import Function
from fastada.backends.python import entries as plain
from fastada.backends.python.kernels import kernel
from fastada.backends.signatures import MATRIX, VECTOR, Array, Entry, Signature, type_of
from fastada.backends.tiers import is_plain, timed

__all__ = ["MATRIX", "VECTOR", "Array", "Entry", "entry", "type_of"]


def entry(
    function: Function, signature: Signature, *, vectorised: bool = False, **bindings: Any
) -> Entry:
    """Link `function` with `bindings`, and unless the call is plain, compile or load it.

    If `vectorised`, what it imports from `math` by name is compiled from `cpu.elementary`.
    """
    if is_plain():
        linked = timed(kernel(function, **bindings))
        return Entry(linked, plain.address_of(linked))
    with holding_interrupts():  # An interrupted import could leave Numba half loaded.
        from fastada.backends.cpu.entries import compile_entry

    return compile_entry(function, signature, vectorised, bindings)

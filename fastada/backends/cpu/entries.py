"""Compile kernels of one signature, to call from Python without dispatch, or by address."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import config, from_dtype, types

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.elementary import VECTORISED
from fastada.backends.cpu.interrupts import holding_interrupts
from fastada.backends.linking import Function
from fastada.backends.python import entries as plain
from fastada.backends.signatures import Array, Entry, Signature

_SCALARS = {int: types.intp, float: types.float64, bool: types.boolean}


def compile_entry(
    function: Function, signature: Signature, vectorised: bool, bindings: Mapping[str, Any]
) -> Entry:
    """The compiled tier of `backends.entries.entry`."""
    compiled = kernel(function, **{**(VECTORISED if vectorised else {}), **bindings})
    return entry_of(compiled, tuple(map(numba_type, signature)))


def numba_type(kind: Any) -> Any:
    """Translate one argument of a `Signature`."""
    if isinstance(kind, Array):
        return types.Array(from_dtype(np.dtype(kind.dtype)), kind.ndim, "C")
    return types.Tuple([*map(numba_type, kind)]) if isinstance(kind, tuple) else _SCALARS[kind]


def entry_of(kernel: Any, signature: tuple[Any, ...]) -> Entry:
    """Compile or load `kernel` for `signature`."""
    if config.DISABLE_JIT:
        return Entry(kernel, plain.address_of(kernel))
    with holding_interrupts(), _without_collections():
        kernel.compile(signature)
        compiled = kernel.overloads[signature]
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return Entry(kernel.get_overload(signature), int(address))


@contextmanager
def _without_collections() -> Iterator[None]:
    """Searching the compiler's many objects for cycles takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

"""Kernels of one signature, to call from Python without dispatch or from others by address.

A kernel that is called by address is compiled once, however many kernels call it.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from fastada.backends.cpu.interrupts import holding_interrupts
from fastada.backends.cpu.objectives import address_of
from fastada.backends.linking import Function
from fastada.backends.python import entries as plain

VECTOR, MATRIX = types.float64[::1], types.float64[:, ::1]


class Entry(NamedTuple):
    #: For Python. It does not check its arguments' types, and takes read-only arrays too.
    call: Function
    #: For `call_at`.
    address: int


def entry(kernel: Any, signature: tuple[Any, ...]) -> Entry:
    """Compile or load `kernel` for `signature`."""
    if config.DISABLE_JIT:
        return Entry(kernel, plain.address_of(kernel))
    with holding_interrupts(), _without_collections():
        address = address_of(kernel, signature)
    return Entry(kernel.get_overload(signature), address)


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


@intrinsic
def call_at(typing: Any, address: Any, arguments: Any) -> Any:
    """Call an entry that returns an integer, with a tuple of exactly its argument types."""
    signature = tuple(map(types.unliteral, arguments))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convention = context.call_conv
        pointer = convention.get_function_type(types.int64, signature).as_pointer()
        function = builder.inttoptr(values[0], pointer)
        unpacked = cgutils.unpack_tuple(builder, values[1])
        return convention.call_function(builder, function, types.int64, signature, unpacked)[1]

    return types.int64(types.intp, types.Tuple(signature)), generate


@intrinsic
def pointer_to(typing: Any, value: Any) -> Any:
    """Return a pointer to a copy of `value`, which lasts until the caller returns.

    Numba passes a tuple of arrays word by word, which is slow to compile and to run.
    """

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        slot = cgutils.alloca_once(builder, context.get_data_type(value))
        context.pack_value(builder, value, values[0], slot)
        return slot

    return types.CPointer(value)(value), generate

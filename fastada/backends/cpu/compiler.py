"""The one home of the CPU's compile flags."""

from contextlib import ExitStack, suppress
from typing import Any

import numba
from numba.core import event

from fastada.backends.cpu import intrinsics, lanes
from fastada.backends.cpu.cache import KernelCache
from fastada.backends.cpu.fingerprint import Opaque, fingerprint
from fastada.backends.cpu.interrupts import holding_interrupts
from fastada.backends.cpu.subroutines import register_subroutine
from fastada.backends.linking import Function, link
from fastada.backends.python import intrinsics as plain_intrinsics
from fastada.backends.python import kernels as plain


@holding_interrupts()
def kernel(function: Function, **bindings: Any) -> Any:
    """Compile `function` on its first call, and keep the result on disk.

    It runs without the GIL and cannot allocate. For `bindings`, see `link`.
    """
    if numba.config.DISABLE_JIT:
        return plain.kernel(function, **bindings)
    return link(function, _callee, bindings, entry=_cached)


@holding_interrupts()
def subroutine(function: Function, **bindings: Any) -> Any:
    """Return `function` in a form that ``@njit`` code can call."""
    if numba.config.DISABLE_JIT:
        return plain.kernel(function, **bindings)
    return link(function, _callee, bindings)


def _flags(function: Function) -> dict[str, Any]:
    # Never fastmath=True: it deletes the checks for NaN and infinity.
    reorder = {"reassoc", "contract"} if getattr(function, "reorder_sums", False) else False
    return {"error_model": "numpy", "fastmath": reorder, "_nrt": False}


def _callee(function: Function) -> Any:
    if function.__module__ == plain_intrinsics.__name__:
        return (vars(intrinsics) | vars(lanes))[function.__name__]
    # A loop that calls a rule is vectorised only if the rule is inlined.
    inline = getattr(function, "inline", function.__module__.startswith("fastada.rules."))
    return register_subroutine(function, forceinline=inline, **_flags(function))


def _entry_point(function: Function) -> Any:
    return numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_flags(function))


def _cached(function: Function) -> Any:
    dispatcher = _entry_point(function)
    dispatcher.compile = holding_interrupts()(dispatcher.compile)
    with suppress(Opaque):  # Such a kernel is compiled in each process.
        key = fingerprint(function, _entry_point, _callee)
        dispatcher._cache = KernelCache(key)
        # A user's cached function may bring an older copy of this kernel's symbols.
        function.__qualname__ += f"_{key[:12]}"
    return dispatcher


class _OurCompiles(event.Listener):
    """Covers our plain ``@njit`` functions, such as the loop around a user's objective."""

    def __init__(self) -> None:
        self._holds: list[ExitStack] = []  # Numba's lock lets in one thread at a time.

    def on_start(self, started: Any) -> None:
        self._holds.append(hold := ExitStack())
        if str(getattr(started.data["dispatcher"], "__module__", "")).startswith("fastada."):
            hold.enter_context(holding_interrupts())

    def on_end(self, ended: Any) -> None:
        if self._holds:  # It is empty if the start was itself interrupted.
            self._holds.pop().close()


event.register("numba:compile", _OurCompiles())

"""The one home of the CPU's compile flags."""

from contextlib import suppress
from typing import Any

import numba

from fastada.backends.cpu.cache import KernelCache
from fastada.backends.cpu.fingerprint import Opaque, fingerprint
from fastada.backends.cpu.interrupts import holding_interrupts
from fastada.backends.cpu.subroutines import register_subroutine
from fastada.backends.linking import Function, link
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

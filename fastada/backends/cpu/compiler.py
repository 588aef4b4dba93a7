"""The one home of the CPU's compile flags and disk cache."""

import contextlib
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numba

from fastada.backends.cpu.subroutines import register_subroutine
from fastada.backends.linking import Function, link


def kernel(function: Function, **bindings: Any) -> Any:
    """Compile `function` on its first call, and keep the result on disk.

    It runs without the GIL and cannot allocate. It must not close over a function,
    which would defeat the cache: pass those as `bindings` (see `link`).
    """
    return link(function, _callee, bindings, entry=_cached)


def subroutine(function: Function, **bindings: Any) -> Any:
    """Return `function` in a form that ``@njit`` code can call."""
    return link(function, _callee, bindings)


def _flags(function: Function) -> dict[str, Any]:
    # Never fastmath=True: it deletes the checks for NaN and infinity.
    reorder = {"reassoc", "contract"} if getattr(function, "reorder_sums", False) else False
    return {"error_model": "numpy", "fastmath": reorder, "_nrt": False}


def _callee(function: Function) -> Any:
    # A loop that calls a rule is vectorised only if the rule is inlined.
    inline = getattr(function, "inline", function.__module__.startswith("fastada.rules."))
    return register_subroutine(function, forceinline=inline, **_flags(function))


def _cached(function: Function) -> Any:
    # Numba notices edits to the entry point's own file only, not to its callees'.
    function.__qualname__ += f"_{_source_digest()}"
    dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_flags(function))
    with contextlib.suppress(RuntimeError):  # No writable folder: compile in each process.
        dispatcher.enable_caching()
    return dispatcher


@cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]

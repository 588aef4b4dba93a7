"""Run code that is written in vector operations on one large work array, on several cores."""

from typing import Any

import numpy as np

from fastada.backends.cpu.threads import map_ranges
from fastada.backends.host import link_on_host, operation
from fastada.backends.linking import Function, marked
from fastada.backends.python.intrinsics import columns

# From this many columns, the work outweighs Python and the waking of threads.
THREADED_COLUMNS = 400_000
# Not the number of threads, so that sums come out the same on any number of them.
_PARTS = 4


def in_threads(function: Function, **bindings: object) -> Function:
    """Return `function` with its vector operations threaded. For `bindings`, see `link`."""
    return link_on_host(function, _launcher, bindings)


def _launcher(original: Function, bindings: dict[str, Any]) -> Function:
    from fastada.backends.cpu.compiler import kernel  # Small problems need no Numba.

    run = kernel(_on_columns, operation=original, lanes=_part_lanes, **bindings)

    def launch(w: np.ndarray, *args: object) -> Any:
        sums = map_ranges(lambda start, stop: run(w, start, stop, args), w.shape[1], _PARTS)
        if sums[0] is None:
            return None
        totals = np.sum(sums, axis=0)
        return tuple(totals) if totals.ndim else totals

    return launch


def _on_columns(w: np.ndarray, start: int, stop: int, args: tuple[float, ...]) -> Any:
    return operation(columns(w, start, stop), *args)


@marked(inline=True)
def _part_lanes(w: np.ndarray) -> range:
    # A signed index might be negative and wrap around, which keeps a loop from vectorising.
    return range(np.uint64(w.size))

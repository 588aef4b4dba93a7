"""The arrays that the fits are written to, and the statuses that only a series can have."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.fitting import messages
from fastada.solvers.status import CONVERGED, RAISED

MASKED, EMPTY, BAD_DATA, CONSTANT = range(10, 14)
# A kernel leaves these for another pass: a fit that needs more patience, or differences.
UNFINISHED, NO_DERIVATIVES = -1, -2

MESSAGES = messages.MESSAGES | {
    RAISED: "The model raised an exception.",
    MASKED: "Left out by mask.",
    EMPTY: "The series has fewer points than free parameters.",
    BAD_DATA: "The series has a NaN, an infinity, a sigma that is not positive or a negative "
    "count. nan_policy='omit' leaves out NaN points.",
    CONSTANT: "The series is flat: all its values are equal.",
}


class Results(NamedTuple):
    """One row for each fit. If the covariance is not wanted, its matrices are of size zero."""

    x: Any
    stderr: Any
    cov: Any
    fun: Any
    status: Any
    success: Any
    nit: Any
    nfev: Any

    def rows(self, first: int, stop: int) -> "Results":
        return Results(*(array[first:stop] for array in self))


def new_results(
    shape: tuple[int, ...],
    size: int,
    covariance: bool,
    dtype: Any,
    allocate: Callable[[tuple[int, ...], Any], Any] = np.empty,
) -> Results:
    """Allocate the results of fits of `size` parameters."""
    cores = (size,), (size,), (size * covariance,) * 2, ()
    reals = [allocate((*shape, *core), dtype) for core in cores]
    counts = [allocate(shape, kind) for kind in (np.int8, np.bool_, np.int32, np.int32)]
    return Results(*reals, *counts)


def summary(status: NDArray[np.int8]) -> str:
    """Count the ways in which the fits ended."""
    failed = status[status != CONVERGED]
    counts = {CONVERGED: status.size - failed.size}
    if failed.size:
        counts |= {code: np.count_nonzero(failed == code) for code in MESSAGES if code != CONVERGED}
    return "\n".join(f"{n} of {status.size}: {MESSAGES[code]}" for code, n in counts.items() if n)

"""The arrays of results, their statuses, and plain functions that fill a row of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastada.fitting import messages
from fastada.fitting.search.attempt import Attempt
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import LOWER, UPPER, Reals, Run, Work, X, variables
from fastada.solvers.status import CONVERGED, RAISED

MASKED, EMPTY, BAD_DATA, CONSTANT = range(10, 14)
# A kernel leaves these for another pass: a fit that needs second attempts, or differences.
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
    reduced_chi2: Any
    r_squared: Any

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
    goodness = [allocate(shape, dtype) for _ in range(2)]
    return Results(*reals, *counts, *goodness)


def summary(status: NDArray[np.int8]) -> str:
    """Count the ways in which the fits ended."""
    counts = {CONVERGED: status.size}
    if np.count_nonzero(status):
        failed = status[status != CONVERGED]
        counts = {code: int(np.count_nonzero(failed == code)) for code in MESSAGES}
        counts[CONVERGED] = status.size - failed.size
    return "\n".join(f"{n} of {status.size}: {MESSAGES[code]}" for code, n in counts.items() if n)


def store_status(results: Results, row: int, status: int) -> None:
    """Fill a row with a status, and with NaN for all that is not known."""
    x, stderr, cov, fun, statuses, success, nit, nfev, reduced_chi2, r_squared = results
    blank = real(0) if status == CONVERGED else real(math.nan)
    for k in range(x.shape[1]):
        x[row, k], stderr[row, k] = real(math.nan), blank
    for j in range(cov.shape[1]):
        for k in range(cov.shape[1]):
            cov[row, j, k] = blank
    fun[row], nit[row], nfev[row] = real(math.nan), 0, 0
    reduced_chi2[row] = r_squared[row] = real(math.nan)
    statuses[row], success[row] = status, status == CONVERGED


def store_point(
    results: Results, row: int, ledger: Run, best: Attempt, start: Reals, free: Sequence[int]
) -> None:
    x, _, _, fun, _, _, nit, nfev, _, _ = results
    for k in range(x.shape[1]):
        x[row, k] = real(start[k])
    for i in range(variables(best[1])):
        x[row, free[i]] = best[1][X, i]
    fun[row], nit[row], nfev[row] = best[0][0].value, ledger.nit, ledger.nfev


def store_errors(
    results: Results, row: int, w: Work, covariance: Reals, free: Sequence[int]
) -> None:
    stderr, cov = results[1], results[2]
    for i in range(variables(w)):
        for j in range(variables(w)):
            if w[LOWER, i] < w[UPPER, i] and w[LOWER, j] < w[UPPER, j]:
                entry = covariance[i, j]
                if i == j:
                    stderr[row, free[i]] = math.sqrt(entry)
                if cov.shape[1] > 0:  # numba-cuda-mlir mistakes the truth of a length.
                    cov[row, free[i], free[j]] = entry

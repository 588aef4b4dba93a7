"""One series from its data to its row of the results, as plain functions for any back end.

`fit` is a tuple: a ledger, which is a record with the settings and the evaluations spent; the
limit on one descent; the sums; the inverse curvature; and what the back end's `sum_points` needs.
"""

import math
from typing import Any

import numpy as np

from fastada.backends.linking import marked
from fastada.fitting.attempts import (
    HELD_TOLERANCE,
    NONE_HELD,
    VAGUE,
    Attempt,
    appraise,
    copy_row,
    is_clear,
    keep_better,
    look_around,
)
from fastada.fitting.covariance import residual_variance, robust_variance
from fastada.fitting.losses import POISSON
from fastada.fitting.many.results import (
    BAD_DATA,
    CONSTANT,
    EMPTY,
    MASKED,
    NO_DERIVATIVES,
)
from fastada.solvers.gauss_newton import advance_fit
from fastada.solvers.quadratic import FACTOR, GRADIENT, VALUE, curvature_at, variables
from fastada.solvers.state import LOWER, TRIAL, UPPER, Work, X
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE

real: Any = np.float64  # Bound to the working precision when the code is linked.
sum_points: Any = None  # Bound to ``(source, runs, w, sums)``, which sets the sums at the trial.


@marked(inline=True)
def advance(source: Any, runs: Any, w: Work, sums: Any) -> int:
    """A back end may bind a control that is compiled already."""
    return advance_fit(runs, w, sums)


@marked(inline=True)
def own(table: Any, row: int) -> int:
    """Return the index of a row in an array that may have one for all."""
    return row if table.shape[0] > 1 else 0


@marked(inline=True)
def data_at(chunk: Any, row: int) -> tuple[Any, Any, Any]:
    x, y, sigma = chunk[0], chunk[1], chunk[2]
    return x[own(x, row)], y[own(y, row)], sigma[own(sigma, row)]


@marked(inline=True)
def limits_at(chunk: Any, row: int) -> tuple[Any, Any, Any]:
    start, lower, upper = chunk[3], chunk[4], chunk[5]
    return start[own(start, row)], lower[own(lower, row)], upper[own(upper, row)]


@marked(inline=True)
def is_gap(x: Any, y: Any, i: int) -> bool:
    gap = math.isnan(real(y[i]))
    for k in range(x.shape[0]):
        gap |= math.isnan(real(x[k, i]))
    return gap


@marked(inline=True)
def screen(chunk: Any, row: int, free: Any, loss: int, omits_nan: bool) -> tuple[int, int]:
    """Return EVALUATE, or why the series cannot be fitted; and the points that count."""
    if not chunk[6][own(chunk[6], row)]:
        return MASKED, 0
    x, y, sigma = data_at(chunk, row)
    count, valid, varies, first = 0, True, False, real(0)
    for i in range(len(y)):
        if not (omits_nan and is_gap(x, y, i)):
            value = real(y[i])
            first = value if count == 0 else first
            valid &= math.isfinite(value) & (real(sigma[own(sigma, i)]) > real(0))
            valid &= (loss != POISSON) | (value >= real(0))
            for k in range(x.shape[0]):
                valid &= math.isfinite(real(x[k, i]))
            varies |= value != first
            count += 1
    start, lower, upper = limits_at(chunk, row)
    feasible, movable = True, 0
    for k in range(len(start)):
        at = real(start[k])
        feasible &= math.isfinite(at) & (real(lower[k]) <= at) & (at <= real(upper[k]))
    for i in range(len(free)):
        movable += real(lower[free[i]]) < real(upper[free[i]])
    if not valid:
        return BAD_DATA, count
    if count < max(movable, 1):
        return EMPTY, count
    if count > 1 and not varies:
        return CONSTANT, count
    return EVALUATE if feasible else BAD_START, count


@marked(inline=True)
def open_ledger(ledger: Any, w: Work, count: int) -> None:
    """Adapt a copy of the settings, whose `tol` is for one point, to a series of `count`."""
    freedom = count
    for i in range(variables(w)):
        freedom -= w[LOWER, i] < w[UPPER, i]
    ledger.freedom = real(max(freedom, 1))
    ledger.tol *= math.sqrt(real(count))


@marked(inline=True)
def load_start(w: Work, chunk: Any, row: int, free: Any) -> None:
    start, lower, upper = limits_at(chunk, row)
    for i in range(variables(w)):
        k = free[i]
        w[TRIAL, i], w[LOWER, i], w[UPPER, i] = real(start[k]), real(lower[k]), real(upper[k])


@marked(inline=True)
def first_attempt(fit: Any, best: Attempt) -> int:
    status = _descend(fit, best, False, NONE_HELD)
    return NO_DERIVATIVES if status == BAD_START and math.isfinite(fit[2][VALUE]) else status


@marked(inline=True)
def needs_more(status: int, w: Work) -> bool:
    return status != BAD_START and status != NO_DERIVATIVES and not is_clear(status, w)


def further_attempts(fit: Any, status: int, best: Attempt, other: Attempt) -> int:
    """Go on as `curve_fit` does. The other attempt must have had its start loaded."""
    if has_budget(fit):
        status = keep_better(fit, status, best, other, True)
    status = look_around(fit, status, best, other)
    appraise(best[0][0], best[1], fit[3])
    return status


@marked(inline=True)
def _descend(fit: Any, attempt: Attempt, relative: bool, held: int) -> int:
    ledger, patience, sums, inverse, source = fit[0][0], fit[1], fit[2], fit[3], fit[4]
    runs, w = attempt
    runs[0] = fit[0][0]
    run = runs[0]
    run.nfev, run.nit, run.relative = 0, 0, 1 if relative else 0
    run.maxfun = min(patience, ledger.maxfun - ledger.nfev)
    lower = upper = real(0)
    if held != NONE_HELD:
        run.tol, lower, upper = real(HELD_TOLERANCE), w[LOWER, held], w[UPPER, held]
        w[LOWER, held] = w[UPPER, held] = w[TRIAL, held]
    status = EVALUATE
    while status == EVALUATE:
        sum_points(source, runs, w, sums)
        _ignore_fixed(w, sums, held)
        status = advance(source, runs, w, sums)
    if held != NONE_HELD:
        w[LOWER, held], w[UPPER, held] = lower, upper
    ledger.nfev += run.nfev
    ledger.nit += run.nit
    if status != BAD_START:
        appraise(run, w, inverse)
        for i in range(variables(w)):
            w[VAGUE, i] = w[VAGUE, i] if w[LOWER, i] < w[UPPER, i] else real(0)
    return status


@marked(inline=True)
def _ignore_fixed(w: Work, sums: Any, held: int) -> None:
    """Take out of the sums the parameters that this series alone fixes, by equal bounds."""
    n = variables(w)
    for i in range(n):
        if w[LOWER, i] == w[UPPER, i] and i != held:
            sums[GRADIENT + i] = real(0)
            for j in range(n):
                sums[curvature_at(n, max(i, j), min(i, j))] = real(0)


def descend(fit: Any, attempt: Attempt, relative: bool, held: int) -> int:
    return _descend(fit, attempt, relative, held)


@marked(inline=True)
def value_at(fit: Any, attempt: Attempt) -> float:
    sum_points(fit[4], attempt[0], attempt[1], fit[2])
    return fit[2][VALUE]


@marked(inline=True)
def has_budget(fit: Any) -> bool:
    return fit[0][0].nfev < fit[0][0].maxfun


#: For `attempts`.
BINDINGS = {"descend": descend, "value_at": value_at, "has_budget": has_budget}


@marked(inline=True)
def variance_scale(fit: Any, best: Attempt, loss: int, count: int) -> float:
    """Return the factor from the inverse curvature to the covariance."""
    run, w, rank = best[0][0], best[1], 0
    for i in range(variables(w)):
        rank += w[FACTOR + i, i] > real(0)
    if loss > POISSON:
        copy_row(w, X, w, TRIAL)
        value_at(fit, best)
        return robust_variance(w, fit[2], real(count), rank)
    is_absolute = run.max_variance < math.inf
    return real(1) if is_absolute else residual_variance(run.value, real(count), rank)


@marked(inline=True)
def store_status(results: Any, row: int, status: int) -> None:
    """Fill a row with its status, and with NaN for all that is not known."""
    x, stderr, cov, fun, statuses, success, nit, nfev = results
    blank = real(0) if status == CONVERGED else real(math.nan)
    for k in range(x.shape[1]):
        x[row, k], stderr[row, k] = real(math.nan), blank
    for j in range(cov.shape[1]):
        for k in range(cov.shape[1]):
            cov[row, j, k] = blank
    fun[row], nit[row], nfev[row] = real(math.nan), 0, 0
    statuses[row], success[row] = status, status == CONVERGED


@marked(inline=True)
def store_point(results: Any, row: int, fit: Any, best: Attempt, start: Any, free: Any) -> None:
    x, _, _, fun, _, _, nit, nfev = results
    for k in range(x.shape[1]):
        x[row, k] = real(start[k])
    for i in range(variables(best[1])):
        x[row, free[i]] = best[1][X, i]
    fun[row], nit[row], nfev[row] = best[0][0].value, fit[0][0].nit, fit[0][0].nfev


@marked(inline=True)
def store_errors(results: Any, row: int, w: Work, inverse: Any, scale: float, free: Any) -> None:
    stderr, cov = results[1], results[2]
    for i in range(variables(w)):
        for j in range(variables(w)):
            entry = inverse[i, j]
            entry = real(math.inf) if max(entry, scale) == math.inf else entry * scale
            if w[LOWER, i] < w[UPPER, i] and w[LOWER, j] < w[UPPER, j]:
                if i == j:
                    stderr[row, free[i]] = math.sqrt(entry)
                if cov.shape[1]:
                    cov[row, free[i], free[j]] = entry


@marked(inline=True)
def store_fit(
    results: Any, row: int, status: int, fit: Any, best: Attempt, series: tuple[Any, Any, int, int]
) -> None:
    """Write a fit's row. `series` is its start, the free indices, the loss and its points."""
    start, free, loss, count = series
    store_status(results, row, status)
    if CONVERGED <= status < BAD_START:
        store_point(results, row, fit, best, start, free)
    if status == CONVERGED:
        store_errors(results, row, best[1], fit[3], variance_scale(fit, best, loss, count), free)

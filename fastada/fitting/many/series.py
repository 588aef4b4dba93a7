"""`curve_fit`'s search for one series, as plain functions for any back end.

`fit` is a tuple: a ledger, which is a record with the settings and the evaluations spent; the
limit on one descent; the sums; the inverse curvature; what `sum_points` needs; the loss's scale.
`series` is one too: its start and bounds, the free indices, the loss, and its number of points.
"""

import math
from typing import Any

import numpy as np

from fastada.backends.linking import marked
from fastada.fitting.attempts import (
    HELD_TOLERANCE,
    NONE_HELD,
    ORIGIN,
    VAGUE,
    Attempt,
    appraise,
    copy_row,
    is_clear,
    try_again,
)
from fastada.fitting.covariance import core_points, invert_curvature, variance_scale
from fastada.fitting.losses import FOR_ERRORS, POISSON
from fastada.fitting.many.results import (
    NO_DERIVATIVES,
    UNFINISHED,
    store_errors,
    store_point,
    store_status,
)
from fastada.fitting.robust import clings, widen
from fastada.solvers.levenberg.control import MAX_REBASINGS, advance_fit
from fastada.solvers.levenberg.factors import factorise
from fastada.solvers.levenberg.state import (
    GRADIENT,
    LOWER,
    TRIAL,
    UPPER,
    VALUE,
    Work,
    X,
    basis_at,
    curvature_at,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE

real: Any = np.float64  # Bound to the working precision when the code is linked.
sum_points: Any = None  # Bound to ``(source, scale, runs, w, sums)``: sets the sums at the trial.


def fit_series(fit: Any, best: Attempt, spare: Any, series: Any, results: Any, row: int) -> None:
    """Fill a row of the results. The ledger holds the settings, with a `tol` for one point.

    `spare` is two more attempts, and notes for `try_again`.
    """
    limits, free, loss, count = series
    _load_limits(best[1], limits, free)
    _open_ledger(fit[0][0], best[1], count)
    status = descend(fit, best, False, NONE_HELD, 0)
    if status == BAD_START:
        store_status(results, row, NO_DERIVATIVES if math.isfinite(fit[2][VALUE]) else BAD_START)
    elif is_clear(status, best[1]) and not (loss > POISSON and clings(fit, fit[5], best, count)):
        _store(results, row, status, fit, best, best, series)
    else:
        persevere(fit, status, best, spare, series, results, row)


def persevere(
    fit: Any, status: int, best: Attempt, spare: Any, series: Any, results: Any, row: int
) -> None:
    """Finish a fit whose first descent did not settle it."""
    (other, steady, notes), (limits, free, loss, count) = spare, series
    _load_limits(other[1], limits, free)
    copy_row(other[1], TRIAL, notes, ORIGIN)
    status = try_again(fit, status, best, other, notes)
    scale, is_robust = real(0), status == CONVERGED and loss > POISSON
    if is_robust and clings(fit, fit[5], best, count):
        scale = widen(fit, fit, best, spare, count, fit[5])
    if not scale:
        replace(steady, best)
    if is_robust:
        _sum_at_answer(fit, scale if scale else fit[5], steady)
    appraise(steady[0][0], steady[1], fit[3])
    _store(results, row, status, fit, best, steady, series)


def _give_up(
    fit: Any, status: int, best: Attempt, spare: Any, series: Any, results: Any, row: int
) -> None:
    store_status(results, row, UNFINISHED)


def core_under(fit: Any, scale: float, attempt: Attempt) -> float:
    _sum_at_answer(fit, scale, attempt)
    return core_points(attempt[1], fit[2])


def _sum_at_answer(fit: Any, scale: float, attempt: Attempt) -> None:
    copy_row(attempt[1], X, attempt[1], TRIAL)
    sum_points(fit[4], scale, attempt[0], attempt[1], fit[2])


def minimum_under(fit: Any, scale: float, start: Attempt, spare: Any) -> int:
    (other, steady, notes), ledger = spare, fit[0][0]
    wider, nfev, nit = (fit[0], fit[1], fit[2], fit[3], fit[4], scale), ledger.nfev, ledger.nit
    replace(steady, start)
    copy_row(start[1], X, notes, ORIGIN)
    ledger.nfev = 0  # Like a `Search` of its own, this has a new budget and is not counted.
    status = descend(wider, steady, False, NONE_HELD, 0)
    if status != BAD_START:
        status = try_again(wider, status, steady, other, notes)
    ledger.nfev, ledger.nit = nfev, nit
    return status


def _store(
    results: Any, row: int, status: int, fit: Any, best: Attempt, steady: Attempt, series: Any
) -> None:
    """`steady` gives the errors: the fit's inverse curvature and sums are at its answer."""
    limits, free, loss, count = series
    store_status(results, row, status)
    store_point(results, row, fit[0][0], best, limits[0], free)
    if status == CONVERGED:
        if loss == POISSON and steady[0][0].note > real(0):
            _take_edge_errors(fit, steady)
        scale = variance_scale(steady[0][0], steady[1], fit[2], loss, count)
        store_errors(results, row, best[1], steady[1], fit[3], scale, free)


def _take_edge_errors(fit: Any, attempt: Attempt) -> None:
    """Do as `Search.with_errors_from`, without a second copy of the control in a GPU's kernel."""
    run, w = attempt[0][0], attempt[1]
    run.rebased = 0
    for _ in range(MAX_REBASINGS):
        _sum_at_answer(fit, real(FOR_ERRORS), attempt)
        _ignore_fixed(w, fit[2], NONE_HELD)
        if factorise(run, w, fit[2]):
            break
    invert_curvature(run, w, fit[3])


def _load_limits(w: Work, limits: Any, free: Any) -> None:
    start, lower, upper = limits
    for i in range(variables(w)):
        k = free[i]
        w[TRIAL, i], w[LOWER, i], w[UPPER, i] = real(start[k]), real(lower[k]), real(upper[k])


def _open_ledger(ledger: Any, w: Work, count: int) -> None:
    freedom = count
    for i in range(variables(w)):
        freedom -= 1 if w[LOWER, i] < w[UPPER, i] else 0
    ledger.freedom = real(max(freedom, 1))
    ledger.tol *= math.sqrt(real(count))


def descend(fit: Any, attempt: Attempt, relative: bool, held: int, most: int) -> int:
    ledger, (runs, w) = fit[0][0], attempt
    runs[0] = fit[0][0]
    run = runs[0]
    run.nfev, run.nit, run.relative = 0, 0, 1 if relative else 0
    run.maxfun = min(most if most else fit[1], budget(fit))
    lower = upper = real(0)
    if held != NONE_HELD:
        run.tol, lower, upper = real(HELD_TOLERANCE), w[LOWER, held], w[UPPER, held]
        w[LOWER, held] = w[UPPER, held] = w[TRIAL, held]
    status = EVALUATE
    while status == EVALUATE:
        value_at(fit, attempt)
        _ignore_fixed(w, fit[2], held)
        status = advance(fit[4], runs, w, fit[2])
    if held != NONE_HELD:
        w[LOWER, held], w[UPPER, held] = lower, upper
    ledger.nfev += run.nfev
    ledger.nit += run.nit
    if status != BAD_START:
        appraise(run, w, fit[3])
        for i in range(variables(w)):
            w[VAGUE, i] = w[VAGUE, i] if w[LOWER, i] < w[UPPER, i] else real(0)
    return status


def _ignore_fixed(w: Work, sums: Any, held: int) -> None:
    """Take out of the sums the parameters that this series alone fixes, by equal bounds."""
    n = variables(w)
    for i in range(n):
        if w[LOWER, i] == w[UPPER, i] and i != held:
            sums[GRADIENT + i] = real(0)
            for j in range(n):
                sums[curvature_at(n, max(i, j), min(i, j))] = real(0)


def advance(source: Any, runs: Any, w: Work, sums: Any) -> int:
    """A back end may bind a control that is compiled already."""
    return advance_fit(runs, w, sums)


def value_at(fit: Any, attempt: Attempt) -> float:
    sum_points(fit[4], fit[5], attempt[0], attempt[1], fit[2])
    return fit[2][VALUE]


@marked(inline=True)
def budget(fit: Any) -> int:
    return fit[0][0].maxfun - fit[0][0].nfev


def replace(attempt: Attempt, other: Attempt) -> None:
    attempt[0][0] = other[0][0]
    n = variables(other[1])
    for row in range(basis_at(n) + n):
        copy_row(other[1], row, attempt[1], row)


#: For `attempts` and `robust`.
BINDINGS = {
    hook.__name__: hook for hook in (descend, value_at, budget, replace, core_under, minimum_under)
}
#: The same for a kernel that leaves UNFINISHED what the first descent does not settle.
FIRST_ATTEMPT = BINDINGS | {"persevere": _give_up}

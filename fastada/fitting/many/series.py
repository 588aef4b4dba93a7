"""`curve_fit`'s search for one series, as plain functions for any back end."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastada.backends.linking import Function, marked
from fastada.fitting.errors.covariance import core_points, invert_curvature, variance_scale
from fastada.fitting.many.results import (
    NO_DERIVATIVES,
    UNFINISHED,
    Results,
    store_errors,
    store_point,
    store_status,
)
from fastada.fitting.objectives.losses import FOR_ERRORS, POISSON
from fastada.fitting.search.attempt import (
    HELD_TOLERANCE,
    NONE_HELD,
    ORIGIN,
    WEAK,
    Attempt,
    Workspace,
    appraise,
    copy_row,
    is_settled,
)
from fastada.fitting.search.restarts import try_again
from fastada.fitting.search.robust import clings, widen
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.control import MAX_PASSES, advance_fit
from fastada.solvers.levenberg.factors import factorise
from fastada.solvers.levenberg.state import (
    GRADIENT,
    LOWER,
    TRIAL,
    UPPER,
    VALUE,
    Reals,
    Run,
    Runs,
    Work,
    X,
    basis_at,
    curvature_at,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE

sum_points: Any = None  # Bound to ``(source, scale, runs, w, sums)``: sets the sums at the trial.


class SeriesFit(NamedTuple):
    """What a kernel has for an `attempt.Fit`. `BINDINGS` stand in for the methods."""

    ledger: Runs  # The settings and the evaluations spent. A second record serves `under`.
    patience: int  # The limit on one descent.
    sums: Reals
    inverse: Reals  # Of the curvature.
    source: object  # For `sum_points`.
    loss: int
    scale: float


class Series(NamedTuple):
    limits: tuple[Reals, Reals, Reals]  # The start and the bounds of every parameter.
    free: Sequence[int]
    points: int


Spare = tuple[Attempt, Attempt, Reals]  # Two more attempts, and notes.


def fit_series(
    fit: SeriesFit, best: Attempt, spare: Spare, series: Series, results: Results, row: int
) -> None:
    """Fill a row of the results. The ledger holds the settings, with a `tol` for one point."""
    _load_limits(best.w, series)
    _open_ledger(fit.ledger[0], best.w, series.points)
    status = descend(fit, best, False, NONE_HELD, 0)
    if status == BAD_START:
        store_status(results, row, NO_DERIVATIVES if math.isfinite(fit.sums[VALUE]) else BAD_START)
    elif is_settled(status, best) and not _clings(fit, best, series):
        _store(results, row, status, fit, best, best, series)
    else:
        persevere(fit, status, best, spare, series, results, row)


def persevere(
    fit: SeriesFit,
    status: int,
    best: Attempt,
    spare: Spare,
    series: Series,
    results: Results,
    row: int,
) -> None:
    """Finish a fit whose first descent did not settle it."""
    other, steady, notes = spare
    space, scale = Workspace(best, other, notes), real(0)
    _load_limits(other.w, series)
    copy_row(other.w, TRIAL, notes, ORIGIN)
    status = try_again(fit, status, space, fit.loss)  # type: ignore[arg-type]
    if status == CONVERGED and _clings(fit, best, series):
        scale = widen(fit, space, steady, series.points, fit.scale)  # type: ignore[arg-type]
    if not scale:
        replace(steady, best)
    if status == CONVERGED and fit.loss > POISSON:
        _sum_at_answer(fit, scale if scale else fit.scale, steady)
    appraise(steady.runs[0], steady.w, fit.inverse)
    _store(results, row, status, fit, best, steady, series)


def _give_up(
    fit: SeriesFit,
    status: int,
    best: Attempt,
    spare: Spare,
    series: Series,
    results: Results,
    row: int,
) -> None:
    store_status(results, row, UNFINISHED)


@marked(inline=True)
def _clings(fit: SeriesFit, best: Attempt, series: Series) -> bool:
    return fit.loss > POISSON and clings(best.w, core_at(fit, best), series.points)


def _sum_at_answer(fit: SeriesFit, scale: float, attempt: Attempt) -> None:
    copy_row(attempt.w, X, attempt.w, TRIAL)
    sum_points(fit.source, scale, attempt.runs, attempt.w, fit.sums)


def _store(
    results: Results,
    row: int,
    status: int,
    fit: SeriesFit,
    best: Attempt,
    steady: Attempt,
    series: Series,
) -> None:
    """`steady` gives the errors: the fit's inverse curvature and sums are at its answer."""
    (limits, free, count), loss = series, fit.loss
    store_status(results, row, status)
    store_point(results, row, fit.ledger[0], best, limits[0], free)
    if status == CONVERGED:
        if loss == POISSON and steady.runs[0].note < real(0):
            _take_edge_errors(fit, steady)
        scale = variance_scale(steady.runs[0], steady.w, fit.sums, loss, count)
        store_errors(results, row, best.w, steady.w, fit.inverse, scale, free)


def _take_edge_errors(fit: SeriesFit, attempt: Attempt) -> None:
    """Do as `Search.with_errors_under`, without a second copy of the control in a GPU's kernel."""
    run, w = attempt.runs[0], attempt.w
    run.reorthogonalised = 0
    for _ in range(MAX_PASSES):
        _sum_at_answer(fit, real(FOR_ERRORS), attempt)
        _ignore_fixed(w, fit.sums, NONE_HELD)
        if factorise(run, w, fit.sums):
            break
    invert_curvature(run, w, fit.inverse)


def _load_limits(w: Work, series: Series) -> None:
    start, lower, upper = series.limits
    for i in range(variables(w)):
        k = series.free[i]
        w[TRIAL, i], w[LOWER, i], w[UPPER, i] = real(start[k]), real(lower[k]), real(upper[k])


def _open_ledger(ledger: Run, w: Work, count: int) -> None:
    freedom = count
    for i in range(variables(w)):
        freedom -= 1 if w[LOWER, i] < w[UPPER, i] else 0
    ledger.freedom = real(max(freedom, 1))
    ledger.tol *= math.sqrt(real(count))


def descend(fit: SeriesFit, attempt: Attempt, relative: bool, held: int, most: int) -> int:
    ledger, (runs, w) = fit.ledger[0], attempt
    runs[0] = fit.ledger[0]
    run = runs[0]
    run.nfev, run.nit, run.relative = 0, 0, 1 if relative else 0
    run.maxfun = min(most if most else fit.patience, budget(fit))
    lower = upper = real(0)
    if held != NONE_HELD:
        run.tol, lower, upper = real(HELD_TOLERANCE), w[LOWER, held], w[UPPER, held]
        w[LOWER, held] = w[UPPER, held] = w[TRIAL, held]
    status = EVALUATE
    while status == EVALUATE:
        value_at(fit, attempt)
        _ignore_fixed(w, fit.sums, held)
        status = advance(fit.source, runs, w, fit.sums)
    if held != NONE_HELD:
        w[LOWER, held], w[UPPER, held] = lower, upper
    ledger.nfev += run.nfev
    ledger.nit += run.nit
    if status != BAD_START:
        appraise(run, w, fit.inverse)
        for i in range(variables(w)):
            w[WEAK, i] = w[WEAK, i] if w[LOWER, i] < w[UPPER, i] else real(0)
    return status


def _ignore_fixed(w: Work, sums: Reals, held: int) -> None:
    """Take out of the sums the parameters that this series alone fixes, by equal bounds."""
    n = variables(w)
    for i in range(n):
        if w[LOWER, i] == w[UPPER, i] and i != held:
            sums[GRADIENT + i] = real(0)
            for j in range(n):
                sums[curvature_at(n, max(i, j), min(i, j))] = real(0)


def advance(source: object, runs: Runs, w: Work, sums: Reals) -> int:
    """A back end may bind a control that is compiled already."""
    return advance_fit(runs, w, sums)


def find_minimum(fit: SeriesFit, space: Workspace) -> int:
    copy_row(space.notes, ORIGIN, space.best.w, TRIAL)
    status = descend(fit, space.best, False, NONE_HELD, 0)
    return status if status == BAD_START else try_again(fit, status, space, fit.loss)  # type: ignore[arg-type]


def core_at(fit: SeriesFit, attempt: Attempt) -> float:
    _sum_at_answer(fit, fit.scale, attempt)
    return core_points(attempt.w, fit.sums)


def under(fit: SeriesFit, scale: float) -> SeriesFit:
    ledger = fit.ledger[len(fit.ledger) - 1 :]
    ledger[0] = fit.ledger[0]
    ledger[0].nfev = 0
    return SeriesFit(ledger, fit.patience, fit.sums, fit.inverse, fit.source, fit.loss, scale)


def value_at(fit: SeriesFit, attempt: Attempt) -> float:
    sum_points(fit.source, fit.scale, attempt.runs, attempt.w, fit.sums)
    return fit.sums[VALUE]


@marked(inline=True)
def budget(fit: SeriesFit) -> int:
    return fit.ledger[0].maxfun - fit.ledger[0].nfev


def replace(attempt: Attempt, other: Attempt) -> None:
    attempt.runs[0] = other.runs[0]
    n = variables(other.w)
    for row in range(basis_at(n) + n):
        copy_row(other.w, row, attempt.w, row)


#: In place of the functions in `attempt`.
BINDINGS: dict[str, Function] = {
    hook.__name__: hook
    for hook in (descend, find_minimum, value_at, core_at, under, budget, replace)
}
#: The same for a kernel that leaves UNFINISHED what the first descent does not settle.
FIRST_ATTEMPT = BINDINGS | {"persevere": _give_up}

"""One series of a batch as a `Fit`, in plain functions for any back end."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastada.backends.linking import Function, marked
from fastada.fitting.errors.covariance import core_points, find_covariance
from fastada.fitting.many.results import (
    NO_DERIVATIVES,
    UNFINISHED,
    Results,
    store_errors,
    store_point,
    store_status,
)
from fastada.fitting.search.attempt import (
    WEAK,
    Attempt,
    Spare,
    appraise,
    copy_row,
    is_settled,
    prepare,
)
from fastada.fitting.search.driver import solve
from fastada.fitting.search.restarts import try_again
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.control import MAX_PASSES, advance_fit
from fastada.solvers.levenberg.factors import factorise
from fastada.solvers.levenberg.state import (
    GRADIENT,
    LOWER,
    NONE_HELD,
    START,
    TRIAL,
    UPPER,
    VALUE,
    Reals,
    Runs,
    Work,
    X,
    basis_at,
    curvature_at,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE

#: Bound to ``(source, scale, runs, w, sums)``, which sets the sums at the trial.
sum_points: Callable[[object, float, Runs, Work, Reals], None] = NotImplemented


class SeriesFit(NamedTuple):
    """What a kernel has for an `attempt.Fit`. `BINDINGS` stand in for the methods."""

    ledger: Runs  # The settings and the evaluations spent. A second record serves `under`.
    patience: int  # The limit on one descent.
    sums: Reals
    covariance: Reals
    source: object  # For `sum_points`.
    points: int
    loss: int
    scale: float


def fit_series(
    fit: SeriesFit,
    best: Attempt,
    spare: Spare,
    limits: tuple[Reals, Reals, Reals],
    free: Sequence[int],
    results: Results,
    row: int,
) -> None:
    """Fill a row of the results, given the start and the bounds of every parameter.

    The ledger holds the settings, with a `tol` for one point.
    """
    (start, lower, upper), ledger, w, freedom = limits, fit.ledger[0], best.w, fit.points
    for i in range(variables(w)):
        k = free[i]
        w[TRIAL, i], w[LOWER, i], w[UPPER, i] = real(start[k]), real(lower[k]), real(upper[k])
        freedom -= 1 if w[LOWER, i] < w[UPPER, i] else 0
    ledger.freedom = real(max(freedom, 1))
    ledger.tol *= math.sqrt(real(fit.points))
    status = solve(fit, best, spare)  # type: ignore[arg-type]
    lacks_derivatives = status == BAD_START and math.isfinite(fit.sums[VALUE])
    store_status(results, row, NO_DERIVATIVES if lacks_derivatives else status)
    if status != BAD_START:
        store_point(results, row, ledger, best, start, free)
    if status == CONVERGED:
        store_errors(results, row, w, fit.covariance, free)


def find_minimum(fit: SeriesFit, best: Attempt, spare: Spare) -> int:
    copy_row(best.w, TRIAL, best.w, START)
    status = descend(fit, best, False, NONE_HELD, 0)
    if status == BAD_START or is_settled(status, best):
        return status
    return try_again(fit, status, best, spare)  # type: ignore[arg-type]


def descend(fit: SeriesFit, attempt: Attempt, relative: bool, held: int, most: int) -> int:
    ledger, (runs, w) = fit.ledger[0], attempt
    runs[0] = fit.ledger[0]
    run, status = runs[0], EVALUATE
    run.nfev = run.nit = 0
    prepare(run, relative, held, min(most if most else fit.patience, budget(fit)))
    while status == EVALUATE:
        _sum_at_trial(fit, fit.scale, attempt)
        status = advance(fit.source, runs, w, fit.sums)
    ledger.nfev += run.nfev
    ledger.nit += run.nit
    if status != BAD_START:
        appraise(run, w, fit.covariance)
        for i in range(variables(w)):
            w[WEAK, i] = w[WEAK, i] if w[LOWER, i] < w[UPPER, i] else real(0)
    return status


def advance(source: object, runs: Runs, w: Work, sums: Reals) -> int:
    """A back end may bind a control that is compiled already."""
    return advance_fit(runs, w, sums)


def _sum_at_trial(fit: SeriesFit, scale: float, attempt: Attempt) -> None:
    """Leave out of the sums the parameters that this series alone fixes, by equal bounds."""
    w, sums, n = attempt.w, fit.sums, variables(attempt.w)
    sum_points(fit.source, scale, attempt.runs, w, sums)
    for i in range(n):
        if w[LOWER, i] == w[UPPER, i]:
            sums[GRADIENT + i] = real(0)
            for j in range(n):
                sums[curvature_at(n, max(i, j), min(i, j))] = real(0)


def value_at(fit: SeriesFit, attempt: Attempt) -> float:
    sum_points(fit.source, fit.scale, attempt.runs, attempt.w, fit.sums)
    return fit.sums[VALUE]


def core_at(fit: SeriesFit, attempt: Attempt) -> float:
    copy_row(attempt.w, X, attempt.w, TRIAL)
    value_at(fit, attempt)
    return core_points(attempt.w, fit.sums)


def refactorise(fit: SeriesFit, attempt: Attempt, scale: float) -> None:
    """A descent would do, but would put a second copy of the control in a GPU's kernel."""
    run, w = attempt.runs[0], attempt.w
    run.reorthogonalised = 0
    copy_row(w, X, w, TRIAL)
    for _ in range(MAX_PASSES):
        _sum_at_trial(fit, scale, attempt)
        if factorise(run, w, fit.sums):
            break


def set_covariance(fit: SeriesFit, best: Attempt, steady: Attempt) -> None:
    find_covariance(best.w, steady.runs, steady.w, fit.sums, fit.loss, fit.points, fit.covariance)


def under(fit: SeriesFit, scale: float) -> SeriesFit:
    ledger = fit.ledger[len(fit.ledger) - 1 :]
    ledger[0] = fit.ledger[0]
    ledger[0].nfev = 0
    return SeriesFit(
        ledger, fit.patience, fit.sums, fit.covariance, fit.source, fit.points, fit.loss, scale
    )


@marked(inline=True)
def budget(fit: SeriesFit) -> int:
    return fit.ledger[0].maxfun - fit.ledger[0].nfev


def replace(attempt: Attempt, other: Attempt) -> None:
    attempt.runs[0] = other.runs[0]
    n = variables(other.w)
    for row in range(basis_at(n) + n):
        copy_row(other.w, row, attempt.w, row)


def _no_restarts(fit: SeriesFit, status: int, best: Attempt, spare: Spare) -> int:
    return UNFINISHED


def _no_support(fit: SeriesFit, best: Attempt, spare: Spare) -> int:
    return UNFINISHED


_HOOKS = find_minimum, descend, value_at, core_at, refactorise, set_covariance, under, budget
#: In place of the functions in `attempt`.
BINDINGS: dict[str, Function] = {hook.__name__: hook for hook in (*_HOOKS, replace)}
#: The same for a kernel that leaves UNFINISHED what the first descent does not settle.
FIRST_ATTEMPT = BINDINGS | {"try_again": _no_restarts, "support": _no_support}

"""The CPU's kernels, which work through the rows of a chunk."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastada.backends.entries import MATRIX, VECTOR, Array, entry, type_of
from fastada.backends.linking import Function, marked
from fastada.backends.python.intrinsics import call_at, pointer_to
from fastada.backends.tiers import tiered
from fastada.fitting.many.goodness import store_goodness
from fastada.fitting.many.recorded import RecordedSeries
from fastada.fitting.many.results import UNFINISHED, Results, new_results, store_status
from fastada.fitting.many.screening import data_at, is_gap, limits_at, own, screen
from fastada.fitting.many.series import BINDINGS, FIRST_ATTEMPT, SeriesFit, fit_series
from fastada.fitting.many.stack import Stack
from fastada.fitting.objectives.kernels import JOB, RECORD, RUNS
from fastada.fitting.objectives.objective import Summand
from fastada.fitting.search.attempt import Attempt
from fastada.fitting.search.plateaus import NOTE_ROWS
from fastada.solvers.levenberg.state import Reals, work_rows
from fastada.solvers.status import EVALUATE

_CUBE = Array(np.float64, 3)
_CHUNK = _CUBE, *[MATRIX] * 5, VECTOR
_RESULTS = type_of(new_results((2,), 2, True, np.float64))


def new_space(summand: Summand | RecordedSeries, stack: Stack, compiled: bool) -> tuple[Any, ...]:
    """Return what one thread works in."""
    n, job = len(stack.free), summand.job(stack.points, compiled)
    kept = np.empty((stack.x_rows + 2, stack.points))
    attempts = np.empty(5, RECORD), np.empty((3, work_rows(n), n)), np.empty((NOTE_ROWS, n))
    return job, kept, *attempts, summand.new_sums(), np.empty((n, n))


@tiered
def fitter(perseveres: bool) -> Function:
    """Return `_fit_rows`. Second attempts take half of its compiling, so they can be left out."""
    space = JOB, MATRIX, RUNS, _CUBE, MATRIX, VECTOR, MATRIX
    signature = (int, int), (RUNS, int, bool, int), space, _CHUNK, _RESULTS, int, int
    bindings = BINDINGS if perseveres else FIRST_ATTEMPT
    return entry(_fit_rows, signature, sum_points=_sum_points, advance=_advance, **bindings).call


@tiered
def screener() -> Function:
    """Return `_screen_rows`."""
    signature = _CHUNK, Array(np.intp, 1), int, bool, Array(np.int8, 1)
    return entry(_screen_rows, signature).call


@tiered
def rater() -> Function:
    """Return `_rate_rows`."""
    return entry(_rate_rows, (_RESULTS, _CHUNK, Array(np.intp, 1), (int, float), bool, int)).call


def _rate_rows(
    results: Results,
    chunk: Sequence[Reals],
    free: Sequence[int],
    loss: tuple[int, float],
    omits_nan: bool,
    parts: int,
) -> None:
    for row in range(len(results[3])):
        store_goodness(results, row, chunk, free, loss, omits_nan, parts)


def _screen_rows(chunk: Any, free: Any, loss: int, omits_nan: bool, status: Any) -> None:
    for row in range(len(status)):
        status[row] = screen(chunk, row, free, loss, omits_nan)[0]


def _fit_rows(
    addresses: Any, settings: Any, space: Any, chunk: Any, results: Any, row: int, allowed: int
) -> tuple[int, bool]:
    """Fit from `row` on, for `allowed` evaluations. Return the next row, and if it was given up."""
    template, patience, omits_nan, parts = settings
    job, kept, records, works, notes, sums, inverse = space
    parameters, free, loss, scale = job[2:6]
    ledger, best = records[3:], Attempt(records[:1], works[0])
    spare = Attempt(records[1:2], works[1]), Attempt(records[2:3], works[2]), notes
    shared = pointer_to(job)
    while row < len(results[3]) and allowed > 0:
        status, count = screen(chunk, row, free, loss, omits_nan)
        if status == EVALUATE:
            (x, y, sigma), limits = data_at(chunk, row), limits_at(chunk, row)
            if count < len(y):
                x, y, sigma = without_gaps(x, y, sigma, kept)
            for k in range(len(parameters)):
                parameters[k] = limits[0][k]
            ledger[0] = template[0]
            source = pointer_to((addresses, shared, (x, y, sigma, 0, count)))
            fit = SeriesFit(ledger, patience, sums, inverse, source, count, loss, scale)
            fit_series(fit, best, spare, limits, free, results, row)
            if results[4][row] == UNFINISHED:
                return row, True
            store_goodness(results, row, chunk, free, (loss, scale), omits_nan, parts)
            allowed -= ledger[0].nfev
        else:
            store_status(results, row, status)
        row += 1
    return row, False


def without_gaps(x: Any, y: Any, sigma: Any, kept: Any) -> tuple[Any, Any, Any]:
    """Copy the other points to the front of `kept`, which has the rows of x, then y and sigma."""
    rows, count = len(x), 0
    for i in range(len(y)):
        if not is_gap(x, y, i):
            for k in range(rows):
                kept[k, count] = x[k, i]
            kept[rows, count], kept[rows + 1, count] = y[i], sigma[own(sigma, i)]
            count += 1
    return kept[:rows], kept[rows], kept[rows + 1, : len(sigma)]


def _sum_points(source: Any, scale: float, runs: Any, w: Any, sums: Any) -> None:
    addresses, shared, data = source[0]
    job = shared[0]
    call_at(addresses[0], (runs, w, (*job[:5], scale, *job[6:]), data, sums))


@marked(inline=True)
def _advance(source: Any, runs: Any, w: Any, sums: Any) -> int:
    return call_at(source[0][0][1], (runs, w, sums))

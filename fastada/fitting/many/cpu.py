"""Fit the series of a traced model on the CPU's threads."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from threading import Event
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.entries import MATRIX, VECTOR, call_at, entry, pointer_to
from fastada.backends.cpu.threads import map_ranges, stopping, thread_count
from fastada.backends.linking import Function, marked
from fastada.fitting.attempts import NOTE_ROWS
from fastada.fitting.kernels import JOB, RECORD, RUNS, control, sweep
from fastada.fitting.many.job import Job, Progress
from fastada.fitting.many.results import Results, new_results, store_status
from fastada.fitting.many.screening import data_at, is_gap, limits_at, own, screen
from fastada.fitting.many.series import BINDINGS, fit_series
from fastada.fitting.many.stack import Chunk, Stack
from fastada.fitting.objective import Summand
from fastada.fitting.traced import Workload
from fastada.solvers.quadratic import told_size, work_rows
from fastada.solvers.status import EVALUATE
from fastada.tracing import Trace

_CUBE = types.float64[:, :, ::1]
CHUNK = types.Tuple((_CUBE, *[MATRIX] * 5, VECTOR))

_LARGEST_CHUNK, _SMALLEST_CHUNK = 2**17, 2**13  # In points.
_PASSES = 6  # In a usual fit.
# A SciPy loop over a smaller call could end before the compiler does, so its work counts for less.
_LARGE_CALL, _FEWEST_COMPILED = 2**21, 2**15  # In points.
_MOST_UNROLLED = 8
_WORK_PER_CALL = 10**8  # Between looks for Ctrl-C.


def fit_on_cpu(job: Job, trace: Trace, results: Results, progress: Progress) -> NDArray[np.int8]:
    """Fill `results`, and return their statuses."""
    stack = job.stack
    total = stack.count * stack.points
    work = _PASSES * total if total >= _LARGE_CALL else total // 2
    compiled = total >= _FEWEST_COMPILED and Workload(trace.expression).is_heavy(work)
    fit_chunk = _chunk_fitter(job, trace, compiled)
    if total <= _SMALLEST_CHUNK:
        for count in fit_chunk(stack.host_chunk(0, stack.count), results):
            progress(count)
        return results.status
    stop = Event()

    def fit_range(first: int, last: int) -> None:
        for count in fit_chunk(stack.host_chunk(first, last), results.rows(first, last)):
            progress(count)
            if stop.is_set():
                return

    # Several chunks a thread, as series differ in how long they take.
    length = min(max(total // (16 * thread_count()), _SMALLEST_CHUNK), _LARGEST_CHUNK)
    map_ranges(stopping(fit_range, stop), stack.count, min(-(-total // length), stack.count))
    return results.status


def _chunk_fitter(
    job: Job, trace: Trace, compiled: bool
) -> Callable[[Chunk, Results], Iterator[int]]:
    """Compile here, not in the pool. Return a function that yields counts of finished fits."""
    stack, n = job.stack, len(job.stack.free)
    advance = control(job.options.method, n if compiled and n <= _MOST_UNROLLED else None)
    summand = Summand(trace, np.empty(stack.size), stack.free, job.options.loss)
    settings = *job.settings(np.float64), stack.omits_nan
    fit_rows = partial(_kernel(), (sweep().address, advance.address), settings)
    allowed = 1 + _WORK_PER_CALL // ((stack.points + work_rows(n)) * told_size(n))
    spaces = [_new_space(summand, stack, compiled)]

    def fit_chunk(chunk: Chunk, results: Results) -> Iterator[int]:
        try:
            space = spaces.pop()
        except IndexError:  # Other threads have them all.
            space = _new_space(summand, stack, compiled)
        wide, done = _in_float64(results), 0
        while done < len(results.status):
            before, done = done, fit_rows(space, chunk, wide, done, allowed)
            yield done - before
        spaces.append(space)
        if wide is not results:
            with np.errstate(over="ignore"):
                for array, values in zip(results, wide, strict=True):
                    array[...] = values

    return fit_chunk


def _in_float64(results: Results) -> Results:
    """Return results that the kernel can write to."""
    if results.x.dtype == np.float64:
        return results
    return Results(*(np.empty(a.shape) if a.dtype == np.float32 else a for a in results))


def _new_space(summand: Summand, stack: Stack, compiled: bool) -> tuple[Any, ...]:
    """Return what one thread works in."""
    n, job = len(stack.free), summand.job(stack.points, compiled)
    kept = np.empty((stack.x_rows + 2, stack.points))
    attempts = np.empty(4, RECORD), np.empty((3, work_rows(n), n)), np.empty((NOTE_ROWS, n))
    return job, kept, *attempts, summand.new_sums(), np.empty((n, n))


@cache
def _kernel() -> Function:
    integer, group = types.intp, types.Tuple
    space = JOB, MATRIX, RUNS, _CUBE, MATRIX, VECTOR, MATRIX
    results = map(numba.typeof, new_results((2,), 2, True, np.float64))
    signature = (
        group((integer, integer)),
        group((RUNS, integer, types.boolean)),
        group(space),
        CHUNK,
        group(tuple(results)),
        integer,
        integer,
    )
    bindings = BINDINGS | {"sum_points": _sum_points, "advance": _advance}
    return entry(kernel(_fit_rows, **bindings), signature).call


def _fit_rows(
    addresses: Any, settings: Any, space: Any, chunk: Any, results: Any, row: int, allowed: int
) -> int:
    """Fit rows from `row` on, until `allowed` evaluations are spent. Return the next row."""
    template, patience, omits_nan = settings
    job, kept, records, works, notes, sums, inverse = space
    parameters, free, loss, scale = job[2:6]
    ledger, best = records[3:], (records[:1], works[0])
    spare = (records[1:2], works[1]), (records[2:3], works[2]), notes
    shared = pointer_to(job)
    while row < len(results[3]) and allowed > 0:
        status, count = screen(chunk, row, free, loss, omits_nan)
        if status == EVALUATE:
            (x, y, sigma), limits = data_at(chunk, row), limits_at(chunk, row)
            if count < len(y):
                x, y, sigma = _without_gaps(x, y, sigma, kept)
            for k in range(len(parameters)):
                parameters[k] = limits[0][k]
            ledger[0] = template[0]
            source = pointer_to((addresses, shared, (x, y, sigma, 0, count)))
            fit = ledger, patience, sums, inverse, source, scale
            fit_series(fit, best, spare, (limits, free, loss, count), results, row)
            allowed -= ledger[0].nfev
        else:
            store_status(results, row, status)
        row += 1
    return row


def _without_gaps(x: Any, y: Any, sigma: Any, kept: Any) -> tuple[Any, Any, Any]:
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

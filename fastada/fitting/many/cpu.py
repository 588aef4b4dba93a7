"""Fit the series of a traced model on the CPU's threads."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from threading import Event
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.entries import MATRIX, VECTOR, call_at, entry
from fastada.backends.cpu.threads import map_ranges, stopping, thread_count
from fastada.backends.linking import Function, marked
from fastada.fitting.attempts import NOTE_ROWS
from fastada.fitting.kernels import JOB, RECORD, RUNS, control, sweep
from fastada.fitting.many.job import Job, Progress
from fastada.fitting.many.results import Results, new_results, store_status
from fastada.fitting.many.screening import data_at, is_gap, limits_at, own, screen
from fastada.fitting.many.series import BINDINGS, fit_series
from fastada.fitting.many.stack import Chunk
from fastada.fitting.objective import Summand
from fastada.fitting.traced import Workload
from fastada.solvers.quadratic import work_rows
from fastada.solvers.status import EVALUATE
from fastada.tracing import Trace

_CUBE = types.float64[:, :, ::1]
CHUNK = types.Tuple((_CUBE, *[MATRIX] * 5, VECTOR))

_LARGEST_CHUNK, _SMALLEST_CHUNK = 2**17, 2**13  # In points.
_PASSES = 6  # In a usual fit.
# A SciPy loop over fewer points than this could end before the compiler does.
_FEWEST_COMPILED = 2**21
_MOST_UNROLLED = 8
_WORK_PER_CALL = 10**8  # Between looks for Ctrl-C.


def fit_on_cpu(job: Job, trace: Trace, results: Results, progress: Progress) -> NDArray[np.int8]:
    """Fill `results`, and return their statuses."""
    stack, stop = job.stack, Event()
    n, points, total = len(stack.free), stack.points, stack.count * stack.points
    compiled = Workload(trace.expression).is_heavy(_PASSES * total) and total >= _FEWEST_COMPILED
    advance = control(job.options.method, n if compiled and n <= _MOST_UNROLLED else None)
    summand = Summand(trace, np.empty(stack.size), stack.free, job.options.loss)
    summand.job(points, compiled)  # Compiles here, not in the pool.
    settings = *job.settings(np.float64), stack.omits_nan
    fit_rows = partial(_kernel(), (sweep().address, advance.address), settings)
    allowed = 1 + _WORK_PER_CALL // ((points + work_rows(n)) * len(summand.new_sums()))

    def fit_chunk(first: int, last: int) -> None:
        chunk, done = stack.host_chunk(first, last), 0
        space = summand.job(points, compiled), *_space(summand, chunk)
        with _in_float64(results.rows(first, last)) as out:
            while done < last - first and not stop.is_set():
                before, done = done, fit_rows(space, tuple(chunk), tuple(out), done, allowed)
                progress(done - before)

    # Several chunks a thread, as series differ in how long they take.
    length = min(max(total // (16 * thread_count()), _SMALLEST_CHUNK), _LARGEST_CHUNK)
    map_ranges(stopping(fit_chunk, stop), stack.count, min(-(-total // length), stack.count))
    return results.status


@contextmanager
def _in_float64(results: Results) -> Iterator[Results]:
    """Yield results that the kernel can write to, and then narrow them if need be."""
    wide = Results(*(np.empty(a.shape) if a.dtype == np.float32 else a for a in results))
    yield wide
    if wide.x is not results.x:
        with np.errstate(over="ignore"):
            for array, values in zip(results, wide, strict=True):
                array[...] = values


def _space(summand: Summand, chunk: Chunk) -> tuple[Any, ...]:
    n = len(summand.free)
    kept = (np.empty(array.shape[1:]) for array in chunk[:3])
    attempts = np.empty(4, RECORD), np.empty((3, work_rows(n), n)), np.empty((NOTE_ROWS, n))
    return *kept, *attempts, summand.new_sums(), np.empty((n, n))


@cache
def _kernel() -> Function:
    integer, group = types.intp, types.Tuple
    space = JOB, MATRIX, VECTOR, VECTOR, RUNS, _CUBE, MATRIX, VECTOR, MATRIX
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
    job, kept_x, kept_y, kept_sigma, records, works, notes, sums, inverse = space
    parameters, free, loss, scale = job[2:6]
    ledger, best = records[3:], (records[:1], works[0])
    spare = (records[1:2], works[1]), (records[2:3], works[2]), notes
    while row < len(results[3]) and allowed > 0:
        status, count = screen(chunk, row, free, loss, omits_nan)
        if status == EVALUATE:
            (x, y, sigma), limits = data_at(chunk, row), limits_at(chunk, row)
            if count < len(y):
                _close_gaps(x, y, sigma, kept_x, kept_y, kept_sigma)
                x, y, sigma = kept_x, kept_y, kept_sigma
            for k in range(len(parameters)):
                parameters[k] = limits[0][k]
            ledger[0] = template[0]
            fit = ledger, patience, sums, inverse, (addresses, job, (x, y, sigma, 0, count)), scale
            fit_series(fit, best, spare, (limits, free, loss, count), results, row)
            allowed -= ledger[0].nfev
        else:
            store_status(results, row, status)
        row += 1
    return row


def _close_gaps(x: Any, y: Any, sigma: Any, kept_x: Any, kept_y: Any, kept_sigma: Any) -> None:
    count = 0
    for i in range(len(y)):
        if not is_gap(x, y, i):
            for k in range(len(x)):
                kept_x[k, count] = x[k, i]
            kept_y[count], kept_sigma[own(sigma, count)] = y[i], sigma[own(sigma, i)]
            count += 1


@marked(inline=True)
def _sum_points(source: Any, scale: float, runs: Any, w: Any, sums: Any) -> None:
    addresses, job, data = source
    call_at(addresses[0], (runs, w, (*job[:5], scale, *job[6:]), data, sums))


@marked(inline=True)
def _advance(source: Any, runs: Any, w: Any, sums: Any) -> int:
    return call_at(source[0][1], (runs, w, sums))

"""Fit the series of a traced model on the CPU's threads."""

from collections.abc import Callable, Iterator
from threading import Event

import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.threads import map_ranges, stopping, thread_count
from fastada.fitting.many.job import Job, Progress
from fastada.fitting.many.results import Results
from fastada.fitting.many.rows import fitter, new_space
from fastada.fitting.many.stack import Chunk
from fastada.fitting.objectives.kernels import sweep
from fastada.fitting.objectives.objective import Summand
from fastada.fitting.objectives.traced import Workload
from fastada.fitting.search.kernels import control
from fastada.solvers.levenberg.state import equations_size, work_rows
from fastada.tracing import Trace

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
    """Compile what every chunk needs. Return a function that yields counts of finished fits."""
    stack, n = job.stack, len(job.stack.free)
    size = (n,) if compiled and n <= _MOST_UNROLLED else ()
    addresses = sweep(*size).address, control(job.options.method, *size).address
    summand = Summand(trace, np.empty(stack.size), stack.free, job.options.loss)
    shared = addresses, (*job.settings(np.float64), stack.omits_nan)
    allowed = 1 + _WORK_PER_CALL // ((stack.points + work_rows(n)) * equations_size(n))
    spaces, fit_rows = [new_space(summand, stack, compiled)], fitter(False)

    def fit_chunk(chunk: Chunk, results: Results) -> Iterator[int]:
        nonlocal fit_rows
        try:
            space = spaces.pop()
        except IndexError:  # Other threads have them all.
            space = new_space(summand, stack, compiled)
        wide, done = _in_float64(results), 0
        while done < len(results.status):
            before, (done, gave_up) = done, fit_rows(*shared, space, chunk, wide, done, allowed)
            if gave_up:
                fit_rows = fitter(True)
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

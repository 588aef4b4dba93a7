"""Fit the series of a traced model on the CPU's threads."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from fastada.backends.cpu.threads import share_rows
from fastada.fitting.many.job import Job, Progress
from fastada.fitting.many.recorded import RecordedSeries
from fastada.fitting.many.results import NO_DERIVATIVES, Results
from fastada.fitting.many.rows import fitter, new_space, rater
from fastada.fitting.many.stack import Stack
from fastada.fitting.objectives.kernels import sweep
from fastada.fitting.objectives.objective import Summand
from fastada.fitting.objectives.recorded import took_another_branch
from fastada.fitting.objectives.traced import Workload
from fastada.fitting.search.kernels import control
from fastada.solvers.levenberg.state import equations_size, work_rows
from fastada.tracing import Trace

_LARGEST_CHUNK, _SMALLEST_CHUNK = 2**17, 2**13  # In points.
_PASSES = 6  # In a usual fit.
# A SciPy loop over a smaller call could end before the compiler does, so its work counts for less.
_LARGE_CALL, _FEWEST_COMPILED = 2**21, 2**15  # In points.
_MOST_UNROLLED = 8
_PILOTS = 32  # Fits that show whether most will leave their record.
_WORK_PER_CALL = 10**8  # Between looks for Ctrl-C.


def fit_on_cpu(job: Job, trace: Trace, results: Results, progress: Progress) -> NDArray[np.int8]:
    """Fill `results`, and return their statuses."""
    stack = job.stack
    total = stack.count * stack.points
    work = _PASSES * total if total >= _LARGE_CALL else total // 2
    compiled = total >= _FEWEST_COMPILED and Workload(trace.expression).is_heavy(work)
    summand = Summand(trace, np.empty(stack.size), stack.free, job.options.loss)
    _fit_all(stack, _range_fitter(job, summand, compiled, results), progress)
    return results.status


def fit_recorded(job: Job, results: Results, progress: Progress) -> NDArray[np.int8]:
    """Do the same for a model that is not elementwise. Raises `Untraceable`."""
    model = RecordedSeries(job)
    if not job.stack.count:  # A lazy call only asks whether it can be traced.
        return results.status
    fit_ranges = _range_fitter(job._replace(stack=model.stack), model, False, results)
    if model.recorded.recording.record.has_guards and job.stack.count > _PILOTS:
        sum(fit_ranges([range(_PILOTS)]))
        if np.count_nonzero(results.status[:_PILOTS] == NO_DERIVATIVES) > _PILOTS // 2:
            raise model.recorded.other_branch()
    _fit_all(job.stack, fit_ranges, progress)
    model.confirm_answers(results)
    model.leave_gaps_in_x(results)
    return results.status


def _fit_all(
    stack: Stack, fit_ranges: Callable[[Iterable[range]], Iterator[int]], progress: Progress
) -> None:
    if stack.count * stack.points <= _SMALLEST_CHUNK:
        for count in fit_ranges([range(stack.count)]):
            progress(count)
    else:
        lengths = _SMALLEST_CHUNK // stack.points, _LARGEST_CHUNK // stack.points
        share_rows(fit_ranges, stack.count, progress, *lengths)


def _range_fitter(
    job: Job, summand: Summand | RecordedSeries, compiled: bool, results: Results
) -> Callable[[Iterable[range]], Iterator[int]]:
    """Compile what every thread needs. Return a function that yields counts of finished fits."""
    stack, n = job.stack, len(job.stack.free)
    size = (n,) if compiled and n <= _MOST_UNROLLED else ()
    addresses = sweep(*size).address, control(job.options.method, *size).address
    shared = addresses, (*job.settings(np.float64), stack.omits_nan, job.parts)
    allowed = 1 + _WORK_PER_CALL // ((stack.points + work_rows(n)) * equations_size(n))
    is_recorded = isinstance(summand, RecordedSeries)
    spaces, fit_rows = iter([new_space(summand, stack, compiled)]), fitter(False)

    def fit_ranges(ranges: Iterable[range]) -> Iterator[int]:
        nonlocal fit_rows, allowed
        space = next(spaces, None) or new_space(summand, stack, compiled)
        for rows in ranges:
            chunk, done = stack.host_chunk(rows.start, rows.stop), 0
            own = results if len(rows) == stack.count else results.rows(rows.start, rows.stop)
            with _in_float64(own) as wide:
                while done < len(rows):
                    before, budget = done, allowed
                    done, gave_up = fit_rows(*shared, space, chunk, wide, done, budget)
                    if is_recorded and took_another_branch(space[0]):
                        # Only one fit at a time shows whose guard fails. It is left to the loop.
                        done, allowed = done + gave_up if budget == 1 else before, 1
                        wide.status[max(done - 1, before) : done] = NO_DERIVATIVES
                    elif gave_up:
                        fit_rows = fitter(True)
                    yield done - before

    return fit_ranges


def rate_fits(job: Job, results: Results, free: NDArray[np.intp]) -> None:
    """Set the goodness of fits that no kernel has made. Each has used up its `free` parameters."""
    stack, loss = job.stack, job.options.loss
    length = max(_LARGEST_CHUNK // stack.points, 1)
    for first in range(0, stack.count, length):
        stop = min(first + length, stack.count)
        with _in_float64(results.rows(first, stop)) as wide:
            chunk = stack.host_chunk(first, stop)
            rater()(wide, chunk, free, (loss.kind, loss.scale), stack.omits_nan, job.parts)


@contextmanager
def _in_float64(results: Results) -> Iterator[Results]:
    """Yield results that a kernel can write to."""
    if results.x.dtype == np.float64:
        yield results
        return
    with np.errstate(all="ignore"):  # What is not written yet may be any bits.
        wide = Results(*(a.astype(float) if a.dtype == np.float32 else a for a in results))
    yield wide
    with np.errstate(all="ignore"):
        for array, values in zip(results, wide, strict=True):
            array[...] = values

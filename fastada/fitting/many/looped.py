"""Fit series one by one with `curve_fit`'s own driver, which takes any model and any length."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from numba import types

from fastada.backends.cpu.compiler import kernel
from fastada.backends.cpu.entries import entry
from fastada.backends.linking import Function
from fastada.fitting.curve import Problem
from fastada.fitting.many.cpu import CHUNK
from fastada.fitting.many.job import Job, Progress
from fastada.fitting.many.results import Results, store_status
from fastada.fitting.many.screening import screen
from fastada.fitting.many.stack import Chunk
from fastada.fitting.models import BadStart
from fastada.fitting.parameters import Parameters
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE, RAISED


def fit_in_loop(
    job: Job, rows: Iterable[int], results: Results, progress: Progress, reason: str | None
) -> None:
    """Difference the model if there is a `reason` to. Raise only if every fit does."""
    stack, error, has_run = job.stack, None, False
    for row in rows:
        chunk = stack.host_chunk(row, row + 1)
        status = _screen()(tuple(chunk), 0, stack.free, job.options.loss.kind, stack.omits_nan)[0]
        store_status(results, row, status)
        if status == EVALUATE:
            try:
                with np.errstate(all="ignore"):
                    _fit(job, chunk.row(0), results, row, reason)
                has_run = True
            except BadStart:
                store_status(results, row, BAD_START)
            except Exception as raised:
                store_status(results, row, RAISED)
                error = raised
        progress(1)
    if error is not None and not has_run:
        raise error


def _fit(job: Job, series: Chunk, results: Results, row: int, reason: str | None) -> None:
    stack = job.stack
    free = stack.free[series.lower[stack.free] < series.upper[stack.free]]
    parameters = Parameters(series.start, free, series.lower[free], series.upper[free])
    given = stack.model_x(series.x), series.y, series.sigma, "omit" if stack.omits_nan else None
    problem = Problem(job.model, given, parameters, job.options, job.is_absolute)
    fit = problem.fit_called(None, reason) if reason else problem.fit(None)
    store_status(results, row, fit.found.status)
    results.x[row], results.fun[row] = parameters.with_free(fit.found.x), fit.found.value
    results.nit[row], results.nfev[row] = fit.search.nit, fit.search.nfev
    if fit.found.status == CONVERGED:
        covariance = problem.covariance(fit)
        results.stderr[row] = np.sqrt(covariance.diagonal())
        if job.covariance:
            results.cov[row] = covariance


@cache
def _screen() -> Function:
    integer = types.intp
    return entry(kernel(screen), (CHUNK, integer, integer[::1], integer, types.boolean)).call

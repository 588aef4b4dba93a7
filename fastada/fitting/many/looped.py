"""Fit series one by one with `curve_fit`'s own driver, which takes any model and any length."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastada.backends.devices import on_host
from fastada.fitting.curve import Problem
from fastada.fitting.many.job import Job, Progress
from fastada.fitting.many.results import Results, store_status
from fastada.fitting.many.rows import screener
from fastada.fitting.many.stack import Stack
from fastada.fitting.models import BadStart, CalledModel, Model
from fastada.fitting.parameters import UNBOUNDED, Parameters, read_parameters
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE, RAISED

_SCREENED_POINTS = 2**17  # In a chunk.


def require_callable(model: Model, stack: Stack) -> None:
    """Make the fits' first call, if it is the same in all: a mistake need be met only once."""
    x, start = stack.tables.x, stack.tables.start
    if stack.count and x.is_shared and start.is_shared and not stack.omits_nan:
        rows = np.array(on_host("xdata", x.array), np.float64).reshape(stack.x_rows, stack.points)
        parameters = read_parameters(model, on_host("p0", start.array[0]), UNBOUNDED, None)
        with np.errstate(all="ignore"):
            CalledModel(model, stack.model_x(rows), parameters, stack.points, None)


def screened_rows(job: Job, results: Results, progress: Progress) -> NDArray[np.intp]:
    """Return the rows that can be fitted, and fill the others."""
    stack = job.stack
    length = max(_SCREENED_POINTS // stack.points, 1)
    for first in range(0, stack.count, length):
        last = min(first + length, stack.count)
        chunk, out = tuple(stack.host_chunk(first, last)), results.rows(first, last)
        store_status(out, slice(None), BAD_START)
        screener()(chunk, stack.free, job.options.loss.kind, stack.omits_nan, out.status)
        progress(int(np.count_nonzero(out.status != EVALUATE)))
    return np.flatnonzero(results.status == EVALUATE)


def fit_in_loop(
    job: Job, rows: NDArray[np.intp], results: Results, progress: Progress, reason: str | None
) -> Exception | None:
    """Difference the model if there is a `reason` to. Return the last exception of a fit."""
    try:
        if reason and rows.size > 1:
            require_callable(job.model, job.stack)
    except Exception as raised:
        store_status(results, rows, RAISED)
        return raised
    error = None
    store_status(results, rows, BAD_START)
    with np.errstate(all="ignore"):
        for row in rows.tolist():
            try:
                _fit(job, results, row, reason)
            except BadStart:
                pass
            except Exception as raised:
                results.status[row], error = RAISED, raised
            progress(1)
    return error


def raise_if_none_ran(error: Exception | None, status: NDArray[np.int8]) -> None:
    """A model that raised, and gave no series an answer, is at fault itself."""
    if error is not None and (status >= BAD_START).all():
        raise error


def _fit(job: Job, results: Results, row: int, reason: str | None) -> None:
    problem = _problem(job, row, reason is not None)
    fit = problem.fit_called(None, reason) if reason else problem.fit(None)
    found = fit.found
    if found.status == CONVERGED:
        covariance = problem.covariance(fit)
        results.stderr[row], results.success[row] = np.sqrt(covariance.diagonal()), True
        if job.covariance:
            results.cov[row] = covariance
    results.x[row], results.fun[row] = problem.parameters.with_free(found.x), found.value
    results.status[row] = found.status
    results.nit[row], results.nfev[row] = fit.search.nit, fit.search.nfev


def _problem(job: Job, row: int, is_called: bool) -> Problem:
    model, stack, free = job.model, job.stack, job.stack.free
    x, y, sigma, start, lower, upper, _ = [array[0] for array in stack.host_chunk(row, row + 1)]
    free = free[(lower < upper)[free]]
    xdata = stack.model_x(x)
    if is_called and stack.omits_nan and len(x):
        # A model that convolves needs its whole grid. A `Problem` drops no points from an object.
        known = np.isfinite(x).all(axis=0)
        y, sigma = y[known], sigma[known] if len(sigma) > 1 else sigma
        model, xdata = partial(_on_grid, model, stack.model_x(x[:, known])), None
    given = xdata, y, sigma, "omit" if stack.omits_nan else None
    parameters = Parameters(start, free, lower[free], upper[free])
    return Problem(model, given, parameters, job.options, job.is_absolute)


def _on_grid(model: Model, x: Any, _: None, *parameters: float) -> Any:
    return model(x, *parameters)

"""Fit series one by one with `curve_fit`'s own driver, which takes any model and any length."""

import math

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.data.parameters import Model, Parameters, read_parameters
from fastada.fitting.many.job import Job, Progress
from fastada.fitting.many.results import Results
from fastada.fitting.many.rows import screener
from fastada.fitting.many.stack import Stack
from fastada.fitting.objectives.called import BadStart, CalledModel
from fastada.fitting.problem import Fit, Problem
from fastada.inputs.bounds import UNBOUNDED
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE, LIMIT, RAISED

_SCREENED_POINTS = 2**17  # In a chunk.
_SCIPYS_EVALUATIONS = 200  # Its limit is 200 (p + 1) calls.
_GROWTH = 30  # A parameter that is so many times its start, and has not settled, is running away.


def require_callable(model: Model, stack: Stack) -> None:
    """Make the fits' first call, if it is the same in all: a mistake need be met only once."""
    x, start = stack.tables.x, stack.tables.start
    if stack.count and x.is_shared and start.is_shared and not stack.omits_nan:
        rows = np.array(x.array, np.float64).reshape(stack.x_rows, stack.points)
        parameters = read_parameters(model, start.array[0], UNBOUNDED, None)
        with np.errstate(all="ignore"):
            CalledModel(model, stack.model_x(rows), parameters, stack.points, None)


def screened_rows(job: Job, results: Results, progress: Progress) -> NDArray[np.intp]:
    """Blank the results. Return the rows that can be fitted, and give the others a status."""
    stack = job.stack
    length = max(_SCREENED_POINTS // stack.points, 1)
    for array in results:
        array.fill(math.nan if array.dtype.kind == "f" else 0)
    for first in range(0, stack.count, length):
        chunk = stack.host_chunk(first, min(first + length, stack.count))
        status = results.status[first : first + length]
        screener()(chunk, stack.free, job.options.loss.kind, stack.omits_nan, status)
    rows = (results.status == EVALUATE).nonzero()[0]
    progress(stack.count - len(rows))
    return rows


def fit_in_loop(
    job: Job, rows: NDArray[np.intp], results: Results, progress: Progress, reason: str | None
) -> Exception | None:
    """Difference the model if there is a `reason` to. Return the last exception of a fit."""
    try:
        if reason and rows.size > 1:
            require_callable(job.model, job.stack)
    except Exception as raised:
        results.status[rows] = RAISED
        return raised
    error = None
    with np.errstate(all="ignore"):
        for row in rows.tolist():
            try:
                _fit(job, results, row, reason)
            except BadStart:
                results.status[row] = BAD_START
            except Exception as raised:
                results.status[row], error = RAISED, raised
            progress(1)
    return error


def raise_if_none_ran(error: Exception | None, status: NDArray[np.int8]) -> None:
    """A model that raised, and gave no series an answer, is at fault itself."""
    if error is not None and (status >= BAD_START).all():
        raise error


def _fit(job: Job, results: Results, row: int, reason: str | None) -> None:
    problem = problem_of(job, row)
    fit = _differenced(problem, reason) if reason else problem.fit(None)
    found = fit.found
    if found.status == CONVERGED:
        covariance = problem.covariance(fit)
        results.stderr[row], results.success[row] = np.sqrt(covariance.diagonal()), True
        if job.covariance:
            results.cov[row] = covariance
    results.x[row], results.fun[row] = problem.parameters.with_free(found.x), found.value
    results.status[row] = found.status
    results.nit[row], results.nfev[row] = fit.search.nit, fit.search.nfev


def _differenced(problem: Problem, reason: str) -> Fit:
    """A fit that is running away is given up where SciPy's would be. Any other goes on."""
    options = problem.options
    if not options.maxfev:
        problem.options = options._replace(maxfev=_SCIPYS_EVALUATIONS)
        fit, problem.options = problem.fit_called(None, reason), options
        if fit.search.budget > 0:
            return fit
        start = abs(problem.parameters.start[problem.parameters.free])
        has_grown = np.any(abs(fit.found.x) > _GROWTH * np.where(start, start, 1.0))
        if has_grown and not fit.found.is_clear:
            return fit._replace(found=fit.found._replace(status=LIMIT))
    return problem.fit_called(None, reason)


def problem_of(job: Job, row: int) -> Problem:
    model, stack, free = job.model, job.stack, job.stack.free
    x, y, sigma, start, lower, upper, _ = [array[0] for array in stack.host_chunk(row, row + 1)]
    free = free[(lower < upper)[free]]
    given = stack.model_x(x), y, sigma, "omit" if stack.omits_nan else None
    parameters = Parameters(start, free, lower[free], upper[free])
    return Problem(model, given, parameters, job.options, job.is_absolute)

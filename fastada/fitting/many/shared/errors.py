"""The covariance of a global fit, as one fit of all the series at once would give it.

With the other series' parameters eliminated, a series' curvature is its own, but for the Schur
complement, which is that of all. So its factor needs only its last rows and columns replaced.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.errors.covariance import allowance, residual_variance, robust_variance
from fastada.fitting.many.cpu import rate_fits
from fastada.fitting.many.job import Job
from fastada.fitting.many.results import Results, new_results
from fastada.fitting.many.shared.kernels import TOTALS, row_inverter
from fastada.fitting.many.shared.linear import Block, Flags, Reduced, combined, factor_of
from fastada.fitting.many.shared.parts import Parts, State, linearised, relinearise
from fastada.fitting.many.shared.profile import Minimum, sums_of
from fastada.fitting.objectives.losses import FOR_ERRORS, POISSON
from fastada.fitting.objectives.objective import Loss, Objective
from fastada.fitting.search.descent import blank_run
from fastada.inputs.options import DEFAULT_RULE
from fastada.solvers.levenberg.state import NOTE, SPREAD, Runs, Work, work_rows
from fastada.solvers.status import BAD_START, CONVERGED, NOT_SMOOTH

# Differences over a hundred times the step must give errors within this factor, and move the
# shared parameters by less than so many standard errors. If not, the model's noise is in them.
_MATCH, _SHIFT = 1.25, 0.3


class Curvature(NamedTuple):
    """What each series needs of the shared parameters, to find its errors."""

    loss: Loss
    factor: Floats
    spread: Floats  # Infinite for those that the search found to be undetermined.
    variance: float  # The factor on the inverse.
    accuracy: tuple[float, float]

    def covariances(self, factors: Floats) -> Floats:
        """Return a covariance for each of these factors, which are overwritten."""
        n, shared = factors.shape[2], len(self.spread)
        factors[:, n - shared : n, n - shared :] = self.factor[:shared]
        (runs, w), inverses = _space(n, self.accuracy), np.empty((len(factors), n, n))
        w[SPREAD, n - shared :] = self.spread
        row_inverter()(runs, w, factors, inverses)
        if self.variance == math.inf:
            return np.full_like(inverses, math.inf)
        return np.multiply(inverses, self.variance, out=inverses, where=inverses < math.inf)

    def of_shared(self) -> Floats:
        return self.covariances(self.factor[None].copy())[0]


def _space(n: int, accuracy: tuple[float, float]) -> tuple[Runs, Work]:
    runs = blank_run(DEFAULT_RULE, math.inf, (*accuracy, True), 0.0, 0, 0)
    return runs, np.zeros((work_rows(n), n))


def find_curvature(
    parts: Parts, minimum: Minimum, loss: Loss, is_absolute: bool
) -> Curvature | None:
    """Return None if the differences of the model cannot be trusted."""
    (_, states, at_answer), spread = minimum.point, minimum.found.w[SPREAD].copy()
    reduced, is_at_edge = at_answer, loss.kind == POISSON and at_answer.totals[NOTE] < 0
    loss = loss._replace(scale=FOR_ERRORS) if is_at_edge else loss
    if is_at_edge or reduced.pressed:
        reduced = combined(parts.run(partial(relinearise, loss, 1), states)[1])
    runs, w = _space(len(spread), reduced.accuracy)
    factor = _factor(reduced)
    rank, variance = reduced.rank + np.count_nonzero(factor.diagonal()), 1.0
    if loss.kind > POISSON:
        variance = robust_variance(w, sums_of(reduced, runs, w), reduced.points, int(rank))
    elif not is_absolute:
        variance = residual_variance(reduced.value, reduced.points, int(rank))
    curvature = Curvature(loss, factor, spread, variance, reduced.accuracy)
    if not reduced.is_differenced:
        return curvature
    wide = combined(parts.run(partial(relinearise, loss, 2), states)[1])
    unit = curvature._replace(variance=1.0)
    inverse, other = unit.of_shared(), unit._replace(factor=_factor(wide)).of_shared()
    known = inverse.diagonal() < math.inf
    change = (_gradient(wide) - _gradient(reduced))[known]
    shift = change @ inverse[np.ix_(known, known)] @ change
    is_steady = shift <= _SHIFT**2 * variance + minimum.found.run.noise
    agrees = _matches(np.sqrt(inverse.diagonal()[known]), np.sqrt(other.diagonal()[known])).all()
    return curvature if is_steady and agrees else None


def _factor(reduced: Reduced) -> Floats:
    space = _space(reduced.root.shape[1] - 1, reduced.accuracy)
    return factor_of(partial(sums_of, reduced), *space, np.empty(TOTALS))


def _gradient(reduced: Reduced) -> Floats:
    return reduced.root[:, -1] @ reduced.root[:, :-1]


def _matches(errors: Floats, others: Floats) -> Flags:
    return (errors <= _MATCH * others) & (others <= _MATCH * errors)


def widened(covariances: Floats, shifts: Floats) -> Floats:
    """Allow for the distance from the fits under a wider loss, as `find_covariance` does."""
    variances = covariances.diagonal(axis1=-2, axis2=-1)
    counts, extra = (shifts != 0) & (variances < math.inf), np.zeros_like(shifts)
    extra[counts] = list(map(allowance, shifts[counts].tolist(), variances[counts].tolist()))
    return covariances + extra[..., :, None] * extra[..., None, :]


def finish(
    status: int, curvature: Curvature | None, job: Job, state: State
) -> tuple[State, tuple[str | None, Exception | None]]:
    """Make the state's fits the results. Unless the shared parameters converged, none did."""
    stack, fits = job.stack, state.answer or state.fits
    results = new_results((stack.count,), stack.size, job.covariance, job.dtype)
    results.stderr[:], results.cov[:], results.status[:] = 0.0, 0.0, fits.status
    with np.errstate(over="ignore"):
        results.x[:], results.fun[:] = fits.x, fits.fun
    results.nit[:], results.nfev[:] = fits.nit, fits.nfev
    if curvature is None:
        results.status[fits.status == CONVERGED] = status
    else:
        widened_job = job._replace(options=job.options._replace(loss=curvature.loss))
        _store_errors(curvature, widened_job, state, results)
    results.success[:] = results.status == CONVERGED
    if (failed := np.flatnonzero(~results.success)).size:
        results.stderr[failed] = results.cov[failed] = math.nan
        results.x[results.status >= BAD_START] = math.nan
    rate_fits(job, results, np.setdiff1d(stack.free, state.shared))
    return replace(state, fits=results, answer=None), (state.reason, state.error)


def _store_errors(curvature: Curvature, job: Job, state: State, results: Results) -> None:
    stack, x = job.stack, state.fits.x
    free = np.r_[np.setdiff1d(stack.free, state.shared), state.shared]

    def covariances(block: Block) -> Floats:
        rows, accuracy = block.rows, max(block.accuracy, curvature.accuracy)
        found = curvature._replace(accuracy=accuracy).covariances(block.factors)
        if state.answer:
            found = widened(found, (x[rows] - state.answer.x[rows])[:, free])
        lower, upper = (table.floats(rows.start, rows.stop)[:, free] for table in stack.tables[4:6])
        if (is_fixed := lower == upper).any():
            found = np.where(is_fixed[:, :, None] | is_fixed[:, None, :], 0.0, found)
        return found

    def store(block: Block) -> bool:
        found = covariances(block)
        results.stderr[block.rows, free] = np.sqrt(found.diagonal(axis1=1, axis2=2))
        if job.covariance:
            results.cov[block.rows, free[:, None], free] = found
        return block.accuracy[1] > Objective.resolution

    def check(block: Block) -> None:
        errors, status = results.stderr[block.rows, free], results.status[block.rows]
        others = np.sqrt(covariances(block).diagonal(axis1=1, axis2=2))
        is_significant = errors < abs(x[block.rows, free])
        is_belied = (is_significant & ~_matches(errors, others)).any(axis=1) & block.usable
        status[is_belied & (status == CONVERGED)] = NOT_SMOOTH

    if any(linearised(job, state, False).map(store)):
        linearised(job, state, False, 2).map(check)

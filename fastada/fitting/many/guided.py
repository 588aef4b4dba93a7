"""Starts for a batch: one series' search guides all, and those left unexplained get their own.

A search costs as much as a thousand fits. So each one's answer is tried on the other doubtful
series, and searching stops when it no longer finds anything.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastada.fitting.data.points import Floats
from fastada.fitting.many.curves import Curves, correlations
from fastada.fitting.many.job import Job
from fastada.fitting.many.looped import problem_of
from fastada.fitting.many.results import Results, new_results
from fastada.fitting.many.stack import Chunk, Table
from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.problem import Problem
from fastada.fitting.starts.curve import best_fit
from fastada.fitting.starts.natural import natural
from fastada.fitting.starts.sample import CERTAIN, FEWEST_SPARE, Indices, spread_indices
from fastada.fitting.starts.search import DOUBT, TIE
from fastada.fitting.starts.squares import Squares
from fastada.solvers.levenberg.state import START
from fastada.solvers.status import BAD_START, CONVERGED, RAISED

FitRows = Callable[[Job, Results], object]

_CANDIDATES = 16  # Series among which the guide is chosen, and patterns of signs to mirror.
_POINTS = 2**21  # In the series that are reviewed together.
_FRUITLESS = 6  # Searches that may gain nothing, beyond one for every two that gain.
_UNUSUAL = 10.0  # A factor on the cost of the fits that succeeded from p0.
_GUIDED_EVALUATIONS = 40
_LEAST_YIELD = 0.02  # The share of doubtful series that an answer must help, to try the next too.


def guided(job: Job) -> Job:
    """Give a batch with no p0 the answer of its clearest series, unless ones suit that."""
    stack, clearest, guide = job.stack, -math.inf, None
    for row in spread_indices(stack.count, _CANDIDATES).tolist():
        _, y, *_, wanted = stack.host_chunk(row, row + 1)
        with np.errstate(all="ignore"):
            strength = correlations(y - np.mean(y[np.isfinite(y)]) if np.isfinite(y).any() else y)[
                0
            ]
        if wanted[0] and strength > clearest:
            clearest, guide = strength, row
    start = None if guide is None else _answer(job, guide, True, if_new=True)
    return job if start is None else _started(job, start)


def review(job: Job, results: Results, fit_rows: FitRows, has_start: bool, is_traced: bool) -> None:
    """Improve the fits that leave a pattern: those that failed, or with no p0, any."""
    stack = job.stack
    if has_start and not (np.count_nonzero(results.status) or np.isinf(results.stderr).any()):
        return
    length = max(_POINTS // stack.points, 1)
    for first in range(0, stack.count, length):
        own = results.rows(first, stop := min(first + length, stack.count))
        is_open = own.status < (BAD_START if has_start else RAISED)
        if has_start:
            is_open &= (own.status != CONVERGED) | np.isinf(own.stderr).any(axis=1)
        if is_open.any():
            with np.errstate(all="ignore"):
                part = _Part(job, stack.host_chunk(first, stop), own, fit_rows, is_traced)
                part.improve(np.flatnonzero(is_open), has_start)


class _Part:
    """Some series in host memory, with their results."""

    def __init__(
        self, job: Job, chunk: Chunk, results: Results, fit_rows: FitRows, is_traced: bool
    ) -> None:
        self._job, self._chunk, self._results = job, chunk, results
        self._fit_rows, self._curves = fit_rows, Curves(job, chunk, is_traced)
        self._spare = max(job.stack.points - len(job.stack.free), 1)

    def improve(self, rows: Indices, has_start: bool) -> None:
        patterns = self._patterns(rows)
        is_doubtful, is_blind = patterns > CERTAIN, self._spare < FEWEST_SPARE
        if is_blind:  # So few residuals show little, but the cost can be held against the others'.
            fun, known = self._results.fun[rows], self._results.fun[self._results.success]
            usual = np.median(known) if has_start and len(known) else 0.0
            is_doubtful |= (patterns > -math.inf) & (fun > _UNUSUAL * usual)
            patterns += np.nan_to_num(np.log(fun), nan=0.0)
        order = np.argsort(-patterns, kind="stable")
        doubtful = rows[order[is_doubtful[order]]]
        allowance, misses, is_guide = float(_FRUITLESS), 0, not has_start
        while len(doubtful) and allowance > 0:
            row, doubtful, allowance = doubtful[:1], doubtful[1:], allowance - 1
            start = _answer(self._job_of(row), 0, not has_start)
            if start is None or not self._refit(row, start, DOUBT if has_start else TIE)[0] > DOUBT:
                continue
            allowance += 1.5
            if is_guide and len(doubtful):
                is_settled = self._refit(doubtful, start, TIE, _GUIDED_EVALUATIONS) > DOUBT
                is_settled[is_settled] = self._patterns(doubtful[is_settled]) < CERTAIN
                misses = 0 if is_settled.mean() > _LEAST_YIELD else misses + 1
                doubtful = np.append(doubtful[~is_settled], doubtful[is_settled & is_blind])
                is_guide = misses < _FRUITLESS
        if not has_start:
            self._mirror(rows[self._results.success[rows]])

    def _patterns(self, rows: Indices) -> Floats:
        p = self._results.x[rows]
        return np.where(self._curves.are_aliases(rows, p), math.inf, self._curves.patterns(rows, p))

    def _job_of(self, rows: Indices) -> Job:
        stack = self._job.stack
        arrays = (array if len(array) == 1 else array[rows] for array in self._chunk)
        shaped = (a.reshape(len(a), *t.item) for a, t in zip(arrays, stack.tables, strict=True))
        return self._job._replace(stack=stack.of_rows(Chunk(*shaped), len(rows)))

    def _refit(self, rows: Indices, start: Floats, margin: float, most: int = 0) -> Floats:
        """Fit from `start`, keep what gains `margin` in log-likelihood, and return the gains."""
        job, old = _started(self._job_of(rows), start), self._results
        limit = min(filter(None, (most, job.options.maxfev)), default=None)
        new = new_results((len(rows),), job.stack.size, job.covariance, job.dtype)
        self._fit_rows(job._replace(options=job.options._replace(maxfev=limit)), new)
        before, after = old.fun[rows], new.fun
        if job.options.loss.kind > POISSON:
            before, after = (self._curves.inlying_costs(rows, x) for x in (old.x[rows], new.x))
        gains = np.nan_to_num(self._spare / 2 * np.log(before / after), nan=math.inf)
        gains += 2 * DOUBT * self._curves.are_aliases(rows, old.x[rows])
        gains -= 2 * DOUBT * self._curves.are_aliases(rows, new.x)
        is_rescue = (old.status[rows] != CONVERGED) & np.isfinite(new.stderr).all(axis=1)
        gains[~new.success] = -math.inf
        is_kept = gains > np.where(is_rescue, -DOUBT, margin)
        new.nit[:], new.nfev[:] = new.nit + old.nit[rows], new.nfev + old.nfev[rows]
        for array, values in zip(old, new, strict=True):
            array[rows[is_kept]] = values[is_kept]
        return gains

    def _mirror(self, rows: Indices) -> None:
        """Find the `natural` signs of one fit, and try that change on all with the same signs."""
        x, formula = self._results.x, self._curves.formula
        is_negative = x[rows] < 0
        if formula and not formula.is_periodic:
            is_negative[:, formula.linear] = False
        kinds = is_negative @ 2.0 ** (np.arange(x.shape[1]) % 52)
        for kind in np.unique(kinds[kinds > 0])[:_CANDIDATES]:
            alike = rows[kinds == kind]
            problem = _problem(self._job_of(alike[:1]), 0, True)
            old, free = x[alike[0]].astype(np.float64), problem.parameters.free
            new = old.copy()
            new[free] = natural(Squares(problem, None, None), old[free], may_reorder=False)
            if not np.array_equal(old, new):
                self._reflect(alike, old, new)

    def _reflect(self, rows: Indices, old: Floats, new: Floats) -> None:
        """Each of the new parameters is the old one or its negative, plus any half turns."""
        x, cov, (*_, lower, upper, _) = self._results.x, self._results.cov, self._chunk
        is_turned = ~np.isclose(abs(new), abs(old), 1e-4, 0)
        signs = np.where(np.where(is_turned, abs(np.sin(new - old)) > 1e-6, new * old < 0), -1, 1)
        moved = signs * x[rows] + is_turned * math.pi * np.round((new - signs * old) / math.pi)
        moved -= is_turned * math.tau * np.round(moved / math.tau)
        is_inside = ((lower <= moved) & (moved <= upper)).all(axis=1)
        is_same = is_inside & self._curves.are_same(rows, x[rows], moved)
        x[rows[is_same]] = moved[is_same]
        if cov.size:
            cov[rows[is_same]] *= np.outer(signs, signs)


def _problem(job: Job, row: int, is_default: bool) -> Problem:
    problem = problem_of(job, row)
    problem.parameters = problem.parameters._replace(is_default=is_default)
    return problem


def _answer(job: Job, row: int, is_default: bool, if_new: bool = False) -> Floats | None:
    """Return all the parameters that `curve_fit` finds for a series, or None if it fails."""
    with suppress(Exception), np.errstate(all="ignore"):  # The batch's own fit reports any error.
        problem = _problem(job, row, is_default)
        fit, (start, free, *_) = best_fit(problem, None), problem.parameters
        is_new = not np.array_equal(fit.found.w[START], start[free])
        if fit.found.status == CONVERGED and (is_new or not if_new):
            return problem.parameters.with_free(fit.found.x)
    return None


def _started(job: Job, start: Floats) -> Job:
    stack = job.stack
    tables = stack.tables._replace(start=Table("p0", start, stack.shape, start.shape))
    return job._replace(stack=replace(stack, tables=tables))

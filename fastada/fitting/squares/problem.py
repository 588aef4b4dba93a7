"""One call of `least_squares`: choose its derivatives and its solver, and run them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fastada.fitting.squares import dense, large
from fastada.fitting.squares.differences import Differenced, Grouped
from fastada.fitting.squares.losses import ArrayLoss
from fastada.fitting.squares.progress import Halt, Point, Progress, Tally
from fastada.fitting.squares.residuals import (
    MOST_ALWAYS_DENSE,
    Given,
    Residuals,
    Rows,
    Source,
    Traced,
)
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT, NOT_FINITE, STOPPED
from fastada.tracing import Untraceable

_MOST_SEARCHED = 150  # Variables. The search's factors cost the cube of that, for each damping.


class Outcome(NamedTuple):
    status: int
    point: Point
    rows: Rows
    progress: Progress
    reason: str | None


class Problem(NamedTuple):
    residuals: Residuals
    loss: ArrayLoss
    jac: Callable[..., object] | None
    diff_step: float | None
    pattern: csr_array | None
    method: str
    ftol: float

    def solve(self, tally: Tally, may_change: bool) -> Outcome:
        """`may_change` says that other code of the user's runs between evaluations."""
        residuals, step, reason = self.residuals, self.diff_step, "diff_step was given"
        if self.jac:
            return self._solve(Given(residuals, self.jac), tally, "jac was given")
        if step is None:
            try:
                return self._solve_traced(Traced(residuals, may_change), tally)
            except Untraceable as doubt:
                reason = str(doubt)
        if self.pattern is None or len(residuals.start) <= MOST_ALWAYS_DENSE:
            return self._solve(Differenced(residuals, step), tally, reason)
        return self._solve(Grouped(residuals, step, self.pattern), tally, reason)

    def _solve_traced(self, source: Traced, tally: Tally) -> Outcome:
        outcome = self._solve(source, tally, None)
        if outcome.status == BAD_START or (
            outcome.status == NOT_FINITE and len(outcome.point.x) <= _MOST_SEARCHED
        ):
            raise source.tracer.doubt("has infinite slopes")
        source.confirm(outcome.point.x)
        return outcome

    def _solve(self, source: Source, tally: Tally, reason: str | None) -> Outcome:
        progress = Progress(source, self.loss, tally)
        try:
            status, point = self._minimum(progress)
        except Halt as halt:
            status, point = halt.status, progress.best
        try:
            if status != STOPPED:
                progress.report(point)
        except Halt:
            status = STOPPED
        return Outcome(status, point, progress.rows(point), progress, reason)

    def _minimum(self, progress: Progress) -> tuple[int, Point]:
        objective, x = dense.ResidualObjective(progress, self.ftol), progress.first.x
        is_small, status = len(x) <= _MOST_SEARCHED, None
        if not is_small or (
            len(x) > MOST_ALWAYS_DENSE and not isinstance(progress.rows(progress.first), np.ndarray)
        ):
            status, x = large.solve(progress, objective.tolerance)
        if is_small and status not in (CONVERGED, LIMIT):
            status, x = dense.search(objective, self.method, progress.first.x)
        assert status is not None
        if status != CONVERGED:
            return status, progress.best
        try:
            point = progress.at(x)  # The last step was taken on trust.
        except Halt:
            point = progress.best
        return status, point if point.cost < math.inf else progress.best

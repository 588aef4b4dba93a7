"""Residuals as an objective for the search of `curve_fit`."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from fastada.backends.entries import Entry
from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.differences import straddled
from fastada.fitting.objectives.losses import LINEAR
from fastada.fitting.objectives.objective import ANY_EDGE, Loss, Objective
from fastada.fitting.search.descent import FitSettings, tolerance_for
from fastada.fitting.search.host import Search
from fastada.fitting.squares.differences import Differenced
from fastada.fitting.squares.progress import Halt, Point, Progress
from fastada.fitting.squares.residuals import MOST_ALWAYS_DENSE, Rows
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    GRADIENT,
    MAGNITUDE,
    TRIAL,
    VALUE,
    Runs,
    Work,
    X,
    basis_at,
    equations_size,
)
from fastada.solvers.status import BAD_START, CONVERGED, EVALUATE, FLAT, LIMIT, STALLED

#: SciPy's, for each of its three tolerances.
USUAL_TOLERANCE = 1e-8
_PROBE = 1e-4  # Of a variable's size, for second derivatives.


class ResidualObjective(Objective):
    """The cost of a source's residuals. `ftol` is the relative fall that is not worth a step."""

    def __init__(self, progress: Progress, ftol: float) -> None:
        self.progress, self._ftol, source = progress, ftol, progress.source
        self.count, size = len(progress.first.values), len(progress.first.x)
        self.precision, self.resolution = source.residuals.precision, source.resolution
        self.edges = ANY_EDGE if source.may_jump else 0
        self._differenced = source if isinstance(source, Differenced) else None
        self.may_be_noisy = isinstance(source, Differenced) and not source.differences.is_given
        self._size = size

    @property
    def tolerance(self) -> float:
        usual = max(super().tolerance, min(10 * self.resolution, 3e-4))
        asked = tolerance_for(self._ftol, self.count)
        if self._ftol == USUAL_TOLERANCE:
            return usual
        return asked if self._ftol > USUAL_TOLERANCE else min(asked, usual)

    def sums(self, runs: Runs, w: Work) -> Floats:
        sums = self._sums_by(self.progress.rows, runs, w)
        self.is_rough = self._differenced is not None and self._differenced.differences.is_rough
        return sums

    def wide_sums(self, runs: Runs, w: Work, steps: Floats) -> Floats:
        def rows(point: Point) -> Floats:
            changes = self.over_points(lambda f: straddled(f, point.x, point.values, steps, 1)[2])
            return np.asarray(np.linalg.solve(steps, changes), float)

        return self._sums_by(rows, runs, w)

    def over_points(self, function: Callable[[CalledModel], Floats]) -> Floats:
        assert self._differenced
        return function(self._differenced.model)

    def has_edge(self) -> bool:
        return self.is_rough

    def refine(self) -> bool:
        refined, self.resolution = self.progress.refine(), self.progress.source.resolution
        return refined

    def run(self, control: Entry, runs: Runs, w: Work) -> int:
        progress, run, status = self.progress, runs[0], EVALUATE
        while status == EVALUATE:
            status = control.call(runs, w, self.sums(runs, w))
            if status == BAD_START:
                return status
            progress.report(progress.best)
            has_ended = status not in (EVALUATE, LIMIT)
            progress.halt_at_root(w[X], run.value, w[DIAGONAL], has_ended)
        if status == FLAT and _is_strict_minimum(progress):
            raise Halt(CONVERGED)
        return status

    def _sums_by(self, rows_at: Callable[[Point], Rows], runs: Runs, w: Work) -> Floats:
        point, run, size = self.progress.at(w[TRIAL]), runs[0], self._size
        sums = np.zeros(equations_size(size))
        sums[VALUE] = point.cost
        if point.cost <= run.ceiling and point.cost < math.inf:
            rows, residuals = point.linearised(rows_at(point))
            rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
            if run.reorthogonalised:
                basis = w[basis_at(size) :]
                rows = solve_triangular(
                    basis, rows, lower=True, unit_diagonal=True, check_finite=False
                )
            sums[MAGNITUDE] = 2 * abs(point.cost)
            sums[GRADIENT : GRADIENT + size] = rows @ residuals
            sums[GRADIENT + size :] = (rows @ rows.T).take(_triangle(size))
        return sums


def search(objective: ResidualObjective, method: str, start: Floats) -> tuple[int, Floats]:
    """Return the status and the answer."""
    residuals = objective.progress.source.residuals
    parameters = Parameters(start, np.arange(len(start)), residuals.lower, residuals.upper)
    limit = objective.progress.tally.limit
    # The tally keeps the limit. The search's own count includes points that it comes back to.
    settings = FitSettings(method, limit and min(2 * limit + 10, 2**29))
    found = Search(lambda loss: objective, Loss(LINEAR), parameters, settings).minimum(start)
    if found.status in (FLAT, STALLED) and _is_strict_minimum(objective.progress):
        raise Halt(CONVERGED)
    return found.status, found.x


@lru_cache(maxsize=16)
def _triangle(size: int) -> NDArray[np.intp]:
    return np.flatnonzero(np.tri(size))


def _is_strict_minimum(progress: Progress) -> bool:
    """Test the best point with the cost's own Hessian.

    Where a residual that cannot vanish is least, as x**2 + 1 is, the Jacobian shows no curvature.
    """

    def gradient(point: Point) -> Floats:
        rows, residuals = point.linearised(progress.rows(point))
        return rows @ residuals

    best, residuals = progress.best, progress.source.residuals
    steps = _PROBE * np.maximum(abs(best.x), progress.sizes)
    has_room = (residuals.lower <= best.x - steps) & (best.x + steps <= residuals.upper)
    if len(steps) > MOST_ALWAYS_DENSE or not has_room.all():
        return False
    slopes, changes = gradient(best) * steps, []
    for step in np.diag(steps):
        sides = []
        for x in best.x + step, best.x - step:
            if not best.cost < (point := progress.at(x)).cost < math.inf:
                return False
            sides.append(gradient(point))
        changes.append((sides[0] - sides[1]) * steps / 2)
    with suppress(np.linalg.LinAlgError, ValueError):
        factor = np.linalg.cholesky((np.array(changes) + np.transpose(changes)) / 2)
        along = solve_triangular(factor, slopes, lower=True)
        return bool(along @ along <= 1e-12 * best.cost)
    return False

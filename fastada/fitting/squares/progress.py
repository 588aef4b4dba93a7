"""The points that a run evaluates: their count, the best of them, and the callback."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse import csr_array

from fastada.fitting.data.points import Floats
from fastada.fitting.squares.losses import ArrayLoss, Softening
from fastada.fitting.squares.residuals import Rows, Source
from fastada.solvers.status import CONVERGED, LIMIT, STOPPED

#: A variable that is so many times the size of its start may have run away.
FAR = 100.0
_STEPS_AT_ROOT = 3


class Halt(Exception):
    """Ends a run at its best point, from wherever the search has got to."""

    def __init__(self, status: int) -> None:
        self.status = status


@dataclass(slots=True)
class Point:
    x: Floats
    values: Floats
    cost: float
    softening: Softening | None
    rows: Rows | None = None

    def linearised(self, rows: Rows) -> tuple[Rows, Floats]:
        """Return the rows and residuals of a plain sum of squares with the cost's gradient."""
        if self.softening is None:
            return rows, self.values
        # As in `objectives.losses`: an outlier's own curvature would give wild steps.
        slope, curvature = self.softening
        root = np.sqrt(np.maximum(curvature, 0.5 * abs(slope)))
        return weighted(rows, root), np.where(root > 0, self.values * slope / root, 0.0)


def weighted(rows: Rows, weights: Floats) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows * weights
    return csr_array((rows.data * weights[rows.indices], rows.indices, rows.indptr), rows.shape)


@dataclass
class Tally:
    """The counts of one call, which may try several sources."""

    limit: int | None
    callback: Callable[[OptimizeResult], object] | None
    nfev: int = 1
    njev: int = 0
    nit: int = 0


class Progress:
    """Evaluates a source under a loss. Any method may raise `Halt`."""

    def __init__(self, source: Source, loss: ArrayLoss, tally: Tally) -> None:
        self.source, self._loss, self.tally = source, loss, tally
        start, values = source.residuals.start, source.residuals.first
        self.first = self.best = self._latest = Point(start, values, *loss(values))
        self._reported, self._steps_at_root = self.first, 0
        #: The size of each variable at the start.
        self.sizes = np.where(start, abs(start), 1.0)

    def at(self, x: Floats) -> Point:
        key, tally = x.tobytes(), self.tally
        for point in self._latest, self.best:
            if point.x.tobytes() == key:
                return point
        if tally.limit is not None and tally.nfev >= tally.limit:
            raise Halt(LIMIT)
        tally.nfev += 1
        values = self.source.values(x := x.copy())
        self._latest = point = Point(x, values, *self._loss(values))
        if point.cost < self.best.cost:
            self.best = point
        return point

    def rows(self, point: Point) -> Rows:
        if point.rows is None:
            self.tally.njev += 1
            point.rows = self.source.rows(point.x, point.values)
        return point.rows

    def refine(self) -> bool:
        if refined := self.source.refine():
            self.first.rows = self.best.rows = self._latest.rows = None
        return refined

    def report(self, point: Point) -> None:
        """Count an iteration that ended here, unless that is no news."""
        if point is self._reported:
            return
        self._reported, tally = point, self.tally
        tally.nit += 1
        if tally.callback:
            state = {"x": point.x.copy(), "fun": point.values.copy(), "cost": point.cost}
            try:
                tally.callback(OptimizeResult(state, nit=tally.nit, nfev=tally.nfev))
            except StopIteration:
                raise Halt(STOPPED) from None

    def halt_at_root(self, x: Floats, cost: float, diagonal: Floats, has_ended: bool) -> None:
        """Stop if the residuals are zero but for rounding. No point is better.

        Such a fit has no noise to measure a distance in, and a multiple root at zero is never
        reached. So the residuals are set beside the effect of the variables, at their first sizes.
        """
        fall = cost / self.first.cost if self.first.cost > 0 else math.inf
        if not (has_ended or fall <= 1e-20) or cost < 0:
            return
        if fall > 1e-24 and np.any(abs(x) > FAR * self.sizes):  # Their rounding could hide much.
            return
        sizes = np.maximum(abs(x), self.sizes) if fall <= 1e-16 else x
        size = math.sqrt(2 * cost)
        rounding = self.source.residuals.precision * math.sqrt(diagonal @ sizes**2)
        if has_ended:  # Constant terms are rounded too, and those cannot be seen.
            is_root = size <= rounding * (1e6 if fall <= 1e-16 else 10)
        else:
            self._steps_at_root += size <= rounding
            is_root = self._steps_at_root > _STEPS_AT_ROOT
        if is_root:
            raise Halt(CONVERGED)

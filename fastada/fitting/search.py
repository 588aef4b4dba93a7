"""From a start to a minimum: minibatches first, then the control, then second attempts."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fastada.fitting.kernels import RECORD, control, inverter
from fastada.fitting.objective import Objective, Runs
from fastada.fitting.parameters import Parameters
from fastada.fitting.points import Floats
from fastada.rules import RULES
from fastada.solvers.gauss_newton import variance
from fastada.solvers.quadratic import DIAGONAL, VALUE, work_rows
from fastada.solvers.state import LOWER, TRIAL, UPPER, Work, X
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, NOT_FINITE, STALLED

# A fall in the cost of less than this many variances, 0.01 standard errors, is no progress.
_PROGRESS = 5e-5
_MAX_RESTARTS = 8
_PLATEAU_FACTORS = (0.5, 2.0, 0.1, 10.0, 1e-2, 1e2, 1e-4, 0.0, -1.0)


class Descent(NamedTuple):
    """Where one run of the control ended."""

    status: int
    runs: Runs
    w: Work
    value: float
    variance: float
    inverse: Floats  # Of the curvature.
    rank: int

    @property
    def x(self) -> Floats:
        return self.w[X]


class Search:
    """One fit, with its count of evaluations.

    `max_variance` is 1 if the cost is a negative log-likelihood, else infinity. With
    `estimates_variance`, the cost is zero for a perfect fit, so that its size measures the noise.
    """

    def __init__(
        self,
        objective: Objective,
        parameters: Parameters,
        method: str,
        maxfev: int | None,
        tol: float | None,
        max_variance: float,
        estimates_variance: bool = True,
    ) -> None:
        self.objective, self.nfev, self.nit = objective, 0, 0
        self._parameters, self._method, self._tol = parameters, method, tol
        self._max_variance, self._estimates_variance = max_variance, estimates_variance
        self._per_descent = maxfev or 500 * (len(parameters.free) + 1)
        self._maxfev = maxfev or 3 * self._per_descent

    def minimum(self) -> Descent:
        """Return the best answer that the start leads to."""
        start = self._parameters.start[self._parameters.free]
        near = self._warm_start(start)
        best = self._descend(self.objective, near)
        if near is not start and best.status != CONVERGED and self._has_budget():
            best = self._descend(self.objective, start)
        if best.status == BAD_START or self._is_clear(best):
            return best
        while not self._is_clear(best) and self._has_budget() and self.objective.refine():
            best = self._better(best, self._descend(self.objective, best.x))
        if not self._is_clear(best) and self._has_budget():
            best = self._better(best, self._descend(self.objective, start, relative=True))
        return self._look_around(best)

    def sums_at(self, x: Floats, objective: Objective | None = None, whole: bool = True) -> Floats:
        """Return the sums at `x`; unless `whole`, only the value is sure to be there."""
        objective = objective or self.objective
        runs, w = self._new_run(objective, x)
        runs["ceiling"] = math.inf if whole else -math.inf
        return objective.sums(runs, w)

    def _warm_start(self, start: Floats) -> Floats:
        for sample in self.objective.samples():
            found = self._descend(sample, start, tol=0.1)
            if found.status == CONVERGED and self._is_well_informed(sample, found):
                start = found.x
        return start

    def _is_well_informed(self, sample: Objective, found: Descent) -> bool:
        """Is the cost quadratic for five standard errors? If not, the sample misses a feature."""
        if self._vague(found):
            return False
        for i, error in enumerate(self._errors(found)):
            rises = [
                self._value_at(sample, moved) - found.value
                for moved in self._along(found, i, [5 * error, -5 * error], clipped=False)
            ]
            if len(rises) == 2 and error and not 20 < sum(rises) / found.variance < 31:
                return False
        return True

    def _new_run(self, objective: Objective, start: Floats) -> tuple[Runs, Work]:
        size = len(start)
        w = np.empty((work_rows(size), size))
        w[TRIAL] = w[X] = start
        w[LOWER], w[UPPER] = self._parameters.lower, self._parameters.upper
        freedom = max(objective.count - size, 1) if self._estimates_variance else 0
        accuracy = objective.precision, objective.resolution, objective.may_rebase
        runs = _blank(self._method, self._max_variance, *accuracy).copy().view(RECORD)
        runs[0]["freedom"] = freedom
        return runs, w

    def _descend(
        self,
        objective: Objective,
        start: Floats,
        tol: float | None = None,
        relative: bool = False,
        held: int | None = None,
    ) -> Descent:
        runs, w = self._new_run(objective, start)
        run, is_sample = runs[0], objective is not self.objective
        run["tol"] = tol or self._tol or objective.tolerance
        run["maxfun"] = 200 if is_sample else min(self._per_descent, self._maxfev - self.nfev)
        if relative:
            run["relative"] = True
        if held is not None:
            w[LOWER, held] = w[UPPER, held] = start[held]
        status = objective.run(control(self._method), runs, w)
        if not is_sample:
            self.nfev += int(run["nfev"])
            self.nit += int(run["nit"])
        inverse = np.empty((len(start), len(start)))
        if status == BAD_START:
            return Descent(status, runs, w, math.inf, math.nan, inverse, 0)
        rank, record = inverter()(runs, w, inverse), runs.view(np.recarray)[0]
        return Descent(status, runs, w, float(run["value"]), variance(record), inverse, rank)

    def _has_budget(self) -> bool:
        return self.nfev < self._maxfev

    def _is_clear(self, found: Descent) -> bool:
        return found.status == CONVERGED and not self._vague(found)

    def _vague(self, found: Descent) -> list[int]:
        """List the parameters that the data hardly determine, as on a plateau."""
        rows = zip(found.x.tolist(), found.w[DIAGONAL].tolist(), strict=True)
        flat = [x and h * x * x < 1e-8 * found.variance for x, h in rows]
        return [
            i for i, v in enumerate(found.inverse.diagonal().tolist()) if v == math.inf or flat[i]
        ]

    def _better(self, first: Descent, second: Descent) -> Descent:
        """Prefer a clear minimum, and otherwise the lower cost."""
        if self._is_clear(second) and first.status != CONVERGED:
            return second
        margin = _PROGRESS * first.variance
        return (
            second
            if second.value < first.value + (margin if second.status == CONVERGED else -margin)
            else first
        )

    def _look_around(self, best: Descent) -> Descent:
        """Derivatives mislead at a kink and on a plateau. Go on from any lower point nearby."""
        for _ in range(_MAX_RESTARTS):
            if best.status == LIMIT or self._is_clear(best):
                return best
            probes = [(self._value_at(self.objective, x), x) for x in self._neighbours(best)]
            value, lowest = min(probes, key=lambda probe: probe[0], default=(math.inf, best.x))
            if not value < best.value - max(_PROGRESS * best.variance, best.runs[0]["noise"]):
                # At a kink the model promises a little, about one point's worth, in vain.
                at_kink = best.status == STALLED and best.runs[0]["gain"] < 2 * best.variance
                return best._replace(status=CONVERGED) if at_kink else best
            if not self._has_budget():
                return best._replace(status=LIMIT)
            following = self._descend(self.objective, lowest)
            if following.status == BAD_START:
                return best._replace(status=NOT_FINITE)
            best = following
        return (
            best if self._is_clear(best) or best.status != CONVERGED else best._replace(status=FLAT)
        )

    def _neighbours(self, best: Descent) -> Iterator[Floats]:
        for i in self._vague(best):
            x = best.x[i]
            steps = [(factor - 1) * x for factor in _PLATEAU_FACTORS] if x else [1.0, -1.0]
            yield from self._along(best, i, steps)
        if best.status in (STALLED, NOT_FINITE):
            for i, error in enumerate(self._errors(best)):
                yield from self._along(
                    best, i, [k * error for k in (1, -1, 0.1, -0.1, 0.02, -0.02)]
                )
                if self._has_budget() and len(best.x) > 1:
                    yield self._descend(self.objective, best.x, tol=1e-3, held=i).x

    def _errors(self, found: Descent) -> list[float]:
        """Return each parameter's standard error if the others were known; zero if it has none."""
        return [math.sqrt(found.variance / h) if h > 0 else 0.0 for h in found.w[DIAGONAL].tolist()]

    def _along(
        self, found: Descent, i: int, steps: list[float], clipped: bool = True
    ) -> Iterator[Floats]:
        for step in steps:
            moved, wanted = found.x.copy(), found.x[i] + step
            moved[i] = min(max(wanted, found.w[LOWER, i]), found.w[UPPER, i])
            if math.isfinite(wanted) and (clipped or moved[i] == wanted):
                yield moved

    def _value_at(self, objective: Objective, x: Floats) -> float:
        value = float(self.sums_at(x, objective, whole=False)[VALUE])
        return math.inf if math.isnan(value) else value


@cache
def _blank(
    method: str, max_variance: float, precision: float, resolution: float, may_rebase: bool
) -> Any:
    """Return a record's settings as bytes, which copy much faster than its fields do."""
    runs = np.zeros(1, RECORD)
    runs["coefficients"] = RULES[method]().coefficients(1)
    runs["precision"], runs["resolution"], runs["may_rebase"] = precision, resolution, may_rebase
    runs["max_variance"], runs["ceiling"] = max_variance, math.inf
    return runs.view(np.uint8)

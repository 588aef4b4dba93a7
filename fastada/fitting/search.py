"""From a start to a minimum: minibatches first, then the full data, then second attempts."""

import math
from collections.abc import Iterator

import numpy as np

from fastada.fitting.descent import Descent, Settings, ending, evaluation_limits
from fastada.fitting.kernels import control
from fastada.fitting.objective import Objective, Runs
from fastada.fitting.parameters import Parameters
from fastada.fitting.points import Floats
from fastada.solvers.quadratic import VALUE, work_rows
from fastada.solvers.state import LOWER, TRIAL, UPPER, Work, X
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, NOT_FINITE, STALLED

# A fall in the cost of less than this many variances, 0.01 standard errors, is no progress.
_PROGRESS = 5e-5
_MAX_RESTARTS = 8
_MAX_SAMPLE_EVALUATIONS = 200
_PLATEAU_FACTORS = (0.5, 2.0, 0.1, 10.0, 1e-2, 1e2, 1e-4, 0.0, -1.0)
_KINK_STEPS = (1.0, -1.0, 0.1, -0.1, 0.02, -0.02)


class Search:
    """One fit, with its counts of iterations and evaluations on the full data."""

    def __init__(self, objective: Objective, parameters: Parameters, settings: Settings) -> None:
        self.objective, self._parameters, self._settings = objective, parameters, settings
        self.nfev = self.nit = 0
        self._per_descent, self._maxfev = evaluation_limits(settings.maxfev, len(parameters.free))

    def minimum(self) -> Descent:
        """Return the best answer that the start leads to."""
        start = self._parameters.start[self._parameters.free]
        near = self._warm_start(start)
        best = self._descend(self.objective, near)
        if near is not start and best.status != CONVERGED and self._has_budget():
            best = self._descend(self.objective, start)
        if best.is_clear or best.status == BAD_START:
            return best
        while not best.is_clear and self._has_budget() and self.objective.refine():
            best = _better(best, self._descend(self.objective, best.x))
        if not best.is_clear and self._has_budget():
            best = _better(best, self._descend(self.objective, start, relative=True))
        return self._look_around(best)

    def sums_at(self, x: Floats) -> Floats:
        return self.objective.sums(*self._new_run(self.objective, x))

    def _warm_start(self, start: Floats) -> Floats:
        informed = False
        for sample in self.objective.samples():
            found = self._descend(sample, start, tol=0.1)
            informed = found.is_clear and (informed or self._is_well_informed(sample, found))
            start = found.x if informed else start
        return start

    def _is_well_informed(self, sample: Objective, found: Descent) -> bool:
        """Is the cost quadratic for four standard errors? If not, the sample misses a feature."""
        lower, upper, spreads = found.w[LOWER], found.w[UPPER], np.sqrt(found.inverse.diagonal())
        reach = 4 * math.sqrt(found.variance)
        if np.any(reach * spreads > upper - lower):
            return False
        steps = reach * found.inverse / spreads[:, None]
        for x in np.clip(found.x + np.r_[steps, -steps], lower, upper):
            rise, expected = self._value_at(sample, x) - found.value, found.rise_to(x)
            if not abs(rise - expected) <= 0.5 * expected + max(found.variance, found.noise):
                return False
        return True

    def _new_run(self, objective: Objective, start: Floats) -> tuple[Runs, Work]:
        w = np.empty((work_rows(len(start)), len(start)))
        w[TRIAL] = w[X] = start
        w[LOWER], w[UPPER] = self._parameters.lower, self._parameters.upper
        return self._settings.new_run(objective, len(start)), w

    def _descend(
        self,
        objective: Objective,
        start: Floats,
        tol: float | None = None,
        relative: bool = False,
        held: int | None = None,
    ) -> Descent:
        runs, w = self._new_run(objective, start)
        is_full, left = (
            objective is self.objective,
            min(self._per_descent, self._maxfev - self.nfev),
        )
        runs["tol"] = tol or self._settings.tol or objective.tolerance
        runs["maxfun"] = left if is_full else _MAX_SAMPLE_EVALUATIONS
        runs["relative"] = relative
        if held is not None:
            w[LOWER, held] = w[UPPER, held] = start[held]
        status = objective.run(control(self._settings.method), runs, w)
        if is_full:
            self.nfev += runs["nfev"].item()
            self.nit += runs["nit"].item()
        return ending(status, runs, w)

    def _has_budget(self) -> bool:
        return self.nfev < self._maxfev

    def _look_around(self, best: Descent) -> Descent:
        """Derivatives mislead at a kink and on a plateau. Go on from any lower point nearby."""
        for _ in range(_MAX_RESTARTS):
            if best.is_clear or best.status == LIMIT:
                return best
            probes = [(self._value_at(self.objective, x), x) for x in self._neighbours(best)]
            value, lowest = min(probes, key=lambda probe: probe[0], default=(math.inf, best.x))
            if not self._has_budget():
                return best._replace(status=LIMIT)
            if not value < best.value - max(_PROGRESS * best.variance, best.noise):
                # At a kink the model promises a little, about one point's worth, in vain.
                at_kink = best.status == STALLED and best.runs["gain"].item() < 2 * best.variance
                return best._replace(status=CONVERGED) if at_kink else best
            following = self._descend(self.objective, lowest)
            if following.status == BAD_START:
                return best._replace(status=NOT_FINITE)
            best = following
        return best._replace(status=FLAT) if best.status == CONVERGED and best.vague else best

    def _neighbours(self, best: Descent) -> Iterator[Floats]:
        for i in best.vague:
            x = best.x[i]
            yield from best.along(i, [(k - 1) * x for k in _PLATEAU_FACTORS] if x else [1.0, -1.0])
        if best.status in (STALLED, NOT_FINITE):
            for i, error in enumerate(best.errors()):
                yield from best.along(i, [k * error for k in _KINK_STEPS])
                if self._has_budget() and len(best.x) > 1:
                    yield self._descend(self.objective, best.x, tol=1e-3, held=i).x

    def _value_at(self, objective: Objective, x: Floats) -> float:
        runs, w = self._new_run(objective, x)
        runs["ceiling"] = -math.inf
        value = float(objective.sums(runs, w)[VALUE])
        return value if math.isfinite(value) else math.inf


def _better(first: Descent, second: Descent) -> Descent:
    """Prefer a clear minimum to a failure, and otherwise the lower cost."""
    if second.is_clear and first.status != CONVERGED:
        return second
    margin = _PROGRESS * first.variance * (1 if second.status == CONVERGED else -1)
    return second if second.value < first.value + margin else first

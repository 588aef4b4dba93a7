"""From a start to a minimum: minibatches first, then the full data, then second attempts."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from operator import itemgetter

import numpy as np

from fastada.fitting.descent import PROGRESS, Descent, Settings, ending, evaluation_limits
from fastada.fitting.kernels import control
from fastada.fitting.objective import Objective, Runs
from fastada.fitting.parameters import Parameters
from fastada.fitting.points import Floats
from fastada.solvers.quadratic import VALUE, work_rows
from fastada.solvers.state import LOWER, TRIAL, UPPER, Work, X
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, NOT_FINITE, STALLED

Probe = tuple[float, Floats]  # The cost at a point, and the point.

# A model may refuse a probe, such as a negative width, which is no reason to lose the fit.
_OUT_OF_DOMAIN = (ArithmeticError, ValueError, AssertionError)
_MAX_RESTARTS = 40
_MAX_ESCAPE_EVALUATIONS = 400
_LADDER = 0.4 ** np.arange(1, 40)
_MAX_SAMPLE_EVALUATIONS = 200
_PLATEAU_FACTORS = np.array([0.5, 2.0, 0.75, 1.5, 0.25, 0.1, 10.0, 1e-2, 1e2, 1e-4, 0.0, -1.0])
_STEPS_FROM_ZERO = np.array([1.0, -1.0, 10.0, -10.0, 0.1, -0.1, 1e2, -1e2])
_EDGE_RATIOS = (1.0, -1.0, 2.0, -2.0)  # For a centre, then a half or a full width.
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

    def sequel(self, objective: Objective, start: Floats) -> "Search":
        """Return a search of another cost, with the same bounds and settings."""
        parameters = self._parameters._replace(start=self._parameters.with_free(start))
        return Search(objective, parameters, self._settings)

    def improved(self, best: Descent, start: Floats) -> Descent:
        """Return the minimum that `start` leads to, if that is better than `best`."""
        found = self._descend(self.objective, start) if self._has_budget() else best
        return _better(best, found) if found.status == CONVERGED else best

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
        most: int | None = None,
    ) -> Descent:
        runs, w = self._new_run(objective, start)
        is_full, left = (
            objective is self.objective,
            min(most or self._per_descent, self._maxfev - self.nfev),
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
            probes = list(self._probes(best))
            value, lowest = min(probes, key=itemgetter(0), default=(math.inf, best.x))
            if not self._has_budget():
                return best._replace(status=LIMIT)
            if value < best.value - best.margin:
                following = self._descend(self.objective, lowest)
                if following.status == BAD_START:
                    return best._replace(status=NOT_FINITE)
                best = following
            elif escaped := self._escape(best):
                best = escaped
            else:
                # At a kink the model promises a little, about one point's worth, in vain.
                at_kink = best.status == STALLED and best.runs["gain"].item() < 2 * best.variance
                return best._replace(status=CONVERGED) if at_kink else best
        return best._replace(status=FLAT) if best.status == CONVERGED and best.vague else best

    def _probes(self, best: Descent) -> Iterator[Probe]:
        for i in best.vague:
            yield from self._valued(_far_along(best, best.x, i))
        for direction in _idle_directions(best):
            yield from self._closing_in(best, direction)
            yield from self._closing_in(best, -direction)
        if best.status in (STALLED, NOT_FINITE):
            for i, error in enumerate(best.errors()):
                yield from self._valued(best.along(i, [k * error for k in _KINK_STEPS]))
                if self._has_budget() and len(best.x) > 1:
                    yield from self._valued([self._descend(self.objective, best.x, 1e-3, held=i).x])

    def _closing_in(self, best: Descent, direction: Floats) -> Iterator[Probe]:
        """Probe ever nearer until the cost is level: the place of a step has no slope."""
        ladder = np.clip(best.x + np.outer(_LADDER, direction), best.w[LOWER], best.w[UPPER])
        for probe in self._valued(ladder):
            if abs(probe[0] - best.value) <= best.margin:
                return
            yield probe

    def _escape(self, best: Descent) -> Descent | None:
        """Move an idle parameter and let the rest follow. A peak of no height may fit elsewhere."""
        idle, base = best.idle(), best.x.copy()
        base[idle] = self._parameters.start[self._parameters.free][idle]  # They may have strayed.
        starts = self._valued(x for i in idle for x in _far_along(best, base, i))
        last = min(self.nfev + _MAX_ESCAPE_EVALUATIONS, self._maxfev - 1)
        lowest = best
        for value, x in sorted(starts, key=itemgetter(0)):
            if value < math.inf and self.nfev < last:
                most = min(last - self.nfev, _MAX_ESCAPE_EVALUATIONS // 4)
                with suppress(*_OUT_OF_DOMAIN):
                    found = self._descend(self.objective, x, most=most)
                    if found.status == CONVERGED and found.value < lowest.value - lowest.margin:
                        lowest = found
        return None if lowest is best else lowest

    def _valued(self, points: Iterable[Floats]) -> Iterator[Probe]:
        return ((self._value_at(self.objective, x), x) for x in points)

    def misfit(self, found: Descent) -> float:
        """Return the largest factor by which the cost belies the errors, over one of them."""
        spreads, worst = np.sqrt(found.inverse.diagonal()), 1.0
        for step in (found.inverse / spreads[:, None])[np.isfinite(spreads)]:
            ends = found.x + np.array([step, -step])
            if np.all((found.w[LOWER] <= ends) & (ends <= found.w[UPPER])):
                bend = sum(value - found.value for value, _ in self._valued(ends))
                worst = max(worst, bend, 1 / bend) if bend > 0 else math.inf
        return worst

    def _value_at(self, objective: Objective, x: Floats) -> float:
        runs, w = self._new_run(objective, x)
        runs["ceiling"] = -math.inf
        value = math.inf
        with suppress(*_OUT_OF_DOMAIN):
            value = float(objective.sums(runs, w)[VALUE])
        return value if math.isfinite(value) else math.inf


def _idle_directions(best: Descent) -> Iterator[Floats]:
    """Yield each idle parameter, then neighbours together, as move one edge of a box."""
    axes, sizes, idle = np.eye(len(best.x)), np.where(best.x, abs(best.x), 1), best.idle()
    for i in idle:
        yield sizes[i] * axes[i]
    for i, j in pairwise(idle):
        for ratio in _EDGE_RATIOS:
            yield min(sizes[i], sizes[j]) * (axes[i] + ratio * axes[j])


def _far_along(best: Descent, base: Floats, i: int) -> Iterator[Floats]:
    targets = base[i] * _PLATEAU_FACTORS if base[i] else _STEPS_FROM_ZERO
    for target in dict.fromkeys(np.clip(targets, best.w[LOWER, i], best.w[UPPER, i])):
        moved = base.copy()
        moved[i] = target
        yield moved


def _better(first: Descent, second: Descent) -> Descent:
    """Prefer a clear minimum to a failure, and otherwise the lower cost."""
    if second.is_clear and first.status != CONVERGED:
        return second
    margin = PROGRESS * first.variance * (1 if second.status == CONVERGED else -1)
    return second if second.value < first.value + margin else first

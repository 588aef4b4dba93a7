"""From a start to a minimum: minibatches first, then the full data, then second attempts."""

import math
from contextlib import suppress

import numpy as np

from fastada.fitting.attempts import (
    HELD_TOLERANCE,
    NONE_HELD,
    NOTE_ROWS,
    ORIGIN,
    Attempt,
    is_better,
    replace,
    try_again,
)
from fastada.fitting.descent import Descent, Settings, ending, evaluation_limits
from fastada.fitting.kernels import control
from fastada.fitting.noise import WideDifferences
from fastada.fitting.objective import Objective, Runs
from fastada.fitting.parameters import Parameters
from fastada.fitting.points import Floats
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    LOWER,
    STEP,
    TRIAL,
    UPPER,
    VALUE,
    Work,
    X,
    work_rows,
)
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT, NOT_SMOOTH, STALLED

# A model may refuse a probe, such as a negative width, which is no reason to lose the fit.
_OUT_OF_DOMAIN = (ArithmeticError, ValueError, AssertionError)
_MAX_SAMPLE_EVALUATIONS = 200
# A model is suspected of noise after so many refused steps, or so many evaluations.
_REFUSALS, _FIRST_LOOK = 2, 16
_NEAR, _MIDWAY, _FAR = 0.004, 0.4, 1.0  # How far to reach in looking for it.
_MAX_BLIND_STEPS = 8


class Search:
    """One fit, with its counts of iterations and evaluations on the full data."""

    def __init__(self, objective: Objective, parameters: Parameters, settings: Settings) -> None:
        self.objective, self._parameters, self._settings = objective, parameters, settings
        self.nfev = self.nit = 0
        self._wide: WideDifferences | None = None
        self._per_descent, self._maxfev = evaluation_limits(settings.maxfev, len(parameters.free))

    def minimum(self) -> Descent:
        """Return the best answer that the start leads to."""
        start = self._parameters.start[self._parameters.free]
        near = self._warm_start(start)
        best = self._descend(self.objective, near, watch=True)
        if near is not start and best.status != CONVERGED and self.budget > 0:
            best = self._descend(self.objective, start)
        differences = self.objective.differences
        is_suspect = differences and (differences.is_rough or best.nfev - best.nit > _REFUSALS)
        if best.status == BAD_START or (best.is_clear and not is_suspect):
            return best
        reaches = (_FAR,) if best.is_clear else (_FAR, _FAR, _MIDWAY)
        if not (self._wide or self._finds_noise(best.runs, best.w, *reaches)):
            if best.is_clear:
                return best
            best = self._persevere(best, start)
            if not self._finds_noise(best.runs, best.w, _FAR):
                return best
        found = self._through_noise(best)
        return self._polished(found) if found else self._despite_roughness(best, start)

    def _finds_noise(self, runs: Runs, w: Work, *reaches: float) -> bool:
        """Is this a differenced model that is noisy here?"""
        self._wide, differences = None, self.objective.differences
        for reach in reaches if differences and self.budget > 0 else ():
            with suppress(*_OUT_OF_DOMAIN):
                errors = np.sqrt(runs["variance"] / w[DIAGONAL])
                self._wide = self._wide or differences.for_noise(w[X], errors, reach)
        return self._wide is not None

    def _through_noise(self, found: Descent) -> Descent | None:
        """Descend with wide differences to about a standard error, if they can be had."""
        wide, x, answer = self._wide, found.x, None
        self.objective.differences.wide = wide
        with suppress(*_OUT_OF_DOMAIN):
            for k in range(_MAX_BLIND_STEPS):
                # Near the end the cost cannot judge steps, so half of each is taken on trust.
                found = self._descend(self.objective, x, 1e6 if k else 3.0, most=_FIRST_LOOK)
                if found.status == BAD_START or self.budget <= 0 or not (wide and wide.is_clear):
                    break
                if found.status == CONVERGED and found.gain < found.variance * (2 + k) / 4:
                    answer = found
                    break
                x = np.clip(x + found.w[STEP] / 2, found.w[LOWER], found.w[UPPER]) if k else found.x
        self.objective.differences.wide = None
        return answer

    def _polished(self, rough: Descent) -> Descent:
        """A narrow feature can pass for noise. But then short steps lead straight to a minimum."""
        found = self._descend(self.objective, rough.x, most=_FIRST_LOOK // 2)
        if found.nfev - found.nit > _REFUSALS or not 0 < found.gain < found.variance / 100:
            return rough
        found = (
            self._descend(self.objective, found.x)
            if found.status == LIMIT and self.budget > 0
            else found
        )
        return found if found.is_clear else rough

    def _despite_roughness(self, best: Descent, start: Floats) -> Descent:
        """No step stands clear. Go on as usual if the model is rough only from afar."""
        best = _better(best, self._descend(self.objective, best.x)) if self.budget > 0 else best
        # A smooth model stalls only where it has next to nothing left to gain.
        if best.status != STALLED or best.gain < best.variance / 100:
            best = best if best.is_clear else self._persevere(best, start)
            is_vague = best.status == CONVERGED and not best.is_clear  # Then nothing is near.
            if is_vague or not self._finds_noise(best.runs, best.w, _NEAR):
                return best
        return best._replace(status=NOT_SMOOTH)

    def _persevere(self, best: Descent, start: Floats) -> Descent:
        while not best.is_clear and self.budget > 0 and self.objective.refine():
            best = _better(best, self._descend(self.objective, best.x))
        notes = np.empty((NOTE_ROWS, len(start)))
        notes[ORIGIN], other = start, (best.attempt[0].copy(), best.w.copy())
        return ending(try_again(self, best.status, best.attempt, other, notes), best.runs, best.w)

    @property
    def budget(self) -> int:
        return self._maxfev - self.nfev

    def descend(self, attempt: Attempt, relative: bool, held: int, most: int) -> int:
        """Serve as `attempts.descend`."""
        tol = None if held == NONE_HELD else HELD_TOLERANCE
        with suppress(*_OUT_OF_DOMAIN if most else ()):  # Only escapes have limits of their own.
            found = self._descend(self.objective, attempt[1][TRIAL], tol, relative, held, most)
            replace(attempt, found.attempt)
            return found.status
        return BAD_START

    def value_at(self, x: Floats) -> float:
        return self._value_at(self.objective, x)

    def sequel(self, objective: Objective, start: Floats) -> "Search":
        """Return a search of another cost, with the same bounds and settings."""
        parameters = self._parameters._replace(start=self._parameters.with_free(start))
        return Search(objective, parameters, self._settings)

    def with_errors_from(self, objective: Objective, found: Descent) -> Descent:
        """Return `found` with the inverse curvature of another objective, which has no slope."""
        other = self._descend(objective, found.x)
        if other.status == BAD_START:
            return found
        return found._replace(inverse=other.inverse, rank=other.rank)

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
        held: int = NONE_HELD,
        most: int = 0,
        watch: bool = False,
    ) -> Descent:
        runs, w = self._new_run(objective, start)
        is_full, left = objective is self.objective, min(most or self._per_descent, self.budget)
        runs["tol"] = tol or self._settings.tol or objective.tolerance
        runs["maxfun"] = left if is_full else _MAX_SAMPLE_EVALUATIONS
        if relative:
            runs["relative"] = True
        if held != NONE_HELD:
            w[LOWER, held] = w[UPPER, held] = start[held]
        found = ending(self._run(objective, runs, w, watch), runs, w)
        if is_full:
            self.nfev, self.nit = self.nfev + found.nfev, self.nit + found.nit
        return found

    def _run(self, objective: Objective, runs: Runs, w: Work, watch: bool) -> int:
        """Noise can make a descent crawl. To `watch` is to pause now and then, and look for it."""
        advance, pause = control(self._settings.method), _FIRST_LOOK
        while watch and objective.differences and pause < (limit := runs["maxfun"].item()):
            runs["maxfun"], pause = pause, 2 * pause
            status, runs["maxfun"] = objective.run(advance, runs, w), limit
            if status != LIMIT or self._finds_noise(runs, w, _FAR):
                return status
        return objective.run(advance, runs, w)

    def misfit(self, found: Descent) -> float:
        """Return the largest factor by which the cost belies the errors, over one of them."""
        spreads, worst = np.sqrt(found.inverse.diagonal()), 1.0
        for step in (found.inverse / spreads[:, None])[np.isfinite(spreads)]:
            ends = found.x + np.array([step, -step])
            if np.all((found.w[LOWER] <= ends) & (ends <= found.w[UPPER])):
                bend = sum(self.value_at(end) - found.value for end in ends)
                worst = max(worst, bend, 1 / bend) if bend > 0 else math.inf
        return worst

    def _value_at(self, objective: Objective, x: Floats) -> float:
        runs, w = self._new_run(objective, x)
        runs["ceiling"] = -math.inf
        value = math.inf
        with suppress(*_OUT_OF_DOMAIN):
            value = float(objective.sums(runs, w)[VALUE])
        return value if math.isfinite(value) else math.inf


def _better(first: Descent, second: Descent) -> Descent:
    return (
        second if is_better(first.status, first.attempt, second.status, second.attempt) else first
    )

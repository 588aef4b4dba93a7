"""One fit, driven from Python: minibatches first, then the full data, then second attempts."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.errors.covariance import core_points
from fastada.fitting.objectives.objective import Loss, Objective
from fastada.fitting.search.attempt import (
    HELD_TOLERANCE,
    NONE_HELD,
    ORIGIN,
    Attempt,
    Workspace,
    is_better,
    replace,
)
from fastada.fitting.search.descent import Descent, FitSettings, ending, evaluation_limits
from fastada.fitting.search.kernels import control
from fastada.fitting.search.noise import NoisyObjective, clear_of_noise, is_ripple
from fastada.fitting.search.plateaus import NOTE_ROWS
from fastada.fitting.search.restarts import try_again
from fastada.fitting.search.robust import clings, widen
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    LOWER,
    STEP,
    TRIAL,
    UPPER,
    VALUE,
    Reals,
    Runs,
    Work,
    X,
    work_rows,
)
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT, NOT_SMOOTH, STALLED

UnderLoss = Callable[[Loss], Objective]  # One model and its data, under any loss.
Support = tuple[Descent, Reals]  # The fit that gives a robust fit's errors, and its sums.

# A model may refuse a probe, such as a negative width, which is no reason to lose the fit.
_OUT_OF_DOMAIN = (ArithmeticError, ValueError, AssertionError)
_MAX_SAMPLE_EVALUATIONS = 200
# A model is suspected of noise after so many refused steps, or so many evaluations.
_REFUSALS, _FIRST_LOOK = 2, 16
_NEAR, _MIDWAY, _FAR = 0.004, 0.4, 1.0  # How far to reach in looking for it.
_MAX_BLIND_STEPS = 8


class Search:
    """One fit, with its counts of iterations and evaluations on the full data."""

    def __init__(
        self, under: UnderLoss, loss: Loss, parameters: Parameters, settings: FitSettings
    ) -> None:
        self.objective, self._under, self._loss = under(loss), under, loss
        self._parameters, self._settings = parameters, settings
        self.nfev = self.nit = self._looks = 0
        self._noisy: NoisyObjective | None = None
        self._per_descent, self._maxfev = evaluation_limits(settings.maxfev, len(parameters.free))

    def minimum(self, start: Floats) -> Descent:
        """Return the best answer that the free parameters' start leads to."""
        objective, near = self.objective, self._warm_start(start)
        best = self._descend(objective, near, watch=True)
        if near is not start and best.status != CONVERGED and self.budget > 0:
            best = self._descend(objective, start)
        if best.status == BAD_START:
            return best
        if not (best.is_clear and best.nfev - best.nit <= _REFUSALS and not objective.is_rough):
            reaches = (_FAR,) if best.is_clear else (_FAR, _FAR, _MIDWAY)
            self._noisy = self._noisy or self._noise_near(best.runs, best.w, *reaches)
        if not self._noisy:
            if best.is_clear and not objective.has_edge():
                return best
            was_clear, best = best.is_clear, self._persevere(best, start)
            self._noisy = None if was_clear else self._noise_near(best.runs, best.w, _FAR)
        if not self._noisy:
            return best
        found = self._through_noise(self._noisy, best)
        return self._polished(found) if found else self._despite_roughness(best, start)

    def supported(self, found: Descent) -> tuple[Descent, Support]:
        """Return the best minimum under a robust loss, and the support for its errors."""
        points, sums = self.objective.count, self.sums_at(found.x).copy()
        if clings(found.w, core_points(found.w, sums), points):
            space, steady = self._workspace(found.copied()), found.copied().attempt
            if scale := widen(self, space, steady, points, self._loss.scale):
                wide = ending(CONVERGED, *steady)
                return ending(CONVERGED, *space.best), (wide, self.under(scale).sums_at(wide.x))
        return found, (found, sums)

    def with_errors_under(self, scale: float, found: Descent) -> Descent:
        """Return `found` with the inverse curvature of a loss that has no slope."""
        other = self._descend(self.under(scale).objective, found.x, counted=False)
        if other.status == BAD_START:
            return found
        return found._replace(inverse=other.inverse, rank=other.rank)

    def misfit(self, found: Descent) -> float:
        """Return the largest factor by which the cost belies the errors, over one of them."""
        spreads, worst = np.sqrt(found.inverse.diagonal()), 1.0
        for step in (found.inverse / spreads[:, None])[np.isfinite(spreads)]:
            ends = found.x + np.array([step, -step])
            if np.all((found.w[LOWER] <= ends) & (ends <= found.w[UPPER])):
                bend = sum(self.value_at(end) - found.value for end in ends)
                worst = max(worst, bend, 1 / bend) if bend > 0 else math.inf
        return worst

    @property
    def is_noisy(self) -> bool:
        """Whether the answer was found through noise in the model."""
        return self._noisy is not None

    # The next six make this an `attempt.Fit`.

    @property
    def budget(self) -> int:
        return self._maxfev - self.nfev

    def descend(self, attempt: Attempt, relative: bool, held: int, most: int) -> int:
        tol = None if held == NONE_HELD else HELD_TOLERANCE
        with suppress(*_OUT_OF_DOMAIN):
            found = self._descend(self.objective, attempt.w[TRIAL], tol, relative, held, most)
            replace(attempt, Attempt(found.runs, found.w))
            return found.status
        return BAD_START

    def find_minimum(self, space: Workspace) -> int:
        found = self.minimum(space.notes[ORIGIN].copy())
        replace(space.best, found.attempt)
        return found.status

    def value_at(self, x: Reals) -> float:
        return self._value_at(self.objective, x)

    def sums_at(self, x: Reals) -> Reals:
        return self.objective.sums(*self._new_run(self.objective, x))

    def under(self, scale: float) -> "Search":
        loss = self._loss._replace(scale=scale)
        return Search(self._under, loss, self._parameters, self._settings)

    def _persevere(self, best: Descent, start: Floats) -> Descent:
        while not best.is_clear and self.budget > 0 and self.objective.refine():
            best = _better(best, self._descend(self.objective, best.x))
        space = self._workspace(best)
        space.notes[ORIGIN] = start
        return ending(try_again(self, best.status, space, self._loss.kind), best.runs, best.w)

    def _workspace(self, best: Descent) -> Workspace:
        return Workspace(best.attempt, best.copied().attempt, np.empty((NOTE_ROWS, len(best.x))))

    def _noise_near(self, runs: Runs, w: Work, *reaches: float) -> NoisyObjective | None:
        """Return wide differences if this is a differenced model that is noisy here."""
        for reach in reaches if self.objective.may_be_noisy and self.budget > 0 else ():
            self._looks += 1
            rng, errors = (
                np.random.default_rng(self._looks),
                np.sqrt(runs["variance"] / w[DIAGONAL]),
            )
            with suppress(*_OUT_OF_DOMAIN):
                if noisy := clear_of_noise(self.objective, w, errors, reach, rng):
                    return noisy
        return None

    def _through_noise(self, noisy: NoisyObjective, found: Descent) -> Descent | None:
        """Descend with wide differences to about a standard error, if they can be had."""
        x = found.x
        with suppress(*_OUT_OF_DOMAIN):
            for k in range(_MAX_BLIND_STEPS):
                # Near the end the cost cannot judge steps, so half of each is taken on trust.
                found = self._descend(noisy, x, 1e6 if k else 3.0, most=_FIRST_LOOK)
                if found.status == BAD_START or self.budget <= 0 or not noisy.is_clear:
                    break
                if found.status == CONVERGED and found.decrement < found.variance * (2 + k) / 4:
                    is_biased = self.objective.is_likelihood and self._is_biased(noisy, found)
                    return None if is_biased else found
                x = np.clip(x + found.w[STEP] / 2, found.w[LOWER], found.w[UPPER]) if k else found.x
        return None

    def _is_biased(self, noisy: NoisyObjective, found: Descent) -> bool:
        """Do still wider differences lead elsewhere? A log-density is far from linear over them."""
        wider = self._descend(noisy.widened(), found.x, 1e6, most=_FIRST_LOOK)
        ratios = wider.inverse.diagonal() / found.inverse.diagonal()
        is_near = wider.status == CONVERGED and wider.decrement < 2 * found.variance
        return not (is_near and np.all(abs(np.log(ratios)) < math.log(2)))

    def _polished(self, rough: Descent) -> Descent:
        """A narrow feature can pass for noise. But then short steps lead straight to a minimum."""
        found = self._descend(self.objective, rough.x, most=_FIRST_LOOK // 2)
        if found.nfev - found.nit > _REFUSALS or not 0 < found.decrement < found.variance / 100:
            return rough
        if found.status == LIMIT and self.budget > 0:
            found = self._descend(self.objective, found.x)
        return found if found.is_clear else rough

    def _despite_roughness(self, best: Descent, start: Floats) -> Descent:
        """No step stands clear. Go on as usual if the model is rough only from afar."""
        best = _better(best, self._descend(self.objective, best.x)) if self.budget > 0 else best
        # A smooth model stalls only where it has next to nothing left to gain.
        if best.status != STALLED or best.decrement < best.variance / 100:
            if not (best.is_clear or self._noise_near(best.runs, best.w, _NEAR)):
                best = self._persevere(best, start)
            if not self._is_ripple(best):
                self._noisy = self._noise_near(best.runs, best.w, _NEAR)
        return best._replace(status=NOT_SMOOTH) if self._noisy else best

    def _is_ripple(self, found: Descent) -> bool:
        with suppress(*_OUT_OF_DOMAIN):
            covariance = found.variance * found.inverse
            return found.is_clear and is_ripple(self.objective, found.w, covariance)
        return False

    def _warm_start(self, start: Floats) -> Floats:
        informed = False
        for sample in self.objective.samples():
            found = self._descend(sample, start, tol=0.1, counted=False)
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

    def _new_run(self, objective: Objective, start: Reals) -> tuple[Runs, Work]:
        w = np.empty((work_rows(len(start)), len(start)))
        w[TRIAL] = w[X] = start
        w[LOWER], w[UPPER] = self._parameters.lower, self._parameters.upper
        return self._settings.new_run(objective, len(start)), w

    def _descend(
        self,
        objective: Objective,
        start: Reals,
        tol: float | None = None,
        relative: bool = False,
        held: int = NONE_HELD,
        most: int = 0,
        watch: bool = False,
        counted: bool = True,
    ) -> Descent:
        runs, w = self._new_run(objective, start)
        left = min(most or self._per_descent, self.budget)
        runs["tol"] = tol or self._settings.tolerance(objective)
        runs["maxfun"] = left if counted else _MAX_SAMPLE_EVALUATIONS
        if relative:
            runs["relative"] = True
        if held != NONE_HELD:
            w[LOWER, held] = w[UPPER, held] = start[held]
        found = ending(self._run(objective, runs, w, watch), runs, w)
        if held != NONE_HELD:
            w[LOWER], w[UPPER] = self._parameters.lower, self._parameters.upper
        if counted:
            self.nfev, self.nit = self.nfev + found.nfev, self.nit + found.nit
        return found

    def _run(self, objective: Objective, runs: Runs, w: Work, watch: bool) -> int:
        """Noise can make a descent crawl. To `watch` is to pause now and then, and look for it."""
        advance, pause = control(self._settings.method), _FIRST_LOOK
        while watch and objective.may_be_noisy and pause < (limit := runs["maxfun"].item()):
            runs["maxfun"], pause = pause, 2 * pause
            status, runs["maxfun"] = objective.run(advance, runs, w), limit
            self._noisy = self._noise_near(runs, w, _FAR) if status == LIMIT else None
            if status != LIMIT or self._noisy:
                return status
        return objective.run(advance, runs, w)

    def _value_at(self, objective: Objective, x: Reals) -> float:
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

"""One fit in Python, as a `Fit`. Its search adds minibatches, and copes with a model's noise."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from fastada.fitting.data.parameters import Parameters
from fastada.fitting.data.points import Floats
from fastada.fitting.errors.covariance import core_points
from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.objectives.objective import Loss, Objective
from fastada.fitting.search.attempt import Attempt, Spare, is_better, prepare, replace
from fastada.fitting.search.descent import Descent, FitSettings, ending, evaluation_limits
from fastada.fitting.search.driver import solve
from fastada.fitting.search.kernels import control, scaler
from fastada.fitting.search.noise import FIRST_LENGTH, Rung, climb, is_noisy, is_ripple, significant
from fastada.fitting.search.plateaus import NOTE_ROWS
from fastada.fitting.search.restarts import try_again
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    LOWER,
    START,
    STEP,
    TRIAL,
    UPPER,
    VALUE,
    Reals,
    X,
    work_rows,
)
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT, NOT_SMOOTH, STALLED

UnderLoss = Callable[[Loss], Objective]  # One model and its data, under any loss.

# A model may refuse a probe, such as a negative width, which is no reason to lose the fit.
_OUT_OF_DOMAIN = (ArithmeticError, ValueError, AssertionError)
_MAX_SAMPLE_EVALUATIONS = 200
_SAMPLE_TOLERANCE, _COARSE_TOLERANCE = 0.1, 0.01
# A descent is troubled by more refused steps, or more evaluations.
_REFUSALS, _EVALUATIONS = 1, 8
_LEAST_TRAVEL = 3.0  # In standard errors.
_FIRST_LOOK = 16  # Evaluations before a descent pauses to look for noise.
_NEAR, _MIDWAY, _FAR, _FARTHEST = 0.004, 0.4, 1.0, 100.0  # How far to reach in looking for it.
_MAX_APPROACHES, _MAX_BLIND_STEPS, _AVERAGED = 4, 12, 4
_FALSE_INFORMATION = 2.5  # So many times what steps of a standard error or two confirm.
_MATCH, _CLOSE_MATCH = 1.3, 0.3  # Discords.
_NEARBY = 4.5  # In variances of cost: three standard errors.


class Search:
    """An `attempt.Fit`, with its counts of iterations and evaluations on the full data."""

    is_noisy = False  # Whether noise was seen in the model's values.
    has_wandered = False  # Whether the first descent ended at no clear minimum.
    _is_belied = False  # Whether longer steps showed a minimum's errors to be false.
    _fresh: Attempt | None = None  # One that no descent has used yet.
    _probe: Attempt | None = None  # One whose sums need no derivatives.
    _sums, nfev, nit, _looks = np.empty(0), 0, 0, 0

    def __init__(
        self, under: UnderLoss, loss: Loss, parameters: Parameters, settings: FitSettings
    ) -> None:
        self.objective, self._under = under(loss), under
        self.points, (self.loss, self.scale) = self.objective.count, loss
        self._parameters, self._settings, size = parameters, settings, len(parameters.free)
        self.covariance = np.empty((size, size))
        self._patience, self._maxfev = evaluation_limits(settings.maxfev, size)

    def solve(self, start: Floats) -> Descent:
        """Return the answer from the free parameters' start, and set `covariance`."""
        best = self._fresh = self._attempt(self.objective, start)
        # The search makes its own spares when it needs them. A robust loss needs these.
        spare = _spare_of(best) if self.loss > POISSON else (best, best, self.covariance)
        return Descent(solve(self, best, spare), best, self._found.inverse, self._found.is_clear)

    def minimum(self, start: Floats) -> Descent:
        """Return the same without its covariance."""
        return self._minimum(self._attempt(self.objective, start), start)

    def descent(self, start: Floats, most: int) -> Descent:
        """Return where one descent of at most so many evaluations ends, to a coarse tolerance."""
        return self._descend(self.objective, start, _COARSE_TOLERANCE, most)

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
    def budget(self) -> int:
        return self._maxfev - self.nfev

    def find_minimum(self, best: Attempt, spare: Spare) -> int:
        start = best.w[TRIAL].copy()
        first = best if best is self._fresh else self._attempt(self.objective, start)
        self._found = found = self._minimum(first, start)
        if found.attempt is not best:
            replace(best, found.attempt)
        return found.status

    def descend(self, attempt: Attempt, relative: bool, held: int, most: int) -> int:
        attempt.runs[:] = self._settings.new_run(self.objective, len(self.covariance))
        prepare(attempt.runs[0], relative, held, min(most or self._patience, self.budget))
        try:
            return self._finish(self.objective, attempt).status
        except _OUT_OF_DOMAIN:
            return BAD_START

    def value_at(self, x: Reals, objective: Objective | None = None) -> float:
        if self._probe is None:
            self._probe = self._attempt(self.objective, x)
            self._probe.runs[0].ceiling = -math.inf
        self._probe.w[TRIAL] = x
        try:
            value = float((objective or self.objective).sums(*self._probe)[VALUE])
        except _OUT_OF_DOMAIN:
            return math.inf
        return value if math.isfinite(value) else math.inf

    def core_at(self, attempt: Attempt) -> float:
        attempt.w[TRIAL] = attempt.w[X]
        runs = self._settings.new_run(self.objective, len(self.covariance))
        self._sums = self.objective.sums(runs, attempt.w)
        return core_points(attempt.w, self._sums)

    def refactorise(self, attempt: Attempt, scale: float) -> None:
        other = self.under(scale)
        found = other._descend(other.objective, attempt.w[X])
        if found.status != BAD_START:
            attempt.w[DIAGONAL:] = found.w[DIAGONAL:]

    def set_covariance(self, best: Attempt, steady: Attempt) -> None:
        scaler()(best.w, *steady, self._sums, self.loss, self.points, self.covariance)

    def under(self, scale: float) -> "Search":
        other = Search(self._under, Loss(self.loss, scale), self._parameters, self._settings)
        other.covariance = self.covariance
        return other

    def _minimum(self, first: Attempt, start: Floats) -> Descent:
        objective, near = self.objective, self._warm_start(start)
        if near is not start:
            first.w[TRIAL] = near
        best = self._finish(objective, first, watch=True)
        if near is not start and best.status != CONVERGED and self.budget > 0:
            best = self._descend(objective, start)
        self.has_wandered = not best.is_clear and best.status != LIMIT
        if best.status == BAD_START or not (best.is_clear or self._settings.perseveres):
            return best
        is_suspect = objective.may_be_noisy and (objective.is_rough or _is_troubled(best))
        if is_suspect and not best.is_clear:
            self._look_for_noise(best.attempt, _FAR, _FARTHEST, _MIDWAY)
        if not self.is_noisy and (not best.is_clear or objective.has_edge()):
            best, is_suspect = self._persevere(best, start), objective.may_be_noisy
            if not best.is_clear:
                self._look_for_noise(best.attempt, _FAR)
        if not (self.is_noisy or (is_suspect and best.is_clear)) or self.budget <= 0:
            return best
        with suppress(*_OUT_OF_DOMAIN):
            if found := self._by_wide_steps(best):
                return self._polished(found) if self.is_noisy else found
        if self._is_belied:
            return best._replace(status=NOT_SMOOTH)
        return self._despite_roughness(best, start)

    def _persevere(self, best: Descent, start: Floats) -> Descent:
        while not best.is_clear and self.budget > 0 and self.objective.refine():
            best = _better(best, self._descend(self.objective, best.x))
        attempt, spare = best.attempt, _spare_of(best.attempt)
        attempt.w[START] = start
        return ending(try_again(self, best.status, attempt, spare), attempt)

    def _look_for_noise(self, attempt: Attempt, *reaches: float) -> bool:
        for reach in reaches if self.objective.may_be_noisy and self.budget > 0 else ():
            self._looks += 1
            with suppress(*_OUT_OF_DOMAIN):
                self.is_noisy = self.is_noisy or is_noisy(
                    self.objective, attempt, reach, self._looks
                )
        return self.is_noisy

    def _by_wide_steps(self, best: Descent) -> Descent | None:
        """Confirm an answer over a few standard errors, or find one that holds over more."""
        is_trusted = best.is_clear and not self.is_noisy
        rung, x = Rung(self.objective, best, 0.0, 0.0 if is_trusted else math.inf), best.x
        for _ in range(_MAX_APPROACHES):
            length = max(rung.length / 4, FIRST_LENGTH)
            rung, fall = climb(self.objective, partial(self._linearise, x), rung, length)
            near, agrees = rung.found, rung.discord < _MATCH
            if near is best and rung.discord < math.inf:
                return best
            if not (self.is_noisy or self._is_due_to_noise(best, near, fall)):
                near.w[X] = x  # Two lengths may agree far better than the usual steps do with them.
                return near if rung.discord < _CLOSE_MATCH and near.distance < 1 else best
            if rung.discord == math.inf or self.budget <= 0:
                return None
            if agrees and near.distance < _NEARBY:
                return self._settle(rung.objective, near, x)
            found = self._descend(rung.objective, x, 2.0, _FIRST_LOOK)
            if not found.value < near.value - near.run.variance:
                if agrees:
                    return self._settle(rung.objective, near, x)
                found = near  # Its own last step leads to a point with other noise.
            rung, x = rung._replace(found=found, discord=math.inf), found.x
        return None

    def _is_due_to_noise(self, best: Descent, wide: Descent, fall: float) -> bool:
        """Wide steps do not confirm a minimum's errors. Is that more than a bend or a kink?"""
        if not significant(best).all():  # The model may do anything within such errors.
            return self._look_for_noise(best.attempt, _FAR / 10)
        if fall > _FALSE_INFORMATION and (self._is_ripple(best) or self._is_ripple(wide)):
            self.is_noisy = self._is_belied = True
        return self._look_for_noise(best.attempt, _FAR, _MIDWAY)

    def _linearise(self, x: Floats, objective: Objective) -> Descent:
        """Return the quadratic model at `x`. Its STEP leads to the minimum."""
        attempt = self._attempt(objective, x, math.inf, _FIRST_LOOK)
        try:
            return self._finish(objective, attempt)
        except _OUT_OF_DOMAIN:
            return ending(BAD_START, attempt)

    def _settle(self, wide: Objective, found: Descent, x: Floats) -> Descent | None:
        """Within a few standard errors the cost cannot judge steps: take half of each on trust.

        Each point has noise of its own, so the answer is the mean of the last few estimates.
        """
        lower, upper, estimates = found.w[LOWER], found.w[UPPER], list[Floats]()
        for k in range(_MAX_BLIND_STEPS):
            if found.status != CONVERGED or self.budget <= 0:
                break
            target = np.clip(x + found.w[STEP], lower, upper)
            lands = ((target == lower) | (target == upper)) & (target != x)
            estimates = [] if lands.any() else [*estimates, target]
            if len(estimates) >= _AVERAGED and found.distance < (2 + k) / 4:
                found.w[X] = np.clip(np.mean(estimates[-_AVERAGED:], axis=0), lower, upper)
                return found
            x = np.where(lands, target, (x + target) / 2)
            found = self._linearise(x, wide)
        return None

    def _polished(self, rough: Descent) -> Descent:
        """A narrow feature can pass for noise. But then short steps lead straight to a minimum."""
        found = self._descend(self.objective, rough.x, most=_EVALUATIONS)
        if 2 * found.run.nit < found.run.nfev - 1 or not found.distance < 0.01:
            return rough
        if found.status == LIMIT and self.budget > 0:
            found = self._descend(self.objective, found.x, most=_FIRST_LOOK)
        if not found.is_clear:
            return rough
        usual, linearise = Rung(self.objective, found, 0.0, 0.0), partial(self._linearise, found.x)
        rung = climb(self.objective, linearise, usual, FIRST_LENGTH)[0]
        return found if rung.found is found and rung.discord < math.inf else rough

    def _despite_roughness(self, best: Descent, start: Floats) -> Descent:
        """No step stands clear. Go on as usual if the model is rough only from afar."""
        best = _better(best, self._descend(self.objective, best.x)) if self.budget > 0 else best
        # A smooth model stalls only where it has next to nothing left to gain.
        if best.status != STALLED or best.distance < 0.01:
            self.is_noisy = False
            if not (best.is_clear or self._look_for_noise(best.attempt, _NEAR)):
                best = self._persevere(best, start)
            self.is_noisy |= self._is_ripple(best)
            self._look_for_noise(best.attempt, _NEAR)
        return best._replace(status=NOT_SMOOTH) if self.is_noisy else best

    def _is_ripple(self, found: Descent) -> bool:
        with suppress(*_OUT_OF_DOMAIN):
            return found.is_clear and is_ripple(self.objective, found)
        return False

    def _warm_start(self, start: Floats) -> Floats:
        informed = False
        for sample in self.objective.samples():
            attempt = self._attempt(sample, start, _SAMPLE_TOLERANCE)
            attempt.runs[0].maxfun = _MAX_SAMPLE_EVALUATIONS
            found = ending(sample.run(control(self._settings.method), *attempt), attempt)
            informed = found.is_clear and (informed or self._is_well_informed(sample, found))
            start = found.x if informed else start
        return start

    def _is_well_informed(self, sample: Objective, found: Descent) -> bool:
        """Is the cost quadratic for four standard errors? If not, the sample misses a feature."""
        lower, upper, spreads = found.w[LOWER], found.w[UPPER], np.sqrt(found.inverse.diagonal())
        reach, slack = 4 * math.sqrt(found.run.variance), max(found.run.variance, found.run.noise)
        if np.any(reach * spreads > upper - lower):
            return False
        steps = reach * found.inverse / spreads[:, None]
        for x in np.clip(found.x + np.r_[steps, -steps], lower, upper):
            rise, expected = self.value_at(x, sample) - found.value, found.rise_to(x)
            if not abs(rise - expected) <= 0.5 * expected + slack:
                return False
        return True

    def _attempt(
        self, objective: Objective, start: Reals, tol: float | None = None, most: int = 0
    ) -> Attempt:
        w = np.empty((work_rows(len(start)), len(start)))
        w[TRIAL] = w[X] = start
        w[LOWER], w[UPPER] = self._parameters.lower, self._parameters.upper
        limit = min(most or self._patience, self.budget)
        return Attempt(self._settings.new_run(objective, len(start), tol, limit), w)

    def _descend(
        self, objective: Objective, start: Reals, tol: float | None = None, most: int = 0
    ) -> Descent:
        return self._finish(objective, self._attempt(objective, start, tol, most))

    def _finish(self, objective: Objective, attempt: Attempt, watch: bool = False) -> Descent:
        """Noise can make a descent crawl. To `watch` is to pause now and then, and look for it."""
        advance, run = control(self._settings.method), attempt.runs[0]
        if watch and objective.may_be_noisy:
            limit, run.maxfun = run.maxfun, min(_FIRST_LOOK, run.maxfun)
            while (status := objective.run(advance, *attempt)) == LIMIT and run.maxfun < limit:
                run.maxfun = min(2 * run.maxfun, limit)
                if self._look_for_noise(attempt, _FAR):
                    break
        else:
            status = objective.run(advance, *attempt)
        self.nfev, self.nit = self.nfev + int(run.nfev), self.nit + int(run.nit)
        return ending(status, attempt)


def _spare_of(best: Attempt) -> Spare:
    runs, (other, steady) = np.empty(2, best.runs.dtype), np.empty((2, *best.w.shape))
    notes = np.empty((NOTE_ROWS, best.w.shape[1]))
    return Attempt(runs[:1], other), Attempt(runs[1:], steady), notes


def _is_troubled(found: Descent) -> bool:
    """Or has it moved too little to show that the derivatives hold from afar?"""
    run, w = found.run, found.w
    if not found.is_clear or (nfev := run.nfev) - 1 - run.nit > _REFUSALS or nfev > _EVALUATIONS:
        return True
    least = _LEAST_TRAVEL**2 * run.variance
    return all(
        (w.item(X, i) - w.item(START, i)) ** 2 * w.item(DIAGONAL, i) < least
        for i in range(w.shape[1])
    )


def _better(first: Descent, second: Descent) -> Descent:
    return (
        second if is_better(first.status, first.attempt, second.status, second.attempt) else first
    )

"""Levenberg-Marquardt steps for many variables, by SciPy's factorisations of ``J'J + damping D``.

The control in `solvers.levenberg` keeps dense factors. This one has its tests and its treatment of
bounds, but revises the damping directly (Nielsen, 1999), so that a trial costs one factorisation.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fastada.fitting.data.points import Floats
from fastada.fitting.squares.factors import factorised
from fastada.fitting.squares.progress import FAR, Point, Progress
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, NOT_FINITE, STALLED

Flags = NDArray[np.bool_]

_FIRST_DAMPING, _CAUTIOUS_DAMPING, _MOST_DAMPING = 1e-3, 10.0, 1e20
_RIDGE = 1e-14  # Of the diagonal. It keeps redundant variables from making the matrix singular.
_FIRST_REACH = 3.0  # A first step is damped if it is so many times as long as the start.
_MAX_PINNINGS, _MAX_ESCAPES = 3, 6
_ESCAPES = 0.5, 0.1, 1e-2, 1e-3, 1e-4, 1e-6, 10.0, -1.0  # Factors on a variable.
_MAX_TRIALS = 2000  # Of one descent, unless there is a limit on evaluations.
# In variances: a fall that is no progress, and the effect of a variable that is idle.
_PROGRESS, _NO_EFFECT = 5e-5, 1e-8


class Quadratic:
    """The Gauss-Newton model of the cost at a point."""

    def __init__(self, progress: Progress, point: Point) -> None:
        self.point, x, given = point, point.x, progress.source.residuals
        self._rows, residuals = point.linearised(progress.rows(point))
        self.gradient, self._curvature = self._rows @ residuals, self._rows @ self._rows.T
        self.diagonal = self._curvature.diagonal()
        self.is_finite = bool(np.isfinite(self.diagonal).all() and np.isfinite(self.gradient).all())
        self.variance = 2 * abs(point.cost) / max(len(residuals) - len(x), 1)
        rounding = given.precision * math.sqrt(2 * abs(point.cost) + self.diagonal @ (x * x))
        #: How far rounding may move the cost.
        self.noise = 4 * (given.precision * abs(point.cost) + rounding * math.sqrt(self.variance))
        self.noise += rounding * rounding
        at_lower, at_upper = x <= given.lower, x >= given.upper
        pressed = (at_lower & (self.gradient >= 0)) | (at_upper & (self.gradient <= 0))
        self.held = pressed | (self.diagonal == 0)

    def solver(self, damping: Floats | float, held: Flags) -> Callable[[Floats], Floats]:
        """Factorise the damped curvature of the variables that are not held."""
        scale = np.where(held, 0.0, 1 / np.sqrt((1 + _RIDGE) * self.diagonal + damping))
        solve = factorised(self._curvature, scale)
        return lambda b: scale * solve(scale * b)

    @cached_property
    def full_step(self) -> Floats:
        return -self.solver(0.0, self.held)(self.gradient)

    @property
    def decrement(self) -> float:
        """The predicted fall of the full step."""
        return float(-0.5 * self.gradient @ self.full_step)

    def idle(self, sizes: Floats) -> Flags:
        """Flag the variables that have no effect over their size, or over these."""
        effects = self.diagonal * np.maximum(abs(self.point.x), sizes) ** 2
        return effects <= _NO_EFFECT * self.variance

    def is_level(self, sizes: Floats) -> bool:
        """At a singular minimum the full step may promise much, but the gradient is zero."""
        has_no_slope = self.gradient**2 <= 1e3 * self.noise * self.diagonal
        return bool(np.all(self.held | has_no_slope | self.idle(sizes)))

    def step(self, damping: Floats, held: Flags, moves: Floats) -> Floats:
        """Return the damped model's minimum, if the variables that are held make these moves."""
        return moves - self.solver(damping, held)(self.gradient + self._curvature @ moves)

    def fall(self, step: Floats) -> float:
        change = step @ self._rows
        return float(-self.gradient @ step - 0.5 * change @ change)


def solve(progress: Progress, tolerance: float) -> tuple[int, Floats]:
    """Return the status and the answer, which is within `tolerance` standard errors."""
    status, model = _descend(progress, progress.first, tolerance, 0.0)
    while status == STALLED and progress.refine():
        status, model = _descend(progress, progress.best, tolerance, 0.0)
    if status == BAD_START or (status == CONVERGED and not _adrift(progress, model).any()):
        return status, model.point.x
    if status != LIMIT:  # A long step may have landed on a plateau. Take short ones instead.
        second, other = _descend(progress, progress.first, tolerance, _CAUTIOUS_DAMPING)
        if other.point.cost < model.point.cost - _PROGRESS * model.variance:
            status, model = second, other
    for _ in range(_MAX_ESCAPES):
        if (lower := _escape(progress, model)) is None:
            is_lost = model.idle(progress.sizes).all() or _runaways(progress, model).any()
            return FLAT if is_lost else status, model.point.x
        status, model = _descend(progress, lower, tolerance, _FIRST_DAMPING)
    return FLAT if _adrift(progress, model).any() else status, model.point.x


def _descend(
    progress: Progress, start: Point, tolerance: float, damping: float
) -> tuple[int, Quadratic]:
    model, given = Quadratic(progress, start), progress.source.residuals
    if not model.is_finite or start.cost == math.inf:
        return BAD_START, model
    scale, growth, presses = model.diagonal, 2.0, np.zeros(len(start.x), int)
    if not damping and scale @ model.full_step**2 > _FIRST_REACH**2 * (scale @ start.x**2) > 0:
        damping = _FIRST_DAMPING
    before = decrement = predicted = math.inf
    for _ in range(progress.tally.limit or _MAX_TRIALS):
        point, enough = model.point, 0.5 * tolerance**2 * model.variance
        x = _trial(progress, model, damping * scale, presses)
        # A step is blind if values can no longer judge it, but the gradient still leads somewhere.
        latest, predicted, is_last, is_blind = predicted, model.fall(x - point.x), False, False
        if (
            not damping and 0 < latest < math.inf
        ):  # After fast progress, the last step leaves little.
            enough /= min(max(100 * predicted / latest, 0.0025), 1)
        if predicted <= max(enough, 10 * model.noise):  # Damping may be why it is so little.
            before, decrement = decrement, model.decrement
            is_rounding = before <= decrement <= 10 * model.noise or abs(point.cost) <= model.noise
            is_last = is_rounding or abs(decrement) <= enough
            if is_blind := is_last or abs(decrement) <= 10 * model.noise:
                x = np.clip(point.x + model.full_step, given.lower, given.upper)
        trial = progress.at(x)
        fall = point.cost - trial.cost
        is_accepted = fall >= -model.noise if is_blind else fall > 1e-4 * max(predicted, 0)
        if is_accepted and (following := Quadratic(progress, trial)).is_finite:
            model, scale, growth = following, np.maximum(scale, following.diagonal), 2.0
            gain = min(fall / predicted, 1) if predicted > 0 and not is_blind else 1
            damping *= max(1 - (2 * gain - 1) ** 3, 0.03)
            damping = damping or (_FIRST_DAMPING if gain < 0.25 else 0.0)
            progress.report(progress.best)
            progress.halt_at_root(x, trial.cost, model.diagonal, is_last)
        elif is_blind or 0 <= predicted <= model.noise or damping > _MOST_DAMPING:
            progress.halt_at_root(point.x, point.cost, model.diagonal, True)
            near = max(100 * model.noise, _PROGRESS * model.variance, enough)
            if not (is_last := abs(model.decrement) <= near or model.is_level(progress.sizes)):
                return NOT_FINITE if trial.cost == math.inf else STALLED, model
        else:
            # Damping well under the curvature along the step would hardly shorten it.
            step = x - point.x
            bend = float(-2 * (predicted + model.gradient @ step) / (scale @ step**2))
            least = bend if bend > _FIRST_DAMPING * _RIDGE else _FIRST_DAMPING
            damping, growth = max(growth * damping, least), 2 * growth
        if is_last:
            return CONVERGED, model
    return LIMIT, model


def _trial(
    progress: Progress, model: Quadratic, damping: Floats, presses: NDArray[np.int_]
) -> Floats:
    """Pin the variables that would cross a bound, and let the others adapt.

    A model is often degenerate on a bound, so only a variable that keeps pressing lands on it.
    `presses` counts the successive trials in which each has.
    """
    x, given, held = model.point.x, progress.source.residuals, model.held
    trial = x + (model.step(damping, held, np.zeros(len(x))) if damping.any() else model.full_step)
    for left in reversed(range(_MAX_PINNINGS)):
        inside = np.clip(trial, given.lower, given.upper)
        if not (crosses := inside != trial).any():
            break
        held = held | crosses
        trial = np.where(crosses & (presses < 2), inside + 0.1 * (x - inside), inside)
        if left:
            step = model.step(damping, held, np.where(held, trial - x, 0.0))
            trial = np.where(held, trial, x + step)
    presses[:] = np.where(held & ~model.held, presses + 1, 0)
    return trial


def _adrift(progress: Progress, model: Quadratic) -> Flags:
    return model.idle(progress.sizes) | _runaways(progress, model)


def _runaways(progress: Progress, model: Quadratic) -> Flags:
    """Flag the variables that have grown to a vast effect, which others cancel."""
    x = model.point.x
    is_vast = model.diagonal * x * x > FAR**2 * progress.first.cost
    if not (flags := is_vast & (abs(x) > FAR * progress.sizes)).any():
        return flags
    lengths, noise = np.sqrt(model.diagonal), np.random.default_rng(0).normal(size=len(x))
    inflation = abs(lengths * model.solver(0.0, model.held)(lengths * noise))
    return flags & (inflation > 1e-4 / _RIDGE)


def _escape(progress: Progress, model: Quadratic) -> Point | None:
    """Move far the variables that are adrift. Return the lowest point, if it is any lower."""
    x, given, moves = model.point.x, progress.source.residuals, _adrift(progress, model)
    targets = [given.start, *(factor * np.where(x, x, 1.0) for factor in _ESCAPES)]
    lowest = model.point
    for target in targets if moves.any() else ():
        with suppress(ArithmeticError, ValueError, AssertionError):  # Outside the model's domain.
            point = progress.at(np.where(moves, np.clip(target, given.lower, given.upper), x))
            lowest = point if point.cost < lowest.cost else lowest
    return lowest if lowest.cost < model.point.cost - _PROGRESS * model.variance else None

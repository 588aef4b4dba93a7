"""Profile-likelihood intervals.

A parameter is held ever further from its estimate while the others are fitted, until the cost has
risen by half the squared quantile. The root of twice the rise is nearly linear in the distance
(Bates and Watts's profile t), so the secant method needs two or three fits to either side.
Most limits need none of that: `newton` finds them first.
"""

import math
import warnings
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeWarning

from fastada.fitting.data.points import Floats
from fastada.fitting.result import newton
from fastada.fitting.result.solution import CHANGED, Solution
from fastada.fitting.search.attempt import Attempt
from fastada.fitting.search.host import Search
from fastada.solvers.levenberg.state import LOWER, TRIAL, UPPER, X
from fastada.solvers.status import BAD_START, CONVERGED

_TOLERANCE = 3e-3  # In standard errors, before a last secant step.
_SHORTEST = 1e-4  # A bracket this short, beside its distance, holds a jump or a wall.
_GROWTH = 4.0
_FARTHEST = 1e6  # Times the parameter's size or error. Beyond, an interval is open.
_MAX_FITS = 200
_LOWER_MINIMUM = 0.1  # A fall of twice the cost that shows the fit to be a local one.


class _Point(NamedTuple):
    distance: float
    root: float  # Of twice the rise.
    x: Floats


def interval(solution: Solution, i: int, level: float) -> tuple[float, float]:
    """Return the limits of free parameter i."""
    quantile, w = solution.quantile(level), solution.found.w
    if solution.units is None or not 0 < solution.units.item(i) * quantile < math.inf:
        at, reach = w.item(X, i), quantile * math.sqrt(solution.covariance[i, i])
        return max(at - reach, w.item(LOWER, i)), min(at + reach, w.item(UPPER, i))

    lower, upper, lowest = solution.tier().run(partial(_limits, solution, i, quantile))
    if lowest < -_LOWER_MINIMUM:
        message = "The profile passes through a better fit than this one: fit again from within"
        warnings.warn(f"{message} ({lower:g}, {upper:g})", OptimizeWarning, stacklevel=3)
    return lower, upper


@np.errstate(all="ignore")
def _limits(solution: Solution, i: int, quantile: float) -> tuple[float, float, float]:
    """Return also twice the lowest rise that was met."""
    assert solution.units is not None
    search, found, unit = solution.search(), solution.found, solution.units.item(i)
    run, lower, upper = found.run, math.nan, math.nan
    least = run.value - run.decrement
    if not (solution.is_frozen and run.decrement < _SHORTEST * unit):
        least = search.value_at(found.x)
        if not abs(least - run.value) <= 1e-3 * unit + 2 * run.decrement + 10 * run.noise:
            raise RuntimeError(CHANGED)
    if found.is_clear:
        with suppress(ArithmeticError, ValueError, AssertionError):  # The model refused a step.
            lower, upper = newton.limits(search.objective, found, i, least, unit * quantile**2 / 2)
    if lower < upper:
        return lower, upper, 0.0
    profile = _Profile(solution, search, i, least, unit)
    lower = profile.limit(-1, quantile) if math.isnan(lower) else lower
    upper = profile.limit(1, quantile) if math.isnan(upper) else upper
    return lower, upper, profile.lowest + 2 * run.noise / unit  # Rounding is no better fit.


class _Profile:
    def __init__(
        self, solution: Solution, search: Search, i: int, least: float, unit: float
    ) -> None:
        self._search, self._i, self._least, self._unit = search, i, least, unit
        found = solution.found
        self._attempt = Attempt(found.attempt.runs.copy(), found.w.copy())
        self._x, self.lowest = found.x, 0.0
        variance, self._at = solution.covariance.item(i, i), found.w.item(X, i)
        if variance < math.inf:
            self._error, self._tangent = math.sqrt(variance), found.inverse[i] / found.inverse[i, i]
        else:
            self._error, self._tangent = 0.01 * (abs(self._at) or 1.0), np.zeros(len(found.x))

    def limit(self, sign: int, quantile: float) -> float:
        """Return where the root reaches the quantile on one side, or else the bound."""
        bound = self._attempt.w.item(UPPER if sign > 0 else LOWER, self._i)
        room = min(abs(bound - self._at), _FARTHEST * max(abs(self._at), self._error))
        inside = last = _Point(0.0, 0.0, self._x)
        tangent, distance = sign * self._tangent, quantile * self._error
        outside = width = longest = math.inf
        for _ in range(_MAX_FITS):
            if inside.distance >= room:
                return bound
            distance = min(distance, inside.distance + longest, room)
            point = self._fit(sign, distance, last.x + (distance - last.distance) * tangent, inside)
            if point is None:  # The model is not defined there, unless the others move first.
                longest = (distance - inside.distance) / 2
                if longest < _SHORTEST * max(inside.distance, _SHORTEST * self._error):
                    return self._at + sign * inside.distance
                continue
            step, longest = distance - last.distance, 2 * longest
            slope = (point.root - last.root) / step if step else 0.0
            inside, outside = (point, outside) if point.root < quantile else (inside, distance)
            distance += (quantile - point.root) / slope if slope > 0 else math.inf
            is_bracketed = inside.distance <= distance <= min(outside, room)
            if abs(point.root - quantile) < _TOLERANCE:
                return self._at + sign * (distance if is_bracketed else point.distance)
            if outside - inside.distance < _SHORTEST * inside.distance or not step:
                return self._at + sign * inside.distance
            tangent, last = (point.x - last.x) / step, point
            if outside == math.inf:
                distance = min(distance, _GROWTH * inside.distance)
            elif not is_bracketed or abs(distance - point.distance) > width / 2:
                distance = (inside.distance + outside) / 2
            width = abs(distance - point.distance)
        return math.nan

    def _fit(self, sign: int, distance: float, guess: Floats, inside: _Point) -> _Point | None:
        """Fit the others from a guess, and if that goes badly, from the last point inside too."""
        attempt, search, best = self._attempt, self._search, None
        w, run = attempt.w, attempt.runs[0]
        for start in guess, inside.x:
            w[TRIAL] = start
            w[TRIAL, self._i] = self._at + sign * distance
            np.minimum(np.maximum(w[TRIAL], w[LOWER]), w[UPPER], out=w[TRIAL])
            search.nfev = 0  # Each fit has the whole budget.
            status = search.descend(attempt, start is not guess, self._i, 0)
            if status == BAD_START:
                continue
            value = run.value - (run.decrement if status == CONVERGED else 0.0)
            rise = 2 * float(value - self._least) / self._unit
            self.lowest, root = min(self.lowest, rise), math.sqrt(max(rise, 0.0))
            if best is None or root < best.root:
                best = _Point(distance, root, w[X].copy())
            if status == CONVERGED and root < 2 * inside.root + 2 * distance / self._error:
                break
        return best

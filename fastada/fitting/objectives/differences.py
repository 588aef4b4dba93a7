"""Finite differences of a model's values, with steps that adapt to each parameter."""

import math
from typing import NamedTuple

import numpy as np

from fastada.backends.entries import MATRIX, VECTOR, entry
from fastada.backends.linking import Function, marked
from fastada.backends.tiers import tiered
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.numerics.scalars import EPS

# A step is suspect if it changes the values this many times more, or less, than intended.
_LEEWAY = 1e3
# The least size of a parameter that is zero. Noise over a shorter step would overflow when squared.
_SMALLEST = 1e-40
# The rows of a plan. A step of zero means the usual fraction of the parameter; the anchor is
# the parameter's size when its step was set; the target is where the step leads; the response is
# the relative change in the values, over that fraction.
_LOWER, _UPPER, _STEP, _ANCHOR, _TARGET, _RESPONSE = range(6)


class Straddle(NamedTuple):
    centre: Floats  # Far enough inside the bounds for `room` steps at once.
    values: Floats
    changes: Floats  # A row for each step,
    bends: Floats  # and of its second differences.


class Differences:
    """Forward differences at first; after `refine`, central ones with ever longer steps.

    A step starts as a fraction of its parameter. That is too short for a parameter near
    zero, and too long for one far from it, such as a timestamp: the response tells.
    """

    def __init__(self, model: CalledModel, fraction: float | None = None) -> None:
        self.values, self.precision = model, model.precision
        self._plan = plan = np.zeros((_RESPONSE + 1, len(model.parameters.free)))
        plan[_LOWER], plan[_UPPER] = model.parameters.lower, model.parameters.upper
        self._targets, self._central, self.is_given = plan[_TARGET], False, fraction is not None
        #: Whether the model has bent even over the shortest step.
        self.is_rough = False
        self._aim, self._divide = _kernels()
        self._use(fraction or math.sqrt(self.precision))

    def refine(self) -> bool:
        fraction = 100 * self._fraction if self._central else self.precision ** (1 / 3)
        if self._central and (self.is_given or fraction > 1e-2):
            return False
        self._central = True
        self._plan[_STEP] = 0.0
        self._use(self._fraction if self.is_given else fraction)
        return True

    def _use(self, fraction: float) -> None:
        self._fraction = fraction
        self.resolution = min(10 * max(self.precision / fraction, fraction * fraction), 1e-3)

    def derivatives(self, p: Floats, values: Floats, out: Floats) -> None:
        """Write a row of `out` for each parameter, given the values at `p`."""
        plan = self._plan
        self._aim(p, plan, self._fraction)
        self.values.with_each_moved(p, self._targets, out)
        if self._divide(p, plan, self._fraction, values, out):
            for i in np.flatnonzero(abs(np.log(plan[_RESPONSE])) > math.log(_LEEWAY)).tolist():
                adapt = self._lengthen if plan[_RESPONSE, i] < 1 else self._shorten
                adapt(p, i, values, out[i])
            for i in np.flatnonzero(np.isnan(plan[_RESPONSE])).tolist():  # The domain's edge.
                out[i] = self._quotient(p, i, 2 * p[i] - plan[_TARGET, i], values)
        if self._central:
            for i, mirrored in enumerate(2 * p - plan[_TARGET]):
                other = self._quotient(p, i, mirrored, values)
                if _is_across_jump(out[i], other):
                    out[i] = other
                elif np.isfinite(other).all() and not _is_across_jump(other, out[i]):
                    out[i] = (out[i] + other) / 2

    def _quotient(self, p: Floats, i: int, target: float, values: Floats) -> Floats:
        """Return the difference quotient for parameter i, or NaN outside its bounds."""
        if not self._plan[_LOWER, i] <= target <= self._plan[_UPPER, i]:
            return np.full_like(values, math.nan)
        moved = p.copy()
        moved[i] = target
        return (self.values(moved) - values) / (target - p[i])

    def _rescale(self, p: Floats, i: int, factor: float) -> float:
        """Multiply parameter i's step from now on, as far as it can be; return the new step."""
        self._plan[_STEP, i] = abs(self._plan[_TARGET, i] - p[i]) * factor
        self._plan[_ANCHOR, i] = abs(p[i])
        self._aim(p, self._plan, self._fraction)
        return float(self._plan[_TARGET, i] - p[i])

    def _lengthen(self, p: Floats, i: int, values: Floats, row: Floats) -> None:
        """Lengthen a step until its effect stands clear of rounding."""
        enough = self._fraction * np.linalg.norm(values) / _LEEWAY
        step, before, first = self._plan[_TARGET, i] - p[i], 0.0, row.copy()
        shortest = abs(step)
        # An offset is in the units of the values, however small it starts.
        while before < abs(step) < max(1e-5 * abs(p[i]), 1e-5, enough * _LEEWAY):
            if not np.linalg.norm(row * step) < enough:
                break
            before, step = abs(step), self._rescale(p, i, 100)
            row[:] = self._quotient(p, i, self._plan[_TARGET, i], values)
        if before and self._bends(p, i, values, row, 0.1):
            self._rescale(p, i, shortest / abs(step))
            row[:] = first

    def _bends(self, p: Floats, i: int, values: Floats, row: Floats, tolerance: float) -> bool:
        half = self._quotient(p, i, (p[i] + self._plan[_TARGET, i]) / 2, values)
        return not np.linalg.norm(half - row) <= tolerance * np.linalg.norm(row)

    def _shorten(self, p: Floats, i: int, values: Floats, row: Floats) -> None:
        """Shorten a step while the model bends over it. A long step along a line is harmless."""
        step, before = self._plan[_TARGET, i] - p[i], math.inf
        if _is_across_jump(row, other := self._quotient(p, i, p[i] - step, values)):
            row[:], self.is_rough = other, True
            return
        longest, first = abs(step), row.copy()
        while 8 * EPS * (abs(p[i]) or _SMALLEST) < abs(step) < before:
            if not self._bends(p, i, values, row, 100 * self._fraction):
                return
            before, step = abs(step), self._rescale(p, i, 0.01)
            row[:] = self._quotient(p, i, self._plan[_TARGET, i], values)
        self.is_rough = True
        if self._bends(p, i, values, row, 0.5):  # It is noise, which a longer step feels less.
            self._rescale(p, i, longest / abs(step))
            row[:] = first


def _is_across_jump(row: Floats, opposite: Floats) -> bool:
    """Does a difference quotient dwarf the one on the other side, at only a few of the points?"""
    size = np.linalg.norm(row)
    return bool(size > 100 * np.linalg.norm(opposite)) and np.mean(abs(row) > 0.01 * size) < 0.25


def straddled(model: CalledModel, p: Floats, values: Floats, steps: Floats, room: int) -> Straddle:
    """Return central differences along each row of `steps`, given the values at `p`."""
    reach = room * abs(steps).max(axis=0)
    centre = np.clip(p, model.parameters.lower + reach, model.parameters.upper - reach)
    middle = values if np.array_equal(centre, p) else np.array(model(centre), float)
    above, below = (
        np.array([np.array(model(x), float) for x in centre + s]) for s in (steps, -steps)
    )
    return Straddle(centre, middle, (above - below) / 2, (above - middle) + (below - middle))


@tiered
def _kernels() -> tuple[Function, Function]:
    planned = VECTOR, MATRIX, float
    aim, divide = entry(_aim, planned), entry(_divide, (*planned, VECTOR, MATRIX))
    return aim.call, divide.call


def _aim(p: Floats, plan: Floats, fraction: float) -> None:
    """Step forwards if the bounds allow, else in the direction with more room."""
    for i in range(len(p)):
        at, lower, upper = p[i], plan[_LOWER, i], plan[_UPPER, i]
        if abs(at) < 0.1 * plan[_ANCHOR, i]:  # A step made on a plateau is far too long off it.
            plan[_STEP, i] = 0.0
        usual = fraction * (abs(at) if abs(at) > 1e-290 else 1.0)
        step = max(plan[_STEP, i] if plan[_STEP, i] else usual, 2.0 * EPS * abs(at))
        forwards = at + step <= upper or upper - at >= at - lower
        plan[_TARGET, i] = min(at + step, upper) if forwards else max(at - step, lower)


def _divide(p: Floats, plan: Floats, fraction: float, values: Floats, out: Floats) -> bool:
    """Turn the values at the targets into quotients. Is any step suspect?"""
    suspect = False
    for i in range(len(p)):
        change, size = _quotients(values, 1.0 / (plan[_TARGET, i] - p[i]), out[i])
        response = math.sqrt(change / size) / fraction if size else 1.0
        plan[_RESPONSE, i] = response
        suspect |= not 1.0 / _LEEWAY <= response <= _LEEWAY
    return suspect


@marked(reorder_sums=True, elementwise=True)
def _quotients(values: Floats, inverse_step: float, out: Floats) -> tuple[float, float]:
    """Return the sums of the squared differences and of the squared values."""
    change = size = 0.0
    for k in range(len(values)):
        difference = out[k] - values[k]
        out[k] = difference * inverse_step
        change += difference * difference
        size += values[k] * values[k]
    return change, size

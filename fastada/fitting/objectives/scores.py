"""The scores and the Hessian of a log-density that is not traced, by central differences."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

from fastada.backends.entries import MATRIX, VECTOR, Signature, entry
from fastada.backends.linking import Function, marked
from fastada.backends.tiers import tiered
from fastada.fitting.data.points import Floats
from fastada.fitting.objectives.called import CalledModel
from fastada.fitting.objectives.differences import straddled
from fastada.fitting.objectives.objective import ANY_EDGE, Objective, Runs
from fastada.fitting.objectives.sums import second_at
from fastada.numerics.scalars import clip
from fastada.solvers.levenberg.state import (
    GRADIENT,
    MAGNITUDE,
    TRIAL,
    VALUE,
    Work,
    curvature_at,
    equations_size,
)

# The rows of a plan: the bounds; the step for next time; a centre far enough inside the bounds,
# and the step now to either side of it; a flag for no effect. Then the cost's second differences:
# along each parameter on the diagonal, and along two at once below it.
_LOWER, _UPPER, _NEXT, _CENTRE, _STEP, _ABOVE, _BELOW, _IS_IDLE, _BENDS = range(9)
_MAX_RESCALINGS = 12
_ROUNDING = 20.0  # In units of the values' precision.
# The most that the events' squared second differences may be, beside their squared first ones.
# A quarter of that ratio is what a curved valley adds to the Hessian.
_STRAIGHT, _SHORTER = 0.3, 1 / 3
_HUGE = 1e4  # For a log-density, as far from the maximum.


class DifferencedLikelihood(Objective):
    """Each step is one that changes the log-density by a set amount."""

    tolerance, edges = 1e-4, ANY_EDGE
    may_be_noisy = True

    def __init__(self, logpdf: CalledModel) -> None:
        self._logpdf, self.count, self.precision = logpdf, len(logpdf.first), logpdf.precision
        n = len(logpdf.parameters.free)
        self._plan = plan = np.zeros((_BENDS + n, n))
        plan[_LOWER], plan[_UPPER] = logpdf.parameters.lower, logpdf.parameters.upper
        # The values at the centre, at a point on either side of it, and their first differences.
        self._values, self._scores = np.empty((3, self.count)), np.empty((n, self.count))
        self._place, self._across, self._adapt, self._collect = _kernels()

    def sums(self, runs: Runs, w: Work) -> Floats:
        p, n, values = w[TRIAL], w.shape[1], self._values[0]
        sums, values[...] = np.zeros(second_at(n, n, 0)), self._logpdf(p)
        value = sums[VALUE] = -np.add.reduce(values)
        if math.isfinite(value) and value <= runs["ceiling"].item():
            self._difference(p)
            self._collect(p, self._plan, values, self._scores, self.precision, sums)
        return sums

    def wide_sums(self, runs: Runs, w: Work, steps: Floats) -> Floats:
        p, n, logpdf = w[TRIAL], w.shape[1], self._logpdf
        sums, values = np.zeros(second_at(n, n, 0)), np.array(logpdf(p), float)
        sums[VALUE], sums[MAGNITUDE] = -values.sum(), values @ values
        if not sums[VALUE] <= runs["ceiling"].item():
            return sums
        centre, values, changes, bends = straddled(logpdf, p, values, steps, 2)
        products, second = changes @ changes.T, np.diag(-bends.sum(axis=1))
        # Long steps leave a curved valley, and the cost then rises as their fourth power. First
        # differences over shorter steps hardly feel that, so the scores serve for the Hessian.
        limits = _STRAIGHT * products.diagonal()
        is_straight = bool(np.all(np.sum(bends * bends, axis=1) < limits))
        for j, i in combinations(range(n), 2):
            if is_straight:
                both = steps[i] + steps[j]
                bend = (values - logpdf(centre + both)) + (values - logpdf(centre - both))
                second[i, j] = second[j, i] = (bend.sum() - second[i, i] - second[j, j]) / 2
                is_straight = bend @ bend < 2 * (limits[i] + limits[j])
        if not is_straight:
            steps = steps * _SHORTER
            changes = straddled(logpdf, centre, values, steps, 1).changes
            products = changes @ changes.T
        inverse, lower = np.linalg.inv(steps), np.tril_indices(n)
        curvature = inverse @ (second if is_straight else products) @ inverse.T
        sums[GRADIENT : GRADIENT + n] = curvature @ (p - centre) - inverse @ changes.sum(axis=1)
        sums[GRADIENT + n : equations_size(n)] = (inverse @ products @ inverse.T)[lower]
        sums[second_at(n, 0, 0) :] = curvature[lower] if is_straight else math.nan
        return sums

    def over_points(self, function: Callable[[CalledModel], Floats]) -> Floats:
        return function(self._logpdf)

    def _difference(self, p: Floats) -> None:
        plan, n, has_moved = self._plan, len(p), False
        for _ in range(_MAX_RESCALINGS):
            if has_moved := self._place(p, plan) or has_moved:
                self._values[0] = self._logpdf(plan[_CENTRE])
            for i in range(n):
                self._straddle(i, i)
            if not self._adapt(p, plan, self._values[0], self._scores, self.precision):
                break
        for j, i in combinations(range(n), 2):
            self._straddle(i, j)

    def _straddle(self, i: int, j: int) -> None:
        """Move parameters i and j, which may be one, to either side of the centre."""
        plan, values, point = self._plan, self._values, self._plan[_CENTRE].copy()
        for row, side in (1, _ABOVE), (2, _BELOW):
            point[i], point[j] = plan[side, i], plan[side, j]
            values[row] = self._logpdf(point)
        self._across(plan, values, self._scores, i, j)


@tiered
def _kernels() -> tuple[Function, ...]:
    signatures: dict[Function, Signature] = {
        _place: (VECTOR, MATRIX),
        _across: (MATRIX, MATRIX, MATRIX, int, int),
        _adapt: (VECTOR, MATRIX, VECTOR, MATRIX, float),
        _collect: (VECTOR, MATRIX, VECTOR, MATRIX, float, VECTOR),
    }
    return tuple(entry(function, kinds).call for function, kinds in signatures.items())


def _place(p: Floats, plan: Floats) -> bool:
    """Set the centre, and steps that can be added to it exactly. Is it other than `p`?"""
    has_moved = False
    for i in range(len(p)):
        size, lower, upper = abs(p[i]), plan[_LOWER, i], plan[_UPPER, i]
        step = min(plan[_NEXT, i] or 1e-4 * (size or 1.0), (upper - lower) / 4)
        step = plan[_STEP, i] = (size + max(step, np.spacing(size))) - size
        centre = plan[_CENTRE, i] = clip(p[i], lower + 1.01 * step, upper - 1.01 * step)
        plan[_ABOVE, i], plan[_BELOW, i] = centre + step, centre - step
        has_moved |= centre != p[i]
    return has_moved


@marked(elementwise=True)
def _across(plan: Floats, values: Floats, scores: Floats, i: int, j: int) -> None:
    """Note the cost's second difference and, for one parameter, each event's first difference."""
    plan[_BENDS + i, j] = -_total_bend(values)
    for k in range(values.shape[1] if i == j else 0):
        scores[i, k] = 0.5 * (values[1, k] - values[2, k])


@marked(reorder_sums=True, elementwise=True)
def _total_bend(values: Floats) -> float:
    total = 0.0
    for k in range(values.shape[1]):
        total += _bend(values[1, k], values[0, k], values[2, k])
    return total


@marked(inline=True)
def _bend(above: float, middle: float, below: float) -> float:
    """This is a function of its own, so that it is not reordered with the sum that it joins."""
    return (above - middle) + (below - middle)


def _adapt(p: Floats, plan: Floats, values: Floats, scores: Floats, precision: float) -> bool:
    """Rescale the steps for the next time. Was any so far off that it has to be now?"""
    is_far_off, wanted, size = False, precision**0.25, math.sqrt(_dot(values, values))
    for i in range(len(p)):
        step, response = plan[_STEP, i], math.sqrt(_dot(scores[i], scores[i]) / scores.shape[1])
        # Steps to either side of a narrow peak give equal values, but not those at the centre.
        response = max(response, abs(plan[_BENDS + i, i]) / (2 * len(values)))
        factor = clip(wanted / response, 1e-3, 1e3) if math.isfinite(response) else 1e-2
        if size > _HUGE * math.sqrt(len(values)) and math.isfinite(response):
            # The second difference has to stand clear of such values' rounding.
            factor = max(
                factor, min(math.sqrt(1e4 * precision * size / abs(plan[_BENDS + i, i])), 1e3)
            )
        longest = min(0.01 * max(abs(p[i]), 1.0), (plan[_UPPER, i] - plan[_LOWER, i]) / 4)
        plan[_NEXT, i] = min(step * factor, max(longest, step))
        is_far_off |= not 0.1 <= plan[_NEXT, i] / step <= 10.0
    return is_far_off


def _collect(
    p: Floats, plan: Floats, values: Floats, scores: Floats, precision: float, sums: Floats
) -> None:
    """Set the sums. The gradient is carried from the centre to `p` by the Hessian."""
    n, steps, bends = len(p), plan[_STEP], plan[_BENDS:]
    sums[MAGNITUDE] = _dot(values, values)
    # A parameter that cancels, as a factor on a normalised shape does, leaves only rounding.
    rounding = (_ROUNDING * precision) ** 2 * (sums[MAGNITUDE] + len(values))
    for i in range(n):
        is_idle = _dot(scores[i], scores[i]) + bends[i, i] ** 2 / len(values) < rounding
        plan[_IS_IDLE, i] = is_idle
        if is_idle:
            continue
        sums[GRADIENT + i] = -_total(scores[i]) / steps[i]
        for j in range(i + 1):
            if plan[_IS_IDLE, j]:
                continue
            bend = bends[i, i] if i == j else (bends[i, j] - bends[i, i] - bends[j, j]) / 2
            second = sums[second_at(n, i, j)] = bend / steps[i] / steps[j]
            sums[curvature_at(n, i, j)] = _dot(scores[i], scores[j]) / steps[i] / steps[j]
            sums[GRADIENT + i] += second * (p[j] - plan[_CENTRE, j])
            sums[GRADIENT + j] += second * (p[i] - plan[_CENTRE, i]) if j < i else 0.0


@marked(reorder_sums=True, elementwise=True)
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@marked(reorder_sums=True, elementwise=True)
def _total(a: Floats) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k]
    return total

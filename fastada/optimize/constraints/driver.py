"""The method of multipliers (Nocedal and Wright, framework 17.3), with SQP as a short cut.

Each round minimizes the augmented Lagrangian. The solver checks that minimum to second order, and
its value is a local lower bound. The run ends when a feasible point reaches the bound. On a small
problem SQP goes first, and the round that starts from its answer has only to confirm it.
"""

import math

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.constraints.lagrangian import LOWER, MULTIPLIERS, UPPER, new_table
from fastada.optimize.constraints.problem import Point, Problem, first_row
from fastada.optimize.constraints.projection import project
from fastada.optimize.constraints.scaling import Scales, first_scales, inside, later_scales, pulls
from fastada.optimize.constraints.subproblems import Minimum, minimize_lagrangian, solve_sequential
from fastada.solvers.status import (
    BAD_START,
    CONVERGED,
    FLAT,
    INFEASIBLE,
    LIMIT,
    NOT_FINITE,
    NOT_SMOOTH,
    STALLED,
    UNBOUNDED,
    WRONG_GRADIENT,
)
from fastada.tracing.nearby import step_from

#: SQP's cubic work pays at once up to the first number of variables. Up to the second, it pays
#: when the multipliers have had `_SLOW_ROUNDS`.
MOST_SEQUENTIAL, _MOST_DENSE = 100, 1000
_MOST_ROUNDS, _SLOW_ROUNDS = 40, 12
_PATIENCE = 3  # How often anything may fail before it is given up.
#: The penalties where every spread is 1: at first, at least to confirm a point, and at most.
_FIRST_PENALTY, _CONFIRMING_PENALTY, _LAST_PENALTY = 10.0, 1e3, 1e13
_PROGRESS, _GROWTH = 0.1, 10.0  # A residual must fall to this share, or its penalty grows so.
#: The residual, in spreads, at which a round has strayed: from any start, and a stationary one.
_LEASH, _SHORT_LEASH = 1.0, 0.01
_NUDGE, _FAR = 1e-3, 1e3  # In sizes.
_ZERO = 1e-18  # The share of its spread at which a function has reached a double root.


class Search:
    """Moves `problem.point` to the answer, and keeps its `multipliers`."""

    def __init__(self, problem: Problem, method: str, tol: float) -> None:
        self._problem, self._method, self._tol = problem, method, tol
        problem.point, self.multipliers = problem.start, np.zeros(len(problem.lower))
        self._penalties = np.full(len(problem.lower), _FIRST_PENALTY)
        #: The lowest feasible point so far, and its value.
        self._best, self._lowest = problem.start, math.inf
        self._scales: Scales
        self._scaled_at = problem.start

    def run(self) -> int:
        problem, size = self._problem, len(self._problem.point.x)
        if not (scales := first_scales(problem)):
            return BAD_START
        self._scales, minimum = scales, None
        tries, stalls, doubts = _PATIENCE if size <= MOST_SEQUENTIAL else 0, 0, 0
        error, is_stationary = math.inf, False
        for count in range(_MOST_ROUNDS):
            if tries and not is_stationary:
                is_stationary = self._try_sequential(minimum)
                tries -= not is_stationary
                if (
                    is_stationary
                    and minimum
                    and minimum.status == CONVERGED
                    and self._reaches(minimum)
                ):
                    return CONVERGED
            self._rescale()
            minimum = self._minimize(is_stationary)
            errors = abs(minimum.residuals) / self._scales.spreads
            if is_stationary and self._reaches(minimum):
                is_closed = True
            elif minimum.status in (WRONG_GRADIENT, BAD_START):
                return WRONG_GRADIENT if minimum.status == WRONG_GRADIENT else NOT_FINITE
            elif self._is_unbounded(minimum):
                return UNBOUNDED
            elif self._has_strayed(minimum, errors.max(), is_stationary):
                self._penalties = self._penalties_for(is_stationary) * _GROWTH**2
                is_closed, stalls = False, _PATIENCE if minimum.status == UNBOUNDED else stalls + 1
            else:
                self.multipliers, is_stationary = minimum.multipliers, False
                problem.iterate(minimum.point)
                is_closed = self._closes_gap(minimum)
                self._penalties[errors > _PROGRESS * error] *= _GROWTH
                stalls, error = stalls + 1 if errors.max() > error / 2 else 0, errors.max()

            if is_closed:
                # The solver's doubts may come from the penalties, and a new start may end them.
                if minimum.status == CONVERGED or (doubts := doubts + 1) == _PATIENCE:
                    return STALLED if minimum.status == LIMIT else minimum.status
                self._penalties, is_stationary = np.full(len(errors), _FIRST_PENALTY**doubts), False
            elif stalls >= _PATIENCE and self._lowest == math.inf:
                if status := self._restore_feasibility():
                    return status
                stalls, error = 0, math.inf
            if self._penalties.max() > _LAST_PENALTY:
                break
            if count == _SLOW_ROUNDS and size <= _MOST_DENSE:
                tries = 1
        return self._give_up(minimum)

    def _rescale(self) -> None:
        if (point := self._problem.point) is not self._scaled_at:
            self._scales = later_scales(self._problem, point, self._scales.sizes)
            self._scaled_at = point

    def _try_sequential(self, minimum: Minimum | None) -> bool:
        """Move to where SQP ends, if that is a gain. Return whether it is a stationary point."""
        problem, lowest = self._problem, self._lowest
        self._rescale()
        before = problem.point, self._scales, self._scaled_at
        found, multipliers = solve_sequential(problem, problem.point, self._scales, self._tol)
        if multipliers is None and (abs(found.x) > _FAR * self._scales.sizes).any():
            problem.point = before[0]
            return False
        held = 0.0 * self.multipliers if multipliers is None else multipliers
        problem.point = project(problem, found, self._scales, held)
        self._rescale()
        if self._is_feasible(problem.point, self._scales):
            is_gain = problem.point.values[0] < lowest - self._allowance()
            if multipliers is not None and (is_gain or (minimum and self._reaches(minimum))):
                self.multipliers = multipliers
                return True
            if is_gain:
                return False
        problem.point, self._scales, self._scaled_at = before
        return False

    def _penalties_for(self, is_stationary: bool) -> FloatArray:
        return np.maximum(self._penalties, _CONFIRMING_PENALTY if is_stationary else 0.0)

    def _minimize(self, is_stationary: bool) -> Minimum:
        problem, spreads = self._problem, self._scales.spreads
        x, jacobian = problem.point.x, problem.jacobian(problem.point, self._scales.sizes)
        penalties = self._penalties_for(is_stationary) / spreads**2
        penalties *= spreads[0] if is_stationary else pulls(problem, problem.point, self._scales)
        # Where slopes are exactly zero, as they often are at the origin, probes of the axes can be.
        is_idle = (x == problem.start.x) & (first_row(jacobian) == self.multipliers @ jacobian)
        if is_idle.any():
            x = inside(x, step_from(self._scales.sizes, _NUDGE) * is_idle, problem.bounds)
        table = new_table(problem.lower, problem.upper, self.multipliers, penalties)
        settings = spreads[0], self._method, self._tol
        minimum = minimize_lagrangian(problem, table, x, *settings)
        if minimum.status not in (STALLED, NOT_SMOOTH, FLAT) or minimum.penalty > self._allowance():
            return minimum

        # The curvature jumps at the edge of each inequality, which the solver can take for a kink
        # or a plateau. At a kink, it has searched and found no way down, so the slopes decide.
        is_optimal = is_stationary and self._reaches(minimum) and self._do_slopes_cancel()
        is_slack = (minimum.multipliers == 0.0) & (problem.lower < problem.upper)
        if is_slack[1:].any() and (minimum.status == FLAT or not is_optimal):
            # Without the slack rows, the bound is still a bound.
            table[LOWER, is_slack], table[UPPER, is_slack] = -np.inf, np.inf
            table[MULTIPLIERS, is_slack] = 0.0
            relaxed = minimize_lagrangian(problem, table, minimum.point.x, *settings)
            is_lower = relaxed.value < minimum.value - self._allowance()
            is_optimal = is_optimal if is_lower else relaxed.status == CONVERGED
        elif minimum.status == FLAT:
            is_optimal = False
        return minimum._replace(status=CONVERGED) if is_optimal else minimum

    def _do_slopes_cancel(self) -> bool:
        """Whether the Lagrangian's gradient (12.34a) is negligible beside the objective's."""
        problem, sizes = self._problem, self._scales.sizes
        jacobian = problem.jacobian(problem.point, sizes)
        unbalanced, _ = problem.split_slopes(problem.point.x, jacobian, self.multipliers)
        tol = math.sqrt(max(self._tol, problem.resolution**2)) / 3
        return bool(np.linalg.norm(unbalanced * sizes) < tol * self._scales.slopes[0])

    def _is_feasible(self, point: Point, scales: Scales) -> bool:
        problem = self._problem
        allowed = problem.feasibility * scales.slopes + _ZERO * scales.spreads
        is_feasible = bool((problem.violations(point.values) <= allowed).all())
        if is_feasible and point.values[0] < self._lowest:
            self._best, self._lowest = point, point.values.item(0)
        return is_feasible

    def _allowance(self) -> float:
        """Return the error that the value at the point may have."""
        value, spread = abs(self._problem.point.values.item(0)), self._scales.spreads.item(0)
        rounding = 32 * self._problem.caller.precision * (value + self._scales.slopes.item(0))
        return self._tol * min(value, spread) + rounding + _ZERO * spread

    def _reaches(self, minimum: Minimum) -> bool:
        """Whether the value at the point, which is feasible, is that of the lower bound."""
        return abs(self._problem.point.values.item(0) - minimum.value) <= self._allowance()

    def _has_strayed(self, minimum: Minimum, error: float, is_stationary: bool) -> bool:
        """Whether the penalties were too weak to hold the round near the constraints."""
        problem = self._problem
        before = (problem.violations(problem.point.values) / self._scales.spreads).max()
        leash = _SHORT_LEASH if is_stationary else _LEASH + 10.0 * before
        return minimum.status == UNBOUNDED or not error <= leash

    def _closes_gap(self, minimum: Minimum) -> bool:
        """Whether the minimum's projection reaches the bound. If so, that becomes the point."""
        problem = self._problem
        self._rescale()
        # This term is the gap, where the penalties outweigh the objective's curvature.
        if minimum.penalty > self._allowance():
            return False
        projected = project(problem, minimum.point, self._scales, minimum.multipliers)
        # Over so short a move, any more than that is noise in the values.
        is_unmoved = (abs(minimum.residuals) <= problem.feasibility * self._scales.slopes).all()
        is_closed = projected.values[0] - minimum.value <= self._allowance() or is_unmoved
        if not (self._is_feasible(projected, self._scales) and is_closed):
            return False
        problem.point = projected
        return True

    def _is_unbounded(self, minimum: Minimum) -> bool:
        """Whether the round ran away within the constraints. If so, the point follows it."""
        # So far out, rounding could hide a contradiction. A feasible point rules that out.
        if minimum.status != UNBOUNDED or self._lowest == math.inf:
            return False
        problem, none = self._problem, 0.0 * self.multipliers
        far = project(
            problem, minimum.point, later_scales(problem, minimum.point, self._scales.sizes), none
        )
        is_low = far.values[0] < (self._lowest + minimum.value) / 2
        if not (is_low and self._is_feasible(far, later_scales(problem, far, self._scales.sizes))):
            return False
        problem.point, self.multipliers = far, none
        return True

    def _restore_feasibility(self) -> int:
        """Minimize the violations alone. Return a status if some remain, or else zero."""
        problem, none = self._problem, 0.0 * self.multipliers
        table = new_table(problem.lower, problem.upper, none, self._scales.spreads**-2, share=0.0)
        minimum = minimize_lagrangian(problem, table, problem.point.x, 0.0, self._method, 1e-9)
        self.multipliers = none
        problem.iterate(minimum.point)
        self._rescale()
        projected = project(problem, minimum.point, self._scales, none)
        if not self._is_feasible(projected, self._scales):
            return WRONG_GRADIENT if minimum.status == WRONG_GRADIENT else INFEASIBLE
        problem.point = projected
        return 0

    def _give_up(self, minimum: Minimum | None) -> int:
        """End at the best feasible point, if there is one."""
        problem = self._problem
        self._rescale()
        projected = project(problem, problem.point, self._scales, 0.0 * self.multipliers)
        is_lost = not self._is_feasible(projected, self._scales) and self._lowest == math.inf
        if is_lost and (status := self._restore_feasibility()):
            return status
        problem.point = self._best
        return minimum.status if minimum and minimum.status in _TELLING else STALLED


_TELLING = NOT_SMOOTH, FLAT, NOT_FINITE

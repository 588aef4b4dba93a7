"""The method of multipliers (Nocedal and Wright, framework 17.3), with SQP as a short cut.

Each round minimizes the augmented Lagrangian. The solver checks that minimum to second order, and
its value is a local lower bound. The run ends when a feasible point reaches the bound. On a small
problem SQP goes first, and the round that starts from its answer has only to confirm it.
"""

import math

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.optimize.constraints.filtering import filter_implicitly
from fastada.optimize.constraints.lagrangian import LOWER, MULTIPLIERS, UPPER, new_table
from fastada.optimize.constraints.problem import Point, Problem, first_row
from fastada.optimize.constraints.projection import project
from fastada.optimize.constraints.scaling import Scales, first_scales, later_scales, pulls
from fastada.optimize.constraints.subproblems import (
    MOST_STEPS,
    Minimum,
    minimize_lagrangian,
    solve_sequential,
)
from fastada.optimize.constraints.termination import (
    LEAST_TOL,
    allowance,
    do_slopes_cancel,
    is_feasible,
    is_on_plateau,
    reaches,
)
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
from fastada.tracing.nearby import inside, step_from

#: SQP's cubic work pays at once up to the first number of variables. Up to the second, it pays
#: when the multipliers have had `_SLOW_ROUNDS`, or the n**2 / 10 evaluations that it would cost.
MOST_SEQUENTIAL, _MOST_DENSE = 100, 1000
_MOST_ROUNDS, _SLOW_ROUNDS = 40, 12
_PATIENCE = 3  # How often anything may fail before it is given up.
#: The penalties where every spread is 1: at first, at least to confirm a point, and at most.
_FIRST_PENALTY, _CONFIRMING_PENALTY, _LAST_PENALTY = 10.0, 1e3, 1e13
_PROGRESS, _GROWTH = 0.25, 10.0  # A residual must fall to this share, or its penalty grows so.
_SHARED_GROWTH = 3.0  # That of all the other penalties, if any grows.
#: The residual, in spreads, at which a round has strayed: from any start, and a stationary one.
_LEASH, _SHORT_LEASH = 1.0, 0.01
_NUDGE, _FAR = 1e-3, 1e3  # In sizes.
_NEAR = 1e-10  # In spreads. A violation so small is no evidence of infeasibility.
_NOISY = 1e-6  # Relative noise at which short steps no longer find the way.
_LOOSEST = 1e-6  # The accuracy that will do, if differences keep failing to reach `tol`.
_DOUBTS = STALLED, NOT_SMOOTH, FLAT, NOT_FINITE


class Search:
    """Moves `problem.point` to the answer, and keeps its `multipliers`."""

    def __init__(self, problem: Problem, method: str, tol: float) -> None:
        self._problem, self._method, self._tol = problem, method, max(tol, LEAST_TOL)
        problem.point, self.multipliers = problem.start, np.zeros(len(problem.lower))
        self._penalties = np.full(len(problem.lower), _FIRST_PENALTY)
        #: The lowest feasible point so far, and its value.
        self._best, self._lowest = problem.start, math.inf
        self._scaled_at = problem.start
        self._scales: Scales
        self._first: Scales
        #: The last round's minimum, and its largest residual in spreads.
        self._minimum: Minimum | None = None
        self._error = math.inf
        #: Whether the point is feasible, and meets the first-order conditions by SQP's measure.
        self._is_stationary = False
        #: The rounds in a row that came no nearer to the constraints.
        self._stalls = 0
        #: The most iterations of a round, and the rounds that have ended in the solver's doubt.
        self._maxiter, self._rough_rounds = MOST_STEPS, 0

    def run(self, expects_roughness: bool) -> int:
        """Return the status. One who `expects_roughness` asks for no more than values can show."""
        problem, status = self._problem, self._take_rounds()
        is_noisy, point = problem.errors.precision > _NOISY, problem.point
        if problem.caller.objective.has_jac or len(point.x) > MOST_SEQUENTIAL:
            return status
        is_rough = status in _DOUBTS
        if status == CONVERGED:
            is_rough = is_noisy or (
                expects_roughness and problem.may_have_steps(self._scales.sizes)
            )
        if not (is_rough and self._is_feasible(point)):
            return status
        ending = filter_implicitly(problem, self._scales, self._first.sizes, self._tol)
        if problem.point is not point and not is_noisy:
            self.multipliers = self.multipliers * np.nan  # There are none on a step.
        if ending == LIMIT:
            return status if status == CONVERGED and problem.point is point else LIMIT
        return ending if expects_roughness or status == CONVERGED else status

    def _take_rounds(self) -> int:
        problem, size = self._problem, len(self._problem.point.x)
        if not (scales := first_scales(problem)):
            return BAD_START
        self._scales = self._first = scales
        tries, doubts = _PATIENCE if size <= MOST_SEQUENTIAL else 0, 0
        is_deferred = MOST_SEQUENTIAL < size <= _MOST_DENSE
        if is_costly := problem.is_differenced and size <= MOST_SEQUENTIAL:
            self._maxiter = 200 + 50 * size
        elif is_deferred:
            self._maxiter = min(size**2 // 10, MOST_STEPS)
        for count in range(_MOST_ROUNDS):
            if tries and not self._is_stationary:
                self._try_sequential()
                tries -= not self._is_stationary
            status = self._take_round()
            # The solver's doubts may come from the penalties, and a new start may end them.
            if status in _DOUBTS and (doubts := doubts + 1) < _PATIENCE:
                self._penalties[:], self._is_stationary = _FIRST_PENALTY**doubts, False
            elif status == CONVERGED and is_on_plateau(problem, self._scales, self._tol):
                return FLAT
            elif status is not None:
                return status
            is_lost = self._stalls >= _PATIENCE and self._lowest == math.inf
            if is_lost and (status := self._restore_feasibility()):
                return status
            if self._penalties.max() > _LAST_PENALTY:
                break
            is_slow = is_deferred and problem.nfev > size**2 / 10
            if is_slow:
                is_deferred, self._maxiter = False, MOST_STEPS
            if is_slow or (count == _SLOW_ROUNDS and size <= _MOST_DENSE):
                tries = 1
            if is_costly and self._is_too_rough():
                break
        return self._give_up()

    def _is_too_rough(self) -> bool:
        """Ask less of the next round of differences. Return whether to take no more.

        A smooth problem would seldom need another. The many small jumps of an adaptive ODE solver
        would use up them all.
        """
        self._tol = max(self._tol, min(10 * self._tol, _LOOSEST))
        self._rough_rounds += self._minimum is not None and self._minimum.status in _DOUBTS
        return self._rough_rounds >= (_PATIENCE if self._lowest < math.inf else 2 * _PATIENCE)

    def _take_round(self) -> int | None:
        """Minimize, and update the multipliers or the penalties. Return a status, if any."""
        self._rescale()
        minimum = self._minimum = self._minimize()
        status = minimum.status
        if self._is_stationary and self._reaches(minimum):
            return status
        if status == WRONG_GRADIENT:
            return None if self._problem.finds_noise(minimum.point, self._scales.sizes) else status
        if self._is_unbounded(minimum):
            return UNBOUNDED
        errors = abs(minimum.residuals) / self._scales.spreads
        if self._has_strayed(minimum, errors.max()):
            self._penalties = self._current_penalties() * _GROWTH**2
            self._stalls += _PATIENCE if status == UNBOUNDED else 1
            return None
        self.multipliers, self._is_stationary = minimum.multipliers, False
        self._problem.iterate(minimum.point)
        is_slow = errors > _PROGRESS * self._error
        # Along a chain of constraints, the residual would only move on to the next.
        self._penalties *= np.where(is_slow, _GROWTH, _SHARED_GROWTH if is_slow.any() else 1.0)
        self._stalls = self._stalls + 1 if errors.max() > self._error / 2 else 0
        self._error = errors.max()
        return status if self._closes_gap(minimum) else None

    def _scales_at(self, point: Point) -> Scales:
        return later_scales(self._problem, point, self._scales, self._first)

    def _rescale(self) -> None:
        if (point := self._problem.point) is not self._scaled_at:
            self._scales, self._scaled_at = self._scales_at(point), point

    def _try_sequential(self) -> None:
        """Move to where SQP ends, if that is a gain or reaches the last round's bound."""
        problem, lowest = self._problem, self._lowest
        self._rescale()
        before = problem.point, self._scales, self._scaled_at
        # Sizes that have shrunk with x make a poor first matrix, and a large one learns slowly.
        scales = self._scales if len(problem.point.x) <= MOST_SEQUENTIAL else self._first
        found, multipliers = solve_sequential(problem, problem.point, scales, self._tol)
        if multipliers is None and problem.finds_noise(found, self._scales.sizes):
            found, multipliers = solve_sequential(problem, found, scales, self._tol)
        # Far away, rounding could hide that the constraints contradict each other.
        if multipliers is not None or (abs(found.x) < _FAR * self._scales.sizes).all():
            held = 0.0 * self.multipliers if multipliers is None else multipliers
            problem.point = project(problem, found, self._scales, held)
            self._rescale()
            if self._is_feasible(problem.point):
                is_gain = problem.point.values[0] < lowest - self._allowance()
                is_tight = self._minimum is not None and self._reaches(self._minimum)
                if multipliers is not None and (is_gain or is_tight):
                    self.multipliers, self._is_stationary = multipliers, True
                if is_gain or self._is_stationary:
                    return
        problem.point, self._scales, self._scaled_at = before

    def _current_penalties(self) -> FloatArray:
        return np.maximum(self._penalties, _CONFIRMING_PENALTY if self._is_stationary else 0.0)

    def _minimize(self) -> Minimum:
        problem, point, scales = self._problem, self._problem.point, self._scales
        x, jacobian = point.x, problem.jacobian(point, scales.sizes)
        # A slope that has been exactly zero from the start, as at the origin, may hide a saddle.
        is_idle = (x == problem.start.x) & (first_row(jacobian) == self.multipliers @ jacobian)
        if is_idle.any():
            x = inside(x, step_from(scales.sizes, _NUDGE) * is_idle, problem.bounds)
        pull = scales.spreads[0] if self._is_stationary else pulls(problem, point, scales)
        penalties = self._current_penalties() * pull / scales.spreads**2
        table = new_table(problem.lower, problem.upper, self.multipliers, penalties)
        minimum = self._descend(table, x)
        is_in_doubt = minimum.status in _DOUBTS
        if is_in_doubt and minimum.penalty <= self._allowance() and self._is_sound(minimum, table):
            return minimum._replace(status=CONVERGED)
        return minimum

    def _descend(self, table: FloatArray, x: FloatArray) -> Minimum:
        problem = self._problem
        values = abs(problem.start.values.item(0)), abs(problem.point.values.item(0))
        spread = min(self._scales.spreads.item(0), max(values))
        tol = self._tol if self._is_stationary else self._tol / 10  # Its error adds to the gap.
        return minimize_lagrangian(problem, table, x, spread, self._method, tol, self._maxiter)

    def _is_sound(self, minimum: Minimum, table: FloatArray) -> bool:
        """Whether the solver's doubt of a minimum comes from the inequalities alone.

        The curvature jumps at the edge of each, which can look like a kink or a plateau. At a kink
        the solver has searched and found no way down, so it is enough that the slopes cancel.
        """
        is_optimal = self._is_stationary and self._reaches(minimum)
        is_optimal &= do_slopes_cancel(self._problem, self.multipliers, self._scales, self._tol)
        is_slack = (minimum.multipliers == 0.0) & (table[LOWER] < table[UPPER])
        if not is_slack[1:].any() or (is_optimal and minimum.status != FLAT):
            return is_optimal and minimum.status != FLAT
        # Without the slack rows, the bound is still a bound.
        table[LOWER, is_slack], table[UPPER, is_slack] = -np.inf, np.inf
        table[MULTIPLIERS, is_slack] = 0.0
        relaxed = self._descend(table, minimum.point.x)
        if relaxed.value < minimum.value - self._allowance():
            return is_optimal
        return relaxed.status == CONVERGED

    def _is_feasible(self, point: Point) -> bool:
        """Test a point near the present one, and keep it if it is the best."""
        if not is_feasible(self._problem, point, self._scales):
            return False
        if point.values[0] < self._lowest:
            self._best, self._lowest = point, point.values.item(0)
        return True

    def _allowance(self) -> float:
        return allowance(self._problem, self._scales, self._tol)

    def _reaches(self, minimum: Minimum) -> bool:
        return reaches(self._problem, minimum.value, self._scales, self._tol)

    def _has_strayed(self, minimum: Minimum, error: float) -> bool:
        """Whether the penalties were too weak to hold the round near the constraints."""
        problem = self._problem
        before = (problem.violations(problem.point.values) / self._scales.spreads).max()
        leash = _SHORT_LEASH if self._is_stationary else _LEASH + 10.0 * before
        return minimum.status == UNBOUNDED or not error <= leash

    def _closes_gap(self, minimum: Minimum) -> bool:
        """Whether a feasible point reaches the bound. If so, that becomes the point."""
        problem = self._problem
        self._rescale()
        # At a kink, a projection loses more than an earlier point may have to gain.
        if abs(self._lowest - minimum.value) <= self._allowance():
            problem.point = self._best
            return True
        # This term is the gap, where the penalties outweigh the objective's curvature.
        if minimum.penalty > self._allowance():
            return False
        projected = project(problem, minimum.point, self._scales, minimum.multipliers)
        # Over so short a move, any more than that is noise in the values.
        is_unmoved = (
            abs(minimum.residuals) <= problem.errors.feasibility * self._scales.slopes
        ).all()
        is_closed = projected.values[0] - minimum.value <= self._allowance() or is_unmoved
        if not (self._is_feasible(projected) and is_closed):
            return False
        problem.point = projected
        return True

    def _is_unbounded(self, minimum: Minimum) -> bool:
        """Whether the round ran away within the constraints. If so, the point follows it."""
        # So far out anything looks feasible, so a point that truly is must be known.
        if minimum.status != UNBOUNDED or self._lowest == math.inf:
            return False
        problem, none = self._problem, 0.0 * self.multipliers
        far = project(problem, minimum.point, self._scales_at(minimum.point), none)
        is_low = far.values[0] < (self._lowest + minimum.value) / 2
        terms = abs(problem.jacobian(far, self._scales.sizes)) @ abs(far.x)
        if not (
            is_low and (problem.violations(far.values) <= problem.errors.feasibility * terms).all()
        ):
            return False
        problem.point, self.multipliers = far, none
        return True

    def _restore_feasibility(self) -> int:
        """Minimize the violations alone. Return a status if some remain, or else zero."""
        problem, none = self._problem, 0.0 * self.multipliers
        table = new_table(problem.lower, problem.upper, none, self._scales.spreads**-2, share=0.0)
        minimum = minimize_lagrangian(problem, table, problem.point.x, 0.0, self._method, 1e-9)
        self.multipliers, self._stalls, self._error = none, 0, math.inf
        problem.iterate(minimum.point)
        self._rescale()
        projected = project(problem, minimum.point, self._scales, none)
        is_near = problem.violations(projected.values) <= _NEAR * self._scales.spreads
        if not (self._is_feasible(projected) or is_near.all()):
            return WRONG_GRADIENT if minimum.status == WRONG_GRADIENT else INFEASIBLE
        problem.point = projected
        return 0

    def _give_up(self) -> int:
        """End at the best feasible point, if there is one."""
        problem = self._problem
        self._rescale()
        projected = project(problem, problem.point, self._scales, 0.0 * self.multipliers)
        is_lost = not self._is_feasible(projected) and self._lowest == math.inf
        if is_lost and (status := self._restore_feasibility()):
            return status
        if self._lowest < math.inf:
            problem.point = self._best
        status = self._minimum.status if self._minimum else STALLED
        return status if status in _DOUBTS else STALLED

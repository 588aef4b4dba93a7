"""The tests of a constrained problem's point. None of them depends on units."""

import math

import numpy as np

from fastada.inputs.arrays import FloatArray
from fastada.inputs.bounds import held_slopes
from fastada.numerics.scalars import EPS
from fastada.optimize.constraints.functions import ignores_x
from fastada.optimize.constraints.problem import Point, Problem, first_row
from fastada.optimize.constraints.scaling import Scales
from fastada.tracing.nearby import inside, step_from

LEAST_TOL = 1e-14
_ZERO = 1e-18  # The share of its spread at which a function has reached a double root.


def is_feasible(problem: Problem, point: Point, scales: Scales) -> bool:
    allowed = problem.errors.feasibility * scales.slopes + _ZERO * scales.spreads
    return bool((problem.violations(point.values) <= allowed).all())


def allowance(problem: Problem, scales: Scales, tol: float) -> float:
    """Return the error that the value at the problem's point may have."""
    value, spread = abs(problem.point.values.item(0)), scales.spreads.item(0)
    rounding = max(32 * EPS, 3 * problem.errors.precision) * (value + scales.slopes.item(0))
    # The spread alone is too large under an offset in x, and the start after a poor one.
    zero = min(_ZERO * spread, LEAST_TOL * abs(problem.start.values.item(0)))
    return tol * min(value, spread) + rounding + zero


def reaches(problem: Problem, bound: float, scales: Scales, tol: float) -> bool:
    """Whether the value is that of a lower bound. One well above it belongs to another minimum."""
    gap, allowed = problem.point.values.item(0) - bound, allowance(problem, scales, tol)
    return -allowed - _ZERO * scales.spreads.item(0) <= gap <= allowed


def do_slopes_cancel(problem: Problem, multipliers: FloatArray, scales: Scales, tol: float) -> bool:
    """Whether the Lagrangian's gradient (12.34a) is negligible beside the objective's."""
    jacobian = problem.jacobian(problem.point, scales.sizes)
    unbalanced = first_row(jacobian) - multipliers @ jacobian
    unbalanced -= held_slopes(problem.point.x, unbalanced, problem.bounds)
    share = min(math.sqrt(max(tol / 10, 100 * problem.errors.precision)), 0.1)
    return bool(np.linalg.norm(unbalanced * scales.sizes) < share * scales.slopes[0])


def is_on_plateau(problem: Problem, scales: Scales, tol: float) -> bool:
    """Whether the objective has no slope, and does not rise further on.

    The solver cannot tell, since it starts late and the penalties give it curvature. Zero counts
    as a minimum, and so does a constant, which asks for any feasible point.
    """
    (x, values), start, allowed = problem.point, problem.start, allowance(problem, scales, tol)
    has_fallen = start.values[0] - values[0] > allowed
    if not values[0] or scales.slopes[0] > has_fallen * 1e3 * allowed:
        return False
    onward = np.clip(2 * x - start.x, *problem.bounds)
    if not has_fallen:
        onward = inside(x, step_from(scales.sizes, 0.1), problem.bounds)
    value = problem.at(onward, is_probe=True).values[0]
    is_level = value != 0.0 and -allowed <= value - values[0] <= 0.0 and (onward != x).any()
    return is_level and not ignores_x(problem.caller.objective, x.reshape(problem.caller.shape))

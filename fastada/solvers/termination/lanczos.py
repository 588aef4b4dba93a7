"""Conjugate directions from conjugate gradients (Nocedal and Wright, section 5.1).

Each probe is a product with the Hessian, and the preconditioner is the L-BFGS matrix itself.
From the gradient, they solve the Newton equations. From a random vector they are the Lanczos
process: the residual cannot shrink along a direction of no or negative curvature, so once it
is small, there is none.
"""

from fastada.backends.vectors import lanes, summing_op
from fastada.solvers.lbfgs.matrix import (
    Matrix,
    find_direction,
    rated_square,
    square_over_rates,
    step_row,
)
from fastada.solvers.points import combine, copy_row, dot, scatter_row
from fastada.solvers.state import DIRECTION, FREE, RESIDUAL, Core, G, Work
from fastada.solvers.termination.conjugation import Basis
from fastada.solvers.termination.tolerance import value_scale

# A shallow direction shows in the gradient only once the steep ones are taken out. So the squared
# residual must fall by this factor, or hide no gain over `tol` at this condition number.
_REDUCTION, _CONDITION = 1e-7, 5e7
_RANDOM_RESIDUAL = 1e-6  # A direction starts with about 1, and so escapes once in a thousand.
# Probes for a large problem: from the gradient at least, and at random.
_LEAST_BUDGET, _RANDOM_BUDGET, _SYMMETRIC_BUDGET = 20, 6, 60


class Lanczos:
    #: The probes so far, and the most that there may be.
    aimed: int
    budget: int
    #: The squared residual that will do, and whether it has been reached.
    enough: float
    converged: bool


def begin_from_gradient(run: Core, own: Lanczos, matrix: Matrix, w: Work) -> None:
    copy_row(w, G, RESIDUAL)
    hidden = run.tol * value_scale(run) / (_CONDITION * matrix.gamma)
    own.aimed, own.enough = 0, max(_REDUCTION * rated_square(w, G), hidden)
    own.budget = _LEAST_BUDGET if run.differencing else max(run.nit, _LEAST_BUDGET)


def begin_at_random(run: Core, own: Lanczos, w: Work, free: int) -> None:
    # A variable that has never moved is a sign of symmetry, which can hide a saddle.
    unmoved = scatter_row(w, RESIDUAL, True, run.nfev)
    own.budget = free if free <= run.memory else _SYMMETRIC_BUDGET if unmoved else _RANDOM_BUDGET
    own.aimed, own.enough = 0, _RANDOM_RESIDUAL


def adopt_step(own: Lanczos, basis: Basis, matrix: Matrix, w: Work, height: float) -> bool:
    """Take the newest pair as the first probe, if it will serve. Return whether it does."""
    own.aimed, basis.curvature[matrix.newest] = 1, matrix.curvature[matrix.newest]
    if matrix.curvature[matrix.newest] > height and not is_unbalanced(own, matrix, w):
        basis.count = 1
        reduce_residual(matrix, w)
    own.aimed = basis.count
    return basis.count > 0


def aim_down_residual(run: Core, own: Lanczos, matrix: Matrix, w: Work) -> float:
    """Write the next direction and return the curvature that is expected of it, or else -1."""
    own.converged = not rated_square(w, RESIDUAL) > own.enough
    if own.converged or own.aimed >= own.budget:
        return -1.0
    own.aimed += 1
    return max(-find_direction(run, matrix, w, RESIDUAL), 0.0)


def reduce_residual(matrix: Matrix, w: Work) -> float:
    """Minimize the model along the newest pair. Return the slope that it had."""
    row = step_row(matrix.newest)
    slope = dot(w, RESIDUAL, row)
    combine(w, RESIDUAL, 1.0, -slope / matrix.curvature[matrix.newest], row + 1)
    return slope


def cancelling_curvature(matrix: Matrix, w: Work) -> float:
    """Return the direction's curvature if its variables did not cancel, or 0 if they do not."""
    cancels = abs(dot(w, DIRECTION, G)) <= 1e-3 * _gross_slope(w)
    return square_over_rates(w, DIRECTION) / matrix.gamma if cancels else 0.0


@summing_op
def _gross_slope(w: Work) -> float:
    total = 0.0
    for i in lanes(w):
        total += abs(w[DIRECTION, i] * w[G, i])
    return total


def is_unbalanced(own: Lanczos, matrix: Matrix, w: Work) -> bool:
    """Whether the first probe hardly felt some variable, which would then pass for redundant."""
    least = 1e-7 * matrix.curvature[matrix.newest]
    return own.aimed == 1 and _count_idle(w, step_row(matrix.newest), least) > 0.0


@summing_op
def _count_idle(w: Work, row: int, least: float) -> float:
    count = 0.0
    for i in lanes(w):
        count += w[FREE, i] if abs(w[row, i] * w[row + 1, i]) < least else 0.0
    return count

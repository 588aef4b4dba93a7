"""Find variables of a large problem that are scaled far from the rest, and rescale them.

Under a random step that suits all variables, each does about the same work, |s * y|. This
is Ruiz's equilibration, applied to the Hessian through differences of gradients.
"""

import math

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.lbfgs.matrix import Matrix, reset_rates, square_over_rates
from fastada.solvers.points import clip, fill_row, place_trial, scatter, want_gradient
from fastada.solvers.state import (
    DIRECTION,
    FREE,
    LOWER,
    RATE,
    RESIDUAL,
    SIZE,
    TRIAL,
    TRIAL_G,
    UPPER,
    Core,
    G,
    Work,
    X,
)

_WORK_DONE = RESIDUAL
_STEPS_A_ROUND = 6  # In fewer steps, a variable's work can cancel by chance.
_MAX_ROUNDS = 6
_TOLERATED = 15.0


class Equilibration:
    #: The change in value that a step aims at.
    height: float
    steps: int
    #: How many times the variables have been rescaled.
    rounds: int


def begin_equilibration(
    run: Core, own: Equilibration, matrix: Matrix, w: Work, height: float
) -> None:
    own.height, own.steps, own.rounds = height, 0, 0
    want_gradient(run, True)
    _aim(run, own, matrix, w)


def continue_equilibration(run: Core, own: Equilibration, matrix: Matrix, w: Work) -> bool:
    """Take the result of a random step. Return True when the variables are balanced."""
    total, count = _add_work(w)
    if not (count > 0.0 and math.isfinite(total)):
        return True
    typical = math.exp(total / count)
    # New rates need a new multiple: the one that explains the typical work.
    gamma = (own.steps + 1) * _length(own, matrix, w) ** 2 / typical
    # Among many variables, a few are out of line by chance, and cost only a few steps.
    if _count_outliers(w, typical, min(30.0 / w.shape[1], 1.0)) < 1.0:
        matrix.gamma = gamma if own.rounds else matrix.gamma
        return True
    own.steps = (own.steps + 1) % _STEPS_A_ROUND
    if own.steps == 0:
        _rescale(w, typical)
        reset_rates(w)
        own.rounds, matrix.gamma = own.rounds + 1, gamma
        if own.rounds == _MAX_ROUNDS:
            return True
    _aim(run, own, matrix, w)
    return False


def _aim(run: Core, own: Equilibration, matrix: Matrix, w: Work) -> None:
    if own.steps == 0:
        fill_row(w, _WORK_DONE, 0.0)
    _aim_inward(w, _length(own, matrix, w), run.nfev)
    place_trial(w, run.bounded, 1.0)


def _length(own: Equilibration, matrix: Matrix, w: Work) -> float:
    length = math.sqrt(own.height * matrix.gamma / w.shape[1])
    # A step that is lost in a variable's rounding would pass for one that does no work.
    length = max(length, 1e-12 * math.sqrt(square_over_rates(w, X)))
    return length if length > 0.0 and matrix.pairs else 1e-7


@vector_op
def _aim_inward(w: Work, length: float, salt: int) -> None:
    for i in lanes(w):
        d = w[FREE, i] * length * math.sqrt(w[RATE, i]) * scatter(i, salt)
        inside = w[LOWER, i] <= w[X, i] + d and w[X, i] + d <= w[UPPER, i]
        w[DIRECTION, i] = d if inside else -d


@vector_op
def _add_work(w: Work) -> tuple[float, float]:
    total = count = 0.0
    for i in lanes(w):
        w[_WORK_DONE, i] += abs((w[TRIAL, i] - w[X, i]) * (w[TRIAL_G, i] - w[G, i]))
        if w[_WORK_DONE, i] != 0.0:
            total += math.log(w[_WORK_DONE, i])
            count += 1.0
    return total, count


@summing_op
def _count_outliers(w: Work, typical: float, weight: float) -> float:
    """Count them, with this `weight` for one that is not far out of line."""
    outliers = 0.0
    for i in lanes(w):
        ratio = _imbalance(w, i, typical)
        outliers += 1.0 if (ratio > _TOLERATED**3) | (ratio < _TOLERATED**-3) else 0.0
        outliers += weight if (ratio > _TOLERATED) | (ratio < 1.0 / _TOLERATED) else 0.0
    return outliers


@vector_op
def _rescale(w: Work, typical: float) -> None:
    for i in lanes(w):
        w[SIZE, i] = math.sqrt(w[RATE, i] / _imbalance(w, i, typical))


@marked(inline=True)
def _imbalance(w: Work, i: int, typical: float) -> float:
    ratio = w[_WORK_DONE, i] / typical
    idle = w[FREE, i] == 0.0 or (ratio == 0.0 and w[G, i] == 0.0)
    return 1.0 if idle else clip(ratio, 1e-8, 1e16)

"""Second attempts at a fit that failed or is hardly determined, as plain functions.

An attempt is a pair: the control's array of one record, and its work array. `fit` is whatever
`descend`, `value_at` and `has_budget` need; a kernel binds its own in their place.
"""

import math
from typing import Any

import numpy as np

from fastada.backends.linking import marked
from fastada.fitting.covariance import invert_curvature
from fastada.solvers.points import clip
from fastada.solvers.quadratic import DIAGONAL, SPARE, basis_at, variables
from fastada.solvers.state import LOWER, TRIAL, UPPER, Run, Work, X
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, NOT_FINITE, STALLED

real: Any = np.float64  # Bound to the working precision when the code is linked.
Attempt = tuple[Any, Work]

VAGUE = SPARE  # After `appraise`, 1 for a parameter that the data hardly determine.
NONE_HELD = -1
HELD_TOLERANCE = 1e-3
# A fall in the cost of less than this many variances, 0.01 standard errors, is no progress.
_PROGRESS = 5e-5
_MAX_RESTARTS = 8
_PLATEAU_FACTORS = tuple(np.float32([0.5, 2, 0.1, 10, 1e-2, 1e2, 1e-4, 0, -1]))
_KINK_STEPS = tuple(np.float32([1, -1, 0.1, -0.1, 0.02, -0.02]))


def descend(fit: Any, attempt: Attempt, relative: bool, held: int) -> int:
    """Run the control from TRIAL, `appraise` where it ends, and return its status."""
    return fit.descend(attempt, relative, held)


def value_at(fit: Any, attempt: Attempt) -> float:
    """Return the cost at TRIAL."""
    return fit.value_at(attempt)


def has_budget(fit: Any) -> bool:
    return fit.has_budget()


@marked(inline=True)
def appraise(run: Run, w: Work, inverse: Any) -> int:
    """Invert the curvature, set VAGUE, and return the rank."""
    rank = invert_curvature(run, w, inverse)
    for i in range(variables(w)):
        if w[X, i] and w[DIAGONAL, i] * w[X, i] * w[X, i] < real(1e-8) * run.variance:
            w[VAGUE, i] = real(1)
    return rank


@marked(inline=True)
def is_clear(status: int, w: Work) -> bool:
    clear = status == CONVERGED
    for i in range(variables(w)):
        clear &= w[VAGUE, i] == real(0)
    return clear


def keep_better(fit: Any, status: int, best: Attempt, other: Attempt, relative: bool) -> int:
    """Descend from the other's TRIAL. Prefer a clear minimum to a failure, else the lower cost."""
    second, run = descend(fit, other, relative, NONE_HELD), best[0][0]
    if second == BAD_START:
        return status
    margin = real(_PROGRESS) * (run.variance if second == CONVERGED else -run.variance)
    is_rescue = status != CONVERGED and is_clear(second, other[1])
    if is_rescue or other[0][0].value < run.value + margin:
        _replace(best, other)
        return second
    return status


def look_around(fit: Any, status: int, best: Attempt, other: Attempt) -> int:
    """Derivatives mislead at a kink and on a plateau. Go on from any lower point nearby."""
    run, w = best[0][0], best[1]
    for _ in range(_MAX_RESTARTS):
        if status == LIMIT or is_clear(status, w):
            return status
        lowest = _probe_plateau(fit, w, other)
        if status in (STALLED, NOT_FINITE):
            lowest = _probe_kink(fit, run, w, other, lowest)
        if not has_budget(fit):
            return LIMIT
        if not lowest < run.value - max(real(_PROGRESS) * run.variance, run.noise):
            # At a kink the model promises a little, about one point's worth, in vain.
            at_kink = status == STALLED and run.gain < real(2) * run.variance
            return CONVERGED if at_kink else status
        copy_row(w, TRIAL, other[1], TRIAL)
        status = descend(fit, other, False, NONE_HELD)
        if status == BAD_START:
            return NOT_FINITE
        _replace(best, other)
    return FLAT if status == CONVERGED and not is_clear(status, w) else status


def _probe_plateau(fit: Any, w: Work, other: Attempt) -> float:
    lowest = real(math.inf)
    for i in range(variables(w)):
        x = w[X, i]
        for k in range((len(_PLATEAU_FACTORS) if x else 2) if w[VAGUE, i] else 0):
            _move(w, other[1], i, _PLATEAU_FACTORS[k] * x if x else real(_KINK_STEPS[k]))
            lowest = _probe(fit, w, other, lowest)
    return lowest


def _probe_kink(fit: Any, run: Run, w: Work, other: Attempt, lowest: float) -> float:
    for i in range(variables(w)):
        # The parameter's standard error if the others were known.
        error = math.sqrt(run.variance / w[DIAGONAL, i]) if w[DIAGONAL, i] > real(0) else real(0)
        for k in range(len(_KINK_STEPS)):
            _move(w, other[1], i, w[X, i] + _KINK_STEPS[k] * error)
            lowest = _probe(fit, w, other, lowest)
        if has_budget(fit) and variables(w) > 1:
            copy_row(w, X, other[1], TRIAL)
            if descend(fit, other, False, i) != BAD_START:
                copy_row(other[1], X, other[1], TRIAL)
                lowest = _probe(fit, w, other, lowest)
    return lowest


def _probe(fit: Any, w: Work, other: Attempt, lowest: float) -> float:
    """Return the lowest value so far, whose point is kept in the row TRIAL of `w`."""
    value = value_at(fit, other)
    if not -math.inf < value < lowest:
        return lowest
    copy_row(other[1], TRIAL, w, TRIAL)
    return value


def _move(w: Work, other: Work, i: int, target: float) -> None:
    copy_row(w, X, other, TRIAL)
    other[TRIAL, i] = clip(target, w[LOWER, i], w[UPPER, i])


def _replace(best: Attempt, other: Attempt) -> None:
    best[0][0] = other[0][0]
    for row in range(basis_at(variables(best[1])) + variables(best[1])):
        copy_row(other[1], row, best[1], row)


@marked(inline=True)
def copy_row(source: Work, row: int, target: Work, target_row: int) -> None:
    for i in range(variables(source)):
        target[target_row, i] = source[row, i]

"""Second attempts at a fit that failed or is hardly determined, as plain functions.

An attempt is a pair: the control's array of one record, and its work array. `notes` has
`NOTE_ROWS` rows like the latter's. `fit` is a `Search`, or whatever suits the four functions
that a kernel binds in place of the first four here.
"""

import math
from typing import Any

import numpy as np

from fastada.backends.linking import marked
from fastada.fitting.covariance import invert_curvature
from fastada.numerics.scalars import clip
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    LOWER,
    SPARE,
    TRIAL,
    UPPER,
    Run,
    Work,
    X,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, NOT_FINITE, STALLED

real: Any = np.float64  # Bound to the working precision when the code is linked.
Attempt = tuple[Any, Work]

VAGUE = SPARE  # After `appraise`, 1 for a parameter that the data hardly determine.
NONE_HELD = -1
HELD_TOLERANCE = 1e-3

# A fall in the cost of less than this many variances, 0.01 standard errors, is no progress.
_PROGRESS = 5e-5
_NO_EFFECT = 1e-8
_MAX_RESTARTS = 40
_MAX_ESCAPE_EVALUATIONS = 400
_RUNGS, _RUNG_RATIO = 39, 0.4
# In float32, so as to widen no arithmetic. A parameter at zero is moved by the second set.
_PLATEAU_FACTORS = tuple(np.array([0.5, 2, 0.75, 1.5, 0.25, 0.1, 10, 1e-2, 1e2, 1e-4, 0, -1], "f4"))
_STEPS_FROM_ZERO = tuple(np.array([1, -1, 10, -10, 0.1, -0.1, 1e2, -1e2], "f4"))
_EDGE_RATIOS = tuple(np.array([1, -1, 2, -2], "f4"))  # For a centre, then a half or a full width.
_KINK_STEPS = tuple(np.array([1, -1, 0.1, -0.1, 0.02, -0.02], "f4"))
_FAR_MOVES = len(_PLATEAU_FACTORS)

# The rows of the notes: the fit's start, which the caller sets; the lowest point probed; the
# point that moves are made from; and the cost after each far move of each parameter.
ORIGIN, _LOWEST, _BASE, _COSTS = range(4)
NOTE_ROWS = _COSTS + _FAR_MOVES


def descend(fit: Any, attempt: Attempt, relative: bool, held: int, most: int) -> int:
    """Run the control from TRIAL, `appraise` where it ends, and return its status.

    `most` limits the evaluations, unless it is zero.
    """
    return fit.descend(attempt, relative, held, most)


def value_at(fit: Any, attempt: Attempt) -> float:
    """Return the cost at TRIAL."""
    return fit.value_at(attempt[1][TRIAL])


def budget(fit: Any) -> int:
    """Return the evaluations that descents may still spend."""
    return fit.budget


def replace(attempt: Attempt, other: Attempt) -> None:
    attempt[0][:], attempt[1][:] = other


def appraise(run: Run, w: Work, inverse: Any) -> int:
    """Invert the curvature, set VAGUE, and return the rank."""
    rank = invert_curvature(run, w, inverse)
    for i in range(variables(w)):
        if w[X, i] and w[DIAGONAL, i] * w[X, i] * w[X, i] < real(_NO_EFFECT) * run.variance:
            w[VAGUE, i] = real(1)
    return rank


def is_clear(status: int, w: Work) -> bool:
    clear = status == CONVERGED
    for i in range(variables(w)):
        clear &= w[VAGUE, i] == real(0)
    return clear


def is_better(status: int, best: Attempt, second: int, other: Attempt) -> bool:
    """Prefer a clear minimum to a failure, and otherwise the lower cost."""
    if second == BAD_START:
        return False
    if status != CONVERGED and is_clear(second, other[1]):
        return True
    run = best[0][0]
    margin = real(_PROGRESS) * (run.variance if second == CONVERGED else -run.variance)
    return other[0][0].value < run.value + margin


def try_again(fit: Any, status: int, best: Attempt, other: Attempt, notes: Any) -> int:
    """Improve on `best`, which ended with `status`, and return its new status."""
    if not is_clear(status, best[1]) and budget(fit) > 0:
        copy_row(notes, ORIGIN, other[1], TRIAL)
        second = descend(fit, other, True, NONE_HELD, 0)
        if is_better(status, best, second, other):
            replace(best, other)
            status = second
    return _look_around(fit, status, best, other, notes)


def _look_around(fit: Any, status: int, best: Attempt, other: Attempt, notes: Any) -> int:
    """Derivatives mislead at a kink and on a plateau. Go on from any lower point nearby."""
    run, w = best[0][0], best[1]
    for _ in range(_MAX_RESTARTS):
        if status == LIMIT or is_clear(status, w):
            return status
        lowest = _probe_plateau(fit, run, w, other, notes)
        if status != CONVERGED and status != FLAT:
            lowest = _probe_kink(fit, run, w, other, notes, lowest)
        if budget(fit) <= 0:
            return LIMIT
        if lowest < _enough(run):
            copy_row(notes, _LOWEST, other[1], TRIAL)
            status = descend(fit, other, False, NONE_HELD, 0)
            if status == BAD_START:
                return NOT_FINITE
            replace(best, other)
        elif _escape(fit, best, other, notes):
            status = CONVERGED
        else:
            # At a kink the model promises a little, about one point's worth, in vain.
            at_kink = status == STALLED and run.gain < real(2) * run.variance
            return CONVERGED if at_kink else status
    return FLAT if status == CONVERGED and not is_clear(status, w) else status


def _margin(run: Run) -> float:
    return max(real(_PROGRESS) * run.variance, run.noise)


def _enough(run: Run) -> float:
    """Return the cost below which a point is progress."""
    return run.value - _margin(run)


def _is_idle(run: Run, w: Work, i: int) -> bool:
    """Is this a vague parameter that has no slope, rather than one shared with others?"""
    effect = w[DIAGONAL, i] * _size(w, i) * _size(w, i)
    return w[VAGUE, i] != real(0) and effect <= real(_NO_EFFECT) * run.variance


def _size(w: Work, i: int) -> float:
    return abs(w[X, i]) if w[X, i] else real(1)


def _probe_plateau(fit: Any, run: Run, w: Work, other: Attempt, notes: Any) -> float:
    """Move each vague parameter far; then each idle one, alone and with the last, as an edge."""
    lowest, last = real(math.inf), -1
    copy_row(w, X, notes, _BASE)
    for i in range(variables(w)):
        for k in range(_FAR_MOVES if w[VAGUE, i] else 0):
            if _move_far(w, other[1], notes, i, k):
                lowest = _noted(_cost(fit, other), other[1], notes, lowest)
        if _is_idle(run, w, i):
            lowest = _close_in(fit, run, w, other, notes, (i, _size(w, i), i, real(0)), lowest)
            for k in range(len(_EDGE_RATIOS) if last >= 0 else 0):
                size = min(_size(w, last), _size(w, i))
                line = last, size, i, size * _EDGE_RATIOS[k]
                lowest = _close_in(fit, run, w, other, notes, line, lowest)
            last = i
    return lowest


def _close_in(
    fit: Any, run: Run, w: Work, other: Attempt, notes: Any, line: Any, lowest: float
) -> float:
    """Probe ever nearer until the cost is level: the place of a step has no slope.

    The line is two parameters, each followed by its length of move.
    """
    i, first, j, second = line
    for side in range(2):
        share = real(1 - 2 * side)
        for _ in range(_RUNGS):
            share *= real(_RUNG_RATIO)
            copy_row(w, X, other[1], TRIAL)
            _place(w, other[1], j, w[X, j] + share * second)
            _place(w, other[1], i, w[X, i] + share * first)
            value = _cost(fit, other)
            if abs(value - run.value) <= _margin(run):
                break
            lowest = _noted(value, other[1], notes, lowest)
    return lowest


def _probe_kink(fit: Any, run: Run, w: Work, other: Attempt, notes: Any, lowest: float) -> float:
    """Move each parameter by fractions of its error; then hold it, and let the others move."""
    for i in range(variables(w)):
        error = math.sqrt(run.variance / w[DIAGONAL, i]) if w[DIAGONAL, i] > real(0) else real(0)
        for k in range(len(_KINK_STEPS)):
            copy_row(w, X, other[1], TRIAL)
            _place(w, other[1], i, w[X, i] + _KINK_STEPS[k] * error)
            lowest = _noted(_cost(fit, other), other[1], notes, lowest)
        copy_row(w, X, other[1], TRIAL)
        can_hold = budget(fit) > 0 and variables(w) > 1
        if can_hold and descend(fit, other, False, i, 0) != BAD_START:
            copy_row(other[1], X, other[1], TRIAL)
            lowest = _noted(_cost(fit, other), other[1], notes, lowest)
    return lowest


def _escape(fit: Any, best: Attempt, other: Attempt, notes: Any) -> bool:
    """Move an idle parameter and let the rest follow. A peak of no height may fit elsewhere."""
    run, w, escaped = best[0][0], best[1], False
    for i in range(variables(w)):  # The idle ones may have strayed.
        notes[_BASE, i] = notes[ORIGIN, i] if _is_idle(run, w, i) else w[X, i]
    for i in range(variables(w)):
        for k in range(_FAR_MOVES):
            moves = _is_idle(run, w, i) and _move_far(w, other[1], notes, i, k)
            notes[_COSTS + k, i] = _cost(fit, other) if moves else real(math.inf)
    reserve = max(budget(fit) - _MAX_ESCAPE_EVALUATIONS, 1)
    while budget(fit) > reserve and _take_cheapest_move(w, other[1], notes):
        most = min(budget(fit) - reserve, _MAX_ESCAPE_EVALUATIONS // 4)
        status = descend(fit, other, False, NONE_HELD, most)
        if status == CONVERGED and other[0][0].value < _enough(run):
            replace(best, other)
            escaped = True
    return escaped


def _take_cheapest_move(w: Work, other: Work, notes: Any) -> bool:
    parameter = move = 0
    for i in range(variables(w)):
        for k in range(_FAR_MOVES):
            if notes[_COSTS + k, i] < notes[_COSTS + move, parameter]:
                parameter, move = i, k
    is_left = notes[_COSTS + move, parameter] < math.inf
    notes[_COSTS + move, parameter] = real(math.inf)
    return is_left and _move_far(w, other, notes, parameter, move)


def _move_far(w: Work, other: Work, notes: Any, i: int, move: int) -> bool:
    """Put the other's trial at the base, with parameter i moved. Is that a new point?"""
    target, is_new = _far_target(w, notes, i, move), True
    for earlier in range(move):
        is_new &= _far_target(w, notes, i, earlier) != target
    copy_row(notes, _BASE, other, TRIAL)
    other[TRIAL, i] = target
    return is_new


def _far_target(w: Work, notes: Any, i: int, move: int) -> float:
    base, from_zero = notes[_BASE, i], real(_STEPS_FROM_ZERO[move % len(_STEPS_FROM_ZERO)])
    return clip(base * _PLATEAU_FACTORS[move] if base else from_zero, w[LOWER, i], w[UPPER, i])


def _place(w: Work, other: Work, i: int, target: float) -> None:
    other[TRIAL, i] = clip(target, w[LOWER, i], w[UPPER, i])


def _cost(fit: Any, attempt: Attempt) -> float:
    value = value_at(fit, attempt)
    return value if math.isfinite(value) else real(math.inf)


def _noted(value: float, other: Work, notes: Any, lowest: float) -> float:
    """Return the lowest cost so far. If that is this one, at the other's trial, note the point."""
    if value < lowest:
        copy_row(other, TRIAL, notes, _LOWEST)
    return min(lowest, value)


@marked(inline=True)
def copy_row(source: Work, row: int, target: Work, target_row: int) -> None:
    for i in range(variables(source)):
        target[target_row, i] = source[row, i]

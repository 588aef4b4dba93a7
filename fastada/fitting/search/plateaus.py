"""Leave a plateau, where a parameter has no slope, by moving that parameter far."""

import math

import numpy as np

from fastada.fitting.search.attempt import (
    ORIGIN,
    SCRATCH,
    Fit,
    Workspace,
    budget,
    copy_row,
    cost_at,
    descend,
    first_size,
    has_run_away,
    is_idle,
    margin,
    replace,
)
from fastada.numerics.scalars import clip, real
from fastada.solvers.levenberg.state import (
    FACTOR,
    LOWER,
    NONE_HELD,
    SPREAD,
    TRIAL,
    UPPER,
    X,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED

_MAX_ESCAPE_EVALUATIONS = 400
_STRAYED = 10.0  # A parameter's size over its start, and its error over its size.
# In float32, so as to widen no arithmetic. A parameter at zero is moved by the second set.
_FACTORS = tuple(np.array([0.5, 2, 0.75, 1.5, 0.25, 0.1, 10, 1e-2, 1e2, 1e-4, 0, -1], "f4"))
_STEPS_FROM_ZERO = tuple(np.array([1, -1, 10, -10, 0.1, -0.1, 1e2, -1e2], "f4"))
_MOVES = len(_FACTORS)

# The notes hold the point that moves are made from, and the cost after each move of each parameter.
_BASE, _COSTS = SCRATCH, SCRATCH + 1
NOTE_ROWS = _COSTS + _MOVES


def escape(fit: Fit, space: Workspace) -> int:
    """Move one that is adrift, and let the rest follow. A peak of no height may fit elsewhere.

    Return the status of the attempt that replaced the best one, or BAD_START if none did.
    """
    best, other, notes = space
    run, w = best.runs[0], best.w
    for i in range(variables(w)):
        notes[_BASE, i] = notes[ORIGIN, i] if _may_have_strayed(space, i) else w[X, i]
    for i in range(variables(w)):
        is_moved = _may_have_strayed(space, i)
        for k in range(_MOVES):
            moves = is_moved and _move_far(space, i, k)
            notes[_COSTS + k, i] = cost_at(fit, other) if moves else real(math.inf)
    reserve = max(budget(fit) - _MAX_ESCAPE_EVALUATIONS, 1)
    while budget(fit) > reserve and _take_cheapest_move(space):
        most = min(budget(fit) - reserve, _MAX_ESCAPE_EVALUATIONS // 4)
        status = descend(fit, other, False, NONE_HELD, most)
        enough = margin(run) if status == CONVERGED else max(margin(run), run.variance)
        if status != BAD_START and other.runs[0].value < run.value - enough:
            replace(best, other)
            return status
    return BAD_START


def is_plateau(space: Workspace) -> bool:
    """Has the model collapsed to one term, such as its offset, with no bound to account for it?"""
    w, rank, adrift = space.best.w, 0, 0
    for i in range(variables(w)):
        if not w[LOWER, i] < w[X, i] < w[UPPER, i]:
            return False
        rank += 1 if w[FACTOR + i, i] > real(0) and not _is_adrift(space, i) else 0
        adrift += 1 if _is_adrift(space, i) else 0
    return rank <= 1 and adrift >= 3


def _is_adrift(space: Workspace, i: int) -> bool:
    return is_idle(space.best.runs[0], space.best.w, i) or has_run_away(space, i)


def has_strayed(space: Workspace, i: int) -> bool:
    """Has this parameter grown along a valley? A redundant one has an infinite error instead."""
    run, w = space.best.runs[0], space.best.w
    size, error = abs(w[X, i]), math.sqrt(w[SPREAD, i] * run.variance)
    return size > real(_STRAYED) * first_size(space, i) and real(_STRAYED) * size < error < math.inf


def _may_have_strayed(space: Workspace, i: int) -> bool:
    return _is_adrift(space, i) or has_strayed(space, i)


def _take_cheapest_move(space: Workspace) -> bool:
    notes, parameter, move = space.notes, 0, 0
    for i in range(variables(notes)):
        for k in range(_MOVES):
            if notes[_COSTS + k, i] < notes[_COSTS + move, parameter]:
                parameter, move = i, k
    is_left = notes[_COSTS + move, parameter] < math.inf
    notes[_COSTS + move, parameter] = real(math.inf)
    return is_left and _move_far(space, parameter, move)


def _move_far(space: Workspace, i: int, move: int) -> bool:
    """Put the other's trial at the base, with parameter i moved. Is that a new point?"""
    target, is_new = _far_target(space, i, move), True
    for earlier in range(move):
        is_new &= _far_target(space, i, earlier) != target
    copy_row(space.notes, _BASE, space.other.w, TRIAL)
    space.other.w[TRIAL, i] = target
    return is_new


def _far_target(space: Workspace, i: int, move: int) -> float:
    w, base = space.best.w, space.notes[_BASE, i]
    from_zero = real(_STEPS_FROM_ZERO[move % len(_STEPS_FROM_ZERO)])
    return clip(base * _FACTORS[move] if base else from_zero, w[LOWER, i], w[UPPER, i])

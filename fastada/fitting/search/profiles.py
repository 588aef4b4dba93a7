"""The profile of the cost: its minimum over the other parameters, while one is held.

A descent crawls along a curved valley, and stalls at a kink. With the right parameter held, what
is left is an easy fit, so the profile follows either in a few long strides.

Some valleys lead to infinity. In ``a*exp(-b*x) + c``, a and c grow as b tends to zero, and the
curve becomes a line. No local test tells such a point from a minimum. The minimum is usually
further along the same valley, where those parameters come back with the opposite signs.
"""

import math

from fastada.fitting.search.attempt import (
    SCRATCH,
    Fit,
    Workspace,
    budget,
    copy_row,
    descend,
    first_size,
    has_run_away,
    is_idle,
    is_lost,
    lowest_cost,
    margin,
    place,
    probe,
)
from fastada.numerics.scalars import clip, real
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    LOWER,
    SPREAD,
    TRIAL,
    UPPER,
    Run,
    Work,
    X,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT

_FIRST_EVALUATIONS, _MAX_EVALUATIONS = 3, 15  # For one point of a profile.
_STRIDE = 16.0  # The factor on a parameter from one point of its valley to the next.
_CLEAR_RISE = 20.0  # In margins: more than a descent's inaccuracy.
_MAX_STRIDES = 12
_MAX_HOMEWARD_STRIDES = 40
_MAX_INFLATION = 1e6  # Of a variance, by the other parameters. Beyond it lies a valley, not a kink.
_MAX_FOLLOWED = 8  # Parameters. Any one that takes part in a valley is enough to follow it.
_LEVEL = SCRATCH  # 1 for a parameter that the profile does not stop from growing.


def start_profile(space: Workspace) -> None:
    """Begin at the best point. Each later point of a profile begins where the last one ended."""
    copy_row(space.best.w, X, space.other.w, X)


def profile(fit: Fit, space: Workspace, i: int, target: float) -> tuple[int, float]:
    """Return the status of the other parameters' descent, and the cost where it ends."""
    other, best, status = space.other, space.best.runs[0], BAD_START
    copy_row(other.w, X, other.w, TRIAL)
    place(other.w, i, target)
    for most in (_FIRST_EVALUATIONS, _MAX_EVALUATIONS):
        status = descend(fit, other, False, i, most) if budget(fit) > 0 else BAD_START
        if status == BAD_START:
            return status, real(math.inf)
        copy_row(other.w, X, other.w, TRIAL)
        # Give up unless even the quadratic model's minimum is about as low as the best.
        run = other.runs[0]
        if status != LIMIT or run.value - run.decrement > best.value + real(0.1) * best.variance:
            break
    return status, probe(fit, space)


def walk(fit: Fit, space: Workspace, i: int, centre: float, move: float, ratio: float) -> float:
    """Profile at `centre + move`, with `move` scaled by `ratio` for as long as the cost falls.

    Return the first of those costs.
    """
    run = space.best.runs[0]
    start_profile(space)
    first = latest = run.value
    for k in range(_MAX_STRIDES):
        before = latest
        latest = profile(fit, space, i, centre + move)[1]
        first, move = first if k else latest, move * ratio
        # Beyond infinity the cost is at first no lower than it was on this side.
        is_first_beyond = k == 0 and (centre + move / ratio) * space.best.w[X, i] < real(0)
        if not latest < before + (margin(run) if is_first_beyond else -margin(run)):
            break
    return first


def is_stationary_but_for_one(fit: Fit, space: Workspace) -> bool:
    """Do the other parameters converge when one is held, as they do if that one is at a kink?"""
    w, found = space.best.w, False
    for i in range(variables(w) if variables(w) > 1 else 0):
        start_profile(space)
        converges = profile(fit, space, i, w[X, i])[0] == CONVERGED
        found |= converges and w[SPREAD, i] * w[DIAGONAL, i] < real(_MAX_INFLATION)
    return found


def follow_valleys(fit: Fit, space: Workspace) -> None:
    """Walk the parameters that are lost in their errors, until one leads well down."""
    run, w, followed = space.best.runs[0], space.best.w, 0
    for i in range(variables(w)):
        space.notes[_LEVEL, i] = real(0)
        is_wanted = followed < _MAX_FOLLOWED and not lowest_cost(space) < run.value - run.variance
        if is_wanted and _may_be_in_valley(run, w, i):
            followed += 1
            _follow(fit, space, i)


def _follow(fit: Fit, space: Workspace, i: int) -> None:
    """Walk up and down. If the way up is open, come back from beyond infinity."""
    run, at, zero, stride = space.best.runs[0], space.best.w[X, i], real(0), real(_STRIDE)
    level = run.value + margin(run)
    grows = walk(fit, space, i, zero, at * stride, stride) <= level
    space.notes[_LEVEL, i] = grows and abs(space.other.w[X, i]) >= abs(at * stride)  # No bound.
    walk(fit, space, i, zero, at / stride, real(1) / stride)
    if grows:
        walk(fit, space, i, zero, -at / stride, real(1) / stride)


def _may_be_in_valley(run: Run, w: Work, i: int) -> bool:
    is_free = w[X, i] != real(0) and w[LOWER, i] < w[UPPER, i]
    return is_free and is_lost(run, w, i) and not is_idle(run, w, i)


def recedes(fit: Fit, space: Workspace) -> bool:
    """Have parameters run away, of which none can walk back to its start on a level floor?

    Then the least cost is at infinity. Redundant parameters may stray as far, but can return.
    """
    run, w, tried = space.best.runs[0], space.best.w, 0
    for i in range(variables(w)):
        if tried < _MAX_FOLLOWED and has_run_away(space, i):
            tried, target, origin = tried + 1, w[X, i], first_size(space, i)
            start_profile(space)
            for _ in range(_MAX_HOMEWARD_STRIDES):
                target *= clip(origin / abs(target), real(1) / real(_STRIDE), real(_STRIDE))
                rise = profile(fit, space, i, target)[1] - run.value
                if not abs(rise) <= real(_CLEAR_RISE) * margin(run):
                    break
                if real(0.5) < abs(target) / origin < real(2):
                    return False
    return tried > 0


def _count_level(space: Workspace) -> int:
    count = 0
    for i in range(variables(space.notes)):
        count += 1 if space.notes[_LEVEL, i] else 0
    return count


def mark_undetermined(space: Workspace) -> None:
    """At a singular minimum the curvature misleads: a level profile is what shows redundancy."""
    w = space.best.w
    for i in range(
        variables(w) if _count_level(space) > 1 else 0
    ):  # One alone is merely near zero.
        if space.notes[_LEVEL, i]:
            w[SPREAD, i] = real(math.inf)

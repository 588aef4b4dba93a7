"""Support a robust fit with one under a wider loss, if its own rests on too few points.

With `f_scale` far below the noise, the model clings to the few points that it passes through.
A wider loss leads past those minima, and has a curvature from which errors can be had.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from typing import Any

import numpy as np

from fastada.fitting.attempts import (
    NONE_HELD,
    Attempt,
    budget,
    copy_row,
    descend,
    is_better,
    replace,
)
from fastada.fitting.covariance import core_points
from fastada.fitting.descent import Descent, ending
from fastada.fitting.objective import Loss, Objective
from fastada.fitting.points import Floats
from fastada.fitting.search import Search
from fastada.solvers.levenberg.state import TRIAL, X, variables
from fastada.solvers.status import CONVERGED

real: Any = np.float64  # Bound to the working precision when the code is linked.
UnderLoss = Callable[[Loss], Objective]  # One model and its data, under any loss.
Support = tuple[Descent, Floats]  # The fit that gives the errors, and its sums.

# For each parameter is enough. So is a quarter of all points, or half of those to spare.
_CORE_POINTS = 100
_WIDEST = 1e150


def supported(
    search: Search, found: Descent, under: UnderLoss, loss: Loss
) -> tuple[Descent, Support]:
    """Return the best minimum under `loss`, and the support for its errors."""

    @lru_cache(1)
    def losses(scale: float) -> tuple[Search, Floats]:
        is_own = scale == loss.scale
        wider = search if is_own else search.sequel(under(Loss(loss.kind, scale)), found.x)
        return wider, wider.sums_at(found.x)

    sums, points = losses(loss.scale)[1], search.objective.count
    if clings(losses, loss.scale, (found.runs, found.w), points):
        best, other, steady = (deepcopy(found.attempt) for _ in range(3))
        if scale := widen(search, losses, best, (other, steady), points, loss.scale):
            wide = ending(CONVERGED, *steady)
            return ending(CONVERGED, *best), (wide, losses(scale)[0].sums_at(wide.x))
    return found, (found, sums)


# The rest are plain functions, as in `attempts`. `losses` is the function above, or whatever
# suits the two that a kernel binds in place of the last two here.


def clings(losses: Any, scale: float, attempt: Attempt, points: int) -> bool:
    """Under this scale, does the attempt's answer rest on too few points?"""
    size = variables(attempt[1])
    enough = min(real(min(points, 2 * (points - size))) / real(4), real(_CORE_POINTS * size))
    return core_under(losses, scale, attempt) < enough and scale < real(_WIDEST)


def widen(fit: Any, losses: Any, best: Attempt, spare: Any, points: int, scale: float) -> float:
    """Find a loss that is wide enough, and improve `best` from its minimum.

    That is left in the second spare attempt. Return the loss's scale, or zero if it has none.
    """
    other, steady, scale = spare[0], spare[1], real(2) * scale
    while clings(losses, scale, best, points):
        scale *= real(2)
    if minimum_under(losses, scale, best, spare) != CONVERGED:
        return real(0)
    copy_row(steady[1], X, other[1], TRIAL)
    converges = budget(fit) > 0 and descend(fit, other, False, NONE_HELD, 0) == CONVERGED
    if converges and is_better(CONVERGED, best, CONVERGED, other):
        replace(best, other)
    return scale


def core_under(losses: Any, scale: float, attempt: Attempt) -> float:
    """Return the `core_points` at the attempt's answer."""
    return core_points(attempt[1], losses(scale)[1])


def minimum_under(losses: Any, scale: float, start: Attempt, spare: Any) -> int:
    """Search from the answer of `start`, into the second spare attempt. Return the status."""
    found = losses(scale)[0].minimum()
    replace(spare[1], found.attempt)
    return found.status

"""Support a robust fit with one under a wider loss, if its own rests on too few points.

With `f_scale` far below the noise, the model clings to the few points that it passes through.
A wider loss leads past those minima, and has a curvature from which errors can be had.
"""

from fastada.fitting.search.attempt import (
    NONE_HELD,
    ORIGIN,
    Attempt,
    Fit,
    Workspace,
    budget,
    copy_row,
    core_at,
    descend,
    find_minimum,
    is_better,
    replace,
    under,
)
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import TRIAL, Work, X, variables
from fastada.solvers.status import CONVERGED

# For each parameter is enough. So is a quarter of all points, or half of those to spare.
_CORE_POINTS = 100
_WIDEST = 1e150


def clings(w: Work, core: float, points: int) -> bool:
    """Does an answer with this `core_at` rest on too few points?"""
    size = variables(w)
    enough = min(real(min(points, 2 * (points - size))) / real(4), real(_CORE_POINTS * size))
    return core < enough


def widen(fit: Fit, space: Workspace, steady: Attempt, points: int, scale: float) -> float:
    """Find a loss that is wide enough, and improve the best attempt from its minimum.

    That is left in `steady`. Return the loss's scale, or zero if it has no minimum.
    """
    best, other, notes = space
    scale *= real(2)
    while scale < real(_WIDEST) and clings(best.w, core_at(under(fit, scale), best), points):
        scale *= real(2)
    replace(steady, best)
    copy_row(best.w, X, notes, ORIGIN)
    if find_minimum(under(fit, scale), Workspace(steady, other, notes)) != CONVERGED:
        return real(0)
    copy_row(steady.w, X, other.w, TRIAL)
    converges = budget(fit) > 0 and descend(fit, other, False, NONE_HELD, budget(fit)) == CONVERGED
    if converges and is_better(CONVERGED, best, CONVERGED, other):
        replace(best, other)
    return scale

"""Support a robust fit with one under a wider loss, if its own rests on too few points.

With `f_scale` far below the noise, the model clings to the few points that it passes through.
A wider loss leads past those minima, and has a curvature from which errors can be had.
"""

from fastada.fitting.search.attempt import (
    Attempt,
    Fit,
    Spare,
    budget,
    copy_row,
    core_at,
    descend,
    find_minimum,
    is_better,
    replace,
    set_covariance,
    under,
)
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import NONE_HELD, TRIAL, X, variables
from fastada.solvers.status import CONVERGED

# For each parameter is enough. So is a quarter of all points, or half of those to spare.
_CORE_POINTS = 100
_WIDEST = 1e150


def clings(fit: Fit, core: float, attempt: Attempt) -> bool:
    """Does an answer with this `core_at` rest on too few points?"""
    return core < core_needed(fit.points, variables(attempt.w))


def core_needed(points: int, size: int) -> float:
    return min(real(min(points, 2 * (points - size))) / real(4), real(_CORE_POINTS * size))


def support(fit: Fit, best: Attempt, spare: Spare) -> int:
    """Improve the best attempt from the minimum of a loss that is wide enough, and set errors."""
    other, steady, _ = spare
    scale = real(2) * fit.scale
    while scale < real(_WIDEST) and clings(fit, core_at(under(fit, scale), best), best):
        scale *= real(2)
    replace(steady, best)
    copy_row(best.w, X, steady.w, TRIAL)
    if find_minimum(under(fit, scale), steady, spare) != CONVERGED:
        replace(steady, best)
        scale = fit.scale
    elif budget(fit) > 0:
        replace(other, steady)
        copy_row(steady.w, X, other.w, TRIAL)
        converges = descend(fit, other, False, NONE_HELD, budget(fit)) == CONVERGED
        if converges and is_better(CONVERGED, best, CONVERGED, other):
            replace(best, other)
    wide = under(fit, scale)
    core_at(wide, steady)
    set_covariance(wide, best, steady)
    return CONVERGED

"""Reach a Poisson minimum at which the model touches zero.

The mean of an empty point may not be negative, and a descent jams against that curved limit. So
such points are given a small count, whose logarithm keeps the mean positive. The count is then
taken towards zero: this is the log-barrier method (Nocedal and Wright, chapter 19).
"""

from fastada.fitting.search.attempt import (
    Fit,
    Workspace,
    budget,
    copy_row,
    cost_at,
    descend,
    margin,
    replace,
    under,
)
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import NONE_HELD, TRIAL, X
from fastada.solvers.status import BAD_START, CONVERGED, LIMIT

_FIRST_COUNT, _SHRINK, _STAGES = 1e-2, 1e-2, 4


def follow_barrier(fit: Fit, status: int, space: Workspace) -> int:
    """Improve on the best attempt, which ended with `status`, and return its new status."""
    best, other, count = space.best, space.other, real(_FIRST_COUNT)
    copy_row(best.w, X, other.w, TRIAL)
    for _ in range(_STAGES):
        stage, second = under(fit, count), LIMIT
        while second == LIMIT and budget(stage) > 0:
            second = descend(stage, other, False, NONE_HELD, 0)
            if second == BAD_START:
                return status
            copy_row(other.w, X, other.w, TRIAL)
            # So near the limit, rounding may keep a descent from its last digits.
            second = CONVERGED if other.runs[0].decrement < margin(other.runs[0]) else second
        count *= real(_SHRINK)
    value = other.runs[0].value = cost_at(fit, other)
    if second != CONVERGED or not value < best.runs[0].value + margin(best.runs[0]):
        return status
    replace(best, other)
    return CONVERGED

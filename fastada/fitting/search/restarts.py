"""What is done when the first descent does not settle a fit: probe, and restart from lower down."""

import math

from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.search.attempt import (
    ASYMPTOTE,
    LOWEST,
    ORIGIN,
    Attempt,
    Fit,
    Spare,
    Workspace,
    budget,
    copy_row,
    descend,
    forget_probes,
    is_better,
    is_clear,
    is_idle,
    is_settled,
    lowest_cost,
    margin,
    patience,
    replace,
)
from fastada.fitting.search.barrier import follow_barrier
from fastada.fitting.search.edges import probe_edges
from fastada.fitting.search.plateaus import escape, probe_plateau
from fastada.fitting.search.profiles import (
    follow_valleys,
    is_at_asymptote,
    is_stationary_but_for_one,
    mark_undetermined,
    recedes,
)
from fastada.numerics.scalars import real
from fastada.solvers.levenberg.state import (
    DIAGONAL,
    LOWER,
    NONE_HELD,
    START,
    TRIAL,
    UPPER,
    G,
    Run,
    Work,
    X,
    variables,
)
from fastada.solvers.status import BAD_START, CONVERGED, FLAT, LIMIT, NOT_FINITE, STALLED

_MAX_RESTARTS = 40


def try_again(fit: Fit, status: int, best: Attempt, spare: Spare) -> int:
    """Improve on the best attempt, which ended with `status`, and return its new status."""
    other, _, notes = spare
    space, run = Workspace(best, other, notes), best.runs[0]
    replace(other, best)
    copy_row(best.w, START, notes, ORIGIN)
    if fit.loss == POISSON and status != CONVERGED and run.note < real(0) and budget(fit) > 0:
        status = follow_barrier(fit, status, space)
    if not is_clear(status, best.w) and budget(fit) > 0:
        copy_row(notes, ORIGIN, other.w, TRIAL)
        second = descend(fit, other, True, NONE_HELD, 0)
        if is_better(status, best, second, other):
            replace(best, other)
            status = second
    return _restart_from_probes(fit, status, space)


def _restart_from_probes(fit: Fit, status: int, space: Workspace) -> int:
    best, other, notes = space
    run, was_lost, most = best.runs[0], False, patience(variables(best.w))
    notes[ASYMPTOTE, 0] = real(math.inf)
    for _ in range(_MAX_RESTARTS):
        # A start that led nowhere says nothing of which minimum is meant.
        was_lost |= not is_clear(status, best.w)
        if (is_settled(status, best) and not was_lost) or budget(fit) <= 0:
            return status
        may_be_minimum = _look_around(fit, status, space, was_lost)
        lowest = lowest_cost(space)
        has_progress = lowest < run.value - margin(run) and not is_at_asymptote(space, lowest)
        if not has_progress and not is_clear(status, best.w):
            is_receding = recedes(fit, space)
            if status == STALLED:
                mark_undetermined(space)
            escaped = escape(fit, space)
            if escaped != BAD_START:
                status = escaped
                continue
            if is_receding:
                return FLAT
        if budget(fit) <= 0 and (has_progress or status != CONVERGED):
            return LIMIT
        if not has_progress:
            if status != LIMIT:
                return CONVERGED if may_be_minimum else status
            copy_row(best.w, X, notes, LOWEST)  # The descent was only cut short.
        copy_row(notes, LOWEST, other.w, TRIAL)
        most *= 2 if status == LIMIT and most < budget(fit) else 1
        status = descend(fit, other, False, NONE_HELD, most)
        if status == BAD_START:
            return NOT_FINITE
        if status == LIMIT and other.runs[0].value > min(lowest, run.value) - margin(run):
            status = STALLED  # So many steps have gained nothing.
        replace(best, other)
    return FLAT if status == CONVERGED and not is_clear(status, best.w) else status


def _look_around(fit: Fit, status: int, space: Workspace, was_lost: bool) -> bool:
    """Note the lowest of all the probes. Could a descent that stalled be at a minimum?"""
    run, has_stalled = space.best.runs[0], status != CONVERGED and status != FLAT
    forget_probes(space)
    probe_plateau(fit, space)
    probe_edges(fit, space, has_stalled)
    is_kink = has_stalled and status != LIMIT and is_stationary_but_for_one(fit, space)
    if was_lost:
        follow_valleys(fit, status, space)
    # At a kink the quadratic model promises a little, about one point's worth, in vain.
    is_near = is_kink or run.decrement < real(2) * run.variance or _has_no_slope(run, space.best.w)
    return status == STALLED and is_near


def _has_no_slope(run: Run, w: Work) -> bool:
    """At a singular minimum the quadratic model may promise much, but the gradient is zero."""
    level = True
    for i in range(variables(w)):
        counts = w[LOWER, i] < w[X, i] < w[UPPER, i] and not is_idle(run, w, i)
        level &= not counts or w[G, i] * w[G, i] <= real(2) * margin(run) * w[DIAGONAL, i]
    return level

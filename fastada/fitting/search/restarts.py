"""What is done when the first descent does not settle a fit: probe, and restart from lower down."""

from fastada.fitting.objectives.losses import POISSON
from fastada.fitting.search.attempt import (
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
    is_lost,
    is_settled,
    lowest_cost,
    margin,
    replace,
)
from fastada.fitting.search.barrier import follow_barrier
from fastada.fitting.search.edges import probe_edges
from fastada.fitting.search.plateaus import escape, has_strayed, is_plateau
from fastada.fitting.search.profiles import (
    follow_valleys,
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
    run = best.runs[0]
    for _ in range(_MAX_RESTARTS):
        if is_settled(status, best) or budget(fit) <= 0:
            return status
        may_be_minimum = _look_around(fit, status, space)
        is_open = not is_clear(status, best.w)
        is_receding = is_open and not _has_progress(space) and recedes(fit, space)
        lowest, has_progress = lowest_cost(space), _has_progress(space)
        if is_open and not has_progress:
            if status == STALLED:
                mark_undetermined(space)
            escaped = escape(fit, space)
            if escaped != BAD_START:
                status = escaped
                continue
            if is_receding or is_plateau(space):
                return FLAT
        if budget(fit) <= 0 and (has_progress or status != CONVERGED):
            return LIMIT
        if not has_progress:
            if status != LIMIT:
                return CONVERGED if may_be_minimum else status
            copy_row(best.w, X, notes, LOWEST)  # The descent was only cut short.
        copy_row(notes, LOWEST, other.w, TRIAL)
        status = descend(fit, other, False, NONE_HELD, 0)
        if status == BAD_START:
            return NOT_FINITE
        if status == LIMIT and other.runs[0].value > min(lowest, run.value) - margin(run):
            status = STALLED  # So many steps have gained nothing.
        replace(best, other)
    return FLAT if status == CONVERGED and not is_clear(status, best.w) else status


def _has_progress(space: Workspace) -> bool:
    run = space.best.runs[0]
    return lowest_cost(space) < run.value - margin(run)


def _look_around(fit: Fit, status: int, space: Workspace) -> bool:
    """Note the lowest of all the probes. Is a descent that stalled at a minimum all the same?"""
    has_stalled = status in (STALLED, NOT_FINITE)
    forget_probes(space)
    probe_edges(fit, space, has_stalled)
    is_kink = has_stalled and is_stationary_but_for_one(fit, space)
    if not is_clear(status, space.best.w):
        follow_valleys(fit, space)
    run, w, any_strayed, all_lost = space.best.runs[0], space.best.w, False, True
    for i in range(variables(w)):  # The floor of a valley has no slope either.
        any_strayed |= has_strayed(space, i)
        all_lost &= is_lost(run, w, i)
    is_singular = _has_no_slope(run, w) and not (any_strayed and all_lost)
    return status == STALLED and (is_kink or is_singular)


def _has_no_slope(run: Run, w: Work) -> bool:
    """At a singular minimum the quadratic model may promise much, but the gradient is zero."""
    level = True
    for i in range(variables(w)):
        counts = w[LOWER, i] < w[X, i] < w[UPPER, i] and not is_idle(run, w, i)
        level &= not counts or w[G, i] * w[G, i] <= real(2) * margin(run) * w[DIAGONAL, i]
    return level

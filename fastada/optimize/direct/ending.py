"""When a run goes on by direct search, and what status it then has.

A poll comes first. If it meets steps or finds something lower, CMA-ES and polls take turns until
a poll finds nothing. That shows a minimum on a flat step, and in one variable. At a kink or a jump
in more it proves nothing, but it is all that a caller of a method without derivatives expects.
"""

import math
from collections.abc import Callable

import numpy as np

from fastada.optimize.direct.cma import evolve
from fastada.optimize.direct.poll import Axis, poll
from fastada.optimize.direct.values import Halt, Values
from fastada.optimize.interpreted import interpreted_loop
from fastada.optimize.objective import Objective
from fastada.optimize.session import Session
from fastada.solvers.secant import BUNDLE
from fastada.solvers.state import X
from fastada.solvers.status import CONVERGED, FLAT, NOT_FINITE, NOT_SMOOTH, STALLED
from fastada.solvers.termination.taylor import PARABOLA
from fastada.tracing.blame import definition
from fastada.tracing.function import TracedFunction

#: A status, and why the run took differences, if it did.
Ending = tuple[int, str | None]

_STUCK = STALLED, NOT_SMOOTH, NOT_FINITE
_MOST_VARIABLES, _MOST_IF_ASKED = 32, 200
_COARSE = 1e-6  # Noise, over the scale, that may be the steps of the objective.
_ROUNDS = 10
_WIDE, _NEAR, _NARROW = 0.3, 0.1, 0.003  # Of a variable's length: the first search, and the others.


def search_directly(
    session: Session,
    ending: Ending,
    objective: Objective,
    traced: TracedFunction | None,
    observe: Callable[[Session], bool] | None,
) -> Ending:
    """Go on from an ending that steps or jumps may have caused. Return the new one."""
    (status, reason), is_asked = ending, session.expects_roughness
    if objective.has_gradient or session.size > (_MOST_IF_ASKED if is_asked else _MOST_VARIABLES):
        return ending
    if not _is_doubtful(session, status, None if reason else traced):
        return ending
    values = Values(session, objective, observe)
    run = session.runs[0]
    if status == CONVERGED and not (is_asked or run["sampler"]["widenings"]):
        values.least = 10.0 * float(run["noise"])  # It stands against noise that is no staircase.
    if status == FLAT and values.is_zero:  # An asymptote.
        return ending

    before, x, halted = values.best, values.x.copy(), None
    try:
        axes, is_settled = _search(values, status, is_asked)
    except Halt as halt:
        axes, is_settled, halted = [], False, halt.status
    has_gained = before - values.best > values.tolerance
    if has_gained or (halted is not None and status != CONVERGED):
        session.start_again_at_best()
        reason = reason or f"{definition(objective.fun)} has steps or jumps"
        if halted is not None:
            return halted, reason
    else:  # The gradient there is known.
        values.x[:], session.runs["value"] = x, before
    if values.met_error and session.runs["nfev"] < session.runs["maxfun"]:
        session.runs["nfev"] += 1
        objective.evaluate(session.view(X), session)  # If it now raises everywhere, it must.

    # Far along an asymptote it is level too, but there the solver has left nothing to gain.
    may_be_open = values.best == 0.0 or (is_asked and (has_gained or status != FLAT))
    if is_settled and any(axis.has_step and (axis.is_closed or may_be_open) for axis in axes):
        return CONVERGED, reason
    if status == CONVERGED and not has_gained:
        return ending
    is_closed = all(axis.is_closed for axis in axes)
    is_continuous = all(axis.is_continuous for axis in axes)
    if has_gained and is_continuous:  # Derivatives do better here.
        status = session.solve(interpreted_loop(objective), observe)
    elif status != NOT_FINITE and (has_gained or (is_closed and not is_continuous)):
        status = NOT_SMOOTH
    is_proof = len(axes) == 1 and is_closed and is_continuous
    will_do = is_asked and all(axis.is_defined for axis in axes)
    if status in _STUCK and is_settled and (is_proof or will_do):
        return CONVERGED, reason
    return status, reason


def _is_doubtful(session: Session, status: int, traced: TracedFunction | None) -> bool:
    """Whether the solver is stuck, or at a minimum that may be one of many in a rough place."""
    run = session.runs[0]
    if status != CONVERGED or not run["watch_noise"]:
        return bool(run["watch_noise"]) and status in (FLAT, *_STUCK)
    is_bundled = run["secant"]["phase"] == BUNDLE
    if is_bundled and run["bundle"]["steepest"] == 0.0:
        return True
    fall = run["first_value"] - run["value"]
    if run["noise"] > _COARSE * max(min(abs(run["value"]), fall), 0.01 * fall):
        return True
    is_kinked = is_bundled or run["check"]["found"]["shape"] != PARABOLA
    has_kinks = traced is not None and any(each.has_kinks for each in traced.recordings)
    return session.expects_roughness and bool(is_kinked or has_kinks)


def _search(values: Values, status: int, is_asked: bool) -> tuple[list[Axis], bool]:
    """Return what the last poll met, and whether the search had settled."""
    before, axes = values.best, poll(values)
    is_rough = any(axis.has_step or not (axis.is_convex or status == FLAT) for axis in axes)
    if not (is_rough or before - values.best > values.tolerance or (is_asked and status in _STUCK)):
        return axes, len(axes) == 1 and axes[0].is_resolved
    rng, sigma = np.random.default_rng(0), _WIDE
    for _ in range(_ROUNDS):
        if not (axes and all(axis.is_resolved for axis in axes)):
            break
        settled = evolve(values, sigma, rng, _alone_on_bounds(values, axes))
        before, x, axes = values.best, values.x.copy(), poll(values)
        # A wide search that has settled elsewhere says nothing of the best point.
        is_elsewhere = sigma == _WIDE and 10.0 * values.tolerance < settled - before < math.inf
        if before - values.best <= values.tolerance and not is_elsewhere:
            return axes, settled < math.inf and all(axis.is_resolved for axis in axes)
        lengths = values.lengths()
        moved = abs(values.x - x)[lengths > 0.0] / lengths[lengths > 0.0]
        sigma = min(max(moved.max(), _NARROW), _NEAR)
    return axes, False


def _alone_on_bounds(values: Values, axes: list[Axis]) -> list[int]:
    """Return the variables whose step is a bound alone, as for int(x). No search settles there."""
    is_on_bound = (values.x == values.lower) | (values.x == values.upper)
    pairs = zip(np.flatnonzero(values.lengths()).tolist(), axes, strict=True)
    return [i for i, axis in pairs if is_on_bound[i] and not (axis.is_continuous or axis.has_step)]

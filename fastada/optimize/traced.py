"""Solve with the exact gradient of a traced objective, and with differences on any doubt."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from fastada.backends.tiers import choose_tier, is_plain
from fastada.inputs.arrays import Array
from fastada.optimize.interpreted import interpreted_loop
from fastada.optimize.objective import Objective
from fastada.optimize.replay import UNCOVERED, driver, links
from fastada.optimize.session import Loop, Session
from fastada.solvers.state import TRIAL, TRIAL_G, X
from fastada.solvers.status import (
    BAD_START,
    EVALUATE,
    FLAT,
    ITERATED,
    LIMIT,
    NOT_FINITE,
    WRONG_GRADIENT,
)
from fastada.tracing.blame import definition
from fastada.tracing.elementwise.graph import Untraceable
from fastada.tracing.function import TracedFunction
from fastada.tracing.tracer import Inputs

#: Endings that may come from steps or infinite slopes, which differences look past.
DOUBTFUL = FLAT, NOT_FINITE, WRONG_GRADIENT
_MOST_RETRIED = 100  # Variables. With more, differences would cost far more than the first run.
_MOST_PLAIN = 1_000_000  # Numbers in a record. Plain Python replays as many in about 50 ms.
_WORK = 2_000_000  # The numbers that a compiled loop computes before it looks for Ctrl-C.


def solve_traced(
    session: Session,
    function: TracedFunction,
    inputs: Inputs = (),
    observe: Callable[[Session], bool] | None = None,
) -> tuple[int, str | None]:
    """Run a session that expects gradients. Return the status, and any reason for differences."""
    calls, before = function.calls, session.runs["nfev"][0]
    start, function.bounds = session.view(TRIAL).copy(), session.bounds
    try:
        value = function.prepare(start, inputs)
        with _tier_for(function):
            if function.is_replayed_alone:
                function.confirm(start, inputs, value)
            return _solve(session, function, start, inputs, observe), None
    except Untraceable as doubt:
        reason = str(doubt)
    if function.watched:  # The caller can count them.
        session.runs["nfev"] = max(session.runs["nfev"][0], before + function.calls - calls)
    fun, first, last = function.signature
    loop = interpreted_loop(Objective(fun, None, (*first, *inputs, *last)))
    while session.switch_to_differences():
        status = session.solve(loop, observe)
        if status != BAD_START or (session.view(X) == start).all():
            return status, reason
        session.view(X)[...] = start  # Where it had got to, there is no room for a difference.
    return LIMIT, reason


def _tier_for(function: TracedFunction) -> AbstractContextManager[None]:
    """Only its record shows that an objective of few variables works on large data."""
    if is_plain():
        record = function.recordings[0].record
        if record.size + sum(array.size for array in record.data) > _MOST_PLAIN:
            return choose_tier(False, (driver,))
    return nullcontext()


def _solve(
    session: Session,
    function: TracedFunction,
    start: Array,
    inputs: Inputs,
    observe: Callable[[Session], bool] | None,
) -> int:
    if function.is_random:
        session.runs["thorough"] = True  # Its noise then shows at once.
    status = session.solve(_loop(function, inputs), observe)
    has_left_plateau = status == FLAT and session.runs["nit"][0]
    if status in DOUBTFUL and not has_left_plateau and start.size <= _MOST_RETRIED:
        session.view(X)[...] = start
        raise Untraceable(f"{definition(function.signature.fun)} has steps or infinite slopes")
    if not function.watched:
        run = session.runs[0]
        try:
            value = function.confirm(session.view(X), inputs, run["sign"] * run["value"])
        except Untraceable:
            session.view(X)[...] = start  # The run followed another function.
            raise
        if not (run["weight_decay"] or function.is_random or session.control == "anneal"):
            run["value"] = run["sign"] * value
    return status


def _loop(function: TracedFunction, inputs: Inputs) -> Loop:
    def with_gradient(x: Array) -> tuple[float, Array]:
        value, gradient = function.evaluate(x, inputs)
        return value, gradient.view(x.dtype).reshape(x.shape)

    in_python = interpreted_loop(Objective(with_gradient, True))

    def loop(session: Session, watch: bool) -> int:
        solver, status = session.solver, EVALUATE
        if watch or session.varies or not solver.address:
            return in_python(session, watch)
        drive, runs, w = driver().call, session.runs, session.work
        while status in (EVALUATE, ITERATED):
            recording = function.compiled_recording(inputs)
            if recording is None:
                status = UNCOVERED
            else:
                budget = 1 + _WORK // (recording.record.size + 100 * w.shape[1])
                status = drive(
                    links(solver.address, recording), recording.program.frame, runs, w, budget
                )
            if status == UNCOVERED:
                status = solver.advance(runs, w, evaluate_trial(function, inputs, session))
        return status

    return loop


def evaluate_trial(function: TracedFunction, inputs: Inputs, session: Session) -> float:
    try:
        value, session.work[TRIAL_G] = function.evaluate(session.view(TRIAL), inputs)
    except Exception as error:
        if not session.counts_as_nan(error):
            raise
        return math.nan
    return value

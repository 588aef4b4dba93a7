"""The solver's entry point: one call for each evaluation of the objective.

The caller fills in a record's settings and the rows TRIAL, LOWER and UPPER, then repeats:
evaluate at TRIAL, write the gradient to TRIAL_G unless `differencing`, and call `advance`
with the value, until that returns a status.
"""

import math
from collections.abc import Sequence

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.differences import Differences, guess_differences, take_difference
from fastada.solvers.fixed import FixedRun
from fastada.solvers.points import copy_row, count_nonfinite, fill_row, want_gradient
from fastada.solvers.records import dtype_of
from fastada.solvers.secant import SecantRun
from fastada.solvers.state import DIFFERENCE, START, TRIAL, TRIAL_G, Core, G, Work, X
from fastada.solvers.status import BAD_START, EVALUATE, ITERATED, LIMIT, NOISY
from fastada.solvers.stochastic.anneal import AnnealRun
from fastada.solvers.termination.noise import answers_differently

# The first value is still to come, or its repeat, or its gradient; or the control has begun,
# and may be winding up at a limit.
FRESH, REPEATING, STARTING, RUNNING, WINDING_UP = range(5)


class Machine(SecantRun, FixedRun, AnnealRun):
    """The records of all parts. Each control is shown only those that it directs."""

    stage: int
    differences: Differences


RUN = dtype_of(Machine)


def control(run: Machine, w: Work, value: float) -> int:
    """Stand in for a control: take a value and gradient, and return a request or status."""
    raise NotImplementedError("compile with a control's bindings")


def begin_wind_up(run: Machine, w: Work, out_of_iterations: bool) -> bool:
    """Stand in for a control whose answer, at a limit, is a point not yet evaluated."""
    return False


def continue_wind_up(run: Machine, w: Work, value: float) -> bool:
    """Stand in for taking a value at that point. Return whether more are wanted."""
    return False


def advance(runs: Sequence[Machine], w: Work, value: float) -> int:
    """Take the value at the trial. Return EVALUATE, ITERATED, NOISY or a final status."""
    run = runs[0]
    run.nfev += 1
    run.njev += 0 if run.differencing else 1
    if run.sign != 1.0 or run.weight_decay != 0.0:
        value = run.sign * value + _adjust(w, run.sign, run.weight_decay, not run.differencing)
    if run.stage == WINDING_UP:
        if continue_wind_up(run, w, value):
            return EVALUATE
        run.stage = RUNNING
        return LIMIT

    iterations, stepped = run.nit, run.fixed.stepped
    action = _take(run, w, value)
    if action != EVALUATE:
        return action
    # With no iterations allowed, the gradient at the start is still part of the answer.
    out_of_iterations = run.nit >= run.maxiter and run.stage == RUNNING
    if run.stage == RUNNING and begin_wind_up(run, w, out_of_iterations):
        run.stage = WINDING_UP
    elif out_of_iterations or run.nfev >= run.maxfun:
        return LIMIT
    return ITERATED if run.nit > iterations or run.fixed.stepped != stepped else EVALUATE


@marked(inline=True)
def take_over(run: Core, nit: int, nfev: int, njev: int) -> bool:
    """Give a fresh record the counts of earlier work. Return whether it may go on.

    This is the whole hand-over from a run that ended NOISY: "anneal" starts afresh at its X.
    """
    run.nit, run.nfev, run.njev = nit, nfev, njev
    return nfev < run.maxfun


@vector_op
def _adjust(w: Work, sign: float, weight_decay: float, has_gradient: bool) -> float:
    """Apply `maximize` and `weight_decay` to the gradient; return the penalty's value."""
    penalty = 0.0
    for i in lanes(w):
        if has_gradient:
            w[TRIAL_G, i] = sign * w[TRIAL_G, i] + weight_decay * w[TRIAL, i]
        penalty += 0.5 * weight_decay * w[TRIAL, i] ** 2
    return penalty


def _take(run: Machine, w: Work, value: float) -> int:
    if run.stage == REPEATING:
        run.stage = STARTING
        if answers_differently(run, w, value, 0.0):
            return NOISY
        run.noise = 2.0 * abs(value - run.value)  # Differences must clear even a little.
    elif run.stage == FRESH:
        _note_start(run, w, value)
        if not math.isfinite(value):
            return BAD_START
        run.stage = REPEATING if run.watch_noise and run.thorough else STARTING
        if run.stage == REPEATING:
            return EVALUATE

    wanted = True
    if run.differencing:
        if not take_difference(run, run.differences, w, value):
            return EVALUATE
        value = run.differences.centre
        wanted = run.request.floor <= value <= run.request.ceiling
    # From here on, a finite value vouches for its gradient too.
    if not math.isfinite(value) or (wanted and count_nonfinite(w, TRIAL_G) > 0.0):
        value = math.inf
    if run.stage == STARTING:
        if value == math.inf:
            return BAD_START
        run.stage = RUNNING
        copy_row(w, TRIAL_G, G)
    return control(run, w, value)


def _note_start(run: Core, w: Work, value: float) -> None:
    run.value = run.first_value = value
    copy_row(w, TRIAL, X)
    copy_row(w, TRIAL, START)
    if run.differencing:
        fill_row(w, TRIAL_G, math.nan)
        guess_differences(w, run.precision ** (1 / 3))
        if run.difference_step > 0.0:
            fill_row(w, DIFFERENCE, run.difference_step)
    copy_row(w, TRIAL_G, G)
    want_gradient(run, not run.request.values_only)

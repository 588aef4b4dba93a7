"""The solver's entry point: one call for each evaluation of the objective.

The caller fills in a record's settings and the rows TRIAL, LOWER and UPPER, then repeats:
evaluate at TRIAL, write the gradient to TRIAL_G unless `differencing`, and call `advance`
with the value, until that returns a status.
"""

import math

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.differences import guess_differences, take_difference
from fastada.solvers.noise import answers_differently
from fastada.solvers.points import copy_row, count_nonfinite, fill_row, keep_trial
from fastada.solvers.state import (
    PENDING,
    REPEATING,
    START,
    STARTING,
    TRIAL,
    TRIAL_G,
    G,
    Run,
    Work,
    X,
)
from fastada.solvers.status import BAD_START, EVALUATE, ITERATED, LIMIT, NOISY


def control(run: Run, w: Work, value: float) -> int:
    """Stand in for a control: take a value and gradient, and return a request or status."""
    raise NotImplementedError("compile with a control's bindings")


def offer_answer(run: Run, w: Work) -> bool:
    """Stand in for a control whose answer, at a limit, is a point not yet evaluated."""
    return False


def advance(runs: Run, w: Work, value: float) -> int:
    """Take the value at the trial. Return EVALUATE, ITERATED, NOISY or a final status."""
    run = runs[0]
    run.nfev += 1
    run.njev += 0 if run.differencing else 1
    if run.sign != 1.0 or run.weight_decay != 0.0:
        value = run.sign * value + _adjust(w, run.sign, run.weight_decay, not run.differencing)
    if run.closing:
        return _close(run, w, value)

    iterations, stepped = run.nit, run.stepped
    action = _take(run, w, value)
    if action != EVALUATE:
        return action
    # With no iterations allowed, the gradient at the start is still part of the answer.
    out_of_iterations = run.nit >= run.maxiter and run.phase > REPEATING
    if out_of_iterations or run.nfev + run.reserve >= run.maxfun:
        copy_row(w, TRIAL, PENDING)
        run.closing = run.nfev < run.maxfun and offer_answer(run, w)
        if not run.closing:
            return LIMIT
    return ITERATED if run.nit > iterations or run.stepped != stepped else EVALUATE


@marked(inline=True)
def take_over(run: Run, nit: int, nfev: int, njev: int) -> bool:
    """Give a fresh record the counts of a run that ended NOISY. Return whether it may go on."""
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


def _take(run: Run, w: Work, value: float) -> int:
    if run.phase == REPEATING:
        run.phase = STARTING
        if answers_differently(run, w, value):
            return NOISY
    elif not run.started:
        run.started, run.coordinate, run.ceiling = True, -1, math.inf
        run.value = run.first_value = value
        copy_row(w, TRIAL, X)
        copy_row(w, TRIAL, START)
        if run.differencing:
            fill_row(w, TRIAL_G, math.nan)
            guess_differences(w, run.precision ** (1 / 3))
        copy_row(w, TRIAL_G, G)
        if not math.isfinite(value):
            return BAD_START
        if run.watch_noise:
            run.phase = REPEATING
            return EVALUATE

    if run.differencing:
        if not take_difference(run, w, value):
            return EVALUATE
        value = run.centre
    # From here on, a finite value vouches for its gradient too.
    wanted = not run.differencing or value <= run.ceiling
    if not math.isfinite(value) or (wanted and count_nonfinite(w, TRIAL_G) > 0.0):
        value, run.met_nonfinite = math.inf, True
    if run.phase == STARTING:
        if value == math.inf:
            return BAD_START
        keep_trial(run, w, value)
    return control(run, w, value)


def _close(run: Run, w: Work, value: float) -> int:
    if math.isfinite(value):
        keep_trial(run, w, value)
        if run.differencing:
            fill_row(w, G, math.nan)
    copy_row(w, PENDING, TRIAL)
    run.closing = False
    return LIMIT

"""The "fixed" control: the rule as published, with the same iterates as its optimizer object.

When the gradient has become small, a survey decides whether that is a minimum. If it is
not, the steps go on from where they were.
"""

import math
from typing import Any

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, vector_op
from fastada.rules.element import VECTOR_SIZE, Coefficients, advance, unpack
from fastada.solvers.points import copy_row, fill_row, keep_trial
from fastada.solvers.secant import carry_out, receive, start_secant
from fastada.solvers.state import (
    ITERATE,
    ITERATE_STATE,
    LATEST,
    LOWER,
    STARTING,
    STEPPING,
    TRIAL,
    TRIAL_G,
    UPPER,
    Run,
    Work,
)
from fastada.solvers.status import EVALUATE, NOT_FINITE, REVIEW, SEARCH


def fixed(run: Run, w: Work, value: float) -> int:
    """Take the value and gradient at the trial; return a request or a final status."""
    stepped = run.phase == STARTING or run.phase == STEPPING
    action = carry_out(run, w, _step(run, w, value) if stepped else receive(run, w, value))
    if action != SEARCH:
        return action
    copy_row(w, ITERATE, TRIAL)
    run.phase, run.ceiling = STEPPING, math.inf
    return EVALUATE


@marked(inline=True)
def follow_schedule(run: Run, table: Any, first: int) -> bool:
    """Take the next step's coefficients from `table`, which starts at step `first`, or is empty.

    Return False if it has run out.
    """
    row = run.nit + run.stepped + 1 - first
    if row < table.shape[0]:
        for k in range(VECTOR_SIZE):
            run.coefficients[k] = table[row, k]
    return row < table.shape[0] or table.shape[0] == 0


def _step(run: Run, w: Work, value: float) -> int:
    if run.phase == STARTING:
        for k in range(3):
            fill_row(w, ITERATE_STATE + k, run.initial_state[k])
    elif math.isfinite(value):
        run.nit += 1
    else:
        return NOT_FINITE
    run.latest, run.stepped = value, True
    if value <= run.value:
        keep_trial(run, w, value)
    square, failures = _apply_rule(w, unpack(run.coefficients))
    if failures > 0.0:
        return NOT_FINITE
    if run.phase == STARTING:
        run.trigger = 0.01 * run.tol * square
    if square > run.trigger or run.tol == 0.0:
        return SEARCH
    run.trigger = 0.1 * square if square > 0.0 else -1.0
    start_secant(run, w)
    return REVIEW


@vector_op
def _apply_rule(w: Work, coefficients: Coefficients) -> tuple[float, float]:
    """Step from the trial; return the free gradient's square, and a count of overflows."""
    states = w[ITERATE_STATE:]
    square = failures = 0.0
    for i in lanes(w):
        x, g, lower, upper = w[TRIAL, i], w[TRIAL_G, i], w[LOWER, i], w[UPPER, i]
        w[LATEST, i] = x
        w[ITERATE, i], finite = advance(x, g, states, i, coefficients, lower, upper)
        square += 0.0 if (x <= lower if g > 0.0 else x >= upper) else g * g
        failures += 0.0 if finite else 1.0
    return square, failures

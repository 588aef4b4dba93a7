"""The "fixed" control: the rule as published, with the same iterates as its optimizer object.

When the gradient has become small, the second-order check decides whether the best point so far
is a minimum. If it is not, the steps go on from where they were.
"""

import math
from typing import Annotated

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, vector_op
from fastada.rules.element import VECTOR_SIZE, Coefficients, advance, unpack
from fastada.solvers.lbfgs.matrix import Matrix, reset_matrix
from fastada.solvers.points import copy_row, fill_row, keep_trial, want_gradient
from fastada.solvers.records import Floats
from fastada.solvers.scaling import guess_sizes
from fastada.solvers.state import (
    CENTRAL,
    FREE,
    ITERATE,
    ITERATE_STATE,
    LATEST,
    LOWER,
    TRIAL,
    TRIAL_G,
    UPPER,
    Core,
    Work,
)
from fastada.solvers.status import EVALUATE, NOT_FINITE
from fastada.solvers.termination.second_order import SCRUTINISE, Check, begin_check, continue_check
from fastada.solvers.termination.taylor import PLATEAU
from fastada.solvers.termination.verdict import is_stationary, stationary_status


class Fixed:
    initial_state: Annotated[Floats, 3]
    #: Whether the first step has been taken, and the value in the row LATEST.
    stepped: bool
    latest: float
    #: The gradient's square that calls for a check; whether it has, and one is under way.
    trigger: float
    due: bool
    checking: bool
    #: A typical variable's size.
    unit: float


class FixedRun(Core):
    fixed: Fixed
    matrix: Matrix
    check: Check


def advance_fixed(run: FixedRun, w: Work, value: float) -> int:
    """Take the value and gradient at the trial; return a request or a final status."""
    own = run.fixed
    if not (own.checking or _step(run, own, w, value)):
        return NOT_FINITE
    status = check_best(run, w, value)
    if not own.checking:
        copy_row(w, ITERATE, TRIAL)
    return status


@marked(inline=True)
def follow_schedule(run: FixedRun, table: Floats, first: int) -> bool:
    """Take the next step's coefficients from `table`, which starts at step `first`, or is empty.

    Return False if it has run out.
    """
    row = run.nit + run.fixed.stepped + 1 - first
    if row < table.shape[0]:
        for k in range(VECTOR_SIZE):
            run.coefficients[k] = table[row, k]
    return row < table.shape[0] or table.shape[0] == 0


def _step(run: Core, own: Fixed, w: Work, value: float) -> bool:
    """Step from the trial, and note whether a check is due. Return whether all was finite."""
    if value == math.inf:
        return False
    if not own.stepped:
        for k in range(3):
            fill_row(w, ITERATE_STATE + k, own.initial_state[k])
    if value <= run.value:
        keep_trial(run, w, value)
    square, failures = _apply_rule(w, unpack(run.coefficients))
    if not own.stepped:
        own.trigger = 0.01 * run.tol * square
    run.nit += own.stepped
    own.latest, own.stepped = value, True
    own.due = square <= own.trigger and run.tol > 0.0
    if own.due:
        own.trigger = 0.1 * square if square > 0.0 else -1.0
    return failures == 0.0


def check_best(run: FixedRun, w: Work, value: float) -> int:
    """Begin a check if one is due, or go on with it. Return a status if it ends the run."""
    own, check, matrix = run.fixed, run.check, run.matrix
    if not own.due:
        return EVALUATE
    if not own.checking:
        own.unit = guess_sizes(w)
        reset_matrix(matrix, w)
        fill_row(w, FREE, 1.0)
        begin_check(run, check, SCRUTINISE, 0.0, False)
    own.checking = not continue_check(run, check, matrix, w, value)
    if own.checking:
        return EVALUATE
    own.due, run.request.scheme = False, CENTRAL
    want_gradient(run, True)
    if check.found.shape <= PLATEAU and is_stationary(run, check.found, matrix, w, own.unit):
        return stationary_status(run, check.found, matrix, w)
    return EVALUATE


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

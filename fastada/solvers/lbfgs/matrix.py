"""The limited-memory BFGS matrix (Nocedal and Wright, section 7.2).

Its starting matrix is diagonal: `gamma` times the rule's rates, in the row RATE.
"""

import math
from typing import Annotated

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.rules.element import Floats as Numbers
from fastada.rules.element import read_state, rule_moments, unpack, write_state
from fastada.solvers.points import fill_row
from fastada.solvers.records import Floats
from fastada.solvers.state import (
    DIRECTION,
    FIRST_PAIR,
    FREE,
    MAX_PAIRS,
    RATE,
    RULE_STATE,
    SIZE,
    TRIAL,
    TRIAL_G,
    Core,
    G,
    Work,
    X,
)

# These bound the rate of a variable that has hardly moved, or whose gradient has not.
_STEP_FLOOR = 0.003
_CHANGE_FLOOR = 0.002


class Matrix:
    """A ring of pairs (s, y), each a step and the change in gradient over it."""

    gamma: float
    pairs: int
    newest: int
    #: s'y for each slot, or infinity for a pair that is to have no weight.
    curvature: Annotated[Floats, MAX_PAIRS]
    #: A coefficient for each slot, for use within one calculation.
    alpha: Annotated[Floats, MAX_PAIRS]


@marked(inline=True)
def slot_of(run: Core, matrix: Matrix, age: int) -> int:
    slot = matrix.newest - age
    return slot + run.memory if slot < 0 else slot


@marked(inline=True)
def step_row(slot: int) -> int:
    """Return the row of a pair's step. Its change in gradient is in the next row."""
    return FIRST_PAIR + 2 * slot


@marked(inline=True)
def usable(curvature: float) -> float:
    return curvature if curvature > 1e-300 else math.inf


def reset_matrix(matrix: Matrix, w: Work) -> None:
    """Forget all but the variables' sizes."""
    matrix.gamma, matrix.pairs = 1.0, 0
    reset_rates(w)


def reset_rates(w: Work) -> None:
    """Start the rule afresh, from the variables' sizes."""
    for k in range(3):
        fill_row(w, RULE_STATE + k, 0.0)
    _rates_from_sizes(w)


@vector_op
def _rates_from_sizes(w: Work) -> None:
    for i in lanes(w):
        w[RATE, i] = w[SIZE, i] * w[SIZE, i]


@marked(inline=True)
def new_pair(run: Core, matrix: Matrix) -> int:
    """Make room for a pair, in place of the oldest. Return its step's row."""
    matrix.newest = matrix.newest + 1 if matrix.newest + 1 < run.memory else 0
    matrix.pairs = min(matrix.pairs + 1, run.memory)
    return step_row(matrix.newest)


def store_pair(run: Core, matrix: Matrix, w: Work, move: bool, ratio: float) -> tuple[float, float]:
    """Remember the step from X to the trial; return the pair's scaled lengths.

    The change in gradient is scaled by `ratio`. With `move`, X and G go there in the same pass.
    """
    curvature, step, change = _write_pair(w, new_pair(run, matrix), move, run.bounded, ratio)
    matrix.curvature[matrix.newest] = usable(curvature)
    return math.sqrt(step), math.sqrt(change)


@summing_op
def _write_pair(
    w: Work, row: int, move: bool, bounded: bool, ratio: float
) -> tuple[float, float, float]:
    curvature = step = change = 0.0
    for i in lanes(w):
        x, g, free = w[TRIAL, i], w[TRIAL_G, i], w[FREE, i] if bounded else 1.0
        s, y = free * (x - w[X, i]), free * ratio * (g - w[G, i])
        if move:
            w[X, i], w[G, i] = x, g
        w[row, i], w[row + 1, i] = s, y
        curvature += s * y
        step += (s / w[SIZE, i]) ** 2
        change += (y * w[SIZE, i]) ** 2
    return curvature, step, change


def take_step(run: Core, matrix: Matrix, w: Work, ratio: float) -> None:
    """Move X to the trial, store the pair, and let the rule revise its rates.

    The pair is given the curvature at the step's end, which is `ratio` times the mean.
    """
    step, change = store_pair(run, matrix, w, True, ratio)
    curvature = matrix.curvature[matrix.newest]
    if curvature < math.inf and 0.0 < change < math.inf and step > 0.0:
        root_n = math.sqrt(w.shape[1])
        row, c = step_row(matrix.newest), unpack(run.coefficients)[4]
        gamma = curvature / _revise_rates(w, row, root_n / step, root_n / change, c)
        # BFGS corrects steps that are too long sooner than those too short, so this falls slowly.
        slow = math.sqrt(gamma) * math.sqrt(matrix.gamma) if matrix.pairs > 1 else 0.0
        matrix.gamma = max(gamma, slow)


@summing_op
def _revise_rates(w: Work, row: int, per_step: float, per_change: float, c: Numbers) -> float:
    # The rule sees pairs of unit mean square, so old, large ones do not drown the new.
    states = w[RULE_STATE:]
    total = 0.0
    for i in lanes(w):
        size, y = w[SIZE, i], w[row + 1, i]
        step = w[row, i] * per_step / size
        top, bottom, state = rule_moments(y * size * per_change, step, read_state(states, i), c)
        write_state(states, i, state, True, 1e-100)
        rate = size * size * math.sqrt((top + _STEP_FLOOR) / (bottom + _CHANGE_FLOOR))
        w[RATE, i] = rate
        total += y * rate * y
    return total


@summing_op
def rated_square(w: Work, row: int) -> float:
    """Return the squared length of a gradient in the free variables, weighted by their rates."""
    total = 0.0
    for i in lanes(w):
        total += w[FREE, i] * w[row, i] * w[RATE, i] * w[row, i]
    return total


@summing_op
def square_over_rates(w: Work, row: int) -> float:
    """The same for a step or a point: over `gamma`, this estimates the sum of H[i, i] x[i]**2."""
    total = 0.0
    for i in lanes(w):
        total += w[FREE, i] * w[row, i] * w[row, i] / w[RATE, i]
    return total


def find_direction(run: Core, matrix: Matrix, w: Work, gradient: int) -> float:
    """Write the quasi-Newton step for a gradient as the direction. Return the slope along it.

    This is the two-loop recursion (Algorithm 7.4), with each update and the next product
    fused in one pass.
    """
    pairs = matrix.pairs
    first = step_row(matrix.newest) if pairs else gradient
    product = _start_downhill(w, run.bounded, gradient, first)
    for age in range(pairs):
        slot = slot_of(run, matrix, age)
        matrix.alpha[slot] = product * (1.0 / matrix.curvature[slot])
        older = step_row(slot_of(run, matrix, min(age + 1, pairs - 1)))
        product = _add_then_dot(w, -matrix.alpha[slot], step_row(slot) + 1, older)
    oldest = step_row(slot_of(run, matrix, pairs - 1)) + 1 if pairs else gradient
    product = _apply_rates(w, matrix.gamma, oldest)
    for age in range(pairs - 1, -1, -1):
        slot = slot_of(run, matrix, age)
        factor = matrix.alpha[slot] - product * (1.0 / matrix.curvature[slot])
        newer = step_row(slot_of(run, matrix, age - 1)) + 1 if age else gradient
        product = _add_then_dot(w, factor, step_row(slot), newer)
    return product


@summing_op
def _start_downhill(w: Work, bounded: bool, gradient: int, other: int) -> float:
    total = 0.0
    for i in lanes(w):
        d = -w[FREE, i] * w[gradient, i] if bounded else -w[gradient, i]
        w[DIRECTION, i] = d
        total += d * w[other, i]
    return total


@summing_op
def _add_then_dot(w: Work, factor: float, added: int, other: int) -> float:
    total = 0.0
    for i in lanes(w):
        d = w[DIRECTION, i] + factor * w[added, i]
        w[DIRECTION, i] = d
        total += d * w[other, i]
    return total


@summing_op
def _apply_rates(w: Work, gamma: float, other: int) -> float:
    total = 0.0
    for i in lanes(w):
        d = w[DIRECTION, i] * gamma * w[RATE, i]
        w[DIRECTION, i] = d
        total += d * w[other, i]
    return total

"""The limited-memory BFGS matrix, with the rule's rate as its diagonal starting matrix."""

import math

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.rules.element import Floats, read_state, rule_moments, unpack, write_state
from fastada.solvers.points import add_then_dot, dot, fill_row, find_free
from fastada.solvers.state import (
    DIRECTION,
    FIRST_PAIR,
    FREE,
    LOWER,
    ORIGIN,
    ORIGIN_G,
    RATE,
    RULE_STATE,
    SIZE,
    UPPER,
    G,
    Run,
    Work,
    X,
)

# These bound the rate of a variable that has hardly moved, or whose gradient has not.
_STEP_FLOOR = 0.03
_CHANGE_FLOOR = 0.01


@marked(inline=True)
def slot_of(run: Run, age: int) -> int:
    slot = run.newest - age
    return slot + run.memory if slot < 0 else slot


@marked(inline=True)
def step_row(slot: int) -> int:
    """Return the row of a pair's step. Its change in gradient is in the next row."""
    return FIRST_PAIR + 2 * slot


def store_pair(run: Run, w: Work, point: int) -> tuple[float, float]:
    """Remember the step from the origin to `point`; return the pair's scaled lengths.

    The gradient is in the row after `point`. If that is X, the origin moves there.
    """
    run.newest = run.newest + 1 if run.newest + 1 < run.memory else 0
    run.pairs = min(run.pairs + 1, run.memory)
    curvature, step, change = _write_pair(w, step_row(run.newest), point, run.bounded)
    run.at_origin |= point == X
    run.curvature[run.newest] = _usable(curvature)
    return math.sqrt(step), math.sqrt(change)


@marked(inline=True)
def _usable(curvature: float) -> float:
    # An infinite curvature gives a pair no weight.
    return curvature if curvature > 1e-300 else math.inf


@summing_op
def _write_pair(w: Work, row: int, point: int, bounded: bool) -> tuple[float, float, float]:
    curvature = step = change = 0.0
    for i in lanes(w):
        x, g, free = w[point, i], w[point + 1, i], w[FREE, i] if bounded else 1.0
        s, y = free * (x - w[ORIGIN, i]), free * (g - w[ORIGIN_G, i])
        if point == X:
            w[ORIGIN, i], w[ORIGIN_G, i] = x, g
        w[row, i], w[row + 1, i] = s, y
        curvature += s * y
        step += (s / w[SIZE, i]) ** 2
        change += (y * w[SIZE, i]) ** 2
    return curvature, step, change


def learn_from_step(run: Run, w: Work) -> None:
    """Store the step just taken, and let the rule revise its rates."""
    step, change = store_pair(run, w, X)
    curvature = run.curvature[run.newest]
    if curvature < math.inf and 0.0 < change < math.inf and step > 0.0:
        root_n = math.sqrt(w.shape[1])
        row = step_row(run.newest)
        c = unpack(run.coefficients)[4]
        run.gamma = curvature / _revise_rates(w, row, root_n / step, root_n / change, c)


@summing_op
def _revise_rates(w: Work, row: int, per_step: float, per_change: float, c: Floats) -> float:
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


def reset_rates(w: Work) -> None:
    """Start the rule afresh, from the variables' sizes."""
    for k in range(3):
        fill_row(w, RULE_STATE + k, 0.0)
    _rates_from_sizes(w)


@vector_op
def _rates_from_sizes(w: Work) -> None:
    for i in lanes(w):
        w[RATE, i] = w[SIZE, i] * w[SIZE, i]


def update_face(run: Run, w: Work) -> int:
    """Keep the pairs within the variables that are free now, and return how many those are."""
    free, newly_held = find_free(w)
    if newly_held > 0.0:
        for age in range(run.pairs):
            slot = slot_of(run, age)
            run.curvature[slot] = _usable(_restrict_pair(w, step_row(slot)))
    return int(free)


@summing_op
def _restrict_pair(w: Work, row: int) -> float:
    curvature = 0.0
    for i in lanes(w):
        w[row, i] *= w[FREE, i]
        w[row + 1, i] *= w[FREE, i]
        curvature += w[row, i] * w[row + 1, i]
    return curvature


def find_direction(run: Run, w: Work) -> float:
    """Write the quasi-Newton step from X as the direction, and return the slope along it.

    This is the two-loop recursion (Nocedal and Wright, Algorithm 7.4), with each update
    and the next product fused in one pass.
    """
    pairs = run.pairs
    product = _start_downhill(w, run.bounded, step_row(run.newest) if pairs else G)
    for age in range(pairs):
        slot = slot_of(run, age)
        run.weight[slot] = product * (1.0 / run.curvature[slot])
        older = step_row(slot_of(run, min(age + 1, pairs - 1)))
        product = add_then_dot(w, -run.weight[slot], step_row(slot) + 1, older)
    product = _apply_rates(w, run.gamma, step_row(slot_of(run, pairs - 1)) + 1 if pairs else G)
    for age in range(pairs - 1, -1, -1):
        slot = slot_of(run, age)
        factor = run.weight[slot] - product * (1.0 / run.curvature[slot])
        newer = step_row(slot_of(run, age - 1)) + 1 if age else G
        product = add_then_dot(w, factor, step_row(slot), newer)
    if run.bounded:
        _drop_outward(w)
        return dot(w, DIRECTION, G)
    return product


@summing_op
def _start_downhill(w: Work, bounded: bool, other: int) -> float:
    total = 0.0
    for i in lanes(w):
        d = -w[FREE, i] * w[G, i] if bounded else -w[G, i]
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


@vector_op
def _drop_outward(w: Work) -> None:
    for i in lanes(w):
        d = w[DIRECTION, i]
        blocked = w[X, i] <= w[LOWER, i] if d < 0.0 else w[X, i] >= w[UPPER, i]
        w[DIRECTION, i] = 0.0 if blocked else d

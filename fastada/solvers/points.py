"""Small operations on points that all parts of the solver share.

A large problem's time goes in reading rows, so those for bounds are read only if `bounded`.
"""

import math

from fastada.backends.linking import marked
from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.state import (
    DIRECTION,
    FREE,
    LOWER,
    ORIGIN,
    ORIGIN_G,
    TRIAL,
    TRIAL_G,
    UPPER,
    G,
    Run,
    Work,
    X,
)
from fastada.solvers.status import EVALUATE


@vector_op
def copy_row(w: Work, source: int, target: int) -> None:
    for i in lanes(w):
        w[target, i] = w[source, i]


@vector_op
def fill_row(w: Work, row: int, value: float) -> None:
    for i in lanes(w):
        w[row, i] = value


@summing_op
def dot(w: Work, a: int, b: int) -> float:
    total = 0.0
    for i in lanes(w):
        total += w[a, i] * w[b, i]
    return total


@summing_op
def add_then_dot(w: Work, factor: float, added: int, other: int) -> float:
    """Add a multiple of a row to the direction; return its product with another row."""
    total = 0.0
    for i in lanes(w):
        d = w[DIRECTION, i] + factor * w[added, i]
        w[DIRECTION, i] = d
        total += d * w[other, i]
    return total


@summing_op
def count_nonfinite(w: Work, row: int) -> float:
    count = 0.0
    for i in lanes(w):
        count += 0.0 if math.isfinite(w[row, i]) else 1.0
    return count


@summing_op
def place_trial(w: Work, bounded: bool, length: float) -> tuple[float, float]:
    """Put the trial along the direction, within bounds; count variables moved and clipped."""
    moved = clipped = 0.0
    for i in lanes(w):
        wanted = w[ORIGIN, i] + length * w[DIRECTION, i]
        x = clip(wanted, w[LOWER, i], w[UPPER, i]) if bounded else wanted
        w[TRIAL, i] = x
        moved += 1.0 if x != w[ORIGIN, i] else 0.0
        clipped += 1.0 if x != wanted else 0.0
    return moved, clipped


@summing_op
def trial_slopes(w: Work, bounded: bool) -> tuple[float, float, float]:
    """Return the changes that the gradients at each end predict for the step to the trial.

    The third value is the slope at the trial along the path, which bounds may have bent.
    """
    before = after = slope = 0.0
    for i in lanes(w):
        x, g, d = w[TRIAL, i], w[TRIAL_G, i], w[DIRECTION, i]
        before += w[ORIGIN_G, i] * (x - w[ORIGIN, i])
        after += g * (x - w[ORIGIN, i])
        inside = (w[LOWER, i] < x) & (x < w[UPPER, i]) if bounded else True
        slope += g * d if inside else 0.0
    return before, after, slope


@summing_op
def find_free(w: Work) -> tuple[float, float]:
    """Hold the variables that the gradient presses on a bound; count free and newly held."""
    free = newly_held = 0.0
    for i in lanes(w):
        at_lower, at_upper = w[X, i] <= w[LOWER, i], w[X, i] >= w[UPPER, i]
        held = (at_lower & (at_upper | (w[G, i] > 0.0))) | (at_upper & (w[G, i] < 0.0))
        newly_held += w[FREE, i] if held else 0.0
        w[FREE, i] = 0.0 if held else 1.0
        free += w[FREE, i]
    return free, newly_held


def keep_trial(run: Run, w: Work, value: float) -> None:
    """Make the trial the answer so far."""
    if run.value - value > 100.0 * run.noise and abs(value) < abs(run.value):
        run.noise *= abs(value / run.value)  # Rounding errors shrink with the value.
    run.value, run.at_origin = value, False
    copy_row(w, TRIAL, X)
    copy_row(w, TRIAL_G, G)


def revisit(run: Run, w: Work, phase: int, ceiling: float) -> int:
    """Ask for another evaluation at X."""
    copy_row(w, X, TRIAL)
    run.phase, run.ceiling = phase, ceiling
    return EVALUATE


def set_origin(run: Run, w: Work) -> None:
    if not run.at_origin:
        copy_row(w, X, ORIGIN)
        copy_row(w, G, ORIGIN_G)
    run.origin_value, run.at_origin = run.value, True


@marked(inline=True)
def clip(value: float, lower: float, upper: float) -> float:
    return lower if value < lower else upper if value > upper else value


def scatter(i: int, salt: int) -> float:
    """Return a repeatable pseudo-random number of either sign, from 0.5 to 1.5 in size."""
    prime = 2147483647
    state = (i * 48271 + salt * 69621 + 1234567) % prime
    for _ in range(3):
        state = (state * state + 16807) % prime
    uniform = 2.0 * state / prime - 1.0
    return uniform + math.copysign(0.5, uniform)

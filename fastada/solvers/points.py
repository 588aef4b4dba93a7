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
    RATE,
    START,
    TRIAL,
    TRIAL_G,
    UPPER,
    Core,
    G,
    Work,
    X,
)

# A step into the unknown moves no variable by more than this many times its size, or than this.
REACH = 4.0


@vector_op
def copy_row(w: Work, source: int, target: int) -> None:
    for i in lanes(w):
        w[target, i] = w[source, i]


@vector_op
def fill_row(w: Work, row: int, value: float) -> None:
    for i in lanes(w):
        w[row, i] = value


@vector_op
def combine(w: Work, target: int, keep: float, factor: float, added: int) -> None:
    """Set a row to `keep` times itself, plus `factor` times another."""
    for i in lanes(w):
        w[target, i] = keep * w[target, i] + factor * w[added, i]


@summing_op
def dot(w: Work, a: int, b: int) -> float:
    total = 0.0
    for i in lanes(w):
        total += w[a, i] * w[b, i]
    return total


@summing_op
def count_nonfinite(w: Work, row: int) -> float:
    count = 0.0
    for i in lanes(w):
        count += 0.0 if math.isfinite(w[row, i]) else 1.0
    return count


@summing_op
def place_trial(w: Work, bounded: bool, length: float) -> tuple[float, float, float]:
    """Put the trial along the direction from X, within bounds.

    Count the variables that moved, that were clipped, and that went out of `REACH`.
    """
    moved = clipped = far = 0.0
    for i in lanes(w):
        origin = w[X, i]
        wanted = origin + length * w[DIRECTION, i]
        x = clip(wanted, w[LOWER, i], w[UPPER, i]) if bounded else wanted
        w[TRIAL, i] = x
        moved += 1.0 if x != origin else 0.0
        clipped += 1.0 if x != wanted else 0.0
        far += 1.0 if (abs(x - origin) > REACH) & (abs(x - origin) > REACH * abs(origin)) else 0.0
    return moved, clipped, far


def longest_step(w: Work) -> float:
    """Return a length along the direction that is within `REACH`, and nearly the longest such."""
    norm = math.sqrt(_reach(w, 1.0)[0])
    # The 8-norm is close to the largest element, and is a sum.
    return REACH / (norm * _reach(w, 1.0 / norm)[1] ** 0.125)


@summing_op
def _reach(w: Work, factor: float) -> tuple[float, float]:
    squares = eighths = 0.0
    for i in lanes(w):
        share = factor * w[DIRECTION, i] / max(abs(w[X, i]), 1.0)
        square = share * share
        squares += square
        eighths += (square * square) * (square * square)
    return squares, eighths


@summing_op
def trial_slopes(w: Work, bounded: bool) -> tuple[float, float, float]:
    """Return the changes that the gradients at each end predict for the step to the trial.

    The third value is the slope at the trial along the path, which bounds may have bent.
    """
    before = after = slope = 0.0
    for i in lanes(w):
        x, g, d = w[TRIAL, i], w[TRIAL_G, i], w[DIRECTION, i]
        before += w[G, i] * (x - w[X, i])
        after += g * (x - w[X, i])
        inside = (w[LOWER, i] < x) & (x < w[UPPER, i]) if bounded else True
        slope += g * d if inside else 0.0
    return before, after, slope


def keep_value(run: Core, value: float) -> None:
    """Note the value of a new X."""
    if run.value - value > 100.0 * run.noise and abs(value) < abs(run.value):
        run.noise *= abs(value / run.value)  # Rounding errors shrink with the value.
    run.value = value


def keep_trial(run: Core, w: Work, value: float) -> None:
    """Make the trial the answer so far."""
    keep_value(run, value)
    copy_row(w, TRIAL, X)
    copy_row(w, TRIAL_G, G)


@marked(inline=True)
def want_gradient(run: Core, wanted: bool) -> None:
    """Say whether the next evaluations need a gradient, whatever their value."""
    run.request.floor, run.request.ceiling = -math.inf, math.inf if wanted else -math.inf


@marked(inline=True)
def value_noise(run: Core, value: float) -> float:
    """Return how far rounding, or measured noise, may have moved a value."""
    return max(run.precision * abs(value), run.noise)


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


@vector_op
def scatter_row(w: Work, row: int, as_gradient: bool, salt: int) -> float:
    """Fill a row at random, as suits the rates. Count the free variables that have never moved."""
    unmoved = 0.0
    for i in lanes(w):
        root = math.sqrt(w[RATE, i])
        w[row, i] = w[FREE, i] * scatter(i, salt) * (1.0 / root if as_gradient else root)
        unmoved += w[FREE, i] if w[X, i] == w[START, i] else 0.0
    return unmoved

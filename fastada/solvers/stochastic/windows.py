"""The steps of one window, and what their spread says about each variable's step length.

The ratio of a variable's spread to its steps says how many steps it needs to forget where it
was. The next window's length is set to make that the root of the window's size. Lengths
therefore find any scale, and then fall as 1/sqrt(t).
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.rules.element import Floats, read_state, rule_moments, write_state
from fastada.solvers.points import clip, copy_row, fill_row, scatter
from fastada.solvers.state import EPS, LOWER, RULE_STATE, SIZE, TRIAL, TRIAL_G, UPPER, G, Work, X
from fastada.solvers.stochastic.rows import (
    LENGTH,
    MEAN,
    MEMORY,
    ORIGIN,
    STEP_SQUARES,
    SUM,
    SUM_SQUARES,
)
from fastada.solvers.stochastic.stationarity import DRIFTING, is_pinned


@vector_op
def first_lengths(w: Work, length: float) -> None:
    for i in lanes(w):
        w[LENGTH, i] = length if length > 0.0 else 1e-2 * w[SIZE, i]
        w[MEAN, i], w[MEMORY, i] = w[X, i], math.inf


def clear_sums(w: Work) -> None:
    copy_row(w, TRIAL, ORIGIN)
    for k in range(3):
        fill_row(w, SUM + k, 0.0)
        fill_row(w, RULE_STATE + k, 0.0)


def rule_rate(states: Work, i: int, g: float, c: Floats) -> float:
    """Give the rule a gradient, and return its rate."""
    top, bottom, state = rule_moments(g, 1.0, read_state(states, i), c)
    write_state(states, i, state, True, 1e-300)
    return math.sqrt(top / bottom) if bottom > 1e-290 else 0.0


@vector_op
def take_step(w: Work, factor: float, c: Floats) -> None:
    """Make the trial X, and step from it."""
    states = w[RULE_STATE:]
    for i in lanes(w):
        x, g = w[TRIAL, i], w[TRIAL_G, i]
        w[X, i], w[G, i] = x, g
        step = w[LENGTH, i] * (factor * rule_rate(states, i, g, c) * g)
        w[TRIAL, i] = clip(x - step, w[LOWER, i], w[UPPER, i])
        w[SUM, i] += x - w[ORIGIN, i]
        w[SUM_SQUARES, i] += (x - w[ORIGIN, i]) ** 2
        w[STEP_SQUARES, i] += (w[TRIAL, i] - x) ** 2


@vector_op
def nudge(w: Work) -> None:
    """Move the trial at random, by a hundredth of a step."""
    for i in lanes(w):
        x, move = w[TRIAL, i], 0.01 * w[LENGTH, i] * scatter(i, 0)
        inside = w[LOWER, i] <= x + move and x + move <= w[UPPER, i]
        w[TRIAL, i] = clip(x + move if inside else x - move, w[LOWER, i], w[UPPER, i])


@vector_op
def revise_lengths(w: Work, size: float, caution: float, tol: float) -> tuple[float, float, float]:
    """Count the variables that run straight, that drift, and that are not yet pinned down."""
    racing = drifting = loose = 0.0
    for i in lanes(w):
        shift = w[SUM, i] / size
        w[MEAN, i] = clip(w[ORIGIN, i] + shift, w[LOWER, i], w[UPPER, i])
        w[MEMORY, i] = 0.0
        if w[STEP_SQUARES, i] > 0.0:
            memory = 2.0 * (w[SUM_SQUARES, i] - size * shift * shift) / w[STEP_SQUARES, i]
            length = w[LENGTH, i] * clip(memory / (caution * math.sqrt(size)), 0.125, 8.0)
            w[LENGTH, i] = max(length, 16.0 * EPS * abs(w[X, i]))
            w[MEMORY, i] = memory / size
            racing += 1.0 if memory > size * size / 12.0 else 0.0
            drifting += 1.0 if memory > DRIFTING * size else 0.0
            loose += 0.0 if is_pinned(w, i, tol) else 1.0
    return racing, drifting, loose


@vector_op
def place_average(w: Work, taken: float, earlier: float) -> None:
    """Put the trial at the mean of this window's `taken` iterates, and the last one's."""
    for i in lanes(w):
        x = w[X, i]  # For a variable that is still on its way, the latest point is best.
        if w[MEMORY, i] < 1.0:
            x = w[MEAN, i] + (w[SUM, i] + taken * (w[ORIGIN, i] - w[MEAN, i])) / (taken + earlier)
        w[TRIAL, i] = clip(x if taken else w[MEAN, i], w[LOWER, i], w[UPPER, i])

"""What the steps with a gradient and those without share: the average, and the rule's rate."""

import math
from typing import Annotated

from fastada.rules.element import Floats as Coefficients
from fastada.rules.element import read_state, rule_moments, unpack, write_state
from fastada.solvers.points import combine, fill_row
from fastada.solvers.records import Floats
from fastada.solvers.state import RULE_STATE, Core, Work
from fastada.solvers.stochastic.rows import MEAN, POSITION_SQUARES, POSITIONS, SLOPE_SQUARES, SLOPES


class Mean:
    """A running mean, and the sum of squares about it (Welford)."""

    count: int
    mean: float
    squares: float


class Progress:
    #: The steps in this window, and the values that it has met so far.
    window: int
    values: Mean
    #: The lowest mean of any window, and the deviation of its values.
    lowest: float
    deviation: float
    #: How many iterates the average is worth.
    weight: float
    #: The evaluations that were made before `maxfun` was set.
    resumed_at: int
    #: The rule's state under gradients of unit size.
    reference: Annotated[Floats, (3, 1)]


def add(mean: Mean, value: float) -> None:
    mean.count += 1
    change = value - mean.mean
    mean.mean += change / mean.count
    mean.squares += change * (value - mean.mean)


def deviation(mean: Mean) -> float:
    return math.sqrt(mean.squares / mean.count) + 1e-9 * abs(mean.mean)


def clear_sums(progress: Progress, w: Work) -> None:
    """Begin a window or a test."""
    progress.values.count, progress.values.mean, progress.values.squares = 0, 0.0, 0.0
    for row in (SLOPES, SLOPE_SQUARES, POSITIONS, POSITION_SQUARES):
        fill_row(w, row, 0.0)
    for k in range(3):
        fill_row(w, RULE_STATE + k, 0.0)
        progress.reference[k, 0] = 0.0


def average_in(progress: Progress, w: Work, iterate: int) -> None:
    progress.weight += 1.0
    combine(w, MEAN, 1.0 - 1.0 / progress.weight, 1.0 / progress.weight, iterate)


def rule_rate(states: Work, i: int, g: float, c: Coefficients) -> float:
    """Give the rule a gradient, and return its rate."""
    top, bottom, state = rule_moments(g, 1.0, read_state(states, i), c)
    write_state(states, i, state, True, 1e-300)
    return math.sqrt(top / bottom) if bottom > 1e-290 else 0.0


def unit_rate(run: Core, progress: Progress, step: int) -> float:
    """Return the rate for gradients of unit size. Dividing by it removes the start-up bias."""
    return rule_rate(progress.reference, 0, 1.0 - 2.0 * (step % 2), unpack(run.coefficients)[4])

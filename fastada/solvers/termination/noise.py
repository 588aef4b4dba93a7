"""Two kinds of noise: random answers at one point, and rounding errors from point to point."""

import math
from typing import Annotated

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.numerics.noise import noise_level
from fastada.solvers.points import longest_step, place_trial, scatter, want_gradient
from fastada.solvers.records import Floats
from fastada.solvers.state import DIRECTION, FREE, LOWER, RATE, TRIAL_G, UPPER, Core, G, Work, X

_STRETCH = 6  # Points in each of two stretches of a line. A kink can spoil only one of them.
_MAX_WIDENINGS = 14


class Sampler:
    """Values along a line from X, from which to measure their rounding."""

    spacing: float
    taken: int
    widenings: int
    positions: Annotated[Floats, 2 * _STRETCH]
    values: Annotated[Floats, 2 * _STRETCH]


def answers_differently(run: Core, w: Work, value: float, first_square: float) -> bool:
    """Whether a second evaluation at X differs by more than a reordered sum could.

    `first_square` is the squared length of the gradient at the start. Near a minimum a
    gradient is all rounding, on that scale.
    """
    change, square = (0.0, 0.0) if run.differencing else _gradient_change(w)
    share = max(1e-6, 100.0 * run.precision)
    if abs(value - run.value) > share * abs(run.value) + 1e-24 * (run.first_value - run.value):
        return True
    return change > share**2 * square + (100.0 * run.precision) ** 2 * first_square


@summing_op
def _gradient_change(w: Work) -> tuple[float, float]:
    change = square = 0.0
    for i in lanes(w):
        change += (w[TRIAL_G, i] - w[G, i]) ** 2
        square += w[G, i] ** 2
    return change, square


def begin_sampling(run: Core, sampler: Sampler, w: Work, length: float) -> None:
    """Start along a random line, with each variable's spacing `length` times its rate's root."""
    _aim_at_random(w, length / math.sqrt(w.shape[1]))
    want_gradient(run, False)
    sampler.spacing, sampler.taken, sampler.widenings = min(0.01 * longest_step(w), 1.0), 0, 0
    _place(run, sampler, w)


def continue_sampling(run: Core, sampler: Sampler, w: Work, value: float) -> float:
    """Take one value. Return the noise, or -1 while more are needed."""
    if not math.isfinite(value):
        return 0.0
    taken, values = sampler.taken, sampler.values
    values[taken], sampler.taken = value, taken + 1
    tied = 0 < taken < 4 and value == values[taken - 1] and sampler.widenings < _MAX_WIDENINGS
    if tied and 100.0 * sampler.spacing < longest_step(w):
        # The points are too close for the objective to tell apart.
        sampler.spacing, sampler.taken = 7.3 * sampler.spacing, 0
        sampler.widenings += 1
    elif sampler.taken == 2 * _STRETCH:
        near = noise_level(sampler.positions, values, 0, _STRETCH, 3)
        far = noise_level(sampler.positions, values, _STRETCH, 2 * _STRETCH, 3)
        if far == 0.0 and sampler.widenings:  # It is one tread of a staircase.
            far = near
        return 2.0 * min(near, far)  # The lesser of two estimates is biased low.
    _place(run, sampler, w)
    return -1.0


def _place(run: Core, sampler: Sampler, w: Work) -> None:
    position = sampler.taken + 1.0 + 0.2 * scatter(sampler.taken, 1)
    sampler.positions[sampler.taken] = position
    place_trial(w, run.bounded, sampler.spacing * position)


@vector_op
def _aim_at_random(w: Work, length: float) -> None:
    for i in lanes(w):
        size = max(length * math.sqrt(w[RATE, i]), 1e-12 * abs(w[X, i])) * abs(scatter(i, 0))
        upward = w[UPPER, i] - w[X, i] >= w[X, i] - w[LOWER, i]
        w[DIRECTION, i] = w[FREE, i] * (size if upward else -size)

"""Measure the objective's rounding noise, from third differences along a line.

After Moré and Wild, "Estimating computational noise" (2011).
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.points import place_trial, scatter, set_origin
from fastada.solvers.state import (
    DIRECTION,
    FREE,
    LOWER,
    RATE,
    SAMPLING_NOISE,
    TRIAL_G,
    UPPER,
    G,
    Run,
    Work,
    X,
)
from fastada.solvers.status import EVALUATE

_STRETCH = 7  # Points in each of two stretches. A kink can spoil only one of them.


def answers_differently(run: Run, w: Work, value: float) -> bool:
    """Whether a second evaluation at X differs by more than a reordered sum could."""
    change, size = (0.0, 0.0) if run.differencing else _gradient_change(w)
    run.first_slope = max(run.first_slope, size)
    share = max(1e-6, 100.0 * run.precision)
    rounding = share * abs(run.value) + 1e-24 * (run.first_value - run.value)
    if abs(value - run.value) > rounding:
        run.noise = abs(value - run.value)
        return True
    # Near a minimum a gradient is all rounding, on the scale that it had at the start.
    return change > share**2 * size + (100.0 * run.precision) ** 2 * run.first_slope


@summing_op
def _gradient_change(w: Work) -> tuple[float, float]:
    change = size = 0.0
    for i in lanes(w):
        change += (w[TRIAL_G, i] - w[G, i]) ** 2
        size += w[G, i] ** 2
    return change, size


def begin_sampling(run: Run, w: Work) -> int:
    set_origin(run, w)
    _aim_at_random(w, math.sqrt(1e-8 * run.height * run.gamma / w.shape[1]))
    run.phase, run.ceiling = SAMPLING_NOISE, -math.inf
    run.length, run.trials, run.rounds, run.roughness = 1.0, 0, 0, 0.0
    place_trial(w, run.bounded, run.length * _position(0))
    return EVALUATE


@vector_op
def _aim_at_random(w: Work, length: float) -> None:
    for i in lanes(w):
        size = max(length * math.sqrt(w[RATE, i]), 1e-14 * abs(w[X, i])) * abs(scatter(i, 0))
        upward = w[UPPER, i] - w[X, i] >= w[X, i] - w[LOWER, i]
        w[DIRECTION, i] = w[FREE, i] * (size if upward else -size)


def continue_sampling(run: Run, w: Work, value: float) -> bool:
    """Take one value. Return True when `run.noise` holds the measurement."""
    recent = run.samples
    if not math.isfinite(value):
        return True
    if 0 < run.trials < 4 and value == recent[0] and run.rounds < 14:
        # The points are too close for the objective to tell apart.
        run.length, run.trials, run.rounds, run.roughness = 7.3 * run.length, 0, run.rounds + 1, 0.0
    else:
        if run.trials % _STRETCH >= 3:
            run.roughness = max(run.roughness, _departure_from_parabola(run, value))
        recent[2], recent[1], recent[0] = recent[1], recent[0], value
        run.trials += 1
        if run.trials == 2 * _STRETCH:
            run.noise = min(run.noise, run.roughness)
            return True
        if run.trials == _STRETCH:
            run.noise, run.roughness = run.roughness, 0.0
    place_trial(w, run.bounded, run.length * _position(run.trials))
    return False


def _position(sample: int) -> float:
    # At even intervals, rounded values can lie exactly on a parabola.
    return sample + 1.0 + 0.2 * scatter(sample, 1)


def _departure_from_parabola(run: Run, value: float) -> float:
    """Return the third divided difference that ends at `value`, on the scale of one error."""
    total = squares = 0.0
    for i in range(4):
        weight = 1.0
        for j in range(4):
            weight /= 1.0 if j == i else _position(run.trials - i) - _position(run.trials - j)
        total += weight * (run.samples[i - 1] - value) if i else 0.0
        squares += weight * weight
    return abs(total) / math.sqrt(squares)

"""Test the variables that a check leaves out because the gradient holds them at a bound.

That rests on the gradient's sign, which may be wrong, or mere rounding at a maximum.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.points import place_trial, trial_slopes, value_noise, want_gradient
from fastada.solvers.state import DIRECTION, FREE, LOWER, SIZE, UPPER, Core, G, Work, X
from fastada.solvers.termination.taylor import DESCENT, PARABOLA, WRONG_SLOPE


def begin_release(run: Core, w: Work, height: float) -> bool:
    """Move them all inward, each to raise the value by `height`. Return whether any moved."""
    _aim_inward(w, height)
    want_gradient(run, False)
    return place_trial(w, True, 1.0)[0] > 0.0


@vector_op
def _aim_inward(w: Work, height: float) -> None:
    for i in lanes(w):
        w[DIRECTION, i] = 0.0
        if w[FREE, i] == 0.0 and w[LOWER, i] < w[UPPER, i]:
            g, near = w[G, i], 1e-3 * max(abs(w[X, i]), w[SIZE, i])
            w[DIRECTION, i] = math.copysign(min(height / abs(g), near) if height else near, g)


def judge_release(run: Core, w: Work, value: float, held: int) -> int:
    """Return the shape that the value shows, where `held` variables were moved."""
    change, noise = value - run.value, 10.0 * value_noise(run, run.value)
    if not run.differencing:
        before, after, _ = trial_slopes(w, True)
        if change < min(before, after) - noise - 0.25 * before / held:
            return WRONG_SLOPE
    return DESCENT if change < -noise else PARABOLA

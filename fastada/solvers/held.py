"""Check the variables that a survey leaves out because the gradient holds them at a bound.

That rests on the gradient's sign, which may be wrong, or mere rounding at a maximum.
"""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.pairs import update_face
from fastada.solvers.points import keep_trial, place_trial, trial_slopes
from fastada.solvers.scales import value_noise
from fastada.solvers.state import (
    DIRECTION,
    FREE,
    LOWER,
    ORIGIN,
    ORIGIN_G,
    RELEASING,
    SIZE,
    UPPER,
    Run,
    Work,
)
from fastada.solvers.status import EVALUATE, JUDGE


def try_held(run: Run, w: Work) -> int:
    """Move them all inward at once, each by what should raise the value alike."""
    run.held = _aim_inward(w, run.height) if run.bounded else 0.0
    if run.held == 0.0 or place_trial(w, True, 1.0)[0] == 0.0:
        return JUDGE
    run.phase, run.ceiling = RELEASING, run.value
    return EVALUATE


@vector_op
def _aim_inward(w: Work, height: float) -> float:
    held = 0.0
    for i in lanes(w):
        w[DIRECTION, i] = 0.0
        if w[FREE, i] == 0.0 and w[LOWER, i] < w[UPPER, i]:
            g, near = w[ORIGIN_G, i], 1e-3 * max(abs(w[ORIGIN, i]), w[SIZE, i])
            w[DIRECTION, i] = math.copysign(min(height / abs(g), near) if height else near, g)
            held += 1.0
    return held


def judge_held(run: Run, w: Work, value: float) -> int:
    before, after, _ = trial_slopes(w, True)
    slack = 10.0 * value_noise(run, run.origin_value) + 0.25 * before / run.held
    run.contradicted |= value - run.origin_value < min(before, after) - slack
    if value < run.value:
        keep_trial(run, w, value)
        update_face(run, w)
    return JUDGE

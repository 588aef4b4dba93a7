"""Two tests of what the probes cannot see: a kink, by values alone, and a bound wrongly held."""

import math

from fastada.backends.vectors import lanes, vector_op
from fastada.solvers.lbfgs.matrix import Matrix, slot_of, step_row
from fastada.solvers.points import (
    clip,
    combine,
    fill_row,
    place_trial,
    scatter,
    trial_slopes,
    value_noise,
    want_gradient,
)
from fastada.solvers.state import DIRECTION, FREE, LOWER, SIZE, UPPER, Core, G, Work, X
from fastada.solvers.termination.conjugation import Basis
from fastada.solvers.termination.taylor import DESCENT, KINK, PARABOLA, TESTING, WRONG_SLOPE


class SpotCheck:
    #: The most that the value may rise in the test for a kink, and whether it has one side done.
    allowed: float
    turned: bool
    #: How many variables are held at a bound.
    held: float


def begin_kink_test(run: Core, own: SpotCheck, basis: Basis, matrix: Matrix, w: Work) -> bool:
    """Step a short way up all the probes at once. Return False if bounds leave no room.

    Any three values fit a parabola. But over a share t of a probe, a parabola's curvature
    shrinks as t**2, and a kink's only as t.
    """
    noise, own.allowed, own.turned = value_noise(run, run.value), 0.0, False
    least = math.inf
    fill_row(w, DIRECTION, 0.0)
    for age in range(basis.count):
        slot = slot_of(run, matrix, age)
        curvature, slope = matrix.curvature[slot], basis.slope[slot]
        share = clip(300.0 * noise / curvature, 0.01, 0.3) * abs(scatter(age, run.nfev))
        combine(w, DIRECTION, 1.0, math.copysign(share, slope), step_row(slot))
        own.allowed += share * abs(slope) + 0.5 * share * share * curvature
        least = min(least, share * curvature)
    own.allowed += 0.1 * least + 10.0 * noise
    want_gradient(run, False)
    return place_trial(w, run.bounded, 1.0)[1] == 0.0


def continue_kink_test(run: Core, own: SpotCheck, w: Work, value: float) -> int:
    if value - run.value > own.allowed:
        return KINK
    own.turned = not own.turned
    place_trial(w, run.bounded, -1.0)
    return TESTING if own.turned else PARABOLA


def begin_release(run: Core, own: SpotCheck, w: Work, height: float) -> bool:
    """Move all held variables inward, each to raise the value by `height`. Return if any moved.

    Holding them rests on the gradient's sign, which may be wrong, or mere rounding at a maximum.
    """
    own.held = _aim_inward(w, height)
    want_gradient(run, False)
    return place_trial(w, True, 1.0)[0] > 0.0


@vector_op
def _aim_inward(w: Work, height: float) -> float:
    held = 0.0
    for i in lanes(w):
        w[DIRECTION, i] = 0.0
        if w[FREE, i] == 0.0 and w[LOWER, i] < w[UPPER, i]:
            g, near = w[G, i], 1e-3 * max(abs(w[X, i]), w[SIZE, i])
            w[DIRECTION, i] = math.copysign(min(height / abs(g), near) if height else near, g)
            held += 1.0
    return held


def judge_release(run: Core, own: SpotCheck, w: Work, value: float) -> int:
    change, noise = value - run.value, 10.0 * value_noise(run, run.value)
    if not run.differencing:
        before, after, _ = trial_slopes(w, True)
        if change < min(before, after) - noise - 0.25 * before / own.held:
            return WRONG_SLOPE
    return DESCENT if change < -noise else PARABOLA

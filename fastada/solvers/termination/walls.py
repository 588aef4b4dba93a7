"""Does a direction that is nearly level have a wall on neither side, on one, or on both?

Far along an asymptote, a direction is as level as a redundant one for as far as a probe goes.
But the run came down it. So the objective is evaluated along the direction where that passes
closest to the start, and then the other way. A wall behind and none ahead is a plateau. Walls on
both sides enclose a floor, as between the middle values of a sample.
"""

import math

from fastada.backends.vectors import lanes, summing_op
from fastada.solvers.points import longest_step, place_trial, want_gradient
from fastada.solvers.state import DIRECTION, START, Core, Work, X
from fastada.solvers.termination.probe import Probe
from fastada.solvers.termination.taylor import PLATEAU, REDUNDANT, TESTING

_NEAR = 10.0  # Probes. A curved direction may be level if the start is within so many of them.
_SHARE = 1e-3  # Of the whole journey: the least that must lie along the direction.
_IMPURITY, _WALL = 30.0, 1e4  # Changes in value, over the probes' height.


class Walls:
    #: The shape that the probe met.
    shape: int
    #: How many walls have been found: the one behind comes first.
    count: int
    #: The step to the last trial, in units of the direction, and the change in value.
    length: float
    change: float


def begin_walls(run: Core, own: Walls, probe: Probe, w: Work, shape: int) -> int:
    """Take a direction of this shape. Return that, or TESTING for a trial."""
    along, step, whole = _project_journey(w)
    own.shape, own.count, journey = shape, 0, along / step
    travelled = along * journey > _SHARE**2 * whole
    # Probes that exceed the value are past a minimum of zero, where a plateau will do.
    level = abs(journey) < _NEAR * probe.length and probe.height < abs(run.value)
    if travelled and (level or shape == REDUNDANT):
        return _place(run, own, w, -journey)
    return shape


def continue_walls(run: Core, own: Walls, probe: Probe, w: Work, value: float) -> int:
    """Take the value at a trial. Return the direction's shape, or TESTING for another."""
    own.change = value - run.value
    if own.count == 0:
        own.count = 1 if _WALL * probe.height < own.change < math.inf else 0
        return _place(run, own, w, -own.length) if own.count else own.shape
    own.count = 2 if probe.height < own.change < math.inf else 1
    if abs(own.change) <= probe.error and abs(own.length) < longest_step(w):
        return _place(run, own, w, math.copysign(longest_step(w), own.length))
    # A probe that rose alike on both sides owes that to errors in its conjugacy.
    allowed = probe.height * (_IMPURITY if own.shape <= REDUNDANT else 1.0)
    return PLATEAU if -probe.height < own.change <= allowed else own.shape


def _place(run: Core, own: Walls, w: Work, length: float) -> int:
    own.length = length
    want_gradient(run, False)
    moved, clipped, _ = place_trial(w, run.bounded, length)
    # A side that a bound cuts short hides nothing.
    return TESTING if moved > 0.0 and clipped == 0.0 else own.shape


@summing_op
def _project_journey(w: Work) -> tuple[float, float, float]:
    """Return the product of the direction and the journey, then the square of each."""
    along = steps = whole = 0.0
    for i in lanes(w):
        size = max(abs(w[X, i]), abs(w[START, i]), 1.0)
        step, journey = w[DIRECTION, i] / size, (w[X, i] - w[START, i]) / size
        along += step * journey
        steps += step * step
        whole += journey * journey
    return along, steps, whole

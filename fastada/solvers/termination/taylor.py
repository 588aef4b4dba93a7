"""The two-sided Taylor test: what shape has the objective along a probe?

Over a step with gradients g0 and g1 at its ends, a parabola changes by ``(g0 + g1)'s / 2``.
Any function that curves one way, kinks included, changes by something between ``g0's`` and
``g1's``. A probe that is no parabola is repeated on the other side:

- A wrong slope puts the changes outside that interval, in opposite senses on the two sides.
- A jump does so on one side only.
- At a kink the changes exceed the parabola's, by half the curvature.
- On a plateau, one side does not rise however far it is followed.
"""

import math

from fastada.solvers.points import place_trial, want_gradient
from fastada.solvers.state import Core, Work
from fastada.solvers.termination.probe import LEVEL, SLOPED, UNDEFINED, Probe, Side, read_side

TESTING = -1
# The shapes, from best to worst. A BOWL rises on both sides, but is no parabola. UNRESOLVED is a
# valley too narrow to aim along. DESCENT is a way down that curvature does not end.
PARABOLA, REDUNDANT, BOWL, PLATEAU, UNRESOLVED, KINK, JUMP, WALL, WRONG_SLOPE, DESCENT = range(10)

_PARABOLIC, _KINKED = 0.05, 0.2  # The excess over a parabola, as shares of the curvature.
_GROWTH = 10.0


class Taylor:
    #: The latest step, in units of the direction, and the change over it.
    length: float
    change: float
    #: Whether a level side is being followed, and the shape if it rises in the end.
    following: bool
    shape: int


def begin_taylor(run: Core, own: Taylor, probe: Probe, w: Work, outcome: int) -> int:
    """Take a probe that ended with `outcome`. Return its shape, or TESTING for another trial."""
    own.following, own.length, own.change = False, probe.length, probe.ahead.change
    if outcome == UNDEFINED:
        return WALL
    if probe.by_values:
        _choose_lower_side(own, probe)
        if outcome == LEVEL:
            return REDUNDANT
        if outcome == SLOPED or probe.curvature <= 0.0:
            return DESCENT
        return _bracket(run, own, probe, w, JUMP if probe.jumped else PARABOLA)
    ahead = probe.ahead
    if outcome != LEVEL:
        if abs(_excess(ahead)) <= _PARABOLIC * probe.curvature + probe.error and probe.curvature > 0.0:
            return PARABOLA
        falls = _falls(probe, ahead) or (outcome == SLOPED and ahead.change < 0.0)
        if falls and not _outside(probe, ahead):
            return DESCENT
    own.shape = REDUNDANT if outcome == LEVEL else BOWL
    if place_trial(w, run.bounded, -probe.length)[0] > 0.0:
        return TESTING
    return WRONG_SLOPE if _outside(probe, ahead) else own.shape


def continue_taylor(run: Core, own: Taylor, probe: Probe, w: Work, value: float) -> int:
    if own.following:
        own.change = value - run.value
        return _follow(run, own, probe, w)
    ahead, behind = probe.ahead, probe.behind
    read_side(run, behind, w, value, False)
    _choose_lower_side(own, probe)
    if value == math.inf:
        return own.shape if own.shape == REDUNDANT else _bracket(run, own, probe, w, BOWL)
    first, second = _outside(probe, ahead), _outside(probe, behind)
    if first * second < 0:
        return WRONG_SLOPE
    if _falls(probe, behind if own.length < 0.0 else ahead):
        return DESCENT
    if own.shape == REDUNDANT:
        return PLATEAU if behind.change > probe.height else REDUNDANT
    bend = abs(probe.curvature) + abs(behind.after - behind.before)
    kinked = _excess(ahead) + _excess(behind) > _KINKED * bend + probe.error
    return _bracket(run, own, probe, w, JUMP if first != second else KINK if kinked else BOWL)


def _excess(side: Side) -> float:
    return side.change - 0.5 * (side.before + side.after)


def _outside(probe: Probe, side: Side) -> int:
    """Return 1 or -1 if the change is above or below all that its gradients allow, else 0."""
    slack = probe.error + 0.1 * abs(side.after - side.before) + 0.01 * abs(side.before)
    if side.change > max(side.before, side.after) + slack:
        return 1
    return -1 if side.change < min(side.before, side.after) - slack else 0


def _falls(probe: Probe, side: Side) -> bool:
    """Whether a side goes down, and does not curve up."""
    lower = side.change < -max(0.01 * probe.height, probe.error)
    return lower and side.after < 0.0 and side.after <= side.before


def _choose_lower_side(own: Taylor, probe: Probe) -> None:
    if probe.behind.change < probe.ahead.change:
        own.length, own.change = -probe.length, probe.behind.change


def _bracket(run: Core, own: Taylor, probe: Probe, w: Work, shape: int) -> int:
    """Return `shape` if the lower side has clearly risen or fallen. Otherwise follow it."""
    small = 0.02 * min(abs(probe.curvature), abs(probe.ahead.change) + abs(probe.behind.change))
    if not -small - 0.1 * probe.height <= own.change <= small:
        return shape
    own.following, own.shape, own.change = True, max(shape, BOWL), 0.0
    want_gradient(run, False)
    return _follow(run, own, probe, w)


def _follow(run: Core, own: Taylor, probe: Probe, w: Work) -> int:
    if own.change < -max(probe.height, 0.1 * abs(probe.curvature)):
        return DESCENT
    if own.change > 0.1 * probe.height and own.change < math.inf:
        return own.shape
    if abs(own.length) >= probe.longest or own.change == math.inf:
        return PLATEAU if own.change <= probe.error or own.change == math.inf else own.shape
    own.length = math.copysign(min(_GROWTH * abs(own.length), probe.longest), own.length)
    # A side that a bound cuts short hides nothing.
    return TESTING if place_trial(w, run.bounded, own.length)[1] == 0.0 else own.shape

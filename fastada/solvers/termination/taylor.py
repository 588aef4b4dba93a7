"""The two-sided Taylor test: what shape has the objective along a probe?

Over a step with gradients g0 and g1 at its ends, a parabola changes by ``(g0 + g1)'s / 2``.
Any function that curves one way, kinks included, changes by something between ``g0's`` and
``g1's``. A probe that is no parabola is repeated on the other side:

- A wrong slope puts the changes outside that interval, in opposite senses on the two sides.
- A jump does so on one side only, or downward on both.
- At a kink the changes exceed the parabola's, by half the curvature.
- On a plateau, one side does not rise however far it is followed.

Any three values fit a parabola, so a probe by values takes a fourth, a share t of the way up.
There the rise above the tangent is t**2 of the whole for a parabola, but t of it at a kink.
"""

import math

from fastada.solvers.points import place_trial, want_gradient
from fastada.solvers.state import Core, Work
from fastada.solvers.termination.probe import (
    CURVED,
    LEVEL,
    SLOPED,
    UNDEFINED,
    Probe,
    Side,
    read_side,
)

TESTING = -1
# The shapes, from best to worst. A BOWL rises on both sides, but is no parabola. UNRESOLVED is a
# valley too narrow to aim along. DESCENT is a way down that curvature does not end.
PARABOLA, REDUNDANT, BOWL, PLATEAU, UNRESOLVED, KINK, JUMP, WALL, WRONG_SLOPE, DESCENT = range(10)

_PARABOLIC, _KINKED = 0.05, 0.2  # The excess over a parabola, as shares of the curvature.
_GROWTH = 10.0
_FAR = 0.03  # Of the longest probe.
_SHARE = 0.25  # Of a probe by values, for its fourth value.
_TURNED, _CLOSER, _FOLLOWING = range(3)


class Taylor:
    stage: int
    #: The shape so far.
    shape: int
    #: The step on the lower side, in units of the direction, and the change over it.
    length: float
    change: float
    #: By values, the curvature that the fourth value implies.
    inner_curvature: float


def begin_taylor(run: Core, own: Taylor, probe: Probe, w: Work, outcome: int) -> int:
    """Take a probe that ended with `outcome`. Return its shape, or TESTING for another trial."""
    ahead, curvature = probe.ahead, probe.curvature
    own.stage, own.length, own.change = _TURNED, probe.length, ahead.change
    if outcome == UNDEFINED:
        return WALL
    if outcome == LEVEL and (probe.by_values or probe.walled):
        return REDUNDANT
    if probe.by_values:
        _choose_lower_side(own, probe)
        if outcome == SLOPED or curvature <= 0.0:
            return DESCENT
        if probe.jumped:
            return JUMP
        own.stage = _CLOSER
        place_trial(w, run.bounded, -_SHARE * own.length)
        return TESTING
    if outcome == CURVED and is_parabola(probe):
        return PARABOLA
    straight = outcome == SLOPED and ahead.before * ahead.change > 0.0
    if (straight or (outcome != LEVEL and _falls(probe, ahead))) and not _outside(probe, ahead):
        if ahead.change > 0.0:  # A bound has turned the probe uphill.
            own.length, own.change = -own.length, -own.change
        return DESCENT
    own.shape = REDUNDANT if outcome == LEVEL else BOWL
    if place_trial(w, run.bounded, -probe.length)[0] > 0.0:
        return TESTING
    return WRONG_SLOPE if _outside(probe, ahead) else own.shape


def continue_taylor(run: Core, own: Taylor, probe: Probe, w: Work, value: float) -> int:
    if own.stage == _FOLLOWING:
        own.change = value - run.value
        return _follow(run, own, probe, w)
    if own.stage == _TURNED:
        read_side(run, probe.behind, w, value, False)
        _choose_lower_side(own, probe)
        own.shape = _compare_sides(own, probe) if value < math.inf else own.shape
        if own.shape == JUMP and run.differencing:  # Differences across a kink mix its sides.
            own.shape = KINK
        if own.shape != BOWL and own.shape != KINK:
            return own.shape
    else:
        if value - run.value < min(own.change, 0.0) - probe.error - 0.1 * probe.height:
            own.length, own.change = -_SHARE * own.length, value - run.value
            return DESCENT  # Towards a kink, beyond which that side is the higher.
        rise = value - run.value - _SHARE * abs(probe.slope)
        own.inner_curvature = 2.0 * rise / _SHARE**2
        ratio = own.inner_curvature / probe.curvature  # 1 / _SHARE at a kink, 0 if quartic.
        own.shape = KINK if ratio > 0.55 / _SHARE else BOWL if ratio < 0.6 else PARABOLA
        if own.shape == PARABOLA:
            return PARABOLA

    # Far along a valley, a shape says nothing of X. It is level here, unless it goes on down.
    if is_far(probe):
        if own.change < -0.1 * probe.height:
            return DESCENT
        higher = max(probe.ahead.change, probe.behind.change)
        if higher < 1e3 * max(own.change, probe.height):
            own.shape = REDUNDANT
        elif own.change > probe.error:
            return max(own.shape, PLATEAU)
    # Only a lower side that has clearly risen, or fallen, needs no following.
    small = 0.02 * min(abs(probe.curvature), abs(probe.ahead.change) + abs(probe.behind.change))
    if not -small - 0.1 * probe.height <= own.change <= small:
        return own.shape
    own.stage = _FOLLOWING
    want_gradient(run, False)
    return _follow(run, own, probe, w)


def _compare_sides(own: Taylor, probe: Probe) -> int:
    ahead, behind = probe.ahead, probe.behind
    first, second = _outside(probe, ahead), _outside(probe, behind)
    if first * second < 0:
        return WRONG_SLOPE
    if _falls(probe, behind if own.length < 0.0 else ahead):
        return DESCENT
    if own.shape == REDUNDANT:
        return PLATEAU if behind.change > probe.height else REDUNDANT
    if first != second or first < 0:
        return JUMP
    one, other = abs(probe.curvature), abs(behind.after - behind.before)
    if min(one, other) < 1e-12 * max(one, other):  # It is straight up to a wall.
        return KINK
    bend = one + other
    return KINK if _excess(ahead) + _excess(behind) > _KINKED * bend + probe.error else BOWL


def is_far(probe: Probe) -> bool:
    return probe.length > _FAR * probe.longest


def is_parabola(probe: Probe) -> bool:
    """Whether the change over a probe is the one that its gradients predict."""
    allowed = _PARABOLIC * probe.curvature + probe.error
    return probe.curvature > 0.0 and abs(_excess(probe.ahead)) <= allowed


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
    return lower and side.after < 0.0 and side.after <= 0.99 * side.before


def _choose_lower_side(own: Taylor, probe: Probe) -> None:
    if probe.behind.change < probe.ahead.change:
        own.length, own.change = -probe.length, probe.behind.change


def _follow(run: Core, own: Taylor, probe: Probe, w: Work) -> int:
    if own.change < -max(probe.height, 0.1 * abs(probe.curvature)):
        return DESCENT
    if 0.1 * max(probe.height, abs(probe.curvature)) < own.change < math.inf:
        return own.shape
    if abs(own.length) >= probe.longest or own.change == math.inf:
        return PLATEAU if own.change <= probe.error or own.change == math.inf else own.shape
    own.length = math.copysign(min(_GROWTH * abs(own.length), probe.longest), own.length)
    # A side that a bound cuts short hides nothing.
    return TESTING if place_trial(w, run.bounded, own.length)[1] == 0.0 else own.shape

"""The poll of a pattern search (Torczon), along each axis, at every length that matters.

The lengths halve until the value stops changing. The last one that changed it is then under twice
the way to the edge of a flat step, and so has landed on the next one. A poll that finds nothing
lower has therefore tried both neighbours of each integer variable.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastada.optimize.direct.values import Values

_FIRST = 0.9  # Of a variable's length. All of it could land on zero.
# How much a length grows while the value is level, and while it falls or has never yet done so.
_REACH, _FARTHEST = 4.0, 1024.0
_HALVINGS = 10  # After so many, a change that persists is a wall, which is approached faster.
_STEP = 10.0  # The least height of a step, in tolerances.
_STEEPEST = 100.0  # The most that a continuous change shrinks by in one halving.


class Axis(NamedTuple):
    """What lies along an axis, or along one side of it."""

    #: Whether the value rises each way, or a bound is met.
    is_closed: bool = True
    #: Whether it is exactly level nearby, and clearly not at twice the distance.
    has_step: bool = False
    #: Whether it comes back gradually to the best value, and whether it curves only upward.
    is_continuous: bool = True
    is_convex: bool = True
    #: Whether the rounding of x hides nothing, as it does when a variance collapses onto its data.
    is_resolved: bool = True
    #: Whether there is no NaN right beside the point.
    is_defined: bool = True


def poll(values: Values) -> list[Axis]:
    """Move to the lowest point found along each free axis in turn. Return what lay along them."""
    axes, lengths = [], values.lengths()
    for i in map(int, np.flatnonzero(lengths)):
        up, down = (_poll_side(values, i, sign * _FIRST * lengths[i]) for sign in (1.0, -1.0))
        axes.append(
            Axis(
                up.is_closed and down.is_closed,
                up.has_step or down.has_step,
                up.is_continuous and down.is_continuous,
                up.is_convex and down.is_convex,
                up.is_resolved or down.is_resolved,
                up.is_defined and down.is_defined,
            )
        )
        values.end_iteration()
    return axes


def _poll_side(values: Values, axis: int, step: float) -> Axis:
    point, centre, base = values.x.copy(), values.x[axis], values.best
    room = abs((values.upper if step > 0.0 else values.lower)[axis] - centre)
    if room == 0.0:
        return Axis()
    changes: dict[float, float] = {}

    def change(length: float) -> float:
        point[axis] = centre + math.copysign(length, step)
        changes[length] = values.at(point) - base
        return changes[length]

    first = length = min(abs(step), room)
    tolerance, last, before = values.tolerance, change(first), math.inf
    reach = first * (_REACH if values.fall > 0.0 else _FARTHEST)
    while last <= min(0.0, before) and length < min(room, _FARTHEST * first):
        if length >= reach and last >= before - tolerance:
            break
        length = min(2.0 * length, room)
        before, last = last, change(length)
    is_closed = length == room or last > tolerance

    length, last, before, is_wall = first, changes[first], 0.0, False
    shortest = 4.0 * math.ulp(max(abs(centre), 1e-3 * first))
    while abs(last) > tolerance and length > shortest:
        if length < 0.1 * first and last > values.best - base < -tolerance:
            break  # The lowest point has been passed, and will have a poll of its own.
        length /= 16.0 if is_wall else 2.0
        before, last = last, change(length)
        is_wall = before == last and length < first / 2.0**_HALVINGS

    rungs, rounding = list(pairwise(sorted(changes.items()))), 4.0 * math.ulp(base)
    # Any slope is level over a few last digits of x.
    beyond_level = [
        far for (a, near), (_, far) in rungs if abs(near) <= rounding and a > 1e3 * shortest
    ]
    is_still_shrinking = length <= shortest and 1e3 * tolerance < last < 0.9 * before
    return Axis(
        is_closed,
        has_step=any(abs(far) > _STEP * tolerance for far in beyond_level),
        is_continuous=abs(last) <= tolerance and abs(before) <= _STEEPEST * tolerance,
        is_convex=all(near <= far * a / b + tolerance < math.inf for (a, near), (b, far) in rungs),
        is_resolved=values.is_zero or not is_still_shrinking,
        is_defined=not (math.inf in (last, before) and values.was_nan),
    )

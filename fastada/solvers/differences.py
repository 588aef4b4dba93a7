"""A gradient by finite differences, one evaluation at a time.

Each variable's step is fitted to the objective's response (`numerics.differences`). Central
differences measure that response, so the first gradient uses them whatever the request.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.numerics.differences import central_response, forward_share, parabola, step_factor
from fastada.solvers.points import clip, fill_row, value_noise
from fastada.solvers.state import (
    BEND,
    CENTRAL,
    CORRECTED,
    DIFFERENCE,
    EPS,
    FORWARD,
    LOWER,
    START,
    TRIAL,
    TRIAL_G,
    UPPER,
    Core,
    Work,
    X,
)

_SECOND_SIDE = CORRECTED + 1  # Of a central difference.
_MAX_ATTEMPTS = 10
_NEARBY = 0.04  # Of a variable's size, or of 1: how far to look for an effect that is not there.


class Differences:
    #: Whether a gradient has been finished, and so the steps have been fitted.
    fitted: bool
    #: Whether a gradient is under way, and the value that it belongs to.
    busy: bool
    centre: float
    #: The variable that is being moved, where it belongs, and how far it may go.
    variable: int
    base: float
    room_up: float
    room_down: float
    #: The scheme of the evaluation under way, and its offset. The one before was at `near`.
    side: int
    far: float
    near: float
    near_change: float
    attempts: int
    #: The last factor that this variable's step was changed by.
    factor: float


def take_difference(run: Core, own: Differences, w: Work, value: float) -> bool:
    """Take one value. Return True when the trial has its gradient, or needs none."""
    if own.busy:
        if not _take_offset(run, own, w, value - own.centre):
            return False
        w[TRIAL, own.variable] = own.base
    else:
        own.centre, own.variable = value, -1
        if not (run.request.floor <= value <= run.request.ceiling and math.isfinite(value)):
            fill_row(w, TRIAL_G, math.nan)
            return True
        run.njev += 1

    for j in range(own.variable + 1, w.shape[1]):
        w[TRIAL_G, j] = 0.0
        if w[LOWER, j] < w[UPPER, j]:
            own.busy, own.variable, own.base = True, j, w[TRIAL, j]
            own.attempts, own.factor = 0, 1.0
            own.room_up, own.room_down = w[UPPER, j] - own.base, own.base - w[LOWER, j]
            _offset(run, own, w, run.request.scheme if own.fitted else CENTRAL)
            return False
    own.busy, own.fitted = False, True
    return True


def _offset(run: Core, own: Differences, w: Work, side: int) -> None:
    """Move the current variable to the next point to evaluate."""
    j = own.variable
    step = w[DIFFERENCE, j] * (forward_share(run.precision) if side == FORWARD else 1.0)
    step = max(step, 8.0 * EPS * abs(own.base))
    if min(own.room_up, own.room_down) >= step:
        offset = -step if side == _SECOND_SIDE else step
    else:  # Both points go to the side with more room.
        offset = min(step, 0.5 * max(own.room_up, own.room_down))
        offset *= 2.0 if side == _SECOND_SIDE else 1.0
        offset = offset if own.room_up >= own.room_down else -offset
    x = clip(own.base + offset, w[LOWER, j], w[UPPER, j])
    w[TRIAL, j] = x
    own.side, own.near, own.far = side, own.far, x - own.base


def _take_offset(run: Core, own: Differences, w: Work, change: float) -> bool:
    """Return True when the current variable's derivative is known."""
    j, side, factor = own.variable, CENTRAL, 1.0
    slope = change / own.far if own.far != 0.0 else 0.0
    if not math.isfinite(change):
        w[TRIAL_G, j], factor = math.nan, 0.03
        if min(own.room_up, own.room_down) > 0.0 and own.attempts >= 2:
            own.room_up *= 0.0 if own.far > 0.0 else 1.0
            own.room_down *= 0.0 if own.far < 0.0 else 1.0
    elif own.side == CENTRAL:
        own.near_change, side = change, _SECOND_SIDE
    elif own.side != _SECOND_SIDE:
        w[TRIAL_G, j] = slope - (w[BEND, j] * own.far if own.side == CORRECTED else 0.0)
        return True
    else:
        bend = 0.0
        if own.near != 0.0 and own.near != own.far:  # Bounds may be a rounding error apart.
            slope, bend = parabola(own.near, own.near_change, own.far, change)
        w[TRIAL_G, j], w[BEND, j] = slope, bend
        factor = _fit_step(run, own, w, abs(slope * own.near), abs(2.0 * bend * own.near**2))
        if factor == 1.0:
            return True
    if factor != 1.0:
        own.attempts, own.factor = own.attempts + 1, factor
        if own.attempts > _MAX_ATTEMPTS:
            return True
        w[DIFFERENCE, j] *= factor
    _offset(run, own, w, side)
    return False


def _fit_step(run: Core, own: Differences, w: Work, first: float, second: float) -> float:
    """From the first and second differences, return a factor to try again with, or 1."""
    j, noise = own.variable, value_noise(run, own.centre)
    # Cancellation may leave errors on the scale of the whole fall, so a long step is given
    # the benefit of the doubt.
    scale = max(abs(own.centre), run.first_value - run.value)
    most = 1e4 * central_response(max(noise, run.precision * scale), scale)
    least = 0.05 * central_response(noise, abs(own.centre))
    factor, step = step_factor(first, second, least, most), w[DIFFERENCE, j]
    size = max(abs(own.base), 1.0)
    if factor < 1.0:
        return factor if own.factor <= 1.0 and step > 1e3 * EPS * abs(own.base) else 1.0
    if own.factor < 1.0 or abs(own.near) < 0.9 * step or step > 1e6 * size:
        return 1.0
    if first == 0.0 and second == 0.0:  # The variable may have no effect yet.
        if step < 0.75 * _NEARBY * size:
            return min(factor, _NEARBY * size / step)
        w[DIFFERENCE, j] = min(step, _NEARBY * max(abs(w[START, j]), 1.0))
        return 1.0
    return factor


@vector_op
def guess_differences(w: Work, relative: float) -> None:
    for i in lanes(w):
        w[DIFFERENCE, i] = relative * (abs(w[TRIAL, i]) if w[TRIAL, i] != 0.0 else 1.0)


@summing_op
def square_in_differences(w: Work) -> float:
    """Return the squared length of the step to the trial, in units of the differences' steps."""
    total = 0.0
    for i in lanes(w):
        total += ((w[TRIAL, i] - w[X, i]) / w[DIFFERENCE, i]) ** 2
    return total

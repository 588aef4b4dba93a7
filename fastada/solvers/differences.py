"""Finite differences, one evaluation at a time, with a step fitted to each variable.

A step is right when the objective's response stands clear of its noise but is still
local. That needs no knowledge of units. Central differences measure the response, so the
first gradient uses them; then they are forward until the solver needs more digits.

Close to a central gradient, a forward difference less the curvature measured there is nearly
as good. A `brief` survey uses those, and so costs about as much as a Hessian from values.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.points import clip, fill_row
from fastada.solvers.scales import value_noise
from fastada.solvers.state import (
    BALANCING,
    BEND,
    DIFFERENCE,
    EPS,
    FREE,
    LOWER,
    ORIGIN,
    ORIGIN_G,
    POLISHING,
    PROBING,
    START,
    TRIAL,
    TRIAL_G,
    UPPER,
    Run,
    Work,
)

_MAX_ATTEMPTS = 10
_FORWARD, _NEAR, _FAR, _CORRECTED = 0, 1, 2, 3


def take_difference(run: Run, w: Work, value: float) -> bool:
    """Take one value. Return True when the gradient at the trial is complete."""
    if run.coordinate < 0:
        if run.tracks_noise and not _track_noise(run, value):
            return False
        run.centre = value
        if not (value <= run.ceiling and math.isfinite(value)):
            fill_row(w, TRIAL_G, math.nan)  # A rejected point needs no gradient.
            return True
        run.njev += 1
    elif not _take_offset(run, w, value):
        return False
    else:
        w[TRIAL, run.coordinate] = run.base

    probing = run.brief and run.phase == PROBING
    for j in range(run.coordinate + 1, w.shape[1]):
        w[TRIAL_G, j] = 0.0
        if probing and (j < run.axis or w[FREE, j] == 0.0):
            # A probe is conjugate to those along earlier axes, so it leaves their slopes alone.
            w[TRIAL_G, j] = w[ORIGIN_G, j]
        elif w[LOWER, j] < w[UPPER, j]:
            run.coordinate, run.base, run.attempts, run.resized = j, w[TRIAL, j], 0, 0
            run.room_up, run.room_down = w[UPPER, j] - run.base, run.base - w[LOWER, j]
            _offset(run, w, _first_side(run))
            return False
    run.coordinate = -1
    return True


def _first_side(run: Run) -> int:
    if run.brief and (run.phase == PROBING or run.phase == BALANCING or run.phase == POLISHING):
        return _CORRECTED
    return _NEAR if run.central or run.njev == 1 else _FORWARD


def _track_noise(run: Run, value: float) -> bool:
    """Take the first of two values at one point and return False, or the second and True."""
    run.repeated = not run.repeated
    if run.repeated:
        run.centre = value
    elif math.isfinite(value - run.centre):
        run.noise += (abs(value - run.centre) - run.noise) / min(run.njev + 1, 20)
    return not run.repeated


def _offset(run: Run, w: Work, side: int) -> None:
    """Move the current variable to the next point to evaluate."""
    j = run.coordinate
    step = w[DIFFERENCE, j]
    if side == _FORWARD:
        step *= 2.5e-3 if run.precision <= EPS else run.precision ** (1 / 6)
    step = max(step, 8.0 * EPS * abs(run.base))
    if min(run.room_up, run.room_down) >= step:
        offset = -step if side == _FAR else step
    else:  # Both points go to the side with more room.
        offset = min(step, 0.5 * max(run.room_up, run.room_down)) * (2.0 if side == _FAR else 1.0)
        offset = offset if run.room_up >= run.room_down else -offset
    x = clip(run.base + offset, w[LOWER, j], w[UPPER, j])
    w[TRIAL, j] = x
    run.side, run.near, run.far = side, run.far, x - run.base


def _take_offset(run: Run, w: Work, value: float) -> bool:
    """Return True when the current variable's derivative is known."""
    j, change = run.coordinate, value - run.centre
    noise = value_noise(run, run.centre)
    side, resize = _NEAR, 1.0
    if not math.isfinite(change):
        w[TRIAL_G, j] = math.nan
        resize = 0.03
        if min(run.room_up, run.room_down) > 0.0 and run.attempts >= 2:
            run.room_up *= 0.0 if run.far > 0.0 else 1.0
            run.room_down *= 0.0 if run.far < 0.0 else 1.0
    elif run.side == _NEAR:
        run.near_value, side = change, _FAR
    elif run.side == _CORRECTED:
        w[TRIAL_G, j] = change / run.far - w[BEND, j] * run.far if run.far != 0.0 else 0.0
        return True
    elif run.side == _FORWARD:
        w[TRIAL_G, j] = change / run.far if run.far != 0.0 else 0.0
        if abs(change) > 30.0 * noise:
            return True
    else:
        resize = _take_central(run, w, change, noise)
        if resize == 1.0:
            return True
    if resize != 1.0:
        run.attempts += 1
        if run.attempts > _MAX_ATTEMPTS:
            return True
        w[DIFFERENCE, j] *= resize
    _offset(run, w, side)
    return False


def _take_central(run: Run, w: Work, change: float, noise: float) -> float:
    """Write the slope of the parabola through three points; return a factor for the step."""
    j, a, b = run.coordinate, run.near, run.far
    if a == 0.0 or a == b:  # Bounds a rounding error apart.
        w[TRIAL_G, j], w[BEND, j] = change / b if b != 0.0 else 0.0, 0.0
        return 1.0
    bend = (change / b - run.near_value / a) / (b - a)
    slope = run.near_value / a - bend * a
    w[TRIAL_G, j], w[BEND, j] = slope, bend
    return _fit_step(run, w, abs(slope * a), abs(2.0 * bend * a * a), noise)


def _fit_step(run: Run, w: Work, first: float, second: float, noise: float) -> float:
    """From the first and second differences, return a factor to try again with, or 1."""
    j = run.coordinate
    if run.tracks_noise and run.noise > 1e3 * run.precision * abs(run.centre):
        # Averaging removes noise but not bias, so the response is kept at a few times the noise.
        shortfall = 1.0 - min(max(second, 0.2 * first) / (4.0 * noise), 2.0)
        step = w[DIFFERENCE, j] * math.exp(shortfall * max(10.0 / (run.njev + 4), 0.02))
        w[DIFFERENCE, j] = min(step, _longest(run))
        return 1.0
    response = max(first, second)
    fall = run.first_value - run.value
    scale = max(
        abs(run.centre), min(fall, run.stiffness) if run.measured and not run.lenient else fall
    )
    assumed = noise if run.measured and not run.lenient else max(noise, run.precision * scale)
    ideal = max(assumed ** (2 / 3) * scale ** (1 / 3), 8.0 * noise)
    # Cancellation often makes the noise far larger than assumed, so until it is measured a
    # step is given the benefit of the doubt.
    enough, too_much = min(1e3 * noise, 0.25 * ideal), 1e4 * ideal
    if run.measured:
        # Where variables nearly cancel, a long step is all that resolves the slope.
        enough, too_much = 0.05 * ideal, too_much if run.lenient else 20.0 * ideal
    step = w[DIFFERENCE, j]
    if response <= enough and run.resized >= 0 and abs(run.near) > 0.9 * step:
        run.resized = 1
        if response == 0.0:  # A variable may have no effect yet, so look no further than nearby.
            if step < 0.03 * max(abs(run.base), 1.0):
                return min(0.04 * max(abs(run.base), 1.0) / step, 100.0)
            w[DIFFERENCE, j] = min(step, 0.04 * max(abs(w[START, j]), 1.0))
            return 1.0
        if step < _longest(run):
            return min(math.sqrt(8.0 * enough / response), 100.0)
    elif second > too_much > 0.0 and run.resized <= 0 and step > 1e3 * EPS * abs(run.base):
        run.resized = -1
        return max(math.sqrt(0.05 * too_much / second), 1e-3)
    return 1.0


def _longest(run: Run) -> float:
    return 1e6 * max(abs(run.base), 1.0)


@vector_op
def guess_differences(w: Work, relative: float) -> None:
    for i in lanes(w):
        w[DIFFERENCE, i] = relative * (abs(w[TRIAL, i]) if w[TRIAL, i] != 0.0 else 1.0)


@summing_op
def square_in_differences(w: Work) -> float:
    """Return the squared length of the step to the trial, in units of the differences' steps."""
    total = 0.0
    for i in lanes(w):
        total += ((w[TRIAL, i] - w[ORIGIN, i]) / w[DIFFERENCE, i]) ** 2
    return total

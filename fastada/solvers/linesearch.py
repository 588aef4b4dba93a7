"""A Wolfe line search along the direction, projected into the bounds."""

import math

from fastada.solvers.differences import square_in_differences
from fastada.solvers.points import clip, keep_trial, place_trial, set_origin, trial_slopes
from fastada.solvers.scales import value_noise
from fastada.solvers.state import SEARCHING, Run, Work
from fastada.solvers.status import EVALUATE, REVIEW, STEPPED, UNBOUNDED

_FLATTENED = 0.9  # Wolfe's curvature constant.
_MAX_TRIALS = 40


def begin_search(run: Run, w: Work) -> int:
    """Search from X, where the slope is `run.slope`, starting at `run.length`."""
    set_origin(run, w)
    run.phase, run.trials = SEARCHING, 0
    run.low, run.low_change, run.low_slope = 0.0, 0.0, run.slope
    run.high = math.inf
    run.ceiling = run.value + 4.0 * value_noise(run, run.value)
    return _try(run, w, run.length)


def continue_search(run: Run, w: Work, value: float) -> int:
    """Take the result of a trial. X moves to every trial that is the lowest so far."""
    run.trials += 1
    before, after, slope = trial_slopes(w, run.bounded)
    noise = 4.0 * value_noise(run, run.origin_value)
    change = value - run.origin_value
    blur = noise if run.differencing else max(noise, 1e-13 * abs(run.origin_value))
    if abs(change) <= blur:  # The gradients can resolve what the values cannot.
        if after > _FLATTENED * before:
            change = 0.5 * (before + after)
        elif after < 0.0 and run.high == math.inf and run.trials < 8:
            return _try(run, w, 30.0 * run.length)

    if not (change < run.low_change and math.isfinite(after)):
        run.high, run.high_change, run.high_slope = run.length, change, slope
        # Over so short a step the objective is a parabola: it is the slope that is wrong.
        if run.differencing and run.trials > 1 and square_in_differences(w) < 1.0:
            return _give_up(run)
    else:
        keep_trial(run, w, value)
        if slope >= _FLATTENED * run.slope:
            return STEPPED
        if value < -1e250:
            return UNBOUNDED
        previous, previous_slope = run.low, run.low_slope
        run.low, run.low_change, run.low_slope = run.length, change, slope
        if run.high == math.inf:
            return _try(run, w, _extrapolate(run, previous, previous_slope))
    if -run.slope * (run.high - run.low) <= noise or run.high - run.low <= 1e-3 * run.low:
        return _give_up(run)
    return _try(run, w, _interpolate(run))


def _give_up(run: Run) -> int:
    return STEPPED if run.low > 0.0 else REVIEW


def _try(run: Run, w: Work, length: float) -> int:
    run.length = length
    if run.trials < _MAX_TRIALS and place_trial(w, run.bounded, length)[0] > 0.0:
        return EVALUATE
    return _give_up(run)


def _extrapolate(run: Run, previous: float, previous_slope: float) -> float:
    longest = run.low * 5.0 ** min(run.trials, 5)
    if run.low_slope <= previous_slope:
        return longest
    zero = run.low + (run.low - previous) * run.low_slope / (previous_slope - run.low_slope)
    return clip(zero, 1.5 * run.low, longest)


def _interpolate(run: Run) -> float:
    """Return the minimum of the cubic, or else parabola, through the bracket's ends."""
    width = run.high - run.low
    rise, near, far = (
        run.high_change - run.low_change,
        run.low_slope * width,
        run.high_slope * width,
    )
    shortest = 0.1 ** min(run.trials, 4) if run.low == 0.0 else 0.1
    fraction = -near / (2.0 * (rise - near))
    bend = near + far - 3.0 * rise
    square = bend * bend - near * far
    if 0.0 <= square < math.inf:
        root = math.sqrt(square)
        cubic = 1.0 - (far + root - bend) / (far - near + 2.0 * root)
        fraction = cubic if cubic < fraction else 0.5 * (cubic + fraction)
    if not (fraction > 0.0 and math.isfinite(rise)):
        fraction = 3.0 * shortest
    return run.low + width * clip(fraction, shortest, 0.7)

"""A line search for the weak Wolfe conditions, along the direction as the bounds bend it.

It brackets a step, then interpolates (Nocedal and Wright, section 3.5). X stays where it is:
a search that ends ACCEPTED leaves its point and gradient in the trial. If gradients cost
finite differences, the search goes by values, and asks for a gradient only where it ends.
"""

import math

from fastada.solvers.points import (
    clip,
    longest_step,
    place_trial,
    trial_slopes,
    value_noise,
    want_gradient,
)
from fastada.solvers.scaling import SUNK
from fastada.solvers.state import Core, Work

# ERRATIC is a search in which one trial had two values.
SEARCHING, ACCEPTED, FAILED, ERRATIC = range(4)
# How hard to try: one trial, until the values refute the slope, or to the end.
ONCE, WARY, FULL = range(3)

# A step must flatten the slope to this share of the first. Values are cheap beside differences.
_WOLFE, _WOLFE_BY_VALUES = 0.8, 0.3
_MAX_GROWTH, _FAR_GROWTH = 100.0, 10.0  # From trial to trial, within `REACH` and beyond it.
_MAX_TRIALS = 100
_ROUNDING = 1e-13  # Of the value. Under this, gradients can resolve what values cannot.
_UNEXPLAINED = 4.0  # A rise, over the most that the gradients at its ends allow.


class End:
    """An end of the bracket."""

    length: float
    change: float
    slope: float


class LineSearch:
    slope: float
    length: float
    trials: int
    effort: int
    #: The lowest trial so far, and the shortest that went too far.
    low: End
    high: End
    #: Whether the trial is the low end once more, to end there.
    returning: bool
    met_nonfinite: bool
    #: The mean curvature s'y of the step to the trial, and that at its end over the mean.
    curvature: float
    ratio: float
    #: The run's first rise that gradients could not explain, and whether it is being repeated.
    suspect: float
    repeating: bool


def begin_search(run: Core, search: LineSearch, w: Work, slope: float, effort: int) -> int:
    """Search from X, where the direction has this slope, starting with the whole of it."""
    search.slope, search.trials, search.effort = slope, 0, effort
    search.returning = search.met_nonfinite = search.repeating = False
    _set_end(search.low, 0.0, 0.0, slope)
    search.high.length = math.inf
    return _try(run, search, w, 1.0)


def continue_search(run: Core, search: LineSearch, w: Work, value: float) -> int:
    """Take the result of a trial."""
    low, high, length = search.low, search.high, search.length
    search.met_nonfinite |= value == math.inf
    change, noise = value - run.value, 4.0 * value_noise(run, run.value)
    before, after, slope = trial_slopes(w, run.bounded)
    # A rare event shows only in the trial that met it, so repeats at X would seldom see one.
    if search.repeating and abs(change - search.suspect) > 0.5 * search.suspect:
        return ERRATIC
    unexplained = _UNEXPLAINED * max(abs(before), abs(after), 1e-6 * abs(run.value)) < change
    watching = run.watch_noise and not run.differencing and search.suspect == 0.0
    search.repeating = watching and unexplained and value < math.inf
    if search.repeating:
        search.suspect = change
        return SEARCHING
    search.trials += 1
    search.curvature, search.ratio = after - before, _end_curvature(before, after, change, noise)
    if search.returning:
        return ACCEPTED if value < math.inf else FAILED
    if run.differencing:
        if run.request.floor <= value <= run.request.ceiling:
            return ACCEPTED
        slope = 2.0 * change / length - search.slope  # That of the parabola.
    elif abs(change) <= max(noise, _ROUNDING * abs(run.value)) and after > _WOLFE * before:
        change = 0.5 * (before + after)

    if change < low.change:
        if (slope >= _WOLFE * search.slope or value < SUNK) and not run.differencing:
            return ACCEPTED
        further = _extrapolate(low, length, slope)
        _set_end(low, length, change, slope)
        if high.length == math.inf:
            return _try(run, search, w, further)
    else:
        # Two rises fit a parabola of their own. If it hardly slopes, the differences are wrong.
        if search.effort == WARY and low.length == 0.0 and search.trials > 3:
            ratio = length / high.length
            if (change / ratio - high.change * ratio) / (high.length - length) > 0.1 * search.slope:
                return FAILED
        _set_end(high, length, change, math.nan if run.differencing else slope)
    width = high.length - low.length
    if -search.slope * width <= noise or width <= 1e-3 * low.length:
        return _give_up(run, search, w)
    return _try(run, search, w, _interpolate(low, high, search.trials))


def _end_curvature(before: float, after: float, change: float, noise: float) -> float:
    """Return the curvature at the end of a step, over its mean.

    For the cubic through both ends that is 1 + r, and exp(r) keeps it positive.
    """
    if not after - before > 250.0 * noise:
        return 1.0
    return clip(math.exp(6.0 * (0.5 * (before + after) - change) / (after - before)), 0.1, 2.0)


def _set_end(end: End, length: float, change: float, slope: float) -> None:
    end.length, end.change, end.slope = length, change, slope


def _try(run: Core, search: LineSearch, w: Work, length: float) -> int:
    moved, _, far = place_trial(w, run.bounded, length)
    if far > 0.0 and search.high.length == math.inf:
        length = min(length, max(longest_step(w), _FAR_GROWTH * search.low.length))
        moved = place_trial(w, run.bounded, length)[0]
    left = (1 if search.effort == ONCE else _MAX_TRIALS) - search.trials
    if left <= 0 or moved == 0.0:
        return _give_up(run, search, w)
    search.length = length
    # A value under the floor shows that the slope has not flattened.
    may_extend = (search.high.length == math.inf or search.high.change == math.inf) and left > 1
    unflattened = run.value + 0.5 * (1.0 + _WOLFE_BY_VALUES) * search.slope * length
    run.request.floor = unflattened if may_extend and unflattened > SUNK else -math.inf
    lowest = run.value + search.low.change
    run.request.ceiling = lowest - max(run.precision * abs(lowest), 1e-300)
    return SEARCHING


def _give_up(run: Core, search: LineSearch, w: Work) -> int:
    if search.low.length == 0.0:
        return FAILED
    place_trial(w, run.bounded, search.low.length)
    want_gradient(run, True)
    search.returning = True
    return SEARCHING


def _extrapolate(low: End, length: float, slope: float) -> float:
    """Return where the slope should vanish, by the secant from the low end to this trial."""
    if slope <= low.slope:
        return _MAX_GROWTH * length
    zero = length + (length - low.length) * slope / (low.slope - slope)
    return clip(zero, 1.5 * length, _MAX_GROWTH * length)


def _interpolate(low: End, high: End, trials: int) -> float:
    """Return the minimum of the cubic, or else parabola, through the bracket's ends."""
    width = high.length - low.length
    rise, near, far = high.change - low.change, low.slope * width, high.slope * width
    shortest = 0.1 ** min(trials, 4) if low.length == 0.0 else 0.1
    fraction = -near / (2.0 * (rise - near))
    bend = near + far - 3.0 * rise
    square = bend * bend - near * far
    if 0.0 <= square < math.inf:
        root = math.sqrt(square)
        cubic = 1.0 - (far + root - bend) / (far - near + 2.0 * root)
        fraction = cubic if cubic < fraction else 0.5 * (cubic + fraction)
    if not (fraction > 0.0 and math.isfinite(rise)):
        fraction = 3.0 * shortest
    return low.length + width * clip(fraction, shortest, 0.7)

"""One probe: a step from X whose length is found so that its curvature has a set height.

With gradients, the curvature of a step s is ``s'(g(x + s) - g(x))``. By values alone it is
``f(x + s) - 2 f(x) + f(x - s)``, so each length is tried on both sides.
"""

import math

from fastada.backends.vectors import lanes, summing_op, vector_op
from fastada.solvers.differences import square_in_differences
from fastada.solvers.points import (
    clip,
    combine,
    dot,
    longest_step,
    place_trial,
    trial_slopes,
    value_noise,
    want_gradient,
)
from fastada.solvers.state import DIRECTION, SIZE, TRIAL, Core, G, Work, X

# How a probe ends. LEVEL and SLOPED met no curvature at any length. UNDEFINED met no finite
# value. CRAMPED is a probe by values that does not fit within the bounds.
PROBING, CURVED, LEVEL, SLOPED, UNDEFINED, CRAMPED = range(6)

_MAX_TRIALS = 24
_ABRUPT = 1.005  # A step that is too short, and one that is too long, are no closer than this.
_LOWEST, _HIGHEST, _HIGHEST_BY_VALUES = 0.2, 1e3, 1e2  # Curvatures that will do, over the height.
_MAX_GROWTH, _MAX_SHRINKAGE = 300.0, 1e-4
_SHORTEST = 1e-11  # Of x, which would round a shorter step too coarsely.


class Side:
    """The change in value over a step, and the changes that the gradients at its ends predict."""

    change: float
    before: float
    after: float


class Probe:
    by_values: bool
    height: float
    #: The step is `length` times the direction.
    length: float
    shortest: float
    longest: float
    too_short: float
    too_long: float
    trials: int
    ahead: Side
    behind: Side
    turned: bool
    #: What was found for the step, and the error that may be in those.
    slope: float
    curvature: float
    error: float
    #: The last response that was too large, and whether a step of another length had the same,
    #: as it does across a jump.
    excessive: float
    jumped: bool
    #: Whether the direction ends abruptly, so that the probe stops short of that.
    walled: bool


def begin_probe(run: Core, probe: Probe, w: Work, length: float, longest: float) -> int:
    """Turn the direction downhill and try `length`, or if that is zero, a short one."""
    if dot(w, DIRECTION, G) > 0.0:
        combine(w, DIRECTION, -1.0, 0.0, DIRECTION)
    want_gradient(run, not probe.by_values)
    nonzero, zero = _relative_squares(w)
    unit, probe.longest = 1.0 / math.sqrt(nonzero + zero), min(longest, longest_step(w))
    probe.shortest = _SHORTEST / math.sqrt(nonzero + 1e40 * zero)
    probe.trials, probe.too_short, probe.too_long, probe.excessive = 0, 0.0, math.inf, 0.0
    probe.jumped = probe.walled = False
    return _place(run, probe, w, max(length if length > 0.0 else 1e-6 * unit, probe.shortest))


def continue_probe(run: Core, probe: Probe, w: Work, value: float, gain: float) -> int:
    """Take the result of a trial. `gain` is what earlier probes found left to gain."""
    ahead = probe.ahead
    read_side(run, probe.behind if probe.turned else ahead, w, value, probe.by_values)
    if probe.by_values and not probe.turned and value < math.inf:
        probe.turned = True
        place_trial(w, run.bounded, -probe.length)
        return PROBING
    probe.trials += 1
    probe.error, height = 10.0 * value_noise(run, run.value), probe.height
    if probe.by_values:
        probe.slope = 0.5 * (ahead.change - probe.behind.change)
        probe.curvature = ahead.change + probe.behind.change
        response = abs(probe.curvature)
    else:
        probe.slope, probe.curvature = ahead.before, ahead.after - ahead.before
        response = max(abs(probe.curvature), abs(ahead.change - ahead.before))
        if run.differencing:  # Each slope carries the errors of its differences.
            probe.error *= 1.0 + 0.1 * math.sqrt(square_in_differences(w))
        height = max(height, 1e-6 * abs(probe.slope), 300.0 * probe.error)
    if value == math.inf:
        return _shorten(run, probe, w, _MAX_SHRINKAGE, True)

    factor = math.sqrt(height / response) if response > 0.0 else math.inf
    if response > (_HIGHEST_BY_VALUES if probe.by_values else _HIGHEST) * height > 0.0:
        probe.jumped, probe.excessive = response == probe.excessive, response
        return _shorten(run, probe, w, factor, False)
    if response > _LOWEST * height:
        return CURVED
    if probe.too_long < math.inf and abs(probe.slope) > height:
        return SLOPED
    probe.too_short = probe.length
    if probe.length < probe.longest and probe.trials < _MAX_TRIALS:
        return _resize(run, probe, w, factor)
    least = max(probe.error, 1e-4 * min(probe.height, abs(run.value) or probe.height))
    if response > least:
        return CURVED
    if probe.by_values:  # Rounding errors would show in the curvature as much as in the slope.
        least = min(least, max(probe.error, 1e3 * response, 1e-12 * abs(run.value)))
    # A slight error in conjugacy adds some of the slope that the earlier probes met.
    tilt = 2.0 * gain * (response + probe.error if run.differencing else abs(probe.curvature))
    return SLOPED if probe.slope**2 > 10.0 * (least * least + tilt) else LEVEL


def read_side(run: Core, side: Side, w: Work, value: float, by_values: bool) -> None:
    side.change = value - run.value
    if not by_values:
        side.before, side.after, _ = trial_slopes(w, run.bounded)


def _shorten(run: Core, probe: Probe, w: Work, factor: float, undefined: bool) -> int:
    if probe.length <= probe.shortest or probe.trials >= _MAX_TRIALS or probe.jumped:
        return UNDEFINED if undefined else CURVED
    probe.too_long = probe.length
    return _resize(run, probe, w, factor)


def _resize(run: Core, probe: Probe, w: Work, factor: float) -> int:
    if probe.too_long < _ABRUPT * probe.too_short:
        probe.walled, probe.longest = True, probe.too_short
        return _place(run, probe, w, probe.longest)
    growth = max(_MAX_GROWTH, (probe.longest / probe.length) ** 0.25)
    length = probe.length * clip(factor, _MAX_SHRINKAGE, growth)
    if probe.too_short > 0.0 and probe.too_long < math.inf:
        length = math.sqrt(probe.too_short) * math.sqrt(probe.too_long)
    return _place(run, probe, w, max(length, probe.shortest))


def _place(run: Core, probe: Probe, w: Work, length: float) -> int:
    probe.length, probe.turned = min(length, probe.longest), False
    while probe.by_values and run.bounded and _is_clipped(w, probe.length):
        if probe.too_short > 0.0 or not 1e2 * probe.shortest < probe.length < math.inf:
            return CRAMPED
        probe.too_long, probe.length = probe.length, 1e-2 * probe.length
    if place_trial(w, run.bounded, probe.length)[1] > 0.0:
        if place_trial(w, True, -probe.length)[1] == 0.0:
            combine(w, DIRECTION, -1.0, 0.0, DIRECTION)
        place_trial(w, True, probe.length)
    if probe.by_values:
        _match_trial(w, probe.length)
    return PROBING


def _is_clipped(w: Work, length: float) -> bool:
    return place_trial(w, True, length)[1] + place_trial(w, True, -length)[1] > 0.0


@vector_op
def _match_trial(w: Work, length: float) -> None:
    """Make `length` times the direction the step to the trial, as that was rounded or clipped."""
    for i in lanes(w):
        w[DIRECTION, i] = (w[TRIAL, i] - w[X, i]) / length


@summing_op
def _relative_squares(w: Work) -> tuple[float, float]:
    """Return the direction's squared length against x, and against the sizes where x is zero."""
    nonzero = zero = 0.0
    for i in lanes(w):
        if w[X, i] != 0.0:
            nonzero += (w[DIRECTION, i] / w[X, i]) ** 2
        else:
            zero += (w[DIRECTION, i] / w[SIZE, i]) ** 2
    return nonzero, zero
